package actors_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func (c *caller) consume(group string, broadcast bool) *caller {
	return c.tell(&messages.Heartbeat{Client: &messages.Client{Id: c.id}, Consumers: []*messages.Consumer{
		{Group: group, Broadcast: broadcast, Subscriptions: []*messages.Subscription{{Topic: topic, Expression: "*"}}},
	}})
}

// sendSpaced sends a message after each pause, and returns their store times.
func (r *testNode) sendSpaced(pauses ...time.Duration) (timesMS []int64) {
	for _, pause := range pauses {
		time.Sleep(pause)
		r.send("m")
		timesMS = append(timesMS, r.clock.Wall().UnixMilli())
	}
	return timesMS
}

func (r *testNode) readings(request *messages.GetProgress) (found []string) {
	r.Helper()
	for _, reading := range result[*messages.Progress](r.begin(request)).Readings {
		var lag int64
		for _, queue := range reading.Queues {
			lag += queue.Lag
		}
		if reading.Broadcast {
			require.Empty(r, reading.Queues)
			continue
		}
		found = append(found, fmt.Sprint(reading.Group, " ", reading.Topic, " ", lag))
	}
	return found
}

func (r *testNode) runtimeFigures() *messages.Runtime {
	r.Helper()
	return result[*messages.Runtime](r.begin(&messages.GetRuntime{}))
}

func TestProgressHasTheLagAndTheTimesAroundEveryOffset(t *testing.T) {
	run(t, func(r *testNode) {
		times := r.sendSpaced(0, time.Millisecond, 7*time.Second, 0, 0, time.Millisecond, time.Minute)
		around := append(append([]int64{0}, times...), 0)
		for offset := range int64(len(times)) + 3 {
			r.commit(offset)
			position := min(offset, int64(len(times)))
			progress := result[*messages.Progress](r.begin(&messages.GetProgress{Group: group, WithTimes: true}))
			require.Len(r, progress.Readings, 1)
			queue := progress.Readings[0].Queues[0]
			require.Equal(r, r.committed(), queue.GetCommitted())
			require.Equal(r, []int64{position, int64(len(times)) - position, around[position], around[position+1]},
				[]int64{queue.Position, queue.Lag, queue.PassedTimeMs, queue.WaitingTimeMs}, "offset %d", offset)
		}
	})
}

func TestProgressAndReadersCoverOffsetsAndMembers(t *testing.T) {
	run(t, func(r *testNode) {
		ordered := newTopic("ledger", 40)
		ordered.Topic.Ordered = true
		result[*messages.Done](r.begin(ordered))
		r.send("a", "b", "c")
		r.commit(1)
		result[*messages.Done](r.begin(&messages.CommitOffset{Group: "audit", Topic: "ledger", QueueId: 39}))
		r.newCaller("c1", nil).consume("fresh", false)
		r.newCaller("c2", nil).consume("radio", true)

		require.Equal(r, []string{"audit ledger 0", "billing orders 2", "fresh orders 3"}, r.readings(&messages.GetProgress{}))
		require.Equal(r, []string{"audit ledger 0"}, r.readings(&messages.GetProgress{OrderedOnly: true}))
		require.Equal(r, []string{"billing orders 2", "fresh orders 3"}, r.readings(&messages.GetProgress{Topics: []string{topic}}))
		require.Equal(r, []string{"unknown orders 3"}, r.readings(&messages.GetProgress{Group: "unknown", Topics: []string{topic, "missing"}}))
		require.Empty(r, r.readings(&messages.GetProgress{Group: "unknown"}))
		require.Equal(r, []string{"billing", "fresh", "radio"}, result[*messages.Readers](r.begin(&messages.GetReaders{Topic: topic})).Groups)
		r.begin(&messages.GetGroups{Name: new("unknown")}).refused(messages.Error_NO_GROUP) // asking creates nothing
	})
}

func TestTopicStateListsEveryQueue(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic(topic, 40)
		times := r.sendSpaced(time.Second, time.Second)
		state := result[*messages.TopicState](r.begin(&messages.GetTopicState{Topic: topic}))
		require.Equal(r, "broker-a", state.BrokerName)
		require.Len(r, state.Queues, 40)
		require.Equal(r, []int64{2, times[1], -1}, []int64{state.Queues[0].MaxOffset, state.Queues[0].LastTimeMs, state.Queues[39].LastTimeMs})
		r.begin(&messages.GetTopicState{Topic: "missing"}).refused(messages.Error_NO_TOPIC)
	})
}

func TestOffsetsAreClonedAndKept(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic("other", 1)
		r.send("a", "b", "c")
		r.commit(2)
		result[*messages.Done](r.begin(&messages.CommitOffset{Group: group, Topic: "other"}))
		r.newCaller("c1", nil).consume(group, false)
		for _, clone := range []*messages.CloneOffsets{{ToGroup: "all"}, {ToGroup: "one", Topic: "other"}, {ToGroup: "used", SubscribedOnly: true}} {
			clone.FromGroup = group
			result[*messages.Done](r.begin(clone))
		}
		r.begin(&messages.CloneOffsets{FromGroup: "unknown", ToGroup: "x"}).refused(messages.Error_NO_GROUP)
		r.begin(&messages.CloneOffsets{FromGroup: group, ToGroup: "a b"}).refused(messages.Error_BAD_REQUEST)
		r.restart()
		require.Equal(r, []string{"all orders 1", "all other 0", "billing orders 1", "billing other 0", "one other 0", "used orders 1"},
			r.readings(&messages.GetProgress{}))
	})
}

func TestTrafficLeavesEachSpanInTurn(t *testing.T) {
	run(t, func(r *testNode) {
		counts := func(request *messages.GetTraffic) [4]int64 {
			traffic := result[*messages.Traffic](r.begin(request))
			return [4]int64{traffic.TenSeconds.Messages, traffic.Minute.Messages, traffic.TenMinutes.Messages, traffic.SinceStart.Messages}
		}
		stored, pulled := &messages.GetTraffic{Topic: topic}, &messages.GetTraffic{Topic: topic, Group: group}
		time.Sleep(time.Minute)
		r.send("a", "b", "c")
		require.Equal(r, [4]int64{3, 3, 3, 3}, counts(stored))
		require.InDelta(r, 3.0/60, result[*messages.Traffic](r.begin(stored)).Minute.Rate, 0.01)
		time.Sleep(45 * time.Second)
		r.pull(1)
		require.Equal(r, [4]int64{0, 3, 3, 3}, counts(stored))
		time.Sleep(45 * time.Second)
		require.Equal(r, [4]int64{0, 0, 3, 3}, counts(stored))
		require.Equal(r, [4]int64{0, 2, 2, 2}, counts(pulled))
		time.Sleep(12 * time.Minute)
		r.send("d") // after a quiet spell
		time.Sleep(30 * time.Second)
		require.Equal(r, [4]int64{0, 1, 1, 4}, counts(stored))
		require.Equal(r, [4]int64{0, 0, 0, 2}, counts(pulled))

		r.begin(&messages.GetTraffic{Topic: "missing"}).refused(messages.Error_NO_TOPIC)
		r.begin(&messages.GetTraffic{Topic: topic, Group: "unknown"}).refused(messages.Error_NO_GROUP)
	})
}

func TestRuntimeFiguresFollowTheCalendarAndTheOldestMessage(t *testing.T) {
	run(t, func(r *testNode) {
		days := func(totals *messages.Runtime_Totals) [3]int64 {
			return [3]int64{totals.Yesterday, totals.Today, totals.Traffic.SinceStart.Messages}
		}
		require.Zero(r, r.runtimeFigures().FirstTimeMs)
		times := r.sendSpaced(time.Second, time.Second, time.Second)
		r.pull(2)
		figures := r.runtimeFigures()
		require.Equal(r, [2][3]int64{{0, 3, 3}, {0, 1, 1}}, [2][3]int64{days(figures.Stored), days(figures.Pulled)})
		require.Equal(r, times[0], figures.FirstTimeMs)
		require.Greater(r, figures.LogEnd, figures.LogStart)
		require.Greater(r, figures.DiskBytes, figures.DiskFreeBytes)
		require.EqualValues(r, 1, figures.Groups)
		require.Len(r, result[*messages.Topics](r.begin(&messages.GetTopics{})).Topics, int(figures.Topics))

		r.clock.jump(24 * time.Hour)
		time.Sleep(10 * time.Second)
		result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
		r.putTopic(topic, 1)
		times = r.sendSpaced(time.Second)
		figures = r.runtimeFigures()
		require.Equal(r, [3]int64{3, 1, 4}, days(figures.Stored))
		require.Equal(r, times[0], figures.FirstTimeMs)

		r.clock.jump(48 * time.Hour)
		time.Sleep(10 * time.Second)
		require.Equal(r, [3]int64{0, 0, 4}, days(r.runtimeFigures().Stored))
	})
}

func TestRequestsAreRelayedToTheMemberNamed(t *testing.T) {
	run(t, func(r *testNode) {
		r.begin(&messages.InspectConsumer{Group: group, ClientId: "reporter"}).refused(messages.Error_OFFLINE)
		report, handled := &messages.ConsumerReport{Stacks: "main"}, &messages.Handled{Outcome: messages.Handled_LATER}
		r.newCaller("reporter", report).consume(group, false)
		handler := r.newCaller("handler", handled).consume(group, false)

		require.True(r, proto.Equal(report, r.begin(&messages.InspectConsumer{Group: group, ClientId: "reporter"}).wait()))
		r.begin(&messages.InspectConsumer{Group: group, ClientId: "stranger"}).refused(messages.Error_OFFLINE)
		r.begin(&messages.InspectConsumer{Group: group}).refused(messages.Error_BAD_REQUEST)

		logOffset := result[*messages.Sent](r.begin(newSend("order 42"))).LogOffsets[0]
		require.True(r, proto.Equal(handled, r.begin(&messages.ConsumeDirectly{Group: group, ClientId: "handler", LogOffset: logOffset}).wait()))
		pushed := (<-handler.pushed).(*messages.HandleMessage)
		require.Equal(r, "broker-a", pushed.BrokerName)
		require.Equal(r, []string{"order 42"}, r.bodies(&messages.Pulled{Records: pushed.Record}))
		r.begin(&messages.ConsumeDirectly{Group: group, ClientId: "handler", LogOffset: logOffset + 1}).refused(messages.Error_NOT_FOUND)
	})
}

func TestMembersThatCannotReportTheirOffsetsSayWhy(t *testing.T) {
	run(t, func(r *testNode) {
		held := &messages.HeldOffsets{Queues: []*messages.HeldOffsets_Queue{{Offset: 5}}}
		r.newCaller("a", held).consume(group, false)
		r.newCaller("b", nil).consume(group, false)
		r.newCaller("c", &messages.Done{}).consume(group, false)
		sdk := r.newCaller("d", held)
		local := sdk.pid
		r.system.ProcessRegistry.RegisterAddressResolver(func(*actor.PID) (actor.Process, bool) { return r.system.ProcessRegistry.Get(local) })
		sdk.pid = actor.NewPID("link", local.Id)
		sdk.consume(group, false)

		asking := r.begin(&messages.GetMemberOffsets{Group: group, Topic: topic})
		require.Contains(r, r.begin(&messages.InspectConsumer{Group: group, ClientId: "d"}).refused(messages.Error_NOT_SUPPORTED), "SDK")
		time.Sleep(8 * time.Second)
		members := result[*messages.MemberOffsets](asking).Members
		require.Len(r, members, 4)
		require.True(r, proto.Equal(&messages.MemberOffsets_Member{ClientId: "a", Offsets: held}, members[0]), members[0])
		for i, code := range []messages.Error_Code{messages.Error_UNCERTAIN, messages.Error_INTERNAL, messages.Error_NOT_SUPPORTED} {
			require.NotNil(r, members[i+1].Error)
			require.Equal(r, code, members[i+1].Error.Code)
		}
	})
}

func TestToolsPastTheLimitAreRefusedAtOnce(t *testing.T) {
	run(t, func(r *testNode) {
		r.newCaller("silent", nil).consume(group, false)
		for range 1024 {
			r.begin(&messages.InspectConsumer{Group: group, ClientId: "silent"})
		}
		r.begin(&messages.GetRuntime{}).refused(messages.Error_UNAVAILABLE)
		time.Sleep(9 * time.Second)
		r.runtimeFigures()
	})
}
