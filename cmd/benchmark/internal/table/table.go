// Package table prints the figures of several servers side by side, with their ratios.
package table

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// Role says how a column takes part in the ratios.
type Role int

// Each Subject is given as a multiple of each Rival, and as a percentage of each Limit.
const (
	Subject Role = iota
	Rival
	Limit
)

// Column is what one server did with one workload: a sample for each round.
type Column[S any] struct {
	Title   string
	Role    Role
	Samples []S
}

// Row is one figure, which Value takes from a sample. Its cells are medians, or with Total sums.
type Row[S any] struct {
	Label, Format string
	Value         func(S) float64
	Total         bool
	Compared      bool // its ratios are printed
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
	return median(values)
}

// ratio is the median of the ratios within each round, with the least and the greatest of them.
// The turns of a round are close in time, so the machine's drift mostly cancels.
func (r Row[S]) ratio(subject, other Column[S]) string {
	var ratios []float64
	for round, s := range subject.Samples {
		ratios = append(ratios, r.Value(s)/r.Value(other.Samples[round]))
	}
	middle, least, greatest := median(ratios), slices.Min(ratios), slices.Max(ratios)
	if other.Role == Limit {
		return fmt.Sprintf("%.0f%% (%.0f to %.0f)", 100*middle, 100*least, 100*greatest)
	}
	return fmt.Sprintf("%.3g× (%.3g to %.3g)", middle, least, greatest)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// Print prints a table of the figures, and under it the ratios. All columns have the same rounds.
func Print[S any](out io.Writer, title string, rows []Row[S], columns []Column[S]) error {
	fmt.Fprintf(out, "\n%s\n", title)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, c := range columns {
		fmt.Fprintf(table, "\t%s", c.Title)
	}
	for _, row := range rows {
		fmt.Fprintf(table, "\n%s", row.Label)
		for _, c := range columns {
			fmt.Fprintf(table, "\t"+row.Format, row.cell(c))
		}
	}
	fmt.Fprint(table, "\n\f") // a form feed starts new columns
	for _, row := range rows {
		if row.Compared {
			printRatios(table, row, columns)
		}
	}
	return table.Flush()
}

func printRatios[S any](out io.Writer, row Row[S], columns []Column[S]) {
	for _, other := range columns {
		for _, subject := range columns {
			if subject.Role == Subject && other.Role != Subject {
				fmt.Fprintf(out, "%s\t%s ÷ %s\t%s\n", row.Label, subject.Title, other.Title, row.ratio(subject, other))
			}
		}
	}
}
