package cli

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// startApart starts two brokers, with a name server in a process of its own.
func startApart(t *testing.T, settings ...string) (e twoBrokers, nameServer *process.Server) {
	t.Helper()
	nameServer = Must(process.TroupeNameServer(Binary, t.TempDir()))(t)
	e = twoBrokers{t, Must(process.TroupeBroker(Binary, t.TempDir(), nameServer.NameServer, settings...))(t),
		Must(process.TroupeBroker(Binary, t.TempDir(), nameServer.NameServer, append(settings, "brokerName=broker-b")...))(t)}
	for _, server := range []*process.Server{nameServer, e.a, e.b} {
		KillAfter(t, server)
		require.NoError(t, server.Start())
	}
	return e, nameServer
}

func portOf(server *process.Server) string {
	_, port, _ := net.SplitHostPort(server.Broker)
	return port
}

// Each gives clients the first one's address, as two containers with brokerIP1=127.0.0.1 do.
func TestTheCommandsReachBrokersThatGiveTheSameAddress(t *testing.T) {
	Parallel(t)
	e, _ := startApart(t)
	require.NoError(t, e.b.Stop())
	e.b.Set("advertisedPort=" + portOf(e.a))
	require.NoError(t, e.b.Start())

	topic := e.topic()
	Put(t, Dial(t, e.b.Broker), rmqclient.Queue{Topic: topic}, "only on b")
	assert.Subset(t, e.one("topic list"), object{"brokers": []any{"broker-a", "broker-b"}, "messages": 1.0})
	found := e.one("message find", topic)
	assert.Equal(t, "broker-b", found["broker"])
	assert.Contains(t, e.ok("message show", "broker-b:"+found["offsetId"].(string)), "only on b")
	e.ok("group list")
	e.ok("actors")

	kinds, ran := e.diagnose()
	assert.Equal(t, []any{"unreachable"}, kinds, "clients here would reach the wrong one")
	assert.Contains(t, ran.stdout, `the broker that answers there is \"broker-a\"`)
	assert.Equal(t, true, decodeLines(t, ran.stdout)[0]["complete"])
}

func TestAnOffsetIDOutlivesItsBrokersAddressAndTheNameServer(t *testing.T) {
	Parallel(t)
	e, nameServer := startApart(t)
	topic := e.topic()
	Put(t, Dial(t, e.b.Broker), rmqclient.Queue{Topic: topic}, "before the move")
	id := e.one("message find", topic)["offsetId"].(string)

	for _, server := range []*process.Server{e.b, nameServer} {
		require.NoError(t, server.Stop())
	}
	e.b.Set("bindAddress=127.0.0.2", "brokerIP1=127.0.0.2")
	require.NoError(t, nameServer.Start())
	require.NoError(t, e.b.Start())

	assert.Contains(t, e.ok("message show", id), "before the move")
	got, err := DialSDK(t, e.a.NameServer).Get(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, "before the move", string(got.Body))
	kinds, _ := e.diagnose()
	assert.Empty(t, kinds)
}

func TestTheSDKDialsAGroupAddressInPlaceOfTheMembers(t *testing.T) {
	Parallel(t)
	server := NewTroupe(t, t.TempDir(), "bindAddress=127.0.0.1", "brokerIP1=127.0.0.2")
	server.Set("groupAddress=" + server.Broker)
	require.NoError(t, server.Start())
	e, topic := twoBrokers{T: t, a: server}, NewTopic(t, server, 1) // which awaits the group address in the route
	mq := DialSDK(t, server.NameServer)
	Must(mq.Send(t.Context(), client.Message{Topic: topic, Body: []byte("through the front")}))(t)
	in := e.handle(Unique("group"), topic, accept)
	in.Await(t, "through the front")
	Must(mq.Get(t.Context(), in.Deliveries()[0].OffsetID()))(t)
	kinds, _ := e.diagnose()
	assert.Empty(t, kinds)
}
