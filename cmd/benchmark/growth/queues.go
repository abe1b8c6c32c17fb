//go:build linux

package main

import (
	"context"
	"slices"
	"time"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func manyQueues(ctx context.Context, l *lab) (table, error) {
	sends := l.scaled(1_000_000)
	title := "Queues, in topics of 100, sharing " + withCommas(sends) + " messages"
	return l.tenfold(title, l.scaled(10_000), func(n *node, count int, c *column) error {
		began := time.Now()
		queues, err := createQueues(ctx, n.Broker, "queues", count)
		if err != nil {
			return err
		}
		c.time("create", time.Since(began), proportional)

		var sent lean.Result
		sending, err := n.costOf(func() (err error) { sent, err = send(ctx, n.Broker, queues, sends); return err })
		if err != nil {
			return err
		}
		c.number("sends a second", "%.0f", float64(sends)/sent.Elapsed.Seconds(), level)
		c.time("CPU a send", sending.cpu/time.Duration(sends), level)
		if err := n.noteMemory(c, "memory", proportional); err != nil {
			return err
		}
		if err := n.noteRestart(c, proportional); err != nil {
			return err
		}
		const auditEvery = 100
		if err := audit(n.Broker, queues, slices.DeleteFunc(sent.Acks, func(ack lean.Ack) bool { return ack.Queue%auditEvery != 0 })); err != nil {
			return err
		}

		began = time.Now()
		if err := n.Stop(); err != nil {
			return err
		}
		c.time("stop, writing every queue's file", time.Since(began), proportional)
		began = time.Now()
		err = n.Start()
		c.time("start after that", time.Since(began), proportional)
		return err
	})
}
