package node

import (
	"context"

	"github.com/troupemq/troupe/remote"
)

// serveBroker opens the broker's ports for clients of each kind, and for the others of its group.
func (t *tcpNetwork) serveBroker(n *Node) {
	broker := &n.Settings.Broker
	t.member = remote.NewMember(remote.MemberOptions{System: t.system, Broker: n.Broker.PID, Links: t.leaderLinks,
		Lead: func() remote.Lead { return remote.Lead(n.Broker.Lead()) }, Changed: n.Broker.LeadChanged(),
		ReplicaAddress: broker.ReplicaAddress, Voting: n.Settings.Replication.Voting, Balanced: broker.GroupAddress != ""})
	t.serve(PeerTraffic, remote.Options{Replica: n.Broker.Replica, Member: t.member}, t.ports.replica)
	clients := t.serve(ClientTraffic, remote.Options{Broker: n.Broker.PID, Member: t.member}, t.ports.broker)
	var grpcClients *remote.GRPCServer
	if len(t.ports.grpc) > 0 {
		gateway := t.serveGRPC(n, t.ports.grpc)
		t.shutdowns[ClientTraffic] = append(t.shutdowns[ClientTraffic], gateway.shutdown)
		grpcClients = gateway.server
	}
	n.linger = func(ctx context.Context) { t.member.Linger(ctx, clients, grpcClients, t.log) }
}

// Retire comes before Close, and spares RocketMQ's clients any failed request. The node is no longer ready, and its
// broker hands over and leaves the routes. Retire returns once those clients have new routes, or ctx has ended.
func (n *Node) Retire(ctx context.Context) {
	n.stopping.Store(true)
	if n.Broker == nil || n.linger == nil {
		return
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	_ = n.Broker.Leave(leaving) // Close tries again
	n.linger(ctx)
}
