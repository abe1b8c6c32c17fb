package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
)

// heat is the servers of one setup, which take turns at its workloads.
type heat struct {
	plan          plan
	dir           string
	stage         turns.Stage
	entrants      map[string]*entrant // by name, once they are started
	out, progress io.Writer
}

// entrant is a contender that is running.
type entrant struct {
	contender
	server    *turns.Server
	start     time.Duration
	idleBytes int64
	warm      bool
}

// runHeat prints a table for each workload, and leaves nothing behind.
func runHeat(ctx context.Context, p plan, workloads []workload, out, progress io.Writer) error {
	h := &heat{plan: p, dir: filepath.Join(p.dir, "data"), entrants: map[string]*entrant{}, out: out, progress: progress}
	defer os.RemoveAll(h.dir)
	defer h.stage.Kill()
	for _, w := range workloads {
		if err := h.compare(ctx, w); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

// compare warms up every server that takes a workload, and then gives each a turn in each round.
func (h *heat) compare(ctx context.Context, w workload) error {
	h.stage.WritingTime = h.plan.duration
	if w.fill != nil { // its turns only read what that has written
		h.stage.WritingTime = 0
	}
	var trials []*trial
	// The rivals come first, so that Troupe's short warm-up is fresh when the rounds begin.
	for _, c := range slices.Backward(h.plan.contenders) {
		if !c.takes(w) {
			continue
		}
		fmt.Fprintf(h.progress, "%s: warming up %s\n", w.name, c.title)
		e, err := h.enter(ctx, c, w.setup)
		if err != nil {
			return fmt.Errorf("starting %s: %w", c.title, err)
		}
		t := &trial{entrant: e}
		defer func() { t.java.close() }()
		if err := e.server.Turn(ctx, func() error { return t.warmUp(ctx, h.plan, w) }); err != nil {
			return fmt.Errorf("warming up %s: %w", c.title, err)
		}
		trials = slices.Insert(trials, 0, t)
	}
	if len(trials) == 0 {
		return nil
	}
	if err := h.runRounds(ctx, w, trials); err != nil {
		return err
	}
	var columns []table.Column[sample]
	for _, t := range trials {
		columns = append(columns, table.Column[sample]{Title: t.title, Role: t.role, Samples: t.samples})
		if h.plan.profiles != "" && t.role == table.Subject {
			if err := t.profile(ctx, h.plan, w); err != nil {
				return err
			}
		}
	}
	if err := h.checkLast(ctx, w, trials); err != nil {
		return err
	}
	return table.Print(h.out, w.title, w.rows(), columns)
}

// enter starts a contender, unless an earlier workload has.
func (h *heat) enter(ctx context.Context, c contender, s setup) (*entrant, error) {
	if e := h.entrants[c.name]; e != nil {
		return e, nil
	}
	processes, err := c.prepare(h.plan, filepath.Join(h.dir, c.name), s)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	server, err := h.stage.Start(processes)
	if err != nil {
		return nil, err
	}
	if _, err := server.Leader(ctx); err != nil {
		return nil, err
	}
	e := &entrant{contender: c, server: server, start: time.Since(began)}
	h.entrants[c.name] = e
	e.idleBytes, err = server.AnonymousBytes()
	return e, err
}

func (h *heat) runRounds(ctx context.Context, w workload, trials []*trial) error {
	rounds := h.plan.runs
	if w.lateness {
		rounds = 1 // a turn lasts as long as the invisible time, whatever the machine's speed
	}
	for round := 1; round <= rounds; round++ {
		for _, t := range trials {
			s, err := t.takeTurn(ctx, w, h.plan.duration)
			if err != nil {
				return fmt.Errorf("round %d on %s: %w", round, t.title, err)
			}
			t.samples = append(t.samples, s)
			fmt.Fprintf(h.progress, "  round %d, %s: %.0f a second\n", round, t.title, s.perSecond)
			if s.refusal != nil {
				fmt.Fprintf(h.progress, "  %v\n", s.refusal)
			}
		}
	}
	return nil
}

// checkLast runs on all servers at once, since it is not timed.
func (h *heat) checkLast(ctx context.Context, w workload, trials []*trial) error {
	if w.lastCheck == nil {
		return nil
	}
	fmt.Fprintln(h.progress, "  checking")
	var checks errgroup.Group
	for _, t := range trials {
		checks.Go(func() error {
			if err := errors.Join(t.server.Wake(), w.lastCheck(ctx, t), t.server.Rest()); err != nil {
				return fmt.Errorf("checking %s: %w", t.title, err)
			}
			return nil
		})
	}
	return checks.Wait()
}
