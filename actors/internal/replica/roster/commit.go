package roster

import (
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

// Change is an entry that changes the members, in a log that has not applied it.
type Change struct {
	LogID, Index, Term uint64
	// LogEnd is where the entry ends.
	LogEnd int64
}

// IsCommitted reports whether the members' greetings prove that a change is committed. applied is
// the membership before it.
//
// Members go by the last change that they know to be committed, and hear that from the leader. If it
// is lost first, they may wait for ever for a majority that only the old membership needs: two
// voters have become three, and the one that is left still counts two. There are two proofs.
//
// Another member has applied this entry. Or most voters have stored it in its own term, which is Raft's
// rule. One of those is the leader of that term, which syncs a change before it sends it. A leader of
// release 1 does not, so it is counted only where the others are half of the voters, and thus
// a part of every majority. With an odd number of voters, half is a majority already.
func (c Change) IsCommitted(applied *messages.Membership, greetings []*messages.Greeting) bool {
	followers := map[uint64]bool{}
	for _, greeting := range greetings {
		shape := greeting.Shape
		if shape.LogId != c.LogID || !commitlog.LeadsUpTo(shape, c.LogEnd, c.Term) {
			continue
		}
		if shape.Membership.GetVersion() >= c.Index {
			return true
		}
		if greeting.Term == c.Term && WithID(applied, greeting.FollowerId).GetVoter() {
			followers[greeting.FollowerId] = true
		}
	}
	return len(followers) > 0 && 2*len(followers) >= countVoters(applied)
}
