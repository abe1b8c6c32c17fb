//go:build !race

// RocketMQ's official Go client races inside itself: its pull consumer writes what a rebalance reads,
// and every client's Shutdown sets a flag that its goroutines read with no lock. One report
// fails every test that is running, so the files that use it are left out of race builds.

package testkit

import (
	"context"
	"maps"
	"slices"
	"strings"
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

// Resolver stands in for the client's default, which asks a host on the internet.
func Resolver(server *process.Server) primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{server.NameServer})
}

// ProducerOptions, like ConsumerOptions, has a new instance name: clients with one name
// share their connections and their name server.
func ProducerOptions(server *process.Server, more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(Resolver(server)), producer.WithInstanceName(Unique("producer")),
		producer.WithGroupName(Unique("producers")), producer.WithRetry(0), producer.WithSendMsgTimeout(Timeout),
	}, more...)
}

func NewProducer(t *testing.T, server *process.Server, options ...producer.Option) rocketmq.Producer {
	t.Helper()
	p := Must(rocketmq.NewProducer(ProducerOptions(server, options...)...))(t)
	require.NoError(t, p.Start())
	t.Cleanup(func() { assert.NoError(t, p.Shutdown()) })
	return p
}

// Announce has an instance send its heartbeat, without which the broker cannot call its producers.
// A consumer does that as it starts; producers alone may take 30 s.
func Announce(t *testing.T, server *process.Server, instance string) {
	t.Helper()
	Subscribe(t, server, Unique("group"), NewTopic(t, server, 1), "*", consumer.WithInstance(instance))
}

// Produce sends each body to the topic's next queue in turn.
func Produce(t *testing.T, p rocketmq.Producer, topic, tag string, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		message := primitive.NewMessage(topic, []byte(body))
		if tag != "" {
			message.WithTag(tag)
		}
		require.Equal(t, primitive.SendOK, Must(p.SendSync(t.Context(), message))(t).Status)
	}
}

func ConsumerOptions(server *process.Server, group string, more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(Resolver(server)), consumer.WithInstance(Unique("consumer")), consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, more...)
}

// GoInbox is a push consumer and all that it has received.
type GoInbox struct {
	rocketmq.PushConsumer
	// Handler gives the result for each message. Without it all succeed.
	Handler  func(*primitive.MessageExt) consumer.ConsumeResult
	mu       sync.Mutex
	received []*primitive.MessageExt
}

func Subscribe(t *testing.T, server *process.Server, group, topic, tags string, options ...consumer.Option) *GoInbox {
	t.Helper()
	return new(GoInbox).Join(t, server, group, topic, ByTags(tags), options...)
}

// Respond starts a consumer that answers each request on a topic with "re: " and its body.
func Respond(t *testing.T, server *process.Server, topic string) *GoInbox {
	t.Helper()
	responder := NewProducer(t, server)
	in := &GoInbox{Handler: func(request *primitive.MessageExt) consumer.ConsumeResult {
		reply, err := consumer.CreateReplyMessage(request, nil)
		if assert.NoError(t, err) {
			reply.Body = append([]byte("re: "), request.Body...)
			_, err = responder.SendSync(t.Context(), reply)
			assert.NoError(t, err)
		}
		return consumer.ConsumeSuccess
	}}
	return in.Join(t, server, Unique("group"), topic, ByTags("*"))
}

func ByTags(tags string) consumer.MessageSelector {
	return consumer.MessageSelector{Type: consumer.TAG, Expression: tags}
}

func (in *GoInbox) Join(t *testing.T, server *process.Server, group, topic string, selector consumer.MessageSelector, options ...consumer.Option) *GoInbox {
	t.Helper()
	in.PushConsumer = Must(rocketmq.NewPushConsumer(ConsumerOptions(server, group, options...)...))(t)
	require.NoError(t, in.Subscribe(topic, selector, in.Receive))
	require.NoError(t, in.Start())
	t.Cleanup(func() { assert.NoError(t, in.Shutdown()) })
	return in
}

func (in *GoInbox) Receive(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.received = append(in.received, messages...)
	if in.Handler != nil {
		return in.Handler(messages[0]), nil // a batch is one message by default
	}
	return consumer.ConsumeSuccess, nil
}

func (in *GoInbox) Messages() []*primitive.MessageExt {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.received)
}

func (in *GoInbox) Bodies() (bodies []string) {
	for _, message := range in.Messages() {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

// Among returns what the inbox has received of the given bodies.
func (in *GoInbox) Among(bodies []string) []string {
	return slices.DeleteFunc(in.Bodies(), func(body string) bool { return !slices.Contains(bodies, body) })
}

// Await waits until the inbox holds these bodies, once each, and no others.
func (in *GoInbox) Await(t *testing.T, bodies ...string) {
	t.Helper()
	Eventually(t, func(t *assert.CollectT) { assert.ElementsMatch(t, bodies, in.Bodies()) })
}

// TransactionScript is a transaction listener that does as a body says: its first word is the local
// transaction's outcome, and each further word answers a check. The last word goes on answering.
type TransactionScript struct {
	mu     sync.Mutex
	Checks map[string]int
}

var states = map[string]primitive.LocalTransactionState{
	"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unsure": primitive.UnkonwnState,
}

func (s *TransactionScript) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return states[strings.Fields(string(m.Body))[0]]
}

func (s *TransactionScript) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, words := string(m.Body), strings.Fields(string(m.Body))
	s.Checks[body]++
	return states[words[min(s.Checks[body], len(words)-1)]]
}

func (s *TransactionScript) Checked() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.Checks)
}
