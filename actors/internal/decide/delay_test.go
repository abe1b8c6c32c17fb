package decide

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

func TestWhenAMessageIsDue(t *testing.T) {
	// Half a millisecond past a whole one, to show that delays round up.
	now, levels := time.UnixMicro(1_000_000_500), []time.Duration{time.Second, 5 * time.Second, 2 * time.Hour}
	const huge = "99999999999999999999999"
	due := func(pairs string) (int64, *messages.Error) {
		return storePropertiesOf(messages.AppendRecord(nil, &messages.Fields{Properties: propertiesOf(pairs)})).delay.due(levels, time.Hour, now)
	}
	for pairs, want := range map[string]int64{
		"": 0, "DELAY=": 0, "DELAY=0": 0, "DELAY=-1": 0, "DELAY=-" + huge: 0,
		"DELAY=1": 1_001_001, "DELAY=+2": 1_005_001, "DELAY=1,DELAY=2": 1_005_001,
		"DELAY=3": 8_200_001, "DELAY=4": 8_200_001, "DELAY=" + huge: 8_200_001,

		"TIMER_DELAY_SEC=7": 1_007_001, "TIMER_DELAY_SEC=3600": 4_600_001, "TIMER_DELAY_SEC=0": 0, "TIMER_DELAY_SEC=-" + huge: 0,
		"TIMER_DELAY_MS=1": 1_000_002, "TIMER_DELAY_MS=3600000": 4_600_001, "TIMER_DELAY_MS=-5": 0,
		"TIMER_DELIVER_MS=1000001": 1_000_001, "TIMER_DELIVER_MS=4600001": 4_600_001,
		"TIMER_DELIVER_MS=1000000": 0, "TIMER_DELIVER_MS=5": 0, "TIMER_DELIVER_MS=-5": 0,

		"TIMER_DELAY_SEC=junk,DELAY=1":                                1_001_001,
		"TIMER_DELAY_SEC=7,DELAY=0":                                   1_007_001,
		"TIMER_DELAY_SEC=7,DELAY=00":                                  1_007_001,
		"TIMER_DELAY_SEC=7,DELAY=-1":                                  1_007_001,
		"TIMER_DELIVER_MS=2000000,TIMER_DELAY_MS=5,TIMER_DELAY_SEC=7": 1_007_001,
		"TIMER_DELIVER_MS=2000000,TIMER_DELAY_MS=5":                   1_000_006,
		"TIMER_DELAY_SEC=0,TIMER_DELAY_MS=5":                          0,
		"TIMER_DELAY_SEC=7,TIMER_OUT_MS=1":                            0,
		"TIMER_DELAY_SEC=junk,TIMER_OUT_MS=1":                         0,
		"DELAY=1,TIMER_OUT_MS=1":                                      1_001_001,
	} {
		dueMS, refusal := due(pairs)
		require.Nil(t, refusal, pairs)
		require.Equal(t, want, dueMS, pairs)
	}
	for reason, all := range map[string][]string{
		"no whole number": {"DELAY=soon", "DELAY=-soon", "DELAY=-", "DELAY= 1", "DELAY=" + huge + "x", "TIMER_DELAY_SEC=1.5",
			"TIMER_DELAY_MS=1e3", "TIMER_DELAY_MS=-" + huge + "x1", "TIMER_DELIVER_MS=0x10", "TIMER_DELIVER_MS=\xff"},
		"more than 3600 seconds ahead": {"TIMER_DELAY_SEC=3601", "TIMER_DELAY_MS=3600001", "TIMER_DELIVER_MS=4600002",
			"TIMER_DELAY_SEC=18446744073709552", "TIMER_DELAY_MS=9223372036854775807", "TIMER_DELIVER_MS=" + huge},
	} {
		for _, pairs := range all {
			_, refusal := due(pairs)
			require.Equal(t, messages.Error_BAD_MESSAGE, refusal.GetCode(), pairs)
			require.Contains(t, refusal.Text, reason)
			require.Contains(t, refusal.Text, strings.Split(pairs, "=")[0])
		}
	}
}

func TestWhatBecomesOfADueTimer(t *testing.T) {
	const timer = "UNIQ_KEY=A1,TIMER_DELIVER_MS=1060000"
	deliver := func(f *fixture, timers ...*local.PendingMessage) proto.Message {
		return &local.DeliverTimers{Timers: timers, Horizon: f.decider.LogEnd()}
	}
	after := func(request proto.Message) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			due := f.store(order(timer))
			f.ask(request)
			return deliver(f, due)
		}
	}
	cancelledBy := func(pairs string) func(*fixture) proto.Message {
		return func(f *fixture) proto.Message {
			due := f.store(order(timer))
			return deliver(f, f.store(order(pairs)), due)
		}
	}
	table{
		"a delivery":      {after(&local.Drain{}), "delivered orders/1"},
		"a removed queue": {after(&messages.PutTopic{Topic: catalog.NewTopic("orders", 1, catalog.ReadWrite)}), "delivered orders/0"},
		"a deleted topic": {after(&messages.DeleteTopic{Name: "orders"}), ""},
		"a second delivery": {func(f *fixture) proto.Message {
			request := deliver(f, f.store(order(timer)))
			f.ask(request)
			return request
		}, ""},
		"a full disk": {func(f *fixture) proto.Message {
			due := f.store(order(timer))
			f.decider.SetDiskSpace(&local.DiskSpace{})
			return deliver(f, due)
		}, "UNAVAILABLE"},

		"a cancellation":               {cancelledBy("TIMER_DEL_UNIQKEY=A1,TIMER_DELIVER_MS=1060000"), ""},
		"one that names the topic too": {cancelledBy("TIMER_DEL_UNIQKEY=orders+A1,TIMER_DELIVER_MS=1060000"), ""},
		"one of another message":       {cancelledBy("TIMER_DEL_UNIQKEY=B2,TIMER_DELIVER_MS=1060000"), "delivered orders/1"},
		"one of another time":          {cancelledBy("TIMER_DEL_UNIQKEY=A1,TIMER_DELIVER_MS=1030000"), "delivered orders/1"},
		"one that comes too late":      {func(*fixture) proto.Message { return sendOf(order("TIMER_DEL_UNIQKEY=A1,TIMER_DELIVER_MS=5")) }, "BAD_MESSAGE"},
		"one that a replica cannot read": {func(f *fixture) proto.Message {
			f.oldReplica = true
			return sendOf(order("TIMER_DEL_UNIQKEY=A1,TIMER_DELIVER_MS=1060000"))
		}, "UNAVAILABLE"},
	}.run(t)
}
