package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/messages"
)

const (
	brokerName = "broker-a"
	// settlePatience is for a group to come to rest, which takes several processes their turns.
	settlePatience = time.Minute
)

// turns bounds the clusters that run at once: members that are starved of CPU hold elections instead of working.
var turns = make(chan struct{}, max(2, runtime.GOMAXPROCS(0)))

// takeTurn begins every test that starts a cluster.
func takeTurn(t *testing.T) {
	t.Helper()
	parallel(t)
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

func awaitSettled(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, settlePatience, 3*pollEvery)
}

func startNameServer(t *testing.T) *process.Server {
	t.Helper()
	server := must(process.TroupeNameServer(binary, t.TempDir()))(t)
	closeAfter(t, server)
	require.NoError(t, server.Start())
	return server
}

// brokers are the processes that share a broker name, with a name server of their own.
type brokers struct {
	t          *testing.T
	nameServer string
	admin      *admin.Client
	// all has member nN of a voting group at index N.
	all []*process.Server
}

func newBrokers(t *testing.T, nameServers string) *brokers {
	b := &brokers{t: t, nameServer: nameServers, admin: admin.Dial(nameServers)}
	t.Cleanup(b.admin.Close)
	return b
}

// add prepares another broker.
func (b *brokers) add(settings ...string) *process.Server {
	server := must(process.TroupeBroker(binary, b.t.TempDir(), b.nameServer, settings...))(b.t)
	closeAfter(b.t, server)
	b.all = append(b.all, server)
	return server
}

func (b *brokers) start(servers ...*process.Server) {
	b.t.Helper()
	for _, server := range servers {
		require.NoError(b.t, server.Start())
	}
}

func (b *brokers) name(member *process.Server) string {
	return fmt.Sprintf("n%d", slices.Index(b.all, member))
}

func (b *brokers) entry(member *process.Server) string { return b.name(member) + "-" + member.Replica }

func (b *brokers) except(servers ...*process.Server) []*process.Server {
	return slices.DeleteFunc(slices.Clone(b.all), func(s *process.Server) bool { return slices.Contains(servers, s) })
}

// enlist configures brokers as members of a voting group of all there are.
func (b *brokers) enlist(members ...*process.Server) {
	var peers []string
	for _, member := range b.all {
		peers = append(peers, b.entry(member))
	}
	for _, member := range members {
		member.Set("enableDLegerCommitLog=true", "brokerId=-1", "dLegerGroup="+brokerName, "dLegerPeers="+strings.Join(peers, ";"), "dLegerSelfId="+b.name(member))
	}
}

func startVotingGroup(t *testing.T, settings ...string) (b *brokers, leader *process.Server) {
	t.Helper()
	b = newBrokers(t, startNameServer(t).NameServer)
	b.enlist(b.add(settings...), b.add(settings...), b.add(settings...))
	b.start(b.all...)
	return b, b.settled(b.all...)
}

// settled waits until the group is these brokers, all running, in the routes and with a
// vote if it is a voting group. It returns the master or leader.
func (b *brokers) settled(servers ...*process.Server) (head *process.Server) {
	b.t.Helper()
	awaitSettled(b.t, func(t *assert.CollectT) {
		group := must(b.admin.Group(b.t.Context(), brokerName))(t)
		require.NotNil(t, group.Head, "no master or leader")
		require.Zero(t, group.Head.RouteID)
		require.Len(t, group.Replicas, len(servers))
		require.Len(t, group.Head.Report.Others, len(servers)-1)
		for _, other := range group.Head.Report.Others {
			require.Contains(t, []messages.Replica_Role{messages.Replica_SLAVE, messages.Replica_FOLLOWER}, other.Role, "%v", other)
		}
		for _, replica := range group.Replicas {
			i := slices.IndexFunc(servers, func(s *process.Server) bool { return s.Broker == replica.Host })
			require.True(t, i >= 0 && replica.Err == nil && replica.InTouch && replica.Report.Problem == "", "%+v", replica)
			if replica == group.Head {
				head = servers[i]
			}
		}
	})
	return head
}

// command prepares troupe cluster VERB broker-a ARGS.
func (b *brokers) command(verb string, args ...string) *command {
	return newCommand(b.t, b.nameServer, append([]string{"cluster", verb, brokerName}, args...)...)
}

// offline prepares a command that takes no name server.
func offline(t *testing.T, args ...string) *command {
	c := newCommand(t, "", args...)
	c.Args = exec.Command(binary, args...).Args
	return c
}

// roles reads the output of a command with --json, by each replica's address.
func roles(t *testing.T, lines []string) map[string]string {
	t.Helper()
	found := map[string]string{}
	for _, line := range lines {
		var row struct{ Address, Role string }
		require.NoError(t, json.Unmarshal([]byte(line), &row))
		found[row.Address] = row.Role
	}
	return found
}

func (b *brokers) awaitLog(server *process.Server, text string) {
	b.t.Helper()
	awaitSettled(b.t, func(t *assert.CollectT) {
		assert.True(t, strings.Contains(server.Stderr(), text), "the log lacks %q", text)
	})
}
