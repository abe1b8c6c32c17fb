//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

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

// coldRounds take the readers in turn, so that a drift of the machine falls on all.
const coldRounds = 3

// backlogReader reads as fast as it can, with one pull in flight on each of its queues.
type backlogReader struct {
	name   string
	queues int
	cold   bool
	aim    string
}

// The last reads what the one before has brought in, and so shows what a reader costs apart from the disk.
var backlogReaders = []backlogReader{
	{"1 cold queue", 1, true, "up to 2×"}, {"16 cold queues", logQueues, true, "up to 2×"}, {"16 cached queues", logQueues, false, ""},
}

// tailRun adds up the rounds beside one reader, or none.
type tailRun struct {
	latencies []time.Duration
	elapsed   time.Duration
	read      int
	diskBytes int64
}

func (r tailRun) note(c *column, reader backlogReader) {
	c.time(reader.name+": tail p99", percentile(r.latencies, 99), reader.aim)
	c.time("  tail p50", percentile(r.latencies, 50), "")
	c.number("  old messages a second", "%.0f", float64(r.read)/r.elapsed.Seconds(), "")
	c.number("  read from the disk", "%.0f MiB", float64(r.diskBytes>>20), "")
}

func coldReader(ctx context.Context, b *bench) (table, error) {
	var alone tailRun
	beside := make([]tailRun, len(backlogReaders))
	err := b.withServer(func(n *server) error {
		old, err := createQueues(ctx, n.Broker, "old", logQueues)
		if err != nil {
			return err
		}
		tail, err := createQueues(ctx, n.Broker, "tail", 1)
		if err != nil {
			return err
		}
		_, logEnd, err := fill(ctx, b, n, old, int64(b.scaled(usualLogMiB))<<20)
		if err != nil {
			return err
		}
		if err := n.checkpoint(); err != nil {
			return err
		}
		waker := rmqclient.Load{Broker: n.Broker, Queues: tail, Duration: b.lasting(1500 * time.Millisecond)}
		for range coldRounds {
			if err := alone.add(ctx, n, waker, nil); err != nil {
				return err
			}
			for i, reader := range backlogReaders {
				if reader.cold {
					err = evict(n.Dir, logEnd)
				}
				load := rmqclient.Load{Broker: n.Broker, Queues: old[:reader.queues], Connections: 1, Duration: waker.Duration}
				if err := errors.Join(err, beside[i].add(ctx, n, waker, &load)); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return table{}, err
	}
	t := table{"Send to a waiting consumer at the tail, while a backlog is read", []column{{heading: "alone"}, {heading: "with the reader"}}}
	for i, reader := range backlogReaders {
		alone.note(&t.columns[0], reader)
		beside[i].note(&t.columns[1], reader)
	}
	return t, nil
}

// add runs one round, with no reader if that is nil.
func (r *tailRun) add(ctx context.Context, n *server, waker rmqclient.Load, reader *rmqclient.Load) error {
	before, err := n.DiskReadBytes()
	if err != nil {
		return err
	}
	var loads errgroup.Group
	if reader != nil {
		loads.Go(func() error {
			ends, err := endsOf(*reader)
			if err != nil {
				return err
			}
			drained, err := reader.Drain(ctx, ends)
			r.read += drained.Messages
			return err
		})
	}
	loads.Go(func() error {
		ends, err := endsOf(waker)
		if err != nil {
			return err
		}
		woken, err := waker.Wake(ctx, ends[0])
		if err == nil && woken.Messages == 0 {
			err = errors.Join(errors.New("no message reached the tail"), woken.Refusal)
		}
		r.latencies, r.elapsed = append(r.latencies, woken.Latencies...), r.elapsed+woken.Elapsed
		return err
	})
	if err := loads.Wait(); err != nil {
		return err
	}
	after, err := n.DiskReadBytes()
	r.diskBytes += after - before
	return err
}

func endsOf(load rmqclient.Load) ([]int64, error) {
	ends := make([]int64, len(load.Queues))
	return ends, rmqclient.With(load.Broker, func(conn *rmqclient.Conn) (err error) {
		for i := 0; i < len(ends) && err == nil; i++ {
			ends[i], err = conn.MaxOffset(load.Queues[i])
		}
		return err
	})
}

// evict takes a data folder's log, before an offset, out of the page cache. It must have been synced.
func evict(dir string, logEnd int64) error {
	segments, err := filepath.Glob(filepath.Join(dir, "commitlog", "[0-9]*"))
	for _, path := range segments {
		start, notSegment := strconv.ParseInt(filepath.Base(path), 10, 64)
		if notSegment != nil || start >= logEnd {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Fadvise(int(file.Fd()), 0, logEnd-start, unix.FADV_DONTNEED), file.Close()); err != nil {
			return err
		}
	}
	return err
}
