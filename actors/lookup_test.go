package actors_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// sendKeyed gives a message the unique id "ID-" and its body.
func (r *testNode) sendKeyed(body, keys string) {
	r.Helper()
	properties := messages.Properties(nil).Append(messages.PropertyKeys, keys).Append(messages.PropertyUniqueID, "ID-"+body)
	r.begin(&messages.Send{Batches: []uint32{1},
		Records: messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte(body), Properties: properties})}).stored()
}

// fillKeyFile sends more keys than the index keeps in memory, between two messages with the key "edge".
func (r *testNode) fillKeyFile() {
	r.Helper()
	r.sendKeyed("first", "edge")
	for range 20 {
		r.sendKeyed("filler", strings.Repeat("x ", 15_000))
	}
	r.sendKeyed("last", "edge")
	time.Sleep(3 * time.Second)
}

func (r *testNode) keyFiles() int {
	entries, _ := r.disk.List("/data/index")
	return len(entries)
}

func byKey(key string) *messages.FindMessages { return &messages.FindMessages{Topic: topic, Key: key} }

func (c *call) found() []string {
	c.r.Helper()
	return c.r.bodies(&messages.Pulled{Records: result[*messages.Found](c).Records})
}

// stallLogReads holds up reads of the commit log until release, and counts them.
func (r *testNode) stallLogReads() (stalled *atomic.Int32, release func()) {
	gate, stalled := make(chan struct{}), new(atomic.Int32)
	r.onLog(memfs.Read, func() error {
		stalled.Add(1)
		<-gate
		return nil
	})
	return stalled, sync.OnceFunc(func() { close(gate) })
}

func TestAnAcknowledgedMessageIsFoundAtOnceByEachKeyAndByItsID(t *testing.T) {
	run(t, func(r *testNode) {
		began := r.clock.Wall().UnixMilli()
		r.sendKeyed("a", "order-1  客户")
		at := r.begin(byKey("order-1"))
		require.True(r, at.answered())
		found := result[*messages.Found](at)
		require.Equal(r, r.pull(0).Records, found.Records)
		require.Equal(r, began, found.IndexedTimeMs)
		require.Greater(r, found.IndexedLogOffset, messages.Record(found.Records).LogOffset())

		time.Sleep(time.Minute)
		r.sendKeyed("b", "order-2 客户")
		require.Equal(r, []string{"a", "b"}, r.begin(byKey("客户")).found())
		require.Equal(r, []string{"a"}, r.begin(&messages.FindMessages{Topic: topic, Key: "客户", ToMs: began}).found())
		require.Equal(r, []string{"b"}, r.begin(&messages.FindMessages{Topic: topic, Key: "客户", FromMs: began + 1}).found())
		require.Equal(r, []string{"b"}, r.begin(&messages.FindMessages{Topic: topic, Key: "ID-b", Unique: true, FromMs: 1, ToMs: 2}).found())
		r.begin(&messages.FindMessages{Topic: topic, Key: "order-2", Unique: true}).refused(messages.Error_NOT_FOUND)
		r.begin(byKey("order")).refused(messages.Error_NOT_FOUND)
		r.begin(byKey("")).refused(messages.Error_BAD_REQUEST)
		require.Contains(r, r.begin(&messages.FindMessages{Topic: "none", Key: "客户"}).refused(messages.Error_NOT_FOUND), "does not exist")

		r.kill()
		require.Equal(r, []string{"a", "b"}, r.begin(byKey("客户")).found())
	})
}

func TestALookUpGivesTheNewestMessagesWithinItsLimits(t *testing.T) {
	run(t, func(r *testNode) {
		for i := range 1100 {
			r.sendKeyed(fmt.Sprint(i), "hot")
		}
		for asked, count := range map[int32]int{0: 64, -1: 64, 2: 2, 5000: 1024} {
			bodies := r.begin(&messages.FindMessages{Topic: topic, Key: "hot", MaxMessages: asked}).found()
			require.Len(r, bodies, count)
			require.Equal(r, fmt.Sprint(1100-count), bodies[0])
		}
	})
}

func TestATopicMadeAgainFindsNothingOld(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendKeyed("old", "k")
		result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
		r.putTopic(topic, 1)
		r.begin(byKey("k")).refused(messages.Error_NOT_FOUND)
		r.sendKeyed("new", "k")
		require.Equal(r, []string{"new"}, r.begin(byKey("k")).found())
	})
}

func TestOnlyAMessagesOwnLogOffsetFindsIt(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		first := messages.Record(r.pull(0).Records)
		require.Equal(r, []byte(first), result[*messages.Found](r.begin(&messages.GetMessage{LogOffset: first.LogOffset()})).Records)

		segment, err := r.disk.Open("/data/commitlog/00000000000000000000", false)
		require.NoError(r, err)
		copied := make([]byte, 4096)
		n, _ := segment.ReadAt(copied, 0)
		require.NoError(r, segment.Close())
		require.True(r, bytes.Contains(copied, []byte(topic)))
		r.send(string(copied[:n])) // a body that holds the first message's frame
		second := messages.Record(r.pull(1).Records)
		for offset := int64(-2); offset < second.LogOffset()+int64(len(second))+100; offset++ {
			if offset != first.LogOffset() && offset != second.LogOffset() {
				r.begin(&messages.GetMessage{LogOffset: offset}).refused(messages.Error_NOT_FOUND)
			}
		}
	})
}

func TestWithTheKeyIndexOffNothingIsIndexed(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillKeyFile()
		require.Contains(r, r.begin(byKey("edge")).refused(messages.Error_NOT_SUPPORTED), "messageIndexEnable")
		require.Zero(r, r.keyFiles())
		r.settings.KeyIndex = true
		r.restart()
		require.Equal(r, []string{"first", "last"}, r.begin(byKey("edge")).found())
	}, func(r *testNode) { r.settings.KeyIndex = false })
}

func TestKeyFilesGoWithRetentionWithTheIndexOnOrOff(t *testing.T) {
	for _, on := range []bool{true, false} {
		run(t, func(r *testNode) {
			r.fillKeyFile()
			r.settings.KeyIndex = on
			r.restart()
			time.Sleep(rounds)
			require.Equal(r, 1, r.keyFiles())
			r.clock.jump(76 * time.Hour)
			time.Sleep(rounds)
			require.Zero(r, r.keyFiles())
		})
	}
}

func TestALostKeyIndexIsRebuiltAndMeanwhileSaysHowFarItIs(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillKeyFile()
		require.NoError(r, r.disk.RemoveAll("/data/index"))
		require.Equal(r, []string{"first", "last"}, r.begin(byKey("edge")).found())
		require.Contains(r, r.log.String(), "rebuilding them")

		require.NoError(r, r.disk.RemoveAll("/data/index"))
		_, release := r.stallLogReads()
		defer release()
		require.Regexp(r, `is being built and covers 1\d%`, r.begin(&messages.FindMessages{Topic: topic, Key: "ID-first", Unique: true}).refused(messages.Error_UNAVAILABLE))
		r.send("sends go on")
		release()
		require.Equal(r, []string{"first", "last"}, r.begin(byKey("edge")).found())
		require.Equal(r, 1, r.keyFiles())
	})
}

func TestAKeyIndexThatCannotBeWrittenIsOnlyDelayed(t *testing.T) {
	run(t, func(r *testNode) {
		r.disk.SetHook(func(op memfs.Op, path string) error {
			if op == memfs.Write && strings.HasPrefix(path, "/data/index") {
				return syscall.ENOSPC
			}
			return nil
		})
		r.fillKeyFile()
		require.Len(r, r.begin(byKey("edge")).found(), 2)
		r.fillKeyFile()
		require.Contains(r, r.begin(byKey("edge")).refused(messages.Error_UNAVAILABLE), syscall.ENOSPC.Error())
		r.disk.SetHook(nil)
		time.Sleep(10 * time.Second)
		require.Len(r, r.begin(byKey("edge")).found(), 4)
		require.Equal(r, 1, strings.Count(r.log.String(), "the key index is held up"))
	})
}

func TestLookUpsGoOnWhileTheStoreIsReadOnlyAndAfterIt(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendKeyed("a", "k")
		r.disk.SetHook(func(op memfs.Op, _ string) error {
			if op == memfs.Write {
				return syscall.EIO
			}
			return nil
		})
		r.begin(newSend("lost")).wait()
		time.Sleep(5 * time.Second)
		require.Equal(r, []string{"a"}, r.begin(byKey("k")).found())
		r.disk.SetHook(nil)
		time.Sleep(time.Minute)
		r.sendKeyed("b", "k")
		require.Equal(r, []string{"a", "b"}, r.begin(byKey("k")).found())
	})
}

func TestAnIdleKeyIndexLeavesTheDiskAlone(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillKeyFile()
		time.Sleep(time.Minute)
		var touched, reads atomic.Int32
		r.disk.SetHook(func(op memfs.Op, path string) error {
			if strings.HasPrefix(path, "/data/index") {
				touched.Add(1)
			} else if op == memfs.Read {
				reads.Add(1)
			}
			return nil
		})
		time.Sleep(time.Minute)
		require.Zero(r, touched.Load())
		require.EqualValues(r, 2, reads.Load(), "only the scrub reads the log, twice a minute")
	})
}

func TestLookUpsOnAStalledDiskAreBoundedAndARestartAnswersThem(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendKeyed("a", "k")
		require.Len(r, r.begin(byKey("k")).found(), 1)
		stalled, release := r.stallLogReads()
		defer release()
		var calls []*call
		for range 4 + 1024 {
			calls = append(calls, r.begin(byKey("k")))
		}
		require.Contains(r, r.begin(&messages.GetMessage{}).refused(messages.Error_UNAVAILABLE), "waiting already")
		for _, c := range calls[4:] {
			require.Contains(r, c.refused(messages.Error_UNAVAILABLE), "busy")
		}
		require.EqualValues(r, 4, stalled.Load())

		calls = append(calls[:4], r.begin(byKey("k")))
		synctest.Wait()
		r.system.Root.Send(actor.NewPID(r.broker.PID.Address, "broker/lookup"), (*messages.FindMessages)(nil)) // it panics
		for _, c := range calls {
			require.Contains(r, c.refused(messages.Error_UNAVAILABLE), "interrupted")
		}
		release()
		time.Sleep(time.Second)
		require.Len(r, r.begin(byKey("k")).found(), 1)
		for _, c := range calls {
			require.False(r, c.answered())
		}
	})
}

func TestADelayedMessageIsFoundByKeyOnceItIsDelivered(t *testing.T) {
	run(t, func(r *testNode) {
		properties := messages.Properties(nil).Append(messages.PropertyKeys, "k").Append(messages.PropertyDelaySeconds, "5")
		r.begin(&messages.Send{Batches: []uint32{1},
			Records: messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("late"), Properties: properties})}).stored()
		r.begin(byKey("k")).refused(messages.Error_NOT_FOUND)
		time.Sleep(6 * time.Second)
		require.Equal(r, []string{"late"}, r.begin(byKey("k")).found())
	})
}
