package kit

import (
	"log/slog"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// Crew is a dispatcher for actors that are woken by the hundred, each for little work.
// One goroutine runs many of them in turn. While any waits, another goroutine is on its
// way, so an actor that blocks holds up nobody.
type Crew struct {
	mu      sync.Mutex
	waiting []func()
	called  bool
}

// Props are kit's, for an actor that the crew runs.
func (c *Crew) Props(log *slog.Logger, produce func() Actor) *actor.Props {
	return Props(log, produce).Configure(actor.WithDispatcher(c))
}

// Throughput is the actor.Dispatcher's method.
func (c *Crew) Throughput() int { return throughput }

// Schedule is the actor.Dispatcher's method.
func (c *Crew) Schedule(process func()) {
	c.mu.Lock()
	c.waiting = append(c.waiting, process)
	c.unlockAndCall()
}

func (c *Crew) unlockAndCall() {
	call := len(c.waiting) > 0 && !c.called
	c.called = c.called || call
	c.mu.Unlock()
	if call {
		goRoomy(c.work)
	}
}

func (c *Crew) work() {
	c.mu.Lock()
	for c.called = false; len(c.waiting) > 0; c.mu.Lock() {
		process := c.waiting[0]
		c.waiting[0], c.waiting = nil, c.waiting[1:]
		c.unlockAndCall()
		process()
	}
	c.mu.Unlock()
}
