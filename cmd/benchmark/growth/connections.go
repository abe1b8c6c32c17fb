//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

// longestHold outlasts the case, so that no pull comes back empty.
const longestHold = time.Minute

var wakeUp = rmqclient.Message{Body: make([]byte, rmqclient.BodyBytes)}

// waiter is a connection with a held pull.
type waiter struct {
	conn   *rmqclient.Conn
	answer func() (rmqclient.Pulled, error)
}

// hold returns once the queue has the pull, since it answers its requests in order.
func (w *waiter) hold(queue rmqclient.Queue, offset int64) (err error) {
	w.answer, err = w.conn.BeginPull(queue, offset, longestHold)
	if err == nil {
		_, err = w.conn.MaxOffset(queue)
	}
	return err
}

func (w *waiter) woken() error {
	pulled, err := w.answer()
	if err == nil && len(pulled.Records) != 1 {
		err = fmt.Errorf("a held pull was answered with code %d and %d messages", pulled.Code, len(pulled.Records))
	}
	return err
}

func manyConnections(ctx context.Context, b *bench) (table, error) {
	usual := b.scaled(1_000)
	return b.tenfold("Connections, each with a pull held on a queue of its own", usual, func(n *server, count int, c *column) error {
		queues, err := createQueues(ctx, n.Broker, "held", count+1)
		if err != nil {
			return err
		}
		waiters, common := make([]waiter, count), queues[count]
		began := time.Now()
		for i := range waiters {
			waiters[i].conn, err = rmqclient.Dial(n.Broker)
			if err != nil {
				return err
			}
			defer waiters[i].conn.Close()
			if err := waiters[i].hold(queues[i], 0); err != nil {
				return err
			}
		}
		c.time("connect and hold", time.Since(began), proportional)
		if err := n.noteIdle(ctx, c, "CPU while they wait", b.lasting(3*time.Second), proportional); err != nil {
			return err
		}
		return rmqclient.With(n.Broker, func(producer *rmqclient.Conn) error {
			if err := wakeInTurn(n, producer, waiters, queues, c); err != nil {
				return err
			}
			return wakeTogether(producer, waiters, common, c)
		})
	})
}

// wakeInTurn has each waiter wait again, so that as many pulls are held throughout.
func wakeInTurn(n *server, producer *rmqclient.Conn, waiters []waiter, queues []rmqclient.Queue, c *column) error {
	latencies := make([]time.Duration, len(waiters))
	waking, err := n.costOf(func() error {
		for i := range waiters {
			began := time.Now()
			if _, err := producer.Send(queues[i], wakeUp); err != nil {
				return err
			}
			if err := waiters[i].woken(); err != nil {
				return err
			}
			latencies[i] = time.Since(began)
			if err := waiters[i].hold(queues[i], 1); err != nil {
				return err
			}
		}
		return nil
	})
	c.time("wake one, p50", percentile(latencies, 50), level)
	c.time("wake one, p99", percentile(latencies, 99), level)
	c.time("CPU to wake one and hold again", waking.cpu/time.Duration(len(waiters)), level)
	return err
}

func wakeTogether(producer *rmqclient.Conn, waiters []waiter, queue rmqclient.Queue, c *column) error {
	for i := range waiters {
		if err := waiters[i].hold(queue, 0); err != nil {
			return err
		}
	}
	began := time.Now()
	if _, err := producer.Send(queue, wakeUp); err != nil {
		return err
	}
	for i := range waiters {
		if err := waiters[i].woken(); err != nil {
			return err
		}
	}
	c.time("wake all, held on one queue", time.Since(began), proportional)
	return nil
}
