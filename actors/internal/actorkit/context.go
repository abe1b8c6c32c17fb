package actorkit

import (
	"log/slog"
	"math/rand/v2"
	"path"
	"reflect"
	goruntime "runtime"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/guard"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
)

// Context is the same value for an actor's whole life, so closures may keep it.
// Only the actor may use it. The functions it is given run inside the actor, and
// never after the instance that gave them has ended.
type Context struct {
	actor.Context
	system       *extension
	log          *slog.Logger
	message      any
	cause        string
	keepsFailing bool

	instance uint64
	ended    bool
	timers   map[*Timer]struct{}
	asked    map[uint32]pendingAsk
}

// pendingAsk is a request of this actor's that is not answered yet.
type pendingAsk struct {
	then    func(proto.Message)
	timeout *Timer
}

// callback is a function on its way through the mailbox.
type callback struct {
	// owner tells the actor from a later one of the same name, which the same PID reaches.
	owner    *Context
	instance uint64
	run      func()
	// given is the actor's own function, which run calls.
	given any
}

// String names the function, so that a trace can tell one callback from another.
func (c *callback) String() string {
	return path.Base(goruntime.FuncForPC(reflect.ValueOf(c.given).Pointer()).Name())
}

func (c *Context) finish() {
	for timer := range c.timers {
		timer.Stop()
	}
	c.ended, c.asked = true, nil
}

func (c *Context) deliver(to Actor, msg any) {
	c.message = msg
	to.Receive(c)
	c.message = nil
}

// Message is the message being handled.
func (c *Context) Message() any { return c.message }

// Logger is the logger given to Props.
func (c *Context) Logger() *slog.Logger { return c.log }

// Now reads the runtime's clock.
func (c *Context) Now() time.Time { return c.system.Clock.Now() }

// Since is the time that has passed on the runtime's clock.
func (c *Context) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Rand is the runtime's source of chance. The actor may hand it to another goroutine.
func (c *Context) Rand() *rand.Rand { return c.system.Random }

// Cause says why the last instance failed. It is empty in the first.
func (c *Context) Cause() string { return c.cause }

// KeepsFailing reports whether this instance follows a run of failures. State that
// outlives a restart may then be the cause, so the actor builds it again from its source.
func (c *Context) KeepsFailing() bool { return c.keepsFailing }

// FailOn ends this instance if there is an error. It is for a reason that is no bug, such as a disk's fault.
func (c *Context) FailOn(err error) {
	if err != nil {
		panic(failedOnPurpose{err})
	}
}

// Answer replies to a request that came from asker, which may be nil.
func (c *Context) Answer(asker *actor.PID, answer proto.Message) {
	Answer(c.ActorSystem(), asker, answer)
}

// Respond replies to the request being handled.
func (c *Context) Respond(answer any) { c.Answer(c.Sender(), answer.(proto.Message)) }

// Ask sends a request and calls then once: with the answer, or with an UNCERTAIN
// error when the time is up. A timeout of 0 waits for ever.
func (c *Context) Ask(target *actor.PID, request proto.Message, timeout time.Duration, then func(answer proto.Message)) {
	var id uint32
	for id == 0 || c.asked[id].then != nil { // the numbers wrap round
		id = c.system.lastRequestID.Add(1)
	}
	q := pendingAsk{then: then}
	if timeout > 0 {
		q.timeout = c.After(timeout, func() {
			delete(c.asked, id)
			then(messages.Errorf(messages.Error_UNCERTAIN, "no answer from %s within %v", target.Id, timeout))
		})
	}
	if c.asked == nil {
		c.asked = map[uint32]pendingAsk{}
	}
	c.asked[id] = q
	c.RequestWithCustomSender(target, request, &actor.PID{Address: c.Self().Address, Id: c.Self().Id, RequestId: id})
}

func (c *Context) isAnswer() bool {
	sender := c.Sender()
	return sender != nil && sender.RequestId != 0 && sender.Id == c.Self().Id && sender.Address == c.Self().Address
}

// takeAnswer passes the current message to the function that waits for it, unless that has timed out.
// An actor that keeps an answer's records for longer than that counts their memory itself.
func (c *Context) takeAnswer() {
	defer messages.LeaseOf(c.Context.Message()).Release()
	if q, waiting := c.asked[c.Sender().RequestId]; waiting {
		delete(c.asked, c.Sender().RequestId)
		q.timeout.Stop()
		q.then(c.Context.Message().(proto.Message))
	}
}

// poster returns a function that any goroutine may use to run code in this instance.
func (c *Context) poster(given any) func(func()) {
	root, self, instance := c.ActorSystem().Root, c.Self(), c.instance
	return func(run func()) { root.Send(self, &callback{c, instance, run, given}) }
}

// Later runs a function after the messages now in the mailbox.
func (c *Context) Later(run func()) { c.Send(c.Self(), &callback{c, c.instance, run, run}) }

// Go does slow work outside the actor, then calls then inside it. A panic in the
// work is logged and becomes its error. The work must not use the actor's ctx, which
// Receive sets anew for each message: take what it needs from there beforehand.
func (c *Context) Go(work func() error, then func(error)) {
	post, log, name := c.poster(then), c.log, c.Self().Id
	c.system.Scheduler.Go(func() {
		err := guard.Run(log, name, work)
		post(func() { then(err) })
	})
}

// Timer is a call to come. A nil Timer is one that is not pending.
type Timer struct {
	ctx   *Context
	timer runtime.Timer
}

// After runs a function once the time has passed on the monotonic clock.
func (c *Context) After(delay time.Duration, run func()) *Timer { return c.after(delay, run, run) }

func (c *Context) after(delay time.Duration, given, run func()) *Timer {
	t, post := &Timer{ctx: c}, c.poster(given)
	t.timer = c.system.Clock.AfterFunc(delay, func() {
		post(func() {
			if t.Pending() {
				delete(c.timers, t)
				run()
			}
		})
	})
	if c.timers == nil {
		c.timers = map[*Timer]struct{}{}
	}
	c.timers[t] = struct{}{}
	return t
}

// Every runs a function again and again, with a pause before each run.
func (c *Context) Every(pause time.Duration, run func()) {
	c.after(pause, run, func() {
		c.Every(pause, run)
		run()
	})
}

// Pending reports whether the function is still to run.
func (t *Timer) Pending() bool {
	if t == nil {
		return false
	}
	_, pending := t.ctx.timers[t]
	return pending
}

// Stop keeps the function from running.
func (t *Timer) Stop() {
	if t != nil {
		t.timer.Stop()
		delete(t.ctx.timers, t)
	}
}
