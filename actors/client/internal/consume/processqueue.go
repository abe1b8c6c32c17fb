package consume

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

// The states of a Message. The pool owns one that is queued or running, and the pull loop any other.
const (
	idle int32 = iota
	queued
	running
	succeeded
	failed
	// backingOff: it failed, and its next attempt is arranged.
	backingOff
	// sendingBack: it failed, and is on its way back to the broker.
	sendingBack
	// done: it succeeded, and no longer counts against the limits.
	done
)

// Message is a pulled message that is not committed yet.
type Message struct {
	Record messages.Record
	// Failures counts the attempts in this client that have failed.
	Failures int

	source *source
	offset int64
	// resets is the source's count when the message was pulled.
	resets int64
	pull   *pullBuffer
	err    error
	state  atomic.Int32
	// wakes: its success is reported to the pull loop at once, where others' wait for the next that wakes.
	// postponed: it is to be handled again, though it has not failed. alone: it is a retry, and joins no batch.
	wakes, postponed, alone bool
}

// pullBuffer has the records of one pull. It is used again once they have all succeeded, so no handler still reads it.
type pullBuffer struct {
	buffer.Buffer
	unfinished int
}

// source is what a pull loop shares with the goroutines that handle its messages.
type source struct {
	queue routes.Queue
	// leaseExpires, if set, is when the queue's lease can no longer be trusted.
	leaseExpires atomic.Pointer[time.Time]
	// resets counts the times that the broker has sent the loop to another offset.
	resets atomic.Int64
	// notify sends the loop HandlersFinished. One serves all the messages that finish before the loop looks.
	notify   atomic.Pointer[func()]
	notified atomic.Bool
	// draining: the loop waits for the running handlers, so each of them wakes it.
	draining atomic.Bool
}

// Queue is where the message was pulled from.
func (m *Message) Queue() routes.Queue { return m.source.queue }

// Fail notes the failure of one message in a batch, while that is handled. The first counts, and nil is none.
func (m *Message) Fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

// Postpone gives the last messages of an ordered batch back. They come again with no failure counted.
func Postpone(last []*Message) {
	for _, m := range last {
		m.postponed = true
	}
}

// finish gives the message back to the pull loop, and tells it.
func (m *Message) finish(err error) {
	m.settle(err)
	m.source.wake()
}

func (m *Message) settle(err error) {
	m.err = err
	if err == nil {
		m.state.Store(succeeded)
	} else {
		m.state.Store(failed)
	}
}

func (s *source) wake() {
	if s.notified.CompareAndSwap(false, true) {
		(*s.notify.Load())()
	}
}

func (s *source) leased(now time.Time) bool {
	by := s.leaseExpires.Load()
	return by == nil || now.Before(*by)
}

// Limits are a queue's flow control: the most unfinished messages, and their bytes.
type Limits struct{ Count, Bytes int }

// span bounds how far the newest pulled message may be ahead of the oldest unfinished one.
func (l Limits) span() int64 { return max(2000, 2*int64(l.Count)) }

// processQueue has a queue's messages from the oldest unfinished one to the last pulled, as RocketMQ's ProcessQueue does.
type processQueue struct {
	msgs []*Message
	// next is the offset to pull.
	next         int64
	count, bytes int
	// nextBytes is the size of the message at next, if it has been pulled and did not fit.
	nextBytes int
}

// committable is the offset before which every message is finished.
func (q *processQueue) committable() int64 {
	if len(q.msgs) > 0 {
		return q.msgs[0].offset
	}
	return q.next
}

// room says how much to pull. It is 0 until a quarter of each limit is free, which keeps pulls large.
func (q *processQueue) room(l Limits) (count, bytes int) {
	count, bytes = l.Count-q.count, l.Bytes-q.bytes
	span := l.span() - (q.next - q.committable())
	nearlyFull := count <= l.Count/4 || bytes <= l.Bytes/4 || span <= l.span()/4
	if len(q.msgs) > 0 && (nearlyFull || bytes < q.nextBytes) {
		return 0, 0
	}
	return min(count, int(span), l.Count/2+1), min(bytes, core.PullBytes)
}

func (q *processQueue) full(l Limits) bool {
	count, _ := q.room(l)
	return count == 0
}

// wakeBytes and wakeMessages bound how much succeeds before the pull loop hears of it. Waking it for each
// message would cost more than a quick handler does.
const wakeBytes, wakeMessages = core.PullBytes, 512

// add takes the records of a pull that fit the limits, and moves next past them.
func (q *processQueue) add(from *source, pulled *messages.Pulled, l Limits) (added []*Message, err error) {
	defer func() { markWakers(added, l) }()
	before := len(q.msgs)
	var block []Message
	pull := &pullBuffer{Buffer: pulled.TakeBuffer()}
	q.nextBytes = 0
	for rest := pulled.Records; len(rest) > 0; {
		record, after, err := messages.CutRecord(rest)
		if err != nil {
			return q.msgs[before:], err
		}
		if len(q.msgs) > 0 && (record.QueueOffset()-q.committable() >= l.span() || q.bytes+len(record) > l.Bytes) {
			q.next, q.nextBytes = record.QueueOffset(), len(record)
			return q.msgs[before:], nil
		}
		if len(block) == 0 {
			block = make([]Message, min(128, len(rest)/len(record)+1))
		}
		m := &block[0]
		m.source, m.Record, m.offset, m.resets = from, record, record.QueueOffset(), from.resets.Load()
		m.pull = pull
		pull.unfinished++
		q.msgs, block, rest = append(q.msgs, m), block[1:], after
		q.next, q.count, q.bytes = m.offset+1, q.count+1, q.bytes+len(record)
	}
	q.next = pulled.NextOffset
	return q.msgs[before:], nil
}

// markWakers picks the messages of a pull that wake the loop: the last, and enough others to keep the limits from holding it back.
func markWakers(added []*Message, l Limits) {
	count, bytes := 0, 0
	for i, m := range added {
		count, bytes = count+1, bytes+len(m.Record)
		m.wakes = i == len(added)-1 || count >= min(wakeMessages, l.Count/4) || bytes >= min(wakeBytes, l.Bytes/4)
		if m.wakes {
			count, bytes = 0, 0
		}
	}
}

// collect forgets what has succeeded, and returns what has failed since the last call.
// inOrder says that the messages start in order, as they do in one pool.
func (q *processQueue) collect(inOrder bool) (failures []*Message) {
scan:
	for _, m := range q.msgs {
		switch m.state.Load() {
		case succeeded:
			q.count, q.bytes, m.Record = q.count-1, q.bytes-len(m.Record), nil
			m.state.Store(done)
			m.pull.unfinished--
			if m.pull.unfinished == 0 {
				m.pull.Release()
			}
		case failed:
			failures = append(failures, m)
		case idle, queued:
			if inOrder && m.Failures == 0 { // nothing after it has started
				break scan
			}
		}
	}
	for len(q.msgs) > 0 && q.msgs[0].state.Load() == done {
		q.msgs[0], q.msgs = nil, q.msgs[1:]
	}
	return failures
}

// in reports whether any message is in one of the states.
func (q *processQueue) in(states ...int32) bool {
	return slices.ContainsFunc(q.msgs, func(m *Message) bool { return slices.Contains(states, m.state.Load()) })
}
