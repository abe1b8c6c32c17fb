package persist

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs"
)

func TestWhatRetentionDeletes(t *testing.T) {
	const gib = 1 << 30
	for name, c := range map[string]struct {
		hour              int
		totalGiB, freeGiB int64
		ageHours          []int // of each segment, of 1 GiB
		gentle, lastEmpty bool
		want              purge
	}{
		"nothing outside the delete hour":        {hour: 5, totalGiB: 40, freeGiB: 30, ageHours: []int{99, 1}},
		"the expired at the delete hour":         {hour: 4, totalGiB: 40, freeGiB: 30, ageHours: []int{99, 72, 71, 1}, want: purge{start: 2 * gib}},
		"the last segment on a quiet broker":     {hour: 4, totalGiB: 40, freeGiB: 30, ageHours: []int{99, 80}, want: purge{start: 2 * gib, roll: true}},
		"not a last segment without messages":    {hour: 4, totalGiB: 40, freeGiB: 30, ageHours: []int{99, 99}, lastEmpty: true, want: purge{start: gib}},
		"the expired above the watermark":        {hour: 5, totalGiB: 40, freeGiB: 8, ageHours: []int{99, 2, 1}, want: purge{start: gib}},
		"just enough early on a cramped disk":    {hour: 5, totalGiB: 40, freeGiB: 4, ageHours: []int{99, 3, 2, 1}, want: purge{start: 2 * gib, early: 1}},
		"never the last segment early":           {hour: 5, totalGiB: 40, freeGiB: 0, ageHours: []int{2, 1}, want: purge{start: gib, early: 1}},
		"nothing early unless that is enabled":   {hour: 5, totalGiB: 40, freeGiB: 0, ageHours: []int{2, 1}, gentle: true},
		"nothing early on a large, filled disk":  {hour: 4, totalGiB: 4000, freeGiB: 40, ageHours: []int{2, 1}},
		"nothing from the future of a set clock": {hour: 4, totalGiB: 40, freeGiB: 30, ageHours: []int{-99, -100}},
	} {
		t.Run(name, func(t *testing.T) {
			now := time.Date(2026, 1, 10, c.hour, 0, 0, 0, time.UTC)
			var segments []storage.Segment
			tip := new(messages.LogTip)
			for i, age := range c.ageHours {
				segments = append(segments, storage.Segment{Start: int64(i) * gib, End: int64(i+1) * gib, LastMessageMS: now.Add(-time.Duration(age) * time.Hour).UnixMilli()})
				if i < len(c.ageHours)-1 || !c.lastEmpty {
					tip.MessageLogOffset = segments[i].Start
				}
			}
			settings := &view.Settings{Retention: 72 * time.Hour, DeleteHours: []int{4}, DiskMaxUsedPercent: 75, CleanForcibly: !c.gentle}
			require.Equal(t, c.want, planPurge(settings, segments, tip, vfs.Space{TotalBytes: c.totalGiB * gib, FreeBytes: c.freeGiB * gib}, now))
		})
	}
}
