package storage

import (
	"container/heap"
	"errors"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// maxFreshTimers is how many timers wait in memory, and in each checkpoint, before they become a run.
const maxFreshTimers = 16384

// Timers is the index of the pending timers, in the order they are due. Timers are
// only ever added to it: the marks say which are over, and a run goes once all of
// its timers are. It has one owner.
type Timers struct {
	store   *Store
	marks   TimerMarks
	runs    []*timerRun
	nextRun uint64
	// lined: the runs are in the order of their heads, and none lies wholly before linedFrom.
	lined     bool
	linedFrom int64
	// fresh is sorted, but for the last unsorted of them.
	fresh    []Timer
	unsorted int
	// carried is a log offset before which no record is needed any more.
	carried int64
}

func openTimers(s *Store, index *messages.TimerIndex, ledger *Ledger) *Timers {
	t := &Timers{store: s, marks: ledger.timerMarks, nextRun: index.GetNextRun()}
	for _, run := range index.GetRuns() {
		t.runs = append(t.runs, &timerRun{store: s, number: run.Number, count: run.Timers, next: run.Passed,
			first: run.FirstLogOffset, last: run.LastLogOffset})
	}
	for _, timer := range index.GetFresh() {
		t.fresh = append(t.fresh, Timer{timer.DueMs, timer.Handle, timer.LogOffset})
	}
	s.removeRuns(index, ^uint64(0))
	return t
}

// TakeTimers hands the index, as it is at the log's recovered end, to its owner.
func (s *Store) TakeTimers() *Timers { return s.timers }

// Add takes in a timer that the log has applied.
func (t *Timers) Add(timer Timer) {
	if t.over(timer) {
		return
	}
	if t.fresh, t.unsorted = append(t.fresh, timer), t.unsorted+1; len(t.fresh)%maxFreshTimers == 0 {
		t.spill()
	}
}

// sortFresh merges the timers added since its last call into the others, moving each of those at most once.
func (t *Timers) sortFresh() {
	end := len(t.fresh) - t.unsorted
	added := slices.Clone(t.fresh[end:])
	slices.SortFunc(added, Timer.compare)
	for i, timer := range slices.Backward(added) {
		at, _ := slices.BinarySearchFunc(t.fresh[:end], timer, Timer.compare)
		copy(t.fresh[at+i+1:], t.fresh[at:end])
		t.fresh[at+i], end = timer, at
	}
	t.unsorted = 0
}

// spill makes a run of the fresh timers, of which there is at least one.
func (t *Timers) spill() {
	t.sortFresh()
	t.fresh = slices.Compact(t.fresh) // mending adds some again
	run, err := writeRun(t.store, t.nextRun, t.fresh)
	if err != nil {
		t.store.logger.Warn("cannot write the timers' index; keeping it in memory", "error", err)
		return
	}
	t.runs, t.nextRun, t.fresh, t.lined = append(t.runs, run), t.nextRun+1, nil, false
}

// Follow takes in the marks that the log has applied.
func (t *Timers) Follow(marks TimerMarks) {
	t.marks = marks
	t.trimFresh()
}

func (t *Timers) trimFresh() {
	for len(t.fresh) > t.unsorted && t.over(t.fresh[0]) {
		t.fresh = t.fresh[1:]
	}
}

// Carried says that each pending timer before a log offset has been added again, or given up.
func (t *Timers) Carried(logOffset int64) { t.carried = max(t.carried, logOffset) }

func (t *Timers) start() int64 { return max(t.carried, t.store.Start()) }

// over also holds for a copy that retention has replaced with another.
func (t *Timers) over(timer Timer) bool {
	return timer.LogOffset < t.start() || t.marks.Cover(timer.DueMS, timer.Handle)
}

// Index describes the index for a checkpoint. Its runs are synced.
func (t *Timers) Index() *messages.TimerIndex {
	_ = t.mending(t.trim) // a run that cannot be read now is listed as it is
	index := &messages.TimerIndex{NextRun: t.nextRun}
	for _, run := range t.runs {
		index.Runs = append(index.Runs, &messages.TimerIndex_Run{Number: run.number, Timers: run.count, Passed: run.next,
			FirstLogOffset: run.first, LastLogOffset: run.last})
	}
	t.sortFresh()
	t.fresh = slices.Compact(slices.DeleteFunc(t.fresh, t.over))
	for _, timer := range t.fresh {
		index.Fresh = append(index.Fresh, timer.Stored())
	}
	return index
}

// Stored is the timer as messages and checkpoints have it.
func (t Timer) Stored() *messages.Timer {
	return &messages.Timer{DueMs: t.DueMS, Handle: t.Handle, LogOffset: t.LogOffset}
}

// Next returns the first pending timers, in order, at most count of them. Of those
// that are not due by dueMS it returns only the first.
func (t *Timers) Next(count int, dueMS int64) (next []Timer, err error) {
	err = t.mending(func() error {
		if next = nil; count == 0 {
			return nil
		}
		return t.walk(Timer{}, func(*timerRun) bool { return true }, func(timer Timer) bool {
			next = append(next, timer)
			return len(next) < count && timer.DueMS <= dueMS
		})
	})
	return next, err
}

// Before returns pending timers whose records lie before a log offset: the first
// count that follow a timer from the last call, or the zero Timer.
func (t *Timers) Before(logOffset int64, after Timer, count int) (found []Timer, err error) {
	err = t.mending(func() error {
		found = nil
		return t.walk(after, func(run *timerRun) bool { return run.first < logOffset }, func(timer Timer) bool {
			if timer.LogOffset < logOffset {
				found = append(found, timer)
			}
			return len(found) < count
		})
	})
	return found, err
}

// trim moves each run past the timers that are over, forgets the runs that have no others, and lines up the rest.
func (t *Timers) trim() error {
	t.lined, t.linedFrom = false, t.start()
	for _, run := range t.runs {
		if run.last < t.linedFrom {
			run.next = run.count
		}
		if err := t.pass(run); err != nil {
			return err
		}
	}
	t.runs = slices.DeleteFunc(t.runs, func(run *timerRun) bool { return run.next == run.count })
	slices.SortFunc(t.runs, byHead)
	t.lined = true
	return nil
}

// trimFront is trim for only the runs that come first, so that a delivery costs no more with many runs.
func (t *Timers) trimFront() error {
	if !t.lined || t.linedFrom != t.start() {
		return t.trim()
	}
	for len(t.runs) > 0 && t.over(t.runs[0].head()) {
		run := t.runs[0]
		t.lined = false
		if err := t.pass(run); err != nil {
			return err
		}
		if t.runs = slices.Delete(t.runs, 0, 1); run.next < run.count {
			at, _ := slices.BinarySearchFunc(t.runs, run, byHead)
			t.runs = slices.Insert(t.runs, at, run)
		}
		t.lined = true
	}
	return nil
}

// pass moves a run on to its first timer that is not over.
func (t *Timers) pass(run *timerRun) error {
	for ; run.next < run.count; run.next++ {
		if timer, err := run.at(run.next); err != nil || !t.over(timer) {
			return err
		}
	}
	return nil
}

func byHead(a, b *timerRun) int { return a.head().compare(b.head()) }

// walk merges the fresh timers with the runs that are wanted, and visits each pending
// timer once. A run joins the merge only when that has come as far as its head.
func (t *Timers) walk(after Timer, wanted func(*timerRun) bool, visit func(Timer) bool) error {
	if err := t.trimFront(); err != nil {
		return err
	}
	t.sortFresh()
	t.trimFresh()
	var merge runHeap
	from, waiting := after, t.runs
	join := func(reader timerRun) error {
		more, err := reader.seek(from)
		if more && err == nil {
			heap.Push(&merge, &reader)
		}
		return err
	}
	if err := join(timerRun{count: int64(len(t.fresh)), block: t.fresh}); err != nil {
		return err
	}
	for {
		for ; len(waiting) > 0 && (len(merge) == 0 || byHead(waiting[0], merge[0]) <= 0); waiting = waiting[1:] {
			if !wanted(waiting[0]) {
				continue
			}
			if err := join(*waiting[0]); err != nil {
				return err
			}
		}
		if len(merge) == 0 {
			return nil
		}
		run := merge[0]
		if timer := run.head(); timer.Handle != after.Handle && !t.over(timer) {
			if after = timer; !visit(timer) {
				return nil
			}
		}
		if run.next++; run.next == run.count {
			heap.Pop(&merge)
		} else if _, err := run.at(run.next); err != nil {
			return err
		} else {
			heap.Fix(&merge, 0)
		}
	}
}

// mending runs work again after rebuilding, from its stretch of the log, each run that it finds damaged.
func (t *Timers) mending(work func() error) error {
	for range len(t.runs) {
		err := work()
		bad, damaged := errors.AsType[badRunError](err)
		if !damaged {
			return err
		}
		t.store.logger.Warn("the timers' index is damaged; rebuilding it from the commit log", "error", bad)
		err = t.store.log.traverse(max(bad.run.first, t.start()), t.store.Applied(), func(f frame, logOffset int64) error {
			if logOffset > bad.run.last {
				return errEnough
			} else if f.kind() == kindTimer {
				t.Add(timerOf(f, logOffset))
			}
			return nil
		}, t.store.meet)
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		t.runs = slices.DeleteFunc(t.runs, func(run *timerRun) bool { return run.number == bad.run.number })
	}
	return work()
}

// errEnough ends a scan early.
var errEnough = errors.New("the scan has gone far enough")

type runHeap []*timerRun

func (h runHeap) Len() int           { return len(h) }
func (h runHeap) Less(i, j int) bool { return byHead(h[i], h[j]) < 0 }
func (h runHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(run any)      { *h = append(*h, run.(*timerRun)) }
func (h *runHeap) Pop() any          { *h = (*h)[:len(*h)-1]; return nil }
