package replica

import (
	"net"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/replica/raftstorage"
	"github.com/troupemq/troupe/messages"
)

const (
	maxMembers   = 9
	maxNameBytes = 64
)

func memberWhere(membership *messages.Membership, is func(*messages.Member) bool) *messages.Member {
	if i := slices.IndexFunc(membership.GetMembers(), is); i >= 0 {
		return membership.Members[i]
	}
	return nil
}

func memberNamed(membership *messages.Membership, name string) *messages.Member {
	return memberWhere(membership, func(one *messages.Member) bool { return one.Name == name })
}

func memberWithID(membership *messages.Membership, id uint64) *messages.Member {
	return memberWhere(membership, func(one *messages.Member) bool { return one.Id == id && id != 0 })
}

func (m *member) membership() *messages.Membership { return m.raftStorage.Membership }

func (m *member) voters() []uint64 { return raftstorage.ConfState(m.membership()).Voters }

func (m *member) memberWith(id uint64) *messages.Member { return memberWithID(m.membership(), id) }

// applyMembership tells Raft of a committed membership, unless a snapshot has brought a later one.
func (m *member) applyMembership(next *messages.Membership) {
	if next.GetVersion() <= m.membership().GetVersion() {
		return
	}
	before, after := raftstorage.ConfState(m.membership()), raftstorage.ConfState(next)
	m.raftStorage.Membership = next
	tell := func(change raftpb.ConfChangeType, ids []uint64, except ...[]uint64) {
		for _, id := range ids {
			if !slices.Contains(slices.Concat(except...), id) {
				m.node.ApplyConfChange(&raftpb.ConfChange{Type: &change, NodeId: &id})
			}
		}
	}
	tell(raftpb.ConfChangeAddNode, after.Voters, before.Voters)
	tell(raftpb.ConfChangeAddLearnerNode, after.Learners, before.Learners)
	tell(raftpb.ConfChangeRemoveNode, slices.Concat(before.Voters, before.Learners), after.Voters, after.Learners)
	for _, one := range next.Members {
		if p := m.peers[one.Id]; p != nil {
			m.setAddress(p, one.Address)
		}
	}
}

// proposeMembership commits another membership. Raft is safe only if there is one change at a
// time, of one voter at most, by a leader that has committed an entry of its term.
func (m *member) proposeMembership(next *messages.Membership, answer func(proto.Message)) {
	next.Forming = next.Forming && len(raftstorage.ConfState(next).Voters) <= len(next.Members)/2
	m.changing = true
	m.ask(m.Writer, next, 0, func(outcome proto.Message) {
		m.changing = false
		answer(outcome)
	})
}

// promoteLearners makes a voter of one learner that has caught up.
func (m *member) promoteLearners() {
	if m.changing || len(raftstorage.ConfState(m.membership()).Learners) == 0 {
		return
	}
	status, next := m.node.Status(), proto.CloneOf(m.membership())
	target := max(m.caughtUpAt, next.Version)
	m.caughtUpAt = status.GetCommit()
	for _, one := range next.Members {
		if !one.Voter && status.Progress[one.Id].Match >= target && m.inTouch(m.peers[one.Id]) {
			m.Log.Info("a member has caught up, and now votes", "member", one.Name)
			one.Voter = true
			m.proposeMembership(next, func(proto.Message) {})
			return
		}
	}
}

// onLeaderRequest takes the requests that only a leader can.
func (m *member) onLeaderRequest(request proto.Message) {
	answer := m.pending.Defer(m.ctx)
	if m.proposeTerm == 0 || m.transfer != nil {
		answer(m.View.Leadership().Refusal())
		return
	}
	if m.changing {
		answer(messages.Errorf(messages.Error_UNAVAILABLE, "another change of members is under way"))
		return
	}
	next := proto.CloneOf(m.membership())
	var refusal *messages.Error
	switch msg := request.(type) {
	case *messages.TransferLeader:
		m.onTransferLeader(msg.Name, answer)
		return
	case *messages.AddMember:
		refusal = addMember(next, msg.Name, msg.Address)
	case *messages.Admit:
		refusal = m.admit(next, msg.Member)
	case *messages.RemoveMember:
		if msg.Name == m.settings.Member && m.successor() != nil {
			m.handOver(nil, func(proto.Message) {
				answer(messages.Errorf(messages.Error_UNAVAILABLE, "%s was the leader; ask the next one", msg.Name))
			})
			return
		}
		refusal = m.remove(next, msg.Name)
	}
	switch {
	case refusal != nil:
		answer(refusal)
	case proto.Equal(next, m.membership()):
		answer(&messages.Done{})
	default:
		m.proposeMembership(next, answer)
	}
}

func noMember(name string) *messages.Error {
	return messages.Errorf(messages.Error_NOT_FOUND, "the voting group has no member %.80q", name)
}

func addMember(next *messages.Membership, name, address string) *messages.Error {
	if _, _, err := net.SplitHostPort(address); err != nil || name == "" || len(name) > maxNameBytes || len(address) > 4*maxNameBytes {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a member needs a name of up to %d bytes and an address as host:port", maxNameBytes)
	}
	if taken := memberWhere(next, func(one *messages.Member) bool { return one.Name == name || one.Address == address }); taken != nil {
		if taken.Name == name && taken.Address == address {
			return nil
		}
		return messages.Errorf(messages.Error_BAD_REQUEST, "the voting group already has %s at %s", taken.Name, taken.Address)
	}
	if len(next.Members) >= maxMembers {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a voting group has at most %d members", maxMembers)
	}
	added := &messages.Member{Name: name, Address: address, BrokerId: 1}
	for memberWhere(next, func(one *messages.Member) bool { return one.BrokerId == added.BrokerId }) != nil {
		added.BrokerId++
	}
	next.Members = append(next.Members, added)
	return nil
}

// admit gives a listed member its id. A newcomer under a known name has lost its disk or its state,
// and replaces the old member, whose votes and acknowledgements it does not inherit.
func (m *member) admit(next *messages.Membership, newcomer *messages.Member) *messages.Error {
	listed, namesake := memberNamed(next, newcomer.GetName()), memberWithID(next, newcomer.GetId())
	switch {
	case listed == nil || newcomer.Id == 0:
		return noMember(newcomer.GetName())
	case namesake != nil && namesake != listed:
		return messages.Errorf(messages.Error_BAD_REQUEST, "the data folder of %s is a copy of that of %s; start it on an empty one", listed.Name, namesake.Name)
	case listed.Id == newcomer.Id:
	case listed.Id == m.id || m.inTouch(m.peers[listed.Id]) && listed.Address != newcomer.Address:
		return messages.Errorf(messages.Error_BAD_REQUEST, "%s is running at %s; give each member its own dLegerSelfId", listed.Name, listed.Address)
	default:
		m.Log.Info("a member joins the voting group", "member", listed.Name, "replaces", listed.Id != 0)
		listed.Id, listed.Voter = newcomer.Id, false
	}
	listed.Address = newcomer.Address
	return nil
}

// remove takes a member out, unless that would leave the group without a majority that is running.
func (m *member) remove(next *messages.Membership, name string) *messages.Error {
	leaving := memberNamed(next, name)
	if leaving == nil {
		return noMember(name)
	}
	next.Members = slices.DeleteFunc(next.Members, func(one *messages.Member) bool { return one == leaving })
	voters := raftstorage.ConfState(next).Voters
	running := slices.DeleteFunc(slices.Clone(voters), func(id uint64) bool { return id != m.id && !m.inTouch(m.peers[id]) })
	if leaving.Id == m.id || len(running) <= len(voters)/2 {
		return messages.Errorf(messages.Error_BAD_REQUEST, "without %s the voting group would have no majority that is running", name)
	}
	return nil
}
