package replica

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/replica/roster"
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

// newGroupWait is the state of a member that waits to found its group. It counts as ready meanwhile,
// since whoever starts the members one by one may wait for that.
type newGroupWait struct {
	// awaitsMembers: the only thing missing is listed members that have not come up.
	awaitsMembers bool
	// nameServerSeesNone: a name server answers, and none lists a broker of the group.
	nameServerSeesNone bool
	nameServersAskedAt time.Time
}

// greetingFrom is a member's answer to Hello.
type greetingFrom struct {
	address string
	*messages.Greeting
}

func withoutAddresses(greetings []greetingFrom) []*messages.Greeting {
	return collect.Map(greetings, func(g greetingFrom) *messages.Greeting { return g.Greeting })
}

func (m *member) greeting() *messages.Greeting {
	shape := m.shape()
	shape.Membership = m.membership()
	greeting := &messages.Greeting{Name: m.settings.Member, BrokerName: m.settings.Name, Leader: m.proposeTerm > 0, Term: m.term(), Shape: shape,
		Founded: m.node != nil || len(m.membership().GetMembers()) > 1 || len(m.replicationLog.Unapplied) > 0}
	if m.node != nil && m.state().Vote != m.id && m.commitLog.Synced() >= shape.End {
		greeting.FollowerId = m.id
	}
	return greeting
}

// rejoin gives up the member's identity, when it can no longer stand by what it has told the others.
func (m *member) rejoin(plan *local.Reopen, reason string) {
	m.Log.Warn("this broker must join its voting group as a new member", "reason", reason)
	m.saveState(commitlog.ReplicaState{Role: commitlog.Joiner, MemberID: m.commitLog.NewMemberID(), Term: m.term()})
	m.reopen(plan, reason)
}

// discover greets the other members while this one is not among them, has no leader, or may have lost entries.
// It does so without delay if the leader was lost in a change of members.
func (m *member) discover() {
	self := m.memberWith(m.id)
	inGroup := self.GetAddress() == m.settings.ReplicaAddress && m.node != nil && m.ctx.Since(m.leaderSeen) < leaderlessTime
	unsureOfMembers := m.leader() == nil && m.pendingChange() != nil
	if m.discovering || inGroup && !m.mayHaveLost() && !unsureOfMembers {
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
	m.commitProvenChange(greetings) // with two voters, its own log is proof enough
	m.askAll(others, &messages.Hello{}, helloTimeout, func(answers []proto.Message) {
		down := 0
		for i, answer := range answers {
			if code := actorkit.Refusal(answer).GetCode(); code == messages.Error_UNAVAILABLE || code == messages.Error_UNCERTAIN {
				down++
			}
			if greeting, ok := answer.(*messages.Greeting); ok && greeting.Shape != nil && greeting.BrokerName == m.settings.Name {
				greetings = append(greetings, greetingFrom{addresses[i], greeting})
			}
		}
		m.discovering, m.awaitsMembers = false, false
		m.commitProvenChange(greetings)
		if !m.ended {
			m.boundLoss(greetings)
		}
		if !m.ended {
			m.onGreetings(greetings, down)
		}
	})
}

// onGreetings joins the leader of the highest term or, where no group has been founded, founds one.
// down counts the members that could not be reached.
func (m *member) onGreetings(greetings []greetingFrom, down int) {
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
		m.foundGroup(greetings, down)
	}
}

// join takes the next step into a leader's group: lining the log up, or asking to be admitted.
func (m *member) join(address string, leader *messages.Greeting) {
	state, members := m.state(), leader.Shape.Membership
	_, lastTerm := m.replicationLog.Last()
	removed := m.memberWith(m.id) != nil && roster.WithID(members, m.id) == nil && members.GetVersion() > m.membership().Version
	switch {
	case leader.Shape.LogId == m.commitLog.ID() && messages.LaterEpoch(lastTerm, leader.Term):
		m.reportProblem("the leader at " + address + " is of an earlier epoch than this member's log")
	case m.node != nil && leader.Shape.LogId != m.commitLog.ID():
		m.reportProblem("the leader at " + address + " has another log than this member; check dLegerPeers")
	case m.node != nil && messages.LaterEpoch(leader.Term, state.Term):
		m.rejoin(new(local.Reopen), "the group was recovered without it")
	case m.node != nil && removed:
		m.rejoin(new(local.Reopen), "it was removed from the group")
	case roster.Named(members, m.settings.Member) == nil:
		m.reportProblem(fmt.Sprintf("the voting group has no member %s; to make it one, run: troupe cluster add %s %s-%s",
			m.settings.Member, m.settings.Name, m.settings.Member, m.settings.ReplicaAddress))
	case m.node == nil:
		if linedUp := m.lineUp(leader.Shape); linedUp {
			m.saveState(commitlog.ReplicaState{Role: commitlog.Voter, MemberID: m.commitLog.NewMemberID(), Term: leader.Term})
			m.reopen(new(local.Reopen), "it is joining its voting group")
		}
	case roster.WithID(members, m.id).GetAddress() != m.settings.ReplicaAddress:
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
func (m *member) foundGroup(greetings []greetingFrom, down int) {
	membership := new(messages.Membership)
	var missing []string
	for _, peer := range m.settings.Peers {
		if !slices.ContainsFunc(greetings, func(g greetingFrom) bool { return g.address == peer.Address && g.Name == peer.Name }) {
			missing = append(missing, peer.Name+"-"+peer.Address)
		}
		if refusal := roster.Add(membership, peer.Name, peer.Address); refusal != nil {
			m.reportProblem(refusal.Text)
			return
		}
	}
	if len(missing) > 0 {
		if m.ctx.Since(m.leaderSeen) > leaderlessTime {
			m.reportProblem("a new voting group needs all of its members running, with one brokerName; waiting for " + strings.Join(missing, ", "))
			m.awaitsMembers = len(missing) == down // and none answers under a wrong name, or refuses the link
			m.askNameServersOfGroup()
		}
		return
	}
	founder, term, conflict := roster.Founder(withoutAddresses(greetings))
	if conflict != "" {
		m.reportProblem(conflict)
		return
	}
	if founder != m.settings.Member {
		return
	}
	self := roster.Named(membership, m.settings.Member)
	self.Id, self.Voter, membership.Forming = m.id, true, len(membership.Members) > 1
	m.Log.Info("founding the voting group", "member", self.Name)
	m.saveState(commitlog.ReplicaState{Role: commitlog.Joiner, MemberID: m.id, Term: term})
	m.ctx.FailOn(m.replicationLog.FoundGroup(membership))
	m.reopen(new(local.Reopen), "it is founding its voting group")
}

// askNameServersOfGroup finds out, once in a while, whether a name server would list this member, and
// whether the group is new. To a member with a new disk, one that it cannot reach looks just the same.
func (m *member) askNameServersOfGroup() {
	if m.ctx.Since(m.nameServersAskedAt) < helloTimeout {
		return
	}
	m.nameServersAskedAt = m.ctx.Now()
	m.askAll(m.NameServers(), &messages.GetHistory{BrokerName: m.settings.Name}, helloTimeout, func(answers []proto.Message) {
		answered, running := false, false
		for _, answer := range answers {
			history, refusal := actorkit.As[*messages.History](answer)
			answered = answered || refusal == nil || refusal.Code == messages.Error_NOT_SUPPORTED // as one of release 1 answers
			running = running || len(history.GetRunning()) > 0
		}
		m.nameServerSeesNone = answered && !running
	})
}
