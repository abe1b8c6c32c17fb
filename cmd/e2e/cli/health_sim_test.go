package cli

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/cmd/internal/sim"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/rpc"
)

func (s *simulation) restartAsSyncMaster(inSync brokerconfig.InSync) {
	require.NoError(s, s.master.Stop())
	s.master.Settings.SyncMaster, s.master.Settings.InSync = true, inSync
	require.NoError(s, s.master.Start())
}

func (s *simulation) restartWithPermission(permission int32) {
	require.NoError(s, s.master.Stop())
	s.master.Settings.Permission = permission
	require.NoError(s, s.master.Start())
	require.Equal(s, permission, s.overview().Brokers[0].Runtime.GetBrokerPermission())
}

// startSlaveOfRelease1 lists a slave as release 1 does, which tells no format. Its next renewal puts that right.
func (s *simulation) startSlaveOfRelease1() {
	s.startSlave()
	history := Must(rpc.Call[*messages.History](s.Context(), s.NameServer.System, s.NameServer.Registry, &messages.GetHistory{BrokerName: "broker-a"}))(s)
	node := proto.CloneOf(history.Running[1])
	node.Format = 0
	Must(rpc.Call[*messages.Registered](s.Context(), s.NameServer.System, s.NameServer.Registry, &messages.Register{Node: node}))(s)
}

// startVoting makes the simulation's brokers, and a third, a voting group.
func (s *simulation) startVoting() {
	s.send(1, "makes it the founder", nil)
	require.NoError(s, s.master.Stop())
	s.Add()
	sim.Vote(s.Nodes()...)
	require.NoError(s, s.StartAll())
	time.Sleep(10 * time.Second)
	s.master = s.Leader()
	s.findsNothing()
}

func (s *simulation) overview() *messages.Overview {
	return s.askCluster(&messages.GetOverview{}).(*messages.Overview)
}

func (s *simulation) sample() *messages.Overview_Sample {
	history := s.overview().History
	return history[len(history)-1]
}

// absent has the member's name, the id and the address of each broker that the overview misses.
func (s *simulation) absent() []string {
	return collect.Map(s.overview().Absent, func(a *messages.Overview_Absent) string { return fmt.Sprintf("%s#%d %s", a.Member, a.Id, a.Address) })
}

func (s *simulation) subjects() []string {
	return collect.Map(s.diagnosis().Findings, (*messages.Diagnosis_Finding).GetSubject)
}

func addressOf(n *sim.Node) string { return n.Settings.Address() }

// steadyLoad sends and pulls loadRate messages a second, at whichever broker is the simulation's master.
type steadyLoad struct {
	*simulation
	offset int64
}

const loadRate = 20

// run calls check after each second.
func (l *steadyLoad) run(seconds int, check func()) {
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte("order")})
	for range seconds {
		l.ask(&messages.Send{Records: bytes.Repeat(record, loadRate), Batches: slices.Repeat([]uint32{1}, loadRate)})
		pull := &messages.Pull{Group: "billing", Topic: "orders", Offset: l.offset, MaxMessages: 32, Subscription: &messages.Subscription{Topic: "orders"}}
		l.offset = l.ask(pull).(*messages.Pulled).NextOffset
		time.Sleep(time.Second)
		check()
	}
}

// requireTrueRates holds for every figure of a rate, unless the overview says that it is too early to know.
func (l *steadyLoad) requireTrueRates() {
	l.Helper()
	sample := l.sample()
	topic := l.askCluster(&messages.ShowTopic{Name: "orders"}).(*messages.TopicDetail)
	group := l.askCluster(&messages.ShowGroup{Name: "billing"}).(*messages.GroupDetail)
	runtime := l.ask(&messages.GetRuntime{}).(*messages.Runtime)
	require.Equal(l, runtime.Stored.Traffic.JustBegun, topic.Summary.RateUnknown)
	require.Equal(l, runtime.Stored.Traffic.JustBegun, group.Summary.RateUnknown)
	if sample.RatesIncomplete {
		return
	}
	for name, rate := range map[string]float64{"stored": sample.InRate, "delivered": sample.OutRate, "topic": topic.Summary.InRate, "group": group.Summary.OutRate,
		"mqadmin's minute in": runtime.Stored.Traffic.Minute.Rate, "mqadmin's ten minutes out": runtime.Pulled.Traffic.TenMinutes.Rate} {
		require.InEpsilon(l, loadRate, rate, 0.25, name)
	}
}

func TestANewLeaderClaimsNoLagForAMemberThatItHasNeverHeard(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.startVoting()
		s.master.Kill()
		time.Sleep(10 * time.Second)
		require.EqualValues(s, -1, s.overview().Absent[0].Replica.LagBytes)
	})
}

func TestRatesStayTrueThroughAFailoverAndBack(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.startVoting()
		s.commit(0) // a group's rate is that of the topics which it is known to read
		first, load := s.master, &steadyLoad{simulation: s}
		load.run(10, func() {})

		first.Kill()
		time.Sleep(time.Millisecond)
		assert.True(s, s.sample().RatesIncomplete, "there is no leader")
		s.master = s.Leader()
		second := s.master
		load.run(20, load.requireTrueRates)
		require.False(s, s.sample().RatesIncomplete)

		require.NoError(s, first.Start())
		load.run(3, load.requireTrueRates)
		s.ask(&messages.TransferLeader{Name: first.Name})
		s.master = s.Leader()
		require.Same(s, first, s.master)
		load.run(12, load.requireTrueRates)
		require.False(s, s.sample().RatesIncomplete)

		// Each message has counted once, on the broker that took it, so the counters of /metrics add up.
		for n, seconds := range map[*sim.Node]int{first: 12, second: 23} {
			s.master = n
			assert.EqualValues(s, seconds*loadRate, s.ask(&messages.GetRuntime{}).(*messages.Runtime).Stored.Traffic.SinceStart.Messages, n.Name)
			assert.EqualValues(s, seconds*loadRate, s.ask(&messages.GetMeters{MaxRows: 1}).(*messages.Meters).Stored[0].Messages, n.Name)
		}
	})
}

func TestLookingAtMessagesIsNoDelivery(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.send(30, "order", nil)
		time.Sleep(6 * time.Second)
		require.Len(s, s.askCluster(&messages.FindLetters{Topic: "orders"}).(*messages.Letters).Letters, 30)
		s.ask(&messages.Pull{Group: "TOOLS_CONSUMER", Topic: "orders", Subscription: &messages.Subscription{Topic: "orders"}})
		assert.Positive(s, s.sample().InRate)
		assert.Zero(s, s.sample().OutRate)
	})
}

func TestTheHistoryMarksWhatItCouldNotKnow(t *testing.T) {
	Parallel(t)
	for name, outage := range map[string]func(*simulation){
		"the only broker stops": func(s *simulation) { require.NoError(s, s.master.Stop()) },
		"it freezes":            func(s *simulation) { s.Network.MuteNameServer(s.master) },
		"one of two stops":      func(s *simulation) { s.startAnother().Kill() },
		"only a slave is left":  func(s *simulation) { s.startSlave(); s.master.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			inSimulation(t, func(s *simulation) {
				s.send(7, "unread", nil)
				s.commit(0)
				time.Sleep(15 * time.Second)
				known := s.overview().History
				for _, sample := range known {
					require.False(s, sample.LagIncomplete || sample.RatesIncomplete)
					require.EqualValues(s, 7, sample.Lag)
				}
				outage(s)
				beganMS := time.Now().UnixMilli()
				time.Sleep(40 * time.Second)
				during := slices.DeleteFunc(s.overview().History, func(sample *messages.Overview_Sample) bool { return sample.TimeMs <= beganMS })
				require.Greater(s, len(during), 2)
				for _, sample := range during {
					require.True(s, sample.LagIncomplete && sample.RatesIncomplete)
				}
			})
		})
	}
}

func TestTheOverviewsLagIsABoundIfAGroupsIs(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.join("a", "paid")
		s.commit(0)
		assert.False(s, s.sample().LagUpTo)
		s.send(5, "has no tag", nil)
		assert.True(s, s.sample().LagUpTo)
	})
}

func TestADeadVoterKeepsItsName(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.startVoting()
		dead := s.master
		require.Equal(s, "n0", dead.Name)
		dead.Kill()
		time.Sleep(5 * time.Second)
		assert.Equal(s, []string{"n0#1 " + addressOf(dead)}, s.absent())
		assert.Equal(s, []string{"broker broker-a (n0) at " + addressOf(dead)}, s.subjects())
		assert.Equal(s, s.Leader().Name, s.overview().Brokers[0].Member)

		s.master = s.Leader()
		s.ask(&messages.RemoveMember{Name: "n0"})
		time.Sleep(2 * time.Second)
		assert.Empty(s, s.absent())

		s.master.Kill()
		time.Sleep(5 * time.Second)
		assert.Equal(s, []string{"broker broker-a", brokerWithMember(s.master)}, s.subjects())

		for _, n := range s.Nodes() {
			n.Kill()
		}
		time.Sleep(time.Second)
		assert.Equal(s, []string{"n1", "n2"}, collect.Map(s.overview().Absent, (*messages.Overview_Absent).GetMember), "n0 was removed")
		assert.Contains(s, s.diagnosis().Findings[0].Problem, "These have left the routes: broker-a.")
	})
}

func brokerWithMember(n *sim.Node) string {
	return fmt.Sprintf("broker broker-a (%s) at %s", n.Name, addressOf(n))
}

func TestADeadSlaveIsMissedAfterItsMasterRestarts(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		slave := s.startSlave()
		slave.Kill()
		require.NoError(s, s.master.Stop())
		time.Sleep(time.Second)
		assert.Equal(s, []string{"#0 " + addressOf(s.master), "#1 " + addressOf(slave)}, s.absent())

		require.NoError(s, s.master.Start())
		time.Sleep(15 * time.Second)
		assert.Equal(s, []string{"#1 " + addressOf(slave)}, s.absent())
		assert.Equal(s, []string{"broker broker-a at " + addressOf(slave)}, s.subjects())

		slave.Settings.Port++ // the same slave, somewhere else
		require.NoError(s, slave.Start())
		time.Sleep(2 * time.Second)
		assert.Empty(s, s.absent())
		s.findsNothing()
	})
}

func TestADeadMasterIsMissedBeforeAndAfterAPromotion(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		old, slave := s.master, s.startSlave()
		old.Kill()
		time.Sleep(5 * time.Second)
		assert.Equal(s, []string{"#0 " + addressOf(old)}, s.absent())
		assert.Equal(s, []string{"broker broker-a at " + addressOf(old)}, s.subjects())

		s.master = slave
		s.ask(&messages.Promote{})
		time.Sleep(5 * time.Second)
		assert.Equal(s, []string{"#1 " + addressOf(old)}, s.absent())
		assert.Equal(s, []string{"broker broker-a at " + addressOf(old)}, s.subjects())

		require.NoError(s, old.Start())
		time.Sleep(10 * time.Second)
		assert.Empty(s, s.absent())
		s.findsNothing()
	})
}

func TestADeepMailboxIsListedWithItsTopicAndQueue(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		stuck := make(chan struct{})
		defer close(stuck)
		s.master.Trace(func(_ string, message any) {
			if _, ok := message.(*messages.GetQueue); ok {
				<-stuck
			}
		})
		system, broker := s.master.Broker()
		for range 151 {
			system.Root.Send(broker, &messages.GetQueue{Topic: "orders"})
		}
		time.Sleep(time.Millisecond)
		rows := s.askCluster(&messages.ShowActors{Address: addressOf(s.master)}).(*messages.Actors).Rows
		own := slices.DeleteFunc(rows, func(row *messages.Actors_Row) bool { return row.IncludedIn == "" })
		require.Len(s, own, 1)
		assert.Equal(s, []any{"queue", "orders/0", "broker/queue*", int64(150)}, []any{own[0].Kind, own[0].Label, own[0].IncludedIn, own[0].Mailbox})
	})
}
