package actors_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func newLock(client string) *messages.LockQueues {
	return &messages.LockQueues{Group: group, ClientId: client, Queues: []*messages.QueueName{{Topic: topic}}}
}

func (c *call) granted() bool {
	c.r.Helper()
	return len(result[*messages.Locked](c).Queues) > 0
}

func (r *testNode) lock(client string) bool {
	r.Helper()
	return r.begin(newLock(client)).granted()
}

// joinAs makes a client a member of the group. Its notices come as further answers to the call.
func (r *testNode) joinAs(client string) *call {
	r.Helper()
	member := r.begin(&messages.Heartbeat{Client: &messages.Client{Id: client}, Consumers: []*messages.Consumer{{Group: group}}})
	result[*messages.MembersChanged](member)
	result[*messages.Done](member)
	return member
}

// stallLog holds up every write to the log until resume is called.
func (r *testNode) stallLog() (resume func()) {
	synctest.Wait()
	gate := make(chan struct{})
	r.onLog(memfs.Write, func() error {
		<-gate
		return nil
	})
	return func() { close(gate) }
}

// crashGroup makes the group's actor panic, with a message that only the broker may send, and waits for its restart.
func (r *testNode) crashGroup() {
	r.Helper()
	synctest.Wait()
	r.beginAt(actor.NewPID(r.system.Address(), "broker/group/"+group), &local.Join{}).refused(messages.Error_UNCERTAIN)
	time.Sleep(50 * time.Millisecond)
}

func TestAnOrderedLeaseSurvivesAKillAndGetsItsFullLengthAgain(t *testing.T) {
	run(t, func(r *testNode) {
		require.True(r, r.lock("a"))
		r.kill()
		require.False(r, r.lock("b"))
		time.Sleep(50 * time.Second)
		r.restart()
		r.clock.jump(time.Hour)
		time.Sleep(59 * time.Second)
		require.False(r, r.lock("b"))
		time.Sleep(time.Second)
		require.True(r, r.lock("b"))
		r.kill()
		require.False(r, r.lock("a"))
		require.True(r, r.lock("b"))
	})
}

func TestOnlyALiveOrderedLeaseComesBack(t *testing.T) {
	for name, before := range map[string]func(*testNode){
		"unlocked": func(r *testNode) {
			require.True(r, r.lock("a"))
			result[*messages.Done](r.begin(&messages.UnlockQueues{Group: group, ClientId: "a", Queues: newLock("a").Queues}))
		},
		"lapsed": func(r *testNode) {
			require.True(r, r.lock("a"))
			time.Sleep(time.Minute)
		},
		"hand-over": func(r *testNode) {
			lock := newLock("a")
			lock.Handover = true
			require.True(r, r.begin(lock).granted())
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				before(r)
				synctest.Wait()
				r.kill()
				require.True(r, r.lock("b"))
			})
		})
	}
}

func TestOnlyANewLockWaitsForAStalledLog(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic("other", 1)
		require.True(r, r.lock("a"))
		member := r.joinAs("a")
		resume := r.stallLog()
		require.True(r, r.begin(newLock("a")).answered())
		both := newLock("a")
		both.Queues = append(both.Queues, &messages.QueueName{Topic: "other"})
		asked := r.begin(both)
		time.Sleep(299 * time.Millisecond)
		early := asked.answered()
		time.Sleep(time.Millisecond)
		inTime := asked.answered()
		resume()
		require.False(r, early)
		require.True(r, inTime)
		renewed := result[*messages.Locked](asked).Queues
		require.Len(r, renewed, 1)
		require.Equal(r, topic, renewed[0].Topic)
		result[*messages.MembersChanged](member)
		require.Len(r, result[*messages.Locked](r.begin(both)).Queues, 2)
	})
}

func TestALeaseGrantedWhileReadOnlyIsSavedLater(t *testing.T) {
	run(t, func(r *testNode) {
		member := r.joinAs("a")
		r.onLog(memfs.Write, failing)
		require.False(r, r.lock("a"))
		result[*messages.MembersChanged](member)
		require.True(r, r.lock("a"))
		time.Sleep(15 * time.Second)
		r.disk.SetHook(nil)
		time.Sleep(5 * time.Second)
		r.kill()
		require.False(r, r.lock("b"))
	})
}

func TestAnOrderedConsumerThatMetALockIsToldWhenThatEnds(t *testing.T) {
	run(t, func(r *testNode) {
		require.True(r, r.lock("a"))
		waiting := r.joinAs("b")
		require.False(r, r.lock("b"))
		result[*messages.Done](r.begin(&messages.UnlockQueues{Group: group, ClientId: "a", Queues: newLock("a").Queues}))
		result[*messages.MembersChanged](waiting)
		require.True(r, r.lock("b"))
	})
}

func TestALockNeedsAClientID(t *testing.T) {
	run(t, func(r *testNode) {
		for _, id := range []string{"", "\xff", string(make([]byte, 1025))} {
			r.begin(newLock(id)).refused(messages.Error_BAD_REQUEST)
		}
	})
}

func TestAGroupThatRestartsAnswersWhatItHadInHand(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b")
		r.commit(2)
		resume := r.stallLog()
		lock, reset := r.begin(newLock("a")), r.begin(&messages.ResetOffsets{Group: group, Topic: topic})
		r.crashGroup()
		early := lock.answered() || reset.answered()
		resume()
		require.False(r, early)
		require.True(r, lock.granted())
		require.Equal(r, [][2]int64{{2, 0}}, reset.moved())

		resume = r.stallLog()
		deletion := r.begin(&messages.DeleteGroup{Name: group, WithOffsets: true})
		r.crashGroup()
		resume()
		result[*messages.Done](deletion)
		time.Sleep(time.Minute)
		require.False(r, lock.answered() || reset.answered() || deletion.answered(), "a second answer")
		r.kill()
		r.begin(&messages.GetOffset{Group: group, Topic: topic, CommittedOnly: true}).refused(messages.Error_NOT_FOUND)
	})
}
