package ledger

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// withGroupTopic returns the first entry of a ledger that has one topic.
func withGroupTopic(t *testing.T, name string) (*Ledger, *Entry, *Topic) {
	l := New()
	entry := l.NewEntry(1, 0, nil, 0)
	require.NoError(t, entry.AddChange(&messages.Change{Topics: []*messages.Topic{{Name: name, Generation: 1, StoredQueues: 1}}}))
	return l, entry, l.Topic(name)
}

func TestRetriesAreCountedPastThoseThatAreListed(t *testing.T) {
	l, entry, topic := withGroupTopic(t, messages.RetryTopic("billing"))
	record := messages.AppendRecord(nil, &messages.Fields{Topic: topic.Config.Name, Body: []byte("a")})
	random := rand.New(rand.NewPCG(1, 2))
	var waiting []Timer
	nowMS := int64(1)
	for step := range 12_000 {
		filling := step < 4000 || step > 8000 && step < 9000
		if len(waiting) == 0 || random.IntN(4) > 0 == filling {
			timer := Timer{DueMS: nowMS + random.Int64N(500), Handle: entry.End(), LogOffset: entry.End()}
			entry.AddTimer(topic, 0, record, nil, timer.DueMS)
			at, _ := slices.BinarySearchFunc(waiting, timer, Timer.Compare)
			waiting = slices.Insert(waiting, at, timer)
		} else {
			entry.Deliver(topic, &local.PendingMessage{Handle: waiting[0].Handle, DueMs: waiting[0].DueMS, Record: record}, entry.End())
			nowMS, waiting = waiting[0].DueMS, waiting[1:]
		}
		counted := l
		if step%500 == 0 {
			counted = Restore(l.Checkpoint())
		}
		got := counted.WaitingRetries(1)
		require.EqualValues(t, len(waiting), got.Count, "step %d", step)
		require.True(t, slices.Equal(waiting[max(0, len(waiting)-MaxListedRetries):], got.Last), "step %d", step)
		if step == 3999 {
			require.Greater(t, len(waiting), MaxListedRetries)
		}
	}
}

func TestAnOffsetSetHasWhatWasAdded(t *testing.T) {
	const size = 200
	var set offsetSet
	added := map[int64]bool{}
	for _, number := range rand.New(rand.NewPCG(1, 2)).Perm(size) {
		set, added[int64(number)] = offsetSetOf(set.with(int64(number), 0).numbers()), true
		queue := &messages.Failures_DeadQueue{Waiting: set.gaps(10)}
		for offset := range int64(size + 1) {
			if set.has(offset) != added[offset] || queue.Waits(offset) != (offset >= 10 && !added[offset]) {
				t.Fatalf("offset %d is wrong in %v", offset, set)
			}
		}
	}
	require.Len(t, set, 1)
}

func TestOnlyRecentDeadLettersAreKnownToBeOfOneMessage(t *testing.T) {
	l, _, topic := withGroupTopic(t, messages.DeadLetterTopic("billing"))
	id, offset := messages.QueueID{Generation: 1}, int64(0)
	die := func(number int) {
		fields := messages.Fields{Topic: topic.Config.Name, Properties: messages.Properties(nil).Append(messages.PropertyUniqueID, strconv.Itoa(number))}
		l.NoteDeadLetter(1, messages.Record(messages.AppendRecord(nil, &fields)).AppendStored(nil, 0, offset, 0, nil), offset)
		offset++
	}
	for number := range MaxRecentDeadLetters + 1 {
		die(number)
	}
	l = Restore(l.Checkpoint())
	die(1)
	die(0)
	require.False(t, l.DeadLetterWaits(id, 1))
	require.True(t, l.DeadLetterWaits(id, 0))
	require.Len(t, l.Checkpoint().DeadLetters.Recent, MaxRecentDeadLetters*recentLetterBytes)
}
