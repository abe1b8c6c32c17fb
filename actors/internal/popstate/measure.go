package popstate

import (
	"slices"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/claims"
	"github.com/troupemq/troupe/storage/ledger"
)

// Measure gives a group's figures for one queue. Its lag is what it has not popped, and
// what it has popped and not acknowledged. It passes once over the queue's claims.
func Measure(l *ledger.Ledger, asked *local.MeasurePops, nowMS int64, keeps Keeps) *local.PopsMeasured {
	id, state := messages.QueueID{Generation: asked.Generation, Queue: asked.QueueId}, asked.State
	popped := l.Popped(asked.Group, id)
	if popped == nil || pulledPast(popped, asked.Committed) {
		return new(local.PopsMeasured)
	}
	next := min(max(Next(popped, asked.Committed, asked.Filters), state.MinOffset), state.MaxOffset)
	m := measurement{nowMS: nowMS, probe: asked.GetProbe(), lagBefore: state.Count(next, asked.GetProbe()),
		PopsMeasured: &local.PopsMeasured{Pops: &messages.Pops{Next: next}, Position: next, Lag: state.Count(next, state.MaxOffset), FirstUndelivered: next}}
	for run := range runsWithin(popped, asked.Committed, state.MinOffset) {
		if keeps(id, run.Claim) { // the others have expired with their messages
			m.add(run)
		}
	}
	for run := range runsWithin(popped, max(asked.Committed, state.MinOffset), state.MaxOffset) {
		m.add(run)
	}
	m.Pops.Furthest = next
	for _, cursor := range popped.Cursors {
		m.Pops.Furthest = max(m.Pops.Furthest, cursor.Next)
	}
	m.Pops.AtLimit = atLimit(l, popped, m.heldBack)
	if asked.Probe != nil {
		m.Pops.Probe = probe(popped, asked, nowMS)
		m.Pops.Probe.LagBefore, m.Pops.Probe.InFlightFrom = m.lagBefore, m.inFlightFrom
	}
	return m.PopsMeasured
}

// pulledPast reports whether the group has gone on by pulling, past all that it once popped.
func pulledPast(popped *ledger.Popped, committed int64) bool {
	return !slices.ContainsFunc(popped.Cursors, func(cursor *messages.PopChange_Cursor) bool { return cursor.Next >= committed })
}

// atLimit reports whether the limits allow a group no more claims in a queue.
func atLimit(l *ledger.Ledger, popped *ledger.Popped, heldBack bool) bool {
	count := popped.Claims.Len()
	switch {
	case count >= catalog.MaxClaims:
		return true
	case heldBack && popped.Claims.CountWaiting() >= catalog.MaxHeldBack:
		return true
	}
	return count >= catalog.AssuredClaims && CountAllClaims(l) >= catalog.MaxBrokerClaims
}

// measurement adds up one queue's claims.
type measurement struct {
	*local.PopsMeasured
	nowMS, probe, lagBefore, inFlightFrom int64
	// heldBack: some message waits behind its message group.
	heldBack bool
}

func (m *measurement) add(run claims.Run) {
	if run.IsOut(m.nowMS) {
		m.Pops.InFlight += int64(run.Count)
		m.inFlightFrom += max(0, run.First+int64(run.Count)-max(run.First, m.probe))
	} else {
		m.Pops.Waiting += int64(run.Count)
	}
	if run.DueMS == 0 {
		m.FirstUndelivered, m.heldBack = min(m.FirstUndelivered, run.First), true
	} else if m.Pops.RetainedFromMs == 0 || run.DueMS < m.Pops.RetainedFromMs {
		m.Pops.RetainedFromMs = run.DueMS
	}
	m.Position = min(m.Position, run.First)
	// Claims from Next on are another filter's, and the lag has them already.
	end := min(run.First+int64(run.Count), m.Pops.Next)
	m.Lag += max(0, end-run.First)
	m.lagBefore += max(0, min(end, m.probe)-run.First)
}

// probe says what has become of the message at the offset that is asked for.
func probe(popped *ledger.Popped, asked *local.MeasurePops, nowMS int64) *messages.Pops_Probe {
	found, offset := new(messages.Pops_Probe), asked.GetProbe()
	claim, claimed := popped.Claims.Get(offset)
	if claimed && offset < asked.Committed { // a member that pulls has passed it
		return found
	}
	if claimed {
		found.Claim = &messages.Pops_Claim{Attempts: int32(claim.Attempts), DueMs: claim.DueMS, InFlight: claim.IsOut(nowMS), Dying: claim.Is(claims.Dying)}
	}
	for _, cursor := range popped.Cursors {
		if cursor.From <= offset && offset < cursor.Next {
			found.PassedBy = append(found.PassedBy, cursor.Filter)
		}
	}
	return found
}
