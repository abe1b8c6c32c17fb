package actors_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/datadir"
)

func (r *testNode) failureCounts() (retriesWaiting, deadLetters int) {
	r.Helper()
	for _, found := range result[*messages.Failures](r.begin(&messages.GetFailures{})).Groups {
		if found.Name == group {
			return int(found.RetriesWaiting), int(found.DeadLetters)
		}
	}
	return 0, 0
}

func (r *testNode) hasFailures(retriesWaiting, deadLetters int) {
	r.Helper()
	retries, dead := r.failureCounts()
	require.Equal(r, retriesWaiting, retries, "retries that wait")
	require.Equal(r, deadLetters, dead, "dead letters")
}

// failNew stores a message and sends it back with a delay level. It returns the message's log offset.
func (r *testNode) failNew(body string, level int32) int64 {
	r.Helper()
	logOffset := result[*messages.Sent](r.begin(newSend(body))).LogOffsets[0]
	result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: logOffset, DelayLevel: level, Reason: body + " failed"}))
	return logOffset
}

// waitingErrors lists the newest error of each retry that waits.
func (r *testNode) waitingErrors() (reasons []string) {
	r.Helper()
	for _, retry := range result[*messages.WaitingRetries](r.begin(&messages.GetWaitingRetries{Group: group, MaxRetries: 50})).Next {
		reasons = append(reasons, string(messages.Record(retry.Record).Properties().Get(messages.PropertyFailure)))
	}
	return reasons
}

func redriveOf(letter messages.Record) *messages.SendBack {
	return &messages.SendBack{Group: group, LogOffset: letter.LogOffset(), Redrive: true}
}

// restartAsIfUpgraded starts on a checkpoint that has only what release 1 puts there.
func (r *testNode) restartAsIfUpgraded() {
	r.Helper()
	require.NoError(r, r.stop())
	folder, err := datadir.Claim(r.disk, "/data")
	require.NoError(r, err)
	log, err := folder.FindLog()
	require.NoError(r, err)
	checkpoint := folder.ReadCheckpoint(log.LogID(), slog.New(slog.DiscardHandler))
	checkpoint.DeadLetters = nil
	checkpoint.State = slices.DeleteFunc(checkpoint.State, func(part *messages.Change) bool { return len(part.RetryTimers) > 0 })
	require.NoError(r, folder.WriteCheckpoint(log.LogID(), checkpoint))
	require.NoError(r, folder.Release(true))
	r.start()
}

func (r *testNode) everyRestart() []func() {
	return []func(){r.kill, r.restart, func() { r.restartWithout("checkpoint", "consumequeue", "timers") }}
}

func noKeyIndex(r *testNode) { r.settings.KeyIndex = false }

func TestRetriesThatWaitAreCountedAndListed(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("no retry", time.Second)
		r.failNew("late", 5)
		r.failNew("soon", 4)
		r.begin(sendOfFields(messages.Fields{Topic: retryTopic, Body: []byte("the client's own"), Properties: propertiesOf("DELAY=5")})).stored()
		for _, restart := range append(r.everyRestart(), r.restartAsIfUpgraded) {
			restart()
			r.hasFailures(3, 0)
			require.Equal(r, []string{"soon failed", "late failed", ""}, r.waitingErrors())
		}
		time.Sleep(30 * time.Second)
		r.hasFailures(2, 0)
		time.Sleep(30 * time.Second)
		r.hasFailures(0, 0)
		require.Empty(r, r.waitingErrors())
		require.Len(r, r.storedIn(retryTopic), 3)
	})
}

func TestSkippedRetriesAreNeverDelivered(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("no retry", time.Minute)
		r.failNew("skipped", 5)
		r.failNew("skipped too", 4)
		require.EqualValues(r, 2, result[*messages.RetriesSkipped](r.begin(&messages.SkipRetries{Group: group})).Retries)
		require.Zero(r, result[*messages.RetriesSkipped](r.begin(&messages.SkipRetries{Group: group})).Retries)
		r.failNew("later", 5)
		for _, restart := range r.everyRestart() {
			restart()
			r.hasFailures(1, 0)
			require.EqualValues(r, 2, r.timerList().Pending)
			require.Len(r, r.timerList().Next, 2)
		}
		time.Sleep(40 * time.Second)
		require.EqualValues(r, 2, r.timerList().Pending)
		time.Sleep(time.Minute)
		require.Equal(r, []string{"later from orders: later failed"}, r.failuresIn(retryTopic))
		require.Contains(r, r.all(), "no retry")
		require.Zero(r, r.timerList().Pending)
	})
}

func TestSkippedRetriesHideNoTimerFromTheList(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("no retry", time.Hour)
		r.failNew("skipped", 4)
		listAfterSkipping := func(count int) *messages.Timers {
			retry := messages.AppendRecord(nil, &messages.Fields{Topic: retryTopic, Body: []byte("skipped"), Properties: propertiesOf("DELAY=4")})
			r.begin(&messages.Send{Records: bytes.Repeat(retry, count), Batches: slices.Repeat([]uint32{1}, count)}).stored()
			result[*messages.RetriesSkipped](r.begin(&messages.SkipRetries{Group: group}))
			return result[*messages.Timers](r.begin(&messages.GetTimers{MaxTimers: 1}))
		}
		list := listAfterSkipping(19_999)
		require.Len(r, list.Next, 1)
		require.Equal(r, topic, list.Next[0].Topic)

		list = listAfterSkipping(1)
		require.Empty(r, list.Next, "past the limit")
		require.EqualValues(r, 1, list.Pending)
	})
}

func TestRetentionKeepsWhichRetriesWaitAndWhichAreSkipped(t *testing.T) {
	run(t, func(r *testNode) {
		r.failNew("skipped", 1)
		result[*messages.RetriesSkipped](r.begin(&messages.SkipRetries{Group: group}))
		r.failNew("kept", 1)
		r.clock.jump(4 * time.Hour)
		r.expireAll(5 * wholeDay)
		for _, restart := range append([]func(){func() {}}, r.everyRestart()...) {
			restart()
			r.hasFailures(1, 0)
			require.Equal(r, []string{"kept failed"}, r.waitingErrors())
		}
		r.clock.jump(5 * wholeDay)
		time.Sleep(2 * time.Second)
		require.Equal(r, []string{"kept from orders: kept failed"}, r.failuresIn(retryTopic))
	}, func(r *testNode) { r.settings.DelayLevels = []time.Duration{10 * wholeDay} })
}

func TestANewLeaderKnowsWhatIsSkippedAndWhatIsRedriven(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names, members := f.voters()
		first := names.leaderOf(members)
		first.failNew("skipped", 5)
		result[*messages.RetriesSkipped](first.begin(&messages.SkipRetries{Group: group}))
		first.failNew("waits", 5)
		first.failNew("stays dead", -1)
		first.failNew("redriven", -1)
		redrive := redriveOf(first.storedIn(deadLetterTopic)[1])
		result[*messages.Done](first.begin(redrive))
		require.NoError(f, first.stop())
		awaitStable()
		next := names.leaderOf(members)
		next.hasFailures(1, 1)
		next.begin(redrive).refused(messages.Error_ALREADY_DONE)
		time.Sleep(time.Minute)
		require.Equal(f, []string{"redriven from orders: ", "waits from orders: waits failed"}, next.failuresIn(retryTopic))
	})
}

func TestDeadLettersAreCountedAndRedrivenOnceWithNoKeyIndex(t *testing.T) {
	run(t, func(r *testNode) {
		for i := range 250 {
			r.failNew(fmt.Sprint(i), -1)
		}
		dead := r.storedIn(deadLetterTopic)
		chosen := []messages.Record{dead[249], dead[7], dead[230]}
		for _, letter := range chosen {
			result[*messages.Done](r.begin(redriveOf(letter)))
		}
		r.commitIn(messages.RedriveGroup, deadLetterTopic, 2)
		time.Sleep(2 * time.Second)
		for _, restart := range append(r.everyRestart(), r.restartAsIfUpgraded) {
			restart()
			r.hasFailures(0, 245)
			for _, letter := range append(chosen, dead[1]) {
				r.begin(redriveOf(letter)).refused(messages.Error_ALREADY_DONE)
			}
		}
		require.Len(r, r.storedIn(retryTopic), 3)
	}, noKeyIndex)
}

func TestAMessageThatDiedTwiceIsOneDeadLetter(t *testing.T) {
	run(t, func(r *testNode) {
		logOffset := r.failNew("twice", -1)
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: logOffset, DelayLevel: -1}))
		for _, restart := range append(r.everyRestart(), r.restartAsIfUpgraded) {
			restart()
			r.hasFailures(0, 1)
		}
		dead := r.storedIn(deadLetterTopic)
		r.begin(redriveOf(dead[0])).refused(messages.Error_ALREADY_DONE)
		result[*messages.Done](r.begin(redriveOf(dead[1])))
		r.hasFailures(0, 0)

		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.storedIn(retryTopic)[0].LogOffset(), DelayLevel: -1}))
		r.hasFailures(0, 1)
	}, noKeyIndex)
}

func TestMessagesThatShareOnlyAnIDAreSeparateDeadLetters(t *testing.T) {
	run(t, func(r *testNode) {
		sends := []*messages.Send{
			markedSend("a", "UNIQ_KEY=A1"),
			markedSend("b", "UNIQ_KEY=A1"),
			markedSend("a", "UNIQ_KEY=A1", "KEYS=k"),
			markedSend("a", "UNIQ_KEY=A1", "order=1"),
			markedSend("a", "UNIQ_KEY=A1", "order=2"),
			markedSend("plumless", "UNIQ_KEY=A1"), // these two have one CRC-32
			markedSend("buckeroo", "UNIQ_KEY=A1"),
			sendOfFields(messages.Fields{Topic: topic, UserFlag: 7, Body: []byte("a"), Properties: propertiesOf("UNIQ_KEY=A1")}),
		}
		for _, send := range sends {
			logOffset := result[*messages.Sent](r.begin(send)).LogOffsets[0]
			result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: logOffset, DelayLevel: -1}))
		}
		r.hasFailures(0, len(sends))
	})
}

func TestWhatAConsumerAddsMakesNoOtherMessage(t *testing.T) {
	run(t, func(r *testNode) {
		for _, properties := range []messages.Properties{
			propertiesOf("UNIQ_KEY=A1", "order=1", "RETRY_TOPIC=orders", "MAX_OFFSET=1", "RECONSUME_TIME=1", "ORIGIN_MESSAGE_ID=B1"),
			propertiesOf("RETRY_TOPIC=orders", "order=1", "UNIQ_KEY=A1", "MAX_OFFSET=9", "CONSUME_START_TIME=5"),
		} {
			r.begin(sendOfFields(messages.Fields{Topic: retryTopic, Retries: 99, Body: []byte("a"), Properties: properties})).stored()
		}
		r.hasFailures(0, 1)
	})
}

func TestAClientsOwnRetrySettlesNoDeadLetter(t *testing.T) {
	run(t, func(r *testNode) {
		r.failNew("dead", -1)
		named := fmt.Sprint("REDRIVEN=", r.storedIn(deadLetterTopic)[0].LogOffset())
		r.begin(sendOfFields(messages.Fields{Topic: retryTopic, Body: []byte("redriven on another broker"), Properties: propertiesOf(named)})).stored()
		r.hasFailures(0, 1)
	})
}

func TestExpiredDeadLettersDoNotCount(t *testing.T) {
	run(t, func(r *testNode) {
		r.failNew("expires", -1)
		r.failNew("redriven", -1)
		result[*messages.Done](r.begin(redriveOf(r.storedIn(deadLetterTopic)[1])))
		r.clock.jump(4 * time.Hour)
		for range 2 {
			r.expireAll(5 * wholeDay)
			r.hasFailures(0, 0)
			r.failNew("new", -1)
			r.hasFailures(0, 1)
		}
	})
}

func TestAReleasedNodesRetriesAndDeadLettersAreCounted(t *testing.T) {
	withAndWithoutDerivedFiles(t, func(t *testing.T, without []string) {
		run(t, func(r *testNode) {
			r.startOn(unpack(t, "node", without))
			r.hasFailures(1, 1)
			require.Equal(r, []string{"busy"}, r.waitingErrors())
		})
	})
}
