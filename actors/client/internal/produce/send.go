// Package produce is the sending half of the SDK. Callers hand it encoded records (send.go, runs.go).
// One actor (producer.go) picks their queues (selector.go), gathers those for one broker into
// one request (outbox.go), and tries again until each has its result. Another (announcer.go)
// receives what brokers push to a producer: replies and transaction checks.
package produce

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"golang.org/x/sync/semaphore"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/actors/client/internal/routes"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/messages/local"
)

// maxUnacknowledgedBytes bounds the messages that are taken and not yet acknowledged.
const maxUnacknowledgedBytes = 32 << 20

// Send is one message, batch or run, from its call to its result. The caller fills in the first
// fields. From Submit until Done is closed, all of it belongs to the producer.
type Send struct {
	Topic, OrderKey string
	// Records has Count records. The producer releases it.
	Records buffer.Buffer
	Count   int
	// OneWay: nobody waits for the result, so the context bounds only the wait for room, and a failure is logged.
	OneWay bool

	Done chan struct{}
	Err  error
	// These say where the records are stored: the slices have a value for each.
	Queue        routes.Queue
	Address      string
	LogOffsets   []int64
	QueueIDs     []int32
	QueueOffsets []int64

	ctx             context.Context
	since, deadline time.Time
	call            call
	binding         *keyBinding
	// createsTopic: its queue is the template's, since the topic has no route yet.
	createsTopic bool
	// inFlight: it is in a request that has no answer yet. uncertain: an earlier one got none.
	inFlight, uncertain, finished bool
	refusedBy                     []string
	// pinned is where an attempt may have stored it. It goes there again, since only that broker group would know it.
	pinned routes.Queue
	// failure is the last reason why it is not stored yet.
	failure error

	// separate: its messages are no batch, and more may join. If lanes is set it is a run, of maxCount at most.
	separate bool
	lanes    *lanes
	maxCount int
	bornMS   int64
	// A run that is split has parts, and each of those has its run.
	parts           []*Send
	unfinishedParts int
	run             *Send
}

func (s *Send) stored() bool { return s.QueueOffsets != nil }

// noteUncertain follows an attempt that may have stored the send. One with an order key keeps to its queue anyway.
func (s *Send) noteUncertain() {
	s.uncertain = true
	if s.OrderKey == "" {
		s.pinned = s.Queue
	}
}

// call is an entry in the intake: a new send, or the news that its context has ended.
type call struct {
	send      *Send
	cancelled bool
	next      *call
}

// Producer takes sends from any goroutine. Set its exported fields, then Start it.
type Producer struct {
	Cluster *routes.Cluster
	// RequestTimeout is how long a silent broker is waited for.
	RequestTimeout time.Duration
	// NewRouteWait is how long the first sends to a topic that they create wait for the name servers to show it.
	NewRouteWait time.Duration
	// SendError makes the error that the caller gets.
	SendError func(err error, maybeStored bool) error

	pid   *actor.PID
	room  *semaphore.Weighted
	lanes lanes
	// intake has the calls that the actor has not taken yet, the latest first. A call
	// costs no lock and no allocation, and only the first of a run wakes the actor.
	intake atomic.Pointer[call]
}

func (p *Producer) Start() {
	p.room = semaphore.NewWeighted(maxUnacknowledgedBytes)
	p.pid = p.Cluster.Spawn("producer", &producerActor{Producer: p}, actorkit.Pinned)
}

// Submit waits for room and starts a send, unless the caller's encoding of it has failed.
// If it does not start, the error is its result too.
func (p *Producer) Submit(ctx context.Context, s *Send, encoding error) error {
	s.ctx, s.since, s.Done = ctx, p.Cluster.Clock.Now(), make(chan struct{})
	s.deadline = p.Cluster.Deadline(ctx, s.since)
	err := encoding
	if err == nil {
		err = p.admit(s)
	}
	if err != nil {
		s.Records.Release()
		s.Err, s.finished = p.SendError(err, false), true
		close(s.Done)
		return s.Err
	}
	if s.OneWay {
		s.ctx, s.deadline = context.Background(), p.Cluster.Clock.Now().Add(p.Cluster.Timeout)
	}
	s.call.send = s
	p.lanes.begin(s)
	p.push(&s.call)
	return nil
}

// Await waits for a send's result, which comes at once if ctx ends.
func (p *Producer) Await(ctx context.Context, s *Send) {
	select {
	case <-s.Done:
	case <-ctx.Done():
		p.push(&call{send: s, cancelled: true}) // only the actor knows whether the message has left
		<-s.Done
	}
}

func (p *Producer) admit(s *Send) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if len(s.Records.Bytes) > messages.MaxSendBytes {
		return fmt.Errorf("%w: one send may have %d bytes", core.ErrInvalid, messages.MaxSendBytes)
	}
	if err := p.Cluster.Calls.Enter(); err != nil {
		return err
	}
	size := int64(len(s.Records.Bytes))
	if p.room.TryAcquire(size) {
		return nil
	}
	ctx, cancel := context.WithDeadline(s.ctx, s.deadline)
	defer cancel()
	if err := p.room.Acquire(ctx, size); err != nil {
		p.Cluster.Calls.Leave()
		return fmt.Errorf("%w: earlier messages are still unacknowledged: %w", core.ErrUnavailable, err)
	}
	return nil
}

var sendsQueued = new(local.SendsQueued)

func (p *Producer) push(c *call) {
	for {
		earlier := p.intake.Load()
		c.next = earlier
		if !p.intake.CompareAndSwap(earlier, c) {
			continue
		}
		if earlier == nil {
			p.Cluster.System.Root.Send(p.pid, sendsQueued)
		}
		return
	}
}

// takeCalls empties the intake, and returns the earliest call, which leads to the others.
func (p *Producer) takeCalls() (earliest *call) {
	for c := p.intake.Swap(nil); c != nil; {
		earlier := c.next
		c.next = earliest
		earliest, c = c, earlier
	}
	return earliest
}

// finish gives a send that has started its result.
func (p *Producer) finish(s *Send, err error) {
	if s.finished {
		return
	}
	s.seal()
	s.finished = true
	if s.binding != nil {
		s.binding.unfinished--
	}
	if err != nil {
		s.Err = p.SendError(core.Classify(err), s.uncertain || s.inFlight || s.stored())
	}
	p.room.Release(int64(len(s.Records.Bytes)))
	p.lanes.end(s)
	if err != nil && s.OneWay {
		p.Cluster.Log.Warn("troupe: a one-way send failed", "topic", s.Topic, "messages", s.Count, "error", s.Err)
	}
	if s.run != nil {
		s.Records = buffer.Buffer{}
		s = s.run
		s.unfinishedParts--
	}
	if s.unfinishedParts == 0 {
		s.Records.Release() // a request has its own copy
		close(s.Done)
		p.Cluster.Calls.Leave()
	}
}
