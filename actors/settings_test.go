package actors_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// startLive starts the broker again, with settings that can change.
func (r *testNode) startLive(keys brokerconfig.LiveKeys, update func(properties string) (brokerconfig.Settings, error)) {
	r.Helper()
	require.NoError(r, r.broker.Stop(r.Context()))
	folder, err := datadir.Claim(r.disk, "/data")
	require.NoError(r, err)
	r.broker, err = actors.StartBroker(r.Context(), r.system, actors.BrokerConfig{Settings: r.settings, Folder: folder,
		Properties: func() string { return "" }, NameServers: func() []*actor.PID { return []*actor.PID{r.registry} }, MemoryBytes: 1 << 30,
		Log: slog.New(slog.NewTextHandler(&r.log, nil)), LiveKeys: keys, Update: update})
	require.NoError(r, err)
	r.node.Broker = r.broker
}

// oneKey stands in for the table of keys.
func oneKey(key, defaultValue string) brokerconfig.LiveKeys {
	return brokerconfig.LiveKeys{Defaults: map[string]string{key: defaultValue}, Parse: func(properties string) (map[string]string, error) {
		value, found := strings.CutPrefix(properties, key+"=")
		if !found {
			return nil, errors.New("cannot change " + properties)
		}
		return map[string]string{key: value}, nil
	}}
}

// updatable starts the broker again, and returns a function that changes its settings with UpdateSettings.
func (r *testNode) updatable() func(change func(*brokerconfig.Settings)) {
	r.Helper()
	settings, updates := r.settings, 0
	r.startLive(oneKey("update", "0"), func(string) (brokerconfig.Settings, error) { return settings, nil })
	return func(change func(*brokerconfig.Settings)) {
		r.Helper()
		change(&settings)
		updates++
		r.update(fmt.Sprint("update=", updates))
	}
}

func (r *testNode) update(properties string) {
	r.Helper()
	result[*messages.Done](r.begin(&messages.UpdateSettings{Properties: properties}))
}

// startWithRetention starts the broker again with a fileReservedTime in its configuration, or with none.
func (r *testNode) startWithRetention(configured string) {
	r.Helper()
	keys := oneKey("fileReservedTime", "72")
	keys.Configured = map[string]string{"fileReservedTime": configured}
	withHours := func(hours string) (settings brokerconfig.Settings, err error) {
		settings = r.settings
		settings.Retention, err = time.ParseDuration(cmp.Or(hours, configured, "72") + "h")
		return settings, err
	}
	var err error
	r.settings, err = withHours("")
	require.NoError(r, err)
	r.startLive(keys, func(properties string) (brokerconfig.Settings, error) {
		return withHours(strings.TrimPrefix(properties, "fileReservedTime="))
	})
}

func (r *testNode) retentionHours() float64 {
	r.Helper()
	return (time.Duration(result[*messages.Runtime](r.begin(&messages.GetRuntime{})).RetentionMs) * time.Millisecond).Hours()
}

func TestALiveRetentionLastsUntilItIsCleared(t *testing.T) {
	run(t, func(r *testNode) {
		r.startWithRetention("")
		r.send("a")
		r.update("fileReservedTime=720")
		r.clock.jump(100 * time.Hour) // to the delete hour
		r.startWithRetention("")
		time.Sleep(rounds)
		require.EqualValues(r, 720, r.retentionHours())
		require.Equal(r, []string{"a"}, r.all())

		r.update("fileReservedTime=")
		r.startWithRetention("")
		require.EqualValues(r, 72, r.retentionHours())
	})
}

func TestALiveSettingOutlivesTheSegmentThatHadIt(t *testing.T) {
	run(t, func(r *testNode) {
		r.startWithRetention("")
		r.update("fileReservedTime=0")
		r.fillSegments(3)
		time.Sleep(rounds)
		require.Contains(r, r.log.String(), "deleted expired segments")

		require.NoError(r, r.stop())
		require.NoError(r, r.disk.RemoveAll("/data/checkpoint"))
		r.start()
		r.startWithRetention("")
		require.Zero(r, r.retentionHours())
	}, smallSegments, func(r *testNode) { r.settings.DeleteHours = []int{0} })
}

func TestAnEditedConfigurationReplacesALiveSetting(t *testing.T) {
	run(t, func(r *testNode) {
		r.startWithRetention("")
		r.update("fileReservedTime=720")
		r.startWithRetention("72")
		require.EqualValues(r, 720, r.retentionHours(), "writing out the default is no edit")
		for range 2 {
			r.startWithRetention("48")
			require.EqualValues(r, 48, r.retentionHours())
		}
		r.update("fileReservedTime=720")
		r.startWithRetention("48")
		require.EqualValues(r, 720, r.retentionHours())
		r.startWithRetention("")
		require.EqualValues(r, 72, r.retentionHours())
	})
}

func TestARestoredLogKeepsTheLongerRetention(t *testing.T) {
	for configured, want := range map[string]float64{"": 24, "12": 24, "9999": 9999} {
		run(t, func(r *testNode) {
			r.startWithRetention("")
			r.update("fileReservedTime=24")
			require.NoError(r, r.disk.RemoveAll("/data/settings")) // a backup has only the log
			r.startWithRetention(configured)
			require.Equal(r, want, r.retentionHours(), configured)
		})
	}
}

func TestADamagedSettingsFileOverridesNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.startWithRetention("48")
		r.update("fileReservedTime=720")
		data, err := vfs.ReadFile(r.disk, "/data/settings")
		require.NoError(r, err)
		require.NoError(r, vfs.Replace(r.disk, "/data/settings", bytes.Replace(data, []byte("48"), []byte("49"), 1)))
		r.startWithRetention("48")
		require.EqualValues(r, 720, r.retentionHours())
		require.Contains(r, r.log.String(), "the file is damaged")
	})
}

func TestAChangeWaitsOnItsNodeUntilTheLogCanTakeIt(t *testing.T) {
	run(t, func(r *testNode) {
		// A slave whose log has nothing of format 2 cannot know that its group understands it.
		require.NoError(r, r.stop())
		r.disk, r.settings.Role, r.settings.ID = memfs.New(), commitlog.Slave, 1
		r.start()
		r.startWithRetention("")
		r.update("fileReservedTime=720")
		require.Contains(r, r.log.String(), "once all of them have been upgraded")
		r.startWithRetention("")
		require.EqualValues(r, 720, r.retentionHours())

		result[*messages.Done](r.begin(&messages.Promote{}))
		time.Sleep(time.Minute)
		require.NoError(r, r.disk.RemoveAll("/data/settings"))
		r.startWithRetention("")
		require.EqualValues(r, 720, r.retentionHours())
	})
}

func TestAMembersEditYieldsToAnUpdateMadeWhileItWaited(t *testing.T) {
	run(t, func(r *testNode) {
		r.startWithRetention("")
		fetch := &messages.Fetch{Slave: &messages.BrokerNode{Name: r.settings.Name, Id: 1}}
		logID := result[*messages.Fetched](r.beginAt(r.broker.Replica, fetch)).Shape.LogId
		editAfter := func(waited time.Duration) float64 {
			edit := &messages.SettingChange{Key: "fileReservedTime", Value: "48", FromConfiguration: true, WaitedMs: waited.Milliseconds()}
			result[*messages.Offset](r.beginAt(r.broker.Replica, &messages.ChangeLiveSettings{LogId: logID, Changes: []*messages.SettingChange{edit}}))
			return r.retentionHours()
		}
		require.EqualValues(r, 72, editAfter(time.Second), "there is no live change to replace")
		r.update("fileReservedTime=720")
		time.Sleep(time.Minute)
		require.EqualValues(r, 720, editAfter(time.Hour))
		require.EqualValues(r, 48, editAfter(time.Second))
	})
}

func TestSystemGroupsCanBeRefusedLikeOthers(t *testing.T) {
	run(t, func(r *testNode) {
		update := r.updatable()
		r.begin(&messages.GetOffset{Group: "CID_RMQ_SYS_READER", Topic: topic}).refused(messages.Error_NO_GROUP)
		update(func(s *brokerconfig.Settings) { s.RefuseSystemGroups = false })
		result[*messages.Offset](r.begin(&messages.GetOffset{Group: "CID_RMQ_SYS_READER", Topic: topic}))
	}, func(r *testNode) { r.settings.AutoCreateGroups, r.settings.RefuseSystemGroups = false, true })
}

func TestChangedSettingsGovernSendsAtOnce(t *testing.T) {
	run(t, func(r *testNode) {
		update := r.updatable()
		require.Contains(r, r.begin(&messages.UpdateSettings{Properties: "storePathRootDir=/"}).refused(messages.Error_NO_PERMISSION), "storePathRootDir")
		half, logOffset := r.prepareHalf("half"), r.failedTimes(0)
		r.sendLater("timer", time.Minute+time.Second)

		update(func(s *brokerconfig.Settings) { s.TimerMaxDelay, s.RejectTransactions = time.Second, true })
		require.Contains(r, r.begin(markedSend("b", delayOf(2*time.Second))).batchRefused(messages.Error_BAD_MESSAGE), "timerMaxDelaySec")
		require.Contains(r, r.begin(halfSend("b")).batchRefused(messages.Error_NO_PERMISSION), "rejectTransactionMessage")

		update(func(s *brokerconfig.Settings) { s.Permission = messages.PermRead })
		time.Sleep(time.Minute) // until clients have read the route
		r.begin(newSend("b")).refused(messages.Error_NO_PERMISSION)
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: logOffset}))
		result[*messages.Done](half.end(commitIt))
		r.holdsAfter(time.Second, "a", "half", "timer")
	})
}

func TestTheTemplateTopicFollowsTheSettings(t *testing.T) {
	run(t, func(r *testNode) {
		update, template := r.updatable(), &messages.GetTopics{Name: new(messages.TemplateTopic)}
		update(func(s *brokerconfig.Settings) { s.AutoCreateTopics = false })
		r.begin(template).refused(messages.Error_NO_TOPIC)
		update(func(s *brokerconfig.Settings) { s.AutoCreateTopics, s.DefaultQueues = true, 3 })
		require.EqualValues(r, 3, result[*messages.Topics](r.begin(template)).Topics[0].WriteQueues)
	})
}

func TestAShorterCheckIntervalCutsTheWaitShort(t *testing.T) {
	run(t, func(r *testNode) {
		update, producer := r.updatable(), r.joinShop()
		r.prepareHalf("a")
		require.Empty(r, producer.checksAfter(time.Minute+time.Second))
		update(func(s *brokerconfig.Settings) { s.TransactionCheckInterval = 30 * time.Second })
		require.Equal(r, []string{"a#1"}, producer.checksAfter(5*time.Second))
	}, func(r *testNode) { r.settings.TransactionCheckInterval = wholeDay })
}
