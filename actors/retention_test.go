package actors_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// A few rounds of retention fit in this time.
const rounds = 40 * time.Second

func smallSegments(r *testNode) { r.settings.SegmentBytes = 64 << 10 }

// fillSegments puts one message in each of so many small segments.
func (r *testNode) fillSegments(count int) {
	for range count {
		r.send(strings.Repeat("x", 60<<10))
	}
}

func TestAQuietBrokerDeletesExpiredMessagesAtTheDeleteHour(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b")
		r.commit(1)
		for _, jump := range []time.Duration{52 * time.Hour, 23 * time.Hour} { // the hour but not the age, then the reverse
			r.clock.jump(jump)
			time.Sleep(rounds)
			require.Equal(r, []string{"a", "b"}, r.all())
		}
		r.clock.jump(time.Hour)
		time.Sleep(rounds)
		require.Equal(r, 1, strings.Count(r.log.String(), "deleted expired segments"))
		require.Equal(r, messages.Pulled_OFFSET_TOO_SMALL, r.pull(0).Status)

		require.NoError(r, r.stop())
		for _, derived := range []string{"checkpoint", "consumequeue", "config"} {
			require.NoError(r, r.disk.RemoveAll("/data/"+derived))
		}
		r.start()
		require.EqualValues(r, 1, r.committed())
		require.EqualValues(r, 2, r.begin(newSend("c")).stored())
		require.Equal(r, []string{"c"}, r.all())
	})
}

func TestOneWrongClockReadingDeletesNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		time.Sleep(time.Second)
		r.clock.misreadOnce(1000*24*time.Hour + 4*time.Hour)
		time.Sleep(rounds)
		require.Zero(r, r.clock.glitch.Load())
		require.Equal(r, []string{"a"}, r.all())
	})
}

func TestALargeDiskThatOthersFilledLosesOnlyWhatHasExpired(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillSegments(3)
		r.disk.SetSpace(1000<<30, 980<<30)
		time.Sleep(rounds)
		require.Len(r, r.all(), 3)
		r.clock.jump(73 * time.Hour)
		time.Sleep(rounds)
		require.Empty(r, r.all())
		require.NotContains(r, r.log.String(), "NEARLY FULL")
	}, smallSegments)
}

func TestRetentionGoesOnAfterAFaultInItsSnapshot(t *testing.T) {
	for name, op := range map[string]memfs.Op{"the new segment": memfs.Create, "its header": memfs.Write} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				r.send("a")
				r.onLog(op, once(failing))
				r.clock.jump(76 * time.Hour)
				time.Sleep(rounds)
				require.Contains(r, r.log.String(), "takes writes again")
				require.Empty(r, r.all())
			})
		})
	}
	t.Run("a snapshot of several entries", func(t *testing.T) {
		run(t, func(r *testNode) {
			for i := range 6000 {
				r.begin(&messages.PutGroup{Group: messages.DefaultGroup(strings.Repeat("g", 200) + strconv.Itoa(i))})
			}
			r.send("a")
			writes := 0
			r.onLog(memfs.Write, func() error {
				writes++
				if writes == 2 { // the first is the new segment's header
					return failing()
				}
				return nil
			})
			r.clock.jump(76 * time.Hour)
			time.Sleep(rounds)
			require.Contains(r, r.log.String(), "takes writes again")
			require.Empty(r, r.all())
		})
	})
}

func TestRetentionFreesAFullDiskThatCannotTakeAllItsTimersAtOnce(t *testing.T) {
	run(t, func(r *testNode) {
		for range 40 {
			r.sendLater(strings.Repeat("t", 20<<10), 100*wholeDay)
			r.fillSegments(2)
		}
		space, err := r.disk.Space("/data")
		require.NoError(r, err)
		r.disk.SetSpace(space.TotalBytes-space.FreeBytes+400<<10, 0)
		r.expireAll(expiry)
		r.holdsAfter(rounds)
		r.send("a")
		require.EqualValues(r, 40, r.timerList().Pending)
	}, smallSegments)
}
