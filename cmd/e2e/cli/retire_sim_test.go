package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/sim"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

func (s *simulation) drain() *messages.BrokerDrain {
	s.Helper()
	return s.askCluster(&messages.DrainBroker{BrokerName: "broker-a", Force: true}).(*messages.BrokerDrain)
}

func (s *simulation) tryCluster(request proto.Message) error {
	_, err := rpc.Call[proto.Message](s.Context(), s.NameServer.System, s.NameServer.ClusterAdmin, request)
	return err
}

func (s *simulation) askRegistry(request proto.Message) proto.Message {
	s.Helper()
	return Must(rpc.Call[proto.Message](s.Context(), s.NameServer.System, s.NameServer.Registry, request))(s)
}

func (s *simulation) ordersAreWritable() bool {
	s.Helper()
	return s.askRegistry(&messages.GetRoute{Topic: "orders"}).(*messages.Route).Queues[0].Perm&messages.PermWrite != 0
}

// vote makes the master the founder of a voting group of three.
func (s *simulation) vote() {
	s.Add()
	require.NoError(s, s.master.Stop())
	sim.Vote(s.Nodes()...)
	require.NoError(s, s.StartAll())
	time.Sleep(10 * time.Second)
	s.master = s.Leader()
}

// restartLeader has another member lead.
func (s *simulation) restartLeader() {
	require.NoError(s, s.master.Stop())
	time.Sleep(time.Second)
	require.NoError(s, s.master.Start())
	time.Sleep(5 * time.Second)
	require.NotEqual(s, s.master, s.Leader())
	s.master = s.Leader()
}

func TestADrainCountsAllThatIsLeft(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.ask(&messages.SendBack{Group: "billing", LogOffset: s.send(3, "order", nil), DelayLevel: -1})
		s.commit(1)
		s.ask(&messages.Pop{Group: "audit", Topic: "orders", MaxMessages: 1, InvisibleMs: 600_000, FromFirst: true})
		s.send(1, "later", messages.Properties(nil).Append(messages.PropertyDelaySeconds, "3600"))
		s.send(1, "half", messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, "shop"))
		time.Sleep(time.Second) // for the new group to become known

		left := s.drain()
		require.InDelta(s, time.Now().Add(time.Hour).UnixMilli(), left.LastTimerMs, 3000)
		require.Positive(s, left.LastMessageMs)
		left.LastTimerMs, left.LastMessageMs = 0, 0
		require.EqualExportedValues(s, &messages.BrokerDrain{BrokerName: "broker-a", Draining: true, Timers: 1, Transactions: 1, SoleTopics: []string{"orders"},
			Groups: []*messages.BrokerDrain_Group{{Name: "audit", Unread: 2, InFlight: 1}, {Name: "billing", Unread: 2, UnreadUpTo: true, DeadLetters: 1}}}, left)
	})
}

func TestADrainOutlastsAFailoverAndAWipeDoesNot(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.send(1, "makes it the founder", nil)
		s.commit(1)
		s.vote()
		s.askRegistry(&messages.SetWritable{BrokerName: "broker-a"})
		s.askCluster(&messages.SaveTopic{Name: "another", Create: true})
		time.Sleep(time.Minute)
		require.False(s, s.ordersAreWritable())
		s.restartLeader()
		require.True(s, s.ordersAreWritable())

		s.drain()
		s.restartLeader()
		require.False(s, s.ordersAreWritable())
		s.askCluster(&messages.DrainBroker{BrokerName: "broker-a", Undo: true})
		require.True(s, s.ordersAreWritable())

		require.True(s, s.drain().Empty)
		require.NoError(s, s.master.Stop())
		for _, n := range s.Nodes() {
			require.NoError(s, n.Stop())
		}
		time.Sleep(time.Second)
		s.askCluster(&messages.ForgetBroker{BrokerName: "broker-a"})
	})
}

func TestAMessageAfterTheLastLookKeepsABrokerFromBeingForgotten(t *testing.T) {
	Parallel(t)
	for name, properties := range map[string]messages.Properties{"plain": nil, "delayed": messages.Properties(nil).Append(messages.PropertyDelaySeconds, "3600")} {
		t.Run(name, func(t *testing.T) {
			inSimulation(t, func(s *simulation) {
				require.True(s, s.drain().Empty)
				s.send(1, "by an old route", properties)
				require.NoError(s, s.master.Stop())
				require.ErrorContains(s, s.tryCluster(&messages.ForgetBroker{BrokerName: "broker-a"}), "not known to be empty")
				s.askCluster(&messages.ForgetBroker{BrokerName: "broker-a", Force: true})
				require.Empty(s, s.diagnosis().Missing)
			})
		})
	}
}

func TestACrashAfterTheLastLookKeepsABrokerFromBeingForgotten(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		require.True(s, s.drain().Empty)
		s.master.Kill() // it may have stored a message that it has not told of
		time.Sleep(time.Minute)
		require.ErrorContains(s, s.tryCluster(&messages.ForgetBroker{BrokerName: "broker-a"}), "not known to be empty")
	})
}

func TestADrainCountsRetriesThatNoConsumerHasAskedFor(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.ask(&messages.SendBack{Group: "billing", LogOffset: s.send(1, "order", nil), DelayLevel: 1})
		s.commit(1)
		time.Sleep(time.Minute)
		require.EqualExportedValues(s, []*messages.BrokerDrain_Group{{Name: "billing", Unread: 1}}, s.drain().Groups)
	})
}

func TestADrainCountsQueuesThatATopicNoLongerHas(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		setQueues := func(count int32) {
			s.askCluster(&messages.SaveTopic{Name: "orders", ReadQueues: &count, WriteQueues: &count})
		}
		setQueues(2)
		s.ask(&messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "orders", QueueID: 1, Body: []byte("order")}), Batches: []uint32{1}})
		setQueues(1)
		require.EqualExportedValues(s, []*messages.BrokerDrain_Topic{{Name: "orders", Messages: 1}}, s.drain().UnreadTopics)
		s.commit(0)
		require.EqualExportedValues(s, []*messages.BrokerDrain_Group{{Name: "billing", Unread: 1, UnreadUpTo: true}}, s.drain().Groups)
	})
}

func TestTheNameServerNeedsNoClientPort(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		s.Network.BlockClientPorts()
		s.startSlave()
		sent := s.askCluster(&messages.SendLetter{Topic: "orders", Body: []byte("order")}).(*messages.Letter)
		require.Equal(s, "order", string(s.askCluster(&messages.ShowLetter{Id: sent.OffsetId}).(*messages.Life).Letter.Body))
	})
}

func TestAnOffsetIDNeverShowsTheMessageOfABrokerThatOnlyTookItsAddress(t *testing.T) {
	Parallel(t)
	inSimulation(t, func(s *simulation) {
		first, second := s.master, s.Nodes()[1]
		second.Settings.Name = "broker-b"
		require.NoError(s, second.Start())
		s.askCluster(&messages.SaveTopic{Name: "orders", Create: true})
		place := s.send(1, "of a", nil)
		s.master = second
		require.Equal(s, place, s.send(1, "of b", nil), "the two logs are alike")
		s.master = first
		sharedID := string(messages.AppendOffsetID(nil, first.Settings.Host(), place))
		place = s.send(1, "only a has", nil)
		ownID := string(messages.AppendOffsetID(nil, first.Settings.Host(), place))
		s.commit(2)
		s.ask(&messages.SendBack{Group: "billing", LogOffset: place, DelayLevel: -1})

		require.NoError(s, first.Stop())
		require.NoError(s, second.Stop())
		first.Settings.Port, second.Settings.Port = second.Settings.Port, first.Settings.Port
		require.NoError(s, second.Start())
		require.ErrorContains(s, s.tryCluster(&messages.ShowLetter{Id: sharedID}), "may be a message of any of them")
		require.NoError(s, first.Start())
		require.ErrorContains(s, s.tryCluster(&messages.ShowLetter{Id: sharedID}), "name one as broker-a:"+sharedID)

		show := func(id string) *messages.Life { return s.askCluster(&messages.ShowLetter{Id: id}).(*messages.Life) }
		require.Equal(s, "of a", string(show("broker-a:"+sharedID).Letter.Body))
		life := show(ownID)
		require.Equal(s, "only a has", string(life.Letter.Body))
		require.Equal(s, messages.Life_Reader_DEAD, life.Readers[0].State, "its dead letter goes by the old id")
		require.EqualValues(s, 1, s.askCluster(&messages.Redrive{Group: "billing", Ids: []string{ownID}}).(*messages.Redriven).Letters)
		s.commit(2)
		require.Empty(s, s.diagnosis().Missing)
	})
}
