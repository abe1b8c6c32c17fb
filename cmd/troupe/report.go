package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"
)

// report is text for a person. Whatever goes into it is made printable.
type report struct{ strings.Builder }

func (r *report) line(format string, args ...any) {
	r.WriteString(printable(fmt.Sprintf(format, args...)) + "\n")
}

// gap parts what follows from what came before, if anything did.
func (r *report) gap() {
	if r.Len() > 0 {
		r.WriteString("\n")
	}
}

// columns lines cells up, with a dash for each empty one.
func (r *report) columns(rows ...[]any) {
	table := tabwriter.NewWriter(r, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(strings.ReplaceAll(printable(fmt.Sprint(cell)), "\t", `\t`), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

// facts lists names and values in turn, and leaves out the values that are empty.
func (r *report) facts(pairs ...any) {
	var rows [][]any
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if pairs[1] != "" {
			rows = append(rows, pairs[:2])
		}
	}
	r.columns(rows...)
}

// tabulate adds a table, if it has any rows. Commas part the names in the header.
func tabulate[Row any](r *report, header string, rows []Row, cells func(Row) []any) {
	if len(rows) > 0 {
		r.gap()
		r.columns(append([][]any{convert(strings.Split(header, ","), func(name string) any { return name })}, convert(rows, cells)...)...)
	}
}

// convert never returns nil, so an empty list is [] in JSON.
func convert[From, To any](items []From, to func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = to(item)
	}
	return converted
}

// present prints a value as a line of JSON, or else what write makes of it.
func (q *inquiry) present(value any, write func(*report)) error {
	var r report
	if q.json {
		line, err := jsonLine(value)
		if err != nil {
			return err
		}
		r.WriteString(line + "\n")
	} else {
		write(&r)
	}
	_, err := io.WriteString(q.cmd.OutOrStdout(), r.String())
	return err
}

// conclude is present for a single sentence.
func (q *inquiry) conclude(value any, format string, args ...any) error {
	return q.present(value, func(r *report) { r.line(format, args...) })
}

// listing is a command's whole answer, where that is a table.
type listing[Row any] struct {
	header string
	rows   []Row
	cells  func(Row) []any
	// none is said of an empty list, if no broker is missing.
	none    string
	missing []string
}

// print gives a line of JSON for each row, or else the table, and then the notes that are not empty.
func (l listing[Row]) print(q *inquiry, notes ...string) error {
	var err error
	if q.json {
		for _, row := range l.rows {
			err = cmp.Or(err, q.present(row, nil))
		}
	} else {
		err = q.present(nil, func(r *report) { tabulate(r, l.header, l.rows, l.cells) })
	}
	if len(q.overseer.Brokers) == 0 {
		return fmt.Errorf("no broker is registered with the name server at %s", q.overseer.Address)
	} else if len(l.rows) == 0 && len(l.missing) == 0 && !q.json {
		notes = append(notes, l.none)
	}
	for _, text := range notes {
		if text != "" {
			note(q.cmd, "%s", text)
		}
	}
	return cmp.Or(err, whole(l.missing))
}

func onlyIf(holds bool, text string) string {
	if holds {
		return text
	}
	return ""
}

// moment is zero for a time that is not known.
func moment(unixMS int64) time.Time {
	if unixMS <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMS).UTC()
}

// localTime is in a form that the flags take back.
func localTime(t time.Time) string { return onlyIf(!t.IsZero(), t.Local().Format(time.DateTime)) }

// fromNow is "3m5s ago" or "in 2h".
func fromNow(t time.Time) string {
	if ms := time.Until(t).Milliseconds(); ms > 0 {
		return "in " + roughly(ms)
	}
	return onlyIf(!t.IsZero(), roughly(time.Since(t).Milliseconds())+" ago")
}

// roughly gives the two largest units of a length of time, as 2d3h or 45s.
func roughly(ms int64) string {
	seconds := ms / 1000
	two := func(large int64, largeUnit string, small int64, smallUnit string) string {
		return fmt.Sprint(large, largeUnit, onlyIf(small > 0, fmt.Sprint(small, smallUnit)))
	}
	switch {
	case seconds >= 24*3600:
		return two(seconds/(24*3600), "d", seconds/3600%24, "h")
	case seconds >= 3600:
		return two(seconds/3600, "h", seconds/60%60, "m")
	case seconds >= 60:
		return two(seconds/60, "m", seconds%60, "s")
	case seconds == 0:
		return "<1s"
	}
	return fmt.Sprint(seconds, "s")
}

// rate rounds messages a second to a tenth.
func rate(perSecond float64) float64 { return math.Round(perSecond*10) / 10 }

func rateCell(perSecond float64) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", perSecond), ".0")
}

func counted[Count int | int32 | int64](count Count, noun string) string {
	return fmt.Sprint(count, " ", noun, onlyIf(count != 1, "s"))
}

// clip keeps a cell to a number of characters.
func clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}
