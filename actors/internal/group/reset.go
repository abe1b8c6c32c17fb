package group

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const searchTimeout = 10 * time.Second

// reset takes a ResetOffsets through its steps: find the targets, move, and save.
type reset struct {
	*messages.ResetOffsets
	generation uint32
	targets    []*messages.Moved_Queue
	// queues has, by id, the state of those that are reset.
	queues map[int32]*messages.QueueState
	// starts has, by id, where the group would start in those in which it has no offset.
	starts map[int32]*local.StartPredicted
	// moved is nil until the offsets have moved.
	moved *messages.Moved
}

func (g *group) beginReset(msg *messages.ResetOffsets) proto.Message {
	topic := g.View.Topics.Get(msg.Topic)
	switch refusal := g.notLeading(); {
	case refusal != nil && !msg.DryRun:
		return refusal
	case topic == nil:
		return catalog.NoTopic(msg.Topic)
	case msg.QueueId != nil && topic.Queue(*msg.QueueId) == nil:
		return catalog.NoQueue(topic.Config, *msg.QueueId)
	case msg.QueueId == nil && msg.Offset != nil:
		return messages.Errorf(messages.Error_BAD_REQUEST, "a reset to an offset needs a queue id")
	case msg.Offset == nil && msg.TimeMs < -1:
		return messages.Errorf(messages.Error_BAD_REQUEST, "the time %d is negative, and only -1 means the end", msg.TimeMs)
	case !g.hasBroadcaster(msg.Topic) && slices.Contains(g.broadcastTopics(), msg.Topic):
		return catalog.BroadcastersOffline(g.Name, msg.Topic)
	}
	g.begin((&reset{ResetOffsets: msg, generation: topic.Config.Generation}).search)
	return nil
}

// search asks each queue for its target. If one has none, no offset moves.
func (r *reset) search(g *group, then func(proto.Message)) {
	if r.moved != nil { // before a restart
		r.save(g, then)
		return
	}
	topic := g.View.Generations.Get(r.generation)
	if topic == nil {
		then(catalog.NoTopic(r.Topic))
		return
	}
	r.targets, r.queues, r.starts = nil, map[int32]*messages.QueueState{}, map[int32]*local.StartPredicted{}
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for i, pid := range topic.Queues {
			queueID := int32(i)
			chosen := queueID < topic.Config.ReadQueues
			if r.QueueId != nil {
				chosen = queueID == *r.QueueId
			}
			if !chosen {
				continue
			}
			target := &messages.Moved_Queue{QueueId: queueID}
			r.targets = append(r.targets, target)
			r.find(g, pid, target, expect())
			if g.offsets.get(messages.QueueID{Generation: r.generation, Queue: queueID}) == noOffset {
				r.predictStart(g, pid, queueID, expect())
			}
		}
	}, func(outcome proto.Message) {
		if refusal := g.notLeading(); refusal != nil && !r.DryRun {
			outcome = refusal
		}
		if actorkit.Refusal(outcome) != nil {
			then(outcome)
			return
		}
		topic := g.View.Generations.Get(r.generation)
		if topic == nil {
			then(catalog.NoTopic(r.Topic))
			return
		}
		if slices.Contains(g.broadcastTopics(), r.Topic) {
			r.moveBroadcasters(g)
		} else {
			r.move(g, g.tracksOn(topic))
		}
		r.moved = &messages.Moved{BrokerName: g.View.Settings().Name, Queues: r.targets, Broadcast: g.hasBroadcaster(r.Topic)}
		r.save(g, then)
	})
}

// find sets a target, and then gives the last answer of its queue, or a refusal.
func (r *reset) find(g *group, queue *actor.PID, target *messages.Moved_Queue, then func(proto.Message)) {
	describe := func() {
		g.ctx.Ask(queue, &messages.GetQueue{Topic: r.Topic, QueueId: target.QueueId}, searchTimeout, func(answer proto.Message) {
			if state, ok := answer.(*messages.QueueState); ok {
				answer = r.aim(target, state)
			}
			then(answer)
		})
	}
	if r.Offset != nil || r.TimeMs == -1 {
		describe()
		return
	}
	g.ctx.Ask(queue, &messages.SearchOffset{Topic: r.Topic, QueueId: target.QueueId, TimeMs: r.TimeMs}, searchTimeout, actorkit.Expect(then, func(found *messages.Offset) {
		target.To = found.Offset
		describe()
	}))
}

func (r *reset) predictStart(g *group, queue *actor.PID, queueID int32, then func(proto.Message)) {
	g.ctx.Ask(queue, &local.PredictStart{Group: g.Name}, searchTimeout, actorkit.Expect(then, func(start *local.StartPredicted) {
		r.starts[queueID] = start
		then(start)
	}))
}

// aim completes a target from its queue's state, which it returns unless the target is refused.
func (r *reset) aim(target *messages.Moved_Queue, state *messages.QueueState) proto.Message {
	r.queues[target.QueueId] = state
	switch {
	case r.Offset != nil && (*r.Offset < state.MinOffset || *r.Offset > state.MaxOffset):
		return messages.Errorf(messages.Error_BAD_REQUEST, "the offset %d is outside queue %d of topic %s, which runs from %d to %d",
			*r.Offset, target.QueueId, r.Topic, state.MinOffset, state.MaxOffset)
	case r.Offset != nil:
		target.To = *r.Offset
	case r.TimeMs == -1:
		target.To = state.MaxOffset
	}
	return state
}

// place is where the members that share a queue go on in it.
func (r *reset) place(ts *topicTracks, queueID int32) messages.Place {
	place := messages.Place{Earliest: ts.group.get(ts.id(queueID)), Latest: ts.furthest(queueID), Filtered: ts.filtered()}
	if start := r.starts[queueID]; start != nil && place.Earliest == noOffset {
		place.Earliest, place.Latest = start.Earliest, max(start.Latest, place.Latest)
	}
	return place
}

// move sets the offsets to their targets, and has the online readers corrected.
func (r *reset) move(g *group, ts *topicTracks) {
	online, broadcast := g.members.audience(r.Topic), g.hasBroadcaster(r.Topic)
	var moved []messages.QueueID
	for _, target := range r.targets {
		id, queue, place := ts.id(target.QueueId), r.queues[target.QueueId], r.place(ts, target.QueueId)
		target.From = g.offsets.get(id)
		if r.OnlyBack && target.From == noOffset {
			target.To = min(target.To, max(place.Earliest, queue.MinOffset))
		}
		stays := r.OnlyBack && target.From != noOffset && target.To > target.From
		if broadcast {
			place = queue.Anywhere()
		}
		target.Effect = queue.EffectOfMove(place, target.To)
		if !r.DryRun {
			g.resetPops(id.At(target.To), stays)
		}
		switch {
		case r.DryRun:
		case stays:
			if heldBack := g.holdBack(ts, id, target.To); heldBack {
				moved = append(moved, id)
			}
		default:
			ts.reset(id.Queue, target.To)
			moved = append(moved, id)
			g.correct(id, target.To, online)
		}
		if stays {
			target.To, target.Effect.Skipped, target.Effect.SkippedUpTo = target.From, 0, false
		}
	}
	if !r.DryRun {
		g.ctx.Send(g.Subscribers, &local.NoteSubscriber{Group: g.Name, Topic: r.Topic, Choice: messages.Subscriber_UNSTATED})
	}
	r.announce(g, moved)
}

// moveBroadcasters sends the members to the targets, and gives the group no offset.
func (r *reset) moveBroadcasters(g *group) {
	online := g.members.audience(r.Topic)
	var moved []messages.QueueID
	for _, target := range r.targets {
		id, queue := messages.QueueID{Generation: r.generation, Queue: target.QueueId}, r.queues[target.QueueId]
		target.From, target.Effect = noOffset, queue.EffectOfMove(queue.Anywhere(), target.To)
		if !r.DryRun {
			moved = append(moved, id)
			g.correct(id, target.To, online)
		}
	}
	r.announce(g, moved)
}

// correct has the online readers of a queue sent to an offset.
func (g *group) correct(id messages.QueueID, offset int64, online audience) {
	delete(g.corrections, id)
	if online.remaining > 0 {
		g.corrections[id] = &correction{to: offset, audience: online, progress: map[reader]*readerProgress{}, until: g.ctx.Now().Add(correctionTimeout)}
	}
}

// announce ends the held pulls of the queues that have moved, so that their readers hear of it.
func (r *reset) announce(g *group, moved []messages.QueueID) {
	if len(moved) == 0 {
		return
	}
	g.resetCount++
	g.Log.Info("reset a consumer group's offsets", "group", g.Name, "topic", r.Topic, "queues", len(moved))
	g.sweepCorrections() // before the held pulls end, so that the next ones come here
	for _, id := range moved {
		g.resets[id] = g.ctx.Now().Add(correctionTimeout)
		if pid := g.View.Queue(id); pid != nil && g.corrections[id] != nil {
			g.ctx.Send(pid, &local.ReleasePulls{Group: g.Name})
		}
	}
}

// holdBack moves back the tracks that are past an offset, although the group is not, and
// recalls the members. It reports whether there were any.
func (g *group) holdBack(ts *topicTracks, id messages.QueueID, offset int64) bool {
	ahead := ts.where(func(t *track) bool { return ts.position(t, id.Queue) > offset })
	if len(ahead) == 0 {
		return false
	}
	for _, t := range ts.tracks {
		delete(t.scanned, id.Queue)
		delete(t.inherited, id.Queue)
	}
	ts.commit(ahead, id.Queue, offset, false)
	for _, m := range g.members.bySession {
		if len(ts.of(m)) > 0 {
			g.corrections[id] = g.corrections[id].recall(m.client.Id, nil, g.ctx.Now())
		}
	}
	return true
}

func (r *reset) save(g *group, then func(proto.Message)) {
	if r.DryRun {
		then(r.moved)
		return
	}
	g.saveOffsets(func(answer proto.Message) {
		if refusal := actorkit.Refusal(answer); refusal != nil {
			then(messages.Errorf(messages.Error_UNCERTAIN, "the offsets have moved, but are not in the log yet: %s", refusal.Text))
		} else {
			then(r.moved)
		}
	})
}
