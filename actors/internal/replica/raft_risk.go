package replica

import (
	"time"

	"github.com/troupemq/troupe/actors/internal/replica/roster"
	"github.com/troupemq/troupe/messages"
)

// riskTicks is how long a risk must last to be logged. A new leader has not heard every member at once.
const riskTicks = int64(time.Second / tick)

// riskWatch is what a leader has found of its group's risk.
type riskWatch struct {
	// lastRisk has held since the tick riskSince.
	lastRisk, loggedRisk string
	riskSince            int64
}

// risk says why this leader's group would stop if it lost one more member, or is empty.
func (m *member) risk() string {
	return roster.Risk(m.membership(), func(one *messages.Member) roster.Presence {
		switch p := m.peers[one.Id]; {
		case one.Id == m.id:
			return roster.InStep
		case !m.inTouch(p):
			return roster.OutOfTouch
		case p.standing.GetCatchingUp():
			return roster.CatchingUp
		}
		return roster.InStep
	})
}

// watchRisk logs when the group ceases to be able to lose a member, and when it can again.
// While a new group is forming, the same reasons are what it waits for.
func (m *member) watchRisk() {
	risk := m.risk()
	if risk != m.lastRisk {
		m.lastRisk, m.riskSince = risk, m.ticks
	}
	switch {
	case m.ticks-m.riskSince < riskTicks:
	case m.membership().Forming:
		m.reportProblem("its voting group is new, and takes no writes yet: " + risk)
	case risk == m.loggedRisk:
	case risk == "":
		m.loggedRisk = risk
		m.Log.Info("the voting group would survive the loss of a member again")
	default:
		m.loggedRisk = risk
		m.Log.Warn("the voting group would not survive the loss of a member", "reason", risk)
	}
}
