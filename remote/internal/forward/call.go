package forward

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// here stands for this broker where a leader's address is expected.
const here = ""

// call is a request, from the moment a gateway asks until it has the answer.
type call struct {
	grant   edge.Grant
	request proto.Message
	sender  *actor.PID
	// number counts the connection's calls.
	number uint64
	isSend bool
	// asked is when the gateway asked. From holdEnds on it waits for no leader.
	asked, holdEnds time.Time
	// refusal is the last one that it has got, or nil.
	refusal *messages.Error

	// attempt is nil while the call waits.
	attempt *attempt
}

// attempt is a call on its way to one broker.
type attempt struct {
	// to is a leader's address, or here. id is the attempt's number on the link, or 0 for here.
	to string
	id uint32
	// last: its answer stands, whatever that is.
	last bool
	// probes: it is a send that went alone, to find out whether that broker takes sends.
	probes bool
	// graceEnds is set while that broker no longer leads.
	graceEnds time.Time
}

// commitsOrWrites reports whether a request shows that its client takes this broker for the master.
func commitsOrWrites(request proto.Message) bool {
	if pull, ok := request.(*messages.Pull); ok {
		return pull.CommitOffset != nil
	}
	return placeOf(request) == messages.Request_LEADER
}

// mayRepeat reports whether an answer leaves the request to the next leader.
func (c *call) mayRepeat(answer proto.Message, lead Lead) bool {
	refusal, refused := answer.(*messages.Error)
	switch {
	case !refused || c.attempt.last:
		return false
	case refusal.NotLeading:
		return true
	case c.attempt.to == here:
		return refusal.Code == messages.Error_UNAVAILABLE && !lead.Here
	}
	return refusal.NotSent || refusal.Code == messages.Error_UNCERTAIN && isIdempotent(c.request)
}

// isIdempotent reports whether a request does no harm if it takes effect twice.
func isIdempotent(request proto.Message) bool {
	switch request.(type) {
	case *messages.CommitOffset, *messages.LockQueues, *messages.UnlockQueues, *messages.SettleReceipts, *messages.EndTransaction, *messages.Peek:
		return true
	case *messages.Pop: // what the first one may have taken returns by itself
		return true
	case *messages.ConsumeDirectly:
		return false
	}
	return placeOf(request) == messages.Request_MEANT_BROKER
}

// renewPoll makes a request that may wait for messages fit to be made again. It takes the time that has
// passed off the wait, and drops the offset that a pull carries, which may be outdated by now.
func (c *call) renewPoll(now time.Time) {
	holdMS := max(edge.Hold(c.request)-now.Sub(c.asked), 0).Milliseconds()
	renewed := proto.Clone(c.request)
	switch r := renewed.(type) {
	case *messages.Pull:
		r.HoldMs, r.CommitOffset = holdMS, nil
	case *messages.Pop:
		r.HoldMs = holdMS
	case *messages.Peek:
		r.HoldMs = holdMS
	}
	if c.grant.Message == c.request {
		c.grant.Message = renewed
	}
	c.request, c.asked, c.holdEnds = renewed, now, now.Add(holdTime)
}

func placeOf(request proto.Message) messages.Request_Place {
	return messages.Declaration(request).GetPlace()
}
