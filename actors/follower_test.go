package actors_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func lockFor(client string) *messages.LockQueues {
	return &messages.LockQueues{Group: group, ClientId: client, Queues: []*messages.QueueName{{Topic: topic}}}
}

func (h *host) grants(request *messages.LockQueues) bool {
	h.Helper()
	return len(result[*messages.Locked](h.begin(request)).Queues) > 0
}

func resetTo(offset int64) *messages.ResetOffsets {
	return &messages.ResetOffsets{Group: group, Topic: topic, QueueId: new(int32(0)), Offset: &offset}
}

func TestOffsetsCommittedOnASlaveReachTheMasterWhenItReturns(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		_, master, slave := f.pair()
		master.send("a", "b", "c")
		master.commit(1)
		awaitStable()
		require.EqualValues(f, 1, slave.committed())
		require.NoError(f, master.stopNode())
		require.Equal(f, []string{"a", "b", "c"}, slave.all())
		slave.commit(2)
		awaitStable()
		require.EqualValues(f, 2, slave.committed())
		master.startBroker()
		awaitStable()
		require.EqualValues(f, 2, master.committed())

		slave.commit(1)
		awaitStable()
		require.EqualValues(f, 2, master.committed(), "only offsets that are ahead are taken")
		require.EqualValues(f, 2, slave.committed())
		slave.commit(3)
		require.NoError(f, slave.stopNode())
		require.EqualValues(f, 3, master.committed(), "a slave forwards as it stops")
	})
}

func TestASlaveStopsWithoutItsMasterAndAPromotedOneSavesItsOffsets(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		_, master, slave := f.pair()
		master.send("a", "b", "c")
		awaitStable()
		require.NoError(f, master.stopNode())
		slave.commit(1)
		began := time.Now()
		require.NoError(f, slave.stopNode())
		require.Less(f, time.Since(began), time.Second)
		slave.startBroker().commit(2)
		synctest.Wait() // for the replica, which takes the store after the broker actor
		result[*messages.Done](slave.begin(&messages.Promote{}))
		awaitStable()
		require.NoError(f, slave.stopNode())
		require.EqualValues(f, 2, slave.startBroker().committed())
	})
}

func TestASlavesOffsetDoesNotUndoAReset(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		_, master, slave := f.pair()
		master.send("a", "b", "c")
		master.commit(1)
		awaitStable()
		slave.cutOff.Store(true)
		slave.commit(3)
		result[*messages.Moved](master.begin(resetTo(0)))
		awaitStable()
		slave.cutOff.Store(false)
		awaitStable()
		require.Zero(f, master.committed())
		require.Zero(f, slave.committed())

		result[*messages.Done](master.begin(&messages.DeleteGroup{Name: group, WithOffsets: true}))
		awaitStable()
		require.Empty(f, result[*messages.GroupState](slave.begin(&messages.GetGroupState{Group: group})).Offsets)
	})
}

func TestASlaveCorrectsNoOffsetAndChangesNothing(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		noQueueIsYoung(f.testNode)
		_, master, slave := f.pair()
		master.send(strings.Repeat("x", 1<<20))
		awaitStable()
		master.begin(&messages.GetOffset{Group: group, Topic: topic}).refused(messages.Error_NOT_FOUND)
		slave.begin(&messages.GetOffset{Group: group, Topic: topic}).refused(messages.Error_NOT_FOUND)
		slave.begin(&messages.GetOffset{Group: group, Topic: topic, CommittedOnly: true}).refused(messages.Error_UNAVAILABLE)

		pulled := slave.pull(2)
		require.Equal(f, messages.Pulled_OFFSET_OVERFLOW_ONE, pulled.Status)
		require.EqualValues(f, 2, pulled.NextOffset)
		ahead := slave.begin(newPull(2, time.Minute))
		master.send("b")
		awaitStable()
		require.False(f, ahead.answered())
		master.send("c")
		require.Equal(f, []string{"c"}, f.bodies(result[*messages.Pulled](ahead)))

		for _, request := range []proto.Message{resetTo(0), newTopic("new", 1), &messages.DeleteTopic{Name: topic}, lockFor("a"),
			&messages.PutGroup{Group: messages.DefaultGroup("new")}, &messages.DeleteGroup{Name: group}, &messages.DeleteGroup{Name: "new"}} {
			require.Contains(f, slave.begin(request).refused(messages.Error_UNAVAILABLE), "it is a slave")
		}
		unordered := lockFor("a")
		unordered.Handover = true
		require.True(f, slave.grants(unordered))
		heartbeat := slave.begin(&messages.Heartbeat{Client: &messages.Client{Id: "a"}, Consumers: []*messages.Consumer{{Group: "new"}}})
		result[*messages.MembersChanged](heartbeat)
		result[*messages.Done](heartbeat)
		require.Equal(f, []string{"a"}, result[*messages.Members](slave.begin(&messages.GetMembers{Group: "new"})).ClientIds)
	})
}

func TestADeletedGroupKeepsItsActorOnlyForItsOffsets(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		_, master, slave := f.pair()
		for _, withOffsets := range []bool{true, false} {
			master.commit(1)
			awaitStable()
			result[*messages.Done](master.begin(&messages.DeleteGroup{Name: group, WithOffsets: withOffsets}))
			time.Sleep(4 * time.Minute)
			for _, h := range []*host{master, slave} {
				_, running := h.system.ProcessRegistry.GetLocal("broker/group/" + group)
				require.Equal(f, !withOffsets, running)
			}
		}
		require.EqualValues(f, 1, slave.committed())
	})
}

func TestSlowReadersAreSentToTheSlaveAndComeBack(t *testing.T) {
	for _, slaveReads := range []bool{false, true} {
		runCluster(t, func(f *testCluster) {
			f.settings.SlaveReads = slaveReads
			_, master, slave := f.pair()
			large := strings.Repeat("x", 300<<10) // a pull takes one, and memory holds less than two
			master.send(large, large, large)
			awaitStable()
			for _, h := range []*host{master, slave} {
				require.Equal(f, slaveReads, h.pull(0).SuggestedBrokerId == 1)
				require.Zero(f, h.pull(1).SuggestedBrokerId)
				require.Zero(f, h.pull(3).SuggestedBrokerId)
			}
		})
	}
}

func TestOffsetsAndLocksPassToTheNextLeaderAndNotBack(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names, members := f.voters()
		first := names.leaderOf(members)
		first.send("a", "b", "c")
		first.commit(1)
		require.True(f, first.grants(lockFor("a")))
		for range 10 { // renewals are not in the log
			awaitStable()
			require.True(f, first.grants(lockFor("a")))
		}
		follower := members[(slices.Index(members, first)+1)%3]
		follower.begin(lockFor("a")).refused(messages.Error_UNAVAILABLE)

		first.cutOff.Store(true)
		first.commit(3)
		result[*messages.Done](first.begin(&messages.UnlockQueues{Group: group, ClientId: "a", Queues: lockFor("a").Queues}))
		first.begin(lockFor("b")).refused(messages.Error_UNAVAILABLE)
		awaitStable()
		second := names.leaderOf(members)
		require.EqualValues(f, 1, second.committed())
		require.False(f, second.grants(lockFor("b")))
		require.True(f, second.grants(lockFor("a")))
		second.commit(2)

		first.cutOff.Store(false)
		awaitStable()
		require.Len(f, names.listed(topic), 3)
		result[*messages.Done](second.begin(&messages.TransferLeader{Name: first.settings.Member}))
		awaitStable()
		require.Equal(f, first.address, names.listed(topic)[0])
		require.False(f, first.grants(lockFor("b")))
		require.True(f, first.grants(lockFor("a")))
		for _, member := range members {
			require.EqualValues(f, 2, member.committed())
		}
	})
}
