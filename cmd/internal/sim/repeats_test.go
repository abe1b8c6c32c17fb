package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

func TestAGroupStoresARepeatedSendOnceThroughFaultsOfItsLeader(t *testing.T) {
	for seed := range (*seeds + 2) / 3 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, seed, func(s *scenario) {
				s.ok(s.StartGroup(3))
				s.ok(s.AwaitInSync())
				s.Network.Degrade(0, 10*time.Millisecond) // so that a fault finds entries on their way
				s.startLoad(sim.Mix{Pause: 40 * time.Millisecond, Repeated: true})
				for _, fault := range []func(*sim.Node){
					(*sim.Node).Kill,
					func(leader *sim.Node) { s.Isolate(leader) },
					func(leader *sim.Node) { _, _ = sim.Ask[*messages.Done](leader, &messages.TransferLeader{}) },
					func(*sim.Node) {
						for _, n := range s.Nodes() {
							n.LosePower()
						}
					},
				} {
					s.requireSendsFlow()
					fault(s.Leader())
					time.Sleep(3 * time.Second)
					s.Network.Heal()
					s.ok(s.StartAll())
				}
				s.requireSendsFlow()
				s.requireCleanAudit(audit.Allowance{})
			})
		})
	}
}
