package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// patience is how much longer than its producing a round may take.
const patience = 2 * time.Minute

type workload string

const (
	produce workload = "produce"
	consume workload = "consume"
)

var workloads = []workload{produce, consume}

func (w workload) String() string { return string(w) }

// sample is the figures of one run.
type sample struct {
	messages                      int
	elapsed, serverCPU, clientCPU time.Duration
}

func (s sample) perSecond() float64 { return float64(s.messages) / s.elapsed.Seconds() }

func (s sample) microsEach(cpu time.Duration) float64 {
	return cpu.Seconds() * 1e6 / float64(s.messages)
}

// column is what one server did with one workload.
type column struct {
	title   string
	samples []sample
}

func (c column) String() string { return c.title }

var rows = []table.Row[column]{
	{Label: "messages a second", Format: "%.0f", Value: median(sample.perSecond)},
	{Label: "server CPU a message", Format: "%.2f µs", Value: median(func(s sample) float64 { return s.microsEach(s.serverCPU) })},
	{Label: "client CPU a message", Format: "%.2f µs", Value: median(func(s sample) float64 { return s.microsEach(s.clientCPU) })},
}

func median(figure func(sample) float64) func(column) float64 {
	return func(c column) float64 { return table.Median(c.samples, figure) }
}

// trial is one server's part in the comparison.
type trial struct {
	plan   plan
	server *process.Server
	driver driver
	bodies bodies
	// topic holds the first backlog bodies.
	topic   string
	backlog int
}

// measure takes a new server through all the rounds and leaves nothing behind.
func measure(ctx context.Context, p plan, peer peer, progress io.Writer) (map[workload][]sample, error) {
	dir, err := os.MkdirTemp(p.dir, peer.name)
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	server, err := peer.prepare(dir)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	if err := server.Start(); err != nil {
		return nil, err
	}
	t := &trial{plan: p, server: server, driver: peer.drive(server), bodies: newBodies(p.messages, p.bodyBytes)}
	samples := map[workload][]sample{}
	for i := range p.warmups + p.runs {
		name := fmt.Sprintf("run-%d", i-p.warmups+1)
		if i < p.warmups {
			name = fmt.Sprintf("warm-up-%d", i+1)
		}
		round, err := t.round(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for _, w := range p.workloads {
			fmt.Fprintf(progress, "  %s: %s %.0f a second\n", name, w, round[w].perSecond())
			if i >= p.warmups {
				samples[w] = append(samples[w], round[w])
			}
		}
	}
	return samples, nil
}

// round always consumes, since that is the check. If only consuming is measured, one backlog serves all rounds.
func (t *trial) round(ctx context.Context, name string) (samples map[workload]sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.plan.duration+patience)
	defer cancel()
	samples = map[workload]sample{}
	if t.topic == "" || slices.Contains(t.plan.workloads, produce) {
		t.topic, t.backlog = name, 0
		if err := t.driver.create(ctx, t.topic); err != nil {
			return nil, fmt.Errorf("creating the topic: %w", err)
		}
		if samples[produce], err = t.sample(func() (time.Duration, error) { return t.produce(ctx) }); err != nil {
			return nil, fmt.Errorf("producing: %w", err)
		}
	}
	if samples[consume], err = t.sample(func() (time.Duration, error) { return t.consume(ctx, name) }); err != nil {
		return nil, fmt.Errorf("consuming: %w", err)
	}
	return samples, nil
}

func (t *trial) sample(step func() (elapsed time.Duration, err error)) (sample, error) {
	syscall.Sync() // so that no step pays for writing back what an earlier one left
	runtime.GC()
	serverBefore, clientBefore, beforeErr := t.server.CPUWithOwn()
	elapsed, stepErr := step()
	serverAfter, clientAfter, afterErr := t.server.CPUWithOwn()
	return sample{t.backlog, elapsed, serverAfter - serverBefore, clientAfter - clientBefore}, errors.Join(beforeErr, stepErr, afterErr)
}

func (t *trial) produce(ctx context.Context) (time.Duration, error) {
	var over atomic.Bool
	defer time.AfterFunc(t.plan.duration, func() { over.Store(true) }).Stop()
	began := time.Now()
	err := t.driver.produce(ctx, t.topic, t.plan.window, func(yield func([]byte) bool) {
		for yield(t.bodies.at(t.backlog)) {
			if t.backlog++; t.backlog == t.plan.messages || over.Load() {
				return
			}
		}
	})
	return time.Since(began), err
}

func (t *trial) consume(ctx context.Context, group string) (time.Duration, error) {
	reading, complete := context.WithCancel(ctx)
	defer complete()
	tally := &tally{bodies: t.bodies, seen: make([]atomic.Bool, t.backlog), complete: complete}
	err := t.driver.consume(reading, t.topic, group, tally.note)
	return tally.last.Sub(tally.first), errors.Join(err, ctx.Err(), tally.verdict())
}
