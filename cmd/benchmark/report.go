package main

import (
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
)

// column is what one server did with one workload.
type column struct {
	title     string
	start     time.Duration
	idleBytes int64
	samples   []sample
}

func (c column) String() string { return c.title }

// rows are the figures of a report.
var rows = []table.Row[column]{
	{Label: "messages a second", Format: "%.0f", Value: median(func(s sample) float64 { return s.perSecond })},
	{Label: "latency, p50", Format: "%.3f ms", Value: median(func(s sample) float64 { return s.p50.Seconds() * 1e3 })},
	{Label: "latency, p99", Format: "%.3f ms", Value: median(func(s sample) float64 { return s.p99.Seconds() * 1e3 })},
	{Label: "broker CPU a message", Format: "%.2f µs", Value: median(func(s sample) float64 { return s.brokerCPU.Seconds() * 1e6 })},
	{Label: "generator CPU a message", Format: "%.2f µs", Value: median(func(s sample) float64 { return s.generatorCPU.Seconds() * 1e6 })},
	{Label: "anonymous memory, idle", Format: "%.0f MiB", Value: func(c column) float64 { return float64(c.idleBytes) / (1 << 20) }},
	{Label: "anonymous memory, loaded", Format: "%.0f MiB", Value: median(func(s sample) float64 { return float64(s.anonymousBytes) / (1 << 20) })},
	{Label: "start", Format: "%.3f s", Value: func(c column) float64 { return c.start.Seconds() }},
	{Label: "refusals in all runs", Format: "%.0f", Value: func(c column) (total float64) {
		for _, s := range c.samples {
			total += float64(s.refusals)
		}
		return total
	}},
}

func median(figure func(sample) float64) func(column) float64 {
	return func(c column) float64 { return table.Median(c.samples, figure) }
}
