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
	fresh   []Timer // sorted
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
	i, found := slices.BinarySearchFunc(t.fresh, timer, Timer.compare)
	if found || t.over(timer) {
		return
	}
	if t.fresh = slices.Insert(t.fresh, i, timer); len(t.fresh)%maxFreshTimers == 0 {
		t.spill()
	}
}

// spill makes a run of the fresh timers, of which there is at least one.
func (t *Timers) spill() {
	run, err := writeRun(t.store, t.nextRun, t.fresh)
	if err != nil {
		t.store.logger.Warn("cannot write the timers' index; keeping it in memory", "error", err)
		return
	}
	t.runs, t.nextRun, t.fresh = append(t.runs, run), t.nextRun+1, nil
}

// Follow takes in the marks that the log has applied.
func (t *Timers) Follow(marks TimerMarks) {
	t.marks = marks
	for len(t.fresh) > 0 && t.over(t.fresh[0]) {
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
	t.fresh = slices.DeleteFunc(t.fresh, t.over)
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

// trim moves each run past the timers that are over, and forgets the runs that have no others.
func (t *Timers) trim() error {
	for _, run := range t.runs {
		if run.last < t.start() {
			run.next = run.count
		}
		for ; run.next < run.count; run.next++ {
			if timer, err := run.at(run.next); err != nil {
				return err
			} else if !t.over(timer) {
				break
			}
		}
	}
	t.runs = slices.DeleteFunc(t.runs, func(run *timerRun) bool { return run.next == run.count })
	return nil
}

// walk merges the fresh timers with the runs that are wanted, and visits each pending timer once.
func (t *Timers) walk(after Timer, wanted func(*timerRun) bool, visit func(Timer) bool) error {
	if err := t.trim(); err != nil {
		return err
	}
	var merge runHeap
	for _, run := range append([]*timerRun{{count: int64(len(t.fresh)), block: t.fresh}}, t.runs...) {
		if reader := *run; run.store == nil || wanted(run) {
			if more, err := reader.seek(after); err != nil {
				return err
			} else if more {
				merge = append(merge, &reader)
			}
		}
	}
	heap.Init(&merge)
	for len(merge) > 0 {
		run := merge[0]
		if timer := run.head(); timer.Handle != after.Handle && !t.over(timer) {
			if after = timer; !visit(timer) {
				break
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
	return nil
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
func (h runHeap) Less(i, j int) bool { return h[i].head().compare(h[j].head()) < 0 }
func (h runHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(run any)      { *h = append(*h, run.(*timerRun)) }
func (h *runHeap) Pop() any          { *h = (*h)[:len(*h)-1]; return nil }
