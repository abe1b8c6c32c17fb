package storage

import (
	"slices"
	"sort"

	"github.com/troupemq/troupe/messages"
)

// terms says where each term begins in a log. Two logs that have an entry of one term
// at one offset are the same up to there. The slice is replaced, never changed.
type terms []*messages.TermStart

func (t terms) with(header entryHeader, logOffset int64) terms {
	if len(t) > 0 && t[len(t)-1].Term == header.term {
		return t
	}
	return append(slices.Clip(t), &messages.TermStart{Term: header.term, Index: header.index, LogOffset: logOffset})
}

// before returns the terms that begin before a log offset.
func (t terms) before(logOffset int64) terms {
	return t[:sort.Search(len(t), func(i int) bool { return t[i].LogOffset >= logOffset })]
}

// from leaves out the terms that end before the last entry before a log offset.
func (t terms) from(logOffset int64) terms { return t[max(0, len(t.before(logOffset))-1):] }

// rowOf returns the row of an entry's term, or -1 if the entry is before all that are known.
func (t terms) rowOf(index uint64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].Index > index }) - 1
}

// at returns the term of the entry that has a log offset.
func (t terms) at(logOffset int64) uint64 {
	if len(t) == 0 {
		return 0
	}
	return t.from(logOffset + 1)[0].Term
}

// termEnd is where a term ends in a log, or -1 if that has none of it.
func termEnd(shape *messages.LogShape, term uint64) int64 {
	i := slices.IndexFunc(shape.Terms, func(start *messages.TermStart) bool { return start.Term == term })
	switch {
	case i < 0:
		return -1
	case i+1 < len(shape.Terms):
		return shape.Terms[i+1].LogOffset
	}
	return shape.End
}

// LeadsUpTo reports whether a copy of a log, which ends at a log offset with an
// entry of a term, can go on from there. An empty copy has term 0.
func LeadsUpTo(shape *messages.LogShape, end int64, term uint64) bool {
	if term == 0 {
		return end == shape.Start
	}
	return end >= shape.Start && end <= termEnd(shape, term)
}

// LineUp says what must happen to a log before it can follow another. It returns nil
// if nothing must. One with another id is given up whole.
func LineUp(own, other *messages.LogShape) *messages.Reopen {
	plan, common := new(messages.Reopen), own.Start
	if own.LogId != other.LogId {
		return &messages.Reopen{CutAt: &common, ResetTo: other}
	}
	for _, start := range own.Terms {
		common = max(common, min(termEnd(own, start.Term), termEnd(other, start.Term)))
	}
	if common < own.End && own.End > other.Start {
		plan.CutAt = &common
	}
	// A cut may take the snapshot that stands in for what this log has deleted and the other has not.
	blank := own.Start == own.End && (own.Start != other.Start || own.StartIndex != other.StartIndex)
	if blank || common < other.Start || plan.CutAt != nil && (own.Start > other.Start || common == own.Start) {
		plan.ResetTo = other
	}
	if plan.CutAt == nil && plan.ResetTo == nil {
		return nil
	}
	return plan
}
