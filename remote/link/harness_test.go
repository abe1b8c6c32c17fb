package link

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link/internal/grpccall"
)

const (
	patience    = 10 * time.Second
	windowBytes = grpccall.ServingWindowBytes
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m,
		// Protoactor's dead-received log keeps a timer for a second, and the fuzzer a signal handler.
		goleak.IgnoreAnyFunction("github.com/asynkron/protoactor-go/actor.NewThrottle.func1.1"),
		goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

type tweak func(*limits)

func newSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithDeadLetterThrottleInterval(time.Millisecond), actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
}

func newHub(t testing.TB, tweaks ...tweak) *Hub {
	hub := NewHub(newSystem(), nil)
	for _, change := range tweaks {
		change(&hub.limits)
	}
	t.Cleanup(hub.Close)
	return hub
}

// probe is an actor whose mailbox the test reads.
type probe struct {
	t     testing.TB
	hub   *Hub
	pid   *actor.PID
	inbox chan received
}

type received struct {
	message any
	sender  *actor.PID
}

func newProbe(t testing.TB, hub *Hub) *probe {
	p := &probe{t: t, hub: hub, inbox: make(chan received, 4096)}
	p.pid, _ = hub.system.ProcessRegistry.Add(p, hub.system.ProcessRegistry.NextId())
	return p
}

func (p *probe) SendUserMessage(_ *actor.PID, message any) {
	_, payload, sender := actor.UnwrapEnvelope(message)
	p.inbox <- received{payload, sender}
}
func (p *probe) SendSystemMessage(_ *actor.PID, message any) { p.inbox <- received{message: message} }
func (p *probe) Stop(*actor.PID)                             {}

func (p *probe) ask(to *actor.PID, number uint32, request any) {
	p.hub.system.Root.RequestWithCustomSender(to, request, &actor.PID{Address: p.pid.Address, Id: p.pid.Id, RequestId: number})
}

func (p *probe) answer(asker *actor.PID, answer any) {
	p.hub.system.Root.RequestWithCustomSender(asker, answer, asker)
}

func (p *probe) tell(to *actor.PID, message any) { p.hub.system.Root.Send(to, message) }

func (p *probe) signal(to *actor.PID, message any) {
	process, _ := p.hub.system.ProcessRegistry.Get(to)
	process.SendSystemMessage(to, message)
}

func (p *probe) watch(who *actor.PID) { p.signal(who, &actor.Watch{Watcher: p.pid}) }

func expect[T any](p *probe) (T, *actor.PID) {
	p.t.Helper()
	select {
	case l := <-p.inbox:
		message, ok := l.message.(T)
		require.True(p.t, ok, "want a %T, got a %T: %.200v", message, l.message, l.message)
		return message, l.sender
	case <-time.After(patience):
		require.FailNow(p.t, "no message came")
		panic("unreachable")
	}
}

func answered[T any](p *probe, number uint32) T {
	p.t.Helper()
	answer, sender := expect[T](p)
	require.True(p.t, sender.Equal(&actor.PID{Address: p.pid.Address, Id: p.pid.Id, RequestId: number}), "answer %d came with the sender %v", number, sender)
	return answer
}

func (p *probe) refused(number uint32, code messages.Error_Code) string {
	p.t.Helper()
	refusal := answered[*messages.Error](p, number)
	require.Equal(p.t, code, refusal.Code, refusal.Text)
	return refusal.Text
}

func eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, time.Millisecond)
}

func cleared(pid *actor.PID) *actor.PID { return actor.NewPID(pid.Address, pid.Id) }

// listen accepts on loopback until the test ends.
func listen(t testing.TB, serve func(net.Conn)) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serve(conn)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
	})
	return listener
}

func brokerTargets(pid *actor.PID) Targets {
	return Targets{BrokerTarget: {PID: pid, Accepts: []proto.Message{
		&messages.Send{}, &messages.Pull{}, &messages.Heartbeat{}, &messages.GetOffset{}, &actor.PoisonPill{},
	}}}
}

// pair is a node whose broker is a probe, and a client with a hub of its own.
type pair struct {
	t              testing.TB
	server         atomic.Pointer[Server]
	address        string
	broker, client *probe
	remote         *actor.PID // the broker, as the client addresses it
}

func newPair(t testing.TB, tweaks ...tweak) *pair {
	p := &pair{t: t, client: newProbe(t, newHub(t, tweaks...))}
	p.startNode(tweaks...)
	p.address = listen(t, func(conn net.Conn) { p.server.Load().ServeConn(conn, nil) }).Addr().String()
	p.remote = p.client.hub.PID(p.address, BrokerTarget)
	return p
}

func (p *pair) startNode(tweaks ...tweak) {
	p.broker = newProbe(p.t, newHub(p.t, tweaks...))
	p.server.Store(p.broker.hub.NewServer(brokerTargets(p.broker.pid), nil))
}

// roundTrip shows that the link works and that nothing else was on its way. It
// returns the client as the broker addresses it.
func (p *pair) roundTrip() *actor.PID {
	p.t.Helper()
	p.client.ask(p.remote, 9999, &messages.GetOffset{})
	_, sender := expect[*messages.GetOffset](p.broker)
	p.broker.answer(sender, &messages.Offset{})
	answered[*messages.Offset](p.client, 9999)
	return cleared(sender)
}

func streamOf(hub *Hub, pid *actor.PID) *stream {
	process, _ := hub.resolve(pid)
	if p, ok := process.(*dialledPeer); ok {
		return p.current.Load()
	}
	s, _ := process.(*stream)
	return s
}

func locked[T any](s *stream, read func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return read()
}

// relay stands between a pair's client and node.
type relay struct {
	frozen atomic.Bool  // forward nothing, and close nothing
	delay  atomic.Int64 // nanoseconds after each 4 KiB
}

func (p *pair) throughRelay() *relay {
	r := &relay{}
	ctx, cancel := context.WithCancel(context.Background())
	var copying sync.WaitGroup
	p.t.Cleanup(func() {
		cancel()
		copying.Wait()
	})
	forward := func(to, from net.Conn) {
		defer to.Close()
		context.AfterFunc(ctx, func() { _ = from.Close() })
		buffer := make([]byte, 4096)
		for {
			n, err := from.Read(buffer)
			for r.frozen.Load() && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
				return
			}
			time.Sleep(time.Duration(r.delay.Load()))
		}
	}
	listener := listen(p.t, func(client net.Conn) {
		node, err := net.Dial("tcp", p.address)
		if err != nil {
			_ = client.Close()
			return
		}
		copying.Go(func() { forward(node, client) })
		copying.Go(func() { forward(client, node) })
	})
	p.remote = p.client.hub.PID(listener.Addr().String(), BrokerTarget)
	return r
}

// rawPeer speaks link.proto with the generated types and gRPC's own codec.
type rawPeer struct {
	t      testing.TB
	conn   *grpc.ClientConn
	stream grpc.ClientStream
	unread []*messages.Envelope
}

func dialRaw(t testing.TB, address string) *rawPeer {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(64<<10))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &rawPeer{t: t, conn: conn}
}

func (r *rawPeer) open() *rawPeer {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.t.Cleanup(cancel)
	var err error
	r.stream, err = r.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/troupe.v1.Link/Open")
	require.NoError(r.t, err)
	return r
}

func (r *rawPeer) send(envelopes ...*messages.Envelope) {
	require.NoError(r.t, r.stream.SendMsg(&messages.Parcel{Envelopes: envelopes}))
}

func (r *rawPeer) next() *messages.Envelope {
	for len(r.unread) == 0 {
		var parcel messages.Parcel
		require.NoError(r.t, r.stream.RecvMsg(&parcel))
		r.unread = parcel.Envelopes
	}
	e := r.unread[0]
	r.unread = r.unread[1:]
	return e
}

func wrap(id uint64, message proto.Message) *messages.Envelope {
	payload, _ := proto.Marshal(message)
	return &messages.Envelope{Target: BrokerTarget, Sender: "raw", RequestId: id, Type: string(proto.MessageName(message)), Payload: payload}
}

func sendOf(bytes int) *messages.Send { return &messages.Send{Records: make([]byte, bytes)} }
