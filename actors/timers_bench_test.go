package actors_test

import (
	"log/slog"
	"math/rand/v2"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/vfs"
)

func liveHeapMiB() float64 {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkAMillionTimers stores timers of 100 bytes on a real folder, due in no
// order over a day, and then moves the clock past them all.
func BenchmarkAMillionTimers(b *testing.B) {
	const timers, perSend = 1_000_000, 1000
	for b.Loop() {
		settings, _, err := config.Load(config.Sources{DataDir: b.TempDir(), Set: []string{"flushDiskType=ASYNC_FLUSH", "diskMaxUsedSpaceRatio=95"}})
		require.NoError(b, err)
		rt, wall := runtime.Real(), new(clock)
		rt.Clock = wall
		n, err := node.Start(b.Context(), settings, node.Env{Runtime: rt, Disk: vfs.OS{}, Network: noNetwork{}, Log: slog.New(slog.DiscardHandler)})
		require.NoError(b, err)
		system, broker := n.System, n.Broker
		_, err = rpc.Call[*messages.Done](b.Context(), system, broker.PID, newTopic(topic, 1))
		require.NoError(b, err)
		pending := func() int64 {
			list, err := rpc.Call[*messages.Timers](b.Context(), system, broker.PID, &messages.GetTimers{})
			require.NoError(b, err)
			return list.Pending
		}

		idleMiB, began, rng, body := liveHeapMiB(), time.Now(), rand.New(rand.NewPCG(1, 0)), strings.Repeat("x", 100)
		for range timers / perSend {
			send := new(messages.Send)
			for range perSend {
				record := markedSend(body, delayOf(time.Hour+time.Duration(rng.Int64N(int64(wholeDay))))).Records
				send.Records, send.Batches = append(send.Records, record...), append(send.Batches, 1)
			}
			_, err := rpc.Call[*messages.Sent](b.Context(), system, broker.PID, send)
			require.NoError(b, err)
		}
		require.EqualValues(b, timers, pending())
		b.ReportMetric(time.Since(began).Seconds(), "s-to-store")
		b.ReportMetric(liveHeapMiB()-idleMiB, "extra-MiB")

		wall.jump(2 * wholeDay)
		began = time.Now()
		require.Eventually(b, func() bool { return pending() == 0 }, 10*time.Minute, 20*time.Millisecond)
		b.ReportMetric(time.Since(began).Seconds(), "s-to-deliver")
		queue, err := rpc.Call[*messages.QueueState](b.Context(), system, broker.PID, &messages.GetQueue{Topic: topic})
		require.NoError(b, err)
		require.EqualValues(b, timers, queue.MaxOffset)
		require.NoError(b, n.Close())
	}
}
