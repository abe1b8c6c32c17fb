package demo

import (
	"errors"
	"slices"
	"time"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

var failover = Demo{
	Name:        "failover",
	Summary:     "Kill and partition the members of a voting group",
	description: "A voting group of three under load, with its disks and its network in memory.",
	start: func(r *run) ([]step, error) {
		if err := r.StartGroup(3); err != nil {
			return nil, err
		}
		return []step{r.killLeader, r.partition, r.blackOut}, r.AwaitInSync()
	},
}

var errNoLeader = errors.New("the group has no leader")

// deposeLeader does a fault to the leader, whose name goes in the description, and waits for another.
func (r *run) deposeLeader(description string, fault func(*sim.Node)) (old *sim.Node, _ error) {
	old = r.Leader()
	if old == nil {
		return nil, errNoLeader
	}
	r.screen.fault(description, old.Name)
	began := time.Now()
	fault(old)
	return old, r.awaitNewLeader(old, began)
}

func (r *run) killLeader() error {
	old, err := r.deposeLeader("Kill %s, the leader, as kill -9 does", (*sim.Node).Kill)
	if err != nil {
		return err
	}
	r.linger()
	r.screen.action("%s is started again", old.Name)
	if err := old.Start(); err != nil {
		return err
	}
	return r.awaitCatchUp(old)
}

func (r *run) partition() error {
	old, err := r.deposeLeader("Cut %s, the leader, off from the other two; clients still reach it", r.Isolate)
	if err != nil {
		return err
	}
	r.screen.action("the network is mended")
	r.Network.Heal()
	return r.awaitCatchUp(old)
}

func (r *run) blackOut() error {
	r.screen.fault("Cut the power of all three at once")
	for _, n := range r.Nodes() {
		n.LosePower()
	}
	r.linger()
	r.screen.action("the power is back")
	began := time.Now()
	if err := r.StartAll(); err != nil {
		return err
	}
	return r.awaitNewLeader(nil, began)
}

// awaitNewLeader waits for a leader other than the old one, and for sends to flow.
func (r *run) awaitNewLeader(old *sim.Node, since time.Time) error {
	found := -1
	if err := await("an election", func() bool {
		found = slices.IndexFunc(r.Nodes(), func(n *sim.Node) bool {
			return n != old && replicas(n).GetSelf().GetRole() == messages.Replica_LEADER
		})
		return found >= 0
	}); err != nil {
		return err
	}
	return r.awaitRecovery(since, "%s is elected", r.Nodes()[found].Name)
}

// awaitCatchUp waits until a member has applied what the leader has now.
func (r *run) awaitCatchUp(n *sim.Node) error {
	began, leader := time.Now(), r.Leader()
	if leader == nil {
		return errNoLeader
	}
	goal := replicas(leader).GetLogApplied()
	if err := await(n.Name+" to catch up", func() bool { return replicas(n).GetLogApplied() >= goal }); err != nil {
		return err
	}
	r.screen.healed("%s follows %s, and has caught up within %s", n.Name, leader.Name, took(began))
	return nil
}

// replicas is nil for a broker that is down, or opening its store.
func replicas(n *sim.Node) *messages.Replicas {
	state, _ := sim.Ask[*messages.Replicas](n, &messages.GetReplicas{})
	return state
}
