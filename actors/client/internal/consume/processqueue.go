package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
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
	err    error
	state  atomic.Int32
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
}

// Queue is where the message was pulled from.
func (m *Message) Queue() routes.Queue { return m.source.queue }

func (m *Message) finish(err error) {
	m.err = err
	if err == nil {
		m.state.Store(succeeded)
	} else {
		m.state.Store(failed)
	}
	m.source.wake()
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
	return min(count, int(span), l.Count/2+1), min(bytes, core.PortionBytes)
}

func (q *processQueue) full(l Limits) bool {
	count, _ := q.room(l)
	return count == 0
}

// add takes the records of a pull that fit the limits, and moves next past them.
func (q *processQueue) add(from *source, pulled *messages.Pulled, l Limits) ([]*Message, error) {
	before := len(q.msgs)
	var block []Message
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
			block = make([]Message, min(64, len(rest)/len(record)+1))
		}
		m := &block[0]
		m.source, m.Record, m.offset, m.resets = from, record, record.QueueOffset(), from.resets.Load()
		q.msgs, block, rest = append(q.msgs, m), block[1:], after
		q.next, q.count, q.bytes = m.offset+1, q.count+1, q.bytes+len(record)
	}
	q.next = pulled.NextOffset
	return q.msgs[before:], nil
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

// handlerPool runs a subscription's handlers: in the order in which messages were added,
// and a bounded number at once. Handlers block, so they cannot run inside an actor.
// A Reader's pool has no handlers, and the reader takes the messages itself.
type handlerPool struct {
	// Once running has ended, no more handlers start.
	running context.Context
	limit   int
	// An ordered pool starts no message without its queue's lease.
	ordered bool
	now     func() time.Time
	handle  func(*Message) error
	added   chan struct{}

	mu      sync.Mutex
	waiting []*Message
	workers int
	drained sync.Cond
}

func newHandlerPool(running context.Context, s *Subscription, limit int, handle func(*Message) error) *handlerPool {
	p := &handlerPool{running: running, limit: limit, ordered: s.Ordered, now: s.Cluster.Clock.Now, handle: handle, added: make(chan struct{}, 1)}
	p.drained.L = &p.mu
	return p
}

func (p *handlerPool) add(msgs ...*Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range msgs {
		m.state.Store(queued)
	}
	p.waiting = append(p.waiting, msgs...)
	for range min(p.limit-p.workers, len(msgs)) {
		p.workers++
		go p.work()
	}
	select {
	case p.added <- struct{}{}:
	default:
	}
}

// withdraw takes back a queue's messages that have not started. Those that have
// are its oldest, so committing after them repeats nothing.
func (p *handlerPool) withdraw(from *source) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(m *Message) bool { return m.source == from && m.state.CompareAndSwap(queued, idle) })
}

// take starts the next message, or returns nil.
func (p *handlerPool) take() *Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.waiting) > 0 && p.running.Err() == nil {
		m := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		if !p.ordered || m.source.leased(p.now()) {
			m.state.Store(running)
			return m
		}
		m.state.Store(idle)
		m.source.wake()
	}
	return nil
}

var errGoexit = errors.New("the handler ended its goroutine")

func (p *handlerPool) work() {
	var m *Message
	defer func() {
		if m != nil {
			m.finish(errGoexit)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.waiting) > 0 && p.running.Err() == nil { // added since take, by one who counted on this worker
			go p.work()
			return
		}
		p.workers--
		p.drained.Broadcast()
	}()
	for m = p.take(); m != nil; m = p.take() {
		m.finish(p.handle(m))
	}
}

// wait returns when no handler is running.
func (p *handlerPool) wait() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.workers > 0 {
		p.drained.Wait()
	}
}
