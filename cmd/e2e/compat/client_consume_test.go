//go:build !race

package compat

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestCompatiblePushConsumerGetsBacklogAndNewMessages(t *testing.T) {
	Parallel(t)
	topic, p := NewTopic(t, SharedServer, 4), NewProducer(t, SharedServer)
	backlog, fresh := Numbered("backlog", 200), Numbered("fresh", 8)
	Produce(t, p, topic, "", backlog...)
	// Even a group that asks for the last offset reads a young topic from its start.
	in := Subscribe(t, SharedServer, Unique("group"), topic, "*", consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset))
	in.Await(t, backlog...)
	Produce(t, p, topic, "", fresh...)
	in.Await(t, slices.Concat(backlog, fresh)...)
}

func TestCompatiblePushConsumerResumesAtItsGroupsOffset(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	group := NewGroup(t, broker).Name
	Put(t, broker, queue, "done", "done", "due")
	require.NoError(t, broker.CommitOffset(group, queue, 2))
	Subscribe(t, SharedServer, group, queue.Topic, "*").Await(t, "due")
	// The consumer commits with each pull, which each new message sets off.
	Eventually(t, func(t *assert.CollectT) {
		Must(broker.Send(queue, rmqclient.Message{Body: []byte("more")}))(t)
		assert.GreaterOrEqual(t, Must(broker.GroupOffset(group, queue))(t), int64(3))
	})
}

func TestCompatiblePullConsumerReadsAndCommits(t *testing.T) {
	Parallel(t)
	queue, broker, bodies := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker), Numbered("pulled", 10)
	group := NewGroup(t, broker).Name
	Put(t, broker, queue, bodies...)
	c := Must(rocketmq.NewPullConsumer(ConsumerOptions(SharedServer, group)...))(t)
	require.NoError(t, c.Subscribe(queue.Topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}))
	require.NoError(t, c.Start())
	t.Cleanup(func() { assert.NoError(t, c.Shutdown()) })

	var polled []string
	for len(polled) < len(bodies) {
		request := Must(c.Poll(t.Context(), Timeout))(t)
		for _, message := range request.GetMsgList() {
			polled = append(polled, string(message.Body))
		}
		c.ACK(t.Context(), request, consumer.ConsumeSuccess)
	}
	assert.Equal(t, bodies, polled)
	require.NoError(t, c.PersistOffset(t.Context(), queue.Topic))
	Eventually(t, func(t *assert.CollectT) { assert.EqualValues(t, 10, Must(broker.GroupOffset(group, queue))(t)) })

	pulled := Must(c.PullFrom(t.Context(), Must(c.GetTopicRouteInfo(queue.Topic))(t)[0], 4, 3))(t)
	require.Equal(t, primitive.PullFound, pulled.Status)
	require.Len(t, pulled.GetMessageExts(), 3)
	assert.Equal(t, bodies[4], string(pulled.GetMessageExts()[0].Body))
	assert.EqualValues(t, 7, pulled.NextBeginOffset)
	assert.EqualValues(t, 10, pulled.MaxOffset)
}

// assertTagsSelect sends one message for each tag, with the tag as its body.
func assertTagsSelect(t *testing.T, expression string, unwanted, wanted []string) {
	t.Helper()
	topic, p := NewTopic(t, SharedServer, 1), NewProducer(t, SharedServer)
	Produce(t, p, topic, "", "untagged")
	for _, tag := range slices.Concat(unwanted, wanted) {
		Produce(t, p, topic, tag, tag)
	}
	Subscribe(t, SharedServer, Unique("group"), topic, expression).Await(t, wanted...)
}

func TestCompatibleTagsSelectMessages(t *testing.T) {
	Parallel(t)
	assertTagsSelect(t, "paid || shipped", []string{"new", "Paid"}, []string{"paid", "shipped"})
}

func TestCompatibleTagsWithOneHashAreToldApart(t *testing.T) {
	Parallel(t)
	assertTagsSelect(t, "Aa", []string{"BB"}, []string{"Aa"})
}

// The Go client hashes such tags differently from the Java broker, which then delivers nothing.
func TestNonASCIITagsSelectMessages(t *testing.T) {
	Parallel(t)
	assertTagsSelect(t, "已支付 || 📦", []string{"已取消", "é"}, []string{"已支付", "📦"})
}

func TestCompatibleClusteringSharesQueuesAndRebalances(t *testing.T) {
	Parallel(t)
	topic, group, p := NewTopic(t, SharedServer, 4), Unique("group"), NewProducer(t, SharedServer)
	ctx := t.Context()
	sendRound := func(t require.TestingT) []string {
		bodies := Numbered(Unique("round"), 4) // one for each queue
		for _, body := range bodies {
			Must(p.SendSync(ctx, primitive.NewMessage(topic, []byte(body))))(t)
		}
		return bodies
	}
	first := Subscribe(t, SharedServer, group, topic, "*")
	first.Await(t, sendRound(t)...)

	// Until the first member has heard of the second, both may get a message.
	second := Subscribe(t, SharedServer, group, topic, "*")
	Eventually(t, func(t *assert.CollectT) {
		round := sendRound(t)
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Subset(t, append(first.Bodies(), second.Bodies()...), round)
		}, Timeout, PollEvery)
		assert.Len(t, first.Among(round), 2)
		assert.Len(t, second.Among(round), 2)
	})

	require.NoError(t, second.Shutdown())
	round := sendRound(t)
	Eventually(t, func(t *assert.CollectT) { assert.Subset(t, first.Bodies(), round) })
}

func TestCompatibleBroadcastReachesEveryMember(t *testing.T) {
	Parallel(t)
	topic, group, bodies := NewTopic(t, SharedServer, 4), Unique("group"), Numbered("to all", 12)
	// The client keeps a broadcast's offsets in the home folder, which it fixes before any test runs.
	t.Cleanup(func() {
		assert.NoError(t, os.RemoveAll(filepath.Join(os.Getenv("HOME"), ".rocketmq_client_go", group)))
	})
	broadcast := consumer.WithConsumerModel(consumer.BroadCasting)
	members := []*GoInbox{Subscribe(t, SharedServer, group, topic, "*", broadcast), Subscribe(t, SharedServer, group, topic, "*", broadcast)}
	Produce(t, NewProducer(t, SharedServer), topic, "", bodies...)
	for _, member := range members {
		member.Await(t, bodies...)
	}
}

func TestMembersWithNoTopicInCommonBothDrain(t *testing.T) {
	Parallel(t)
	group, p := Unique("group"), NewProducer(t, SharedServer)
	inboxes := map[string]*GoInbox{}
	for range 2 {
		topic := NewTopic(t, SharedServer, 4)
		inboxes[topic] = Subscribe(t, SharedServer, group, topic, "*")
	}
	for topic, in := range inboxes {
		bodies := Numbered(topic, 40)
		Produce(t, p, topic, "", bodies...)
		in.Await(t, bodies...)
	}
}

func TestPushConsumerGetsPastADamagedMessage(t *testing.T) {
	Parallel(t)
	server, queue := StartWithDamage(t, "damaged-body")
	Subscribe(t, server, Unique("group"), queue.Topic, "*").Await(t, "before", "after")
}
