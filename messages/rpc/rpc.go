// Package rpc waits: for an actor's answer, or between attempts. It is for code outside any actor,
// since no actor may block on another. The PID may be local or remote.
//
//	route, err := rpc.Call[*messages.Route](ctx, system, registry, &messages.GetRoute{Topic: "orders"})
package rpc

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Call returns the answer that a request names. The error is a *messages.Error or the cause of ctx.
func Call[T proto.Message](ctx context.Context, system *actor.ActorSystem, target *actor.PID, request proto.Message) (none T, _ error) {
	answer, err := Exchange(ctx, system, target, request)
	if err != nil {
		return none, err
	}
	switch answer := answer.(type) {
	case *messages.Error:
		return none, answer
	case T:
		return answer, nil
	}
	return none, messages.Errorf(messages.Error_INTERNAL, "unexpected answer %T", answer)
}

// Exchange returns whatever is answered, a *messages.Error too. The error is the cause of ctx.
func Exchange(ctx context.Context, system *actor.ActorSystem, target *actor.PID, request any) (any, error) {
	answers := make(inbox, 1)
	pid, _ := system.ProcessRegistry.Add(answers, "call"+system.ProcessRegistry.NextId())
	defer system.ProcessRegistry.Remove(pid)
	system.Root.RequestWithCustomSender(target, request, pid)
	select {
	case answer := <-answers:
		return answer, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Sleep waits for d, or until ctx ends. It reports whether ctx is still going on.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// inbox is a process that takes one answer. Protoactor's futures have a fixed
// timeout and race against their own reply.
type inbox chan any

func (b inbox) SendUserMessage(_ *actor.PID, envelope any) {
	answer := actor.UnwrapEnvelopeMessage(envelope)
	messages.LeaseOf(answer).Release() // the caller is no peer
	if _, dead := answer.(*actor.DeadLetterResponse); dead {
		answer = messages.Errorf(messages.Error_UNAVAILABLE, "the actor has stopped")
	}
	select {
	case b <- answer:
	default:
	}
}

func (inbox) SendSystemMessage(*actor.PID, any) {}
func (inbox) Stop(*actor.PID)                   {}
