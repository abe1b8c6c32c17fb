//go:build !race

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This client sleeps for 10 s on a reset, and may then wait for its next rebalance.
func TestCompatibleResetSendsAnOnlineConsumerBack(t *testing.T) {
	parallel(t)
	queue, group, broker := newQueue(t, shared), unique("group"), dial(t, shared.Broker)
	put(t, broker, queue, "old")
	between := must(broker.ReadAll(queue))(t)[0].StoreUnixMillis + 1
	eventually(t, func(t *assert.CollectT) { assert.Greater(t, time.Now().UnixMilli(), between) })
	put(t, broker, queue, "new")
	in := subscribe(t, shared, group, queue.Topic, "*")
	in.await(t, "old", "new")

	require.NoError(t, broker.ResetOffsets(group, queue.Topic, between))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.ElementsMatch(t, []string{"old", "new", "new"}, in.bodies())
	}, 4*patience, pollEvery)
	put(t, broker, queue, "next")
	in.await(t, "old", "new", "new", "next")
}

func TestCompatibleTraceIsFoundByTheMessagesID(t *testing.T) {
	parallel(t)
	const traces = "RMQ_SYS_TRACE_TOPIC"
	awaitRoute(t, shared, traces, 1)
	topic, group, broker := newTopic(t, shared, 1), unique("group"), dial(t, shared.Broker)
	config := &primitive.TraceConfig{GroupName: unique("tracers"), NamesrvAddrs: []string{shared.NameServer}}
	sent := must(newProducer(t, shared, producer.WithTrace(config)).SendSync(t.Context(), primitive.NewMessage(topic, []byte("traced"))))(t)
	subscribe(t, shared, group, topic, "*", consumer.WithTrace(config)).await(t, "traced")
	eventually(t, func(t *assert.CollectT) {
		found := must(broker.FindByKey(traces, sent.MsgID))(t)
		for _, part := range []string{"Pub\x01", sent.OffsetMsgID, "SubBefore\x01", group, "SubAfter\x01"} {
			assert.Contains(t, strings.Join(bodiesOf(found), ""), part)
		}
	})
}
