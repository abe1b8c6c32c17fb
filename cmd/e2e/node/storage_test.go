package node

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestEverythingComesBackFromTheLog(t *testing.T) {
	Parallel(t)
	type loss func(*testing.T, *process.Server)
	for name, losses := range map[string][]loss{
		"config emptied":                {emptyConfigFiles},
		"queues and checkpoint deleted": {DeleteQueuesAndCheckpoint},
		"both":                          {emptyConfigFiles, DeleteQueuesAndCheckpoint},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := StartTroupe(t)
			queue, broker := rmqclient.Queue{Topic: NewTopic(t, server, 3), ID: 2}, Dial(t, server.Broker)
			group, bodies := NewGroup(t, broker), Numbered("kept", 40)
			Put(t, broker, queue, bodies...)
			require.NoError(t, broker.CommitOffset(group.Name, queue, 17))

			require.NoError(t, server.Stop())
			for _, lose := range losses {
				lose(t, server)
			}
			require.NoError(t, server.Start())

			broker = Dial(t, server.Broker)
			AwaitRoute(t, server, queue.Topic, 3)
			assert.Equal(t, group, Must(broker.Groups())(t)[group.Name])
			assert.EqualValues(t, 17, Must(broker.GroupOffset(group.Name, queue))(t))
			assert.Equal(t, bodies, BodiesOf(Must(broker.ReadAll(queue))(t)))
			assert.EqualValues(t, 40, Put(t, broker, queue, "next"))
		})
	}
}

func TestFlippedByteCostsOneMessage(t *testing.T) {
	Parallel(t)
	assertOneLost := func(t *testing.T, server *process.Server, queue rmqclient.Queue) {
		broker := Dial(t, server.Broker)
		records := Must(broker.ReadAll(queue))(t)
		require.Equal(t, []string{"before", "after"}, BodiesOf(records))
		assert.EqualValues(t, 2, records[1].Offset)
		assert.EqualValues(t, 3, Put(t, broker, queue, "next"))
	}
	for _, text := range []string{"damaged-body", "damaged-tag"} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			server, queue := StartWithDamage(t, text)
			assertOneLost(t, server, queue)
		})
		t.Run(text+" with queues rebuilt", func(t *testing.T) {
			t.Parallel()
			server, queue := StartWithDamage(t, text, DeleteQueuesAndCheckpoint)
			assertOneLost(t, server, queue)
		})
	}
}

func TestLargestMessageFitsTheSmallestSegments(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, SmallSegments)
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	largest := make([]byte, 4<<20)
	Must(rand.Read(largest))(t)
	bodies := []string{"small", string(largest), string(largest), "small again"}
	Put(t, broker, queue, bodies...)
	_, err := broker.Send(queue, rmqclient.Message{Body: append(largest, 0)})
	const illegalMessage = 13
	RequireRefused(t, err, illegalMessage)

	assertIntact := func(broker *rmqclient.Conn) {
		// Unlike Equal, this does not print megabytes when it fails.
		assert.True(t, assert.ObjectsAreEqual(bodies, BodiesOf(Must(broker.ReadAll(queue))(t))), "the bodies differ")
	}
	assertIntact(broker)
	server.Kill()
	require.NoError(t, server.Start())
	assertIntact(Dial(t, server.Broker))
}

func TestRetentionOnAQuietBrokerKeepsAllButTheMessages(t *testing.T) {
	Parallel(t)
	hours := make([]string, 24)
	for hour := range hours {
		hours[hour] = fmt.Sprintf("%02d", hour)
	}
	// The log is written under the default retention, so all the deleting is done with no traffic.
	server := StartTroupe(t, SmallSegments)
	old, busy, broker := NewQueue(t, server), NewQueue(t, server), Dial(t, server.Broker)
	group := NewGroup(t, broker)
	Put(t, broker, old, "a", "b", "c")
	require.NoError(t, broker.CommitOffset(group.Name, old, 2))
	const fillers = 14
	for range fillers {
		Put(t, broker, busy, strings.Repeat("x", 1<<20))
	}
	require.NoError(t, server.Stop())
	written := Segments(t, server)
	require.Greater(t, len(written), 2)

	server = NewTroupe(t, server.Dir, SmallSegments,
		"fileReservedTime=0", "deleteWhen="+strings.Join(hours, ";"), "cleanResourceInterval=200")
	require.NoError(t, server.Start())
	Eventually(t, func(t *assert.CollectT) {
		assert.NoFileExists(t, written[0])
		assert.NoFileExists(t, written[1])
	})

	assertKept := func() {
		broker = Dial(t, server.Broker)
		AwaitRoute(t, server, old.Topic, 1)
		assert.Equal(t, group, Must(broker.Groups())(t)[group.Name])
		assert.EqualValues(t, 2, Must(broker.GroupOffset(group.Name, old))(t))
		assert.EqualValues(t, fillers, Must(broker.MaxOffset(busy))(t))
		Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, rmqclient.Pulled{Code: rmqclient.OffsetMoved, Next: 3, Min: 3, Max: 3}, Must(broker.Pull(old, 0))(t))
			assert.Positive(t, Must(broker.MinOffset(busy))(t))
		})
	}
	assertKept()
	server.Kill()
	require.NoError(t, server.Start())
	assertKept()

	require.NoError(t, server.Stop())
	emptyConfigFiles(t, server)
	DeleteQueuesAndCheckpoint(t, server)
	require.NoError(t, server.Start())
	assertKept()
	assert.EqualValues(t, 3, Put(t, broker, old, "d"))
}

func emptyConfigFiles(t *testing.T, server *process.Server) {
	t.Helper()
	files := Must(filepath.Glob(filepath.Join(server.Dir, "config", "*")))(t)
	require.NotEmpty(t, files)
	for _, file := range files {
		require.NoError(t, os.Truncate(file, 0))
	}
}
