package group

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// This file is the group's side of POP. The pop actors commit to the tracks as members do, and go
// on from where members have committed, so a group may change between pulling and popping.

// tellPops sends a notice to the group's dispatcher, if it has one.
func (g *group) tellPops(notice proto.Message) {
	if dispatcher := g.View.Dispatchers.Get(g.Name); dispatcher != nil {
		g.ctx.Send(dispatcher, notice)
	}
}

// notePopping has a filter count as a member's for a while. Each pop brings its own, and may come with no heartbeat.
func (g *group) notePopping(key filter.Key) {
	_, known := g.popping[key]
	if !known && g.countPopping(key.Topic) >= maxFilters {
		return
	}
	if !known && !g.hasTrack(key) && g.checkRoom(2*bytesOfTrack(key.Expression), "another filter") != nil {
		return
	}
	g.popping[key] = g.ctx.Now().Add(memberLease)
	if !known {
		g.membersVersion++
		if topic := g.View.Topics.Get(key.Topic); topic != nil {
			g.tracksOn(topic)
		}
		g.assignAllTracks()
		g.scheduleMemberSweep()
	}
}

func (g *group) countPopping(topic string) (count int) {
	for key := range g.popping {
		if key.Topic == topic {
			count++
		}
	}
	return count
}

func (g *group) sweepPopping(now time.Time) {
	before := len(g.popping)
	maps.DeleteFunc(g.popping, func(_ filter.Key, until time.Time) bool { return now.After(until) })
	if len(g.popping) != before {
		g.membersVersion++
	}
}

// syncPops commits what has been popped from a queue and is done with, and answers with the tracks there.
func (g *group) syncPops(msg *local.SyncPops) proto.Message {
	if refusal := g.notLeading(); refusal != nil {
		return refusal
	}
	for _, lane := range msg.Lanes {
		if lane.DoneTo == nil {
			g.notePopping(filter.SpelledKey(lane.Filter))
		}
	}
	ts, refusal := g.locate(msg.Topic, msg.QueueId)
	if refusal != nil {
		return refusal
	}
	id := ts.id(msg.QueueId)
	if g.unsavedResets[id] != nil {
		return messages.Errorf(messages.Error_UNAVAILABLE, "the offsets of group %s are being reset; try again", g.Name)
	}
	for _, lane := range msg.Lanes {
		if lane.DoneTo != nil && (!lane.Tracked || msg.Epoch != g.popEpoch) {
			g.restoreTrack(ts, lane, id.Queue)
		}
	}
	for _, lane := range msg.Lanes {
		t := ts.tracks[filter.SpelledKey(lane.Filter)]
		if t != nil && lane.DoneTo != nil && msg.Epoch == g.popEpoch {
			ts.history.note(id.Queue, g.offsets.get(id), g.ctx.Now())
			ts.commit([]*track{t}, id.Queue, *lane.DoneTo, !lane.Rewinds)
		}
	}
	g.scheduleSave()
	answer := &local.PopTracks{Epoch: g.popEpoch}
	for _, t := range ts.sorted() {
		answer.Tracks = append(answer.Tracks, ts.span(t, id.Queue))
	}
	return answer
}

// restoreTrack repairs a filter's track that a crash or a rebuild has kept from the log, although its claims
// got there. Such a track is missing, or has been made again with a start after them.
func (g *group) restoreTrack(ts *topicTracks, lane *local.SyncPops_Lane, queue int32) {
	key := filter.SpelledKey(lane.Filter)
	t := ts.tracks[key]
	if t == nil && g.makeRoom(ts, key.Topic) {
		t = ts.add(key)
		g.scheduleTrackSweep()
	}
	if t != nil && *lane.DoneTo < t.starts[queue] {
		t.starts[queue] = *lane.DoneTo
		ts.commit([]*track{t}, queue, *lane.DoneTo, false)
	}
}

// resetPops has the next save clear what the group has popped from a queue whose offset is reset.
func (g *group) resetPops(to *messages.QueueOffset, onlyBack bool) {
	id := messages.QueueOf(to)
	if earlier := g.unsavedResets[id]; earlier != nil {
		onlyBack = false
	}
	g.unsavedResets[id] = &local.SaveGroupState_Reset{Group: g.Name, To: to, OnlyBack: onlyBack}
	g.popEpoch++
}

// resetsToSave lists the unsaved resets, and returns what to call once they are in the log.
func (g *group) resetsToSave() (resets []*local.SaveGroupState_Reset, saved func()) {
	for _, id := range slices.SortedFunc(maps.Keys(g.unsavedResets), messages.QueueID.Compare) {
		resets = append(resets, g.unsavedResets[id])
	}
	return resets, func() {
		for _, reset := range resets {
			if id := messages.QueueOf(reset.To); g.unsavedResets[id] == reset {
				delete(g.unsavedResets, id)
			}
		}
		if len(resets) > 0 {
			g.tellPops(&local.ReloadPops{})
		}
	}
}
