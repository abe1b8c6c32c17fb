package testkit

import (
	"fmt"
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
	"github.com/troupemq/troupe/messages/collect"
)

const (
	BrokerName = "broker-a"
	// ClusterTimeout is for a group to become stable, for which several processes must each get their turn.
	ClusterTimeout = time.Minute
)

// turns bounds the clusters that run at once: members that are starved of CPU hold elections instead of working.
var turns = make(chan struct{}, max(2, runtime.GOMAXPROCS(0)))

// ParallelCluster begins every test that starts a cluster.
func ParallelCluster(t *testing.T) {
	t.Helper()
	Parallel(t)
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

func EventuallyInCluster(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, ClusterTimeout, 3*PollEvery)
}

// Brokers are the processes that share a broker name, with a name server of their own.
type Brokers struct {
	t          *testing.T
	NameServer string
	Admin      *admin.Client
	// All has member nN of a voting group at index N.
	All []*process.Server
}

func NewBrokers(t *testing.T, nameServers string) *Brokers {
	b := &Brokers{t: t, NameServer: nameServers, Admin: admin.Dial(nameServers)}
	t.Cleanup(b.Admin.Close)
	return b
}

// Add prepares another broker.
func (b *Brokers) Add(settings ...string) *process.Server {
	server := Must(process.TroupeBroker(Binary, b.t.TempDir(), b.NameServer, settings...))(b.t)
	KillAfter(b.t, server)
	b.All = append(b.All, server)
	return server
}

func (b *Brokers) Start(servers ...*process.Server) {
	b.t.Helper()
	for _, server := range servers {
		require.NoError(b.t, server.Start())
	}
}

func (b *Brokers) Name(member *process.Server) string {
	return fmt.Sprintf("n%d", slices.Index(b.All, member))
}

func (b *Brokers) Entry(member *process.Server) string { return b.Name(member) + "-" + member.Replica }

func (b *Brokers) Except(servers ...*process.Server) []*process.Server {
	return slices.DeleteFunc(slices.Clone(b.All), func(s *process.Server) bool { return slices.Contains(servers, s) })
}

// ConfigureVoting configures brokers as members of a voting group of all there are.
func (b *Brokers) ConfigureVoting(members ...*process.Server) {
	peers := collect.Map(b.All, b.Entry)
	for _, member := range members {
		member.Set("enableDLegerCommitLog=true", "brokerId=-1", "dLegerGroup="+BrokerName, "dLegerPeers="+strings.Join(peers, ";"), "dLegerSelfId="+b.Name(member))
	}
}

// AwaitStable waits until the group is these brokers, all running, in the routes and with a
// vote if it is a voting group. It returns the master or leader.
func (b *Brokers) AwaitStable(servers ...*process.Server) (head *process.Server) {
	b.t.Helper()
	EventuallyInCluster(b.t, func(t *assert.CollectT) {
		group := Must(b.Admin.Group(b.t.Context(), BrokerName))(t)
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

// Command prepares troupe cluster VERB broker-a ARGS.
func (b *Brokers) Command(verb string, args ...string) *Command {
	return NewCommand(b.t, b.NameServer, append([]string{"cluster", verb, BrokerName}, args...)...)
}

func (b *Brokers) AwaitLog(server *process.Server, text string) {
	b.t.Helper()
	EventuallyInCluster(b.t, func(t *assert.CollectT) {
		assert.True(t, strings.Contains(server.Stderr(), text), "the log lacks %q", text)
	})
}
