//go:build unix

package client_test

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/link"
	"github.com/troupemq/troupe/storage/dedup"
)

// BenchmarkDeduplication sends requests such as a busy SDK makes to a broker whose window is full, in rounds
// with marks and without. It reports this process's CPU time for a message, and the median ratio of two rounds.
func BenchmarkDeduplication(b *testing.B) {
	const roundMessages = 10_000
	node, err := cluster.Start(b.Context(), cluster.Config{Dir: b.TempDir(), FreePorts: true, Log: slog.Default(), Set: []string{"flushDiskType=ASYNC_FLUSH"}})
	require.NoError(b, err)
	defer func() { require.NoError(b, node.Close()) }()
	system := actorkit.NewSystem(runtime.Real())
	defer system.Shutdown()
	hub := link.NewHub(system, slog.Default())
	defer hub.Close()
	broker := hub.PID(node.Broker(), link.BrokerTarget)
	_, err = rpc.Call[*messages.Done](b.Context(), system, broker, &messages.PutTopic{Topic: &messages.Topic{Name: topic, ReadQueues: 16, WriteQueues: 16, Perm: 6}})
	require.NoError(b, err)

	round := func(count, bodyBytes int, mark messages.SendMark) time.Duration {
		const senders = 4
		began := cpuTime()
		var running sync.WaitGroup
		for range senders {
			running.Go(func() {
				fields, send := messages.Fields{Topic: topic, Body: make([]byte, bodyBytes), Mark: mark}, new(messages.Send)
				for left := count / senders; left > 0; left-- {
					fields.QueueID, fields.Properties = int32(left%16), fields.Properties[:0].Append(messages.PropertyUniqueID, messages.NewUniqueID())
					send.Records, send.Batches = messages.AppendRecord(send.Records, &fields), append(send.Batches, 1)
					if len(send.Records) >= core.PortionBytes-2*bodyBytes-200 || left == 1 {
						sent, err := rpc.Call[*messages.Sent](b.Context(), system, broker, send)
						assert.NoError(b, err)
						assert.Empty(b, sent.GetRefusals())
						send.Records, send.Batches = send.Records[:0], send.Batches[:0]
					}
				}
			})
		}
		running.Wait()
		return cpuTime() - began
	}
	round(dedup.MaxMessages*11/10, 1, messages.UniqueIDMark)

	for _, bodyBytes := range []int{1024, 100} {
		b.Run(fmt.Sprint(bodyBytes, " bytes"), func(b *testing.B) {
			var ratios []float64
			var without []time.Duration
			for b.Loop() {
				var took [2]time.Duration
				for turn := range 2 {
					which := (turn + len(ratios)) % 2 // each goes first as often
					took[which] = round(roundMessages, bodyBytes, [2]messages.SendMark{0, messages.UniqueIDMark}[which])
				}
				ratios, without = append(ratios, float64(took[1])/float64(took[0])), append(without, took[0])
			}
			slices.Sort(ratios)
			slices.Sort(without)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(without[len(without)/2])/roundMessages, "cpu-ns/message")
			b.ReportMetric(ratios[len(ratios)/2], "with/without")
		})
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
