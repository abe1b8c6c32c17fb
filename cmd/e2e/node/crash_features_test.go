package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestDelayedMessagesArriveOnceAndNeverEarlyAcrossKill9(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, SmallSegments, "messageDelayLevel=1s")
	queue, owed := NewQueue(t, server), newExpectations()
	send := func(broker *rmqclient.Conn, n int) error {
		due := time.Now().UnixMilli() + int64(n*37%400)
		properties := rmqclient.Fields{"TIMER_DELIVER_MS": strconv.FormatInt(due, 10)}
		if n%4 == 0 {
			properties, due = rmqclient.Fields{"DELAY": "1"}, time.Now().Add(time.Second).UnixMilli()
		}
		return owed.request(BodyOf(n), due, func() error {
			_, err := broker.Send(queue, rmqclient.Message{Body: []byte(BodyOf(n)), Properties: properties})
			return err
		})
	}
	assertDeliveredOnceAcrossKills(t, server, queue, owed, send)
}

func TestPendingRetriesComeBackOnceAcrossKill9(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, SmallSegments, "messageDelayLevel=1s")
	queue, group, owed := NewQueue(t, server), NewGroup(t, Dial(t, server.Broker)).Name, newExpectations()
	fail := func(broker *rmqclient.Conn, n int) error {
		sent, err := broker.Send(queue, rmqclient.Message{Body: []byte(BodyOf(n))})
		if err != nil {
			return err
		}
		if _, err := broker.AwaitMaxOffset(queue, sent.Offset+1, Timeout); err != nil {
			return err
		}
		return owed.request(BodyOf(n), time.Now().Add(time.Second).UnixMilli(), func() error {
			return broker.SendBack(group, queue.Topic, sent.LogOffset, 0)
		})
	}
	assertDeliveredOnceAcrossKills(t, server, RetryQueue(t, server, group), owed, fail)
}

// assertDeliveredOnceAcrossKills kills a server while it takes new delays and delivers older ones.
// No delay may be over a second.
func assertDeliveredOnceAcrossKills(t *testing.T, server *process.Server, queue rmqclient.Queue, owed *expectations, step step) {
	t.Helper()
	load, watched := &crashLoad{server: server, step: step}, int64(0)
	for round := range crashRounds {
		broker := Dial(t, server.Broker)
		watched = owed.watch(t, broker, queue, watched, 0) // what recovery has delivered
		load.killAfter(t, round, func() { watched = owed.watch(t, broker, queue, watched, 100) })
		if round == 1 {
			deleteAllButTheLog(t, server)
		}
		require.NoError(t, server.Start())
	}
	// The second time, everything was delivered before the kill.
	for _, last := range []string{"last", "last again"} {
		broker := Dial(t, server.Broker)
		require.NoError(t, owed.request(last, 0, func() error {
			_, err := broker.Send(queue, rmqclient.Message{Body: []byte(last), Properties: rmqclient.Fields{"DELAY": "1"}})
			return err
		}))
		owed.await(t, broker, queue)
		server.Kill()
		require.NoError(t, server.Start())
	}
}

func TestFirstDecisionStandsAcrossKill9(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, SmallSegments, "transactionTimeOut=100", "transactionCheckInterval=200", "transactionCheckMax=10000")
	queue, owed := NewQueue(t, server), newExpectations()
	var (
		mu        sync.Mutex
		decided   = map[string]rmqclient.Half{}
		undecided = map[string]bool{} // left for the broker to ask about
		inDoubt   = map[rmqclient.Half]rmqclient.Outcome{}
	)
	outcomeOf := func(body string) rmqclient.Outcome {
		if owed.expects(body) {
			return rmqclient.Commit
		}
		return rmqclient.Rollback
	}
	load := &crashLoad{server: server, step: func(broker *rmqclient.Conn, n int) error {
		half, err := broker.Prepare(queue, BodyOf(n))
		if err != nil {
			return err
		}
		if n%2 == 0 {
			owed.promise(half.Body)
		}
		if n%7 != 0 {
			err = broker.End(half, outcomeOf(half.Body))
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case n%7 == 0:
			undecided[half.Body] = true
		case err != nil:
			inDoubt[half] = outcomeOf(half.Body)
		default:
			decided[half.Body] = half
		}
		return err
	}}
	// The official clients do not hear the answer, so only what is delivered counts.
	endAgain := func(broker *rmqclient.Conn, half rmqclient.Half, outcome rmqclient.Outcome) {
		if err := broker.End(half, outcome); err != nil {
			require.ErrorAs(t, err, new(*rmqclient.Refusal))
		}
	}
	for round := range crashRounds {
		load.killAfter(t, round, func() {})
		if round == 1 {
			deleteAllButTheLog(t, server)
		}
		require.NoError(t, server.Start())
		broker := Dial(t, server.Broker)
		for half, outcome := range inDoubt {
			endAgain(broker, half, outcome)
		}
		for _, half := range decided {
			endAgain(broker, half, rmqclient.Commit)
		}
	}

	broker := Dial(t, server.Broker)
	require.NoError(t, broker.OfferToBeChecked())
	for len(undecided) > 0 {
		half := Must(broker.Check())(t)
		require.Zero(t, decided[half.Body], "a decided transaction was checked")
		endAgain(broker, half, outcomeOf(half.Body))
		delete(undecided, half.Body)
	}
	owed.promise("last")
	require.NoError(t, broker.End(Must(broker.Prepare(queue, "last"))(t), rmqclient.Commit))
	owed.await(t, broker, queue)
}

func TestQueueLockIsStillItsOwnersAfterKill9(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	group, owner, rival := NewGroup(t, broker).Name, "a", "b"
	for round := range 3 {
		require.True(t, Must(broker.Lock(group, owner, queue))(t))
		server.Kill()
		if round == 1 {
			deleteAllButTheLog(t, server)
		}
		require.NoError(t, server.Start())
		broker = Dial(t, server.Broker)
		require.False(t, Must(broker.Lock(group, rival, queue))(t), "round %d", round)
		require.True(t, Must(broker.Lock(group, owner, queue))(t), "round %d", round)
		require.NoError(t, broker.Unlock(group, owner, queue))
		owner, rival = rival, owner
	}
}

func TestKeyIndexAnswersAfterKill9AndAfterItIsDeleted(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, SmallSegments)
	queue := NewQueue(t, server)
	var acknowledged sync.Map
	load := &crashLoad{server: server, step: func(broker *rmqclient.Conn, n int) error {
		_, err := broker.Send(queue, rmqclient.Message{Body: []byte(BodyOf(n)), Properties: rmqclient.Fields{"KEYS": fmt.Sprintf("all key-%d", n)}})
		if err == nil {
			acknowledged.Store(n, true)
		}
		return err
	}}
	for round := range crashRounds {
		if round == 1 {
			fillAnIndexFile(t, server, queue)
		}
		load.killAfter(t, round, func() {})
		if round == 2 {
			require.NoError(t, os.RemoveAll(filepath.Join(server.Dir, "index")))
		}
		require.NoError(t, server.Start())
		broker := Dial(t, server.Broker)
		for n := range acknowledged.Range {
			key := fmt.Sprintf("key-%d", n)
			require.Equal(t, []string{BodyOf(n.(int))}, BodiesOf(awaitFound(t, broker, queue.Topic, key)), "round %d", round)
		}
		_, err := broker.FindByKey(queue.Topic, "key-0")
		RequireRefused(t, err, rmqclient.NotFound)
	}
}

// fillAnIndexFile sends so many keys that those before them leave memory for the disk.
func fillAnIndexFile(t *testing.T, server *process.Server, queue rmqclient.Queue) {
	t.Helper()
	broker, keys := Dial(t, server.Broker), strings.Join(Numbered("k", 3000), " ")
	for range 100 {
		Must(broker.Send(queue, rmqclient.Message{Body: []byte("filler"), Properties: rmqclient.Fields{"KEYS": keys}}))(t)
	}
	Eventually(t, func(t *assert.CollectT) {
		assert.NotEmpty(t, Must(filepath.Glob(filepath.Join(server.Dir, "index", "*-*[0-9]")))(t))
	})
}

// awaitFound lets an index that is catching up refuse to answer, but not deny the key.
func awaitFound(t *testing.T, broker *rmqclient.Conn, topic, key string) []rmqclient.Record {
	t.Helper()
	found, err := broker.FindByKey(topic, key)
	for deadline := time.Now().Add(Timeout); err != nil && !rmqclient.Refused(err, rmqclient.NotFound) && time.Now().Before(deadline); {
		found, err = broker.FindByKey(topic, key) // the broker waits before it refuses
	}
	require.NoError(t, err, key)
	return found
}
