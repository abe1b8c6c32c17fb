package main

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
)

// sample is the figures of one turn.
type sample struct {
	perSecond            float64
	p50, p99, slowest    time.Duration
	brokerCPU, clientCPU time.Duration // for each message
	anonymousBytes       int64
	refusals             int
	refusal              error
	// start and idleBytes are the same in all of a server's turns.
	start     time.Duration
	idleBytes int64
}

// newSample works out the figures of a turn in which at least one message got through.
func newSample(messages int, elapsed time.Duration, cost turns.Cost) sample {
	return sample{
		perSecond:      float64(messages) / elapsed.Seconds(),
		brokerCPU:      cost.BrokerCPU / time.Duration(messages),
		clientCPU:      cost.ClientCPU / time.Duration(messages),
		anonymousBytes: cost.AnonymousBytes,
	}
}

func (s *sample) noteLatencies(latencies []time.Duration) {
	slices.Sort(latencies)
	s.p50, s.p99, s.slowest = latencies[len(latencies)/2], latencies[len(latencies)*99/100], latencies[len(latencies)-1]
}

// latenessRows are the figures of a workload whose latency is how late a message returns.
var latenessRows = []table.Row[sample]{
	{Label: "late by, p50", Format: "%.1f ms", Value: func(s sample) float64 { return s.p50.Seconds() * 1e3 }},
	{Label: "late by, p99", Format: "%.1f ms", Value: func(s sample) float64 { return s.p99.Seconds() * 1e3 }},
	{Label: "late by, at most", Format: "%.1f ms", Value: func(s sample) float64 { return s.slowest.Seconds() * 1e3 }},
}

// rows are the figures of every other workload.
var rows = []table.Row[sample]{
	{Label: "messages a second", Format: "%.0f", Value: func(s sample) float64 { return s.perSecond }, Compared: true},
	{Label: "latency, p50", Format: "%.3f ms", Value: func(s sample) float64 { return s.p50.Seconds() * 1e3 }, Compared: true},
	{Label: "latency, p99", Format: "%.3f ms", Value: func(s sample) float64 { return s.p99.Seconds() * 1e3 }},
	{Label: "broker CPU a message", Format: "%.2f µs", Value: func(s sample) float64 { return s.brokerCPU.Seconds() * 1e6 }},
	{Label: "client CPU a message", Format: "%.2f µs", Value: func(s sample) float64 { return s.clientCPU.Seconds() * 1e6 }},
	{Label: "anonymous memory, idle", Format: "%.0f MiB", Value: func(s sample) float64 { return float64(s.idleBytes) / (1 << 20) }},
	{Label: "anonymous memory, loaded", Format: "%.0f MiB", Value: func(s sample) float64 { return float64(s.anonymousBytes) / (1 << 20) }},
	{Label: "start", Format: "%.3f s", Value: func(s sample) float64 { return s.start.Seconds() }},
	{Label: "refusals in all turns", Format: "%.0f", Value: func(s sample) float64 { return float64(s.refusals) }, Total: true},
}
