package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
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

var rows = []table.Row[sample]{
	{Label: "messages a second", Format: "%.0f", Value: sample.perSecond},
	{Label: "server CPU a message", Format: "%.2f µs", Value: func(s sample) float64 { return s.microsEach(s.serverCPU) }},
	{Label: "client CPU a message", Format: "%.2f µs", Value: func(s sample) float64 { return s.microsEach(s.clientCPU) }},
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
	defer server.Kill()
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
		samples[produce], err = t.sample(func() (time.Duration, error) { return t.produce(ctx) })
		if err != nil {
			return nil, fmt.Errorf("producing: %w", err)
		}
	}
	samples[consume], err = t.sample(func() (time.Duration, error) { return t.consume(ctx, name) })
	if err != nil {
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
			t.backlog++
			if t.backlog == t.plan.messages || over.Load() {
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

// queues is how many queues, partitions or subjects a topic has.
const queues = 16

// peer is a server to measure.
type peer struct {
	name, title string
	// prepare builds or fetches the server, which keeps all its files under dir.
	prepare func(dir string) (*process.Server, error)
	drive   func(*process.Server) driver
}

func (p peer) String() string { return p.name }

var peers = []peer{
	{"troupe", "Troupe", prepareTroupe, func(s *process.Server) driver { return troupe{s} }},
	{"nats", "NATS JetStream", prepareNATS, func(s *process.Server) driver { return jetStream{s.Broker} }},
	{"kafka", "Kafka " + kafkaVersion, prepareKafka, func(s *process.Server) driver { return kafka{s.Broker} }},
}

// driver uses a running server through its own client. Each call has a new connection.
type driver interface {
	// create returns when the topic takes messages.
	create(ctx context.Context, topic string) error
	// produce keeps up to window messages in flight, and returns nil once all are acknowledged.
	produce(ctx context.Context, topic string, window int, bodies iter.Seq[[]byte]) error
	// consume reads from the start, in a group whose progress the server keeps, until ctx ends.
	consume(ctx context.Context, topic, group string, handle func(body []byte)) error
}

// pipeline starts a send for each body, and waits for the oldest whenever window are under way.
func pipeline[P any](window int, bodies iter.Seq[[]byte], start func([]byte) (P, error), await func(P) error) error {
	pending := make(chan P, window)
	for body := range bodies {
		if len(pending) == window {
			if err := await(<-pending); err != nil {
				return err
			}
		}
		send, err := start(body)
		if err != nil {
			return err
		}
		pending <- send
	}
	close(pending)
	for send := range pending {
		if err := await(send); err != nil {
			return err
		}
	}
	return nil
}
