// Package kit is what every Troupe actor is built with: one supervisor strategy,
// and a context whose requests, timers and background work end with the instance
// that started them.
//
//	pid := system.Root.Spawn(kit.Props(log, func() kit.Actor { return new(counter) }))
package kit

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Actor is one instance of an actor. A restart makes another. It gets
// *actor.Started first, and *actor.Restarting or *actor.Stopping last.
//
// A request on which an instance panics is answered UNCERTAIN. A notice, which is a
// protobuf message without a sender, has nobody to tell and send it again. So the
// next instance gets it once more, ahead of the mailbox, and it must bear repeating.
type Actor interface {
	Receive(*Context)
}

// Option changes how an actor runs.
type Option uint8

const (
	// Pinned keeps a goroutine for the actor, which makes waking it cheaper.
	Pinned Option = 1 << iota
	// Parent keeps the actor's children running through its own restart.
	Parent
	// TopLevel supervises an actor that has no parent.
	TopLevel
	// plain passes answers to Receive like any other message.
	plain
)

// NewSystem makes an actor system that logs nothing by itself: protoactor's own
// lines would show message bodies, and a failure is logged here with its stack.
func NewSystem() *actor.ActorSystem {
	system := actor.NewActorSystem(
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }),
		actor.WithDeadLetterThrottleInterval(time.Millisecond), // a goroutine sleeps for this long after a dead letter
	)
	system.Extensions.Register(new(census))
	// Protoactor's own answer to a dead letter lacks the number of the request.
	system.EventStream.Subscribe(func(event any) {
		if dead, ok := event.(*actor.DeadLetterEvent); ok && dead.Sender.GetRequestId() != 0 && !dead.Sender.Equal(dead.PID) {
			Answer(system, dead.Sender, messages.Errorf(messages.Error_UNAVAILABLE, "%s is not running", dead.PID.GetId()))
		}
	})
	return system
}

// Props describe one actor, and are spawned once.
func Props(log *slog.Logger, produce func() Actor, options ...Option) *actor.Props {
	s := &shell{produce: produce}
	s.ctx.log = log
	for _, option := range options {
		s.options |= option
	}
	settings := []actor.PropsOption{actor.WithSupervisor(strategy{}), actor.WithMailbox(func() actor.Mailbox {
		s.vitals.mailbox = newMailbox()
		return s.vitals.mailbox
	})}
	if s.options&TopLevel != 0 {
		settings = append(settings, actor.WithGuardian(strategy{}))
	}
	var dispatcher actor.Dispatcher = roomy{}
	if s.options&Pinned != 0 {
		s.pin = newPin()
		dispatcher = s.pin
	}
	settings = append(settings, actor.WithDispatcher(dispatcher))
	return actor.PropsFromProducer(func() actor.Actor { return s }, settings...)
}

// Supervised gives an ordinary top-level actor the same supervision. Since its
// questions may outlast a restart, an answer is given once more too, like a notice.
func Supervised(log *slog.Logger, produce actor.Producer) *actor.Props {
	return Props(log, func() Actor { return plainActor{produce()} }, TopLevel, plain)
}

type plainActor struct{ actor.Actor }

func (p plainActor) Receive(ctx *Context) { p.Actor.Receive(ctx.Context) }

// shell lasts as long as the PID, and holds the current instance.
type shell struct {
	produce  func() Actor
	options  Option
	pin      *pin
	instance Actor
	ctx      Context
	backoff  Backoff
	stopped  bool
	vitals   vitals
	// missed has what the next instance gets once more.
	missed []repeating
}

func (s *shell) Receive(c actor.Context) {
	if s.ctx.Context = c; s.vitals.id == "" {
		s.vitals.enrol(c)
	}
	switch msg := c.Message().(type) {
	case *actor.Restarting:
		s.end(msg)
	case *actor.Stopping:
		s.end(msg)
		s.stopped = true // protoactor goes on delivering while the children stop
	case *actor.Stopped:
		if s.options&plain != 0 && s.instance != nil {
			s.end(msg)
		}
		s.pin.release()
		s.vitals.strikeOff()
	default:
		if !s.stopped {
			s.deliver(msg)
		}
	}
}

func (s *shell) deliver(msg any) {
	ctx := &s.ctx
	defer s.escalate()
	if s.instance == nil || ctx.ended {
		if _, starting := msg.(*actor.Started); !starting && s.options&Parent == 0 {
			return // between instances
		}
		ctx.begin()
		s.instance = s.produce()
		s.vitals.observe(&actor.Started{})
		ctx.deliver(s.instance, &actor.Started{})
		s.repeatMissed()
	}
	switch msg := msg.(type) {
	case *actor.Started, revive:
	case *callback:
		s.vitals.observe(msg)
		ctx.run(msg)
	default:
		if s.vitals.observe(msg); s.options&plain != 0 || !ctx.takeAnswer() {
			ctx.deliver(s.instance, msg)
		}
	}
}

func (s *shell) repeatMissed() {
	inHand := s.ctx.Context
	defer func() { s.ctx.Context = inHand }()
	for len(s.missed) > 0 {
		next := s.missed[0]
		next.Context = inHand
		s.missed, s.ctx.Context = s.missed[1:], next
		s.vitals.observe(next.message)
		s.ctx.deliver(s.instance, next.message)
	}
}

// repeating is a context with an earlier message in place of the one in hand.
type repeating struct {
	actor.Context
	message proto.Message
	sender  *actor.PID
}

func (r repeating) Message() any          { return r.message }
func (r repeating) Sender() *actor.PID    { return r.sender }
func (r repeating) Forward(to *actor.PID) { r.RequestWithCustomSender(to, r.message, r.sender) }

// end tells the instance that it is over. A panic there would undo a stop, so it is only logged.
func (s *shell) end(msg any) {
	_, stopped := msg.(*actor.Stopped)
	if s.instance == nil || s.ctx.ended && !stopped {
		return
	}
	defer func() {
		if reason := recover(); reason != nil {
			s.logPanic(reason)
		}
		s.ctx.finish()
	}()
	s.ctx.deliver(s.instance, msg)
}

// escalate turns a panic into a failure for the supervisor, and answers the request that caused it.
func (s *shell) escalate() {
	reason := recover()
	if reason == nil {
		return
	}
	ctx := &s.ctx
	if failed, ok := reason.(givenUp); ok {
		ctx.log.Error("restarting an actor", "actor", ctx.Self().Id, "error", failed.error)
		ctx.cause = failed.Error()
	} else {
		s.logPanic(reason)
		ctx.cause = fmt.Sprintf("%s failed: %v", ctx.Self().Id, reason)
		if asker := ctx.Sender(); asker != nil && !ctx.isAnswer() {
			ctx.Answer(asker, messages.Errorf(messages.Error_UNCERTAIN, "%s", ctx.cause))
		} else if msg, ok := ctx.Context.Message().(proto.Message); ok && (asker == nil || s.options&plain != 0) {
			s.missed = append(s.missed, repeating{message: msg, sender: asker})
		}
	}
	s.vitals.failed(ctx.cause)
	resume := s.options&Parent != 0
	if resume {
		s.end(&actor.Restarting{})
		ctx.Send(ctx.Self(), revive{})
	}
	panic(failure{delay: s.backoff.Next(), resume: resume})
}

func (s *shell) logPanic(reason any) {
	s.ctx.log.Error("an actor panicked", "actor", s.ctx.Self().Id, "message", fmt.Sprintf("%T", s.ctx.Context.Message()),
		"panic", fmt.Sprint(reason), "stack", string(debug.Stack()))
}

// revive wakes a resumed parent whose mailbox is empty, so that its next instance starts.
type revive struct{}

// givenUp is the panic of Context.Fail.
type givenUp struct{ error }
