package messages

// Place is where a consumer group goes on in a queue. The two offsets differ if that is not
// known exactly, or if its filters are at different offsets.
type Place struct {
	Earliest, Latest int64
	// Filtered: the group may pass over some messages.
	Filtered bool
}

// Anywhere is the place of a reader of which nothing is known, such as one that broadcasts.
func (s *QueueState) Anywhere() Place {
	return Place{Earliest: s.GetMinOffset(), Latest: s.GetMaxOffset(), Filtered: true}
}

// IsExact reports whether a group at a place gets every message from the earliest offset on.
func (s *QueueState) IsExact(place Place) bool {
	return !place.Filtered && s.Count(place.Earliest, place.Latest) == 0
}

// EffectOfMove is what a reset from a place to an offset does.
func (s *QueueState) EffectOfMove(from Place, to int64) *Moved_Effect {
	return NewEffect(s.Count(from.Earliest, to), s.Count(to, from.Latest), s.IsExact(from))
}

// NewEffect marks the counts as bounds unless they are exact. A bound of 0 is exact.
func NewEffect(skipped, repeated int64, exact bool) *Moved_Effect {
	return &Moved_Effect{Skipped: skipped, Repeated: repeated, SkippedUpTo: !exact && skipped > 0, RepeatedUpTo: !exact && repeated > 0}
}

// Add counts another queue's effect in.
func (e *Moved_Effect) Add(other *Moved_Effect) {
	e.Skipped += other.GetSkipped()
	e.Repeated += other.GetRepeated()
	e.SkippedUpTo = e.SkippedUpTo || other.GetSkippedUpTo()
	e.RepeatedUpTo = e.RepeatedUpTo || other.GetRepeatedUpTo()
}
