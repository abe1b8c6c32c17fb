package actorkit

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// As returns an answer as the type that its request names, or else the error.
func As[T proto.Message](answer proto.Message) (T, *messages.Error) {
	result, ok := answer.(T)
	failed := Refusal(answer)
	if !ok && failed == nil {
		failed = messages.Errorf(messages.Error_INTERNAL, "unexpected answer %T", answer)
	}
	return result, failed
}

// Expect makes the function that takes an answer. It calls then with the result, or else refused with the error.
func Expect[T proto.Message](refused func(proto.Message), then func(T)) func(proto.Message) {
	return func(answer proto.Message) {
		if result, refusal := As[T](answer); refusal != nil {
			refused(refusal)
		} else {
			then(result)
		}
	}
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
		waiting--
		if waiting == 0 {
			done(outcome)
		}
	}
	ask(func() func(proto.Message) {
		waiting++
		return arrived
	})
	arrived(nil)
}

// Answer replies from outside an actor. The asker finds its request id in the answer's sender.
func Answer(system *actor.ActorSystem, asker *actor.PID, answer proto.Message) {
	if asker != nil {
		system.Root.RequestWithCustomSender(asker, answer, asker)
	}
}

// PendingReplies are the requests whose answers wait for other actors. The zero value has none.
type PendingReplies struct {
	askers map[uint64]*actor.PID // by order of arrival
	count  uint64
}

// Defer returns a function that answers the current request, once.
func (p *PendingReplies) Defer(ctx *Context) func(proto.Message) {
	var asker *actor.PID
	if sender := ctx.Sender(); sender != nil { // a copy, since a sender may use one PID for several requests
		asker = &actor.PID{Address: sender.Address, Id: sender.Id, RequestId: sender.RequestId}
	}
	if p.askers == nil {
		p.askers = map[uint64]*actor.PID{}
	}
	p.count++
	number := p.count
	p.askers[number] = asker
	return func(answer proto.Message) {
		if _, pending := p.askers[number]; pending {
			delete(p.askers, number)
			ctx.Answer(asker, answer)
		}
	}
}

// Abandon answers those that are still pending with UNCERTAIN. An instance calls it as it ends.
func (p *PendingReplies) Abandon(ctx *Context) {
	for _, asker := range collect.ValuesByKey(p.askers) {
		ctx.Answer(asker, messages.Errorf(messages.Error_UNCERTAIN, "the broker was interrupted, and the request may or may not have taken effect"))
	}
	p.askers = nil
}

// Session names the actor that a client's requests come from: its connection, or
// one of the SDK's own actors.
type Session struct{ Address, ID string }

// SessionOf is the session of a request's sender, which may be nil.
func SessionOf(sender *actor.PID) Session { return Session{sender.GetAddress(), sender.GetId()} }

// PID addresses the session.
func (s Session) PID() *actor.PID { return actor.NewPID(s.Address, s.ID) }
