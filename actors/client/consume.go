package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/client/internal/consume"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

// ackTimeout is how long an actor gets to answer a delivery.
const ackTimeout = 30 * time.Second

// Handler handles a message. nil acknowledges it; an error or a panic brings it back later,
// until its retries are used up. Its context outlasts that of Consume by 30 s, so that work in hand can finish.
type Handler func(ctx context.Context, d *Delivery) error

// Consume handles a topic's messages as a member of a group, until ctx ends or the
// client is closed. It then lets running handlers finish, commits, and returns nil.
// The topic need not exist yet. To read several topics in one group, call it for each.
//
// It returns an error at once for what waiting will not cure, such as a bad filter.
func (c *Client) Consume(ctx context.Context, group, topic string, handler Handler, options ...ConsumeOption) error {
	s, err := c.newHandledSubscription(group, topic, handler != nil, options)
	if err != nil {
		return err
	}
	s.MaxBatch = 1
	return c.consumers.Consume(ctx, s, func(ctx context.Context, batch []*consume.Message) error {
		return c.handle(ctx, handler, s.Topic, batch[0])
	})
}

func (c *Client) newHandledSubscription(group, topic string, hasHandler bool, options []ConsumeOption) (*consume.Subscription, error) {
	s, err := c.newSubscription(group, topic, options)
	switch {
	case err != nil:
		return nil, err
	case !hasHandler:
		return nil, fmt.Errorf("%w: the handler is nil", ErrInvalid)
	case s.Topic == messages.RetryTopic(s.Group):
		return nil, fmt.Errorf("%w: a group reads its retry topic by itself", ErrInvalid)
	}
	return s, nil
}

// handle decodes a message and runs its handler, whose panic becomes an error.
func (c *Client) handle(ctx context.Context, handler Handler, topic string, m *consume.Message) (err error) {
	d, err := c.deliveryOf(m, topic)
	if err != nil {
		return err
	}
	defer func() {
		if reason := recover(); reason != nil {
			err = c.panicked(reason, topic, d.ID)
		}
	}()
	return handler(ctx, d)
}

// deliveryOf decodes a message that was pulled for a topic's handler, and logs a failure.
func (c *Client) deliveryOf(m *consume.Message, topic string) (*Delivery, error) {
	d, err := c.decodeAs(c.namespace.unwrap(topic), m.Record, Queue(m.Queue()))
	if err != nil {
		c.cluster.Log.Error("troupe: a message cannot be read", "topic", d.Topic, "queue", d.Queue, "offset", d.Offset, "error", err)
	}
	d.Retries += m.Failures
	return d, err
}

// panicked logs a handler's panic, and returns it as an error.
func (c *Client) panicked(reason any, topic, id string) error {
	c.cluster.Log.Error("troupe: a handler panicked", "topic", topic, "id", id, "panic", fmt.Sprint(reason), "stack", string(debug.Stack()))
	return fmt.Errorf("the handler panicked: %v", reason)
}

// Ack is an actor's answer to a *Delivery that it has handled.
type Ack struct{}

// Nack is an actor's answer to a *Delivery that should come back later, unless Err is ErrGiveUp.
type Nack struct{ Err error }

var errRefused = errors.New("the handler refused the message")

// ToActor is a handler that sends each *Delivery to an actor of the caller's own
// system, which responds with Ack or Nack, at once or later. No answer within
// 30 s counts as Nack. Concurrency bounds the deliveries that are unanswered.
func ToActor(system *actor.ActorSystem, pid *actor.PID) Handler {
	return func(ctx context.Context, d *Delivery) error {
		ctx, cancel := context.WithTimeout(ctx, ackTimeout)
		defer cancel()
		answer, err := rpc.Exchange(ctx, system, pid, d)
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

// ConsumeOption changes how a topic is consumed or read.
type ConsumeOption func(*subscription)

// Tags takes only the messages with one of the tags in an expression such as "paid || refunded".
func Tags(expression string) ConsumeOption {
	return func(s *subscription) { s.Filter.Language, s.Filter.Expression = messages.Subscription_TAGS, expression }
}

// SQL takes only the messages whose properties satisfy an SQL92 expression such as "amount > 100".
func SQL(expression string) ConsumeOption {
	return func(s *subscription) {
		s.Filter.Language, s.Filter.Expression = messages.Subscription_SQL92, expression
	}
}

// FromFirst starts at the oldest message of each queue on which the group has no offset.
//
// With no From option a group starts where RocketMQ's clients do: at the beginning
// of a young queue, and at the end of one that has a long history. With or without one,
// a queue that the topic gets after the group first came is read from its start.
func FromFirst() ConsumeOption {
	return func(s *subscription) { s.Start, s.StartMS = messages.Consumer_FIRST, new(int64) }
}

// FromLast starts with what is stored after the call, where the group has no offset.
func FromLast() ConsumeOption {
	return func(s *subscription) { s.Start, s.StartMS = messages.Consumer_LAST, new(time.Now().UnixMilli()) }
}

// FromTime starts with what was stored at or after a time, where the group has no offset.
func FromTime(t time.Time) ConsumeOption {
	return func(s *subscription) { s.Start, s.StartMS = messages.Consumer_TIME, new(t.UnixMilli()) }
}

// Ordered handles each queue's messages one at a time. One that fails holds back those behind it.
func Ordered() ConsumeOption { return func(s *subscription) { s.Ordered = true } }

// MaxRetries bounds how often a message that fails comes back. After that it goes to the
// group's dead-letter topic or, with Broadcast, is passed over. The default is the group's
// limit on the broker, 16 unless it was changed; with Ordered or Broadcast there is none.
func MaxRetries(retries int) ConsumeOption {
	return func(s *subscription) { s.MaxRetries = new(int32(min(max(retries, -1), math.MaxInt32))) }
}

// Broadcast gives this consumer every message, not a share. It keeps no offsets:
// each run starts where its From option says, by default with new messages.
func Broadcast() ConsumeOption { return func(s *subscription) { s.Broadcast = true } }

// Concurrency bounds the handlers that run at once. The default is 20.
func Concurrency(handlers int) ConsumeOption {
	return func(s *subscription) { s.Concurrency = handlers }
}

// Circular deals the queues out in turn, as Java's AllocateMessageQueueAveragelyByCircle
// does, and not in runs. Every member of a group must use the same strategy.
func Circular() ConsumeOption { return func(s *subscription) { s.Allocate = consume.AllocateCircular } }

// MaxCached bounds the unfinished messages held for each queue. The defaults are 1,000 and 100 MiB.
func MaxCached(count, bytes int) ConsumeOption {
	return func(s *subscription) { s.Limits.Count, s.Limits.Bytes = count, bytes }
}

// StopIfDenied ends Consume, or a Reader, with ErrDenied when access control refuses it: for a wrong
// secret, say, or a missing right. Without it they wait for an operator to mend that.
// They always wait while their group is paused, or a topic or a broker is not readable.
func StopIfDenied() ConsumeOption { return func(s *subscription) { s.StopIfDenied = true } }

// subscription is what a ConsumeOption changes.
type subscription struct{ *consume.Subscription }

func (c *Client) newSubscription(group, topic string, options []ConsumeOption) (*consume.Subscription, error) {
	group, err := c.namespace.group(group)
	if err != nil {
		return nil, err
	}
	topic, err = c.namespace.topic(topic)
	if err != nil {
		return nil, err
	}
	s := &subscription{c.consumers.NewSubscription(group, topic)}
	for _, option := range options {
		option(s)
	}
	if s.Broadcast && s.StartMS == nil {
		FromLast()(s)
	}
	if s.Concurrency < 1 || s.MaxBatch < 1 || s.Limits.Count < 1 || s.Limits.Bytes < 1 {
		return nil, fmt.Errorf("%w: Concurrency, MaxBatch and MaxCached must be at least 1", ErrInvalid)
	}
	if s.MaxRetries != nil && *s.MaxRetries < 0 {
		return nil, fmt.Errorf("%w: MaxRetries is negative", ErrInvalid)
	}
	return s.Subscription, nil
}

// Move is what a reset has done to a group's offset on one queue.
type Move struct {
	Queue Queue
	// From is -1 if the group had no offset.
	From, To int64
}

// ResetOffsets moves a group, back or forward, to the first messages of a topic
// stored at or after a time. A time to come skips all there are. Consumers that are
// running follow. With an error, the moves are those on the brokers that did answer.
func (c *Client) ResetOffsets(ctx context.Context, group, topic string, t time.Time) ([]Move, error) {
	group, err := c.namespace.group(group)
	if err != nil {
		return nil, err
	}
	ctx, end, err := c.cluster.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	route, err := c.cluster.Route(ctx, c.namespace.wrap(topic))
	if err != nil {
		return nil, err
	}
	var moves []Move
	var failures []error
	for _, broker := range route.Brokers {
		moved, err := routes.CallMaster[*messages.Moved](ctx, c.cluster, routes.Origin{Name: broker.Name, Address: routes.Preferred(broker)},
			&messages.ResetOffsets{Group: group, Topic: route.Topic, TimeMs: max(t.UnixMilli(), 0)})
		if err != nil {
			failures = append(failures, fmt.Errorf("broker %s: %w", broker.Name, err))
		}
		for _, queue := range moved.GetQueues() {
			moves = append(moves, Move{Queue{broker.Name, int(queue.QueueId)}, queue.From, queue.To})
		}
	}
	return moves, errors.Join(failures...)
}
