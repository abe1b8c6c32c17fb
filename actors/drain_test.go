package actors_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// routePoll is how often RocketMQ's clients read their routes.
const routePoll = 30 * time.Second

func oneWaySend(body string) *messages.Send {
	send := newSend(body)
	send.OneWay = true
	return send
}

func (r *testNode) setPermission(perm int32) {
	r.Helper()
	put := newTopic(topic, 1)
	put.Topic.Perm = perm
	result[*messages.Done](r.begin(put))
}

func (r *testNode) routedPermission() int32 {
	r.Helper()
	return result[*messages.Route](r.beginAt(r.registry, &messages.GetRoute{Topic: topic})).Queues[0].Perm
}

func TestAClosedBrokerTakesSendsUntilClientsHaveReadItsRoute(t *testing.T) {
	run(t, func(r *testNode) {
		update := r.updatable()
		logOffset := r.failedTimes(0)
		time.Sleep(time.Hour)
		update(func(s *brokerconfig.Settings) { s.Permission = messages.PermRead })
		require.EqualValues(r, messages.PermRead, r.routedPermission())
		r.send("at once")
		time.Sleep(routePoll + time.Second)
		r.send("after a poll")

		update(func(s *brokerconfig.Settings) { s.TimerMaxDelay = time.Hour }) // which does not begin the time again
		time.Sleep(view.RouteGrace - routePoll)
		r.begin(newSend("late")).refused(messages.Error_NO_PERMISSION)
		r.begin(oneWaySend("late")).refused(messages.Error_NO_PERMISSION)
		require.Equal(r, []string{"a", "at once", "after a poll"}, r.all())

		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: logOffset}))
		time.Sleep(10 * time.Second)
		require.Len(r, r.storedIn(retryTopic), 1)
	})
}

func TestAClosedTopicTakesSendsUntilClientsHaveReadItsRoute(t *testing.T) {
	run(t, func(r *testNode) {
		time.Sleep(time.Hour)
		for range 2 {
			r.setPermission(messages.PermRead | messages.PermWrite)
			r.setPermission(messages.PermRead)
			require.EqualValues(r, messages.PermRead, r.routedPermission())
			r.send("at once")
			time.Sleep(routePoll + time.Second)
			r.send("after a poll")
			time.Sleep(view.RouteGrace - routePoll)
			r.begin(newSend("late")).batchRefused(messages.Error_NO_PERMISSION)
		}
		require.Len(r, r.all(), 4)
	})
}

func TestAfterAStartOnlyOneWaySendsAreTakenOnAnOldRoute(t *testing.T) {
	run(t, func(r *testNode) {
		r.setPermission(messages.PermRead)
		r.settings.Permission = messages.PermRead
		r.restart()
		r.begin(newSend("can go elsewhere")).refused(messages.Error_NO_PERMISSION)
		r.begin(oneWaySend("would be lost")).stored()
		time.Sleep(view.RouteGrace)
		r.begin(oneWaySend("late")).refused(messages.Error_NO_PERMISSION)
		require.Equal(r, []string{"would be lost"}, r.all())
	})
}

func TestWhatIsMeantForAQueueThatIsGivenUpGoesToOneThatIsRead(t *testing.T) {
	run(t, func(r *testNode) {
		toLast := func(body string, pairs ...string) *call {
			return r.begin(sendOfFields(messages.Fields{Topic: topic, QueueID: 3, Body: []byte(body), Properties: propertiesOf(pairs...)}))
		}
		r.putTopic(topic, 4)
		toLast("timer", delayOf(time.Hour)).stored()
		half := result[*messages.Sent](toLast("half", "TRAN_MSG=true", "PGROUP=shop"))
		r.putTopic(topic, 1)

		require.Equal(r, []int32{0}, result[*messages.Sent](toLast("on the old route")).QueueIds)
		time.Sleep(view.RouteGrace)
		toLast("late").batchRefused(messages.Error_BAD_REQUEST)
		result[*messages.Done](r.begin(&messages.EndTransaction{ProducerGroup: "shop", Handle: half.LogOffsets[0], Stamp: half.QueueOffsets[0], Outcome: commitIt}))
		r.holdsAfter(time.Hour, "on the old route", "half", "timer")
	})
}
