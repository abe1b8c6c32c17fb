package replica

import (
	"cmp"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	fetchTimeout = 10 * time.Second
	fetchPause   = 200 * time.Millisecond
	yieldTimeout = 2500 * time.Millisecond
	// A master that is new to the slave may refuse it for this long, while it opens its store.
	newMasterTime = 1500 * time.Millisecond
)

// slave copies its master's log. It asks for more once it has synced and applied
// what it has, so each request is also its acknowledgement.
type slave struct {
	*roleSession
	address string
	master  *actor.PID
	// foundAt is when that master was chosen. refusedAt is since when it has taken no request, or zero.
	// unreachable: the last one did not even get there.
	foundAt, refusedAt time.Time
	unreachable        bool
	applied            int64
	// partial is the start of an entry that is too large for one answer.
	partial   []byte
	fetching  bool
	masterEnd int64
	heard     time.Time
	promotion *promotion
	// isPrefix: the master has found this log to be a part of its own. diverged: one of the two refuses the other.
	isPrefix, diverged bool
}

// promotion waits for the end of the log of a master that has yielded.
type promotion struct {
	answer func(proto.Message)
	// logEnd is -1 until the master has said.
	logEnd int64
}

func (s *slave) start() { s.findMaster() }

func (s *slave) receive(msg any) bool {
	switch msg := msg.(type) {
	case *local.Applied:
		if msg.Opening == s.opened.Number {
			s.applied = msg.LogOffset
			s.fetch()
		}
	case *messages.MasterSeen:
		s.findMaster()
		s.ctx.Respond(&messages.Done{})
	case *messages.Promote:
		s.beginPromotion()
	case *messages.Fetch: // only from a master that is checking its log
		if msg.Slave.GetName() != s.settings.Name || msg.Slave.GetId() != 0 {
			return false
		}
		s.copyLog(&messages.CopyLog{LogId: msg.LogId, LogOffset: msg.LogOffset, End: s.commitLog.Applied(), SkipBytes: msg.SkipBytes})
	case *local.Synced:
	default:
		return false
	}
	return true
}

// findMaster chooses whom to copy from: haMasterAddress, until a promotion has outdated it.
func (s *slave) findMaster() {
	address, state, seen := s.settings.MasterAddress, s.state(), s.masterSeen.GetMaster()
	if seen != nil && seen.HaAddress != s.settings.ReplicaAddress && !messages.LaterEpoch(state.Term, seen.Term) {
		if address == "" || messages.LaterEpoch(seen.Term, 0) {
			address = seen.HaAddress
		}
		if s.settings.ID == 0 && seen.FormerId > 0 {
			state.BrokerID = seen.FormerId
			s.saveState(state)
		}
	}
	if seen == nil && s.address == "" {
		address = cmp.Or(s.newMaster, address)
	}
	if address != "" && address != s.address {
		s.address, s.master, s.partial = address, s.Dial(address), nil
		s.isPrefix, s.diverged, s.foundAt = false, false, s.ctx.Now()
	}
	s.publishLeadership()
	s.fetch()
}

func (s *slave) publishLeadership() {
	leadership := initialLeadership(s.settings, s.state(), nil)
	leadership.Master = s.master
	if s.refusedAt.IsZero() || s.ctx.Since(s.foundAt) < newMasterTime {
		leadership.LeaderAddress = s.address
	} else { // a master that runs and refuses may be giving way to another slave
		leadership.Electing = !s.unreachable && s.ctx.Since(s.refusedAt) < newMasterTime
	}
	s.publish(*leadership)
}

// noteRefusal takes the master's answer to a request. It is nil if that was taken.
func (s *slave) noteRefusal(refusal *messages.Error) {
	s.unreachable = refusal.GetNotSent()
	if refusal == nil {
		s.refusedAt = time.Time{}
	} else if s.refusedAt.IsZero() {
		s.refusedAt = s.ctx.Now()
	}
	s.publishLeadership()
}

func (s *slave) node() *messages.BrokerNode {
	leadership := s.View.Leadership()
	return &messages.BrokerNode{Cluster: s.settings.ClusterName, Name: s.settings.Name, Id: leadership.BrokerID,
		Address: s.settings.Address(), HaAddress: s.settings.ReplicaAddress, Term: leadership.Term}
}

// fetch asks the master for more, unless a promotion that waited for the log can now go ahead.
func (s *slave) fetch() {
	if p := s.promotion; p != nil && !s.ended {
		hasAll := p.logEnd >= 0 && s.isPrefix && s.applied >= p.logEnd
		if hasAll || s.diverged {
			s.promote(s.diverged)
		}
	}
	if s.ended || s.fetching || s.master == nil || s.applied < s.commitLog.End() {
		return
	}
	request := &messages.Fetch{Slave: s.node(), Format: commitlog.Format, LogId: s.commitLog.ID(), LogOffset: s.applied, SkipBytes: int64(len(s.partial))}
	if s.applied > s.commitLog.Start() {
		_, request.LastTerm = s.replicationLog.Last()
	}
	master := s.master
	s.fetching = true
	s.ask(master, request, fetchTimeout, func(answer proto.Message) {
		fetched, refusal := actorkit.As[*messages.Fetched](answer)
		again := func() {
			s.fetching = false
			s.fetch()
		}
		s.noteRefusal(refusal)
		if refusal != nil {
			s.partial, s.diverged = nil, master == s.master && refusal.Code == messages.Error_BAD_REQUEST
			s.reportProblem("cannot copy from the master: " + refusal.Text)
		}
		goOn := refusal == nil && (master != s.master || s.onFetched(fetched))
		if goOn {
			again()
		} else {
			s.after(fetchPause, again)
		}
	})
}

// onFetched appends the master's entries, or lines the log up with its shape. It reports whether the slave can go on.
func (s *slave) onFetched(fetched *messages.Fetched) bool {
	state := s.state()
	s.isPrefix, s.diverged = false, true
	if messages.LaterEpoch(state.Term, fetched.Term) {
		s.reportProblem("the master at " + s.address + " is of an earlier epoch")
		return false
	}
	s.heard, s.masterEnd = s.ctx.Now(), fetched.LogEnd
	if fetched.Shape != nil {
		s.partial = nil
		if slaveHasMore(s.shape(), fetched.Shape, fetched.Term) {
			s.reportOnlyCopy("the master at " + s.address + " has lost a part of the log, and this slave may have the only copy")
		} else {
			s.diverged = !s.lineUp(fetched.Shape)
		}
		return false
	}
	s.isPrefix, s.diverged = true, false
	if fetched.Term > state.Term {
		state.Term = fetched.Term
		s.saveState(state)
		s.publishLeadership()
	}
	s.reportProblem("")
	data := fetched.Entries
	if s.partial != nil {
		data = append(s.partial, data...)
	}
	s.partial = nil
	if fetched.More {
		s.partial = data
		return true
	}
	for len(data) > 0 {
		entry, rest := s.appendEntry(data)
		s.ctx.Send(s.Reput, &local.Written{Opening: s.opened.Number, Entry: entry, Foreign: true})
		data = rest
	}
	if len(fetched.Entries) > 0 {
		s.ctx.Send(s.Flush, &local.Unsynced{})
	}
	return true
}

// beginPromotion asks the master to yield, even one that has not been heard: the slave may have just started.
func (s *slave) beginPromotion() {
	if s.promotion != nil {
		s.ctx.Respond(messages.Errorf(messages.Error_UNAVAILABLE, "the slave is being promoted already"))
		return
	}
	p := &promotion{answer: s.pending.Defer(s.ctx), logEnd: -1}
	s.promotion = p
	if s.master == nil || s.diverged {
		s.promote(true)
		return
	}
	s.ask(s.master, &messages.Yield{}, yieldTimeout, func(answer proto.Message) {
		end, refusal := actorkit.As[*messages.Offset](answer)
		if refusal != nil {
			s.promote(true)
			return
		}
		p.logEnd = end.Offset
		s.after(yieldTime-yieldTimeout, func() {
			s.promotion = nil
			p.answer(messages.Errorf(messages.Error_UNAVAILABLE, "the master is running and the slave still lacks %d bytes of its log; try again when it has caught up", max(0, p.logEnd-s.applied)))
		})
		s.fetch()
	})
}

// promote opens an epoch. lostTail says that the old master may have had more.
func (s *slave) promote(lostTail bool) {
	state, node := s.state(), s.node()
	state.Role, state.Term, state.BrokerID = commitlog.Master, messages.NextEpoch(max(state.Term, s.masterSeen.GetTerm())), node.Id
	if lostTail {
		s.ctx.FailOn(s.store.MarkTailLost())
	}
	s.saveState(state)
	s.Log.Warn("this slave is promoted to master", "hasAllOfTheOldMaster", !lostTail)
	node.Id, node.FormerId, node.Term = 0, node.Id, state.Term
	if s.master != nil {
		s.ctx.Send(s.master, &messages.MasterSeen{Master: node, Term: state.Term})
	}
	s.reportProblem("")
	s.promotion.answer(&messages.Done{})
	s.reopen(&local.Reopen{}, "it is becoming the master")
}

func (s *slave) describe(report *messages.Replicas) {
	report.Self.Role, report.Self.LagBytes = messages.Replica_SLAVE, -1
	if s.masterEnd >= 0 {
		report.Self.LagBytes = max(0, s.masterEnd-report.LogEnd)
	}
	if s.master != nil {
		report.Others = []*messages.Replica{{Address: s.address, InTouch: s.recent(s.heard) && s.problem == ""}}
	} else if report.Problem == "" {
		report.Problem = "no name server knows of a master"
	}
}
