package replica

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	discoverPause = 100 * time.Millisecond
	helloTimeout  = time.Second
	// A member that has had no leader for this long asks whether it still belongs.
	leaderlessTime = 2 * time.Second
)

// greetingFrom is a member's answer to Hello.
type greetingFrom struct {
	address string
	*messages.Greeting
}

func (m *member) greeting() *messages.Greeting {
	shape := m.shape()
	shape.Membership = m.membership()
	return &messages.Greeting{Name: m.settings.Member, BrokerName: m.settings.Name, Leader: m.proposeTerm > 0, Term: m.term(), Shape: shape,
		Founded: m.node != nil || len(m.membership().GetMembers()) > 1 || len(m.replicationLog.Unapplied) > 0}
}

// rejoin gives up the member's identity, when it can no longer stand by what it has told the others.
func (m *member) rejoin(plan *local.Reopen, reason string) {
	m.Log.Warn("this broker must join its voting group as a new member", "reason", reason)
	m.saveState(commitlog.ReplicaState{Role: commitlog.Joiner, MemberID: m.commitLog.NewMemberID(), Term: m.term()})
	m.reopen(plan, reason)
}

// discover greets the other members while this one is not among them, has no leader, or may have lost entries.
func (m *member) discover() {
	self := m.memberWith(m.id)
	inGroup := self.GetAddress() == m.settings.ReplicaAddress && m.node != nil && m.ctx.Since(m.leaderSeen) < leaderlessTime
	if m.discovering || inGroup && !m.mayHaveLost() {
		return
	}
	addresses := collect.Map(m.settings.Peers, func(peer brokerconfig.Peer) string { return peer.Address })
	for _, one := range m.membership().GetMembers() {
		addresses = append(addresses, one.Address)
	}
	addresses = m.othersOf(addresses)
	others := collect.Map(addresses, m.Dial)
	m.discovering = true
	greetings := []greetingFrom{{m.settings.ReplicaAddress, m.greeting()}}
	m.askAll(others, &messages.Hello{}, helloTimeout, func(answers []proto.Message) {
		for i, answer := range answers {
			if greeting, ok := answer.(*messages.Greeting); ok && greeting.Shape != nil && greeting.BrokerName == m.settings.Name {
				greetings = append(greetings, greetingFrom{addresses[i], greeting})
			}
		}
		m.discovering = false
		m.boundLoss(greetings)
		if !m.ended {
			m.onGreetings(greetings)
		}
	})
}

// onGreetings joins the leader of the highest term or, where no group has been founded, founds one.
func (m *member) onGreetings(greetings []greetingFrom) {
	var leader greetingFrom
	for _, greeting := range greetings {
		if greeting.Leader && greeting.Term > leader.GetTerm() {
			leader = greeting
		}
	}
	switch {
	case leader.Greeting != nil:
		m.join(leader.address, leader.Greeting)
	case m.mayHaveLost() && m.node != nil:
		m.reportProblem("the voting group has no leader, and this member may have lost entries that it had acknowledged; " +
			"it votes only for a log that has them, so start every member")
	case slices.ContainsFunc(greetings, greetingFrom.GetFounded):
		m.reportProblem("the voting group has no leader: most of its members must be running and able to reach each other")
	default:
		m.foundGroup(greetings)
	}
}

// join takes the next step into a leader's group: lining the log up, or asking to be admitted.
func (m *member) join(address string, leader *messages.Greeting) {
	state, members := m.state(), leader.Shape.Membership
	_, lastTerm := m.replicationLog.Last()
	removed := m.memberWith(m.id) != nil && memberWithID(members, m.id) == nil && members.GetVersion() > m.membership().Version
	switch {
	case leader.Shape.LogId == m.commitLog.ID() && messages.LaterEpoch(lastTerm, leader.Term):
		m.reportProblem("the leader at " + address + " is of an earlier epoch than this member's log")
	case m.node != nil && leader.Shape.LogId != m.commitLog.ID():
		m.reportProblem("the leader at " + address + " has another log than this member; check dLegerPeers")
	case m.node != nil && messages.LaterEpoch(leader.Term, state.Term):
		m.rejoin(new(local.Reopen), "the group was recovered without it")
	case m.node != nil && removed:
		m.rejoin(new(local.Reopen), "it was removed from the group")
	case memberNamed(members, m.settings.Member) == nil:
		m.reportProblem(fmt.Sprintf("the voting group has no member %s; to make it one, run: troupe cluster add %s %s-%s",
			m.settings.Member, m.settings.Name, m.settings.Member, m.settings.ReplicaAddress))
	case m.node == nil:
		if linedUp := m.lineUp(leader.Shape); linedUp {
			m.saveState(commitlog.ReplicaState{Role: commitlog.Voter, MemberID: m.commitLog.NewMemberID(), Term: leader.Term})
			m.reopen(new(local.Reopen), "it is joining its voting group")
		}
	case memberWithID(members, m.id).GetAddress() != m.settings.ReplicaAddress:
		m.discovering = true
		self := &messages.Member{Name: m.settings.Member, Address: m.settings.ReplicaAddress, Id: m.id}
		m.ask(m.Dial(address), &messages.Admit{Member: self}, helloTimeout, func(answer proto.Message) {
			m.discovering = false
			if actorkit.Refusal(answer).GetCode() == messages.Error_BAD_REQUEST {
				m.reportProblem(actorkit.Refusal(answer).Text)
			}
		})
	}
}

// foundGroup starts the group, if this is the member with the most in its log. Every
// listed member must have answered: one that is down may be all that is left of a
// group whose other disks were wiped.
func (m *member) foundGroup(greetings []greetingFrom) {
	membership, term := new(messages.Membership), uint64(0)
	var missing []string
	for _, peer := range m.settings.Peers {
		if !slices.ContainsFunc(greetings, func(g greetingFrom) bool { return g.address == peer.Address && g.Name == peer.Name }) {
			missing = append(missing, peer.Name+"-"+peer.Address)
		}
		if refusal := addMember(membership, peer.Name, peer.Address); refusal != nil {
			m.reportProblem(refusal.Text)
			return
		}
	}
	if len(missing) > 0 {
		if m.ctx.Since(m.leaderSeen) > leaderlessTime {
			m.reportProblem("a new voting group needs all of its members running, with one brokerName; waiting for " + strings.Join(missing, ", "))
		}
		return
	}
	founder := slices.MaxFunc(greetings, compareFounders)
	for _, greeting := range greetings {
		term = max(term, greeting.Term)
		if greeting.Shape.HasMessages && greeting.Shape.LogId != founder.Shape.LogId {
			m.reportProblem(fmt.Sprintf("%s and %s have the messages of different logs; keep both folders, and start one of the two members on a new one", founder.Name, greeting.Name))
			return
		}
	}
	if founder.Name != m.settings.Member {
		return
	}
	self := memberNamed(membership, m.settings.Member)
	self.Id, self.Voter, membership.Forming = m.id, true, len(membership.Members) > 1
	m.Log.Info("founding the voting group", "member", self.Name)
	m.saveState(commitlog.ReplicaState{Role: commitlog.Joiner, MemberID: m.id, Term: term})
	m.ctx.FailOn(m.replicationLog.FoundGroup(membership))
	m.reopen(new(local.Reopen), "it is founding its voting group")
}

// compareFounders prefers a log that has messages, then the later and longer one, then the first name.
func compareFounders(a, b greetingFrom) int {
	rank := func(shape *messages.LogShape) []uint64 {
		rank := []uint64{0, 0, uint64(shape.End)}
		if shape.HasMessages {
			rank[0] = 1
		}
		if len(shape.Terms) > 0 {
			rank[1] = shape.Terms[len(shape.Terms)-1].Term
		}
		return rank
	}
	return cmp.Or(slices.Compare(rank(a.Shape), rank(b.Shape)), cmp.Compare(b.Name, a.Name))
}
