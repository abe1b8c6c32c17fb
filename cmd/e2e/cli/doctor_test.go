package cli

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/cmd/internal/sim"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/commitlog"
)

// findingCase provokes a finding, with which the doctor must then come up.
type findingCase struct {
	provoke func(*simulation)
	urgent  bool
	says    string
}

var findingCases = map[messages.Diagnosis_Finding_Kind][]findingCase{
	messages.Diagnosis_Finding_NO_BROKERS: {{func(s *simulation) { require.NoError(s, s.master.Stop()) }, true, "No broker is registered"}},
	messages.Diagnosis_Finding_UNREACHABLE: {{func(s *simulation) {
		s.Network.MuteNameServer(s.master)
		require.Len(s, s.diagnosis().Missing, 1)
	}, true, "no answer"}},
	messages.Diagnosis_Finding_NO_MASTER: {{func(s *simulation) {
		s.startSlave()
		s.master.Kill()
		time.Sleep(10 * time.Second)
	}, true, "broker-a has no master"}, {func(s *simulation) {
		s.startAnother().Kill()
		time.Sleep(time.Second)
		require.Contains(s, s.diagnosis().Findings[0].Fix, "troupe broker forget added")
	}, true, "It has left the routes"}},
	messages.Diagnosis_Finding_GROUP_ADDRESS_DIFFERS: {{func(s *simulation) {
		slave := s.Nodes()[1]
		slave.Settings.Role, slave.Settings.ID, slave.Settings.GroupAddress = commitlog.Slave, 1, "orders.example:10911"
		require.NoError(s, slave.Start())
		time.Sleep(5 * time.Second)
	}, false, "has orders.example:10911 as its groupAddress, and the routes have none"}},
	messages.Diagnosis_Finding_WRITE_PERMISSION_WIPED: {{func(s *simulation) {
		Must(rpc.Call[*messages.TopicCount](s.Context(), s.NameServer.System, s.NameServer.Registry, &messages.SetWritable{BrokerName: "broker-a"}))(s)
		time.Sleep(time.Minute)
	}, false, "was wiped"}},
	messages.Diagnosis_Finding_DRAINING: {{func(s *simulation) {
		s.askCluster(&messages.DrainBroker{BrokerName: "broker-a", Force: true})
	}, false, "It is draining"}},
	messages.Diagnosis_Finding_REPLICA_LAG: {{func(s *simulation) {
		s.startSlave().Kill()
		s.send(1, "unshared", nil)
		time.Sleep(10 * time.Second)
	}, false, "It is down or cut off"}},
	messages.Diagnosis_Finding_NO_SLAVE: {
		{func(s *simulation) { s.restartAsSyncMaster(brokerconfig.InSync{}) }, true, "too few slaves in step (0 of 1)"},
		{func(s *simulation) { s.restartAsSyncMaster(brokerconfig.InSync{Replicas: 2, Auto: true}) }, false, "acknowledges messages that only it has"}},
	messages.Diagnosis_Finding_BROKER_PERMISSION: {
		{func(s *simulation) { s.restartWithPermission(messages.PermRead) }, false, "It is read-only"},
		{func(s *simulation) { s.restartWithPermission(messages.PermWrite) }, true, "gives none to consumers"}},
	messages.Diagnosis_Finding_OLD_RELEASE: {{(*simulation).startSlaveOfRelease1, false, "It runs release 1"}},
	messages.Diagnosis_Finding_CONFLICTING_SUBSCRIPTIONS: {{func(s *simulation) {
		s.join("a", "paid")
		s.join("b", "refunded")
	}, false, `wants "refunded"`}},
	messages.Diagnosis_Finding_FILTER_WITHOUT_MEMBER: {{func(s *simulation) {
		s.join("old", "paid")
		time.Sleep(3 * time.Minute) // it falls silent
		s.send(1, "unread", messages.Properties(nil).Append(messages.PropertyTags, "paid"))
		s.join("new", "refunded")
		time.Sleep(5 * time.Second)
	}, true, `wait for the filter "paid"`}},
	messages.Diagnosis_Finding_TOO_MANY_FILTERS: {{func(s *simulation) {
		for i := range 33 {
			s.join(strconv.Itoa(i), strconv.Itoa(i))
		}
	}, true, "more different filters on orders"}},
	messages.Diagnosis_Finding_DUPLICATE_CLIENT_ID: {{func(s *simulation) {
		s.join("twin", "*")
		s.join("twin", "*")
	}, false, "the same client id"}},
	messages.Diagnosis_Finding_QUEUES_WITHOUT_OWNER: {{func(s *simulation) {
		s.send(3, "unread", nil)
		s.join("hung", "*")
		s.findsNothing() // it may be rebalancing
		time.Sleep(40 * time.Second)
	}, true, "none reads 1 queue, where 3 messages wait"}},
	messages.Diagnosis_Finding_OFFSET_JUMPED_BACK: {{func(s *simulation) {
		s.send(3000, "read", nil)
		s.commit(3000)
		s.commit(1)
	}, false, "went back from 3000 to 1"}},
	messages.Diagnosis_Finding_UNREAD_ABOUT_TO_EXPIRE: {{func(s *simulation) {
		s.send(1, "unread", nil)
		s.commit(0)
		s.master.SetClock(50 * time.Hour)
		s.findsNothing()
		s.master.SetClock(10 * time.Hour)
	}, true, "that are 60h old, and they are kept for 72h"}, {func(s *simulation) {
		s.askCluster(&messages.SaveTopic{Name: "orders", RetentionMs: new(int64(60_000))})
		s.send(1, "unread", nil)
		s.commit(0)
		time.Sleep(50 * time.Second)
	}, true, "that are 50s old, and they are kept for 1m"}},
	messages.Diagnosis_Finding_UNREAD_DELETED: {{(*simulation).loseByForce, true, "2 messages of orders that group billing had not read"}},
	messages.Diagnosis_Finding_CLOCK_DIFFERS:  {{(*simulation).setAFollowersClock, false, "Its clock is 1h0m0s ahead of the majority's"}},
	messages.Diagnosis_Finding_DISK_FILLING: {
		{(*simulation).fillDiskWithUnread, false, "held by group billing in topic orders (3 unread)"},
		{func(s *simulation) { s.master.Disk.SetSpace(100<<30, 82<<30) }, false, "82% full"},
		{func(s *simulation) { s.master.Disk.SetSpace(100<<30, 92<<30) }, true, "92% full"},
		{func(s *simulation) {
			s.master.Disk.SetSpace(100<<30, 100<<30-1<<20)
			time.Sleep(3 * time.Second)
		}, true, "It refuses messages"}},
	messages.Diagnosis_Finding_LOG_DAMAGE: {{func(s *simulation) {
		s.send(1, "to be damaged", nil)
		s.send(1, "after", nil)
		require.NoError(s, s.master.Stop())
		segment := Must(s.master.Disk.Open(sim.DataDir+"/commitlog/"+strings.Repeat("0", 20), false))(s)
		log := make([]byte, 64<<10)
		_, _ = segment.ReadAt(log, 0) // it may be shorter
		Must(segment.WriteAt([]byte("X"), int64(bytes.Index(log, []byte("to be damaged")))))(s)
		require.NoError(s, segment.Close())
		require.NoError(s, s.master.Start())
		s.askCluster(&messages.FindLetters{Topic: "orders"})
		time.Sleep(time.Second)
	}, true, "Its commit log is damaged"}},
	messages.Diagnosis_Finding_ACTOR_RESTARTING: {{func(s *simulation) {
		s.master.Trace(func(_ string, message any) {
			if _, ok := message.(*messages.GetMessage); ok {
				panic("provoked")
			}
		})
		for range 3 {
			s.findsNothing()
			_, refusal := sim.Ask[*messages.Found](s.master, &messages.GetMessage{})
			require.NotNil(s, refusal)
			time.Sleep(time.Second)
		}
	}, false, "broker/lookup has restarted 3 times"}},
	messages.Diagnosis_Finding_OVERSIZED_MESSAGE: {{func(s *simulation) {
		s.passOverOversized()
	}, true, "topic orders, queue 0, offset 0"}},
	messages.Diagnosis_Finding_DEAD_LETTERS: {{func(s *simulation) {
		s.ask(&messages.SendBack{Group: "billing", LogOffset: s.send(1, "poison", nil), DelayLevel: -1})
	}, false, "given up on 1 message"}},
	messages.Diagnosis_Finding_IN_FLIGHT_LIMIT: {{func(s *simulation) {
		s.ask(&messages.PutGroup{Group: &messages.Group{Name: "billing", ConsumeEnabled: true, Ordered: true, MaxRetries: 16}})
		for range 101 {
			s.send(1000, "all of one message group", nil)
		}
		for range 70 { // each looks further ahead
			s.ask(&messages.Pop{Group: "billing", Topic: "orders", MaxMessages: 1, InvisibleMs: 600_000, FromFirst: true})
		}
	}, true, "with 1 in flight and 100000 waiting"}},
	messages.Diagnosis_Finding_USERS_DIFFER: {{func(s *simulation) {
		require.NoError(s, s.master.Stop())
		s.Nodes()[1].Settings.Name = "added"
		for _, n := range s.Nodes() {
			n.Settings.Users.Enforced = true
			require.NoError(s, n.Start())
		}
		s.findsNothing()
		s.ask(&messages.ChangeUser{Operation: messages.ChangeUser_CREATE, Name: "shop", Secret: new("secret")})
	}, false, "differ from those of added"}},
	messages.Diagnosis_Finding_ABANDONED_TRANSACTIONS: {{func(s *simulation) {
		s.send(1, "half", messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, "shop"))
		s.findsNothing()
		time.Sleep(2 * time.Minute)
	}, false, "1 transaction had no decision"}},
}

func TestDoctorFindsEveryKindOfTrouble(t *testing.T) {
	Parallel(t)
	for _, number := range slices.Sorted(maps.Keys(messages.Diagnosis_Finding_Kind_name)) {
		kind := messages.Diagnosis_Finding_Kind(number)
		assert.NotEmpty(t, findingCases[kind], "nothing provokes %v", kind)
		for _, a := range findingCases[kind] {
			t.Run(kind.String(), func(t *testing.T) {
				inSimulation(t, func(s *simulation) {
					s.findsNothing()
					a.provoke(s)
					findings := s.diagnosis().Findings
					require.Len(s, findings, 1)
					assert.Equal(s, kind, findings[0].Kind)
					assert.Equal(s, a.urgent, findings[0].Urgent)
					assert.Contains(s, findings[0].Problem, a.says)
					assert.NotEmpty(s, findings[0].Fix)
				})
			})
		}
	}
}

func TestDoctorFindsNothingInABusyHealthyCluster(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.startSlave()
		pull := s.join("a", "*")
		for round := range int64(6) {
			pull()
			s.send(10, "order", nil)
			s.commit(10 * round)
			time.Sleep(10 * time.Second)
			s.findsNothing()
		}
		overview := s.askCluster(&messages.GetOverview{}).(*messages.Overview)
		assert.Greater(s, len(overview.History), 6)
		assert.EqualValues(s, 10, overview.History[len(overview.History)-1].Lag)

		s.send(3000, "order", nil)
		s.commit(3000)
		s.askCluster(&messages.ResetGroup{Group: "billing"})
		s.findsNothing()
	})
}

func TestDoctorFindsABrokerThatNoMemberReaches(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		pull := s.join("a", "*")
		s.master = s.Nodes()[1]
		s.master.Settings.Name = "added"
		require.NoError(s, s.master.Start())
		s.ask(&messages.PutTopic{Topic: &messages.Topic{Name: "orders", ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead | messages.PermWrite}})
		s.send(3, "unread", nil)

		time.Sleep(time.Minute)
		s.findsNothing() // the member may not have the new route yet

		time.Sleep(30 * time.Second)
		pull()
		findings := s.diagnosis().Findings
		require.Len(s, findings, 1)
		require.Contains(s, findings[0].Problem, "none reads 1 queue, where 3 messages wait")
	})
}
