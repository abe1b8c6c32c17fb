package actors_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

func TestAFrozenNameServerHoldsNothingUpAndARestartedOneIsFullWithinTwoSeconds(t *testing.T) {
	runFleet(t, func(f *fleet) {
		sound, troubled := f.nameServer(), f.nameServer()
		broker := f.newBroker(1, storage.Master, 0, troubled, sound).startBroker()
		troubled.cutOff.Store(true)
		began := time.Now()
		for i := range 20 {
			broker.putTopic(fmt.Sprint("t", i), 1)
			require.NotEmpty(f, sound.listed(fmt.Sprint("t", i)))
		}
		require.LessOrEqual(f, time.Since(began), 250*time.Millisecond)
		troubled.cutOff.Store(false)
		settle()
		for down := time.Duration(0); down < 3*time.Second; down += 330 * time.Millisecond {
			require.NoError(f, troubled.halt())
			time.Sleep(down)
			troubled.startNames()
			time.Sleep(2 * time.Second)
			require.NotEmpty(f, troubled.listed("t19"), "down for %v", down)
		}
	})
}

func TestTheListOfNameServersCanChange(t *testing.T) {
	runFleet(t, func(f *fleet) {
		gone, kept, added := f.nameServer(), f.nameServer(), f.nameServer()
		broker := f.newBroker(1, storage.Master, 0, gone, kept).startBroker()
		broker.putTopic(topic, 1)
		broker.broker.SetNameServers(registries(kept, added))
		for range 2 {
			synctest.Wait()
			require.Empty(f, gone.listed(topic))
			require.NotEmpty(f, kept.listed(topic))
			require.NotEmpty(f, added.listed(topic))
			settle()
		}
	})
}

func TestAnOldMasterStepsDownBeforeItServes(t *testing.T) {
	runFleet(t, func(f *fleet) {
		names, master, slave := f.pair()
		require.NoError(f, master.halt())
		settle()
		require.Equal(f, map[int64]string{1: slave.address}, names.listed(topic))
		result[*messages.Done](slave.begin(&messages.Promote{}))
		settle()
		master.startBroker()
		master.begin(newTopic("late", 1)).refused(messages.Error_UNAVAILABLE)
		settle()
		require.Equal(f, map[int64]string{0: slave.address, 1: master.address}, names.listed(topic))
	})
}

func TestAGroupThatIsWipedAfterAPromotionStartsAnew(t *testing.T) {
	runFleet(t, func(f *fleet) {
		names, master, slave := f.pair()
		result[*messages.Done](slave.begin(&messages.Promote{}))
		settle()
		for _, h := range []*host{master, slave} {
			require.NoError(f, h.broker.Leave(f.Context()))
			require.NoError(f, h.halt())
		}
		f.newBroker(1, storage.Master, 0, names).startBroker().putTopic(topic, 1)
		require.Equal(f, map[int64]string{0: master.address}, names.listed(topic))
	})
}
