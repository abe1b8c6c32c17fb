package group

import (
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/group/turns"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// guide has a topic's pulls sent through the group's actor for as long as the queue
// alone would give a member the wrong messages. It reports whether they are.
func (g *group) guide(ts *topicTracks) bool {
	guided := ts.turns != nil || ts.crowded || ts.inheriting() || ts.retries && ts.divided()
	g.Live.GuideTopic(ts.generation, guided)
	return guided
}

// releasePulls ends the group's held pulls on a topic, which were let through by rules that have changed.
func (g *group) releasePulls(topic *view.Topic) {
	for _, pid := range topic.Queues {
		g.ctx.Send(pid, &local.ReleasePulls{Group: g.Name})
	}
}

// passPull hands the current pull to its queue, narrowed to what is for its member. It returns a refusal, or nil.
func (g *group) passPull(msg *messages.Pull, ts *topicTracks, m *member) proto.Message {
	own := ts.of(m)
	pull := &local.GuidedPull{Pull: msg}
	switch {
	case len(own) < len(ts.keysOf(m)):
		return messages.Errorf(messages.Error_UNAVAILABLE, "the members of group %s have the limit of %d different filters on topic %s, and this one must wait", g.Name, maxFilters, msg.Topic)
	case len(own) == 0 && ts.retries && ts.divided() && (m == nil || !m.consumer.Broadcast):
		return unannounced(messages.Error_NO_SUBSCRIPTION, g.Name, msg.Topic)
	case len(own) == 0: // its subscription alone decides
	case ts.retries && ts.divided():
		pull.Narrowing = ts.unread(own, msg.QueueId)
	case !ts.retries && len(own[0].inherited[msg.QueueId]) > 0:
		pull.Narrowing = &local.Narrowing{Spans: own[0].inherited[msg.QueueId]}
	}
	if table := ts.turnsOf(own); table != nil {
		itsTurn := g.takeTurn(table, ts, m, msg)
		if !itsTurn {
			return nil
		}
		pull.LongestHoldMs = turns.LongestHold.Milliseconds()
	}
	g.ctx.RequestWithCustomSender(ts.topic.Queue(msg.QueueId), pull, g.ctx.Sender())
	return nil
}

func unannounced(code messages.Error_Code, group, topic string) *messages.Error {
	return messages.Errorf(code, "group %s has several filters on topic %s, and no heartbeat has said which is this client's; to move them all, reset the group's offsets", group, topic)
}

// turnsOf returns the turns that the readers of some tracks take, or nil if they need none.
func (ts *topicTracks) turnsOf(own []*track) *turns.Table {
	if ts.turns == nil || len(own) == 0 {
		return nil
	}
	key := own[0].key
	if ts.retries {
		key = filter.Key{}
	}
	if ts.turns[key] == nil {
		ts.turns[key] = turns.New(ts.retries)
	}
	return ts.turns[key]
}

// takeTurn reports whether it is a member's turn to pull. If it is not, the current pull gets an empty answer.
func (g *group) takeTurn(table *turns.Table, ts *topicTracks, m *member, msg *messages.Pull) bool {
	id, now := ts.id(msg.QueueId), g.ctx.Now()
	if msg.Offset < 0 { // the SDK asks for nothing while it has no room
		table.HeardOf(id.Queue, m.session, now)
		return true
	}
	if !table.HasHolder(id.Queue) {
		if last := g.lastReader(id, now); last != nil && ts.turnsOf(ts.of(last)) == table {
			table.Begin(id.Queue, last.contender(), now)
		}
	}
	committed := ts.least(ts.of(m), id.Queue)
	ordered := g.leases.IsOrderedFor(id, m.client.Id, ts.leaseFilter(m), now)
	switch table.Pull(turns.Claim{Who: m.contender(), Queue: id.Queue, Offset: msg.Offset, Committed: committed, Ordered: ordered, Now: now}) {
	case turns.CatchUp:
		g.ctx.Respond(&messages.Pulled{Status: messages.Pulled_NO_MATCHED_MESSAGE, NextOffset: committed, MaxOffset: committed})
		return false
	case turns.StandBy:
		hold := time.Duration(min(max(msg.HoldMs, 0), turns.LongestHold.Milliseconds())) * time.Millisecond
		nothing := &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_ONE, NextOffset: msg.Offset, MaxOffset: msg.Offset}
		g.begin(func(g *group, answer func(proto.Message)) { g.ctx.After(hold, func() { answer(nothing) }) })
		return false
	}
	return true
}

// lastReader is the member that was reading a queue when the turns began, or nil.
func (g *group) lastReader(id messages.QueueID, now time.Time) *member {
	puller := g.Meters.Pullers.Get(id)
	if puller == nil || now.Sub(puller.Until) > turns.OrderedSilence {
		return nil
	}
	return g.members.bySession.behind(puller.Session)
}

// switchFilters deals with a member that has changed its subscriptions while it runs.
// Its positions come from its old filters, so where the new ones may be behind them it is sent back.
// known has the filters that the group had before the change.
func (g *group) switchFilters(before, after *member, known map[filter.Key]bool) {
	for _, name := range slices.Sorted(maps.Keys(after.topics)) {
		topic := g.View.Topics.Get(name)
		if topic == nil {
			continue
		}
		ts := g.tracksOn(topic)
		old := ts.of(before)
		gained := slices.DeleteFunc(ts.of(after), func(t *track) bool { return slices.Contains(old, t) })
		if len(old) == 0 || len(gained) == 0 {
			continue
		}
		retained := slices.DeleteFunc(ts.of(after), func(t *track) bool { return slices.Contains(gained, t) })
		for queueID := range int32(len(topic.Queues)) {
			id, position := ts.id(queueID), ts.least(gained, queueID)
			mayBeBehind := position != noOffset && (known[gained[0].key] || position < ts.least(old, queueID))
			if g.Meters.Pullers.Get(id) != nil && (ts.retries || mayBeBehind) {
				g.corrections[id] = g.corrections[id].recall(after.client.Id, retained, g.ctx.Now())
			}
		}
		g.sweepCorrections() // before the held pulls end, so that the next ones come here
		g.releasePulls(topic)
	}
}

// checkPull stands between the router and the queue while the topic's pulls are guided.
func (g *group) checkPull(msg *messages.Pull, session actorkit.Session) proto.Message {
	ts, refusal := g.locate(msg.Topic, msg.QueueId)
	if refusal != nil {
		return refusal
	}
	if msg.CommitOffset != nil {
		g.commit(&messages.CommitOffset{Topic: msg.Topic, QueueId: msg.QueueId, Offset: *msg.CommitOffset}, session)
	}
	id := ts.id(msg.QueueId)
	who, correction := g.readerOf(session), g.corrections[id]
	switch {
	case !correction.stale(who):
		correction.pulled(who, msg.Offset)
	case msg.Subscription == nil && who.client == "": // a push consumer repeats its pull until a heartbeat has said who it is
		return messages.Errorf(messages.Error_NO_SUBSCRIPTION, "no heartbeat has announced this client in group %s", g.Name)
	default:
		offset, serve := correction.pull(who, msg.Offset, max(g.positionOf(session, ts, id.Queue), 0), g.ctx.Now())
		if !serve {
			g.sendTo(ts.topic.Queue(id.Queue), offset)
			return nil
		}
		msg = proto.CloneOf(msg)
		msg.Offset = offset
	}
	return g.passPull(msg, ts, g.members.bySession.behind(session))
}

// sendTo answers the current pull with OFFSET_RESET, and with the queue's bounds, which clients keep.
func (g *group) sendTo(queue *actor.PID, offset int64) {
	g.begin(func(g *group, answer func(proto.Message)) {
		g.ctx.Ask(queue, &messages.GetQueue{}, time.Second, func(bounds proto.Message) {
			state, _ := bounds.(*messages.QueueState)
			answer(&messages.Pulled{Status: messages.Pulled_OFFSET_RESET, NextOffset: offset,
				MinOffset: state.GetMinOffset(), MaxOffset: max(state.GetMaxOffset(), offset)})
		})
	})
}

// span is the part of one queue that a track has read.
func (ts *topicTracks) span(t *track, queue int32) *local.Narrowing_Span {
	return &local.Narrowing_Span{Filter: t.filter.Subscription, From: t.starts[queue], To: ts.position(t, queue)}
}

// unread selects what is left in a queue for some tracks, given how far all have read.
// Outside the retry topic, own is one track.
func (ts *topicTracks) unread(own []*track, queue int32) *local.Narrowing {
	narrowing := &local.Narrowing{Retries: ts.retries, Spans: make([]*local.Narrowing_Span, 0, len(ts.tracks))}
	for _, t := range ts.tracks {
		span := ts.span(t, queue)
		span.Own = slices.Contains(own, t)
		narrowing.Spans = append(narrowing.Spans, span)
	}
	return narrowing
}
