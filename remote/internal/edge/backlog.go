package edge

import (
	"sync/atomic"

	"github.com/troupemq/troupe/messages/budget"
)

// BacklogLimits bound the bytes that wait for a peer to read them.
type BacklogLimits struct {
	// From PauseReplyBytes on the peer's requests are not read, if the gateway asks Paused.
	PauseReplyBytes int64
	// From PullReplyBytes on it gets no pulled records, and at CloseReplyBytes it loses its connection.
	PullReplyBytes, CloseReplyBytes int64
}

// Within lowers the limits so that one connection leaves most of a budget's room for replies to others.
func (l BacklogLimits) Within(memory *budget.Budget) BacklogLimits {
	l.PullReplyBytes = min(l.PullReplyBytes, memory.Replies.LimitBytes()/4)
	return l
}

// Backlog counts what one connection has yet to write. It is safe for concurrent use.
type Backlog struct {
	Limits BacklogLimits
	// Memory, unless it is nil, is charged with all that waits.
	Memory *budget.Share
	bytes  atomic.Int64
	// draining: the reading has stopped for want of memory, until nothing waits.
	draining atomic.Bool
}

// Bytes is how much waits.
func (b *Backlog) Bytes() int64 { return b.bytes.Load() }

// Add counts bytes that have been queued, and returns how many now wait.
func (b *Backlog) Add(bytes int64) int64 {
	if b.Memory != nil {
		b.Memory.Add(bytes)
	}
	return b.bytes.Add(bytes)
}

// Remove counts bytes that have left the queue, and reports whether that ends a pause.
func (b *Backlog) Remove(bytes int64) (resumed bool) {
	if b.Memory != nil {
		b.Memory.Return(bytes)
	}
	left := b.bytes.Add(-bytes)
	if left == 0 && b.draining.Swap(false) {
		return true
	}
	return left < b.Limits.PauseReplyBytes && left+bytes >= b.Limits.PauseReplyBytes
}

// Paused reports whether the gateway should read no further requests.
func (b *Backlog) Paused() bool {
	if b.Bytes() >= b.Limits.PauseReplyBytes {
		return true
	}
	if b.Memory == nil || b.Bytes() == 0 || b.Memory.HasRoom() {
		return false
	}
	b.draining.Store(true)
	return b.Bytes() > 0 // had the last bytes left just before, nobody would end the pause
}

// Congested reports whether, with more bytes queued, the peer is too far behind for pulled records.
func (b *Backlog) Congested(more int64) bool {
	return b.Bytes()+more >= b.Limits.PullReplyBytes
}

// Overflows reports whether, with more bytes queued, the connection must be closed.
// A reply is never dropped from a connection that lives on.
func (b *Backlog) Overflows(more int64) bool { return b.Bytes()+more >= b.Limits.CloseReplyBytes }
