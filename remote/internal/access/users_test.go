package access

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
)

// usersGuard is that of a node with a broker and a name server, whose users a test replaces.
type usersGuard struct {
	*Guard
	broker, nameServer *acl.Table
}

func newUsersGuard(users ...*messages.User) *usersGuard {
	g := &usersGuard{Guard: &Guard{Log: slog.New(slog.DiscardHandler)}}
	g.Users = &Users{Broker: func() *acl.Table { return g.broker }, NameServer: func() *acl.Table { return g.nameServer }}
	g.set(users...)
	return g
}

func (g *usersGuard) set(users ...*messages.User) {
	g.broker = acl.NewTable("Shop", false, users)
	g.nameServer = g.broker
}

// shopWith is the user "shop" with entries of the form "RESOURCE=ACTIONS", or "RESOURCE=-ACTIONS" to deny.
func shopWith(entries ...string) *messages.User {
	user := &messages.User{Name: "shop", Secret: "secret"}
	for _, text := range entries {
		resource, names, _ := strings.Cut(text, "=")
		names, deny := strings.CutPrefix(names, "-")
		actions, _ := acl.ParseActions(strings.Split(names, ","))
		user.Entries = append(user.Entries, &messages.AclEntry{Resource: resource, Actions: actions, Deny: deny})
	}
	return user
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func TestEveryTypeIsDeniedToAUserUnlessItsPolicyAllowsIt(t *testing.T) {
	files := newGuard(t, sample(t))
	open, anyAccount, admin := allowed(files.as("", "")), allowed(files.as("shop-app", "01234567")), allowed(files.as("operator", "operator-secret"))
	as := func(user *messages.User) []string { return allowed(newUsersGuard(user).as("shop", "secret")) }

	assert.ElementsMatch(t, open, allowed((&Guard{Log: files.Log}).as("shop", "secret")), "before there are users")
	assert.ElementsMatch(t, open, as(&messages.User{Name: "shop", Secret: "secret", Super: true, Disabled: true}))
	assert.ElementsMatch(t, open, as(&messages.User{Name: "shop", Secret: "another", Super: true}))
	assert.ElementsMatch(t, admin, as(&messages.User{Name: "shop", Secret: "secret", Super: true, Entries: shopWith("*=-All").Entries}))
	assert.ElementsMatch(t, anyAccount, as(shopWith()))
	assert.ElementsMatch(t, anyAccount, as(shopWith("*=-All")))

	for entry, want := range map[string]string{
		"*=Pub":    "Recall GetQueue SearchOffset GetTopicState GetReaders GetTraffic",
		"*=Create": "PutTopic SaveTopic PutGroup SaveGroup SetConsumeMode",
		"*=Delete": "DeleteTopic DropTopic DeleteRoute DeleteGroup DropGroup",
		"*=List":   "GetTopics ListTopics GetGroups ListGroups",
		"*=Sub": "Pull Pop Peek SettleReceipts GetAssignment SendBack GetOffset CommitOffset ResetOffsets LockQueues UnlockQueues GetMembers GetGroupState " +
			"GetMemberOffsets FindMessages GetQueue SearchOffset GetTopicState GetReaders GetTraffic",
		"Cluster:Shop=Update": "ChangeUser UpdateSettings SetWritable PutValue DeleteValue Promote AddMember RemoveMember TransferLeader MoveLeader DrainBroker ForgetBroker",
		"Cluster:Shop=Get": "ListUsers GetSettings GetRuntime GetReplicas GetActors GetProducers GetConsumeModes GetProgress GetOverview ShowActors Diagnose " +
			"GetTopics ListTopics ShowTopic GetGroups ListGroups ShowGroup ShowGroupSettings",
		"Cluster:Other=All": "",
	} {
		assert.ElementsMatch(t, strings.Fields(want), without(as(shopWith(entry)), anyAccount), entry)
	}
	assert.Subset(t, without(admin, as(shopWith("*=All"))), strings.Fields("CopyLog CopyUsers FindLetters ShowLetter SendLetter Redrive GetTimers RecallTimer ConsumeDirectly"))

	lax := newUsersGuard()
	lax.broker = acl.NewTable("Shop", true, []*messages.User{shopWith("*=-All")})
	lax.nameServer = lax.broker
	assert.ElementsMatch(t, as(shopWith("*=All")), allowed(lax.as("shop", "secret")), "without authorizationEnabled")
}

func TestMigratedAccountsKeepTheirRights(t *testing.T) {
	text := strings.Replace(sample(t), "defaultTopicPerm: DENY", "defaultTopicPerm: PUB|SUB", 1)
	users, err := parse(t, text).Users()
	require.NoError(t, err)
	account, user := newGuard(t, text).as("shop-app", "01234567"), newUsersGuard(users...).as("shop-app", "01234567")
	for topic, want := range map[string][2]bool{"orders": {true, true}, "audit": {true, false}, "prices": {false, true}, "payroll": {}, "unlisted": {true, true}} {
		for _, caller := range []Caller{account, user} {
			assert.Equal(t, want, [2]bool{caller.CheckPublish(topic) == nil, caller.Check(&messages.Pop{Group: "billing", Topic: topic}) == nil}, topic)
		}
	}
}

func TestDeadLettersGoByTheirTopicsEntryOrElseTheirGroups(t *testing.T) {
	for entries, want := range map[string]bool{
		"Group:billing=Sub":                       true,
		"Group:other=Sub Topic:%DLQ%billing=Sub":  true,
		"Group:other=Sub Topic:orders=Sub":        false,
		"Group:billing=Sub Topic:%DLQ%*=-All":     false,
		"Group:billing=Sub Topic:%DLQ%*=-Get,Pub": true,
	} {
		shop := newUsersGuard(shopWith(strings.Fields(entries)...)).as("shop", "secret")
		assert.Equal(t, want, shop.Check(&messages.FindMessages{Topic: "%DLQ%billing"}) == nil, entries)
	}
	shop := newUsersGuard(shopWith("*=All")).as("shop", "secret")
	assert.NotNil(t, shop.Check(&messages.Recall{Topic: "%RETRY%billing"}))
}

func TestAChangeReachesAHeldPop(t *testing.T) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	defer system.Shutdown()
	givenBack := make(chan *messages.SettleReceipts, 1)
	broker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if settle, ok := ctx.Message().(*messages.SettleReceipts); ok {
			givenBack <- settle
		}
	}))
	consumer := shopWith("Topic:orders=Sub", "Group:billing=Sub")
	for _, next := range []*messages.User{shopWith("Group:billing=Sub"), {Name: "shop", Secret: "changed", Entries: consumer.Entries}, {Name: "other"}} {
		for request, answer := range map[proto.Message]proto.Message{
			&messages.Pop{Group: "billing", Topic: "orders"}:  &messages.Popped{Records: records("orders")},
			&messages.Peek{Group: "billing", Topic: "orders"}: &messages.Peeked{},
		} {
			g := newUsersGuard(consumer)
			g.System = system
			grant, refusal := g.as("shop", "secret").Authorize(broker, request)
			require.Nil(t, refusal)
			assert.Same(t, answer, grant.Amend(answer))
			g.set(next)
			assert.IsType(t, new(messages.Error), grant.Amend(answer))
		}
		assert.Equal(t, messages.SettleReceipts_GIVE_BACK, (<-givenBack).Outcome)
	}
}

func TestAPopGivesNoCopyOfAnotherTopic(t *testing.T) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	defer system.Shutdown()
	reads := map[string]string{"billing": "orders", "wages": "payroll"}
	broker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		answer := func(m proto.Message) { ctx.RequestWithCustomSender(ctx.Sender(), m, ctx.Sender()) }
		switch m := ctx.Message().(type) {
		case *messages.GetGroupState:
			answer(&messages.GroupState{Offsets: []*messages.GroupState_Position{{Topic: "%RETRY%" + m.Group}, {Topic: reads[m.Group]}}})
		case *messages.Pop, *messages.Peek, *messages.SettleReceipts:
			answer(&messages.Done{})
		}
	}))
	g := newUsersGuard(shopWith("Topic:orders=Sub", "Group:*=Sub"))
	g.System = system
	g.TopicResolver = system.Root.Spawn(actor.PropsFromProducer(NewTopicResolver()))
	shop := g.as("shop", "secret")
	for topic, want := range map[string]bool{"%RETRY%billing": true, "%DLQ%billing": true, "%RETRY%wages": false, "%DLQ%wages": false} {
		for _, request := range []proto.Message{&messages.Pop{Group: "audit", Topic: topic}, &messages.Peek{Group: "audit", Topic: topic},
			&messages.SettleReceipts{Group: "audit", Topic: topic, Outcome: messages.SettleReceipts_DEAD_LETTER}} {
			grant, refusal := shop.Authorize(broker, request)
			require.Nil(t, refusal)
			answer, err := system.Root.RequestFuture(grant.To, grant.Message, time.Minute).Result()
			require.NoError(t, err)
			_, reached := answer.(*messages.Done)
			assert.Equal(t, want, reached, "%T of %s: %v", request, topic, answer)
		}
	}

	grant, _ := shop.Authorize(broker, &messages.Pop{Group: "billing", Topic: "orders", WithRetries: true})
	popped := grant.Amend(&messages.Popped{Records: slices.Concat(records("orders"), copies("%RETRY%billing", "orders", "payroll"))})
	assert.Equal(t, slices.Concat(records("orders"), copies("%RETRY%billing", "orders")), popped.(*messages.Popped).Records)
}

func TestTheNameServerOfABrokersProcessGoesByAllBrokers(t *testing.T) {
	g := newUsersGuard(&messages.User{Name: "shop", Secret: "secret", Super: true})
	shop := g.as("shop", "secret")
	g.nameServer = acl.NewTable("Shop", false, nil)
	assert.Nil(t, shop.Check(&messages.DeleteTopic{Name: "orders"}))
	assert.ErrorContains(t, shop.Check(&messages.DropTopic{Name: "orders"}), "do not all have this user")
}

func TestAVouchedCallerNeedsThisNodesSecret(t *testing.T) {
	entry, target := newUsersGuard(shopWith()), newUsersGuard(shopWith("Topic:orders=Pub"))
	relayed := func(c Caller) Caller { return target.NewSession(elsewhere).Vouched(c.Claim()) }
	assert.Nil(t, relayed(entry.as("shop", "secret")).CheckPublish("orders"))
	assert.NotNil(t, relayed(entry.as("shop", "wrong")).Authenticated())
	assert.NotNil(t, relayed(entry.Node(elsewhere)).Authenticated())
	target.set(&messages.User{Name: "shop", Secret: "changed", Super: true})
	assert.NotNil(t, relayed(entry.as("shop", "secret")).Authenticated())
}

func TestAnAccountHidesAUserOfItsName(t *testing.T) {
	g := newUsersGuard(&messages.User{Name: "shop-app", Secret: "secret", Super: true}, shopWith("Cluster:*=Update"))
	g.Use(parse(t, sample(t)))
	assert.NotNil(t, g.as("shop-app", "secret").Authenticated())
	assert.Nil(t, g.as("shop-app", "01234567").CheckPublish("orders"))
	assert.ErrorContains(t, g.as("shop", "secret").Check(&messages.ChangeUser{Operation: messages.ChangeUser_UPDATE, Name: "shop-app"}), "plain_acl.yml")

	change := &messages.ChangeUser{Name: "clerk"}
	_, refusal := g.as("shop", "secret").Authorize(nil, change)
	assert.Nil(t, refusal)
	assert.True(t, change.ByNormalUser)
	assert.Equal(t, acl.Digest(shopWith("Cluster:*=Update")), change.AskerDigest)
}
