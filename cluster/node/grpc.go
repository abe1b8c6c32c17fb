package node

import (
	"context"
	"net"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/client/routewatch"
	"github.com/troupemq/troupe/remote"
)

// grpcGateway is a broker's port for gRPC clients, with the actor that watches the routes for it.
// One goroutine at a time may use it.
type grpcGateway struct {
	node   *Node
	server *remote.GRPCServer
	// stopWatcher is nil while there is no name server.
	stopWatcher func() error
}

func (t *tcpNetwork) serveGRPC(n *Node, listeners []net.Listener) *grpcGateway {
	broker := &n.Settings.Broker
	options := remote.GRPCOptions{System: t.system, Broker: n.Broker.PID, BrokerName: broker.Name, Cluster: broker.ClusterName,
		BrokerAddress: n.Settings.BrokerAddress(), MaxBodyBytes: broker.MaxMessageBytes, Budget: n.Budget, Incidents: n.Incidents,
		Links: t.links, Security: t.security, Log: t.log}
	g := &grpcGateway{node: n}
	// The watcher comes first, so that not even the first client takes this broker for the whole cluster.
	options.RouteWatcher = g.startWatcher(n.nameServers.list)
	g.server = remote.ServeGRPC(options, listeners...)
	n.nameServers.onChange = g.setNameServers
	return g
}

// setNameServers has the routes come from these name servers, and from the one in this process.
func (g *grpcGateway) setNameServers(addresses []string) {
	stopLast := g.stopWatcher
	g.server.SetRouteWatcher(g.startWatcher(addresses))
	if stopLast != nil {
		_ = stopLast() // it fails only if its context ends, and it has none
	}
}

// startWatcher returns nil if there is no name server.
func (g *grpcGateway) startWatcher(addresses []string) (watcher *actor.PID) {
	g.stopWatcher = nil
	if nameServers := g.node.dialNameServers(addresses); len(nameServers) > 0 {
		watcher, g.stopWatcher = routewatch.Start(g.node.System, nameServers, g.node.env.Log)
	}
	return watcher
}

func (g *grpcGateway) shutdown(ctx context.Context) {
	g.server.Shutdown(ctx)
	if g.stopWatcher != nil {
		_ = g.stopWatcher()
	}
}
