package client_test

import (
	"context"
	"errors"
	goruntime "runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
)

var errBusy = errors.New("busy")

func TestFailedMessageComesBackUnchanged(t *testing.T) {
	s, mq := single(t, 1)
	send(t, mq, "error", "panic", "goexit", "fine")
	var done recorder
	stop := consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
		body := string(d.Body)
		if d.Retries > 0 || body == "fine" {
			return done.handle(ctx, d)
		}
		switch clear(d.Body); body {
		case "panic":
			panic("a bug")
		case "goexit":
			goruntime.Goexit()
		}
		return errBusy
	})
	done.await(t, "error", "panic", "goexit", "fine")
	require.NoError(t, stop())
	require.Len(t, done.list(), 4)
	require.EqualValues(t, 4, s.committed(0))
}

func TestOffsetStopsAtAnUnfinishedMessage(t *testing.T) {
	s, mq := single(t, 1)
	send(t, mq, numbered(0, 10)...)
	var done recorder
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		for len(done.list()) < 9 && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
	}()
	require.NoError(t, mq.Consume(ctx, group, topic, func(_ context.Context, d *client.Delivery) error {
		if d.Offset == 3 {
			<-ctx.Done()
			return ctx.Err() // a failure after the stop is not sent back
		}
		return done.handle(ctx, d)
	}))
	require.EqualValues(t, 3, s.committed(0))
}

func TestCloseDrainsAndCommits(t *testing.T) {
	s, mq := single(t, 1)
	send(t, mq, numbered(0, 10)...)
	open, entered := make(chan struct{}), new(atomic.Int32)
	stop := consume(t, mq, gated(t, open, entered, func(ctx context.Context, _ *client.Delivery) error {
		_, err := mq.Send(ctx, client.Message{Topic: "invoices", Body: []byte("a handler may still send")})
		return err
	}), client.Concurrency(3))
	eventually(t, "three handlers run", func() bool { return entered.Load() == 3 })
	probe, closed := reader(t, mq, "", client.Tags("none")), make(chan error)
	go func() { closed <- mq.Close() }()
	_, err := probe.Next(t.Context())
	require.ErrorIs(t, err, client.ErrClosed)
	close(open)
	require.NoError(t, <-closed)
	require.NoError(t, stop())
	require.EqualValues(t, entered.Load(), s.committed(0))
}

func TestOrderedHoldsBackWhatIsBehindAFailure(t *testing.T) {
	_, mq := single(t, 1)
	bodies := numbered(0, 50)
	_, err := mq.SendBatch(t.Context(), batchOf(bodies))
	require.NoError(t, err)
	var done recorder
	consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
		if d.Offset == 7 && d.Retries == 0 {
			return errBusy
		}
		return done.handle(ctx, d)
	}, client.Ordered())
	done.await(t, bodies...)
	require.Equal(t, bodies, done.list())
}

func batchOf(bodies []string) (batch []client.Message) {
	for _, body := range bodies {
		batch = append(batch, text(body))
	}
	return batch
}

func TestBroadcastGivesEachMemberEverything(t *testing.T) {
	s, mq := single(t, 4)
	var one, other recorder
	consume(t, mq, one.handle, client.Broadcast(), client.FromFirst())
	consume(t, dial(t, s.NameServer()), other.handle, client.Broadcast(), client.FromFirst())
	send(t, mq, numbered(0, 20)...)
	one.await(t, numbered(0, 20)...)
	other.await(t, numbered(0, 20)...)
}

func TestTagsPassOverOtherMessages(t *testing.T) {
	s, mq := single(t, 1)
	for _, tag := range []string{"paid", "new", "refunded", "new"} {
		_, err := mq.Send(t.Context(), client.Message{Topic: topic, Tag: tag, Body: []byte(tag)})
		require.NoError(t, err)
	}
	var done recorder
	consume(t, mq, done.handle, client.Tags("paid || refunded"))
	eventually(t, "the offset passes all four", func() bool { return s.committed(0) == 4 })
	require.Equal(t, []string{"paid", "refunded"}, done.sorted())
}

func TestSQLPassesOverOtherMessages(t *testing.T) {
	s, mq := single(t, 1)
	for _, amount := range []string{"50", "150", "", "101"} {
		_, err := mq.Send(t.Context(), client.Message{Topic: topic, Body: []byte("for " + amount), Properties: map[string]string{"amount": amount}})
		require.NoError(t, err)
	}
	var done recorder
	consume(t, mq, done.handle, client.SQL("amount > 100"))
	eventually(t, "the offset passes all four", func() bool { return s.committed(0) == 4 })
	require.Equal(t, []string{"for 101", "for 150"}, done.sorted())
}

// nextMillisecond waits for the clock of store times to move on.
func nextMillisecond() time.Time {
	moment := time.Now().Truncate(time.Millisecond).Add(2 * time.Millisecond)
	time.Sleep(time.Until(moment))
	return moment
}

func TestGroupStartsFromFirstLastOrATime(t *testing.T) {
	_, mq := single(t, 1)
	send(t, mq, "a")
	between := nextMillisecond()
	send(t, mq, "b")
	nextMillisecond()
	var first, timed, last recorder
	stop := consumeAs(t, mq, "first", topic, first.handle, client.FromFirst(), client.Ordered())
	consumeAs(t, mq, "timed", topic, timed.handle, client.FromTime(between), client.Ordered())
	consumeAs(t, mq, "last", topic, last.handle, client.FromLast(), client.Ordered())
	eventually(t, "FromLast has started", func() bool {
		send(t, mq, "c")
		return len(last.list()) > 0
	})
	send(t, mq, "d")
	first.await(t, "d")
	timed.await(t, "d")
	require.Equal(t, []string{"a", "b", "c"}, []string{first.list()[0], timed.list()[0], last.list()[0]})

	require.NoError(t, stop())
	var again recorder
	send(t, mq, "e")
	consumeAs(t, mq, "first", topic, again.handle, client.FromFirst(), client.Ordered())
	again.await(t, "e")
	require.Equal(t, []string{"e"}, again.list(), "an offset beats the option")
}

func TestActorsNackBringsTheMessageBack(t *testing.T) {
	s, mq := single(t, 1)
	system := actorkit.NewSystem(runtime.Real())
	defer system.Shutdown()
	var seen recorder
	pid := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if d, ok := ctx.Message().(*client.Delivery); ok {
			if _ = seen.handle(t.Context(), d); d.Retries == 0 {
				ctx.Respond(client.Nack{Err: errBusy})
			} else {
				ctx.Respond(client.Ack{})
			}
		}
	}))
	send(t, mq, "a")
	consume(t, mq, client.ToActor(system, pid))
	eventually(t, "it is committed", func() bool { return s.committedOn(retryTopic, 0) == 1 })
	require.Equal(t, []string{"a", "a"}, seen.list())
}

func TestWhatWaitingCannotCureEndsConsume(t *testing.T) {
	_, mq := single(t, 1)
	var none recorder
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.ErrorIs(t, mq.Consume(ctx, group, topic, nil), client.ErrInvalid)
	require.ErrorIs(t, mq.Consume(ctx, "no spaces", topic, none.handle), client.ErrInvalid)
	require.ErrorIs(t, mq.Consume(ctx, group, topic, none.handle, client.Concurrency(0)), client.ErrInvalid)
	require.ErrorIs(t, mq.Consume(ctx, group, topic, none.handle, client.Tags("||")), client.ErrInvalid)
	require.ErrorIs(t, mq.Consume(ctx, group, topic, none.handle, client.MaxRetries(-1)), client.ErrInvalid)
	require.ErrorIs(t, mq.Consume(ctx, group, retryTopic, none.handle), client.ErrInvalid)
	require.ErrorIs(t, mq.Consume(ctx, group, topic, none.handle, client.SQL("amount > ")), client.ErrInvalid)
}

func TestDisallowedGroupIsDenied(t *testing.T) {
	_, mq := single(t, 1, "autoCreateSubscriptionGroup=false")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.ErrorIs(t, mq.Consume(ctx, group, topic, new(recorder).handle), client.ErrDenied)
	_, err := reader(t, mq, group).Next(ctx)
	require.ErrorIs(t, err, client.ErrDenied)
}

func TestSlowHandlerBoundsWhatIsPulled(t *testing.T) {
	t.Parallel()
	const size = 20_000
	for name, limit := range map[string]client.ConsumeOption{
		"count":                       client.MaxCached(8, 1<<30),
		"bytes":                       client.MaxCached(1000, 8*size),
		"bytes, with room for a part": client.MaxCached(1000, size*19/10),
	} {
		t.Run(name, func(t *testing.T) {
			s, r, mq := behindRelay(t, 1)
			for range 60 {
				send(t, mq, strings.Repeat("x", size))
			}
			var done recorder
			open, entered := make(chan struct{}), new(atomic.Int32)
			consume(t, mq, gated(t, open, entered, done.handle), limit, client.Concurrency(3))
			eventually(t, "the start is committed", func() bool { return s.committed(0) == 0 })
			require.Less(t, r.down.Load(), int64(11*size))
			require.LessOrEqual(t, entered.Load(), int32(3))
			close(open)
			eventually(t, "all are handled", func() bool { return s.committed(0) == 60 })
		})
	}
}

func TestStuckMessageBoundsTheSpan(t *testing.T) {
	s, mq := single(t, 1)
	send(t, mq, numbered(0, 2500)...)
	var done recorder
	open := make(chan struct{})
	stuck := gated(t, open, new(atomic.Int32), done.handle)
	consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
		if d.Offset == 0 {
			return stuck(ctx, d)
		}
		return done.handle(ctx, d)
	})
	eventually(t, "the others go on", func() bool { return len(done.list()) >= 1499 && s.committed(0) == 0 })
	never(t, "all are handled", 300*time.Millisecond, func() bool { return len(done.list()) >= 2000 })
	close(open)
	eventually(t, "all are handled", func() bool { return s.committed(0) == 2500 })
}

func TestReaderAssignsSeeksAndCommits(t *testing.T) {
	s, mq := single(t, 2)
	send(t, mq, numbered(0, 20)...)
	queues, err := mq.Queues(t.Context(), topic)
	require.NoError(t, err)
	r := reader(t, mq, group)
	require.ErrorIs(t, r.Assign(t.Context(), client.Queue{Broker: "none"}), client.ErrInvalid)
	require.NoError(t, r.Assign(t.Context(), queues[1]))
	for offset := range int64(4) {
		d := next(t, r)
		require.Equal(t, client.Receipt{Queue: queues[1], Offset: offset}, client.Receipt{Queue: d.Queue, Offset: d.Offset})
	}
	require.NoError(t, r.Commit(t.Context()))
	require.Equal(t, []int64{-1, 4}, []int64{s.committed(0), s.committed(1)})
	require.NoError(t, r.Seek(t.Context(), queues[1], 8))
	require.EqualValues(t, 8, next(t, r).Offset)
	require.NoError(t, r.SeekTime(t.Context(), queues[1], time.Unix(0, 0)))
	require.EqualValues(t, 0, next(t, r).Offset)

	require.NoError(t, r.Seek(t.Context(), queues[1], 1000))
	require.NoError(t, r.Commit(t.Context()))
	require.EqualValues(t, 10, s.committed(1))
	send(t, mq, "a", "b")
	require.EqualValues(t, 10, next(t, r).Offset)
	require.NoError(t, r.Close())
	_, err = r.Next(t.Context())
	require.ErrorIs(t, err, client.ErrClosed)
}
