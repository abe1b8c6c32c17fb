package actors_test

import (
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs"
)

func liveHeapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkAMillionTimers stores timers of 100 bytes on a real folder, due in no
// order over a day, and then moves the clock past them all.
func BenchmarkAMillionTimers(b *testing.B) {
	const timers, perSend = 1_000_000, 1000
	for b.Loop() {
		folder, err := storage.Claim(vfs.OS{}, b.TempDir())
		require.NoError(b, err)
		system, wall := actors.NewSystem(), new(clock)
		broker, err := actors.StartBroker(b.Context(), system, actors.BrokerConfig{Folder: folder, Now: wall.now, Log: slog.New(slog.DiscardHandler),
			Settings: actors.BrokerSettings{ClusterName: "DefaultCluster", Name: "broker-a", Advertise: netip.MustParseAddr("127.0.0.1"),
				Permission: messages.PermRead | messages.PermWrite, FlushInterval: 500 * time.Millisecond, SegmentBytes: 1 << 30,
				MaxMessageBytes: 4 << 20, Retention: 72 * time.Hour, DiskMaxUsedPercent: 95, CleanInterval: 10 * time.Second,
				TimerMaxDelay: 366 * wholeDay, TransactionCheckInterval: 30 * time.Second, KeyIndex: true}})
		require.NoError(b, err)
		_, err = kit.Call[*messages.Done](b.Context(), system, broker.PID, newTopic(topic, 1))
		require.NoError(b, err)
		pending := func() int64 {
			list, err := kit.Call[*messages.Timers](b.Context(), system, broker.PID, &messages.GetTimers{})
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
			_, err := kit.Call[*messages.Sent](b.Context(), system, broker.PID, send)
			require.NoError(b, err)
		}
		require.EqualValues(b, timers, pending())
		b.ReportMetric(time.Since(began).Seconds(), "s-to-store")
		b.ReportMetric(liveHeapMiB()-idleMiB, "extra-MiB")

		wall.jump(2 * wholeDay)
		began = time.Now()
		require.Eventually(b, func() bool { return pending() == 0 }, 10*time.Minute, 20*time.Millisecond)
		b.ReportMetric(time.Since(began).Seconds(), "s-to-deliver")
		queue, err := kit.Call[*messages.QueueState](b.Context(), system, broker.PID, &messages.GetQueue{Topic: topic})
		require.NoError(b, err)
		require.EqualValues(b, timers, queue.MaxOffset)
		require.NoError(b, broker.Stop(b.Context()))
		system.Shutdown()
	}
}
