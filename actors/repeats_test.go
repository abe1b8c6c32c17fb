package actors_test

import (
	"fmt"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// onceSend is a message that is to be stored once. pairs are names and values of more properties.
func onceSend(id, body string, pairs ...string) *messages.Send {
	properties := messages.Properties(nil).Append(messages.PropertyUniqueID, id)
	for i := 0; i < len(pairs); i += 2 {
		properties = properties.Append(pairs[i], pairs[i+1])
	}
	fields := &messages.Fields{Topic: topic, Body: []byte(body), Properties: properties, Mark: messages.UniqueIDMark}
	return &messages.Send{Records: messages.AppendRecord(nil, fields), Batches: []uint32{1}}
}

func unmarkedSend(id string) *messages.Send {
	send := onceSend(id, id)
	messages.Record(send.Records).SetSendMark(0)
	return send
}

func (r *testNode) setDedupWindow(window string) {
	put := newTopic(topic, 1)
	put.Topic.Attributes = map[string]string{messages.DedupWindowAttribute: window}
	result[*messages.Done](r.begin(put))
}

func TestARepeatAfterAStartGetsItsFirstReceipt(t *testing.T) {
	for name, fault := range map[string]func(*testNode){"stop": (*testNode).restart, "kill": (*testNode).kill, "power loss": (*testNode).losePower} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				r.setDedupWindow("2m")
				half := []string{messages.PropertyTransactional, "true", messages.PropertyProducerGroup, "shop"}
				sends := []*messages.Send{
					onceSend("1", "committed", half...), onceSend("2", "undecided", half...), onceSend("3", "plain"), unmarkedSend("by the topic"),
					onceSend("4", "delivered", messages.PropertyDelayMS, "1000"), onceSend("5", "waiting", messages.PropertyDelayMS, "3600000"),
				}
				var first []*messages.Sent
				for _, send := range sends {
					first = append(first, result[*messages.Sent](r.begin(send)))
				}
				result[*messages.Done](r.begin(&messages.EndTransaction{Handle: first[0].LogOffsets[0], Stamp: first[0].QueueOffsets[0],
					ProducerGroup: "shop", Outcome: messages.EndTransaction_COMMIT}))
				time.Sleep(time.Minute)
				fault(r)
				for i, send := range sends {
					again := result[*messages.Sent](r.begin(send))
					require.True(r, proto.Equal(first[i], again), "first %v\nagain %v", first[i], again)
				}
				require.Equal(r, []string{"plain", "by the topic", "committed", "delivered"}, r.all())
				require.EqualValues(r, len(sends), result[*messages.Meters](r.begin(&messages.GetMeters{})).Repeats)

				time.Sleep(61 * time.Second) // the topic's window has run from the first send
				r.begin(unmarkedSend("by the topic")).stored()
				require.Len(r, r.all(), 5)
			}, syncFlush)
		})
	}
}

func TestARepeatOfALostMessageIsStored(t *testing.T) {
	run(t, func(r *testNode) {
		kept := r.begin(onceSend("1", "kept")).stored()
		time.Sleep(time.Second)
		lost := r.begin(onceSend("2", "lost")).stored()
		r.losePower()
		require.Equal(r, kept, r.begin(onceSend("1", "kept")).stored())
		require.Greater(r, r.begin(onceSend("2", "lost")).stored(), lost)
		require.Equal(r, []string{"kept", "lost"}, r.all())
	})
}

func TestARepeatWaitsWithItsFirstAttempt(t *testing.T) {
	for name, outcome := range map[string]error{"synced": nil, "recovered": syscall.EIO} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				release := make(chan struct{})
				r.onLog(memfs.Sync, once(func() error {
					<-release
					return outcome
				}))
				first := r.begin(onceSend("1", "a"))
				firstAnswered := first.answered()
				again := r.begin(onceSend("1", "a"))
				againAnswered, probeAnswered := again.answered(), r.begin(&messages.Send{}).answered()
				close(release)
				require.False(r, firstAnswered || againAnswered)
				require.True(r, probeAnswered, "a slow master is still the master")
				require.Equal(r, first.stored(), again.stored())
				require.Equal(r, []string{"a"}, r.all())
			}, syncFlush)
		})
	}
}

func TestANewLeaderKnowsWhatWasCommittedAndNothingThatWasCut(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names, members := f.voters()
		old := names.leaderOf(members)
		large := strings.Repeat("x", 1<<20) // followers read some of these before they are elected, and the rest then
		for i := range 6 {
			old.begin(onceSend(fmt.Sprint(i), large)).stored()
		}
		old.cutOff.Store(true)
		cut, cutAgain := old.begin(onceSend("cut", "cut")), old.begin(onceSend("cut", "cut"))
		awaitStable()
		cut.refused(messages.Error_UNCERTAIN)
		cutAgain.refused(messages.Error_UNCERTAIN)
		next := names.leaderOf(members)
		for i := range 6 {
			require.EqualValues(f, i, next.begin(onceSend(fmt.Sprint(i), large)).stored())
		}
		next.send("in its place")

		old.cutOff.Store(false)
		awaitStable()
		result[*messages.Done](next.begin(&messages.TransferLeader{Name: old.settings.Member}))
		awaitStable()
		require.Same(f, old, names.leaderOf(members))
		require.EqualValues(f, 5, old.begin(onceSend("5", large)).stored())
		require.EqualValues(f, 7, old.begin(onceSend("cut", "cut")).stored())
	})
}

func TestAStartReadsOnlyTheRecentPartOfALongLog(t *testing.T) {
	run(t, func(r *testNode) {
		large := strings.Repeat("x", 1<<20)
		for i := range 24 {
			if i == 18 {
				time.Sleep(messages.MaxDedupWindow)
			}
			r.begin(onceSend(fmt.Sprint(i), large)).stored()
		}
		r.restart()
		for i := 18; i < 24; i++ {
			require.EqualValues(r, i, r.begin(onceSend(fmt.Sprint(i), large)).stored())
		}
		require.EqualValues(r, 24, r.begin(onceSend("0", large)).stored())
	})
}

func TestSendsThatWaitForTheWindowKeepTheirOrder(t *testing.T) {
	run(t, func(r *testNode) {
		r.begin(onceSend("1", "before")).stored()
		require.NoError(r, r.stop())
		release := make(chan struct{})
		r.onLog(memfs.Read, func() error {
			if strings.Contains(string(debug.Stack()), "dedup.(*Window).Read") {
				<-release
			}
			return nil
		})
		r.start()
		passed := r.begin(newSend("needs none")).answered()
		repeat, fresh, behind := r.begin(onceSend("1", "before")), r.begin(onceSend("2", "fresh")), r.begin(newSend("behind"))
		early := repeat.answered() || fresh.answered() || behind.answered()
		close(release)
		require.True(r, passed)
		require.False(r, early)
		require.Equal(r, []int64{0, 2, 3}, []int64{repeat.stored(), fresh.stored(), behind.stored()})
	})
}

func TestAMasterThatLacksReplicasDoesNotAnswerAProbe(t *testing.T) {
	run(t, func(r *testNode) {
		r.begin(&messages.Send{}).refused(messages.Error_UNAVAILABLE)
	}, func(r *testNode) { r.settings.SyncMaster, r.settings.InSync.MinReplicas = true, 2 })
}
