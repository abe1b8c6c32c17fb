package consumequeue

import (
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// writtenQueues has one unsynced file for each queue, and calls onSync for each sync of one.
func writtenQueues(t *testing.T, queues int32, onSync func() error) *Files {
	disk := memfs.New()
	files := NewFiles(disk, "/queues")
	for queue := range queues {
		require.NoError(t, files.write(messages.QueueID{Generation: 1, Queue: queue}, 0, make([]byte, EntryBytes)))
	}
	disk.SetHook(func(op memfs.Op, _ string) error {
		if op != memfs.Sync {
			return nil
		}
		return onSync()
	})
	return files
}

func TestTheFilesOfManyQueuesAreSyncedSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queues = 10 * filesPerSyncer
		var syncs atomic.Int32
		files := writtenQueues(t, queues, func() error {
			syncs.Add(1)
			time.Sleep(time.Second)
			return nil
		})
		began := time.Now()
		require.NoError(t, files.Sync())
		require.EqualValues(t, queues, syncs.Load())
		require.LessOrEqual(t, time.Since(began), filesPerSyncer*time.Second)
	})
}

func TestOneFailedSyncAmongManyLeavesAllForTheNextCheckpoint(t *testing.T) {
	const queues = 3 * filesPerSyncer
	var syncs atomic.Int32
	files := writtenQueues(t, queues, func() error {
		if syncs.Add(1) == queues/2 {
			return syscall.EIO
		}
		return nil
	})
	require.ErrorIs(t, files.Sync(), syscall.EIO)
	require.Len(t, files.unsynced, queues)
}

func TestAPanicInASyncReachesTheCaller(t *testing.T) {
	files := writtenQueues(t, 1, func() error { panic("a broken disk") })
	require.PanicsWithValue(t, "a broken disk", func() { _ = files.Sync() })
}
