//go:build !race

package e2e

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClusterSyncMasterTellsTheOfficialClientOfItsSlave(t *testing.T) {
	takeTurn(t)
	b, master, slave := newPair(t, "brokerRole=SYNC_MASTER", "slaveTimeout=500")
	b.start(master)
	queue, p := newQueue(t, master), newProducer(t, master)
	var bodies []string
	send := func(c require.TestingT) primitive.SendStatus {
		bodies = append(bodies, bodyOf(len(bodies)))
		return must(p.SendSync(t.Context(), primitive.NewMessage(queue.Topic, []byte(bodies[len(bodies)-1]))))(c).Status
	}
	assert.Equal(t, primitive.SendSlaveNotAvailable, send(t))

	b.start(slave)
	awaitSettled(t, func(t *assert.CollectT) {
		require.Equal(t, primitive.SendOK, send(t))
		require.NoError(t, slave.WhileFrozen(func() { assert.Equal(t, primitive.SendFlushSlaveTimeout, send(t)) }))
	})

	// Whatever its status, each was stored.
	subscribe(t, master, unique("group"), queue.Topic, "*").await(t, bodies...)
	awaitBodies(t, dial(t, slave.Broker), queue, bodies...)
}
