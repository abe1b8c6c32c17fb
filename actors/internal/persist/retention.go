package persist

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs"
)

// reserveBytes is the free space that sends may not use.
var reserveBytes = storage.ReserveBytes

// crampedBytes is the free space under which messages may go before their time.
// Its cap keeps a large disk that other programs have filled, but that still has
// room, from counting as cramped.
func crampedBytes(space vfs.Space) int64 { return min(space.TotalBytes/100*15, 8<<30) }

// purge is a plan for deleting the log's oldest segments.
type purge struct {
	// start is the log's new start, or 0 if nothing is to go.
	start int64
	// roll: the last segment must be closed, so that it can go now or later.
	roll bool
	// early counts the segments that go before their time.
	early int
}

// planPurge decides what retention deletes now.
func planPurge(settings *view.Settings, segments []storage.Segment, tip *messages.LogTip, space vfs.Space, now time.Time) purge {
	full := space.FreeBytes < space.TotalBytes/100*int64(100-settings.DiskMaxUsedPercent)
	if !full && !slices.Contains(settings.DeleteHours, now.Hour()) {
		return purge{}
	}
	var needBytes int64
	if full && settings.CleanForcibly {
		needBytes = crampedBytes(space) - space.FreeBytes
	}
	var plan purge
	for i, segment := range segments {
		expired := now.Sub(time.UnixMilli(segment.LastMessageMS)) >= settings.Retention
		if i == len(segments)-1 {
			// The last segment goes only for its messages: the snapshot that replaces it would be next.
			plan.roll = expired && tip.MessageLogOffset >= segment.Start
			if plan.roll {
				plan.start = segment.End
			}
			break
		}
		if !expired && needBytes <= 0 {
			break
		}
		if !expired {
			plan.early++
		}
		plan.start, needBytes = segment.End, needBytes-(segment.End-segment.Start)
	}
	return plan
}
