package client

import (
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

// watchRoute makes the route watcher send the sender a topic's Route, once it is
// known and whenever it changes, until the sender ends.
type watchRoute struct{ topic string }

// routeWatcher has one name server push the routes that the client's actors need,
// and turns to the next when that one fails. A restart asks for them all again.
type routeWatcher struct {
	client   *Client
	servers  []*actor.PID
	current  int
	routes   map[string]*messages.Route
	watchers map[string]map[string]*actor.PID // by topic and actor id

	ctx *kit.Context
	// attempt numbers the connections, so that one failure is acted on once.
	attempt int
	pause   *kit.Timer
	failing bool
}

func routesProps(c *Client, servers []*actor.PID, first int) *actor.Props {
	w := &routeWatcher{client: c, servers: servers, current: first, routes: map[string]*messages.Route{}, watchers: map[string]map[string]*actor.PID{}}
	return kit.Props(c.log, func() kit.Actor { return w })
}

func (w *routeWatcher) Receive(ctx *kit.Context) {
	w.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		w.connect()
	case watchRoute:
		w.add(msg.topic, ctx.Sender())
	case *messages.Route:
		w.update(msg)
	case *messages.GetRoute, *messages.GetCluster:
		ctx.Forward(w.servers[w.current])
	case *actor.Terminated:
		if msg.Who.Address == w.servers[w.current].Address {
			w.fail(w.attempt, "the connection has ended")
		}
		for _, watchers := range w.watchers {
			delete(watchers, msg.Who.Id)
		}
	}
}

func (w *routeWatcher) add(topic string, watcher *actor.PID) {
	if w.watchers[topic] == nil {
		w.watchers[topic] = map[string]*actor.PID{}
		w.request(topic)
	}
	w.watchers[topic][watcher.Id] = watcher
	w.ctx.Watch(watcher)
	if route := w.routes[topic]; route != nil {
		w.ctx.Send(watcher, route)
	}
}

// update keeps a route rather than replace it with an empty one: a name server
// that has just restarted knows nothing yet, and the brokers are still there.
func (w *routeWatcher) update(route *messages.Route) {
	known := w.routes[route.Topic]
	if known != nil && (len(route.Queues) == 0 || proto.Equal(known, route)) {
		return
	}
	w.routes[route.Topic] = route
	for _, watcher := range w.watchers[route.Topic] {
		w.ctx.Send(watcher, route)
	}
}

func (w *routeWatcher) connect() {
	w.ctx.Watch(w.servers[w.current])
	w.request(slices.Collect(maps.Keys(w.watchers))...)
}

func (w *routeWatcher) request(topics ...string) {
	attempt := w.attempt
	w.ctx.Ask(w.servers[w.current], &messages.WatchRoutes{Topics: topics}, askTimeout, func(answer proto.Message) {
		if refusal := kit.Refusal(answer); refusal != nil {
			w.fail(attempt, refusal.Text)
		} else {
			w.failing = false
		}
	})
}

func (w *routeWatcher) fail(attempt int, reason string) {
	if attempt != w.attempt || w.pause.Pending() {
		return
	}
	if !w.failing {
		w.client.log.Warn("troupe: lost the name server; going on with the routes known", "reason", reason)
	}
	w.failing = true
	w.ctx.Unwatch(w.servers[w.current])
	w.pause = w.ctx.After(retryPause/2, func() {
		w.attempt, w.current = w.attempt+1, (w.current+1)%len(w.servers)
		w.connect()
	})
}

// queuesOf lists a route's readable or writable queues in order. Only a master can be written.
func queuesOf(route *messages.Route, perm int32) []Queue {
	var queues []Queue
	for _, q := range route.GetQueues() {
		count := q.ReadQueues
		if perm == messages.PermWrite {
			if count = q.WriteQueues; brokerGroup(route, q.BrokerName).GetAddresses()[0] == "" {
				continue
			}
		}
		for id := range min(count, messages.MaxQueuesPerTopic) {
			if q.Perm&perm != 0 {
				queues = append(queues, Queue{q.BrokerName, int(id)})
			}
		}
	}
	slices.SortFunc(queues, Queue.compare)
	return queues
}

func brokerGroup(route *messages.Route, name string) *messages.BrokerGroup {
	for _, group := range route.GetBrokers() {
		if group.Name == name {
			return group
		}
	}
	return nil
}

// addressOf is a broker group's master, or else its first slave.
func addressOf(group *messages.BrokerGroup) string {
	if len(group.GetAddresses()) == 0 {
		return ""
	}
	return group.Addresses[slices.Min(slices.Collect(maps.Keys(group.Addresses)))]
}

func (c *Client) broker(address string) *actor.PID { return c.links.PID(address, link.BrokerTarget) }
