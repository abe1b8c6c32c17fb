package commitlog

import (
	"math"
	"slices"
	"sort"
	"sync"
)

// Extent is the offsets from one up to another: those of the log, unless its user says otherwise.
type Extent struct{ From, To int64 }

// Length is 0 or less for an empty extent.
func (s Extent) Length() int64 { return s.To - s.From }

// Extents are in order, and do not touch. The slice is replaced, never changed.
type Extents []Extent

// After returns those that end after an offset.
func (all Extents) After(offset int64) Extents {
	return all[sort.Search(len(all), func(i int) bool { return all[i].To > offset }):]
}

// Contains reports whether one of them has an offset.
func (all Extents) Contains(offset int64) bool {
	rest := all.After(offset)
	return len(rest) > 0 && rest[0].From <= offset
}

// With adds an extent, joining it to those that it touches.
func (all Extents) With(added Extent) Extents {
	rest := all.After(added.From - 1)
	before := all[:len(all)-len(rest)]
	for ; len(rest) > 0 && rest[0].From <= added.To; rest = rest[1:] {
		added = Extent{min(added.From, rest[0].From), max(added.To, rest[0].To)}
	}
	return slices.Concat(before, Extents{added}, rest)
}

// Without takes an extent out. An empty one still splits the extent that it lies in.
func (all Extents) Without(removed Extent) Extents {
	return append(all.Within(math.MinInt64, removed.From), all.Within(removed.To, math.MaxInt64)...)
}

// Within cuts them to the offsets from one up to another.
func (all Extents) Within(from, to int64) (cut Extents) {
	for _, whole := range all {
		if part := (Extent{max(whole.From, from), min(whole.To, to)}); part.Length() > 0 {
			cut = append(cut, part)
		}
	}
	return cut
}

func (all Extents) length() (bytes int64) {
	for _, s := range all {
		bytes += s.Length()
	}
	return bytes
}

// extentSet is Extents for concurrent use.
type extentSet struct {
	mu  sync.Mutex
	all Extents
}

func (s *extentSet) list() Extents {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.all
}

func (s *extentSet) add(added Extent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = s.all.With(added)
}

func (s *extentSet) remove(removed Extent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = s.all.Without(removed)
}
