package turns

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
)

func TestTurnsSpreadTheQueuesButNeverMoveOneWithMessagesInHand(t *testing.T) {
	ts, now := New(false), time.Unix(1000, 0)
	first, second := Contender{actorkit.Session{ID: "1"}, "twin", "list"}, Contender{actorkit.Session{ID: "2"}, "twin", "list"}
	served := func(who Contender, offset, committed int64) (queues []int32) {
		for queue := range int32(4) {
			if ts.Pull(Claim{Who: who, Queue: queue, Offset: offset, Committed: committed, Now: now}) == Serve {
				queues = append(queues, queue)
			}
		}
		return queues
	}
	require.Len(t, served(first, 0, 0), 4)
	require.Empty(t, served(second, 0, 0))
	require.Empty(t, served(first, 5, 0), "it is to finish what it has")
	now = now.Add(drainTime)
	require.Empty(t, served(second, 0, 0))
	require.Len(t, served(first, 5, 0), 4, "it is stuck on a message, and keeps its queues")
	require.Equal(t, []int32{2, 3}, served(first, 5, 5))
	require.Empty(t, served(second, 0, 5), "it is sent to the committed offset first")
	require.Equal(t, []int32{0, 1}, served(second, 5, 5))
	require.Equal(t, []int32{2, 3}, served(first, 5, 5))
}

func TestATurnThatIsNotTakenUpSoonGoesBack(t *testing.T) {
	ts, now := New(false), time.Now()
	busy, gone := Contender{actorkit.Session{ID: "1"}, "busy", "one list"}, Contender{actorkit.Session{ID: "2"}, "gone", "another"}
	pull := func(who Contender, queue int32) Verdict { return ts.Pull(Claim{Who: who, Queue: queue, Now: now}) }
	require.Equal(t, Serve, pull(busy, 0))
	require.Equal(t, Serve, pull(busy, 1))

	// The queue is handed to a member that a rebalance has just taken it from.
	require.Equal(t, StandBy, pull(gone, 0))
	require.Equal(t, StandBy, pull(busy, 0))
	now = now.Add(waiterSilence - time.Millisecond)
	require.Equal(t, StandBy, pull(busy, 0))
	now = now.Add(time.Millisecond)
	require.Equal(t, Serve, pull(busy, 0))
}
