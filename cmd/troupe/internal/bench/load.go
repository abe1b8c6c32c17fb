package bench

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages/rpc"
)

const (
	// A body begins with the message's number, and its time since the load began. A probe's is shorter.
	stampBytes = 16
	maxProbes  = 1024
	// consumeTimeout is how long the consumer may get nothing before the rest counts as missing.
	consumeTimeout = 10 * time.Second
	// failurePause keeps a sender from hammering a cluster that refuses at once.
	failurePause = 100 * time.Millisecond
	pollInterval = 5 * time.Millisecond
)

// loadRun is one run of the load, with its senders and its consumer.
type loadRun struct {
	*options
	// name is that of the run's group and tag, and of its topic unless that exists already.
	name, topic string
	// room is how many messages may be written.
	room int64

	origin       time.Time
	next, probes atomic.Int64
	pace         pace
	tally        tally
}

func (l *loadRun) measure(cmd *cobra.Command, mq *client.Client) (runResult, error) {
	ctx, abort := context.WithCancelCause(cmd.Context())
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer abort(nil)
	l.origin = time.Now()
	if l.consume {
		from := client.FromFirst()
		if l.existing != "" {
			from = client.FromTime(l.origin.Add(-time.Minute)) // the brokers' clocks may be behind
		}
		helpers.Go(func() {
			abort(mq.Consume(ctx, l.name, l.topic, l.receive, from, client.StopIfDenied(), client.Tags(l.name), client.MaxCached(1000, 4<<20)))
		})
	}
	if err := l.warmUp(ctx, mq); cmd.Context().Err() != nil {
		return runResult{}, errors.New("interrupted before the load began")
	} else if err != nil {
		return runResult{}, err
	}

	began := time.Now()
	helpers.Go(func() { l.showProgress(ctx, cmd, began) })
	sending, stop := context.WithTimeout(ctx, l.duration)
	defer stop()
	var senders sync.WaitGroup
	for range l.concurrency {
		senders.Go(func() {
			if err := l.send(sending, mq, began); err != nil {
				abort(err)
			}
		})
	}
	senders.Wait()
	sendTime, endedBy := time.Since(began), endedByTime
	if sending.Err() == nil {
		endedBy = endedByRoom
	}
	awaitNone(ctx, func() int64 { return l.tally.counts().awaited })
	if cmd.Context().Err() != nil {
		endedBy = endedByUser
	} else if ctx.Err() != nil {
		return runResult{}, context.Cause(ctx)
	}
	return l.result(endedBy, sendTime, time.Since(began)), nil
}

// warmUp sends a probe to each queue, so that connecting and joining the group are not measured.
func (l *loadRun) warmUp(ctx context.Context, mq *client.Client) error {
	queues, err := mq.Queues(ctx, l.topic)
	if err != nil && !errors.Is(err, client.ErrNoTopic) { // a send waits for the route
		return err
	}
	pending := make([]*client.Pending, min(max(len(queues), 1), maxProbes))
	for i := range pending {
		pending[i] = mq.SendAsync(context.WithoutCancel(ctx), client.Message{Topic: l.topic, Tag: l.name, Body: []byte("probe")})
	}
	for _, probe := range pending {
		if _, err := probe.Result(); err != nil {
			return err
		}
	}
	if l.consume && !awaitNone(ctx, func() int64 { return int64(len(pending)) - l.probes.Load() }) && ctx.Err() == nil {
		return fmt.Errorf(`the first messages were stored, but not consumed within %v; try "troupe doctor"`, consumeTimeout)
	}
	return context.Cause(ctx)
}

// awaitNone reports whether a count falls to 0. It waits for as long as the count keeps falling.
func awaitNone(ctx context.Context, count func() int64) bool {
	for last, moved := count(), time.Now(); last > 0; {
		if !rpc.Sleep(ctx, pollInterval) || time.Since(moved) > consumeTimeout {
			return false
		}
		if now := count(); now < last {
			last, moved = now, time.Now()
		}
	}
	return true
}

// pace gives out the moments at which to send. Those that a stall has let pass are not made up for.
type pace struct{ next atomic.Int64 }

// paceSlack lets senders make up for a sleep that was a little long.
const paceSlack = 50 * time.Millisecond

// wait takes the next moment, and says how far that is from now. A rate of 0 is no limit.
func (p *pace) wait(now time.Duration, rate int) time.Duration {
	for rate > 0 {
		next := p.next.Load()
		turn := max(time.Duration(next), now-paceSlack)
		if p.next.CompareAndSwap(next, int64(turn+time.Second/time.Duration(rate))) {
			return turn - now
		}
	}
	return 0
}

// send sends one message at a time until ctx ends. It fails only on an error that every later send would get too.
func (l *loadRun) send(ctx context.Context, mq *client.Client, began time.Time) error {
	message := client.Message{Topic: l.topic, Tag: l.name, Body: make([]byte, l.sizeBytes)}
	rand.Read(message.Body)
	lasting := context.WithoutCancel(ctx) // so that each send's fate is known
	for {
		number := l.next.Add(1) - 1
		if number >= l.room || !rpc.Sleep(ctx, l.pace.wait(time.Since(began), l.rate)) {
			return nil
		}
		if l.consume {
			l.tally.expect(number)
		}
		sentAt := time.Since(l.origin)
		binary.BigEndian.PutUint64(message.Body, uint64(number))
		binary.BigEndian.PutUint64(message.Body[8:], uint64(sentAt))
		_, err := mq.Send(lasting, message)
		switch {
		case err == nil:
			l.tally.acknowledge(time.Since(l.origin) - sentAt)
		case errors.Is(err, client.ErrInvalid):
			return err
		default:
			l.tally.fail(number, display.ErrorText(err))
			rpc.Sleep(ctx, failurePause)
		}
	}
}

func (l *loadRun) receive(_ context.Context, d *client.Delivery) error {
	if len(d.Body) < stampBytes {
		l.probes.Add(1)
	} else {
		number, sentAt := binary.BigEndian.Uint64(d.Body), binary.BigEndian.Uint64(d.Body[8:])
		l.tally.arrive(int64(number), time.Since(l.origin)-time.Duration(sentAt))
	}
	return nil
}

func (l *loadRun) showProgress(ctx context.Context, cmd *cobra.Command, began time.Time) {
	var last messageCounts
	for second := time.Second; rpc.Sleep(ctx, time.Until(began.Add(second))); second += time.Second {
		now := l.tally.counts()
		fmt.Fprintf(cmd.ErrOrStderr(), "%5s  sent %d/s%s, %s\n", second, now.sent-last.sent,
			display.OnlyIf(l.consume, fmt.Sprintf(", consumed %d/s, %d to come", now.consumed-last.consumed, now.awaited)), display.Plural(now.failed, "error"))
		last = now
	}
}
