package main

import (
	"math"
	"sync"
	"time"
)

// benchErrorKinds bounds the error texts that are kept apart.
const benchErrorKinds = 5

type benchCounts struct {
	sent, failed, consumed int64
	// awaited have not arrived, and their sends have not failed. extra arrived twice, or after a failure.
	awaited, extra int64
}

// benchTally is what has become of a run's messages. It keeps one bit for each.
type benchTally struct {
	mu sync.Mutex
	benchCounts
	awaitedBits    []uint64
	send, endToEnd latencies
	errors         map[string]int64
}

func (t *benchTally) counts() benchCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.benchCounts
}

func (t *benchTally) expect(number int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for int64(len(t.awaitedBits)) <= number/64 {
		t.awaitedBits = append(t.awaitedBits, 0)
	}
	t.awaitedBits[number/64] |= 1 << (number % 64)
	t.awaited++
}

// settle reports whether the message was awaited, which it no longer is.
func (t *benchTally) settle(number int64) bool {
	if number < 0 || number/64 >= int64(len(t.awaitedBits)) || t.awaitedBits[number/64]&(1<<(number%64)) == 0 {
		return false
	}
	t.awaitedBits[number/64] &^= 1 << (number % 64)
	t.awaited--
	return true
}

func (t *benchTally) acknowledge(latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sent++
	t.send.add(latency)
}

func (t *benchTally) fail(number int64, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle(number)
	if t.failed++; t.errors == nil {
		t.errors = map[string]int64{}
	}
	if t.errors[text] == 0 && len(t.errors) >= benchErrorKinds {
		text = "other errors"
	}
	t.errors[text]++
}

func (t *benchTally) arrive(number int64, latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.settle(number) {
		t.extra++
		return
	}
	t.consumed++
	t.endToEnd.add(latency)
}

// latencyStep is the ratio between the bounds of neighbouring buckets.
const latencyStep = 1.01

// latencies is a histogram of fixed size, good to 1% from a nanosecond to days.
type latencies struct {
	buckets [3400]int64
	count   int64
	longest time.Duration
}

func (h *latencies) add(d time.Duration) {
	bucket := int(math.Log(float64(max(d, 1))) / math.Log(latencyStep))
	h.buckets[min(bucket, len(h.buckets)-1)]++
	h.count, h.longest = h.count+1, max(h.longest, d)
}

// quantile is 0 for an empty histogram.
func (h *latencies) quantile(share float64) time.Duration {
	rank := int64(math.Ceil(share * float64(h.count)))
	for bucket, count := range h.buckets {
		if rank -= count; rank <= 0 {
			return min(time.Duration(math.Pow(latencyStep, float64(bucket+1))), h.longest)
		}
	}
	return h.longest
}
