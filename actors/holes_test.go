package actors_test

import (
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// readUnsyncedTail leaves the queue with one synced message and two that are not, and a consumer at offset 3.
func (r *testNode) readUnsyncedTail() {
	r.Helper()
	r.send("a")
	r.commit(1)
	time.Sleep(10 * time.Second)
	r.send("lost", "lost too")
	require.EqualValues(r, 3, r.pull(1).NextOffset)
}

// sendSynced stores three messages that a power loss leaves.
func (r *testNode) sendSynced() {
	r.Helper()
	r.send("b", "c", "d")
	time.Sleep(time.Second)
}

// requireNext checks what one pull finds, and returns where it leads.
func (r *testNode) requireNext(offset int64, bodies ...string) int64 {
	r.Helper()
	pulled := r.pull(offset)
	require.Equal(r, messages.Pulled_FOUND, pulled.Status)
	require.Equal(r, bodies, r.bodies(pulled))
	return pulled.NextOffset
}

func (r *testNode) lag() int64 {
	r.Helper()
	progress := result[*messages.Progress](r.begin(&messages.GetProgress{Group: group, Topics: []string{topic}, WithTimes: true}))
	return progress.Readings[0].Queues[0].Lag
}

// inThisCentury lets the offsets jump by the clock. Without it they jump blindly.
func inThisCentury(r *testNode) { r.clock.jump(27 * 365 * 24 * time.Hour) }

func TestAConsumerOfALostTailMissesNothingThatFollows(t *testing.T) {
	for name, meanwhile := range map[string]func(*testNode){
		"nothing":                func(*testNode) {},
		"a restart":              (*testNode).restart,
		"a kill":                 (*testNode).kill,
		"another power loss":     (*testNode).losePower,
		"a reply that is lost":   func(r *testNode) { r.pull(3) },
		"a look at its offset":   func(r *testNode) { r.committed() },
		"an hour away":           func(*testNode) { time.Sleep(time.Hour) },
		"a lost checkpoint":      func(r *testNode) { r.restartWithout("checkpoint") },
		"lost consume queues":    func(r *testNode) { r.restartWithout("consumequeue") },
		"a commit of its offset": func(r *testNode) { r.commit(3); r.restart(); require.EqualValues(r, 3, r.lag()) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				r.readUnsyncedTail()
				r.losePower()
				r.sendSynced()
				meanwhile(r)
				r.requireNext(3, "b", "c", "d")
				r.requireNext(0, "a", "b", "c", "d")
				require.EqualValues(r, 4, r.queue().Messages())
			}, inThisCentury)
		})
	}
}

func TestAPullInALostTailWaitsForTheNextMessage(t *testing.T) {
	run(t, func(r *testNode) {
		r.readUnsyncedTail()
		r.losePower()
		require.Equal(r, messages.Pulled_OFFSET_OVERFLOW_ONE, r.pull(3).Status)
		waiting := r.begin(newPull(3, time.Minute))
		require.False(r, waiting.answered())
		r.send("b")
		require.Equal(r, []string{"b"}, r.bodies(result[*messages.Pulled](waiting)))
	})
}

func TestAJumpThatIsLostItselfIsJumpedOver(t *testing.T) {
	run(t, func(r *testNode) {
		r.readUnsyncedTail()
		r.losePower()
		r.send("lost again")
		next := r.requireNext(3, "lost again")
		r.losePower()
		r.sendSynced()
		r.requireNext(next, "b", "c", "d")
	}, inThisCentury)
}

func TestATopicThatWasMadeInTheLostTailGoesOnPastIt(t *testing.T) {
	run(t, func(r *testNode) {
		time.Sleep(10 * time.Second)
		r.putTopic("late", 1)
		r.losePower()
		r.putTopic("late", 1)
		late := &messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "late", Body: []byte("x")}), Batches: []uint32{1}}
		require.Greater(r, r.begin(late).stored(), int64(1)<<32)
	})
}

func TestAKillLeavesNoHole(t *testing.T) {
	run(t, func(r *testNode) {
		r.readUnsyncedTail()
		r.kill()
		require.EqualValues(r, 3, r.begin(newSend("b")).stored())
		r.losePower()
		first := r.begin(newSend("c")).stored()
		time.Sleep(time.Second)
		r.kill()
		require.Equal(r, first+1, r.begin(newSend("d")).stored())
	})
}

func TestAStartThatIsCutShortAnywhereStillJumps(t *testing.T) {
	for nth, reached := int64(1), true; reached; nth++ {
		run(t, func(r *testNode) {
			r.readUnsyncedTail()
			remains := r.disk.Crash(nil)
			var changes atomic.Int64
			remains.SetHook(func(op memfs.Op, _ string) error {
				if op.Changes() && changes.Add(1) >= nth {
					return failing()
				}
				return nil
			})
			if folder, err := datadir.Claim(remains, "/data"); err == nil {
				_, _, _ = storage.Open(folder, storage.Options{SegmentBytes: r.settings.SegmentBytes, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}, nil)
			}
			reached = changes.Load() >= nth
			if nth%2 == 0 {
				r.startOn(remains.Kill())
			} else {
				r.startOn(remains.Crash(rand.New(rand.NewPCG(uint64(nth), 0))))
			}
			r.sendSynced()
			r.requireNext(3, "b", "c", "d")
		})
	}
}

func TestATopicThatIsMadeAgainGoesOnFromItsNamesake(t *testing.T) {
	for name, between := range map[string]func(*testNode){
		"at once":                     func(*testNode) {},
		"after a restart":             (*testNode).restart,
		"after its log has been read": func(r *testNode) { r.restartWithout("checkpoint") },
		"twice": func(r *testNode) {
			r.putTopic(topic, 1)
			result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				r.send("1", "2", "3")
				result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
				between(r)
				r.putTopic(topic, 1)
				require.Equal(r, messages.Pulled_OFFSET_OVERFLOW_ONE, r.pull(3).Status)
				r.send("b", "c", "d", "e")
				for offset := range int64(4) {
					r.requireNext(offset, "b", "c", "d", "e")
				}
				require.EqualValues(r, 4, r.lag())
			})
		})
	}
}

func TestAnIDFromALostTailNamesNoMessage(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		time.Sleep(10 * time.Second)
		idOf := func(body string) int64 { return result[*messages.Sent](r.begin(newSend(body))).LogOffsets[0] }
		var lost []int64
		for range 200 {
			lost = append(lost, idOf("lost"))
		}
		r.losePower()
		for range 200 {
			id := idOf("kept")
			found := messages.Record(result[*messages.Found](r.begin(&messages.GetMessage{LogOffset: id})).Records)
			require.Equal(r, id, found.LogOffset())
			require.Equal(r, id, messages.Record(r.pull(found.QueueOffset()).Records).LogOffset())
			result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: id}))
		}
		for id := lost[0]; id <= lost[20]; id++ {
			r.begin(&messages.GetMessage{LogOffset: id}).refused(messages.Error_NOT_FOUND)
			r.begin(&messages.SendBack{Group: group, LogOffset: id}).refused(messages.Error_NOT_FOUND)
		}
	})
}

func TestATransactionIsDecidedByItsIDAfterAJump(t *testing.T) {
	run(t, func(r *testNode) {
		time.Sleep(time.Second)
		r.losePower()
		properties := messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, "shop")
		half := result[*messages.Sent](r.begin(&messages.Send{Batches: []uint32{1},
			Records: messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("paid"), Properties: properties})}))
		listed := result[*messages.Transactions](r.begin(&messages.ListTransactions{}))
		require.Equal(r, half.LogOffsets[0], listed.Transactions[0].Handle)
		require.Empty(r, result[*messages.Transactions](r.begin(&messages.ListTransactions{AfterHandle: listed.LastHandle})).Transactions)
		result[*messages.Done](r.begin(&messages.EndTransaction{Handle: half.LogOffsets[0], Stamp: half.QueueOffsets[0], ProducerGroup: "shop",
			Outcome: messages.EndTransaction_COMMIT}))
		r.requireNext(0, "paid")
	})
}

func TestASendBackThatNamesAnotherMessageIsRefused(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		record := messages.Record(r.pull(0).Records)
		r.begin(&messages.SendBack{Group: group, LogOffset: record.LogOffset(), UniqueId: messages.NewUniqueID()}).refused(messages.Error_NOT_FOUND)
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: record.LogOffset(), UniqueId: string(record.Properties().Get(messages.PropertyUniqueID))}))
	})
}

func TestAConsumerOfAnotherLogGoesToTheQueuesStart(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b")
		pull := newPull(50, 0)
		pull.Resumes = true
		pulled := result[*messages.Pulled](r.begin(pull))
		require.Equal(r, messages.Pulled_OFFSET_OVERFLOW_BADLY, pulled.Status)
		require.Zero(r, pulled.NextOffset)
	})
}

func TestAResetCountsNoHole(t *testing.T) {
	run(t, func(r *testNode) {
		r.readUnsyncedTail()
		r.losePower()
		r.sendSynced()
		require.EqualValues(r, 3, r.lag())
		require.EqualValues(r, 3, result[*messages.Moved](r.begin(&messages.ResetOffsets{Group: group, Topic: topic, TimeMs: -1})).Queues[0].Effect.Skipped)
		require.EqualValues(r, 4, result[*messages.Moved](r.begin(&messages.ResetOffsets{Group: group, Topic: topic})).Queues[0].Effect.Repeated)
	})
}
