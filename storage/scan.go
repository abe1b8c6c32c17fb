package storage

import (
	"bytes"
	"errors"
	"fmt"
)

const scanWindowBytes = 1 << 20

// window reads the log forwards in large pieces.
type window struct {
	reader logReader
	start  int64
	data   []byte
}

// at returns the bytes from logOffset on: at least length of them, if the segment has them.
func (w *window) at(logOffset int64, length int) ([]byte, error) {
	if logOffset < w.start || logOffset+int64(length) > w.start+int64(len(w.data)) {
		ahead := min(scanWindowBytes, w.reader.log.written.Load()-logOffset)
		data, err := w.reader.read(logOffset, max(length, int(ahead)))
		if err != nil {
			return nil, err
		}
		// A file that is too long must not hide the next segment.
		w.start, w.data = logOffset, data[:max(0, min(int64(len(data)), w.reader.limit-logOffset))]
	}
	return w.data[logOffset-w.start:], nil
}

// frameAt returns the intact frame at logOffset that ends by limit, or nil.
func (w *window) frameAt(logOffset, limit int64) (frame, error) {
	data, err := w.at(logOffset, frameHeaderBytes)
	if err != nil || !plausibleFrame(data, limit-logOffset) {
		return nil, err
	}
	if data, err = w.at(logOffset, frameLength(data)); err != nil {
		return nil, err
	}
	return soundFrame(data, w.reader.log.id, logOffset), nil
}

// nextCandidate returns the first place after logOffset at which a frame might start.
func (w *window) nextCandidate(logOffset, limit int64) (int64, error) {
	for at := logOffset + 1; at < limit; {
		data, err := w.at(at, frameHeaderBytes)
		if err != nil {
			return 0, err
		}
		if len(data) < frameHeaderBytes { // the end of a file: go on with the next segment
			segments := w.reader.log.list()
			if next := segmentIndex(segments, logOffset) + 1; next < len(segments) {
				return min(segments[next].base, limit), nil
			}
			break
		}
		if i := bytes.Index(data[frameMagicAt:], []byte(frameMagic)); i >= 0 {
			return min(at+int64(i), limit), nil
		}
		at += int64(len(data) - frameHeaderBytes + 1)
		logOffset = at - 1
	}
	return limit, nil
}

// nextFrame returns the first intact frame from logOffset on, and its log offset, or nil.
func (w *window) nextFrame(logOffset, limit int64) (f frame, at int64, err error) {
	for at = logOffset; at < limit && err == nil; {
		if f, err = w.frameAt(at, limit); f != nil || err != nil {
			break
		}
		at, err = w.nextCandidate(at, limit)
	}
	return f, at, err
}

// traverse visits each intact frame between two log offsets, and reports the stretches
// between them. A frame is good only during its visit.
func (l *commitLog) traverse(from, to int64, visit func(frame, int64) error, damaged func(extent) error) error {
	w := window{reader: logReader{log: l}}
	defer w.reader.borrow()()
	soundTo := from
	for soundTo < to {
		f, at, err := w.nextFrame(soundTo, to)
		if errors.Is(err, errExpired) { // retention has overtaken the scan
			soundTo = l.start.Load()
			continue
		} else if err != nil {
			return err
		} else if f == nil {
			break
		}
		if at > soundTo {
			if err := damaged(extent{soundTo, at}); err != nil {
				return err
			}
		}
		if err = f.understood(); err == nil {
			err = visit(f, at)
		}
		if err != nil {
			place := l.damageAt(at, 0)
			return fmt.Errorf("storage: segment %s, byte %d: %w", place.Segment, place.Byte, err)
		}
		soundTo = at + int64(len(f))
	}
	if soundTo < to {
		return damaged(extent{soundTo, to})
	}
	return nil
}

// wholeEntryAt returns the entry at logOffset if every frame of it is intact, or else nil.
func (w *window) wholeEntryAt(logOffset, limit int64) ([]byte, error) {
	header, err := w.frameAt(logOffset, limit)
	if header == nil || header.kind() != kindEntry || len(header) < entryHeaderBytes {
		return nil, err
	}
	length := header.entryHeader().length
	if length < len(header) || int64(length) > limit-logOffset {
		return nil, nil
	}
	entry, err := w.at(logOffset, length)
	if len(entry) < length {
		return nil, err
	}
	for at := 0; at < length; {
		f := soundFrame(entry[at:length], w.reader.log.id, logOffset+int64(at))
		if f == nil {
			return nil, nil
		}
		at += len(f)
	}
	return entry[:length], nil
}
