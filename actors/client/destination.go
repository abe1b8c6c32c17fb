package client

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/troupemq/troupe/messages"
)

// keyedGrace is how long order keys keep to a broker that has left the route. A
// restart then delays their messages, where moving them would break their order.
const keyedGrace = time.Minute

// destination chooses among one topic's queues.
type destination struct {
	// route is nil until the name server has answered.
	route *messages.Route
	// borrowed is the template's route, while the topic has none.
	borrowed *messages.Route
	queues   []Queue
	turn     int
	// listBy ends the wait for the topic's own route. It runs from the first acknowledgement.
	listBy time.Time

	keyed      []Queue
	keyedUntil time.Time
	pins       map[string]*pin
	pruneAt    int
}

// pin keeps an order key on its queue for as long as any of its sends is unfinished.
type pin struct {
	queue      Queue
	unfinished int
}

func newDestination() *destination {
	return &destination{turn: rand.IntN(1 << 20), pins: map[string]*pin{}}
}

func (d *destination) setRoute(route *messages.Route, now time.Time) {
	wasBorrowed := d.borrowed != nil
	d.route, d.borrowed, d.queues = route, nil, queuesOf(route, messages.PermWrite)
	switch gone := slices.ContainsFunc(d.keyed, func(q Queue) bool { return masterOf(brokerGroup(route, q.Broker)) == "" }); {
	case !gone || wasBorrowed:
		d.keyed, d.keyedUntil = d.queues, time.Time{}
	case d.keyedUntil.IsZero():
		d.keyedUntil = now.Add(keyedGrace)
	}
}

// borrow uses the queues of the brokers that would create the topic. Order keys use
// the first of those only: it alone is sure to have the topic afterwards.
func (d *destination) borrow(template *messages.Route) {
	if d.borrowed == template {
		return
	}
	d.borrowed = template
	d.queues = slices.DeleteFunc(queuesOf(template, messages.PermWrite), func(q Queue) bool { return q.ID >= templateQueues })
	d.keyed = slices.DeleteFunc(slices.Clone(d.queues), func(q Queue) bool { return q.Broker != d.queues[0].Broker })
}

// awaits reports whether a broker that has created the topic may still come into its route.
func (d *destination) awaits(broker string, now time.Time) bool {
	return brokerGroup(d.route, broker) == nil && now.Before(d.listBy)
}

func (d *destination) hasOtherBroker(than []string) bool {
	return slices.ContainsFunc(d.queues, func(q Queue) bool { return !slices.Contains(than, q.Broker) })
}

// pick takes the next queue in turn, passing over shunned brokers if there are others.
func (d *destination) pick(o *outgoing, now time.Time, shunned func(broker string) bool) (Queue, bool) {
	if o.orderKey != "" {
		return d.pickByKey(o, now)
	}
	fallback, found := Queue{}, false
	for range d.queues {
		d.turn++
		queue := d.queues[d.turn%len(d.queues)]
		if slices.Contains(o.refusedBy, queue.Broker) {
			continue
		}
		if !shunned(queue.Broker) {
			return queue, true
		}
		if !found {
			fallback, found = queue, true
		}
	}
	d.turn++ // a whole round has passed, and the next must not begin where this one did
	return fallback, found
}

func (d *destination) pickByKey(o *outgoing, now time.Time) (Queue, bool) {
	if !d.keyedUntil.IsZero() && now.After(d.keyedUntil) {
		d.keyed, d.keyedUntil = d.queues, time.Time{}
	}
	if len(d.keyed) == 0 {
		return Queue{}, false
	}
	index := int(messages.TagHash([]byte(o.orderKey))) % len(d.keyed)
	if o.pin = d.pins[o.orderKey]; o.pin == nil {
		o.pin = new(pin)
		d.pins[o.orderKey] = o.pin
	}
	if o.pin.unfinished++; o.pin.unfinished == 1 {
		o.pin.queue = d.keyed[max(index, -index)]
	}
	if len(d.pins) > d.pruneAt {
		maps.DeleteFunc(d.pins, func(_ string, p *pin) bool { return p.unfinished == 0 })
		d.pruneAt = 1024 + 2*len(d.pins)
	}
	return o.pin.queue, true
}
