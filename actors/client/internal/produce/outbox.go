package produce

import (
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/messages"
)

const (
	// Past eagerRequests in flight, one leaves only when it is full. That makes the sends of a busy client travel together.
	eagerRequests, maxRequests = 4, 32
	// A request of ordered sends is larger, since it travels alone.
	orderedRequestBytes = 512 << 10
	// After a failure a broker gets nothing for backoff, and for avoidPeriod only what no other can take.
	backoff     = 40 * time.Millisecond
	avoidPeriod = 3 * time.Second
)

// outbox has the sends that wait for one broker group, and the requests in flight to it.
type outbox struct {
	// address is the master's.
	address string
	// Sends with an order key travel in one request at a time, so that a retry cannot be overtaken.
	ordered, unordered []*Send
	inFlight           []*request
	failedAt           time.Time
	// While it is down, the broker gets only probes. A message that has not left is certainly not stored.
	down, probing bool
	downSince     time.Time
}

// request is one messages.Send that has no answer yet.
type request struct {
	// address is the outbox's when it left.
	address string
	// sends has those with an order key first.
	sends          []*Send
	records, bytes int
}

func (o *outbox) add(s *Send) {
	if s.OrderKey != "" {
		o.ordered = append(o.ordered, s)
	} else {
		o.unordered = append(o.unordered, s)
	}
}

// full reports whether no more requests may leave. It does not count those to an earlier master, which may be frozen.
func (o *outbox) full() bool {
	count := 0
	for _, r := range o.inFlight {
		if r.address == o.address {
			count++
		}
	}
	return count >= maxRequests || count >= eagerRequests && !fillRequest(o.unordered)
}

// fillRequest reports whether the sends make a whole request.
func fillRequest(sends []*Send) bool {
	bytes := 0
	return slices.ContainsFunc(sends, func(s *Send) bool {
		bytes += s.size()
		return bytes >= core.PortionBytes
	})
}

func (o *outbox) avoided(now time.Time) bool { return o.down || now.Sub(o.failedAt) < avoidPeriod }

// noteAnswer takes the outcome of a request or a probe, which is nil for a success.
func (o *outbox) noteAnswer(refusal *messages.Error, now time.Time) {
	wasDown := o.down
	o.down = core.Transient(refusal)
	if o.down && !wasDown {
		o.downSince = now
	}
}

// lacksMaster reports whether the broker has been down for so long that the sends pinned to it go elsewhere.
func (o *outbox) lacksMaster(now time.Time) bool {
	return o.down && now.Sub(o.downSince) >= messages.MasterWait
}

// needsProbe is true soon after a failure if sends wait, and otherwise after avoidPeriod.
func (o *outbox) needsProbe(now time.Time) bool {
	since, busy := now.Sub(o.failedAt), len(o.ordered)+len(o.unordered)+len(o.inFlight) > 0
	return o.down && !o.probing && (since >= avoidPeriod || since >= backoff && busy)
}

// nextRequest takes the sends that may leave now, or returns nil.
func (o *outbox) nextRequest(now time.Time) *request {
	if o.down || len(o.ordered)+len(o.unordered) == 0 || o.full() || now.Sub(o.failedAt) < backoff {
		return nil
	}
	r := &request{address: o.address}
	if !slices.ContainsFunc(o.inFlight, func(other *request) bool { return other.sends[0].OrderKey != "" }) {
		o.ordered = r.fill(o.ordered, orderedRequestBytes)
	}
	o.unordered = r.fill(o.unordered, core.PortionBytes)
	if len(r.sends) == 0 {
		return nil
	}
	o.inFlight = append(o.inFlight, r)
	return r
}

// fill takes sends from the head of a list while they fit, and returns the rest.
func (r *request) fill(list []*Send, maxBytes int) []*Send {
	for ; len(list) > 0; list[0], list = nil, list[1:] {
		s := list[0]
		if s.finished {
			continue
		}
		s.seal()
		if len(r.sends) > 0 && r.bytes+len(s.Records.Bytes) > maxBytes {
			break
		}
		s.inFlight = true
		r.sends, r.records, r.bytes = append(r.sends, s), r.records+s.Count, r.bytes+len(s.Records.Bytes)
	}
	return list
}

// complete ends a request, and reports whether it was still awaited.
func (o *outbox) complete(r *request) bool {
	i := slices.Index(o.inFlight, r)
	if i < 0 {
		return false
	}
	o.inFlight = slices.Delete(o.inFlight, i, i+1)
	for _, s := range r.sends {
		s.inFlight = false
	}
	return true
}
