package client_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
)

// bury makes dead letters of new messages, in their order, and returns their ids.
func (s *server) bury(mq *client.Client, bodies ...string) (ids []string) {
	t := s.t
	send(t, mq, bodies...)
	seen := make(chan string, len(bodies))
	stop := consume(t, mq, func(_ context.Context, d *client.Delivery) error {
		seen <- d.ID
		return client.ErrGiveUp
	}, client.Ordered())
	for range bodies {
		ids = append(ids, receive(t, seen))
	}
	require.NoError(t, stop())
	eventually(t, "all are dead letters", func() bool { return s.storedOn(client.DeadLetterTopic(group), 0) == int64(len(bodies)) })
	return ids
}

func (s *server) redrive(ids ...string) {
	call(s.t, s.NameServer(), remote.ClusterAdminTarget, &messages.Redrive{Group: group, Ids: ids})
}

func TestOrderedTakesRedrivenMessagesInTheirOrder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		retryQueues int32
		named       bool
	}{"all": {1, false}, "named newest first": {1, true}, "several retry queues": {4, false}} {
		t.Run(name, func(t *testing.T) {
			s, mq := single(t, 1)
			config := messages.DefaultGroup(group)
			config.RetryQueues = c.retryQueues
			call(t, s.Broker(), link.BrokerTarget, &messages.PutGroup{Group: config})
			bodies := numbered(0, 20)
			ids := s.bury(mq, bodies...)
			var done recorder
			consume(t, mq, func(ctx context.Context, d *client.Delivery) error {
				if string(d.Body) == bodies[7] && d.Retries == 0 {
					return errBusy
				}
				return done.handle(ctx, d)
			}, client.Ordered())
			if slices.Reverse(ids); !c.named {
				ids = nil
			}
			s.redrive(ids...)
			done.await(t, bodies...)
			require.Equal(t, bodies, done.list())
		})
	}
}

func TestRedrivenMessageThatKeepsFailingFreesTheRetryTopic(t *testing.T) {
	s, mq := single(t, 1)
	s.bury(mq, "poison", "fine")
	var attempts atomic.Int32
	var done recorder
	consume(t, dial(t, s.NameServer(), client.WithAttemptPause(time.Millisecond)), func(ctx context.Context, d *client.Delivery) error {
		if string(d.Body) == "poison" {
			attempts.Add(1)
			return errBusy
		}
		return done.handle(ctx, d)
	}, client.Ordered())
	s.redrive()
	done.await(t, "fine")
	require.EqualValues(t, 17, attempts.Load())
	eventually(t, "it is a dead letter again", func() bool { return s.storedOn(client.DeadLetterTopic(group), 0) == 3 })
}

func TestRedrivenMessagesOfAnOrderedHandlerWaitForTheMaster(t *testing.T) {
	names, master, slave := withSlave(t)
	slave.makeHost()
	master.bury(dial(t, names.NameServer()), "a", "b")
	names.redrive()
	for _, start := range []*messages.CommitOffset{{Group: group, Topic: retryTopic}, {Group: "audit", Topic: topic}} {
		call(t, master.Broker(), link.BrokerTarget, start)
		eventually(t, "the slave has the offset", func() bool {
			_, err := exchange(t, slave.Broker(), link.BrokerTarget, &messages.GetOffset{Group: start.Group, Topic: start.Topic, CommittedOnly: true})
			return err == nil
		})
	}
	eventually(t, "the slave has both", func() bool { return slave.storedOn(retryTopic, 0) == 2 && slave.committed(0) == 2 })
	master.stop()

	var ordered, concurrent recorder
	consume(t, dial(t, names.NameServer()), ordered.handle, client.Ordered())
	consumeAs(t, dial(t, names.NameServer()), "audit", topic, concurrent.handle)
	eventually(t, "the slave serves another group", func() bool { return len(concurrent.list()) == 2 })
	never(t, "the ordered consumer gets a message", 300*time.Millisecond, func() bool { return len(ordered.list()) > 0 })
	master.startAgain()
	ordered.await(t, "a", "b")
}
