// Package table prints the figures of several servers side by side, with their ratios.
package table

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// Row is one figure, which Value takes from a server's column.
type Row[C any] struct {
	Label, Format string
	Value         func(C) float64
}

// Median is the middle value of a figure over one or more samples.
func Median[S any](samples []S, figure func(S) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = figure(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// Print prints a table in which each later column is followed by the first one's ratio to it.
func Print[C fmt.Stringer](out io.Writer, title string, rows []Row[C], columns []C) error {
	fmt.Fprintf(out, "\n%s\n", title)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\t%s", columns[0])
	for _, c := range columns[1:] {
		fmt.Fprintf(table, "\t%s\tratio", c)
	}
	for _, row := range rows {
		first := row.Value(columns[0])
		fmt.Fprintf(table, "\n%s\t"+row.Format, row.Label, first)
		for _, c := range columns[1:] {
			value, ratio := row.Value(c), "-"
			if value != 0 {
				ratio = fmt.Sprintf("%.3g×", first/value)
			}
			fmt.Fprintf(table, "\t"+row.Format+"\t%s", value, ratio)
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}
