// Package timerindex lists the pending timers, or delayed messages, in the order they are due.
//
// New timers are buffered in memory, and then written as a sorted run. None is ever deleted:
// the ledger's marks say which are over, and a run goes once all of its timers are. A damaged
// run is rebuilt from the commit log.
package timerindex

import (
	"errors"
	"math"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/internal/sortedrun"
	"github.com/troupemq/troupe/storage/ledger"
)

// MaxBuffered is how many timers wait in memory, and in each checkpoint, before they become a run.
const MaxBuffered = 16384

// Index is the index of the pending timers. It has one owner.
type Index struct {
	log     *commitlog.Log
	marks   ledger.TimerMarks
	runs    []*run
	nextRun uint64
	// ordered: the runs are in the order of their heads, and none lies wholly before orderedFrom.
	ordered     bool
	orderedFrom int64
	// buffer is sorted, but for the last unsorted of its timers.
	buffer   []ledger.Timer
	unsorted int
	// carried is a log offset before which no record is needed any more.
	carried int64
}

// Open returns the index as a checkpoint describes it, and deletes the runs that were written after that.
func Open(log *commitlog.Log, index *messages.TimerIndex, marks ledger.TimerMarks) *Index {
	x := &Index{log: log, marks: marks, nextRun: index.GetNextRun(), buffer: buffered(index)}
	for _, listed := range index.GetRuns() {
		x.runs = append(x.runs, openRun(log, listed))
	}
	RemoveUnlisted(log, index, math.MaxUint64)
	return x
}

func buffered(index *messages.TimerIndex) (timers []ledger.Timer) {
	for _, timer := range index.GetFresh() {
		timers = append(timers, ledger.Timer{DueMS: timer.DueMs, Handle: timer.Handle, LogOffset: timer.LogOffset})
	}
	return timers
}

// Checkpoint describes the index for a checkpoint, which must call SyncRuns.
func (x *Index) Checkpoint() *messages.TimerIndex {
	_ = x.withRebuild(x.trim) // a run that cannot be read now is listed as it is
	index := &messages.TimerIndex{NextRun: x.nextRun}
	for _, r := range x.runs {
		index.Runs = append(index.Runs, &messages.TimerIndex_Run{Number: r.file.number, Timers: r.timers.Len(), Passed: r.next,
			FirstLogOffset: r.file.first, LastLogOffset: r.file.last})
	}
	x.sortBuffer()
	x.buffer = slices.Compact(slices.DeleteFunc(x.buffer, x.over))
	index.Fresh = collect.Map(x.buffer, ledger.Timer.Stored)
	return index
}

// Size counts the runs, and the timers that are in memory.
func (x *Index) Size() (runs, buffered int) { return len(x.runs), len(x.buffer) }

// Add takes in a timer that the log has applied.
func (x *Index) Add(timer ledger.Timer) {
	if x.over(timer) {
		return
	}
	x.buffer = append(x.buffer, timer)
	x.unsorted++
	if len(x.buffer)%MaxBuffered == 0 {
		x.Flush()
	}
}

// sortBuffer merges the timers added since its last call into the others, moving each of those at most once.
func (x *Index) sortBuffer() {
	end := len(x.buffer) - x.unsorted
	added := slices.Clone(x.buffer[end:])
	slices.SortFunc(added, ledger.Timer.Compare)
	for i, timer := range slices.Backward(added) {
		at, _ := slices.BinarySearchFunc(x.buffer[:end], timer, ledger.Timer.Compare)
		copy(x.buffer[at+i+1:], x.buffer[at:end])
		x.buffer[at+i], end = timer, at
	}
	x.unsorted = 0
}

// Flush makes a run of the buffered timers, of which there must be one. If it cannot, they stay in memory.
func (x *Index) Flush() {
	x.sortBuffer()
	x.buffer = slices.Compact(x.buffer) // rebuilding a run adds some again
	written, err := writeRun(x.log, x.nextRun, x.buffer)
	if err != nil {
		x.log.Logger.Warn("cannot write the timers' index; keeping it in memory", "error", err)
		return
	}
	x.runs = append(x.runs, written)
	x.nextRun++
	x.buffer, x.ordered = nil, false
}

// Follow takes in the marks that the log has applied.
func (x *Index) Follow(marks ledger.TimerMarks) {
	x.marks = marks
	x.trimBuffer()
}

func (x *Index) trimBuffer() {
	for len(x.buffer) > x.unsorted && x.over(x.buffer[0]) {
		x.buffer = x.buffer[1:]
	}
}

// Carried says that each pending timer before a log offset has been added again, or given up.
func (x *Index) Carried(logOffset int64) { x.carried = max(x.carried, logOffset) }

func (x *Index) start() int64 { return max(x.carried, x.log.Start()) }

// over reports whether a timer is delivered, or is a copy that retention has replaced with another.
func (x *Index) over(timer ledger.Timer) bool {
	return timer.LogOffset < x.start() || x.marks.Cover(timer.DueMS, timer.Handle)
}

// withRebuild runs work, and runs it again after rebuilding from the log each run that it finds damaged.
func (x *Index) withRebuild(work func() error) error {
	for range len(x.runs) {
		err := work()
		bad, damaged := errors.AsType[badRunError](err)
		if !damaged {
			return err
		}
		x.log.Logger.Warn("the timers' index is damaged; rebuilding it from the commit log", "error", bad)
		err = x.log.Scan(max(bad.file.first, x.start()), x.log.Applied(), func(f frame.Frame, logOffset int64) error {
			if logOffset > bad.file.last {
				return commitlog.ErrStopScan
			}
			if f.Kind() == frame.KindTimer {
				x.Add(ledger.TimerOf(f, logOffset))
			}
			return nil
		}, x.log.NoteDamage)
		if err != nil {
			return err
		}
		x.runs = slices.DeleteFunc(x.runs, func(r *run) bool { return r.file == bad.file })
	}
	return work()
}

// Next returns the first pending timers, in order, at most count of them. Of those
// that are not due by dueMS it returns only the first.
func (x *Index) Next(count int, dueMS int64) (next []ledger.Timer, err error) {
	if count == 0 {
		return nil, nil
	}
	err = x.withRebuild(func() error {
		next = nil
		return x.merge(func(timer ledger.Timer) bool {
			next = append(next, timer)
			return len(next) < count && timer.DueMS <= dueMS
		})
	})
	return next, err
}

// Each visits every pending timer, in order, until a visit fails. A damaged run is an error, and is not rebuilt.
func (x *Index) Each(visit func(ledger.Timer) error) (failed error) {
	err := x.merge(func(timer ledger.Timer) bool {
		failed = visit(timer)
		return failed == nil
	})
	return errors.Join(failed, err)
}

// Mend reads every run to its end, and rebuilds those that are damaged.
func (x *Index) Mend() error {
	return x.withRebuild(func() error { return x.merge(func(ledger.Timer) bool { return true }) })
}

// trim moves each run past the timers that are over, forgets the runs that have no others, and orders the rest.
func (x *Index) trim() error {
	x.ordered, x.orderedFrom = false, x.start()
	for _, r := range x.runs {
		if r.file.last < x.orderedFrom {
			r.next = r.timers.Len()
		}
		if err := x.skipOver(r); err != nil {
			return err
		}
	}
	x.runs = slices.DeleteFunc(x.runs, (*run).done)
	slices.SortFunc(x.runs, byHead)
	x.ordered = true
	return nil
}

// trimFront is trim for only the runs that come first, so that a delivery costs no more with many runs.
func (x *Index) trimFront() error {
	if !x.ordered || x.orderedFrom != x.start() {
		return x.trim()
	}
	for len(x.runs) > 0 && x.over(x.runs[0].head) {
		r := x.runs[0]
		x.ordered = false
		if err := x.skipOver(r); err != nil {
			return err
		}
		x.runs = insertRun(slices.Delete(x.runs, 0, 1), r)
		x.ordered = true
	}
	return nil
}

// insertRun puts a run, unless it is done, among others that are in the order of their heads.
func insertRun(runs []*run, r *run) []*run {
	if r.done() {
		return runs
	}
	at, _ := slices.BinarySearchFunc(runs, r, byHead)
	return slices.Insert(runs, at, r)
}

// skipOver moves a run on to its first timer that is not over.
func (x *Index) skipOver(r *run) error {
	for ; !r.done(); r.next++ {
		if err := r.readHead(); err != nil || !x.over(r.head) {
			return err
		}
	}
	return nil
}

// merge visits the pending timers, in order and once each. A run joins the merge only when that has come as far as its head.
func (x *Index) merge(visit func(ledger.Timer) bool) error {
	if err := x.trimFront(); err != nil {
		return err
	}
	x.sortBuffer()
	x.trimBuffer()
	var joined []*run
	var last ledger.Timer
	waiting := x.runs
	join := func(r run) error {
		err := r.readHead()
		joined = insertRun(joined, &r)
		return err
	}
	if err := join(run{timers: sortedrun.InMemory(x.buffer)}); err != nil {
		return err
	}
	for {
		for ; len(waiting) > 0 && (len(joined) == 0 || byHead(waiting[0], joined[0]) <= 0); waiting = waiting[1:] {
			if err := join(*waiting[0]); err != nil {
				return err
			}
		}
		if len(joined) == 0 {
			return nil
		}
		r := joined[0]
		if r.head.Handle != last.Handle && !x.over(r.head) {
			last = r.head
			if !visit(last) {
				return nil
			}
		}
		r.next++
		if err := r.readHead(); err != nil {
			return err
		}
		joined = insertRun(slices.Delete(joined, 0, 1), r)
	}
}
