package grpcport

import (
	"context"
	"sync/atomic"

	"golang.org/x/net/http2"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// This file charges calls to the node's budget, and keeps one connection from taking all of it.

// assuredCallBytes of a connection's calls may use the last of the node's room for calls.
const assuredCallBytes = 4 * callBytes

var errBusy = status.Error(codes.ResourceExhausted, "too many calls are under way; try again later")

func noRoomIn(share *budget.Share) error {
	return status.Error(codes.ResourceExhausted, share.Full().Error())
}

// connMemory is what one connection may hold. Large requests have their own limit, so that they never hold up acknowledgements and heartbeats.
type connMemory struct {
	smallBytes atomic.Int64
	large      *semaphore.Weighted
	// These watch the client as it sends large requests, as it makes room for replies, and as it reads the socket.
	sending, receiving stallGroup
	reading            *edge.StallWatch
}

// stallGroup is one watch for all the calls that wait for their client. They share the connection's
// speed, so each alone may seem to stall. It needs the connection's mutex.
type stallGroup struct {
	*edge.StallWatch
	calls int
}

func (g *stallGroup) enter() {
	g.calls++
	g.Begin()
}

func (g *stallGroup) leave() {
	g.calls--
	if g.calls == 0 {
		g.End()
	}
}

func (c *conn) openMemory() {
	node := c.server.budget
	c.memory.large = semaphore.NewWeighted(c.server.limits.ConnectionLargeBytes)
	c.memory.sending.StallWatch = edge.NewStallWatch(c.evict, node.Arriving)
	c.memory.receiving.StallWatch = edge.NewStallWatch(c.evict, node.Replies, node.Arriving)
	c.memory.reading = edge.NewStallWatch(c.evict, node.Replies)
}

// closeMemory comes when the connection has ended, and writes no more.
func (c *conn) closeMemory() {
	c.memory.sending.Close()
	c.memory.receiving.Close()
	c.memory.reading.Close()
	c.unsent.close()
}

// evict ends the connection of a client that has stalled. It takes mu.
func (c *conn) evict(reason error) {
	c.server.log.Warn("closing a connection", "peer", c.remote, "reason", reason)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.goAway(http2.ErrCodeEnhanceYourCalm, reason.Error())
	c.hangUp()
}

// held is what a call has taken, in bytes: for itself, for a large request, and to decode a request.
type held struct{ small, large, decoded int64 }

// holdSmall raises a call's small memory to so many bytes, and reports whether there was room.
func (c *call) holdSmall(bytes int64) bool {
	more := bytes - c.held.small
	if more <= 0 {
		return true
	}
	calls, own := c.conn.server.budget.Calls, c.conn.memory.smallBytes.Load()+more
	if own > c.conn.server.limits.ConnectionCallBytes || own > assuredCallBytes && !calls.HasSpareRoom() || !calls.TryTake(more) {
		return false
	}
	c.conn.memory.smallBytes.Add(more)
	c.held.small = bytes
	return true
}

// largeCost counts a request twice, since it is copied as it is decoded.
func largeCost(requestBytes int64) int64 { return min(2*requestBytes, budget.LargestBytes) }

// takeLarge waits behind the connection's other large requests until ctx ends, and
// then a little for the node's memory. It must not have the mutex.
func (c *conn) takeLarge(ctx context.Context, bytes int64) (taken bool) {
	if c.memory.large.Acquire(ctx, bytes) != nil {
		return false
	}
	if !edge.Await(ctx, c.server.budget.Arriving, largeCost(bytes), c.server.limits.RoomWait) {
		c.memory.large.Release(bytes)
		return false
	}
	return true
}

// release needs no mutex.
func (c *conn) release(taken held) {
	node := c.server.budget
	if taken.small > 0 {
		c.memory.smallBytes.Add(-taken.small)
		node.Calls.Return(taken.small)
	}
	if taken.large > 0 {
		c.memory.large.Release(taken.large)
		node.Arriving.Return(largeCost(taken.large))
	}
	if taken.decoded > 0 {
		node.Work.Return(taken.decoded)
	}
}
