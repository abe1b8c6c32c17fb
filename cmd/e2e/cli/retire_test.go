package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestABrokerIsDrainedAndForgottenByEveryNameServer(t *testing.T) {
	Parallel(t)
	second := Must(process.TroupeNameServer(Binary, t.TempDir()))(t)
	KillAfter(t, second)
	require.NoError(t, second.Start())
	a := StartTroupe(t, "namesrvAddr="+second.NameServer)
	e := twoBrokers{t, a, Must(process.TroupeBroker(Binary, t.TempDir(), a.NameServer+";"+second.NameServer, "brokerName=broker-b"))(t)}
	KillAfter(t, e.b)
	require.NoError(t, e.b.Start())
	topic, sole := e.topic(), Unique("topic")
	e.ok("topic create --broker broker-b", sole)

	e.refuses("no other broker takes messages for "+sole, "broker drain broker-b")
	e.refuses("no broker named", "broker drain broker-c")
	e.ok("topic create", sole)
	assert.Contains(t, e.ok("broker drain broker-b"), "is draining")
	assert.Contains(t, e.ok("topic create", Unique("topic")), "on broker-a.")
	e.refuses("is running", "broker forget broker-b --force")

	Put(t, Dial(t, e.b.Broker), rmqclient.Queue{Topic: topic}, "by an old route")
	require.NoError(t, e.b.Stop())
	e.refuses("not known to be empty", "broker forget broker-b")
	require.NoError(t, e.b.Start())
	assert.Subset(t, e.one("broker drain broker-b --dry-run"), object{"draining": true, "empty": false, "unreadTopics": []any{object{"topic": topic, "messages": 1.0}}})
	mq := DialSDK(t, a.NameServer)
	for range 4 {
		assert.Equal(t, "broker-a", Must(mq.Send(t.Context(), client.Message{Topic: topic, Body: []byte("new")}))(t).Queue.Broker)
	}

	in := e.handle(Unique("group"), topic, accept)
	in.AwaitCount(t, 5)
	in.Leave()
	e.awaitOne("broker drain broker-b", object{"empty": true})
	require.NoError(t, e.b.Stop())
	assert.Equal(t, "Forgot broker broker-b.\n", e.ok("broker forget broker-b -n", second.NameServer), "this one has not looked itself")
	e.await("topic list", func(t *assert.CollectT, rows []object) { assert.Len(t, rows, 3) })
	kinds, _ := e.diagnose()
	assert.Empty(t, kinds)
	e.refuses("no broker named", "broker forget broker-b")
}
