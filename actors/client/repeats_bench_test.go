//go:build unix

package client_test

import (
	"fmt"
	"log/slog"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/link"
	"github.com/troupemq/troupe/storage/dedup"
)

// BenchmarkDeduplication has the SDK send to a broker whose window is full, in rounds with deduplication and
// without. It reports the CPU time of both ends for a message without it, and the median ratio of two rounds.
// It then measures how long the first send after a start waits for the window, at the most.
func BenchmarkDeduplication(b *testing.B) {
	const roundMessages = 10_000
	const without, with = "%DLQ%orders", "paid-orders" // a dead-letter topic is never deduplicated
	config := cluster.Config{Dir: b.TempDir(), FreePorts: true, Log: slog.Default(), Set: []string{"flushDiskType=ASYNC_FLUSH"}}
	s := startBenchNode(b, config, without, with)
	s.send(b, with, dedup.MaxMessages*11/10, 1)
	s.send(b, without, roundMessages, 1)

	for _, bodyBytes := range []int{1024, 100} {
		b.Run(fmt.Sprint(bodyBytes, " bytes"), func(b *testing.B) {
			var ratios []float64
			var plain []time.Duration
			for order := []string{without, with}; b.Loop(); slices.Reverse(order) {
				took := map[string]time.Duration{}
				for _, topic := range order {
					began := cpuTime()
					s.send(b, topic, roundMessages, bodyBytes)
					took[topic] = cpuTime() - began
				}
				ratios, plain = append(ratios, float64(took[with])/float64(took[without])), append(plain, took[without])
			}
			slices.Sort(ratios)
			slices.Sort(plain)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(plain[len(plain)/2])/roundMessages, "cpu-ns/message")
			b.ReportMetric(ratios[len(ratios)/2], "with/without")
		})
	}

	s.send(b, with, dedup.MaxMessages, 100) // as many as a start ever reads
	s.close(b)
	b.Run("first send after a start", func(b *testing.B) {
		s := startBenchNode(b, config)
		defer s.close(b)
		began := time.Now()
		s.send(b, with, 1, 100)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(time.Since(began).Seconds(), "s")
	})
}

type benchNode struct {
	node *cluster.Node
	mq   *client.Client
}

func startBenchNode(b *testing.B, config cluster.Config, topics ...string) benchNode {
	node, err := cluster.Start(b.Context(), config)
	require.NoError(b, err)
	system := actorkit.NewSystem(runtime.Real())
	defer system.Shutdown()
	hub := link.NewHub(system, slog.Default())
	defer hub.Close()
	for _, name := range topics {
		put := &messages.PutTopic{Topic: &messages.Topic{Name: name, ReadQueues: 16, WriteQueues: 16, Perm: 6}}
		_, err := rpc.Call[*messages.Done](b.Context(), system, hub.PID(node.Broker(), link.BrokerTarget), put)
		require.NoError(b, err)
	}
	mq, err := client.Dial(b.Context(), node.NameServer(), client.WithSendTimeout(patience))
	require.NoError(b, err)
	return benchNode{node, mq}
}

// send keeps up to 8,192 messages in flight.
func (s benchNode) send(b *testing.B, topic string, count, bodyBytes int) {
	message, inFlight := client.Message{Topic: topic, Body: make([]byte, bodyBytes)}, make([]*client.Pending, 8192)
	for i := range count + len(inFlight) {
		place := &inFlight[i%len(inFlight)]
		if *place != nil {
			if _, err := (*place).Result(); err != nil {
				b.Fatal(err)
			}
		}
		*place = nil
		if i < count {
			*place = s.mq.SendAsync(b.Context(), message)
		}
	}
}

func (s benchNode) close(b *testing.B) {
	require.NoError(b, s.mq.Close())
	require.NoError(b, s.node.Close())
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
