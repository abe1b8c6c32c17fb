package storage

import (
	"slices"
	"sort"
)

// extent is the log offsets from one up to another.
type extent struct{ from, to int64 }

func (s extent) length() int64 { return s.to - s.from }

// extents are in order, and do not touch. The slice is replaced, never changed.
type extents []extent

// after returns those that end after a log offset.
func (all extents) after(logOffset int64) extents {
	return all[sort.Search(len(all), func(i int) bool { return all[i].to > logOffset }):]
}

func (all extents) have(logOffset int64) bool {
	rest := all.after(logOffset)
	return len(rest) > 0 && rest[0].from <= logOffset
}

func (all extents) with(added extent) extents {
	rest := all.after(added.from - 1)
	before := all[:len(all)-len(rest)]
	for ; len(rest) > 0 && rest[0].from <= added.to; rest = rest[1:] {
		added = extent{min(added.from, rest[0].from), max(added.to, rest[0].to)}
	}
	return slices.Concat(before, extents{added}, rest)
}

func (all extents) without(removed extent) (rest extents) {
	for _, s := range all {
		for _, part := range []extent{{s.from, min(s.to, removed.from)}, {max(s.from, removed.to), s.to}} {
			if part.length() > 0 {
				rest = append(rest, part)
			}
		}
	}
	return rest
}
