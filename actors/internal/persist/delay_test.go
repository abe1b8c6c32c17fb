package persist

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestWhenAMessageIsDue(t *testing.T) {
	// Half a millisecond past a whole one, to show that delays round up.
	now, levels := time.UnixMicro(1_000_000_500), []time.Duration{time.Second, 5 * time.Second, 2 * time.Hour}
	const huge = "99999999999999999999999"
	due := func(pairs string) (int64, *messages.Error) {
		properties := messages.Properties(strings.NewReplacer("=", "\x01", ",", "\x02").Replace(pairs))
		return marksOf(messages.AppendRecord(nil, &messages.Fields{Properties: properties})).delay.due(levels, time.Hour, now)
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
