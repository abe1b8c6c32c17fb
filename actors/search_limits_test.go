package actors_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func (r *testNode) sendTimes(count int, send *messages.Send) {
	r.Helper()
	r.begin(&messages.Send{Records: slices.Repeat(send.Records, count), Batches: slices.Repeat([]uint32{1}, count)}).stored()
}

func TestASearchThatReadsTooMuchGivesWhatItHasAndSaysSo(t *testing.T) {
	run(t, func(r *testNode) {
		// Each of the timers is compared with each of the cancellations, which are for another time.
		r.sendTimes(320, markedSend("a", "UNIQ_KEY=one", delayOf(time.Hour)))
		r.sendTimes(320, markedSend("a", "TIMER_DEL_UNIQKEY=one", delayOf(2*time.Hour)))
		found := result[*messages.Found](r.begin(&messages.SearchMessages{Id: "one", MaxMessages: 1000}))
		require.Contains(r, found.Unsearched, "100000 messages, which is the limit")
		require.Len(r, found.Matches, 100_000/321)
	})
}

func TestAMessageWithTooManyAttemptsSaysThatSomeAreUnseen(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic(deadLetterTopic, 1)
		r.sendTimes(16385, sendOfFields(messages.Fields{Topic: deadLetterTopic, Body: []byte("a"), Properties: propertiesOf("UNIQ_KEY=one")}))
		found := result[*messages.Found](r.begin(&messages.SearchMessages{Id: "one", Attempts: true}))
		require.Len(r, found.Matches, 16384)
		require.True(r, found.More)
	})
}

func TestOnlySoManySearchesWait(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendKeyed("a", "k")
		_, release := r.stallLogReads()
		defer release()
		var waiting []*call
		for range 64 {
			waiting = append(waiting, r.begin(&messages.SearchMessages{Key: "k"}))
		}
		require.Contains(r, r.begin(&messages.SearchMessages{Key: "k"}).refused(messages.Error_UNAVAILABLE), "64 searches are waiting")
		release()
		for _, search := range waiting {
			require.Equal(r, []string{"a"}, search.found())
		}
	})
}
