package cluster

import (
	"context"
	"net/netip"
	"strings"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote"
)

// serveHTTP shows the whole process on each port, so that either will do for metrics.
func (n *Node) serveHTTP(p ports) {
	asker := func(target *actor.PID) remote.Asker {
		return func(ctx context.Context, request proto.Message) (proto.Message, error) {
			return actors.Ask(ctx, n.system, target, request)
		}
	}
	options := remote.SiteOptions{Actors: func() *messages.Actors { return actors.Census(n.system) }, Profiles: n.settings.HTTP.Profiles, Security: n.security, Log: n.log}
	if n.broker != nil {
		options.Broker = asker(n.broker.PID)
	}
	if n.registry != nil {
		options.Registry = asker(n.registry.PID)
	}
	for _, listener := range p.brokerHTTP {
		n.sites = append(n.sites, remote.ServeSite(options, listener))
	}
	for _, listener := range p.nameServerHTTP {
		options.Overseer, options.Hosts = asker(n.overseer.PID), strings.Split(n.settings.HTTP.Hosts, ",")
		n.sites = append(n.sites, remote.ServeSite(options, listener))
	}
}

// Console is the URL of the web console. It is empty for a node without a name server, or with HTTP off.
func (n *Node) Console() string { return n.siteOf(n.NameServer()) }

// siteOf gives the URL of the HTTP port of the server at an address.
func (n *Node) siteOf(address string) string {
	server, err := netip.ParseAddrPort(address)
	if err != nil || !n.settings.HTTP.Enabled {
		return ""
	}
	scheme := "http://"
	if n.settings.Security.TLS.Serves() {
		scheme = "https://"
	}
	return scheme + netip.AddrPortFrom(server.Addr(), server.Port()+httpPortOffset).String()
}
