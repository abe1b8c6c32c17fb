package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/group/turns"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// maxFilters is how many filters a group may have on one topic.
const maxFilters = 32

// track is one filter's offsets in the queues of a topic. A member commits only to
// the track of its own filter, so what it passes over stays unread for the others.
type track struct {
	key    filter.Key
	filter *filter.Shared
	// offsets has its position in the queues where the tracks differ. Elsewhere it is at the group's offset.
	offsets map[int32]int64
	// starts has where it began, in the queues that other tracks had read before it.
	starts map[int32]int64
	// retired: it has been without members for so long that the group's offset does not wait for it.
	retired bool

	// The rest is not in the log.
	members int
	// away is how long it has been without members while another track had some.
	away time.Duration
	// scanned says, while it has no members, up to where each queue holds nothing more for it.
	scanned  map[int32]int64
	scanning bool
	// stranded: a message waits for it that no member wants.
	stranded bool
	// inherited is, by queue, what other tracks had read ahead of it when it began.
	inherited map[int32][]*local.Narrowing_Span
}

func newTrack(key filter.Key) *track {
	return &track{key: key, filter: filter.Share(key.Subscription()),
		offsets: map[int32]int64{}, starts: map[int32]int64{}, scanned: map[int32]int64{}}
}

// topicTracks are a group's tracks on one topic. The group's own offset, which lag and
// retention go by, is that of the track which is furthest behind.
//
// On the group's retry topic there is a track for each filter on each of the other topics.
type topicTracks struct {
	generation uint32
	// topic is as tracksOn last found it, and nil before that.
	topic   *view.Topic
	retries bool
	tracks  map[filter.Key]*track
	// group has the group's own offsets.
	group   *offsets
	history history

	// version counts the changes, and saved is the one that the log has.
	version, saved uint64
	// inLog: the log has, or is about to have, some version.
	inLog bool
	// unforwarded has, on a follower, the queues with commits that the master has not been given.
	unforwarded map[int32]bool

	// membersVersion is the group's when the members were last counted.
	membersVersion uint64
	// record is the cluster's record of the group on the topic as it was then, or nil.
	record *messages.Subscriber
	// mixed: the members that read the topic are not all listed together. crowded: some have no track.
	mixed, crowded bool
	// turns is nil unless two members may pull one queue for the same messages, or lately
	// might. uncontestedSince is when that ended, or zero.
	turns            map[filter.Key]*turns.Table
	uncontestedSince time.Time
}

// tracksOf returns the tracks on a topic, which are none at first. They may be out of date.
func (s *state) tracksOf(generation uint32) *topicTracks {
	if s.topics[generation] == nil {
		s.topics[generation] = &topicTracks{generation: generation, tracks: map[filter.Key]*track{}, group: s.offsets, history: history{}, unforwarded: map[int32]bool{}}
	}
	return s.topics[generation]
}

func (ts *topicTracks) id(queue int32) messages.QueueID {
	return messages.QueueID{Generation: ts.generation, Queue: queue}
}

func (ts *topicTracks) changed() {
	ts.version++
	ts.inLog = true
}

// where lists the chosen tracks, in the order of their filters.
func (ts *topicTracks) where(chosen func(*track) bool) []*track {
	var found []*track
	for _, t := range ts.tracks {
		if chosen(t) {
			found = append(found, t)
		}
	}
	slices.SortFunc(found, func(a, b *track) int { return a.key.Compare(b.key) })
	return found
}

// some reports whether any track is chosen. Unlike where, it allocates nothing.
func (ts *topicTracks) some(chosen func(*track) bool) bool {
	for _, t := range ts.tracks {
		if chosen(t) {
			return true
		}
	}
	return false
}

func (ts *topicTracks) sorted() []*track { return ts.where(func(*track) bool { return true }) }

func (t *track) hasMembers() bool    { return t.members > 0 }
func (t *track) absent() bool        { return t.members == 0 }
func (t *track) hasOwnOffsets() bool { return len(t.offsets) > 0 }
func (t *track) counts() bool        { return !t.retired }

// position is the offset that a track goes on from, or noOffset.
func (ts *topicTracks) position(t *track, queue int32) int64 {
	if offset, own := t.offsets[queue]; own {
		return offset
	}
	return ts.group.get(ts.id(queue))
}

// least is the position of the track that is furthest behind, or the group's offset if none is given.
func (ts *topicTracks) least(tracks []*track, queue int32) int64 {
	if len(tracks) == 0 {
		return ts.group.get(ts.id(queue))
	}
	least := ts.position(tracks[0], queue)
	for _, t := range tracks[1:] {
		least = min(least, ts.position(t, queue))
	}
	return least
}

// furthest is the position of the track that is furthest ahead, of those that count, or else the group's offset.
func (ts *topicTracks) furthest(queue int32) int64 {
	furthest := ts.group.get(ts.id(queue))
	for _, t := range ts.tracks {
		if t.counts() {
			furthest = max(furthest, ts.position(t, queue))
		}
	}
	return furthest
}

// filtered reports whether the group may pass over messages: some track does, or it has yet to show its
// filter. A retry is always for one of the tracks.
func (ts *topicTracks) filtered() bool {
	if ts.retries {
		return false
	}
	return !ts.some((*track).counts) || ts.some(func(t *track) bool { return t.counts() && !t.key.WantsAll() })
}

// commit sets some tracks' position in a queue. With onlyForward it leaves those that are past it.
func (ts *topicTracks) commit(tracks []*track, queue int32, offset int64, onlyForward bool) {
	if !ts.inLog && len(ts.tracks) > 0 { // a filter goes into the log with its first offset
		ts.changed()
	}
	if len(ts.tracks) == 0 || len(tracks) == len(ts.tracks) && !slices.ContainsFunc(tracks, (*track).hasOwnOffsets) {
		if !onlyForward || ts.group.ahead(ts.id(queue), offset) {
			ts.group.commit(ts.id(queue), offset)
		}
		return
	}
	positions := ts.positions(queue)
	for _, t := range tracks {
		if position, present := positions[t]; present && (!onlyForward || offset > position) {
			positions[t] = offset
		}
	}
	ts.store(queue, positions)
}

// reset puts every track at one offset in a queue, as if none had read anything after it.
func (ts *topicTracks) reset(queue int32, offset int64) {
	for _, t := range ts.tracks {
		delete(t.offsets, queue)
		delete(t.starts, queue)
		delete(t.scanned, queue)
		delete(t.inherited, queue)
	}
	delete(ts.history, queue)
	ts.group.commit(ts.id(queue), offset)
	if len(ts.tracks) > 0 {
		ts.changed()
	}
}

func (ts *topicTracks) positions(queue int32) map[*track]int64 {
	positions := make(map[*track]int64, len(ts.tracks))
	for _, t := range ts.tracks {
		positions[t] = ts.position(t, queue)
	}
	return positions
}

// store takes every track's position in a queue, and works out the group's offset from them.
func (ts *topicTracks) store(queue int32, positions map[*track]int64) {
	var all, counted []int64
	for t, position := range positions {
		all = append(all, position)
		if scanned, ok := t.scanned[queue]; ok {
			position = max(position, scanned)
		}
		if t.counts() {
			counted = append(counted, position)
		}
	}
	if len(counted) == 0 {
		counted = all
	}
	id, least := ts.id(queue), slices.Min(counted)
	before := ts.group.get(id)
	if least != noOffset || before != noOffset {
		ts.group.commit(id, max(least, 0))
	}
	after := ts.group.get(id)
	level := slices.Min(all) == after && slices.Max(all) == after
	for t, position := range positions {
		known, own := t.offsets[queue]
		switch {
		case level && own:
			delete(t.offsets, queue)
			ts.changed()
		case !level && (!own || known != position || before != after):
			t.offsets[queue] = position
			ts.changed()
		}
	}
}

// recount works out the group's offsets again, after a change in which tracks count.
func (ts *topicTracks) recount() {
	ownOffsets := map[int32]int64{}
	for _, t := range ts.tracks {
		maps.Copy(ownOffsets, t.offsets)
	}
	for queue := range ownOffsets {
		ts.store(queue, ts.positions(queue))
	}
}

// add starts a new filter at the group's offsets.
func (ts *topicTracks) add(key filter.Key) *track {
	return ts.addAmong(key, ts.where((*track).hasOwnOffsets))
}

// addAmong is add, given the tracks that have offsets of their own.
func (ts *topicTracks) addAmong(key filter.Key, apart []*track) *track {
	t := newTrack(key)
	if len(ts.tracks) > 0 {
		for queue := range int32(len(ts.topic.Queues)) {
			if offset := ts.group.get(ts.id(queue)); offset > 0 {
				t.starts[queue] = offset
			}
		}
		ts.changed()
	}
	ts.tracks[key] = t
	ts.inheritFrom(apart, t)
	return t
}

// inherit notes what the other tracks have read ahead of one, so that the group does not handle it again.
func (ts *topicTracks) inherit(t *track) { ts.inheritFrom(ts.where((*track).hasOwnOffsets), t) }

func (ts *topicTracks) inheritFrom(others []*track, t *track) {
	t.inherited = map[int32][]*local.Narrowing_Span{}
	for _, other := range others {
		for queue, offset := range other.offsets {
			if offset > ts.position(t, queue) {
				t.inherited[queue] = append(t.inherited[queue], ts.span(other, queue))
			}
		}
	}
}

// inheriting reports whether some members must yet be kept from what other tracks have read.
func (ts *topicTracks) inheriting() bool {
	return ts.some(func(t *track) bool { return t.hasMembers() && len(t.inherited) > 0 })
}

// dropPassedSpans forgets the part of a track's inheritance that it has passed.
func (ts *topicTracks) dropPassedSpans(t *track) {
	maps.DeleteFunc(t.inherited, func(queue int32, spans []*local.Narrowing_Span) bool {
		return !slices.ContainsFunc(spans, func(s *local.Narrowing_Span) bool { return s.To > ts.position(t, queue) })
	})
}

// keysOf lists the filters by which a member, which may be nil, reads the topic.
func (ts *topicTracks) keysOf(m *member) []filter.Key {
	if m == nil {
		return nil
	}
	return ts.keysOfCohort(m.cohort)
}

func (ts *topicTracks) keysOfCohort(c *cohort) []filter.Key {
	topic := ts.topic.Config.Name
	switch {
	case c.key.broadcast || c.compiled[topic] == nil:
		return nil
	case ts.retries:
		return c.filters
	}
	at, found := slices.BinarySearchFunc(c.filters, topic, func(key filter.Key, topic string) int { return cmp.Compare(key.Topic, topic) })
	if !found {
		return nil
	}
	return c.filters[at : at+1]
}

// of lists the tracks that a member, which may be nil, reads and commits to.
func (ts *topicTracks) of(m *member) []*track {
	var own []*track
	for _, key := range ts.keysOf(m) {
		if t := ts.tracks[key]; t != nil {
			own = append(own, t)
		}
	}
	return own
}

// leaseFilter names the filter by which a member, which may be nil, locks the topic's queues. It is empty if that is unknown.
func (ts *topicTracks) leaseFilter(m *member) string {
	switch keys := ts.keysOf(m); {
	case len(keys) == 0:
		return ""
	case ts.retries:
		return m.list
	default:
		return digest(keys...)
	}
}

// ofUnknownSender lists the tracks for a commit whose filter is unknown, such as a tool's. If
// it is not clear which they are the commit must be refused: it might skip another filter's messages.
func (ts *topicTracks) ofUnknownSender() (tracks []*track, unambiguous bool) {
	tracks = ts.where((*track).counts)
	switch {
	case len(ts.tracks) <= 1:
		return ts.sorted(), true
	case ts.retries:
		return tracks, !ts.divided()
	}
	return tracks, len(tracks) == 1
}

// divided reports whether some member of the retry topic must not be given every message.
func (ts *topicTracks) divided() bool {
	return len(ts.tracks) > 1 && (ts.mixed || ts.some((*track).hasOwnOffsets) || ts.some((*track).absent))
}
