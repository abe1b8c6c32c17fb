package commitlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/handles"
	"github.com/troupemq/troupe/storage/vfs"
)

// Prefetch pays from this many messages on, if they are on average no further apart than this.
const (
	MinPrefetch         = 4
	maxPrefetchGapBytes = 64 << 10
)

// longRunMessages is how many messages side by side make a read of their own cheaper than the mapping.
const longRunMessages = 8

// Reader reads at log offsets, holding on to one segment at a time.
type Reader struct {
	log     *Log
	file    *handles.Handle
	segment segment
	limit   int64 // how far the segment is known to reach
	buffer  buffer.Buffer
	pooled  bool // the buffer comes from the pool
	// ahead has the log offsets of what is in gathered, a part of the buffer.
	ahead    []vfs.Span
	gathered []byte
}

// NewReader returns a reader, which must be closed.
func (l *Log) NewReader() Reader { return Reader{log: l} }

// Borrow makes the reader use a pooled buffer, for a caller that keeps none of the bytes.
// It returns the function that closes the reader and gives the buffer back.
func (r *Reader) Borrow() (end func()) {
	r.pooled = true
	return func() {
		r.Close()
		r.buffer.Release()
	}
}

// room returns the buffer at a length, and forgets what was prefetched into it.
func (r *Reader) room(bytes int) []byte {
	r.ahead, r.buffer.Bytes = nil, r.buffer.Bytes[:0]
	if r.pooled {
		r.buffer.Grow(bytes)
	}
	r.buffer.Bytes = slices.Grow(r.buffer.Bytes, bytes)
	return r.buffer.Bytes[:bytes]
}

// Prefetch reads together, where that is cheaper, spans of the log that are about to be read in turn.
func (r *Reader) Prefetch(spans []vfs.Span) {
	if len(spans) < MinPrefetch || r.seek(spans[0].At) != nil || r.file == nil {
		return
	}
	runs, count, bytes := r.runsOf(spans)
	if count < MinPrefetch {
		return
	}
	r.gathered = r.room(bytes)
	if r.readRuns(runs, count) {
		r.ahead = spans[:count]
	}
}

// runsOf gives the places in the open file of the first count spans, with those that touch joined.
func (r *Reader) runsOf(spans []vfs.Span) (runs []vfs.Span, count, bytes int) {
	runs, end := make([]vfs.Span, 0, min(len(spans), 32)), spans[0].At
	for _, span := range spans {
		if span.At < end || span.At > r.limit-int64(span.Bytes) {
			break
		}
		if span.At == end && count > 0 {
			runs[len(runs)-1].Bytes += span.Bytes
		} else {
			runs = append(runs, vfs.Span{At: r.segment.Position(span.At), Bytes: span.Bytes})
		}
		end, count, bytes = span.At+int64(span.Bytes), count+1, bytes+span.Bytes
	}
	return runs, count, bytes
}

// readRuns fills r.gathered: with a read for each run if they are long, or else from the file's mapping.
// After a failure each message is read by itself, which finds the one at fault.
func (r *Reader) readRuns(runs []vfs.Span, messages int) bool {
	if messages >= len(runs)*longRunMessages {
		rest := r.gathered
		for _, run := range runs {
			if _, err := r.file.ReadAt(rest[:run.Bytes], run.At); err != nil {
				return false
			}
			rest = rest[run.Bytes:]
		}
		return true
	}
	gatherer, able := r.file.File.(vfs.Gatherer)
	last := runs[len(runs)-1]
	near := last.At+int64(last.Bytes)-runs[0].At <= int64(messages)*maxPrefetchGapBytes
	return able && near && gatherer.Gather(r.gathered, runs)
}

// Read returns up to length bytes, which are good until the next call. They are
// fewer if a file is short or missing.
func (r *Reader) Read(logOffset int64, length int) ([]byte, error) {
	if len(r.ahead) > 0 && r.ahead[0] == (vfs.Span{At: logOffset, Bytes: length}) {
		data := r.gathered[:length]
		r.ahead, r.gathered = r.ahead[1:], r.gathered[length:]
		return data, nil
	}
	if r.file == nil || logOffset < r.segment.Base || logOffset >= r.limit {
		if err := r.seek(logOffset); err != nil || r.file == nil {
			return nil, err
		}
	}
	data := r.room(length)
	n, err := r.file.ReadAt(data, r.segment.Position(logOffset))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("storage: segment %s, byte %d: %w", r.segment.Path, r.segment.Position(logOffset), err)
	}
	return data[:n], nil
}

// seek opens the segment that has a log offset. It leaves no file open if that is missing.
func (r *Reader) seek(logOffset int64) error {
	r.Close()
	r.limit = r.log.End() // before the list, which then has every segment up to here
	segments := r.log.segmentList()
	var err error
	if i := segmentIndex(segments, logOffset); i >= 0 {
		r.segment = segments[i]
		if i+1 < len(segments) {
			r.limit = segments[i+1].Base
		}
		r.file, err = r.log.files.Get(r.segment.Path, false)
	}
	if logOffset < r.log.Start() {
		return ErrExpired
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Close lets go of the file. The reader may be used again.
func (r *Reader) Close() {
	r.ahead = nil
	if r.file != nil {
		r.file.Release()
		r.file = nil
	}
}

// readFrame returns the intact frame that read finds at a log offset, or nil if there is none and no peer has one.
func (l *Log) readFrame(reader *Reader, logOffset int64, read func() ([]byte, error)) (frame.Frame, error) {
	for suspected := !l.HasPeers(); ; suspected = true {
		data, err := read()
		if f := frame.Intact(data, l.id, logOffset); f != nil || err != nil || suspected {
			return f, err
		}
		reader.Close()
		if err := l.locateDamage(logOffset); err != nil {
			return nil, err
		}
	}
}

// Frame reads and checks the frame of a known size at a log offset. It returns nil for
// one that retention has deleted, and for one that is lost, which it reports.
func (r *Reader) Frame(logOffset int64, size int) (frame.Frame, error) {
	f, err := r.log.readFrame(r, logOffset, func() ([]byte, error) { return r.Read(logOffset, size) })
	if errors.Is(err, ErrExpired) {
		return nil, nil
	}
	if f == nil && err == nil {
		r.log.ReportLoss(Extent{logOffset, logOffset + int64(size)})
	}
	return f, err
}

// ChecksumAt returns the checksum of the frame at a log offset, unchecked. found is false if no file has it.
func (l *Log) ChecksumAt(logOffset int64) (sum uint32, found bool, err error) {
	reader := l.NewReader()
	defer reader.Close()
	data, err := reader.Read(logOffset, 4)
	if len(data) == 4 {
		return be.Uint32(data), true, nil
	}
	if errors.Is(err, ErrExpired) {
		err = nil
	}
	return 0, false, err
}

// MessageFrame returns the applied frame at a log offset if it has a message, and otherwise nil.
func (l *Log) MessageFrame(logOffset int64) (frame.Frame, error) {
	applied := l.Applied()
	if logOffset < 0 || logOffset >= applied {
		return nil, nil
	}
	reader := l.NewReader()
	defer reader.Close()
	f, err := l.readFrame(&reader, logOffset, func() ([]byte, error) {
		data, err := reader.Read(logOffset, frame.HeaderBytes)
		if err == nil && frame.Plausible(data, applied-logOffset) {
			return reader.Read(logOffset, frame.Length(data))
		}
		return data, err
	})
	if errors.Is(err, ErrExpired) {
		return nil, nil
	}
	if f != nil && f.Kind().RecordAt() > 0 {
		return f, nil
	}
	return nil, err
}
