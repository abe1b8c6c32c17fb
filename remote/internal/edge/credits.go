package edge

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages/budget"
)

// CreditLimits bound the bytes of sends that are not answered yet.
type CreditLimits struct {
	// At either limit, a connection's or the server's, reading stops.
	SendBytes, ServerSendBytes int64
	// ReservedSendBytes, a part of ServerSendBytes, are for connections with nothing in flight,
	// so that a few busy ones cannot starve the rest.
	ReservedSendBytes int64
	// SendWait is how long a connection stops reading for credit before its sends are refused.
	SendWait time.Duration
}

// Credits are the byte credits of one server. They are safe for concurrent use.
type Credits struct {
	limits    CreditLimits
	memory    *budget.Share
	usedBytes atomic.Int64
	// wanted says that waiting is not empty, which spares the usual Return the lock.
	wanted atomic.Bool

	mu      sync.Mutex
	waiting map[*Credit]struct{}
	// watching: the budget will say when it has room, which another server may give back.
	watching bool
}

// NewCredits makes the credits of a server, all of them free.
func NewCredits(limits CreditLimits) *Credits {
	return &Credits{limits: limits, memory: budget.New(0).Requests, waiting: map[*Credit]struct{}{}}
}

// Within has the credits charge a node's budget, and end where that does. It comes before any other use.
func (cs *Credits) Within(memory *budget.Budget) *Credits {
	cs.memory = memory.Requests
	return cs
}

// UsedBytes is how much all connections have taken.
func (cs *Credits) UsedBytes() int64 { return cs.usedBytes.Load() }

// Wanted reports whether a connection has found no credit since some last came back.
func (cs *Credits) Wanted() bool { return cs.wanted.Load() }

// Open gives a connection its share. After it has found no credit, wake is called once, on the
// goroutine that returns some.
func (cs *Credits) Open(wake func()) *Credit { return &Credit{server: cs, wake: wake} }

// Credit is one connection's share of a server's credits. Return may be called from any
// goroutine, and the other methods from the one that reads the connection's requests.
type Credit struct {
	server    *Credits
	wake      func()
	usedBytes atomic.Int64
	waitEnds  time.Time
}

// Admission is what becomes of a send.
type Admission byte

const (
	// Admitted lets the send go on, once the gateway has called Take.
	Admitted Admission = iota
	// MustWait has the gateway stop reading, and ask again when it is woken or at WaitEnds.
	MustWait
	// Refused follows a wait in vain, and is given at once until there is credit again,
	// so that the requests behind the sends get through.
	Refused
)

// Admit decides on the next send. Any credit admits a send of any size, so small ones cannot
// starve a large one. untakenBytes are those of sends that were admitted and await their Take.
func (c *Credit) Admit(now time.Time, untakenBytes int64) Admission {
	available := c.available(untakenBytes)
	if !available {
		c.server.enlist(c)
		available = c.available(untakenBytes) // what came back just before that has woken nobody
	}
	if available {
		c.waitEnds = time.Time{}
		return Admitted
	}
	if c.waitEnds.IsZero() {
		c.waitEnds = now.Add(c.server.limits.SendWait)
	}
	if now.Before(c.waitEnds) {
		return MustWait
	}
	return Refused
}

func (c *Credit) available(untakenBytes int64) bool {
	limits, used := c.server.limits, c.usedBytes.Load()
	hasMemory := c.server.memory.HasRoom
	if used > 0 {
		limits.ServerSendBytes -= limits.ReservedSendBytes
		hasMemory = c.server.memory.HasSpareRoom
	}
	return used+untakenBytes < limits.SendBytes && c.server.UsedBytes()+untakenBytes < limits.ServerSendBytes && hasMemory()
}

// WaitEnds is when waiting turns into refusing. It is zero while the last send was admitted.
func (c *Credit) WaitEnds() time.Time { return c.waitEnds }

// Take counts a send that goes to its target.
func (c *Credit) Take(bytes int64) {
	c.usedBytes.Add(bytes)
	c.server.usedBytes.Add(bytes)
	c.server.memory.Add(bytes)
}

// Return gives back what a send took, and wakes the connections that wait.
func (c *Credit) Return(bytes int64) {
	c.usedBytes.Add(-bytes)
	c.server.usedBytes.Add(-bytes)
	c.server.memory.Return(bytes)
	if c.server.Wanted() {
		c.server.wakeAll()
	}
}

// Close ends the connection's wait, and returns all that it still has.
func (c *Credit) Close() {
	c.server.mu.Lock()
	delete(c.server.waiting, c)
	c.server.mu.Unlock()
	c.Return(c.usedBytes.Load())
}

func (cs *Credits) enlist(c *Credit) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.waiting[c] = struct{}{}
	cs.wanted.Store(true)
	if !cs.watching && !cs.memory.HasSpareRoom() {
		cs.watching = true
		cs.memory.WakeWithRoom(cs.onRoom)
	}
}

func (cs *Credits) onRoom() {
	cs.mu.Lock()
	cs.watching = false
	cs.mu.Unlock()
	cs.wakeAll()
}

func (cs *Credits) wakeAll() {
	cs.mu.Lock()
	waiting := cs.waiting
	cs.waiting = map[*Credit]struct{}{}
	cs.wanted.Store(false)
	cs.mu.Unlock()
	for c := range waiting {
		c.wake()
	}
}
