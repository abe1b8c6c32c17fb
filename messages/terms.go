package messages

import "cmp"

// A term has the epoch in its upper bits, so one comparison orders both.
const epochShift = 40

// SplitTerm gives a term's epoch, and its number within that.
func SplitTerm(term uint64) (epoch, number uint64) {
	return term >> epochShift, term & (1<<epochShift - 1)
}

// LaterEpoch reports whether a term is of a later epoch than another.
func LaterEpoch(term, than uint64) bool { return term>>epochShift > than>>epochShift }

// SameEpoch reports whether two terms are of one epoch.
func SameEpoch(a, b uint64) bool { return a>>epochShift == b>>epochShift }

// NextEpoch is the first term of the epoch after a term's.
func NextEpoch(term uint64) uint64 { return (term>>epochShift+1)<<epochShift + 1 }

// Position is where a log ends: the term of its last entry, and the log offset after that.
type Position struct {
	Term uint64
	End  int64
}

// PositionOf gives the end of the log that a shape describes.
func PositionOf(shape *LogShape) Position {
	position := Position{End: shape.End}
	for _, start := range shape.Terms {
		if start.LogOffset < shape.End {
			position.Term = start.Term
		}
	}
	return position
}

// Compare orders the replicas of one log as an election does: by term, and then by length.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Term, other.Term), cmp.Compare(p.End, other.End))
}
