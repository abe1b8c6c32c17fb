package node

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/storage/vfs"
)

// ports are a node's listening sockets.
type ports struct {
	nameServer, broker, replica []net.Listener
	nameServerHTTP, brokerHTTP  []net.Listener
	grpc                        []net.Listener
}

// listen binds the node's ports, and puts those that were left to chance in the settings.
// With an error those that it has bound are still to be closed.
func (p *ports) listen(settings *config.Settings) (err error) {
	host, replication := settings.BindAddress, &settings.Replication
	withHTTP := func(into *[]net.Listener, bindings ...binding) []binding {
		if settings.HTTP.Enabled {
			return append(bindings, binding{host, config.HTTPPortOffset, into})
		}
		return bindings
	}
	if settings.Role != config.BrokerOnly {
		key := "namesrvListenPort"
		if settings.Role == config.NameServerOnly {
			key = "listenPort"
		}
		err = bind(&settings.NameServer.Port, setPort(key), withHTTP(&p.nameServerHTTP, binding{host, 0, &p.nameServer})...)
	}
	if err != nil || settings.Role == config.NameServerOnly {
		return err
	}
	bindings := withHTTP(&p.brokerHTTP, binding{host, 0, &p.broker}, binding{host, config.VIPPortOffset, &p.broker})
	besideBroker := replication.Port == 0
	if besideBroker {
		bindings = append(bindings, binding{replication.Bind, config.ReplicaPortOffset, &p.replica})
	}
	if err := bind(&settings.Broker.Port, setPort("listenPort"), bindings...); err != nil {
		return err
	}
	if besideBroker {
		settings.SetReplicaPort(settings.Broker.Port + config.ReplicaPortOffset)
		return nil
	}
	advice := setPort("haListenPort")
	if replication.Voting {
		advice = "this is the member's own entry in dLegerPeers: it needs a free port, and an address of this machine unless bindAddress=0.0.0.0"
	}
	return bind(&replication.Port, advice, binding{replication.Bind, 0, &p.replica})
}

// listenForGRPC binds a broker's port for gRPC clients. If nobody has asked for that port and it
// is taken, the node goes on without it, so that nodes can share a machine as they always could.
func (p *ports) listenForGRPC(settings *config.Settings, log *slog.Logger) error {
	if settings.GRPCAddress() == "" {
		return nil
	}
	advice := setPort(config.GRPCPortKey) + ", or do without by setting it to off"
	err := bind(&settings.GRPC.Port, advice, binding{settings.BindAddress, 0, &p.grpc})
	if err == nil || settings.GRPC.Required {
		return err
	}
	log.Warn("this node serves no gRPC clients", "error", err)
	settings.GRPC.Enabled = false
	return nil
}

func setPort(key string) string {
	return fmt.Sprintf("stop the program that has the port, or choose another with --set %s=PORT", key)
}

// binding is a place to listen, at an offset from some port.
type binding struct {
	host   netip.Addr
	offset int
	into   *[]net.Listener
}

// bind listens round a port, and the first binding is the port itself. For
// port 0 it tries until it finds one whose companions are free too.
func bind(port *int, advice string, bindings ...binding) error {
	const attempts = 100
	for attempt := 1; ; attempt++ {
		var listeners []net.Listener
		var err error
		main := *port
		for _, binding := range bindings {
			var listener net.Listener
			listener, err = net.Listen("tcp", netip.AddrPortFrom(binding.host, uint16(main+binding.offset)).String())
			if err != nil {
				break
			}
			listeners, main = append(listeners, listener), listener.Addr().(*net.TCPAddr).Port-binding.offset
		}
		if err == nil {
			*port = main
			for i, binding := range bindings {
				*binding.into = append(*binding.into, listeners[i])
			}
			return nil
		}
		ports{broker: listeners}.close()
		if vfs.OutOfDescriptors(err) {
			return vfs.ExplainLimit(err)
		}
		if *port != 0 || attempt == attempts {
			if bindings[len(listeners)].offset == config.HTTPPortOffset {
				advice = "that is the HTTP port, which httpEnable=false turns off; else " + advice
			}
			return fmt.Errorf("%w; %s", err, advice)
		}
	}
}

// byService has the listeners of each server.
func (p ports) byService() [][]net.Listener {
	return [][]net.Listener{p.nameServer, p.broker, p.replica, p.nameServerHTTP, p.brokerHTTP, p.grpc}
}

func (p ports) close() {
	for _, listener := range slices.Concat(p.byService()...) {
		_ = listener.Close()
	}
}
