package actors_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestAKillLosesNothingAndSendsNoConsumerBack(t *testing.T) {
	run(t, func(r *testNode) {
		r.commit(0)
		time.Sleep(time.Second)
		r.send("a")
		r.kill()
		r.send("b", "c")
		require.Equal(r, []string{"c"}, r.bodies(r.pull(2)))
		require.Equal(r, []string{"a", "b", "c"}, r.all())
	})
}

func TestAStopSavesTheLastCommit(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.commit(1)
		require.NoError(r, r.stop())
		r.losePower()
		require.EqualValues(r, 1, r.committed())
	})
}

func TestAPullIsHeldForItsTimeWithinTheLimit(t *testing.T) {
	for holdMS, want := range map[int64]time.Duration{0: 0, 15_000: 15 * time.Second, 1 << 62: time.Minute, -1: 0, -1e13: 0} {
		run(t, func(r *testNode) {
			pull := newPull(0, 0)
			pull.HoldMs = holdMS
			held := r.begin(pull)
			if want > 0 {
				time.Sleep(want - time.Millisecond)
				require.False(r, held.answered())
			}
			require.Equal(r, messages.Pulled_NO_MESSAGE_IN_QUEUE, result[*messages.Pulled](held).Status)
		})
	}
}

func TestADeletedTopicTakesItsRouteOffsetsAndHeldPulls(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.commit(1)
		held := r.begin(newPull(1, time.Minute))
		result[*messages.Route](r.beginAt(r.registry, &messages.GetRoute{Topic: topic}))
		result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
		held.refused(messages.Error_NO_TOPIC)
		r.beginAt(r.registry, &messages.GetRoute{Topic: topic}).refused(messages.Error_NO_TOPIC)
		r.putTopic(topic, 1)
		r.restart()
		require.Empty(r, r.all())
		r.begin(&messages.GetOffset{Group: group, Topic: topic, CommittedOnly: true}).refused(messages.Error_NOT_FOUND)
	})
}

func TestASilentMemberLeavesItsGroup(t *testing.T) {
	run(t, func(r *testNode) {
		r.begin(&messages.Heartbeat{Client: &messages.Client{Id: "one"}, Consumers: []*messages.Consumer{{Group: group}}})
		time.Sleep(110 * time.Second)
		require.Equal(r, []string{"one"}, result[*messages.Members](r.begin(&messages.GetMembers{Group: group})).ClientIds)
		time.Sleep(30 * time.Second)
		r.begin(&messages.GetMembers{Group: group}).refused(messages.Error_OFFLINE)
	})
}

func TestASilentBrokerLeavesTheRoutes(t *testing.T) {
	run(t, func(r *testNode) {
		brokers := func() []*messages.BrokerGroup {
			return result[*messages.Cluster](r.beginAt(r.registry, &messages.GetCluster{})).Brokers
		}
		result[*messages.Registered](r.beginAt(r.registry, &messages.Register{Scope: messages.Register_ALL, LeaseMs: 5000,
			Node: &messages.BrokerNode{Name: "silent", Address: "127.0.0.1:1"}}))
		time.Sleep(4 * time.Second)
		require.Len(r, brokers(), 2)
		time.Sleep(time.Minute)
		require.Len(r, brokers(), 1)
		require.NoError(r, r.broker.Leave(r.Context()))
		time.Sleep(5 * time.Second)
		require.Empty(r, brokers())
	})
}
