package edge

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages/budget"
)

const (
	// A peer stalls if it moves less than ProgressBytes in StallTime, and does not finish what it is moving.
	ProgressBytes = 512 << 10
	StallTime     = 2 * time.Second
	// RoomWait is how long a request waits for memory to arrive in, before it is refused.
	RoomWait = 2 * time.Second

	// stallChecks is how often a watch looks in one StallTime.
	stallChecks = 4
)

// StallWatch ends a peer that keeps memory which others want, by not sending the rest of a request
// or not reading a reply. While nobody wants the memory, a peer may be as slow as it likes.
//
// Begin, Moved and End cost an atomic operation or two. They are safe for concurrent use.
type StallWatch struct {
	shares  []*budget.Share
	onStall func(reason error)

	waiting, armed atomic.Bool
	movedBytes     atomic.Int64

	mu     sync.Mutex
	timer  *time.Timer
	closed bool
	// idleChecks have found no progress. refusals has each share's count from before the first of them.
	idleChecks int
	refusals   []uint64
}

// NewStallWatch watches a peer that may hold memory of those shares. onStall is called at most once, on another goroutine.
func NewStallWatch(onStall func(reason error), shares ...*budget.Share) *StallWatch {
	return &StallWatch{shares: shares, onStall: onStall, refusals: make([]uint64, len(shares))}
}

// Begin says that memory now waits for the peer.
func (w *StallWatch) Begin() {
	w.waiting.Store(true)
	if !w.armed.Load() {
		w.arm()
	}
}

// Moved counts bytes that the peer has sent or taken.
func (w *StallWatch) Moved(bytes int) { w.movedBytes.Add(int64(bytes)) }

// End says that the peer has done what was waited for.
func (w *StallWatch) End() {
	w.waiting.Store(false)
	w.movedBytes.Store(ProgressBytes)
}

// Close ends the watch.
func (w *StallWatch) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *StallWatch) arm() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || w.armed.Swap(true) {
		return
	}
	w.restart()
	if w.timer == nil {
		w.timer = time.AfterFunc(StallTime/stallChecks, w.check)
	} else {
		w.timer.Reset(StallTime / stallChecks)
	}
}

// restart gives the peer another StallTime.
func (w *StallWatch) restart() {
	w.idleChecks = 0
	w.movedBytes.Store(0)
	for i, share := range w.shares {
		w.refusals[i] = share.Refusals()
	}
}

func (w *StallWatch) check() {
	if wanted := w.findStall(); wanted != nil {
		w.onStall(fmt.Errorf("the peer has moved less than %d KiB in %v, and others need the memory for %s", ProgressBytes>>10, StallTime, wanted.Name()))
	}
}

// findStall returns the share that a stalled peer keeps from others. Otherwise it sets the timer again, if there is need.
func (w *StallWatch) findStall() *budget.Share {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A Begin that comes after this arms the watch again, and one that came before is seen below.
	w.armed.Store(false)
	if w.closed || !w.waiting.Load() {
		return nil
	}
	w.armed.Store(true)
	w.idleChecks++
	if w.movedBytes.Load() >= ProgressBytes {
		w.restart()
	}
	if w.idleChecks >= stallChecks {
		for i, share := range w.shares {
			if share.Wanted(w.refusals[i]) {
				return share
			}
		}
	}
	w.timer.Reset(StallTime / stallChecks)
	return nil
}

// CutPiece splits a write after ProgressBytes. It may change the list, but not the bytes.
func CutPiece(segments net.Buffers) (piece, rest net.Buffers) {
	room := ProgressBytes
	for i, segment := range segments {
		if len(segment) > room {
			piece = append(segments[:i:i], segment[:room])
			segments[i] = segment[room:]
			return piece, segments[i:]
		}
		room -= len(segment)
	}
	return segments, nil
}
