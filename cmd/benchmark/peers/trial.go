package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
)

// patience is how much longer than planned a turn may take.
const patience = 2 * time.Minute

type workload string

const (
	produce workload = "produce"
	consume workload = "consume"
)

var workloads = []workload{produce, consume}

func (w workload) String() string { return string(w) }

// sample is the figures of one turn.
type sample struct {
	messages int
	elapsed  time.Duration
	turns.Cost
}

func (s sample) perSecond() float64 { return float64(s.messages) / s.elapsed.Seconds() }

func (s sample) microsEach(cpu time.Duration) float64 {
	return cpu.Seconds() * 1e6 / float64(s.messages)
}

var rows = []table.Row[sample]{
	{Label: "messages a second", Format: "%.0f", Value: sample.perSecond, Compared: true},
	{Label: "server CPU a message", Format: "%.2f µs", Value: func(s sample) float64 { return s.microsEach(s.BrokerCPU) }},
	{Label: "client CPU a message", Format: "%.2f µs", Value: func(s sample) float64 { return s.microsEach(s.ClientCPU) }},
}

// trial is one server's part in the comparison.
type trial struct {
	peer
	plan    plan
	server  *turns.Server
	driver  driver
	bodies  bodies
	samples map[workload][]sample
	// topic holds the first backlog bodies.
	topic   string
	backlog int
	// names counts the topics and groups that have been made.
	names int
	// profiled is set for the last turn, if profiles are wanted.
	profiled bool
}

// start starts the server and warms it up.
func (t *trial) start(ctx context.Context, stage *turns.Stage, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	processes, err := t.prepare(t.plan, dir, t.nodes)
	if err != nil {
		return err
	}
	t.server, err = stage.Start(processes)
	if err != nil {
		return err
	}
	t.driver = t.drive(t.server)
	warmup := t.plan.warmup
	if t.nodes > 1 {
		warmup *= 2 // the JVMs share the cores on which they compile
	}
	for began := time.Now(); ; {
		if _, err := t.takeTurn(ctx); err != nil || !t.jvm || time.Since(began) >= warmup {
			return err
		}
	}
}

// profile takes a last, longer turn, which is not reported.
func (t *trial) profile(ctx context.Context) error {
	t.profiled = true
	t.plan.duration *= turns.ProfileScale
	t.plan.messages *= turns.ProfileScale
	_, err := t.takeTurn(ctx)
	return err
}

// takeTurn always consumes, since that is the check. If only consuming is measured, one backlog serves all turns.
func (t *trial) takeTurn(ctx context.Context) (map[workload]sample, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*t.plan.duration+patience)
	defer cancel()
	samples := map[workload]sample{}
	return samples, t.server.Turn(ctx, func() (err error) {
		if t.topic == "" || slices.Contains(t.plan.workloads, produce) {
			t.topic, t.backlog = t.newName("topic"), 0
			if err := t.driver.create(ctx, t.topic); err != nil {
				return fmt.Errorf("creating the topic: %w", err)
			}
			samples[produce], err = t.sample(ctx, produce, t.produce)
			if err != nil {
				return fmt.Errorf("producing: %w", err)
			}
		}
		samples[consume], err = t.sample(ctx, consume, t.consume)
		if err != nil {
			return fmt.Errorf("consuming: %w", err)
		}
		return nil
	})
}

func (t *trial) newName(kind string) string {
	t.names++
	return fmt.Sprint(kind, "-", t.names)
}

func (t *trial) sample(ctx context.Context, w workload, step func(context.Context, *sample) error) (s sample, err error) {
	if t.profiled && slices.Contains(t.plan.workloads, w) {
		leader, err := t.server.Leader(ctx)
		if err != nil {
			return s, err
		}
		t.server.Profile = &turns.Profile{Broker: leader, Path: filepath.Join(t.plan.profiles, t.name+"-"+w.String()), Lasting: t.plan.duration}
	}
	s.Cost, err = t.server.Measure(ctx, func() error { return step(ctx, &s) })
	return s, err
}

func (t *trial) produce(ctx context.Context, s *sample) error {
	var over atomic.Bool
	defer time.AfterFunc(t.plan.duration, func() { over.Store(true) }).Stop()
	began := time.Now()
	err := t.driver.produce(ctx, t.topic, t.plan.window, func(yield func([]byte) bool) {
		for yield(t.bodies.at(t.backlog)) {
			t.backlog++
			if t.backlog == t.plan.messages || over.Load() {
				return
			}
		}
	})
	s.messages, s.elapsed = t.backlog, time.Since(began)
	return err
}

// consume has one new group after another read the backlog, until the time is up. As a mere check it needs only one.
func (t *trial) consume(ctx context.Context, s *sample) error {
	for began := time.Now(); ; {
		elapsed, err := t.consumeOnce(ctx)
		s.messages += t.backlog
		s.elapsed += elapsed
		if err != nil || time.Since(began) >= t.plan.duration || !slices.Contains(t.plan.workloads, consume) {
			return err
		}
	}
}

func (t *trial) consumeOnce(ctx context.Context) (time.Duration, error) {
	reading, complete := context.WithCancel(ctx)
	defer complete()
	tally := &tally{bodies: t.bodies, seen: make([]atomic.Bool, t.backlog), complete: complete}
	err := t.driver.consume(reading, t.topic, t.newName("group"), tally.note)
	return tally.last.Sub(tally.first), errors.Join(err, ctx.Err(), tally.verdict())
}
