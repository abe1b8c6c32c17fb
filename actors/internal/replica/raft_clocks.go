package replica

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/replica/clocks"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// compareTicks is how long a leader waits for the others' clocks when its own differs.
const compareTicks = int64(time.Second / tick)

// clockWatch is a member's part in comparing the group's wall clocks. Every Raft message
// has its sender's, and the last that a majority has agreed on.
type clockWatch struct {
	// comparingTerm is the last in which the member was elected, at the tick comparingSince.
	comparingTerm  uint64
	comparingSince int64
	// skewedTicks counts those for which its clock has differed. The others may be set a moment after it.
	skewedTicks int64
}

// noteClocks takes a peer's clock, and the majority's from the leader, or from anyone if this member has none.
func (m *member) noteClocks(from *peer, envelope *messages.Raft) {
	from.clock = view.RunningClock{}
	if envelope.ClockMs != 0 {
		from.clock = m.View.StartClock(envelope.ClockMs)
	}
	voters := *m.opened.Voters()
	if envelope.AgreedClockMs != 0 && (!voters.Clock.Known || envelope.From == m.leader().GetId()) {
		voters.Clock = m.View.StartClock(envelope.AgreedClockMs)
		m.opened.SetVoters(new(voters))
	}
}

// heardClocks yields the other members whose clocks are fresh.
func (m *member) heardClocks(yield func(*messages.Member, view.RunningClock) bool) {
	for _, one := range m.membership().GetMembers() {
		p := m.peers[one.Id]
		if one.Id != m.id && p != nil && m.heardRecently(p) && p.clock.Known && !yield(one, p.clock) {
			return
		}
	}
}

// publishVoters tells the view what a leader has heard. While no majority agrees on the
// time, the last that one did runs on, and still tells whose clock has jumped.
func (m *member) publishVoters() {
	readingsMS := []int64{m.View.Wall().UnixMilli()}
	for _, clock := range m.heardClocks {
		readingsMS = append(readingsMS, m.View.ReadClock(clock))
	}
	voters := view.Voters{Clock: m.opened.Voters().Clock}
	voters.SomeDiskFull = slices.ContainsFunc(m.voters(), func(id uint64) bool {
		p := m.peers[id]
		return id != m.id && p != nil && m.heardRecently(p) && p.diskFull
	})
	voters.MajorityHasRoom = m.majority(!m.View.Disk().NearlyFull, func(p *peer) bool { return m.inTouch(p) && !p.diskNearlyFull })
	if agreedMS, agreed := clocks.Majority(readingsMS, len(m.membership().GetMembers())); agreed {
		voters.Clock = m.View.StartClock(agreedMS)
	}
	m.opened.SetVoters(&voters)
}

// clocksCompared holds an elected member back from leading while its clock differs,
// and a member that it has not heard yet may show which is right.
func (m *member) clocksCompared(term uint64) bool {
	if m.comparingTerm != term {
		m.comparingTerm, m.comparingSince = term, m.ticks
	}
	m.publishVoters()
	return m.opened.Voters().Clock.Known || m.clockProblem() == "" || m.ticks-m.comparingSince >= compareTicks
}

// clockAgrees reports whether a clock is close to the majority's, as far as that is known.
func (m *member) clockAgrees(clockMS int64) bool {
	agreed := m.opened.Voters().Clock
	return !agreed.Known || clocks.Close(clockMS, m.View.ReadClock(agreed))
}

// clockProblem says how this member's clock differs from the others', or is empty.
func (m *member) clockProblem() string {
	ownMS := m.View.Wall().UnixMilli()
	if agreed := m.opened.Voters().Clock; agreed.Known {
		if m.clockAgrees(ownMS) {
			return ""
		}
		return fmt.Sprintf("its clock is %s the majority's, so it uses their time", clocks.Distance(ownMS, m.View.ReadClock(agreed)))
	}
	for other, clock := range m.heardClocks {
		if otherMS := m.View.ReadClock(clock); !clocks.Close(ownMS, otherMS) {
			return fmt.Sprintf("its clock is %s that of %s, and no majority agrees on the time", clocks.Distance(ownMS, otherMS), other.Name)
		}
	}
	return ""
}

// watchClocks compares the clocks at each tick, and logs when this member's begins or ceases to differ.
func (m *member) watchClocks() {
	if m.elected() {
		m.publishVoters()
	}
	problem := m.clockProblem()
	if problem == "" {
		if m.clockIsOff() {
			m.Log.Info("this member's clock no longer differs from its group's")
		}
		m.skewedTicks = 0
		return
	}
	m.skewedTicks++
	if m.skewedTicks == compareTicks {
		m.Log.Warn("this member's clock differs from its group's", "problem", problem, "leads", m.elected())
	}
}

// clockIsOff reports whether this member's clock has differed for more than a moment.
func (m *member) clockIsOff() bool { return m.skewedTicks >= compareTicks }
