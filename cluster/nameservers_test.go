package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

func TestNameServersThatAreChangedLiveLastUntilClearedOrEdited(t *testing.T) {
	t.Parallel()
	first, second := start(t, cluster.Config{Role: cluster.NameServerOnly}), start(t, cluster.Config{Role: cluster.NameServerOnly})
	config := cluster.Config{Role: cluster.BrokerOnly, Dir: t.TempDir(), NameServers: first.NameServer()}
	broker := start(t, config)
	restart := func() {
		require.NoError(t, broker.Close())
		broker = start(t, config)
	}
	update := func(list string) any {
		return ask(t, broker.Broker(), link.BrokerTarget, &messages.UpdateSettings{Properties: "namesrvAddr=" + list})
	}
	awaitOnlyAt := func(listing, other *cluster.Node) {
		t.Helper()
		for deadline := time.Now().Add(20 * time.Second); routed(t, listing) != broker.Broker() || routed(t, other) != ""; time.Sleep(10 * time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "the broker has not moved")
		}
	}

	require.IsType(t, &messages.Done{}, update(second.NameServer()))
	awaitOnlyAt(second, first)
	for _, bad := range []string{"", ";", "no-port"} {
		assert.IsType(t, &messages.Error{}, update(bad), bad)
	}

	restart()
	assert.Empty(t, routed(t, first), "the broker starts with the live list")
	awaitOnlyAt(second, first)
	assert.Contains(t, broker.String(), "Registers at "+second.NameServer())
	assert.Contains(t, broker.String(), "Changed live namesrvAddr="+second.NameServer())

	require.IsType(t, &messages.Done{}, update("clear"))
	awaitOnlyAt(first, second)

	config.NameServers = second.NameServer()
	require.IsType(t, &messages.Done{}, update(first.NameServer()+";"+second.NameServer()))
	restart()
	awaitOnlyAt(second, first)
	assert.NotContains(t, broker.String(), "Changed live")
}
