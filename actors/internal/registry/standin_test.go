package registry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

func newElection() *election { return &election{routes: newRoutes(), now: time.Unix(1e9, 0)} }

// join registers a member of the group b with all its topics.
func (e *election) join(node *messages.BrokerNode, topics string) *messages.Registered {
	msg := registration(0, messages.Register_ALL, 0, 1, topics)
	msg.Node, node.Cluster, node.Name, node.LogId = node, "c", "b", 7
	return e.register(msg, actorkit.Session{ID: node.Address}, e.now)
}

func (e *election) standIn() string { return e.groups["b"].standIn(e.now) }

func TestAMemberStandsInOnlyWhileAMasterIsExpected(t *testing.T) {
	stepDown := func(e *election) { e.join(&messages.BrokerNode{Address: "x", Id: 3}, "") }
	die := func(e *election) { e.leave("x") }
	overtake := func(e *election) {
		e.join(&messages.BrokerNode{Address: "y", Id: 1, Term: 1 << 40}, "t")
		e.join(&messages.BrokerNode{Address: "x"}, "t")
	}
	for name, c := range map[string]struct {
		voting bool
		event  func(*election)
		want   string
	}{
		"a leader hands over":   {true, stepDown, "x"},
		"a leader dies":         {true, die, "z"},
		"a master steps down":   {false, stepDown, "x"},
		"a master is overtaken": {false, overtake, "z"},
		"a master dies":         {false, die, ""},
	} {
		e := newElection()
		e.join(&messages.BrokerNode{Address: "y", Id: 1}, "t")
		e.join(&messages.BrokerNode{Address: "z", Id: 2, KnowsLeader: true}, "t")
		e.join(&messages.BrokerNode{Address: "x", Voting: c.voting}, "t")
		require.Empty(t, e.standIn(), name)
		c.event(e)
		require.Equal(t, c.want, e.standIn(), name)
		require.Empty(t, e.listed()[0], name)
		require.EqualValues(t, catalog.ReadWrite, e.route("t").Queues[0].Perm, name)
		e.now = e.now.Add(standInTime)
		require.Empty(t, e.standIn(), name)
	}
}

func TestAFollowerThatIsHeardFirstStandsInIfItKnowsItsLeader(t *testing.T) {
	e := newElection()
	e.join(&messages.BrokerNode{Address: "y", Id: 1}, "t")
	require.Empty(t, e.standIn())
	e.join(&messages.BrokerNode{Address: "y", Id: 1, KnowsLeader: true}, "t")
	require.Equal(t, "y", e.standIn())
}

func TestALaggingFollowerTakesNoTopicAwayBetweenTwoMasters(t *testing.T) {
	e := newElection()
	e.join(&messages.BrokerNode{Address: "x", Voting: true}, "t")
	e.join(&messages.BrokerNode{Address: "y", Id: 1}, "t")
	e.leave("x")
	e.join(&messages.BrokerNode{Address: "y", Id: 1}, "")
	require.Len(t, e.route("t").Queues, 1)
}

func TestTheMastersGroupAddressPrevails(t *testing.T) {
	e := newElection()
	e.join(&messages.BrokerNode{Address: "y", Id: 1}, "t")
	e.join(&messages.BrokerNode{Address: "z", Id: 2, GroupAddress: "old:1"}, "t")
	require.Equal(t, "old:1", e.route("t").Brokers[0].GroupAddress)
	e.join(&messages.BrokerNode{Address: "x", GroupAddress: "new:1"}, "t")
	require.Equal(t, "new:1", e.route("t").Brokers[0].GroupAddress)
	require.Equal(t, map[int64]string{0: "x", 1: "y", 2: "z"}, e.listed())
}
