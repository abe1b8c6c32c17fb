package registry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// routes is what the brokers have registered.
type routes struct {
	groups map[string]*brokerGroup
	// byTopic has the groups that have each topic.
	byTopic map[string]map[string]*brokerGroup
	// changed collects the topics whose routes have changed, for the owner to clear.
	changed map[string]bool
}

// brokerGroup is the brokers of one name. Its topics are the master's, or a slave's until a master has spoken.
type brokerGroup struct {
	name, cluster string
	members       map[int64]*member
	topics        map[string]*messages.Topic
	readOnly      bool
}

type member struct {
	node    *messages.BrokerNode
	session view.Session
	version *messages.DataVersion
	lease   time.Duration
	expires time.Time
}

func newRoutes() *routes {
	return &routes{map[string]*brokerGroup{}, map[string]map[string]*brokerGroup{}, map[string]bool{}}
}

// holder returns the broker that is registered under a node's name and id, or nil.
func (r *routes) holder(node *messages.BrokerNode) *member {
	if group := r.groups[node.Name]; group != nil {
		return group.members[node.Id]
	}
	return nil
}

func (r *routes) register(msg *messages.Register, session view.Session, now time.Time) *messages.Registered {
	known := r.holder(msg.Node)
	if known != nil && known.node.Address != msg.Node.Address {
		known = nil
	}
	switch msg.Scope {
	case messages.Register_RENEW, messages.Register_CHANGES:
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
	if known == nil {
		known = r.addMember(msg.Node)
	}
	group := r.groups[msg.Node.Name]
	// RocketMQ's brokers repeat all their topics, and expect that to count only with a new version.
	repeated := msg.Scope == messages.Register_MERGE && known.version != nil && proto.Equal(known.version, msg.Version)
	if !repeated && (msg.Node.Id == 0 || group.members[0] == nil) {
		r.takeTopics(group, msg)
	}
	if msg.LeaseMs > 0 {
		known.lease = time.Duration(min(msg.LeaseMs, time.Hour.Milliseconds())) * time.Millisecond
	}
	known.session, known.version, known.expires = session, cmp.Or(msg.Version, known.version), now.Add(known.lease)
	answer := &messages.Registered{Version: known.version}
	if master := group.members[0]; master != nil && msg.Node.Id != 0 {
		answer.Master = master.node
	}
	return answer
}

func (r *routes) addMember(node *messages.BrokerNode) *member {
	group := r.groups[node.Name]
	if group == nil {
		group = &brokerGroup{name: node.Name, members: map[int64]*member{}, topics: map[string]*messages.Topic{}}
		r.groups[node.Name] = group
	}
	maps.DeleteFunc(group.members, func(_ int64, m *member) bool { return m.node.Address == node.Address })
	group.cluster, group.members[node.Id] = node.Cluster, &member{node: node, lease: defaultLease}
	r.touch(group)
	return group.members[node.Id]
}

func (r *routes) touch(group *brokerGroup) {
	for topic := range group.topics {
		r.changed[topic] = true
	}
}

func (r *routes) takeTopics(group *brokerGroup, msg *messages.Register) {
	removed := msg.RemovedTopics
	if msg.Scope == messages.Register_ALL {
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
		if r.byTopic[topic.Name] == nil {
			r.byTopic[topic.Name] = map[string]*brokerGroup{}
		}
		if !proto.Equal(group.topics[topic.Name], topic) {
			group.topics[topic.Name], r.byTopic[topic.Name][group.name], r.changed[topic.Name] = topic, group, true
		}
	}
}

func (r *routes) removeTopic(group *brokerGroup, name string) {
	delete(group.topics, name)
	if delete(r.byTopic[name], group.name); len(r.byTopic[name]) == 0 {
		delete(r.byTopic, name)
	}
	r.changed[name] = true
}

// remove takes out the brokers for which gone holds, and returns them.
func (r *routes) remove(gone func(*member) bool) (removed []*member) {
	for name, group := range r.groups {
		for id, m := range group.members {
			if gone(m) {
				delete(group.members, id)
				removed = append(removed, m)
				r.touch(group)
			}
		}
		if len(group.members) == 0 {
			for topic := range group.topics {
				r.removeTopic(group, topic)
			}
			delete(r.groups, name)
		}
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

func (r *routes) setWritable(msg *messages.SetWritable) int {
	group := r.groups[msg.BrokerName]
	if group == nil {
		return 0
	}
	group.readOnly = !msg.Writable
	r.touch(group)
	return len(group.topics)
}

func (g *brokerGroup) describe() *messages.BrokerGroup {
	described := &messages.BrokerGroup{Cluster: g.cluster, Name: g.name, Addresses: map[int64]string{}}
	for id, m := range g.members {
		described.Addresses[id] = m.node.Address
	}
	return described
}

// route has no queues if no broker has the topic.
func (r *routes) route(topic string) *messages.Route {
	route := &messages.Route{Topic: topic}
	for _, name := range slices.Sorted(maps.Keys(r.byTopic[topic])) {
		group := r.groups[name]
		config := group.topics[topic]
		queues := &messages.Route_Queues{BrokerName: name, ReadQueues: config.ReadQueues, WriteQueues: config.WriteQueues, Perm: config.Perm, SysFlag: config.SysFlag}
		if group.readOnly {
			queues.Perm &^= messages.PermWrite
		}
		route.Queues, route.Brokers = append(route.Queues, queues), append(route.Brokers, group.describe())
	}
	return route
}

func (r *routes) cluster() *messages.Cluster {
	cluster := new(messages.Cluster)
	for _, name := range slices.Sorted(maps.Keys(r.groups)) {
		cluster.Brokers = append(cluster.Brokers, r.groups[name].describe())
	}
	return cluster
}

func (r *routes) topicNames(msg *messages.ListTopicNames) *messages.TopicNames {
	list := new(messages.TopicNames)
	for _, group := range r.groups {
		switch {
		case msg.System:
			list.Names = append(list.Names, group.cluster, group.name)
			for id, m := range group.members {
				if id == 0 || list.BrokerAddress == "" {
					list.BrokerAddress = m.node.Address
				}
			}
		case msg.Cluster != "" && msg.Cluster == group.cluster:
			list.Names = slices.AppendSeq(list.Names, maps.Keys(group.topics))
		}
	}
	if !msg.System && msg.Cluster == "" {
		list.Names = slices.Collect(maps.Keys(r.byTopic))
	}
	slices.Sort(list.Names)
	list.Names = slices.Compact(list.Names)
	return list
}
