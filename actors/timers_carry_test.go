package actors_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func TestTimersAreDeliveredWhileRetentionWaitsForTheDiskToReadOthers(t *testing.T) {
	run(t, func(r *testNode) {
		const timers = 100
		record := markedSend("far", delayOf(10*wholeDay)).Records
		r.begin(&messages.Send{Records: slices.Repeat(record, timers), Batches: slices.Repeat([]uint32{1}, timers)}).stored()
		first, err := r.disk.List("/data/commitlog")
		require.NoError(r, err)
		r.clock.jump(expiry)

		// Only retention reads the first segment once there is a second.
		var stalled atomic.Bool
		release := make(chan struct{})
		r.disk.SetHook(func(op memfs.Op, path string) error {
			if op == memfs.Read && path == "/data/commitlog/"+first[0].Name {
				stalled.Store(true)
				<-release
			}
			return nil
		})
		time.Sleep(rounds)
		require.True(r, stalled.Load())
		r.sendLater("near", time.Second)
		time.Sleep(2 * time.Second)
		delivered := r.queue().MaxOffset
		close(release)
		require.EqualValues(r, 1, delivered)

		time.Sleep(rounds)
		require.Contains(r, r.log.String(), "deleted expired segments")
		require.EqualValues(r, timers, r.timerList().Pending)
	}, func(r *testNode) { r.settings.KeyIndex = false })
}
