package group

import (
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

const (
	searchTimeout = 10 * time.Second
	moveSweep     = 5 * time.Second
)

// reset takes a ResetOffsets through its steps: find the targets, move, and save.
type reset struct {
	*messages.ResetOffsets
	generation uint32
	targets    []*messages.Moved_Queue
}

func (g *group) beginReset(msg *messages.ResetOffsets) {
	topic := g.View.Topics.Get(msg.Topic)
	switch refusal := g.notLeading(); {
	case refusal != nil && !msg.DryRun:
		g.ctx.Respond(refusal)
	case topic == nil:
		g.ctx.Respond(view.NoTopic(msg.Topic))
	case msg.QueueId != nil && topic.Queue(*msg.QueueId) == nil:
		g.ctx.Respond(view.NoQueue(topic.Config, *msg.QueueId))
	case msg.QueueId == nil && msg.Offset != nil:
		g.ctx.Respond(messages.Errorf(messages.Error_BAD_REQUEST, "a reset to an offset needs a queue id"))
	case msg.Offset == nil && msg.TimeMs < -1:
		g.ctx.Respond(messages.Errorf(messages.Error_BAD_REQUEST, "the time %d is negative, and only -1 means the end", msg.TimeMs))
	default:
		g.begin((&reset{ResetOffsets: msg, generation: topic.Config.Generation}).search)
	}
}

// search asks each queue for its target. If one has none, no offset moves.
func (r *reset) search(g *group, e *errand) {
	topic := g.View.Generations.Get(r.generation)
	if topic == nil {
		g.finish(e, view.NoTopic(r.Topic))
		return
	}
	r.targets = nil
	kit.Gather(func(expect func() func(proto.Message)) {
		for i, pid := range topic.Queues {
			queueID := int32(i)
			if r.QueueId == nil && queueID >= topic.Config.ReadQueues || r.QueueId != nil && queueID != *r.QueueId {
				continue
			}
			var question proto.Message = &messages.SearchOffset{Topic: r.Topic, QueueId: queueID, TimeMs: r.TimeMs}
			if r.Offset != nil || r.TimeMs == -1 {
				question = &messages.GetQueue{Topic: r.Topic, QueueId: queueID}
			}
			target, arrived := &messages.Moved_Queue{QueueId: queueID}, expect()
			r.targets = append(r.targets, target)
			g.ctx.Ask(pid, question, searchTimeout, func(answer proto.Message) { arrived(r.aim(target, answer)) })
		}
	}, func(outcome proto.Message) {
		if refusal := g.notLeading(); refusal != nil && !r.DryRun {
			outcome = refusal
		}
		if kit.Refusal(outcome) != nil {
			g.finish(e, outcome)
			return
		}
		r.move(g)
		e.step = r.save
		r.save(g, e)
	})
}

// aim sets a target from its queue's answer, which it returns unless the target is refused.
func (r *reset) aim(target *messages.Moved_Queue, answer proto.Message) proto.Message {
	switch found := answer.(type) {
	case *messages.Offset:
		target.To = found.Offset
	case *messages.QueueState:
		if target.To = found.MaxOffset; r.Offset != nil {
			target.To = *r.Offset
		}
		if target.To < found.MinOffset || target.To > found.MaxOffset {
			return messages.Errorf(messages.Error_BAD_REQUEST, "the offset %d is outside queue %d of topic %s, which runs from %d to %d",
				target.To, target.QueueId, r.Topic, found.MinOffset, found.MaxOffset)
		}
	}
	return answer
}

func (r *reset) move(g *group) {
	online := g.members.audience(r.Topic)
	var moved []storage.QueueID
	for _, target := range r.targets {
		id := storage.QueueID{Generation: r.generation, Queue: target.QueueId}
		from, known := g.offsets.committed[id]
		if target.From = from; !known {
			target.From = -1
		}
		if r.OnlyBack && known && target.To > from {
			target.To = from
		} else if !r.DryRun {
			g.offsets.commit(id, target.To)
			moved, g.resets[id] = append(moved, id), time.Now().Add(movePatience)
			if delete(g.moves, id); online.readers > 0 {
				g.moves[id] = newMove(target.To, online, time.Now())
			}
		}
	}
	if len(moved) == 0 {
		return
	}
	g.Log.Info("reset a consumer group's offsets", "group", g.Name, "topic", r.Topic, "queues", len(moved))
	g.watch() // before the held pulls end, so that the next ones come here
	for _, id := range moved {
		if pid := g.View.Queue(id); pid != nil && g.moves[id] != nil {
			g.ctx.Send(pid, &messages.ResetOffsets{Group: g.Name})
		}
	}
}

func (r *reset) save(g *group, e *errand) {
	moved := &messages.Moved{BrokerName: g.View.Settings.Load().Name, Queues: r.targets}
	if r.DryRun {
		g.finish(e, moved)
		return
	}
	g.saveOffsets(func(answer proto.Message) {
		if refusal := kit.Refusal(answer); refusal != nil {
			g.finish(e, messages.Errorf(messages.Error_UNCERTAIN, "the offsets have moved, but are not in the log yet: %s", refusal.Text))
		} else {
			g.finish(e, moved)
		}
	})
}

// watch keeps the group watchful for as long as it may have to correct a pull.
func (g *group) watch() {
	now := time.Now()
	maps.DeleteFunc(g.moves, func(id storage.QueueID, m *move) bool { return now.After(m.until) || g.View.Queue(id) == nil })
	maps.DeleteFunc(g.resets, func(_ storage.QueueID, until time.Time) bool { return now.After(until) })
	if g.rewind != nil && now.After(g.rewind.until) {
		g.rewind = nil
	}
	watchful := len(g.moves) > 0 || g.rewind != nil
	g.Live.Watchful.Store(watchful)
	if watchful && !g.review.Pending() {
		g.review = g.ctx.After(moveSweep, g.watch)
	}
}

// asker is who sent the request in hand.
func (g *group) asker() follower {
	session := view.SessionOf(g.ctx.Sender())
	if m := g.members[session]; m != nil {
		return follower{client: m.client.Id, broadcast: m.consumer.Broadcast}
	}
	return follower{session: session}
}

// checkPull stands between the router and the queue while the group is watchful.
func (g *group) checkPull(msg *messages.Pull) {
	id, refusal := g.View.Locate(msg.Topic, msg.QueueId)
	if refusal != nil {
		g.ctx.Respond(refusal)
		return
	}
	if msg.CommitOffset != nil {
		g.commit(&messages.CommitOffset{Topic: msg.Topic, QueueId: msg.QueueId, Offset: *msg.CommitOffset})
	}
	who, move := g.asker(), g.moves[id]
	stale, end := move.stale(who), g.limit(id, msg.Offset)
	// A push consumer repeats its pull until a heartbeat has said who it is.
	if msg.Subscription == nil && who.client == "" && (stale || end < msg.Offset) {
		g.ctx.Respond(messages.Errorf(messages.Error_NO_SUBSCRIPTION, "no heartbeat has announced this client in group %s", g.Name))
		return
	}
	g.settle(id)
	switch {
	case stale:
		offset, serve := move.pull(who, msg.Offset, g.offsets.committed[id], time.Now())
		if !serve {
			g.sendTo(id, offset)
			return
		}
		msg = proto.CloneOf(msg)
		msg.Offset = offset
	case end < msg.Offset:
		g.Log.Warn("sending a consumer back to where the queue ended after the log lost its tail",
			"group", g.Name, "topic", msg.Topic, "queue", msg.QueueId, "from", msg.Offset, "to", end)
		g.ctx.Respond(&messages.Pulled{Status: messages.Pulled_OFFSET_RESET, NextOffset: end, MaxOffset: end})
		return
	default:
		move.pulled(who, msg.Offset)
	}
	if pid := g.View.Queue(id); pid != nil {
		g.ctx.RequestWithCustomSender(pid, msg, g.ctx.Sender())
	} else {
		g.ctx.Respond(view.NoTopic(msg.Topic))
	}
}

// sendTo answers the pull in hand with OFFSET_RESET, and with the queue's bounds, which clients keep.
func (g *group) sendTo(id storage.QueueID, offset int64) {
	g.begin(func(g *group, e *errand) {
		answer := func(bounds proto.Message) {
			state, _ := bounds.(*messages.QueueState)
			g.finish(e, &messages.Pulled{Status: messages.Pulled_OFFSET_RESET, NextOffset: offset,
				MinOffset: state.GetMinOffset(), MaxOffset: max(state.GetMaxOffset(), offset)})
		}
		if pid := g.View.Queue(id); pid != nil {
			g.ctx.Ask(pid, &messages.GetQueue{}, time.Second, answer)
		} else {
			answer(nil)
		}
	})
}
