package edge

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

// This file says what requests and answers cost of a node's budget.

const (
	// callBytes is what a pending request costs beside its own bytes: its entries in tables and mailboxes.
	callBytes = 256
	// An answer of up to smallAnswerBytes is always passed on.
	smallAnswerBytes = 4 << 10
)

// TakeForCall charges the budget with a request that is not a Send, or says why there is no room for it.
// ReturnForCall follows when it is answered.
func TakeForCall(memory *budget.Budget, kind Kind, requestBytes int64) *messages.Error {
	bytes := callBytes + requestBytes
	if kind == Plain {
		return Take(memory.Work, bytes)
	}
	// Only its queue knows whether a pull must wait, and refuses it then if the share is full.
	// So the gateway lets it through a little beyond that, and those that need not wait are served.
	waiting := memory.Waiting
	if waiting.UsedBytes()+bytes > waiting.LimitBytes()/4*5 {
		return Busy(waiting)
	}
	waiting.Add(bytes)
	return nil
}

// AddForCall is TakeForCall for a request that must not be refused.
func AddForCall(memory *budget.Budget, kind Kind, requestBytes int64) {
	shareOf(memory, kind).Add(callBytes + requestBytes)
}

// ReturnForCall gives back what either of those took.
func ReturnForCall(memory *budget.Budget, kind Kind, requestBytes int64) {
	shareOf(memory, kind).Return(callBytes + requestBytes)
}

func shareOf(memory *budget.Budget, kind Kind) *budget.Share {
	if kind == HeldPull {
		return memory.Waiting
	}
	return memory.Work
}

// Take takes bytes for a request. It refuses one that could never fit as bad, and any other as busy.
func Take(share *budget.Share, bytes int64) *messages.Error {
	if bytes > share.MostBytes() {
		return TooCostly(share, bytes)
	}
	if !share.TryTake(bytes) {
		return Busy(share)
	}
	return nil
}

// Await takes bytes, and waits in line for them for a time at most, or until ctx ends. It reports whether it has them.
func Await(ctx context.Context, share *budget.Share, bytes int64, wait time.Duration) bool {
	if !share.Wanted(share.Refusals()) && share.TryTake(bytes) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return share.Take(ctx, bytes) == nil
}

// TooCostly refuses a request that needs more than a share can ever give.
func TooCostly(share *budget.Share, bytes int64) *messages.Error {
	return messages.Errorf(messages.Error_BAD_REQUEST, "the request needs about %d MiB of memory, and this node has %d MiB for one", bytes>>20, share.MostBytes()>>20)
}

// Busy refuses a request for which a share has no room at present.
func Busy(share *budget.Share) *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "%v", share.Full())
}

// InPlaceOf is the refusal for an answer that has found no memory. Only after a plain read can it say that nothing has happened.
func InPlaceOf(answer any, replies *budget.Share) *messages.Error {
	switch answer.(type) {
	case *messages.Pulled, *messages.Found:
		return Busy(replies)
	}
	return messages.Errorf(messages.Error_UNCERTAIN, "the request was served, but its answer is dropped: %v", replies.Full())
}

// ReserveReply finds memory for an answer until the gateway has queued its reply, and reports whether there is any.
// Records that this node has read bring their own. Encoding any other answer takes growth times its size.
// The lease may be nil.
func ReserveReply(replies *budget.Share, answer proto.Message, growth int64) (_ *budget.Lease, reserved bool) {
	if lease := messages.LeaseOf(answer); lease != nil {
		return lease, true
	}
	if _, refusal := answer.(*messages.Error); refusal {
		return nil, true
	}
	bytes := int64(proto.Size(answer))
	if bytes <= smallAnswerBytes {
		return nil, true
	}
	if _, hasRecords := answer.(interface{ GetRecords() []byte }); !hasRecords {
		bytes *= growth
	}
	bytes = min(bytes, budget.LargestBytes)
	if !replies.TryTake(bytes) {
		return nil, false
	}
	return replies.Lease(bytes), true
}
