package timerindex

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/storage/ledger"
)

// Oldest returns, in the log's order, the next pending timers that retention must carry if it is to delete
// up to a log offset. They are all that lie before end, which is at most that offset, and about one run's worth.
// The caller stores them again, calls Carried, and asks again until end is the offset.
//
// A run covers one stretch of the log, so the cost is that of the timers returned, however many others are pending.
func (x *Index) Oldest(logOffset int64) (timers []ledger.Timer, end int64, err error) {
	err = x.withRebuild(func() error {
		end = logOffset
		for _, r := range x.runs {
			if r.file.last >= x.start() {
				end = min(end, r.file.last+1)
			}
		}
		timers, err = x.pendingBefore(end)
		return err
	})
	slices.SortFunc(timers, func(a, b ledger.Timer) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	return slices.Compact(timers), end, err // a rebuilt run repeats some
}

// pendingBefore returns the pending timers whose records lie before a log offset, in no order.
func (x *Index) pendingBefore(end int64) (timers []ledger.Timer, err error) {
	take := func(timer ledger.Timer) {
		if timer.LogOffset < end && !x.over(timer) {
			timers = append(timers, timer)
		}
	}
	for _, timer := range x.buffer {
		take(timer)
	}
	for _, r := range x.runs {
		if r.file.first >= end || r.file.last < x.start() {
			continue
		}
		for rest := *r; !rest.done(); rest.next++ {
			if err := rest.readHead(); err != nil {
				return nil, err
			}
			take(rest.head)
		}
	}
	return timers, nil
}
