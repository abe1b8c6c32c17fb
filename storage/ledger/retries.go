package ledger

import (
	"maps"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

const (
	// MaxListedRetries is how many of a group's waiting retries the ledger can name. It counts them all.
	MaxListedRetries = 1000
	// Past maxRetrySkips, the skips of deleted topics are forgotten.
	maxRetrySkips = 10_000
)

// retries is the section for the timers of the retry topics, by generation. The timers' index
// does not know whose timer is whose, and may have millions.
type retries struct {
	waiting map[uint32]WaitingRetries
	skips   RetrySkips
}

// WaitingRetries are the timers of one retry topic.
type WaitingRetries struct {
	Count int64
	// Last has those that are due last, in order. The others are over before any of these is, so it
	// has them all whenever there are few enough.
	Last []Timer
}

// trimmed leaves out the timers that are over.
func (w WaitingRetries) trimmed(marks TimerMarks) WaitingRetries {
	for len(w.Last) > 0 && marks.Cover(w.Last[0].DueMS, w.Last[0].Handle) {
		w.Last = w.Last[1:]
		w.Count = int64(len(w.Last))
	}
	return w
}

// find returns a timer's place in Last, wherever its record is.
func (w WaitingRetries) find(timer Timer) (at int, found bool) {
	return slices.BinarySearchFunc(w.Last, timer, func(listed, wanted Timer) int {
		listed.LogOffset = wanted.LogOffset
		return listed.Compare(wanted)
	})
}

// RetrySkips has, by a retry topic's generation, the handle before which resets have skipped its
// timers. Those stay in the index until they are due, and count nowhere. The map is replaced, never changed.
type RetrySkips map[uint32]int64

// Cover reports whether a timer is a retry that has been skipped.
func (s RetrySkips) Cover(generation uint32, handle int64) bool { return handle < s[generation] }

func (r *retries) apply(change *messages.Change, l *Ledger) {
	if len(change.RetryTimers) == 0 {
		return
	}
	r.skips = maps.Clone(r.skips)
	for _, stated := range change.RetryTimers {
		last := collect.Map(stated.Last, func(t *messages.Timer) Timer { return Timer{t.DueMs, t.Handle, t.LogOffset} })
		r.set(stated.Generation, WaitingRetries{stated.Waiting, last})
		if stated.SkippedBefore > 0 {
			put(&r.skips, stated.Generation, stated.SkippedBefore)
		}
	}
	if len(r.skips) > maxRetrySkips {
		maps.DeleteFunc(r.skips, func(generation uint32, _ int64) bool { return l.Generation(generation) == nil })
	}
}

func (r *retries) set(generation uint32, waiting WaitingRetries) {
	if waiting.Count == 0 {
		delete(r.waiting, generation)
	} else {
		put(&r.waiting, generation, waiting)
	}
}

// topicDeleted keeps the topic's skip, since the timers that it covers have been counted off already.
func (r *retries) topicDeleted(topic *Topic) { delete(r.waiting, topic.Config.Generation) }

func (r *retries) snapshot(s *snapshot) {
	generations := slices.AppendSeq(slices.Collect(maps.Keys(r.waiting)), maps.Keys(r.skips))
	slices.Sort(generations)
	var stated []*messages.RetryTimers
	items := 0
	for _, generation := range slices.Compact(generations) {
		waiting := r.waiting[generation]
		if items += 1 + len(waiting.Last); items > snapshotPartItems {
			s.add(&messages.Change{RetryTimers: stated})
			stated, items = nil, 1+len(waiting.Last)
		}
		stated = append(stated, &messages.RetryTimers{Generation: generation, Waiting: waiting.Count,
			Last: collect.Map(waiting.Last, Timer.Stored), SkippedBefore: r.skips[generation]})
	}
	if len(stated) > 0 {
		s.add(&messages.Change{RetryTimers: stated})
	}
}

// CountRetry counts a timer if it is a retry. The ledger calls it for each new timer, and recovery after ForgetRetries.
func (l *Ledger) CountRetry(generation uint32, record messages.Record, timer Timer) {
	if !isRetry(record) || l.retries.skips.Cover(generation, timer.Handle) {
		return
	}
	waiting := l.WaitingRetries(generation)
	at, _ := waiting.find(timer)
	waiting.Last = slices.Insert(waiting.Last, at, timer)
	waiting.Last = waiting.Last[max(0, len(waiting.Last)-MaxListedRetries):]
	waiting.Count++
	l.retries.set(generation, waiting)
}

// isRetry reports whether a timer's message is for a retry topic, and is no order to cancel another.
func isRetry(record messages.Record) bool {
	if !record.InRetryTopic() {
		return false
	}
	cancelled, _ := record.Cancels()
	return cancelled == nil
}

// carried follows a timer whose record retention has stored again.
func (r *retries) carried(generation uint32, timer Timer) {
	if at, found := r.waiting[generation].find(timer); found {
		r.waiting[generation].Last[at] = timer
	}
}

// delivered counts off one timer of a topic, which the marks already cover.
func (r *retries) delivered(generation uint32, marks TimerMarks) {
	waiting, isRetry := r.waiting[generation]
	if !isRetry {
		return
	}
	waiting.Count = max(waiting.Count-1, int64(len(waiting.Last)))
	r.set(generation, waiting.trimmed(marks))
}

// ForgetRetries sets every count of waiting retries to 0.
func (l *Ledger) ForgetRetries() { l.retries.waiting = nil }

// WaitingRetries describes the timers of a retry topic. The list is good until the ledger next changes.
func (l *Ledger) WaitingRetries(generation uint32) WaitingRetries {
	return l.retries.waiting[generation].trimmed(l.timers.marks)
}

// RetrySkips says which timers resets have skipped.
func (l *Ledger) RetrySkips() RetrySkips { return l.retries.skips }
