//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

const (
	connections = 4
	inFlight    = 64
	// sendPatience ends a load of a fixed size that a broker does not get through.
	sendPatience = 5 * time.Minute
)

// lab is where the cases run, and how large they are.
type lab struct {
	binary, dir string
	scale       float64
}

func (l *lab) scaled(full int) int { return max(1, int(float64(full)*l.scale)) }

func (l *lab) lasting(full time.Duration) time.Duration {
	return max(100*time.Millisecond, time.Duration(float64(full)*l.scale))
}

// tenfold measures a new node at the usual size, and another at ten times that.
func (l *lab) tenfold(title string, usual int, measure func(n *node, size int, c *column) error) (table, error) {
	t := table{title: title}
	for _, size := range []int{usual, 10 * usual} {
		c := column{heading: withCommas(size)}
		if err := l.withNode(func(n *node) error { return measure(n, size, &c) }); err != nil {
			return t, fmt.Errorf("at %s: %w", c.heading, err)
		}
		t.columns = append(t.columns, c)
	}
	return t, nil
}

func (l *lab) withFolder(use func(dir string) error) error {
	dir, err := os.MkdirTemp(l.dir, "data")
	if err != nil {
		return err
	}
	return errors.Join(use(dir), os.RemoveAll(dir))
}

func withCommas(n int) string { return message.NewPrinter(language.English).Sprint(n) }

func call(broker string, use func(*lean.Conn) error) error {
	conn, err := lean.Dial(broker)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

// createQueues makes topics of up to 100 queues, whose names begin with a prefix.
func createQueues(ctx context.Context, broker, prefix string, count int) (queues []lean.Queue, err error) {
	err = call(broker, func(conn *lean.Conn) error {
		for len(queues) < count && ctx.Err() == nil {
			topic, width := fmt.Sprint(prefix, "-", len(queues)), min(100, count-len(queues))
			if err := conn.CreateTopic(topic, width); err != nil {
				return fmt.Errorf("creating %s: %w", topic, err)
			}
			queues = append(queues, lean.Queues(topic, width)...)
		}
		return ctx.Err()
	})
	return queues, err
}

// send stores a number of messages of 1 KiB, spread evenly over the queues.
func send(ctx context.Context, broker string, queues []lean.Queue, count int) (lean.Result, error) {
	result, err := lean.Load{Broker: broker, Queues: queues, Connections: connections, InFlight: inFlight, Duration: sendPatience, MaxSends: count}.Send(ctx)
	if err == nil && result.Messages != count {
		err = errors.Join(fmt.Errorf("%d of %d messages were stored", result.Messages, count), result.Refusal)
	}
	return result, err
}

// audit reads back some of what was acknowledged, with the last message of each queue.
func audit(broker string, queues []lean.Queue, acks []lean.Ack) error {
	return call(broker, func(conn *lean.Conn) error { return lean.Audit{Queues: queues, Skip: 1000}.Check(conn, acks) })
}

// percentile sorts the latencies, of which there is at least one.
func percentile(latencies []time.Duration, percent int) time.Duration {
	slices.Sort(latencies)
	return latencies[len(latencies)*percent/100]
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
