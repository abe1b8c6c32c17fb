package actors_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// On a volume of 10 MiB, under 1536 KiB is nearly full and the last 512 KiB are the reserve.
const (
	volumeBytes  = 10 << 20
	crampedBytes = 900 << 10
	fullBytes    = 480 << 10
)

// leaveFree has another program take the rest of the volume, and lets retention act.
func (r *testNode) leaveFree(freeBytes int64) {
	r.Helper()
	for range 2 { // the ballast shrinks with the volume
		r.disk.SetSpace(volumeBytes, 0)
		space, err := r.disk.Space("/data")
		require.NoError(r, err)
		r.disk.SetSpace(volumeBytes, max(0, space.FreeBytes-freeBytes))
		time.Sleep(time.Second)
	}
	time.Sleep(2 * time.Second)
}

func (r *testNode) figures() *messages.Runtime {
	r.Helper()
	return result[*messages.Runtime](r.begin(&messages.GetRuntime{}))
}

func (r *testNode) storeIn(name string, queueID int32) {
	r.Helper()
	record := messages.AppendRecord(nil, &messages.Fields{Topic: name, QueueID: queueID, Body: []byte("x")})
	r.begin(&messages.Send{Records: record, Batches: []uint32{1}}).stored()
}

func (r *testNode) commitIn(group, topic string, offset int64) {
	r.Helper()
	result[*messages.Done](r.begin(&messages.CommitOffset{Group: group, Topic: topic, Offset: offset}))
}

func TestANearlyFullDiskLosesOnlyWhatEveryGroupHasRead(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillSegments(20)
		r.leaveFree(crampedBytes)
		require.Len(r, r.all(), 20)
		require.Contains(r, r.figures().SpaceHolders, "topic orders, which no group reads (20 messages)")

		r.commitIn("audit", topic, 3)
		r.commit(20)
		r.leaveFree(fullBytes)
		require.Len(r, r.all(), 17)

		r.leaveFree(fullBytes)
		const held = "group audit in topic orders (17 unread), and files other than the log (8 MiB)"
		require.Contains(r, r.begin(newSend("refused")).refused(messages.Error_UNAVAILABLE), held)
		require.Contains(r, r.figures().Fault, held)
		require.Regexp(r, "level=WARN.*heldBy=.group audit in topic orders", r.log.String())

		r.commitIn("audit", topic, 19)
		time.Sleep(5 * time.Second)
		require.Len(r, r.all(), 1)
		r.send("taken")
		require.Empty(r, r.figures().ForcedLosses)
		require.NotContains(r, r.log.String(), "cleanFileForciblyEnable")
	}, smallSegments)
}

func TestWhoHoldsTheOldestSegment(t *testing.T) {
	t.Parallel()
	deadLetters, retries := messages.DeadLetterTopic(group), messages.RetryTopic(group)
	subscribe := func(r *testNode, broadcast bool) {
		r.joinGroup("screen-1", broadcast, &messages.Subscription{Topic: "other"})
	}
	for name, c := range map[string]struct {
		topic string
		then  func(*testNode)
		// holder is empty if the segment may go.
		holder string
	}{
		"nobody, once it is read":    {topic: "other", then: func(r *testNode) { r.commitIn("audit", "other", 1) }},
		"not a deleted topic":        {topic: "other", then: func(r *testNode) { result[*messages.Done](r.begin(&messages.DeleteTopic{Name: "other"})) }},
		"not a stored reply":         {topic: "DefaultCluster_REPLY_TOPIC"},
		"a trace":                    {topic: "RMQ_SYS_TRACE_TOPIC", holder: "topic RMQ_SYS_TRACE_TOPIC, which"},
		"a dead letter":              {topic: deadLetters, holder: "topic " + deadLetters + ", which"},
		"not a redriven dead letter": {topic: deadLetters, then: func(r *testNode) { r.commitIn("CID_RMQ_SYS_REDRIVE", deadLetters, 1) }},
		"a dead letter before one that was redriven by its id": {topic: deadLetters, holder: "topic " + deadLetters + ", which",
			then: func(r *testNode) { r.commitIn("CID_RMQ_SYS_REDRIVE_CHOSEN", deadLetters, 1) }},
		"a retry that only another group has read": {topic: retries, holder: "group billing in topic " + retries,
			then: func(r *testNode) { r.commitIn("audit", retries, 1) }},
		"a group with no offset on a new queue": {topic: "other", holder: "group audit in topic other (1 unread)", then: func(r *testNode) {
			r.commitIn("audit", "other", 1)
			r.putTopic("other", 2)
			r.storeIn("other", 1)
		}},
		"a group whose offset is past the end": {topic: "other", holder: "group audit", then: func(r *testNode) { r.commitIn("audit", "other", 9) }},
		"a member that has not committed yet": {topic: "other", holder: "group billing in topic other", then: func(r *testNode) {
			r.commitIn("audit", "other", 1)
			subscribe(r, false)
		}},
		"a group that left without committing": {topic: "other", holder: "group billing in topic other", then: func(r *testNode) {
			r.commitIn("audit", "other", 1)
			subscribe(r, false)
			r.restart()
		}},
		"a broadcasting group that is away": {topic: "other", holder: "group billing in topic other", then: func(r *testNode) {
			r.commitIn("audit", "other", 1)
			subscribe(r, true)
			time.Sleep(r.settings.CleanInterval + time.Second)
			r.restart()
		}},
		"not a message past its topic's retention": {topic: "other", then: func(r *testNode) {
			request := newTopic("other", 1)
			request.Topic.Attributes = map[string]string{messages.RetentionAttribute: "1h"}
			result[*messages.Done](r.begin(request))
			r.clock.jump(2 * time.Hour)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				if c.topic != r.settings.ReplyTopic() {
					r.putTopic(c.topic, 1)
				}
				r.storeIn(c.topic, 0)
				if c.then != nil {
					c.then(r)
				}
				r.fillSegments(3)
				r.commit(3)
				r.leaveFree(crampedBytes)
				require.Equal(r, c.holder == "", r.figures().LogStart > 0)
				require.Contains(r, r.figures().SpaceHolders, c.holder)
			}, smallSegments)
		})
	}
}

func TestALogOfOneSegmentIsFreedOnceItIsRead(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillSegments(20)
		r.leaveFree(fullBytes)
		r.begin(newSend("refused")).refused(messages.Error_UNAVAILABLE)
		r.commit(20)
		time.Sleep(5 * time.Second)
		r.send("taken")
		require.Equal(r, []string{"taken"}, r.all())
	})
}

func TestAFullDiskTakesSendBacksAndDeliversTheirRetries(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("a timer before the retry", 10*time.Second)
		sent := result[*messages.Sent](r.begin(newSend("failed")))
		r.commit(0)
		r.leaveFree(fullBytes - 150<<10)
		r.begin(newSend("refused")).refused(messages.Error_UNAVAILABLE)

		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: sent.LogOffsets[0]}))
		r.storeIn(messages.RetryTopic(group), 0)
		r.commit(1)
		time.Sleep(11 * time.Second)
		require.Len(r, r.storedIn(messages.RetryTopic(group)), 2)
	})
}

func TestADiskFullOfTimersIsNotRewrittenAndStillDeliversThem(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]func(*testNode){
		"by default":         func(*testNode) {},
		"with force":         func(r *testNode) { r.settings.CleanForcibly = true },
		"with no time to go": func(r *testNode) { r.settings.Retention = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				const timers = 30
				for range timers {
					r.sendLater(strings.Repeat("t", 20<<10), 2*time.Hour)
				}
				r.send("new")
				r.leaveFree(crampedBytes)
				rested := r.figures().LogEnd
				time.Sleep(r.settings.CleanInterval)
				require.Equal(r, rested, r.figures().LogEnd)
				require.Zero(r, r.figures().LogStart)
				require.Equal(r, []string{"new"}, r.all())
				require.Contains(r, r.figures().SpaceHolders, "pending timers (30)")

				// What is delivered and read makes room for the rest.
				r.leaveFree(fullBytes)
				r.clock.jump(2 * time.Hour)
				for i := 0; i < 100 && r.queue().MaxOffset <= timers; i++ {
					time.Sleep(time.Second)
					r.commit(r.queue().MaxOffset)
				}
				require.EqualValues(r, 1+timers, r.queue().MaxOffset)
			}, smallSegments, option)
		})
	}
}

func TestForceDeletesUnreadMessagesAndRemembersWhoLostThem(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillSegments(20)
		require.Equal(r, 1, strings.Count(r.log.String(), "RocketMQ writes this key"))
		r.commit(2)
		r.leaveFree(1300 << 10)
		require.Regexp(r, "level=ERROR.*THE DISK IS NEARLY FULL.*group billing in topic orders", r.log.String())
		require.GreaterOrEqual(r, len(r.all()), 10)

		r.restartWithout("checkpoint")
		losses := r.figures().ForcedLosses
		require.Len(r, losses, 1)
		require.Equal(r, []any{group, topic, r.queue().MinOffset - 2}, []any{losses[0].Group, losses[0].Topic, losses[0].Messages})
		r.clock.jump(73 * time.Hour)
		require.Empty(r, r.figures().ForcedLosses)
	}, smallSegments, func(r *testNode) { r.settings.CleanForcibly = true })
}
