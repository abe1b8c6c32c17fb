package consumequeue

import (
	"errors"
	"net/netip"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

// Filter chooses messages.
type Filter interface {
	// MayMatch spares the reading of messages whose tag hash rules them out.
	MayMatch(tagHash int32) bool
	Matches(messages.Record) bool
}

// Selection says what to read from a queue.
type Selection struct {
	// Offset lies in the queue.
	Offset      int64
	MaxMessages int
	// MaxBytes never holds back the first match.
	MaxBytes int
	// Filter may be nil.
	Filter Filter
	// Stop may be nil. It is asked after each message that the filter has seen, and ends the read there.
	Stop func() bool
	// Reserve may be nil. It is asked before the records get a buffer of so many bytes, and may end the read there.
	Reserve func(bytes int) bool
	// Host goes into each record as its store host.
	Host netip.AddrPort
}

// ErrNoRoom ends a read whose Reserve allows not even its first message.
var ErrNoRoom = errors.New("there is no memory for the next message")

// A read gives up after this many entries, or bytes of messages that do not match,
// so that one pull's time is bounded.
const (
	maxScanEntries = 16384
	maxScanBytes   = 16 << 20
)

// Read returns the records selected, in a buffer that is then the caller's, their count, and the offset
// to go on from. Holes are passed over, and so are damaged messages that no peer can repair.
func (q *Queue) Read(s Selection) (records buffer.Buffer, count int, next int64, err error) {
	reader := q.shared.Log.NewReader()
	defer reader.Borrow()()
	next, scannedBytes, ids := s.Offset, 0, q.shared.Jumps()
	end := min(q.End(), q.holes.advance(s.Offset, maxScanEntries))
	var entries []byte
	stopped := false
	for ; next < end && count < s.MaxMessages && scannedBytes < maxScanBytes && !stopped; next, entries = next+1, entries[EntryBytes:] {
		if len(entries) == 0 {
			next = q.holes.next(next)
			if next >= end {
				break
			}
			want := int64(s.MaxMessages - count)
			if s.Filter != nil || next > s.Offset {
				want = max(want, 256)
			}
			entries, err = q.entries(next, want)
			if err != nil {
				return buffer.Buffer{}, 0, 0, err
			}
			if count == 0 {
				q.prefetch(&reader, entries, s)
			}
		}
		e, intact := parseEntry(entries, q.id, next)
		if !intact {
			return buffer.Buffer{}, 0, 0, BadEntryError{next}
		}
		if s.Filter != nil && !s.Filter.MayMatch(e.tagHash) {
			continue
		}
		if count > 0 && len(records.Bytes)+int(e.size) > s.MaxBytes {
			break
		}
		if records.Room() < int(e.size) {
			likely := int(e.size) * int(min(int64(s.MaxMessages-count), q.holes.count(next, end)))
			grown := s.grow(&records, likely, int(e.size))
			if !grown && count == 0 {
				return buffer.Buffer{}, 0, 0, ErrNoRoom
			}
			if !grown {
				break
			}
		}
		record, err := q.fetch(&reader, next, e)
		if err != nil {
			return buffer.Buffer{}, 0, 0, err
		}
		wanted := record != nil && (s.Filter == nil || s.Filter.Matches(record))
		stopped = s.Stop != nil && s.Stop()
		if !wanted {
			scannedBytes += int(e.size)
			continue
		}
		records.Bytes = record.AppendServed(records.Bytes, ids.MessageID(e.logOffset), s.Host)
		count++
	}
	if count == 0 {
		records.Release()
	}
	return records, count, next, nil
}

// grow makes room for the bytes that are likely to follow or, if Reserve refuses that, for the next message alone.
func (s *Selection) grow(records *buffer.Buffer, likelyBytes, nextBytes int) bool {
	least := len(records.Bytes) + nextBytes
	for _, size := range [...]int{max(min(len(records.Bytes)+likelyBytes, s.MaxBytes), least), least} {
		if s.Reserve == nil || s.Reserve(size) {
			records.Resize(size)
			return true
		}
	}
	return false
}

// Count is how many messages the queue has from one offset up to another.
func (q *Queue) Count(from, to int64) int64 { return q.holes.count(from, to) }

// prefetch has the reader gather the messages that a selection is likely to take.
func (q *Queue) prefetch(reader *commitlog.Reader, entries []byte, s Selection) {
	if len(entries) < commitlog.MinPrefetch*EntryBytes || s.MaxMessages < commitlog.MinPrefetch {
		return
	}
	spans, bytes := make([]vfs.Span, 0, min(s.MaxMessages, len(entries)/EntryBytes)), 0
	for ; len(entries) > 0 && len(spans) < s.MaxMessages; entries = entries[EntryBytes:] {
		e := decodeEntry(entries) // a bad one only wastes the prefetch, and Read checks each
		if e.size < 0 || bytes+int(e.size) > s.MaxBytes {
			break
		}
		if e.size > 0 && (s.Filter == nil || s.Filter.MayMatch(e.tagHash)) {
			spans, bytes = append(spans, vfs.Span{At: e.logOffset, Bytes: int(e.size)}), bytes+int(e.size)
		}
	}
	reader.Prefetch(spans)
}

// fetch reads and checks an entry's message. It returns nil for one that is lost or expired.
func (q *Queue) fetch(reader *commitlog.Reader, offset int64, e entry) (messages.Record, error) {
	if e.size == 0 {
		return nil, nil
	}
	f, err := reader.Frame(e.logOffset, int(e.size))
	if f == nil {
		return nil, err
	}
	return q.recordIn(f, offset)
}

// fetchHead is fetch for the fields before the body. Many searches run at once, so none holds a large message whole.
func (q *Queue) fetchHead(reader *commitlog.Reader, offset int64, e entry) (messages.Record, error) {
	if e.size > commitlog.HeadBytes {
		if head := reader.Head(e.logOffset, int(e.size)); head != nil {
			return q.recordIn(head, offset)
		}
	}
	return q.fetch(reader, offset, e)
}

// recordIn returns a frame's message, which must be the one at an offset of this queue.
func (q *Queue) recordIn(f frame.Frame, offset int64) (messages.Record, error) {
	id, record, ok := f.Message()
	if !ok || id != q.id || record.QueueOffset() != offset {
		return nil, BadEntryError{offset}
	}
	return record, nil
}

// StoreTime gives the store time of the first readable message from an offset on,
// in steps of 1 or -1. It is -1 if there is none.
func (q *Queue) StoreTime(offset, step int64) (int64, error) {
	_, storeTimeMS, err := q.nearestReadable(offset, step)
	return storeTimeMS, err
}

// nearestReadable is StoreTime, with the message's log offset.
func (q *Queue) nearestReadable(offset, step int64) (logOffset, storeTimeMS int64, err error) {
	reader := q.shared.Log.NewReader()
	defer reader.Borrow()()
	for offset = q.holes.step(offset, step); offset >= q.start && offset < q.end; offset = q.holes.step(offset+step, step) {
		e, err := q.entry(offset)
		if err != nil {
			return 0, 0, err
		}
		record, err := q.fetchHead(&reader, offset, e)
		if err != nil {
			return 0, 0, err
		}
		if record != nil {
			return e.logOffset, record.StoreTimeMS(), nil
		}
	}
	return 0, -1, nil
}

// OffsetAt returns the first offset stored at or after a time, or the queue's end.
func (q *Queue) OffsetAt(timeMS int64) (int64, error) {
	return q.search(func(offset int64) (bool, error) {
		stored, err := q.StoreTime(offset, +1)
		return stored < 0 || stored >= timeMS, err
	})
}

// BytesBehind is how many bytes of log lie after the message at an offset in the queue.
func (q *Queue) BytesBehind(offset int64) (int64, error) {
	offset = q.holes.next(offset)
	if offset >= q.end {
		return 0, nil
	}
	e, err := q.entry(offset)
	return q.shared.Log.End() - e.logOffset, err
}
