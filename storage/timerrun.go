package storage

import (
	"errors"
	"io"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	timerBytes      = 24
	timersPerBlock  = 128
	timerBlockBytes = timersPerBlock*timerBytes + 4
)

// timerRun is a file of sorted timers, in blocks with a checksum each, and a place
// in it. A copy of the value reads on by itself. One with no store has all its
// timers in its block.
type timerRun struct {
	store       *Store
	number      uint64
	count, next int64
	// first and last are the lowest and highest log offset in it.
	first, last int64
	// block has the timers from blockStart on. It is replaced, never changed.
	block      []Timer
	blockStart int64
}

// badRunError is about a run that is damaged, missing or unreadable.
type badRunError struct {
	run   *timerRun
	cause error
}

func (e badRunError) Error() string { return e.run.path() + ": " + e.cause.Error() }

func (r *timerRun) path() string { return r.store.folder.path(timerDir, offsetName(int64(r.number))) }

// checksum ties a block to its place and to the stretch of the log, since a rebuilt index uses the numbers again.
func (r *timerRun) checksum(block []byte, start int64) uint32 {
	return checksum(block) ^ salt(r.store.log.id^r.number<<32^uint64(r.last), r.first<<20^start)
}

func writeRun(s *Store, number uint64, timers []Timer) (*timerRun, error) {
	r := &timerRun{store: s, number: number, count: int64(len(timers)), first: timers[0].LogOffset}
	for _, timer := range timers {
		r.first, r.last = min(r.first, timer.LogOffset), max(r.last, timer.LogOffset)
	}
	data := make([]byte, 0, (len(timers)/timersPerBlock+1)*timerBlockBytes)
	for start := 0; start < len(timers); start += timersPerBlock {
		at := len(data)
		for _, timer := range timers[start:min(start+timersPerBlock, len(timers))] {
			data = be.AppendUint64(be.AppendUint64(be.AppendUint64(data, uint64(timer.DueMS)), uint64(timer.Handle)), uint64(timer.LogOffset))
		}
		data = be.AppendUint32(data, r.checksum(data[at:], int64(start)))
	}
	if err := s.folder.fsys.MkdirAll(s.folder.path(timerDir)); err != nil {
		return nil, err
	}
	if err := s.folder.fsys.SyncDir(s.folder.dir); err != nil {
		return nil, err
	}
	return r, vfs.Replace(s.folder.fsys, r.path(), data)
}

// head is the timer at the run's place, which at has read.
func (r *timerRun) head() Timer { return r.block[r.next-r.blockStart] }

func (r *timerRun) at(i int64) (Timer, error) {
	if i < r.blockStart || i >= r.blockStart+int64(len(r.block)) {
		if err := r.load(i - i%timersPerBlock); err != nil {
			return Timer{}, err
		}
	}
	return r.block[i-r.blockStart], nil
}

func (r *timerRun) load(start int64) error {
	data := make([]byte, min(timersPerBlock, r.count-start)*timerBytes+4)
	file, err := r.store.folder.fsys.Open(r.path(), false)
	if err == nil {
		_, err = file.ReadAt(data, start/timersPerBlock*timerBlockBytes)
		_ = file.Close()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return badRunError{r, err}
	}
	body := data[:len(data)-4]
	if be.Uint32(data[len(body):]) != r.checksum(body, start) {
		return badRunError{r, errors.New("checksum mismatch")}
	}
	r.block, r.blockStart = make([]Timer, 0, timersPerBlock), start
	for raw := range slices.Chunk(body, timerBytes) {
		r.block = append(r.block, Timer{int64(be.Uint64(raw)), int64(be.Uint64(raw[8:])), int64(be.Uint64(raw[16:]))})
	}
	return nil
}

// seek moves on to the first timer that is not before another, and reports whether there is one.
func (r *timerRun) seek(from Timer) (more bool, err error) {
	if from != (Timer{}) {
		r.next, err = bisect(r.next, r.count, func(i int64) (bool, error) {
			timer, err := r.at(i)
			return timer.compare(from) >= 0, err
		})
	}
	if err == nil && r.next < r.count {
		_, err = r.at(r.next)
	}
	return r.next < r.count, err
}

// removeRuns deletes the runs below a number that an index does not list. What it
// fails to delete only takes space, and is tried again at the next checkpoint.
func (s *Store) removeRuns(index *messages.TimerIndex, below uint64) {
	listed := map[uint64]bool{}
	for _, run := range index.GetRuns() {
		listed[run.Number] = true
	}
	entries, _ := s.folder.fsys.List(s.folder.path(timerDir))
	for _, entry := range entries {
		if number, ok := parseOffsetName(entry.Name); ok && uint64(number) < below && !listed[uint64(number)] {
			_ = s.folder.fsys.RemoveAll(s.folder.path(timerDir, entry.Name))
		}
	}
}
