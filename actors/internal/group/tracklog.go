package group

import (
	"maps"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// This file takes the tracks to the log and to the master, and from them.

// stored is the record of the tracks. It shares nothing with them.
func (ts *topicTracks) stored() *messages.TopicFilters {
	record := &messages.TopicFilters{Generation: ts.generation}
	for _, t := range ts.sorted() {
		record.Filters = append(record.Filters, &messages.TopicFilters_Filter{
			Subscription: t.key.Subscription(), Offsets: maps.Clone(t.offsets), Starts: maps.Clone(t.starts), Retired: t.retired})
	}
	return record
}

// take replaces the tracks with those in the log.
func (ts *topicTracks) take(record *messages.TopicFilters) {
	before := ts.tracks
	ts.tracks = map[filter.Key]*track{}
	for _, stored := range record.Filters {
		key := filter.KeyOf(stored.Subscription)
		t := before[key]
		if t == nil {
			t = newTrack(key)
		}
		t.offsets, t.starts, t.scanned, t.retired = map[int32]int64{}, map[int32]int64{}, map[int32]int64{}, stored.Retired
		t.members = 0 // until they are counted again
		maps.Copy(t.offsets, stored.Offsets)
		maps.Copy(t.starts, stored.Starts)
		ts.tracks[key] = t
	}
	ts.saved, ts.inLog, ts.membersVersion = ts.version, true, 0
	clear(ts.unforwarded)
}

// speaksFor reports whether an offset that these tracks gave the group holds for the tracks of a record too.
// ts may be nil.
func (ts *topicTracks) speaksFor(record *messages.TopicFilters) bool {
	switch filters := record.Filters; {
	case len(filters) != 1:
		return len(filters) == 0
	case ts == nil || len(ts.tracks) == 0:
		return true
	default:
		t := ts.tracks[filter.KeyOf(filters[0].Subscription)]
		return t != nil && t.counts()
	}
}

// followOffset takes an offset that another broker has written, and drops the tracks' positions
// that it has passed. Unless a record of the tracks follows it, that offset is every track's.
func (s *state) followOffset(logged *messages.QueueOffset) {
	s.offsets.follow(messages.QueueOf(logged), logged.Offset)
	ts := s.topics[logged.Generation]
	if ts == nil {
		return
	}
	for _, t := range ts.tracks {
		if offset, own := t.offsets[logged.QueueId]; own && offset <= logged.Offset {
			delete(t.offsets, logged.QueueId)
		}
	}
}

// followTracks takes a record that another broker has written, after the offsets of the same change.
func (s *state) followTracks(record *messages.TopicFilters) {
	ts := s.tracksOf(record.Generation)
	if !ts.speaksFor(record) {
		s.offsets.revert(func(id messages.QueueID, _ int64) bool { return id.Generation == record.Generation })
	}
	ts.take(record)
}

// forgetOffsets drops the group's offsets with every filter's.
func (k *kept) forgetOffsets() {
	for generation := range k.topics {
		k.Live.GuideTopic(generation, false)
	}
	k.popEpoch++
	k.tracksChanged = true
	k.offsets, k.topics = newOffsets(), map[uint32]*topicTracks{}
}

// restoreTracks brings back the tracks from before a deletion that failed.
func (g *group) restoreTracks(before map[uint32]*topicTracks) {
	for generation, ts := range before {
		ts.group, ts.membersVersion = g.offsets, 0
		g.topics[generation] = ts
	}
	g.markTracksUnsaved()
	g.assignAllTracks()
}

// markTracksUnsaved has the tracks saved again.
func (g *group) markTracksUnsaved() {
	for _, ts := range g.topics {
		if ts.inLog {
			ts.changed()
		}
	}
}

// tracksDue reports whether some tracks have yet to be saved or forwarded. While a member of the
// broker group cannot read their record, the log gets only the group's offsets, from which nothing is skipped.
func (g *group) tracksDue() bool {
	for _, ts := range g.topics {
		toForward := g.Tenure == 0 && len(ts.unforwarded) > 0
		toSave := g.Tenure != 0 && ts.saved != ts.version && g.View.WritesFormat2()
		if toForward || toSave {
			return true
		}
	}
	return false
}

// tracksToSave adds the changed tracks to a change, and returns what to call once that is in the log.
func (g *group) tracksToSave(change *messages.Change) (saved func()) {
	versions := map[*topicTracks]uint64{}
	changed := &messages.GroupFilters{Group: g.Name}
	for _, ts := range collect.ValuesByKey(g.topics) {
		if ts.saved != ts.version && g.View.WritesFormat2() {
			versions[ts] = ts.version
			changed.Topics = append(changed.Topics, ts.stored())
		}
	}
	if len(versions) > 0 {
		change.Filters = append(change.Filters, changed)
	}
	return func() {
		for ts, version := range versions {
			ts.saved = max(ts.saved, version)
		}
	}
}

// tracksToForward gives each track's position in the queues that have had commits on this follower,
// among them those of a batch of the group's offsets. It returns what to call if the master does not take them.
func (g *group) tracksToForward(batch []*messages.QueueOffset) (offered *messages.GroupFilters, undo func()) {
	for _, offset := range batch {
		if ts := g.topics[offset.Generation]; ts != nil && len(ts.tracks) > 0 {
			ts.unforwarded[offset.QueueId] = true
		}
	}
	offered = &messages.GroupFilters{Group: g.Name}
	taken := map[*topicTracks]map[int32]bool{}
	for _, ts := range collect.ValuesByKey(g.topics) {
		if len(ts.unforwarded) == 0 {
			continue
		}
		record := &messages.TopicFilters{Generation: ts.generation}
		for _, t := range ts.where((*track).counts) {
			positions := map[int32]int64{}
			for queue := range ts.unforwarded {
				positions[queue] = ts.position(t, queue)
			}
			record.Filters = append(record.Filters, &messages.TopicFilters_Filter{Subscription: t.key.Subscription(), Offsets: positions})
		}
		offered.Topics = append(offered.Topics, record)
		taken[ts], ts.unforwarded = ts.unforwarded, map[int32]bool{}
	}
	return offered, func() {
		for ts, queues := range taken {
			maps.Copy(ts.unforwarded, queues)
		}
	}
}

// adoptTracks takes a follower's positions where they are ahead. A filter that only the follower
// has met is added first, so that it starts from where the group was before them.
func (g *group) adoptTracks(offered *messages.TopicFilters) {
	topic := g.View.Generations.Get(offered.Generation)
	if topic == nil {
		return
	}
	ts := g.tracksOn(topic)
	for _, one := range offered.Filters {
		key := filter.KeyOf(one.Subscription)
		if ts.tracks[key] != nil {
			continue
		}
		if fits := g.makeRoom(ts, key.Topic); fits {
			ts.add(key)
		}
	}
	for _, one := range offered.Filters {
		t := ts.tracks[filter.KeyOf(one.Subscription)]
		for queue, offset := range one.Offsets {
			if t != nil && offset >= 0 && g.mayAdopt(ts.id(queue)) {
				ts.commit([]*track{t}, queue, offset, true)
			}
		}
	}
	g.guide(ts)
	g.scheduleTrackSweep()
}
