//go:build !race

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/lean"
)

var compressible = strings.Repeat("squeeze me ", 2000)

func assertLastIsCompressed(t *testing.T, queue lean.Queue) {
	t.Helper()
	stored := must(dial(t, shared.Broker).ReadAll(queue))(t)
	assert.Less(t, len(stored[len(stored)-1].Body), len(compressible)/10)
}

func TestOfficialGoClientReadsWhatTheSDKSends(t *testing.T) {
	parallel(t)
	queue, mq := newQueue(t, shared), dialSDK(t, shared.NameServer, client.WithCompression(client.Zlib))
	message := func(body string) client.Message {
		return client.Message{Topic: queue.Topic, Body: []byte(body), Tag: "paid", Keys: []string{"k1", "k2"}, Properties: map[string]string{"顾客": "张三"}}
	}
	must(mq.Send(t.Context(), client.Message{Topic: queue.Topic, Body: []byte("unwanted"), Tag: "new"}))(t)
	receipts := must(mq.SendBatch(t.Context(), []client.Message{message("batch \x00\xff"), message("batch 2")}))(t)
	receipts = append(receipts, must(mq.Send(t.Context(), message(compressible)))(t))

	in := subscribe(t, shared, unique("group"), queue.Topic, "paid")
	in.await(t, "batch \x00\xff", "batch 2", compressible)
	for _, got := range in.messages() {
		assert.Equal(t, receipts[got.QueueOffset-1].ID, got.MsgId)
		assert.Equal(t, "paid", got.GetTags())
		assert.Equal(t, []string{"k1", "k2"}, strings.Fields(got.GetKeys()))
		assert.Equal(t, "张三", got.GetProperty("顾客"))
	}
	assertLastIsCompressed(t, queue)
}

func TestSDKReadsWhatTheOfficialGoClientSends(t *testing.T) {
	parallel(t)
	queue, p := newQueue(t, shared), newProducer(t, shared)
	message := func(body string) *primitive.Message {
		m := primitive.NewMessage(queue.Topic, []byte(body)).WithTag("paid").WithKeys([]string{"k1", "k2"})
		m.WithProperty("顾客", "张三")
		return m
	}
	produce(t, p, queue.Topic, "new", "unwanted")
	must(p.SendSync(t.Context(), message("batch \x00\xff"), message("batch 2")))(t)
	sent := must(p.SendSync(t.Context(), message(compressible)))(t)

	in := consumeSDK(t, dialSDK(t, shared.NameServer), unique("group"), queue.Topic, client.Tags("paid"), client.Ordered())
	in.await(t, "batch \x00\xff", "batch 2", compressible)
	for _, got := range in.deliveries() {
		assert.Equal(t, client.Message{Topic: queue.Topic, Body: got.Body, Tag: "paid", Keys: []string{"k1", "k2"}, Properties: map[string]string{"顾客": "张三"}}, got.Message)
	}
	assert.Equal(t, sent.MsgID, in.deliveries()[2].ID)
	assertLastIsCompressed(t, queue)
}

func TestSDKAndOfficialGoClientShareAGroup(t *testing.T) {
	parallel(t)
	topic, group, broker := newTopic(t, shared, 8), unique("group"), dial(t, shared.Broker)
	var sent []string
	// awaitShares sends a message to each queue, again and again, until each member gets just its share.
	awaitShares := func(members []func() []string, shares ...[]int) {
		t.Helper()
		eventually(t, func(t *assert.CollectT) {
			round := numbered(unique("round"), 8)
			for id, body := range round {
				must(broker.Send(lean.Queue{Topic: topic, ID: id}, lean.Message{Body: []byte(body)}))(t)
			}
			sent = append(sent, round...)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				var received []string
				for _, bodies := range members {
					received = append(received, bodies()...)
				}
				assert.Subset(t, received, sent, "none may be missed")
			}, patience, pollEvery)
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
	join := func(id string) *sdkInbox {
		return consumeSDK(t, dialSDK(t, shared.NameServer, client.WithClientID(id+group)), group, topic)
	}
	official := subscribe(t, shared, group, topic, "*")
	awaitShares([]func() []string{official.bodies}, []int{0, 1, 2, 3, 4, 5, 6, 7})

	first, last := join("!"), join("z")
	members := []func() []string{first.bodies, official.bodies, last.bodies}
	awaitShares(members, []int{0, 1, 2}, []int{3, 4, 5}, []int{6, 7})

	first.leave()
	awaitShares(members, nil, []int{0, 1, 2, 3}, []int{4, 5, 6, 7})
}
