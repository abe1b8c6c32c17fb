//go:build linux

package main

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

func manyQueues(ctx context.Context, b *bench) (table, error) {
	sends := b.scaled(1_000_000)
	title := "Queues, in topics of 100, sharing " + withCommas(sends) + " messages"
	return b.tenfold(title, b.scaled(10_000), func(n *server, count int, c *column) error {
		began := time.Now()
		queues, err := createQueues(ctx, n.Broker, "queues", count)
		if err != nil {
			return err
		}
		c.time("create", time.Since(began), proportional)

		var sent rmqclient.Result
		sending, err := n.costOf(func() (err error) { sent, err = send(ctx, n.Broker, queues, sends); return err })
		if err != nil {
			return err
		}
		c.number("sends a second", "%.0f", float64(sends)/sent.Elapsed.Seconds(), level)
		c.time("CPU a send", sending.cpu/time.Duration(sends), level)
		if err := n.noteMemory(c, proportional); err != nil {
			return err
		}
		if err := n.noteRestart(c, proportional); err != nil {
			return err
		}
		const auditEvery = 100
		acks := slices.DeleteFunc(sent.Acks, func(ack rmqclient.Ack) bool { return ack.Queue%auditEvery != 0 })
		if err := audit(n.Broker, queues, acks); err != nil {
			return err
		}

		if _, err := send(ctx, n.Broker, queues, count); err != nil {
			return err
		}
		if err := n.noteStop(c, "stop, with every queue changed", "under 1 s"); err != nil {
			return err
		}
		if err := n.noteStart(c, "start after that", proportional); err != nil {
			return err
		}
		settling, err := n.costOf(func() error { return pause(ctx, b.lasting(settleTime)) })
		if err != nil {
			return err
		}
		c.time("  CPU in the seconds after it", settling.cpu, proportional)
		return audit(n.Broker, queues, acks)
	})
}

const (
	// settleTime covers the checkpoint that a start takes in the background.
	settleTime = 3 * time.Second
	// warmUpTime covers the checkpoint and the first round of statistics that follow a change.
	warmUpTime = 12 * time.Second
	// idleTime covers two rounds of the work that a node does every ten seconds.
	idleTime = 20 * time.Second
)

// idleNodes runs its nodes side by side, since they only wait.
func idleNodes(ctx context.Context, b *bench) (table, error) {
	counts := []int{0, b.scaled(10_000), 10 * b.scaled(10_000)}
	t := table{"Queues of an idle node", make([]column, len(counts))}
	nodes, ctx := errgroup.WithContext(ctx)
	for i, count := range counts {
		c := &t.columns[i]
		c.heading = withCommas(count)
		nodes.Go(func() error {
			return b.withServer(func(n *server) error {
				if _, err := createQueues(ctx, n.Broker, "idle", count); err != nil {
					return err
				}
				if err := pause(ctx, b.lasting(warmUpTime)); err != nil {
					return err
				}
				return n.noteIdle(ctx, c, "CPU, of one core", b.lasting(idleTime), "under 1% each")
			})
		})
	}
	return t, nodes.Wait()
}
