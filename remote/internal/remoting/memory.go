package remoting

import (
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// This file has what a connection's actor does for the node's budget.

// jsonGrowth is how many times its own size an answer takes while it is written as JSON.
const jsonGrowth = 8

// reserveDecoding takes memory to decode the current frame, or says why there is none.
func (c *connection) reserveDecoding(bytes int64) *messages.Error {
	work := c.Budget.Work
	if all := c.decodingBytes + bytes; all > work.MostBytes() {
		return edge.TooCostly(work, all)
	}
	if !work.TryTake(bytes) {
		return edge.Busy(work)
	}
	c.decodingBytes += bytes
	return nil
}

// endDecoding gives that memory back, and returns how much it was.
func (c *connection) endDecoding() (bytes int64) {
	bytes, c.decodingBytes = c.decodingBytes, 0
	if bytes > 0 {
		c.Budget.Work.Return(bytes)
	}
	return bytes
}

// refuseCutFrame answers the current frame, whose body has found no memory. Its signature cannot be checked, and need not be.
func (c *connection) refuseCutFrame() {
	c.parsed = false
	refusal := edge.Busy(c.Budget.Arriving)
	if c.request.OneWay {
		c.Log.Warn("dropping a one-way request", "peer", c.peer, "code", c.request.Code, "reason", refusal.Text)
	}
	c.refuse(c.request.Origin, refusal)
}

// dropCalls gives back the memory of the requests that will never be answered. That of sends goes with their credit.
func (c *connection) dropCalls() {
	for _, id := range c.calls.IDs(edge.Plain, edge.HeldPull) {
		dropped, _ := c.calls.Remove(id)
		edge.ReturnForCall(c.Budget, dropped.Kind, dropped.Bytes)
	}
}
