package actors_test

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func failing() error   { return syscall.EIO }
func panicking() error { panic(syscall.EIO) }

// eachFault runs a test with SYNC_FLUSH for each way in which the log can break.
func eachFault(t *testing.T, test func(r *testNode, op memfs.Op, fault func() error)) {
	for _, op := range []memfs.Op{memfs.Write, memfs.Sync} {
		for name, fault := range map[string]func() error{"fails": failing, "panics": panicking} {
			t.Run(string(op)+" "+name, func(t *testing.T) { run(t, func(r *testNode) { test(r, op, fault) }, syncFlush) })
		}
	}
}

func TestSendsShareASyncAndNoneIsAnsweredOrReadBeforeIt(t *testing.T) {
	run(t, func(r *testNode) {
		held := r.begin(newPull(0, time.Minute))
		time.Sleep(10 * time.Second)
		var syncs atomic.Int32
		gate := make(chan struct{})
		open := sync.OnceFunc(func() { close(gate) })
		defer open()
		r.onLog(memfs.Sync, func() error { syncs.Add(1); <-gate; return nil })
		var sends []*call
		for i := range 200 {
			sends = append(sends, r.begin(newSend(strconv.Itoa(i))))
			synctest.Wait()
		}
		for _, c := range append(sends, held) {
			require.False(r, c.answered())
		}
		open()
		for i, send := range sends {
			require.EqualValues(r, i, send.stored())
		}
		require.EqualValues(r, 2, syncs.Load())
		require.Equal(r, "0", r.bodies(result[*messages.Pulled](held))[0])
		r.losePower()
		require.Len(r, r.all(), 200)
	}, syncFlush)
}

func TestOneFaultCostsTheSenderNothing(t *testing.T) {
	// A large send is written while it is the message in hand, and a small one later.
	for name, body := range map[string]string{"small": "b", "large": strings.Repeat("b", 1<<20)} {
		t.Run(name, func(t *testing.T) {
			eachFault(t, func(r *testNode, op memfs.Op, fault func() error) {
				r.send("a")
				held := r.begin(newPull(1, time.Minute))
				time.Sleep(time.Second)
				r.onLog(op, once(fault))
				send := r.begin(newSend(body))
				require.EqualValues(r, 1, send.stored())
				require.False(r, send.answered(), "a second answer")
				require.Len(r, r.bodies(result[*messages.Pulled](held)), 1)
				require.Contains(r, r.log.String(), "takes writes again")
				r.losePower()
				require.Equal(r, []string{"a", body}, r.all())
			})
		})
	}
}

func TestALastingFaultMakesTheBrokerReadOnlyUntilItEnds(t *testing.T) {
	eachFault(t, func(r *testNode, op memfs.Op, fault func() error) {
		r.send("a")
		held := r.begin(newPull(1, time.Minute))
		time.Sleep(time.Second)
		r.onLog(op, fault)
		inFlight := r.begin(newSend("in flight")).wait().(*messages.Error)
		require.Contains(r, inFlight.Text, syscall.EIO.Error())
		time.Sleep(5 * time.Second)
		refused := r.begin(newSend("refused")).wait().(*messages.Error)
		require.Contains(r, refused.Text, syscall.EIO.Error())
		require.Equal(r, []string{"a"}, r.all())
		r.commit(1)
		require.False(r, held.answered())

		r.disk.SetHook(nil)
		time.Sleep(2 * time.Second)
		r.send("z")
		require.NotEmpty(r, r.bodies(result[*messages.Pulled](held)))
		r.losePower()
		want := []string{"a", "z"}
		if op == memfs.Sync {
			require.Equal(r, messages.Error_UNCERTAIN, inFlight.Code)
			require.Equal(r, messages.Error_UNAVAILABLE, refused.Code)
			want = []string{"a", "in flight", "z"}
		}
		require.Equal(r, want, r.all())
		require.EqualValues(r, 1, r.committed())
	})
}

func TestAnswersStayTrueUnderRandomFaults(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			run(t, func(r *testNode) {
				var mu sync.Mutex
				rng := rand.New(rand.NewPCG(seed, 0))
				r.disk.SetHook(func(op memfs.Op, _ string) error {
					mu.Lock()
					defer mu.Unlock()
					if !op.Changes() || rng.IntN(12) > 0 {
						return nil
					}
					return []func() error{failing, panicking}[seed%2]()
				})
				var sends []*call
				for i := range 300 {
					sends = append(sends, r.begin(newSend(strconv.Itoa(i))))
					time.Sleep(time.Duration(i%3) * 40 * time.Millisecond)
				}
				time.Sleep(3 * time.Second)
				r.startOn(r.disk.Crash(rand.New(rand.NewPCG(seed, 1))))
				offsets := map[string]int64{}
				for offset, body := range r.all() {
					require.NotContains(r, offsets, body, "stored twice")
					offsets[body] = int64(offset)
				}
				require.NotEmpty(r, offsets)
				for i, send := range sends {
					offset, stored := offsets[strconv.Itoa(i)]
					switch answer := send.wait().(type) {
					case *messages.Sent:
						require.True(r, stored, "message %d is lost", i)
						require.Equal(r, answer.QueueOffsets[0], offset)
					case *messages.Error:
						require.True(r, !stored || answer.Code == messages.Error_UNCERTAIN, "message %d is stored despite %v", i, answer)
					}
					require.Empty(r, send.answers, "a second answer")
				}
			}, syncFlush)
		})
	}
}

func TestAFullDiskRefusesSendsButTakesOffsets(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.disk.SetSpace(100<<20, 97<<20)
		time.Sleep(time.Second)
		require.Contains(r, r.begin(newSend("refused")).refused(messages.Error_UNAVAILABLE), "is full")
		r.commit(1)
		time.Sleep(1500 * time.Millisecond)
		r.kill()
		require.EqualValues(r, 1, r.committed())
		r.disk.SetSpace(100<<20, 0)
		time.Sleep(time.Second)
		r.send("b")
		require.Equal(r, []string{"a", "b"}, r.all())
	})
}

func TestAWriteTornByAFullDiskSendsNoConsumerBack(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		held := r.begin(newPull(1, time.Minute))
		time.Sleep(10*time.Second + time.Millisecond)
		space, err := r.disk.Space("/data")
		require.NoError(r, err)
		r.disk.SetSpace(space.TotalBytes, space.FreeBytes-10)
		send := r.begin(newSend("b"))
		require.False(r, send.answered())
		r.disk.SetSpace(space.TotalBytes, 0)
		require.EqualValues(r, 1, send.stored())
		require.Equal(r, []string{"b"}, r.bodies(result[*messages.Pulled](held)))
		require.Equal(r, messages.Pulled_OFFSET_OVERFLOW_ONE, r.pull(2).Status)
	})
}

func TestAReadThatKeepsPanickingIsAnsweredAndStopsNothingElse(t *testing.T) {
	run(t, func(r *testNode) {
		held := r.begin(newPull(0, time.Minute))
		require.False(r, held.answered())
		r.onLog(memfs.Read, panicking)
		r.send("a")
		require.Contains(r, held.refused(messages.Error_UNAVAILABLE), syscall.EIO.Error())
		r.begin(newPull(0, 0)).refused(messages.Error_UNAVAILABLE)
		r.begin(&messages.SearchOffset{Topic: topic}).refused(messages.Error_UNAVAILABLE)
		require.EqualValues(r, 1, r.queue().MaxOffset)
		r.disk.SetHook(nil)
		require.Equal(r, []string{"a"}, r.all())
	})
}

func TestARestartedQueueKeepsItsEntriesAndHeldPulls(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		held, fault := r.begin(newPull(1, time.Minute)), once(panicking)
		r.disk.SetHook(func(op memfs.Op, path string) error {
			if op == memfs.Write && strings.Contains(path, "consumequeue") {
				return fault()
			}
			return nil
		})
		time.Sleep(20 * time.Second)
		require.Contains(r, r.log.String(), `panicked" actor=broker/queue/orders`)
		r.send("b")
		require.Equal(r, []string{"b"}, r.bodies(result[*messages.Pulled](held)))
		r.restart()
		require.Equal(r, []string{"a", "b"}, r.all())
	})
}

func TestAPanicInTheBrokerActorAnswersAllThatItHeld(t *testing.T) {
	run(t, func(r *testNode) {
		held := r.begin(newPull(0, time.Minute))
		time.Sleep(10 * time.Second)
		r.onLog(memfs.Sync, once(func() error { time.Sleep(100 * time.Millisecond); return nil }))
		change := r.begin(newTopic("refunds", 1))
		require.False(r, change.answered())
		actors.Trace(r.system, func(id string, message any) {
			if _, ok := message.(*messages.GetSettings); ok && id == "broker" {
				panic("a bug")
			}
		})
		r.begin(&messages.GetSettings{}).refused(messages.Error_UNCERTAIN)
		change.refused(messages.Error_UNCERTAIN)
		r.send("a")
		require.Equal(r, []string{"a"}, r.bodies(result[*messages.Pulled](held)))
		result[*messages.Topics](r.begin(&messages.GetTopics{Name: new("refunds")}))
	}, syncFlush)
}

func TestAPullRepairsADamagedQueueEntry(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b", "c")
		var written atomic.Pointer[string]
		r.disk.SetHook(func(op memfs.Op, path string) error {
			if op == memfs.Write && strings.Contains(path, "consumequeue") {
				written.Store(&path)
			}
			return nil
		})
		time.Sleep(10 * time.Second)
		file, err := r.disk.Open(*written.Load(), false)
		require.NoError(r, err)
		_, err = file.WriteAt([]byte("damage"), 22)
		require.NoError(r, err)
		require.Equal(r, []string{"a", "b", "c"}, r.all())
		require.Contains(r, r.log.String(), "a consume queue is damaged")
	})
}
