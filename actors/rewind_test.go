package actors_test

import (
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// seeATail leaves the queue with one synced message and two that are not, and a consumer at offset 3.
func (r *rig) seeATail() {
	r.Helper()
	r.send("a")
	r.commit(1)
	time.Sleep(10 * time.Second)
	r.send("lost", "lost too")
	require.EqualValues(r, 3, r.pull(1).NextOffset)
}

// sendSynced stores three messages that a power loss leaves.
func (r *rig) sendSynced() {
	r.Helper()
	r.send("b", "c", "d")
	time.Sleep(time.Second)
}

func (r *rig) requireSentBack(from, to int64) {
	r.Helper()
	pulled := r.pull(from)
	require.Equal(r, messages.Pulled_OFFSET_RESET, pulled.Status)
	require.Equal(r, to, pulled.NextOffset)
}

func TestALostTailIsRememberedThroughRestartsAndLaterLosses(t *testing.T) {
	for name, again := range map[string]func(*rig){"restart": (*rig).restart, "kill": (*rig).kill, "power loss": (*rig).losePower} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				r.seeATail()
				r.losePower()
				for range 2 {
					r.sendSynced()
					time.Sleep(6 * time.Minute)
					again(r)
				}
				r.requireSentBack(3, 1)
				require.Len(r, r.bodies(r.pull(1)), 6)
			})
		})
	}
}

func TestAGroupThatHasGoneOnIsSentBackOnlyForALaterLoss(t *testing.T) {
	run(t, func(r *rig) {
		r.seeATail()
		r.losePower()
		r.sendSynced()
		r.requireSentBack(3, 1)
		r.commit(2)
		r.restart()
		require.Equal(r, []string{"d"}, r.bodies(r.pull(3)))
		time.Sleep(10 * time.Second)
		r.send("lost again")
		r.losePower()
		r.sendSynced()
		r.restart()
		r.requireSentBack(5, 4)
	})
}

func TestAGroupThatWasMadeInTheLostTailIsSentBack(t *testing.T) {
	run(t, func(r *rig) {
		r.send("a")
		time.Sleep(10 * time.Second)
		r.send("lost", "lost too")
		require.EqualValues(r, 3, r.pull(0).NextOffset)
		r.losePower()
		r.begin(&messages.GetGroups{Name: new(group)}).refused(messages.Error_NO_GROUP)
		r.sendSynced()
		r.requireSentBack(3, 1)
	})
}

func TestALostTailIsForgottenOnceTheBrokerHasRunForThePeriod(t *testing.T) {
	run(t, func(r *rig) {
		r.seeATail()
		r.losePower()
		r.sendSynced()
		time.Sleep(10 * time.Minute)
		_, err := vfs.ReadFile(r.disk, "/data/rewinds")
		require.ErrorIs(r, err, fs.ErrNotExist)
		r.restart()
		require.Equal(r, []string{"d"}, r.bodies(r.pull(3)))
	})
}

func TestAStartThatIsCutShortAnywhereStillSendsConsumersBack(t *testing.T) {
	for nth, reached := int64(1), true; reached; nth++ {
		run(t, func(r *rig) {
			r.seeATail()
			remains := r.disk.Crash(nil)
			var changes atomic.Int64
			remains.SetHook(func(op memfs.Op, _ string) error {
				if op.Changes() && changes.Add(1) >= nth {
					return failing()
				}
				return nil
			})
			if folder, err := storage.Claim(remains, "/data"); err == nil {
				_, _, _ = folder.Open(storage.Options{SegmentBytes: r.settings.SegmentBytes, Log: slog.New(slog.DiscardHandler)}, nil)
			}
			if reached = changes.Load() >= nth; nth%2 == 0 {
				r.startOn(remains.Kill())
			} else {
				r.startOn(remains.Crash(rand.New(rand.NewPCG(uint64(nth), 0))))
			}
			r.sendSynced()
			r.requireSentBack(3, 1)
		})
	}
}

func TestADamagedListOfLossesCountsAsALossAtThePresentEnd(t *testing.T) {
	run(t, func(r *rig) {
		r.seeATail()
		r.losePower()
		require.NoError(r, r.stop())
		require.NoError(r, vfs.Replace(r.disk, "/data/rewinds", []byte(strings.Repeat("?", 40))))
		r.start()
		r.sendSynced()
		r.requireSentBack(3, 1)
	})
}
