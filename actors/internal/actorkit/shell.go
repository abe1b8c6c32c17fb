package actorkit

import (
	"fmt"
	"runtime/debug"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
)

// shell is the actor as protoactor sees it. It lasts as long as the PID, and holds the current instance.
type shell struct {
	produce  func() Actor
	options  Option
	instance Actor
	ctx      Context
	backoff  Backoff
	stopped  bool
	stats    stats
	// releaseDispatcher is called when the actor has stopped.
	releaseDispatcher func()
	// missed has what the next instance gets once more.
	missed []redelivery
}

// bind ties the actor to its system's runtime, during the spawn and before the mailbox runs.
func (s *shell) bind(c actor.Context) {
	s.ctx.system = extensionOf(c.ActorSystem())
	mode := runtime.OnDemand
	switch {
	case s.options&Pinned != 0:
		mode = runtime.Pinned
	case s.options&Pooled != 0:
		mode = runtime.Pooled
	}
	s.stats.mailbox.dispatcher, s.releaseDispatcher = s.ctx.system.Scheduler.Dispatcher(mode)
}

func (s *shell) Receive(c actor.Context) {
	s.ctx.Context = c
	if s.stats.id == "" {
		s.ctx.system.register(&s.stats, c)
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
		s.releaseDispatcher()
		s.ctx.system.running.CompareAndDelete(s.stats.id, &s.stats)
		// Whoever still has the PID keeps the process in memory, and must not keep the state too.
		s.produce, s.instance, s.missed = nil, nil, nil
	default:
		if _, ended := msg.(*actor.Terminated); ended {
			forgetEndedChild(c.Children())
		}
		if !s.stopped {
			s.deliver(msg)
		}
	}
}

// forgetEndedChild clears the place that protoactor has just cut off its list of children.
// The PID there would keep an actor that has ended in memory, with its mailbox.
func forgetEndedChild(children []*actor.PID) {
	if end := len(children); end < cap(children) {
		children[:end+1][end] = nil
	}
}

func (s *shell) deliver(msg any) {
	ctx := &s.ctx
	defer s.escalate()
	if s.instance == nil || ctx.ended {
		if _, starting := msg.(*actor.Started); !starting && s.options&Parent == 0 {
			return // between instances
		}
		ctx.instance++
		ctx.ended = false
		s.instance = s.produce()
		s.trace(&actor.Started{})
		ctx.deliver(s.instance, &actor.Started{})
		s.redeliverMissed()
	}
	switch msg := msg.(type) {
	case *actor.Started, revive:
	case *callback:
		s.trace(msg)
		if msg.owner == ctx && msg.instance == ctx.instance {
			msg.run()
		}
	default:
		s.trace(msg)
		if s.options&plain == 0 && ctx.isAnswer() {
			ctx.takeAnswer()
		} else {
			ctx.deliver(s.instance, msg)
		}
	}
}

func (s *shell) trace(msg any) {
	if trace := s.ctx.system.trace.Load(); trace != nil && *trace != nil {
		(*trace)(s.stats.id, msg)
	}
}

func (s *shell) redeliverMissed() {
	current := s.ctx.Context
	defer func() { s.ctx.Context = current }()
	for len(s.missed) > 0 {
		next := s.missed[0]
		next.Context = current
		s.missed, s.ctx.Context = s.missed[1:], next
		s.trace(next.message)
		s.ctx.deliver(s.instance, next.message)
	}
}

// redelivery is a context with an earlier message in place of the current one.
type redelivery struct {
	actor.Context
	message proto.Message
	sender  *actor.PID
}

func (r redelivery) Message() any          { return r.message }
func (r redelivery) Sender() *actor.PID    { return r.sender }
func (r redelivery) Forward(to *actor.PID) { r.RequestWithCustomSender(to, r.message, r.sender) }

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
	if failed, ok := reason.(failedOnPurpose); ok {
		ctx.log.Error("restarting an actor", "actor", ctx.Self().Id, "error", failed.error)
		ctx.cause = failed.Error()
	} else {
		s.logPanic(reason)
		ctx.cause = fmt.Sprintf("%s failed: %v", ctx.Self().Id, reason)
		if asker := ctx.Sender(); asker != nil && !ctx.isAnswer() {
			ctx.Answer(asker, messages.Errorf(messages.Error_UNCERTAIN, "%s", ctx.cause))
		} else if msg, ok := ctx.Context.Message().(proto.Message); ok && (asker == nil || s.options&plain != 0) {
			s.missed = append(s.missed, redelivery{message: msg, sender: asker})
		}
	}
	ctx.system.countFailure(&s.stats, ctx.cause)
	delay := s.backoff.Next(ctx.Now())
	ctx.keepsFailing = s.backoff.failures >= persistentFailures
	resume := s.options&Parent != 0
	if resume {
		s.end(&actor.Restarting{})
		ctx.Send(ctx.Self(), revive{})
	}
	panic(failure{delay: delay, resume: resume})
}

func (s *shell) logPanic(reason any) {
	s.ctx.log.Error("an actor panicked", "actor", s.ctx.Self().Id, "message", fmt.Sprintf("%T", s.ctx.Context.Message()),
		"panic", fmt.Sprint(reason), "stack", string(debug.Stack()))
}

// revive wakes a resumed parent whose mailbox is empty, so that its next instance starts.
type revive struct{}

// failedOnPurpose is the panic of Context.FailOn.
type failedOnPurpose struct{ error }

const (
	firstDelay   = 5 * time.Millisecond
	longestDelay = 500 * time.Millisecond
	// After this long without a failure, the next one counts as the first.
	resetAfter = 5 * time.Second
	// After this many failures in a row, the fault is taken to be in the actor's state.
	persistentFailures = 5
)

// Backoff gives the pauses between attempts: doubling, capped, and without end.
type Backoff struct {
	delay    time.Duration
	last     time.Time
	failures int
}

// Next counts a failure and returns how long to wait.
func (b *Backoff) Next(now time.Time) time.Duration {
	if now.Sub(b.last) > resetAfter {
		b.delay, b.failures = 0, 0
	}
	b.failures++
	b.last, b.delay = now, min(max(2*b.delay, firstDelay), longestDelay)
	return b.delay
}

// failure is the reason that a shell gives its supervisor.
type failure struct {
	delay time.Duration
	// resume: the shell has replaced its own instance, because protoactor's restart would stop its children.
	resume bool
}

// strategy restarts the one child that failed, after a pause, and never gives up.
// The child's mailbox and PID survive.
type strategy struct{}

func (strategy) HandleFailure(system *actor.ActorSystem, supervisor actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	f, ok := reason.(failure)
	if !ok {
		f.delay = longestDelay
	}
	extensionOf(system).Clock.AfterFunc(f.delay, func() {
		if f.resume {
			supervisor.ResumeChildren(child)
		} else {
			supervisor.RestartChildren(child)
		}
	})
}
