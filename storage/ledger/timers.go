package ledger

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/frame"
)

// timers is the section that says which timers are over, and how many are not. Package timerindex lists those.
type timers struct {
	marks   TimerMarks
	pending int64
}

func (t *timers) apply(change *messages.Change, _ *Ledger) {
	for _, mark := range change.TimerMarks {
		t.marks = t.marks.with(mark)
	}
	if change.PendingTimers != nil {
		t.pending = *change.PendingTimers
	}
}

func (t *timers) snapshot(s *snapshot) {
	s.head().TimerMarks, s.head().PendingTimers = t.marks, new(t.pending)
}

// stored counts a timer, unless it is retention's copy of an earlier one.
func (t *timers) stored(f frame.Frame, logOffset int64) {
	if f.Handle() == logOffset {
		t.pending++
	}
}

func (t *timers) delivered(f frame.Frame) {
	t.marks = t.marks.with(&messages.TimerMark{DueMs: f.DueMS(), Handle: f.Handle(), Horizon: f.Horizon()})
	t.pending = max(0, t.pending-1)
}

// Timers gives the marks, and how many timers are pending.
func (l *Ledger) Timers() (TimerMarks, int64) { return l.timers.marks, l.timers.pending }

// Timer is a delayed message's place in time and in the log.
type Timer struct {
	DueMS int64
	// Handle is the log offset at which it was first stored, and LogOffset where it is now.
	Handle, LogOffset int64
}

// TimerOf describes the timer in a frame at a log offset.
func TimerOf(f frame.Frame, logOffset int64) Timer {
	return Timer{f.DueMS(), f.Handle(), logOffset}
}

// Compare orders timers as they are delivered, with the newest copy of one timer first.
func (t Timer) Compare(other Timer) int {
	return cmp.Or(cmp.Compare(t.DueMS, other.DueMS), cmp.Compare(t.Handle, other.Handle), cmp.Compare(other.LogOffset, t.LogOffset))
}

// Stored is the timer as messages and checkpoints have it.
func (t Timer) Stored() *messages.Timer {
	return &messages.Timer{DueMs: t.DueMS, Handle: t.Handle, LogOffset: t.LogOffset}
}

// TimerMarks say which timers are over. Timers are delivered in order, so one mark
// is usually enough, however many they are. There are more only while timers that
// were stored later are due earlier, as after the clock has gone back. The slice is
// replaced, never changed.
type TimerMarks []*messages.TimerMark

// reaches reports whether a timer is at or before a mark, in the order of delivery.
func reaches(mark *messages.TimerMark, dueMS, handle int64) bool {
	return dueMS < mark.DueMs || dueMS == mark.DueMs && handle <= mark.Handle
}

// Cover reports whether a timer is over.
func (m TimerMarks) Cover(dueMS, handle int64) bool {
	return slices.ContainsFunc(m, func(mark *messages.TimerMark) bool { return handle < mark.Horizon && reaches(mark, dueMS, handle) })
}

func (m TimerMarks) with(added *messages.TimerMark) TimerMarks {
	includes := func(a, b *messages.TimerMark) bool { return a.Horizon >= b.Horizon && reaches(a, b.DueMs, b.Handle) }
	var kept TimerMarks
	for _, mark := range m {
		if includes(mark, added) {
			return m
		} else if !includes(added, mark) {
			kept = append(kept, mark)
		}
	}
	return append(kept, added)
}

// CancelWindowMS bounds how far a timer's due time is from the one in an order that
// cancels it. RocketMQ matches those that it has rounded to the same second.
const CancelWindowMS = 1000

// cancellations is the section for the orders to drop timers. An order is here
// only round its time: until then it waits as a timer itself.
type cancellations struct {
	// dueMS has the times of each id's orders, ascending.
	dueMS      map[timerID][]int64
	earliestMS int64
}

type timerID struct {
	generation uint32
	uniqueID   string
}

func (c *cancellations) apply(change *messages.Change, _ *Ledger) {
	if beforeMS := change.Cancellations.GetForgetBeforeMs(); beforeMS > 0 {
		c.forgetBefore(beforeMS)
	}
	for _, order := range change.Cancellations.GetAdded() {
		c.add(timerID{order.Generation, string(order.UniqueId)}, order.DueMs)
	}
}

func (c *cancellations) add(id timerID, dueMS int64) {
	if len(c.dueMS) == 0 {
		c.dueMS, c.earliestMS = map[timerID][]int64{}, dueMS
	}
	if at, found := slices.BinarySearch(c.dueMS[id], dueMS); !found {
		c.dueMS[id] = slices.Insert(c.dueMS[id], at, dueMS)
	}
	c.earliestMS = min(c.earliestMS, dueMS)
}

func (c *cancellations) forgetBefore(timeMS int64) {
	c.earliestMS = math.MaxInt64
	for id, times := range c.dueMS {
		first, _ := slices.BinarySearch(times, timeMS)
		if first == len(times) {
			delete(c.dueMS, id)
			continue
		}
		c.dueMS[id] = times[first:]
		c.earliestMS = min(c.earliestMS, times[first])
	}
	if len(c.dueMS) == 0 {
		c.dueMS = nil // a map keeps the memory of its largest size
	}
}

func (c *cancellations) snapshot(s *snapshot) {
	ids := slices.SortedFunc(maps.Keys(c.dueMS), func(a, b timerID) int {
		return cmp.Or(cmp.Compare(a.generation, b.generation), cmp.Compare(a.uniqueID, b.uniqueID))
	})
	var orders []*messages.Cancellations_Order
	for _, id := range ids {
		for _, dueMS := range c.dueMS[id] {
			orders = append(orders, &messages.Cancellations_Order{Generation: id.generation, UniqueId: []byte(id.uniqueID), DueMs: dueMS})
		}
	}
	for added := range slices.Chunk(orders, snapshotPartItems) {
		s.add(&messages.Change{Cancellations: &messages.Cancellations{Added: added}})
	}
}

// Cancelled reports whether an order drops a timer, whose record is not empty.
func (l *Ledger) Cancelled(timer *local.PendingMessage) bool {
	if len(l.cancellations.dueMS) == 0 {
		return false
	}
	uniqueID := messages.Record(timer.Record).Properties().Get(messages.PropertyUniqueID)
	times := l.cancellations.dueMS[timerID{timer.Generation, string(uniqueID)}]
	first, _ := slices.BinarySearch(times, timer.DueMs-CancelWindowMS+1)
	return first < len(times) && times[first] < timer.DueMs+CancelWindowMS
}

// HasCancellationBefore reports whether the ledger has an order for an earlier time.
func (l *Ledger) HasCancellationBefore(timeMS int64) bool {
	return len(l.cancellations.dueMS) > 0 && l.cancellations.earliestMS < timeMS
}
