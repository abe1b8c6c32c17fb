//go:build !race

package compat

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestCompatibleSyncSendArrivesAsSent(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 4)
	message := primitive.NewMessage(topic, []byte("order \x00\xff 42")).WithTag("paid").WithKeys([]string{"k1", "k2"})
	message.WithProperty("顾客", `"张三" \ <b>`)
	message.Flag = 7
	sent := Must(NewProducer(t, SharedServer).SendSync(t.Context(), message))(t)
	require.Equal(t, primitive.SendOK, sent.Status)

	in := Subscribe(t, SharedServer, Unique("group"), topic, "*")
	in.Await(t, "order \x00\xff 42")
	got := in.Messages()[0]
	assert.Equal(t, topic, got.Topic)
	assert.Equal(t, "paid", got.GetTags())
	assert.Equal(t, []string{"k1", "k2"}, strings.Fields(got.GetKeys()))
	assert.Equal(t, `"张三" \ <b>`, got.GetProperty("顾客"))
	assert.Equal(t, "DefaultCluster", got.GetProperty("CLUSTER"))
	assert.EqualValues(t, 7, got.Flag)
	assert.Equal(t, sent.MsgID, got.MsgId)
	assert.Equal(t, sent.OffsetMsgID, got.OffsetMsgId)
	assert.Equal(t, sent.MessageQueue.QueueId, got.Queue.QueueId)
	assert.Equal(t, sent.QueueOffset, got.QueueOffset)
	assert.Equal(t, SharedServer.Broker, got.StoreHost)
	assert.WithinDuration(t, time.Now(), time.UnixMilli(got.StoreTimestamp), time.Minute)
}

func TestCompatibleAsyncSendsAreEachAcknowledged(t *testing.T) {
	Parallel(t)
	topic, p, bodies := NewTopic(t, SharedServer, 4), NewProducer(t, SharedServer), Numbered("async", 50)
	type outcome struct {
		result *primitive.SendResult
		err    error
	}
	outcomes := make(chan outcome, len(bodies))
	for _, body := range bodies {
		require.NoError(t, p.SendAsync(t.Context(), func(_ context.Context, result *primitive.SendResult, err error) {
			outcomes <- outcome{result, err}
		}, primitive.NewMessage(topic, []byte(body))))
	}
	Eventually(t, func(t *assert.CollectT) { assert.Len(t, outcomes, len(bodies)) })
	for range bodies {
		o := <-outcomes
		assert.Equal(t, primitive.SendOK, Must(o.result, o.err)(t).Status)
	}
	Subscribe(t, SharedServer, Unique("group"), topic, "*").Await(t, bodies...)
}

func TestCompatibleOneWaySendsArrive(t *testing.T) {
	Parallel(t)
	topic, p, bodies := NewTopic(t, SharedServer, 4), NewProducer(t, SharedServer), Numbered("one-way", 20)
	for _, body := range bodies {
		require.NoError(t, p.SendOneWay(t.Context(), primitive.NewMessage(topic, []byte(body))))
	}
	Subscribe(t, SharedServer, Unique("group"), topic, "*").Await(t, bodies...)
}

func TestCompatibleBatchGetsConsecutiveOffsets(t *testing.T) {
	Parallel(t)
	queue, broker, bodies := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker), Numbered("batch", 10)
	Put(t, broker, queue, "alone")
	var batch []*primitive.Message
	for _, body := range bodies {
		batch = append(batch, primitive.NewMessage(queue.Topic, []byte(body)).WithTag("tag-"+body))
	}
	sent := Must(NewProducer(t, SharedServer).SendSync(t.Context(), batch...))(t)
	require.Equal(t, primitive.SendOK, sent.Status)
	assert.EqualValues(t, 1, sent.QueueOffset)

	Must(broker.AwaitMaxOffset(queue, 11, Timeout))(t)
	records := Must(broker.Pull(queue, 1))(t).Records
	require.Equal(t, bodies, BodiesOf(records))
	ids := strings.Split(sent.OffsetMsgID, ",")
	require.Len(t, ids, len(records))
	for i, record := range records {
		assert.EqualValues(t, 1+i, record.Offset)
		assert.Equal(t, "tag-"+bodies[i], record.Property("TAGS"))
		assert.Equal(t, record.LogOffset, Must(primitive.UnmarshalMsgID([]byte(ids[i])))(t).Offset)
	}
}

func TestCompatibleCompressedBodyIsStoredAsSent(t *testing.T) {
	Parallel(t)
	queue, body := NewQueue(t, SharedServer), strings.Repeat("squeeze me ", 2000)
	Produce(t, NewProducer(t, SharedServer), queue.Topic, "", body)
	Subscribe(t, SharedServer, Unique("group"), queue.Topic, "*").Await(t, body)

	stored := Must(Dial(t, SharedServer.Broker).ReadAll(queue))(t)
	require.Len(t, stored, 1)
	assert.NotZero(t, stored[0].SysFlag&primitive.FlagCompressed)
	assert.Less(t, len(stored[0].Body), len(body)/10)
}

func TestCompatibleFirstSendCreatesItsTopic(t *testing.T) {
	Parallel(t)
	topic, bodies := Unique("topic"), Numbered("auto", 8)
	Produce(t, NewProducer(t, SharedServer), topic, "", bodies...)
	AwaitRoute(t, SharedServer, topic, 4)
	Subscribe(t, SharedServer, Unique("group"), topic, "*").Await(t, bodies...)
}

func TestSendToAnUnknownTopicFailsWithAutoCreationOff(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, "autoCreateTopicEnable=false")
	_, err := NewProducer(t, server).SendSync(t.Context(), primitive.NewMessage("unknown", []byte("lost")))
	require.Error(t, err)
	_, err = Dial(t, server.Broker).Send(rmqclient.Queue{Topic: "unknown"}, rmqclient.Message{Body: []byte("lost")})
	RequireRefused(t, err, rmqclient.NoSuchTopic)
}

func TestCompatibleAdminCreatesListsUpdatesAndDeletesATopic(t *testing.T) {
	Parallel(t)
	tool, topic := Must(admin.NewAdmin(admin.WithResolver(Resolver(SharedServer))))(t), Unique("topic")
	defer tool.Close()
	for _, queues := range []int{3, 6} {
		require.NoError(t, tool.CreateTopic(t.Context(), admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(SharedServer.Broker),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)))
		AwaitRoute(t, SharedServer, topic, queues)
	}
	assert.Len(t, Must(tool.FetchPublishMessageQueues(t.Context(), topic))(t), 6)
	assert.Equal(t, []string{"DefaultCluster"}, Must(tool.FetchClusterList(topic))(t))
	assert.Subset(t, Must(tool.FetchAllTopicList(t.Context()))(t).TopicList, []string{topic, "TBW102", "DefaultCluster"})

	require.NoError(t, tool.DeleteTopic(t.Context(), admin.WithTopicDelete(topic), admin.WithBrokerAddrDelete(SharedServer.Broker)))
	_, err := Dial(t, SharedServer.Broker).Pull(rmqclient.Queue{Topic: topic}, 0)
	RequireRefused(t, err, rmqclient.NoSuchTopic)
	AwaitNoRoute(t, SharedServer, topic)
	assert.NotContains(t, Must(tool.FetchAllTopicList(t.Context()))(t).TopicList, topic)
}

func TestCompatibleAdminListsGroups(t *testing.T) {
	Parallel(t)
	tool := Must(admin.NewAdmin(admin.WithResolver(Resolver(SharedServer))))(t)
	defer tool.Close()
	group := NewGroup(t, Dial(t, SharedServer.Broker))
	listed := Must(tool.GetAllSubscriptionGroup(t.Context(), SharedServer.Broker, Timeout))(t).SubscriptionGroupTable
	assert.EqualValues(t, group.RetryMaxTimes, listed[group.Name].RetryMaxTimes)
}

func TestCompatibleEmptyBodyIsRefused(t *testing.T) {
	Parallel(t)
	queue, p := NewQueue(t, SharedServer), NewProducer(t, SharedServer)
	_, err := p.SendSync(t.Context(), primitive.NewMessage(queue.Topic, nil))
	require.Error(t, err)
	Produce(t, p, queue.Topic, "", "something")
	AwaitBodies(t, Dial(t, SharedServer.Broker), queue, "something")
}

func TestTheGoClientsReadyMadeReplyArrivesWithItsEmptyBody(t *testing.T) {
	Parallel(t)
	topic, responder := NewTopic(t, SharedServer, 1), NewProducer(t, SharedServer)
	in := &GoInbox{Handler: func(request *primitive.MessageExt) consumer.ConsumeResult {
		reply, err := consumer.CreateReplyMessage(request, nil)
		if assert.NoError(t, err) {
			_, err = responder.SendSync(t.Context(), reply)
			assert.NoError(t, err)
		}
		return consumer.ConsumeSuccess
	}}
	in.Join(t, SharedServer, Unique("group"), topic, ByTags("*"))
	instance := Unique("requester")
	requester := NewProducer(t, SharedServer, producer.WithInstanceName(instance))
	Announce(t, SharedServer, instance)
	reply := Must(requester.Request(t.Context(), Timeout, primitive.NewMessage(topic, []byte("ping"))))(t)
	assert.Empty(t, reply.Body)
	in.Await(t, "ping") // the responder has had its answer too
}

func TestCompatibleOneWaySendsOnAnOldRouteArrive(t *testing.T) {
	Parallel(t)
	p, broker := NewProducer(t, SharedServer), Dial(t, SharedServer.Broker)
	sendOnOldRoute := func() (rmqclient.Queue, error) {
		queue := NewQueue(t, SharedServer)
		Produce(t, p, queue.Topic, "", "before")
		require.NoError(t, broker.UpdateTopic(queue.Topic, 1, rmqclient.Readable))
		Must(broker.Send(queue, rmqclient.Message{Body: []byte("answered")}))(t)
		return queue, p.SendOneWay(t.Context(), primitive.NewMessage(queue.Topic, []byte("one-way")))
	}
	queue, err := sendOnOldRoute()
	// The client refreshes its routes 10 ms after its start, and then not for 30 s. If that
	// came between the steps it has no old route, and refuses the send itself.
	if err != nil {
		require.ErrorContains(t, err, "route info not found")
		queue, err = sendOnOldRoute()
	}
	require.NoError(t, err)
	AwaitBodies(t, broker, queue, "before", "answered", "one-way")
}
