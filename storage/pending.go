package storage

import (
	"bytes"

	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
)

// Timers are read by a scan of the log if they are many, and on average no further apart than this.
const (
	minScannedTimers = 64
	maxTimerGapBytes = 8 << 10
)

// ReadTimers returns the records of the first of some timers: one, and more until they have maxBytes.
// The record of one that is lost is empty.
func (r *Reader) ReadTimers(timers []ledger.Timer, maxBytes int) (records []*local.PendingMessage, err error) {
	for size := 0; len(records) < len(timers) && size < maxBytes; {
		timer := timers[len(records)]
		pending, err := r.Pending(timer.Handle, timer.LogOffset)
		if err != nil {
			return nil, err
		}
		pending.DueMs = timer.DueMS
		records, size = append(records, pending), size+len(pending.Record)
	}
	return records, nil
}

// ScanTimers is ReadTimers for timers that are in the log's order. It reads those that lie close together in large pieces.
func (r *Reader) ScanTimers(timers []ledger.Timer, maxBytes int) (records []*local.PendingMessage, err error) {
	if len(timers) < minScannedTimers || timers[len(timers)-1].LogOffset-timers[0].LogOffset > int64(len(timers))*maxTimerGapBytes {
		return r.ReadTimers(timers, maxBytes)
	}
	size := 0
	// An error only ends the scan early. The next call begins there, and meets it in ReadTimers.
	_ = r.log.Scan(timers[0].LogOffset, r.log.Applied(), func(f frame.Frame, logOffset int64) error {
		timer := timers[len(records)]
		if logOffset < timer.LogOffset {
			return nil
		}
		if f.Kind() != frame.KindTimer || ledger.TimerOf(f, logOffset) != timer {
			return commitlog.ErrStopScan
		}
		records = append(records, &local.PendingMessage{Handle: timer.Handle, LogOffset: logOffset, DueMs: timer.DueMS,
			Generation: f.Generation(), Record: bytes.Clone(f.Record())})
		size += len(f.Record())
		if len(records) == len(timers) || size >= maxBytes {
			return commitlog.ErrStopScan
		}
		return nil
	}, nil)
	if len(records) == 0 { // the first is damaged, and reading it alone has that repaired or reported
		return r.ReadTimers(timers[:1], maxBytes)
	}
	return records, nil
}
