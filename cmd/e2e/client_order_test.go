//go:build !race

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func TestCompatibleOrderlyConsumerKeepsEachKeyInOrderPastFailures(t *testing.T) {
	parallel(t)
	topic, p := newTopic(t, shared, 4), newProducer(t, shared, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	customers := []string{"ann", "bob", "cy"}
	for _, customer := range customers {
		for _, body := range numbered(customer, 20) {
			must(p.SendSync(t.Context(), primitive.NewMessage(topic, []byte(body)).WithShardingKey(customer)))(t)
		}
	}
	in := &inbox{judge: func(m *primitive.MessageExt) consumer.ConsumeResult {
		if strings.HasSuffix(string(m.Body), "-5") && m.ReconsumeTimes < 2 {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}}
	in.start(t, shared, unique("group"), topic, byTags("*"), consumer.WithConsumerOrder(true))
	eventually(t, func(t *assert.CollectT) {
		for _, customer := range customers {
			sent := numbered(customer, 20)
			assert.Equal(t, slices.Insert(sent, 5, sent[5], sent[5]), in.among(sent))
		}
	})
}

func TestCompatibleOrderlyConsumerReadsOnlyWhatItHasLocked(t *testing.T) {
	parallel(t)
	queues, group, broker := lean.Queues(newTopic(t, shared, 2), 2), unique("group"), dial(t, shared.Broker)
	require.True(t, must(broker.Lock(group, "rival", queues[0]))(t))
	put(t, broker, queues[0], "the rival's")
	put(t, broker, queues[1], "its own")
	in := subscribe(t, shared, group, queues[0].Topic, "*", consumer.WithConsumerOrder(true))
	in.await(t, "its own")
	assert.False(t, must(broker.Lock(group, "rival", queues[1]))(t))
	assert.True(t, must(broker.Lock(unique("group"), "rival", queues[1]))(t), "each group has its own locks")

	require.NoError(t, in.Shutdown())
	assert.Equal(t, []string{"its own"}, in.bodies())
	assert.False(t, must(broker.Lock(group, "third", queues[0]))(t), "only its owner can release a lock")
	assert.True(t, must(broker.Lock(group, "rival", queues[1]))(t))
}

func TestCompatibleOrderlyConsumerGivesUpAndGoesOn(t *testing.T) {
	parallel(t)
	queue, group, broker := newQueue(t, shared), unique("group"), dial(t, shared.Broker)
	put(t, broker, queue, "poison", "next")
	in := &inbox{judge: failing("poison", consumer.SuspendCurrentQueueAMoment)}
	in.start(t, shared, group, queue.Topic, byTags("*"), consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(1))
	awaitBodies(t, broker, deadLetterQueue(group), "poison")
	in.await(t, "poison", "poison", "poison", "next") // this client tries once more than its limit
}
