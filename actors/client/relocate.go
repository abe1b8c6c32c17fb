package client

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/messages"
)

const (
	// A suggested member that has nothing for this long may be behind, so the usual one is asked.
	detourHold = time.Second
	// After a suggested member has failed, suggestions are passed over for this long.
	detourPause = 5 * time.Second
)

// errand is a pull loop's request that has no answer yet.
type errand struct{ then func(proto.Message) }

func (l *pullLoop) masterless() bool { return masterOf(l.home) == "" }

// relocate keeps the loop's position, which means the same on every member of a group.
func (l *pullLoop) relocate(group *messages.BrokerGroup) {
	moved := addressOf(group) != addressOf(l.home) || masterOf(group) != masterOf(l.home)
	l.home = group
	if moved || l.detour != "" && !slices.Contains(slices.Collect(maps.Values(group.Addresses)), l.detour) {
		l.detour = ""
		l.forgetAsked()
	}
	if !moved {
		return
	}
	l.committed = -1 // the last broker may not have passed the offset on
	if l.renew.Pending() && !l.trusted.IsZero() {
		l.renew.Stop()
		l.lease()
	}
	stuck := slices.Collect(maps.Keys(l.errands))
	l.ctx.After(successionGrace, func() {
		for _, e := range stuck {
			l.conclude(e, messages.Errorf(messages.Error_UNCERTAIN, "the broker's master has changed"))
		}
	})
}

// tell makes a request of the master, or else of the first slave. It stops waiting soon after that is another.
func (l *pullLoop) tell(request proto.Message, then func(proto.Message)) {
	e := &errand{then}
	l.errands[e] = struct{}{}
	l.ctx.Ask(l.client.broker(addressOf(l.home)), request, askTimeout, func(answer proto.Message) { l.conclude(e, answer) })
}

func (l *pullLoop) conclude(e *errand, answer proto.Message) {
	if _, open := l.errands[e]; open {
		delete(l.errands, e)
		e.then(answer)
	}
}

// insist repeats a request through a change of master, until a deadline.
func (l *pullLoop) insist(request proto.Message, deadline time.Time, then func(proto.Message)) {
	l.tell(request, func(answer proto.Message) {
		if refusal := kit.Refusal(answer); refusal != nil && passing(refusal) && len(l.home.Addresses) > 1 && time.Now().Before(deadline) {
			l.ctx.After(retryPause, func() { l.insist(request, deadline, then) })
		} else {
			then(answer)
		}
	})
}

// heed takes a broker's word on which member to pull from next.
func (l *pullLoop) heed(brokerID int64) {
	if l.detour = l.home.Addresses[brokerID]; l.detour == addressOf(l.home) || time.Now().Before(l.detoursFrom) {
		l.detour = ""
	}
}

// pullAside takes only messages from a suggested member. Anything else is for the usual one to say.
func (l *pullLoop) pullAside(request *messages.Pull) {
	round := l.round
	l.asking, request.HoldMs = true, detourHold.Milliseconds()
	l.ctx.Ask(l.client.broker(l.detour), request, detourHold+askTimeout, func(answer proto.Message) {
		if round != l.round {
			return
		}
		l.asking, l.detour = false, ""
		switch pulled, refusal := kit.As[*messages.Pulled](answer); {
		case refusal != nil:
			l.detoursFrom, l.verified = time.Now().Add(detourPause), false
		case pulled.Status == messages.Pulled_FOUND || pulled.Status == messages.Pulled_NO_MATCHED_MESSAGE:
			l.onPulled(pulled)
		default:
			l.verified = false
		}
		l.advance()
	})
}
