package actors_test

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/datadir"
)

func anyHour(r *testNode) {
	r.settings.DeleteHours, r.settings.CleanInterval = nil, time.Second
	for hour := range 24 {
		r.settings.DeleteHours = append(r.settings.DeleteHours, hour)
	}
}

// retain gives the topic a retention of its own.
func (r *testNode) retain(retention string) {
	r.Helper()
	request := newTopic(topic, 1)
	request.Topic.Attributes = map[string]string{messages.RetentionAttribute: retention}
	result[*messages.Done](r.begin(request))
}

// eachRetention runs a test with 6 hours as the broker's retention, and as the topic's own.
func eachRetention(t *testing.T, test func(*testNode)) {
	t.Run("fileReservedTime", func(t *testing.T) {
		run(t, test, anyHour, smallSegments, syncFlush, func(r *testNode) { r.settings.Retention = 6 * time.Hour })
	})
	t.Run("the topic's", func(t *testing.T) {
		run(t, func(r *testNode) {
			r.retain("6h")
			test(r)
		}, anyHour, syncFlush)
	})
}

// keepsAfter lets time pass and retention act, and requires so many messages.
func (r *testNode) keepsAfter(passed time.Duration, want int) {
	r.Helper()
	r.clock.jump(passed)
	time.Sleep(3 * time.Second)
	require.Len(r, r.all(), want)
}

// appendUnmarkedEntry stamps a stopped broker's log with a time, and records no clock mark.
func (r *testNode) appendUnmarkedEntry(at time.Time) {
	r.Helper()
	folder, err := datadir.Claim(r.disk, "/data")
	require.NoError(r, err)
	store, ledger, err := storage.Open(folder, storage.Options{SegmentBytes: r.settings.SegmentBytes, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}, nil)
	require.NoError(r, err)
	_, err = store.Append(store.NewEntry(ledger, nil, at.UnixMilli()))
	require.NoError(r, errors.Join(err, store.Log.Sync()))
	store.Close()
	require.NoError(r, folder.Release(true))
}

func TestAJumpOfTheClockNeitherAgesAMessageNorKeepsItYoung(t *testing.T) {
	t.Parallel()
	const year = 365 * wholeDay
	for name, disturb := range map[string]func(*testNode){
		"ahead for a request": func(r *testNode) {
			r.clock.set(8 * time.Hour)
			r.queue()
			r.clock.set(-8 * time.Hour)
		},
		"ahead for good": func(r *testNode) { r.clock.set(year) },
		"back for good":  func(r *testNode) { r.clock.set(-year) },
		"ahead for a commit, and back": func(r *testNode) {
			r.clock.set(year)
			r.commit(0)
			time.Sleep(20 * time.Second)
			r.clock.set(-year)
		},
		"ahead within an entry": func(r *testNode) {
			r.begin(&messages.PutGroup{Group: messages.DefaultGroup("other")})
			r.clock.set(year)
			r.sendLater("timer", 30*wholeDay)
			r.restartWithout("checkpoint", "clock")
		},
		"ahead across a restart": func(r *testNode) {
			require.NoError(r, r.stop())
			r.clock.set(year)
			r.start()
		},
		"ahead for a moment, under format 1": func(r *testNode) {
			require.NoError(r, r.stop())
			r.appendUnmarkedEntry(r.clock.Wall().Add(year))
			r.start()
		},
		"ahead across a power loss": func(r *testNode) {
			r.clock.set(year)
			r.losePower()
		},
		"ahead, and then the derived files are lost": func(r *testNode) {
			r.clock.set(year)
			r.commit(0)
			time.Sleep(2 * time.Second)
			r.restartWithout("checkpoint", "clock", "consumequeue")
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachRetention(t, func(r *testNode) {
				r.fillSegments(1)
				time.Sleep(time.Second)
				disturb(r)
				r.keepsAfter(0, 1)
				time.Sleep(time.Second) // for the reader's group to be stored
				r.keepsAfter(4*time.Hour, 1)
				r.send(string(make([]byte, 63<<10)))
				r.keepsAfter(2*time.Hour-time.Minute, 2)
				r.keepsAfter(2*time.Minute, 1)
				r.restartWithout("checkpoint")
				r.keepsAfter(4*time.Hour-2*time.Minute, 1)
				r.keepsAfter(2*time.Minute, 0)
			})
		})
	}
}

func TestAJumpOfTheClockHidesNothingFromLookUps(t *testing.T) {
	run(t, func(r *testNode) {
		r.retain("6h")
		sent := result[*messages.Sent](r.begin(markedSend("a", "KEYS=needle")))
		byID := &messages.GetMessage{LogOffset: sent.LogOffsets[0]}
		r.clock.set(8 * time.Hour)
		require.Equal(r, []string{"a"}, r.begin(byKey("needle")).found())
		result[*messages.Found](r.begin(byID))

		r.clock.set(-80 * time.Hour)
		r.clock.jump(7 * time.Hour)
		r.begin(byKey("needle")).refused(messages.Error_NOT_FOUND)
		r.begin(byID).refused(messages.Error_NOT_FOUND)
	})
}

func TestMessagesAgeWhileTheBrokerIsStopped(t *testing.T) {
	for name, stop := range map[string]func(*testNode){
		"cleanly": func(r *testNode) { require.NoError(r, r.stop()) },
		"by a kill": func(r *testNode) {
			r.disk = r.disk.Kill()
			_ = r.stop() // its disk is gone
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachRetention(t, func(r *testNode) {
				time.Sleep(time.Second)
				r.send("a")
				for _, want := range []int{1, 1, 0} {
					stop(r)
					r.clock.jump(2*time.Hour + time.Minute)
					r.start()
					r.keepsAfter(0, want)
				}
			})
		})
	}
}

func TestMessagesAgeOnAnIdleMachineThatOftenLosesPower(t *testing.T) {
	eachRetention(t, func(r *testNode) {
		r.send("a")
		for range 5 {
			r.keepsAfter(time.Hour+time.Minute, 1)
			r.losePower()
		}
		r.keepsAfter(time.Hour, 0)
	})
}
