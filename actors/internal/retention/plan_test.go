package retention

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
)

const gib = 1 << 30

var usual = &brokerconfig.Settings{Retention: 72 * time.Hour, DeleteHours: []int{4}, DiskMaxUsedPercent: 75}

// segmentsAged makes segments of 1 GiB, the last of which is open.
func segmentsAged(lastEmpty bool, ageHours ...int64) []Segment {
	var stored []commitlog.Segment
	tip := new(local.LogTip)
	for i, age := range ageHours {
		stored = append(stored, commitlog.Segment{Start: int64(i) * gib, End: int64(i+1) * gib, LastMessageMS: -age})
		if i < len(ageHours)-1 || !lastEmpty {
			tip.MessageLogOffset, tip.MessageTimeMs = stored[i].Start, -age
		}
	}
	return ListSegments(stored, tip, func(_, storeTime int64) time.Duration { return time.Duration(-storeTime) * time.Hour })
}

func TestWhatExpires(t *testing.T) {
	// outcome is the log's new start, and whether the open segment goes too.
	type outcome struct {
		start int64
		open  bool
	}
	for name, c := range map[string]struct {
		hour      int
		freeGiB   int64 // of 40
		ageHours  []int64
		lastEmpty bool
		want      outcome
	}{
		"nothing outside the delete hour":     {hour: 5, freeGiB: 30, ageHours: []int64{99, 1}},
		"the expired at the delete hour":      {hour: 4, freeGiB: 30, ageHours: []int64{99, 72, 71, 1}, want: outcome{start: 2 * gib}},
		"the last segment on a quiet broker":  {hour: 4, freeGiB: 30, ageHours: []int64{99, 80}, want: outcome{start: 2 * gib, open: true}},
		"not a last segment without messages": {hour: 4, freeGiB: 30, ageHours: []int64{99, 99}, lastEmpty: true, want: outcome{start: gib}},
		"the expired above the watermark":     {hour: 5, freeGiB: 8, ageHours: []int64{99, 2, 1}, want: outcome{start: gib}},
		"nothing else on a full disk":         {hour: 5, freeGiB: 0, ageHours: []int64{2, 1}},
		"one before an expired one":           {hour: 4, freeGiB: 30, ageHours: []int64{-99, 80, 1}, want: outcome{start: 2 * gib}},
	} {
		t.Run(name, func(t *testing.T) {
			due := ExpiredNow(usual, segmentsAged(c.lastEmpty, c.ageHours...), vfs.Space{TotalBytes: 40 * gib, FreeBytes: c.freeGiB * gib}, c.hour)
			var got outcome
			for _, segment := range due {
				got = outcome{segment.End, segment.Open}
			}
			require.Equal(t, c.want, got)
		})
	}
}

func TestWhenADiskIsNearlyFull(t *testing.T) {
	require.Zero(t, LackingBytes(usual, vfs.Space{TotalBytes: 40 * gib, FreeBytes: 8 * gib}))
	require.InDelta(t, 2*gib, LackingBytes(usual, vfs.Space{TotalBytes: 40 * gib, FreeBytes: 4 * gib}), 100)
	require.Zero(t, LackingBytes(usual, vfs.Space{TotalBytes: 4000 * gib, FreeBytes: 40 * gib}))
}

func TestWhichSegmentsPayForTheirCopies(t *testing.T) {
	for name, c := range map[string]struct {
		pendingPercent  []int64
		wantedGiB, want int
	}{
		"just enough":                    {pendingPercent: []int64{0, 0, 0}, wantedGiB: 2, want: 2},
		"more where some is copied":      {pendingPercent: []int64{10, 0, 0, 0}, wantedGiB: 2, want: 3},
		"not mostly timers":              {pendingPercent: []int64{87, 87, 0}, wantedGiB: 1},
		"timers with enough behind them": {pendingPercent: []int64{87, 0}, wantedGiB: 1, want: 2},
		"only as far as it pays":         {pendingPercent: []int64{30, 90, 90}, wantedGiB: 2, want: 1},
		"not more than the disk takes":   {pendingPercent: []int64{0, 99, 0, 0}, wantedGiB: 3, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			b := Budget{WantedBytes: int64(c.wantedGiB) * gib, CopyBytes: gib / 100 * 95, CopiesPerFreed: 1,
				PendingBytes: func(s Segment) (int64, error) { return gib / 100 * c.pendingPercent[s.Start/gib], nil }}
			chosen, err := b.Choose(segmentsAged(false, make([]int64, len(c.pendingPercent))...))
			require.NoError(t, err)
			require.Len(t, chosen, c.want)
		})
	}
}
