package registry

import (
	"fmt"
	"log/slog"
	goruntime "runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

const (
	scaleBrokers = 500
	scaleTopics  = 50_000
)

// scaleRegistration gives a broker the topics that are spread over it, and one that all have.
func scaleRegistration(broker, spread int) *messages.Register {
	msg := &messages.Register{Scope: messages.Register_ALL, Version: new(messages.DataVersion), LeaseMs: 3_600_000,
		Node:   &messages.BrokerNode{Cluster: "c", Name: fmt.Sprint("broker-", broker), Address: fmt.Sprint("host-", broker, ":10911"), Term: 1},
		Topics: []*messages.Topic{catalog.NewTopic("everywhere", 8, catalog.ReadWrite)}}
	for topic := range scaleTopics {
		if (topic+broker)%scaleBrokers < spread {
			msg.Topics = append(msg.Topics, catalog.NewTopic(fmt.Sprint("topic-", topic), 8, catalog.ReadWrite))
		}
	}
	return msg
}

func heapBytes() float64 {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkRegistry asks the actor, with each topic spread over some number of the brokers.
func BenchmarkRegistry(b *testing.B) {
	for _, spread := range []int{4, 50} {
		b.Run(fmt.Sprint("spread=", spread), func(b *testing.B) { benchmarkRegistry(b, spread) })
	}
}

func benchmarkRegistry(b *testing.B, spread int) {
	system := actorkit.NewSystem(runtime.Real())
	props, err := Props(Config{FS: memfs.New(), ValuesPath: valuesPath, Log: slog.New(slog.DiscardHandler)})
	require.NoError(b, err)
	pid := system.Root.Spawn(props)
	defer func() { require.NoError(b, actorkit.Stop(b.Context(), system, pid)) }()
	ask := func(b *testing.B, request proto.Message) {
		answer, err := rpc.Call[proto.Message](b.Context(), system, pid, request)
		if registered, _ := answer.(*messages.Registered); err != nil || registered.GetOutOfDate() {
			b.Fatal(answer, err)
		}
	}
	empty := heapBytes()
	for broker := range scaleBrokers {
		ask(b, scaleRegistration(broker, spread))
	}
	held := heapBytes() - empty

	all := scaleRegistration(0, spread)
	leave := &messages.Unregister{Node: all.Node}
	timeAfter := func(before, timed proto.Message) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				ask(b, before)
				b.StartTimer()
				ask(b, timed)
			}
		}
	}
	b.Run("leave", timeAfter(all, leave))
	b.Run("register", timeAfter(leave, all))
	b.Run("change", func(b *testing.B) {
		for queues := int32(0); b.Loop(); queues++ {
			ask(b, &messages.Register{Node: all.Node, Scope: messages.Register_CHANGES, Base: all.Version, Version: all.Version,
				Topics: []*messages.Topic{catalog.NewTopic("topic-0", 1+queues%8, catalog.ReadWrite)}})
		}
	})
	for _, one := range []struct {
		name    string
		request proto.Message
	}{
		{"renew", &messages.Register{Node: all.Node, Version: all.Version}},
		{"route", &messages.GetRoute{Topic: "topic-7"}},
		{"widest-route", &messages.GetRoute{Topic: "everywhere"}},
		{"topic-list", &messages.ListTopicNames{Cluster: "c"}},
	} {
		b.Run(one.name, func(b *testing.B) {
			for b.Loop() {
				ask(b, one.request)
			}
			b.ReportMetric(held/(1<<20), "MiB-held")
		})
	}
}
