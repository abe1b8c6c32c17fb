package group

import (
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
	moved  bool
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
	}
	g.begin((&reset{ResetOffsets: msg, generation: topic.Config.Generation}).search)
	return nil
}

// search asks each queue for its target. If one has none, no offset moves.
func (r *reset) search(g *group, then func(proto.Message)) {
	if r.moved { // before a restart
		r.save(g, then)
		return
	}
	topic := g.View.Generations.Get(r.generation)
	if topic == nil {
		then(catalog.NoTopic(r.Topic))
		return
	}
	r.targets, r.queues = nil, map[int32]*messages.QueueState{}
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
		r.move(g, g.tracksOn(topic))
		r.moved = true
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

// move sets the offsets to their targets, and has the online readers corrected.
func (r *reset) move(g *group, ts *topicTracks) {
	online := g.members.audience(r.Topic)
	var moved []messages.QueueID
	for _, target := range r.targets {
		id := ts.id(target.QueueId)
		from, known := g.offsets.committed[id]
		target.From = g.offsets.get(id)
		stays := r.OnlyBack && known && target.To > from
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
			delete(g.corrections, id)
			if online.remaining > 0 {
				g.corrections[id] = &correction{to: target.To, audience: online, progress: map[reader]*readerProgress{}, until: g.ctx.Now().Add(correctionTimeout)}
			}
		}
		if stays {
			target.To = from
		}
		if queue := r.queues[target.QueueId]; known {
			target.Skipped = queue.Count(from, target.To) - queue.Count(target.To, from)
		}
	}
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
	moved := &messages.Moved{BrokerName: g.View.Settings().Name, Queues: r.targets}
	if r.DryRun {
		then(moved)
		return
	}
	g.saveOffsets(func(answer proto.Message) {
		if refusal := actorkit.Refusal(answer); refusal != nil {
			then(messages.Errorf(messages.Error_UNCERTAIN, "the offsets have moved, but are not in the log yet: %s", refusal.Text))
		} else {
			then(moved)
		}
	})
}
