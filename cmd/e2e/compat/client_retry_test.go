//go:build !race

package compat

import (
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// failing is a judge that never accepts one body.
func failing(body string, result consumer.ConsumeResult) func(*primitive.MessageExt) consumer.ConsumeResult {
	return func(m *primitive.MessageExt) consumer.ConsumeResult {
		if string(m.Body) == body {
			return result
		}
		return consumer.ConsumeSuccess
	}
}

func TestCompatibleFailedMessageBacksOffAndEndsAsADeadLetter(t *testing.T) {
	Parallel(t)
	topic, group, broker, p := NewTopic(t, SharedServer, 1), Unique("group"), Dial(t, SharedServer.Broker), NewProducer(t, SharedServer)
	RetryQueue(t, SharedServer, group)
	message := primitive.NewMessage(topic, []byte(Compressible)).WithTag("paid").WithKeys([]string{"order-42"})
	message.WithProperty("region", "eu")
	sent := Must(p.SendSync(t.Context(), message))(t)
	Produce(t, p, topic, "paid", "fine")
	in := &GoInbox{Handler: failing(Compressible, consumer.ConsumeRetryLater)}
	in.Join(t, SharedServer, group, topic, ByTags("paid"), consumer.WithMaxReconsumeTimes(2))
	in.Await(t, "fine", Compressible, Compressible, Compressible)

	var tries []*primitive.MessageExt
	for _, got := range in.Messages() {
		if got.MsgId == sent.MsgID {
			assert.EqualValues(t, len(tries), got.ReconsumeTimes)
			assert.Equal(t, topic, got.Topic)
			tries = append(tries, got)
		}
	}
	require.Len(t, tries, 3)
	assert.GreaterOrEqual(t, tries[1].StoreTimestamp-tries[0].StoreTimestamp, time.Second.Milliseconds())
	assert.GreaterOrEqual(t, tries[2].StoreTimestamp-tries[1].StoreTimestamp, (2 * time.Second).Milliseconds())

	dead := DeadLetterQueue(group)
	AwaitRoute(t, SharedServer, dead.Topic, 1)
	Must(broker.AwaitMaxOffset(dead, 1, Timeout))(t)
	letters := Subscribe(t, SharedServer, Unique("group"), dead.Topic, "*")
	letters.Await(t, Compressible)
	assert.Subset(t, letters.Messages()[0].GetProperties(), map[string]string{
		"RETRY_TOPIC": topic, "ORIGIN_MESSAGE_ID": sent.OffsetMsgID, "UNIQ_KEY": sent.MsgID,
		"TAGS": "paid", "KEYS": message.GetKeys(), "region": "eu",
	})
	assert.Len(t, in.Bodies(), 4)
}

func TestCompatibleGroupsLimitEndsRetries(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	group := rmqclient.Group{Name: Unique("group"), ConsumeEnable: true, RetryQueues: 1, RetryMaxTimes: 1}
	require.NoError(t, broker.PutGroup(group))
	retries := RetryQueue(t, SharedServer, group.Name)
	Put(t, broker, queue, "poison")
	for _, next := range []rmqclient.Queue{retries, DeadLetterQueue(group.Name)} {
		require.NoError(t, broker.SendBack(group.Name, queue.Topic, AwaitBodies(t, broker, queue, "poison")[0].LogOffset, 1))
		queue = next
	}
	assert.Equal(t, 2, AwaitBodies(t, broker, queue, "poison")[0].Retries)
}

// Clients make such sends when a send-back fails.
func TestCompatiblePlainSendToARetryTopicKeepsToTheLimit(t *testing.T) {
	Parallel(t)
	broker := Dial(t, SharedServer.Broker)
	group := NewGroup(t, broker)
	retries := RetryQueue(t, SharedServer, group.Name)
	for body, times := range map[string]int{"again": 1, "spent": group.RetryMaxTimes + 1} {
		Must(broker.Send(retries, rmqclient.Message{Body: []byte(body), Retries: times, Properties: rmqclient.Fields{"DELAY": "1"}}))(t)
	}
	AwaitBodies(t, broker, DeadLetterQueue(group.Name), "spent")
	assert.Equal(t, 1, AwaitBodies(t, broker, retries, "again")[0].Retries)
}

func TestCompatibleNamespacesKeepTopicsGroupsAndRetriesApart(t *testing.T) {
	Parallel(t)
	topic, group, broker := Unique("topic"), Unique("group"), Dial(t, SharedServer.Broker)
	inboxes := map[string]*GoInbox{}
	for _, space := range []string{"live", "trial"} {
		require.NoError(t, broker.CreateTopic(space+"%"+topic, 1))
		AwaitRoute(t, SharedServer, space+"%"+topic, 1)
		RetryQueue(t, SharedServer, space+"%"+group)
		Produce(t, NewProducer(t, SharedServer, producer.WithNamespace(space)), topic, "", space)
		inboxes[space] = &GoInbox{Handler: failing("trial", consumer.ConsumeRetryLater)}
		inboxes[space].Join(t, SharedServer, group, topic, ByTags("*"), consumer.WithNamespace(space), consumer.WithMaxReconsumeTimes(1))
	}
	AwaitBodies(t, broker, DeadLetterQueue("trial%"+group), "trial")
	inboxes["trial"].Await(t, "trial", "trial")
	inboxes["live"].Await(t, "live")
}

func TestGoClientKeepsAMessageThatASyncMasterCannotTakeBack(t *testing.T) {
	Parallel(t)
	master := StartTroupe(t, "brokerRole=SYNC_MASTER")
	topic, group := NewTopic(t, master, 1), Unique("group")
	retries := RetryQueue(t, master, group)
	sent := Must(NewProducer(t, master).SendSync(t.Context(), primitive.NewMessage(topic, []byte("failing"))))(t)
	require.Equal(t, primitive.SendSlaveNotAvailable, sent.Status)

	in := &GoInbox{Handler: failing("failing", consumer.ConsumeRetryLater)}
	in.Join(t, master, group, topic, ByTags("*"))
	in.Await(t, "failing", "failing")
	assert.Equal(t, sent.OffsetMsgID, in.Messages()[1].OffsetMsgId, "it came back as a retry")
	broker := Dial(t, master.Broker)
	assert.Zero(t, Must(broker.MaxOffset(retries))(t))
	assert.Zero(t, Must(broker.GroupOffset(group, rmqclient.Queue{Topic: topic}))(t))
}
