package routes

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// Leader tells one master of a group from the next, also behind a group address.
// It is empty if there is none. It is not for dialling.
func Leader(group *messages.BrokerGroup) string {
	return cmp.Or(group.GetMasterBehind(), Master(group))
}

// reachable is a group as this client dials it. One that has a group address has only that:
// under id 0 while it has a master, and otherwise as a slave, from which the client can read.
func (c *Cluster) reachable(group *messages.BrokerGroup) *messages.BrokerGroup {
	if c.DialsMembers || group.GetGroupAddress() == "" {
		return group
	}
	fronted := proto.CloneOf(group)
	fronted.MasterBehind = Master(group)
	fronted.Addresses = map[int64]string{0: group.GroupAddress}
	if fronted.MasterBehind == "" {
		fronted.Addresses = map[int64]string{1: group.GroupAddress}
	}
	return fronted
}

func (c *Cluster) reachableRoute(route *messages.Route) *messages.Route {
	return &messages.Route{Topic: route.Topic, Queues: route.Queues, OrderConfig: route.OrderConfig, Brokers: collect.Map(route.Brokers, c.reachable)}
}
