package clusteradmin

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestTheDoctorReportsRepairsUnreadablePartsAndOnlyCopies(t *testing.T) {
	for name, c := range map[string]struct {
		replicas *messages.Replicas
		urgent   []bool
	}{
		"nothing":         {&messages.Replicas{Scrub: &messages.Scrub{Passes: 3}}, nil},
		"a recent repair": {&messages.Replicas{Scrub: &messages.Scrub{Repairs: 1}}, []bool{false}},
		"an old repair":   {&messages.Replicas{Scrub: &messages.Scrub{Repairs: 1, RepairedAgoMs: repairRecent.Milliseconds()}}, nil},
		"a read error":    {&messages.Replicas{Scrub: &messages.Scrub{Failure: "input/output error"}}, []bool{true}},
		"too few slaves":  {&messages.Replicas{TooFewReplicas: "has 1, itself included, and needs 2"}, []bool{true}},
		"two voters":      {&messages.Replicas{Risk: "it has two voters"}, []bool{false}},
		"a member that is down, and was not upgraded": {&messages.Replicas{Risk: "n2 is out of touch",
			Others: []*messages.Replica{{Name: "n2", Address: "n2:1", Role: messages.Replica_FOLLOWER, HoldsFormatBack: true}}}, []bool{false, false}},
		"an only copy": {&messages.Replicas{Problem: "it has another log", StrandedAdvice: "Keep its data folder."}, []bool{true}},
	} {
		d, node := new(doctor), &messages.Overview_Broker{Runtime: new(messages.Runtime), Replicas: c.replicas}
		d.checkBroker(node)
		d.checkReplicas(node)
		group := &brokerGroup{listed: []listedMember{{Overview_Broker: node, node: new(messages.BrokerNode)}}}
		group.findAbsent(nil)
		d.checkBrokerGroup(group)
		var urgent []bool
		for _, found := range d.findings {
			urgent = append(urgent, found.Urgent)
		}
		require.Equal(t, c.urgent, urgent, name)
	}
}
