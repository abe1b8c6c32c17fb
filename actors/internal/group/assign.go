package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/group/turns"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// locate returns the tracks on a topic, or else the answer for a queue that does not exist.
func (g *group) locate(name string, queue int32) (*topicTracks, *messages.Error) {
	topic := g.View.Topics.Get(name)
	switch {
	case topic == nil:
		return nil, catalog.NoTopic(name)
	case topic.Queue(queue) == nil:
		return nil, catalog.NoQueue(topic.Config, queue)
	}
	return g.tracksOn(topic), nil
}

// tracksOn returns the group's tracks on a topic, with one for each member's filter.
// They are made when first needed, since a topic may come after its members.
func (g *group) tracksOn(topic *view.Topic) *topicTracks {
	ts := g.tracksOf(topic.Config.Generation)
	ts.topic = topic
	if ts.membersVersion != g.membersVersion || ts.record != g.View.Subscribers.Get(g.Name, topic.Config.Name) {
		g.assignTracks(ts)
	}
	return ts
}

// assignTracksOf brings the tracks up to date on a member's topics.
func (g *group) assignTracksOf(m *member) {
	for _, subscription := range m.consumer.Subscriptions {
		if topic := g.View.Topics.Get(subscription.Topic); topic != nil {
			g.tracksOn(topic)
		}
	}
}

// assignAllTracks brings all tracks up to date, and drops those of deleted topics.
func (g *group) assignAllTracks() {
	for _, generation := range slices.Sorted(maps.Keys(g.topics)) {
		if topic := g.View.Generations.Get(generation); topic != nil {
			g.tracksOn(topic)
		} else {
			delete(g.topics, generation)
			g.Live.GuideTopic(generation, false)
		}
	}
	g.tracksChanged = true
	g.countMemory()
}

// assignTracks gives each member of a topic its tracks, and works out what its pulls need.
func (g *group) assignTracks(ts *topicTracks) {
	ts.membersVersion, ts.retries = g.membersVersion, ts.topic.Config.Name == messages.RetryTopic(g.Name)
	g.tracksChanged = true
	var readers []*cohort
	wanted := map[filter.Key]int{}
	for _, c := range g.members.sharing {
		keys := ts.keysOfCohort(c)
		if len(keys) > 0 && !c.key.pops {
			readers = append(readers, c)
		}
		for _, key := range keys {
			wanted[key] += c.size
		}
	}
	for key := range g.popping {
		if ts.retries && !messages.IsRetryTopic(key.Topic) || key.Topic == ts.topic.Config.Name {
			wanted[key] = max(wanted[key], 1)
		}
	}
	if ts.retries && len(ts.tracks) == 0 && len(readers)+len(wanted) > 0 {
		for key := range g.knownFilters() {
			ts.addAmong(key, nil)
		}
	}
	for key, t := range ts.tracks {
		if t.absent() && wanted[key] > 0 {
			ts.resume(t)
		}
		t.members = wanted[key]
	}
	g.addTracks(ts, wanted)
	g.exchangeFilters(ts)
	ts.mixed = slices.ContainsFunc(readers, func(c *cohort) bool { return c.list != readers[0].list })
	switch {
	case ts.contested(readers, &g.members.lists):
		ts.uncontestedSince = time.Time{}
		if ts.turns == nil {
			ts.turns = map[filter.Key]*turns.Table{}
		}
	case ts.turns != nil && ts.uncontestedSince.IsZero():
		ts.uncontestedSince = g.ctx.Now()
	}
	if g.Tenure != 0 {
		ts.recount()
	}
	guided := g.guide(ts)
	if guided {
		g.releasePulls(ts.topic)
	}
	g.scheduleSave()
	g.scheduleTrackSweep()
}

// addTracks makes the tracks that are missing, given how many members want each filter.
// The retry topic may lack thousands, so the other tracks are not searched for each one.
func (g *group) addTracks(ts *topicTracks, wanted map[filter.Key]int) {
	ts.crowded = false
	missing := slices.DeleteFunc(slices.Collect(maps.Keys(wanted)), func(key filter.Key) bool { return ts.tracks[key] != nil })
	if len(missing) == 0 {
		return
	}
	slices.SortFunc(missing, filter.Key.Compare)
	var onTopic counts[string]
	for key := range ts.tracks {
		onTopic.add(key.Topic, +1)
	}
	othersRead, apart := !ts.retries && ts.some((*track).hasMembers), ts.where((*track).hasOwnOffsets)
	for _, key := range missing {
		if onTopic.add(key.Topic, +1) > maxFilters {
			if fits := g.makeRoom(ts, key.Topic); !fits {
				ts.crowded = true
				continue
			}
			apart = ts.where((*track).hasOwnOffsets)
		}
		t := ts.addAmong(key, apart)
		t.members = wanted[key]
		if othersRead {
			ts.startEarlier(t, g.ctx.Now())
			apart = ts.where((*track).hasOwnOffsets)
		}
	}
}

// knownFilters has the filters of the members that may have retries coming, present or not.
// A topic on which the group has offsets, but neither filters nor members, counts as read whole.
func (g *group) knownFilters() map[filter.Key]bool {
	known := map[filter.Key]bool{}
	for _, ts := range g.topics {
		for key := range ts.tracks {
			known[key] = true
		}
	}
	read := g.members.topics()
	for id := range g.offsets.committed {
		topic, ts := g.View.Generations.Get(id.Generation), g.topics[id.Generation]
		untracked := ts == nil || len(ts.tracks) == 0
		if untracked && topic != nil && !messages.IsRetryTopic(topic.Config.Name) && !read[topic.Config.Name] {
			known[filter.Key{Topic: topic.Config.Name, Expression: filter.Everything}] = true
		}
	}
	return known
}

// readsAll reports whether a member has every topic from which the group may have retries.
func (g *group) readsAll(m *member) bool {
	for key := range g.knownFilters() {
		if m.topics[key.Topic] == nil {
			return false
		}
	}
	return true
}

// makeRoom reports whether another filter on a topic fits. At the limit it gives up one
// that has no members: if possible one that nothing waits for, and the longest away.
func (g *group) makeRoom(ts *topicTracks, topic string) bool {
	onTopic := ts.where(func(t *track) bool { return t.key.Topic == topic })
	if len(onTopic) < maxFilters {
		return true
	}
	spare := slices.DeleteFunc(onTopic, (*track).hasMembers)
	if len(spare) == 0 {
		return false
	}
	if idle := slices.DeleteFunc(slices.Clone(spare), func(t *track) bool { return t.stranded }); len(idle) > 0 {
		spare = idle
	}
	oldest := slices.MaxFunc(spare, func(a, b *track) int { return cmp.Or(cmp.Compare(a.away, b.away), a.key.Compare(b.key)) })
	g.Log.Warn("a consumer group is at its limit of filters, and forgets the offsets of one that has no member",
		"group", g.Name, "topic", topic, "filter", oldest.key.Expression, "limit", maxFilters)
	g.forget(ts, oldest)
	return true
}

// contested reports whether two of a topic's readers may pull one queue for the same messages.
func (ts *topicTracks) contested(readers []*cohort, listed *memberLists) bool {
	lists := map[filter.Key]string{}
	for _, c := range readers {
		if listed.hasTwice(c.list) {
			return true
		}
		for _, key := range ts.keysOfCohort(c) {
			if ts.retries { // a retry goes once, even if two filters want it
				key = filter.Key{Topic: key.Topic}
			}
			if list, taken := lists[key]; taken && list != c.list {
				return true
			}
			lists[key] = c.list
		}
	}
	return false
}

// exchangeFilters gives a track to each filter in the cluster's record, and has the record list those that have members here.
// A broker thus also keeps the messages of a filter whose members it has never met.
func (g *group) exchangeFilters(ts *topicTracks) {
	ts.record = g.View.Subscribers.Get(g.Name, ts.topic.Config.Name)
	if !ts.record.Known() {
		return
	}
	present, listed := ts.where((*track).hasMembers), map[filter.Key]bool{}
	for _, known := range ts.record.Filters.GetAll() {
		key := filter.Key{Topic: ts.topic.Config.Name, Language: known.Language, Expression: known.Expression}
		listed[key] = !known.Retired
		if ts.tracks[key] != nil || len(ts.tracks) >= maxFilters {
			continue
		}
		t := ts.add(key)
		t.retired = known.Retired
		if len(present) > 0 {
			ts.startEarlier(t, g.ctx.Now())
		}
	}
	for _, t := range present {
		if !listed[t.key] {
			g.announceFilter(ts, t)
		}
	}
}

// announceFilter tells the cluster that a track counts, has retired, or is gone.
func (g *group) announceFilter(ts *topicTracks, t *track) {
	if ts.retries {
		return
	}
	stated := &messages.Subscriber_Filter{Language: t.key.Language, Expression: t.key.Expression, Retired: t.retired}
	g.ctx.Send(g.Subscribers, &local.NoteFilter{Group: g.Name, Topic: t.key.Topic, Filter: stated, Forgotten: ts.tracks[t.key] != t})
}

// lookBack is how much later than other members one may reach a broker: a route refresh and a heartbeat, of 30 s each.
const lookBack = time.Minute

// history remembers where the group's offset in each queue of a topic was a little while ago.
type history map[int32]samples

// samples has the offset at one time, and the offset at least lookBack before that.
type samples struct {
	at           time.Time
	newer, older int64
}

// note is given a queue's offset just before each commit.
func (h history) note(queue int32, offset int64, now time.Time) {
	last, known := h[queue]
	if !known || now.Sub(last.at) >= lookBack {
		h[queue] = samples{at: now, newer: offset, older: h.before(queue, offset, now)}
	}
}

// before is a queue's offset as it was one to three times lookBack ago, given the present one. It may be noOffset.
func (h history) before(queue int32, present int64, now time.Time) int64 {
	switch last, known := h[queue]; {
	case !known || now.Sub(last.at) >= 2*lookBack: // there has been no commit for lookBack
		return present
	case now.Sub(last.at) >= lookBack:
		return min(present, last.newer)
	default:
		return min(present, last.older)
	}
}

// startEarlier moves a new track back to where the group was a little while ago. Its members may
// have been running for that long unknown to this broker, while others passed over their messages.
func (ts *topicTracks) startEarlier(t *track, now time.Time) {
	for queue := range ts.history {
		positions := ts.positions(queue)
		positions[t] = ts.history.before(queue, positions[t], now)
		t.starts[queue] = max(positions[t], 0)
		ts.store(queue, positions)
	}
	ts.inherit(t)
}
