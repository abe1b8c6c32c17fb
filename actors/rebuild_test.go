package actors_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// keepFailing has an actor panic at a request, and then at each start until that counts as a run of failures.
func (r *testNode) keepFailing(name string) {
	r.Helper()
	synctest.Wait()
	var left atomic.Int32
	left.Store(5)
	actorkit.Trace(r.system, func(id string, _ any) {
		id, _, _ = strings.Cut(id, "$") // a queue's name ends in a serial number
		if id == name && left.Add(-1) >= 0 {
			panic("a broken invariant")
		}
	})
	defer actorkit.Trace(r.system, nil)
	request, target := &messages.GetQueue{Topic: topic}, actor.NewPID(r.system.Address(), name)
	if strings.Contains(name, "/queue/") {
		target = r.broker.PID
	}
	r.beginAt(target, request).refused(messages.Error_UNCERTAIN)
	time.Sleep(200 * time.Millisecond)
	require.LessOrEqual(r, left.Load(), int32(0))
}

func TestAGroupThatKeepsFailingSkipsNoMessage(t *testing.T) {
	run(t, func(r *testNode) {
		a := r.consumer("a", topic+"=A")
		r.sendTagged("A1")
		a.gets("A1")
		time.Sleep(time.Second)
		r.sendTagged("B1", "A2")
		b := r.consumer("b", topic+"=B") // too late for the log to have its filter
		r.keepFailing("broker/group/" + group)

		require.EqualValues(r, 1, r.committed())
		a.ask(&messages.GetMembers{Group: group}).refused(messages.Error_OFFLINE)
		b.ask(&messages.CommitOffset{Group: group, Topic: topic, Offset: 3}).refused(messages.Error_UNAVAILABLE)
		a.heartbeat()
		a.gets("A2")
		b.heartbeat()
		b.gets("B1")
	})
}

func TestARebuiltGroupTakesCommitsFromUnknownClientsOnlyAfterAMinute(t *testing.T) {
	run(t, func(r *testNode) {
		r.commit(0)
		r.keepFailing("broker/group/" + group)
		r.begin(&messages.CommitOffset{Group: group, Topic: topic, Offset: 1}).refused(messages.Error_UNAVAILABLE)
		time.Sleep(time.Minute)
		r.commit(1)
	})
}

func TestAGroupThatKeepsFailingFreesNoOrderedLeaseEarly(t *testing.T) {
	const untilASaveFails = 10 * time.Second
	t.Run("one that is in the log stays with its holder", func(t *testing.T) {
		run(t, func(r *testNode) {
			require.True(r, r.lock("a"))
			r.keepFailing("broker/group/" + group)
			require.False(r, r.lock("b"))
			require.True(r, r.lock("a"))
		})
	})
	t.Run("one that the log lacks runs out", func(t *testing.T) {
		run(t, func(r *testNode) {
			r.commit(0)
			resume := r.stallLog()
			require.False(r, r.lock("a"))
			time.Sleep(untilASaveFails)
			require.True(r, r.lock("a"))
			r.keepFailing("broker/group/" + group)
			resume()
			time.Sleep(59 * time.Second)
			require.False(r, r.lock("b"))
			time.Sleep(2 * time.Second)
			require.True(r, r.lock("b"))
		})
	})
	t.Run("one for a filter that the log lacks keeps out a client that has sent no heartbeat since", func(t *testing.T) {
		run(t, func(r *testNode) {
			a := r.consumer("a", topic+"=A")
			time.Sleep(time.Second)
			resume := r.stallLog()
			b := r.consumer("b", topic+"=B")
			require.False(r, a.ask(newLock("a")).granted())
			time.Sleep(untilASaveFails)
			require.True(r, a.ask(newLock("a")).granted())
			require.True(r, b.ask(newLock("b")).granted())
			result[*messages.Done](a.ask(&messages.UnlockQueues{Group: group, ClientId: "a", Queues: newLock("a").Queues}))
			r.keepFailing("broker/group/" + group)
			resume()
			require.False(r, r.lock("c"))
		})
	})
}

func TestOtherActorsThatKeepFailingGoOnFromTheirSources(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("one")
		r.commit(1)
		producer := r.newCaller("p", &messages.Done{}).produce("shop")
		held := r.begin(newPull(1, time.Minute))
		for _, name := range []string{"", "/admin", "/producers", "/subscribers", "/queue/" + topic + "/0"} {
			r.keepFailing("broker" + name)
		}
		held.refused(messages.Error_UNAVAILABLE)
		r.begin(&messages.GetProducers{Group: "shop"}).refused(messages.Error_OFFLINE)
		producer.produce("shop")
		require.Len(r, r.producersOf("shop"), 1)
		r.send("two")
		require.Equal(r, []string{"one", "two"}, r.all())
		require.EqualValues(r, 1, r.committed())
		require.EqualValues(r, 1, result[*messages.Traffic](r.begin(&messages.GetTraffic{Topic: topic})).SinceStart.Messages)
	})
}
