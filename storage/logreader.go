package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/troupemq/troupe/storage/internal/gather"
	"github.com/troupemq/troupe/storage/internal/handles"
)

// Gathering pays from this many messages on, if they are on average no further apart than this.
const (
	leastGathered  = 4
	mostApartBytes = 64 << 10
)

var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

// errExpired means that retention has deleted the bytes.
var errExpired = errors.New("deleted by retention")

// logReader reads at log offsets, holding on to one segment at a time.
type logReader struct {
	log     *commitLog
	file    *handles.Handle
	segment segment
	limit   int64 // how far the segment is known to reach
	// buffer is the reader's own, unless it has borrowed one.
	buffer *[]byte
	// ahead has the log offsets of what is in gathered, a part of the buffer.
	ahead    []gather.Span
	gathered []byte
}

// borrow is for a reader whose bytes nobody keeps. It returns the function that ends the reader.
func (r *logReader) borrow() (end func()) {
	r.buffer = readBuffers.Get().(*[]byte)
	return func() {
		r.close()
		readBuffers.Put(r.buffer)
	}
}

func (r *logReader) room(bytes int) []byte {
	if r.buffer == nil {
		r.buffer = new([]byte)
	}
	r.ahead, *r.buffer = nil, slices.Grow((*r.buffer)[:0], bytes)
	return (*r.buffer)[:bytes]
}

// gather fetches at once, where that is cheaper, spans of the log that are about to be read in turn.
func (r *logReader) gather(spans []gather.Span) {
	if len(spans) < leastGathered || r.seek(spans[0].At) != nil || r.file == nil {
		return
	}
	gatherer, able := r.file.File.(gather.File)
	inFile, end, bytes := make([]gather.Span, 0, len(spans)), spans[0].At, 0
	for _, span := range spans {
		if span.At < end || span.At+int64(span.Bytes) > r.limit {
			break
		}
		inFile = append(inFile, gather.Span{At: r.segment.position(span.At), Bytes: span.Bytes})
		end, bytes = span.At+int64(span.Bytes), bytes+span.Bytes
	}
	if !able || len(inFile) < leastGathered || end-spans[0].At > int64(len(inFile))*mostApartBytes {
		return
	}
	if r.gathered = r.room(bytes); gatherer.Gather(r.gathered, inFile) {
		r.ahead = spans[:len(inFile)]
	}
}

// read returns up to length bytes, which are good until the next call. They are
// fewer if a file is short or missing.
func (r *logReader) read(logOffset int64, length int) ([]byte, error) {
	if len(r.ahead) > 0 && r.ahead[0] == (gather.Span{At: logOffset, Bytes: length}) {
		data := r.gathered[:length]
		r.ahead, r.gathered = r.ahead[1:], r.gathered[length:]
		return data, nil
	}
	if r.file == nil || logOffset < r.segment.base || logOffset >= r.limit {
		if err := r.seek(logOffset); err != nil || r.file == nil {
			return nil, err
		}
	}
	data := r.room(length)
	n, err := r.file.ReadAt(data, r.segment.position(logOffset))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("storage: segment %s, byte %d: %w", r.segment.path, r.segment.position(logOffset), err)
	}
	return data[:n], nil
}

func (r *logReader) seek(logOffset int64) error {
	r.close()
	r.limit = r.log.written.Load() // before the list, which then has every segment up to here
	segments := r.log.list()
	var err error
	if i := segmentIndex(segments, logOffset); i >= 0 {
		if r.segment = segments[i]; i+1 < len(segments) {
			r.limit = segments[i+1].base
		}
		r.file, err = r.log.files.Get(r.segment.path, false)
	}
	if logOffset < r.log.start.Load() {
		return errExpired
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// close lets go of the file. The reader may be used again.
func (r *logReader) close() {
	if r.ahead = nil; r.file != nil {
		r.file.Release()
		r.file = nil
	}
}
