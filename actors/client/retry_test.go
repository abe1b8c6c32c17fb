package client_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/remote/link"
)

func failing(seen chan<- *client.Delivery) client.Handler {
	return func(_ context.Context, d *client.Delivery) error {
		seen <- d
		return errBusy
	}
}

// failingOnce fails each message's first delivery.
func failingOnce(done *recorder) client.Handler {
	return func(ctx context.Context, d *client.Delivery) error {
		if d.Retries == 0 {
			return errBusy
		}
		return done.handle(ctx, d)
	}
}

func TestFailedMessageIsRetriedByTheBrokerAndThenADeadLetter(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]client.ConsumeOption{"the option's limit": {client.MaxRetries(2)}, "the group's limit": nil} {
		t.Run(name, func(t *testing.T) {
			s, mq := single(t, 1)
			config := messages.DefaultGroup(group)
			config.MaxRetries = int32(2 - len(options))
			call(t, s.Broker(), link.BrokerTarget, &messages.PutGroup{Group: config})
			sent := client.Message{Topic: topic, Body: []byte("a"), Tag: "paid", Keys: []string{"k"}, Properties: map[string]string{"a": "b"}}
			receipt, err := mq.Send(t.Context(), sent)
			require.NoError(t, err)
			seen := make(chan *client.Delivery, 8)
			consume(t, mq, failing(seen), append(options, client.Tags("paid"))...)

			original := receive(t, seen)
			require.Empty(t, original.OriginID)
			for retries := 1; retries <= 2; retries++ {
				d := receive(t, seen)
				require.Equal(t, sent, d.Message)
				require.Equal(t, retries, d.Retries)
				require.Equal(t, []string{receipt.ID, original.OffsetID()}, []string{d.ID, d.OriginID})
			}
			dead := firstOf(t, mq, client.DeadLetterTopic(group))
			require.Equal(t, []string{receipt.ID, topic, original.OffsetID()}, []string{dead.ID, dead.OriginTopic, dead.OriginID})
			eventually(t, "all is committed", func() bool { return s.committed(0) == 1 && s.committedOn(retryTopic, 0) == 2 })
			require.Empty(t, seen)
		})
	}
}

func TestGivingUpMakesADeadLetterAndFreesTheQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		failure  error
		attempts int32
		options  []client.ConsumeOption
	}{
		"at once":          {fmt.Errorf("bad JSON: %w", client.ErrGiveUp), 1, nil},
		"no retries":       {errBusy, 1, []client.ConsumeOption{client.MaxRetries(0)}},
		"ordered, at once": {client.ErrGiveUp, 1, []client.ConsumeOption{client.Ordered()}},
		"ordered":          {errBusy, 2, []client.ConsumeOption{client.Ordered(), client.MaxRetries(1)}},
	} {
		t.Run(name, func(t *testing.T) {
			s, mq := single(t, 1)
			send(t, mq, "poison", "fine")
			var attempts, attemptsBeforeFine atomic.Int32
			consume(t, mq, func(_ context.Context, d *client.Delivery) error {
				if string(d.Body) == "poison" {
					attempts.Add(1)
					return c.failure
				}
				attemptsBeforeFine.Store(attempts.Load())
				return nil
			}, append(c.options, client.Concurrency(1))...)
			require.Equal(t, "poison", string(firstOf(t, mq, client.DeadLetterTopic(group)).Body))
			eventually(t, "both are committed", func() bool { return s.committed(0) == 2 })
			require.Equal(t, []int32{c.attempts, c.attempts}, []int32{attempts.Load(), attemptsBeforeFine.Load()})
		})
	}
}

func TestBroadcastPassesOverAMessageAfterItsRetries(t *testing.T) {
	_, mq := single(t, 1)
	send(t, mq, "a", "b")
	seen := make(chan *client.Delivery, 8)
	consume(t, mq, failing(seen), client.Broadcast(), client.FromFirst(), client.Ordered(), client.MaxRetries(1))
	require.Equal(t, []string{"a", "a", "b"}, bodiesOf([]*client.Delivery{receive(t, seen), receive(t, seen), receive(t, seen)}))
}

func TestRetryOutlivesItsConsumerAndTheBroker(t *testing.T) {
	s, mq := single(t, 1, "messageDelayLevel=2s")
	send(t, mq, "a")
	var done recorder
	stop := consume(t, mq, failingOnce(&done))
	eventually(t, "the broker has it back", func() bool { return s.committed(0) == 1 })
	require.NoError(t, stop())
	s.stop()
	s.startAgain()
	consume(t, dial(t, s.NameServer()), failingOnce(&done), client.Ordered())
	done.await(t, "a")
}

func TestMessageThatTheBrokerWillNotTakeBackIsRetriedHere(t *testing.T) {
	s, mq := single(t, 1)
	call(t, s.Broker(), link.BrokerTarget, &messages.PutTopic{Topic: &messages.Topic{Name: retryTopic, ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead}})
	send(t, mq, "a")
	for _, name := range []string{group, strings.Repeat("g", 200)} { // the second can have no retry topic
		seen := make(chan *client.Delivery, 64)
		consumeAs(t, mq, name, topic, failing(seen))
		receive(t, seen)
		d := receive(t, seen)
		require.Equal(t, 1, d.Retries)
		require.Empty(t, d.OriginID)
	}
	require.Zero(t, s.committed(0))
}

func TestDeadLetterThatFailsComesBackToItsHandler(t *testing.T) {
	_, mq := single(t, 1)
	send(t, mq, "a")
	consume(t, mq, func(context.Context, *client.Delivery) error { return client.ErrGiveUp })
	seen := make(chan *client.Delivery, 64)
	consumeAs(t, mq, "morgue", client.DeadLetterTopic(group), failing(seen))
	first, second := receive(t, seen), receive(t, seen)
	require.Equal(t, first.Message, second.Message)
	require.Equal(t, first.Retries+1, second.Retries)
}

func TestRetriesReachTheHandlerOfTheirTopic(t *testing.T) {
	t.Parallel()
	for _, clients := range []int{1, 2} {
		t.Run(fmt.Sprint(clients, " clients"), func(t *testing.T) {
			s, mq := single(t, 1)
			other := mq
			if clients == 2 { // neither reads the other's topic
				other = dial(t, s.NameServer())
			}
			var orders, refunds recorder
			consume(t, mq, failingOnce(&orders))
			consumeAs(t, other, group, "refunds", failingOnce(&refunds))
			for _, body := range numbered(0, 5) {
				send(t, mq, body)
				require.NoError(t, mq.SendOneWay(t.Context(), client.Message{Topic: "refunds", Body: []byte("refund " + body)}))
			}
			orders.await(t, numbered(0, 5)...)
			refunds.await(t, "refund 00000", "refund 00001", "refund 00002", "refund 00003", "refund 00004")
			require.NotContains(t, strings.Join(orders.list(), " "), "refund")
		})
	}
}

func TestRetryWaitsForAMemberOfItsTopic(t *testing.T) {
	s, mq := single(t, 1, "messageDelayLevel=1s")
	send(t, mq, "a")
	var orders, refunds recorder
	stop := consume(t, mq, failing(make(chan *client.Delivery, 8)))
	eventually(t, "the broker has it back", func() bool { return s.committed(0) == 1 })
	require.NoError(t, stop())
	consumeAs(t, mq, group, "refunds", failingOnce(&refunds))
	require.NoError(t, mq.SendOneWay(t.Context(), client.Message{Topic: "refunds", Body: []byte("refund")}))
	refunds.await(t, "refund") // its retry comes after the other
	consume(t, mq, orders.handle)
	orders.await(t, "a")
	require.Equal(t, []string{"refund"}, refunds.list())
}

func TestAddingATopicRepeatsNoRetryThatIsFinished(t *testing.T) {
	s, mq := single(t, 1)
	s.putTopic("refunds", 1)
	send(t, mq, "a")
	stop := consume(t, mq, failing(make(chan *client.Delivery, 8)))
	eventually(t, "the broker has it back", func() bool { return s.committed(0) == 1 })
	require.NoError(t, stop())
	var orders, refunds recorder
	consumeAs(t, mq, group, "refunds", failingOnce(&refunds))
	_, err := mq.Send(t.Context(), client.Message{Topic: "refunds", Body: []byte("refund")})
	require.NoError(t, err)
	refunds.await(t, "refund")

	// The order to stop is held up until the retry topic's pull loop has been sent back, or has let go by itself.
	overtaken, markOvertaken := context.WithTimeout(t.Context(), patience)
	defer markOvertaken()
	holdUpStop := func(_ string, message any) {
		switch msg := message.(type) {
		case *local.StopConsuming:
			<-overtaken.Done()
		case *messages.UnlockQueues:
			markOvertaken()
		case *messages.Pulled:
			if msg.Status == messages.Pulled_OFFSET_RESET {
				markOvertaken()
			}
		}
	}
	actorkit.Trace(mq.ActorSystem(), holdUpStop)
	actorkit.Trace(s.node.System, holdUpStop)
	consume(t, mq, orders.handle)
	orders.await(t, "a")
	eventually(t, "both retries are committed", func() bool { return s.committedOn(retryTopic, 0) == 2 })
	require.ErrorIs(t, overtaken.Err(), context.Canceled)
	require.Equal(t, []string{"refund"}, refunds.list())
}

// lock asks for the lease of the topic's first queue under another client's name.
func (s *server) lock(clientID string) bool {
	answer, _ := exchange(s.t, s.Broker(), link.BrokerTarget, &messages.LockQueues{Group: group, ClientId: clientID, Queues: []*messages.QueueName{{Topic: topic}}})
	locked, _ := answer.(*messages.Locked)
	return len(locked.GetQueues()) == 1
}

func TestOrderedConsumerStopsWithoutItsLeaseAndGoesOnAfterItsSuccessor(t *testing.T) {
	const length = 3 * time.Second
	s, r, mq := behindRelay(t, 1, client.WithLeaseLength(length))
	send(t, mq, numbered(0, 10)...)
	var done recorder
	open, entered := make(chan struct{}), new(atomic.Int32)
	consume(t, mq, gated(t, open, entered, done.handle), client.Ordered())
	eventually(t, "a handler runs", func() bool { return entered.Load() == 1 })
	never(t, "the lease lapses", length+length/4, func() bool { return s.lock("rival") })

	r.refusing.Store(true)
	r.cut()
	eventually(t, "the lease lapses", func() bool { return s.lock("rival") })
	close(open)
	never(t, "another handler runs", 300*time.Millisecond, func() bool { return entered.Load() > 1 })

	call(t, s.Broker(), link.BrokerTarget, &messages.CommitOffset{Group: group, Topic: topic, Offset: 7})
	call(t, s.Broker(), link.BrokerTarget, &messages.UnlockQueues{Group: group, ClientId: "rival", Queues: []*messages.QueueName{{Topic: topic}}})
	r.refusing.Store(false)
	done.await(t, "00009")
	require.Equal(t, []string{"00000", "00007", "00008", "00009"}, done.list())
}
