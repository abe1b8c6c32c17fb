//go:build !race

package cluster

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestClusterSyncMasterTellsTheOfficialClientOfItsSlave(t *testing.T) {
	ParallelCluster(t)
	b, master, slave := newPair(t, "brokerRole=SYNC_MASTER", "slaveTimeout=500")
	b.Start(master)
	queue, p := NewQueue(t, master), NewProducer(t, master)
	var bodies []string
	send := func(c require.TestingT) primitive.SendStatus {
		bodies = append(bodies, BodyOf(len(bodies)))
		return Must(p.SendSync(t.Context(), primitive.NewMessage(queue.Topic, []byte(bodies[len(bodies)-1]))))(c).Status
	}
	assert.Equal(t, primitive.SendSlaveNotAvailable, send(t))

	b.Start(slave)
	EventuallyInCluster(t, func(t *assert.CollectT) {
		require.Equal(t, primitive.SendOK, send(t))
		require.NoError(t, slave.WhileFrozen(func() { assert.Equal(t, primitive.SendFlushSlaveTimeout, send(t)) }))
	})

	// Whatever its status, each was stored.
	Subscribe(t, master, Unique("group"), queue.Topic, "*").Await(t, bodies...)
	AwaitBodies(t, Dial(t, slave.Broker), queue, bodies...)
}
