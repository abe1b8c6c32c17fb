package client_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

// votingSettings are those of each member of a group of three.
func votingSettings(t *testing.T, common ...string) (members [][]string) {
	base := reserveBlock(t)
	var peers []string
	for i := range 3 {
		peers = append(peers, fmt.Sprintf("n%d-127.0.0.1:%d", i, base+1+i))
	}
	for i := range peers {
		members = append(members, append([]string{"enableDLegerCommitLog=true", "dLegerPeers=" + strings.Join(peers, ";"), fmt.Sprint("dLegerSelfId=n", i)}, common...))
	}
	return members
}

// awaitLeader waits until the routes have the whole group, and its leader has the topic.
func awaitLeader(t *testing.T, names *server, queues int32) (leader string) {
	t.Helper()
	eventually(t, "the group is whole", func() bool {
		answer, _ := exchange(t, names.NameServer(), link.RegistryTarget, &messages.GetCluster{})
		cluster, _ := answer.(*messages.Cluster)
		if len(cluster.GetBrokers()) != 1 || len(cluster.Brokers[0].Addresses) != 3 {
			return false
		}
		leader = cluster.Brokers[0].Addresses[0]
		_, err := exchange(t, leader, link.BrokerTarget, &messages.PutTopic{Topic: &messages.Topic{Name: topic, ReadQueues: queues, WriteQueues: queues, Perm: 6}})
		return err == nil
	})
	return leader
}

// startVoters makes the test parallel, and gives it a name server and a group of three.
func startVoters(t *testing.T, settings ...string) (names *server, members []*server) {
	t.Parallel()
	names = startNameServer(t)
	for _, own := range votingSettings(t, settings...) {
		members = append(members, startBroker(t, names.NameServer(), own...))
	}
	return names, members
}

// votingGroup also makes the topic. The function that it returns finds the leader.
func votingGroup(t *testing.T, queues int32, settings ...string) (names *server, leader func() *server) {
	names, members := startVoters(t, settings...)
	awaitLeader(t, names, queues)
	return names, func() *server {
		address := awaitLeader(t, names, queues)
		return members[slices.IndexFunc(members, func(s *server) bool { return s.Broker() == address })]
	}
}

// load keeps some sends under way for each of its keys, one of which is no order key at all.
type load struct {
	acknowledged atomic.Int64
	// stop returns the bodies sent, sorted, each of which is its key and a number.
	stop func() []string
}

func startLoad(t *testing.T, mq *client.Client) *load {
	l := new(load)
	var sent recorder
	var stopped atomic.Bool
	var senders sync.WaitGroup
	for _, key := range []string{"", "a", "b", "c"} {
		senders.Go(func() {
			for from := 0; !stopped.Load(); from += 3 {
				var pending []*client.Pending
				for _, number := range numbered(from, from+3) {
					m := client.Message{Topic: topic, OrderKey: key, Body: []byte(key + "/" + number)}
					pending = append(pending, mq.SendAsync(context.Background(), m))
					assert.NoError(t, sent.handle(t.Context(), &client.Delivery{Message: m}))
				}
				for _, p := range pending {
					_, err := p.Result()
					assert.NoError(t, err)
					l.acknowledged.Add(1)
				}
			}
		})
	}
	l.stop = func() []string {
		stopped.Store(true)
		senders.Wait()
		return sent.sorted()
	}
	t.Cleanup(func() { l.stop() })
	return l
}

func (l *load) awaitMore(t *testing.T) {
	t.Helper()
	enough := l.acknowledged.Load() + 50
	eventually(t, "sends are acknowledged", func() bool { return l.acknowledged.Load() > enough })
}

// requireOrder checks the first copy of each message.
func requireOrder(t *testing.T, bodies []string) {
	t.Helper()
	seen, last := map[string]bool{}, map[string]string{}
	for _, body := range bodies {
		if key, _, _ := strings.Cut(body, "/"); key != "" && !seen[body] {
			require.Greater(t, body, last[key])
			seen[body], last[key] = true, body
		}
	}
}

func TestRollingRestartFailsNoSendRepeatsNoneAndKeepsOrder(t *testing.T) {
	names, leader := votingGroup(t, 2)
	mq := dial(t, names.NameServer(), client.WithSendTimeout(patience))
	var concurrent, ordered recorder
	consume(t, mq, concurrent.handle)
	consumeAs(t, mq, "audit", topic, ordered.handle, client.Ordered())
	l := startLoad(t, mq)
	for range 4 {
		s := leader()
		l.awaitMore(t)
		s.stop()
		l.awaitMore(t)
		s.startAgain()
	}
	sent := l.stop()
	for _, done := range []*recorder{&concurrent, &ordered} {
		done.await(t, sent...)
		require.Equal(t, sent, done.sorted())
	}
	requireOrder(t, ordered.list())
	s := leader()
	require.EqualValues(t, len(sent), s.stored(0)+s.stored(1))
	eventually(t, "all are committed", func() bool { return s.committed(0)+s.committed(1) == int64(len(sent)) })
}

func TestDecisionsChecksSendBacksAndRepliesFollowTheLeader(t *testing.T) {
	names, leader := votingGroup(t, 1, "transactionTimeOut=1000", "transactionCheckInterval=1000")
	mq := dial(t, names.NameServer(), client.WithSendTimeout(patience))
	var done recorder
	open, entered := make(chan struct{}), new(atomic.Int32)
	consume(t, mq, gated(t, open, entered, func(ctx context.Context, d *client.Delivery) error {
		if d.WantsReply() {
			return mq.Reply(ctx, d, text("pong"))
		} else if string(d.Body) == "sent back" && d.OriginID == "" {
			return errBusy
		}
		return done.handle(ctx, d)
	}))
	var replaced atomic.Bool
	go func() {
		assert.NoError(t, mq.CheckTransactions(t.Context(), "bank", func(context.Context, *client.Delivery) (bool, error) {
			if !replaced.Load() {
				return false, errBusy
			}
			return true, nil
		}))
	}()
	_, err := mq.SendInTransaction(t.Context(), "bank", text("checked"), func(context.Context, string) error { return client.ErrUndecided })
	require.ErrorIs(t, err, client.ErrUndecided)
	send(t, mq, "sent back")
	answered := make(chan error, 1)
	go func() {
		_, err := mq.Request(t.Context(), text("ping"))
		answered <- err
	}()
	eventually(t, "the old leader has delivered both", func() bool { return entered.Load() == 2 })

	// Nobody checks this group, so only the decision can deliver the message.
	_, err = mq.SendInTransaction(t.Context(), "shop", text("decided"), func(context.Context, string) error {
		leader().stop()
		replaced.Store(true)
		close(open)
		return nil
	})
	require.NoError(t, err)
	require.NoError(t, receive(t, answered))
	done.await(t, "checked", "decided", "sent back")
}

func TestGroupWithoutAMajorityIsReadAndItsSendsWait(t *testing.T) {
	names, members := startVoters(t)
	awaitLeader(t, names, 1)
	f := &traffic{t: t, mq: dial(t, names.NameServer(), client.WithSendTimeout(patience))}
	f.send()
	members[0].awaitStored(20)
	members[1].stop()
	members[2].stop()
	eventually(t, "the last member knows that it does not lead", func() bool {
		answer, _ := exchange(t, names.NameServer(), link.RegistryTarget, &messages.GetRoute{Topic: topic})
		route, _ := answer.(*messages.Route)
		return len(route.GetBrokers()) == 1 && route.Brokers[0].Addresses[0] == ""
	})

	waiting := f.mq.SendAsync(t.Context(), text("00020"))
	var ordered recorder
	consumeAs(t, f.mq, "audit", topic, ordered.handle, client.Ordered())
	consume(t, f.mq, f.handle)
	f.await(t, numbered(0, 20)...)
	require.Empty(t, ordered.list(), "order needs a leader's lease")

	members[1].startAgain()
	await(t, []*client.Pending{waiting})
	for _, done := range []*recorder{&f.recorder, &ordered} {
		done.await(t, numbered(0, 21)...)
		require.Equal(t, numbered(0, 21), done.sorted())
	}
}

// sink is a broker whose link is sound, and which answers nothing. It counts the sends that it gets.
type sink struct{ sends atomic.Int32 }

func (s *sink) Receive(ctx *actorkit.Context) {
	if _, isSend := ctx.Message().(*messages.Send); isSend {
		s.sends.Add(1)
	}
}

func (s *sink) listen(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	system := actorkit.NewSystem(runtime.Real())
	hub := link.NewHub(system, slog.Default())
	pid := system.Root.Spawn(actorkit.Props(slog.Default(), func() actorkit.Actor { return s }, actorkit.TopLevel))
	server := hub.NewServer(link.Targets{link.BrokerTarget: {PID: pid, Accepts: []proto.Message{&messages.Send{}, &messages.GetTopics{}}}}, nil)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server.ServeConn(conn, nil)
		}
	}()
	t.Cleanup(func() {
		_ = listener.Close()
		hub.Close()
		system.Shutdown()
	})
	return listener.Addr().String()
}

func TestSendStuckOnTheOldMasterIsGivenUpForTheNew(t *testing.T) {
	t.Parallel()
	names, successor, stuck := startNameServer(t), startNode(t, cluster.Config{}), new(sink)
	successor.putTopic(topic, 1)
	list(t, names, &messages.BrokerNode{Name: "a", Address: stuck.listen(t), Term: 1}, 1)
	mq := dial(t, names.NameServer(), client.WithSendTimeout(patience), client.WithRequestTimeout(time.Hour))
	r := reader(t, mq, "", client.FromFirst())
	var pending []*client.Pending
	for i, body := range numbered(0, 4) {
		m := text(body)
		m.OrderKey = map[int]string{0: "key"}[i]
		pending = append(pending, mq.SendAsync(t.Context(), m))
		eventually(t, "the send has left", func() bool { return int(stuck.sends.Load()) > i })
	}
	pending = append(pending, mq.SendAsync(t.Context(), client.Message{Topic: topic, OrderKey: "key", Body: []byte("00004")}))
	list(t, names, &messages.BrokerNode{Name: "a", Address: successor.Broker(), Term: 2}, 1)
	await(t, pending)
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second) // less than a pull waits by itself
	defer cancel()
	var bodies []string
	for range pending {
		d, err := r.Next(ctx)
		require.NoError(t, err)
		bodies = append(bodies, string(d.Body))
	}
	require.ElementsMatch(t, numbered(0, 5), bodies)
	require.Less(t, slices.Index(bodies, "00000"), slices.Index(bodies, "00004"))
}
