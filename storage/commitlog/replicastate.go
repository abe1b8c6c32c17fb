package commitlog

import (
	"fmt"
	"math"

	"github.com/troupemq/troupe/messages"
)

// Role is the part that a broker plays in its group.
type Role uint64

// The roles. A standalone broker is a Master. A Joiner is to be in a voting group, and has
// not yet lined its log up with the group's.
const (
	Master Role = iota
	Slave
	Voter
	Joiner
)

// InGroup reports whether the end of the log may be uncommitted.
func (r Role) InGroup() bool { return r == Voter || r == Joiner }

// NewMemberID draws an id that is never 0, nor one of the highest values, which Raft keeps for itself.
func (l *Log) NewMemberID() uint64 { return newMemberID(l.random) }

func newMemberID(random func() uint64) uint64 { return random()>>1 + 1 }

// ReplicaState is a broker's place in its group, as its state file has it.
type ReplicaState struct {
	Role                 Role
	MemberID, Term, Vote uint64
	// BrokerID is for a slave that is configured as a master.
	BrokerID int64
	// NeedsRepair is not saved. It says that recovery found damage that a peer may repair, so the ledger
	// and the queues are wrong. The broker must take no part until the log is opened again.
	NeedsRepair bool
}

func (s *state) replicaState(needsRepair bool) *ReplicaState {
	return &ReplicaState{s.Role, s.MemberID, s.Term, s.Vote, s.BrokerID, needsRepair}
}

// ReplicaState does not wait for a change that is being saved.
func (l *Log) ReplicaState() ReplicaState { return *l.replicaState.Load() }

// SetReplicaState saves a new place. The log must be opened again before it serves as a Master.
func (l *Log) SetReplicaState(p ReplicaState) error {
	if p == l.ReplicaState() {
		return nil
	}
	return l.updateBothSlots(func(next *state) { // the older slot must not let a member vote twice
		next.Role, next.MemberID, next.Term, next.Vote, next.BrokerID = p.Role, p.MemberID, p.Term, p.Vote, p.BrokerID
	})
}

// expectsPeers reports whether the role that applyConfiguredRole will leave has others to ask for a repair.
func (s *state) expectsPeers(configured Role) bool {
	if s.Configured == configured {
		configured = s.Role
	}
	return configured != Master || s.HasSlaves != 0
}

// applyConfiguredRole follows a change of the configuration. Without one, the role stays as a
// promotion or a demotion has left it.
func (l *Log) applyConfiguredRole(members int) error {
	replica, configured := l.ReplicaState(), l.configured
	replica.Term = max(replica.Term, l.Replication.term)
	if l.state.Configured != configured {
		switch {
		case configured == Master && replica.Role.InGroup() && members > 1:
			return fmt.Errorf("the data folder %s is that of a member of a voting group; set enableDLegerCommitLog=true, "+
				"or first make it the only member with `troupe cluster remove` or `troupe cluster recover`", l.Root)
		case configured == Master && replica.Role != Master:
			replica.Term = messages.NextEpoch(replica.Term)
			if replica.Role == Slave { // its master may have had more
				if err := l.markTailLost(); err != nil {
					return err
				}
			}
		}
		replica.Role = configured
		if configured == Voter {
			replica.Role = Joiner
		}
	}
	l.FormerTerm = replica.Term
	// Each start of a master opens a term, so entries that replace lost ones differ from
	// them. The step is random, so that a restored copy does not open the same one.
	if replica.Role == Master {
		replica.Term += 1 + l.random()%(min(replica.Term, 1)<<12+1)
	}
	return l.updateState(func(next *state) {
		if next.Configured != configured || replica.Role == Slave {
			next.clearPossibleLoss()
		}
		next.Role, next.Configured, next.Term = replica.Role, configured, replica.Term
		if replica.Role.InGroup() {
			next.Committed = l.Applied()
		}
	})
}

// PossibleLoss says that a log may lack entries which other brokers rely on it for. The zero value says that none are lost.
type PossibleLoss struct {
	// UpTo is at or past the last of those entries.
	UpTo messages.Position
	// Certain: entries that were synced are gone. Otherwise it is only that nothing shows that none are.
	Certain bool
}

// lossCertain is the bit of the state's LossEnd that holds PossibleLoss.Certain.
const lossCertain = 1 << 63

func (s *state) possibleLoss() PossibleLoss {
	return PossibleLoss{messages.Position{Term: s.LossTerm, End: int64(s.LossEnd &^ lossCertain)}, s.LossEnd&lossCertain != 0}
}

func (s *state) clearPossibleLoss() { s.LossTerm, s.LossEnd = 0, 0 }

// PossibleLoss returns what is saved, by recovery or by AddPossibleLoss.
func (l *Log) PossibleLoss() PossibleLoss {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return l.state.possibleLoss()
}

// AddPossibleLoss saves one, or keeps the greater of two. It lasts across restarts, until ClearPossibleLoss or a change of role.
func (l *Log) AddPossibleLoss(loss PossibleLoss) error {
	return l.updateBothSlots(func(next *state) {
		if loss.UpTo.Compare(next.possibleLoss().UpTo) > 0 {
			next.LossTerm, next.LossEnd = loss.UpTo.Term, uint64(loss.UpTo.End)|next.LossEnd&lossCertain
		}
		if loss.Certain {
			next.LossEnd |= lossCertain
		}
	})
}

// ClearPossibleLoss forgets it, once the log has again all that any broker has, and has synced it.
func (l *Log) ClearPossibleLoss() error { return l.updateState((*state).clearPossibleLoss) }

// NotePossibleLoss ends a voter's first opening. After a kill -9, the note of the last sync shows whether
// anything acknowledged is missing. After a power loss, or in a copy of the folder, nothing does.
func (l *Log) NotePossibleLoss(powerLostOrCopied bool) error {
	unsure := powerLostOrCopied || l.history.EndMoved && !l.hadSyncNote
	if l.ReplicaState().Role != Voter || !unsure {
		return nil
	}
	return l.AddPossibleLoss(PossibleLoss{UpTo: messages.Position{Term: math.MaxUint64, End: math.MaxInt64}})
}
