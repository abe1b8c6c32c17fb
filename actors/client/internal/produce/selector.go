package produce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
)

// orderGrace is how long order keys keep to a broker that has left the route. A
// restart then delays their messages, where moving them would break their order.
const orderGrace = time.Minute

// queueSelector chooses among one topic's queues.
type queueSelector struct {
	// route is nil until the name server has answered.
	route *messages.Route
	// template is the route of the template topic, while this topic has none.
	template *messages.Route
	queues   []routes.Queue
	turn     int
	// listBy ends the wait for the topic's own route. It runs from the first acknowledgement.
	listBy time.Time

	// ordered are the queues that order keys hash to. If they are out of date, they serve until orderedUntil.
	ordered      []routes.Queue
	orderedUntil time.Time
	bindings     map[string]*keyBinding
	pruneAt      int
}

// keyBinding keeps an order key on its queue for as long as any of its sends is unfinished.
type keyBinding struct {
	queue      routes.Queue
	unfinished int
}

func newQueueSelector(turn int) *queueSelector {
	return &queueSelector{turn: turn, bindings: map[string]*keyBinding{}}
}

func (q *queueSelector) setRoute(route *messages.Route, now time.Time) {
	usedTemplate := q.template != nil
	q.route, q.template, q.queues = route, nil, routes.Queues(route, messages.PermWrite)
	masterGone := slices.ContainsFunc(q.ordered, func(queue routes.Queue) bool { return routes.Master(routes.Group(route.Brokers, queue.Broker)) == "" })
	if !masterGone || usedTemplate {
		q.ordered, q.orderedUntil = q.queues, time.Time{}
	} else if q.orderedUntil.IsZero() {
		q.orderedUntil = now.Add(orderGrace)
	}
}

// useTemplate takes the queues of the brokers that would create the topic. Order keys use
// the first of those only: it alone is sure to have the topic afterwards.
func (q *queueSelector) useTemplate(template *messages.Route) {
	if q.template == template {
		return
	}
	q.template = template
	q.queues = slices.DeleteFunc(routes.Queues(template, messages.PermWrite), func(queue routes.Queue) bool { return queue.ID >= templateQueues })
	q.ordered = slices.DeleteFunc(slices.Clone(q.queues), func(queue routes.Queue) bool { return queue.Broker != q.queues[0].Broker })
}

// awaits reports whether a broker that has created the topic may still come into its route.
func (q *queueSelector) awaits(broker string, now time.Time) bool {
	return routes.Group(q.route.GetBrokers(), broker) == nil && now.Before(q.listBy)
}

// whyClosed ends a sentence with the brokers on which the route is read-only. It is empty if there is none.
func (q *queueSelector) whyClosed() string {
	var names []string
	for _, queues := range cmp.Or(q.template, q.route).GetQueues() {
		if queues.Perm&messages.PermWrite == 0 {
			names = append(names, queues.BrokerName)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf(": it is read-only on %s, by its own permission, by brokerPermission or for a drain", strings.Join(names, ", "))
}

func (q *queueSelector) hasOtherBroker(than []string) bool {
	return slices.ContainsFunc(q.queues, func(queue routes.Queue) bool { return !slices.Contains(than, queue.Broker) })
}

// pick takes the next queue in turn, passing over avoided brokers if there are others.
func (q *queueSelector) pick(s *Send, now time.Time, avoided func(broker string) bool) (fallback routes.Queue, found bool) {
	if s.OrderKey != "" {
		return q.pickByKey(s, now)
	}
	for range q.queues {
		q.turn++
		queue := q.queues[q.turn%len(q.queues)]
		if slices.Contains(s.refusedBy, queue.Broker) {
			continue
		}
		if !avoided(queue.Broker) {
			return queue, true
		}
		if !found {
			fallback, found = queue, true
		}
	}
	q.turn++ // a whole round has passed, and the next must not begin where this one did
	return fallback, found
}

func (q *queueSelector) pickByKey(s *Send, now time.Time) (routes.Queue, bool) {
	if !q.orderedUntil.IsZero() && now.After(q.orderedUntil) {
		q.ordered, q.orderedUntil = q.queues, time.Time{}
	}
	if len(q.ordered) == 0 {
		return routes.Queue{}, false
	}
	s.binding = q.bindings[s.OrderKey]
	if s.binding == nil {
		s.binding = new(keyBinding)
		q.bindings[s.OrderKey] = s.binding
	}
	if s.binding.unfinished == 0 {
		index := int(messages.TagHash([]byte(s.OrderKey))) % len(q.ordered)
		s.binding.queue = q.ordered[max(index, -index)]
	}
	s.binding.unfinished++
	if len(q.bindings) > q.pruneAt {
		maps.DeleteFunc(q.bindings, func(_ string, b *keyBinding) bool { return b.unfinished == 0 })
		q.pruneAt = 1024 + 2*len(q.bindings)
	}
	return s.binding.queue, true
}
