package cluster

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/troupemq/troupe/cluster/internal/config"
)

// vipPortOffset gives RocketMQ's VIP port from a broker's main one.
const vipPortOffset = -2

// httpPortOffset gives a server's HTTP port from its main one.
const httpPortOffset = 2

// ports are a node's listening sockets.
type ports struct {
	nameServer, broker, replica []net.Listener
	nameServerHTTP, brokerHTTP  []net.Listener
}

// listen binds the node's ports, and puts those that were left to chance in the settings.
// With an error it returns those it has bound, to be closed.
func listen(settings *config.Settings) (p ports, err error) {
	host, replication := settings.BindAddress, &settings.Replication
	withHTTP := func(into *[]net.Listener, spots ...spot) []spot {
		if settings.HTTP.Enabled {
			return append(spots, spot{host, httpPortOffset, into})
		}
		return spots
	}
	if settings.Role != config.BrokerOnly {
		key := "namesrvListenPort"
		if settings.Role == config.NameServerOnly {
			key = "listenPort"
		}
		err = bind(&settings.NameServer.Port, setPort(key), withHTTP(&p.nameServerHTTP, spot{host, 0, &p.nameServer})...)
	}
	if err != nil || settings.Role == config.NameServerOnly {
		return p, err
	}
	spots := withHTTP(&p.brokerHTTP, spot{host, 0, &p.broker}, spot{host, vipPortOffset, &p.broker})
	if replication.Port == 0 {
		if err = bind(&settings.Broker.Port, setPort("listenPort"), append(spots, spot{replication.Bind, config.ReplicaPortOffset, &p.replica})...); err == nil {
			settings.SetReplicaPort(settings.Broker.Port + config.ReplicaPortOffset)
		}
		return p, err
	}
	advice := setPort("haListenPort")
	if replication.Voting {
		advice = "this is the member's own entry in dLegerPeers: it needs a free port, and an address of this machine unless bindAddress=0.0.0.0"
	}
	if err = bind(&settings.Broker.Port, setPort("listenPort"), spots...); err == nil {
		err = bind(&replication.Port, advice, spot{replication.Bind, 0, &p.replica})
	}
	return p, err
}

func setPort(key string) string {
	return fmt.Sprintf("stop the program that has the port, or choose another with --set %s=PORT", key)
}

// spot is a place to listen, at an offset from some port.
type spot struct {
	host   netip.Addr
	offset int
	into   *[]net.Listener
}

// bind listens on the spots round a port, the first of which is the port itself. For
// port 0 it tries until it finds one whose companions are free too.
func bind(port *int, advice string, spots ...spot) error {
	const attempts = 100
	for attempt := 1; ; attempt++ {
		var listeners []net.Listener
		var err error
		main := *port
		for _, spot := range spots {
			var listener net.Listener
			if listener, err = net.Listen("tcp", netip.AddrPortFrom(spot.host, uint16(main+spot.offset)).String()); err != nil {
				break
			}
			listeners, main = append(listeners, listener), listener.Addr().(*net.TCPAddr).Port-spot.offset
		}
		if err == nil {
			*port = main
			for i, spot := range spots {
				*spot.into = append(*spot.into, listeners[i])
			}
			return nil
		}
		ports{broker: listeners}.close()
		if *port != 0 || attempt == attempts {
			if spots[len(listeners)].offset == httpPortOffset {
				advice = "that is the HTTP port, which httpEnable=false turns off; else " + advice
			}
			return fmt.Errorf("%w; %s", err, advice)
		}
	}
}

func (p ports) close() {
	for _, listener := range slices.Concat(p.nameServer, p.broker, p.replica, p.nameServerHTTP, p.brokerHTTP) {
		_ = listener.Close()
	}
}
