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

// series is a folder of files of one size, each named after its first byte's offset in 20 digits.
// It keeps none open, since a store may have more queues than a process has descriptors.
type series struct {
	dir                   string
	start, end, fileBytes int64
}

var errGap = errors.New("a file is missing")

// openSeries takes a folder that does not exist for an empty one.
func openSeries(dir string) (series, error) {
	s := series{dir: dir}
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

func (s series) path(base int64) string { return filepath.Join(s.dir, fmt.Sprintf("%020d", base)) }

// fileEnd is where the file that has an offset ends.
func (s series) fileEnd(offset int64) int64 {
	return offset - (offset-s.start)%s.fileBytes + s.fileBytes
}

// read fills as much of buffer as one file can. What a short file lacks reads as zeros.
func (s series) read(buffer []byte, offset int64) ([]byte, error) {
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

// window reads a series through a buffer.
type window struct {
	series
	aheadBytes int
	offset     int64
	data       []byte
}

// at returns the bytes from an offset on: at least length of them, if one file has them.
// They are good until the next call.
func (w *window) at(offset int64, length int) (_ []byte, err error) {
	if offset < w.offset || offset+int64(length) > w.offset+int64(len(w.data)) {
		size := max(length, w.aheadBytes)
		if cap(w.data) < size {
			w.data = make([]byte, size)
		}
		w.offset = offset
		if w.data, err = w.read(w.data[:size], offset); err != nil {
			return nil, err
		}
	}
	return w.data[offset-w.offset:], nil
}

const lineBytes = 20

// line is a consume queue's entry. Its size is 0 where nothing is written.
type line struct {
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
	lines      window
	start, end int64
}

func openQueue(dir string, logStart int64) (*queue, error) {
	files, err := openSeries(dir)
	if err != nil {
		return nil, fmt.Errorf("a consume queue is damaged: %w; %s", err, rebuildAdvice)
	}
	q := &queue{lines: window{series: files, aheadBytes: 64 * lineBytes}}
	first := func(from, to int64, reached func(line) bool) int64 {
		return from + int64(sort.Search(int(to-from), func(i int) bool {
			l, failure := q.line(from + int64(i))
			err = errors.Join(err, failure)
			return reached(l)
		}))
	}
	q.end = first(files.start/lineBytes, files.end/lineBytes, func(l line) bool { return l.size == 0 })
	// The greatest size pads a queue that was rebuilt from the middle of a file.
	q.start = first(files.start/lineBytes, q.end, func(l line) bool { return l.size != math.MaxInt32 && l.logOffset >= logStart })
	return q, err
}

func (q *queue) line(offset int64) (line, error) {
	if offset < 0 || offset >= q.lines.end/lineBytes {
		return line{}, nil
	}
	data, err := q.lines.at(offset*lineBytes, lineBytes)
	if len(data) < lineBytes {
		return line{}, err
	}
	return line{int64(be.Uint64(data)), int32(be.Uint32(data[8:])), int64(be.Uint64(data[12:]))}, nil
}
