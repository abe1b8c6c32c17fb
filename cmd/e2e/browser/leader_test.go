//go:build browser

package browser

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestALeaderIsMoved(t *testing.T) {
	testkit.ParallelCluster(t)
	names, b := startNode(t, cluster.Config{Role: cluster.NameServerOnly}), openTab(t)
	group := testkit.NewBrokers(t, names.NameServer())
	for range 3 {
		group.Add("brokerName=" + testkit.BrokerName)
	}
	group.ConfigureVoting(group.All...)
	group.Start(group.All...)
	next := group.Except(group.AwaitStable(group.All...))[1]

	b.open(names.Console())
	b.click("//button[@aria-label='Hand over the lead of broker-a']")
	b.see(dialog, "hands over")
	b.set("New leader", group.Name(next))
	b.click(dialog + button("Hand over"))
	b.see(toast, group.Name(next)+" now leads broker-a.")
	testkit.EventuallyInCluster(t, func(t *assert.CollectT) {
		status, err := group.Admin.Group(b.t.Context(), testkit.BrokerName)
		require.NoError(t, err)
		require.NotNil(t, status.Head)
		require.Equal(t, next.Broker, status.Head.Host)
	})
}
