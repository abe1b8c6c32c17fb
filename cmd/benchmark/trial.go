package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/grpcload"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

// fillPatience ends the sending of a backlog that a server does not get through.
const fillPatience = time.Minute

// trial is one workload on one server.
type trial struct {
	*entrant
	ledger  *ledger
	samples []sample
	java    *javaClient // if the workload uses it
	// These are for the gRPC workloads.
	topic  *grpcload.Topic
	groups int // how many consumer groups there are
}

// warmUp makes the workload's topics and its backlog, and puts the server under its load.
func (t *trial) warmUp(ctx context.Context, p plan, w workload) error {
	broker, err := t.server.Leader(ctx)
	if err != nil {
		return err
	}
	t.ledger, err = t.newLedger(t.server, broker, w)
	if err != nil {
		return err
	}
	if w.grpc {
		t.topic, err = grpcTopic(ctx, t.server, w.topic(0))
		if err != nil {
			return err
		}
	}
	if w.java {
		t.java, err = startJavaClient(ctx, p, t.server.NameServer, w.topic(0))
		if err != nil {
			return err
		}
	}
	if w.fill != nil {
		if _, err := w.fill(ctx, t, fillPatience); err != nil {
			return err
		}
	}
	for _, warm := range w.warmup {
		if _, err := warm(ctx, t, t.warmupTime(p, w)/time.Duration(len(w.warmup))); err != nil {
			return err
		}
	}
	t.warm = t.warm || len(w.warmup) > 0
	return nil
}

// warmupTime is long only where a JVM has code to compile: all of it at first, and later what the workload adds.
func (t *trial) warmupTime(p plan, w workload) time.Duration {
	switch {
	case t.jvm && !t.warm:
		return p.warmup
	case t.jvm || w.java:
		return p.warmup / 4
	}
	return min(p.warmup, p.duration)
}

// takeTurn measures the workload once.
func (t *trial) takeTurn(ctx context.Context, w workload, duration time.Duration) (s sample, err error) {
	err = t.server.Turn(ctx, func() error {
		s, err = w.run(ctx, t, duration)
		return err
	})
	s.start, s.idleBytes = t.start, t.idleBytes
	return s, err
}

// profile takes one more turn, which is not reported.
func (t *trial) profile(ctx context.Context, p plan, w workload) error {
	leader, err := t.server.Leader(ctx)
	if err != nil {
		return err
	}
	lasting := turns.ProfileScale * p.duration
	t.server.Profile = &turns.Profile{Broker: leader, Path: filepath.Join(p.profiles, w.name), Lasting: lasting}
	if _, err := t.takeTurn(ctx, w, lasting); err != nil {
		return fmt.Errorf("profile: %w", err)
	}
	return nil
}

// sample times a load generator and then, off the clock, checks what it was promised.
func (t *trial) sample(ctx context.Context, duration time.Duration, generate func(rmqclient.Load) (rmqclient.Result, error)) (sample, error) {
	broker, err := t.server.Leader(ctx)
	if err != nil {
		return sample{}, err
	}
	var result rmqclient.Result
	cost, err := t.server.Measure(ctx, func() (err error) {
		result, err = generate(rmqclient.Load{
			Broker: broker, Queues: t.ledger.queues, Connections: connections, InFlight: inFlight, Duration: duration,
		})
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
	return s, t.ledger.verify(broker, result)
}
