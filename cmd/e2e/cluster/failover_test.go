package cluster

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestClusterGoesOnWhenItsLeaderIsKilled(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.NameServer, leader)
	for range 2 {
		leader.Kill()
		load.awaitSendAfter("the leader's kill")
		b.Start(leader)
		leader = b.AwaitStable(b.All...)
	}
	load.finish(b.All...)
}

func TestClusterGoesOnWhenItsLeaderFreezes(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.NameServer, leader)
	require.NoError(t, leader.WhileFrozen(func() { load.awaitSendAfter("the leader froze") }))
	b.AwaitStable(b.All...)
	load.finish(b.All...)
}

func TestClusterKeepsAllWhenEveryMemberIsKilled(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.NameServer, leader)
	var killing sync.WaitGroup
	for _, member := range b.All {
		killing.Go(member.Kill)
	}
	killing.Wait()
	b.Start(b.Except(leader)...) // the two that may be behind
	load.awaitSendAfter("two members were back")
	b.Start(leader)
	b.AwaitStable(b.All...)
	load.finish(b.All...)
}

func TestClusterFailsNoSendInARollingRestart(t *testing.T) {
	ParallelCluster(t)
	b, leader := startVotingGroup(t)
	load := startTraffic(t, b.NameServer, leader)
	for _, member := range append(b.Except(leader), leader) {
		require.NoError(t, member.Stop())
		load.awaitSendAfter("a clean stop")
		b.Start(member)
		b.AwaitStable(b.All...)
	}
	require.Contains(t, leader.Stderr(), "no longer leads")
	require.Contains(t, leader.Stdout(), "synced on a majority")
	load.finish(b.All...)
}

// relay stands before a replication port. While it is deaf, nothing that the others
// send gets through, and what the member itself sends is not touched.
type relay struct{ deaf atomic.Bool }

// startRelay takes over a broker's replication address: the same port on another loopback host.
func startRelay(t *testing.T, member *process.Server) *relay {
	r, target := new(relay), member.Replica
	member.Replica = strings.Replace(target, "127.0.0.1", "127.0.0.2", 1)
	member.Set("bindAddress=127.0.0.1")
	listener := Must(net.Listen("tcp", member.Replica))(t)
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
	ParallelCluster(t)
	b := NewBrokers(t, startNameServer(t).NameServer)
	relays := map[*process.Server]*relay{}
	for range 3 {
		member := b.Add()
		relays[member] = startRelay(t, member)
	}
	b.ConfigureVoting(b.All...)
	b.Start(b.All...)
	leader := b.AwaitStable(b.All...)
	load := startTraffic(t, b.NameServer, leader)

	direct := Dial(t, leader.Broker)
	relays[leader].deaf.Store(true)
	refused := make(chan error, 1)
	go func() {
		_, err := direct.Send(rmqclient.Queue{Topic: load.topic}, rmqclient.Message{Body: []byte("to the deaf leader")})
		refused <- err
	}()
	load.awaitSendAfter("the leader was cut off")
	require.ErrorAs(t, <-refused, new(*rmqclient.Refusal))

	relays[leader].deaf.Store(false)
	b.AwaitStable(b.All...)
	load.finish(b.All...)
}
