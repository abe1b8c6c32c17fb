//go:build delivery && failover

package delivery

import (
	"github.com/troupemq/troupe/cmd/internal/process"
)

// openBalancedGroup is openVotingGroup for a group that advertises the address of HAProxy.
func (s *scenario) openBalancedGroup() []*process.Server {
	s.Helper()
	balancer, err := process.NewServer(s.TempDir())
	s.ok(err)
	members, _ := s.openVotingGroup("groupAddress=" + balancer.Broker)
	s.ok(balancer.AddHAProxy(members))
	s.killAfter(balancer)
	s.ok(balancer.Start())
	return members
}
