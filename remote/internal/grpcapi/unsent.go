package grpcapi

import (
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"

	"github.com/troupemq/troupe/messages/budget"
)

// This file bounds the messages and check-backs that wait for clients to read them.

// maxClientUnsentBytes is for one client, on a node with memory enough.
const maxClientUnsentBytes = 64 << 20

// unsentCost counts a message twice, since it is copied as it is encoded.
func unsentCost(bytes int) int64 { return min(2*int64(bytes), budget.LargestBytes) }

// takeUnsent takes memory for what is to be written to a client, unless too much is unread to take on more.
func (s *Service) takeUnsent(c *client, bytes int64) *v2.Status {
	if status := s.checkUnsent(c); status != nil {
		return status
	}
	if !s.budget.Replies.TryTake(bytes) {
		return noRoomIn(s.budget.Replies)
	}
	c.unsentBytes.Add(bytes)
	return nil
}

func (s *Service) returnUnsent(c *client, bytes int64) {
	if bytes > 0 {
		c.unsentBytes.Add(-bytes)
		s.budget.Replies.Return(bytes)
	}
}

// checkUnsent keeps a part of the room for clients that have read everything, so that stalled ones do not hold them up.
func (s *Service) checkUnsent(c *client) *v2.Status {
	own, replies := c.unsentBytes.Load(), s.budget.Replies
	if own >= min(maxClientUnsentBytes, replies.LimitBytes()/2) || own > 0 && !replies.HasSpareRoom() {
		return failure(v2.Code_TOO_MANY_REQUESTS, "too many bytes of earlier replies wait to be read")
	}
	return nil
}

func noRoomIn(share *budget.Share) *v2.Status {
	return failure(v2.Code_TOO_MANY_REQUESTS, "%v", share.Full())
}
