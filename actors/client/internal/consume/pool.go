package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// handlerPool runs a subscription's handlers: in the order in which messages were added,
// and a bounded number at once. Handlers block, so they cannot run inside an actor.
// A Reader's pool has no handlers, and the reader takes the messages itself.
type handlerPool struct {
	// Once running has ended, no more handlers start.
	running         context.Context
	limit, maxBatch int
	// An ordered pool starts no message without its queue's lease.
	ordered bool
	now     func() time.Time
	handle  func([]*Message) error
	added   chan struct{}

	mu      sync.Mutex
	waiting []*Message
	workers int
	drained sync.Cond
}

func newHandlerPool(running context.Context, s *Subscription, limit int, handle func([]*Message) error) *handlerPool {
	p := &handlerPool{running: running, limit: limit, maxBatch: s.MaxBatch, ordered: s.Ordered, now: s.Cluster.Clock.Now,
		handle: handle, added: make(chan struct{}, 1)}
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
	p.startWorkers()
	select {
	case p.added <- struct{}{}:
	default:
	}
}

// startWorkers starts one for each batch that waits, within the limit. It needs the lock.
func (p *handlerPool) startWorkers() {
	for rest := p.waiting; len(rest) > 0 && p.workers < p.limit; rest = rest[p.batchLength(rest):] {
		p.workers++
		go p.work()
	}
}

// batchLength is how many of the first messages go to a handler together.
func (p *handlerPool) batchLength(msgs []*Message) int {
	first, length := msgs[0], 1
	for !first.alone && length < min(len(msgs), p.maxBatch) && msgs[length].source == first.source && !msgs[length].alone {
		length++
	}
	return length
}

// withdraw takes back a queue's messages that have not started. Those that have
// are its oldest, so committing after them repeats nothing.
func (p *handlerPool) withdraw(from *source) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(m *Message) bool { return m.source == from && m.state.CompareAndSwap(queued, idle) })
}

// take starts the next batch, and appends it to an empty one. That stays empty if nothing waits.
func (p *handlerPool) take(batch []*Message) []*Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.waiting) > 0 && p.running.Err() == nil {
		length := p.batchLength(p.waiting)
		batch = append(batch, p.waiting[:length]...)
		clear(p.waiting[:length])
		p.waiting = p.waiting[length:]
		from := batch[0].source
		if !p.ordered || from.leased(p.now()) {
			for _, m := range batch {
				m.err, m.postponed = nil, false
				m.state.Store(running)
			}
			return batch
		}
		for _, m := range batch {
			m.state.Store(idle)
		}
		from.wake()
		batch = batch[:0]
	}
	return batch
}

var errGoexit = errors.New("the handler ended its goroutine")

func (p *handlerPool) work() {
	var batch []*Message
	defer func() {
		if len(batch) > 0 {
			p.finish(batch, errGoexit)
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
	for batch = p.take(nil); len(batch) > 0; batch = p.take(batch[:0]) {
		p.finish(batch, p.handle(batch))
	}
}

// finish gives a batch back to its pull loop. err is the handler's, for the messages that have none of their own.
func (p *handlerPool) finish(batch []*Message, err error) {
	from, wake, failedBefore := batch[0].source, p.ordered, false
	for _, m := range batch {
		m.Fail(err)
		if p.ordered && failedBefore && m.err == nil { // it must not get ahead of the failure
			m.postponed = true
		}
		failedBefore = failedBefore || m.err != nil
		wake = wake || m.wakes || m.alone || failedBefore
	}
	// From the last, so that a loop that looks meanwhile finds the first still running.
	for _, m := range slices.Backward(batch) {
		if m.postponed {
			m.state.Store(idle)
		} else {
			m.settle(m.err)
		}
	}
	if wake || from.draining.Load() {
		from.wake()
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
