package node

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// interruptLoad calls interrupt once a load has had some acknowledgements, and returns all that it got.
func interruptLoad(t *testing.T, server *process.Server, queues []rmqclient.Queue, afterAcks int64, interrupt func()) []rmqclient.Ack {
	t.Helper()
	load := rmqclient.Load{
		Broker: server.Broker, Queues: queues, Connections: 3, InFlight: 32,
		Duration: 2 * LoadTimeout, Progress: new(atomic.Int64),
	}
	var result rmqclient.Result
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = load.Send(t.Context())
		ended <- err
	}()
	require.Eventually(t, func() bool { return load.Progress.Load() >= afterAcks }, LoadTimeout, time.Millisecond)
	interrupt()
	require.Error(t, <-ended, "the load should have been cut short")
	return result.Acks
}

func TestAcknowledgedMessagesSurviveKill9(t *testing.T) {
	Parallel(t)
	for _, flush := range []string{"ASYNC_FLUSH", "SYNC_FLUSH"} {
		t.Run(flush, func(t *testing.T) {
			t.Parallel()
			server := StartTroupe(t, SmallSegments, "flushDiskType="+flush)
			queues := rmqclient.Queues(NewTopic(t, server, 8), 8)
			random := rand.New(rand.NewPCG(1, 2))
			var acks []rmqclient.Ack
			for round := range 5 {
				acks = append(acks, interruptLoad(t, server, queues, 500+random.Int64N(4000), server.Kill)...)
				require.NoError(t, server.Start())
				require.NoError(t, rmqclient.Audit{Queues: queues}.Check(Dial(t, server.Broker), acks), "round %d", round)
			}
			assert.Greater(t, len(Segments(t, server)), 1, "the load should have crossed a segment's end")
		})
	}
}

func TestSIGTERMUnderLoadExitsCleanlyAndLosesNothing(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t, SmallSegments)
	queues := rmqclient.Queues(NewTopic(t, server, 8), 8)
	acks := interruptLoad(t, server, queues, 5000, func() { require.NoError(t, server.Stop()) })
	require.NoError(t, server.Start())
	require.NoError(t, rmqclient.Audit{Queues: queues}.Check(Dial(t, server.Broker), acks))
}

func TestOffsetCommittedShortlyBeforeKill9Survives(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	queue, broker := NewQueue(t, server), Dial(t, server.Broker)
	group := NewGroup(t, broker).Name
	Put(t, broker, queue, "a", "b", "c")
	require.NoError(t, broker.CommitOffset(group, queue, 2))
	time.Sleep(1500 * time.Millisecond) // this much time is itself the promise
	server.Kill()
	require.NoError(t, server.Start())
	assert.EqualValues(t, 2, Must(Dial(t, server.Broker).GroupOffset(group, queue))(t))
}
