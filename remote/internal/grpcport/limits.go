package grpcport

import (
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// callBytes is what an open call is taken to cost, apart from its request: its stack and its headers.
	callBytes = 8 << 10
	// windowBytes is how much of a stream a client may send before the server reads it.
	windowBytes = 64 << 10
)

// Limits bound what clients can make a server hold.
type Limits struct {
	// Streams is how many calls one connection may have open. Clients queue the rest.
	Streams uint32
	// HeaderBytes and RequestBytes bound one call's metadata, and each message that it sends.
	HeaderBytes  uint32
	RequestBytes int64
	// A connection's open calls have this much memory. A call counts as callBytes
	// and its request, up to windowBytes of that. One that does not fit is refused.
	ConnectionCallBytes int64
	// A connection's requests above windowBytes share this much. One that does not fit waits, unread.
	ConnectionLargeBytes int64
	// RoomWait is how long it then waits for the node's memory.
	RoomWait time.Duration
	// Arrival is how long a request may take to arrive.
	Arrival time.Duration
}

// DefaultLimits are those of a node.
func DefaultLimits() Limits {
	return Limits{
		Streams:     4096,
		HeaderBytes: 8 << 10, RequestBytes: messages.MaxSendBytes + 1<<20,
		ConnectionCallBytes:  96 << 20,
		ConnectionLargeBytes: 32 << 20, RoomWait: edge.RoomWait,
		Arrival: 30 * time.Second,
	}
}

// within lowers a connection's limits for a node that has little memory.
func (l Limits) within(memory *budget.Budget) Limits {
	l.ConnectionCallBytes = min(l.ConnectionCallBytes, memory.Calls.LimitBytes()/2)
	l.ConnectionLargeBytes = min(l.ConnectionLargeBytes, max(memory.Arriving.LimitBytes()/4, l.RequestBytes))
	return l
}
