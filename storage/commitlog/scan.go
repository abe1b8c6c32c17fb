package commitlog

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/troupemq/troupe/storage/frame"
)

// ScanWindowBytes is how much a scan reads at once.
const ScanWindowBytes = 1 << 20

// window reads the log forwards in large pieces.
type window struct {
	Reader
	start int64
	data  []byte
}

func (l *Log) newWindow() window { return window{Reader: l.NewReader()} }

// at returns the bytes from logOffset on: at least length of them, if the segment has them.
func (w *window) at(logOffset int64, length int) ([]byte, error) {
	if logOffset < w.start || logOffset+int64(length) > w.start+int64(len(w.data)) {
		ahead := min(ScanWindowBytes, w.log.End()-logOffset)
		data, err := w.Read(logOffset, max(length, int(ahead)))
		if err != nil {
			return nil, err
		}
		// A file that is too long must not hide the next segment.
		w.start, w.data = logOffset, data[:max(0, min(int64(len(data)), w.limit-logOffset))]
	}
	return w.data[logOffset-w.start:], nil
}

// frameAt returns the intact frame at logOffset that ends by limit, or nil.
func (w *window) frameAt(logOffset, limit int64) (frame.Frame, error) {
	data, err := w.at(logOffset, frame.HeaderBytes)
	if err != nil || !frame.Plausible(data, limit-logOffset) {
		return nil, err
	}
	data, err = w.at(logOffset, frame.Length(data))
	if err != nil {
		return nil, err
	}
	return frame.Intact(data, w.log.id, logOffset), nil
}

// nextCandidate returns the first place after logOffset at which a frame might start.
func (w *window) nextCandidate(logOffset, limit int64) (int64, error) {
	for at := logOffset + 1; at < limit; {
		data, err := w.at(at, frame.HeaderBytes)
		if err != nil {
			return 0, err
		}
		if len(data) < frame.HeaderBytes { // the end of a file: go on with the next segment
			segments := w.log.segmentList()
			return min(segmentEnd(segments, segmentIndex(segments, logOffset)), limit), nil
		}
		if i := bytes.Index(data[frame.MagicAt:], []byte(frame.Magic)); i >= 0 {
			return min(at+int64(i), limit), nil
		}
		at += int64(len(data) - frame.HeaderBytes + 1)
		logOffset = at - 1
	}
	return limit, nil
}

// nextFrame returns the first intact frame from logOffset on, and its log offset, or else nil and the limit.
func (w *window) nextFrame(logOffset, limit int64) (frame.Frame, int64, error) {
	for logOffset < limit {
		f, err := w.frameAt(logOffset, limit)
		if f != nil || err != nil {
			return f, logOffset, err
		}
		logOffset, err = w.nextCandidate(logOffset, limit)
		if err != nil {
			return nil, 0, err
		}
	}
	return nil, limit, nil
}

// Scan visits each intact frame between two log offsets, and reports the damaged extents
// between them. A frame is good only during its visit. Either function may be nil.
func (l *Log) Scan(from, to int64, visit func(frame.Frame, int64) error, damaged func(Extent) error) (err error) {
	w := l.newWindow()
	defer w.Borrow()()
	for from < to && err == nil {
		from, err = w.scanFrame(from, to, visit, damaged)
	}
	if errors.Is(err, ErrStopScan) {
		return nil
	}
	return err
}

// scanFrame is one step of Scan. It returns where the next begins.
func (w *window) scanFrame(from, to int64, visit func(frame.Frame, int64) error, damaged func(Extent) error) (int64, error) {
	f, at, err := w.nextFrame(from, to)
	if errors.Is(err, ErrExpired) { // retention has overtaken the scan
		return w.log.Start(), nil
	}
	if err == nil && at > from && damaged != nil {
		err = damaged(Extent{from, at})
	}
	if f == nil || err != nil {
		return to, err
	}
	err = f.CheckSupported()
	if err == nil && visit != nil {
		err = visit(f, at)
	}
	if err != nil {
		place := w.log.Place(at, 0)
		return to, fmt.Errorf("storage: segment %s, byte %d: %w", place.Segment, place.Byte, err)
	}
	return at + int64(len(f)), nil
}

// damageIn lists the damaged extents between two log offsets.
func (l *Log) damageIn(from, to int64) (damage Extents, err error) {
	err = l.Scan(from, to, nil, func(bad Extent) error {
		damage = append(damage, bad)
		return nil
	})
	return damage, err
}

// wholeEntryAt returns the entry at logOffset if every frame of it is intact, or else nil.
func (w *window) wholeEntryAt(logOffset, limit int64) ([]byte, error) {
	header, err := w.frameAt(logOffset, limit)
	if header == nil || header.Kind() != frame.KindEntry || len(header) < frame.EntryHeaderBytes {
		return nil, err
	}
	length := header.EntryHeader().Length
	if length < len(header) || int64(length) > limit-logOffset {
		return nil, nil
	}
	entry, err := w.at(logOffset, length)
	if len(entry) < length {
		return nil, err
	}
	for at := 0; at < length; {
		f := frame.Intact(entry[at:length], w.log.id, logOffset+int64(at))
		if f == nil {
			return nil, nil
		}
		at += len(f)
	}
	return entry[:length], nil
}

// Entries returns whole entries from a log offset at which one begins, up to a
// limit at which one ends: one, and more up to maxBytes. An applied entry that is
// damaged gives ErrRepairing while a peer may repair it, and is otherwise rebuilt round its damage.
func (l *Log) Entries(logOffset, limit int64, maxBytes int) (entries [][]byte, err error) {
	w := l.newWindow()
	defer w.Close()
	for size := 0; logOffset < limit; {
		entry, err := w.wholeEntryAt(logOffset, limit)
		if entry == nil && err == nil {
			w.Close()
			if logOffset < l.Applied() {
				entry, err = l.rebuildEntry(logOffset)
			} else { // damage past the applied part is left to recovery
				err = fmt.Errorf("storage: %v", l.Place(logOffset, 1))
			}
		}
		size += len(entry)
		if len(entries) > 0 && (entry == nil || size > maxBytes) {
			break
		}
		if err != nil {
			return nil, err
		}
		entries, logOffset = append(entries, bytes.Clone(entry)), logOffset+int64(len(entry))
	}
	return entries, nil
}

// headerFrom finds the first intact entry header that begins from a log offset on
// and before a limit. Its index is 0 if there is none.
func (l *Log) headerFrom(logOffset, limit int64) (frame.EntryHeader, int64, error) {
	w := l.newWindow()
	defer w.Close()
	for logOffset < limit {
		f, at, err := w.nextFrame(logOffset, min(limit+frame.EntryHeaderBytes, l.End()))
		if f == nil || at >= limit {
			return frame.EntryHeader{}, 0, err
		}
		if f.IsEntryHeader() {
			return f.EntryHeader(), at, nil
		}
		logOffset = at + int64(len(f))
	}
	return frame.EntryHeader{}, 0, nil
}

// headerBefore finds the last intact entry header that begins before a log offset. If
// there is none its index and length are 0, and its place is the log's start.
func (l *Log) headerBefore(logOffset int64) (header frame.EntryHeader, headerAt int64, err error) {
	for back := int64(64 << 10); ; back *= 4 {
		start := l.Start()
		headerAt = max(start, logOffset-back)
		first := headerAt == start
		err = l.Scan(headerAt, min(logOffset+frame.EntryHeaderBytes-1, l.End()), func(f frame.Frame, at int64) error {
			if f.Kind() == frame.KindEntry {
				header, headerAt = f.EntryHeader(), at
			}
			return nil
		}, nil)
		if err != nil || header.Index > 0 || first {
			return header, headerAt, err
		}
	}
}
