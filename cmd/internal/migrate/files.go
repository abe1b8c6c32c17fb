package migrate

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sort"
	"strconv"
)

var be = binary.BigEndian

// fileSeries is a folder of files of one size, each named after its first byte's offset in 20 digits.
// It keeps none open, since a store may have more queues than a process has descriptors.
type fileSeries struct {
	dir                   string
	start, end, fileBytes int64
}

var errGap = errors.New("a file is missing")

// openSeries lists a folder's files. A folder that does not exist counts as empty.
func openSeries(dir string) (fileSeries, error) {
	s := fileSeries{dir: dir}
	entries, err := list(dir)
	var bases []int64
	for _, entry := range entries {
		if base, err := strconv.ParseUint(entry.Name(), 10, 62); err == nil && len(entry.Name()) == 20 {
			info, err := os.Stat(s.path(int64(base)))
			if err != nil {
				return s, err
			}
			bases, s.fileBytes = append(bases, int64(base)), max(s.fileBytes, info.Size())
		}
	}
	if s.fileBytes == 0 {
		return s, err
	}
	s.start, s.end = bases[0], bases[0]
	for _, base := range bases {
		if base != s.end {
			return s, fmt.Errorf("%w: %s", errGap, s.path(s.end))
		}
		s.end += s.fileBytes
	}
	return s, nil
}

func list(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (s fileSeries) path(base int64) string { return filepath.Join(s.dir, fmt.Sprintf("%020d", base)) }

// fileEnd is where the file that has an offset ends.
func (s fileSeries) fileEnd(offset int64) int64 {
	return offset - (offset-s.start)%s.fileBytes + s.fileBytes
}

// read fills as much of buffer as one file can. What a short file lacks reads as zeros.
func (s fileSeries) read(buffer []byte, offset int64) ([]byte, error) {
	if offset < s.start || offset >= s.end {
		return nil, nil
	}
	end := s.fileEnd(offset)
	file, err := os.Open(s.path(end - s.fileBytes))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	buffer = buffer[:min(int64(len(buffer)), end-offset)]
	n, err := file.ReadAt(buffer, offset-(end-s.fileBytes))
	if errors.Is(err, io.EOF) {
		clear(buffer[n:])
		err = nil
	}
	return buffer, err
}

// seriesReader reads a fileSeries through a buffer.
type seriesReader struct {
	fileSeries
	aheadBytes int
	offset     int64
	data       []byte
}

// at returns the bytes from an offset on: at least length of them, if one file has them.
// They are good until the next call.
func (r *seriesReader) at(offset int64, length int) (_ []byte, err error) {
	if offset < r.offset || offset+int64(length) > r.offset+int64(len(r.data)) {
		size := max(length, r.aheadBytes)
		if cap(r.data) < size {
			r.data = make([]byte, size)
		}
		r.offset = offset
		r.data, err = r.read(r.data[:size], offset)
		if err != nil {
			return nil, err
		}
	}
	return r.data[offset-r.offset:], nil
}

const queueEntryBytes = 20

// queueEntry is a consume queue's entry. Its size is 0 where nothing is written.
type queueEntry struct {
	logOffset int64
	size      int32
	// code is a tag's hash, a delayed message's due time, or an address in consumequeue_ext.
	code int64
}

type queueName struct {
	topic string
	id    int32
}

// queue is a consume queue, whose messages from start to end are still in the commit log.
type queue struct {
	entries    seriesReader
	start, end int64
}

func openQueue(dir string, logStart int64) (*queue, error) {
	files, err := openSeries(dir)
	if err != nil {
		return nil, fmt.Errorf("a consume queue is damaged: %w; %s", err, rebuildAdvice)
	}
	q := &queue{entries: seriesReader{fileSeries: files, aheadBytes: 64 * queueEntryBytes}}
	first := func(from, to int64, reached func(queueEntry) bool) int64 {
		return from + int64(sort.Search(int(to-from), func(i int) bool {
			e, failure := q.entry(from + int64(i))
			err = errors.Join(err, failure)
			return reached(e)
		}))
	}
	q.end = first(files.start/queueEntryBytes, files.end/queueEntryBytes, func(e queueEntry) bool { return e.size == 0 })
	// The greatest size pads a queue that was rebuilt from the middle of a file.
	q.start = first(files.start/queueEntryBytes, q.end, func(e queueEntry) bool { return e.size != math.MaxInt32 && e.logOffset >= logStart })
	return q, err
}

func (q *queue) entry(offset int64) (queueEntry, error) {
	if offset < 0 || offset >= q.entries.end/queueEntryBytes {
		return queueEntry{}, nil
	}
	data, err := q.entries.at(offset*queueEntryBytes, queueEntryBytes)
	if len(data) < queueEntryBytes {
		return queueEntry{}, err
	}
	return queueEntry{int64(be.Uint64(data)), int32(be.Uint32(data[8:])), int64(be.Uint64(data[12:]))}, nil
}
