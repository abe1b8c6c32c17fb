package cluster

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/troupemq/troupe/cluster/internal/config"
)

// vipPortOffset gives RocketMQ's VIP port from a broker's main one.
const vipPortOffset = -2

// ports are a node's listening sockets.
type ports struct {
	nameServer, broker []net.Listener
}

// listen binds the node's ports, and puts those that were left to chance in the settings.
// With an error it returns those it has bound, to be closed.
func listen(settings *config.Settings) (p ports, err error) {
	if settings.Role != config.BrokerOnly {
		key := "namesrvListenPort"
		if settings.Role == config.NameServerOnly {
			key = "listenPort"
		}
		p.nameServer, err = bind(settings.BindAddress, &settings.NameServer.Port, key)
	}
	if err == nil && settings.Role != config.NameServerOnly {
		p.broker, err = bind(settings.BindAddress, &settings.Broker.Port, "listenPort", vipPortOffset)
	}
	return p, err
}

// bind listens on a port and on those at the given offsets from it. For port 0 it
// tries until it finds one whose companions are free too.
func bind(host netip.Addr, port *int, key string, offsets ...int) ([]net.Listener, error) {
	const attempts = 100
	for attempt := 1; ; attempt++ {
		var listeners []net.Listener
		var err error
		main := *port
		for _, offset := range append([]int{0}, offsets...) {
			var listener net.Listener
			if listener, err = net.Listen("tcp", netip.AddrPortFrom(host, uint16(main+offset)).String()); err != nil {
				break
			}
			listeners, main = append(listeners, listener), listener.Addr().(*net.TCPAddr).Port-offset
		}
		if err == nil {
			*port = main
			return listeners, nil
		}
		ports{broker: listeners}.close()
		if *port != 0 || attempt == attempts {
			return nil, fmt.Errorf("%w; stop the program that has the port, or choose another with --set %s=PORT", err, key)
		}
	}
}

func (p ports) close() {
	for _, listener := range append(p.nameServer, p.broker...) {
		_ = listener.Close()
	}
}
