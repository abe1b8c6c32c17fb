package kit

import "sync"

const (
	// An actor yields its processor after this many messages in a row.
	throughput = 1000
	// With the frames above it, this makes a stack of 16 KiB: the largest that Go keeps ready.
	roomBytes = 10 << 10
)

// roomy is a dispatcher with a new goroutine for each run of messages.
type roomy struct{}

func (roomy) Schedule(process func()) { goRoomy(process) }
func (roomy) Throughput() int         { return throughput }

// goRoomy starts a goroutine whose stack grows once, while that is cheap. Left to
// itself it would be copied two or three times, with all of protoactor's frames on it.
func goRoomy(run func()) {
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
	var room [roomBytes]byte
	room[at/2] = 1
	return room[at]
}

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
	goRoomy(process)
}

func (p *pin) Throughput() int { return throughput }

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
