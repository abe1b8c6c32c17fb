package cluster

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// flipBitOf changes one bit of a message's body in a stopped broker's last segment.
func flipBitOf(t *testing.T, server *process.Server, body string) {
	all := Segments(t, server)
	path := all[len(all)-1]
	data := Must(os.ReadFile(path))(t)
	at := bytes.Index(data, []byte(body))
	require.Positive(t, at)
	data[at] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func awaitAllBodies(t *testing.T, server *process.Server, queue rmqclient.Queue, bodies []string) {
	t.Helper()
	broker := Dial(t, server.Broker)
	EventuallyInCluster(t, func(t *assert.CollectT) {
		assert.Equal(t, bodies, BodiesOf(Must(broker.ReadAll(queue))(t)))
	})
}

func TestClusterVoterWithADamagedTailElectsNoLaggard(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	queue, bodies := newTopicOn(t, leader), Numbered("acknowledged", 20)
	follower, laggard := b.Except(leader)[0], b.Except(leader)[1]
	laggard.Kill()
	Put(t, Dial(t, leader.Broker), queue, bodies...)
	follower.Kill()
	leader.Kill()
	flipBitOf(t, follower, bodies[0])

	b.Start(follower, laggard)
	b.AwaitLog(follower, "the commit log is damaged") // past the mark, unless a timed flush came in between
	b.AwaitLog(laggard, "has no leader")              // it has stood for election by now
	b.Start(leader)
	b.AwaitStable(b.All...)
	for _, member := range b.All {
		awaitAllBodies(t, member, queue, bodies)
	}
}

func TestClusterMasterOnAnEmptyDiskWaitsForItsSlaveAndCopiesIt(t *testing.T) {
	ParallelCluster(t)
	names := startNameServer(t)
	b := NewBrokers(t, names.NameServer)
	master, slave := b.Add("brokerRole=SYNC_MASTER", "slaveTimeout=60000"), b.Add("brokerRole=SLAVE", "brokerId=1")
	b.Start(master, slave)
	b.AwaitStable(master, slave)
	queue, bodies := newTopicOn(t, master), Numbered("acknowledged", 20)
	Put(t, Dial(t, master.Broker), queue, bodies...)
	slave.Kill()
	master.Kill()
	require.NoError(t, os.RemoveAll(master.Dir))
	require.NoError(t, names.Stop())

	b.Start(names, master)
	b.AwaitLog(master, "a slave may have the only copy")
	_, err := Dial(t, master.Broker).Send(queue, rmqclient.Message{Body: []byte("too early")})
	require.ErrorAs(t, err, new(*rmqclient.Refusal))

	b.Start(slave)
	require.Equal(t, master, b.AwaitStable(master, slave))
	assert.Greater(t, Put(t, Dial(t, master.Broker), queue, "next"), int64(len(bodies)))
	for _, server := range b.All {
		awaitAllBodies(t, server, queue, append(bodies, "next"))
		assert.False(t, strings.Contains(server.Stderr(), "empty folder"))
	}
}
