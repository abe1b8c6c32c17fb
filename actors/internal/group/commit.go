package group

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// getOffset answers with the sender's committed offset. If there is none, the queue says where to start.
func (g *group) getOffset(msg *messages.GetOffset, session actorkit.Session) proto.Message {
	ts, missing := g.locate(msg.Topic, msg.QueueId)
	if missing == nil {
		if offset := g.positionOf(session, ts, msg.QueueId); offset != noOffset {
			g.corrections[ts.id(msg.QueueId)].located(g.readerOf(session), offset)
			return &messages.Offset{Offset: offset}
		}
	}
	switch {
	case msg.CommittedOnly && !msg.Starting && g.Tenure == 0: // a client that hears of none starts where it likes
		return messages.Errorf(messages.Error_UNAVAILABLE, "this replica has no offset for group %s on queue %d of topic %.200q, but its master may", g.Name, msg.QueueId, msg.Topic)
	case msg.CommittedOnly && !msg.Starting:
		return catalog.NoOffset(msg)
	case missing != nil: // the route is ahead of this broker, and the queue will start at 0
		return &messages.Offset{}
	}
	g.ctx.RequestWithCustomSender(ts.topic.Queue(msg.QueueId), &local.FindStart{Request: msg}, g.ctx.Sender())
	return nil
}

// positionOf is where a session goes on from in a queue: at its filter's offset, or else the group's.
func (g *group) positionOf(session actorkit.Session, ts *topicTracks, queue int32) int64 {
	return ts.least(ts.of(g.sender(session)), queue)
}

// commit moves the offset of the sender's own filter.
func (g *group) commit(msg *messages.CommitOffset, session actorkit.Session) proto.Message {
	ts, refusal := g.locate(msg.Topic, msg.QueueId)
	if refusal != nil {
		return refusal
	}
	if msg.Offset < 0 {
		return messages.Errorf(messages.Error_BAD_REQUEST, "the offset %d is negative", msg.Offset)
	}
	id, m, now := ts.id(msg.QueueId), g.sender(session), g.ctx.Now()
	if g.offsets.get(id) == noOffset {
		if refusal := g.checkRoom(offsetBytes, "another offset"); refusal != nil {
			return refusal
		}
	}
	own := ts.of(m)
	switch {
	case m == nil && now.Before(g.heartbeatsDue): // it may be a member whose filter the log never had
		return g.rebuildRefusal()
	case len(own) > 0:
		ts.turnsOf(own).HeardOf(id.Queue, m.session, now)
	case m != nil && m.topics[msg.Topic] != nil && len(ts.tracks) > 0: // it broadcasts, or its filter is refused
		return &messages.Done{}
	default:
		var unambiguous bool
		own, unambiguous = ts.ofUnknownSender()
		missesRetries := ts.retries && m != nil && len(m.ownTopics()) > 0 && !g.readsAll(m)
		if !unambiguous || missesRetries {
			return unannounced(messages.Error_UNAVAILABLE, g.Name, msg.Topic)
		}
	}
	who := g.readerOf(session)
	admitted := g.corrections[id].admits(who, msg.Offset, now)
	if !admitted {
		own = g.corrections[id].retainedBy(who)
		if len(own) == 0 {
			return &messages.Done{}
		}
	}
	// Members that take turns, or that share a track on the retry topic, commit from behind each other.
	onlyForward := ts.turns != nil || ts.retries && (ts.divided() || len(own) < len(ts.tracks))
	if !onlyForward {
		g.noteSetback(msg, ts.least(own, id.Queue))
	}
	version := ts.version
	ts.history.note(id.Queue, g.offsets.get(id), now)
	ts.commit(own, id.Queue, msg.Offset, onlyForward)
	if g.Tenure == 0 && ts.version != version && len(ts.tracks) > 1 {
		ts.unforwarded[id.Queue] = true
	}
	if leadership := g.View.Leadership(); g.Tenure != 0 && leadership.Tenure() == g.Tenure {
		g.handingOver = !leadership.Leader
	}
	if g.offsets.due() || ts.version != version {
		g.scheduleSave()
	}
	return &messages.Done{}
}

// scheduleSave has what is unsaved go to the log, or to the master, after saveDelay.
func (g *group) scheduleSave() {
	if g.save.Pending() || !g.offsets.due() && !g.tracksDue() && len(g.unsavedResets) == 0 {
		return
	}
	g.save = g.ctx.After(saveDelay, func() {
		if g.Tenure != 0 {
			g.saveOffsets(func(proto.Message) {})
		} else if !g.forwarding { // one at a time, so a master that is away gathers none
			g.forwarding = true
			g.forward(forwardTimeout, func() {
				g.forwarding = false
				g.scheduleSave()
			})
		}
	})
}

// saveAgain puts all offsets and leases in the log once more.
func (g *group) saveAgain() {
	g.markOffsetsUnsaved()
	g.leases.MarkAllUnsaved()
	g.keepSavingLeases()
	g.scheduleSave()
}

// markOffsetsUnsaved has the group's offsets and its tracks saved again.
func (g *group) markOffsetsUnsaved() {
	for id := range g.offsets.committed {
		g.offsets.markUnsaved(id)
	}
	g.markTracksUnsaved()
}

// saveOffsets puts the unsaved offsets in the log. While that is read-only it keeps trying.
func (g *group) saveOffsets(then func(proto.Message)) {
	if refusal := g.notLeading(); refusal != nil {
		g.scheduleSave()
		then(refusal)
		return
	}
	batch, tenure := &messages.GroupOffsets{Group: g.Name, Offsets: g.offsets.toSave()}, g.Tenure
	change := new(messages.Change)
	if len(batch.Offsets) > 0 {
		change.Offsets = append(change.Offsets, batch)
	}
	tracksSaved := g.tracksToSave(change)
	resets, resetsSaved := g.resetsToSave()
	if len(change.Offsets)+len(change.Filters)+len(resets) == 0 {
		then(&messages.Done{})
		return
	}
	g.ctx.Ask(g.Writer, &local.SaveGroupState{Change: change, Resets: resets}, saveTimeout, func(answer proto.Message) {
		if actorkit.Refusal(answer) == nil && g.Tenure == tenure {
			g.offsets.saved(batch.Offsets)
			tracksSaved()
			resetsSaved()
		}
		g.scheduleSave()
		then(answer)
	})
}

// drain puts all that is unsaved in the log or, on a follower, offers it to the master.
func (g *group) drain(then func(proto.Message)) {
	if g.Tenure == 0 {
		g.forward(lastForwardTimeout, func() { then(&messages.Done{}) })
		return
	}
	actorkit.Gather(func(expect func() func(proto.Message)) {
		g.saveOffsets(expect())
		g.saveLeases(expect())
	}, then)
}

// delete has the writer delete the group. The request passes through here so that no offset of the group reaches the log after it.
func (g *group) delete(msg *messages.DeleteGroup) proto.Message {
	if refusal := g.notLeading(); refusal != nil {
		return refusal
	}
	before, tracks, tenure := g.offsets, g.topics, g.Tenure
	if msg.WithOffsets {
		g.forgetOffsets()
		clear(g.corrections)
	}
	after := g.offsets
	g.begin(func(g *group, then func(proto.Message)) {
		g.ctx.Ask(g.Writer, msg, saveTimeout, func(answer proto.Message) {
			failed := actorkit.Refusal(answer) != nil
			if msg.WithOffsets && g.Tenure == tenure {
				g.markOffsetsUnsaved() // a restart repeats the deletion, which may have taken these
			}
			if msg.WithOffsets && failed && g.offsets == after {
				g.offsets.restore(before, g.Tenure == tenure)
				g.restoreTracks(tracks)
			}
			if g.Tenure == tenure && g.View.Leadership().Voting { // the log drops a deleted group's leases
				g.leases.MarkAllUnsaved()
				g.keepSavingLeases()
			}
			g.tellPops(&local.ReloadPops{})
			g.scheduleSave()
			then(answer)
		})
	})
	return nil
}
