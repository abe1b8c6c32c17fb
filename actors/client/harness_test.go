package client_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/link"
)

const (
	topic      = "orders"
	group      = "billing"
	retryTopic = "%RETRY%billing"
	patience   = 30 * time.Second

	pollInterval = 20 * time.Millisecond
)

// testsAtOnce is above the number of cores, since the tests mostly wait.
var testsAtOnce = 12

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if err := flag.Set("test.parallel", fmt.Sprint(testsAtOnce)); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, pollInterval, what)
}

// never fails if the condition comes true within the time. It asks on the test's own goroutine.
func never(t *testing.T, what string, within time.Duration, condition func() bool) {
	t.Helper()
	const checks = 30
	for end := time.Now().Add(within); time.Now().Before(end); time.Sleep(within / checks) {
		require.False(t, condition(), what)
	}
}

// server is an embedded node that can come back on the same ports and folder.
type server struct {
	node     *node.Node
	network  node.Network
	t        *testing.T
	settings config.Settings
}

func startNode(t *testing.T, cfg cluster.Config) *server {
	cfg = placed(t, cfg)
	settings, _, err := config.Load(config.Sources{Role: config.Role(cfg.Role), DataDir: cfg.Dir, NameServers: cfg.NameServers,
		Set: append([]string{"mappedFileSizeCommitLog=8388608", "messageDelayLevel=1s"}, cfg.Set...)})
	require.NoError(t, err)
	s := &server{t: t, settings: settings}
	s.start()
	t.Cleanup(s.stop)
	offerAsHost(s)
	return s
}

func (s *server) start() {
	s.t.Helper()
	settings := s.settings
	env, err := node.RealEnv(&settings, slog.Default())
	require.NoError(s.t, err)
	s.network = env.Network
	s.node, err = node.Start(s.t.Context(), settings, env)
	require.NoError(s.t, err)
}

func (s *server) NameServer() string { return s.settings.NameServerAddress() }

func (s *server) Broker() string { return s.settings.BrokerAddress() }

func (s *server) stop() { require.NoError(s.t, s.node.Close()) }

func (s *server) startAgain() {
	s.t.Helper()
	s.start()
	links.Delete(s.t) // it may not have noticed yet that its stream has ended
}

func (s *server) putTopic(name string, queues int32) {
	call(s.t, s.Broker(), link.BrokerTarget, &messages.PutTopic{Topic: &messages.Topic{Name: name, ReadQueues: queues, WriteQueues: queues, Perm: 6}})
}

// committed is the group's offset on a queue, or -1.
func (s *server) committed(queueID int32) int64 { return s.committedOn(topic, queueID) }

func (s *server) committedOn(topic string, queueID int32) int64 {
	answer, _ := exchange(s.t, s.Broker(), link.BrokerTarget, &messages.GetOffset{Group: group, Topic: topic, QueueId: queueID, CommittedOnly: true})
	if offset, ok := answer.(*messages.Offset); ok {
		return offset.Offset
	}
	return -1
}

// links has the link of each test. Tests poll, and a new link for every poll would starve the nodes of processor time.
var links sync.Map // *testing.T to *testLink

type testLink struct {
	system *actor.ActorSystem
	hub    *link.Hub
}

func linkOf(t *testing.T) *testLink {
	if found, ok := links.Load(t); ok {
		return found.(*testLink)
	}
	system := actorkit.NewSystem(runtime.Real())
	l := &testLink{system, link.NewHub(system, slog.Default())}
	links.Store(t, l)
	t.Cleanup(func() {
		links.CompareAndDelete(t, l)
		l.hub.Close()
		system.Shutdown()
	})
	return l
}

func exchange(t *testing.T, address, target string, request proto.Message) (proto.Message, error) {
	l := linkOf(t)
	return rpc.Call[proto.Message](t.Context(), l.system, l.hub.PID(address, target), request)
}

func call(t *testing.T, address, target string, request proto.Message) {
	t.Helper()
	_, err := exchange(t, address, target, request)
	require.NoError(t, err)
}

func dial(t *testing.T, nameServer string, options ...client.Option) *client.Client {
	if overLocalPIDs(t) {
		options = append(options, insideHost(t))
	}
	mq, err := client.Dial(t.Context(), nameServer, options...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, mq.Close()) })
	return mq
}

// single makes the test parallel, and gives it one node with the topic, and a client.
func single(t *testing.T, queues int32, settings ...string) (*server, *client.Client) {
	t.Parallel()
	s := startNode(t, cluster.Config{Set: settings})
	if queues > 0 {
		s.putTopic(topic, queues)
	}
	return s, dial(t, s.NameServer())
}

// pair makes the test parallel, and gives it a name server and two brokers with two queues each.
func pair(t *testing.T) (names, a, b *server) {
	t.Parallel()
	names = startNode(t, cluster.Config{Role: cluster.NameServerOnly})
	start := func(name string) *server {
		s := startNode(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: names.NameServer(), Set: []string{"brokerName=" + name}})
		s.putTopic(topic, 2)
		return s
	}
	return names, start("a"), start("b")
}

func awaitQueues(t *testing.T, mq *client.Client, count int) {
	t.Helper()
	eventually(t, "the route has its queues", func() bool {
		queues, _ := mq.Queues(t.Context(), topic)
		return len(queues) == count
	})
}

func text(body string) client.Message { return client.Message{Topic: topic, Body: []byte(body)} }

// numbered gives bodies that sort in their order.
func numbered(from, to int) []string {
	var bodies []string
	for i := from; i < to; i++ {
		bodies = append(bodies, fmt.Sprintf("%05d", i))
	}
	return bodies
}

// send stores the bodies in order, if the topic has one queue.
func send(t *testing.T, mq *client.Client, bodies ...string) {
	t.Helper()
	var pending []*client.Pending
	for _, body := range bodies {
		pending = append(pending, mq.SendAsync(t.Context(), text(body)))
	}
	await(t, pending)
}

func await(t *testing.T, pending []*client.Pending) {
	t.Helper()
	for _, p := range pending {
		_, err := p.Result()
		require.NoError(t, err)
	}
}

// recorder notes the bodies that were handled.
type recorder struct {
	mu     sync.Mutex
	bodies []string
}

func (l *recorder) handle(_ context.Context, d *client.Delivery) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bodies = append(l.bodies, string(d.Body))
	return nil
}

func (l *recorder) list() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.bodies)
}

func (l *recorder) sorted() []string { return slices.Sorted(slices.Values(l.list())) }

// await waits until each of the bodies has been handled.
func (l *recorder) await(t *testing.T, bodies ...string) {
	t.Helper()
	var missing []string
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(pollInterval) {
		have := l.sorted()
		missing = slices.DeleteFunc(slices.Clone(bodies), func(body string) bool {
			_, found := slices.BinarySearch(have, body)
			return found
		})
		if len(missing) == 0 {
			return
		}
	}
	t.Fatalf("%d messages are missing, the first of them %.20q", len(missing), missing[0])
}

// consume runs a consumer. The function it returns ends it, and gives its result.
func consume(t *testing.T, mq *client.Client, handler client.Handler, options ...client.ConsumeOption) func() error {
	return consumeAs(t, mq, group, topic, handler, options...)
}

func consumeAs(t *testing.T, mq *client.Client, group, topic string, handler client.Handler, options ...client.ConsumeOption) func() error {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- mq.Consume(ctx, group, topic, handler, options...) }()
	return sync.OnceValue(func() error {
		cancel()
		return <-result
	})
}

// gated makes a handler wait until the channel is closed, or the test is over.
func gated(t *testing.T, open <-chan struct{}, entered *atomic.Int32, handler client.Handler) client.Handler {
	return func(ctx context.Context, d *client.Delivery) error {
		entered.Add(1)
		select {
		case <-open:
		case <-t.Context().Done():
		}
		return handler(ctx, d)
	}
}

// relay passes TCP connections on to a broker.
type relay struct {
	address string
	// While deaf, what the broker says is lost. While refusing, new connections are closed.
	deaf, refusing atomic.Bool
	// down counts the bytes from the broker.
	down atomic.Int64
	// lag is how many nanoseconds late the broker hears everything.
	lag atomic.Int64

	mu    sync.Mutex
	conns map[net.Conn]bool
}

// relayed starts a broker that the name server shows, with the topic, at the address of a relay.
func relayed(t *testing.T, names *server, name string, queues int32) (*server, *relay) {
	s := startNode(t, cluster.Config{Set: []string{"brokerName=" + name}})
	s.putTopic(topic, queues)
	r := newRelay(t, s.Broker())
	list(t, names, &messages.BrokerNode{Name: name, Address: r.address}, queues)
	return s, r
}

func newRelay(t *testing.T, target string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &relay{address: listener.Addr().String(), conns: map[net.Conn]bool{}}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go r.serve(near, target)
		}
	}()
	t.Cleanup(func() {
		_ = listener.Close()
		r.cut()
	})
	return r
}

// list has a name server show a broker, with the topic, until the test ends.
func list(t *testing.T, names *server, broker *messages.BrokerNode, queues int32) {
	system := actorkit.NewSystem(runtime.Real())
	hub := link.NewHub(system, slog.Default())
	t.Cleanup(func() {
		hub.Close()
		system.Shutdown()
	})
	broker.Cluster = "DefaultCluster"
	_, err := rpc.Call[*messages.Registered](t.Context(), system, hub.PID(names.NameServer(), link.RegistryTarget), &messages.Register{
		Node: broker, Scope: messages.Register_ALL, Version: &messages.DataVersion{Counter: 1}, LeaseMs: 120_000,
		Topics: []*messages.Topic{{Name: topic, ReadQueues: queues, WriteQueues: queues, Perm: 6}},
	})
	require.NoError(t, err)
}

// behindRelay makes the test parallel, and gives it a client whose one broker is behind a relay.
func behindRelay(t *testing.T, queues int32, options ...client.Option) (*server, *relay, *client.Client) {
	t.Parallel()
	names := startNode(t, cluster.Config{Role: cluster.NameServerOnly})
	s, r := relayed(t, names, "a", queues)
	return s, r, dial(t, names.NameServer(), options...)
}

func (r *relay) serve(near net.Conn, target string) {
	defer func() { _ = near.Close() }()
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = far.Close() }()
	r.mu.Lock()
	r.conns[near] = true
	r.mu.Unlock()
	if r.refusing.Load() {
		return
	}
	go func() {
		buffer := make([]byte, 32<<10)
		for n, err := near.Read(buffer); err == nil; n, err = near.Read(buffer) {
			time.Sleep(time.Duration(r.lag.Load()))
			_, _ = far.Write(buffer[:n])
		}
		_ = far.Close()
	}()
	buffer := make([]byte, 32<<10)
	for n, err := far.Read(buffer); err == nil; n, err = far.Read(buffer) {
		if r.down.Add(int64(n)); !r.deaf.Load() {
			_, _ = near.Write(buffer[:n])
		}
	}
}

// connections counts those since the last cut.
func (r *relay) connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.conns)
}

func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range maps.Keys(r.conns) {
		_ = conn.Close()
	}
	clear(r.conns)
}

// stored is how many messages a queue of the topic has had.
func (s *server) stored(queueID int32) int64 { return s.storedOn(topic, queueID) }

func (s *server) storedOn(topic string, queueID int32) int64 {
	answer, _ := exchange(s.t, s.Broker(), link.BrokerTarget, &messages.GetQueue{Topic: topic, QueueId: queueID})
	state, _ := answer.(*messages.QueueState)
	return state.GetMaxOffset()
}

func next(t *testing.T, r *client.Reader) *client.Delivery {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	d, err := r.Next(ctx)
	require.NoError(t, err)
	return d
}

func reader(t *testing.T, mq *client.Client, group string, options ...client.ConsumeOption) *client.Reader {
	r, err := mq.NewReader(t.Context(), group, topic, options...)
	require.NoError(t, err)
	return r
}

// quietSystem is an application's own actor system.
func quietSystem() *actor.ActorSystem { return actorkit.NewSystem(runtime.Real()) }

// firstOf waits for the first message of a topic, which need not exist yet.
func firstOf(t *testing.T, mq *client.Client, topic string) *client.Delivery {
	t.Helper()
	r, err := mq.NewReader(t.Context(), "", topic, client.FromFirst())
	require.NoError(t, err)
	defer func() { require.NoError(t, r.Close()) }()
	return next(t, r)
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing has come")
	}
	return value
}

func bodiesOf(deliveries []*client.Delivery) (bodies []string) {
	for _, d := range deliveries {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}
