// Package consume is the receiving half of the SDK. Its actors form a tree:
//
//	member × each group ─ topicConsumer × each topic ─ pullLoop × each queue
//
// A pull loop keeps what it has pulled in a processQueue. Handlers block, so they run
// outside the actors, in a handlerPool. A Reader has a topicConsumer of its own, and no member.
package consume

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// drainTimeout is how long running handlers get to finish when a queue is released.
const drainTimeout = 30 * time.Second

// Consumers runs one client's subscriptions. Set its exported fields before it is used.
type Consumers struct {
	Cluster *routes.Cluster
	// Running admits subscriptions, and ends them when it is shut.
	Running *core.Gate
	// A lease is renewed after a fifth of LeaseLength, and trusted for two thirds.
	LeaseLength time.Duration
	// AttemptPause comes before a message is tried again in the client.
	AttemptPause time.Duration
	// FullTopic puts the client's namespace before a topic's name, unless it is there.
	FullTopic func(string) string

	subscriptions sync.Map // the id in an AddSubscription to *Subscription
	lastID        atomic.Uint64

	mu      sync.Mutex
	members map[string]*actor.PID // by group
}

// Subscription is one call of Consume or NewReader. Once that has started, only replaced changes.
type Subscription struct {
	*Consumers
	Group, Topic string
	Filter       *messages.Subscription
	Start        messages.Consumer_Start
	// StartMS and MaxRetries are nil if no option sets them.
	StartMS               *int64
	MaxRetries            *int32
	Ordered, Broadcast    bool
	StopIfDenied          bool
	Concurrency, MaxBatch int
	Allocate              Allocation
	Limits                Limits

	calledMS int64
	// manual is set for a Reader, which shares with nobody and commits by itself.
	manual bool
	// pool is nil for the retry topic, whose messages go to the pools of targets, by topic.
	pool    *handlerPool
	targets map[string]*Subscription
	// orderedTarget: one of the targets is Ordered.
	orderedTarget bool
	// replaced is set on the retry topic's subscription as soon as the targets change.
	// The heartbeat that tells the broker so could overtake a message to the pull loops.
	replaced atomic.Bool
	// end stops the subscription for a reason that will not pass.
	end context.CancelCauseFunc
}

// NewSubscription returns a subscription with the defaults.
func (c *Consumers) NewSubscription(group, topic string) *Subscription {
	now := c.Cluster.Clock.Wall()
	return &Subscription{Group: group, Topic: topic, Concurrency: 20, MaxBatch: 1, Allocate: AllocateAverage, Limits: Limits{Count: 1000, Bytes: 100 << 20},
		Filter:    &messages.Subscription{Topic: topic, Expression: "*", Version: now.UnixMilli()},
		Consumers: c, calledMS: now.UnixMilli()}
}

// stopIfDenied ends the subscription if it has that option, and a refusal is from access control. It reports whether it did.
func (s *Subscription) stopIfDenied(refusal *messages.Error) bool {
	stops := s.StopIfDenied && refusal.GetAccessDenied()
	if stops {
		s.end(core.Classify(refusal))
	}
	return stops
}

// shared reports whether the queues are divided among a group's members, under leases and with commits.
func (s *Subscription) shared() bool { return !s.Broadcast && !s.manual }

func (s *Subscription) queueName(q routes.Queue) *messages.QueueName {
	return &messages.QueueName{Topic: s.Topic, BrokerName: q.Broker, QueueId: int32(q.ID)}
}

func queueOf(name *messages.QueueName) routes.Queue {
	return routes.Queue{Broker: name.BrokerName, ID: int(name.QueueId)}
}

// fatal tells the SDK's own reason for ending a subscription from the caller's.
type fatal struct{ error }

// Consume handles a subscription's messages until ctx ends or the client is closed. It then lets
// running handlers finish, and commits. Their context outlasts ctx by drainTimeout.
func (c *Consumers) Consume(ctx context.Context, s *Subscription, handle func(context.Context, []*Message) error) error {
	ctx, leave, err := c.Running.Begin(ctx)
	if err != nil {
		return err
	}
	defer leave()
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	handling, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	s.end = func(cause error) { end(fatal{cause}) }
	s.pool = newHandlerPool(running, s, s.Concurrency, func(batch []*Message) error { return handle(handling, batch) })

	id, member := c.lastID.Add(1), c.member(s.Group)
	c.subscriptions.Store(id, s)
	defer c.subscriptions.Delete(id)
	if err := c.Cluster.Do(context.Background(), member, &local.AddSubscription{Id: id}); err != nil {
		return err
	}
	<-running.Done()
	defer c.Cluster.Clock.AfterFunc(drainTimeout, interrupt).Stop()
	removed, err := routes.Call[*local.SubscriptionRemoved](context.Background(), c.Cluster, member, &local.RemoveSubscription{Topic: s.Topic})
	s.pool.wait()
	if cause, ok := errors.AsType[fatal](context.Cause(running)); ok {
		return cause.error
	}
	return errors.Join(err, commitError(s.Topic, removed.GetTopicFailure()), commitError(messages.RetryTopic(s.Group), removed.GetRetryTopicFailure()))
}

// commitError is nil if the refusal is.
func commitError(topic string, refusal *messages.Error) error {
	if refusal == nil {
		return nil
	}
	return fmt.Errorf("the last offsets of %s are not committed, so some messages will come again: %w", topic, core.Classify(refusal))
}

// member returns this client's member of a group, and starts it on first use.
func (c *Consumers) member(group string) *actor.PID {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.members == nil {
		c.members = map[string]*actor.PID{}
	}
	if c.members[group] == nil {
		m := &member{Consumers: c, group: group, topics: map[string]*subscribed{}}
		c.members[group] = c.Cluster.Spawn("consumer/"+group, m, actorkit.Parent)
	}
	return c.members[group]
}
