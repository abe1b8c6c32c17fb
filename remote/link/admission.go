package link

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// claim is what a request takes from its server until it is answered.
type claim struct {
	creditBytes int  // of a Send
	held        bool // a pull that may wait, for which a shutdown does not
}

func claimOf(request proto.Message, payloadBytes int) claim {
	switch r := request.(type) {
	case *messages.Send:
		return claim{creditBytes: entryBytes + payloadBytes}
	case *messages.Pull:
		return claim{held: r.HoldMs > 0}
	}
	return claim{}
}

// admission counts a server's requests in flight and the credit they have taken.
type admission struct {
	limits *limits

	mu          sync.Mutex
	creditBytes int
	inFlight    int
	draining    bool
	changed     chan struct{} // nil while nobody waits
}

func shuttingDown() *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "the node is shutting down")
}

// admit runs on the stream's reader, so waiting for credit stops the reading.
// Once a stream has waited in vain, its Sends are refused at once until there is
// credit again, and the requests behind them get through.
func (a *admission) admit(s *stream, c claim) *messages.Error {
	for {
		changed, refusal := a.try(s, c)
		if changed == nil {
			if c.creditBytes > 0 {
				s.starvedSince = time.Time{}
			}
			return refusal
		}
		if s.starvedSince.IsZero() {
			s.starvedSince = time.Now()
		}
		if !s.pause(changed, a.limits.creditWait-time.Since(s.starvedSince)) {
			return messages.Errorf(messages.Error_UNAVAILABLE, "the broker is busy: it has had no room for more sends for %v", a.limits.creditWait)
		}
	}
}

// try admits or refuses a request, or returns a channel that says when to try again.
// Any credit admits a Send of any size, so small ones cannot starve a large one.
func (a *admission) try(s *stream, c claim) (<-chan struct{}, *messages.Error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.draining {
		return nil, shuttingDown()
	}
	if c.creditBytes > 0 && (s.creditBytes >= a.limits.streamCreditBytes || a.creditBytes >= a.limits.serverCreditBytes) {
		return a.nextChange(), nil
	}
	a.count(s, c, 1)
	return nil, nil
}

func (a *admission) release(s *stream, c claim) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.count(s, c, -1)
	if c.creditBytes > 0 || a.draining {
		a.announce()
	}
}

func (a *admission) count(s *stream, c claim, sign int) {
	s.creditBytes += sign * c.creditBytes
	a.creditBytes += sign * c.creditBytes
	if !c.held {
		a.inFlight += sign
	}
}

// refuseAll makes every later request, and every one that waits for credit, UNAVAILABLE.
func (a *admission) refuseAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.draining = true
	a.announce()
}

// awaitIdle returns when only held pulls are unanswered, when ctx ends or
// when the server has stopped.
func (a *admission) awaitIdle(ctx context.Context, stopped <-chan struct{}) {
	for {
		a.mu.Lock()
		idle, changed := a.inFlight == 0, a.nextChange()
		a.mu.Unlock()
		if idle {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		case <-stopped:
			return
		}
	}
}

func (a *admission) nextChange() <-chan struct{} {
	if a.changed == nil {
		a.changed = make(chan struct{})
	}
	return a.changed
}

func (a *admission) announce() {
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

// pause reports whether changed was closed in time.
func (s *stream) pause(changed <-chan struct{}, limit time.Duration) bool {
	if limit <= 0 {
		return false
	}
	s.paused.Store(true)
	defer s.paused.Store(false)
	select {
	case <-changed:
		return true
	case <-time.After(limit):
	case <-s.ctx.Done():
	}
	return false
}
