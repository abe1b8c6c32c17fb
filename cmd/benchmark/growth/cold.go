//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

// coldRounds take the readers in turn, so that a drift of the machine falls on all.
const coldRounds = 3

// backlogReader reads as fast as it can, from queues with these ends.
type backlogReader struct {
	name   string
	queues int
	cold   bool
	read   func(ctx context.Context, load rmqclient.Load, ends []int64) (rmqclient.Result, error)
}

// The cached queues are those that the reader before has brought in, and so show what a reader costs apart from the disk.
var backlogReaders = []backlogReader{
	{"1 cold queue", 1, true, drain}, {"16 cold queues", logQueues, true, drain}, {"16 cached queues", logQueues, false, drain},
	{"100 pulls of the oldest", 1, false, flood("", false)}, {"100 pulls of the newest", 1, false, flood("", true)},
	{"100 with a short filter of nothing", 1, false, flood(rmqclient.FilterOfNothing(0), false)},
	{"100 with a 14 KB filter of nothing", 1, false, flood(rmqclient.FilterOfNothing(14_000), false)},
}

// drain has one pull in flight on each queue.
func drain(ctx context.Context, load rmqclient.Load, ends []int64) (rmqclient.Result, error) {
	return load.Drain(ctx, ends)
}

// flood has 100 pulls in flight on one queue, with an SQL92 filter unless that is empty.
func flood(sql string, newest bool) func(context.Context, rmqclient.Load, []int64) (rmqclient.Result, error) {
	return func(ctx context.Context, load rmqclient.Load, ends []int64) (rmqclient.Result, error) {
		load.InFlight = 100
		if newest {
			return load.Flood(ctx, max(ends[0]-32, 0), sql)
		}
		return load.Flood(ctx, 0, sql)
	}
}

// precedence is how long a broker paces surplus reads after it has woken a consumer.
const precedence = time.Second

// tailRun adds up the rounds beside one reader, or none.
type tailRun struct {
	latencies []time.Duration
	elapsed   time.Duration
	read      int
	diskBytes int64
}

func (r tailRun) note(c *column, reader backlogReader) {
	c.time(reader.name+": tail p99", percentile(r.latencies, 99), "up to 3×")
	c.time("  tail p50", percentile(r.latencies, 50), "")
}

func (r tailRun) noteReading(c *column) {
	c.number("  old messages a second", "%.0f", float64(r.read)/r.elapsed.Seconds(), "")
	c.number("  read from the disk", "%.0f MiB", float64(r.diskBytes>>20), "")
}

func coldReader(ctx context.Context, b *bench) (table, error) {
	var alone tailRun
	beside, readingAlone := make([]tailRun, len(backlogReaders)), make([]tailRun, len(backlogReaders))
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
		duration := b.lasting(1500 * time.Millisecond)
		waker := rmqclient.Load{Broker: n.Broker, Queues: tail, Duration: duration}
		// After a part of this the reads that a load has left behind have ended, and after all of it none is paced.
		calm := min(precedence, b.lasting(10*precedence))
		readBeside := func(runs []tailRun, waker *rmqclient.Load) error {
			for i, reader := range backlogReaders {
				if reader.cold {
					err = evict(n.Dir, logEnd)
				}
				load := rmqclient.Load{Broker: n.Broker, Queues: old[:reader.queues], Connections: 1, Duration: duration}
				if err := errors.Join(err, runs[i].add(ctx, n, waker, &load, reader), pause(ctx, calm/3)); err != nil {
					return err
				}
			}
			return nil
		}
		for range coldRounds {
			err := errors.Join(pause(ctx, calm), readBeside(readingAlone, nil), pause(ctx, calm),
				alone.add(ctx, n, &waker, nil, backlogReader{}), readBeside(beside, &waker))
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return table{}, err
	}
	t := table{"Send to a waiting consumer at the tail, while a backlog is read", []column{{heading: "each alone"}, {heading: "together"}}}
	for i, reader := range backlogReaders {
		alone.note(&t.columns[0], reader)
		readingAlone[i].noteReading(&t.columns[0])
		beside[i].note(&t.columns[1], reader)
		beside[i].noteReading(&t.columns[1])
	}
	return t, nil
}

// add runs one round. Either load may be nil.
func (r *tailRun) add(ctx context.Context, n *server, waker, reading *rmqclient.Load, reader backlogReader) error {
	before, err := n.DiskReadBytes()
	if err != nil {
		return err
	}
	var loads errgroup.Group
	if reading != nil {
		loads.Go(func() error {
			ends, err := endsOf(*reading)
			if err != nil {
				return err
			}
			result, err := reader.read(ctx, *reading, ends)
			r.read, r.elapsed = r.read+result.Messages, r.elapsed+result.Elapsed
			return err
		})
	}
	if waker != nil {
		loads.Go(func() error {
			ends, err := endsOf(*waker)
			if err != nil {
				return err
			}
			woken, err := waker.Wake(ctx, ends[0])
			if err == nil && woken.Messages == 0 {
				err = errors.Join(errors.New("no message reached the tail"), woken.Refusal)
			}
			r.latencies = append(r.latencies, woken.Latencies...)
			return err
		})
	}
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
