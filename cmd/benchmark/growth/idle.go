//go:build linux

package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// settleTime covers the checkpoint and the first round of statistics that follow a change.
	settleTime = 12 * time.Second
	// idleTime covers two rounds of the work that a node does every ten seconds.
	idleTime = 20 * time.Second
)

// idleNodes runs its nodes side by side, since they only wait.
func idleNodes(ctx context.Context, l *lab) (table, error) {
	counts := []int{0, l.scaled(10_000), 10 * l.scaled(10_000)}
	t := table{"Queues of an idle node", make([]column, len(counts))}
	nodes, ctx := errgroup.WithContext(ctx)
	for i, count := range counts {
		c := &t.columns[i]
		c.heading = withCommas(count)
		nodes.Go(func() error {
			return l.withNode(func(n *node) error {
				if _, err := createQueues(ctx, n.Broker, "idle", count); err != nil {
					return err
				}
				if err := pause(ctx, l.lasting(settleTime)); err != nil {
					return err
				}
				idling, err := n.costOf(func() error { return pause(ctx, l.lasting(idleTime)) })
				if err != nil {
					return err
				}
				c.number("CPU, of one core", "%.2f%%", idling.percentOfCore(), "under 1% each")
				return n.noteMemory(c, "memory", proportional)
			})
		})
	}
	return t, nodes.Wait()
}
