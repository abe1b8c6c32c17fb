package actors_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// crowdReplies leaves memory only for small answers, until it is freed.
func (r *testNode) crowdReplies() (free func()) {
	replies := r.node.Budget.Replies
	replies.Add(replies.MostBytes())
	return func() { replies.Return(replies.MostBytes()) }
}

func TestAPullThatFindsNoMemoryWaitsAndSkipsNothing(t *testing.T) {
	run(t, func(r *testNode) {
		large := strings.Repeat("x", 1<<20)
		r.send("small", large, "after")
		free := r.crowdReplies()
		first := r.pull(0)
		assert.Equal(r, []string{"small"}, r.bodies(first))
		assert.Contains(r, r.begin(newPull(1, 0)).refused(messages.Error_UNAVAILABLE), "memory for unread replies is full")
		again := result[*messages.Pulled](r.begin(newPull(1, time.Minute)))
		assert.Equal(r, messages.Pulled_NO_MATCHED_MESSAGE, again.Status)
		assert.EqualValues(r, 1, again.NextOffset)

		waiting := r.begin(newPull(1, time.Minute))
		synctest.Wait()
		free()
		last := result[*messages.Pulled](waiting)
		assert.True(r, r.bodies(last)[0] == large)
		assert.Greater(r, r.node.Budget.Replies.UsedBytes(), int64(len(large)), "it counts until its receiver lets go")
		messages.LeaseOf(first).Release()
		messages.LeaseOf(last).Release()
		assert.Zero(r, r.node.Budget.Replies.UsedBytes())
	})
}

func TestTheMemoryOfAnAnswerToAClientThatHasGoneComesBack(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.pull(1) // which makes the group
		gone := r.system.NewLocalPID("gone")
		r.system.Root.RequestWithCustomSender(r.broker.PID, newPull(0, 0), gone)
		synctest.Wait()
		assert.Zero(r, r.node.Budget.Replies.UsedBytes())
	})
}

func TestAPopOrALookUpThatFindsNoMemoryIsRefusedAndTakesNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.send(strings.Repeat("x", 1<<20))
		pop := &messages.Pop{Group: newPull(0, 0).Group, Topic: topic, MaxMessages: 1, InvisibleMs: 60_000, HoldMs: 1000, FromFirst: true,
			Subscription: &messages.Subscription{Topic: topic, Expression: "*"}}
		free := r.crowdReplies()
		assert.Contains(r, r.begin(pop).refused(messages.Error_UNAVAILABLE), "memory for unread replies is full")
		assert.Contains(r, r.begin(&messages.FindMessages{Topic: topic, Key: "k"}).refused(messages.Error_UNAVAILABLE), "memory for unread replies is full")

		free()
		time.Sleep(time.Second)
		popped := result[*messages.Popped](r.begin(pop))
		require.NotEmpty(r, popped.Records)
		assert.Zero(r, messages.Record(popped.Records).Retries())
		synctest.Wait()
		assert.EqualValues(r, cap(popped.Records), r.node.Budget.Replies.UsedBytes())
		messages.LeaseOf(popped).Release()
		assert.Zero(r, r.node.Budget.Replies.UsedBytes()+r.node.Budget.Waiting.UsedBytes())
	})
}
