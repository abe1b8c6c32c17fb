package client

import (
	"slices"
	"time"
)

const (
	// Past eagerFlights, one leaves only when it is full. That makes the sends of a busy client travel together.
	eagerFlights, maxFlights = 4, 16
	// portionBytes is the size of a flight or a pull. It fits the processor's cache, and the link need not cut it up.
	portionBytes = 240 << 10
	// A keyed flight is larger, since it travels alone.
	keyedFlightBytes = 512 << 10
	// After a failure a broker gets nothing for restPeriod, and for shunPeriod only what no other can take.
	restPeriod = 40 * time.Millisecond
	shunPeriod = 3 * time.Second
)

// lane is the sends that wait for one broker.
type lane struct {
	address string
	// Keyed sends travel in one flight at a time, so that a retry cannot be overtaken.
	keyed, free []*outgoing
	flights     []*flight
	failedAt    time.Time
	// While it is down, the broker gets only probes. A message that has not left is certainly not stored.
	down, probing bool
}

// flight is one Send that has no answer yet.
type flight struct {
	// address is the lane's when it left.
	address        string
	sends          []*outgoing
	records, bytes int
	keyed          bool
}

func (l *lane) add(o *outgoing) {
	if o.orderKey != "" {
		l.keyed = append(l.keyed, o)
	} else {
		l.free = append(l.free, o)
	}
}

func (l *lane) busy() bool { return len(l.keyed)+len(l.free)+len(l.flights) > 0 }

// full does not count the flights to an earlier master, which may be frozen.
func (l *lane) full() bool {
	count := 0
	for _, f := range l.flights {
		if f.address == l.address {
			count++
		}
	}
	return count >= maxFlights || count >= eagerFlights && !fills(l.free)
}

// fills reports whether the sends make a whole flight.
func fills(sends []*outgoing) bool {
	bytes := 0
	return slices.ContainsFunc(sends, func(o *outgoing) bool {
		bytes += len(o.records)
		return bytes >= portionBytes
	})
}

func (l *lane) shunned(now time.Time) bool { return l.down || now.Sub(l.failedAt) < shunPeriod }

// needsProbe is true soon after a failure if sends wait, and otherwise once the shun is over.
func (l *lane) needsProbe(now time.Time) bool {
	since := now.Sub(l.failedAt)
	return l.down && !l.probing && (since >= shunPeriod || since >= restPeriod && l.busy())
}

func (l *lane) each(visit func(*outgoing)) {
	lists := [][]*outgoing{l.keyed, l.free}
	for _, f := range l.flights {
		lists = append(lists, f.sends)
	}
	for _, list := range lists {
		for _, o := range list {
			visit(o)
		}
	}
}

// nextFlight takes the sends that may leave now, or returns nil.
func (l *lane) nextFlight(now time.Time) *flight {
	if l.down || len(l.keyed)+len(l.free) == 0 || l.full() || now.Sub(l.failedAt) < restPeriod {
		return nil
	}
	f := &flight{address: l.address}
	if !slices.ContainsFunc(l.flights, func(other *flight) bool { return other.keyed }) {
		l.keyed = f.board(l.keyed, keyedFlightBytes)
		f.keyed = len(f.sends) > 0
	}
	if l.free = f.board(l.free, portionBytes); len(f.sends) == 0 {
		return nil
	}
	l.flights = append(l.flights, f)
	return f
}

// board takes sends from the head of a list while they fit, and returns the rest.
func (f *flight) board(list []*outgoing, maxBytes int) []*outgoing {
	for ; len(list) > 0; list[0], list = nil, list[1:] {
		o := list[0]
		if o.finished {
			continue
		}
		if len(f.sends) > 0 && f.bytes+len(o.records) > maxBytes {
			break
		}
		o.flying = true
		f.sends, f.records, f.bytes = append(f.sends, o), f.records+len(o.receipts), f.bytes+len(o.records)
	}
	return list
}

// land ends a flight, and reports whether it was still awaited.
func (l *lane) land(f *flight) bool {
	i := slices.Index(l.flights, f)
	if i < 0 {
		return false
	}
	l.flights = slices.Delete(l.flights, i, i+1)
	for _, o := range f.sends {
		o.flying = false
	}
	return true
}
