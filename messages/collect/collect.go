// Package collect has the few operations on slices and maps that the standard library lacks.
package collect

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// Map converts each item. It never returns nil, so an empty list is [] in JSON.
func Map[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// ByKey yields a map's entries in the order of their keys, so that what is sent or written does not depend on chance.
func ByKey[K cmp.Ordered, V any](all map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(all)) {
			if !yield(key, all[key]) {
				return
			}
		}
	}
}

// ValuesByKey lists a map's values in the order of their keys.
func ValuesByKey[K cmp.Ordered, V any](all map[K]V) []V {
	return Map(slices.Sorted(maps.Keys(all)), func(key K) V { return all[key] })
}

// Table is a map of maps, none of them empty. The zero value is ready for use.
type Table[Row, Column comparable, V any] map[Row]map[Column]V

func (t *Table[Row, Column, V]) Put(row Row, column Column, value V) {
	if *t == nil {
		*t = Table[Row, Column, V]{}
	}
	if (*t)[row] == nil {
		(*t)[row] = map[Column]V{}
	}
	(*t)[row][column] = value
}

func (t Table[Row, Column, V]) Delete(row Row, column Column) {
	delete(t[row], column)
	if len(t[row]) == 0 {
		delete(t, row)
	}
}

// DeleteColumns deletes the columns that match from every row.
func (t Table[Row, Column, V]) DeleteColumns(matches func(Column) bool) {
	for row, columns := range t {
		for column := range columns {
			if matches(column) {
				t.Delete(row, column)
			}
		}
	}
}
