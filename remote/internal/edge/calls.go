package edge

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// sweepGap is the least time between two walks of a table in search of overdue calls.
const sweepGap = 100 * time.Millisecond

// Kind says which limits a request counts against.
type Kind byte

const (
	// Plain is any request but the two below.
	Plain Kind = iota
	// Send takes credit.
	Send
	// HeldPull is a pull, a pop or a peek that may wait for messages, so a shutdown does not wait for it.
	HeldPull
	kinds
)

// KindOf classifies a request.
func KindOf(request proto.Message) Kind {
	if _, send := request.(*messages.Send); send {
		return Send
	}
	if Hold(request) > 0 {
		return HeldPull
	}
	return Plain
}

// Hold is how long a request may wait for messages.
func Hold(request proto.Message) time.Duration {
	var holdMS int64
	switch r := request.(type) {
	case *messages.Pull:
		holdMS = r.HoldMs
	case *messages.Pop:
		holdMS = r.HoldMs
	case *messages.Peek:
		holdMS = r.HoldMs
	}
	return time.Duration(min(max(holdMS, 0), math.MaxInt32)) * time.Millisecond
}

// Call is a request that awaits its answer.
type Call[T any] struct {
	Kind     Kind
	Bytes    int64
	Deadline time.Time
	// State is what the gateway needs in order to pass the answer on.
	State T
}

type load struct{ calls, bytes int64 }

// Calls is a table of pending calls, by an id that fits a PID's RequestId. A call gets one
// answer because only one Remove finds it. The zero value is empty. It has no lock of its own.
type Calls[T any] struct {
	byID   map[uint32]Call[T]
	lastID uint32
	loads  [kinds]load
	due    time.Time
}

// NextID gives out an id that is not 0 and not in use.
func (cs *Calls[T]) NextID() uint32 {
	for {
		cs.lastID++
		if _, used := cs.byID[cs.lastID]; !used && cs.lastID != 0 {
			return cs.lastID
		}
	}
}

// Add enters a call and returns its id.
func (cs *Calls[T]) Add(call Call[T]) uint32 {
	if cs.byID == nil {
		cs.byID = map[uint32]Call[T]{}
	}
	id := cs.NextID()
	cs.byID[id] = call
	cs.loads[call.Kind].calls++
	cs.loads[call.Kind].bytes += call.Bytes
	cs.due = Earliest(cs.due, call.Deadline)
	return id
}

// State returns a call's state, or the zero value if the call is not pending.
func (cs *Calls[T]) State(id uint32) T { return cs.byID[id].State }

// SetState replaces the state of a call, if it is pending.
func (cs *Calls[T]) SetState(id uint32, state T) {
	if call, pending := cs.byID[id]; pending {
		call.State = state
		cs.byID[id] = call
	}
}

// Remove takes a call out, and reports whether it was pending.
func (cs *Calls[T]) Remove(id uint32) (Call[T], bool) {
	call, pending := cs.byID[id]
	if !pending {
		return call, false
	}
	delete(cs.byID, id)
	cs.loads[call.Kind].calls--
	cs.loads[call.Kind].bytes -= call.Bytes
	if len(cs.byID) == 0 {
		cs.due = time.Time{}
	}
	return call, true
}

// Len counts all calls.
func (cs *Calls[T]) Len() int { return len(cs.byID) }

// Count counts the calls of one kind.
func (cs *Calls[T]) Count(kind Kind) int64 { return cs.loads[kind].calls }

// Full reports whether the calls of one kind have reached either cap.
func (cs *Calls[T]) Full(kind Kind, maxCalls, maxBytes int64) bool {
	return cs.loads[kind].calls >= maxCalls || cs.loads[kind].bytes >= maxBytes
}

// IDs lists the calls of the given kinds, or with none all calls, oldest first.
func (cs *Calls[T]) IDs(of ...Kind) []uint32 {
	return cs.matching(func(call Call[T]) bool { return len(of) == 0 || slices.Contains(of, call.Kind) })
}

// Due is when Overdue may next find something. It is zero while there are no calls.
func (cs *Calls[T]) Due() time.Time { return cs.due }

// Overdue lists the calls whose deadline has passed, oldest first. Before Due it costs nothing.
func (cs *Calls[T]) Overdue(now time.Time) []uint32 {
	if cs.due.IsZero() || now.Before(cs.due) {
		return nil
	}
	cs.due = time.Time{}
	for _, call := range cs.byID {
		cs.due = Earliest(cs.due, call.Deadline)
	}
	if soonest := now.Add(sweepGap); cs.due.Before(soonest) {
		cs.due = soonest
	}
	return cs.matching(func(call Call[T]) bool { return !call.Deadline.After(now) })
}

// Hasten brings the deadlines of all but held pulls forward to the given one.
func (cs *Calls[T]) Hasten(deadline time.Time) {
	for id, call := range cs.byID {
		if call.Kind != HeldPull {
			cs.HastenCall(id, deadline)
		}
	}
}

// HastenCall brings one call's deadline forward to the given one.
func (cs *Calls[T]) HastenCall(id uint32, deadline time.Time) {
	if call := cs.byID[id]; call.Deadline.After(deadline) {
		call.Deadline = deadline
		cs.byID[id] = call
		cs.due = Earliest(cs.due, deadline)
	}
}

func (cs *Calls[T]) matching(match func(Call[T]) bool) (ids []uint32) {
	for id, call := range cs.byID {
		if match(call) {
			ids = append(ids, id)
		}
	}
	// Ids wrap around, so a call's age is its distance from the last one.
	slices.SortFunc(ids, func(a, b uint32) int { return cmp.Compare(cs.lastID-b, cs.lastID-a) })
	return ids
}

// Earliest returns the earlier of two times, where zero means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
