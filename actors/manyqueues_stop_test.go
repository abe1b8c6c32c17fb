package actors_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// wideTopicQueues is more queues than a stop writes files for.
const wideTopicQueues = 300

func wideTopic(number int) string { return fmt.Sprint("wide", number) }

func (r *testNode) sendToEachQueue(name, body string) {
	send := new(messages.Send)
	for queue := range int32(wideTopicQueues) {
		send.Records = messages.AppendRecord(send.Records, &messages.Fields{Topic: name, QueueID: queue, Body: []byte(body)})
		send.Batches = append(send.Batches, 1)
	}
	r.begin(send).stored()
}

func (r *testNode) requireInEachQueue(name string, bodies ...string) {
	r.Helper()
	for queue := range int32(wideTopicQueues) {
		pull := newPull(0, 0)
		pull.Topic, pull.Subscription.Topic, pull.QueueId = name, name, queue
		require.Equal(r, bodies, r.bodies(result[*messages.Pulled](r.begin(pull))))
	}
}

// onQueueFile counts one kind of operation on the queues' files. Each takes the given time.
func (r *testNode) onQueueFile(kind memfs.Op, takes time.Duration) *atomic.Int64 {
	count := new(atomic.Int64)
	r.disk.SetHook(func(op memfs.Op, path string) error {
		if op == kind && strings.Contains(path, "consumequeue") {
			count.Add(1)
			time.Sleep(takes)
		}
		return nil
	})
	return count
}

func TestNeitherAStopNorAStartWritesAFileForEachQueue(t *testing.T) {
	run(t, func(r *testNode) {
		name := wideTopic(0)
		r.putTopic(name, wideTopicQueues)
		writes := r.onQueueFile(memfs.Write, 0)
		for _, body := range []string{"a", "b"} {
			r.sendToEachQueue(name, body)
			r.restart()
		}
		r.restart()
		require.NoError(r, r.stop())
		require.Zero(r, writes.Load())
		verdict, err := inspect.Verify(r.Context(), r.disk, "/data")
		require.NoError(r, err)
		require.Empty(r, append(verdict.Damage, verdict.Notes...))

		r.losePower()
		writes = r.onQueueFile(memfs.Write, 0)
		time.Sleep(10 * time.Second)
		require.EqualValues(r, wideTopicQueues, writes.Load(), "the next regular checkpoint writes the files")
		r.losePower()
		r.requireInEachQueue(name, "a", "b")
		require.NotContains(r, r.log.String(), "rebuilding")
	})
}

func TestAStopCutsShortTheFilesOfACheckpointUnderWay(t *testing.T) {
	run(t, func(r *testNode) {
		const topics, queuesPerStep = 15, 4096
		for number := range topics {
			r.putTopic(wideTopic(number), wideTopicQueues)
			r.sendToEachQueue(wideTopic(number), "a")
		}
		syncs := r.onQueueFile(memfs.Sync, 100*time.Millisecond)
		for syncs.Load() == 0 {
			time.Sleep(time.Second)
		}
		require.NoError(r, r.stop())
		require.EqualValues(r, queuesPerStep, syncs.Load())
		r.losePower()
		r.requireInEachQueue(wideTopic(topics-1), "a")
		require.NotContains(r, r.log.String(), "rebuilding")
	})
}

func TestACheckpointGivesUpOnAQueueThatStallsAndTheNextOneSucceeds(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.onQueueFile(memfs.Write, 90*time.Second)
		time.Sleep(80 * time.Second)
		require.Contains(r, r.log.String(), "a consume queue has not answered")
		r.disk.SetHook(nil)
		time.Sleep(30 * time.Second)
		r.losePower()
		require.Equal(r, []string{"a"}, r.all())
		require.NotContains(r, r.log.String(), "rebuilding")
	})
}
