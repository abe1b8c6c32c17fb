package translate

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestClientsGetAGroupAddressOrAStandInAsTheMaster(t *testing.T) {
	followers := map[int64]string{1: "x", 2: "y"}
	require.Equal(t, followers, clientAddresses(&messages.BrokerGroup{Addresses: followers}))
	require.Equal(t, map[int64]string{0: "y", 1: "x"}, clientAddresses(&messages.BrokerGroup{Addresses: followers, StandIn: "y"}))
	require.Equal(t, map[int64]string{0: "all"}, clientAddresses(&messages.BrokerGroup{Addresses: followers, StandIn: "y", GroupAddress: "all"}))
}

func TestProducersAvoidAGroupWithoutAMasterOnlyIfAnotherTakesTheirMessages(t *testing.T) {
	group := &messages.BrokerGroup{Name: "a", Addresses: map[int64]string{1: "x"}, GroupAddress: "all"}
	other := &messages.Route_Queues{BrokerName: "b", WriteQueues: 1, Perm: messages.PermWrite}
	route := &messages.Route{Brokers: []*messages.BrokerGroup{group, {Name: "b", Addresses: map[int64]string{0: "z"}}},
		Queues: []*messages.Route_Queues{{BrokerName: "a", WriteQueues: 1, Perm: messages.PermWrite}, other}}
	require.Equal(t, map[string]bool{"a": true}, avoidedGroups(route))
	group.StandIn = "x"
	require.Empty(t, avoidedGroups(route))
	group.StandIn, other.Perm = "", messages.PermRead
	require.Empty(t, avoidedGroups(route))
}
