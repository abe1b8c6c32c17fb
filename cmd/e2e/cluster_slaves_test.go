package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// newPair prepares a master, and a slave that finds it through the name server.
func newPair(t *testing.T, masterSettings ...string) (b *brokers, master, slave *process.Server) {
	b = newBrokers(t, startNameServer(t).NameServer)
	return b, b.add(masterSettings...), b.add("brokerRole=SLAVE", "brokerId=1")
}

func TestClusterSlaveHasAllThatASyncMasterAcknowledged(t *testing.T) {
	takeTurn(t)
	b, master, slave := newPair(t, "brokerRole=SYNC_MASTER", "slaveTimeout=60000")
	slave.Set("haMasterAddress=" + master.Replica)
	b.start(slave, master)
	b.settled(master, slave)
	assert.Contains(t, master.Stdout(), "synced here and on a slave")
	assert.Contains(t, slave.Stdout(), "slave 1 of the master at "+master.Replica)
	queue, group, fromSlave := newTopicOn(t, master), unique("group"), dial(t, slave.Broker)
	toMaster := dial(t, master.Broker)
	must(toMaster.Send(queue, lean.Message{Body: []byte("consumed")}))(t)
	require.NoError(t, toMaster.CommitOffset(group, queue, 1)) // a group with no offset is told 0 too
	awaitSettled(t, func(t *assert.CollectT) { assert.EqualValues(t, 1, must(fromSlave.GroupOffset(group, queue))(t)) })
	load := startSendLoad(t, master, []lean.Queue{queue})
	master.Kill()
	acks := load()

	require.NoError(t, lean.Audit{Queues: []lean.Queue{queue}}.Check(fromSlave, acks))
	_, err := fromSlave.Send(queue, lean.Message{Body: []byte("to a slave")})
	require.ErrorAs(t, err, new(*lean.Refusal))

	// The group goes on from the slave, and its offsets reach the master later.
	count := must(fromSlave.MaxOffset(queue))(t)
	inbox := consumeSDK(t, dialSDK(t, b.nameServer), group, queue.Topic)
	awaitSettled(t, func(t *assert.CollectT) { assert.EqualValues(t, count-1, len(inbox.deliveries())) })
	inbox.leave()
	b.start(master)
	fromMaster := dial(t, master.Broker)
	awaitSettled(t, func(t *assert.CollectT) { assert.Equal(t, count, must(fromMaster.GroupOffset(group, queue))(t)) })
}

// startSendLoad returns once some hundreds of sends are acknowledged. Its result waits for the broker's end.
func startSendLoad(t *testing.T, server *process.Server, queues []lean.Queue) func() []lean.Ack {
	load, acks := lean.Load{Broker: server.Broker, Queues: queues, Connections: 2, InFlight: 4, Duration: loadPatience, Progress: new(atomic.Int64)}, make(chan []lean.Ack, 1)
	go func() {
		result, _ := load.Send(t.Context()) // it ends in an error, when the broker does
		acks <- result.Acks
	}()
	awaitSettled(t, func(t *assert.CollectT) { assert.Greater(t, load.Progress.Load(), int64(300)) })
	return func() []lean.Ack { return <-acks }
}

func TestClusterPromotionBesideARunningMasterLosesNothing(t *testing.T) {
	takeTurn(t)
	b, master, slave := newPair(t)
	b.start(master)
	load := startTraffic(t, b.nameServer, master)
	assert.Contains(t, b.command("promote", "--yes").fails(t), "has no slave that is running")
	b.start(slave) // empty, and late
	b.settled(master, slave)
	assert.Contains(t, b.command("promote", "2", "--yes").fails(t), "one of the slaves of broker-a: 1")
	assert.Contains(t, b.command("promote").fails(t), "nothing was changed")

	assert.Equal(t, "master", roles(t, b.command("promote", "1", "--yes", "--json").succeeds(t))[slave.Broker])
	load.goesOnAfter("the promotion")
	require.Equal(t, slave, b.settled(master, slave))

	for _, server := range b.all {
		require.NoError(t, server.Stop())
	}
	b.start(master, slave)
	require.Equal(t, slave, b.settled(master, slave), "a promotion outlasts restarts")
	assert.Contains(t, slave.Stdout(), "master, by promotion")
	assert.Contains(t, master.Stdout(), "slave, though brokerRole says master")
	load.finish(master, slave)
}

func TestClusterOldMasterKeepsWhatThePromotedSlaveLacked(t *testing.T) {
	takeTurn(t)
	b, master, slave := newPair(t)
	b.start(master, slave)
	b.settled(master, slave)
	load := startTraffic(t, b.nameServer, master)
	other := newTopicOn(t, master)
	load.flows()
	load.pause()
	load.heldBy(brokerName, slave)
	require.NoError(t, slave.Stop())
	put(t, dial(t, master.Broker), other, "only on the old master")
	master.Kill()

	b.start(slave)
	promote := b.command("promote", "--yes")
	promote.succeeds(t)
	assert.Contains(t, promote.stderr(t), "No master answers")
	load.resume()
	load.flows()
	b.start(master)
	require.Equal(t, slave, b.settled(master, slave))
	load.finish(master, slave)

	assert.Empty(t, must(dial(t, master.Broker).ReadAll(other))(t))
	kept := must(filepath.Glob(filepath.Join(master.Dir, "cut", "*")))(t)
	require.Len(t, kept, 1)
	assert.True(t, strings.Contains(string(must(os.ReadFile(kept[0]))(t)), "only on the old master"))
}
