package budget

import (
	"fmt"
	"sync/atomic"
)

// Share is the part of a budget for one kind of load. Taking and returning cost an atomic
// operation or two, and take no lock unless somebody waits.
type Share struct {
	budget *Budget
	name   string
	// ownBytes are for this share alone. A large take leaves spareBytes free.
	ownBytes, spareBytes int64

	used     atomic.Int64
	refusals atomic.Uint64
	waiters  atomic.Int64
	// These wait in Take, oldest first, under the budget's lock.
	small, large []*waiter
	watchers     []func()
}

// Name says what the share is for, such as "unread replies".
func (s *Share) Name() string { return s.name }

// UsedBytes is how much has been taken and not returned.
func (s *Share) UsedBytes() int64 { return s.used.Load() }

// LimitBytes is the most that the share can have, which it gets while the others need little.
func (s *Share) LimitBytes() int64 { return s.ownBytes + s.budget.commonBytes/4*3 }

// MostBytes is the largest take that can ever succeed. What needs more is to be refused for good, not as busy.
func (s *Share) MostBytes() int64 { return s.LimitBytes() - s.spareBytes }

// Full returns the reason to give a peer for whom there is no room.
func (s *Share) Full() error {
	return fmt.Errorf("the node's memory for %s is full, at %d MiB; try again later", s.name, s.UsedBytes()>>20)
}

// TryTake takes so many bytes if there is room, and reports whether there was. It never waits.
func (s *Share) TryTake(bytes int64) bool {
	if s.take(bytes) {
		return true
	}
	s.CountRefusal()
	return false
}

func (s *Share) take(bytes int64) bool {
	needed := bytes
	if bytes > SmallBytes {
		needed += s.spareBytes
	}
	for {
		used := s.used.Load()
		if needed > s.roomAt(used) && bytes > 0 {
			return false
		}
		if s.used.CompareAndSwap(used, used+bytes) {
			s.chargeCommon(used, used+bytes)
			return true
		}
	}
}

// roomAt is how much more the share may have when it has so much. Shares that take at the same
// instant may each count on the same common bytes, so the budget can be passed by one take of each.
func (s *Share) roomAt(used int64) int64 {
	commonLeft := max(s.budget.commonBytes-s.budget.commonUsed.Load(), 0)
	return min(max(s.ownBytes-used, 0)+commonLeft, s.LimitBytes()-used)
}

// chargeCommon counts the part of a change in use that lies beyond the share's own bytes.
func (s *Share) chargeCommon(before, after int64) {
	if change := max(after, s.ownBytes) - max(before, s.ownBytes); change != 0 {
		s.budget.commonUsed.Add(change)
	}
}

// Add counts bytes that are held already, whether or not there is room. The caller must
// have some other way to stop them growing, such as reading no more while there is no [Share.HasRoom].
func (s *Share) Add(bytes int64) {
	used := s.used.Add(bytes)
	s.chargeCommon(used-bytes, used)
}

// HasRoom reports whether the share could give anything at all. If not, that counts as a refusal.
func (s *Share) HasRoom() bool { return s.hasRoomBeyond(0) }

// HasSpareRoom is HasRoom for a peer that holds much already, and must leave the last part to others.
func (s *Share) HasSpareRoom() bool { return s.hasRoomBeyond(s.spareBytes) }

func (s *Share) hasRoomBeyond(bytes int64) bool {
	if s.roomAt(s.used.Load()) > bytes {
		return true
	}
	s.CountRefusal()
	return false
}

// Return gives back bytes that were taken or added. They need not come back in the pieces in which they went.
func (s *Share) Return(bytes int64) {
	s.Add(-bytes)
	if s.budget.waiters.Load() > 0 {
		s.budget.serveWaiters()
	}
}

// CountRefusal counts that somebody has found no room. Only a caller that judges the room by itself needs it.
func (s *Share) CountRefusal() {
	s.refusals.Add(1)
	if s.budget.OnRefusal != nil {
		s.budget.OnRefusal(s)
	}
}

// Refusals counts the times that somebody has found no room.
func (s *Share) Refusals() uint64 { return s.refusals.Load() }

// Wanted reports whether somebody waits for room, or has found none since Refusals returned that count.
func (s *Share) Wanted(sinceRefusals uint64) bool {
	return s.waiters.Load() > 0 || s.Refusals() != sinceRefusals
}
