package client

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// pool runs a subscription's handlers: in the order in which messages were added,
// and a bounded number at once. Handlers block, so they cannot run inside an actor.
// A Reader's pool has no handlers, and the reader takes the messages itself.
type pool struct {
	// Once running has ended, no more handlers start.
	running context.Context
	limit   int
	// An ordered pool starts no message without its queue's lease.
	ordered bool
	handle  func(*item) error
	added   chan struct{}

	mu      sync.Mutex
	waiting []*item
	workers int
	idle    sync.Cond
}

func newPool(running context.Context, limit int, ordered bool, handle func(*item) error) *pool {
	p := &pool{running: running, limit: limit, ordered: ordered, handle: handle, added: make(chan struct{}, 1)}
	p.idle.L = &p.mu
	return p
}

func (p *pool) add(items ...*item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, it := range items {
		it.state.Store(queued)
	}
	p.waiting = append(p.waiting, items...)
	for range min(p.limit-p.workers, len(items)) {
		p.workers++
		go p.work()
	}
	p.signal()
}

func (p *pool) signal() {
	select {
	case p.added <- struct{}{}:
	default:
	}
}

// withdraw takes back a queue's messages that have not started. Those that have
// are its oldest, so committing after them repeats nothing.
func (p *pool) withdraw(from *source) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(it *item) bool { return it.source == from && it.state.CompareAndSwap(queued, held) })
}

// take starts the next message, or returns nil.
func (p *pool) take() *item {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.waiting) > 0 && p.running.Err() == nil {
		it := p.waiting[0]
		if p.waiting[0], p.waiting = nil, p.waiting[1:]; !p.ordered || it.source.mayStart() {
			it.state.Store(started)
			return it
		}
		it.state.Store(held)
		it.source.wake()
	}
	return nil
}

var errGoexit = errors.New("the handler ended its goroutine")

func (p *pool) work() {
	var it *item
	defer func() {
		if it != nil {
			it.finish(errGoexit)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.waiting) > 0 && p.running.Err() == nil { // added since take, by one who counted on this worker
			go p.work()
			return
		}
		p.workers--
		p.idle.Broadcast()
	}()
	for it = p.take(); it != nil; it = p.take() {
		it.finish(p.handle(it))
	}
}

// wait returns when no handler is running.
func (p *pool) wait() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.workers > 0 {
		p.idle.Wait()
	}
}
