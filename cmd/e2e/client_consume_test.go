//go:build !race

package e2e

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

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func TestCompatiblePushConsumerGetsBacklogAndNewMessages(t *testing.T) {
	parallel(t)
	topic, p := newTopic(t, shared, 4), newProducer(t, shared)
	backlog, fresh := numbered("backlog", 200), numbered("fresh", 8)
	produce(t, p, topic, "", backlog...)
	// Even a group that asks for the last offset reads a young topic from its start.
	in := subscribe(t, shared, unique("group"), topic, "*", consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset))
	in.await(t, backlog...)
	produce(t, p, topic, "", fresh...)
	in.await(t, slices.Concat(backlog, fresh)...)
}

func TestCompatiblePushConsumerResumesAtItsGroupsOffset(t *testing.T) {
	parallel(t)
	queue, broker := newQueue(t, shared), dial(t, shared.Broker)
	group := newGroup(t, broker).Name
	put(t, broker, queue, "done", "done", "due")
	require.NoError(t, broker.CommitOffset(group, queue, 2))
	subscribe(t, shared, group, queue.Topic, "*").await(t, "due")
	// The consumer commits with each pull, which each new message sets off.
	eventually(t, func(t *assert.CollectT) {
		must(broker.Send(queue, lean.Message{Body: []byte("more")}))(t)
		assert.GreaterOrEqual(t, must(broker.GroupOffset(group, queue))(t), int64(3))
	})
}

func TestCompatiblePullConsumerReadsAndCommits(t *testing.T) {
	parallel(t)
	queue, broker, bodies := newQueue(t, shared), dial(t, shared.Broker), numbered("pulled", 10)
	group := newGroup(t, broker).Name
	put(t, broker, queue, bodies...)
	c := must(rocketmq.NewPullConsumer(consumerOptions(shared, group)...))(t)
	require.NoError(t, c.Subscribe(queue.Topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}))
	require.NoError(t, c.Start())
	t.Cleanup(func() { assert.NoError(t, c.Shutdown()) })

	var polled []string
	for len(polled) < len(bodies) {
		request := must(c.Poll(t.Context(), patience))(t)
		for _, message := range request.GetMsgList() {
			polled = append(polled, string(message.Body))
		}
		c.ACK(t.Context(), request, consumer.ConsumeSuccess)
	}
	assert.Equal(t, bodies, polled)
	require.NoError(t, c.PersistOffset(t.Context(), queue.Topic))
	eventually(t, func(t *assert.CollectT) { assert.EqualValues(t, 10, must(broker.GroupOffset(group, queue))(t)) })

	pulled := must(c.PullFrom(t.Context(), must(c.GetTopicRouteInfo(queue.Topic))(t)[0], 4, 3))(t)
	require.Equal(t, primitive.PullFound, pulled.Status)
	require.Len(t, pulled.GetMessageExts(), 3)
	assert.Equal(t, bodies[4], string(pulled.GetMessageExts()[0].Body))
	assert.EqualValues(t, 7, pulled.NextBeginOffset)
	assert.EqualValues(t, 10, pulled.MaxOffset)
}

// assertTagsSelect sends one message for each tag, with the tag as its body.
func assertTagsSelect(t *testing.T, expression string, unwanted, wanted []string) {
	t.Helper()
	topic, p := newTopic(t, shared, 1), newProducer(t, shared)
	produce(t, p, topic, "", "untagged")
	for _, tag := range slices.Concat(unwanted, wanted) {
		produce(t, p, topic, tag, tag)
	}
	subscribe(t, shared, unique("group"), topic, expression).await(t, wanted...)
}

func TestCompatibleTagsSelectMessages(t *testing.T) {
	parallel(t)
	assertTagsSelect(t, "paid || shipped", []string{"new", "Paid"}, []string{"paid", "shipped"})
}

func TestCompatibleTagsWithOneHashAreToldApart(t *testing.T) {
	parallel(t)
	assertTagsSelect(t, "Aa", []string{"BB"}, []string{"Aa"})
}

// The Go client hashes such tags differently from the Java broker, which then delivers nothing.
func TestNonASCIITagsSelectMessages(t *testing.T) {
	parallel(t)
	assertTagsSelect(t, "已支付 || 📦", []string{"已取消", "é"}, []string{"已支付", "📦"})
}

func TestCompatibleClusteringSharesQueuesAndRebalances(t *testing.T) {
	parallel(t)
	topic, group, p := newTopic(t, shared, 4), unique("group"), newProducer(t, shared)
	ctx := t.Context()
	sendRound := func(t require.TestingT) []string {
		bodies := numbered(unique("round"), 4) // one for each queue
		for _, body := range bodies {
			must(p.SendSync(ctx, primitive.NewMessage(topic, []byte(body))))(t)
		}
		return bodies
	}
	first := subscribe(t, shared, group, topic, "*")
	first.await(t, sendRound(t)...)

	// Until the first member has heard of the second, both may get a message.
	second := subscribe(t, shared, group, topic, "*")
	eventually(t, func(t *assert.CollectT) {
		round := sendRound(t)
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Subset(t, append(first.bodies(), second.bodies()...), round)
		}, patience, pollEvery)
		assert.Len(t, first.among(round), 2)
		assert.Len(t, second.among(round), 2)
	})

	require.NoError(t, second.Shutdown())
	round := sendRound(t)
	eventually(t, func(t *assert.CollectT) { assert.Subset(t, first.bodies(), round) })
}

func TestCompatibleBroadcastReachesEveryMember(t *testing.T) {
	parallel(t)
	topic, group, bodies := newTopic(t, shared, 4), unique("group"), numbered("to all", 12)
	// The client keeps a broadcast's offsets in the home folder, which it fixes before any test runs.
	t.Cleanup(func() {
		assert.NoError(t, os.RemoveAll(filepath.Join(os.Getenv("HOME"), ".rocketmq_client_go", group)))
	})
	broadcast := consumer.WithConsumerModel(consumer.BroadCasting)
	members := []*inbox{subscribe(t, shared, group, topic, "*", broadcast), subscribe(t, shared, group, topic, "*", broadcast)}
	produce(t, newProducer(t, shared), topic, "", bodies...)
	for _, member := range members {
		member.await(t, bodies...)
	}
}

func TestMembersWithNoTopicInCommonBothDrain(t *testing.T) {
	parallel(t)
	group, p := unique("group"), newProducer(t, shared)
	inboxes := map[string]*inbox{}
	for range 2 {
		topic := newTopic(t, shared, 4)
		inboxes[topic] = subscribe(t, shared, group, topic, "*")
	}
	for topic, in := range inboxes {
		bodies := numbered(topic, 40)
		produce(t, p, topic, "", bodies...)
		in.await(t, bodies...)
	}
}

func TestPushConsumerGetsPastADamagedMessage(t *testing.T) {
	parallel(t)
	server, queue := startWithDamage(t, "damaged-body")
	subscribe(t, server, unique("group"), queue.Topic, "*").await(t, "before", "after")
}
