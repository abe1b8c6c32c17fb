package decide

import (
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// What helps consumers to get on may use part of the disk's reserve, since their reading is what frees space.

// SetDiskSpace gives the Decider a new measurement of the disk.
func (d *Decider) SetDiskSpace(disk *local.DiskSpace) { d.disk, d.roomBytes = disk, disk.Bytes }

// takeRoom counts bytes against the disk, or refuses them. They may use reserveBytes of its reserve.
func (d *Decider) takeRoom(bytes int, reserveBytes int64) *messages.Error {
	if d.roomBytes < int64(bytes)-reserveBytes {
		return messages.Errorf(messages.Error_UNAVAILABLE, "%s", d.disk.GetReason())
	}
	d.roomBytes -= int64(bytes)
	return nil
}

// reserveForSend is how much of the reserve a send may use. One to a retry topic has the retries' share. Of other
// sends, the one that crosses into it may use an eighth. The disk would otherwise stay a few bytes
// short of full, and refuse every send with no word of it and no hand-over.
func (d *Decider) reserveForSend(msg *messages.Send) int64 {
	if d.roomBytes >= int64(len(msg.Records)) {
		return 0
	}
	for rest := msg.Records; len(rest) > 0; {
		var record messages.Record
		record, rest, _ = messages.CutRecord(rest) // countRecords has checked them
		switch {
		case isRetry(record):
		case d.roomBytes > 0:
			return d.disk.GetRetryBytes() / 4
		default:
			return 0
		}
	}
	return d.disk.GetRetryBytes()
}

// takeRoomForDelivery returns the first timers that fit, and refuses if not even one does. Ordinary timers, which may be very
// many, may use half of the retries' share of the reserve. Timers go in order, so those that are due with a retry go with it.
func (d *Decider) takeRoomForDelivery(timers []*local.PendingMessage) ([]*local.PendingMessage, *messages.Error) {
	reserveBytes := d.disk.GetRetryBytes() / 2
	if slices.ContainsFunc(timers, func(t *local.PendingMessage) bool { return len(t.Record) > 0 && isRetry(t.Record) }) {
		reserveBytes = d.disk.GetRetryBytes()
	}
	for i, timer := range timers {
		refusal := d.takeRoom(len(timer.Record), reserveBytes)
		if refusal != nil && i == 0 {
			return nil, refusal
		}
		if refusal != nil {
			return timers[:i], nil
		}
	}
	return timers, nil
}

// countTimerBytes begins a segment after each quarter of the reserve in timers. A full disk
// could not otherwise carry them out of their segment, and so would never have room to deliver them.
func (d *Decider) countTimerBytes(bytes int) {
	d.timerBytes += int64(bytes)
	limit := d.disk.GetRetryBytes() / 2
	if limit > 0 && d.timerBytes > limit {
		d.openEntry().OpenSegment()
		d.timerBytes = int64(bytes)
	}
}

func isRetry(record messages.Record) bool { return messages.IsRetryTopic(string(record.Topic())) }
