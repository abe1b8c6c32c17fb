package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/grpcload"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
)

const (
	readers = 16
	// invisibleTime is the shortest that RocketMQ's proxy allows. RocketMQ matches acknowledgements
	// with deliveries when it ends, so a longer one would leave that work out of the measured time.
	invisibleTime = 10 * time.Second

	// Every message of a send workload is received afterwards, and this cap keeps that short.
	maxGRPCSends = 1_000_000
	// Each group takes all of a backlog, which is a turn of two or three seconds for RocketMQ.
	grpcBacklogSends = 50_000
	latenessSends    = 500
)

// grpcTopic waits for the name server to know a new topic, since the proxy would remember that it did not.
func grpcTopic(ctx context.Context, server *turns.Server, name string) (*grpcload.Topic, error) {
	return &grpcload.Topic{Address: server.NameServer.GRPC, Name: name}, server.AwaitRoute(ctx, name)
}

func grpcSend(maxSends int) step {
	return func(ctx context.Context, t *trial, duration time.Duration) (sample, error) {
		return t.sampleGRPC(ctx, func() (grpcload.Result, error) {
			return t.topic.Send(ctx, grpcload.Senders{Connections: connections, InFlight: inFlight, Duration: duration, MaxSends: maxSends})
		})
	}
}

// grpcReceive has one new group after another take the whole backlog, until the time is up.
func grpcReceive(acking grpcload.Acking) step {
	return func(ctx context.Context, t *trial, duration time.Duration) (sample, error) {
		return t.sampleGRPC(ctx, func() (total grpcload.Result, _ error) {
			for total.Elapsed < duration {
				result, err := t.receiveAll(ctx, acking, invisibleTime)
				if err != nil {
					return total, err
				}
				total.Add(result)
			}
			return total, nil
		})
	}
}

func grpcLateness(ctx context.Context, t *trial, _ time.Duration) (sample, error) {
	if err := t.newGroup(); err != nil {
		return sample{}, err
	}
	return t.sampleGRPC(ctx, func() (grpcload.Result, error) { return t.topic.Lateness(ctx, t.group(), invisibleTime) })
}

// checkAllReceived fails unless every message that was sent comes once.
func checkAllReceived(ctx context.Context, t *trial) error {
	if _, err := t.receiveAll(ctx, grpcload.InOneCall, time.Hour); err != nil {
		return err
	}
	return t.topic.ExpectNothing(ctx, t.group(), 0)
}

// checkNoneReturns fails if a message that the last group acknowledged returns after its invisible time.
func checkNoneReturns(ctx context.Context, t *trial) error {
	return t.topic.ExpectNothing(ctx, t.group(), invisibleTime+5*time.Second)
}

func (t *trial) receiveAll(ctx context.Context, acking grpcload.Acking, invisible time.Duration) (grpcload.Result, error) {
	if err := t.newGroup(); err != nil {
		return grpcload.Result{}, err
	}
	return t.topic.Receive(ctx, grpcload.Readers{Group: t.group(), Count: readers, Invisible: invisible, Acking: acking})
}

func (t *trial) newGroup() error {
	t.groups++
	return t.topic.CreateGroup(t.server.NameServer.Broker, t.group(), len(t.ledger.queues))
}

// group is the newest consumer group.
func (t *trial) group() string { return fmt.Sprint(t.topic.Name, "-readers-", t.groups) }

// sampleGRPC measures a load, which checks its own answers.
func (t *trial) sampleGRPC(ctx context.Context, generate func() (grpcload.Result, error)) (sample, error) {
	var result grpcload.Result
	cost, err := t.server.Measure(ctx, func() (err error) {
		result, err = generate()
		return err
	})
	if err != nil {
		return sample{}, err
	}
	if result.Messages == 0 {
		return sample{}, errors.Join(errors.New("no message got through"), result.Refusal)
	}
	s := newSample(result.Messages, result.Elapsed, cost)
	s.noteLatencies(result.Latencies)
	s.refusals, s.refusal = result.Refusals, result.Refusal
	return s, nil
}
