package actors_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

const (
	wholeDay = 24 * time.Hour
	// expiry takes the node's clock from midnight to the first delete hour past the retention time.
	expiry = 76 * time.Hour
)

// propertiesOf reads pairs written as name=value.
func propertiesOf(pairs ...string) (properties messages.Properties) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		properties = properties.Append(name, value)
	}
	return properties
}

func sendOfFields(fields messages.Fields) *messages.Send {
	return &messages.Send{Records: messages.AppendRecord(nil, &fields), Batches: []uint32{1}}
}

func markedSend(body string, pairs ...string) *messages.Send {
	return sendOfFields(messages.Fields{Topic: topic, Body: []byte(body), Properties: propertiesOf(pairs...)})
}

func delayOf(delay time.Duration) string {
	return messages.PropertyDelayMS + "=" + strconv.FormatInt(delay.Milliseconds(), 10)
}

func (r *testNode) sendLater(body string, delay time.Duration) {
	r.Helper()
	r.begin(markedSend(body, delayOf(delay))).stored()
}

// batchRefused requires that a send's one batch is refused with a code, and returns the text.
func (c *call) batchRefused(code messages.Error_Code) string {
	c.r.Helper()
	refusals := result[*messages.Sent](c).Refusals
	require.Len(c.r, refusals, 1)
	require.Equal(c.r, code, refusals[0].Error.Code, refusals[0].Error.Text)
	return refusals[0].Error.Text
}

// storedIn reads a topic's first queue, once the broker has done all it can without time passing.
func (r *testNode) storedIn(name string) (records []messages.Record) {
	r.Helper()
	synctest.Wait()
	state := result[*messages.QueueState](r.begin(&messages.GetQueue{Topic: name}))
	for offset := state.MinOffset; offset < state.MaxOffset; {
		pull := newPull(offset, 0)
		pull.Topic, pull.Subscription.Topic = name, name
		pulled := result[*messages.Pulled](r.begin(pull))
		if pulled.Status == messages.Pulled_OFFSET_RESET { // once after a power loss, if the queue now starts past its end then
			pulled = result[*messages.Pulled](r.begin(pull))
		}
		require.Greater(r, pulled.NextOffset, offset)
		for rest := pulled.Records; len(rest) > 0; {
			record, next, err := messages.CutRecord(rest)
			require.NoError(r, err)
			records, rest = append(records, record), next
		}
		offset = pulled.NextOffset
	}
	return records
}

// holdsAfter lets time pass, and requires that the topic then has exactly these bodies.
func (r *testNode) holdsAfter(pause time.Duration, bodies ...string) {
	r.Helper()
	time.Sleep(pause)
	synctest.Wait()
	require.Equal(r, bodies, r.all())
}

func (r *testNode) timerList() *messages.Timers {
	r.Helper()
	synctest.Wait()
	return result[*messages.Timers](r.begin(&messages.GetTimers{MaxTimers: 10}))
}

// restartWithout kills the broker and deletes some of what is in its folder.
func (r *testNode) restartWithout(names ...string) {
	r.Helper()
	remains := r.disk.Kill()
	for _, name := range names {
		require.NoError(r, remains.RemoveAll("/data/"+name))
	}
	r.startOn(remains)
}

// expireAll jumps the clock and requires that retention deletes something.
func (r *testNode) expireAll(jump time.Duration) {
	r.Helper()
	before := strings.Count(r.log.String(), "deleted expired segments")
	r.clock.jump(jump)
	time.Sleep(rounds)
	require.Greater(r, strings.Count(r.log.String(), "deleted expired segments"), before)
}

// corruptBody damages the record that has a body in the log's first segment.
func (r *testNode) corruptBody(body string) {
	r.Helper()
	const path = "/data/commitlog/00000000000000000000"
	data, err := vfs.ReadFile(r.disk, path)
	require.NoError(r, err)
	file, err := r.disk.Open(path, false)
	require.NoError(r, err)
	require.Contains(r, string(data), body)
	_, err = file.WriteAt([]byte{'?'}, int64(strings.Index(string(data), body)))
	require.NoError(r, err)
}

func TestADelayedMessageComesAtItsMillisecondAndInOrder(t *testing.T) {
	run(t, func(r *testNode) {
		start := r.clock.Wall()
		for _, send := range []*messages.Send{
			markedSend("60000", "DELAY=99"), markedSend("5000", "DELAY=2", "TIMER_DELAY_SEC=1"), markedSend("5000", "TIMER_DELAY_SEC=5", "KEYS=second"),
			markedSend("1234", "TIMER_DELIVER_MS="+strconv.FormatInt(start.UnixMilli()+1234, 10)), markedSend("1", "TIMER_DELAY_MS=1"),
			markedSend("0", "TIMER_DELIVER_MS=1"), markedSend("0", "TIMER_DELAY_SEC=9", "TIMER_OUT_MS=1"),
		} {
			r.begin(send).stored()
		}
		want := []string{"0", "0"}
		for _, group := range [][]string{{"1"}, {"1234"}, {"5000", "5000"}, {"60000"}} {
			due, _ := time.ParseDuration(group[0] + "ms")
			r.holdsAfter(start.Add(due-time.Microsecond).Sub(r.clock.Wall()), want...)
			want = append(want, group...)
			r.holdsAfter(time.Microsecond, want...)
		}
		records := r.storedIn(topic)
		require.Equal(r, "second", string(records[5].Properties().Get(messages.PropertyKeys)))
		require.Equal(r, strconv.FormatInt(start.UnixMilli()+5000, 10), string(records[5].Properties().Get(messages.PropertyDueMS)))
		for _, record := range records { // as an application passes a message on
			r.begin(sendOfFields(record.Fields())).stored()
		}
		require.Equal(r, slices.Repeat(want, 2), r.all())
	})
}

func TestABadDelayStoresNothing(t *testing.T) {
	run(t, func(r *testNode) {
		for _, pair := range []string{"DELAY=soon", "TIMER_DELAY_MS=9223372036854775807", delayOf(366*wholeDay + time.Millisecond)} {
			r.begin(markedSend("a", pair)).batchRefused(messages.Error_BAD_MESSAGE)
		}
		batch := func(pair string) *call {
			return r.begin(&messages.Send{Records: append(newSend("a").Records, markedSend("b", pair).Records...), Batches: []uint32{2}})
		}
		for _, pair := range []string{"DELAY=1", "TIMER_DELAY_SEC=1", "TIMER_DELAY_MS=1", "TIMER_DELIVER_MS=1", "TRAN_MSG=true"} {
			require.Contains(r, batch(pair).batchRefused(messages.Error_BAD_MESSAGE), "a batch cannot")
		}
		require.Zero(r, r.timerList().Pending)
		batch("DELAY=0").stored()
		r.holdsAfter(time.Minute, "a", "b")
	})
}

func TestPendingTimersAreCountedAndListed(t *testing.T) {
	run(t, func(r *testNode) {
		for i := range 25 {
			r.begin(markedSend("a", delayOf(time.Duration(25-i)*time.Minute), "KEYS=k\xff"+strconv.Itoa(i))).stored()
		}
		synctest.Wait()
		r.clock.jump(5 * time.Minute)
		require.EqualValues(r, 4*time.Minute/time.Millisecond, r.timerList().OverdueMs)
		r.holdsAfter(time.Second, "a", "a", "a", "a", "a")
		for _, restart := range []func(){r.kill, r.restart, func() { r.restartWithout("checkpoint") }} {
			restart()
			list := r.timerList()
			require.EqualValues(r, 20, list.Pending)
			require.Zero(r, list.OverdueMs)
			require.Len(r, list.Next, 10)
			require.Equal(r, []string{topic, "k?19"}, []string{list.Next[0].Topic, list.Next[0].Keys})
			require.NotEmpty(r, list.Next[0].UniqueId)
		}
	})
}

func TestTimersFollowTheClockEitherWay(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("a", time.Hour)
		r.sendLater("c", 2*time.Hour)
		r.clock.misreadOnce(3 * time.Hour)
		r.holdsAfter(5 * time.Second)
		r.clock.jump(time.Hour)
		r.holdsAfter(time.Second, "a")

		r.clock.jump(-10 * time.Hour)
		r.sendLater("b", time.Minute) // due before one that is delivered
		r.restartWithout("checkpoint")
		r.holdsAfter(58*time.Second, "a")
		r.holdsAfter(time.Second, "a", "b")
		r.kill()
		r.clock.jump(10 * time.Hour)
		r.holdsAfter(time.Second, "a", "b")
		r.clock.jump(time.Hour)
		r.holdsAfter(time.Second, "a", "b", "c")
		require.Zero(r, r.timerList().Pending)
	})
}

func TestADeletedTopicTakesItsTimersAndHalves(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("due", time.Minute)
		r.sendLater("expired", 10*wholeDay)
		half := r.prepareHalf("half")
		result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
		r.putTopic(topic, 1)
		r.sendLater("new", 20*wholeDay)
		r.sendLater("newer", 30*wholeDay)
		half.end(commitIt).refused(messages.Error_NOT_FOUND)
		r.holdsAfter(time.Minute)
		require.EqualValues(r, 3, r.timerList().Pending)

		// Retention gives one up, and cannot delete it before it is due.
		r.disk.SetHook(func(op memfs.Op, path string) error {
			if op == memfs.Rename && strings.HasSuffix(path, "checkpoint") {
				return failing()
			}
			return nil
		})
		for _, jump := range []time.Duration{expiry, 10 * wholeDay} {
			r.clock.jump(jump)
			r.holdsAfter(rounds)
			require.EqualValues(r, 2, r.timerList().Pending)
		}
		r.disk.SetHook(nil)
		r.expireAll(0)
		r.restartWithout("checkpoint")
		require.Empty(r, r.undecided(false))
		r.clock.jump(10 * wholeDay)
		r.holdsAfter(time.Second, "new")
	})
}

func TestADamagedTimerHoldsUpNoOther(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("spoilt", time.Second)
		r.sendLater("sound", time.Second)
		r.corruptBody("spoilt")
		r.holdsAfter(time.Second, "sound")
		require.Equal(r, 1, strings.Count(r.log.String(), "message is lost"))
		require.Zero(r, r.timerList().Pending)
	})
}

func TestANearlyUsedUpReserveHoldsTimersBackButTakesDecisions(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendLater("timer", 5*time.Second)
		half := r.prepareHalf("half")
		r.disk.SetSpace(100<<20, 96<<20+512<<10)
		time.Sleep(time.Second)
		r.begin(markedSend("refused", "DELAY=1")).refused(messages.Error_UNAVAILABLE)
		result[*messages.Done](half.end(commitIt))
		r.holdsAfter(10*time.Second, "half")
		require.EqualValues(r, 6000, r.timerList().OverdueMs)
		require.Equal(r, 1, strings.Count(r.log.String(), "cannot be delivered yet"))
		r.disk.SetSpace(100<<20, 0)
		r.holdsAfter(time.Second, "half", "timer")
	})
}

func TestAYearLongTimerAndAnUndecidedTransactionOutliveRetention(t *testing.T) {
	run(t, func(r *testNode) {
		due := r.clock.Wall().Add(366 * wholeDay)
		r.sendLater("timer", 366*wholeDay)
		r.sendLater("delivered", time.Second)
		half, refused := r.prepareHalf("half"), r.prepareHalf("refused")
		r.holdsAfter(time.Second, "delivered")
		r.clock.jump(4 * time.Hour)
		for i, restart := range []func(){r.restart, r.losePower, func() {}, func() { r.restartWithout("checkpoint", "consumequeue") }, r.kill} {
			r.expireAll(40 * wholeDay)
			if i == 2 {
				result[*messages.Done](refused.end(rollItBack))
			}
			restart()
			r.holdsAfter(0)
			require.EqualValues(r, 1, r.timerList().Pending)
		}
		refused.end(commitIt).refused(messages.Error_NOT_FOUND)
		first, second := half.end(commitIt), half.end(rollItBack)
		result[*messages.Done](first)
		second.refused(messages.Error_NOT_FOUND)
		require.Equal(r, half.handle, r.storedIn(topic)[0].Fields().PreparedOffset)

		r.clock.jump(due.Sub(r.clock.Wall()) - 2*time.Second)
		r.holdsAfter(2*time.Second-time.Millisecond, "half")
		r.holdsAfter(time.Millisecond, "half", "timer")
		r.restartWithout("checkpoint")
		half.end(commitIt).refused(messages.Error_NOT_FOUND)
		r.holdsAfter(time.Second, "half", "timer")
	})
}

func TestManyTimersAndHalvesAreCarriedAndTheirIndexIsRebuilt(t *testing.T) {
	run(t, func(r *testNode) {
		const timers, halves = 17_000, 1200
		send, want := new(messages.Send), make([]string, timers)
		for i := range timers + halves {
			pairs := []string{"TRAN_MSG=true", "PGROUP=" + shop}
			if i < timers {
				want[timers-1-i], pairs = strconv.Itoa(i), []string{delayOf(10*wholeDay - time.Duration(i)*time.Millisecond)}
			}
			send.Records, send.Batches = append(send.Records, markedSend(strconv.Itoa(i), pairs...).Records...), append(send.Batches, 1)
		}
		r.begin(send).stored()
		r.expireAll(expiry)
		runs, err := r.disk.List("/data/timers")
		require.NoError(r, err)
		require.NotEmpty(r, runs)
		r.restartWithout("timers")
		require.EqualValues(r, timers, r.timerList().Pending)
		require.Contains(r, r.log.String(), "index is damaged")
		undecided := r.undecided(false)
		require.Len(r, undecided, halves)
		result[*messages.Done](r.halfOf(undecided[halves-1]).end(commitIt))
		r.clock.jump(7*wholeDay + time.Hour)
		r.holdsAfter(time.Second, append([]string{strconv.Itoa(timers + halves - 1)}, want...)...)
	})
}

func TestRetentionGoesOnCarryingOnceTheDiskHasRoom(t *testing.T) {
	run(t, func(r *testNode) {
		const timers = 2500
		record := markedSend(strings.Repeat("t", 500), delayOf(10*wholeDay)).Records
		r.begin(&messages.Send{Records: slices.Repeat(record, timers), Batches: slices.Repeat([]uint32{1}, timers)}).stored()
		space, err := r.disk.Space("/data")
		require.NoError(r, err)
		r.disk.SetSpace(space.TotalBytes-space.FreeBytes+1<<20, 0)
		r.clock.jump(expiry)
		time.Sleep(rounds)
		space, err = r.disk.Space("/data")
		require.NoError(r, err)
		require.Less(r, space.FreeBytes, int64(500<<10), "some are carried")
		require.NotContains(r, r.log.String(), "deleted")

		r.disk.SetSpace(100<<20, 0)
		r.expireAll(0)
		r.restartWithout("checkpoint")
		r.clock.jump(7*wholeDay + time.Hour)
		time.Sleep(time.Second)
		synctest.Wait()
		require.Len(r, r.storedIn(topic), timers)
	})
}
