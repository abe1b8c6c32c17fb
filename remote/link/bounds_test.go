package link

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func creditTaken(s *Server) int64 { return s.credits.UsedBytes() }

func TestAFullQueueRefusesBulkAtOnceAndStillTakesSmallRequests(t *testing.T) {
	p := newPair(t, func(l *limits) { l.bulkQueueBytes, l.smallQueueBytes = 10_000, 10_500 })
	relay := p.throughRelay()
	relay.frozen.Store(true)
	p.client.ask(p.remote, 1, sendOf(9600))
	p.client.ask(p.remote, 2, sendOf(1))
	p.client.ask(p.remote, 3, &messages.GetOffset{})
	p.client.ask(p.remote, 4, &messages.GetOffset{Topic: string(make([]byte, 500))})
	require.Len(t, p.client.inbox, 2)
	require.Contains(t, p.client.refused(2, messages.Error_UNAVAILABLE), "queue is full")
	p.client.refused(4, messages.Error_UNAVAILABLE)

	relay.frozen.Store(false)
	expect[*messages.Send](p.broker)
	expect[*messages.GetOffset](p.broker)
	p.client.ask(p.remote, 5, sendOf(9600))
	expect[*messages.Send](p.broker)
}

func TestOutOfCreditTheServerStopsReadingUntilAnAnswer(t *testing.T) {
	p := newPair(t, quickBeats, func(l *limits) { l.SendBytes, l.SendWait = 1000, time.Hour })
	p.client.ask(p.remote, 1, sendOf(1000))
	_, first := expect[*messages.Send](p.broker)
	p.client.ask(p.remote, 2, sendOf(10))
	p.client.ask(p.remote, 3, sendOf(2*windowBytes)) // shuts the window, so the client cannot beat
	s := streamOf(p.broker.hub, first)
	eventually(t, s.paused.Load)

	other := newProbe(t, newHub(t, quickBeats))
	other.ask(other.hub.PID(p.address, BrokerTarget), 1, sendOf(7))
	send, _ := expect[*messages.Send](p.broker)
	require.Len(t, send.Records, 7, "another stream has its own credit")

	select {
	case <-s.done:
		require.FailNow(t, "the pause was taken for the peer's death")
	case <-time.After(3 * silentBeats * s.hub.limits.beat):
	}
	require.Empty(t, p.broker.inbox)
	p.broker.answer(first, &messages.Sent{})
	answered[*messages.Sent](p.client, 1)
	expect[*messages.Send](p.broker)
	expect[*messages.Send](p.broker)
}

func TestAfterTheWaitSendsAreRefusedAndOtherRequestsGetThrough(t *testing.T) {
	p := newPair(t, func(l *limits) { l.SendBytes, l.SendWait = 1000, 100*time.Millisecond })
	p.client.tell(p.remote, sendOf(1000)) // a one-way Send takes credit too
	_, first := expect[*messages.Send](p.broker)
	const refusals = 200 // too many to wait for one by one
	for number := range uint32(refusals) {
		p.client.ask(p.remote, number, sendOf(10))
	}
	p.client.tell(p.remote, &messages.Heartbeat{})
	expect[*messages.Heartbeat](p.broker)
	for number := range uint32(refusals) {
		require.Contains(t, p.client.refused(number, messages.Error_UNAVAILABLE), "busy")
	}
	p.broker.answer(first, &messages.Sent{})
	p.roundTrip()
	p.client.ask(p.remote, 1, sendOf(10))
	expect[*messages.Send](p.broker)
}

func TestAServersCreditIsSharedAndOutlivesAStream(t *testing.T) {
	p := newPair(t, func(l *limits) { l.ServerSendBytes, l.SendWait = 1000, 10*time.Millisecond })
	p.client.ask(p.remote, 1, sendOf(1000))
	_, first := expect[*messages.Send](p.broker)
	p.broker.watch(cleared(first))
	p.client.hub.Close()
	p.broker.terminated(cleared(first))

	other := newProbe(t, newHub(t))
	remote := other.hub.PID(p.address, BrokerTarget)
	other.ask(remote, 1, sendOf(10))
	other.refused(1, messages.Error_UNAVAILABLE)
	p.broker.answer(first, &messages.Sent{})
	require.Zero(t, creditTaken(p.server.Load()))
	other.ask(remote, 2, sendOf(10))
	expect[*messages.Send](p.broker)
}

func TestPendingRequestsAreCapped(t *testing.T) {
	few, many := func(l *limits) { l.pending = 3 }, func(*limits) {}
	for name, sides := range map[string][2]tweak{"by the asker": {few, many}, "by the answerer": {many, few}} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, sides[0])
			p.startNode(sides[1])
			var asker *actor.PID
			for number := range uint32(3) {
				p.client.ask(p.remote, number, &messages.Pull{})
				_, asker = expect[*messages.Pull](p.broker)
			}
			p.client.ask(p.remote, 3, &messages.Pull{})
			p.client.refused(3, messages.Error_UNAVAILABLE)
			p.broker.answer(asker, &messages.Pulled{})
			answered[*messages.Pulled](p.client, 2)
			p.roundTrip()
		})
	}
}

func TestAPeerThatDoesNotReadGetsErrorsInPlaceOfRecords(t *testing.T) {
	const pulls, room = 40, 1 << 20
	p := newPair(t, func(l *limits) { l.PullReplyBytes = room })
	raw := dialRaw(t, p.address).open()
	for id := range uint64(pulls) {
		raw.send(wrap(id+1, &messages.Pull{}))
		_, asker := expect[*messages.Pull](p.broker)
		p.broker.answer(asker, &messages.Pulled{Records: make([]byte, 200_000)})
		s := streamOf(p.broker.hub, asker)
		require.Less(t, locked(s, func() int { return int(s.out.backlog.Bytes()) }), room+pulls*2*entryBytes)
	}
	types := map[string]int{}
	for id := range uint64(pulls) {
		e := raw.next()
		require.Equal(t, id+1, e.RequestId)
		if types[e.Type]++; e.Type != "troupe.v1.Pulled" {
			require.Equal(t, messages.Error_UNAVAILABLE, refusalIn(t, e).Code)
		}
	}
	require.GreaterOrEqual(t, types["troupe.v1.Pulled"], 5)
	require.Greater(t, types["troupe.v1.Error"], pulls/2)
}

func TestAPeerThatLetsOtherAnswersPileUpLosesItsStream(t *testing.T) {
	p := newPair(t, func(l *limits) { l.CloseReplyBytes, l.beat = 1<<20, time.Hour })
	raw := dialRaw(t, p.address).open()
	var askers []*actor.PID
	for id := range uint64(20) {
		raw.send(wrap(id+1, &messages.GetOffset{}))
		_, asker := expect[*messages.GetOffset](p.broker)
		askers = append(askers, asker)
	}
	p.broker.watch(askers[0])
	for _, asker := range askers {
		p.broker.answer(asker, &messages.Settings{Properties: string(make([]byte, 200_000))})
	}
	p.broker.terminated(askers[0])
}
