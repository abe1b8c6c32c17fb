package kit

import (
	"context"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// As returns an answer as the type that its request names, or else the error.
func As[T proto.Message](answer proto.Message) (T, *messages.Error) {
	result, ok := answer.(T)
	if failed, refused := answer.(*messages.Error); refused {
		return result, failed
	} else if !ok {
		return result, messages.Errorf(messages.Error_INTERNAL, "unexpected answer %T", answer)
	}
	return result, nil
}

// Refusal returns the answer if it is an error, and otherwise nil.
func Refusal(answer proto.Message) *messages.Error {
	failed, _ := answer.(*messages.Error)
	return failed
}

// Outcome is the answer for a request without a result.
func Outcome(err error) proto.Message {
	if err != nil {
		return messages.AsError(err)
	}
	return &messages.Done{}
}

// Gather collects the answers to several requests, which are made inside ask with
// a function from expect each. It then calls done with the first error, or Done.
func Gather(ask func(expect func() func(proto.Message)), done func(proto.Message)) {
	waiting := 1
	var outcome proto.Message = &messages.Done{}
	arrived := func(answer proto.Message) {
		if failed := Refusal(answer); failed != nil && Refusal(outcome) == nil {
			outcome = failed
		}
		if waiting--; waiting == 0 {
			done(outcome)
		}
	}
	ask(func() func(proto.Message) {
		waiting++
		return arrived
	})
	arrived(nil)
}

// inbox is a process that lives for one call. Protoactor's futures have a fixed
// timeout and race against their own reply.
type inbox struct {
	answer     chan any
	terminated chan struct{}
	once       sync.Once
}

func openInbox(system *actor.ActorSystem) (*inbox, *actor.PID) {
	box := &inbox{answer: make(chan any, 1), terminated: make(chan struct{})}
	pid, _ := system.ProcessRegistry.Add(box, "call"+system.ProcessRegistry.NextId())
	return box, pid
}

func (b *inbox) SendUserMessage(_ *actor.PID, envelope any) {
	answer := actor.UnwrapEnvelopeMessage(envelope)
	if _, dead := answer.(*actor.DeadLetterResponse); dead {
		answer = messages.Errorf(messages.Error_UNAVAILABLE, "the actor has stopped")
	}
	select {
	case b.answer <- answer:
	default:
	}
}

func (b *inbox) SendSystemMessage(_ *actor.PID, msg any) {
	if _, ok := msg.(*actor.Terminated); ok {
		b.once.Do(func() { close(b.terminated) })
	}
}

func (b *inbox) Stop(*actor.PID) {}

// Call asks from outside any actor and waits. The error is a *messages.Error or that of ctx.
func Call[T proto.Message](ctx context.Context, system *actor.ActorSystem, target *actor.PID, request proto.Message) (T, error) {
	var none T
	answer, err := Exchange(ctx, system, target, request)
	if err != nil {
		return none, err
	}
	result, failed := As[T](answer.(proto.Message))
	if failed != nil {
		return none, failed
	}
	return result, nil
}

// Exchange is Call for an actor that need not speak protobuf. The error is that of ctx.
func Exchange(ctx context.Context, system *actor.ActorSystem, target *actor.PID, request any) (any, error) {
	box, pid := openInbox(system)
	defer system.ProcessRegistry.Remove(pid)
	system.Root.RequestWithCustomSender(target, request, pid)
	select {
	case answer := <-box.answer:
		return answer, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Stop ends an actor with its children, and waits for that.
func Stop(ctx context.Context, system *actor.ActorSystem, target *actor.PID) error {
	box, pid := openInbox(system)
	defer system.ProcessRegistry.Remove(pid)
	process, _ := system.ProcessRegistry.Get(target)
	process.SendSystemMessage(target, &actor.Watch{Watcher: pid})
	system.Root.Stop(target)
	select {
	case <-box.terminated:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
