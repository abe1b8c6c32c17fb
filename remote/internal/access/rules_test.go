package access

import (
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupemq/troupe/messages"
)

var elsewhere = netip.MustParseAddr("127.0.0.1")

func newGuard(t *testing.T, text string) *Guard {
	g := &Guard{TraceTopic: "RMQ_SYS_TRACE_TOPIC", ReplyTopic: "Shop_REPLY_TOPIC", Log: slog.New(slog.DiscardHandler)}
	g.Use(parse(t, text))
	return g
}

func (g *Guard) as(key, secret string) Caller {
	return g.from(elsewhere, key, secret).Caller
}

func (g *Guard) from(address netip.Addr, key, secret string) Attempt {
	return g.NewSession(address).Attempt(key, func(s string) bool { return s == secret })
}

func records(topics ...string) (all []byte) {
	for _, topic := range topics {
		all = messages.AppendRecord(all, &messages.Fields{Topic: topic, Body: []byte("x")})
	}
	return all
}

// allowed lists the types of which the caller may make an empty request.
func allowed(c Caller) (names []string) {
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		if name, ours := strings.CutPrefix(string(kind.Descriptor().FullName()), "troupe.v1."); ours && c.Check(kind.New().Interface()) == nil {
			names = append(names, name)
		}
		return true
	})
	return names
}

func TestEveryTypeIsDeniedUnlessARuleAllowsIt(t *testing.T) {
	g := newGuard(t, sample(t))
	open := strings.Fields("GetRoute WatchRoutes GetCluster")
	assert.ElementsMatch(t, open, allowed(g.as("", "")))
	assert.ElementsMatch(t, open, allowed(g.as("operator", "a wrong secret")))
	assert.ElementsMatch(t, open, allowed(g.as("stranger", "")))
	assert.ElementsMatch(t, open, allowed(g.PasswordAttempt(netip.MustParseAddr("10.10.103.1"), "", "").Caller))
	// These name no topic and no group yet.
	assert.ElementsMatch(t, append(open, strings.Fields("ListTopicNames GetValues CheckSubscription GetMessage EndTransaction Send Heartbeat Goodbye")...),
		allowed(g.as("shop-app", "01234567")))

	admin := allowed(g.as("operator", "operator-secret"))
	assert.ElementsMatch(t, admin, allowed(g.from(netip.MustParseAddr("192.168.0.9"), "", "").Caller))
	assert.ElementsMatch(t, admin, allowed(g.from(netip.MustParseAddr("172.16.2.9"), "operator", "").Caller))
	node := allowed(g.Node(elsewhere))
	assert.ElementsMatch(t, node, append(admin, strings.Fields("Register Unregister SyncSubscribers FindSubscriber Fetch Yield MasterSeen AdoptOffsets ChangeLiveSettings Raft Hello Admit ReadLog GetHistory ForwardUserChange GetSharedUsers ForLeader")...))
	for _, name := range node {
		kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName("troupe.v1." + name))
		require.NoError(t, err)
		assert.NotNil(t, messages.Declaration(kind.New().Interface()), name)
	}
	assert.NotContains(t, node, "Halt")
}

func TestRightsToTopicsAndGroups(t *testing.T) {
	shop := newGuard(t, sample(t)).as("shop-app", "01234567")
	beat := func(group, topic string) proto.Message {
		return &messages.Heartbeat{Consumers: []*messages.Consumer{{Group: "billing"}, {Group: group, Subscriptions: []*messages.Subscription{{Topic: topic}}}}}
	}
	lock := func(topic string) proto.Message {
		return &messages.LockQueues{Group: "billing", Queues: []*messages.QueueName{{Topic: "orders"}, {Topic: topic}}}
	}
	for _, pair := range [][2]proto.Message{
		{&messages.Send{Records: records("orders", "audit", "RMQ_SYS_TRACE_TOPIC")}, &messages.Send{Records: records("orders", "prices", "orders")}},
		{&messages.Send{Records: copies("%RETRY%billing", "orders")}, &messages.Send{Records: copies("%RETRY%wages", "orders")}},
		{&messages.SendReply{Record: records("Shop_REPLY_TOPIC")}, &messages.SendReply{Record: records("payroll")}},
		{&messages.Pull{Group: "billing", Topic: "prices"}, &messages.Pull{Group: "billing", Topic: "audit"}},
		{&messages.Pull{Group: "billing", Topic: "%DLQ%billing"}, &messages.Pull{Group: "billing", Topic: "%DLQ%wages"}},
		{&messages.CommitOffset{Group: "billing", Topic: "orders"}, &messages.CommitOffset{Group: "wages", Topic: "orders"}},
		{&messages.FindMessages{Topic: "prices"}, &messages.FindMessages{Topic: "RMQ_SYS_TRACE_TOPIC"}},
		{&messages.GetQueue{Topic: "audit"}, &messages.GetQueue{Topic: "unlisted"}},
		{&messages.GetTopics{Name: new("orders")}, &messages.GetTopics{}},
		{&messages.GetProgress{Group: "billing"}, &messages.GetProgress{Topics: []string{"orders"}}},
		{&messages.Goodbye{ProducerGroup: "any"}, &messages.Goodbye{ConsumerGroup: "wages"}},
		{beat("billing", "%RETRY%billing"), beat("billing", "payroll")},
		{beat("billing", "orders"), beat("wages", "orders")},
		{lock("prices"), lock("payroll")},
	} {
		assert.Nil(t, shop.Check(pair[0]), "%T %[1]v", pair[0])
		assert.Equal(t, messages.Error_NO_PERMISSION, shop.Check(pair[1]).GetCode(), "%T %[1]v", pair[1])
	}
	assert.Nil(t, shop.AuthorizePush(&messages.CheckTransaction{Record: records("orders")}))
	assert.NotNil(t, shop.AuthorizePush(&messages.CheckTransaction{Record: records("payroll")}))
}

func TestRefusedBatchesLeaveTheRestOfASend(t *testing.T) {
	shop, full := newGuard(t, sample(t)).as("shop-app", "01234567"), messages.Errorf(messages.Error_BAD_MESSAGE, "too large")
	grant, refusal := shop.Authorize(nil, &messages.Send{Records: records("orders", "payroll", "orders", "orders", "audit"), Batches: []uint32{2, 2, 1}})
	require.Nil(t, refusal)
	assert.True(t, proto.Equal(&messages.Send{Records: records("orders", "orders", "audit"), Batches: []uint32{2, 1}}, grant.Message.(proto.Message)))

	sent := grant.Amend(&messages.Sent{QueueIds: []int32{3, 3, -1}, QueueOffsets: []int64{7, 8, -1}, LogOffsets: []int64{70, 80, -1},
		Refusals: []*messages.Sent_Refusal{{Batch: 1, Error: full}}}).(*messages.Sent)
	assert.True(t, proto.Equal(sent, &messages.Sent{QueueIds: []int32{-1, -1, 3, 3, -1}, QueueOffsets: []int64{-1, -1, 7, 8, -1}, LogOffsets: []int64{-1, -1, 70, 80, -1},
		Refusals: []*messages.Sent_Refusal{{Error: shop.CheckPublish("payroll")}, {Batch: 2, Error: full}}}), "%v", sent)
}

func TestReloadReachesAHeldPull(t *testing.T) {
	g, pulled := newGuard(t, sample(t)), new(messages.Pulled)
	grant, refusal := g.as("shop-app", "01234567").Authorize(nil, &messages.Pull{Group: "billing", Topic: "orders"})
	require.Nil(t, refusal)
	assert.Same(t, pulled, grant.Amend(pulled))
	g.Use(parse(t, strings.Replace(sample(t), "01234567", "76543210", 1)))
	assert.IsType(t, new(messages.Error), grant.Amend(pulled))
}

func TestMessageNamedByItsPlaceNeedsItsTopic(t *testing.T) {
	topics := []string{"orders", "%RETRY%billing", "payroll", "%RETRY%wages"} // by log offset
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	defer system.Shutdown()
	broker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		answer := func(m proto.Message) { ctx.RequestWithCustomSender(ctx.Sender(), m, ctx.Sender()) }
		switch m := ctx.Message().(type) {
		case *messages.GetMessage:
			answer(&messages.Found{Records: records(topics[m.LogOffset])})
		case *messages.ListTransactions:
			answer(&messages.Transactions{Transactions: []*messages.Transaction{{Handle: m.AfterHandle + 1, Topic: topics[m.AfterHandle+1]}}})
		case *messages.SendBack, *messages.EndTransaction, *messages.ConsumeDirectly:
			answer(&messages.Done{})
		}
	}))
	g := newGuard(t, strings.Replace(sample(t), "admin: false", "admin: true", 1))
	g.System = system
	g.TopicResolver = system.Root.Spawn(actor.PropsFromProducer(NewTopicResolver()))
	for at, topic := range topics {
		for _, request := range []proto.Message{&messages.GetMessage{LogOffset: int64(at)}, &messages.SendBack{Group: "billing", LogOffset: int64(at)},
			&messages.EndTransaction{Handle: int64(at)}, &messages.ConsumeDirectly{LogOffset: int64(at)}} {
			grant, refusal := g.as("shop-app", "01234567").Authorize(broker, request)
			require.Nil(t, refusal)
			answer, err := system.Root.RequestFuture(grant.To, grant.Message, time.Minute).Result()
			require.NoError(t, err)
			if grant.Amend != nil {
				answer = grant.Amend(answer.(proto.Message))
			}
			refusal, _ = answer.(*messages.Error)
			assert.Equal(t, at >= 2, refusal.GetCode() == messages.Error_NO_PERMISSION, "%T of %s: %v", request, topic, answer)
		}
	}
}
