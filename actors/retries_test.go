package actors_test

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

var (
	retryTopic      = messages.RetryTopic(group)
	deadLetterTopic = messages.DeadLetterTopic(group)
)

func (r *testNode) limitRetries(queues, most int32) {
	r.Helper()
	config := messages.DefaultGroup(group)
	config.RetryQueues, config.MaxRetries = queues, most
	result[*messages.Done](r.begin(&messages.PutGroup{Group: config}))
}

// failedTimes stores a message that has been retried so often, and returns its log offset.
func (r *testNode) failedTimes(retries int32) int64 {
	r.Helper()
	return result[*messages.Sent](r.begin(sendOfFields(messages.Fields{Topic: topic, Retries: retries, Body: []byte("a")}))).LogOffsets[0]
}

// comesBackAfter requires that the retry topic gains one message after exactly this time.
func (r *testNode) comesBackAfter(delay time.Duration) messages.Record {
	r.Helper()
	time.Sleep(delay - time.Millisecond)
	before := len(r.storedIn(retryTopic))
	time.Sleep(time.Millisecond)
	records := r.storedIn(retryTopic)
	require.Len(r, records, before+1)
	return records[before]
}

func TestAMessageComesBackEverLaterAndEndsAsADeadLetter(t *testing.T) {
	run(t, func(r *testNode) {
		r.limitRetries(1, 4)
		r.begin(sendOfFields(messages.Fields{Topic: topic, Body: []byte("\x28\xb5\x2f\xfd squeezed"), UserFlag: 7, BornTimeMS: 42,
			SysFlag: messages.FlagCompressed | messages.FlagZstd, BornHost: netip.MustParseAddrPort("[::1]:5000"),
			Properties: propertiesOf("TAGS=red", "colour=blue")})).stored()
		record := r.storedIn(topic)[0]
		want := record.Fields()
		want.Properties = slices.Concat(want.Properties, propertiesOf("RETRY_TOPIC="+topic,
			"ORIGIN_MESSAGE_ID="+string(messages.AppendOffsetID(nil, r.settings.Host(), record.LogOffset()))))
		for _, delay := range []time.Duration{10 * time.Second, 30 * time.Second, time.Minute, time.Minute} {
			result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: record.LogOffset()}))
			r.kill()
			record = r.comesBackAfter(delay - time.Second) // which the restart took
			want.Topic, want.Retries = retryTopic, want.Retries+1
			require.Equal(r, want, record.Fields())
		}
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: record.LogOffset()}))
		want.Topic, want.Retries = deadLetterTopic, 5
		require.Equal(r, want, r.storedIn(deadLetterTopic)[0].Fields())
		require.Zero(r, r.timerList().Pending)
	})
}

func TestTheClientMayChooseTheLevelAndTheLimit(t *testing.T) {
	run(t, func(r *testNode) {
		r.limitRetries(1, 2)
		for _, c := range []struct {
			retries, level int32
			limit          *int32
			delay          time.Duration // 0 for a dead letter
		}{
			{0, 1, nil, time.Second}, {0, math.MaxInt32, nil, time.Minute}, {math.MinInt32, 0, nil, 10 * time.Second},
			{0, -1, nil, 0}, {2, 1, nil, 0}, {math.MaxInt32, 0, new(int32(math.MaxInt32)), 0},
			{0, 1, new(int32(0)), 0}, {2, 1, new(int32(3)), time.Second}, {3, 1, new(int32(3)), 0},
			{1, 1, new(int32(-1)), time.Second}, {2, 1, new(int32(-1)), 0},
		} {
			dead := len(r.storedIn(deadLetterTopic))
			result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.failedTimes(c.retries), DelayLevel: c.level, MaxRetries: c.limit}))
			if c.delay > 0 {
				r.comesBackAfter(c.delay)
			} else {
				dead++
			}
			require.Len(r, r.storedIn(deadLetterTopic), dead, "%+v", c)
			require.Zero(r, r.timerList().Pending)
		}
	})
}

func TestARetryOfADelayedTransactionWaitsForItsLevelAlone(t *testing.T) {
	run(t, func(r *testNode) {
		result[*messages.Done](r.prepareHalf("a", "TIMER_DELAY_SEC=20").end(commitIt))
		r.holdsAfter(20*time.Second, "a")
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.storedIn(topic)[0].LogOffset(), DelayLevel: 1}))
		fields := r.comesBackAfter(time.Second).Fields()
		fields.Properties = fields.Properties.Append(messages.PropertyDelayLevel, "2")
		r.begin(sendOfFields(fields)).stored()
		r.comesBackAfter(5 * time.Second)
		require.Empty(r, r.undecided(false))
	})
}

func TestAPlainSendToARetryTopicIsDivertedPastTheLimitOrUnderALock(t *testing.T) {
	run(t, func(r *testNode) {
		r.limitRetries(1, 2)
		plain := func(retries int32, limit *int32) *messages.Send {
			send := sendOfFields(messages.Fields{Topic: retryTopic, Retries: retries, Body: []byte("a"), Properties: propertiesOf("DELAY=1", "RETRY_TOPIC="+topic)})
			send.MaxRetries = limit
			return send
		}
		for _, send := range []*messages.Send{plain(2, nil), plain(5, new(int32(5))), plain(2, new(int32(-1)))} {
			r.begin(send).stored()
			r.comesBackAfter(time.Second)
		}
		require.Empty(r, r.storedIn(deadLetterTopic))
		r.begin(plain(3, nil)).stored()
		r.begin(plain(2, new(int32(1)))).stored()
		result[*messages.Locked](r.begin(&messages.LockQueues{Group: group, ClientId: "a", Queues: []*messages.QueueName{{Topic: topic}}}))
		r.begin(plain(0, nil)).stored()
		dead := r.storedIn(deadLetterTopic)
		require.Len(r, dead, 3)
		require.Equal(r, deadLetterTopic, string(dead[0].Topic()))
		require.Equal(r, topic, string(dead[0].Properties().Get(messages.PropertyRetryTopic)))
		require.Nil(r, dead[0].Properties().Get(messages.PropertyDelayLevel))

		time.Sleep(time.Minute)
		r.begin(plain(0, nil)).stored()
		r.comesBackAfter(time.Second)
		record := sendOfFields(messages.Fields{Topic: retryTopic}).Records
		r.begin(&messages.Send{Records: append(record, record...), Batches: []uint32{2}}).batchRefused(messages.Error_BAD_MESSAGE)
	})
}

func TestASendBackThatCannotBeStoredIsRefused(t *testing.T) {
	run(t, func(r *testNode) {
		sendBack := func(group string, logOffset int64, level int32) *call {
			return r.begin(&messages.SendBack{Group: group, LogOffset: logOffset, DelayLevel: level})
		}
		logOffset := r.failedTimes(0)
		for _, wrong := range []int64{-1, 0, logOffset + 1, math.MaxInt64, r.prepareHalf("half").handle} {
			sendBack(group, wrong, 0).refused(messages.Error_NOT_FOUND)
		}
		// A topic's name has room for 120 bytes after the prefix of a retry topic.
		require.Contains(r, sendBack(strings.Repeat("g", 121), logOffset, 0).refused(messages.Error_BAD_REQUEST), "the limit is 127")
		sendBack(strings.Repeat("g", 255), logOffset, -1).refused(messages.Error_BAD_REQUEST)

		closed := newTopic(retryTopic, 1)
		closed.Topic.Perm = messages.PermRead
		result[*messages.Done](r.begin(closed))
		sendBack(group, logOffset, 0).refused(messages.Error_NO_PERMISSION)
		r.limitRetries(0, 16)
		result[*messages.Done](sendBack(group, logOffset, 0))
		require.Zero(r, r.timerList().Pending)

		result[*messages.Done](sendBack(strings.Repeat("g", 120), logOffset, 0))
		require.EqualValues(r, 1, r.timerList().Pending)
	})
}

func TestTheLargestPropertiesLeaveRoomForAllThatTheBrokerAdds(t *testing.T) {
	run(t, func(r *testNode) {
		filler := func(bytes int) string {
			return "x=" + strings.Repeat("x", bytes-len(propertiesOf("x=", "TIMER_DELAY_SEC=1", "TRAN_MSG=true", "PGROUP="+shop)))
		}
		r.begin(halfSend("a", "TIMER_DELAY_SEC=1", filler(32001))).batchRefused(messages.Error_BAD_MESSAGE)
		result[*messages.Done](r.prepareHalf("a", "TIMER_DELAY_SEC=1", filler(32000)).end(commitIt))
		r.holdsAfter(time.Second, "a")
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: r.storedIn(topic)[0].LogOffset()}))
		require.Greater(r, len(r.comesBackAfter(10*time.Second).Properties()), 32000)
	})
}
