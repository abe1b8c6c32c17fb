package actors_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

// sendMany stores messages of one byte with no message group.
func (r *testNode) sendMany(count int) {
	record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("-")})
	for ; count > 0; count -= 10_000 {
		batch := min(count, 10_000)
		r.begin(&messages.Send{Records: bytes.Repeat(record, batch), Batches: []uint32{uint32(batch)}}).stored()
	}
}

func TestAPopsAnswerIsLimitedInBytesAndTime(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic(topic, 4)
		for queue := range int32(4) {
			record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, QueueID: queue, Body: make([]byte, 3<<20)})
			r.begin(&messages.Send{Records: record, Batches: []uint32{1}}).stored()
		}
		for got := 0; got < 4; {
			batch := r.begin(popOf(32, "*")).received()
			require.Contains(r, []int{1, 2}, len(batch))
			r.acknowledges(batch...)
			got += len(batch)
		}
		waiting := r.begin(heldPop(time.Hour))
		time.Sleep(59 * time.Second)
		require.False(r, waiting.answered())
		require.Empty(r, waiting.received())
	})
}

// Only a few such pops are read at a time, to bound their memory.
func TestManyPopsOfLargeMessagesAreAllServedWithNoPause(t *testing.T) {
	run(t, func(r *testNode) {
		const count = 12
		r.putTopic(topic, 1)
		record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: make([]byte, 2<<20)})
		for range count {
			r.begin(&messages.Send{Records: record, Batches: []uint32{1}}).stored()
		}
		began := time.Now()
		var pops []*call
		for range count {
			pops = append(pops, r.begin(popOf(1, "*")))
		}
		for _, pop := range pops {
			require.Len(r, pop.received(), 1)
		}
		require.Less(r, time.Since(began), 100*time.Millisecond, "of simulated time")
	})
}

func TestPopsAreTakenUpToTheirLargestCounts(t *testing.T) {
	run(t, func(r *testNode) {
		r.popGetsNothing()
		for range 10_000 {
			r.begin(heldPop(time.Second))
		}
		require.Contains(r, r.begin(heldPop(time.Second)).refused(messages.Error_UNAVAILABLE), "10000")
		time.Sleep(2 * time.Second)
		r.popGetsNothing()
	})
	if *fullSize {
		fillWithPops(t)
	}
}

func TestAFIFOQueueLooksAheadUpToItsLimit(t *testing.T) {
	run(t, func(r *testNode) {
		r.configureGroup(func(g *messages.Group) { g.Ordered = true })
		r.sendMany(catalog.MaxHeldBack)
		r.sendInGroups("a1", "-last", "b1")
		r.acknowledges(r.popGets(1, "*", "-")...)
		r.sendMany(1)
		first := r.popGets(1, "*", "-")
		r.popGets(1, "*", "a1")
		r.popGets(1, "*", "b1")
		r.sendInGroups("c1")
		r.popGetsNothing()
		r.acknowledges(first...)
		r.popGets(1, "*", "-")
		r.popGets(1, "*", "c1")
	}, func(r *testNode) { r.settings.KeyIndex = false })
}

func fillWithPops(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendMany(catalog.MaxClaims + 1)
		popAll := func(name string) (count int) {
			for more := true; more; {
				pop := popOf(messages.MaxPopMessages, "*")
				pop.Group = name
				got := len(r.begin(pop).received())
				count, more = count+got, got > 0
			}
			return count
		}
		for i := range catalog.MaxBrokerClaims / catalog.MaxClaims {
			require.Equal(r, catalog.MaxClaims, popAll(fmt.Sprint("full", i)))
		}
		require.Equal(r, catalog.AssuredClaims, popAll("late"))

		r.putTopic("quiet", 1)
		for i := range 100_000 {
			r.begin(&messages.Peek{Group: fmt.Sprint("idle", i%20), Topic: "quiet", HoldMs: 1000})
		}
		time.Sleep(time.Millisecond)
		r.begin(popOf(1, "*")).refused(messages.Error_UNAVAILABLE)
		time.Sleep(2 * time.Second)

		var last *call
		for i := range 4097 {
			last = r.begin(&messages.Peek{Group: group, Topic: "quiet", Subscription: &messages.Subscription{Expression: fmt.Sprint(i)}})
			last.answered()
		}
		require.Contains(r, last.refused(messages.Error_UNAVAILABLE), "4096")
	}, withMemory(8<<30), func(r *testNode) { r.settings.KeyIndex = false })
}
