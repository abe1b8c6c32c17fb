package replica

import (
	"cmp"
	"maps"
	"slices"
	"strings"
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
	checkPause   = 200 * time.Millisecond
	checkTimeout = time.Second
	// firstSendsWait is longer than a running slave takes to find a master that has started.
	firstSendsWait = 600 * time.Millisecond

	checkingReason  = "it is checking that its group has no more of the log than it has"
	restoringReason = "it is copying from its slave what it lacks of the log"
)

// checkState is the part of a master's check that outlives an opening of the store.
type checkState struct {
	began time.Time
	// formerTerm is the last term that the folder had opened when the check began.
	formerTerm uint64
	// lacking: a name server has known a log, or a term, that this master had not.
	lacking bool
	// slaves has those that may have a copy.
	slaves slaveSet
}

// logCheck is the role of a master before it takes writes. Its disk may be new, or an old copy,
// or have lost its tail, so it asks the name servers and its slaves whether the group has had
// more. It copies that from a slave, and waits for one that may have it. Meanwhile it is not
// in the routes, where it would hide the topics that the slave serves.
type logCheck struct {
	*roleSession
	// lastMessage is the log offset of the newest message, or -1.
	lastMessage int64
}

// checkAnswers is what one round of questions has brought.
type checkAnswers struct {
	// histories has one for each name server that has answered, and shapes one for each slave, by broker id.
	histories []*messages.History
	shapes    map[int64]*messages.LogShape
	// failure says why the first of the name servers that gave no history did not.
	failure string
}

func (c *logCheck) start() {
	if c.checking == nil {
		c.checking = &checkState{began: c.ctx.Now(), formerTerm: c.commitLog.FormerTerm, slaves: maps.Clone(c.recheckedFor)}
	}
	c.askNameServers()
}

func (c *logCheck) receive(msg any) bool {
	switch msg := msg.(type) {
	case *messages.MasterSeen:
		c.stepDownIfSuperseded(msg)
		c.ctx.Respond(&messages.Done{})
	case *messages.Fetch:
		if msg.Slave.GetName() == c.settings.Name {
			c.noteSlave(msg.Slave)
		}
		c.refuseForNow(checkingReason)
	case *messages.Yield:
		c.refuseForNow(checkingReason)
	case *local.Synced:
	default:
		return false
	}
	return true
}

func (c *logCheck) describe(report *messages.Replicas) {
	report.Self.Role, report.Self.LagBytes = messages.Replica_JOINING, -1
}

// noteSlave notes a broker if it is a slave.
func (c *logCheck) noteSlave(node *messages.BrokerNode) {
	if node.GetId() > 0 && node.HaAddress != "" && node.HaAddress != c.settings.ReplicaAddress {
		c.checking.slaves.put(node.Id, node.HaAddress)
	}
}

// askNameServers begins a round of questions, which goes on with the slaves.
func (c *logCheck) askNameServers() {
	c.askAll(c.NameServers(), &messages.GetHistory{BrokerName: c.settings.Name}, checkTimeout, func(answers []proto.Message) {
		got := &checkAnswers{shapes: map[int64]*messages.LogShape{}}
		for _, answer := range answers {
			history, refusal := actorkit.As[*messages.History](answer)
			switch {
			case refusal == nil:
				got.histories = append(got.histories, history)
			case refusal.Code == messages.Error_NOT_SUPPORTED: // it is of release 1
				got.histories = append(got.histories, new(messages.History))
			default:
				got.failure = cmp.Or(got.failure, refusal.Text)
			}
			for _, node := range slices.Concat(history.GetSlaves(), history.GetRunning()) {
				c.noteSlave(node)
			}
		}
		c.askSlaves(got)
	})
}

func (c *logCheck) askSlaves(got *checkAnswers) {
	ids := slices.Sorted(maps.Keys(c.checking.slaves))
	slaves := collect.Map(collect.ValuesByKey(c.checking.slaves), c.Dial)
	c.askAll(slaves, c.newFetch(), checkTimeout, func(answers []proto.Message) {
		for i, answer := range answers {
			if fetched, ok := answer.(*messages.Fetched); ok && fetched.Shape != nil {
				got.shapes[ids[i]] = fetched.Shape
			}
		}
		if waitsFor := c.decide(got); waitsFor != "" {
			c.reportProblem(waitsFor)
			c.after(checkPause, c.askNameServers)
		}
		if !c.ended {
			c.answerCheckWaiters(c.ctx)
		}
	})
}

// newFetch is a master's request to a slave. With no log id it asks for the shape.
func (c *logCheck) newFetch() *messages.Fetch {
	return &messages.Fetch{Slave: &messages.BrokerNode{Name: c.settings.Name}}
}

// decide acts on a round's answers, or says what the master must wait for.
func (c *logCheck) decide(got *checkAnswers) (waitsFor string) {
	own := c.shape()
	seen := c.readHistories(got.histories, own)
	c.stepDownIfSuperseded(seen)
	if c.ended {
		return ""
	}
	if seen.Master != nil && own.HasMessages { // the name servers choose between the two
		c.becomeMaster(own)
		return ""
	}
	source, diverged := c.chooseSource(got.shapes, own)
	if (c.checking.lacking || diverged) && !c.store.TailLost() {
		c.markTailLost()
		return ""
	}
	loss := c.commitLog.PossibleLoss()
	lacking := c.checking.lacking && len(c.checking.slaves) > 0 || loss.Certain && messages.PositionOf(own).Compare(loss.UpTo) < 0
	silent := len(got.shapes) < len(c.checking.slaves) || len(c.checking.slaves) == 0 && c.commitLog.HasPeers()
	mayWait := c.ctx.Since(c.checking.began) < peerWait
	switch {
	case !own.HasMessages && len(got.histories)+len(got.shapes) == 0 && len(c.NameServers()) > 0:
		return "its log has no messages, and no name server has answered whether its group has had any: " + got.failure
	case seen.Master != nil && source != 0:
		return "another master of this name is registered, at " + seen.Master.Address
	case lacking && len(got.shapes) == 0:
		return "its group has had more of the log than it has, and a slave may have the only copy; start " + c.slaveNames() +
			" on its own data folder, or on a new one only if that is lost too"
	case silent && mayWait && (source != 0 || c.store.TailLost()):
		return "its log may have lost its end; it waits up to " + peerWait.String() + " for " + c.slaveNames()
	case source != 0:
		c.copyFrom(c.checking.slaves[source], got.shapes[source], own, got.histories)
	default:
		if diverged {
			c.Log.Warn("this master and a slave each have messages that the other lacks; both keep theirs, and troupe doctor says what to do")
			for _, id := range slices.Sorted(maps.Keys(got.shapes)) {
				c.recheckedFor.put(id, c.checking.slaves[id])
			}
		}
		c.becomeMaster(own)
	}
	return ""
}

func (c *logCheck) slaveNames() string {
	if len(c.checking.slaves) == 0 {
		return "a slave"
	}
	return "the slave at " + strings.Join(slices.Sorted(maps.Values(c.checking.slaves)), " or ")
}

// readHistories gives the highest term that binds this master, and another master that is registered, if any.
func (c *logCheck) readHistories(histories []*messages.History, own *messages.LogShape) *messages.MasterSeen {
	seen := new(messages.MasterSeen)
	for _, history := range histories {
		if history.LogId == own.LogId {
			seen.Term = max(seen.Term, history.Term)
		}
		olderCopy := history.LogId == own.LogId && history.Term > c.checking.formerTerm
		newDisk := history.LogId != own.LogId && history.Term > 0 && !own.HasMessages
		c.checking.lacking = c.checking.lacking || olderCopy || newDisk
		for _, node := range history.Running {
			if node.Address == c.settings.Address() {
				continue
			}
			seen.Term = max(seen.Term, node.Term)
			if node.Id == 0 && node.Term >= seen.Master.GetTerm() {
				seen.Master = node
			}
		}
	}
	return seen
}

// chooseSource returns the broker id of the slave that has most of what this master lacks, or 0.
// diverged says that a slave has more, which the master cannot take without giving up messages of its own.
func (c *logCheck) chooseSource(shapes map[int64]*messages.LogShape, own *messages.LogShape) (source int64, diverged bool) {
	for id, shape := range collect.ByKey(shapes) {
		ahead := slaveHasMore(shape, own, c.term()) || shape.LogId != own.LogId && shape.HasMessages
		plan := commitlog.LineUp(own, shape)
		switch {
		case !ahead:
		case plan != nil && plan.CutAt != nil && own.HasMessages && c.lastMessage >= *plan.CutAt:
			diverged = true
		case source == 0 || messages.PositionOf(shape).Compare(messages.PositionOf(shapes[source])) > 0:
			source = id
		}
	}
	return source, diverged
}

// becomeMaster makes the broker a master that takes writes.
func (c *logCheck) becomeMaster(own *messages.LogShape) {
	c.ctx.FailOn(c.commitLog.ClearPossibleLoss())
	c.reportProblem("")
	leadership := *initialLeadership(c.settings, c.state(), nil)
	// Name servers that have just started remember nothing. A slave that is running has then yet to speak.
	mayHaveSlaves := c.settings.SyncMaster || len(c.settings.NameServers) > 0 || !c.settings.Advertise.IsLoopback()
	if !own.HasMessages && mayHaveSlaves && len(c.checking.slaves) == 0 {
		leadership.SendsFrom = c.ctx.Now().Add(firstSendsWait)
	}
	c.checking = nil
	c.publish(leadership)
	c.role = &master{roleSession: c.roleSession}
	c.role.start()
}

// checkAgain goes back to checking the log when a slave turns up with entries that the master lacks.
// It happens once for each slave, so one that has gone its own way does not keep stopping the sends.
func (m *master) checkAgain(fetch *messages.Fetch, own *messages.LogShape) {
	mayHaveMore := fetch.LogId != own.LogId || fetch.LogOffset > own.Start && !messages.LaterEpoch(m.term(), fetch.LastTerm)
	_, rechecked := m.recheckedFor[fetch.Slave.Id]
	if fetch.LastTerm == 0 || !mayHaveMore || rechecked || len(m.recheckedFor) >= maxSlaves {
		return
	}
	m.recheckedFor.put(fetch.Slave.Id, fetch.Slave.HaAddress)
	m.publish(*OpeningLeadership(m.settings, m.state(), nil))
	m.reopen(new(local.Reopen), checkingReason)
}

// slaveHasMore reports whether a slave has entries that its master lacks, of the master's own epoch. A slave
// gets only what is synced, so the master's disk has gone back in time, and this may be the only copy.
func slaveHasMore(slave, master *messages.LogShape, masterTerm uint64) bool {
	plan := commitlog.LineUp(slave, master)
	return slave.LogId == master.LogId && plan != nil && plan.CutAt != nil && !messages.LaterEpoch(masterTerm, messages.PositionOf(slave).Term)
}

// copyFrom takes the next step towards having all of a slave's log. Each step ends with a new
// opening of the store and a new check. The PossibleLoss keeps a restart from taking a part for the whole.
func (c *logCheck) copyFrom(address string, slave, own *messages.LogShape, histories []*messages.History) {
	c.reportProblem(restoringReason + ", at " + address)
	end, state := messages.PositionOf(slave), c.state()
	c.ctx.FailOn(c.store.MarkTailLost()) // consumers may have read more than the slave got
	c.ctx.FailOn(c.commitLog.AddPossibleLoss(commitlog.PossibleLoss{UpTo: end, Certain: true}))

	// The next term must be past all that the lost log had, and in its epoch.
	if state.Term < end.Term || own.LogId != slave.LogId {
		state.Term = end.Term
	}
	for _, history := range histories {
		if history.LogId == slave.LogId && !messages.LaterEpoch(history.Term, state.Term) {
			state.Term = max(state.Term, history.Term)
		}
	}
	c.saveState(state)
	c.checking.lacking, c.checking.formerTerm = false, state.Term

	plan := commitlog.LineUp(own, slave)
	if plan == nil {
		c.copyPiece(c.Dial(address), slave.End, nil)
		return
	}
	if plan.ResetTo != nil { // what is emptied is kept under cut/, since nothing shows that the slave has had it
		plan.CutAt = &own.Start
	}
	c.reopen(plan, restoringReason)
}

// copyPiece appends the slave's next entries. partial is the start of one that is too large for one answer.
func (c *logCheck) copyPiece(slave *actor.PID, end int64, partial []byte) {
	request := c.newFetch()
	request.LogId, request.LogOffset, request.SkipBytes = c.commitLog.ID(), c.commitLog.End(), int64(len(partial))
	c.ask(slave, request, fetchTimeout, func(answer proto.Message) {
		fetched, refusal := actorkit.As[*messages.Fetched](answer)
		if refusal != nil {
			c.reportProblem("cannot copy from its slave: " + refusal.Text)
			c.after(fetchHold, func() { c.reopen(new(local.Reopen), restoringReason) })
			return
		}
		data := append(partial, fetched.Entries...)
		if fetched.More {
			c.copyPiece(slave, end, data)
			return
		}
		for len(data) > 0 {
			_, data = c.appendEntry(data)
		}
		c.syncLog()
		if c.commitLog.End() < end {
			c.copyPiece(slave, end, nil)
			return
		}
		c.reopen(new(local.Reopen), restoringReason)
	})
}
