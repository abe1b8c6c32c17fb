package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

const (
	// drainTimeout is how long running handlers get to finish when a queue is given up.
	drainTimeout = 30 * time.Second
	// ackTimeout is how long an actor gets to answer a delivery.
	ackTimeout = 30 * time.Second
)

// Handler handles a message. nil acknowledges it; an error or a panic brings it back later,
// until its retries are used up. Its context outlasts that of Consume by 30 s, so that work in hand can finish.
type Handler func(ctx context.Context, d *Delivery) error

// Consume handles a topic's messages as a member of a group, until ctx ends or the
// client is closed. It then lets running handlers finish, commits, and returns nil.
// The topic need not exist yet. To read several topics in one group, call it for each.
//
// It returns an error at once for what waiting will not cure, such as a bad filter.
func (c *Client) Consume(ctx context.Context, group, topic string, handler Handler, options ...ConsumeOption) error {
	s, err := c.newSubscription(group, topic, options)
	if err != nil {
		return err
	}
	switch {
	case handler == nil:
		return fmt.Errorf("%w: the handler is nil", ErrInvalid)
	case s.topic == messages.RetryTopic(s.group):
		return fmt.Errorf("%w: a group reads its retry topic by itself", ErrInvalid)
	}
	if err := c.consumers.enter(); err != nil {
		return err
	}
	defer c.consumers.leave()
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(c.consumers.closing, func() { end(nil) })()
	handling, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	s.end = func(cause error) { end(fatal{cause}) }
	s.pool = newPool(running, s.concurrency, s.ordered, func(it *item) error { return c.handle(handling, handler, s.topic, it) })

	if _, err := c.ask(context.Background(), c.root, subscribe{s}); err != nil {
		return err
	}
	<-running.Done()
	defer time.AfterFunc(drainTimeout, interrupt).Stop()
	_, err = c.ask(context.Background(), c.root, unsubscribe{s})
	s.pool.wait()
	if cause, ok := errors.AsType[fatal](context.Cause(running)); ok {
		return cause.error
	}
	return err
}

// fatal tells the SDK's own reason for ending a subscription from the caller's.
type fatal struct{ error }

func (c *Client) handle(ctx context.Context, handler Handler, topic string, it *item) (err error) {
	d, err := c.decode(it.record, it.source.queue)
	if err != nil {
		c.log.Error("troupe: a message cannot be read", "topic", d.Topic, "queue", d.Queue, "offset", d.Offset, "error", err)
		return err
	}
	d.Topic, d.Retries = c.namespace.unwrap(topic), d.Retries+it.failures
	defer func() {
		if reason := recover(); reason != nil {
			c.log.Error("troupe: a handler panicked", "topic", topic, "id", d.ID, "panic", fmt.Sprint(reason), "stack", string(debug.Stack()))
			err = fmt.Errorf("the handler panicked: %v", reason)
		}
	}()
	return handler(ctx, d)
}

// Ack is an actor's answer to a *Delivery that it has handled.
type Ack struct{}

// Nack is an actor's answer to a *Delivery that should come back later, unless Err is ErrGiveUp.
type Nack struct{ Err error }

var errRefused = errors.New("the actor refused the message")

// ToActor is a handler that sends each *Delivery to an actor of the caller's own
// system, which responds with Ack or Nack, at once or later. No answer within
// 30 s counts as Nack. Concurrency bounds the deliveries that are unanswered.
func ToActor(system *actor.ActorSystem, pid *actor.PID) Handler {
	return func(ctx context.Context, d *Delivery) error {
		ctx, cancel := context.WithTimeout(ctx, ackTimeout)
		defer cancel()
		answer, err := kit.Exchange(ctx, system, pid, d)
		switch answer := answer.(type) {
		case Ack, *Ack:
			return nil
		case Nack:
			return errors.Join(errRefused, answer.Err)
		case *Nack:
			return errors.Join(errRefused, answer.Err)
		}
		return errors.Join(fmt.Errorf("actor %s answered %v, not Ack or Nack", pid.Id, answer), err)
	}
}
