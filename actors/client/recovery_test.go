package client_test

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

var modes = map[string][]client.ConsumeOption{
	"concurrent": nil, "ordered": {client.Ordered()}, "broadcast": {client.Broadcast(), client.FromFirst()},
}

func TestMembersJoinAndLeaveWithNothingMissedOrRepeated(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]client.ConsumeOption{"average": nil, "circular and ordered": {client.Circular(), client.Ordered()}} {
		t.Run(name, func(t *testing.T) {
			names, _, _ := pair(t)
			mq := dial(t, names.NameServer())
			awaitQueues(t, mq, 4)
			var done recorder
			var members []*client.Client
			sent := 0
			load := func() {
				send(t, mq, numbered(sent, sent+20)...)
				sent += 20
			}
			for range 5 {
				var handled atomic.Bool
				members = append(members, dial(t, names.NameServer()))
				consume(t, members[len(members)-1], func(ctx context.Context, d *client.Delivery) error {
					handled.Store(true)
					return done.handle(ctx, d)
				}, options...)
				eventually(t, "the new member has a share", func() bool {
					load()
					return handled.Load()
				})
				if load(); len(members) == 3 {
					require.NoError(t, members[0].Close())
					members = members[1:]
				}
			}
			done.await(t, numbered(0, sent)...)
			for _, member := range members {
				require.NoError(t, member.Close())
			}
			require.Equal(t, numbered(0, sent), done.sorted())
		})
	}
}

func TestOneGroupReadsTwoTopics(t *testing.T) {
	_, mq := single(t, 2)
	var orders, refunds recorder
	consume(t, mq, orders.handle)
	stop := consumeAs(t, mq, group, "refunds", refunds.handle)
	send(t, mq, "a")
	require.NoError(t, mq.SendOneWay(t.Context(), client.Message{Topic: "refunds", Body: []byte("b")}))
	refunds.await(t, "b")
	orders.await(t, "a")
	require.ErrorIs(t, mq.Consume(t.Context(), group, topic, orders.handle), client.ErrInvalid)
	require.NoError(t, stop())
	send(t, mq, "c", "d")
	orders.await(t, "c", "d")
	require.Equal(t, []string{"a", "c", "d"}, orders.sorted())
}

// trap is a log that panics, once or always, where a pull loop notes that a handler has failed.
type trap struct {
	slog.Handler
	always bool
	sprung atomic.Bool
}

func (*trap) Enabled(context.Context, slog.Level) bool { return true }

func (p *trap) Handle(_ context.Context, r slog.Record) error {
	if r.Message == "troupe: a handler failed" && (p.sprung.CompareAndSwap(false, true) || p.always) {
		panic("a bug")
	}
	return nil
}

// The failed message stays in the loop's state, so every instance that keeps that state fails on it.
func TestPullLoopThatKeepsFailingGoesBackAndSkipsNothing(t *testing.T) {
	t.Parallel()
	for name, options := range modes {
		t.Run(name, func(t *testing.T) {
			s, _ := single(t, 1)
			mq := dial(t, s.NameServer(), client.WithLogger(slog.New(&trap{Handler: slog.DiscardHandler, always: true})))
			send(t, mq, numbered(0, 20)...)
			var done recorder
			var failed atomic.Bool
			stop := consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
				if d.Offset == 5 && failed.CompareAndSwap(false, true) {
					return errBusy
				}
				return done.handle(ctx, d)
			}, options...)
			done.await(t, numbered(0, 20)...)
			require.NoError(t, stop())
			if name != "broadcast" {
				require.EqualValues(t, 20, s.committed(0))
			}
		})
	}
}

func TestClientGetsOverAnyActorThatKeepsFailing(t *testing.T) {
	_, mq := single(t, 2)
	f := &traffic{t: t, mq: mq}
	stop := consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
		if d.WantsReply() {
			return mq.Reply(ctx, d, text("pong"))
		}
		return f.handle(ctx, d)
	})
	request := func() {
		_, err := mq.Request(t.Context(), text("ping"))
		require.NoError(t, err)
	}
	f.round()
	request()
	for _, name := range []string{`^routes\$[^/]+$`, `/nameserver\$[^/]+$`, `^producer\$`, `^announcer\$`, `^consumer/billing\$[^/]+$`, `^consumer/.*/orders\$[^/]+$`, `/orders\$.*/pull/.*/0\$`} {
		pattern, failures := regexp.MustCompile(name), new(atomic.Int32)
		actorkit.Trace(mq.ActorSystem(), func(id string, _ any) {
			if pattern.MatchString(id) && failures.Add(1) <= 5 {
				panic("a bug")
			}
		})
		require.Equal(t, 1, mq.Nudge(pattern), name)
		f.send()
		eventually(t, name+" is back", func() bool { return failures.Load() > 5 })
		f.round()
		request()
	}
	require.NoError(t, stop())
}

func TestPullLoopThatPanicsOrIsStoppedLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, options := range modes {
		t.Run(name, func(t *testing.T) {
			s, _ := single(t, 2)
			log := &trap{Handler: slog.DiscardHandler}
			mq := dial(t, s.NameServer(), client.WithLogger(slog.New(log)))
			var done recorder
			stop := consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
				if string(d.Body) == "00005" && d.Retries == 0 {
					return errBusy
				}
				return done.handle(ctx, d)
			}, options...)
			send(t, mq, numbered(0, 100)...)
			done.await(t, numbered(0, 100)...)
			require.True(t, log.sprung.Load())
			for from := 100; from < 400; from += 100 {
				send(t, mq, numbered(from, from+100)...)
				eventually(t, "there are loops to stop", func() bool { return mq.StopPullLoops() > 0 })
			}
			done.await(t, numbered(0, 400)...)
			require.NoError(t, stop())
			require.Equal(t, numbered(0, 400), done.sorted())
		})
	}
}

// Each of these also shows that embedded brokers do not disturb each other.
func TestConsumerMayStartBeforeItsTopic(t *testing.T) {
	t.Parallel()
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			s, mq := single(t, 0)
			var done recorder
			consume(t, mq, done.handle)
			_, err := mq.Queues(t.Context(), topic)
			require.ErrorIs(t, err, client.ErrNoTopic)
			send(t, dial(t, s.NameServer()), t.Name())
			done.await(t, t.Name())
			require.Len(t, done.list(), 1)
		})
	}
}

func TestClientOutlivesRestartsOfEveryServer(t *testing.T) {
	t.Parallel()
	for name, options := range modes {
		t.Run(name, func(t *testing.T) {
			names, a, b := pair(t)
			mq := dial(t, names.NameServer())
			var done recorder
			consume(t, mq, done.handle, options...)
			sent := 0
			round := func() {
				send(t, mq, numbered(sent, sent+20)...)
				sent += 20
				done.await(t, numbered(0, sent)...)
			}
			for _, s := range []*server{b, names, a} {
				round()
				s.stop()
				round()
				s.startAgain()
				awaitQueues(t, mq, 4)
				before := b.stored(0)
				eventually(t, "both brokers are used", func() bool {
					round()
					return b.stored(0) > before
				})
			}
			if name == "broadcast" {
				require.Equal(t, numbered(0, sent), done.sorted(), "the position is kept while a broker is away")
			}
		})
	}
}

func TestNodeRestartRepeatsNothing(t *testing.T) {
	s, mq := single(t, 2)
	var done recorder
	consume(t, mq, done.handle)
	send(t, mq, numbered(0, 20)...)
	done.await(t, numbered(0, 20)...)
	s.stop()
	s.startAgain()
	send(t, mq, numbered(20, 40)...)
	eventually(t, "all are committed", func() bool { return s.committed(0)+s.committed(1) == s.stored(0)+s.stored(1) })
	require.Equal(t, numbered(0, 40), done.sorted())
}

func TestTopicMadeAgainIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	for name, options := range modes {
		for _, cached := range []int{4, 1000} { // with 4, no pull is under way to hear of the deletion
			t.Run(fmt.Sprint(name, cached), func(t *testing.T) {
				s, mq := single(t, 1)
				send(t, mq, numbered(0, 10)...)
				var done recorder
				open, entered := make(chan struct{}), new(atomic.Int32)
				consume(t, mq, gated(t, open, entered, done.handle), append([]client.ConsumeOption{client.MaxCached(cached, 1<<20)}, options...)...)
				eventually(t, "a handler runs", func() bool { return entered.Load() > 0 })
				call(t, s.Broker(), link.BrokerTarget, &messages.DeleteTopic{Name: topic})
				s.putTopic(topic, 1)
				send(t, mq, numbered(100, 120)...)
				close(open)
				done.await(t, numbered(100, 120)...)
			})
		}
	}
}
