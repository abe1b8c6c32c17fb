package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/grpcload"
	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

const (
	connections = 4
	inFlight    = 64

	// maxSends ends a fast server's long turn early, which holds a turn's data to about 4 GB.
	maxSends = 3_000_000
	// A backlog is far larger than the processor's caches, and stays in the page cache.
	backlogSends = 300_000
)

// step loads a trial's server for a while, and checks the outcome.
type step func(ctx context.Context, t *trial, duration time.Duration) (sample, error)

// workload is one row of the comparison.
type workload struct {
	name, title string
	setup
	onFloor                bool // the floor can take it
	java                   bool // it needs the Java client
	lateness               bool // its latencies are how late messages return
	topics, queuesPerTopic int
	fill                   step   // if not nil, sends a backlog first
	warmup                 []step // which share the time of the warm-up
	run                    step
	lastCheck              func(context.Context, *trial) error // if not nil, follows the rounds
}

func (w workload) String() string { return w.name }

func (w workload) topic(index int) string { return fmt.Sprint(w.name, "-", index) }

func (w workload) rows() []table.Row[sample] {
	if w.lateness {
		return latenessRows
	}
	return rows
}

// bySetup groups the chosen workloads that can share servers, in the order of the list below.
func bySetup(chosen []workload) (heats [][]workload) {
	for _, w := range workloads {
		if !slices.ContainsFunc(chosen, func(c workload) bool { return c.name == w.name }) {
			continue
		}
		i := slices.IndexFunc(heats, func(heat []workload) bool { return heat[0].setup == w.setup })
		if i < 0 {
			i, heats = len(heats), append(heats, nil)
		}
		heats[i] = append(heats[i], w)
	}
	return heats
}

// In workloads, one that leaves its servers with lasting work is the last of its setup.
var workloads = []workload{
	{
		name: "send", title: "Send 1 KiB, ASYNC_FLUSH, 4 connections × 64 in flight, 16 queues", onFloor: true,
		topics: 1, queuesPerTopic: 16, warmup: []step{send(maxSends)}, run: send(maxSends),
	},
	{
		name: "sync", title: "Send 1 KiB, SYNC_FLUSH, 4 connections × 64 in flight, 16 queues", onFloor: true,
		setup:  setup{syncFlush: true},
		topics: 1, queuesPerTopic: 16, warmup: []step{send(maxSends)}, run: send(maxSends),
	},
	{
		name: "slow-sync", title: "Send 1 KiB, SYNC_FLUSH with 5 ms added to each fsync, 4 connections × 64 in flight, 16 queues", onFloor: true,
		setup:  setup{syncFlush: true, syncDelay: 5 * time.Millisecond},
		topics: 1, queuesPerTopic: 16, warmup: []step{send(maxSends)}, run: send(maxSends),
	},
	{
		name: "drain", title: "Drain a cached backlog, 32 a pull, 4 connections, 16 queues",
		topics: 1, queuesPerTopic: 16, fill: send(backlogSends), warmup: []step{drain}, run: drain,
	},
	{
		// One message at a time would take a JVM minutes to warm up, so bulk traffic comes first.
		name: "wake", title: "Send to a waiting consumer, one at a time, ASYNC_FLUSH",
		topics: 1, queuesPerTopic: 16, warmup: []step{send(maxSends), drain, wake}, run: wake,
	},
	{
		name: "java", title: "Send and consume 1 KiB with the Java client, 256 in flight, 16 queues", java: true,
		topics: 1, queuesPerTopic: 16, warmup: []step{sendAndConsume}, run: sendAndConsume,
	},
	{
		name: "queues", title: "Send 1 KiB, ASYNC_FLUSH, 4 connections × 64 in flight, 10,000 queues",
		topics: 100, queuesPerTopic: 100, fill: send(10_000), warmup: []step{send(maxSends)}, run: send(maxSends),
	},
	{
		name: "group", title: "Send 1 KiB to a group of three, 4 connections × 64 in flight, 16 queues",
		setup:  setup{voting: true},
		topics: 1, queuesPerTopic: 16, warmup: []step{send(maxSends / 3)}, run: send(maxSends / 3),
	},
	{
		name: "grpc-send", title: "gRPC: send 1 KiB, ASYNC_FLUSH, 4 connections × 64 in flight, 16 queues",
		setup:  setup{grpc: true},
		topics: 1, queuesPerTopic: 16, warmup: []step{grpcSend(maxGRPCSends)}, run: grpcSend(maxGRPCSends), lastCheck: checkAllReceived,
	},
	{
		name: "grpc-sync", title: "gRPC: send 1 KiB, SYNC_FLUSH, 4 connections × 64 in flight, 16 queues",
		setup:  setup{grpc: true, syncFlush: true},
		topics: 1, queuesPerTopic: 16, warmup: []step{grpcSend(maxGRPCSends)}, run: grpcSend(maxGRPCSends), lastCheck: checkAllReceived,
	},
	{
		name: "grpc-receive", title: "gRPC: 16 readers receive 32 and acknowledge them in one call, ASYNC_FLUSH",
		setup:  setup{grpc: true},
		topics: 1, queuesPerTopic: 16, fill: grpcSend(grpcBacklogSends), warmup: []step{grpcReceive(grpcload.InOneCall)},
		run: grpcReceive(grpcload.InOneCall), lastCheck: checkNoneReturns,
	},
	{
		name: "grpc-acks", title: "gRPC: 16 readers receive 32 and acknowledge each in its own call, ASYNC_FLUSH",
		setup:  setup{grpc: true},
		topics: 1, queuesPerTopic: 16, fill: grpcSend(grpcBacklogSends), warmup: []step{grpcReceive(grpcload.InACallEach)},
		run: grpcReceive(grpcload.InACallEach), lastCheck: checkNoneReturns,
	},
	{
		name: "grpc-late", title: "gRPC: a message returns after its invisible time of 10 s, ASYNC_FLUSH", lateness: true,
		setup:  setup{grpc: true},
		topics: 1, queuesPerTopic: 16, fill: grpcSend(latenessSends), run: grpcLateness,
	},
}

func send(limit int) step {
	return func(ctx context.Context, t *trial, duration time.Duration) (sample, error) {
		return t.sample(ctx, duration, func(load rmqclient.Load) (rmqclient.Result, error) {
			load.MaxSends = limit
			return load.Send(ctx)
		})
	}
}

func drain(ctx context.Context, t *trial, duration time.Duration) (sample, error) {
	return t.sample(ctx, duration, func(load rmqclient.Load) (rmqclient.Result, error) { return load.Drain(ctx, t.ledger.ends) })
}

func wake(ctx context.Context, t *trial, duration time.Duration) (sample, error) {
	return t.sample(ctx, duration, func(load rmqclient.Load) (rmqclient.Result, error) { return load.Wake(ctx, t.ledger.ends[0]) })
}
