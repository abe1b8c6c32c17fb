package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// trial is one workload on one server.
type trial struct {
	server *process.Server
	ledger ledger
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
	server, err := launch(dir, w.settings...)
	if err != nil {
		return c, err
	}
	defer server.Close()

	began := time.Now()
	if err := server.Start(); err != nil {
		return c, err
	}
	c.start = time.Since(began)
	if c.idleBytes, err = server.AnonymousBytes(); err != nil {
		return c, err
	}
	queues, err := createTopics(server.Broker, w)
	if err != nil {
		return c, err
	}
	t := &trial{server, newLedger(queues)}
	for _, warm := range w.warmup {
		if _, err := t.sample(ctx, warm, p.warmup/time.Duration(len(w.warmup))); err != nil {
			return c, fmt.Errorf("warm-up: %w", err)
		}
	}
	for run := 1; run <= p.runs; run++ {
		s, err := t.sample(ctx, w.run, p.duration)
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

func (t *trial) load(duration time.Duration) lean.Load {
	return lean.Load{
		Broker: t.server.Broker, Queues: t.ledger.queues, Connections: connections, InFlight: inFlight, Duration: duration,
	}
}

// sample times one step and then, off the clock, checks what it was promised.
func (t *trial) sample(ctx context.Context, load step, duration time.Duration) (sample, error) {
	runtime.GC()
	brokerBefore, generatorBefore, beforeErr := t.cpu()
	result, loadErr := load(ctx, t, duration)
	brokerAfter, generatorAfter, afterErr := t.cpu()
	anonymousBytes, memoryErr := t.server.AnonymousBytes()
	if err := errors.Join(ctx.Err(), beforeErr, loadErr, afterErr, memoryErr); err != nil {
		return sample{}, err
	}
	if result.Messages == 0 {
		return sample{}, errors.Join(errors.New("no message got through"), result.Refusal)
	}
	conn, err := lean.Dial(t.server.Broker)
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

// cpu is the processor time used so far, the kernel's share included.
func (t *trial) cpu() (broker, generator time.Duration, err error) {
	var own syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &own); err != nil {
		return 0, 0, err
	}
	broker, err = t.server.BrokerCPU()
	return broker, time.Duration(own.Utime.Nano() + own.Stime.Nano()), err
}
