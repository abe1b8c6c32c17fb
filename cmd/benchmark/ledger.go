package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
)

// readBackSkip makes the audit read about one message in sixteen, and both ends of every queue.
const readBackSkip = 15 * 32

// ledger holds a server to what it has acknowledged in a workload's turns.
type ledger struct {
	checker
	// verify checks one turn's result.
	verify func(broker string, result rmqclient.Result) error
}

// brokerLedger creates a workload's own topics.
func brokerLedger(_ *turns.Server, broker string, w workload) (*ledger, error) {
	var queues []rmqclient.Queue
	err := rmqclient.With(broker, func(conn *rmqclient.Conn) error {
		for i := range w.topics {
			if err := conn.CreateTopic(w.topic(i), w.queuesPerTopic); err != nil {
				return fmt.Errorf("creating %s: %w", w.topic(i), err)
			}
			queues = append(queues, rmqclient.Queues(w.topic(i), w.queuesPerTopic)...)
		}
		return nil
	})
	l := &ledger{checker: newChecker(queues)}
	l.verify = func(broker string, result rmqclient.Result) error {
		return rmqclient.With(broker, func(conn *rmqclient.Conn) error { return l.check(conn, result) })
	}
	return l, err
}

// floorLedger names the same queues, so that the frames are the same. The floor serves no reads, so its file is read.
func floorLedger(floor *turns.Server, _ string, w workload) (*ledger, error) {
	return &ledger{newChecker(rmqclient.Queues(w.topic(0), w.queuesPerTopic)), func(_ string, result rmqclient.Result) error {
		file, err := os.Open(floorFile(floor.NameServer))
		if err != nil {
			return err
		}
		defer file.Close()
		return checkFrames(file, result.Acks)
	}}, nil
}

// checkFrames fails unless the floor's file has every sixteenth message, and the last, where it was acknowledged.
func checkFrames(file io.ReaderAt, acks []rmqclient.Ack) error {
	slices.SortFunc(acks, func(a, b rmqclient.Ack) int { return cmp.Compare(a.Offset, b.Offset) })
	start := make([]byte, rmqclient.BodyBytes) // of a frame, with all of its header
	for i := len(acks) - 1; i >= 0; i -= 16 {
		if _, err := file.ReadAt(start, acks[i].Offset); err != nil {
			return fmt.Errorf("byte %d was acknowledged but cannot be read: %w", acks[i].Offset, err)
		}
		if !bytes.Contains(start, fmt.Appendf(nil, "%016x", acks[i].ID)) {
			return fmt.Errorf("byte %d does not hold the message that was acknowledged there", acks[i].Offset)
		}
	}
	return nil
}

// checker checks each run's acknowledgements against what the server holds.
type checker struct {
	queues []rmqclient.Queue
	ends   []int64 // each queue's max offset after the last run
}

func newChecker(queues []rmqclient.Queue) checker { return checker{queues, make([]int64, len(queues))} }

// check fails unless the queues grew by what was acknowledged and a sample reads back as sent.
// Only refused sends, which may have been stored all the same, can account for more.
func (c *checker) check(broker rmqclient.Reader, result rmqclient.Result) error {
	counts := make([]int64, len(c.queues))
	for _, ack := range result.Acks {
		if ack.Offset < c.ends[ack.Queue] {
			return fmt.Errorf("%s: offset %d was acknowledged again", c.queues[ack.Queue], ack.Offset)
		}
		counts[ack.Queue]++
	}
	if err := (rmqclient.Audit{Queues: c.queues, Skip: readBackSkip}).Check(broker, result.Acks); err != nil {
		return err
	}
	var surplus int64
	for i, queue := range c.queues {
		due := c.ends[i] + counts[i]
		end, err := broker.AwaitMaxOffset(queue, due, rmqclient.Patience)
		if err != nil {
			return err
		}
		c.ends[i], surplus = end, surplus+end-due
	}
	if surplus > int64(result.Refusals) {
		return fmt.Errorf("the queues hold %d messages that were not acknowledged, after %d refusals", surplus, result.Refusals)
	}
	return nil
}
