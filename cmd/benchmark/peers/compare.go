package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
)

// compare has the chosen servers with a number of nodes take turns, prints their figures, and leaves nothing behind.
func compare(ctx context.Context, p plan, nodes int, out, progress io.Writer) error {
	dir := filepath.Join(p.dir, "data")
	defer os.RemoveAll(dir)
	stage := turns.Stage{WritingTime: p.duration}
	defer stage.Kill()
	if nodes > 1 {
		p.messages = max(1, p.messages/2) // every node stores them
	}
	bodies := newBodies(turns.ProfileScale*p.messages, p.bodyBytes)

	var trials []*trial
	// The rivals come first, so that Troupe's short warm-up is fresh when the rounds begin.
	for _, peer := range slices.Backward(p.peers) {
		if peer.nodes != nodes {
			continue
		}
		fmt.Fprintf(progress, "Warming up %s\n", peer.name)
		t := &trial{peer: peer, plan: p, bodies: bodies, samples: map[workload][]sample{}}
		if err := t.start(ctx, &stage, filepath.Join(dir, peer.name)); err != nil {
			return fmt.Errorf("warming up %s: %w", peer.name, err)
		}
		trials = slices.Insert(trials, 0, t)
	}
	if len(trials) == 0 {
		return nil
	}
	for round := 1; round <= p.runs; round++ {
		for _, t := range trials {
			samples, err := t.takeTurn(ctx)
			if err != nil {
				return fmt.Errorf("round %d on %s: %w", round, t.name, err)
			}
			for _, w := range p.workloads {
				fmt.Fprintf(progress, "  round %d, %s: %s %.0f a second\n", round, t.name, w, samples[w].perSecond())
				t.samples[w] = append(t.samples[w], samples[w])
			}
		}
	}
	for _, t := range trials {
		if p.profiles != "" && t.role == table.Subject {
			if err := t.profile(ctx); err != nil {
				return fmt.Errorf("profiling %s: %w", t.name, err)
			}
		}
	}
	return report(out, p, trials)
}

func report(out io.Writer, p plan, trials []*trial) error {
	for _, w := range p.workloads {
		title := fmt.Sprintf("Produce bodies of %d bytes, %d in flight, %d queues", p.bodyBytes, p.window, queues)
		if w == consume {
			title = fmt.Sprintf("Consume a cached backlog in a group, %d queues", queues)
		}
		if trials[0].nodes > 1 {
			title += ", on three nodes"
		}
		var columns []table.Column[sample]
		for _, t := range trials {
			columns = append(columns, table.Column[sample]{Title: t.title, Role: t.role, Samples: t.samples[w]})
		}
		if err := table.Print(out, title, rows, columns); err != nil {
			return err
		}
	}
	return nil
}
