package demo

import (
	"errors"
	"slices"
	"time"

	"github.com/troupemq/troupe/cmd/internal/stage"
	"github.com/troupemq/troupe/messages"
)

var failover = Demo{
	Name:    "failover",
	Summary: "Kill and partition the members of a voting group",
	setting: "A voting group of three under load, with its disks and its network in memory.",
	start: func(s *show) ([]act, error) {
		if err := s.StartGroup(3); err != nil {
			return nil, err
		}
		return []act{s.killLeader, s.partition, s.blackOut}, s.Settle()
	},
}

var errNoLeader = errors.New("the group has no leader")

func (s *show) killLeader() error {
	old := s.Leader()
	if old == nil {
		return errNoLeader
	}
	s.screen.fault("Kill %s, the leader, as kill -9 does", old.Name)
	began := time.Now()
	old.Kill()
	if err := s.succeeded(old, began); err != nil {
		return err
	}
	s.hold()
	s.screen.mend("%s is started again", old.Name)
	if err := old.Start(); err != nil {
		return err
	}
	return s.rejoins(old)
}

func (s *show) partition() error {
	old := s.Leader()
	if old == nil {
		return errNoLeader
	}
	s.screen.fault("Cut %s, the leader, off from the other two; clients still reach it", old.Name)
	began := time.Now()
	s.Isolate(old)
	if err := s.succeeded(old, began); err != nil {
		return err
	}
	s.screen.mend("the network is mended")
	s.Network.Heal()
	return s.rejoins(old)
}

func (s *show) blackOut() error {
	s.screen.fault("Cut the power of all three at once")
	for _, n := range s.Nodes() {
		n.LosePower()
	}
	s.hold()
	s.screen.mend("the power is back")
	began := time.Now()
	if err := s.StartAll(); err != nil {
		return err
	}
	return s.succeeded(nil, began)
}

// succeeded waits for a leader other than the old one, and for sends to flow.
func (s *show) succeeded(old *stage.Node, since time.Time) error {
	found := -1
	if err := await("an election", func() bool {
		found = slices.IndexFunc(s.Nodes(), func(n *stage.Node) bool {
			return n != old && replicas(n).GetSelf().GetRole() == messages.Replica_LEADER
		})
		return found >= 0
	}); err != nil {
		return err
	}
	return s.recovers(since, "%s is elected", s.Nodes()[found].Name)
}

// rejoins waits until a member has applied what the leader has now.
func (s *show) rejoins(n *stage.Node) error {
	began, leader := time.Now(), s.Leader()
	if leader == nil {
		return errNoLeader
	}
	goal := replicas(leader).GetLogApplied()
	if err := await(n.Name+" to catch up", func() bool { return replicas(n).GetLogApplied() >= goal }); err != nil {
		return err
	}
	s.screen.healed("%s follows %s, and has caught up within %s", n.Name, leader.Name, took(began))
	return nil
}

// replicas is nil for a broker that is down, or opening its store.
func replicas(n *stage.Node) *messages.Replicas {
	state, _ := stage.Ask[*messages.Replicas](n, &messages.GetReplicas{})
	return state
}
