package routes

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/remote/link"
)

// stragglerWait is how long the other name servers are waited for, once one has answered.
const stragglerWait = 250 * time.Millisecond

// watcher owns the route table. It listens to all the name servers at once, so that none
// of them is missed if it fails. It takes WatchTopicRoute, GetRoute and GetCluster.
// A restart gets all the routes again, and if it keeps failing they fill a new table.
type watcher struct {
	cluster   *Cluster
	addresses []string
	children  []*actor.PID
	failing   []bool
	answered  bool
	table     *routeTable
	watchers  map[string][]string // actor ids by topic
	// delayed has the topics whose first route waits for stragglers.
	delayed map[string]*actorkit.Timer

	ctx *actorkit.Context
}

func newWatcher(c *Cluster, addresses []string) *watcher {
	return &watcher{cluster: c, addresses: addresses, failing: make([]bool, len(addresses)), table: newRouteTable(),
		watchers: map[string][]string{}, delayed: map[string]*actorkit.Timer{}}
}

func (w *watcher) Receive(ctx *actorkit.Context) {
	w.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		w.start()
	case *local.WatchTopicRoute:
		w.addWatcher(msg.Topic, msg.WatcherId)
	case *local.RouteReceived:
		w.onRoute(int(msg.Server), msg.Route)
	case *local.NameServerReached:
		w.answered, w.failing[msg.Server] = true, false
		w.table.view(int(msg.Server)).complete = msg.Complete
		w.refresh(true)
	case *local.NameServerLost:
		w.onLost(int(msg.Server), msg.Reason)
	case *messages.GetRoute:
		askAll(w, msg, func(routes []*messages.Route) *messages.Route {
			return w.cluster.reachableRoute(mergeRoutes(msg.Topic, routes))
		})
	case *messages.GetCluster:
		askAll(w, msg, func(clusters []*messages.Cluster) *messages.Cluster {
			cluster := mergeClusters(clusters)
			w.publishBrokers(cluster.Brokers)
			return &messages.Cluster{Brokers: collect.Map(cluster.Brokers, w.cluster.reachable)}
		})
	case *actor.Terminated:
		for topic, ids := range w.watchers {
			w.watchers[topic] = slices.DeleteFunc(ids, func(id string) bool { return id == msg.Who.Id })
		}
	}
}

func (w *watcher) start() {
	if w.ctx.KeepsFailing() {
		w.table = newRouteTable()
		clear(w.delayed)
	}
	for _, child := range w.children { // the last instance may have failed on a route
		w.ctx.Send(child, &local.RefetchRoutes{})
	}
	for i := len(w.children); i < len(w.addresses); i++ {
		child := &nameServer{index: int32(i), pid: w.server(i)}
		w.children = append(w.children, w.ctx.SpawnPrefix(actorkit.Props(w.cluster.Log, func() actorkit.Actor { return child }), "nameserver"))
	}
	for _, topic := range slices.Sorted(maps.Keys(w.delayed)) {
		w.publish(topic)
	}
}

func (w *watcher) server(i int) *actor.PID {
	return w.cluster.Dial(w.addresses[i], link.RegistryTarget)
}

func (w *watcher) addWatcher(topic, id string) {
	ids, followed := w.watchers[topic]
	if !followed {
		for _, child := range w.children {
			w.ctx.Send(child, &local.FollowTopic{Topic: topic})
		}
	}
	if !slices.Contains(ids, id) {
		w.watchers[topic] = append(ids, id)
	}
	pid := w.cluster.System.NewLocalPID(id)
	w.ctx.Watch(pid)
	if route := w.table.routes[topic]; route != nil {
		w.ctx.Send(pid, w.cluster.reachableRoute(route))
	}
}

// onRoute holds a topic's first route back for the other servers, since this one may know only part of it.
func (w *watcher) onRoute(server int, route *messages.Route) {
	topic := route.Topic
	w.table.record(server, route)
	w.refresh(false)
	if w.table.routes[topic] != nil || w.allHaveReported(topic) {
		w.publish(topic)
	} else if w.delayed[topic] == nil {
		w.delayed[topic] = w.ctx.After(stragglerWait, func() { w.publish(topic) })
	}
}

func (w *watcher) allHaveReported(topic string) bool {
	for i, failing := range w.failing {
		if !failing && !slices.ContainsFunc(w.table.views, func(v *serverView) bool { return v.server == i && v.routes[topic] != nil }) {
			return false
		}
	}
	return true
}

func (w *watcher) onLost(server int, reason string) {
	dialFails := !w.answered && len(w.addresses) == 1 // and its error says why
	if !w.failing[server] && !dialFails {
		w.cluster.Log.Warn("troupe: lost a name server; going on with the routes known", "address", w.addresses[server], "reason", reason)
	}
	w.failing[server] = true
	if w.table.forget(server) {
		w.refresh(true)
	}
}

// refresh merges every route again if it must, or if the members of some group have changed.
func (w *watcher) refresh(must bool) {
	if w.table.updateGroups() {
		w.publishBrokers(nil)
	} else if !must {
		return
	}
	for _, topic := range slices.Sorted(maps.Keys(w.table.routes)) {
		w.publish(topic)
	}
}

// publish sends a topic's route to its watchers, if it has changed.
func (w *watcher) publish(topic string) {
	w.delayed[topic].Stop()
	delete(w.delayed, topic)
	if route := w.table.updateRoute(topic); route != nil {
		route = w.cluster.reachableRoute(route)
		for _, id := range w.watchers[topic] {
			w.ctx.Send(w.cluster.System.NewLocalPID(id), route)
		}
	}
}

func (w *watcher) publishBrokers(seen []*messages.BrokerGroup) {
	before := w.cluster.brokers.Load()
	w.cluster.brokers.Store(before.next(w.table.groups, seen))
	close(before.outdated)
}

// askAll puts a request to all the name servers, and answers the sender with what they know together.
func askAll[T proto.Message](w *watcher, request proto.Message, merge func([]T) T) {
	asker, unanswered := w.ctx.Sender(), map[int]bool{}
	var answers []T
	var failures []string
	var noTopic *messages.Error
	var stragglers *actorkit.Timer
	finish := func() {
		stragglers.Stop()
		clear(unanswered)
		if len(answers) > 0 {
			w.ctx.Answer(asker, merge(answers))
		} else {
			w.ctx.Answer(asker, cmp.Or(noTopic, messages.Errorf(messages.Error_UNAVAILABLE, "no Troupe name server answers: %s", strings.Join(failures, "; "))))
		}
	}
	for i := range w.addresses {
		unanswered[i] = true
		w.ctx.Ask(w.server(i), request, core.AskTimeout, func(answer proto.Message) {
			if !unanswered[i] {
				return
			}
			delete(unanswered, i)
			switch result, refusal := actorkit.As[T](answer); {
			case refusal == nil:
				answers = append(answers, result)
			case refusal.Code == messages.Error_NO_TOPIC:
				noTopic = refusal
			default:
				failures = append(failures, refusal.Text)
			}
			informed := len(answers) > 0 || noTopic != nil
			expectsMore := slices.ContainsFunc(slices.Collect(maps.Keys(unanswered)), func(i int) bool { return !informed || !w.failing[i] })
			if !expectsMore {
				finish()
			} else if informed && stragglers == nil {
				stragglers = w.ctx.After(stragglerWait, finish)
			}
		})
	}
}

// warmUpTime is how long a name server that has come back gets to hear from every broker.
const warmUpTime = 3 * time.Second

// nameServer owns the connection to one name server, has it push the routes that the client
// needs, and passes them to the route watcher. It takes FollowTopic and RefetchRoutes.
// After a failure or a restart it asks for all the routes again.
type nameServer struct {
	index  int32
	pid    *actor.PID
	topics []string

	ctx *actorkit.Context
	// connection numbers the connections, so that one failure is acted on once.
	connection int
	// failures counts those since it last answered.
	failures          int
	reconnect, warmUp *actorkit.Timer
}

func (n *nameServer) Receive(ctx *actorkit.Context) {
	n.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started, *local.RefetchRoutes:
		n.connect()
	case *local.FollowTopic:
		n.topics = append(n.topics, msg.Topic)
		if !n.reconnect.Pending() {
			n.watch([]string{msg.Topic}, func() {})
		}
	case *messages.Route:
		ctx.Send(ctx.Parent(), &local.RouteReceived{Server: n.index, Route: msg})
	case *actor.Terminated:
		n.fail("the connection has ended")
	}
}

func (n *nameServer) connect() {
	reached := func(complete bool) {
		n.ctx.Send(n.ctx.Parent(), &local.NameServerReached{Server: n.index, Complete: complete})
	}
	n.reconnect.Stop()
	n.ctx.Watch(n.pid)
	n.watch(n.topics, func() {
		n.failures = 0
		n.warmUp.Stop()
		reached(n.connection == 0)
		if n.connection > 0 {
			n.warmUp = n.ctx.After(warmUpTime, func() { reached(true) })
		}
	})
}

func (n *nameServer) watch(topics []string, then func()) {
	connection := n.connection
	n.ctx.Ask(n.pid, &messages.WatchRoutes{Topics: topics}, core.AskTimeout, func(answer proto.Message) {
		switch refusal := actorkit.Refusal(answer); {
		case connection != n.connection:
		case refusal != nil:
			n.fail(refusal.Text)
		default:
			then()
		}
	})
}

func (n *nameServer) fail(reason string) {
	if n.reconnect.Pending() {
		return
	}
	n.connection++
	n.failures++
	n.warmUp.Stop()
	n.ctx.Unwatch(n.pid)
	n.ctx.Send(n.ctx.Parent(), &local.NameServerLost{Server: n.index, Reason: reason})
	n.reconnect = n.ctx.After(core.RetryPause/2*time.Duration(min(n.failures, 10)), n.connect)
}
