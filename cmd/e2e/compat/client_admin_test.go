//go:build !race

package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// This client sleeps for 10 s on a reset, and may then wait for its next rebalance.
func TestCompatibleResetSendsAnOnlineConsumerBack(t *testing.T) {
	Parallel(t)
	queue, group, broker := NewQueue(t, SharedServer), Unique("group"), Dial(t, SharedServer.Broker)
	Put(t, broker, queue, "old")
	between := Must(broker.ReadAll(queue))(t)[0].StoreUnixMillis + 1
	Eventually(t, func(t *assert.CollectT) { assert.Greater(t, time.Now().UnixMilli(), between) })
	Put(t, broker, queue, "new")
	in := Subscribe(t, SharedServer, group, queue.Topic, "*")
	in.Await(t, "old", "new")

	require.NoError(t, broker.ResetOffsets(group, queue.Topic, between))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.ElementsMatch(t, []string{"old", "new", "new"}, in.Bodies())
	}, 4*Timeout, PollEvery)
	Put(t, broker, queue, "next")
	in.Await(t, "old", "new", "new", "next")
}

func TestCompatibleTraceIsFoundByTheMessagesID(t *testing.T) {
	Parallel(t)
	const traces = "RMQ_SYS_TRACE_TOPIC"
	AwaitRoute(t, SharedServer, traces, 1)
	topic, group, broker := NewTopic(t, SharedServer, 1), Unique("group"), Dial(t, SharedServer.Broker)
	config := &primitive.TraceConfig{GroupName: Unique("tracers"), NamesrvAddrs: []string{SharedServer.NameServer}}
	sent := Must(NewProducer(t, SharedServer, producer.WithTrace(config)).SendSync(t.Context(), primitive.NewMessage(topic, []byte("traced"))))(t)
	Subscribe(t, SharedServer, group, topic, "*", consumer.WithTrace(config)).Await(t, "traced")
	Eventually(t, func(t *assert.CollectT) {
		found := Must(broker.FindByKey(traces, sent.MsgID))(t)
		for _, part := range []string{"Pub\x01", sent.OffsetMsgID, "SubBefore\x01", group, "SubAfter\x01"} {
			assert.Contains(t, strings.Join(BodiesOf(found), ""), part)
		}
	})
}
