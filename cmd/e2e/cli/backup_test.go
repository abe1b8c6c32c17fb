package cli

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestABackupOfADamagedLogSaysWhatItLacks(t *testing.T) {
	Parallel(t)
	server, queue := StartWithDamage(t, "damaged-body")
	dir := filepath.Join(t.TempDir(), "today")
	backup := NewCommand(t, server.NameServer, "backup", dir)
	assert.EqualError(t, backup.Run(), "exit status 2")
	assert.Contains(t, backup.ErrorOutput(t), "lost: topic "+queue.Topic+", queue 0: offset 1")
	assert.DirExists(t, dir)
}

func TestABrokerStartsFromABackupTakenUnderLoad(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, SmallSegments, "maxMessageSize=12000000")
	queue, busy, broker := NewQueue(t, server), NewQueue(t, server), Dial(t, server.Broker)
	bodies := []string{"first", strings.Repeat("larger than one answer", 450_000), "last"}
	Put(t, broker, queue, bodies...)

	var acknowledged atomic.Int64
	var done atomic.Bool
	var sending sync.WaitGroup
	sending.Go(func() {
		for !done.Load() {
			if _, err := broker.Send(busy, rmqclient.Message{Body: []byte("busy")}); assert.NoError(t, err) {
				acknowledged.Add(1)
			}
		}
	})
	Eventually(t, func(c *assert.CollectT) { assert.Positive(c, acknowledged.Load()) })
	before, restored := acknowledged.Load(), NewTroupe(t, filepath.Join(t.TempDir(), "backups", "today"))
	backup := NewCommand(t, server.NameServer, "backup", restored.Dir)
	err := backup.Run()
	done.Store(true)
	sending.Wait()
	require.NoError(t, err, backup.ErrorOutput(t))
	assert.Contains(t, backup.Lines(t)[0], "of broker-a to "+restored.Dir)
	assert.Contains(t, NewCommand(t, server.NameServer, "backup", restored.Dir).Fails(t), "a new folder")
	assert.Len(t, Must(filepath.Glob(filepath.Dir(restored.Dir)+"/*"))(t), 1)

	OfflineCommand(t, "store", "verify", restored.Dir).Succeeds(t)
	require.NoError(t, restored.Start())
	copied := Dial(t, restored.Broker)
	AwaitBodies(t, copied, queue, bodies...)
	assert.GreaterOrEqual(t, Must(copied.MaxOffset(busy))(t), before)
	later := Put(t, Dial(t, server.Broker), queue, "after the backup")
	assert.Greater(t, Put(t, copied, queue, "next"), later)
}

func TestAFolderThatIsPutBackByHandGivesOutNoOffsetAgain(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	queue, saved := NewQueue(t, server), filepath.Join(t.TempDir(), "saved")
	Put(t, Dial(t, server.Broker), queue, "saved")
	require.NoError(t, server.Stop())
	require.NoError(t, os.CopyFS(saved, os.DirFS(server.Dir)))
	require.NoError(t, server.Start())
	last := Put(t, Dial(t, server.Broker), queue, "given up")
	require.EqualValues(t, 1, last, "the folder itself is no copy")

	for range 2 {
		require.NoError(t, server.Stop())
		require.NoError(t, os.RemoveAll(server.Dir))
		require.NoError(t, os.CopyFS(server.Dir, os.DirFS(saved)))
		require.NoError(t, server.Start())
		broker := Dial(t, server.Broker)
		next := Put(t, broker, queue, "new")
		if runtime.GOOS == "linux" { // elsewhere a copy cannot be told
			require.Greater(t, next, last)
		}
		assert.Equal(t, []string{"saved", "new"}, BodiesOf(Must(broker.ReadAll(queue))(t)))
		last = next
	}
}
