package budget

import (
	"context"
	"slices"
)

// waiter is a call of Take. Its channel is closed once it has its bytes.
type waiter struct {
	bytes   int64
	granted chan struct{}
}

// Take takes so many bytes, and waits for room until ctx ends. Its error is that of [Share.Full].
// Small takes are served in order of arrival, and so are large ones. Actors must not call it.
func (s *Share) Take(ctx context.Context, bytes int64) error {
	if s.waiters.Load() == 0 && s.take(bytes) {
		return nil
	}
	if bytes > s.MostBytes() {
		return s.Full()
	}
	line := &s.small
	if bytes > SmallBytes {
		line = &s.large
	}
	w := &waiter{bytes: bytes, granted: make(chan struct{})}
	s.join(line, w)
	s.budget.serveWaiters() // what came back just before has served nobody
	select {
	case <-w.granted:
		return nil
	default:
		s.CountRefusal()
	}
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	if !s.leave(line, w) {
		return nil
	}
	s.budget.serveWaiters() // the next in line may need less
	return s.Full()
}

func (s *Share) join(line *[]*waiter, w *waiter) {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	*line = append(*line, w)
	s.countWaiters(1)
}

// leave reports whether the waiter was still in line, and so has got nothing.
func (s *Share) leave(line *[]*waiter, w *waiter) bool {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	at := slices.Index(*line, w)
	if at < 0 {
		return false
	}
	*line = slices.Delete(*line, at, at+1)
	s.countWaiters(-1)
	return true
}

func (s *Share) countWaiters(more int64) {
	s.waiters.Add(more)
	s.budget.waiters.Add(more)
}

// WakeWithRoom has wake called once, by the first Return to the budget that leaves the share some room.
// Room may have come just before, so look again after this call. wake must not block.
func (s *Share) WakeWithRoom(wake func()) {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.watchers = append(s.watchers, wake)
	s.budget.waiters.Add(1)
}

// serveWaiters goes through every share, since what one returns may be common to all.
func (b *Budget) serveWaiters() {
	var woken []func()
	b.mu.Lock()
	for _, s := range b.Shares() {
		s.small = s.serve(s.small)
		s.large = s.serve(s.large)
		if len(s.watchers) > 0 && s.roomAt(s.used.Load()) > 0 {
			woken = append(woken, s.watchers...)
			s.watchers = nil
		}
	}
	b.waiters.Add(-int64(len(woken)))
	b.mu.Unlock()
	for _, wake := range woken {
		wake()
	}
}

// serve grants to the front of a line while there is room, and returns the rest of it.
func (s *Share) serve(line []*waiter) []*waiter {
	for len(line) > 0 && s.take(line[0].bytes) {
		close(line[0].granted)
		s.countWaiters(-1)
		line = line[1:]
	}
	return line
}
