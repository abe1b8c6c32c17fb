package actors_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

func TestAFrozenNameServerHoldsNothingUpAndARestartedOneIsFullWithinTwoSeconds(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		sound, troubled := f.nameServer(), f.nameServer()
		broker := f.newBroker(1, commitlog.Master, 0, troubled, sound).startBroker()
		troubled.cutOff.Store(true)
		began := time.Now()
		for i := range 20 {
			broker.putTopic(fmt.Sprint("t", i), 1)
			require.NotEmpty(f, sound.listed(fmt.Sprint("t", i)))
		}
		require.LessOrEqual(f, time.Since(began), 250*time.Millisecond)
		troubled.cutOff.Store(false)
		awaitStable()
		for down := time.Duration(0); down < 3*time.Second; down += 330 * time.Millisecond {
			require.NoError(f, troubled.stopNode())
			time.Sleep(down)
			troubled.startNames()
			time.Sleep(2 * time.Second)
			require.NotEmpty(f, troubled.listed("t19"), "down for %v", down)
		}
	})
}

func TestTheListOfNameServersCanChange(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		gone, kept, added := f.nameServer(), f.nameServer(), f.nameServer()
		broker := f.newBroker(1, commitlog.Master, 0, gone, kept).startBroker()
		broker.putTopic(topic, 1)
		broker.node.SetNameServers(addressesOf(kept, added))
		for range 2 {
			synctest.Wait()
			require.Empty(f, gone.listed(topic))
			require.NotEmpty(f, kept.listed(topic))
			require.NotEmpty(f, added.listed(topic))
			awaitStable()
		}
	})
}

func TestAnOldMasterStepsDownBeforeItServes(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names, master, slave := f.pair()
		require.NoError(f, master.stopNode())
		awaitStable()
		require.Equal(f, map[int64]string{1: slave.address}, names.listed(topic))
		result[*messages.Done](slave.begin(&messages.Promote{}))
		awaitStable()
		master.startBroker()
		master.begin(newTopic("late", 1)).refused(messages.Error_UNAVAILABLE)
		awaitStable()
		require.Equal(f, map[int64]string{0: slave.address, 1: master.address}, names.listed(topic))
	})
}

func TestAGroupThatIsWipedAfterAPromotionStartsAnew(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names, master, slave := f.pair()
		result[*messages.Done](slave.begin(&messages.Promote{}))
		awaitStable()
		for _, h := range []*host{master, slave} {
			require.NoError(f, h.broker.Leave(f.Context()))
			require.NoError(f, h.stopNode())
		}
		f.newBroker(1, commitlog.Master, 0, names).startBroker().putTopic(topic, 1)
		require.Equal(f, map[int64]string{0: master.address}, names.listed(topic))
	})
}
