package remote

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/wire"
	"github.com/troupemq/troupe/remote/link"
)

const patience = 10 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

func newSystem(t *testing.T) (*actor.ActorSystem, *link.Hub) {
	system := actor.NewActorSystem(actor.WithDeadLetterThrottleInterval(time.Millisecond), actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return quiet }))
	hub := link.NewHub(system, quiet)
	t.Cleanup(system.Shutdown)
	t.Cleanup(hub.Close)
	return system, hub
}

type node struct {
	*Server
	system    *actor.ActorSystem
	addresses []string
	// ignored gets the sender of each request that the broker leaves unanswered.
	ignored chan *actor.PID
	logged  bytes.Buffer
}

// startBroker serves, on two ports, a broker that answers only GetSettings.
func startBroker(t *testing.T, limits limits) *node {
	system, hub := newSystem(t)
	n := &node{system: system, ignored: make(chan *actor.PID, 1)}
	broker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch ctx.Message().(type) {
		case *messages.GetSettings:
			ctx.RequestWithCustomSender(ctx.Sender(), &messages.Settings{Properties: "a=1"}, ctx.Sender())
		case *messages.GetTopics:
			n.ignored <- ctx.Sender()
		}
	}))
	var listeners []net.Listener
	for range 2 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		listeners, n.addresses = append(listeners, listener), append(n.addresses, listener.Addr().String())
	}
	n.Server = serve(Options{
		System: system, Broker: broker, Links: hub, Log: slog.New(slog.NewTextHandler(&n.logged, nil)),
		Spawn: func(name string, producer actor.Producer) *actor.PID {
			return system.Root.SpawnPrefix(actor.PropsFromProducer(producer), name)
		},
	}, limits, listeners)
	t.Cleanup(func() { n.Shutdown(context.Background()) })
	return n
}

var roomy = limits{connections: 100, handshake: time.Minute}

func dial(t *testing.T, address string, first []byte) net.Conn {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Write(first)
	require.NoError(t, err)
	return conn
}

func request(code int32) []byte {
	var b wire.Builder
	b.Begin(nil, wire.JSON, code, 1, 0, "")
	return b.End(0)
}

func requireSettings(t *testing.T, address string) net.Conn {
	conn := dial(t, address, request(26))
	var got []byte
	for !bytes.HasSuffix(got, []byte("a=1")) {
		more := make([]byte, 512)
		n, err := conn.Read(more)
		require.NoError(t, err)
		got = append(got, more[:n]...)
	}
	return conn
}

func requireClosed(t *testing.T, conn net.Conn) {
	n, err := io.Copy(io.Discard, conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Zero(t, n)
}

func (n *node) awaitConnections(t *testing.T, want int64) {
	require.Eventually(t, func() bool { return n.connections.Load() == want }, patience, time.Millisecond)
}

func TestEachPortServesFramesAndTheLink(t *testing.T) {
	n := startBroker(t, roomy)
	system, hub := newSystem(t)
	for _, address := range n.addresses {
		requireSettings(t, address).Close()
		answer, err := system.Root.RequestFuture(hub.PID(address, link.BrokerTarget), &messages.GetSettings{}, patience).Result()
		require.NoError(t, err)
		require.Equal(t, "a=1", answer.(*messages.Settings).Properties)
	}
	hub.Close()
	n.awaitConnections(t, 0)
}

func TestTLSIsClosedWithAReason(t *testing.T) {
	n := startBroker(t, roomy)
	requireClosed(t, dial(t, n.addresses[0], []byte{0x16, 3, 1, 0, 5}))
	n.Shutdown(context.Background())
	require.Contains(t, n.logged.String(), "the peer wants TLS, which is off")
}

func TestASilentConnectionIsClosed(t *testing.T) {
	n := startBroker(t, limits{connections: 1, handshake: 20 * time.Millisecond})
	requireClosed(t, dial(t, n.addresses[0], []byte{0}))
}

func TestConnectionsAreLimitedAcrossPorts(t *testing.T) {
	n := startBroker(t, limits{connections: 1, handshake: time.Minute})
	first := requireSettings(t, n.addresses[0])
	requireClosed(t, dial(t, n.addresses[1], nil))
	first.Close()
	n.awaitConnections(t, 0)
	requireSettings(t, n.addresses[1]).Close()
}

func TestShutdownGivesUpWhenItsContextEnds(t *testing.T) {
	n := startBroker(t, roomy)
	silent, waiting := dial(t, n.addresses[0], nil), dial(t, n.addresses[0], request(21))
	session := <-n.ignored
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
	defer cancel()
	n.Shutdown(ctx)
	_, alive := n.system.ProcessRegistry.GetLocal(session.Id)
	require.False(t, alive)
	requireClosed(t, silent)
	requireClosed(t, waiting)
}
