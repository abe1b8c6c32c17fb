package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cluster/node"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/storage/commitlog"
)

// describeTimeout bounds the wait for the broker's part of a description.
const describeTimeout = 5 * time.Second

// String says where the node listens, where its data is, what an acknowledgement means,
// and which live changes beat its configuration.
func (n *Node) String() string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-13s%s\n", label, fmt.Sprintf(format, args...))
	}
	broker, bound := &n.node.Settings.Broker, n.node.Settings.BindAddress
	if n.node.Registry != nil {
		line("Name server", "%s", n.describeNameServer())
	}
	if n.node.Broker != nil {
		line("Broker", "%s (%s in %s; %s)", n.Broker(), broker.Name, broker.ClusterName, describePorts(broker))
		if broker.GroupAddress != "" {
			line("Group", "%s (groupAddress, which must lead to every broker named %s)", broker.GroupAddress, broker.Name)
		}
		line("gRPC", "%s", n.describeGRPC())
		if nameServers := n.describeRegistration(); nameServers != "" {
			line("Registers at", "%s", nameServers)
		}
	}
	if console, site := n.Console(), n.node.Settings.BrokerURL(); console != "" {
		line("Console", "%s (metrics at /metrics)", console)
	} else if site != "" {
		line("Metrics", "%s/metrics", site)
	}
	line("Listening on", "%s", describeReach(bound))
	if n.node.Settings.Security.Users {
		line("Users", "ACL 2.0 is on; see troupe user list")
	}
	if security := n.node.Settings.Security; security.ACL {
		line("Accounts", "%s", cmp.Or(security.ACLFile, filepath.Join(security.Home, "conf")))
	}
	if encryption := n.node.Settings.Security.TLS; encryption.Mode == remote.TLSEnforcing {
		line("TLS", "required on every port")
	} else if encryption.Serves() {
		line("TLS", "offered on every port, which takes plain connections too")
	}
	line("Data", "%s", n.node.Settings.DataDir)
	if n.node.Broker != nil {
		role := n.role()
		line("Role", "%s", n.describeRole(role))
		line("SEND_OK", "%s", n.describePromise(role))
		inForce := askBroker[*messages.Settings](n.node, &messages.GetSettings{})
		for _, change := range n.node.Settings.LiveChanges(inForce.GetProperties()) {
			line("Changed live", "%s", change)
		}
	}
	return text.String()
}

func (n *Node) describeNameServer() string {
	if named := n.node.Settings.NameServerByName(); named != n.NameServer() {
		return fmt.Sprintf("%s (or %s)", n.NameServer(), named)
	}
	return n.NameServer()
}

// describeRegistration is empty for a broker that has only the name server in its process.
func (n *Node) describeRegistration() string {
	settings, configured := &n.node.Settings, strings.Join(n.node.ConfiguredNameServers(), ", ")
	switch {
	case configured == "" && settings.AddressServer.Enabled:
		return fmt.Sprintf("the name servers that %s lists", settings.AddressServer.URL)
	case configured != "" && settings.LookUpNameServers:
		return "every address of " + configured
	}
	return configured
}

func describePorts(broker *brokerconfig.Settings) string {
	vip := broker.Port + config.VIPPortOffset
	if cmp.Or(broker.AdvertisedPort, broker.Port) != broker.Port {
		return fmt.Sprintf("listens on port %d and VIP port %d", broker.Port, vip)
	}
	return fmt.Sprintf("VIP port %d", vip)
}

func (n *Node) describeGRPC() string {
	switch settings := n.node.Settings.GRPC; {
	case settings.Enabled:
		return n.GRPC() + " (the endpoint for RocketMQ 5's gRPC clients)"
	case settings.Required:
		return "off"
	default:
		return fmt.Sprintf("off, since port %d is taken; choose another with %s", settings.Port, config.GRPCPortKey)
	}
}

// warnIfOpen warns of a node that other machines can use without an account.
func warnIfOpen(s *config.Settings, log *slog.Logger) {
	if s.Security.Guarded() {
		return
	}
	for _, bound := range []netip.Addr{s.BindAddress, s.Replication.Bind} {
		if bound.IsValid() && !bound.IsLoopback() {
			log.Warn("this node listens beyond loopback with no access control: whoever can connect can read, change and delete everything; see authenticationEnabled and aclEnable", "address", bound)
			return
		}
	}
}

func describeReach(bound netip.Addr) string {
	switch {
	case bound.IsLoopback():
		return "loopback only; set brokerIP1 or bindAddress to serve other machines"
	case bound.IsUnspecified():
		return "every interface"
	}
	return bound.String()
}

// askBroker returns nil if the broker refuses, or does not answer in time.
func askBroker[T proto.Message](n *node.Node, request proto.Message) T {
	ctx, cancel := context.WithTimeout(context.Background(), describeTimeout)
	defer cancel()
	answer, _ := rpc.Call[T](ctx, n.System, n.Broker.PID, request)
	return answer
}

// role asks the broker, since a promotion overrides the configuration.
func (n *Node) role() commitlog.Role {
	configured := n.node.Settings.Broker.Role
	if configured == commitlog.Voter {
		return configured
	}
	switch report := askBroker[*messages.Replicas](n.node, &messages.GetReplicas{}); {
	case report == nil:
		return configured
	case report.Self.Role == messages.Replica_SLAVE:
		return commitlog.Slave
	}
	return commitlog.Master
}

func (n *Node) describeRole(role commitlog.Role) string {
	broker := &n.node.Settings.Broker
	switch {
	case role == commitlog.Voter:
		return fmt.Sprintf("member %s of a voting group; the others reach it at %s", broker.Member, broker.ReplicaAddress)
	case role == commitlog.Master && broker.Role == commitlog.Slave:
		return "master, by promotion, though brokerRole says SLAVE; slaves reach it at " + broker.ReplicaAddress
	case role == commitlog.Master:
		return "master; slaves reach it at " + broker.ReplicaAddress
	case broker.Role == commitlog.Master:
		return "slave, though brokerRole says master: another broker of its group was promoted"
	case broker.MasterAddress != "":
		return fmt.Sprintf("slave %d of the master at %s", broker.ID, broker.MasterAddress)
	}
	return fmt.Sprintf("slave %d of the master that the name servers give for %s", broker.ID, broker.Name)
}

func (n *Node) describePromise(role commitlog.Role) string {
	const trailing = "; a slave, if there is one, follows behind"
	switch broker := &n.node.Settings.Broker; {
	case role == commitlog.Voter:
		return "means synced on a majority of the group: it survives the loss of a minority, and power loss of all"
	case role == commitlog.Slave:
		return "comes from the master: a slave passes sends to it, and serves consumers"
	case broker.SyncMaster:
		return broker.InSync.Promise()
	case broker.SyncFlush:
		return "means synced to disk (SYNC_FLUSH): it survives power loss" + trailing
	default:
		return fmt.Sprintf("means written to the operating system and synced within %v (ASYNC_FLUSH): it survives any crash of this process, but not a power loss%s", broker.FlushInterval, trailing)
	}
}
