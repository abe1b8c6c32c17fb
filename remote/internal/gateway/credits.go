package gateway

import (
	"sync"
	"sync/atomic"
)

// credits counts the bytes of sends in flight on all connections, and wakes
// those that wait for the count to fall.
type credits struct {
	usedBytes atomic.Int64
	wanted    atomic.Bool

	mu      sync.Mutex
	waiting map[*connection]struct{}
}

// admits reports whether less than limit is in use. If not, c is woken when
// some comes back.
func (cr *credits) admits(c *connection, limit int64) bool {
	if cr.usedBytes.Load() < limit {
		return true
	}
	cr.mu.Lock()
	if cr.waiting == nil {
		cr.waiting = map[*connection]struct{}{}
	}
	cr.waiting[c] = struct{}{}
	cr.wanted.Store(true)
	cr.mu.Unlock()
	return cr.usedBytes.Load() < limit // it may have come back meanwhile
}

func (cr *credits) take(bytes int64) { cr.usedBytes.Add(bytes) }

func (cr *credits) give(bytes int64) {
	cr.usedBytes.Add(-bytes)
	if !cr.wanted.Load() {
		return
	}
	cr.mu.Lock()
	waiting := cr.waiting
	cr.waiting = nil
	cr.wanted.Store(false)
	cr.mu.Unlock()
	for c := range waiting {
		c.wake()
	}
}

func (cr *credits) forget(c *connection) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	delete(cr.waiting, c)
}
