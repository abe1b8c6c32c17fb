package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

func TestEverythingComesBackFromTheLog(t *testing.T) {
	parallel(t)
	type loss func(*testing.T, *process.Server)
	for name, losses := range map[string][]loss{
		"config emptied":                {emptyConfigFiles},
		"queues and checkpoint deleted": {deleteQueuesAndCheckpoint},
		"both":                          {emptyConfigFiles, deleteQueuesAndCheckpoint},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startTroupe(t)
			queue, broker := lean.Queue{Topic: newTopic(t, server, 3), ID: 2}, dial(t, server.Broker)
			group, bodies := newGroup(t, broker), numbered("kept", 40)
			put(t, broker, queue, bodies...)
			require.NoError(t, broker.CommitOffset(group.Name, queue, 17))

			require.NoError(t, server.Stop())
			for _, lose := range losses {
				lose(t, server)
			}
			require.NoError(t, server.Start())

			broker = dial(t, server.Broker)
			awaitRoute(t, server, queue.Topic, 3)
			assert.Equal(t, group, must(broker.Groups())(t)[group.Name])
			assert.EqualValues(t, 17, must(broker.GroupOffset(group.Name, queue))(t))
			assert.Equal(t, bodies, bodiesOf(must(broker.ReadAll(queue))(t)))
			assert.EqualValues(t, 40, put(t, broker, queue, "next"))
		})
	}
}

// startWithDamage returns a server whose queue held "before", a message in which a byte of
// the given text was flipped on disk, and "after". The text is "damaged-body" or "damaged-tag".
func startWithDamage(t *testing.T, text string, whileStopped ...func(*testing.T, *process.Server)) (*process.Server, lean.Queue) {
	t.Helper()
	server := startTroupe(t, smallSegments)
	queue, broker := newQueue(t, server), dial(t, server.Broker)
	put(t, broker, queue, "before")
	must(broker.Send(queue, lean.Message{Tag: "damaged-tag", Body: []byte("damaged-body")}))(t)
	put(t, broker, queue, "after")
	require.NoError(t, server.Stop())

	segment := segments(t, server)[0]
	log := must(os.ReadFile(segment))(t)
	require.Equal(t, 1, bytes.Count(log, []byte(text)))
	log[bytes.Index(log, []byte(text))+3] ^= 0x10
	require.NoError(t, os.WriteFile(segment, log, 0o644))
	for _, change := range whileStopped {
		change(t, server)
	}
	require.NoError(t, server.Start())
	return server, queue
}

func TestFlippedByteCostsOneMessage(t *testing.T) {
	parallel(t)
	assertOneLost := func(t *testing.T, server *process.Server, queue lean.Queue) {
		broker := dial(t, server.Broker)
		records := must(broker.ReadAll(queue))(t)
		require.Equal(t, []string{"before", "after"}, bodiesOf(records))
		assert.EqualValues(t, 2, records[1].Offset)
		assert.EqualValues(t, 3, put(t, broker, queue, "next"))
	}
	for _, text := range []string{"damaged-body", "damaged-tag"} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			server, queue := startWithDamage(t, text)
			assertOneLost(t, server, queue)
		})
		t.Run(text+" with queues rebuilt", func(t *testing.T) {
			t.Parallel()
			server, queue := startWithDamage(t, text, deleteQueuesAndCheckpoint)
			assertOneLost(t, server, queue)
		})
	}
}

func TestLargestMessageFitsTheSmallestSegments(t *testing.T) {
	parallel(t)
	server := startTroupe(t, smallSegments)
	queue, broker := newQueue(t, server), dial(t, server.Broker)
	largest := make([]byte, 4<<20)
	must(rand.Read(largest))(t)
	bodies := []string{"small", string(largest), string(largest), "small again"}
	put(t, broker, queue, bodies...)
	_, err := broker.Send(queue, lean.Message{Body: append(largest, 0)})
	const illegalMessage = 13
	requireRefused(t, err, illegalMessage)

	assertIntact := func(broker *lean.Conn) {
		// Unlike Equal, this does not print megabytes when it fails.
		assert.True(t, assert.ObjectsAreEqual(bodies, bodiesOf(must(broker.ReadAll(queue))(t))), "the bodies differ")
	}
	assertIntact(broker)
	server.Kill()
	require.NoError(t, server.Start())
	assertIntact(dial(t, server.Broker))
}

func TestRetentionOnAQuietBrokerKeepsAllButTheMessages(t *testing.T) {
	parallel(t)
	hours := make([]string, 24)
	for hour := range hours {
		hours[hour] = fmt.Sprintf("%02d", hour)
	}
	// The log is written under the default retention, so all the deleting is done with no traffic.
	server := startTroupe(t, smallSegments)
	old, busy, broker := newQueue(t, server), newQueue(t, server), dial(t, server.Broker)
	group := newGroup(t, broker)
	put(t, broker, old, "a", "b", "c")
	require.NoError(t, broker.CommitOffset(group.Name, old, 2))
	const fillers = 14
	for range fillers {
		put(t, broker, busy, strings.Repeat("x", 1<<20))
	}
	require.NoError(t, server.Stop())
	written := segments(t, server)
	require.Greater(t, len(written), 2)

	server = newTroupe(t, server.Dir, smallSegments,
		"fileReservedTime=0", "deleteWhen="+strings.Join(hours, ";"), "cleanResourceInterval=200")
	require.NoError(t, server.Start())
	eventually(t, func(t *assert.CollectT) {
		assert.NoFileExists(t, written[0])
		assert.NoFileExists(t, written[1])
	})

	assertKept := func() {
		broker = dial(t, server.Broker)
		awaitRoute(t, server, old.Topic, 1)
		assert.Equal(t, group, must(broker.Groups())(t)[group.Name])
		assert.EqualValues(t, 2, must(broker.GroupOffset(group.Name, old))(t))
		assert.EqualValues(t, fillers, must(broker.MaxOffset(busy))(t))
		eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, lean.Pulled{Code: lean.OffsetMoved, Next: 3, Min: 3, Max: 3}, must(broker.Pull(old, 0))(t))
			assert.Positive(t, must(broker.MinOffset(busy))(t))
		})
	}
	assertKept()
	server.Kill()
	require.NoError(t, server.Start())
	assertKept()

	require.NoError(t, server.Stop())
	emptyConfigFiles(t, server)
	deleteQueuesAndCheckpoint(t, server)
	require.NoError(t, server.Start())
	assertKept()
	assert.EqualValues(t, 3, put(t, broker, old, "d"))
}
