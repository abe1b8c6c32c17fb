package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

const (
	// patience is less than the 20 s after which clients rebalance and pull again unprompted,
	// so a missing notice or wake-up fails a test instead of slowing it.
	patience  = 15 * time.Second
	pollEvery = 20 * time.Millisecond
	// loadPatience is for a number of requests, which take what time a busy machine gives them.
	loadPatience = 2 * time.Minute

	smallSegments = "mappedFileSizeCommitLog=4194304"
)

var lastName atomic.Int64

// unique makes a name that no other test uses.
func unique(kind string) string { return fmt.Sprintf("%s-%d-%d", kind, os.Getpid(), lastName.Add(1)) }

// must unwraps a result, as in must(conn.MaxOffset(queue))(t).
func must[T any](value T, err error) func(require.TestingT) T {
	return func(t require.TestingT) T {
		if test, ok := t.(*testing.T); ok {
			test.Helper()
		}
		require.NoError(t, err)
		return value
	}
}

// eventually waits until check finds no fault.
func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, pollEvery)
}

func dial(t *testing.T, address string) *lean.Conn {
	t.Helper()
	conn := must(lean.Dial(address))(t)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// newTopic creates a topic and waits for its route.
func newTopic(t *testing.T, server *process.Server, queues int) string {
	t.Helper()
	topic := unique("topic")
	require.NoError(t, dial(t, server.Broker).CreateTopic(topic, queues))
	awaitRoute(t, server, topic, queues)
	return topic
}

// newQueue is the only queue of a new topic.
func newQueue(t *testing.T, server *process.Server) lean.Queue {
	t.Helper()
	return lean.Queue{Topic: newTopic(t, server, 1)}
}

func newGroup(t *testing.T, broker *lean.Conn) lean.Group {
	t.Helper()
	group := lean.Group{Name: unique("group"), ConsumeEnable: true, RetryQueues: 1, RetryMaxTimes: 7}
	require.NoError(t, broker.PutGroup(group))
	return group
}

// retryQueue makes a group's retry topic, as its first member's heartbeat would. An official
// consumer that does not find the topic when it starts looks again only after 30 s.
func retryQueue(t *testing.T, server *process.Server, group string) lean.Queue {
	t.Helper()
	queue := lean.Queue{Topic: "%RETRY%" + group}
	require.NoError(t, dial(t, server.Broker).CreateTopic(queue.Topic, 1))
	awaitRoute(t, server, queue.Topic, 1)
	return queue
}

func deadLetterQueue(group string) lean.Queue { return lean.Queue{Topic: "%DLQ%" + group} }

// awaitBodies waits until a queue holds these bodies, in this order, and no others.
func awaitBodies(t *testing.T, broker *lean.Conn, queue lean.Queue, bodies ...string) (records []lean.Record) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) {
		records = must(broker.ReadAll(queue))(t)
		assert.Equal(t, bodies, bodiesOf(records))
	})
	return records
}

func awaitRoute(t *testing.T, server *process.Server, topic string, queues int) {
	t.Helper()
	nameServer := dial(t, server.NameServer)
	eventually(t, func(t *assert.CollectT) {
		route := must(nameServer.Route(topic))(t)
		require.Len(t, route.Queues, 1)
		require.Len(t, route.Brokers, 1)
		assert.Equal(t, queues, route.Queues[0].Read)
		assert.Equal(t, queues, route.Queues[0].Write)
		assert.Equal(t, map[int]string{0: server.Broker}, route.Brokers[0].Addresses)
	})
}

func awaitNoRoute(t *testing.T, server *process.Server, topic string) {
	t.Helper()
	nameServer := dial(t, server.NameServer)
	eventually(t, func(t *assert.CollectT) {
		_, err := nameServer.Route(topic)
		requireRefused(t, err, lean.NoSuchTopic)
	})
}

func requireRefused(t require.TestingT, err error, code int) {
	if test, ok := t.(*testing.T); ok {
		test.Helper()
	}
	require.True(t, lean.Refused(err, code), "want a refusal with code %d, got: %v", code, err)
}

// put sends bodies to a queue, waits until they can be read, and returns the last one's offset.
func put(t *testing.T, broker *lean.Conn, queue lean.Queue, bodies ...string) (offset int64) {
	t.Helper()
	for _, body := range bodies {
		offset = must(broker.Send(queue, lean.Message{Body: []byte(body)}))(t).Offset
	}
	must(broker.AwaitMaxOffset(queue, offset+1, patience))(t)
	return offset
}

func numbered(prefix string, count int) []string {
	bodies := make([]string, count)
	for i := range bodies {
		bodies[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return bodies
}

func bodiesOf(records []lean.Record) (bodies []string) {
	for _, record := range records {
		bodies = append(bodies, string(record.Body))
	}
	return bodies
}

// segments lists a server's log files, oldest first.
func segments(t require.TestingT, server *process.Server) []string {
	return must(filepath.Glob(filepath.Join(server.Dir, "commitlog", "????????????????????")))(t)
}

func emptyConfigFiles(t *testing.T, server *process.Server) {
	t.Helper()
	files := must(filepath.Glob(filepath.Join(server.Dir, "config", "*")))(t)
	require.NotEmpty(t, files)
	for _, file := range files {
		require.NoError(t, os.Truncate(file, 0))
	}
}

func deleteQueuesAndCheckpoint(t *testing.T, server *process.Server) {
	t.Helper()
	require.DirExists(t, filepath.Join(server.Dir, "consumequeue"))
	require.NoError(t, os.RemoveAll(filepath.Join(server.Dir, "consumequeue")))
	require.NoError(t, os.Remove(filepath.Join(server.Dir, "checkpoint")))
}
