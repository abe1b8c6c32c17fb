package edge

import "sync/atomic"

// BacklogLimits bound the bytes that wait for a peer to read them.
type BacklogLimits struct {
	// From PauseReplyBytes on the peer's requests are not read, if the gateway asks Paused.
	PauseReplyBytes int64
	// From PullReplyBytes on it gets no pulled records, and at CloseReplyBytes it loses its connection.
	PullReplyBytes, CloseReplyBytes int64
	// From ServerReplyBytes on, for all connections together, no peer that is behind gets records.
	ServerReplyBytes int64
}

// Backlog counts what one connection has yet to write. It is safe for concurrent use.
type Backlog struct {
	Limits BacklogLimits
	// Server is the sum over a server's connections. It is nil if that has no limit.
	Server *atomic.Int64
	bytes  atomic.Int64
}

// Bytes is how much waits.
func (b *Backlog) Bytes() int64 { return b.bytes.Load() }

// Add counts bytes that have been queued, and returns how many now wait.
func (b *Backlog) Add(bytes int64) int64 {
	if b.Server != nil {
		b.Server.Add(bytes)
	}
	return b.bytes.Add(bytes)
}

// Remove counts bytes that have left the queue, and reports whether that ends a pause.
func (b *Backlog) Remove(bytes int64) (resumed bool) {
	left := b.Add(-bytes)
	return left < b.Limits.PauseReplyBytes && left+bytes >= b.Limits.PauseReplyBytes
}

// Paused reports whether the gateway should read no further requests.
func (b *Backlog) Paused() bool { return b.Bytes() >= b.Limits.PauseReplyBytes }

// Congested reports whether, with more bytes queued, the peer is too far behind for pulled records.
func (b *Backlog) Congested(more int64) bool {
	waiting := b.Bytes()
	serverFull := b.Server != nil && b.Server.Load() >= b.Limits.ServerReplyBytes
	return waiting+more >= b.Limits.PullReplyBytes || waiting > 0 && serverFull
}

// Overflows reports whether, with more bytes queued, the connection must be closed.
// A reply is never dropped from a connection that lives on.
func (b *Backlog) Overflows(more int64) bool { return b.Bytes()+more >= b.Limits.CloseReplyBytes }
