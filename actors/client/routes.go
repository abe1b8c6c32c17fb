package client

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

const (
	// Once one name server has answered, the others are waited for this long.
	stragglerWait = 250 * time.Millisecond
	// A master that has handed over has answered everything, but its answers may come after the
	// new route. Requests are given up only after this long, so that none of them is repeated.
	successionGrace = 750 * time.Millisecond
)

// watchRoute makes the route watcher send the sender a topic's Route, once it is
// known and whenever it changes, until the sender ends.
type watchRoute struct{ topic string }

// routeWatcher listens to all the name servers at once, so that none of them is missed
// if it fails. It also takes GetRoute and GetCluster. A restart keeps what it knows.
type routeWatcher struct {
	client    *Client
	addresses []string
	children  []*actor.PID
	failing   []bool
	answered  bool
	atlas     *atlas
	watchers  map[string]map[string]*actor.PID // by topic and actor id
	// awaited has the topics whose first route waits for stragglers.
	awaited map[string]*kit.Timer

	ctx *kit.Context
}

func routesProps(c *Client, addresses []string) *actor.Props {
	w := &routeWatcher{client: c, addresses: addresses, failing: make([]bool, len(addresses)), atlas: newAtlas(),
		watchers: map[string]map[string]*actor.PID{}, awaited: map[string]*kit.Timer{}}
	return kit.Props(c.log, func() kit.Actor { return w }, kit.Parent)
}

func (w *routeWatcher) server(i int) *actor.PID {
	return w.client.links.PID(w.addresses[i], link.RegistryTarget)
}

func (w *routeWatcher) Receive(ctx *kit.Context) {
	w.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		for i := len(w.children); i < len(w.addresses); i++ {
			w.children = append(w.children, ctx.SpawnPrefix(nameServerProps(w.client, i, w.server(i)), "nameserver"))
		}
		for topic := range w.awaited {
			w.publish(topic)
		}
	case watchRoute:
		w.add(msg.topic, ctx.Sender())
	case heard:
		w.hear(msg)
	case reached:
		w.answered = true
		w.failing[msg.server], w.atlas.witness(msg.server).settled = false, msg.settled
		w.revise(true)
	case lost:
		if !w.failing[msg.server] && (w.answered || len(w.addresses) > 1) { // otherwise Dial's error says it
			w.client.log.Warn("troupe: lost a name server; going on with the routes known", "address", w.addresses[msg.server], "reason", msg.reason)
		}
		if w.failing[msg.server] = true; w.atlas.forget(msg.server) {
			w.revise(true)
		}
	case *messages.GetRoute:
		survey(w, msg, func(routes []*messages.Route) *messages.Route { return unite(msg.Topic, routes) })
	case *messages.GetCluster:
		survey(w, msg, func(clusters []*messages.Cluster) *messages.Cluster {
			cluster := uniteClusters(clusters)
			w.show(cluster.Brokers)
			return cluster
		})
	case *actor.Terminated:
		for _, watchers := range w.watchers {
			delete(watchers, msg.Who.Id)
		}
	}
}

func (w *routeWatcher) add(topic string, watcher *actor.PID) {
	if w.watchers[topic] == nil {
		w.watchers[topic] = map[string]*actor.PID{}
		for _, child := range w.children {
			w.ctx.Send(child, follow{topic})
		}
	}
	w.watchers[topic][watcher.Id] = watcher
	w.ctx.Watch(watcher)
	if route := w.atlas.routes[topic]; route != nil {
		w.ctx.Send(watcher, route)
	}
}

// hear holds a topic's first route back for the other servers, since this one may know only part of it.
func (w *routeWatcher) hear(msg heard) {
	topic := msg.route.Topic
	w.atlas.hear(msg.server, msg.route)
	w.revise(false)
	if w.atlas.routes[topic] != nil || w.allHaveTold(topic) {
		w.publish(topic)
	} else if w.awaited[topic] == nil {
		w.awaited[topic] = w.ctx.After(stragglerWait, func() { w.publish(topic) })
	}
}

func (w *routeWatcher) allHaveTold(topic string) bool {
	for i, failing := range w.failing {
		if !failing && !slices.ContainsFunc(w.atlas.witnesses, func(one *witness) bool { return one.server == i && one.routes[topic] != nil }) {
			return false
		}
	}
	return true
}

// revise looks at every route again if it must, or if the members of some group have changed.
func (w *routeWatcher) revise(must bool) {
	if w.atlas.reviseGroups() {
		w.show(nil)
	} else if !must {
		return
	}
	for topic := range w.atlas.routes {
		w.publish(topic)
	}
}

func (w *routeWatcher) publish(topic string) {
	w.awaited[topic].Stop()
	delete(w.awaited, topic)
	if route := w.atlas.reviseRoute(topic); route != nil {
		for _, watcher := range w.watchers[topic] {
			w.ctx.Send(watcher, route)
		}
	}
}

func (w *routeWatcher) show(seen []*messages.BrokerGroup) {
	before := w.client.directory.Load()
	w.client.directory.Store(before.next(w.atlas.groups, seen))
	close(before.outdated)
}

// survey puts a request to all the name servers, and answers the sender with what they know together.
func survey[T proto.Message](w *routeWatcher, request proto.Message, merge func([]T) T) {
	asker, owing := w.ctx.Sender(), map[int]bool{}
	var answers []T
	var failures []string
	var denial *messages.Error
	var stragglers *kit.Timer
	finish := func() {
		stragglers.Stop()
		if clear(owing); len(answers) > 0 {
			w.ctx.Answer(asker, merge(answers))
		} else {
			w.ctx.Answer(asker, cmp.Or(denial, messages.Errorf(messages.Error_UNAVAILABLE, "no Troupe name server answers: %s", strings.Join(failures, "; "))))
		}
	}
	for i := range w.addresses {
		owing[i] = true
		w.ctx.Ask(w.server(i), request, askTimeout, func(answer proto.Message) {
			if !owing[i] {
				return
			}
			delete(owing, i)
			switch result, refusal := kit.As[T](answer); {
			case refusal == nil:
				answers = append(answers, result)
			case refusal.Code == messages.Error_NO_TOPIC:
				denial = refusal
			default:
				failures = append(failures, refusal.Text)
			}
			informed := len(answers) > 0 || denial != nil
			expected := slices.ContainsFunc(slices.Collect(maps.Keys(owing)), func(i int) bool { return !informed || !w.failing[i] })
			if !expected {
				finish()
			} else if informed && stragglers == nil {
				stragglers = w.ctx.After(stragglerWait, finish)
			}
		})
	}
}

// queuesOf lists a route's readable or writable queues in order. Only a master can be written.
func queuesOf(route *messages.Route, perm int32) []Queue {
	var queues []Queue
	for _, q := range route.GetQueues() {
		count := q.ReadQueues
		if perm == messages.PermWrite {
			if count = q.WriteQueues; masterOf(brokerGroup(route, q.BrokerName)) == "" {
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

// masterOf is empty for a group that has none.
func masterOf(group *messages.BrokerGroup) string { return group.GetAddresses()[0] }

// addressOf is a broker group's master, or else its first slave.
func addressOf(group *messages.BrokerGroup) string {
	if len(group.GetAddresses()) == 0 {
		return ""
	}
	return group.Addresses[slices.Min(slices.Collect(maps.Keys(group.Addresses)))]
}

func (c *Client) broker(address string) *actor.PID { return c.links.PID(address, link.BrokerTarget) }
