package produce

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/messages/local"
)

const (
	sweepInterval = 50 * time.Millisecond
	// noRouteWait is how long a topic may have no route, since the name server may have just started.
	noRouteWait = 2 * time.Second
	// templateQueues is how many queues RocketMQ's clients ask for in a topic they create.
	templateQueues = 4
)

// producerActor owns the sends under way. It takes SendsQueued, and the Route of each topic.
// A restart sends again whatever was unanswered. If it keeps failing, it keeps only
// the sends themselves, and finds them routes and queues anew.
type producerActor struct {
	*Producer
	// sends has every unfinished send in the order of the calls, and some that have finished.
	sends     []*Send
	selectors map[string]*queueSelector // by topic
	outboxes  []*outbox
	byBroker  map[string]*outbox
	// unrouted sends wait for a queue.
	unrouted []*Send
	// unlisted sends are stored in a new topic, and wait until its route shows their broker.
	// They leave half of their time to the caller, who may have a local transaction to run.
	unlisted []*Send
	// closeBy is when a client that is closing gives up on its sends.
	closeBy time.Time

	ctx        *actorkit.Context
	scheduled  bool
	sweepTimer *actorkit.Timer
}

func (p *producerActor) Receive(ctx *actorkit.Context) {
	p.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		p.start()
	case *messages.Route:
		p.onRoute(msg)
	case *local.SendsQueued:
	default:
		return
	}
	p.schedule()
}

func (p *producerActor) start() {
	p.scheduled = false
	if p.selectors == nil || p.ctx.KeepsFailing() {
		p.rebuild()
	}
	for _, o := range p.outboxes {
		o.probing = false
		p.abandon(o, o.inFlight, "the producer was restarted")
	}
}

// rebuild starts every unfinished send afresh. One whose time is up ends here, since it may be what fails.
func (p *producerActor) rebuild() {
	p.selectors, p.outboxes, p.byBroker = map[string]*queueSelector{}, nil, map[string]*outbox{}
	p.takeIntake()
	p.endOverdue()
	p.unrouted, p.unlisted = slices.Clone(p.sends), nil
	for _, s := range p.sends {
		if s.inFlight {
			s.noteUncertain()
		}
		s.inFlight, s.binding = false, nil
		if s.stored() {
			p.finish(s, nil)
		}
	}
}

// schedule lets everything now in the mailbox join the next request, and waits for nothing else.
func (p *producerActor) schedule() {
	if !p.scheduled {
		p.scheduled = true
		p.ctx.Later(func() {
			p.scheduled = false
			p.dispatch()
		})
	}
}

// dispatch moves every send as far as it can go: from the intake to an outbox, and on to the broker.
func (p *producerActor) dispatch() {
	p.takeIntake()
	now := p.ctx.Now()
	p.unrouted = slices.DeleteFunc(p.unrouted, func(s *Send) bool { return s.finished || p.route(s, now) })
	p.unlisted = slices.DeleteFunc(p.unlisted, func(s *Send) bool {
		halfTimeGone := now.Sub(s.since) > s.deadline.Sub(now)
		if !p.selectors[s.Topic].awaits(s.Queue.Broker, now) || s.ctx.Err() != nil || halfTimeGone {
			p.finish(s, nil)
		}
		return s.finished
	})
	for _, o := range p.outboxes {
		if o.needsProbe(now) {
			p.probe(o)
		}
		for r := o.nextRequest(now); r != nil; r = o.nextRequest(now) {
			p.send(o, r)
		}
	}
	if len(p.sends) > 0 && !p.sweepTimer.Pending() {
		p.sweepTimer = p.ctx.After(sweepInterval, p.sweep)
	}
}

func (p *producerActor) takeIntake() {
	for c := p.takeCalls(); c != nil; {
		if c.cancelled {
			p.expire(c.send)
		} else {
			if len(p.sends) == cap(p.sends) {
				p.forgetFinished()
			}
			p.sends, p.unrouted = append(p.sends, c.send), append(p.unrouted, c.send)
		}
		next := c.next
		c.next = nil // a caller that keeps one result must not keep all the later sends
		c = next
	}
}

// forgetFinished leaves room for as many sends as are left, so that its cost for each is constant.
func (p *producerActor) forgetFinished() {
	p.sends = slices.DeleteFunc(p.sends, func(s *Send) bool { return s.finished })
	p.sends = slices.Grow(p.sends, len(p.sends))
}

// sweep ends the sends whose time is up, and moves those that wait for a failed broker.
func (p *producerActor) sweep() {
	p.endOverdue()
	for _, o := range p.outboxes {
		if o.avoided(p.ctx.Now()) {
			p.unrouted, o.unordered = append(p.unrouted, o.unordered...), nil
		}
	}
	p.dispatch()
}

func (p *producerActor) endOverdue() {
	now := p.ctx.Now()
	if p.closeBy.IsZero() && p.Cluster.Calls.Closing.Err() != nil {
		p.closeBy = now.Add(p.Cluster.Timeout)
	}
	for _, s := range p.sends {
		switch {
		case s.finished || s.stored():
		case s.ctx.Err() != nil || now.After(s.deadline):
			p.expire(s)
		case !p.closeBy.IsZero() && now.After(p.closeBy):
			p.finish(s, core.ErrClosed)
		}
	}
	p.forgetFinished()
}

// expire fails a send whose context or time has ended, unless it is stored already.
func (p *producerActor) expire(s *Send) {
	for _, part := range s.parts {
		p.expire(part)
	}
	if s.finished || s.stored() {
		return
	}
	cause := cmp.Or(context.Cause(s.ctx), context.DeadlineExceeded)
	if s.failure != nil {
		cause = fmt.Errorf("%w: %w", core.Classify(s.failure), cause)
	} else if p.ctx.Now().After(s.deadline) {
		cause = fmt.Errorf("%w: no broker has answered: %w", core.ErrUnavailable, cause)
	}
	p.finish(s, cause)
}

func (p *producerActor) selector(topic string) *queueSelector {
	if p.selectors[topic] == nil {
		p.selectors[topic] = newQueueSelector(p.ctx.Rand().IntN(1 << 20))
		p.Cluster.Watch(p.ctx, topic)
	}
	return p.selectors[topic]
}

func (p *producerActor) onRoute(route *messages.Route) {
	selector := p.selector(route.Topic)
	selector.setRoute(route, p.ctx.Now())
	p.lanes.setQueues(route.Topic, len(selector.queues))
	for _, group := range route.Brokers {
		o := p.byBroker[group.Name]
		if o == nil {
			o = new(outbox)
			p.byBroker[group.Name], p.outboxes = o, append(p.outboxes, o)
		}
		master := routes.Master(group)
		if master == "" || master == o.address {
			continue
		}
		if unanswered := slices.Clone(o.inFlight); len(unanswered) > 0 {
			p.ctx.After(routes.HandoverGrace, func() {
				p.abandon(o, unanswered, "the broker's master has changed")
				p.schedule()
			})
		}
		o.address, o.failedAt, o.down, o.probing = master, time.Time{}, false, false
	}
}

// route puts a send in a broker's outbox, or ends it. It returns false if the send must wait for a route.
func (p *producerActor) route(s *Send, now time.Time) bool {
	selector := p.selector(s.Topic)
	if s.pinned.Broker != "" {
		if o := p.byBroker[s.pinned.Broker]; o != nil && !o.lacksMaster(now) {
			s.Queue = s.pinned
			o.add(s)
			return true
		}
	}
	if selector.route != nil && len(selector.route.Queues) == 0 {
		template := p.selector(messages.TemplateTopic).route
		if template == nil { // no name server has answered yet
			return false
		}
		if len(template.Queues) == 0 {
			s.failure = fmt.Errorf("%w: no broker has %s, and none creates topics on demand", core.ErrNoTopic, s.Topic)
			if now.Sub(s.since) > noRouteWait {
				p.finish(s, s.failure)
			}
			return s.finished
		}
		selector.useTemplate(template)
	}
	queue, found := selector.pick(s, now, func(broker string) bool { return p.byBroker[broker].avoided(now) })
	if !found {
		if selector.route != nil && s.failure == nil {
			s.failure = fmt.Errorf("%w: topic %s has no queue that can be written%s", core.ErrUnavailable, s.Topic, selector.whyClosed())
		}
		return false
	}
	s.Queue, s.createsTopic = queue, selector.template != nil
	p.byBroker[queue.Broker].add(s)
	return true
}

// send copies the records into one buffer, with their queue ids, and gives that to the broker. The sends keep theirs for a retry.
func (p *producerActor) send(o *outbox, r *request) {
	records := buffer.Get(r.bytes)
	msg := &messages.Send{TemplateTopic: messages.TemplateTopic, TemplateQueues: templateQueues, Batches: make([]uint32, 0, r.records)}
	for _, s := range r.sends {
		start := len(records.Bytes)
		records.Bytes = append(records.Bytes, s.Records.Bytes...)
		messages.SetQueueIDs(records.Bytes[start:], int32(s.Queue.ID))
		if !s.separate {
			msg.Batches = append(msg.Batches, uint32(s.Count))
			continue
		}
		for range s.Count {
			msg.Batches = append(msg.Batches, 1)
		}
	}
	msg.SetRecords(records)
	p.ctx.Ask(p.Cluster.Broker(o.address), msg, p.RequestTimeout, func(answer proto.Message) {
		if o.complete(r) {
			p.onAnswer(o, r, answer, p.ctx.Now())
			p.schedule()
		}
	})
}

// probe sends a broker that is down no messages, to see whether it answers as a master.
func (p *producerActor) probe(o *outbox) {
	address := o.address
	o.probing = true
	p.ctx.Ask(p.Cluster.Broker(address), &messages.Send{}, core.AskTimeout, func(answer proto.Message) {
		if address != o.address {
			return
		}
		refusal := actorkit.Refusal(answer)
		o.probing = false
		o.noteAnswer(refusal, p.ctx.Now())
		if o.down {
			o.failedAt = p.ctx.Now()
			for _, s := range p.sends {
				if p.byBroker[s.Queue.Broker] == o {
					s.failure = refusal
				}
			}
		}
		p.schedule()
	})
}

// abandon stops waiting for the answers to requests, and sends those messages again.
func (p *producerActor) abandon(o *outbox, requests []*request, reason string) {
	for _, r := range slices.Clone(requests) {
		if o.complete(r) {
			p.retry(o, r.sends, messages.Errorf(messages.Error_UNCERTAIN, "%s", reason))
		}
	}
}

// onAnswer finishes the sends of a request that are stored, and retries or fails the others.
func (p *producerActor) onAnswer(o *outbox, r *request, answer proto.Message, now time.Time) {
	sent, refusal := actorkit.As[*messages.Sent](answer)
	if refusal == nil && (len(sent.QueueOffsets) != r.records || len(sent.QueueIds) != r.records || len(sent.LogOffsets) != r.records) {
		refusal = messages.Errorf(messages.Error_UNCERTAIN, "the broker's answer does not fit the request")
	}
	if r.address != o.address { // what an earlier master says does not count against this one
		defer func(failedAt time.Time, down bool) { o.failedAt, o.down = failedAt, down }(o.failedAt, o.down)
	}
	o.noteAnswer(refusal, now)
	if refusal != nil {
		p.onRefusal(o, r.sends, refusal, now)
		return
	}
	o.failedAt = time.Time{}
	shortfall := shortfallError(sent.Shortfall)
	if shortfall != nil {
		o.failedAt = now.Add(-backoff) // other brokers are preferred, and this one needs no pause
	}
	if len(sent.Refusals) > 0 {
		p.splitRuns(r)
	}
	at, refusals := 0, sent.Refusals
	for i, s := range r.sends {
		if len(refusals) > 0 && int(refusals[0].Batch) == i {
			refusals = refusals[1:]
		} else if !s.finished {
			s.Address, s.LogOffsets = r.address, sent.LogOffsets[at:][:s.Count]
			s.QueueIDs, s.QueueOffsets = sent.QueueIds[at:][:s.Count], sent.QueueOffsets[at:][:s.Count]
			if s.createsTopic && shortfall == nil {
				p.awaitListing(s, now)
			} else {
				p.finish(s, shortfall)
			}
		}
		at += s.Count
	}
	// Backwards, because each retry goes to the head of the outbox.
	for _, refused := range slices.Backward(sent.Refusals[:len(sent.Refusals)-len(refusals)]) {
		p.onRefusal(o, r.sends[refused.Batch:][:1], cmp.Or(refused.Error, new(messages.Error)), now)
	}
}

// splitRuns gives a request one send for each of its batches, which is what a refusal names.
func (p *producerActor) splitRuns(r *request) {
	var sends []*Send
	for _, s := range r.sends {
		sends = append(sends, s.split()...)
		p.sends = append(p.sends, s.parts...)
	}
	r.sends = sends
}

// shortfallError is nil if a send has all the copies that its broker promises.
func shortfallError(shortfall messages.Sent_Shortfall) error {
	switch shortfall {
	case messages.Sent_NONE:
		return nil
	case messages.Sent_NO_SLAVE:
		return fmt.Errorf("%w: no slave is in step", core.ErrMasterOnly)
	}
	return fmt.Errorf("%w: no slave has confirmed it in time", core.ErrMasterOnly)
}

// awaitListing holds a receipt back, so that whoever has one can look its topic and queue up.
func (p *producerActor) awaitListing(s *Send, now time.Time) {
	if selector := p.selectors[s.Topic]; selector.listBy.IsZero() {
		selector.listBy = now.Add(p.NewRouteWait)
	}
	p.unlisted = append(p.unlisted, s)
}

func (p *producerActor) onRefusal(o *outbox, sends []*Send, refusal *messages.Error, now time.Time) {
	if refusal.NotStored || !core.Transient(refusal) {
		for _, s := range sends {
			s.pinned = routes.Queue{}
		}
	}
	if core.Transient(refusal) {
		o.failedAt = now
		p.retry(o, sends, refusal)
		return
	}
	// Another broker may have the topic, or take writes. A message with an order key has only its own.
	onlyHere := refusal.Code == messages.Error_NO_TOPIC || refusal.Code == messages.Error_NO_PERMISSION
	for _, s := range sends {
		s.refusedBy = append(s.refusedBy, s.Queue.Broker)
		if onlyHere && s.OrderKey == "" && p.selectors[s.Topic].hasOtherBroker(s.refusedBy) {
			p.retry(o, []*Send{s}, refusal)
		} else {
			p.finish(s, refusal)
		}
	}
}

// retry puts ordered sends back at the head of their outbox, and has the others routed again.
func (p *producerActor) retry(o *outbox, sends []*Send, refusal *messages.Error) {
	var ordered []*Send
	for _, s := range sends {
		s.failure = refusal
		if core.Uncertain(refusal) {
			s.noteUncertain()
		}
		if s.OrderKey != "" {
			ordered = append(ordered, s)
		} else {
			p.unrouted = append(p.unrouted, s)
		}
	}
	o.ordered = append(ordered, o.ordered...)
}
