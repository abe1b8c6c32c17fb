package ledger

import (
	"slices"
	"sort"

	"github.com/troupemq/troupe/messages"
)

// retention is the section for what may be deleted, and for what decides that. Its slices are replaced, never changed.
type retention struct {
	logStart     int64
	clockMarks   ClockMarks
	forcedLosses []*messages.ForcedLoss
	broadcasters []*messages.Broadcaster
}

func (r *retention) apply(change *messages.Change, _ *Ledger) {
	r.logStart = max(r.logStart, change.LogStart)
	state := change.Retention
	if len(state.GetClockMarks()) > 0 {
		r.clockMarks = r.clockMarks.with(state.ClockMarks, r.logStart)
	}
	if len(state.GetForcedLosses()) > 0 {
		r.forcedLosses = state.ForcedLosses
	}
	if len(state.GetBroadcasters()) > 0 {
		r.broadcasters = state.Broadcasters
	}
}

func (r *retention) snapshot(s *snapshot) {
	s.head().LogStart = r.logStart
	if len(r.clockMarks)+len(r.forcedLosses)+len(r.broadcasters) > 0 {
		s.add(&messages.Change{Retention: &messages.RetentionState{ClockMarks: r.clockMarks, ForcedLosses: r.forcedLosses, Broadcasters: r.broadcasters}})
	}
}

// ExpiredTo is the log offset before which the log says that segments may be deleted.
func (l *Ledger) ExpiredTo() int64 { return l.retention.logStart }

// ForcedLosses are the last that the log has stated.
func (l *Ledger) ForcedLosses() []*messages.ForcedLoss { return l.retention.forcedLosses }

// Broadcasters are the last that the log has stated.
func (l *Ledger) Broadcasters() []*messages.Broadcaster { return l.retention.broadcasters }

// maxClockMarks bounds a ledger's marks. A clock that has gone back makes one each second
// while store times wait for it.
const maxClockMarks = 1024

// ClockMarks turn store times, which follow the wall clock, into times of the retention clock,
// which does not jump when the wall clock does. Before the first mark the two are equal.
// The slice and its marks are replaced, never changed.
type ClockMarks []*messages.ClockMark

// RetentionClockMS is the retention clock's time of a message, given its store time and its log offset.
// With a later log offset than its own, the result is never too early.
func (m ClockMarks) RetentionClockMS(logOffset, storeTimeMS int64) int64 {
	before := sort.Search(len(m), func(i int) bool { return m[i].LogOffset > logOffset || m[i].StoreTimeMs > storeTimeMS })
	if before == 0 {
		return storeTimeMS
	}
	return storeTimeMS - m[before-1].AheadMs
}

// AheadMS is how far the store times at the log's end are ahead of the retention clock.
func (m ClockMarks) AheadMS() int64 {
	if len(m) == 0 {
		return 0
	}
	return m[len(m)-1].AheadMs
}

// with replaces the marks from the first added one on, and drops those that only
// messages before the log's start needed.
func (m ClockMarks) with(added ClockMarks, logStart int64) ClockMarks {
	kept := sort.Search(len(m), func(i int) bool { return m[i].LogOffset >= added[0].LogOffset })
	marks := slices.Concat(m[:kept], added)
	for len(marks) > 1 && marks[1].LogOffset <= logStart {
		marks = marks[1:]
	}
	for len(marks) > maxClockMarks {
		marks = marks.thinned()
	}
	return marks
}

// thinned joins the two neighbours that differ least from the marks round them. The
// messages of one then seem a little younger, and none older. The last mark stays exact.
func (m ClockMarks) thinned() ClockMarks {
	step := func(i int) int64 { return max(m[i].AheadMs-m[i+1].AheadMs, m[i+1].AheadMs-m[i].AheadMs) }
	best := 1
	for i := 2; i < len(m)-2; i++ {
		if step(i-1)+step(i) < step(best-1)+step(best) {
			best = i
		}
	}
	joined := &messages.ClockMark{LogOffset: m[best].LogOffset, StoreTimeMs: m[best].StoreTimeMs, AheadMs: min(m[best].AheadMs, m[best+1].AheadMs)}
	return slices.Concat(m[:best], ClockMarks{joined}, m[best+2:])
}

func (l *Ledger) ClockMarks() ClockMarks { return l.retention.clockMarks }

// RetentionClockMS is the retention clock's time of the last entry that has a time. known is false if none has.
func (l *Ledger) RetentionClockMS() (clockMS int64, known bool) {
	return l.timeMS - l.ClockMarks().AheadMS(), l.timeMS > 0
}
