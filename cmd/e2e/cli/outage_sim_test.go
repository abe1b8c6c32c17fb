package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/sim"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

// outages take the broker named added away, each in its own manner, and return a way to bring it back.
var outages = map[string]func(*simulation, *sim.Node) (end func()){
	"stopped": func(s *simulation, added *sim.Node) func() {
		require.NoError(s, added.Stop())
		return func() { require.NoError(s, added.Start()) }
	},
	"killed": func(s *simulation, added *sim.Node) func() {
		added.Kill()
		return func() { require.NoError(s, added.Start()) }
	},
	"frozen": func(s *simulation, added *sim.Node) func() {
		s.Network.MuteNameServer(added)
		return func() {
			s.Network.Heal()
			time.Sleep(time.Minute) // the requests that were lost are waited for
		}
	},
	"with only a slave": func(s *simulation, added *sim.Node) func() {
		slave := s.Add()
		slave.Settings.Name, slave.Settings.Role, slave.Settings.ID = "added", commitlog.Slave, 1
		require.NoError(s, slave.Start())
		time.Sleep(5 * time.Second)
		added.Kill()
		time.Sleep(time.Second)
		return func() { require.NoError(s, added.Start()) }
	},
}

// newClicks differs from the default in all that it can.
func newClicks() *messages.SaveTopic {
	return &messages.SaveTopic{Name: "clicks", Create: true, ReadQueues: new(int32(6)), WriteQueues: new(int32(5)), RetentionMs: new(int64(3_600_000)), DedupWindow: new("30s")}
}

func (s *simulation) showTopic(name string) *messages.TopicDetail {
	s.Helper()
	return s.askCluster(&messages.ShowTopic{Name: name}).(*messages.TopicDetail)
}

// hasClicksEverywhere waits until returning brokers have had their turn.
func (s *simulation) hasClicksEverywhere() {
	s.Helper()
	time.Sleep(30 * time.Second)
	detail := s.showTopic("clicks")
	require.Equal(s, []string{"added", "broker-a"}, detail.Summary.Brokers)
	for _, share := range detail.Brokers {
		assert.Equal(s, [2]int32{6, 5}, [2]int32{share.Config.ReadQueues, share.Config.WriteQueues})
		assert.Equal(s, map[string]string{"retention": "1h0m0s", "dedup.window": "30s"}, share.Config.Attributes)
	}
	s.findsNothing()
}

func (s *simulation) askNode(n *sim.Node, request proto.Message) proto.Message {
	s.Helper()
	answer, refusal := sim.Ask[proto.Message](n, request)
	require.Nil(s, refusal)
	return answer
}

func TestABrokerTakesTheTopicsThatWereCreatedWhileItWasAway(t *testing.T) {
	Parallel(t)
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			inSimulation(t, func(s *simulation) {
				end := begin(s, s.startAnother())
				require.EqualExportedValues(s, &messages.Saved{Brokers: []string{"broker-a"}, Awaited: []string{"added"}}, s.askCluster(newClicks()))
				require.Equal(s, []string{"added"}, s.showTopic("clicks").Awaited)
				require.ErrorContains(s, s.tryCluster(newClicks()), "exists already")
				end()
				s.hasClicksEverywhere()
			})
		})
	}
}

func TestABrokerThatIsMissedNoLongerStillTakesNewTopics(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		added := s.startAnother()
		require.NoError(s, added.Stop())
		require.NoError(s, s.master.Stop()) // so that the hour passes quickly
		time.Sleep(62 * time.Minute)
		require.NoError(s, s.master.Start())
		require.Equal(s, []string{"added"}, s.askCluster(newClicks()).(*messages.Saved).Awaited)
		require.NoError(s, added.Start())
		s.hasClicksEverywhere()
	})
}

func TestAnAwaitedBrokerTakesWhatHasBecomeOfTheTopic(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		end := outages["stopped"](s, s.startAnother())
		s.askCluster(&messages.SaveTopic{Name: "clicks", Create: true})
		s.askCluster(&messages.SaveTopic{Name: "mistake", Create: true})
		change := newClicks()
		change.Create = false
		s.askCluster(change)
		s.askCluster(&messages.DropTopic{Name: "mistake"})
		end()
		s.hasClicksEverywhere()
		require.ErrorContains(s, s.tryCluster(&messages.ShowTopic{Name: "mistake"}), "does not exist")
	})
}

// returnWithOwnClicks has the broker named added miss a topic's creation, and then create that topic for a send to its last queue.
func (s *simulation) returnWithOwnClicks(templateQueues int32) {
	added := s.startAnother()
	require.NoError(s, added.Stop())
	s.askCluster(newClicks())
	require.NoError(s, added.Start())
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "clicks", QueueID: templateQueues - 1, Body: []byte("early")})
	sent := s.askNode(added, &messages.Send{Records: record, Batches: []uint32{1}, TemplateTopic: messages.TemplateTopic, TemplateQueues: templateQueues})
	require.Empty(s, sent.(*messages.Sent).Refusals)
	require.Equal(s, templateQueues, s.showTopic("clicks").Brokers[0].Config.ReadQueues)
}

func TestATopicThatAReturningBrokerCreatesForASendBecomesLikeTheOthers(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.returnWithOwnClicks(4)
		s.hasClicksEverywhere()
		require.EqualValues(s, 1, s.showTopic("clicks").Summary.Messages)
	})
}

func TestAReturningBrokerKeepsSettingsWithoutWhichItsMessagesWouldBeHidden(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.returnWithOwnClicks(8)
		time.Sleep(30 * time.Second)
		require.EqualValues(s, 8, s.showTopic("clicks").Brokers[0].Config.ReadQueues)
		require.Contains(s, s.diagnosis().Findings[0].Problem, "added was away, which has a topic of that name with other settings")

		change := newClicks()
		change.Create, change.ReadQueues = false, new(int32(8))
		s.askCluster(change)
		time.Sleep(10 * time.Second)
		require.Empty(s, s.showTopic("clicks").Awaited)
		s.findsNothing()
	})
}

func TestAReturningBrokerKeepsATopicThatSomeoneHasSetUp(t *testing.T) {
	Parallel(t)
	for name, setUp := range map[string]func(*messages.Topic){
		"more queues":    func(own *messages.Topic) { own.ReadQueues, own.WriteQueues = 16, 16 },
		"being shrunk":   func(own *messages.Topic) { own.WriteQueues = 2 },
		"read-only":      func(own *messages.Topic) { own.Perm = messages.PermRead },
		"ordered":        func(own *messages.Topic) { own.Ordered = true },
		"a message type": func(own *messages.Topic) { own.Attributes = map[string]string{messages.MessageTypeAttribute: "FIFO"} },
	} {
		t.Run(name, func(t *testing.T) {
			inSimulation(t, func(s *simulation) {
				added := s.startAnother()
				own := &messages.Topic{Name: "clicks", ReadQueues: 4, WriteQueues: 4, Perm: messages.PermRead | messages.PermWrite}
				setUp(own)
				s.askNode(added, &messages.PutTopic{Topic: own})
				before, end := s.showTopic("clicks").Brokers[0].Config, outages["stopped"](s, added)
				s.askCluster(&messages.SaveTopic{Name: "clicks", Create: true})
				end()
				time.Sleep(15 * time.Second)
				require.EqualExportedValues(s, before, s.showTopic("clicks").Brokers[0].Config)
				require.Contains(s, s.diagnosis().Findings[0].Problem, "added was away, which has a topic of that name with other settings")
			})
		})
	}
}

func TestAnOldNoteUndoesNoChange(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		added, third := s.startAnother(), s.Add()
		third.Settings.Name = "third"
		require.NoError(s, third.Start())
		require.NoError(s, added.Stop())
		s.askCluster(&messages.SaveTopic{Name: "clicks", Create: true})
		require.NoError(s, third.Stop()) // with a note that added is awaited
		require.NoError(s, added.Start())
		time.Sleep(15 * time.Second)
		s.askCluster(&messages.SaveTopic{Name: "clicks", BrokerName: "added", ReadQueues: new(int32(2)), WriteQueues: new(int32(2))})
		require.NoError(s, third.Start())
		time.Sleep(15 * time.Second)
		detail := s.showTopic("clicks")
		require.EqualValues(s, 2, detail.Brokers[0].Config.ReadQueues)
		require.Empty(s, detail.Awaited)
	})
}

func TestBrokersThatAwaitEachOtherEndWithOneTopic(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		added := s.startAnother()
		require.NoError(s, added.Stop())
		s.askCluster(newClicks())
		require.NoError(s, s.master.Stop())
		require.NoError(s, added.Start())
		s.askCluster(&messages.SaveTopic{Name: "clicks", Create: true})
		require.NoError(s, s.master.Start())
		s.hasClicksEverywhere()
	})
}

func TestATopicSpreadsOnlyWithItsOwnSettings(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.askCluster(newClicks())
		s.askCluster(&messages.DrainBroker{BrokerName: "broker-a", Force: true})
		s.startAnother()
		require.ErrorContains(s, s.tryCluster(&messages.SaveTopic{Name: "clicks", Create: true, ReadQueues: new(int32(8))}), "exists on broker-a with other settings")
		s.askCluster(&messages.SaveTopic{Name: "clicks", Create: true, RetentionMs: new(int64(3_600_000))})
		s.askCluster(&messages.DrainBroker{BrokerName: "broker-a", Undo: true})
		s.hasClicksEverywhere()
	})
}

func TestNothingElseIsChangedWhileABrokerIsAway(t *testing.T) {
	Parallel(t)
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			inSimulation(t, func(s *simulation) {
				added := s.startAnother()
				s.askCluster(newClicks())
				s.askCluster(&messages.SaveGroup{Name: "billing", Create: true})
				catalog := func() []proto.Message {
					return []proto.Message{s.ask(&messages.GetTopics{}), s.ask(&messages.GetGroups{})}
				}
				before, end := catalog(), begin(s, added)
				for _, request := range []proto.Message{
					&messages.SaveTopic{Name: "clicks", WriteQueues: new(int32(1))},
					&messages.DropTopic{Name: "clicks"},
					&messages.SaveGroup{Name: "audit", Create: true},
					&messages.SaveGroup{Name: "billing", Ordered: new(true)},
					&messages.DropGroup{Name: "billing"},
				} {
					err := s.tryCluster(request)
					require.Error(s, err, "%T", request)
					assert.Regexp(s, "^nothing was (changed|deleted), .*: added.*Repeat this", err.Error())
				}
				assert.EqualExportedValues(s, before, catalog())

				s.askCluster(&messages.SaveGroup{Name: "billing", BrokerName: "broker-a", MaxRetries: new(int32(3))})
				end()
				time.Sleep(30 * time.Second)
				require.Equal(s, "Its setting max-retries is 16 on added, and 3 on broker-a.", s.diagnosis().Findings[0].Problem)
				s.askCluster(&messages.SaveGroup{Name: "billing", MaxRetries: new(int32(3))})
				s.findsNothing()
			})
		})
	}
}

func TestAPutThatReplacesAnOlderTopicIsRefused(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		seen := s.showTopic("orders").Brokers[0].Config
		stale := &messages.PutTopic{Topic: seen, Replaces: seen}
		s.ask(stale)
		for _, meanwhile := range []proto.Message{&messages.SaveTopic{Name: "orders", ReadQueues: new(int32(2))}, &messages.DropTopic{Name: "orders"}} {
			s.askCluster(meanwhile)
			_, refusal := sim.Ask[*messages.Done](s.master, stale)
			require.Contains(s, refusal.GetText(), "changed or deleted meanwhile")
		}
	})
}

func TestAReadOnlyBrokerIsShownAsThatAndGetsNoTestMessage(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		added := s.startAnother()
		s.askCluster(&messages.SaveTopic{Name: "orders", Create: true})
		s.askNode(added, &messages.UpdateSettings{Properties: "brokerPermission=4"})
		detail := s.showTopic("orders")
		assert.EqualValues(s, messages.PermRead, detail.Brokers[0].Perm)
		assert.Equal(s, messages.TopicDetail_BROKER_PERMISSION, detail.Brokers[0].Restriction)
		assert.EqualValues(s, messages.PermRead|messages.PermWrite, detail.Summary.GetPerm())
		for range 20 {
			require.Equal(s, "broker-a", s.askCluster(&messages.SendLetter{Topic: "orders", Body: []byte("test")}).(*messages.Letter).BrokerName)
		}
		require.ErrorContains(s, s.tryCluster(&messages.DrainBroker{BrokerName: "broker-a"}), "no other broker takes messages for orders")

		s.askCluster(&messages.SaveTopic{Name: "orders", BrokerName: "broker-a", Perm: new(int32(messages.PermRead))})
		assert.EqualValues(s, messages.PermRead, s.showTopic("orders").Summary.GetPerm())
		require.ErrorContains(s, s.tryCluster(&messages.SendLetter{Topic: "orders", Body: []byte("test")}),
			"added takes no messages, by its brokerPermission; the topic is not writable on broker-a")
	})
}

func TestATopicCountsTheMessagesInItsRemovedQueues(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.askCluster(&messages.SaveTopic{Name: "orders", ReadQueues: new(int32(4)), WriteQueues: new(int32(4))})
		s.ask(&messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "orders", QueueID: 1, Body: []byte("order")}), Batches: []uint32{1}})
		s.askCluster(&messages.SaveTopic{Name: "orders", ReadQueues: new(int32(1)), WriteQueues: new(int32(1))})
		detail := s.showTopic("orders")
		assert.EqualValues(s, 1, detail.Summary.Messages, "a deletion would take it")
		assert.Len(s, detail.Brokers[0].State.Queues, 2)
	})
}

func TestListsAreNeverEmptyForWantOfBrokers(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		require.NoError(s, s.master.Stop())
		for range 2 {
			for _, request := range []proto.Message{&messages.ListTopics{}, &messages.ListTimers{}, &messages.ListUndecided{}} {
				assert.NotEmpty(s, s.askCluster(request).(interface{ GetMissing() []string }).GetMissing(), "%T", request)
			}
			_ = s.tryCluster(&messages.ForgetBroker{BrokerName: "broker-a", Force: true}) // as an hour would, or a restart
		}
	})
}

func TestARecalledTimerIsListedAsThatAndNeverDelivered(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		require.NoError(s, s.master.Stop())
		s.master.Settings.DelayLevels = []time.Duration{30 * time.Second}
		require.NoError(s, s.master.Start())
		for _, delay := range [][2]string{{messages.PropertyDelaySeconds, "20"}, {messages.PropertyDelaySeconds, "25"}, {messages.PropertyDelayLevel, "4"}} {
			s.send(1, "later", messages.Properties(nil).Append(delay[0], delay[1]))
		}
		list := func() (*messages.Timers, [][2]bool) {
			time.Sleep(time.Second)
			timers := s.askCluster(&messages.ListTimers{MaxTimers: 3}).(*messages.TimerList).Brokers[0].Timers
			var states [][2]bool
			for _, timer := range timers.Next {
				states = append(states, [2]bool{timer.Recallable, timer.Recalled})
			}
			return timers, states
		}
		timers, states := list()
		require.Equal(s, [][2]bool{{true, false}, {true, false}, {false, false}}, states)
		first := timers.Next[0]
		for range 2 {
			s.askCluster(&messages.RecallTimer{BrokerName: "broker-a", Topic: first.Topic, UniqueId: first.UniqueId, DueMs: first.DueMs})
		}
		timers, states = list()
		require.Equal(s, [][2]bool{{true, true}, {true, false}, {false, false}}, states)
		require.EqualValues(s, 3, timers.Pending)
		time.Sleep(time.Minute)
		require.EqualValues(s, 2, s.showTopic("orders").Summary.Messages)
	})
}

// differOnPurpose gives two brokers the topic orders, with differences that are no finding.
func (s *simulation) differOnPurpose() {
	s.startAnother()
	s.askCluster(&messages.SaveTopic{Name: "orders", Create: true, BrokerName: "added", ReadQueues: new(int32(4)), Perm: new(int32(messages.PermRead))})
	s.askCluster(&messages.SaveTopic{Name: "local", Create: true, BrokerName: "added"})
	s.askCluster(&messages.SaveGroup{Name: "local", Create: true, BrokerName: "added", Ordered: new(true)})
	s.findsNothing()
}

func init() {
	findingCases[messages.Diagnosis_Finding_TOPIC_DIFFERS] = []findingCase{{func(s *simulation) {
		s.differOnPurpose()
		s.askCluster(&messages.SaveTopic{Name: "orders", BrokerName: "added", RetentionMs: new(int64(3_600_000))})
	}, false, "retention is 1h on added, and - on broker-a"}}
	findingCases[messages.Diagnosis_Finding_GROUP_DIFFERS] = []findingCase{{func(s *simulation) {
		s.differOnPurpose()
		s.askCluster(&messages.SaveGroup{Name: "local", Create: true})
		s.findsNothing()
		s.askCluster(&messages.SaveGroup{Name: "local", BrokerName: "added", RetryPolicy: &messages.RetryPolicy{StepsMs: []int64{1000}}})
	}, false, "retry delays differ between added and broker-a"}, {func(s *simulation) {
		s.Nodes()[1].Settings.AutoCreateGroups = false
		s.differOnPurpose()
		s.join("a", "*")
		time.Sleep(5 * time.Second)
	}, false, "does not exist on added, which has queues of its topic orders"}}
}
