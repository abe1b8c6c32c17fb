package access

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

const (
	// failureDelay is how long the answer to a failed attempt is held back.
	failureDelay = 500 * time.Millisecond
	// suspicion is how long an address is a suspect after it has failed at a secret.
	suspicion = time.Minute
	// Suspects take turns at a secret, and each failure takes one turnLength.
	turnLength = 10 * time.Millisecond
	// An attempt whose turn is further off than maxTurnWait is refused, right or wrong.
	maxTurnWait = time.Second
	// With maxSuspects at one secret, every address counts as one.
	maxSuspects = 4096
	// One host usually has all the IPv6 addresses of a network this size.
	ipv6HostBits = 64
)

// throttle limits the rate of guesses at one secret. It is safe for concurrent use.
//
// Delaying failures is not enough: a guesser opens many connections, and takes a late
// answer for a wrong guess. So an address that has failed learns the outcome of its next
// attempts, right ones too, only in its turn. Other addresses wait for nothing.
type throttle struct {
	mu sync.Mutex
	// suspects has the time at which each stops being one.
	suspects            map[netip.Prefix]time.Time
	nextTurn, nextSweep time.Time
}

// admit says how long the outcome of an attempt must be kept from its sender.
// If counts is false the outcome must not be used at all.
func (t *throttle) admit(address netip.Addr, right bool, now time.Time) (wait time.Duration, counts bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !now.Before(t.nextSweep) {
		t.nextSweep = now.Add(time.Second)
		maps.DeleteFunc(t.suspects, func(_ netip.Prefix, until time.Time) bool { return !now.Before(until) })
	}
	host := hostOf(address)
	until, listed := t.suspects[host]
	full := len(t.suspects) >= maxSuspects
	if full || now.Before(until) {
		wait = max(t.nextTurn.Sub(now), 0)
		if wait > maxTurnWait {
			return failureDelay, false
		}
		if !right {
			t.nextTurn = now.Add(wait + turnLength)
		}
	}
	if right {
		return wait, true
	}
	if t.suspects == nil {
		t.suspects = map[netip.Prefix]time.Time{}
	}
	if listed || !full {
		t.suspects[host] = now.Add(suspicion)
	}
	return wait + failureDelay, true
}

func hostOf(address netip.Addr) netip.Prefix {
	address = address.Unmap()
	host, _ := address.Prefix(min(address.BitLen(), ipv6HostBits)) // the length always fits
	return host
}
