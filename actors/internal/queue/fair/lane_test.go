package fair_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/queue/fair"
	"github.com/troupemq/troupe/actors/runtime"
)

// rig is a lane whose turns last until the test ends them.
type rig struct {
	lane    *fair.Lane
	mu      sync.Mutex
	started []string
	running []*fair.Turn
}

func run(t *testing.T, limits fair.Limits, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, &rig{lane: fair.NewLane(runtime.Real().Clock, limits)}) })
}

func (r *rig) ask(client, stream string, count int) {
	for range count {
		turn := r.lane.NewTurn(fair.Party{Client: client, Stream: stream})
		turn.Await(func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.started, r.running = append(r.started, client+stream), append(r.running, turn)
		})
	}
}

func (r *rig) endOldest(cost time.Duration) {
	r.mu.Lock()
	turn := r.running[0]
	r.running = r.running[1:]
	r.mu.Unlock()
	turn.End(cost)
}

func (r *rig) countAfter(wait time.Duration) int {
	time.Sleep(wait)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.started)
}

func TestClientsTakeTurnsAndSoDoTheStreamsOfEach(t *testing.T) {
	run(t, fair.Limits{Processors: 1}, func(t *testing.T, r *rig) {
		r.ask("a", "1", 4)
		r.ask("a", "2", 1)
		r.ask("b", "1", 2)
		for range 7 {
			require.Len(t, r.running, 1)
			r.endOldest(0)
		}
		require.Equal(t, []string{"a1", "a1", "b1", "a2", "b1", "a1", "a1"}, r.started)
	})
}

func TestWorkThatHasBegunGoesAheadOfItsPartysOther(t *testing.T) {
	run(t, fair.Limits{Processors: 1}, func(t *testing.T, r *rig) {
		r.ask("a", "1", 3)
		turn, started := r.lane.NewTurn(fair.Party{Client: "a", Stream: "1"}), false
		turn.Continues = true
		turn.Await(func() { started = true })
		r.endOldest(0)
		require.True(t, started)
	})
}

func TestATurnIsExtendedUntilAnotherPartyWaits(t *testing.T) {
	for _, other := range []fair.Party{{Client: "a", Stream: "2"}, {Client: "b", Stream: "1"}} {
		run(t, fair.Limits{Processors: 1}, func(t *testing.T, r *rig) {
			r.ask("a", "1", 2)
			require.True(t, r.running[0].Extend())
			r.ask(other.Client, other.Stream, 1)
			require.False(t, r.running[0].Extend())
		})
	}
}

func TestTurnsThatWaitForTheDiskLeaveTheirProcessorToOthers(t *testing.T) {
	run(t, fair.Limits{Processors: 2}, func(t *testing.T, r *rig) {
		r.ask("a", "1", 100)
		require.Equal(t, 2, r.countAfter(time.Millisecond))
		require.Equal(t, 4, r.countAfter(time.Millisecond))
		require.Equal(t, fair.MaxTurns, r.countAfter(time.Second))
	})
}

func TestATurnThatComputesKeepsItsProcessorHoweverLongItTakes(t *testing.T) {
	run(t, fair.Limits{Processors: 1}, func(t *testing.T, r *rig) {
		r.ask("a", "1", 2)
		r.running[0].SetComputing(true)
		require.Equal(t, 1, r.countAfter(time.Second))
		r.endOldest(0)
		require.Equal(t, 2, r.countAfter(0))
	})
}

func TestAPacedLaneRestsInProportionToTheCost(t *testing.T) {
	run(t, fair.Limits{Processors: 1, Pace: time.Second / 4}, func(t *testing.T, r *rig) {
		r.ask("a", "1", 2)
		r.endOldest(10 * time.Millisecond)
		require.Equal(t, 1, r.countAfter(38*time.Millisecond))
		require.Equal(t, 2, r.countAfter(2*time.Millisecond))
	})
}
