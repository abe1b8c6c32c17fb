package actors_test

import (
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

func TestAWriterThatKeepsFailingAnswersTheSendsThatWaitForASlave(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		master := f.newBroker(1, commitlog.Master, 0, names)
		master.settings.SyncMaster, master.settings.SlaveTimeout = true, time.Minute
		master.startBroker().putTopic(topic, 1)
		slave := f.newBroker(2, commitlog.Slave, 1, names).startBroker()
		awaitStable()

		slave.cutOff.Store(true)
		waiting := master.begin(newSend("one"))
		require.False(t, waiting.answered())
		master.keepFailing("broker/persistence/writer")
		require.Equal(t, "the writer failed", waiting.refused(messages.Error_UNCERTAIN))

		slave.cutOff.Store(false)
		awaitStable()
		require.Equal(t, messages.Sent_NONE, result[*messages.Sent](master.begin(newSend("two"))).Shortfall)
		require.Equal(t, []string{"one", "two"}, slave.all(), "what was stored stays, and is not stored again")
	})
}

func TestARedriveThatWasNeverStoredDoesNotCountAsDone(t *testing.T) {
	run(t, func(r *testNode) {
		redrive := r.redriveOfADeadLetter()
		var broken atomic.Bool
		broken.Store(true)
		gate := make(chan struct{})
		r.onLog(memfs.Write, func() error {
			<-gate
			if broken.Load() {
				return syscall.EIO
			}
			return nil
		})
		attempts := []*call{r.begin(redrive), r.begin(redrive)}
		synctest.Wait()
		close(gate)
		for _, attempt := range attempts {
			refusal, _ := attempt.wait().(*messages.Error)
			require.Contains(r, []messages.Error_Code{messages.Error_UNCERTAIN, messages.Error_UNAVAILABLE}, refusal.GetCode())
		}

		broken.Store(false)
		time.Sleep(time.Minute)
		result[*messages.Done](r.begin(redrive))
		require.Len(r, r.storedIn(retryTopic), 1)
	}, func(r *testNode) { r.settings.KeyIndex = true })
}
