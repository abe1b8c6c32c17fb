package routes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Queue is one of a topic's queues. It converts to and from client.Queue.
type Queue struct {
	Broker string
	ID     int
}

func (q Queue) String() string { return fmt.Sprintf("%s/%d", q.Broker, q.ID) }

// Compare is the order of Java's MessageQueue, in which a group's members must agree.
func (q Queue) Compare(other Queue) int {
	return cmp.Or(strings.Compare(q.Broker, other.Broker), cmp.Compare(q.ID, other.ID))
}

// Queues lists a route's readable or writable queues in order. Only a master can be written.
func Queues(route *messages.Route, perm int32) []Queue {
	var queues []Queue
	for _, q := range route.GetQueues() {
		count, reachable := q.ReadQueues, true
		if perm == messages.PermWrite {
			count, reachable = q.WriteQueues, Master(Group(route.Brokers, q.BrokerName)) != ""
		}
		if reachable && q.Perm&perm != 0 {
			for id := range min(count, messages.MaxQueuesPerTopic) {
				queues = append(queues, Queue{q.BrokerName, int(id)})
			}
		}
	}
	slices.SortFunc(queues, Queue.Compare)
	return queues
}

// Group finds a broker group by its name, or returns nil.
func Group(groups []*messages.BrokerGroup, name string) *messages.BrokerGroup {
	for _, group := range groups {
		if group.Name == name {
			return group
		}
	}
	return nil
}

// Master is the address of a group's master, and empty if it has none.
func Master(group *messages.BrokerGroup) string { return group.GetAddresses()[0] }

// Preferred is the address of a group's master, or else of its first slave.
func Preferred(group *messages.BrokerGroup) string {
	if len(group.GetAddresses()) == 0 {
		return ""
	}
	return group.Addresses[slices.Min(slices.Collect(maps.Keys(group.Addresses)))]
}

// routeTable makes one set of routes from those of several name servers, any of which may
// be frozen, or have just started. A broker group is in a route while any server has
// it there. Where they differ, the one that has seen the latest change is believed.
type routeTable struct {
	// views are the servers in touch, the longest first.
	views  []*serverView
	clock  int
	groups map[string]*messages.BrokerGroup
	routes map[string]*messages.Route
}

// serverView is what one name server has said on one connection.
type serverView struct {
	server int
	// complete: it has had time to hear from every broker.
	complete bool
	// routes has the queues by topic and broker name.
	routes map[string]map[string]queuesReport
	groups map[string]*groupReport
}

// A report is what a server says of one broker group. changed is the table's clock when it replaced another, or 0.
type (
	queuesReport struct {
		*messages.Route_Queues
		changed int
	}
	groupReport struct {
		*messages.BrokerGroup
		changed int
		// lastMaster outlasts the gap between two masters.
		lastMaster string
		topics     int
	}
)

func newRouteTable() *routeTable {
	return &routeTable{groups: map[string]*messages.BrokerGroup{}, routes: map[string]*messages.Route{}}
}

func (t *routeTable) view(server int) *serverView {
	for _, v := range t.views {
		if v.server == server {
			return v
		}
	}
	v := &serverView{server: server, routes: map[string]map[string]queuesReport{}, groups: map[string]*groupReport{}}
	t.views = append(t.views, v)
	return v
}

// forget drops what a server has said, and reports whether it had been in touch.
func (t *routeTable) forget(server int) bool {
	before := len(t.views)
	t.views = slices.DeleteFunc(t.views, func(v *serverView) bool { return v.server == server })
	return len(t.views) < before
}

// record replaces what a server has said of one topic.
func (t *routeTable) record(server int, route *messages.Route) {
	v, reports := t.view(server), map[string]queuesReport{}
	t.clock++
	before := v.routes[route.Topic]
	for name := range before {
		v.groups[name].topics--
	}
	for _, queues := range route.Queues {
		name := queues.BrokerName
		report, known := before[name]
		if known && !proto.Equal(report.Route_Queues, queues) {
			report.changed = t.clock
		}
		reports[name] = queuesReport{queues, report.changed}

		if v.groups[name] == nil {
			v.groups[name] = new(groupReport)
		}
		group := v.groups[name]
		group.BrokerGroup = cmp.Or(Group(route.Brokers, name), &messages.BrokerGroup{Name: name})
		master := Master(group.BrokerGroup)
		if master != "" && group.lastMaster != "" && master != group.lastMaster {
			group.changed = t.clock
		}
		group.lastMaster = cmp.Or(master, group.lastMaster)
	}
	for name := range reports {
		v.groups[name].topics++
	}
	v.routes[route.Topic] = reports
}

// complete reports whether some server's silence about a broker means that it is gone.
func (t *routeTable) complete() bool {
	return slices.ContainsFunc(t.views, func(v *serverView) bool { return v.complete })
}

// rank orders reports by how far they are believed. It is 0 for one without a master: what slaves tell may be old.
func rank(group *messages.BrokerGroup, changed int) int {
	if Master(group) == "" {
		return 0
	}
	return 1 + changed
}

// updateGroups merges the groups' members, and reports whether any have changed. It leaves the old map as it is.
func (t *routeTable) updateGroups() bool {
	groups, ranks := map[string]*messages.BrokerGroup{}, map[string]int{}
	for _, v := range t.views {
		for name, report := range v.groups {
			if r := rank(report.BrokerGroup, report.changed); report.topics > 0 && (groups[name] == nil || r > ranks[name]) {
				groups[name], ranks[name] = report.BrokerGroup, r
			}
		}
	}
	for name, known := range t.groups {
		if !t.complete() && (groups[name] == nil || ranks[name] < rank(known, 0)) {
			groups[name] = known
		}
	}
	if maps.EqualFunc(groups, t.groups, func(a, b *messages.BrokerGroup) bool { return proto.Equal(a, b) }) {
		return false
	}
	t.groups = groups
	return true
}

// updateRoute merges a topic's route, and returns it if it is new. It keeps a route rather than
// replace it with an empty one, so that the last broker is found when it comes back.
func (t *routeTable) updateRoute(topic string) *messages.Route {
	queues, ranks := map[string]*messages.Route_Queues{}, map[string]int{}
	for _, v := range t.views {
		for name, report := range v.routes[topic] {
			if r := rank(v.groups[name].BrokerGroup, report.changed); queues[name] == nil || r > ranks[name] {
				queues[name], ranks[name] = report.Route_Queues, r
			}
		}
	}
	known := t.routes[topic]
	for _, kept := range known.GetQueues() {
		if name := kept.BrokerName; !t.complete() && ranks[name] == 0 && t.groups[name] != nil {
			queues[name] = kept
		}
	}
	route := &messages.Route{Topic: topic}
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		route.Queues, route.Brokers = append(route.Queues, queues[name]), append(route.Brokers, t.groups[name])
	}
	if known != nil && (len(route.Queues) == 0 || proto.Equal(known, route)) {
		return nil
	}
	t.routes[topic] = route
	return route
}

// mergeRoutes merges several servers' answers to one GetRoute.
func mergeRoutes(topic string, routes []*messages.Route) *messages.Route {
	t := newRouteTable()
	for server, route := range routes {
		t.record(server, route)
	}
	t.updateGroups()
	return t.updateRoute(topic)
}

// mergeClusters merges several servers' answers to one GetCluster.
func mergeClusters(clusters []*messages.Cluster) *messages.Cluster {
	var routes []*messages.Route
	for _, cluster := range clusters {
		route := &messages.Route{Brokers: cluster.Brokers}
		for _, group := range cluster.Brokers {
			route.Queues = append(route.Queues, &messages.Route_Queues{BrokerName: group.Name})
		}
		routes = append(routes, route)
	}
	return &messages.Cluster{Brokers: mergeRoutes("", routes).Brokers}
}
