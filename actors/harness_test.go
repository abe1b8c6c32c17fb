package actors_test

import (
	"context"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// Every node has this topic, with one queue. The short helpers use it and this group.
const (
	topic = "orders"
	group = "billing"
)

// testNode is a real name registry and broker on a disk in memory, in a synctest bubble.
// Time there is free: time.Sleep returns as soon as all that it covers has happened.
// A goroutine that ends neither with the test nor with the broker fails it.
type testNode struct {
	*testing.T
	settings    brokerconfig.Settings
	disk        *memfs.FS
	memoryBytes int64
	clock       clock
	log         logBuffer
	// keepsClusterAdmin is set by a test that asks it.
	keepsClusterAdmin bool

	// node is nil while it is stopped. The rest are its parts.
	node     *node.Node
	system   *actor.ActorSystem
	registry *actor.PID
	broker   *actors.Broker
}

// run starts a testNode, with the default settings as changed by the options, and stops it after the test.
func run(t *testing.T, test func(*testNode), options ...func(*testNode)) {
	synctest.Test(t, func(t *testing.T) {
		r := &testNode{T: t, disk: memfs.New(), memoryBytes: 1 << 30, settings: brokerconfig.Settings{
			Region: "DefaultRegion", ClusterName: "DefaultCluster", Name: "broker-a", Advertise: netip.MustParseAddr("127.0.0.1"), Port: 10911,
			Permission: messages.PermRead | messages.PermWrite, FlushInterval: 500 * time.Millisecond,
			SegmentBytes: 4 << 20, MaxMessageBytes: 4 << 20, Retention: 72 * time.Hour, DeleteHours: []int{4},
			DiskMaxUsedPercent: 75, CleanInterval: 10 * time.Second,
			AutoCreateTopics: true, AutoCreateGroups: true, DefaultQueues: 8, InMemoryPercent: 40, LongPolling: true,
			DelayLevels:   []time.Duration{time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute},
			TimerMaxDelay: 366 * 24 * time.Hour, TransactionTimeout: 6 * time.Second, TransactionCheckInterval: 30 * time.Second,
			TransactionCheckMax: 15, PropertyFilter: true, KeyIndex: true, StoreReplies: true,
		}}
		for _, option := range options {
			option(r)
		}
		defer func() {
			r.disk.SetHook(nil)
			_ = r.stop() // a test may leave the store broken
			if t.Failed() {
				t.Log(r.log.String())
			}
		}()
		r.start()
		r.putTopic(topic, 1)
		test(r)
	})
}

func syncFlush(r *testNode) { r.settings.SyncFlush = true }

func (r *testNode) start() {
	r.Helper()
	r.startNode(config.Both, noNetwork{}, slog.New(slog.NewTextHandler(&r.log, nil)))
}

func (r *testNode) startNode(role config.Role, network node.Network, log *slog.Logger) {
	r.Helper()
	settings := config.Settings{Role: role, DataDir: "/data", Broker: r.settings,
		NameServer: config.NameServer{KVConfigPath: "/namesrv/kvConfig.json", ListsTopics: true, ListsAllTopics: true}}
	rt := runtime.Real()
	rt.Clock = &r.clock
	var err error
	r.node, err = node.Start(r.Context(), settings, node.Env{Runtime: rt, Disk: r.disk, Network: network, MemoryBytes: r.memoryBytes, Log: log})
	require.NoError(r, err)
	r.system, r.registry, r.broker = r.node.System, r.node.Registry, r.node.Broker
	// Few tests ask the cluster admin, and it would sample the broker through every simulated day.
	if r.node.ClusterAdmin != nil && !r.keepsClusterAdmin {
		require.NoError(r, actors.Stop(r.Context(), r.system, r.node.ClusterAdmin))
		r.node.ClusterAdmin = nil
	}
}

// noNetwork is that of a node which is alone.
type noNetwork struct{}

func (noNetwork) Open(_ context.Context, _ *actor.ActorSystem, _ *config.Settings) error {
	return nil
}
func (noNetwork) Dial(address, target string) *actor.PID { return actor.NewPID(address, target) }
func (noNetwork) Serve(*node.Node)                       {}
func (noNetwork) Shutdown(context.Context, node.Traffic) {}
func (noNetwork) Close() error                           { return nil }

func (r *testNode) stop() error {
	defer time.Sleep(time.Second) // for the last back-offs and dead letters
	return r.stopNode()
}

func (r *testNode) stopNode() error {
	running := r.node
	if running == nil {
		return nil
	}
	r.node, r.broker, r.registry = nil, nil, nil
	return running.Stop()
}

func (r *testNode) restart() {
	r.Helper()
	require.NoError(r, r.stop())
	r.start()
}

// losePower starts again with only what was synced.
func (r *testNode) losePower() { r.startOn(r.disk.Crash(nil)) }

// kill starts again as after kill -9.
func (r *testNode) kill() { r.startOn(r.disk.Kill()) }

func (r *testNode) startOn(remains *memfs.FS) {
	r.Helper()
	r.disk.SetHook(nil)
	_ = r.stop() // its disk is gone
	r.disk = remains
	r.start()
}

// onLog has hook called before each operation of one kind on the commit log's segments.
func (r *testNode) onLog(kind memfs.Op, hook func() error) {
	r.disk.SetHook(func(op memfs.Op, path string) error {
		if op == kind && strings.Contains(path, "commitlog") {
			return hook()
		}
		return nil
	})
}

// once makes a hook act the first time only.
func once(hook func() error) func() error {
	var done atomic.Bool
	return func() error {
		if done.Swap(true) {
			return nil
		}
		return hook()
	}
}

// clock is the node's runtime.Clock. Its wall clock is the bubble's, which begins at midnight UTC, plus a lead.
type clock struct{ lead, glitch, skipped atomic.Int64 }

func (*clock) Now() time.Time { return time.Now() }

func (*clock) AfterFunc(delay time.Duration, run func()) runtime.Timer {
	return time.AfterFunc(delay, run)
}

func (c *clock) Wall() time.Time {
	return time.Now().UTC().Add(time.Duration(c.lead.Load() + c.glitch.Swap(0)))
}

func (c *clock) Uptime() time.Duration {
	return time.Duration(time.Now().UnixNano() + c.skipped.Load())
}

// jump lets time pass without running the timers in between. Backwards, it is set.
func (c *clock) jump(by time.Duration) {
	c.set(by)
	c.skipped.Add(int64(max(0, by)))
}

// set moves the wall clock, though no time passes.
func (c *clock) set(by time.Duration) { c.lead.Add(int64(by)) }

// misreadOnce makes the next reading wrong.
func (c *clock) misreadOnce(by time.Duration) { c.glitch.Store(int64(by)) }

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// call is a request under way. It collects every answer.
type call struct {
	r       *testNode
	answers chan proto.Message
}

func (c *call) SendUserMessage(_ *actor.PID, envelope any) {
	c.answers <- actor.UnwrapEnvelopeMessage(envelope).(proto.Message)
}
func (c *call) SendSystemMessage(*actor.PID, any) {}
func (c *call) Stop(*actor.PID)                   {}

// begin sends the broker a request and does not wait.
func (r *testNode) begin(request proto.Message) *call { return r.beginAt(r.broker.PID, request) }

func (r *testNode) beginAt(target *actor.PID, request proto.Message) *call {
	c := &call{r, make(chan proto.Message, 16)}
	pid, _ := r.system.ProcessRegistry.Add(c, "test"+r.system.ProcessRegistry.NextId())
	r.system.Root.RequestWithCustomSender(target, request, pid)
	return c
}

// answered reports whether an answer is waiting once the broker has done all it can without time passing.
func (c *call) answered() bool {
	synctest.Wait()
	return len(c.answers) > 0
}

// wait gives the broker as long as RocketMQ's clients do.
func (c *call) wait() proto.Message {
	c.r.Helper()
	return c.waitFor(3 * time.Second)
}

func (c *call) waitFor(patience time.Duration) proto.Message {
	c.r.Helper()
	select {
	case answer := <-c.answers:
		return answer
	case <-time.After(patience):
		require.FailNow(c.r, "the request was not answered")
		return nil
	}
}

func result[T proto.Message](c *call) T {
	c.r.Helper()
	answer, refusal := actorkit.As[T](c.wait())
	require.Nil(c.r, refusal)
	return answer
}

// refused requires an error with a code, and returns its text.
func (c *call) refused(code messages.Error_Code) string {
	c.r.Helper()
	answer := c.wait()
	require.NotNil(c.r, actorkit.Refusal(answer), "the answer is %T %v", answer, answer)
	require.Equal(c.r, code, actorkit.Refusal(answer).Code, actorkit.Refusal(answer).Text)
	return actorkit.Refusal(answer).Text
}

func newTopic(name string, queues int32) *messages.PutTopic {
	return &messages.PutTopic{Topic: &messages.Topic{Name: name, ReadQueues: queues, WriteQueues: queues, Perm: messages.PermRead | messages.PermWrite}}
}

func (r *testNode) putTopic(name string, queues int32) {
	r.Helper()
	result[*messages.Done](r.begin(newTopic(name, queues)))
}

func newSend(body string) *messages.Send {
	return &messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte(body)}), Batches: []uint32{1}}
}

// stored requires that a send is acknowledged, and returns its offset.
func (c *call) stored() int64 {
	c.r.Helper()
	sent := result[*messages.Sent](c)
	require.Empty(c.r, sent.Refusals)
	return sent.QueueOffsets[0]
}

func (r *testNode) send(bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.begin(newSend(body)).stored()
	}
}

func newPull(offset int64, hold time.Duration) *messages.Pull {
	return &messages.Pull{Group: group, Topic: topic, Offset: offset, MaxMessages: 1000, HoldMs: hold.Milliseconds(),
		Subscription: &messages.Subscription{Topic: topic, Expression: "*"}}
}

func (r *testNode) pull(offset int64) *messages.Pulled {
	r.Helper()
	return result[*messages.Pulled](r.begin(newPull(offset, 0)))
}

func (r *testNode) bodies(pulled *messages.Pulled) (bodies []string) {
	r.Helper()
	for rest := pulled.Records; len(rest) > 0; {
		record, next, err := messages.CutRecord(rest)
		require.NoError(r, err)
		bodies, rest = append(bodies, string(record.Body())), next
	}
	return bodies
}

func (r *testNode) queue() *messages.QueueState {
	r.Helper()
	return result[*messages.QueueState](r.begin(&messages.GetQueue{Topic: topic}))
}

// all reads the queue from its start to its end.
func (r *testNode) all() (bodies []string) {
	r.Helper()
	for offset, end := r.queue().MinOffset, r.queue().MaxOffset; offset < end; {
		pulled := r.pull(offset)
		require.Greater(r, pulled.NextOffset, offset)
		bodies, offset = append(bodies, r.bodies(pulled)...), pulled.NextOffset
	}
	return bodies
}

func (r *testNode) commit(offset int64) {
	r.Helper()
	result[*messages.Done](r.begin(&messages.CommitOffset{Group: group, Topic: topic, Offset: offset}))
}

func (r *testNode) committed() int64 {
	r.Helper()
	return result[*messages.Offset](r.begin(&messages.GetOffset{Group: group, Topic: topic, CommittedOnly: true})).Offset
}
