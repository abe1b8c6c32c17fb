package registry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/messages/collect"
)

// routes is what the brokers have registered.
type routes struct {
	groups map[string]*brokerGroup
	// byTopic has the groups that have each topic.
	byTopic collect.Table[string, string, *brokerGroup]
	// byCluster counts the groups of each cluster that have each topic.
	byCluster collect.Table[string, string, int]
	// wipes has the groups whose write permission an operator has wiped.
	wipes      map[string]wipe
	histories  *histories
	departures *departures
	// changed collects the topics whose routes have changed, until registry.publish sends them.
	changed map[string]bool
	// brokersBytes and routesBytes are what the brokers, and the groups' parts of topics, count as.
	brokersBytes, routesBytes int64
}

// brokerGroup is the brokers of one name. Its topics are the master's, which the others keep up while there is none.
type brokerGroup struct {
	name, cluster string
	members       map[int64]*member
	topics        map[string]queues
	gap           masterGap
	// since is when its first member was listed.
	since time.Time
	// empty: it is draining, and known to hold nothing.
	empty bool
}

// queues is what routes show of one group's part of a topic.
type queues struct{ read, write, perm, sysFlag int32 }

type member struct {
	node    *messages.BrokerNode
	session actorkit.Session
	version *messages.DataVersion
	lease   time.Duration
	expires time.Time
	// clockMS is what its wall clock said at clockRead, or 0 if it does not tell.
	clockMS   int64
	clockRead time.Time
	// users is nil unless it has ACL 2.0 on, as the name server does.
	users *acl.Table
	// takesRequests and guarded are as in Register.
	takesRequests, guarded bool
	// idHosts are those of its group that it was last told.
	idHosts *messages.IdHosts
}

func newRoutes() *routes {
	return &routes{groups: map[string]*brokerGroup{}, wipes: map[string]wipe{}, departures: newDepartures(),
		histories: &histories{byName: map[string]*history{}}, changed: map[string]bool{}}
}

// member returns the broker that is registered under a node's name and id, or nil.
func (r *routes) member(node *messages.BrokerNode) *member {
	if group := r.groups[node.Name]; group != nil {
		return group.members[node.Id]
	}
	return nil
}

func (r *routes) register(msg *messages.Register, session actorkit.Session, now time.Time) *messages.Registered {
	term, superseded := r.rank(msg.Node, now)
	answer := &messages.Registered{Superseded: true}
	if superseded {
		r.dismiss(msg.Node, now)
	} else {
		answer = r.list(msg, session, now)
	}
	answer.Term = term
	r.takeForgotten(msg.Forgotten, now)
	answer.Forgotten = r.departures.latelyForgotten(now)
	if master := r.member(&messages.BrokerNode{Name: msg.Node.Name}); master != nil && master.node.Address != msg.Node.Address {
		answer.Master = master.node
	}
	return answer
}

// list puts a broker in the routes or renews it, unless its message builds on a version that the registry lacks.
func (r *routes) list(msg *messages.Register, session actorkit.Session, now time.Time) *messages.Registered {
	known := r.member(msg.Node)
	if known != nil && known.node.Address != msg.Node.Address {
		known = nil
	}
	if msg.Scope == messages.Register_RENEW || msg.Scope == messages.Register_CHANGES {
		expected := msg.Version
		if msg.Scope == messages.Register_CHANGES {
			expected = msg.Base
		}
		if known == nil {
			return &messages.Registered{OutOfDate: true}
		}
		if expected != nil && !proto.Equal(known.version, expected) { // RocketMQ 5's heartbeat has no version
			return &messages.Registered{OutOfDate: true, Version: known.version}
		}
	}
	group := r.groupOf(msg.Node, now)
	group.noteContents(msg.Node)
	if known == nil {
		known = r.addMember(group, msg.Node, now)
	}
	if msg.Scope != messages.Register_RENEW || msg.Node.Term > 0 || msg.Node.LogId != 0 { // RocketMQ's renewals name only part of the node
		if known.node.GroupAddress != msg.Node.GroupAddress {
			r.markChanged(group)
		}
		known.node = msg.Node
	}
	r.histories.remember(known.node, now)
	if msg.Node.Id == 0 {
		r.endWipeFor(group, session)
	}
	// RocketMQ's brokers repeat all their topics, and expect that to count only with a new version.
	repeated := msg.Scope == messages.Register_MERGE && known.version != nil && proto.Equal(known.version, msg.Version)
	if !repeated && (msg.Node.Id == 0 || group.members[0] == nil) {
		r.takeTopics(group, msg, now)
	}
	if msg.LeaseMs > 0 {
		known.lease = time.Duration(min(msg.LeaseMs, time.Hour.Milliseconds())) * time.Millisecond
	}
	known.session, known.version, known.expires = session, cmp.Or(msg.Version, known.version), now.Add(known.lease)
	known.clockMS, known.clockRead = msg.ClockMs, now
	known.takesRequests, known.guarded = msg.TakesRequests, msg.Guarded
	return &messages.Registered{Version: known.version, IdHosts: r.exchangeIDHosts(known, msg.IdHosts, now)}
}

// groupOf returns a node's group, which it adds if that is new.
func (r *routes) groupOf(node *messages.BrokerNode, now time.Time) *brokerGroup {
	group := r.groups[node.Name]
	if group == nil {
		group = &brokerGroup{name: node.Name, members: map[int64]*member{}, topics: map[string]queues{}, gap: masterGap{since: now}, since: now}
		r.groups[node.Name] = group
		r.departures.arrive(node)
	}
	return group
}

func (r *routes) addMember(group *brokerGroup, node *messages.BrokerNode, now time.Time) *member {
	if master := group.members[0]; master != nil && master.node.Address == node.Address {
		group.gap = masterGap{since: now, lastMaster: node.Address} // it has stepped down
		r.noteMasterGone(group)
	}
	maps.DeleteFunc(group.members, func(_ int64, m *member) bool { return m.node.Address == node.Address })
	if group.cluster != node.Cluster {
		for topic := range group.topics {
			r.count(group.cluster, topic, -1)
			r.count(node.Cluster, topic, +1)
		}
	}
	group.cluster, group.members[node.Id] = node.Cluster, &member{node: node, lease: defaultLease}
	r.markChanged(group)
	return group.members[node.Id]
}

// markChanged notes that the route of each of a group's topics has changed.
func (r *routes) markChanged(group *brokerGroup) {
	for topic := range group.topics {
		r.changed[topic] = true
	}
}

func (r *routes) count(cluster, topic string, change int) {
	if groups := r.byCluster[cluster][topic] + change; groups > 0 {
		r.byCluster.Put(cluster, topic, groups)
	} else {
		r.byCluster.Delete(cluster, topic)
	}
}

func (r *routes) takeTopics(group *brokerGroup, msg *messages.Register, now time.Time) {
	// One follower among several may be far behind, and must not hide what the others can serve.
	// Nor may any follower, while the next master is about to say what there is.
	amongSeveral := msg.Scope == messages.Register_ALL && len(group.members) > 1
	onlyAdds := msg.Node.Id != 0 && (amongSeveral || group.gap.betweenMasters(now))
	removed := msg.RemovedTopics
	if onlyAdds {
		removed = nil
	} else if msg.Scope == messages.Register_ALL {
		absent := maps.Clone(group.topics)
		for _, topic := range msg.Topics {
			delete(absent, topic.Name)
		}
		removed = slices.Collect(maps.Keys(absent))
	}
	for _, name := range removed {
		r.removeTopic(group, name)
	}
	for _, topic := range msg.Topics {
		present, known := group.topics[topic.Name]
		if !known {
			r.byTopic.Put(topic.Name, group.name, group)
			r.routesBytes += bytesOfRoute(topic.Name)
			r.count(group.cluster, topic.Name, +1)
		}
		wanted := queues{topic.ReadQueues, topic.WriteQueues, topic.Perm, topic.SysFlag}
		if !known || present != wanted && !onlyAdds {
			group.topics[topic.Name], r.changed[topic.Name] = wanted, true
		}
	}
}

func (r *routes) removeTopic(group *brokerGroup, name string) {
	if _, known := group.topics[name]; !known {
		return
	}
	delete(group.topics, name)
	r.byTopic.Delete(name, group.name)
	r.routesBytes -= bytesOfRoute(name)
	r.count(group.cluster, name, -1)
	r.changed[name] = true
}

// unlist takes out the broker with a node's name and address, whatever its id.
func (r *routes) unlist(node *messages.BrokerNode, now time.Time) {
	if group := r.groups[node.GetName()]; group != nil {
		group.noteContents(node)
		r.removeFrom(group, now, func(m *member) bool { return m.node.Address == node.Address })
	}
}

// dismiss takes out a broker whose claim to be the master has been overtaken.
func (r *routes) dismiss(node *messages.BrokerNode, now time.Time) {
	group, master := r.groups[node.Name], r.member(node)
	r.unlist(node, now)
	if master != nil && master.node.Address == node.Address {
		group.gap = masterGap{since: now, lastMaster: node.Address}
	}
}

// remove takes out the brokers for which gone holds, and returns them. They have gone without a word.
func (r *routes) remove(now time.Time, gone func(*member) bool) (removed []*member) {
	for _, group := range r.groups {
		if master := group.members[0]; master != nil && gone(master) {
			group.empty = false // it may have stored more since it last spoke
		}
		removed = append(removed, r.removeFrom(group, now, gone)...)
	}
	slices.SortFunc(removed, func(a, b *member) int { return cmp.Compare(a.node.Address, b.node.Address) })
	return removed
}

func (r *routes) removeFrom(group *brokerGroup, now time.Time, gone func(*member) bool) (removed []*member) {
	for id, m := range collect.ByKey(group.members) {
		if gone(m) {
			delete(group.members, id)
			removed = append(removed, m)
			r.markChanged(group)
			if id == 0 {
				group.gap = gapAfter(m.node, now)
				r.noteMasterGone(group)
			}
		}
	}
	if len(group.members) == 0 {
		for topic := range group.topics {
			r.removeTopic(group, topic)
		}
		delete(r.groups, group.name)
		delete(r.wipes, group.name)
		r.departures.add(departure{node: removed[0].node, arrived: group.since, left: now, empty: group.empty})
	}
	return removed
}

func (r *routes) deleteRoute(msg *messages.DeleteRoute) {
	for _, group := range r.byTopic[msg.Topic] {
		if msg.Cluster == "" || msg.Cluster == group.cluster {
			r.removeTopic(group, msg.Topic)
		}
	}
}

// first returns the member with the lowest id: the master, if there is one.
func (g *brokerGroup) first() *member { return collect.ValuesByKey(g.members)[0] }

// groupAddress is the master's or, while there is none, that of the first member that has one.
func (g *brokerGroup) groupAddress() string {
	if master := g.members[0]; master != nil {
		return master.node.GroupAddress
	}
	for _, m := range collect.ValuesByKey(g.members) {
		if m.node.GroupAddress != "" {
			return m.node.GroupAddress
		}
	}
	return ""
}

func (g *brokerGroup) describe() *messages.BrokerGroup {
	described := &messages.BrokerGroup{Cluster: g.cluster, Name: g.name, Addresses: map[int64]string{}, GroupAddress: g.groupAddress()}
	for id, m := range g.members {
		described.Addresses[id] = m.node.Address
	}
	return described
}

// route returns a topic's route, which has no queues if no broker has the topic.
func (r *routes) route(topic string) *messages.Route {
	route := &messages.Route{Topic: topic}
	for _, group := range collect.ValuesByKey(r.byTopic[topic]) {
		config := group.topics[topic]
		queues := &messages.Route_Queues{BrokerName: group.name, ReadQueues: config.read, WriteQueues: config.write, Perm: config.perm, SysFlag: config.sysFlag}
		if r.wiped(group.name) {
			queues.Perm &^= messages.PermWrite
		}
		route.Queues, route.Brokers = append(route.Queues, queues), append(route.Brokers, group.describe())
	}
	return route
}

func (r *routes) cluster(msg *messages.GetCluster) *messages.Cluster {
	cluster := &messages.Cluster{Brokers: collect.Map(collect.ValuesByKey(r.groups), (*brokerGroup).describe)}
	if msg.WithIdHosts {
		for _, group := range cluster.Brokers {
			group.IdHosts = r.idHostsOf(group.Name)
		}
	}
	return cluster
}

func (r *routes) topicNames(msg *messages.ListTopicNames) *messages.TopicNames {
	list := new(messages.TopicNames)
	switch {
	case msg.System:
		for _, group := range collect.ValuesByKey(r.groups) {
			list.Names = append(list.Names, group.cluster, group.name)
			if first := group.first().node; first.Id == 0 || list.BrokerAddress == "" {
				list.BrokerAddress = cmp.Or(group.groupAddress(), first.Address)
			}
		}
	case msg.Cluster != "":
		list.Names = slices.Collect(maps.Keys(r.byCluster[msg.Cluster]))
	default:
		list.Names = slices.Collect(maps.Keys(r.byTopic))
	}
	slices.Sort(list.Names)
	list.Names = slices.Compact(list.Names)
	return list
}
