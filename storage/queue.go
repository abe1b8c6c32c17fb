package storage

import (
	"errors"
	"fmt"

	"github.com/troupemq/troupe/messages"
)

const (
	lineBytes = 20
	// A queue writes its tail once it has this much, or at a checkpoint.
	tailBytes = 1024 * lineBytes
)

// line is one message's place in the log. A size of 0 marks a hole, which has the
// log offset of what follows it so that a queue's log offsets never fall.
type line struct {
	logOffset int64
	size      int32
	tagHash   int32
}

func lineOf(f frame, record messages.Record, logOffset int64) line {
	return line{logOffset, int32(len(f)), messages.TagHash(record.Properties().Get(messages.PropertyTags))}
}

func lineChecksum(raw []byte, id QueueID, offset int64) uint32 {
	return checksum(raw[:lineBytes-4]) ^ salt(uint64(id.Generation)<<40^uint64(id.Queue)<<8, offset*0x10001)
}

func (l line) append(dst []byte, id QueueID, offset int64) []byte {
	dst = be.AppendUint64(dst, uint64(l.logOffset))
	dst = be.AppendUint32(dst, uint32(l.size))
	dst = be.AppendUint32(dst, uint32(l.tagHash))
	return be.AppendUint32(dst, lineChecksum(dst[len(dst)-(lineBytes-4):], id, offset))
}

func parseLine(raw []byte, id QueueID, offset int64) (l line, intact bool) {
	l = line{int64(be.Uint64(raw)), int32(be.Uint32(raw[8:])), int32(be.Uint32(raw[12:]))}
	return l, be.Uint32(raw[16:]) == lineChecksum(raw, id, offset)
}

// StoredBytes is how much of the log the message of a line takes.
func StoredBytes(line []byte) int { return int(be.Uint32(line[8:])) }

// BadLineError means that a queue's files are wrong at an offset. Queue.Repair mends that.
type BadLineError struct{ Offset int64 }

func (e BadLineError) Error() string {
	return fmt.Sprintf("the consume queue is damaged at offset %d", e.Offset)
}

// Queue is a consume queue: one line for each offset, in files up to written and in
// memory from there on. A copy of the value is a view that another goroutine may
// read while the owner goes on.
type Queue struct {
	store          *Store
	id             QueueID
	start, written int64
	tail           []byte // appended to or replaced, never overwritten
}

// TakeQueue hands a queue to its owner, who asks once.
func (s *Store) TakeQueue(id QueueID) *Queue {
	if recovered, ok := s.recovered.LoadAndDelete(id); ok {
		return recovered.(*Queue)
	}
	return &Queue{store: s, id: id}
}

// Start is the queue's first offset.
func (q *Queue) Start() int64 { return q.start }

// End is the offset of the queue's next message.
func (q *Queue) End() int64 { return q.written + int64(len(q.tail)/lineBytes) }

// Append adds lines for the offsets from first on. Those the queue has are passed
// over, and a gap becomes a hole. With no lines it only moves the end up to first.
func (q *Queue) Append(first int64, lines []byte) {
	next := q.store.applied.Load() - 1
	if len(lines) > 0 {
		next = int64(be.Uint64(lines))
	}
	q.skipTo(first, next)
	before := len(q.tail) / tailBytes
	q.tail = append(q.tail, lines[min(int64(len(lines)), (q.End()-first)*lineBytes):]...)
	if len(q.tail)/tailBytes > before {
		_ = q.Flush() // the lines stay in memory, and the checkpoint's Flush reports the fault
	}
}

func (q *Queue) skipTo(end, nextLogOffset int64) {
	if q.start == q.End() && end > q.start {
		q.start, q.written, q.tail = end, end, nil
	}
	q.addHoles(end, nextLogOffset)
}

func (q *Queue) addHoles(end, nextLogOffset int64) {
	for offset := q.End(); offset < end; offset++ {
		q.tail = line{logOffset: nextLogOffset}.append(q.tail, q.id, offset)
	}
}

// Flush writes the tail to the queue's files, for the next checkpoint to sync.
func (q *Queue) Flush() error {
	err := q.store.queues.write(q.id, q.written, q.tail)
	if err == nil {
		q.written, q.tail = q.End(), nil
	}
	return err
}

// lines returns between one and count raw lines from offset, which is before End.
func (q *Queue) lines(offset, count int64) ([]byte, error) {
	if q.store.spoilt {
		return nil, ErrRepairing
	} else if offset < q.written {
		return q.store.queues.read(q.id, offset, min(count, q.written-offset))
	}
	lines := q.tail[(offset-q.written)*lineBytes:]
	return lines[:min(int64(len(lines)), count*lineBytes)], nil
}

func (q *Queue) line(offset int64) (line, error) {
	raw, err := q.lines(offset, 1)
	if err != nil {
		return line{}, err
	}
	l, intact := parseLine(raw, q.id, offset)
	if !intact {
		return line{}, BadLineError{offset}
	}
	return l, nil
}

// Trim moves the queue's start past the messages that lie before logStart.
func (q *Queue) Trim(logStart int64) error {
	start, err := bisect(q.start, q.End(), func(offset int64) (bool, error) {
		l, err := q.line(offset)
		if bad, ok := errors.AsType[BadLineError](err); ok {
			if err = q.Repair(bad); err == nil {
				l, err = q.line(offset)
			}
		}
		return l.logOffset >= logStart, err
	})
	if err == nil {
		q.start = start
	}
	return err
}

// Prune deletes the files that lie wholly before the queue's start. A checkpoint
// must have recorded that start.
func (q *Queue) Prune() error {
	files := q.store.queues
	if q.start < linesPerFile {
		return nil
	}
	for name := range files.sizes(q.id.Generation) {
		if queue, first, ok := parseQueueFileName(name); ok && queue == q.id.Queue && first+linesPerFile <= q.start {
			if err := files.cache.Remove(files.path(q.id, first)); err != nil {
				return err
			}
		}
	}
	return nil
}

// bisect returns the first offset from low to high for which reached holds, or high.
func bisect(low, high int64, reached func(int64) (bool, error)) (int64, error) {
	for low < high {
		middle := low + (high-low)/2
		ok, err := reached(middle)
		if err != nil {
			return 0, err
		}
		if ok {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low, nil
}
