package client

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages"
)

// The states of an item. The pull loop owns one that is held, failed, resting,
// returning or settled; the pool owns one that is queued or started.
const (
	held int32 = iota
	queued
	started
	succeeded
	failed
	// resting: it failed, and its next attempt is arranged.
	resting
	// returning: it failed, and is on its way back to the broker.
	returning
	// settled: it succeeded, and no longer counts against the limits.
	settled
)

// item is a pulled message that is not committed yet.
type item struct {
	source *source
	record messages.Record
	offset int64
	// moves is the source's count when the message was pulled.
	moves    int64
	failures int
	err      error
	state    atomic.Int32
}

// source is a pull loop as its items know it.
type source struct {
	queue Queue
	// startBy, if set, is when the queue's lease can no longer be trusted.
	startBy atomic.Pointer[time.Time]
	// moves counts the times that the broker has sent the loop elsewhere.
	moves atomic.Int64
	// poke asks the loop to look at its items. One poke serves all that finish before it looks.
	poke  atomic.Pointer[func()]
	poked atomic.Bool
}

func (it *item) finish(err error) {
	if it.err = err; err == nil {
		it.state.Store(succeeded)
	} else {
		it.state.Store(failed)
	}
	it.source.wake()
}

func (s *source) wake() {
	if s.poked.CompareAndSwap(false, true) {
		(*s.poke.Load())()
	}
}

func (s *source) mayStart() bool {
	by := s.startBy.Load()
	return by == nil || time.Now().Before(*by)
}

// limits are a queue's flow control.
type limits struct {
	count, bytes int
	// span bounds how far the newest pulled message may be ahead of the oldest unfinished one.
	span int64
}

// window is a queue's messages from the oldest unfinished one to the last pulled.
type window struct {
	items []*item
	// next is the offset to pull.
	next         int64
	count, bytes int
	// nextBytes is the size of the message at next, if it has been pulled and did not fit.
	nextBytes int
}

// committable is the offset before which every message is finished.
func (w *window) committable() int64 {
	if len(w.items) > 0 {
		return w.items[0].offset
	}
	return w.next
}

// room says how much to pull. It is 0 until a quarter of each limit is free, which keeps pulls large.
func (w *window) room(l limits) (count, bytes int) {
	count, bytes = l.count-w.count, l.bytes-w.bytes
	span := l.span - (w.next - w.committable())
	if len(w.items) > 0 && (count <= l.count/4 || bytes <= l.bytes/4 || bytes < w.nextBytes || span <= l.span/4) {
		return 0, 0
	}
	return min(count, int(span), l.count/2+1), min(bytes, portionBytes)
}

func (w *window) full(l limits) bool {
	count, _ := w.room(l)
	return count == 0
}

// add takes the records of a pull that fit the limits, and moves next past them.
func (w *window) add(from *source, pulled *messages.Pulled, l limits) ([]*item, error) {
	before := len(w.items)
	var block []item
	w.nextBytes = 0
	for rest := pulled.Records; len(rest) > 0; {
		record, after, err := messages.CutRecord(rest)
		if err != nil {
			return w.items[before:], err
		}
		if len(w.items) > 0 && (record.QueueOffset()-w.committable() >= l.span || w.bytes+len(record) > l.bytes) {
			w.next, w.nextBytes = record.QueueOffset(), len(record)
			return w.items[before:], nil
		}
		if len(block) == 0 {
			block = make([]item, min(64, len(rest)/len(record)+1))
		}
		it := &block[0]
		it.source, it.record, it.offset, it.moves = from, record, record.QueueOffset(), from.moves.Load()
		w.items, block, rest = append(w.items, it), block[1:], after
		w.next, w.count, w.bytes = it.offset+1, w.count+1, w.bytes+len(record)
	}
	w.next = pulled.NextOffset
	return w.items[before:], nil
}

// settle forgets what has succeeded, and returns what has failed since the last call.
// inOrder says that the messages start in order, as they do in one pool.
func (w *window) settle(inOrder bool) (failures []*item) {
scan:
	for _, it := range w.items {
		switch it.state.Load() {
		case succeeded:
			w.count, w.bytes, it.record = w.count-1, w.bytes-len(it.record), nil
			it.state.Store(settled)
		case failed:
			failures = append(failures, it)
		case held, queued:
			if inOrder && it.failures == 0 { // nothing after it has started
				break scan
			}
		}
	}
	for len(w.items) > 0 && w.items[0].state.Load() == settled {
		w.items[0], w.items = nil, w.items[1:]
	}
	return failures
}

// in reports whether any message is in one of the states.
func (w *window) in(states ...int32) bool {
	return slices.ContainsFunc(w.items, func(it *item) bool { return slices.Contains(states, it.state.Load()) })
}

// holds reports whether a message is still the window's, which may have been begun anew.
func (w *window) holds(it *item) bool { return slices.Contains(w.items, it) }
