package actors_test

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// moved lists each queue's offsets before and after a reset.
func (c *call) moved() (moves [][2]int64) {
	c.r.Helper()
	for _, queue := range result[*messages.Moved](c).Queues {
		moves = append(moves, [2]int64{queue.From, queue.To})
	}
	return moves
}

func (r *testNode) resetTo(offset int64) {
	r.Helper()
	r.begin(&messages.ResetOffsets{Group: group, Topic: topic, QueueId: new(int32(0)), Offset: &offset}).moved()
}

// groupClient makes all its requests from one session, as a connection does.
type groupClient struct {
	*call
	pid *actor.PID
}

func (r *testNode) newGroupClient() groupClient {
	c := &call{r, make(chan proto.Message, 64)}
	pid, _ := r.system.ProcessRegistry.Add(listener{c}, "client"+r.system.ProcessRegistry.NextId())
	return groupClient{c, pid}
}

// listener passes over the broker's notices.
type listener struct{ *call }

func (l listener) SendUserMessage(pid *actor.PID, envelope any) {
	if _, notice := actor.UnwrapEnvelopeMessage(envelope).(*messages.MembersChanged); !notice {
		l.call.SendUserMessage(pid, envelope)
	}
}

func (r *testNode) joinGroup(id string, broadcast bool, subscriptions ...*messages.Subscription) groupClient {
	c := r.newGroupClient()
	if subscriptions == nil {
		subscriptions = []*messages.Subscription{{Topic: topic}}
	}
	result[*messages.Done](c.ask(&messages.Heartbeat{Client: &messages.Client{Id: id},
		Consumers: []*messages.Consumer{{Group: group, Broadcast: broadcast, Subscriptions: subscriptions}}}))
	return c
}

func (c groupClient) ask(request proto.Message) *call {
	c.r.system.Root.RequestWithCustomSender(c.r.broker.PID, request, c.pid)
	return c.call
}

func (c groupClient) commit(offset int64) {
	result[*messages.Done](c.ask(&messages.CommitOffset{Group: group, Topic: topic, Offset: offset}))
}

func (c groupClient) locate() int64 {
	return result[*messages.Offset](c.ask(&messages.GetOffset{Group: group, Topic: topic})).Offset
}

// pull commits its offset too, as a push consumer does that has handled all before it.
func (c groupClient) pull(offset int64) *messages.Pulled {
	pull := newPull(offset, 0)
	pull.CommitOffset = &offset
	return result[*messages.Pulled](c.ask(pull))
}

func (c groupClient) isSent(from, to int64) {
	c.r.Helper()
	pulled := c.pull(from)
	require.Equal(c.r, messages.Pulled_OFFSET_RESET, pulled.Status)
	require.Equal(c.r, to, pulled.NextOffset)
	require.Equal(c.r, c.r.queue().MaxOffset, pulled.MaxOffset)
}

func (c groupClient) reads(from int64, bodies ...string) {
	c.r.Helper()
	pulled := c.pull(from)
	require.NotEqual(c.r, messages.Pulled_OFFSET_RESET, pulled.Status)
	require.Equal(c.r, bodies, c.r.bodies(pulled))
}

func TestAnOfflineResetIsInTheLogWhenItIsAnswered(t *testing.T) {
	const second = 946684800_000 + 5000 // the node's clock, between "a" and "b"
	for name, c := range map[string]struct {
		reset     *messages.ResetOffsets
		moved     [][2]int64
		committed int64
	}{
		"by time":         {&messages.ResetOffsets{TimeMs: second}, [][2]int64{{2, 1}, {-1, 0}}, 1},
		"to the start":    {&messages.ResetOffsets{}, [][2]int64{{2, 0}, {-1, 0}}, 0},
		"to the end":      {&messages.ResetOffsets{TimeMs: -1}, [][2]int64{{2, 3}, {-1, 0}}, 3},
		"to the future":   {&messages.ResetOffsets{TimeMs: 1 << 62}, [][2]int64{{2, 3}, {-1, 0}}, 3},
		"to an offset":    {&messages.ResetOffsets{QueueId: new(int32(0)), Offset: new(int64(3))}, [][2]int64{{2, 3}}, 3},
		"another queue":   {&messages.ResetOffsets{QueueId: new(int32(1))}, [][2]int64{{-1, 0}}, 2},
		"only back":       {&messages.ResetOffsets{TimeMs: second, OnlyBack: true}, [][2]int64{{2, 1}, {-1, 0}}, 1},
		"but not forward": {&messages.ResetOffsets{TimeMs: -1, OnlyBack: true}, [][2]int64{{2, 2}, {-1, 0}}, 2},
		"dry run":         {&messages.ResetOffsets{DryRun: true}, [][2]int64{{2, 0}, {-1, 0}}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				r.putTopic(topic, 2)
				r.send("a")
				r.commit(2)
				time.Sleep(10 * time.Second)
				r.send("b", "c")
				c.reset.Group, c.reset.Topic = group, topic
				require.Equal(r, c.moved, r.begin(c.reset).moved())
				r.kill()
				require.Equal(r, c.committed, r.committed())
			})
		})
	}
}

func TestABadResetMovesNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.commit(1)
		r.begin(&messages.ResetOffsets{Group: "nobody", Topic: topic}).refused(messages.Error_NO_GROUP)
		r.begin(&messages.ResetOffsets{Group: group, Topic: "nothing"}).refused(messages.Error_NO_TOPIC)
		for _, reset := range []*messages.ResetOffsets{{QueueId: new(int32(1))}, {QueueId: new(int32(-1))}, {Offset: new(int64(0))}, {TimeMs: -2},
			{QueueId: new(int32(0)), Offset: new(int64(2))}, {QueueId: new(int32(0)), Offset: new(int64(-1))}} {
			reset.Group, reset.Topic = group, topic
			r.begin(reset).refused(messages.Error_BAD_REQUEST)
		}
		require.EqualValues(r, 1, r.committed())
	})
}

func TestAResetOnAReadOnlyBrokerSaysSoAndIsSavedLater(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.commit(1)
		time.Sleep(time.Second)
		r.onLog(memfs.Write, failing)
		require.Contains(r, r.begin(&messages.ResetOffsets{Group: group, Topic: topic}).refused(messages.Error_UNCERTAIN), "not in the log yet")
		r.disk.SetHook(nil)
		time.Sleep(5 * time.Second)
		r.kill()
		require.Zero(r, r.committed())
	})
}

func TestAResetSticksThroughAConsumersStaleCommits(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b", "c")
		c := r.joinGroup("one", false)
		c.commit(3)
		held := c.ask(newPull(3, time.Minute))
		require.False(r, held.answered())
		r.resetTo(1)
		require.True(r, held.answered())
		require.Empty(r, result[*messages.Pulled](held).Records)
		c.isSent(3, 1)
		// Java 4.9 and Go commit the old offset for 10 s, then the new one, and start again at their next rebalance.
		for range 2 {
			time.Sleep(5 * time.Second)
			c.commit(3)
		}
		require.EqualValues(r, 1, r.committed())
		c.commit(1)
		time.Sleep(20 * time.Second)
		c.reads(c.locate(), "b", "c")
		c.commit(2)
		require.EqualValues(r, 2, r.committed())
		time.Sleep(40 * time.Second)
		c.commit(0)
		require.Zero(r, r.committed(), "the reset is over")
	})
}

func TestASkipDropsWhatAConsumerHadInHand(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b", "c")
		c := r.joinGroup("one", false)
		c.reads(0, "a", "b", "c")
		r.resetTo(3)
		c.isSent(3, 3)
		c.reads(3)
		c.commit(1)
		require.EqualValues(r, 3, r.committed())
	})
}

func TestAQueuesEarlierReaderCannotUndoAReset(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b", "c")
		earlier := r.joinGroup("one", false)
		r.resetTo(0)
		later := r.joinGroup("two", false)
		later.reads(later.locate(), "a", "b", "c")
		later.commit(1)
		earlier.commit(3)
		earlier.isSent(3, 1)
		require.EqualValues(r, 1, r.committed())
	})
}

func TestAResetWaitsForASlowConsumerAcrossConnectionsAndRestarts(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b")
		r.joinGroup("one", false)
		r.resetTo(0)
		r.crashGroup()
		for range 30 {
			time.Sleep(time.Minute)
			r.joinGroup("one", false).commit(1)
		}
		r.joinGroup("one", false).isSent(2, 0) // as if this answer were lost
		c := r.newGroupClient()
		c.ask(&messages.Pull{Group: group, Topic: topic, Offset: 2}).refused(messages.Error_NO_SUBSCRIPTION)
		c = r.joinGroup("one", false)
		c.isSent(2, 0)
		c.reads(0, "a", "b")
	})
}

func TestAReaderThatKeepsItsOwnOffsetsIsLetBe(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b")
		c := r.joinGroup("one", false)
		r.resetTo(0)
		for range 3 {
			c.isSent(1, 0)
		}
		c.reads(1, "b")
	})
}

func TestEachBroadcastingClientFollowsAReset(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b")
		one, two := r.joinGroup("one", true), r.joinGroup("two", true)
		r.joinGroup("sdk", true)
		loop := r.newGroupClient() // the SDK pulls from another session than its heartbeat's
		r.resetTo(1)
		r.joinGroup("newcomer", true).reads(2)
		one.isSent(2, 1)
		one.reads(1, "b")
		time.Sleep(time.Minute)
		two.isSent(2, 1)
		two.reads(2, "b") // Java comes back with the offset in its file
		two.reads(2)
		loop.isSent(2, 1)
		loop.reads(1, "b")
		r.newGroupClient().reads(2)
	})
}

func TestAGroupsStateListsMembersOffsetsAndConflicts(t *testing.T) {
	run(t, func(r *testNode) {
		r.joinGroup("two", true)
		one := r.joinGroup("one", false)
		one.commit(7)
		state := result[*messages.GroupState](r.begin(&messages.GetGroupState{Group: group}))
		require.Len(r, state.Members, 2)
		require.Equal(r, []string{"one", one.pid.Id}, []string{state.Members[0].Client.Id, state.Members[0].SessionId})
		require.True(r, state.Members[1].Consumer.Broadcast)
		require.Equal(r, []*messages.GroupState_Position{{Topic: topic, Offset: 7}}, state.Offsets)
		require.Len(r, state.Conflicts, 1)
	})
}
