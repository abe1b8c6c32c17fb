package bench

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages/collect"
)

// maxErrorKinds bounds the error texts that are kept apart.
const maxErrorKinds = 5

type messageCounts struct {
	sent, failed, consumed int64
	// awaited have not arrived, and their sends have not failed. extra arrived twice, or after a failure.
	awaited, extra int64
}

// tally is what has become of a run's messages. It keeps one bit for each.
type tally struct {
	mu sync.Mutex
	messageCounts
	awaitedBits    []uint64
	send, endToEnd latencies
	errors         map[string]int64
}

func (t *tally) counts() messageCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.messageCounts
}

func (t *tally) expect(number int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for int64(len(t.awaitedBits)) <= number/64 {
		t.awaitedBits = append(t.awaitedBits, 0)
	}
	t.awaitedBits[number/64] |= 1 << (number % 64)
	t.awaited++
}

// stopAwaiting reports whether the message was awaited, which it no longer is.
func (t *tally) stopAwaiting(number int64) bool {
	if number < 0 || number/64 >= int64(len(t.awaitedBits)) || t.awaitedBits[number/64]&(1<<(number%64)) == 0 {
		return false
	}
	t.awaitedBits[number/64] &^= 1 << (number % 64)
	t.awaited--
	return true
}

func (t *tally) acknowledge(latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sent++
	t.send.add(latency)
}

func (t *tally) fail(number int64, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopAwaiting(number)
	t.failed++
	if t.errors == nil {
		t.errors = map[string]int64{}
	}
	if t.errors[text] == 0 && len(t.errors) >= maxErrorKinds {
		text = "other errors"
	}
	t.errors[text]++
}

func (t *tally) arrive(number int64, latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopAwaiting(number) {
		t.extra++
		return
	}
	t.consumed++
	t.endToEnd.add(latency)
}

// latencies is a histogram of nanoseconds, good to three digits. The zero value is empty.
type latencies struct {
	histogram *hdrhistogram.Histogram
	longest   time.Duration
}

// longestLatency is what any longer one counts as.
const longestLatency = 48 * time.Hour

func (h *latencies) add(d time.Duration) {
	if h.histogram == nil {
		h.histogram = hdrhistogram.New(1, int64(longestLatency), 3)
	}
	_ = h.histogram.RecordValue(int64(min(max(d, 1), longestLatency))) // it refuses only what is out of range
	h.longest = max(h.longest, d)
}

// quantile is 0 for an empty histogram.
func (h *latencies) quantile(share float64) time.Duration {
	if h.histogram == nil {
		return 0
	}
	return min(time.Duration(h.histogram.ValueAtQuantile(100*share)), h.longest)
}

// endReason is why the sending has ended.
type endReason string

const (
	endedByTime endReason = "duration"
	endedByRoom endReason = "write-limit"
	endedByUser endReason = "interrupt"
)

type runResult struct {
	Topic       string     `json:"topic"`
	SizeBytes   int        `json:"sizeBytes"`
	Concurrency int        `json:"concurrency"`
	EndedBy     endReason  `json:"endedBy"`
	Send        flowResult `json:"send"`
	// EndToEnd is nil if nothing was to be consumed.
	EndToEnd *flowResult      `json:"endToEnd,omitempty"`
	Failed   int64            `json:"failed"`
	Errors   map[string]int64 `json:"errors,omitempty"`
	Missing  int64            `json:"missing"`
	Extra    int64            `json:"extra"`
}

// flowResult is the rate and the latencies of the sends, or of whole trips to the consumer.
type flowResult struct {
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

func (l *loadRun) result(endedBy endReason, sendTime, wholeTime time.Duration) runResult {
	t := &l.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	flow := func(count int64, h *latencies, elapsed time.Duration) flowResult {
		ms := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
		perSecond := float64(count) / elapsed.Seconds()
		return flowResult{count, elapsed.Milliseconds(), display.RoundRate(perSecond), display.RoundRate(perSecond * float64(l.sizeBytes) / (1 << 20)),
			ms(h.quantile(0.5)), ms(h.quantile(0.9)), ms(h.quantile(0.99)), ms(h.quantile(0.999)), ms(h.longest)}
	}
	result := runResult{Topic: l.topic, SizeBytes: l.sizeBytes, Concurrency: l.concurrency, EndedBy: endedBy,
		Send: flow(t.sent, &t.send, sendTime), Failed: t.failed, Errors: t.errors, Extra: t.extra}
	if l.consume {
		result.EndToEnd = new(flow(t.consumed, &t.endToEnd, wholeTime))
	}
	if endedBy != endedByUser { // which leaves no time to wait for them
		result.Missing = t.awaited
	}
	return result
}

func (b runResult) write(r *display.Report) {
	row := func(name string, f flowResult) []any {
		return append([]any{name, f.Messages, fmt.Sprintf("%.0f", f.PerSecond), display.RateCell(f.MiBPerSecond)},
			collect.Map([]float64{f.P50MS, f.P90MS, f.P99MS, f.P999MS, f.MaxMS}, func(ms float64) any { return display.OnlyIf(f.Messages > 0, fmt.Sprintf("%.2fms", ms)) })...)
	}
	rows := [][]any{row("send", b.Send)}
	if b.EndToEnd != nil {
		rows = append(rows, row("end to end", *b.EndToEnd))
	}
	r.Line("Sent bodies of %d bytes for %.1fs, up to %d at once, with %s.", b.SizeBytes, float64(b.Send.ElapsedMS)/1000, b.Concurrency, display.Plural(b.Failed, "error"))
	if b.EndedBy == endedByRoom {
		r.Line("It ended early, at the limit on what it writes.")
	}
	if b.Extra > 0 {
		r.Line("%s arrived a second time, or after a send had failed.", display.Plural(b.Extra, "message"))
	}
	display.Tabulate(r, "FLOW,MESSAGES,A SECOND,MIB/S,P50,P90,P99,P99.9,MAX", rows, func(row []any) []any { return row })
	display.Tabulate(r, "FAILED,ERROR", slices.Sorted(maps.Keys(b.Errors)), func(text string) []any { return []any{b.Errors[text], text} })
}

func (b runResult) verdict() (err error) {
	if b.Failed > 0 {
		err = fmt.Errorf("%s failed", display.Plural(b.Failed, "send"))
	}
	if b.Missing > 0 {
		err = errors.Join(err, fmt.Errorf("%s did not arrive within %v of the last that did", display.Plural(b.Missing, "acknowledged message"), consumeTimeout))
	}
	return err
}
