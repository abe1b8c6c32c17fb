//go:build linux

package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// table compares its last column with the one before.
type table struct {
	title   string
	columns []column
}

// column has the same figures as the others in its table, in the same order.
type column struct {
	heading string
	figures []figure
}

type figure struct {
	name  string
	value float64
	text  string
	aim   string
}

// Aims for the ratio of a figure at ten times the size.
const (
	proportional = "up to 10×"
	level        = "about 1×"
)

func (c *column) time(name string, d time.Duration, aim string) {
	unit, symbol := time.Microsecond, "µs"
	if d >= time.Second {
		unit, symbol = time.Second, "s"
	} else if d >= time.Millisecond {
		unit, symbol = time.Millisecond, "ms"
	}
	c.figures = append(c.figures, figure{name, d.Seconds(), fmt.Sprintf("%.3g %s", min(999, float64(d)/float64(unit)), symbol), aim})
}

func (c *column) timeOf(name string, work func() error, aim string) error {
	began := time.Now()
	err := work()
	c.time(name, time.Since(began), aim)
	return err
}

func (c *column) number(name, format string, value float64, aim string) {
	c.figures = append(c.figures, figure{name, value, fmt.Sprintf(format, value), aim})
}

func (t table) print(out io.Writer) error {
	fmt.Fprintf(out, "\n%s\n", t.title)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, c := range t.columns {
		fmt.Fprintf(w, "\t%s", c.heading)
	}
	fmt.Fprintln(w, "\tratio\taim")
	before, last := t.columns[len(t.columns)-2], t.columns[len(t.columns)-1]
	for row, f := range last.figures {
		fmt.Fprint(w, f.name)
		for _, c := range t.columns {
			fmt.Fprintf(w, "\t%s", c.figures[row].text)
		}
		ratio := "-"
		if base := before.figures[row].value; base > 0 {
			ratio = fmt.Sprintf("%.1f×", f.value/base)
		}
		fmt.Fprintf(w, "\t%s\t%s\n", ratio, f.aim)
	}
	return w.Flush()
}
