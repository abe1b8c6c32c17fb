//go:build delivery

package delivery

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

// witnesses are groups that have read messages which the broker then loses. Each meets the loss in another way.
type witnesses struct {
	scenario *scenario
	// running pulls throughout. The others are suspended until new messages have arrived:
	// asked goes on after somebody has asked for its offsets, and restarted after a restart.
	running, asked, restarted *service
}

// startWitnesses returns when the groups have read a round.
func (s *scenario) startWitnesses() witnesses {
	s.Helper()
	w := witnesses{s, s.startService("running", orders), s.startService("asked", orders), s.startService("restarted", orders)}
	w.read(round)
	return w
}

// read sends messages, and returns their ids when every group has them.
func (w witnesses) read(count int) []string {
	w.scenario.Helper()
	sent := w.scenario.send(count, message{})
	w.scenario.awaitDelivery(w.scenario.groups...)
	return idsOf(sent)
}

// through runs a fault that loses messages, and then sends more than were lost. Every group must get them.
func (w witnesses) through(fault func()) {
	s := w.scenario
	s.Helper()
	w.asked.suspend()
	w.restarted.suspend()
	fault()
	sent := s.send(5*round, message{})
	s.troupe("message", "show", sent[0].Position.OffsetID)
	for _, group := range w.asked.groups() {
		s.lag(group)
	}
	w.asked.resume()
	w.restarted.stop()
	w.restarted.start()
	s.awaitDelivery(s.groups...)
}

// lacks reports whether a broker has lost any of these messages.
func (s *scenario) lacks(broker *process.Server, ids []string) bool {
	s.Helper()
	stored := s.stored(broker)
	return slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(stored, id) })
}

// restore kills a broker, and starts it on a copy of a backup.
func (s *scenario) restore(broker *process.Server, backup string) {
	s.Helper()
	broker.Kill()
	s.ok(os.RemoveAll(broker.Dir))
	s.ok(os.CopyFS(broker.Dir, os.DirFS(backup)))
	s.ok(broker.Start())
	s.awaitRoute(broker, orders, queues)
}

func (s *scenario) backUp() (dir string) {
	s.Helper()
	dir = filepath.Join(s.TempDir(), "backup")
	s.troupe("backup", dir)
	return dir
}

func TestNothingIsSkippedAfterAPowerLossWithAsyncFlush(t *testing.T) {
	s := newScenario(t)
	m := s.openMachine("flushDiskType=ASYNC_FLUSH", "flushIntervalCommitLog=60000")
	w := s.startWitnesses()
	s.backUp() // this syncs the log, so that the topic and the groups are not in the tail
	// A checkpoint syncs the log too, and may come just before the power goes.
	for attempt, lost := 1, false; !lost; attempt++ {
		require.LessOrEqual(s, attempt, 5, "no power loss took a message")
		tail := w.read(2 * round)
		w.through(func() {
			m.losePower()
			lost = s.lacks(m.Server, tail)
		})
	}
	s.finish()
}

func TestNothingIsSkippedAfterThePromotionOfASlaveThatIsBehind(t *testing.T) {
	s := newScenario(t)
	master, slave := s.open(s.newBroker()), s.newBroker("brokerRole=SLAVE", "brokerId=1")
	s.ok(slave.Start())
	w := s.startWitnesses()
	fromSlave := s.dial(slave.Broker)
	s.eventually(func(t *assert.CollectT) {
		records, err := fromSlave.ReadAll(rmqclient.Queue{Topic: orders})
		require.NoError(t, err)
		assert.NotEmpty(t, records)
	})
	s.ok(slave.Stop())
	tail := w.read(2 * round)
	w.through(func() {
		master.Kill()
		s.ok(slave.Start())
		s.troupe("cluster", "promote", "broker-a", "--yes")
		s.awaitRoute(slave, orders, queues)
		require.True(s, s.lacks(slave, tail))
	})
	s.ok(master.Start())
	s.send(round, message{})
	s.finish()
}

func TestNothingIsSkippedAfterABackupIsRestoredTwice(t *testing.T) {
	s := newScenario(t)
	broker := s.open(s.newBroker())
	w := s.startWitnesses()
	backup := s.backUp()
	for range 2 {
		tail := w.read(2 * round)
		w.through(func() {
			s.restore(broker, backup)
			require.True(s, s.lacks(broker, tail))
		})
	}
	s.finish()
}

func TestNothingIsSkippedInATopicThatIsCreatedAgain(t *testing.T) {
	s := newScenario(t)
	broker := s.open(s.newBroker())
	w := s.startWitnesses()
	w.read(2 * round)
	w.through(func() {
		s.troupe("topic", "delete", orders, "--yes")
		s.createTopic(broker, orders, queues)
		require.Empty(s, s.stored(broker))
	})
	s.finish()
}

func TestLagCountsNoHole(t *testing.T) {
	s := newScenario(t)
	broker := s.open(s.newBroker())
	billing := s.startService("billing", orders)
	s.send(round, message{})
	billing.awaitCommits()
	billing.stop()
	// A clean stop puts the last commits in the log, and so in the backup.
	s.ok(broker.Stop())
	s.ok(broker.Start())
	s.awaitRoute(broker, orders, queues)
	s.restore(broker, s.backUp())

	const unread = 2 * round
	sent := s.send(unread, message{})
	require.Greater(s, sent[0].Position.Offset, int64(round), "the queues have no hole")
	for _, group := range billing.groups() {
		assert.Equal(s, unread, s.lag(group), group)
	}
	for _, java := range javaLibraries {
		printed, err := java.mqadmin(s.nameServer, "consumerProgress", "-g", "billing-"+java.name())
		require.NoError(s, err, printed)
		assert.Regexp(s, fmt.Sprintf(`(?m)Diff Total: %d$`, unread), printed)
	}
	billing.start()
	billing.awaitCommits()
	s.finish()
}
