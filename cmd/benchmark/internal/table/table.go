// Package table prints the figures of several servers side by side, with their ratios.
package table

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// Column is what one server did with one workload: a sample for each run.
type Column[S any] struct {
	Title   string
	Samples []S
}

// Row is one figure, which Value takes from a sample. Its cells are medians, or with Total sums.
type Row[S any] struct {
	Label, Format string
	Value         func(S) float64
	Total         bool
}

func (r Row[S]) cell(c Column[S]) (sum float64) {
	var values []float64
	for _, s := range c.Samples {
		values = append(values, r.Value(s))
		sum += r.Value(s)
	}
	if r.Total {
		return sum
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// Print prints a table in which each later column is followed by the first one's ratio to it.
func Print[S any](out io.Writer, title string, rows []Row[S], columns []Column[S]) error {
	fmt.Fprintf(out, "\n%s\n", title)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\t%s", columns[0].Title)
	for _, c := range columns[1:] {
		fmt.Fprintf(table, "\t%s\tratio", c.Title)
	}
	for _, row := range rows {
		first := row.cell(columns[0])
		fmt.Fprintf(table, "\n%s\t"+row.Format, row.Label, first)
		for _, c := range columns[1:] {
			value, ratio := row.cell(c), "-"
			if value != 0 {
				ratio = fmt.Sprintf("%.3g×", first/value)
			}
			fmt.Fprintf(table, "\t"+row.Format+"\t%s", value, ratio)
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}
