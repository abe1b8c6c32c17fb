package actors_test

import (
	"bytes"
	goruntime "runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// backlog is more than a queue reads inside its actor.
const backlog = 600

// costlyFilter has 14 KB, and wants only the amount 7.
var costlyFilter = strings.Repeat("amount='x' OR ", 1000) + "amount='7'"

// sendBlanks stores, in one batch, messages that have no properties.
func (r *testNode) sendBlanks(to string, count, bodyBytes int) {
	r.Helper()
	send := &messages.Send{Batches: []uint32{uint32(count)}}
	for range count {
		send.Records = messages.AppendRecord(send.Records, &messages.Fields{Topic: to, Body: make([]byte, bodyBytes)})
	}
	r.begin(send).stored()
}

// flooder is one client, with many requests under way.
type flooder struct {
	*call
	pid *actor.PID
}

func (r *testNode) newFlooder() flooder {
	c := &call{r, make(chan proto.Message, 1000)}
	pid, _ := r.system.ProcessRegistry.Add(c, "flooder"+r.system.ProcessRegistry.NextId())
	return flooder{c, pid}
}

func (f flooder) ask(request proto.Message, times int) {
	for range times {
		f.r.system.Root.RequestWithCustomSender(f.r.broker.PID, request, f.pid)
	}
	synctest.Wait()
}

func (f flooder) leave() { f.r.system.ProcessRegistry.Remove(f.pid) }

// slowLog makes each read of the log take a time, and counts them.
func (r *testNode) slowLog(each time.Duration) *atomic.Int64 {
	time.Sleep(2 * time.Second) // for the key index to have read the log
	reads := new(atomic.Int64)
	r.onLog(memfs.Read, func() error {
		reads.Add(1)
		time.Sleep(each)
		return nil
	})
	return reads
}

func costlyPull(offset int64, hold time.Duration) *messages.Pull {
	pull := newPull(offset, hold)
	pull.Subscription, pull.MaxMessages = sqlOn(topic, costlyFilter), 1 // which reads each message by itself
	return pull
}

func TestAPullsFilteringIsBoundedByItsCostAndLosesNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendBlanks(topic, 450, 1)
		r.sendAmounts(topic, "7")
		first := result[*messages.Pulled](r.begin(costlyPull(0, 0)))
		require.Equal(r, messages.Pulled_NO_MATCHED_MESSAGE, first.Status)
		require.InDelta(r, 280, first.NextOffset, 80)
		require.Equal(r, []string{"7"}, r.bodies(result[*messages.Pulled](r.begin(costlyPull(first.NextOffset, 0)))))
	})
}

func TestTheReadsOfAClientThatHasGoneStop(t *testing.T) {
	pop := &messages.Pop{Group: group, Topic: topic, MaxMessages: 1, InvisibleMs: 60_000, HoldMs: 20_000, FromFirst: true, Subscription: sqlOn(topic, costlyFilter)}
	for name, c := range map[string]struct {
		request   proto.Message
		mostReads int64
	}{"pulls": {costlyPull(0, 0), 20}, "pops": {pop, 650}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				r.sendBlanks(topic, 3000, 1)
				reads := r.slowLog(10 * time.Microsecond)
				client := r.newFlooder()
				client.ask(c.request, map[string]int{"pulls": 100, "pops": 1}[name])
				time.Sleep(time.Millisecond)
				require.Positive(r, reads.Swap(0))
				client.leave()
				time.Sleep(time.Second)
				require.Less(r, reads.Load(), c.mostReads)
			})
		})
	}
}

func TestAFloodOfReadsLetsAnotherClientsGoNext(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendBlanks(topic, backlog, 1)
		r.slowLog(10 * time.Millisecond)
		pull := newPull(0, 0)
		pull.MaxMessages = 1
		flood := r.newFlooder()
		flood.ask(pull, 640)
		result[*messages.Pulled](r.begin(pull))
		require.Less(r, len(flood.answers), 200)
		time.Sleep(time.Second)
	})
}

func TestAPullThatGetsNoTurnIsRefusedAsBusy(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendBlanks(topic, backlog, 1)
		r.slowLog(6 * time.Second)
		pull := newPull(0, 0)
		pull.MaxMessages = 1
		r.newFlooder().ask(pull, 64)
		require.Contains(r, r.begin(pull).waitFor(time.Minute).(*messages.Error).GetText(), "busy with other reads")
	})
}

func TestHeldPullsWithCostlyFiltersHoldUpNoOtherOnTheirQueue(t *testing.T) {
	run(t, func(r *testNode) {
		flood := r.newFlooder()
		flood.ask(costlyPull(0, time.Minute), 100)
		quiet := r.begin(newPull(0, time.Minute))
		r.slowLog(time.Millisecond)
		began := time.Now()
		r.sendAmounts(topic, "1")
		require.Equal(r, []string{"1"}, r.bodies(result[*messages.Pulled](quiet)))
		require.Less(r, time.Since(began), 10*time.Millisecond)

		time.Sleep(time.Second)
		require.False(r, flood.answered())
		r.sendAmounts(topic, "7")
		for range 100 {
			require.Equal(r, []string{"7"}, r.bodies(result[*messages.Pulled](flood.call)))
		}
	})
}

func TestABacklogIsPacedOnlyWhileOthersWaitAndItsReaderKeepsUp(t *testing.T) {
	run(t, func(r *testNode) {
		const count, bodyBytes = 3 * backlog, 1000
		// rests reads the topic some times over, and reports whether the broker has let time pass.
		rests := func(times int) bool {
			reader, began := r.newFlooder(), time.Now()
			for range times {
				for offset := int64(0); offset < count; offset = result[*messages.Pulled](reader.call).NextOffset {
					reader.ask(newPull(offset, 0), 1)
				}
			}
			return time.Since(began) > 0
		}
		r.putTopic("quiet", 1)
		wakeAConsumer := func(offset int64) {
			pull := newPull(offset, time.Minute)
			pull.Topic = "quiet"
			held := r.begin(pull)
			require.False(r, held.answered())
			r.sendBlanks("quiet", 1, 1)
			result[*messages.Pulled](held)
		}
		r.sendBlanks(topic, count, bodyBytes)
		wakeAConsumer(0)
		require.False(r, rests(2), "a reader may go twice as fast as its queue is sent to")

		time.Sleep(3 * time.Second)
		require.False(r, rests(3), "nobody else waits")
		wakeAConsumer(1)
		require.True(r, rests(1+goruntime.GOMAXPROCS(0)/4))
	})
}

func TestOneClientsLookUpsLeaveRoomForAnothersAndEndWithIt(t *testing.T) {
	run(t, func(r *testNode) {
		keyed := &messages.Fields{Topic: topic, Body: []byte("x"), Properties: messages.Properties(nil).Append(messages.PropertyKeys, "k")}
		r.begin(&messages.Send{Records: bytes.Repeat(messages.AppendRecord(nil, keyed), 200), Batches: []uint32{200}}).stored()
		reads := r.slowLog(50 * time.Millisecond)
		flood := r.newFlooder()
		flood.ask(&messages.FindMessages{Topic: topic, Key: "k", MaxMessages: 200}, 800)
		require.Contains(r, flood.refused(messages.Error_UNAVAILABLE), "of this connection")
		result[*messages.Found](r.begin(&messages.FindMessages{Topic: topic, Key: "k", MaxMessages: 1}))

		flood.leave()
		time.Sleep(300 * time.Millisecond)
		reads.Store(0)
		time.Sleep(time.Second)
		require.Zero(r, reads.Load())
	})
}
