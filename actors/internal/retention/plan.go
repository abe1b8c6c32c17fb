// Package retention decides which segments of the commit log may be deleted: those past
// fileReservedTime and, on a nearly full disk, those that every group has read. It is plain
// code with no actor, disk or clock. The clean actor in package persist deletes them.
package retention

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
)

// YoungAge is the age under which timers and half messages are copied out of a segment
// only if that pays, so that no retention, however short, rewrites them without end.
const YoungAge = time.Hour

// NearlyFullBytes is the free space under which messages may go before their time.
// Its cap keeps a large disk that other programs have filled, but that still has
// room, from counting as nearly full.
func NearlyFullBytes(space vfs.Space) int64 { return min(space.TotalBytes/100*15, 8<<30) }

// overWatermark reports whether the volume is fuller than diskMaxUsedSpaceRatio.
func overWatermark(settings *brokerconfig.Settings, space vfs.Space) bool {
	return space.FreeBytes < space.TotalBytes/100*int64(100-settings.DiskMaxUsedPercent)
}

// LackingBytes is how much must be freed for the disk not to be nearly full.
func LackingBytes(settings *brokerconfig.Settings, space vfs.Space) int64 {
	if !overWatermark(settings, space) && space.FreeBytes > commitlog.ReserveBytes(space) {
		return 0
	}
	return max(0, NearlyFullBytes(space)-space.FreeBytes)
}

// Segment is a segment of the log as retention sees it.
type Segment struct {
	commitlog.Segment
	// age is that of its newest message.
	age time.Duration
	// Open: the log is still written to it, so it must be closed before it can go.
	Open bool
}

// ListSegments lists what retention might delete. The open segment goes only for its
// messages: the snapshot that replaces it would be next.
func ListSegments(stored []commitlog.Segment, tip *local.LogTip, age func(logOffset, storeTimeMS int64) time.Duration) (segments []Segment) {
	last := stored[len(stored)-1]
	for _, closed := range stored[:len(stored)-1] {
		lastMessageBy := closed.End - 1
		if tip.MessageLogOffset >= closed.Start && tip.MessageTimeMs == closed.LastMessageMS {
			lastMessageBy = min(lastMessageBy, tip.MessageLogOffset)
		}
		segments = append(segments, Segment{Segment: closed, age: age(lastMessageBy, closed.LastMessageMS)})
	}
	if tip.MessageLogOffset >= last.Start {
		segments = append(segments, Segment{Segment: last, age: age(tip.MessageLogOffset, tip.MessageTimeMs), Open: true})
	}
	return segments
}

// OlderThan returns the segments that have reached an age. An age may be reckoned too
// low, never too high, so those before such a segment have reached it too.
func OlderThan(segments []Segment, age time.Duration) []Segment {
	for len(segments) > 0 && segments[len(segments)-1].age < age {
		segments = segments[:len(segments)-1]
	}
	return segments
}

// ExpiredNow returns the segments that are past fileReservedTime, if this is a time to delete them.
func ExpiredNow(settings *brokerconfig.Settings, segments []Segment, space vfs.Space, hour int) []Segment {
	if !overWatermark(settings, space) && !slices.Contains(settings.DeleteHours, hour) {
		return nil
	}
	return OlderThan(segments, settings.Retention)
}

// EndingBy returns the segments that end by a log offset. The open one is left out while
// it is small, or a disk that others have filled would get a new segment at each round.
func EndingBy(segments []Segment, logOffset int64, space vfs.Space) []Segment {
	past := slices.IndexFunc(segments, func(s Segment) bool {
		return s.End > logOffset || s.Open && s.End-s.Start < commitlog.ReserveBytes(space)/8
	})
	if past < 0 {
		return segments
	}
	return segments[:past]
}

// ClosedOnly leaves out the open segment.
func ClosedOnly(segments []Segment) []Segment {
	if len(segments) > 0 && segments[len(segments)-1].Open {
		return segments[:len(segments)-1]
	}
	return segments
}

// Budget decides whether deleting segments pays for copying what is pending in them.
type Budget struct {
	// WantedBytes is how much should be freed, and CopyBytes how much the disk can take from one segment.
	WantedBytes, CopyBytes int64
	// RoundBytes is what a round writes besides the copies.
	RoundBytes int64
	// CopiesPerFreed is how many bytes may be copied to free one.
	CopiesPerFreed int64
	// AnyGain lifts that limit, and asks only that more is freed than a round for each segment writes.
	AnyGain      bool
	PendingBytes func(Segment) (int64, error)
}

// Choose returns the first segments that free what is wanted, or else as many as pay.
// Every copy is paid for with bytes that are gone for good, so an idle broker comes to rest.
func (b Budget) Choose(candidates []Segment) (chosen []Segment, err error) {
	var freedBytes, copiedBytes int64
	for i, candidate := range candidates {
		pendingBytes, err := b.PendingBytes(candidate)
		if err != nil || pendingBytes > b.CopyBytes {
			return chosen, err
		}
		copiedBytes += pendingBytes
		freedBytes += candidate.End - candidate.Start - pendingBytes
		price := copiedBytes/b.CopiesPerFreed + b.RoundBytes
		if b.AnyGain {
			price = min(price, int64(i+1)*b.RoundBytes)
		}
		if copiedBytes > 0 && freedBytes < price {
			continue
		}
		chosen = candidates[:i+1]
		if freedBytes >= b.WantedBytes {
			break
		}
	}
	return chosen, nil
}
