package group

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/actors/runtime"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
)

// crowd is a group's actor on a topic "t", with clients that count their notices.
type crowd struct {
	testing.TB
	system  *actor.ActorSystem
	group   *actor.PID
	clients []*counter
}

type counter struct {
	pid     *actor.PID
	notices atomic.Int64
}

func (c *counter) SendUserMessage(_ *actor.PID, envelope any) {
	if _, notice := actor.UnwrapEnvelopeMessage(envelope).(*messages.MembersChanged); notice {
		c.notices.Add(1)
	}
}
func (*counter) SendSystemMessage(*actor.PID, any) {}
func (*counter) Stop(*actor.PID)                   {}

func newCrowd(t testing.TB, clients int) *crowd {
	c, log := &crowd{TB: t, system: actorkit.NewSystem(runtime.Real())}, slog.New(slog.DiscardHandler)
	v, publish := view.New(view.Machine{Monotonic: time.Now})
	live, publishLive := view.NewGroupLive()
	other := c.system.Root.Spawn(actorkit.Props(log, func() actorkit.Actor { return agreeable{} }))
	publish.Catalog.SetSettings(new(brokerconfig.Settings))
	opened := new(view.OpenStore)
	opened.SetLeadership(&view.Leadership{Leader: true})
	publish.Store.Publish(opened)
	publish.Catalog.PutTopic(&view.Topic{Config: &messages.Topic{Name: "t", Generation: 1, ReadQueues: 1}, Queues: []*actor.PID{other}})
	c.group = c.system.Root.Spawn(Props(Config{Name: "g", View: v, Live: publishLive, Meters: new(meters.Group), Writer: other, Tenure: 1, Log: log}, nil))
	publish.Catalog.PutGroup("g", &view.Group{Config: messages.DefaultGroup("g"), Live: live})
	for i := range clients {
		client := new(counter)
		client.pid, _ = c.system.ProcessRegistry.Add(client, fmt.Sprint("client", i))
		c.clients = append(c.clients, client)
	}
	return c
}

func (c *crowd) stop() { require.NoError(c, actorkit.Stop(c.Context(), c.system, c.group)) }

func (c *crowd) join(i int) {
	pid := c.clients[i].pid
	c.system.Root.Send(c.group, &local.Join{SessionAddress: pid.Address, SessionId: pid.Id,
		Client:   &messages.Client{Id: pid.Id, Address: fmt.Sprintf("10.0.%d.%d:4000", i/256, i%256)},
		Consumer: &messages.Consumer{Group: "g", Subscriptions: []*messages.Subscription{{Topic: "t", Expression: "A || B"}, {Topic: messages.RetryTopic("g")}}}})
}

func (c *crowd) leave(i int) {
	c.system.Root.RequestWithCustomSender(c.group, &messages.Goodbye{ConsumerGroup: "g"}, c.clients[i].pid)
}

// settle waits until the actor has taken all that it was sent.
func (c *crowd) settle() {
	_, err := rpc.Call[*messages.Done](c.Context(), c.system, c.group, &messages.UnlockQueues{})
	require.NoError(c, err)
}

// takeNotices returns how many each client has had since the last call.
func (c *crowd) takeNotices() (notices []int64) {
	c.settle()
	for _, client := range c.clients {
		notices = append(notices, client.notices.Swap(0))
	}
	return notices
}

func withCrowd(t *testing.T, clients int, test func(*crowd)) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, clients)
		test(c)
		c.stop()
		time.Sleep(time.Second)
	})
}

func TestASmallGroupHearsOfEachChangeAtOnce(t *testing.T) {
	withCrowd(t, smallGroup, func(c *crowd) {
		for i := range smallGroup {
			c.join(i)
			require.Equal(c, slices.Repeat([]int64{1}, i+1), c.takeNotices()[:i+1])
		}
	})
}

func TestALargeGroupHearsOfManyChangesTogetherAndAlwaysOfTheLast(t *testing.T) {
	const size = 400
	withCrowd(t, size, func(c *crowd) {
		each := func(notices int64) []int64 { return slices.Repeat([]int64{notices}, size-2) }
		for i := range size {
			c.join(i)
		}
		require.EqualValues(c, smallGroup+1, slices.Max(c.takeNotices()))
		time.Sleep(time.Second)
		require.Equal(c, each(1), c.takeNotices()[2:])

		c.leave(0)
		require.Equal(c, each(1), c.takeNotices()[2:], "the first change after a quiet time")
		c.leave(1)
		require.Equal(c, each(0), c.takeNotices()[2:])
		time.Sleep(size * noticePausePerMember)
		require.Equal(c, each(1), c.takeNotices()[2:])

		c.join(2)
		time.Sleep(time.Minute)
		require.Equal(c, each(0), c.takeNotices()[2:], "a repeated heartbeat is no change")
	})
}

func TestANoticeThatWaitsOutlivesARestart(t *testing.T) {
	const size = smallGroup + 2
	withCrowd(t, size, func(c *crowd) {
		for i := range size {
			c.join(i)
		}
		require.Zero(c, c.takeNotices()[size-1])
		actorkit.Trace(c.system, func(_ string, message any) {
			if _, fails := message.(*messages.GetGroupState); fails {
				panic("a fault")
			}
		})
		_, err := rpc.Call[proto.Message](c.Context(), c.system, c.group, &messages.GetGroupState{})
		require.Error(c, err)
		require.Equal(c, slices.Repeat([]int64{1}, size), c.takeNotices())
	})
}

func TestTheIndexesAgreeWithTheMembersThroughAnyChanges(t *testing.T) {
	random, ms := rand.New(rand.NewPCG(1, 2)), new(members)
	var given, copied []string
	for range 1000 {
		session := actorkit.Session{ID: fmt.Sprint(random.IntN(8))}
		if m := ms.bySession[session]; m != nil && random.IntN(2) == 0 {
			ms.remove(m)
		} else {
			ms.joinAs(fmt.Sprintf("%s id%d t=%d", session.ID, random.IntN(6), random.IntN(3)), 1)
		}
		require.Equal(t, copied, given, "a list has changed after it was given out")
		for _, m := range ms.bySession {
			var listed []string
			sameID, sameCohort := 0, 0
			for _, other := range ms.bySession {
				if other.client.Id == m.client.Id {
					sameID++
				}
				if other.topics["t"].Expression == m.topics["t"].Expression {
					sameCohort++
					listed = append(listed, other.client.Id)
				}
			}
			slices.Sort(listed)
			listed = slices.Compact(listed)
			given, copied = ms.lists.named(m.list), listed
			require.Equal(t, listed, given)
			require.Equal(t, sameCohort, m.size)
			require.Equal(t, len(listed) < sameCohort, ms.lists.hasTwice(m.list))
			require.Equal(t, sameID > 1, m.duplicateID)
		}
	}
}

// BenchmarkMembership has a group fill, repeat its heartbeats and empty, and reports the time for each member.
func BenchmarkMembership(b *testing.B) {
	for _, size := range []int{200, 800, 3200} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			c := newCrowd(b, size)
			defer c.stop()
			var joins, heartbeats, leaves time.Duration
			timed := func(step func(int)) time.Duration {
				began := b.Elapsed()
				for i := range size {
					step(i)
				}
				c.settle()
				return b.Elapsed() - began
			}
			for b.Loop() {
				joins += timed(c.join)
				heartbeats += timed(c.join)
				leaves += timed(c.leave)
			}
			b.ReportMetric(float64(joins)/float64(b.N*size), "ns/join")
			b.ReportMetric(float64(heartbeats)/float64(b.N*size), "ns/heartbeat")
			b.ReportMetric(float64(leaves)/float64(b.N*size), "ns/leave")
		})
	}
}

// BenchmarkManyTopics gives a retry topic a track for each of a group's topics, and reports the time for each.
func BenchmarkManyTopics(b *testing.B) {
	for _, topics := range []int{1000, 16_000} {
		b.Run(fmt.Sprint(topics), func(b *testing.B) {
			wanted := map[filter.Key]int{}
			for i := range topics {
				wanted[filter.Key{Topic: fmt.Sprint("t", i), Expression: filter.Everything}] = 1
			}
			for b.Loop() {
				new(group).addTracks(&topicTracks{topic: new(view.Topic), retries: true, tracks: map[filter.Key]*track{}}, wanted)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*topics), "ns/topic")
		})
	}
}
