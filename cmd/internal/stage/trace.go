package stage

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	sockets "github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
)

// probes watch a node through all its runs.
type probes struct {
	trace      atomic.Pointer[func(actor string, message any)]
	unanswered atomic.Pointer[string]
}

// Trace is actors.Trace for this run of the node and all later ones, from their first message.
func (p *probes) Trace(trace func(actor string, message any)) { p.trace.Store(&trace) }

func (p *probes) observe(actor string, message any) {
	if trace := p.trace.Load(); trace != nil && *trace != nil {
		(*trace)(actor, message)
	}
}

// Unanswered names the first request on which a client of the node has waited in vain, or is empty.
func (p *probes) Unanswered() string {
	if name := p.unanswered.Load(); name != nil {
		return *name
	}
	return ""
}

func (p *probes) waited(request proto.Message, since time.Time) {
	if time.Since(since) >= patience {
		p.unanswered.CompareAndSwap(nil, new(string(proto.MessageName(request))))
	}
}

// Broker returns the node's actor system and its broker's PID there, or nils while it is down.
func (n *Node) Broker() (*actor.ActorSystem, *actor.PID) {
	if r := n.run.Load(); r != nil {
		return r.system, r.broker.PID
	}
	return nil, nil
}

// Registry returns the name server's actor system and its PID there.
func (s *Stage) Registry() (*actor.ActorSystem, *actor.PID) { return s.names.system, s.registry.PID }

// Ports are a name server and one run of a broker on real sockets.
type Ports struct {
	NameServer, Broker string
	servers            []*sockets.Server
	hubs               []*link.Hub
}

// Listen starts a node that is down, and serves it and the name server on free ports of loopback.
func (n *Node) Listen() (*Ports, error) {
	names, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	broker, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, names.Close())
	}
	n.Settings.Port = broker.Addr().(*net.TCPAddr).Port
	if err := n.Start(); err != nil {
		return nil, errors.Join(err, names.Close(), broker.Close())
	}
	p := &Ports{NameServer: names.Addr().String(), Broker: broker.Addr().String()}
	serve := func(options sockets.Options, listener net.Listener) {
		options.Log = n.stage.log.With("node", n.Name)
		options.Links = link.NewHub(options.System, options.Log)
		options.Spawn = func(name string, producer actor.Producer) *actor.PID {
			return options.System.Root.SpawnPrefix(actors.Supervised(options.Log, producer), name)
		}
		p.servers, p.hubs = append(p.servers, sockets.Serve(options, listener)), append(p.hubs, options.Links)
	}
	system, pid := n.Broker()
	serve(sockets.Options{System: system, Broker: pid}, broker)
	system, pid = n.stage.Registry()
	serve(sockets.Options{System: system, Registry: pid}, names)
	return p, nil
}

// Close closes the sockets, and leaves the node running.
func (p *Ports) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for i, server := range p.servers {
		server.Shutdown(ctx)
		p.hubs[i].Close()
	}
}
