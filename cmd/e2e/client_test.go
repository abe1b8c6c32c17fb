//go:build !race

// The official Go client races inside itself: its pull consumer writes what a rebalance reads,
// and every client's Shutdown sets a flag that its goroutines read with no lock. One report
// fails every test that is running, so the files that use it are left out of race builds.

package e2e

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
)

func init() { rlog.SetLogLevel("fatal") }

// resolver stands in for the client's default, which asks a host on the internet.
func resolver(server *process.Server) primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{server.NameServer})
}

// producerOptions, like consumerOptions, has a new instance name: clients with one name
// share their connections and their name server.
func producerOptions(server *process.Server, more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(resolver(server)), producer.WithInstanceName(unique("producer")),
		producer.WithGroupName(unique("producers")), producer.WithRetry(0), producer.WithSendMsgTimeout(patience),
	}, more...)
}

func newProducer(t *testing.T, server *process.Server, options ...producer.Option) rocketmq.Producer {
	t.Helper()
	p := must(rocketmq.NewProducer(producerOptions(server, options...)...))(t)
	require.NoError(t, p.Start())
	t.Cleanup(func() { assert.NoError(t, p.Shutdown()) })
	return p
}

// announce has an instance send its heartbeat, without which the broker cannot call its producers.
// A consumer does that as it starts; producers alone may take 30 s.
func announce(t *testing.T, server *process.Server, instance string) {
	t.Helper()
	subscribe(t, server, unique("group"), newTopic(t, server, 1), "*", consumer.WithInstance(instance))
}

// produce sends each body to the topic's next queue in turn.
func produce(t *testing.T, p rocketmq.Producer, topic, tag string, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		message := primitive.NewMessage(topic, []byte(body))
		if tag != "" {
			message.WithTag(tag)
		}
		require.Equal(t, primitive.SendOK, must(p.SendSync(t.Context(), message))(t).Status)
	}
}

func consumerOptions(server *process.Server, group string, more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(resolver(server)), consumer.WithInstance(unique("consumer")), consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, more...)
}

// inbox is a push consumer and all that it has received.
type inbox struct {
	rocketmq.PushConsumer
	// judge decides the fate of each message. Without it all succeed.
	judge    func(*primitive.MessageExt) consumer.ConsumeResult
	mu       sync.Mutex
	received []*primitive.MessageExt
}

func subscribe(t *testing.T, server *process.Server, group, topic, tags string, options ...consumer.Option) *inbox {
	t.Helper()
	return new(inbox).start(t, server, group, topic, byTags(tags), options...)
}

func byTags(tags string) consumer.MessageSelector {
	return consumer.MessageSelector{Type: consumer.TAG, Expression: tags}
}

func (in *inbox) start(t *testing.T, server *process.Server, group, topic string, selector consumer.MessageSelector, options ...consumer.Option) *inbox {
	t.Helper()
	in.PushConsumer = must(rocketmq.NewPushConsumer(consumerOptions(server, group, options...)...))(t)
	require.NoError(t, in.Subscribe(topic, selector, in.receive))
	require.NoError(t, in.Start())
	t.Cleanup(func() { assert.NoError(t, in.Shutdown()) })
	return in
}

func (in *inbox) receive(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.received = append(in.received, messages...)
	if in.judge != nil {
		return in.judge(messages[0]), nil // a batch is one message by default
	}
	return consumer.ConsumeSuccess, nil
}

func (in *inbox) messages() []*primitive.MessageExt {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.received)
}

func (in *inbox) bodies() (bodies []string) {
	for _, message := range in.messages() {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

// among returns what the inbox has received of the given bodies.
func (in *inbox) among(bodies []string) []string {
	return slices.DeleteFunc(in.bodies(), func(body string) bool { return !slices.Contains(bodies, body) })
}

// await waits until the inbox holds these bodies, once each, and no others.
func (in *inbox) await(t *testing.T, bodies ...string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) { assert.ElementsMatch(t, bodies, in.bodies()) })
}
