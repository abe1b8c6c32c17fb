package ledger

import (
	"math"
	"slices"
	"sort"

	"github.com/troupemq/troupe/messages"
)

// offsetSet is some offsets of one queue, as runs that are in order and do not touch.
type offsetSet []offsetRun

type offsetRun struct {
	from, to int64
	// logOffset is that of the last record which added to the run. All of the run's messages lie before it.
	logOffset int64
}

// search returns the place of the first run that ends after an offset.
func (s offsetSet) search(offset int64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].to > offset })
}

func (s offsetSet) has(offset int64) bool {
	at := s.search(offset)
	return at < len(s) && s[at].from <= offset
}

// with adds an offset, in place.
func (s offsetSet) with(offset, logOffset int64) offsetSet {
	if s.has(offset) {
		return s
	}
	joined := offsetRun{offset, offset + 1, logOffset}
	first := s.search(offset)
	end := first
	if first > 0 && s[first-1].to == joined.from {
		first--
		joined.from, joined.logOffset = s[first].from, max(joined.logOffset, s[first].logOffset)
	}
	if end < len(s) && s[end].from == joined.to {
		joined.to, joined.logOffset = s[end].to, max(joined.logOffset, s[end].logOffset)
		end++
	}
	return slices.Replace(s, first, end, joined)
}

// keptFrom drops, in place, the runs whose messages all lie before a log offset.
func (s offsetSet) keptFrom(logStart int64) offsetSet {
	return slices.DeleteFunc(s, func(run offsetRun) bool { return run.logOffset < logStart })
}

func (s offsetSet) runs() (runs []*messages.Failures_Run) {
	for _, run := range s {
		runs = append(runs, &messages.Failures_Run{From: run.from, To: run.to})
	}
	return runs
}

// gaps lists the offsets, from one on, that the set lacks.
func (s offsetSet) gaps(from int64) (gaps []*messages.Failures_Run) {
	for _, run := range s[s.search(from):] {
		if from < run.from {
			gaps = append(gaps, &messages.Failures_Run{From: from, To: run.from})
		}
		from = run.to
	}
	return append(gaps, &messages.Failures_Run{From: from, To: math.MaxInt64})
}

// numbers is the set as a checkpoint has it, and offsetSetOf the reverse.
func (s offsetSet) numbers() (numbers []int64) {
	for _, run := range s {
		numbers = append(numbers, run.from, run.to, run.logOffset)
	}
	return numbers
}

func offsetSetOf(numbers []int64) (s offsetSet) {
	for ; len(numbers) >= 3; numbers = numbers[3:] {
		s = append(s, offsetRun{numbers[0], numbers[1], numbers[2]})
	}
	return s
}
