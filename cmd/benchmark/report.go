package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"
)

// column is what one server did with one workload.
type column struct {
	title     string
	start     time.Duration
	idleBytes int64
	samples   []sample
}

// rows are the figures of a report.
var rows = []struct {
	label, format string
	value         func(column) float64
}{
	{"messages a second", "%.0f", median(func(s sample) float64 { return s.perSecond })},
	{"latency, p50", "%.3f ms", median(func(s sample) float64 { return s.p50.Seconds() * 1e3 })},
	{"latency, p99", "%.3f ms", median(func(s sample) float64 { return s.p99.Seconds() * 1e3 })},
	{"broker CPU a message", "%.2f µs", median(func(s sample) float64 { return s.brokerCPU.Seconds() * 1e6 })},
	{"generator CPU a message", "%.2f µs", median(func(s sample) float64 { return s.generatorCPU.Seconds() * 1e6 })},
	{"anonymous memory, idle", "%.0f MiB", func(c column) float64 { return float64(c.idleBytes) / (1 << 20) }},
	{"anonymous memory, loaded", "%.0f MiB", median(func(s sample) float64 { return float64(s.anonymousBytes) / (1 << 20) })},
	{"start", "%.3f s", func(c column) float64 { return c.start.Seconds() }},
	{"refusals in all runs", "%.0f", func(c column) (total float64) {
		for _, s := range c.samples {
			total += float64(s.refusals)
		}
		return total
	}},
}

func median(figure func(sample) float64) func(column) float64 {
	return func(c column) float64 {
		values := make([]float64, len(c.samples))
		for i, s := range c.samples {
			values[i] = figure(s)
		}
		slices.Sort(values)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
}

// report prints a table in which each later column is followed by the first one's ratio to it.
func report(out io.Writer, title string, columns []column) error {
	fmt.Fprintf(out, "\n%s\n", title)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\t%s", columns[0].title)
	for _, c := range columns[1:] {
		fmt.Fprintf(table, "\t%s\tratio", c.title)
	}
	for _, row := range rows {
		first := row.value(columns[0])
		fmt.Fprintf(table, "\n%s\t"+row.format, row.label, first)
		for _, c := range columns[1:] {
			value, ratio := row.value(c), "-"
			if value != 0 {
				ratio = fmt.Sprintf("%.3g×", first/value)
			}
			fmt.Fprintf(table, "\t"+row.format+"\t%s", value, ratio)
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}
