package ledger

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestThinnedClockMarksMakeNoMessageOlder(t *testing.T) {
	// The clock has been a month ahead, so store times stand still while each second adds a mark.
	const stuckMS, seconds = 30 * 24 * 3600_000, 3 * maxClockMarks
	var marks ClockMarks
	for second := range int64(seconds) {
		marks = marks.with(ClockMarks{{LogOffset: 100 + second, StoreTimeMs: stuckMS, AheadMs: stuckMS - 1000*second}}, 0)
	}
	require.Len(t, marks, maxClockMarks)
	require.EqualValues(t, 7, marks.RetentionClockMS(99, 7))
	require.EqualValues(t, 7, marks.RetentionClockMS(2000, 7), "a mark has aged a message from before it")
	for second := range int64(seconds) {
		lateMS := marks.RetentionClockMS(100+second, stuckMS) - 1000*second
		require.True(t, lateMS >= 0 && lateMS < 30_000, "second %d is %d ms late", second, lateMS)
	}
	require.EqualValues(t, stuckMS-1000*(seconds-1), marks.AheadMS())

	last := &messages.ClockMark{LogOffset: 200 + seconds, StoreTimeMs: stuckMS}
	require.Equal(t, ClockMarks{marks[len(marks)-1], last}, marks.with(ClockMarks{last}, 150+seconds))
}
