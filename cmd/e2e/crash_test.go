package e2e

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// interruptLoad calls interrupt once a load has had some acknowledgements, and returns all that it got.
func interruptLoad(t *testing.T, server *process.Server, queues []lean.Queue, afterAcks int64, interrupt func()) []lean.Ack {
	t.Helper()
	load := lean.Load{
		Broker: server.Broker, Queues: queues, Connections: 3, InFlight: 32,
		Duration: 2 * loadPatience, Progress: new(atomic.Int64),
	}
	var result lean.Result
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = load.Send(t.Context())
		ended <- err
	}()
	require.Eventually(t, func() bool { return load.Progress.Load() >= afterAcks }, loadPatience, time.Millisecond)
	interrupt()
	require.Error(t, <-ended, "the load should have been cut short")
	return result.Acks
}

func TestAcknowledgedMessagesSurviveKill9(t *testing.T) {
	parallel(t)
	for _, flush := range []string{"ASYNC_FLUSH", "SYNC_FLUSH"} {
		t.Run(flush, func(t *testing.T) {
			t.Parallel()
			server := startTroupe(t, smallSegments, "flushDiskType="+flush)
			queues := lean.Queues(newTopic(t, server, 8), 8)
			random := rand.New(rand.NewPCG(1, 2))
			var acks []lean.Ack
			for round := range 5 {
				acks = append(acks, interruptLoad(t, server, queues, 500+random.Int64N(4000), server.Kill)...)
				require.NoError(t, server.Start())
				require.NoError(t, lean.Audit{Queues: queues}.Check(dial(t, server.Broker), acks), "round %d", round)
			}
			assert.Greater(t, len(segments(t, server)), 1, "the load should have crossed a segment's end")
		})
	}
}

func TestSIGTERMUnderLoadExitsCleanlyAndLosesNothing(t *testing.T) {
	parallel(t)
	server := startTroupe(t, smallSegments)
	queues := lean.Queues(newTopic(t, server, 8), 8)
	acks := interruptLoad(t, server, queues, 5000, func() { require.NoError(t, server.Stop()) })
	require.NoError(t, server.Start())
	require.NoError(t, lean.Audit{Queues: queues}.Check(dial(t, server.Broker), acks))
}

func TestOffsetCommittedShortlyBeforeKill9Survives(t *testing.T) {
	parallel(t)
	server := startTroupe(t)
	queue, broker := newQueue(t, server), dial(t, server.Broker)
	group := newGroup(t, broker).Name
	put(t, broker, queue, "a", "b", "c")
	require.NoError(t, broker.CommitOffset(group, queue, 2))
	time.Sleep(1500 * time.Millisecond) // this much time is itself the promise
	server.Kill()
	require.NoError(t, server.Start())
	assert.EqualValues(t, 2, must(dial(t, server.Broker).GroupOffset(group, queue))(t))
}
