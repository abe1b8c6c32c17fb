//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/messages/rpc"
)

const (
	connections = 4
	inFlight    = 64
	// sendTimeout ends a load of a fixed size that a broker does not get through.
	sendTimeout = 5 * time.Minute
)

// bench is where the cases run, and how large they are.
type bench struct {
	binary, dir string
	scale       float64
}

func (b *bench) scaled(full int) int { return max(1, int(float64(full)*b.scale)) }

func (b *bench) lasting(full time.Duration) time.Duration {
	return max(100*time.Millisecond, time.Duration(float64(full)*b.scale))
}

// tenfold measures a new node at the usual size, and another at ten times that.
func (b *bench) tenfold(title string, usual int, measure func(n *server, size int, c *column) error) (table, error) {
	t := table{title: title}
	for _, size := range []int{usual, 10 * usual} {
		c := column{heading: withCommas(size)}
		if err := b.withServer(func(n *server) error { return measure(n, size, &c) }); err != nil {
			return t, fmt.Errorf("at %s: %w", c.heading, err)
		}
		t.columns = append(t.columns, c)
	}
	return t, nil
}

func (b *bench) withFolder(use func(dir string) error) error {
	dir, err := os.MkdirTemp(b.dir, "data")
	if err != nil {
		return err
	}
	return errors.Join(use(dir), os.RemoveAll(dir))
}

func withCommas(n int) string { return message.NewPrinter(language.English).Sprint(n) }

// createQueues makes topics of up to 100 queues, whose names begin with a prefix.
func createQueues(ctx context.Context, broker, prefix string, count int) (queues []rmqclient.Queue, err error) {
	err = rmqclient.With(broker, func(conn *rmqclient.Conn) error {
		for len(queues) < count && ctx.Err() == nil {
			topic, width := fmt.Sprint(prefix, "-", len(queues)), min(100, count-len(queues))
			if err := conn.CreateTopic(topic, width); err != nil {
				return fmt.Errorf("creating %s: %w", topic, err)
			}
			queues = append(queues, rmqclient.Queues(topic, width)...)
		}
		return ctx.Err()
	})
	return queues, err
}

// send stores a number of messages of 1 KiB, spread evenly over the queues.
func send(ctx context.Context, broker string, queues []rmqclient.Queue, count int) (rmqclient.Result, error) {
	result, err := rmqclient.Load{Broker: broker, Queues: queues, Connections: connections, InFlight: inFlight, Duration: sendTimeout, MaxSends: count}.Send(ctx)
	if err == nil && result.Messages != count {
		err = errors.Join(fmt.Errorf("%d of %d messages were stored", result.Messages, count), result.Refusal)
	}
	return result, err
}

// audit reads back some of what was acknowledged, with the last message of each queue.
func audit(broker string, queues []rmqclient.Queue, acks []rmqclient.Ack) error {
	return rmqclient.With(broker, func(conn *rmqclient.Conn) error { return rmqclient.Audit{Queues: queues, Skip: 1000}.Check(conn, acks) })
}

// percentile sorts the latencies, of which there is at least one.
func percentile(latencies []time.Duration, percent int) time.Duration {
	slices.Sort(latencies)
	return latencies[len(latencies)*percent/100]
}

func pause(ctx context.Context, d time.Duration) error {
	rpc.Sleep(ctx, d)
	return ctx.Err()
}

// server is a process with a name server and a broker, on default settings but for ASYNC_FLUSH.
type server struct{ *process.Server }

func (b *bench) withServer(use func(*server) error) error {
	return b.withFolder(func(dir string) error {
		troupe, err := process.Troupe(b.binary, dir, "flushDiskType=ASYNC_FLUSH")
		if err != nil {
			return err
		}
		defer troupe.Kill()
		if err := troupe.Start(); err != nil {
			return err
		}
		if err := use(&server{troupe}); err != nil {
			return fmt.Errorf("%w\n%s", err, troupe.Stderr())
		}
		return nil
	})
}

// cost is the time that some work took, and the processor time that the node used meanwhile.
type cost struct{ elapsed, cpu time.Duration }

func (n *server) costOf(work func() error) (cost, error) {
	before, err := n.PreciseCPU()
	if err != nil {
		return cost{}, err
	}
	began := time.Now()
	if err := work(); err != nil {
		return cost{}, err
	}
	elapsed := time.Since(began)
	after, err := n.PreciseCPU()
	return cost{elapsed, after - before}, err
}

func (n *server) noteMemory(c *column, aim string) error {
	bytes, err := n.AnonymousBytes()
	c.number("memory", "%.0f MiB", float64(bytes)/(1<<20), aim)
	return err
}

// noteIdle leaves the node alone for a time, and notes its share of a core meanwhile and its memory afterwards.
func (n *server) noteIdle(ctx context.Context, c *column, name string, d time.Duration, aim string) error {
	idling, err := n.costOf(func() error { return pause(ctx, d) })
	if err != nil {
		return err
	}
	c.number(name, "%.2f%%", 100*idling.cpu.Seconds()/idling.elapsed.Seconds(), aim)
	return n.noteMemory(c, proportional)
}

// noteRestart kills the node, and times its start.
func (n *server) noteRestart(c *column, aim string) error {
	n.Kill()
	return n.noteStart(c, "start after kill -9", aim)
}

// noteStart times the node's start, and notes the processor time that it has used by then.
func (n *server) noteStart(c *column, name, aim string) error {
	if err := c.timeOf(name, n.Start, aim); err != nil {
		return err
	}
	cpu, err := n.PreciseCPU()
	c.time("  its CPU", cpu, aim)
	return err
}

// noteStop times a clean stop, and notes its processor time. No other server may end meanwhile.
func (n *server) noteStop(c *column, name, aim string) error {
	running, err := n.PreciseCPU()
	if err != nil {
		return err
	}
	ended := cpuOfEndedChildren()
	err = c.timeOf(name, n.Stop, aim)
	c.time("  its CPU", cpuOfEndedChildren()-ended-running, proportional)
	return err
}

func cpuOfEndedChildren() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage) // it fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// checkpoint leaves the node with everything synced and no tail to recover.
func (n *server) checkpoint() error { return errors.Join(n.Stop(), n.Start()) }

// ask makes one request over a link of its own, which no restart can have broken.
func ask[T proto.Message](ctx context.Context, n *server, request proto.Message) (T, error) {
	link := admin.Dial(n.NameServer)
	defer link.Close()
	return admin.AskBroker[T](ctx, link, n.Broker, request)
}
