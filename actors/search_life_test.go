package actors_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// readerIs requires that a message has one group, which is in a state.
func (r *testNode) readerIs(m namedMessage, want messages.Life_Reader_State) *messages.Life_Reader {
	r.Helper()
	life := result[*messages.Life](r.asOperator(&messages.ShowLetter{Id: " id-" + m.body}))
	require.Empty(r, life.Missing)
	require.Len(r, life.Readers, 1)
	require.Equal(r, want.String(), life.Readers[0].State.String())
	return life.Readers[0]
}

func TestAFailingMessageShowsItsNewestErrorAtOnce(t *testing.T) {
	run(t, func(r *testNode) {
		for range 1100 { // all due before its retry, and more than a broker lists
			r.sendLater("other", 9*time.Second)
		}
		m := r.sendNamed("poison")
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: m.logOffset, Reason: "first error"}))
		dueMS := r.clock.Wall().Add(10 * time.Second).UnixMilli()
		r.commit(1)
		reader := r.readerIs(m, messages.Life_Reader_RETRYING)
		require.Equal(r, "first error", reader.HeldRetry.Failure)
		require.Equal(r, dueMS, reader.NextRetryMs)

		time.Sleep(10 * time.Second)
		require.Nil(r, r.readerIs(m, messages.Life_Reader_RETRYING).HeldRetry)
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.storedIn(retryTopic)[0].LogOffset(), Reason: "second error"}))
		result[*messages.Done](r.begin(&messages.CommitOffset{Group: group, Topic: retryTopic, Offset: 1}))
		r.restart()
		reader = r.readerIs(m, messages.Life_Reader_RETRYING)
		require.Equal(r, "second error", reader.HeldRetry.Failure)
		require.Len(r, reader.Retries, 1)

		time.Sleep(time.Minute)
		result[*messages.Done](r.begin(&messages.CommitOffset{Group: group, Topic: retryTopic, Offset: 2}))
		require.Len(r, r.readerIs(m, messages.Life_Reader_PASSED).Retries, 2)
	})
}

func TestMessagesThatShareAnIDHaveEachTheirOwnState(t *testing.T) {
	run(t, func(r *testNode) {
		r.commit(0)
		r.sendNamed("charge", "order=1")
		second := r.sendNamed("charge", "order=2")
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: second.logOffset, DelayLevel: -1}))
		shown := func(record messages.Record) (order, state string) {
			id := r.offsetIDOf(record.LogOffset())
			life := result[*messages.Life](r.asOperator(&messages.ShowLetter{Id: id}))
			return life.Letter.Properties["order"], life.Readers[0].State.String()
		}
		records := append(r.storedIn(topic), r.storedIn(deadLetterTopic)...)
		for i, want := range [][]string{{"1", "WAITING"}, {"2", "DEAD"}, {"2", "DEAD"}} {
			order, state := shown(records[i])
			require.Equal(r, want, []string{order, state})
		}

		// A consumer that gives a message up by itself sends it as its handler has left it.
		changed := propertiesOf("UNIQ_KEY=Id-charge", "RETRY_TOPIC="+topic, "order=1", "note=bad")
		r.begin(sendOfFields(messages.Fields{Topic: retryTopic, Retries: 99, Body: []byte("charge"), Properties: changed})).stored()
		_, state := shown(records[0])
		require.Equal(r, "DEAD", state)
	})
}

func TestAFilterRulesAMessageOutWhileItsGroupIsAway(t *testing.T) {
	run(t, func(r *testNode) {
		member := r.joinGroup("till", false, &messages.Subscription{Topic: topic, Expression: "paid"})
		wanted, unwanted := r.sendNamed("wanted", "TAGS=paid"), r.sendNamed("unwanted", "TAGS=void")
		r.readerIs(wanted, messages.Life_Reader_WAITING)
		member.commit(2)
		r.readerIs(unwanted, messages.Life_Reader_FILTERED)
		time.Sleep(10 * time.Second)
		r.restart()
		r.readerIs(wanted, messages.Life_Reader_PASSED)
		r.readerIs(unwanted, messages.Life_Reader_FILTERED)
	})
}

func TestAMessageIsNotWaitingForAGroupThatBeginsAfterIt(t *testing.T) {
	run(t, func(r *testNode) {
		old := r.sendNamed("old")
		time.Sleep(time.Second)
		r.joinGroup("till", false)
		time.Sleep(time.Second)
		r.readerIs(old, messages.Life_Reader_BEFORE_START)
		r.readerIs(r.sendNamed("new"), messages.Life_Reader_WAITING)
	}, func(r *testNode) { r.settings.InMemoryPercent, r.settings.InMemoryPercentSet = 0, true })
}

func TestABroadcastGroupClaimsNothingWhileItIsAway(t *testing.T) {
	run(t, func(r *testNode) {
		r.joinGroup("till", true)
		m := r.sendNamed("news")
		r.commit(1)
		r.readerIs(m, messages.Life_Reader_BROADCAST)
		time.Sleep(rounds)
		r.restart()
		r.readerIs(m, messages.Life_Reader_BROADCAST)
	})
}

func TestAPoppedMessageThatIsSkippedIsNotAcknowledged(t *testing.T) {
	skips := map[string]func(r *testNode, offset int64){"a reset": (*testNode).resetTo, "a commit": (*testNode).commit}
	for name, skip := range skips {
		for _, offset := range []int64{2, 3} {
			t.Run(name, func(t *testing.T) {
				run(t, func(r *testNode) {
					r.popGetsNothing()
					sent := []namedMessage{r.sendNamed("done"), r.sendNamed("out"), r.sendNamed("unread")}
					r.acknowledges(r.popGets(2, "*", "done", "out")[0])
					r.readerIs(sent[0], messages.Life_Reader_ACKNOWLEDGED)
					time.Sleep(time.Second)
					skip(r, offset)
					for range 2 { // before and after the popper has followed
						for _, m := range sent[1:offset] {
							r.readerIs(m, messages.Life_Reader_PASSED)
						}
						time.Sleep(2 * time.Second)
						r.begin(popOf(1, "*")).received()
					}
				})
			})
		}
	}
}

func TestAMessageWhoseRetryAResetSkipsIsNotFailingNorPassed(t *testing.T) {
	run(t, func(r *testNode) {
		m := r.sendNamed("poison")
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: m.logOffset, Reason: "declined"}))
		r.commit(1)
		result[*messages.RetriesSkipped](r.begin(&messages.SkipRetries{Group: group}))
		for range 2 { // before and after it would have been due
			reader := r.readerIs(m, messages.Life_Reader_SKIPPED)
			require.Equal(r, "declined", reader.HeldRetry.Failure)
			require.Zero(r, reader.NextRetryMs)
			time.Sleep(time.Minute)
		}
	})
}

func TestAnIDIsTakenInEitherCaseWhereverOneIsTyped(t *testing.T) {
	run(t, func(r *testNode) {
		dead, timer := r.sendNamed("dead"), r.sendNamed("timer", delayOf(time.Hour))
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: dead.logOffset, DelayLevel: -1}))
		require.EqualValues(r, 1, result[*messages.Redriven](r.asOperator(&messages.Redrive{Group: group, Ids: []string{" iD-DEAD "}})).Letters)
		require.True(r, r.readerIs(dead, messages.Life_Reader_RETRYING).DeadLetters[0].Redriven)

		result[*messages.Recalled](r.asOperator(&messages.RecallTimer{BrokerName: r.settings.Name, Topic: topic, UniqueId: " ID-TIMER ", DueMs: timer.sent.Scheduled[0].DueMs}))
		r.findsByName(timer, "RECALLED")

		half, _ := r.sendNamedHalf("half")
		for _, id := range []string{" id-HALF\n", fmt.Sprint(" BROKER-A:", half.logOffset), strings.ToLower(r.offsetIDOf(half.logOffset)) + " "} {
			require.Equal(r, "Id-half", result[*messages.Transaction](r.asOperator(&messages.Settle{Id: id, DryRun: true})).UniqueId)
		}
		r.finds(&messages.FindLetters{Id: "BROKER-A:" + r.offsetIDOf(half.logOffset)}, "half UNDECIDED")
	})
}
