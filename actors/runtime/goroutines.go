package runtime

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

const (
	// An actor yields its processor after this many messages in a row.
	throughput = 1000
	// With the frames above it, this makes a stack of 16 KiB: the largest that Go keeps ready.
	stackBytes = 10 << 10
)

// goroutines is the real Scheduler.
type goroutines struct{ pool pool }

func (g *goroutines) Go(work func()) { goWithStack(work) }

func (g *goroutines) Dispatcher(mode Mode) (actor.Dispatcher, func()) {
	switch mode {
	case Pinned:
		p := &pinned{work: make(chan func()), done: make(chan struct{})}
		return dispatcher(p.schedule), func() { close(p.done) }
	case Pooled:
		return dispatcher(g.pool.schedule), func() {}
	}
	return dispatcher(goWithStack), func() {}
}

type dispatcher func(process func())

func (d dispatcher) Schedule(process func()) { d(process) }
func (dispatcher) Throughput() int           { return throughput }

// goWithStack starts a goroutine whose stack grows once, while that is cheap. Left to
// itself it would be copied two or three times, with all of protoactor's frames on it.
func goWithStack(run func()) {
	go func() {
		growStack(0)
		run()
	}()
}

//go:noinline
func growStack(at int) byte {
	if at == 0 { // the frame is needed, but not the work of clearing it
		return 0
	}
	var frame [stackBytes]byte
	frame[at/2] = 1
	return frame[at]
}

// pinned runs one actor on a long-lived goroutine, whose stack is already grown.
type pinned struct {
	work chan func()
	done chan struct{}
	once sync.Once
}

func (p *pinned) schedule(process func()) {
	select {
	case p.work <- process:
		return
	default: // the goroutine is not waiting yet, or not any more
	}
	p.once.Do(func() { go p.serve() })
	goWithStack(process)
}

func (p *pinned) serve() {
	for {
		select {
		case process := <-p.work:
			process()
		case <-p.done:
			return
		}
	}
}

// pool runs many actors in turn on one goroutine. While any of them waits, another
// goroutine is on its way, so an actor that blocks holds up nobody.
type pool struct {
	mu      sync.Mutex
	waiting []func()
	// starting is set while a goroutine is on its way.
	starting bool
}

func (p *pool) schedule(process func()) {
	p.mu.Lock()
	p.waiting = append(p.waiting, process)
	p.unlockAndStartWorker()
}

func (p *pool) unlockAndStartWorker() {
	start := len(p.waiting) > 0 && !p.starting
	p.starting = p.starting || start
	p.mu.Unlock()
	if start {
		goWithStack(p.work)
	}
}

func (p *pool) work() {
	p.mu.Lock()
	p.starting = false
	for len(p.waiting) > 0 {
		process := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		p.unlockAndStartWorker()
		process()
		p.mu.Lock()
	}
	p.mu.Unlock()
}
