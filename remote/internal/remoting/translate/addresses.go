package translate

import (
	"maps"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// clientAddresses are a group's addresses as RocketMQ's clients and tools get them. They
// send only to id 0, and may be unable to reach the members behind a group address.
func clientAddresses(group *messages.BrokerGroup) map[int64]string {
	if group.GroupAddress != "" {
		return map[int64]string{0: group.GroupAddress}
	}
	if group.StandIn == "" {
		return group.Addresses
	}
	addresses := map[int64]string{}
	maps.Copy(addresses, group.Addresses)
	maps.DeleteFunc(addresses, func(_ int64, address string) bool { return address == group.StandIn })
	addresses[0] = group.StandIn
	return addresses
}

// avoidedGroups names the groups that producers should leave alone, although they have an id 0:
// those behind a group address that expect no master. If no other group takes the topic's
// messages there are none, so that producers go on as soon as a master is back.
func avoidedGroups(route *messages.Route) map[string]bool {
	led, avoided := map[string]bool{}, map[string]bool{}
	for _, group := range route.Brokers {
		if group.Addresses[0] != "" || group.StandIn != "" {
			led[group.Name] = true
		} else if group.GroupAddress != "" {
			avoided[group.Name] = true
		}
	}
	takesSends := func(q *messages.Route_Queues) bool {
		return led[q.BrokerName] && q.Perm&messages.PermWrite != 0 && q.WriteQueues > 0
	}
	if !slices.ContainsFunc(route.Queues, takesSends) {
		return nil
	}
	return avoided
}
