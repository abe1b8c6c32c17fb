package link

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/troupemq/troupe/messages"
)

func quickBeats(l *limits) { l.beat = 50 * time.Millisecond }

func (p *probe) terminated(who *actor.PID) {
	p.t.Helper()
	notice, _ := expect[*actor.Terminated](p)
	require.True(p.t, notice.Who.Equal(who), "%v ended, not %v", notice.Who, who)
}

func TestARefusedDialNamesAddressAndCause(t *testing.T) {
	listener := listen(t, nil)
	require.NoError(t, listener.Close())
	client := newProbe(t, newHub(t, func(l *limits) { l.dial = time.Hour }))
	remote := client.hub.PID(listener.Addr().String(), BrokerTarget)
	for number := range uint32(2) {
		client.ask(remote, number, &messages.GetOffset{})
		text := client.refused(number, messages.Error_UNAVAILABLE)
		require.Contains(t, text, listener.Addr().String())
		require.Contains(t, text, "refused")
	}
	client.watch(remote)
	client.terminated(remote)
}

func TestRequestsWaitForADialUpToItsLimit(t *testing.T) {
	p := newPair(t, func(l *limits) { l.dial = 300 * time.Millisecond })
	relay := p.throughRelay()
	relay.frozen.Store(true)
	p.client.ask(p.remote, 1, sendOf(10))
	p.client.ask(p.remote, 2, &messages.GetOffset{})
	require.Contains(t, p.client.refused(1, messages.Error_UNAVAILABLE), "no connection within 300ms")
	p.client.refused(2, messages.Error_UNAVAILABLE)

	p.client.ask(p.remote, 3, &messages.Heartbeat{})
	relay.frozen.Store(false)
	expect[*messages.Heartbeat](p.broker)
}

func TestAPIDOutlivesARestartAndOldAnswersCompleteNothing(t *testing.T) {
	p := newPair(t)
	p.client.ask(p.remote, 1, &messages.GetOffset{})
	_, oldAsker := expect[*messages.GetOffset](p.broker)
	p.client.watch(p.remote)
	p.server.Load().stop(context.Background())
	require.Contains(t, p.client.refused(1, messages.Error_UNCERTAIN), p.address)
	p.client.terminated(p.remote)

	p.client.ask(p.remote, 1, &messages.GetOffset{})
	p.client.refused(1, messages.Error_UNAVAILABLE)

	p.server.Store(p.broker.hub.NewServer(brokerTargets(p.broker.pid), nil))
	p.client.ask(p.remote, 1, &messages.GetOffset{})
	_, asker := expect[*messages.GetOffset](p.broker)
	require.NotEqual(t, oldAsker.Address, asker.Address)
	p.broker.answer(oldAsker, &messages.Offset{Offset: 1})
	p.broker.answer(asker, &messages.Offset{Offset: 2})
	require.EqualValues(t, 2, answered[*messages.Offset](p.client, 1).Offset)

	p.client.watch(p.remote)
	p.broker.hub.Close()
	p.client.terminated(p.remote)
	p.startNode()
	p.roundTrip()
}

func TestWatchersOnTheServingSideLearnOfAClose(t *testing.T) {
	p := newPair(t)
	member := p.roundTrip()
	s := streamOf(p.broker.hub, member)
	quitter := newProbe(t, p.broker.hub)
	quitter.watch(member)
	quitter.signal(cleared(member), &actor.Unwatch{Watcher: quitter.pid})
	require.Zero(t, locked(s, func() int { return len(s.watches) }))

	p.broker.watch(member)
	p.broker.ask(member, 1, &messages.GetSettings{})
	expect[*messages.GetSettings](p.client)
	p.client.hub.Close()
	p.broker.refused(1, messages.Error_UNCERTAIN)
	p.broker.terminated(member)

	eventually(t, func() bool { return streamOf(p.broker.hub, member) == nil })
	for _, late := range []*actor.PID{member, {Address: member.Address, Id: member.Id, RequestId: 3}} {
		p.broker.watch(late)
		p.broker.terminated(late)
		p.broker.ask(late, 2, &messages.GetSettings{})
		p.broker.refused(2, messages.Error_UNAVAILABLE)
	}
	require.Empty(t, quitter.inbox)
}

func TestAnActorsWatchDialsAndEndsWithTheStream(t *testing.T) {
	p := newPair(t)
	p.client.hub.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch m := ctx.Message().(type) {
		case *actor.Started:
			ctx.Watch(p.remote)
		case *actor.Terminated:
			ctx.Send(p.client.pid, m)
		}
	}))
	eventually(t, func() bool { return streamOf(p.client.hub, p.remote) != nil })
	p.roundTrip()
	p.server.Load().Shutdown(context.Background())
	p.client.terminated(p.remote)
}

func TestABlackHoleIsNoticedOnBothSides(t *testing.T) {
	p := newPair(t, quickBeats)
	relay := p.throughRelay()
	member := p.roundTrip()
	p.broker.watch(member)
	relay.frozen.Store(true)
	p.client.ask(p.remote, 1, &messages.GetOffset{})
	p.client.ask(p.remote, 2, sendOf(2*windowBytes))
	require.Contains(t, p.client.refused(1, messages.Error_UNCERTAIN), "silent")
	p.client.refused(2, messages.Error_UNAVAILABLE) // its last part never left
	p.broker.terminated(member)

	relay.frozen.Store(false)
	p.roundTrip()
}

func TestASlowParcelIsNotADeadPeer(t *testing.T) {
	p := newPair(t, quickBeats)
	relay := p.throughRelay()
	relay.delay.Store(int64(8 * time.Millisecond)) // ten beats for a parcel
	p.client.ask(p.remote, 1, sendOf(parcelBytes-100))
	_, asker := expect[*messages.Send](p.broker)
	p.broker.answer(asker, &messages.Sent{})
	answered[*messages.Sent](p.client, 1)
}

func TestAnIdleLinkStaysOpen(t *testing.T) {
	p := newPair(t, quickBeats)
	member := p.roundTrip()
	select {
	case <-streamOf(p.client.hub, p.remote).done:
	case <-time.After(2 * silentBeats * p.client.hub.limits.beat):
	}
	require.True(t, member.Equal(p.roundTrip()))
}

func TestAConnectionThatOpensNoLinkIsClosed(t *testing.T) {
	p := newPair(t, func(l *limits) { l.handshake = 20 * time.Millisecond })
	conn, err := net.Dial("tcp", p.address)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.ReadAll(conn)
	require.NoError(t, err)
}

func TestCloseSendsWhatIsQueuedAndLeavesNoGoroutine(t *testing.T) {
	p := newPair(t, func(l *limits) { l.flush = patience })
	before := goleak.IgnoreCurrent()
	for range 20 {
		p.client.tell(p.remote, sendOf(400_000))
	}
	p.client.tell(p.remote, &messages.Heartbeat{})
	p.client.hub.Close()
	require.Len(t, p.broker.inbox, 21)

	p.client.ask(p.remote, 1, &messages.GetOffset{})
	p.client.refused(1, messages.Error_UNAVAILABLE)
	p.client.watch(p.remote)
	p.client.terminated(p.remote)
	p.broker.hub.Close()
	goleak.VerifyNone(t, before)
}

func TestCloseDoesNotWaitForABlackHole(t *testing.T) {
	p := newPair(t, func(l *limits) { l.flush, l.beat = 20*time.Millisecond, time.Hour })
	relay := p.throughRelay()
	member := p.roundTrip()
	relay.frozen.Store(true)
	p.client.ask(p.remote, 1, sendOf(2*windowBytes))
	p.broker.ask(member, 1, sendOf(messages.MaxSendBytes)) // more than the sockets hold
	p.client.hub.Close()
	p.broker.hub.Close()
	p.client.refused(1, messages.Error_UNAVAILABLE)
	p.broker.refused(1, messages.Error_UNAVAILABLE)
}

func TestShutdownFinishesRequestsInFlightButNotHeldPulls(t *testing.T) {
	p := newPair(t, func(l *limits) { l.flush = patience })
	p.client.ask(p.remote, 1, &messages.Pull{HoldMs: 60_000})
	p.client.ask(p.remote, 2, &messages.Pull{})
	expect[*messages.Pull](p.broker)
	_, asker := expect[*messages.Pull](p.broker)

	server, stopped := p.server.Load(), make(chan struct{})
	go func() {
		defer close(stopped)
		server.Shutdown(context.Background())
	}()
	eventually(t, func() bool {
		server.mu.Lock()
		defer server.mu.Unlock()
		return server.closed
	})
	p.client.ask(p.remote, 3, sendOf(10))
	require.Contains(t, p.client.refused(3, messages.Error_UNAVAILABLE), "shutting down")

	p.broker.answer(asker, &messages.Pulled{Records: make([]byte, 2*windowBytes)})
	require.Len(t, answered[*messages.Pulled](p.client, 2).Records, 2*windowBytes)
	p.client.refused(1, messages.Error_UNAVAILABLE)
	<-stopped
	require.Empty(t, p.broker.inbox)
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	p := newPair(t)
	p.client.ask(p.remote, 1, sendOf(10))
	expect[*messages.Send](p.broker)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	p.server.Load().Shutdown(ctx)
	p.client.refused(1, messages.Error_UNCERTAIN)
	p.server.Load().Shutdown(context.Background())
}

func TestEveryRequestIsAnsweredOnceWhileServersComeAndGo(t *testing.T) {
	const rounds, each = 20, 100
	p := newPair(t, func(l *limits) { l.redialPause = 0 })
	node := p.broker.hub
	echo := node.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if get, ok := ctx.Message().(*messages.GetOffset); ok {
			ctx.Respond(&messages.Offset{Offset: int64(get.QueueId)})
		}
	}))
	for round := range rounds {
		server := node.NewServer(brokerTargets(echo), nil)
		p.server.Swap(server).stop(context.Background())
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for len(p.client.inbox) < round {
				time.Sleep(10 * time.Microsecond)
			}
			ctx, cancel := context.WithTimeout(context.Background(), time.Duration(round%2)*time.Second)
			defer cancel()
			server.Shutdown(ctx)
		}()
		for i := range int32(each) {
			p.client.ask(p.remote, uint32(i), &messages.GetOffset{QueueId: i})
			time.Sleep(time.Duration(i%10/9) * time.Microsecond)
		}
		<-stopped
		seen := map[uint32]bool{}
		for range each {
			answer, sender := expect[any](p.client)
			if offset, ok := answer.(*messages.Offset); ok {
				require.EqualValues(t, sender.RequestId, offset.Offset)
			}
			seen[sender.RequestId] = true
		}
		require.Len(t, seen, each)
	}
	p.client.hub.Close()
	require.Empty(t, p.client.inbox)
}
