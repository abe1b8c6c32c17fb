//go:build !race

package sdk

import (
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func assertLastIsCompressed(t *testing.T, queue rmqclient.Queue) {
	t.Helper()
	stored := Must(Dial(t, SharedServer.Broker).ReadAll(queue))(t)
	assert.Less(t, len(stored[len(stored)-1].Body), len(Compressible)/10)
}

func TestOfficialGoClientReadsWhatTheSDKSends(t *testing.T) {
	Parallel(t)
	queue, mq := NewQueue(t, SharedServer), DialSDK(t, SharedServer.NameServer, client.WithCompression(client.Zlib))
	message := func(body string) client.Message {
		return client.Message{Topic: queue.Topic, Body: []byte(body), Tag: "paid", Keys: []string{"k1", "k2"}, Properties: map[string]string{"顾客": "张三"}}
	}
	Must(mq.Send(t.Context(), client.Message{Topic: queue.Topic, Body: []byte("unwanted"), Tag: "new"}))(t)
	receipts := Must(mq.SendBatch(t.Context(), []client.Message{message("batch \x00\xff"), message("batch 2")}))(t)
	receipts = append(receipts, Must(mq.Send(t.Context(), message(Compressible)))(t))

	in := Subscribe(t, SharedServer, Unique("group"), queue.Topic, "paid")
	in.Await(t, "batch \x00\xff", "batch 2", Compressible)
	for _, got := range in.Messages() {
		assert.Equal(t, receipts[got.QueueOffset-1].ID, got.MsgId)
		assert.Equal(t, "paid", got.GetTags())
		assert.Equal(t, []string{"k1", "k2"}, strings.Fields(got.GetKeys()))
		assert.Equal(t, "张三", got.GetProperty("顾客"))
	}
	assertLastIsCompressed(t, queue)
}

func TestSDKReadsWhatTheOfficialGoClientSends(t *testing.T) {
	Parallel(t)
	queue, p := NewQueue(t, SharedServer), NewProducer(t, SharedServer)
	message := func(body string) *primitive.Message {
		m := primitive.NewMessage(queue.Topic, []byte(body)).WithTag("paid").WithKeys([]string{"k1", "k2"})
		m.WithProperty("顾客", "张三")
		return m
	}
	Produce(t, p, queue.Topic, "new", "unwanted")
	Must(p.SendSync(t.Context(), message("batch \x00\xff"), message("batch 2")))(t)
	sent := Must(p.SendSync(t.Context(), message(Compressible)))(t)

	in := ConsumeSDK(t, DialSDK(t, SharedServer.NameServer), Unique("group"), queue.Topic, client.Tags("paid"), client.Ordered())
	in.Await(t, "batch \x00\xff", "batch 2", Compressible)
	for _, got := range in.Deliveries() {
		assert.Equal(t, client.Message{Topic: queue.Topic, Body: got.Body, Tag: "paid", Keys: []string{"k1", "k2"}, Properties: map[string]string{"顾客": "张三"}}, got.Message)
	}
	assert.Equal(t, sent.MsgID, in.Deliveries()[2].ID)
	assertLastIsCompressed(t, queue)
}

func TestSDKAndOfficialGoClientShareAGroup(t *testing.T) {
	Parallel(t)
	topic, group, broker := NewTopic(t, SharedServer, 8), Unique("group"), Dial(t, SharedServer.Broker)
	var sent []string
	// awaitShares sends a message to each queue, again and again, until each member gets just its share.
	awaitShares := func(members []func() []string, shares ...[]int) {
		t.Helper()
		Eventually(t, func(t *assert.CollectT) {
			round := Numbered(Unique("round"), 8)
			for id, body := range round {
				Must(broker.Send(rmqclient.Queue{Topic: topic, ID: id}, rmqclient.Message{Body: []byte(body)}))(t)
			}
			sent = append(sent, round...)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				var received []string
				for _, bodies := range members {
					received = append(received, bodies()...)
				}
				assert.Subset(t, received, sent, "none may be missed")
			}, Timeout, PollEvery)
			for i, bodies := range members {
				var queues []int
				for _, body := range bodies() {
					if id := slices.Index(round, body); id >= 0 {
						queues = append(queues, id)
					}
				}
				assert.ElementsMatch(t, shares[i], queues, "member %d", i)
			}
		})
	}
	// The official client's id begins with an IP address, and so sorts between these.
	join := func(id string) *SDKInbox {
		return ConsumeSDK(t, DialSDK(t, SharedServer.NameServer, client.WithClientID(id+group)), group, topic)
	}
	official := Subscribe(t, SharedServer, group, topic, "*")
	awaitShares([]func() []string{official.Bodies}, []int{0, 1, 2, 3, 4, 5, 6, 7})

	first, last := join("!"), join("z")
	members := []func() []string{first.Bodies, official.Bodies, last.Bodies}
	awaitShares(members, []int{0, 1, 2}, []int{3, 4, 5}, []int{6, 7})

	first.Leave()
	awaitShares(members, nil, []int{0, 1, 2, 3}, []int{4, 5, 6, 7})
}
