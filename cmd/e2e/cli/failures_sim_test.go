package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/sim"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

func (s *simulation) billing() *messages.GroupList_Row {
	return s.askCluster(&messages.ShowGroup{Name: "billing"}).(*messages.GroupDetail).Summary
}

func (s *simulation) deadLetters(withRedriven bool) *messages.Letters {
	return s.askCluster(&messages.ListDeadLetters{Group: "billing", WithRedriven: withRedriven, MaxLetters: 1000}).(*messages.Letters)
}

// retriesToRead counts what the group billing would now get from its retry topic.
func (s *simulation) retriesToRead() int64 {
	time.Sleep(time.Minute)
	summary := s.billing()
	require.Zero(s, summary.RetriesWaiting)
	return summary.Retries
}

func (s *simulation) restartMaster(change func(*sim.Node)) {
	require.NoError(s, s.master.Stop())
	change(s.master)
	require.NoError(s, s.master.Start())
}

// failWithRetries leaves two retries that are due, and three that wait for 20 seconds more.
func (s *simulation) failWithRetries() {
	s.restartMaster(func(n *sim.Node) { n.Settings.DelayLevels = []time.Duration{time.Second, 22 * time.Second} })
	for i, level := range []int32{1, 1, 2, 2, 2} {
		s.ask(&messages.SendBack{Group: "billing", LogOffset: s.send(1, "fails", nil), DelayLevel: level, Reason: fmt.Sprint("error ", i)})
	}
	s.commit(5)
	time.Sleep(2 * time.Second)
}

func TestRetriesAreListedWithTheirErrors(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		w.failWithRetries()
		assert.EqualValues(w, 2, w.billing().Retries)
		assert.EqualValues(w, 3, w.billing().RetriesWaiting)
		list := w.askCluster(&messages.ListRetries{Group: "billing"}).(*messages.RetryList)
		require.Len(w, list.Retries, 5)
		assert.False(w, list.More)
		for i, retry := range list.Retries {
			assert.Equal(w, fmt.Sprint("error ", i), retry.Letter.Failure)
			assert.Equal(w, "orders", retry.Letter.OriginTopic)
			assert.EqualValues(w, 1, retry.Letter.Retries)
			assert.Equal(w, i < 2, retry.Due)
		}
		assert.Equal(w, time.Now().Add(20*time.Second).UnixMilli(), list.Retries[4].DueMs)
		list = w.askCluster(&messages.ListRetries{Group: "billing", MaxLetters: 1}).(*messages.RetryList)
		assert.True(w, list.More)
		assert.Equal(w, []int64{1, 2, 3}, []int64{int64(len(list.Retries)), list.Due, list.Waiting})
	})
}

func TestOnlyAResetToTheEndOfEverythingSkipsRetries(t *testing.T) {
	Parallel(t)
	for name, c := range map[string]struct {
		reset       *messages.ResetGroup
		otherTopic  bool
		wantSkipped bool
	}{
		"to the end":            {reset: &messages.ResetGroup{TimeMs: -1}, otherTopic: true, wantSkipped: true},
		"of its only topic":     {reset: &messages.ResetGroup{TimeMs: -1, Topic: "orders"}, wantSkipped: true},
		"of one topic of two":   {reset: &messages.ResetGroup{TimeMs: -1, Topic: "orders"}, otherTopic: true},
		"keeping them":          {reset: &messages.ResetGroup{TimeMs: -1, KeepRetries: true}},
		"to a time that is now": {reset: &messages.ResetGroup{TimeMs: 1 << 50}},
	} {
		t.Run(name, func(t *testing.T) {
			inSimulation(t, func(w *simulation) {
				w.failWithRetries()
				if c.otherTopic {
					w.askCluster(&messages.SaveTopic{Name: "refunds", Create: true})
					w.ask(&messages.CommitOffset{Group: "billing", Topic: "refunds"})
				}
				want := &messages.GroupReset_Retries{Due: 2, Waiting: 3, Skipped: c.wantSkipped}
				for _, dryRun := range []bool{true, false} {
					c.reset.Group, c.reset.DryRun = "billing", dryRun
					answer := w.askCluster(c.reset).(*messages.GroupReset)
					assert.Empty(w, answer.Missing)
					assert.True(w, proto.Equal(want, answer.Retries), "%v", answer.Retries)
				}
				w.master.Kill()
				require.NoError(w, w.master.Start())
				assert.Equal(w, map[bool]int64{false: 5}[c.wantSkipped], w.retriesToRead())
			})
		})
	}
}

// If the offsets moved first, a consumer could fail on a newer message in between, and lose its retry.
func TestAResetSkipsRetriesBeforeItMovesAnOffset(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		steps := make(chan string, 100)
		w.master.Trace(func(_ string, message any) {
			switch msg := message.(type) {
			case *messages.SkipRetries:
				steps <- "waiting retries"
			case *messages.ResetOffsets:
				if !msg.DryRun {
					steps <- msg.Topic
				}
			}
		})
		w.failWithRetries()
		w.askCluster(&messages.ResetGroup{Group: "billing", TimeMs: -1})
		var order []string
		for len(steps) > 0 {
			order = append(order, <-steps)
		}
		assert.Equal(w, []string{"waiting retries", "%RETRY%billing", "orders"}, slices.Compact(order))
	})
}

func TestAResetOfOneTopicKeepsRetriesWhileABrokerMayKnowOfAnother(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		added := w.startAnother()
		w.failWithRetries()
		added.Kill()
		answer := w.askCluster(&messages.ResetGroup{Group: "billing", Topic: "orders", TimeMs: -1}).(*messages.GroupReset)
		assert.NotEmpty(w, answer.Missing)
		assert.False(w, answer.Retries.Skipped)
		assert.EqualValues(w, 5, w.retriesToRead())
	})
}

func TestAResetThatIsRefusedSkipsNoRetry(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		w.failWithRetries()
		w.ask(&messages.DeleteTopic{Name: "orders"})
		_, err := rpc.Call[proto.Message](w.Context(), w.NameServer.System, w.NameServer.ClusterAdmin, &messages.ResetGroup{Group: "billing", Topic: "orders", TimeMs: -1})
		require.Error(w, err)
		assert.EqualValues(w, 5, w.retriesToRead())
	})
}

func TestAGroupThatPopsGetsNoRetryThatAResetHasSkipped(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		w.failWithRetries()
		w.send(2, "popped", nil)
		pop := func(most int32) (count int) {
			request := &messages.Pop{Group: "billing", Topic: "orders", MaxMessages: most, InvisibleMs: 10_000, WithRetries: true}
			for range messages.EachRecord(w.ask(request).(*messages.Popped).Records) {
				count++
			}
			return count
		}
		require.Equal(w, 4, pop(32)+pop(32))
		answer := w.askCluster(&messages.ResetGroup{Group: "billing", TimeMs: -1}).(*messages.GroupReset)
		assert.True(w, proto.Equal(&messages.GroupReset_Retries{Due: 2, Waiting: 3, Skipped: true}, answer.Retries), "%v", answer.Retries)
		assert.Zero(w, w.retriesToRead())
		assert.Zero(w, pop(32))
	})
}

func TestRedrivingSomeOfManyLeavesTheRest(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		w.restartMaster(func(n *sim.Node) { n.Settings.KeyIndex = false })
		for range 250 {
			w.ask(&messages.SendBack{Group: "billing", LogOffset: w.send(1, "poison", nil), DelayLevel: -1})
		}
		letters := w.deadLetters(false).Letters
		request := &messages.Redrive{Group: "billing", Ids: []string{letters[0].UniqueId, strings.ToLower(letters[9].UniqueId), letters[249].OffsetId}}
		for _, want := range []int64{3, 0} {
			redriven := w.askCluster(request).(*messages.Redriven)
			assert.True(w, proto.Equal(&messages.Redriven{Letters: want, Left: 247}, redriven), "%v", redriven)
			assert.EqualValues(w, 247, w.billing().DeadLetters)
			w.restartMaster(func(*sim.Node) {})
		}
		page := w.askCluster(&messages.ListDeadLetters{Group: "billing", MaxLetters: 10}).(*messages.Letters)
		require.Len(w, page.Letters, 10)
		assert.True(w, page.More)
		assert.EqualValues(w, 247, page.DeadLetters)
		assert.Equal(w, letters[11].UniqueId, page.Letters[9].UniqueId)
		assert.True(w, w.deadLetters(true).Letters[9].Redriven)

		assert.EqualValues(w, 247, w.askCluster(&messages.Redrive{Group: "billing"}).(*messages.Redriven).Letters)
		assert.Zero(w, w.billing().DeadLetters)
		assert.EqualValues(w, 250, w.retriesToRead())
		cursor := w.ask(&messages.GetOffset{Group: messages.RedriveGroup, Topic: "%DLQ%billing", CommittedOnly: true})
		assert.EqualValues(w, 250, cursor.(*messages.Offset).Offset)
	})
}

func TestAMessageThatDiedOnTwoBrokersIsRedrivenOnce(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		added := w.startAnother()
		w.askCluster(&messages.SaveTopic{Name: "orders", Create: true})
		for _, node := range []*sim.Node{w.master, added, added} {
			on := &simulation{T: w.T, Cluster: w.Cluster, master: node}
			logOffset := on.send(1, "poison", messages.Properties(nil).Append(messages.PropertyUniqueID, "A1"))
			on.ask(&messages.SendBack{Group: "billing", LogOffset: logOffset, DelayLevel: -1})
		}
		redriven := w.askCluster(&messages.Redrive{Group: "billing"}).(*messages.Redriven)
		assert.True(w, proto.Equal(&messages.Redriven{Letters: 1, Copies: 1}, redriven), "%v", redriven)
		assert.EqualValues(w, 1, w.retriesToRead())
		states := map[string]int{}
		for _, letter := range w.deadLetters(true).Letters {
			states[fmt.Sprintf("redriven %v, copy %v", letter.Redriven, letter.DeadCopy)]++
		}
		assert.Equal(w, map[string]int{"redriven true, copy false": 1, "redriven false, copy true": 2}, states)
	})
}

func TestWhatOnlyASlaveHasSaidIsNotCalledComplete(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		w.startSlave()
		w.ask(&messages.SendBack{Group: "billing", LogOffset: w.send(1, "poison", nil), DelayLevel: -1})
		w.commit(1)
		id := w.deadLetters(false).Letters[0].UniqueId
		time.Sleep(time.Second)
		w.master.Kill()
		time.Sleep(time.Second)
		for _, request := range []proto.Message{
			&messages.ListDeadLetters{Group: "billing"},
			&messages.ListRetries{Group: "billing"},
			&messages.ListTimers{MaxTimers: 1},
			&messages.ListUndecided{},
			&messages.ListTopics{},
			&messages.ShowTopic{Name: "orders"},
			&messages.ResetGroup{Group: "billing", TimeMs: -1, DryRun: true},
			&messages.FindLetters{Topic: "orders", Key: "newer"},
			&messages.ShowLetter{Id: id},
		} {
			missing := w.askCluster(request).(interface{ GetMissing() []string }).GetMissing()
			assert.Regexp(w, "it has no master|it is a slave", strings.Join(missing, ""), "%T", request)
		}
		_, err := rpc.Call[proto.Message](w.Context(), w.NameServer.System, w.NameServer.ClusterAdmin, &messages.ShowLetter{Id: "newer"})
		require.ErrorContains(w, err, "cannot tell")
		assert.Contains(w, fmt.Sprint(w.diagnosis().Findings), "at least 1 message")
		redriven := w.askCluster(&messages.Redrive{Group: "billing"}).(*messages.Redriven)
		assert.Contains(w, strings.Join(redriven.Missing, ""), "it is a slave")
	})
}

func TestDeadLettersOfABrokerThatIsDownAreNotCalledNone(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		w.ask(&messages.SendBack{Group: "billing", LogOffset: w.send(1, "poison", nil), DelayLevel: -1})
		w.master.Kill()
		for _, request := range []proto.Message{&messages.ListDeadLetters{Group: "billing"}, &messages.Redrive{Group: "billing"}, &messages.ListRetries{Group: "billing"}} {
			_, err := rpc.Call[proto.Message](w.Context(), w.NameServer.System, w.NameServer.ClusterAdmin, request)
			require.Error(w, err)
			assert.Equal(w, messages.Error_UNAVAILABLE, messages.AsError(err).Code)
		}
	})
}

func TestAResetDoesNotSayThatAGroupReadsNothingWhileABrokerIsDown(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(w *simulation) {
		added := w.startAnother()
		w.askCluster(&messages.SaveGroup{Name: "audit", Create: true})
		added.Kill()
		time.Sleep(time.Second)
		_, err := rpc.Call[proto.Message](w.Context(), w.NameServer.System, w.NameServer.ClusterAdmin, &messages.ResetGroup{Group: "audit", DryRun: true})
		require.ErrorContains(w, err, "as far as the brokers answer")
	})
}
