package testkit

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

const (
	// Timeout is less than the 20 s after which clients rebalance and pull again unprompted,
	// so a missing notice or wake-up fails a test instead of slowing it.
	Timeout   = 15 * time.Second
	PollEvery = 20 * time.Millisecond
	// LoadTimeout is for a number of requests, which take what time a busy machine gives them.
	LoadTimeout = 2 * time.Minute

	SmallSegments = "mappedFileSizeCommitLog=4194304"
)

var lastName atomic.Int64

// Unique makes a name that no other test uses.
func Unique(kind string) string { return fmt.Sprintf("%s-%d-%d", kind, os.Getpid(), lastName.Add(1)) }

// Must unwraps a result, as in Must(conn.MaxOffset(queue))(t).
func Must[T any](value T, err error) func(require.TestingT) T {
	return func(t require.TestingT) T {
		if test, ok := t.(*testing.T); ok {
			test.Helper()
		}
		require.NoError(t, err)
		return value
	}
}

// Eventually waits until check finds no fault.
func Eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, Timeout, PollEvery)
}

func Dial(t *testing.T, address string) *rmqclient.Conn {
	t.Helper()
	conn := Must(rmqclient.Dial(address))(t)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// NewTopic creates a topic and waits for its route.
func NewTopic(t *testing.T, server *process.Server, queues int) string {
	t.Helper()
	topic := Unique("topic")
	require.NoError(t, Dial(t, server.Broker).CreateTopic(topic, queues))
	AwaitRoute(t, server, topic, queues)
	return topic
}

// NewQueue is the only queue of a new topic.
func NewQueue(t *testing.T, server *process.Server) rmqclient.Queue {
	t.Helper()
	return rmqclient.Queue{Topic: NewTopic(t, server, 1)}
}

func NewGroup(t *testing.T, broker *rmqclient.Conn) rmqclient.Group {
	t.Helper()
	group := rmqclient.Group{Name: Unique("group"), ConsumeEnable: true, RetryQueues: 1, RetryMaxTimes: 7}
	require.NoError(t, broker.PutGroup(group))
	return group
}

// RetryQueue makes a group's retry topic, as its first member's heartbeat would. An official
// consumer that does not find the topic when it starts looks again only after 30 s.
func RetryQueue(t *testing.T, server *process.Server, group string) rmqclient.Queue {
	t.Helper()
	queue := rmqclient.Queue{Topic: "%RETRY%" + group}
	require.NoError(t, Dial(t, server.Broker).CreateTopic(queue.Topic, 1))
	AwaitRoute(t, server, queue.Topic, 1)
	return queue
}

func DeadLetterQueue(group string) rmqclient.Queue { return rmqclient.Queue{Topic: "%DLQ%" + group} }

// AwaitBodies waits until a queue holds these bodies, in this order, and no others.
func AwaitBodies(t *testing.T, broker *rmqclient.Conn, queue rmqclient.Queue, bodies ...string) (records []rmqclient.Record) {
	t.Helper()
	Eventually(t, func(t *assert.CollectT) {
		records = Must(broker.ReadAll(queue))(t)
		assert.Equal(t, bodies, BodiesOf(records))
	})
	return records
}

func AwaitRoute(t *testing.T, server *process.Server, topic string, queues int) {
	t.Helper()
	nameServer := Dial(t, server.NameServer)
	Eventually(t, func(t *assert.CollectT) {
		route := Must(nameServer.Route(topic))(t)
		require.Len(t, route.Queues, 1)
		require.Len(t, route.Brokers, 1)
		assert.Equal(t, queues, route.Queues[0].Read)
		assert.Equal(t, queues, route.Queues[0].Write)
		assert.Equal(t, map[int]string{0: server.Broker}, route.Brokers[0].Addresses)
	})
}

func AwaitNoRoute(t *testing.T, server *process.Server, topic string) {
	t.Helper()
	nameServer := Dial(t, server.NameServer)
	Eventually(t, func(t *assert.CollectT) {
		_, err := nameServer.Route(topic)
		RequireRefused(t, err, rmqclient.NoSuchTopic)
	})
}

func RequireRefused(t require.TestingT, err error, code int) {
	if test, ok := t.(*testing.T); ok {
		test.Helper()
	}
	require.True(t, rmqclient.Refused(err, code), "want a refusal with code %d, got: %v", code, err)
}

// Put sends bodies to a queue, waits until they can be read, and returns the last one's offset.
func Put(t *testing.T, broker *rmqclient.Conn, queue rmqclient.Queue, bodies ...string) (offset int64) {
	t.Helper()
	for _, body := range bodies {
		offset = Must(broker.Send(queue, rmqclient.Message{Body: []byte(body)}))(t).Offset
	}
	Must(broker.AwaitMaxOffset(queue, offset+1, Timeout))(t)
	return offset
}

func Numbered(prefix string, count int) []string {
	bodies := make([]string, count)
	for i := range bodies {
		bodies[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return bodies
}

func BodiesOf(records []rmqclient.Record) (bodies []string) {
	for _, record := range records {
		bodies = append(bodies, string(record.Body))
	}
	return bodies
}

func BodyOf(n int) string { return fmt.Sprintf("message-%d", n) }

var ErrMissing = errors.New("is missing")
