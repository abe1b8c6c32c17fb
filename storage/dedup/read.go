package dedup

import (
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
)

// MaxReadBytes is the most of the log that one Read goes through. Recovery reads as much.
const MaxReadBytes = 256 << 20

// searchedBytes is how closely Read looks for the first message that is recent enough.
const searchedBytes = 8 << 20

// ReadTo is the log offset up to which the window has read the log.
func (w *Window) ReadTo() int64 { return w.readTo }

// Read adds the marked messages of the log, from ReadTo up to the end of an applied entry. It passes
// over damage, and over what is too old or too far back. wallNow is on the clock of the store times.
func (w *Window) Read(log *commitlog.Log, to int64, wallNow time.Time) error {
	from := max(w.readTo, log.Start(), to-MaxReadBytes)
	w.readTo = to
	from, err := skipOlder(log, from, to, wallNow.Add(-messages.MaxDedupWindow).UnixMilli())
	if err != nil {
		return err
	}
	return log.Scan(from, to, func(f frame.Frame, logOffset int64) error {
		w.takeFrame(f, logOffset, wallNow.UnixMilli())
		return nil
	}, nil)
}

// skipOlder returns a log offset before which every message was stored before a time. It bisects, since store times never go back.
func skipOlder(log *commitlog.Log, from, to, timeMS int64) (int64, error) {
	for to-from > searchedBytes {
		middle, older := from+(to-from)/2, false
		err := log.Scan(middle, to, func(f frame.Frame, _ int64) error {
			if f.Kind().RecordAt() == 0 {
				return nil
			}
			older = f.Record().StoreTimeMS() < timeMS
			return commitlog.ErrStopScan
		}, nil)
		switch {
		case err != nil:
			return 0, err
		case older:
			from = middle
		default:
			to = middle
		}
	}
	return from, nil
}

// takeFrame adds the message of a frame, if a send with a mark has put it there.
func (w *Window) takeFrame(f frame.Frame, logOffset, wallNowMS int64) {
	if f.Kind() == frame.KindCommitted {
		w.NoteCommit(f.Handle())
		return
	}
	if f.Kind().RecordAt() == 0 || f.Record().SendMark() == 0 {
		return
	}
	record := f.Record()
	receipt := Receipt{QueueID: record.QueueID(), LogOffset: logOffset}
	switch {
	case f.Kind() == frame.KindMessage:
		receipt.Kind, receipt.Number = Queued, record.QueueOffset()
	case f.Handle() != logOffset: // a timer's delivery, or a copy that retention has made
		return
	case f.Kind() == frame.KindTimer:
		receipt.Kind, receipt.Number = Timer, f.DueMS()
	default:
		receipt.Kind, receipt.Number = Half, record.StoreTimeMS()
	}
	// A store time that is ahead of the clock counts as age too, or its message would stay young for as long.
	ageMS := max(wallNowMS-record.StoreTimeMS(), record.StoreTimeMS()-wallNowMS)
	key := w.KeyOf(f.Generation(), record.SendMark(), record.Properties().Get(messages.PropertyUniqueID), record)
	w.add(key, receipt, w.nowMS-ageMS)
}
