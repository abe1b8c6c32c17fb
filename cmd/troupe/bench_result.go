package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// benchEnd is why the sending has ended.
type benchEnd string

const (
	benchEndedByTime benchEnd = "duration"
	benchEndedByRoom benchEnd = "write-limit"
	benchEndedByUser benchEnd = "interrupt"
)

type benchResult struct {
	Topic       string    `json:"topic"`
	SizeBytes   int       `json:"sizeBytes"`
	Concurrency int       `json:"concurrency"`
	EndedBy     benchEnd  `json:"endedBy"`
	Send        benchFlow `json:"send"`
	// EndToEnd is nil if nothing was to be consumed.
	EndToEnd *benchFlow       `json:"endToEnd,omitempty"`
	Failed   int64            `json:"failed"`
	Errors   map[string]int64 `json:"errors,omitempty"`
	Missing  int64            `json:"missing"`
	Extra    int64            `json:"extra"`
}

type benchFlow struct {
	Messages     int64   `json:"messages"`
	ElapsedMS    int64   `json:"elapsedMs"`
	PerSecond    float64 `json:"perSecond"`
	MiBPerSecond float64 `json:"mibPerSecond"`
	P50MS        float64 `json:"p50Ms"`
	P90MS        float64 `json:"p90Ms"`
	P99MS        float64 `json:"p99Ms"`
	P999MS       float64 `json:"p999Ms"`
	MaxMS        float64 `json:"maxMs"`
}

func (l *benchLoad) result(endedBy benchEnd, sendTime, wholeTime time.Duration) benchResult {
	t := &l.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	flow := func(h *latencies, elapsed time.Duration) benchFlow {
		ms := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
		perSecond := float64(h.count) / elapsed.Seconds()
		return benchFlow{h.count, elapsed.Milliseconds(), rate(perSecond), rate(perSecond * float64(l.sizeBytes) / (1 << 20)),
			ms(h.quantile(0.5)), ms(h.quantile(0.9)), ms(h.quantile(0.99)), ms(h.quantile(0.999)), ms(h.longest)}
	}
	result := benchResult{Topic: l.topic, SizeBytes: l.sizeBytes, Concurrency: l.concurrency, EndedBy: endedBy,
		Send: flow(&t.send, sendTime), Failed: t.failed, Errors: t.errors, Extra: t.extra}
	if l.consume {
		result.EndToEnd = new(flow(&t.endToEnd, wholeTime))
	}
	if endedBy != benchEndedByUser { // which leaves no time to wait for them
		result.Missing = t.awaited
	}
	return result
}

func (b benchResult) write(r *report) {
	row := func(name string, f benchFlow) []any {
		return append([]any{name, f.Messages, fmt.Sprintf("%.0f", f.PerSecond), rateCell(f.MiBPerSecond)},
			convert([]float64{f.P50MS, f.P90MS, f.P99MS, f.P999MS, f.MaxMS}, func(ms float64) any { return onlyIf(f.Messages > 0, fmt.Sprintf("%.2fms", ms)) })...)
	}
	rows := [][]any{row("send", b.Send)}
	if b.EndToEnd != nil {
		rows = append(rows, row("end to end", *b.EndToEnd))
	}
	r.line("Sent bodies of %d bytes for %.1fs, up to %d at once, with %s.", b.SizeBytes, float64(b.Send.ElapsedMS)/1000, b.Concurrency, counted(b.Failed, "error"))
	if b.EndedBy == benchEndedByRoom {
		r.line("It ended early, at the limit on what it writes.")
	}
	if b.Extra > 0 {
		r.line("%s arrived a second time, or after a send had failed.", counted(b.Extra, "message"))
	}
	tabulate(r, "FLOW,MESSAGES,A SECOND,MIB/S,P50,P90,P99,P99.9,MAX", rows, func(row []any) []any { return row })
	tabulate(r, "FAILED,ERROR", slices.Sorted(maps.Keys(b.Errors)), func(text string) []any { return []any{b.Errors[text], text} })
}

func (b benchResult) verdict() (err error) {
	if b.Failed > 0 {
		err = fmt.Errorf("%s failed", counted(b.Failed, "send"))
	}
	if b.Missing > 0 {
		err = errors.Join(err, fmt.Errorf("%s did not arrive within %v of the last that did", counted(b.Missing, "acknowledged message"), benchPatience))
	}
	return err
}
