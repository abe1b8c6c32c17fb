package replica

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

// uncertainLossWait is how long a member whose loss is not certain waits for voters that are down.
const uncertainLossWait = 15 * time.Second

// possibleLoss is the state of a voter that may have lost entries which it had acknowledged. An
// election is safe because some voter of every majority has each committed entry, and this
// one may not. So it neither votes for a log that ends before UpTo, nor stands with one.
//
// UpTo comes down to the end of a leader's log, which has all that was committed, or to that of
// the longest log once every voter has answered. It ends when its own log is there.
type possibleLoss struct {
	commitlog.PossibleLoss
	// majoritySince is when most voters began to answer, or zero.
	majoritySince time.Time
}

func (m *member) mayHaveLost() bool { return m.loss.PossibleLoss != commitlog.PossibleLoss{} }

// cutDamagedTail gives up the entries from a damaged one on, which are not known to be committed.
func (s *roleSession) cutDamagedTail(at int64) {
	s.Log.Warn("the end of the commit log is damaged; this member cuts it, and helps to elect no log that lacks it", "logOffset", at)
	s.ctx.FailOn(s.commitLog.AddPossibleLoss(commitlog.PossibleLoss{UpTo: s.mostAcknowledged(), Certain: true}))
	s.reopen(&local.Reopen{CutAt: &at}, "the end of its log is damaged")
}

// mostAcknowledged is at or past the last entry of a log whose end is damaged.
func (s *roleSession) mostAcknowledged() messages.Position {
	return messages.Position{Term: s.term(), End: s.commitLog.End()}
}

// cutIfOvertaken ends the wait for a repair of the tail once another member has all of it that
// can have been committed. The damaged entries were then replaced, and nobody will send them.
func (r *repair) cutIfOvertaken() {
	if r.replicationLog.DamagedAt < 0 || r.opened.Role != commitlog.Voter {
		return
	}
	for _, address := range r.members() {
		r.ask(r.Dial(address), &messages.Hello{}, helloTimeout, func(answer proto.Message) {
			greeting, ok := answer.(*messages.Greeting)
			if !ok || greeting.Shape.GetLogId() != r.commitLog.ID() {
				return
			}
			leads := greeting.Leader && greeting.Term >= r.term()
			if leads || messages.PositionOf(greeting.Shape).Compare(r.mostAcknowledged()) >= 0 {
				r.cutDamagedTail(r.replicationLog.DamagedAt)
			}
		})
	}
}

func (m *member) position() messages.Position {
	_, term := m.replicationLog.Last()
	return messages.Position{Term: term, End: m.commitLog.End()}
}

// withholdsVote reports whether a message asks for a vote that this member may not give. The
// candidate's log ends at logEnd, and may be this member's own.
func (m *member) withholdsVote(msg *raftpb.Message, logEnd int64) bool {
	if msg.GetType() != raftpb.MsgPreVote && msg.GetType() != raftpb.MsgVote {
		return false
	}
	return messages.Position{Term: msg.GetLogTerm(), End: logEnd}.Compare(m.loss.UpTo) < 0
}

// boundLoss lowers the bound by what the other members have said of their logs.
func (m *member) boundLoss(greetings []greetingFrom) {
	if !m.mayHaveLost() || m.node == nil {
		return
	}
	longest, answered := m.position(), map[string]bool{}
	for _, greeting := range greetings {
		answered[greeting.Name] = true
		if greeting.Shape.LogId != m.commitLog.ID() {
			continue
		}
		position := messages.PositionOf(greeting.Shape)
		if greeting.Leader && greeting.Term >= m.term() {
			m.lowerLossBound(position)
			return
		}
		if position.Compare(longest) > 0 {
			longest = position
		}
	}
	silent := slices.DeleteFunc(m.voters(), func(id uint64) bool { return answered[m.memberWith(id).Name] })
	if 2*len(silent) >= len(m.voters()) {
		m.loss.majoritySince = time.Time{}
		return
	}
	if m.loss.majoritySince.IsZero() {
		m.loss.majoritySince = m.ctx.Now()
	}
	if len(silent) > 0 && (m.loss.Certain || m.ctx.Since(m.loss.majoritySince) < uncertainLossWait) {
		return
	}
	if m.loss.Certain && longest.Compare(m.loss.UpTo) < 0 && !m.store.TailLost() {
		m.markTailLost()
		m.Log.Warn("no member has all that this one may have acknowledged; what it has cut from its log is under cut/ in the data folder")
		return
	}
	m.lowerLossBound(longest)
}

func (m *member) lowerLossBound(to messages.Position) {
	if to.Compare(m.loss.UpTo) < 0 {
		m.loss.UpTo = to
	}
	m.clearLossIfCaughtUp()
}

// clearLossIfCaughtUp forgets the possible loss once the log has reached its bound.
func (m *member) clearLossIfCaughtUp() {
	if !m.mayHaveLost() || m.position().Compare(m.loss.UpTo) < 0 {
		return
	}
	m.syncLog()
	m.ctx.FailOn(m.commitLog.ClearPossibleLoss())
	m.loss = possibleLoss{}
	m.Log.Info("this member has all that its group has kept, and votes freely again")
}

// reportsLostTail reports whether a message tells a candidate that this member knows of offsets which no log has.
func (m *member) reportsLostTail(msg *raftpb.Message) bool {
	return msg.GetType() == raftpb.MsgPreVoteResp && !msg.GetReject() && m.store.TailLost()
}

// markTailLost makes this broker's next write go past all offsets that may have been handed out.
// It opens the store again for that.
func (s *roleSession) markTailLost() {
	s.ctx.FailOn(s.store.MarkTailLost())
	s.reopen(new(local.Reopen), "its group has lost a part of its log")
}
