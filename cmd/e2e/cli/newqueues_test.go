//go:build !race

package cli

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// noneYoung makes every queue with a message an old one, as 4 GiB of later traffic would.
const noneYoung = "accessMessageInMemoryMaxRatio=0"

var fromLast = consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset)

func TestAStoppedGroupMissesNoNewQueueAndNoNewBroker(t *testing.T) {
	Parallel(t)
	a := StartTroupe(t, noneYoung)
	topic, group, brokerA := NewTopic(t, a, 2), Unique("group"), Dial(t, a.Broker)
	queues := rmqclient.Queues(topic, 3)
	Put(t, brokerA, queues[0], "history")
	Put(t, brokerA, queues[1], "history")
	first := Subscribe(t, a, group, topic, "*", fromLast)
	Put(t, brokerA, queues[0], "read")
	first.Await(t, "read")
	require.NoError(t, first.Shutdown())
	require.NoError(t, brokerA.CommitOffset(group, queues[0], 2)) // the client's last commit is one-way

	// The new broker comes after its name server has restarted, and may not create groups.
	require.NoError(t, a.Stop())
	require.NoError(t, a.Start())
	b := Must(process.TroupeBroker(Binary, t.TempDir(), a.NameServer, noneYoung, "brokerName=broker-b", "autoCreateSubscriptionGroup=false"))(t)
	KillAfter(t, b)
	require.NoError(t, b.Start())
	brokerA, brokerB := Dial(t, a.Broker), Dial(t, b.Broker)
	require.NoError(t, brokerA.CreateTopic(topic, 3))
	require.NoError(t, brokerB.CreateTopic(topic, 1))
	Put(t, brokerA, queues[1], "idle queue")
	Put(t, brokerA, queues[2], "new queue")
	Put(t, brokerB, queues[0], "new broker")

	e := twoBrokers{t, a, b}
	e.awaitOne("group list "+group, object{"lag": 3.0})
	require.NoError(t, brokerB.PutGroup(rmqclient.Group{Name: group, ConsumeEnable: true, RetryQueues: 1}))
	Subscribe(t, a, group, topic, "*", fromLast).Await(t, "idle queue", "new queue", "new broker")
}

func TestTheCommandMissesNoQueueUntilItsGroupIsDeleted(t *testing.T) {
	Parallel(t)
	e := startTwoBrokers(t, noneYoung)
	topic, group := NewTopic(t, e.a, 1), Unique("group")
	queue, brokerA, brokerB := rmqclient.Queue{Topic: topic}, Dial(t, e.a.Broker), Dial(t, e.b.Broker)
	Put(t, brokerA, queue, "first")
	assert.Contains(t, e.ok("consume --count 1 --group "+group, topic), "first")

	require.NoError(t, brokerB.CreateTopic(topic, 1))
	Put(t, brokerB, queue, "on the new broker", "left")
	e.awaitOne("group list "+group, object{"lag": 2.0})
	assert.Contains(t, e.ok("consume --count 1 --from last --group "+group, topic), "on the new broker")

	e.awaitOne("group list "+group, object{"members": 0.0})
	e.ok("group delete --yes", group)
	for _, broker := range []*rmqclient.Conn{brokerA, brokerB} {
		Eventually(t, func(t *assert.CollectT) {
			_, err := broker.GroupOffset(group, queue)
			RequireRefused(t, err, rmqclient.NotFound)
		})
	}
}
