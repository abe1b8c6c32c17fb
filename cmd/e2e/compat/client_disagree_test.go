//go:build !race

package compat

import (
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// awaitAll waits until the inboxes together hold these bodies and no others, repeats aside.
func awaitAll(t *testing.T, bodies []string, inboxes ...*GoInbox) {
	t.Helper()
	Eventually(t, func(t *assert.CollectT) {
		var got []string
		for _, in := range inboxes {
			got = append(got, in.Bodies()...)
		}
		slices.Sort(got)
		assert.ElementsMatch(t, bodies, slices.Compact(got))
	})
}

func TestMembersOnDifferentTagsEachGetTheirsAndNoneIsSkippedWhenOneLeaves(t *testing.T) {
	Parallel(t)
	for name, ordered := range map[string]bool{"concurrent": false, "ordered": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic, group, p := NewTopic(t, SharedServer, 4), Unique("group"), NewProducer(t, SharedServer)
			a := Subscribe(t, SharedServer, group, topic, "A", consumer.WithConsumerOrder(ordered))
			b := Subscribe(t, SharedServer, group, topic, "B", consumer.WithConsumerOrder(ordered))
			forA, forB := Numbered("a", 70), Numbered("b", 70)
			Produce(t, p, topic, "A", forA[:50]...)
			Produce(t, p, topic, "B", forB[:50]...)
			a.Await(t, forA[:50]...)
			b.Await(t, forB[:50]...)

			require.NoError(t, b.Shutdown())
			Produce(t, p, topic, "B", forB[50:]...)
			Produce(t, p, topic, "A", forA[50:]...)
			a.Await(t, forA...)
			require.NoError(t, a.Shutdown())
			awaitAll(t, forB, b, Subscribe(t, SharedServer, group, topic, "B", consumer.WithConsumerOrder(ordered)))
		})
	}
}

func TestARetryGoesOnceToTheMemberOfItsTopic(t *testing.T) {
	Parallel(t)
	orders, refunds, group, p := NewTopic(t, SharedServer, 1), NewTopic(t, SharedServer, 1), Unique("group"), NewProducer(t, SharedServer)
	RetryQueue(t, SharedServer, group)
	failOnce := func(m *primitive.MessageExt) consumer.ConsumeResult {
		if m.ReconsumeTimes == 0 {
			return consumer.ConsumeRetryLater
		}
		return consumer.ConsumeSuccess
	}
	ofOrders := (&GoInbox{Handler: failOnce}).Join(t, SharedServer, group, orders, ByTags("*"))
	ofRefunds := (&GoInbox{Handler: failOnce}).Join(t, SharedServer, group, refunds, ByTags("*"))
	Produce(t, p, orders, "", "order")
	Produce(t, p, refunds, "", "refund")
	ofOrders.Await(t, "order", "order")
	ofRefunds.Await(t, "refund", "refund")
	assert.EqualValues(t, 2, Must(Dial(t, SharedServer.Broker).MaxOffset(RetryQueue(t, SharedServer, group)))(t), "no member has sent back the other's retry")
}

func TestMembersThatShareSomeTopicsLeaveNoQueueUnread(t *testing.T) {
	Parallel(t)
	orders, refunds, group, p := NewTopic(t, SharedServer, 4), NewTopic(t, SharedServer, 4), Unique("group"), NewProducer(t, SharedServer)
	one, both := Subscribe(t, SharedServer, group, orders, "*"), new(GoInbox)
	both.PushConsumer = Must(consumer.NewPushConsumer(ConsumerOptions(SharedServer, group)...))(t)
	require.NoError(t, both.Subscribe(orders, ByTags("*"), both.Receive))
	require.NoError(t, both.Subscribe(refunds, ByTags("*"), both.Receive))
	require.NoError(t, both.Start())
	t.Cleanup(func() { assert.NoError(t, both.Shutdown()) })

	Produce(t, p, orders, "", Numbered("order", 20)...)
	Produce(t, p, refunds, "", Numbered("refund", 20)...)
	Eventually(t, func(t *assert.CollectT) {
		assert.ElementsMatch(t, append(Numbered("order", 20), Numbered("refund", 20)...), append(one.Bodies(), both.Bodies()...))
	})
}
