package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/messages"
)

func startNameServer(t *testing.T) *server {
	return startNode(t, cluster.Config{Role: cluster.NameServerOnly})
}

func startBroker(t *testing.T, nameServers string, settings ...string) *server {
	return startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: nameServers, Set: settings})
}

// traffic sends numbered messages, and waits until a recorder has them all.
type traffic struct {
	recorder
	t    *testing.T
	mq   *client.Client
	sent int
}

func (f *traffic) send() {
	f.t.Helper()
	send(f.t, f.mq, numbered(f.sent, f.sent+20)...)
	f.sent += 20
}

func (f *traffic) round() {
	f.t.Helper()
	f.send()
	f.await(f.t, numbered(0, f.sent)...)
}

// reach goes on until a broker has stored more.
func (f *traffic) reach(s *server) {
	f.t.Helper()
	before := s.stored(0)
	eventually(f.t, "the broker is used", func() bool {
		f.round()
		return s.stored(0) > before
	})
}

func TestNoClientNoticesThatOneNameServerFails(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"dies", "freezes", "restarts"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			failing, healthy := startNameServer(t), startNameServer(t)
			both, front := failing.NameServer()+";"+healthy.NameServer(), newRelay(t, failing.NameServer())
			startBroker(t, both, "brokerName=a").putTopic(topic, 2)
			f := &traffic{t: t, mq: dial(t, front.address+";"+healthy.NameServer())}
			consume(t, f.mq, f.handle)
			f.round()
			if front.deaf.Store(fault == "freezes"); fault != "freezes" {
				failing.stop()
			}
			if fault == "restarts" {
				failing.startAgain()
			}
			for _, mq := range []*client.Client{f.mq, dial(t, front.address+";"+healthy.NameServer())} {
				queues, err := mq.Queues(t.Context(), topic)
				require.NoError(t, err)
				require.Len(t, queues, 2)
			}
			b := startBroker(t, both, "brokerName=b")
			b.putTopic(topic, 2)
			f.reach(b)
			require.Equal(t, numbered(0, f.sent), f.sorted())
		})
	}
}

func TestNameServerWithPartOfARouteTakesNoQueueAway(t *testing.T) {
	t.Parallel()
	full, partial := startNameServer(t), startNameServer(t)
	a, b := startBroker(t, full.NameServer(), "brokerName=a"), startBroker(t, full.NameServer(), "brokerName=b")
	a.putTopic(topic, 2)
	b.putTopic(topic, 2)
	partial.stop()
	f := &traffic{t: t, mq: dial(t, partial.NameServer()+";"+full.NameServer())}
	consume(t, f.mq, f.handle)
	f.reach(b)

	partial.startAgain()
	list(t, partial, &messages.BrokerNode{Name: "a", Address: a.Broker()}, 2)
	// The client is seen to listen to it by a broker that only it lists.
	c, _ := relayed(t, partial, "c", 2)
	f.reach(c)
	f.reach(b)
	awaitQueues(t, f.mq, 6)
	require.Equal(t, numbered(0, f.sent), f.sorted())
}

func TestEveryQueueHasAnOwnerWhenAMasterReturns(t *testing.T) {
	names, a, b := pair(t)
	f := &traffic{t: t, mq: dial(t, names.NameServer())}
	awaitQueues(t, f.mq, 4)
	f.send()
	require.Positive(t, b.stored(0))
	b.stop()
	for range 3 {
		consume(t, dial(t, names.NameServer()), f.handle)
	}
	f.send()
	f.await(t, numbered(20, 40)...)
	b.startAgain()
	f.reach(b)
	f.reach(a)
}

func TestQueueOfAReceiptIsInTheRouteOfANewTopic(t *testing.T) {
	t.Parallel()
	names := startNameServer(t)
	front := newRelay(t, names.NameServer())
	startBroker(t, front.address, "brokerName=a")
	startBroker(t, front.address, "brokerName=b")
	mq := dial(t, names.NameServer(), client.WithNewRouteWait(patience))
	front.lag.Store(int64(100 * time.Millisecond))
	var pending []*client.Pending
	for range 8 {
		pending = append(pending, mq.SendAsync(t.Context(), text("first")))
	}
	for _, p := range pending {
		receipt, err := p.Result()
		require.NoError(t, err)
		queues, err := mq.Queues(t.Context(), topic)
		require.NoError(t, err)
		require.Contains(t, queues, receipt.Queue)
	}
}

func TestStoredSendSucceedsThoughItsNewTopicIsNeverListed(t *testing.T) {
	t.Parallel()
	names := startNameServer(t)
	front := newRelay(t, names.NameServer())
	s := startBroker(t, front.address, "defaultTopicQueueNums=1")
	brief, patient := dial(t, names.NameServer()), dial(t, names.NameServer(), client.WithNewRouteWait(time.Hour))
	sendElsewhere := func(mq *client.Client, topic string) {
		_, err := mq.Send(t.Context(), client.Message{Topic: topic, Body: []byte("x")})
		require.NoError(t, err)
	}
	// Both now keep the route of the template.
	sendElsewhere(brief, "one")
	sendElsewhere(patient, "another")
	front.refusing.Store(true)
	front.cut()

	send(t, brief, "its wait ends")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pending := patient.SendAsync(ctx, text("its context ends"))
	eventually(t, "both are stored", func() bool { return s.stored(0) == 2 })
	sendElsewhere(patient, "another") // answers come in order
	cancel()
	receive(t, pending.Done())
	await(t, []*client.Pending{pending})

	ctx, cancel = context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	_, err := patient.SendInTransaction(ctx, "shop", text("it leaves its caller time"), func(ctx context.Context, _ string) error { return ctx.Err() })
	require.NoError(t, err)
}
