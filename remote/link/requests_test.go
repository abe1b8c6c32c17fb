package link

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

func TestAnswersFindTheirRequestsInAnyOrder(t *testing.T) {
	p := newPair(t)
	var askers []*actor.PID
	for _, number := range []uint32{7, 0, 7, 8} {
		p.client.ask(p.remote, number, &messages.GetOffset{})
		_, asker := expect[*messages.GetOffset](p.broker)
		askers = append(askers, asker)
	}
	for i, number := range []uint32{8, 7, 0, 7} {
		p.broker.answer(askers[3-i], &messages.Offset{Offset: int64(i)})
		p.broker.answer(askers[3-i], &messages.Offset{Offset: -1}) // a second answer is dropped
		require.EqualValues(t, i, answered[*messages.Offset](p.client, number).Offset)
	}
	require.True(t, cleared(askers[0]).Equal(p.roundTrip()), "one actor has one PID on a stream")
}

func TestFuturesAndRespondWorkInBothDirections(t *testing.T) {
	p := newPair(t)
	root := p.client.hub.system.Root
	future := root.RequestFuture(p.remote, &messages.GetOffset{}, patience)
	_, asker := expect[*messages.GetOffset](p.broker)
	p.broker.tell(asker, &messages.Offset{Offset: 4})
	answer, err := future.Result()
	require.NoError(t, err)
	require.EqualValues(t, 4, answer.(*messages.Offset).Offset)

	member := root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch ctx.Message().(type) {
		case *actor.Started:
			ctx.Request(p.remote, &messages.Heartbeat{})
		case *messages.GetSettings:
			ctx.Respond(&messages.Settings{Properties: "a=b"})
		}
	}))
	_, asker = expect[*messages.Heartbeat](p.broker)
	answer, err = p.broker.hub.system.Root.RequestFuture(cleared(asker), &messages.GetSettings{}, patience).Result()
	require.NoError(t, err)
	require.Equal(t, "a=b", answer.(*messages.Settings).Properties)

	require.NoError(t, root.StopFuture(member).Wait())
	p.broker.ask(cleared(asker), 1, &messages.GetSettings{})
	p.broker.refused(1, messages.Error_UNAVAILABLE)
}

func TestTheServingSideAsksAndPushes(t *testing.T) {
	p := newPair(t)
	p.client.ask(p.remote, 1, &messages.Heartbeat{})
	_, member := expect[*messages.Heartbeat](p.broker)

	p.broker.tell(cleared(member), &messages.MembersChanged{Group: "g"})
	changed, sender := expect[*messages.MembersChanged](p.client)
	require.Equal(t, "g", changed.Group)
	require.Nil(t, sender)

	// With a sender of its own it is a request, though the PID still has its request id.
	p.broker.ask(member, 1, &messages.GetSettings{})
	_, asker := expect[*messages.GetSettings](p.client)
	require.NotEqual(t, p.client.pid.Address, asker.Address, "a request must not look like an answer")
	p.client.answer(asker, &messages.Settings{})
	answered[*messages.Settings](p.broker, 1)

	p.broker.answer(member, &messages.Done{})
	answered[*messages.Done](p.client, 1)
}

func TestTheDiallingSideDeliversOnlyToItsSenders(t *testing.T) {
	p := newPair(t)
	bystander := newProbe(t, p.client.hub)
	member := p.roundTrip()
	p.broker.ask(actor.NewPID(member.Address, bystander.pid.Id), 1, &messages.GetSettings{})
	p.broker.refused(1, messages.Error_UNAVAILABLE)
	require.Empty(t, bystander.inbox)

	refusal := streamOf(p.client.hub, p.remote).receiveRequest(header{target: member.Id, typeName: "actor.PoisonPill"}, new(buffer.Buffer))
	require.Equal(t, messages.Error_NOT_SUPPORTED, refusal.Code)
	p.roundTrip()
}

func TestWhatCannotCrossIsAnswered(t *testing.T) {
	p := newPair(t)
	for _, message := range []any{"text", nil, &actor.PoisonPill{}} {
		p.client.ask(p.remote, 1, message)
		p.client.refused(1, messages.Error_NOT_SUPPORTED)
	}
	p.client.ask(p.remote, 2, &messages.GetOffset{Topic: "\xff"})
	p.client.refused(2, messages.Error_BAD_REQUEST)

	p.client.ask(p.remote, 3, &messages.GetOffset{})
	_, asker := expect[*messages.GetOffset](p.broker)
	p.broker.answer(asker, "text")
	p.client.refused(3, messages.Error_INTERNAL)

	p.client.hub.system.Root.Stop(p.remote)
	p.client.signal(p.remote, &actor.Restart{})
	p.roundTrip()
}

func TestARequestForAStoppedTargetIsUnavailable(t *testing.T) {
	p := newPair(t)
	p.broker.hub.system.ProcessRegistry.Remove(p.broker.pid)
	p.client.ask(p.remote, 1, sendOf(10))
	p.client.refused(1, messages.Error_UNAVAILABLE)
}

func TestTheLargestPayloadCrossesBothWaysAndOneByteMoreIsRefused(t *testing.T) {
	p := newPair(t)
	records := make([]byte, 17<<20-5) // a tag and a length take five bytes
	_, _ = rand.NewChaCha8([32]byte{}).Read(records)
	lent := bytes.Clone(records)
	p.client.ask(p.remote, 1, &messages.Send{Records: lent})
	clear(lent)
	send, asker := expect[*messages.Send](p.broker)
	require.True(t, bytes.Equal(records, send.Records))
	p.broker.answer(asker, &messages.Pulled{Records: records})
	require.True(t, bytes.Equal(records, answered[*messages.Pulled](p.client, 1).Records))

	p.client.ask(p.remote, 2, sendOf(len(records)+1))
	require.Contains(t, p.client.refused(2, messages.Error_BAD_REQUEST), "17825792 bytes")
}

func TestOrderHoldsPerSenderAcrossSizes(t *testing.T) {
	const senders, each = 4, 150
	p := newPair(t)
	var sending sync.WaitGroup
	for seed := range senders {
		from := newProbe(t, p.client.hub)
		sending.Go(func() {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for i := range int32(each) {
				if size := []int{0, 0, 0, 0, 10, 2000, 70_000, 300_000}[random.IntN(8)]; size > 0 {
					from.ask(p.remote, 0, &messages.Send{Records: bytes.Repeat([]byte{byte(i)}, size), TemplateQueues: i})
				} else {
					from.ask(p.remote, 0, &messages.GetOffset{QueueId: i})
				}
			}
		})
	}
	next := map[string]int32{}
	for range senders * each {
		message, asker := expect[any](p.broker)
		if send, ok := message.(*messages.Send); ok {
			require.Equal(t, next[asker.Id], send.TemplateQueues)
			require.Equal(t, len(send.Records), bytes.Count(send.Records, []byte{byte(send.TemplateQueues)}))
		} else {
			require.Equal(t, next[asker.Id], message.(*messages.GetOffset).QueueId)
		}
		next[asker.Id]++
		p.broker.answer(asker, &messages.Done{})
	}
	sending.Wait()
}

func TestASmallMessagePassesAnotherSendersBulk(t *testing.T) {
	p := newPair(t)
	relay := p.throughRelay()
	p.roundTrip()
	relay.frozen.Store(true)
	p.client.ask(p.remote, 1, sendOf(2*windowBytes))
	p.client.ask(p.remote, 2, &messages.GetOffset{})
	newProbe(t, p.client.hub).ask(p.remote, 1, &messages.Heartbeat{})
	p.client.tell(p.remote, &messages.Pull{}) // it may be from the sender of the bulk
	relay.frozen.Store(false)
	expect[*messages.Heartbeat](p.broker)
	expect[*messages.Send](p.broker)
	expect[*messages.GetOffset](p.broker)
	expect[*messages.Pull](p.broker)
}

func TestThePeerAddressIsFilledIn(t *testing.T) {
	p := newPair(t)
	p.client.ask(p.remote, 1, &messages.Heartbeat{Client: &messages.Client{Address: "made up"}})
	heartbeat, _ := expect[*messages.Heartbeat](p.broker)
	from, err := netip.ParseAddrPort(heartbeat.Client.Address)
	require.NoError(t, err)
	require.True(t, from.Addr().IsLoopback())
	require.NotEqual(t, p.address, from.String())

	own, six := netip.MustParseAddrPort("192.0.2.1:5"), netip.MustParseAddrPort("[::1]:5")
	encode := func(hosts ...netip.AddrPort) (records []byte) {
		for _, host := range hosts {
			records = messages.AppendRecord(records, &messages.Fields{Topic: "t", BornHost: host, Body: []byte("body")})
		}
		return append(records, "torn"...)
	}
	p.client.ask(p.remote, 2, &messages.Send{Records: encode(netip.AddrPort{}, own, six, netip.AddrPort{})})
	send, _ := expect[*messages.Send](p.broker)
	require.Equal(t, encode(from, own, six, from), send.Records)
}

func TestAnUnansweredRequestExpires(t *testing.T) {
	quick := func(l *limits) { l.beat, l.expiry = 40*time.Millisecond, time.Millisecond }
	slow := func(l *limits) { l.beat = 40 * time.Millisecond }
	for name, sides := range map[string][2]tweak{"at the asker": {quick, slow}, "at the answerer": {slow, quick}} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, sides[0])
			p.startNode(sides[1])
			p.client.ask(p.remote, 1, sendOf(10))
			_, asker := expect[*messages.Send](p.broker)
			require.Contains(t, p.client.refused(1, messages.Error_UNCERTAIN), "expired")
			p.broker.answer(asker, &messages.Sent{})
			p.broker.tell(cleared(asker), &messages.MembersChanged{})
			expect[*messages.MembersChanged](p.client)
			eventually(t, func() bool { return creditTaken(p.server.Load()) == 0 })
		})
	}
}

func TestFinishedFuturesAreForgotten(t *testing.T) {
	p := newPair(t)
	for range 300 {
		future := p.client.hub.system.Root.RequestFuture(p.remote, &messages.GetOffset{}, patience)
		_, asker := expect[*messages.GetOffset](p.broker)
		p.broker.answer(asker, &messages.Offset{})
		require.NoError(t, future.Wait())
	}
	s := streamOf(p.client.hub, p.remote)
	require.Less(t, locked(s, func() int { return len(s.senders) + s.outbound.Len() }), 100)
}

func TestTwoHubsShareASystem(t *testing.T) {
	p := newPair(t)
	p.client = newProbe(t, NewHub(p.broker.hub.system, nil))
	t.Cleanup(p.client.hub.Close)
	p.remote = p.client.hub.PID(p.address, BrokerTarget)
	p.roundTrip()
	p.client.hub.Close()

	p.client = newProbe(t, p.broker.hub) // which now dials itself
	p.remote = p.client.hub.PID(p.address, BrokerTarget)
	p.roundTrip()
}
