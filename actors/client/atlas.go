package client

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// atlas makes one set of routes from those of several name servers, any of which may
// be frozen, or have just started. A broker group is in a route while any server has
// it there. Where they differ, the one that has seen the latest change is believed.
type atlas struct {
	// witnesses are the servers in touch, the longest first.
	witnesses []*witness
	clock     int
	groups    map[string]*messages.BrokerGroup
	routes    map[string]*messages.Route
}

// witness is what one name server has said on one connection.
type witness struct {
	server  int
	settled bool
	// routes has the queues by topic and broker name.
	routes map[string]map[string]queuesClaim
	groups map[string]*groupClaim
}

// The changed of a claim is the atlas's clock when it replaced another, or 0.
type (
	queuesClaim struct {
		*messages.Route_Queues
		changed int
	}
	groupClaim struct {
		*messages.BrokerGroup
		changed int
		// lastMaster outlasts the gap between two masters.
		lastMaster string
		topics     int
	}
)

func newAtlas() *atlas {
	return &atlas{groups: map[string]*messages.BrokerGroup{}, routes: map[string]*messages.Route{}}
}

func (a *atlas) witness(server int) *witness {
	for _, w := range a.witnesses {
		if w.server == server {
			return w
		}
	}
	w := &witness{server: server, routes: map[string]map[string]queuesClaim{}, groups: map[string]*groupClaim{}}
	a.witnesses = append(a.witnesses, w)
	return w
}

// forget reports whether the server had been in touch.
func (a *atlas) forget(server int) bool {
	before := len(a.witnesses)
	a.witnesses = slices.DeleteFunc(a.witnesses, func(w *witness) bool { return w.server == server })
	return len(a.witnesses) < before
}

func (a *atlas) hear(server int, route *messages.Route) {
	w, claims := a.witness(server), map[string]queuesClaim{}
	a.clock++
	before := w.routes[route.Topic]
	for name := range before {
		w.groups[name].topics--
	}
	for _, queues := range route.Queues {
		name := queues.BrokerName
		claim, known := before[name]
		if known && !proto.Equal(claim.Route_Queues, queues) {
			claim.changed = a.clock
		}
		claims[name] = queuesClaim{queues, claim.changed}

		if w.groups[name] == nil {
			w.groups[name] = new(groupClaim)
		}
		group := w.groups[name]
		group.BrokerGroup = cmp.Or(brokerGroup(route, name), &messages.BrokerGroup{Name: name})
		master := masterOf(group.BrokerGroup)
		if master != "" && group.lastMaster != "" && master != group.lastMaster {
			group.changed = a.clock
		}
		group.lastMaster = cmp.Or(master, group.lastMaster)
	}
	for name := range claims {
		w.groups[name].topics++
	}
	w.routes[route.Topic] = claims
}

// settled reports whether some server's silence about a broker means that it is gone.
func (a *atlas) settled() bool {
	return slices.ContainsFunc(a.witnesses, func(w *witness) bool { return w.settled })
}

// weight is 0 for a server that knows no master of the group: what the slaves tell it may be old.
func weight(group *messages.BrokerGroup, changed int) int {
	if masterOf(group) == "" {
		return 0
	}
	return 1 + changed
}

// reviseGroups reports whether the members of any group have changed. It leaves the old map as it is.
func (a *atlas) reviseGroups() bool {
	groups, weights := map[string]*messages.BrokerGroup{}, map[string]int{}
	for _, w := range a.witnesses {
		for name, claim := range w.groups {
			if heavy := weight(claim.BrokerGroup, claim.changed); claim.topics > 0 && (groups[name] == nil || heavy > weights[name]) {
				groups[name], weights[name] = claim.BrokerGroup, heavy
			}
		}
	}
	for name, known := range a.groups {
		if !a.settled() && (groups[name] == nil || weights[name] < weight(known, 0)) {
			groups[name] = known
		}
	}
	if maps.EqualFunc(groups, a.groups, func(a, b *messages.BrokerGroup) bool { return proto.Equal(a, b) }) {
		return false
	}
	a.groups = groups
	return true
}

// reviseRoute returns a topic's route if that is new. It keeps a route rather than
// replace it with an empty one, so that the last broker is found when it comes back.
func (a *atlas) reviseRoute(topic string) *messages.Route {
	queues, weights := map[string]*messages.Route_Queues{}, map[string]int{}
	for _, w := range a.witnesses {
		for name, claim := range w.routes[topic] {
			if heavy := weight(w.groups[name].BrokerGroup, claim.changed); queues[name] == nil || heavy > weights[name] {
				queues[name], weights[name] = claim.Route_Queues, heavy
			}
		}
	}
	known := a.routes[topic]
	for _, kept := range known.GetQueues() {
		if name := kept.BrokerName; !a.settled() && weights[name] == 0 && a.groups[name] != nil {
			queues[name] = kept
		}
	}
	route := &messages.Route{Topic: topic}
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		route.Queues, route.Brokers = append(route.Queues, queues[name]), append(route.Brokers, a.groups[name])
	}
	if known != nil && (len(route.Queues) == 0 || proto.Equal(known, route)) {
		return nil
	}
	a.routes[topic] = route
	return route
}

// unite merges several servers' answers to one GetRoute.
func unite(topic string, routes []*messages.Route) *messages.Route {
	a := newAtlas()
	for server, route := range routes {
		a.hear(server, route)
	}
	a.reviseGroups()
	return a.reviseRoute(topic)
}

// uniteClusters merges several servers' answers to one GetCluster.
func uniteClusters(clusters []*messages.Cluster) *messages.Cluster {
	var routes []*messages.Route
	for _, cluster := range clusters {
		route := &messages.Route{Brokers: cluster.Brokers}
		for _, group := range cluster.Brokers {
			route.Queues = append(route.Queues, &messages.Route_Queues{BrokerName: group.Name})
		}
		routes = append(routes, route)
	}
	return &messages.Cluster{Brokers: unite("", routes).Brokers}
}
