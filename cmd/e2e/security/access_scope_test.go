//go:build !race

package security

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

// The office has the shop's rights, and the payroll too.
const officeKey, officeSecret = "office-app", "the-office's-own"

var (
	asOffice     = client.WithCredentials(officeKey, officeSecret)
	officeSigned = primitive.Credentials{AccessKey: officeKey, SecretKey: officeSecret}
	shopSigned   = primitive.Credentials{AccessKey: shopKey, SecretKey: shopSecret}
)

// account asks a broker as one account, with no client's logic in between.
type account struct {
	*admin.Client
	t      *testing.T
	broker string
}

func (a account) ask(request proto.Message) error {
	_, err := admin.AskBroker[proto.Message](a.t.Context(), a.Client, a.broker, request)
	return err
}

func startWithOffice(t *testing.T, more ...string) (server *process.Server, shop, office account) {
	server, _ = startWithAccounts(t, more...)
	as := func(key, secret string) account {
		a := account{admin.DialAs(server.NameServer, link.Credentials{AccessKey: key, SecretKey: secret}), t, server.Broker}
		t.Cleanup(a.Close)
		return a
	}
	return server, as(shopKey, shopSecret), as(officeKey, officeSecret)
}

func TestAccessKeepsRepliesFromANamesakeOfAnotherAccount(t *testing.T) {
	Parallel(t)
	server, _, _ := startWithOffice(t)
	responder, requests := DialSDK(t, server.NameServer, asOperator), make(chan *client.Delivery, 2)
	go func() {
		assert.NoError(t, responder.Consume(t.Context(), "responders", "orders", func(_ context.Context, d *client.Delivery) error {
			if d.WantsReply() {
				requests <- d
			}
			return nil
		}, client.FromFirst()))
	}()

	instance := Unique("requester")
	requester := NewProducer(t, server, producer.WithCredentials(officeSigned), producer.WithInstanceName(instance))
	Subscribe(t, server, "billing", "payroll", "*", consumer.WithCredentials(officeSigned), consumer.WithInstance(instance)) // which announces the producer
	request, replied := primitive.NewMessage("orders", []byte("ping")), make(chan string)
	go func() {
		reply, err := requester.Request(t.Context(), ClusterTimeout, request)
		if assert.NoError(t, err) {
			replied <- string(reply.Body)
		}
		close(replied)
	}()
	asked := receive(t, requests)

	operator := admin.DialAs(server.NameServer, link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret})
	defer operator.Close()
	clientID := Must(admin.AskBroker[*messages.Producers](t.Context(), operator, server.Broker, &messages.GetProducers{}))(t).Producers[0].Client.Id
	require.Contains(t, clientID, instance)
	namesake := newListener(t, server, shopKey, shopSecret)
	namesake.announce(&messages.Heartbeat{Client: &messages.Client{Id: clientID, AccountId: messages.AccountID(officeKey)}, ProducerGroups: []string{"any"}})

	require.NoError(t, responder.Reply(t.Context(), asked, note("", "pong")))
	assert.Equal(t, "pong", <-replied)
	namesake.announce(&messages.Heartbeat{Client: &messages.Client{Id: clientID}}) // its answer follows any push
	assert.Zero(t, namesake.pushes.Load())

	var responding sync.WaitGroup
	defer responding.Wait()
	responding.Go(func() { assert.NoError(t, responder.Reply(t.Context(), receive(t, requests), note("", "pong"))) })
	reply := Must(DialSDK(t, server.NameServer, asShop, client.WithSendTimeout(ClusterTimeout)).Request(t.Context(), note("orders", "ping")))(t)
	assert.Equal(t, "pong", string(reply.Body))
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(ClusterTimeout):
		require.FailNow(t, "nothing has arrived")
	}
	return value
}

func TestAccessKeepsTransactionsToTheirAccount(t *testing.T) {
	Parallel(t)
	server, shop, _ := startWithOffice(t, "transactionTimeOut=1", "transactionCheckInterval=100", "transactionCheckMax=100000")
	rival := newListener(t, server, shopKey, shopSecret)
	beat := &messages.Heartbeat{Client: &messages.Client{Id: "rival"}, ProducerGroups: []string{"checkout"}}
	rival.announce(beat)

	transactor := Must(rocketmq.NewTransactionProducer(undecided{}, ProducerOptions(server, producer.WithCredentials(officeSigned), producer.WithGroupName("checkout"))...))(t)
	require.NoError(t, transactor.Start())
	half := primitive.NewMessage("orders", []byte("paid"))
	half.WithProperty(messages.PropertyTransactionOwner, messages.AccountID(shopKey))
	Must(transactor.SendMessageInTransaction(t.Context(), half))(t)
	require.NoError(t, transactor.Shutdown())

	operator := admin.DialAs(server.NameServer, link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret})
	defer operator.Close()
	var waiting *messages.Transaction
	EventuallyInCluster(t, func(collect *assert.CollectT) {
		waiting = Must(admin.AskBroker[*messages.Transactions](t.Context(), operator, server.Broker, &messages.ListTransactions{}))(collect).Transactions[0]
		assert.Greater(collect, waiting.Checks, int32(2))
	})
	for _, outcome := range []messages.EndTransaction_Outcome{messages.EndTransaction_COMMIT, messages.EndTransaction_ROLLBACK} {
		assert.ErrorContains(t, shop.ask(&messages.EndTransaction{Handle: waiting.Handle, Stamp: waiting.TimeMs, ProducerGroup: "checkout", Outcome: outcome,
			AccountId: messages.AccountID(officeKey)}), "another account's")
	}

	office := DialSDK(t, server.NameServer, asOffice)
	go func() {
		assert.NoError(t, office.CheckTransactions(t.Context(), "checkout", func(context.Context, *client.Delivery) (bool, error) { return true, nil }))
	}()
	assert.Equal(t, "paid", string(stored(t, office, "orders", client.Receipt{ID: waiting.UniqueId}).Body))
	rival.announce(beat)
	assert.Zero(t, rival.pushes.Load())
}

type undecided struct{}

func (undecided) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return primitive.UnkonwnState
}

func (undecided) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.UnkonwnState
}

func TestAccessKeepsALockToItsAccount(t *testing.T) {
	Parallel(t)
	_, shop, office := startWithOffice(t)
	queues := []*messages.QueueName{{Topic: "orders"}}
	locks := func(a account, clientID string) bool {
		return len(Must(admin.AskBroker[*messages.Locked](t.Context(), a.Client, a.broker, &messages.LockQueues{Group: "billing", ClientId: clientID, Queues: queues}))(t).Queues) > 0
	}
	unlock := &messages.UnlockQueues{Group: "billing", ClientId: "host@1", Queues: queues}
	require.True(t, locks(office, "host@1"))
	assert.False(t, locks(shop, "host@1"))
	require.NoError(t, shop.ask(unlock))
	assert.False(t, locks(shop, "host@2"))
	assert.True(t, locks(office, "host@1"))
	require.NoError(t, office.ask(unlock))
	assert.True(t, locks(shop, "host@1"))
}

func TestAccessKeepsRetriesToThoseWithARightToTheirTopic(t *testing.T) {
	Parallel(t)
	const retries, deadLetters = "%RETRY%billing", "%DLQ%billing"
	server, shop, office := startWithOffice(t, "messageDelayLevel=0s")
	ctx, officeSDK, shopSDK := t.Context(), DialSDK(t, server.NameServer, asOffice), DialSDK(t, server.NameServer, asShop)
	logOffsetOf := func(d *client.Delivery) int64 {
		_, logOffset, _ := messages.ParseOffsetID(d.OffsetID())
		return logOffset
	}
	receipt := Must(officeSDK.Send(ctx, note("payroll", "wages")))(t)
	wages := logOffsetOf(stored(t, officeSDK, "payroll", receipt))
	require.NoError(t, office.ask(&messages.CommitOffset{Group: "billing", Topic: "payroll"}))
	for topic, level := range map[string]int32{retries: 0, deadLetters: -1} {
		require.NoError(t, office.ask(&messages.SendBack{Group: "billing", LogOffset: wages, DelayLevel: level}))
		copied := stored(t, officeSDK, topic, receipt)
		_, findErr := shopSDK.Find(ctx, client.Query{Topic: topic, ID: receipt.ID})
		_, getErr := shopSDK.Get(ctx, copied.OffsetID())
		for _, err := range []error{findErr, getErr,
			shop.ask(&messages.Pull{Group: "billing", Topic: topic, Subscription: &messages.Subscription{Expression: "*"}}),
			shop.ask(&messages.SendBack{Group: "billing", LogOffset: logOffsetOf(copied)}),
		} {
			assert.ErrorContains(t, err, `lacks SUB on the topic "payroll"`, topic)
		}
	}
	for _, skip := range []proto.Message{
		&messages.CommitOffset{Group: "billing", Topic: retries, Offset: 1},
		&messages.Pull{Group: "billing", Topic: retries, Offset: 1, CommitOffset: new(int64(1))},
		&messages.ResetOffsets{Group: "billing", Topic: retries, TimeMs: -1},
		&messages.LockQueues{Group: "billing", ClientId: "shop", Queues: []*messages.QueueName{{Topic: retries}}},
	} {
		assert.ErrorContains(t, shop.ask(skip), "could skip the retries", "%T", skip)
	}

	// This is what a client sends when a send-back fails.
	p := NewProducer(t, server, producer.WithCredentials(shopSigned))
	sendAsRetryOf := func(origin, topic, body string) (*primitive.SendResult, error) {
		message := primitive.NewMessage(topic, []byte(body))
		message.WithProperty(primitive.PropertyRetryTopic, origin)
		return p.SendSync(ctx, message)
	}
	_, err := sendAsRetryOf("payroll", retries, "forged")
	assert.ErrorContains(t, err, `on the topic "payroll"`)
	Must(sendAsRetryOf("orders", retries, "fallback"))(t)
	// A send-back does not believe what the message's producer claims either.
	_, posing, _ := messages.ParseOffsetID(Must(sendAsRetryOf("payroll", "orders", "posing"))(t).OffsetMsgID)
	require.NoError(t, shop.ask(&messages.SendBack{Group: "billing", LogOffset: posing}))

	// The shop's member comes first, and must leave the office's retry where it is.
	shops := new(GoInbox).Join(t, server, "billing", "orders", ByTags("*"), consumer.WithCredentials(shopSigned))
	shops.Await(t, "first of orders", "posing", "fallback", "posing")
	offices := ConsumeSDK(t, officeSDK, "billing", "payroll", client.FromFirst())
	Eventually(t, func(t *assert.CollectT) { // the topic and its retries are read side by side
		assert.ElementsMatch(t, []string{"first of payroll", "wages", "wages"}, offices.Bodies())
	})
}

func TestAccessSlowsFailedAttemptsAtEveryDoor(t *testing.T) {
	Parallel(t)
	server, _, _ := startWithOffice(t, "clusterSecret="+clusterSecret)
	overLink := func(credentials link.Credentials) error {
		c := admin.DialAs(server.NameServer, credentials)
		defer c.Close()
		_, err := admin.AskBroker[*messages.Runtime](t.Context(), c, server.Broker, &messages.GetRuntime{})
		return err
	}
	doors := map[string]func(wrong string) error{
		"link": func(wrong string) error {
			return overLink(link.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret + wrong})
		},
		"clusterSecret": func(wrong string) error {
			return overLink(link.Credentials{Node: true, ClusterSecret: clusterSecret + wrong})
		},
		"console": func(wrong string) error {
			if status := visit(t, server, nil, "/api/ListTopics", operatorKey, operatorSecret+wrong); status != http.StatusOK {
				return errors.New(http.StatusText(status))
			}
			return nil
		},
		"remoting": func(wrong string) error {
			p := NewProducer(t, server, producer.WithCredentials(primitive.Credentials{AccessKey: operatorKey, SecretKey: operatorSecret + wrong}))
			_, err := p.SendSync(t.Context(), primitive.NewMessage("orders", []byte("order")))
			return err
		},
	}
	var attempts sync.WaitGroup
	defer attempts.Wait()
	for name, enter := range doors {
		for i := range 4 {
			attempts.Go(func() {
				start := time.Now()
				assert.Error(t, enter(strings.Repeat("?", i+1)), name)
				assert.GreaterOrEqual(t, time.Since(start), 500*time.Millisecond, name)
				assert.NoError(t, enter(""), name)
			})
		}
	}
}

// listener is a client that sends heartbeats of its own making, and counts what a broker pushes to it.
type listener struct {
	announce func(*messages.Heartbeat)
	pushes   atomic.Int64
}

func newListener(t *testing.T, server *process.Server, key, secret string) *listener {
	system, l, answers := actors.NewSystem(runtime.Real()), new(listener), make(chan proto.Message, 1)
	hub := link.NewHub(system, nil)
	hub.SetCredentials(link.Credentials{AccessKey: key, SecretKey: secret})
	t.Cleanup(system.Shutdown)
	t.Cleanup(hub.Close)
	self := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch msg := ctx.Message().(type) {
		case *messages.PushReply, *messages.CheckTransaction:
			l.pushes.Add(1)
		case *messages.Done, *messages.Error:
			answers <- msg.(proto.Message)
		}
	}))
	l.announce = func(beat *messages.Heartbeat) {
		system.Root.RequestWithCustomSender(hub.PID(server.Broker, link.BrokerTarget), beat, &actor.PID{Address: self.Address, Id: self.Id, RequestId: 1})
		require.IsType(t, new(messages.Done), receive(t, answers))
	}
	return l
}
