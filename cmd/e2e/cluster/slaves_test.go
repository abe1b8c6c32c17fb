package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// newPair prepares a master, and a slave that finds it through the name server.
func newPair(t *testing.T, masterSettings ...string) (b *Brokers, master, slave *process.Server) {
	b = NewBrokers(t, startNameServer(t).NameServer)
	return b, b.Add(masterSettings...), b.Add("brokerRole=SLAVE", "brokerId=1")
}

func TestClusterSlaveHasAllThatASyncMasterAcknowledged(t *testing.T) {
	ParallelCluster(t)
	b, master, slave := newPair(t, "brokerRole=SYNC_MASTER", "slaveTimeout=60000")
	slave.Set("haMasterAddress=" + master.Replica)
	b.Start(slave, master)
	b.AwaitStable(master, slave)
	assert.Contains(t, master.Stdout(), "synced here and on a slave")
	assert.Contains(t, slave.Stdout(), "slave 1 of the master at "+master.Replica)
	queue, group, fromSlave := newTopicOn(t, master), Unique("group"), Dial(t, slave.Broker)
	toMaster := Dial(t, master.Broker)
	Must(toMaster.Send(queue, rmqclient.Message{Body: []byte("consumed")}))(t)
	require.NoError(t, toMaster.CommitOffset(group, queue, 1)) // a group with no offset is told 0 too
	EventuallyInCluster(t, func(t *assert.CollectT) {
		assert.EqualValues(t, 1, Must(fromSlave.GroupOffset(group, queue))(t))
	})
	load := startSendLoad(t, master, []rmqclient.Queue{queue})
	master.Kill()
	acks := load()

	require.NoError(t, rmqclient.Audit{Queues: []rmqclient.Queue{queue}}.Check(fromSlave, acks))
	_, err := fromSlave.Send(queue, rmqclient.Message{Body: []byte("to a slave")})
	require.ErrorAs(t, err, new(*rmqclient.Refusal))

	// The group goes on from the slave, and its offsets reach the master later.
	count := Must(fromSlave.MaxOffset(queue))(t)
	inbox := ConsumeSDK(t, DialSDK(t, b.NameServer), group, queue.Topic)
	EventuallyInCluster(t, func(t *assert.CollectT) { assert.EqualValues(t, count-1, len(inbox.Deliveries())) })
	inbox.Leave()
	b.Start(master)
	fromMaster := Dial(t, master.Broker)
	EventuallyInCluster(t, func(t *assert.CollectT) {
		assert.Equal(t, count, Must(fromMaster.GroupOffset(group, queue))(t))
	})
}

// startSendLoad returns once some hundreds of sends are acknowledged. Its result waits for the broker's end.
func startSendLoad(t *testing.T, server *process.Server, queues []rmqclient.Queue) func() []rmqclient.Ack {
	load, acks := rmqclient.Load{Broker: server.Broker, Queues: queues, Connections: 2, InFlight: 4, Duration: LoadTimeout, Progress: new(atomic.Int64)}, make(chan []rmqclient.Ack, 1)
	go func() {
		result, _ := load.Send(t.Context()) // it ends in an error, when the broker does
		acks <- result.Acks
	}()
	EventuallyInCluster(t, func(t *assert.CollectT) { assert.Greater(t, load.Progress.Load(), int64(300)) })
	return func() []rmqclient.Ack { return <-acks }
}

func TestClusterPromotionBesideARunningMasterLosesNothing(t *testing.T) {
	ParallelCluster(t)
	b, master, slave := newPair(t)
	b.Start(master)
	load := startTraffic(t, b.NameServer, master)
	assert.Contains(t, b.Command("promote", "--yes").Fails(t), "has no slave that is running")
	b.Start(slave) // empty, and late
	b.AwaitStable(master, slave)
	assert.Contains(t, b.Command("promote", "2", "--yes").Fails(t), "one of the slaves of broker-a: 1")
	assert.Contains(t, b.Command("promote").Fails(t), "nothing was changed")

	assert.Equal(t, "master", roles(t, b.Command("promote", "1", "--yes", "--json").Succeeds(t))[slave.Broker])
	load.awaitSendAfter("the promotion")
	require.Equal(t, slave, b.AwaitStable(master, slave))

	for _, server := range b.All {
		require.NoError(t, server.Stop())
	}
	b.Start(master, slave)
	require.Equal(t, slave, b.AwaitStable(master, slave), "a promotion outlasts restarts")
	assert.Contains(t, slave.Stdout(), "master, by promotion")
	assert.Contains(t, master.Stdout(), "slave, though brokerRole says master")
	load.finish(master, slave)
}

func TestClusterOldMasterKeepsWhatThePromotedSlaveLacked(t *testing.T) {
	ParallelCluster(t)
	b, master, slave := newPair(t)
	b.Start(master, slave)
	b.AwaitStable(master, slave)
	load := startTraffic(t, b.NameServer, master)
	other := newTopicOn(t, master)
	load.awaitProgress()
	load.pause()
	load.assertStoredOn(BrokerName, slave)
	require.NoError(t, slave.Stop())
	Put(t, Dial(t, master.Broker), other, "only on the old master")
	master.Kill()

	b.Start(slave)
	promote := b.Command("promote", "--yes")
	promote.Succeeds(t)
	assert.Contains(t, promote.ErrorOutput(t), "No master answers")
	load.resume()
	load.awaitProgress()
	b.Start(master)
	require.Equal(t, slave, b.AwaitStable(master, slave))
	load.finish(master, slave)

	assert.Empty(t, Must(Dial(t, master.Broker).ReadAll(other))(t))
	kept := Must(filepath.Glob(filepath.Join(master.Dir, "cut", "*")))(t)
	require.Len(t, kept, 1)
	assert.True(t, strings.Contains(string(Must(os.ReadFile(kept[0]))(t)), "only on the old master"))
}
