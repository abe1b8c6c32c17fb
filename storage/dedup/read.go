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
	r := reader{window: w, wallNowMS: wallNow.UnixMilli()}
	defer r.flush()
	return log.Scan(from, to, func(f frame.Frame, logOffset int64) error {
		r.takeFrame(f, logOffset)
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

// reader adds the messages of the log to a window, a few at a time.
type reader struct {
	window    *Window
	wallNowMS int64
	// These describe the messages that are yet to be added.
	count    int
	keys     [KeysAtOnce]Key
	receipts [KeysAtOnce]Receipt
	storedMS [KeysAtOnce]int64
}

func (r *reader) flush() {
	r.window.fetch(r.keys[:r.count])
	for i := range r.count {
		r.window.add(r.keys[i], r.receipts[i], r.storedMS[i])
	}
	r.count = 0
}

// takeFrame adds the message of a frame, if a send with a mark has put it there.
func (r *reader) takeFrame(f frame.Frame, logOffset int64) {
	if f.Kind() == frame.KindCommitted {
		r.flush()
		r.window.NoteCommit(f.Handle())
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
	ageMS := max(r.wallNowMS-record.StoreTimeMS(), record.StoreTimeMS()-r.wallNowMS)
	r.keys[r.count] = r.window.keyOf(record).InTopic(f.Generation())
	r.receipts[r.count], r.storedMS[r.count] = receipt, r.window.nowMS-ageMS
	r.count++
	if r.count == KeysAtOnce {
		r.flush()
	}
}
