//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/messages"
)

const (
	usualLogMiB = 2048
	logQueues   = 16
	// tailSends take under the 256 MiB and 5 s after which a broker writes a checkpoint.
	tailSends = 150_000
)

func longLog(ctx context.Context, b *bench) (table, error) {
	title := "MiB of log, with " + withCommas(b.scaled(tailSends)) + " messages since the checkpoint at the kill"
	return b.tenfold(title, b.scaled(usualLogMiB), func(n *server, mebibytes int, c *column) error {
		queues, err := createQueues(ctx, n.Broker, "log", logQueues)
		if err != nil {
			return err
		}
		var sends int
		filling, err := n.costOf(func() (err error) { sends, _, err = fill(ctx, b, n, queues, int64(mebibytes)<<20); return err })
		if err != nil {
			return err
		}
		c.number("sends a second", "%.0f", float64(sends)/filling.elapsed.Seconds(), level)
		c.time("CPU a send", filling.cpu/time.Duration(sends), level)
		if err := n.noteMemory(c, level); err != nil {
			return err
		}
		if err := n.checkpoint(); err != nil {
			return err
		}
		tail, err := send(ctx, n.Broker, queues, b.scaled(tailSends))
		if err != nil {
			return err
		}
		if err := n.noteRestart(c, level); err != nil {
			return err
		}
		return audit(n.Broker, queues, tail.Acks)
	})
}

// fill sends until the log has a length, and returns the one that it has then.
func fill(ctx context.Context, b *bench, n *server, queues []rmqclient.Queue, bytes int64) (sends int, logEnd int64, err error) {
	for round := b.scaled(250_000); logEnd < bytes; sends += round {
		if _, err := send(ctx, n.Broker, queues, round); err != nil {
			return 0, 0, err
		}
		figures, err := ask[*messages.Runtime](ctx, n, &messages.GetRuntime{})
		if err != nil {
			return 0, 0, err
		}
		logEnd = figures.LogEnd
		if figures.LogStart > 0 {
			return 0, 0, fmt.Errorf("the disk is too full: the broker has deleted %d bytes of its log", figures.LogStart)
		}
	}
	return sends, logEnd, nil
}
