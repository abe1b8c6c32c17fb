package kit

import "sync"

// pin is a dispatcher with one long-lived goroutine, whose stack is already grown.
type pin struct {
	work chan func()
	done chan struct{}
	once sync.Once
}

func newPin() *pin { return &pin{work: make(chan func()), done: make(chan struct{})} }

func (p *pin) Schedule(process func()) {
	select {
	case p.work <- process:
		return
	default: // the goroutine is not waiting yet, or not any more
	}
	p.once.Do(func() { go p.serve() })
	go process()
}

func (p *pin) Throughput() int { return 1000 }

func (p *pin) serve() {
	for {
		select {
		case process := <-p.work:
			process()
		case <-p.done:
			return
		}
	}
}

func (p *pin) release() {
	if p != nil {
		close(p.done)
	}
}
