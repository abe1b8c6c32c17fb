package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

// trial is one workload on one server.
type trial struct {
	servers deployment
	// broker is the address that takes sends.
	broker string
	ledger ledger
	java   *javaClient // if the workload uses it
}

// sample is the figures of one run.
type sample struct {
	perSecond               float64
	p50, p99                time.Duration
	brokerCPU, generatorCPU time.Duration // for each message
	anonymousBytes          int64
	refusals                int
	refusal                 error
}

// measure takes a new server through a workload and leaves nothing behind.
func measure(ctx context.Context, p plan, w workload, launch launcher, progress io.Writer) (c column, err error) {
	dir, err := os.MkdirTemp(p.dir, w.name)
	if err != nil {
		return c, err
	}
	defer os.RemoveAll(dir)
	servers, err := launch(dir, w)
	if err != nil {
		return c, err
	}
	defer servers.Close()

	began := time.Now()
	if err := servers.Start(); err != nil {
		return c, err
	}
	t := &trial{servers: servers}
	if t.broker, err = servers.awaitLeader(ctx); err != nil {
		return c, err
	}
	c.start = time.Since(began)
	if c.idleBytes, err = servers.anonymousBytes(); err != nil {
		return c, err
	}
	queues, err := createTopics(t.broker, w)
	if err != nil {
		return c, err
	}
	t.ledger = newLedger(queues)
	if w.java {
		if t.java, err = startJavaClient(ctx, p, dir, servers.nameServer.NameServer, queues[0].Topic); err != nil {
			return c, err
		}
		defer t.java.close()
	}
	for _, warm := range w.warmup {
		if _, err := warm(ctx, t, p.warmup/time.Duration(len(w.warmup))); err != nil {
			return c, fmt.Errorf("warm-up: %w", err)
		}
	}
	for run := 1; run <= p.runs; run++ {
		s, err := w.run(ctx, t, p.duration)
		if err != nil {
			return c, fmt.Errorf("run %d: %w", run, err)
		}
		fmt.Fprintf(progress, "  run %d: %.0f a second\n", run, s.perSecond)
		if s.refusal != nil {
			fmt.Fprintf(progress, "  %v\n", s.refusal)
		}
		c.samples = append(c.samples, s)
	}
	return c, nil
}

func createTopics(broker string, w workload) (queues []lean.Queue, err error) {
	conn, err := lean.Dial(broker)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for i := range w.topics {
		topic := fmt.Sprintf("benchmark-%d", i)
		if err := conn.CreateTopic(topic, w.queuesPerTopic); err != nil {
			return nil, fmt.Errorf("creating %s: %w", topic, err)
		}
		queues = append(queues, lean.Queues(topic, w.queuesPerTopic)...)
	}
	return queues, nil
}

// sample times the lean generator and then, off the clock, checks what it was promised.
func (t *trial) sample(ctx context.Context, duration time.Duration, generate func(lean.Load) (lean.Result, error)) (_ sample, err error) {
	if t.broker, err = t.servers.awaitLeader(ctx); err != nil {
		return sample{}, err
	}
	runtime.GC()
	brokerBefore, generatorBefore, beforeErr := t.servers.cpu()
	result, loadErr := generate(lean.Load{
		Broker: t.broker, Queues: t.ledger.queues, Connections: connections, InFlight: inFlight, Duration: duration,
	})
	brokerAfter, generatorAfter, afterErr := t.servers.cpu()
	anonymousBytes, memoryErr := t.servers.anonymousBytes()
	if err := errors.Join(ctx.Err(), beforeErr, loadErr, afterErr, memoryErr); err != nil {
		return sample{}, err
	}
	if result.Messages == 0 {
		return sample{}, errors.Join(errors.New("no message got through"), result.Refusal)
	}
	conn, err := lean.Dial(t.broker)
	if err != nil {
		return sample{}, err
	}
	defer conn.Close()
	if err := t.ledger.settle(conn, result); err != nil {
		return sample{}, err
	}
	slices.Sort(result.Latencies)
	return sample{
		perSecond:      float64(result.Messages) / result.Elapsed.Seconds(),
		p50:            result.Latencies[len(result.Latencies)/2],
		p99:            result.Latencies[len(result.Latencies)*99/100],
		brokerCPU:      (brokerAfter - brokerBefore) / time.Duration(result.Messages),
		generatorCPU:   (generatorAfter - generatorBefore) / time.Duration(result.Messages),
		anonymousBytes: anonymousBytes,
		refusals:       result.Refusals,
		refusal:        result.Refusal,
	}, nil
}
