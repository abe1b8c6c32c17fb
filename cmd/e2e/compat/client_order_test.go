//go:build !race

package compat

import (
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestCompatibleOrderlyConsumerKeepsEachKeyInOrderPastFailures(t *testing.T) {
	Parallel(t)
	topic, p := NewTopic(t, SharedServer, 4), NewProducer(t, SharedServer, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	customers := []string{"ann", "bob", "cy"}
	for _, customer := range customers {
		for _, body := range Numbered(customer, 20) {
			Must(p.SendSync(t.Context(), primitive.NewMessage(topic, []byte(body)).WithShardingKey(customer)))(t)
		}
	}
	in := &GoInbox{Handler: func(m *primitive.MessageExt) consumer.ConsumeResult {
		if strings.HasSuffix(string(m.Body), "-5") && m.ReconsumeTimes < 2 {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}}
	in.Join(t, SharedServer, Unique("group"), topic, ByTags("*"), consumer.WithConsumerOrder(true))
	Eventually(t, func(t *assert.CollectT) {
		for _, customer := range customers {
			sent := Numbered(customer, 20)
			assert.Equal(t, slices.Insert(sent, 5, sent[5], sent[5]), in.Among(sent))
		}
	})
}

func TestCompatibleOrderlyConsumerReadsOnlyWhatItHasLocked(t *testing.T) {
	Parallel(t)
	queues, group, broker := rmqclient.Queues(NewTopic(t, SharedServer, 2), 2), Unique("group"), Dial(t, SharedServer.Broker)
	require.True(t, Must(broker.Lock(group, "rival", queues[0]))(t))
	Put(t, broker, queues[0], "the rival's")
	Put(t, broker, queues[1], "its own")
	in := Subscribe(t, SharedServer, group, queues[0].Topic, "*", consumer.WithConsumerOrder(true))
	in.Await(t, "its own")
	assert.False(t, Must(broker.Lock(group, "rival", queues[1]))(t))
	assert.True(t, Must(broker.Lock(Unique("group"), "rival", queues[1]))(t), "each group has its own locks")

	require.NoError(t, in.Shutdown())
	assert.Equal(t, []string{"its own"}, in.Bodies())
	assert.False(t, Must(broker.Lock(group, "third", queues[0]))(t), "only its owner can release a lock")
	assert.True(t, Must(broker.Lock(group, "rival", queues[1]))(t))
}

func TestCompatibleOrderlyConsumerGivesUpAndGoesOn(t *testing.T) {
	Parallel(t)
	queue, group, broker := NewQueue(t, SharedServer), Unique("group"), Dial(t, SharedServer.Broker)
	Put(t, broker, queue, "poison", "next")
	in := &GoInbox{Handler: failing("poison", consumer.SuspendCurrentQueueAMoment)}
	in.Join(t, SharedServer, group, queue.Topic, ByTags("*"), consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(1))
	AwaitBodies(t, broker, DeadLetterQueue(group), "poison")
	in.Await(t, "poison", "poison", "poison", "next") // this client tries once more than its limit
}
