package actors_test

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

const (
	shop       = "shop"
	commitIt   = messages.EndTransaction_COMMIT
	rollItBack = messages.EndTransaction_ROLLBACK
)

// halfMessage is what a producer knows of its transaction.
type halfMessage struct {
	r             *testNode
	handle, stamp int64
	group         string
}

func halfSend(body string, pairs ...string) *messages.Send {
	return sendOfFields(messages.Fields{Topic: topic, Body: []byte(body), SysFlag: messages.FlagPrepared | messages.FlagCompressed,
		Properties: propertiesOf(append(pairs, "TRAN_MSG=true", "PGROUP="+shop)...)})
}

func (r *testNode) prepareHalf(body string, pairs ...string) halfMessage {
	r.Helper()
	sent := result[*messages.Sent](r.begin(halfSend(body, pairs...)))
	require.Empty(r, sent.Refusals)
	return halfMessage{r, sent.LogOffsets[0], sent.QueueOffsets[0], shop}
}

// prepareHalves stores many in one send.
func (r *testNode) prepareHalves(count int) *messages.Sent {
	record := halfSend("a", "UNIQ_KEY=1").Records
	return result[*messages.Sent](r.begin(&messages.Send{Records: slices.Repeat(record, count), Batches: slices.Repeat([]uint32{1}, count)}))
}

func (r *testNode) halfOf(listed *messages.Transaction) halfMessage {
	return halfMessage{r, listed.Handle, listed.TimeMs, listed.ProducerGroup}
}

func (h halfMessage) end(outcome messages.EndTransaction_Outcome) *call {
	return h.r.begin(&messages.EndTransaction{Handle: h.handle, Stamp: h.stamp, ProducerGroup: h.group, Outcome: outcome})
}

// undecided reads every page of the list.
func (r *testNode) undecided(abandonedOnly bool) (all []*messages.Transaction) {
	r.Helper()
	synctest.Wait()
	for page := (&messages.Transactions{More: true}); page.More; {
		page = result[*messages.Transactions](r.begin(&messages.ListTransactions{AbandonedOnly: abandonedOnly, AfterHandle: page.LastHandle}))
		require.LessOrEqual(r, len(page.Transactions), 1000)
		all = append(all, page.Transactions...)
	}
	return all
}

// joinShop returns a producer's session, which collects the checks.
func (r *testNode) joinShop() *call {
	r.Helper()
	session := r.begin(&messages.Heartbeat{Client: &messages.Client{Id: "till"}, ProducerGroups: []string{shop}})
	result[*messages.Done](session)
	return session
}

// checksAfter lets time pass, and lists the checks that have come as body#number.
func (c *call) checksAfter(pause time.Duration) (checks []string) {
	for time.Sleep(pause); c.answered(); {
		record := messages.Record(result[*messages.CheckTransaction](c).Record)
		checks = append(checks, string(record.Body())+"#"+string(record.Properties().Get(messages.PropertyChecks)))
	}
	return checks
}

func checkingOften(times int) func(*testNode) {
	return func(r *testNode) {
		r.settings.TransactionCheckInterval, r.settings.TransactionCheckMax = 5*time.Second, times
	}
}

func TestTheFirstDecisionStands(t *testing.T) {
	run(t, func(r *testNode) {
		var want []string
		outcomes := []messages.EndTransaction_Outcome{commitIt, rollItBack}
		for _, between := range []func(){func() {}, synctest.Wait, r.restart, r.losePower, func() { r.restartWithout("checkpoint") }} {
			var halves []halfMessage
			for range 4 {
				halves = append(halves, r.prepareHalf(strconv.Itoa(len(want)+len(halves)/2*1000+len(halves)%2)))
			}
			between()
			require.Equal(r, want, r.all())
			var firsts, seconds []*call
			for i, half := range halves {
				result[*messages.Done](half.end(messages.EndTransaction_UNKNOWN))
				firsts, seconds = append(firsts, half.end(outcomes[i/2])), append(seconds, half.end(outcomes[i%2]))
			}
			for i := range halves {
				result[*messages.Done](firsts[i])
				seconds[i].refused(messages.Error_NOT_FOUND)
			}
			between()
			for i, half := range halves {
				half.end(outcomes[i%2]).refused(messages.Error_NOT_FOUND)
			}
			want = append(want, strconv.Itoa(len(want)), strconv.Itoa(len(want)+1))
			require.Equal(r, want, r.all())
		}
		require.Empty(r, r.undecided(false))
		require.EqualValues(r, messages.FlagCommitted|messages.FlagCompressed, r.storedIn(topic)[0].SysFlag())
	}, syncFlush)
}

func TestADecisionMustNameItsTransactionExactly(t *testing.T) {
	run(t, func(r *testNode) {
		half := r.prepareHalf("half")
		plain := result[*messages.Sent](r.begin(newSend("plain"))).LogOffsets[0]
		timer := result[*messages.Sent](r.begin(markedSend("timer", delayOf(time.Hour)))).LogOffsets[0]
		for _, outcome := range []messages.EndTransaction_Outcome{commitIt, rollItBack} {
			for _, handle := range []int64{math.MinInt64, -1, 0, half.handle + 1, plain, timer, math.MaxInt64} {
				halfMessage{r, handle, half.stamp, shop}.end(outcome).refused(messages.Error_NOT_FOUND)
			}
			halfMessage{r, half.handle, half.stamp + 1, shop}.end(outcome).refused(messages.Error_NOT_FOUND)
			halfMessage{r, half.handle, half.stamp, "another"}.end(outcome).refused(messages.Error_BAD_REQUEST)
		}
		result[*messages.Done](half.end(99))
		require.Empty(r, result[*messages.Transactions](r.begin(&messages.ListTransactions{AfterHandle: math.MaxInt64})).Transactions)
		result[*messages.Done](half.end(commitIt))
		require.Equal(r, []string{"plain", "half"}, r.all())
	})
}

func TestChecksComeAfterTheTimeoutOrImmunityUntilTheyAreUsedUp(t *testing.T) {
	run(t, func(r *testNode) {
		r.prepareHalf("a", "CHECK_IMMUNITY_TIME_IN_SECONDS=junk")
		r.prepareHalf("eager", "CHECK_IMMUNITY_TIME_IN_SECONDS=1")
		r.prepareHalf("immune", "CHECK_IMMUNITY_TIME_IN_SECONDS=18")
		r.prepareHalf("for ever", "CHECK_IMMUNITY_TIME_IN_SECONDS=99999999999999999999")
		producer := r.joinShop()
		require.Empty(r, producer.checksAfter(4900*time.Millisecond))
		require.Equal(r, []string{"eager#1"}, producer.checksAfter(200*time.Millisecond))
		require.Equal(r, []string{"a#1", "eager#2"}, producer.checksAfter(5*time.Second))
		r.restartWithout("checkpoint")
		producer = r.joinShop()
		require.Equal(r, []string{"a#2"}, producer.checksAfter(5100*time.Millisecond))
		require.Len(r, r.undecided(true), 1)

		time.Sleep(5 * time.Second)
		check := result[*messages.CheckTransaction](producer)
		record := messages.Record(check.Record)
		require.Equal(r, []string{topic, "immune"}, []string{string(record.Topic()), string(record.Body())})
		require.Equal(r, []int64{check.Handle, check.Stamp}, []int64{record.LogOffset(), record.QueueOffset()})
		result[*messages.Done](halfMessage{r, check.Handle, check.Stamp, check.ProducerGroup}.end(commitIt))
		require.Empty(r, producer.checksAfter(time.Minute))

		r.restart()
		abandoned := r.undecided(true)
		require.Len(r, abandoned, 2)
		result[*messages.Done](r.halfOf(abandoned[0]).end(commitIt))
		result[*messages.Done](r.halfOf(abandoned[1]).end(rollItBack))
		require.Equal(r, []string{"immune", "a"}, r.all())
		require.Len(r, r.undecided(false), 1)
	}, checkingOften(2))
}

func TestAClockThatGoesBackNeitherHastensNorStopsChecks(t *testing.T) {
	run(t, func(r *testNode) {
		producer := r.joinShop()
		r.prepareHalf("a", "CHECK_IMMUNITY_TIME_IN_SECONDS=60")
		r.clock.jump(-10 * time.Second)
		require.Empty(r, producer.checksAfter(time.Minute))
		r.clock.jump(-300 * wholeDay)
		require.Equal(r, []string{"a#1"}, producer.checksAfter(5*time.Second))
	}, checkingOften(2))
}

func TestAbandonedTransactionsAreListedInPages(t *testing.T) {
	run(t, func(r *testNode) {
		handles := r.prepareHalves(1500).LogOffsets
		r.prepareHalf("immune", "CHECK_IMMUNITY_TIME_IN_SECONDS=3600")
		handles = append(handles, r.prepareHalves(1000).LogOffsets...)
		time.Sleep(11 * time.Second)
		require.Empty(r, r.undecided(true))
		time.Sleep(5 * time.Second)
		var listed []int64
		for _, transaction := range r.undecided(true) {
			listed = append(listed, transaction.Handle)
		}
		require.Equal(r, handles, listed)
		require.EqualValues(r, 2501, result[*messages.Transactions](r.begin(&messages.ListTransactions{AbandonedOnly: true})).Undecided)
	}, checkingOften(1))
}

func TestATransactionsDelayRunsFromItsCommit(t *testing.T) {
	run(t, func(r *testNode) {
		r.begin(halfSend("refused", "TIMER_DELAY_SEC=junk")).batchRefused(messages.Error_BAD_MESSAGE)
		level, timed := r.prepareHalf("level", "DELAY=2"), r.prepareHalf("timed", delayOf(20*time.Second))
		r.holdsAfter(time.Minute)
		r.settings.TimerMaxDelay = time.Second
		r.restart()
		result[*messages.Done](level.end(commitIt))
		result[*messages.Done](timed.end(commitIt))
		level.end(commitIt).refused(messages.Error_NOT_FOUND)
		r.holdsAfter(5*time.Second - time.Millisecond)
		r.holdsAfter(15*time.Second, "level")
		r.holdsAfter(time.Millisecond, "level", "timed")
	})
}

func TestTheCommitOfADamagedHalfSaysSo(t *testing.T) {
	run(t, func(r *testNode) {
		half := r.prepareHalf("spoilt")
		r.corruptBody("spoilt")
		require.Contains(r, half.end(commitIt).refused(messages.Error_INTERNAL), "damaged")
		require.Empty(r, r.undecided(false))
		require.Empty(r, r.all())
	})
}

func TestTheLimitsOnHalfMessages(t *testing.T) {
	run(t, func(r *testNode) {
		for _, name := range []string{"", "a b", strings.Repeat("g", messages.MaxGroupBytes+1)} {
			require.Contains(r, r.begin(markedSend("a", "TRAN_MSG=true", "PGROUP="+name)).batchRefused(messages.Error_BAD_MESSAGE), "PGROUP")
		}
		first := r.prepareHalf("first")
		for _, count := range []int{100_000, 99_999} {
			require.Empty(r, r.prepareHalves(count).Refusals)
		}
		require.Contains(r, r.begin(halfSend("a")).batchRefused(messages.Error_UNAVAILABLE), "200000 undecided")
		r.begin(markedSend("plain", "TRAN_MSG=false")).stored()
		result[*messages.Done](first.end(commitIt))
		r.prepareHalf("last")
		require.Equal(r, []string{"plain", "first"}, r.all())
		r.disk.Kill() // spares the test a checkpoint of them all
	})
}
