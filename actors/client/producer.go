package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

const (
	sweepInterval = 50 * time.Millisecond
	// A broker refuses within 2 s what it cannot store, so this much silence means that it is stuck.
	flightTimeout = 5 * time.Second
	// A topic with no route gets this long, since the name server may have just started.
	routePatience = 2 * time.Second
	// The first sends to a topic that they create wait this long for the name servers to show it.
	listingWait = time.Second
	// templateQueues is how many queues RocketMQ's clients ask for in a topic they create.
	templateQueues = 4
)

// giveUp tells the producer that a send's context has ended.
type giveUp struct{ *outgoing }

// producer owns the sends under way. It picks a queue for each, gathers those for
// one broker into one Send, and tries again until each has its result. A restart
// sends again whatever was unanswered.
type producer struct {
	client *Client
	topics map[string]*destination
	lanes  map[string]*lane // by broker name
	// unplaced sends wait for a route, in the order of their calls.
	unplaced []*outgoing
	// unlisted sends are stored in a new topic, and wait until its route shows their broker.
	// They leave half of their time to the caller, who may have a local transaction to run.
	unlisted []*outgoing
	buffer   []byte
	// closeBy is when a client that is closing gives up on its sends.
	closeBy time.Time

	ctx       *kit.Context
	scheduled bool
	sweep     *kit.Timer
}

func producerProps(c *Client) *actor.Props {
	p := &producer{client: c, topics: map[string]*destination{}, lanes: map[string]*lane{}}
	return kit.Props(c.log, func() kit.Actor { return p }, kit.Pinned)
}

func (p *producer) Receive(ctx *kit.Context) {
	p.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		p.scheduled = false
		for _, l := range p.lanes {
			l.probing = false
			p.recall(l, l.flights, "the producer was restarted")
		}
	case *outgoing:
		p.unplaced = append(p.unplaced, msg)
	case giveUp:
		if !slices.Contains(p.unlisted, msg.outgoing) {
			p.expire(msg.outgoing)
		}
	case *messages.Route:
		p.onRoute(msg)
	default:
		return
	}
	p.schedule()
}

// schedule lets everything now in the mailbox join the next Send, and waits for nothing else.
func (p *producer) schedule() {
	if !p.scheduled {
		p.scheduled = true
		p.ctx.Later(func() {
			p.scheduled = false
			p.pump()
		})
	}
}

func (p *producer) pump() {
	now := time.Now()
	p.unplaced = slices.DeleteFunc(p.unplaced, func(o *outgoing) bool { return o.finished || p.place(o, now) })
	p.unlisted = slices.DeleteFunc(p.unlisted, func(o *outgoing) bool {
		if !p.topics[o.topic].awaits(o.queue.Broker, now) || o.ctx.Err() != nil || now.Sub(o.since) > o.deadline.Sub(now) {
			p.client.finish(o, nil)
		}
		return o.finished
	})
	busy := len(p.unplaced)+len(p.unlisted) > 0
	for _, l := range p.lanes {
		if l.needsProbe(now) {
			p.probe(l)
		}
		for f := l.nextFlight(now); f != nil; f = l.nextFlight(now) {
			p.launch(l, f)
		}
		busy = busy || l.busy()
	}
	if busy && !p.sweep.Pending() {
		p.sweep = p.ctx.After(sweepInterval, p.sweepAll)
	}
}

// sweepAll ends the sends whose time is up, and moves those that wait for a failed broker.
func (p *producer) sweepAll() {
	now := time.Now()
	if p.closeBy.IsZero() && p.client.sends.closing.Err() != nil {
		p.closeBy = now.Add(p.client.sendTimeout)
	}
	check := func(o *outgoing) {
		switch {
		case o.finished:
		case o.ctx.Err() != nil || now.After(o.deadline):
			p.expire(o)
		case !p.closeBy.IsZero() && now.After(p.closeBy):
			p.client.finish(o, ErrClosed)
		}
	}
	for _, o := range p.unplaced {
		check(o)
	}
	for _, l := range p.lanes {
		l.each(check)
		if l.shunned(now) {
			p.unplaced, l.free = append(p.unplaced, l.free...), nil
		}
	}
	p.pump()
}

func (p *producer) expire(o *outgoing) {
	cause := context.Cause(o.ctx)
	if cause == nil {
		cause = context.DeadlineExceeded
	}
	if o.failure != nil {
		cause = fmt.Errorf("%w: %w", publicError(o.failure), cause)
	} else if time.Now().After(o.deadline) {
		cause = fmt.Errorf("%w: no broker has answered: %w", ErrUnavailable, cause)
	}
	p.client.finish(o, cause)
}

func (p *producer) destination(topic string) *destination {
	if p.topics[topic] == nil {
		p.topics[topic] = newDestination()
		p.ctx.Request(p.client.routes, watchRoute{topic})
	}
	return p.topics[topic]
}

func (p *producer) onRoute(route *messages.Route) {
	p.destination(route.Topic).setRoute(route, time.Now())
	for _, group := range route.Brokers {
		if p.lanes[group.Name] == nil {
			p.lanes[group.Name] = new(lane)
		}
		if l, master := p.lanes[group.Name], masterOf(group); master != "" && master != l.address {
			if flights := slices.Clone(l.flights); len(flights) > 0 {
				p.ctx.After(successionGrace, func() {
					p.recall(l, flights, "the broker's master has changed")
					p.schedule()
				})
			}
			l.address, l.failedAt, l.down, l.probing = master, time.Time{}, false, false
		}
	}
}

// place puts a send in a broker's lane, or ends it. It returns false if it must wait for a route.
func (p *producer) place(o *outgoing, now time.Time) bool {
	d := p.destination(o.topic)
	if d.route != nil && len(d.route.Queues) == 0 {
		template := p.destination(messages.TemplateTopic).route
		if len(template.GetQueues()) == 0 {
			o.failure = fmt.Errorf("%w: no broker has %s, and none creates topics on demand", ErrNoTopic, o.topic)
			if now.Sub(o.since) > routePatience {
				p.client.finish(o, o.failure)
			}
			return o.finished
		}
		d.borrow(template)
	}
	queue, found := d.pick(o, now, func(broker string) bool { return p.lanes[broker].shunned(now) })
	if !found {
		if d.route != nil && o.failure == nil {
			o.failure = fmt.Errorf("%w: topic %s has no queue that can be written", ErrUnavailable, o.topic)
		}
		return false
	}
	o.queue, o.creates = queue, d.borrowed != nil
	p.lanes[queue.Broker].add(o)
	return true
}

func (p *producer) launch(l *lane, f *flight) {
	send := &messages.Send{Records: p.buffer[:0], TemplateTopic: messages.TemplateTopic, TemplateQueues: templateQueues}
	for _, o := range f.sends {
		for rest := o.records; len(rest) > 0; {
			var record messages.Record
			record, rest, _ = messages.CutRecord(rest)
			send.Records = record.AppendStored(send.Records, int32(o.queue.ID), 0, 0, nil)
		}
		send.Batches = append(send.Batches, uint32(len(o.receipts)))
	}
	p.ctx.Ask(p.client.broker(l.address), send, p.client.flightTimeout, func(answer proto.Message) {
		if l.land(f) {
			p.settle(l, f, answer)
			p.schedule()
		}
	})
	if cap(send.Records) <= 2*keyedFlightBytes {
		p.buffer = send.Records // the link has encoded it already
	}
}

// probe asks a broker that is down about no queue, to see whether it answers.
func (p *producer) probe(l *lane) {
	address := l.address
	l.probing = true
	p.ctx.Ask(p.client.broker(address), &messages.GetQueue{}, askTimeout, func(answer proto.Message) {
		if address != l.address {
			return
		}
		refusal := kit.Refusal(answer)
		if l.probing, l.down = false, refusal != nil && passing(refusal); l.down {
			l.failedAt = time.Now()
			l.each(func(o *outgoing) { o.failure = refusal })
		}
		p.schedule()
	})
}

// recall stops waiting for the answers to flights, and sends those messages again.
func (p *producer) recall(l *lane, flights []*flight, reason string) {
	for _, f := range slices.Clone(flights) {
		if l.land(f) {
			p.retry(l, f.sends, messages.Errorf(messages.Error_UNCERTAIN, "%s", reason))
		}
	}
}

func (p *producer) settle(l *lane, f *flight, answer proto.Message) {
	sent, refusal := kit.As[*messages.Sent](answer)
	if refusal == nil && (len(sent.QueueOffsets) != f.records || len(sent.QueueIds) != f.records || len(sent.LogOffsets) != f.records) {
		refusal = messages.Errorf(messages.Error_UNCERTAIN, "the broker's answer does not fit the request")
	}
	if f.address != l.address { // what an earlier master says does not count against this one
		defer func(failedAt time.Time, down bool) { l.failedAt, l.down = failedAt, down }(l.failedAt, l.down)
	}
	if l.down = refusal != nil && passing(refusal); refusal != nil {
		p.refuse(l, f.sends, refusal)
		return
	}
	shortfall := shortfallError(sent.Shortfall)
	if l.failedAt = (time.Time{}); shortfall != nil {
		l.failedAt = time.Now().Add(-restPeriod) // other brokers are preferred, and this one need not rest
	}
	at, refusals := 0, sent.Refusals
	for i, o := range f.sends {
		if len(refusals) > 0 && int(refusals[0].Batch) == i {
			refusals = refusals[1:]
		} else if !o.finished {
			for j := range o.receipts {
				o.receipts[j].Queue, o.receipts[j].Offset = Queue{o.queue.Broker, int(sent.QueueIds[at+j])}, sent.QueueOffsets[at+j]
			}
			if o.address, o.logOffset = f.address, sent.LogOffsets[at]; o.delayed {
				o.receipts[0].Offset = -1
			}
			if o.creates && shortfall == nil {
				p.awaitListing(o)
			} else {
				p.client.finish(o, shortfall)
			}
		}
		at += len(o.receipts)
	}
	// Backwards, because each retry goes to the head of the lane.
	for _, refused := range slices.Backward(sent.Refusals[:len(sent.Refusals)-len(refusals)]) {
		p.refuse(l, f.sends[refused.Batch:][:1], cmp.Or(refused.Error, new(messages.Error)))
	}
}

// awaitListing holds a receipt back, so that whoever has one can look its topic and queue up.
func (p *producer) awaitListing(o *outgoing) {
	if d := p.topics[o.topic]; d.listBy.IsZero() {
		d.listBy = time.Now().Add(p.client.listingWait)
	}
	p.unlisted = append(p.unlisted, o)
}

func (p *producer) refuse(l *lane, sends []*outgoing, refusal *messages.Error) {
	if passing(refusal) {
		l.failedAt = time.Now()
		p.retry(l, sends, refusal)
		return
	}
	// Another broker may have the topic, or take writes. A keyed message has only its own.
	local := refusal.Code == messages.Error_NO_TOPIC || refusal.Code == messages.Error_NO_PERMISSION
	for _, o := range sends {
		d := p.topics[o.topic]
		if o.refusedBy = append(o.refusedBy, o.queue.Broker); local && o.orderKey == "" && d.hasOtherBroker(o.refusedBy) {
			p.retry(l, []*outgoing{o}, refusal)
		} else {
			p.client.finish(o, refusal)
		}
	}
}

// retry puts keyed messages back at the head of their lane, and lets the others find a queue again.
func (p *producer) retry(l *lane, sends []*outgoing, refusal *messages.Error) {
	var keyed []*outgoing
	for _, o := range sends {
		o.failure, o.uncertain = refusal, o.uncertain || refusal.Code == messages.Error_UNCERTAIN || refusal.Code == messages.Error_INTERNAL
		if o.orderKey != "" {
			keyed = append(keyed, o)
		} else {
			p.unplaced = append(p.unplaced, o)
		}
	}
	l.keyed = append(keyed, l.keyed...)
}
