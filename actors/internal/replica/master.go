package replica

import (
	"cmp"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	fetchHold  = time.Second
	fetchBytes = 4 << 20
	maxSlaves  = 32
	// A slave that has asked a master to yield has this long to take over.
	yieldTime = 5 * time.Second
)

// master feeds slaves what it has synced, and tells the writer how far they are.
// Each slave asks for one piece at a time, read outside the actor, so one that is
// catching up takes no more than its share of the disk.
type master struct {
	*roleSession
	// slaves are in the order of their ids.
	slaves      []*follower
	reportTimer *actorkit.Timer
	yieldTimer  *actorkit.Timer
	// awaitingSlaves: slaves of an older release may have yet to come back after the master's upgrade.
	awaitingSlaves bool
}

// follower is a slave, as its master knows it.
type follower struct {
	fetch         *messages.Fetch
	session       actorkit.Session
	heard, sentAt time.Time
	// answer is set while the fetch is held.
	answer func(proto.Message)
	hold   *actorkit.Timer
}

func (m *master) start() {
	m.stepDownIfSuperseded(m.masterSeen)
	if m.store.WritesFormat2() {
		return
	}
	// The slaves get time to say which format they read, so that the first to come back
	// does not speak for all. Those that are gone for good hold nothing back for longer.
	m.awaitingSlaves = m.shape().HasMessages // a new group need not wait
	m.after(peerWait, func() {
		m.awaitingSlaves = false
		m.considerFormat()
	})
}

func (m *master) receive(msg any) bool {
	switch msg := msg.(type) {
	case *local.Synced:
		for _, f := range m.slaves {
			m.sendEntries(f)
		}
	case *messages.Fetch:
		m.onFetch(msg)
	case *actor.Terminated:
		for _, f := range m.slaves {
			if f.session == actorkit.SessionOf(msg.Who) {
				f.heard = time.Time{}
			}
		}
		m.reportToWriter()
	case *messages.MasterSeen:
		m.stepDownIfSuperseded(msg)
		m.ctx.Respond(&messages.Done{})
	case *messages.Yield:
		m.onYield()
	default:
		return false
	}
	return true
}

// stepDownIfSuperseded makes a master a slave if its group has moved on to a later epoch.
func (s *roleSession) stepDownIfSuperseded(seen *messages.MasterSeen) {
	state := s.state()
	if !messages.LaterEpoch(seen.GetTerm(), state.Term) {
		return
	}
	s.Log.Warn("another broker of the group was promoted; this one becomes its slave", "master", seen.Master.GetAddress())
	state.Role, state.Term, state.BrokerID = commitlog.Slave, seen.Term, cmp.Or(seen.Master.GetFormerId(), state.BrokerID)
	s.newMaster = seen.Master.GetHaAddress()
	for _, address := range collect.ValuesByKey(s.slaveAddresses) { // a name server would tell them a second later
		if seen.Master != nil && address != s.newMaster {
			s.ctx.Send(s.Dial(address), seen)
		}
	}
	following := *initialLeadership(s.settings, state, nil)
	following.LeaderAddress, following.Electing = s.newMaster, true
	s.publish(following)
	s.saveState(state)
	s.reopen(new(local.Reopen), "it is becoming a slave")
}

func (m *master) onFetch(msg *messages.Fetch) {
	answer, id := m.pending.Defer(m.ctx), msg.Slave.GetId()
	at, known := slices.BinarySearchFunc(m.slaves, id, func(f *follower, id int64) int { return cmp.Compare(f.fetch.Slave.Id, id) })
	valid := msg.Slave.GetName() == m.settings.Name && id > 0 && msg.SkipBytes >= 0
	if !valid || !known && len(m.slaves) >= maxSlaves {
		answer(messages.Errorf(messages.Error_BAD_REQUEST, "the master at %s takes up to %d slaves, named %s and with a brokerId above 0",
			m.settings.ReplicaAddress, maxSlaves, m.settings.Name))
		return
	}
	m.opened.SetCopied()
	m.stepDownIfSuperseded(&messages.MasterSeen{Term: msg.Slave.GetTerm()})
	if m.ended {
		return
	}
	shape := m.shape()
	shape.End = m.commitLog.Synced()
	if msg.LogId != shape.LogId || !commitlog.LeadsUpTo(shape, msg.LogOffset, msg.LastTerm) {
		answer(&messages.Fetched{Shape: shape, Term: m.term(), LogEnd: m.commitLog.End()})
		m.checkAgain(msg, shape)
		return
	}
	f := &follower{fetch: msg, session: actorkit.SessionOf(m.ctx.Sender()), heard: m.ctx.Now(), answer: answer}
	if !known {
		m.slaves = slices.Insert(m.slaves, at, new(follower))
	}
	last := m.slaves[at]
	m.slaves[at] = f
	if !known || last.session != f.session {
		m.ctx.Watch(f.session.PID())
	}
	if !last.sentAt.IsZero() && msg.LogOffset > last.fetch.LogOffset {
		m.View.Meters.ReplicationTime.Add(m.ctx.Since(last.sentAt))
	}
	delete(m.recheckedFor, id)
	m.considerFormat()
	m.reportToWriter()
	m.sendEntries(f)
	if f.answer != nil {
		f.hold = m.after(fetchHold, func() { f.takeAnswer()(m.fetched()) })
	}
}

func (f *follower) takeAnswer() (answer func(proto.Message)) {
	f.hold.Stop()
	answer, f.answer = f.answer, nil
	return answer
}

func (m *master) fetched() *messages.Fetched {
	return &messages.Fetched{Term: m.term(), LogEnd: m.commitLog.End()}
}

func (m *master) sendEntries(f *follower) {
	synced := m.commitLog.Synced()
	if f.answer == nil || f.fetch.LogOffset >= synced {
		return
	}
	f.sentAt = m.ctx.Now()
	m.readEntries(m.fetched(), f.fetch.LogOffset, synced, f.fetch.SkipBytes, f.takeAnswer())
}

func (m *master) slavesInStep() (count int) {
	for _, f := range m.slaves {
		if m.recent(f.heard) && m.settings.InSync.InStep(m.commitLog.End()-f.fetch.LogOffset) {
			count++
		}
	}
	return count
}

// reportToWriter tells a SYNC_MASTER's writer how far the slaves are.
func (m *master) reportToWriter() {
	if !m.settings.SyncMaster {
		return
	}
	progress := &local.Replicated{InStep: int32(m.slavesInStep())}
	for _, f := range m.slaves {
		progress.LogOffsets = append(progress.LogOffsets, f.fetch.LogOffset)
	}
	slices.Sort(progress.LogOffsets)
	slices.Reverse(progress.LogOffsets)
	m.ctx.Send(m.Writer, progress)
	if progress.InStep > 0 && !m.reportTimer.Pending() {
		m.reportTimer = m.after(fetchHold, m.reportToWriter)
	}
}

// onYield stops the writes for a slave that is being promoted, and tells it where the log ends.
func (m *master) onYield() {
	answer, leadership := m.pending.Defer(m.ctx), *initialLeadership(m.settings, m.state(), nil)
	m.yieldTimer.Stop()
	m.yieldTimer = m.after(yieldTime, func() { m.publish(leadership) })
	// The groups' last offsets go in while the writer still takes them.
	m.ask(m.Broker, &local.Drain{}, time.Second, func(proto.Message) {
		yielding := leadership
		yielding.Leader, yielding.Why, yielding.Electing = false, "a slave is taking over", true
		m.publish(yielding)
		m.ask(m.Writer, &local.Drain{}, time.Second, actorkit.Expect(answer, func(proto.Message) {
			m.syncLog()
			m.receive(&local.Synced{})
			answer(&messages.Offset{Offset: m.commitLog.End()})
		}))
	})
}

func (m *master) describe(report *messages.Replicas) {
	if m.settings.SyncMaster {
		inStep, wanted := 1+m.slavesInStep(), m.settings.InSync // these count the master too
		report.SyncSlaves = &messages.Replicas_SyncSlaves{InStep: int32(inStep - 1), Needed: int32(wanted.Needed(inStep) - 1)}
		if wanted.Refuses(inStep) {
			report.TooFewReplicas = wanted.Shortage(inStep)
		}
	}
	for _, f := range m.slaves {
		report.Others = append(report.Others, &messages.Replica{BrokerId: f.fetch.Slave.Id, Address: f.fetch.Slave.HaAddress, Role: messages.Replica_SLAVE,
			LagBytes: report.LogEnd - f.fetch.LogOffset, InTouch: m.recent(f.heard), HoldsFormatBack: !m.store.HasFormat2() && f.fetch.Format < commitlog.Format})
	}
}

// considerFormat raises the log's format unless a slave is known not to understand the present one.
func (m *master) considerFormat() {
	outdated := slices.ContainsFunc(m.slaves, func(f *follower) bool { return f.fetch.Format < commitlog.Format })
	if !m.awaitingSlaves && !outdated {
		m.raiseFormat()
	}
}
