package client_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

// withSlave makes the test parallel, and gives it a master and a slave that both have the topic's one queue.
func withSlave(t *testing.T, settings ...string) (names, master, slave *server) {
	t.Parallel()
	names = startNameServer(t)
	master = startBroker(t, names.NameServer(), settings...)
	master.putTopic(topic, 1)
	slave = startBroker(t, names.NameServer(), append(settings, "brokerRole=SLAVE", "brokerId=1")...)
	eventually(t, "the slave has the topic", func() bool {
		_, err := exchange(t, slave.Broker(), link.BrokerTarget, &messages.GetTopics{Name: new(topic)})
		return err == nil
	})
	return names, master, slave
}

func (s *server) awaitStored(count int) {
	s.t.Helper()
	eventually(s.t, "the broker has every message", func() bool { return s.stored(0) == int64(count) })
}

func TestSendThatNoSlaveHasSaysSoAndIsNotRepeated(t *testing.T) {
	master, mq := single(t, 1, "brokerRole=SYNC_MASTER")
	receipt, err := mq.Send(t.Context(), text("alone"))
	require.ErrorIs(t, err, client.ErrMasterOnly)
	require.NotErrorIs(t, err, client.ErrUnavailable)
	require.EqualError(t, err, "troupe: stored on the master only: no slave is in step")
	failure, _ := errors.AsType[*client.SendError](err)
	require.True(t, failure.MaybeStored)
	require.Equal(t, receipt.ID, firstOf(t, mq, topic).ID)
	receipts, err := mq.SendBatch(t.Context(), []client.Message{text("a"), text("b")})
	require.ErrorIs(t, err, client.ErrMasterOnly)
	require.Equal(t, []int64{1, 2}, []int64{receipts[0].Offset, receipts[1].Offset})

	_, err = mq.SendInTransaction(t.Context(), "shop", text("half"), func(context.Context, string) error {
		t.Error("the local transaction has run")
		return nil
	})
	require.ErrorIs(t, err, client.ErrUnavailable)
	undecided, err := exchange(t, master.Broker(), link.BrokerTarget, &messages.ListTransactions{})
	require.NoError(t, err)
	require.Empty(t, undecided.(*messages.Transactions).Transactions)
	master.awaitStored(3)

	startBroker(t, master.NameServer(), "brokerRole=SLAVE", "brokerId=1")
	eventually(t, "the slave confirms sends", func() bool {
		_, err := mq.Send(t.Context(), text("copied"))
		return err == nil
	})
}

func TestConsumerCarriesOnFromTheSlaveAndReturns(t *testing.T) {
	names, master, slave := withSlave(t)
	f := &traffic{t: t, mq: dial(t, names.NameServer())}
	stop := consume(t, f.mq, f.handle)
	f.round()
	require.NoError(t, stop())
	f.send()
	slave.awaitStored(40)
	eventually(t, "the slave has the offset", func() bool { return slave.committed(0) == 20 })
	master.stop()

	var ordered recorder
	consumeAs(t, dial(t, names.NameServer()), "audit", topic, ordered.handle, client.Ordered())
	consume(t, dial(t, names.NameServer()), f.handle)
	f.await(t, numbered(0, 40)...)
	eventually(t, "the slave takes commits", func() bool { return slave.committed(0) == 40 })
	require.Empty(t, ordered.list(), "order needs the master's lease")

	master.startAgain()
	slave.stop()
	f.round()
	require.Equal(t, numbered(0, 60), f.sorted())
	ordered.await(t, numbered(0, 60)...)
	require.Equal(t, numbered(0, 60), ordered.list())
	eventually(t, "the master takes commits", func() bool { return master.committed(0) == 60 })
}

func TestSlaveThatIsBehindMovesNoConsumer(t *testing.T) {
	names, master, slave := withSlave(t)
	f := &traffic{t: t, mq: dial(t, names.NameServer())}
	consume(t, f.mq, f.handle)
	f.round()
	slave.awaitStored(20)
	slave.stop()
	f.round()
	master.stop()
	slave.startAgain()
	eventually(t, "the consumer has joined the slave", func() bool {
		_, err := exchange(t, slave.Broker(), link.BrokerTarget, &messages.GetMembers{Group: group})
		return err == nil
	})
	master.startAgain()
	f.round()
	require.Equal(t, numbered(0, 60), f.sorted())
}

func TestConsumerPullsFromTheMemberSuggested(t *testing.T) {
	names, master, slave := withSlave(t, "slaveReadEnable=true", "accessMessageInMemoryMaxRatio=0")
	f := &traffic{t: t, mq: dial(t, names.NameServer())}
	f.send()
	slave.awaitStored(20)
	r := reader(t, f.mq, "", client.FromFirst(), client.MaxCached(1, 1<<20))
	servedBy := map[string]bool{}
	for i, body := range numbered(0, 20) {
		d := next(t, r)
		require.Equal(t, body, string(d.Body))
		host, _, err := messages.ParseOffsetID(d.OffsetID())
		require.NoError(t, err)
		if servedBy[host.String()] = true; i == 10 {
			slave.stop()
		}
	}
	require.Equal(t, map[string]bool{master.Broker(): true, slave.Broker(): true}, servedBy)
}

func TestLookUpsOutliveTheNodeThatAnIDNames(t *testing.T) {
	names, master, slave := withSlave(t)
	slave.makeHost()
	mq := dial(t, names.NameServer())
	_, err := mq.Send(t.Context(), client.Message{Topic: topic, Body: []byte("kept"), Keys: []string{"key"}})
	require.NoError(t, err)
	id := firstOf(t, mq, topic).OffsetID()
	slave.awaitStored(1)
	master.stop()
	d, err := mq.Get(t.Context(), id)
	require.NoError(t, err)
	require.Equal(t, "kept", string(d.Body))
	for _, q := range []client.Query{{Topic: topic}, {Topic: topic, Key: "key"}} {
		found, err := mq.Find(t.Context(), q)
		require.NoError(t, err)
		require.Equal(t, []string{"kept"}, bodiesOf(found))
	}
	_, err = mq.ResetOffsets(t.Context(), group, topic, d.StoredAt)
	require.ErrorIs(t, err, client.ErrUnavailable)
}
