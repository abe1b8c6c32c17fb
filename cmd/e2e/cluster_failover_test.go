package e2e

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

func TestClusterGoesOnWhenItsLeaderIsKilled(t *testing.T) {
	takeTurn(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.nameServer, leader)
	for range 2 {
		leader.Kill()
		load.goesOnAfter("the leader's kill")
		b.start(leader)
		leader = b.settled(b.all...)
	}
	load.finish(b.all...)
}

func TestClusterGoesOnWhenItsLeaderFreezes(t *testing.T) {
	takeTurn(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.nameServer, leader)
	require.NoError(t, leader.WhileFrozen(func() { load.goesOnAfter("the leader froze") }))
	b.settled(b.all...)
	load.finish(b.all...)
}

func TestClusterKeepsAllWhenEveryMemberIsKilled(t *testing.T) {
	takeTurn(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.nameServer, leader)
	var killing sync.WaitGroup
	for _, member := range b.all {
		killing.Go(member.Kill)
	}
	killing.Wait()
	b.start(b.except(leader)...) // the two that may be behind
	load.goesOnAfter("two members were back")
	b.start(leader)
	b.settled(b.all...)
	load.finish(b.all...)
}

func TestClusterFailsNoSendInARollingRestart(t *testing.T) {
	takeTurn(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.nameServer, leader)
	for _, member := range append(b.except(leader), leader) {
		require.NoError(t, member.Stop())
		load.goesOnAfter("a clean stop")
		b.start(member)
		b.settled(b.all...)
	}
	require.Contains(t, leader.Stderr(), "no longer leads")
	require.Contains(t, leader.Stdout(), "synced on a majority")
	load.finish(b.all...)
}

// relay stands before a replication port. While it is deaf, nothing that the others
// send gets through, and what the member itself sends is not touched.
type relay struct{ deaf atomic.Bool }

// startRelay takes over a broker's replication address: the same port on another loopback host.
func startRelay(t *testing.T, member *process.Server) *relay {
	r, target := new(relay), member.Replica
	member.Replica = strings.Replace(target, "127.0.0.1", "127.0.0.2", 1)
	member.Set("bindAddress=127.0.0.1")
	listener := must(net.Listen("tcp", member.Replica))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.pass(conn, target)
		}
	}()
	return r
}

func (r *relay) pass(from net.Conn, target string) {
	defer from.Close()
	to, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer to.Close()
	go func() {
		_, _ = io.Copy(from, to)
		from.Close()
	}()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if r.deaf.Load() {
			_, _ = io.Copy(io.Discard, from) // with a gap in it, the stream is of no more use
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func TestClusterLeaderThatCannotHearAcknowledgesNothing(t *testing.T) {
	takeTurn(t)
	b := newBrokers(t, startNameServer(t).NameServer)
	relays := map[*process.Server]*relay{}
	for range 3 {
		member := b.add()
		relays[member] = startRelay(t, member)
	}
	b.enlist(b.all...)
	b.start(b.all...)
	leader := b.settled(b.all...)
	load := startTraffic(t, b.nameServer, leader)

	direct := dial(t, leader.Broker)
	relays[leader].deaf.Store(true)
	refused := make(chan error, 1)
	go func() {
		_, err := direct.Send(lean.Queue{Topic: load.topic}, lean.Message{Body: []byte("to the deaf leader")})
		refused <- err
	}()
	load.goesOnAfter("the leader was cut off")
	require.ErrorAs(t, <-refused, new(*lean.Refusal))

	relays[leader].deaf.Store(false)
	b.settled(b.all...)
	load.finish(b.all...)
}
