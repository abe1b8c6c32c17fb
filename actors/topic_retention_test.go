package actors_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestATopicsOwnRetentionHidesItsOldMessages(t *testing.T) {
	run(t, func(r *testNode) {
		retain := func(retention string) *call {
			request := newTopic(topic, 1)
			request.Topic.Attributes = map[string]string{messages.RetentionAttribute: retention}
			return r.begin(request)
		}
		require.Contains(r, retain("soon").refused(messages.Error_BAD_REQUEST), "90m")
		result[*messages.Done](retain("1h"))
		old := result[*messages.Sent](r.begin(newSend("old")))
		time.Sleep(time.Second) // for a new broker to save its clock
		r.clock.jump(40 * time.Minute)
		r.send("new")
		require.Equal(r, []string{"old", "new"}, r.all())

		r.clock.jump(40 * time.Minute)
		for range 2 {
			require.Equal(r, messages.Pulled_OFFSET_TOO_SMALL, r.pull(0).Status)
			require.Equal(r, []string{"new"}, r.all())
			r.begin(&messages.GetMessage{LogOffset: old.LogOffsets[0]}).refused(messages.Error_NOT_FOUND)
			r.kill()
		}
		r.clock.jump(40 * time.Minute)
		require.Empty(r, r.all())
		require.EqualValues(r, 2, r.begin(newSend("next")).stored())
		require.Equal(r, []string{"next"}, r.all())
	})
}
