//go:build delivery

package delivery

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

// openVotingGroup starts three members, creates the topic of orders, and returns them with their leader.
func (s *scenario) openVotingGroup(settings ...string) (members []*process.Server, leader *process.Server) {
	s.Helper()
	members = []*process.Server{s.newBroker(settings...), s.newBroker(settings...), s.newBroker(settings...)}
	var peers []string
	for i, member := range members {
		peers = append(peers, fmt.Sprintf("n%d-%s", i, member.Replica))
	}
	for i, member := range members {
		member.Set("enableDLegerCommitLog=true", "dLegerGroup=broker-a", "dLegerPeers="+strings.Join(peers, ";"), fmt.Sprintf("dLegerSelfId=n%d", i))
		s.ok(member.Start())
	}
	leader = s.awaitHead(members)
	s.troupe("topic", "create", orders, "--queues", strconv.Itoa(queues))
	return members, leader
}

// awaitHead waits until all the brokers of a group are in step, and returns their master or leader.
func (s *scenario) awaitHead(brokers []*process.Server) *process.Server {
	s.Helper()
	group := testkit.NewBrokers(s.T, s.nameServer)
	return group.AwaitStable(brokers...)
}

func TestNothingIsSkippedWhenALeaderIsKilled(t *testing.T) {
	s := newScenario(t)
	_, leader := s.openVotingGroup()
	s.startService("running", orders)
	stopped := s.startService("stopped", orders)
	s.send(round, message{})
	stopped.awaitCommits()
	stopped.stop()
	s.underLoad(leader.Kill)
	s.send(round, message{})
	stopped.start()
	s.finish()
}
