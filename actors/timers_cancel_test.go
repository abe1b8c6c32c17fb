package actors_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func deliverAt(due time.Time) string {
	return fmt.Sprint(messages.PropertyDeliverMS, "=", due.UnixMilli())
}

// timerAt has its body for a unique id.
func timerAt(id string, due time.Time) *messages.Send {
	return markedSend(id, "UNIQ_KEY="+id, deliverAt(due))
}

func cancelOf(key string, due time.Time) *messages.Send {
	return markedSend("the order", "TIMER_DEL_UNIQKEY="+key, deliverAt(due))
}

func TestNeitherACancelledTimerNorItsOrderIsDelivered(t *testing.T) {
	run(t, func(r *testNode) {
		due, ms := r.clock.Wall().Add(time.Minute), time.Millisecond
		r.putTopic("other", 1)
		for _, send := range []*messages.Send{
			timerAt("bare", due), timerAt("bare", due), cancelOf("bare", due),
			timerAt("with topic", due), cancelOf(topic+"+with topic", due),
			cancelOf("order first", due), timerAt("order first", due),
			timerAt("earlier", due.Add(-999*ms)), cancelOf("earlier", due),
			timerAt("later", due.Add(999*ms)), cancelOf("later", due),
			timerAt("a second earlier", due.Add(-time.Second)), cancelOf("a second earlier", due),
			timerAt("a second later", due.Add(time.Second)), cancelOf("a second later", due),
			timerAt("untouched", due), cancelOf("nobody", due), cancelOf("other+untouched", due),
			sendOfFields(messages.Fields{Topic: "other", Body: []byte("x"), Properties: propertiesOf("TIMER_DEL_UNIQKEY=untouched", deliverAt(due))}),
			timerAt("at the last moment", due),
		} {
			r.begin(send).stored()
		}
		time.Sleep(time.Minute - ms)
		r.begin(cancelOf("at the last moment", due)).stored()
		r.holdsAfter(time.Minute, "a second earlier", "untouched", "a second later")
		require.Empty(r, r.storedIn("other"))
		require.Zero(r, r.timerList().Pending)
	})
}

func TestAnOrderThatCannotBeHonouredIsRefused(t *testing.T) {
	run(t, func(r *testNode) {
		now := r.clock.Wall()
		require.Contains(r, r.begin(cancelOf("a", now)).batchRefused(messages.Error_BAD_MESSAGE), "has passed")
		r.begin(cancelOf(strings.Repeat("k", 384), now.Add(time.Second))).stored()
		require.Contains(r, r.begin(cancelOf(strings.Repeat("k", 385), now.Add(time.Second))).batchRefused(messages.Error_BAD_MESSAGE), "the limit is 384")

		// As in RocketMQ, the property means nothing on a message that is no timer.
		r.begin(markedSend("plain", "TIMER_DEL_UNIQKEY=a")).stored()
		r.begin(markedSend("by level", "TIMER_DEL_UNIQKEY=a", "DELAY=1", "TIMER_OUT_MS=5")).stored()
		r.holdsAfter(time.Minute, "plain", "by level")
	})
}

func TestACancellationOutlastsRestartsAndRetention(t *testing.T) {
	for name, upset := range map[string]func(*testNode){
		"restart":       (*testNode).restart,
		"kill":          (*testNode).kill,
		"power loss":    (*testNode).losePower,
		"no checkpoint": func(r *testNode) { r.restartWithout("checkpoint", "timers") },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				due := r.clock.Wall().Add(10 * wholeDay)
				r.begin(timerAt("cancelled", due)).stored()
				r.begin(timerAt("kept", due)).stored()
				r.begin(cancelOf("cancelled", due)).stored()
				r.expireAll(expiry)
				upset(r)

				// Now the order has left the timers for the ledger, and its timer is not due yet.
				r.clock.jump(due.Sub(r.clock.Wall()) - time.Hour)
				time.Sleep(time.Hour - 900*time.Millisecond)
				require.EqualValues(r, 2, r.timerList().Pending)
				upset(r)
				r.holdsAfter(time.Minute, "kept")
			}, syncFlush)
		})
	}
}
