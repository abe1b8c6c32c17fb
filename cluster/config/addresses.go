package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

// The ports that go with a server's main one lie at these offsets from it.
const (
	VIPPortOffset = -2
	// ReplicaPortOffset holds unless a key names another port.
	ReplicaPortOffset = 1
	HTTPPortOffset    = 2
)

const (
	defaultBrokerPort = 10911
	defaultNameServer = "127.0.0.1:9876"
)

// NameServerAddress is the address to give to clients. It is empty for a node without a name server.
// RocketMQ's Go client takes no host name for a name server, so it has the name in brokerIP1
// only where a certificate may need that.
func (s *Settings) NameServerAddress() string {
	switch {
	case s.Role == BrokerOnly:
		return ""
	case s.Security.TLS.Serves() && !s.Broker.NameUnresolved:
		return s.NameServerByName()
	}
	return s.NameServerByIP()
}

// NameServerByIP is the name server's address with an IP address.
func (s *Settings) NameServerByIP() string { return hostPort(s.ownIP().String(), s.NameServer.Port) }

// NameServerByName is the name server's address with the host name in brokerIP1, if that leads to it.
func (s *Settings) NameServerByName() string { return hostPort(s.ownHost(), s.NameServer.Port) }

// ownIP is an address at which the node's ports can be reached.
func (s *Settings) ownIP() netip.Addr {
	if s.BindAddress.IsUnspecified() {
		return s.Broker.Advertise
	}
	return s.BindAddress
}

// ownHost is ownIP, or the advertised name that stands for it.
func (s *Settings) ownHost() string {
	if s.ownIP() == s.Broker.Advertise {
		return s.Broker.AdvertisedHost()
	}
	return s.ownIP().String()
}

// BrokerAddress is the broker's address as routes give it. It is empty for a node without a broker.
func (s *Settings) BrokerAddress() string {
	if s.Role == NameServerOnly {
		return ""
	}
	return s.Broker.Address()
}

// ConsoleURL is the URL of the name server's HTTP port. It is empty if there is none.
func (s *Settings) ConsoleURL() string {
	if s.Role == BrokerOnly {
		return ""
	}
	return s.httpURL(s.ownHost(), s.NameServer.Port)
}

// BrokerURL is the URL of the broker's HTTP port. It is empty if there is none.
func (s *Settings) BrokerURL() string {
	if s.Role == NameServerOnly {
		return ""
	}
	return s.httpURL(s.Broker.AdvertisedHost(), s.Broker.Port)
}

func (s *Settings) httpURL(host string, serverPort int) string {
	if !s.HTTP.Enabled {
		return ""
	}
	scheme := "http://"
	if s.Security.TLS.Serves() {
		scheme = "https://"
	}
	return scheme + hostPort(host, serverPort+HTTPPortOffset)
}

// ConsoleHosts are the names by which a browser may address the console: consoleHosts and the node's own.
func (s *Settings) ConsoleHosts() []string {
	if s.Broker.AdvertisedName == "" {
		return s.HTTP.Hosts
	}
	return append([]string{s.Broker.AdvertisedName}, s.HTTP.Hosts...)
}

func parseHosts(text string) ([]string, error) {
	hosts := splitList(text)
	if slices.ContainsFunc(hosts, func(host string) bool { return !isHostName(host) }) {
		return nil, errors.New("must be host names without ports, separated by commas")
	}
	return hosts, nil
}

// MaxNameServers is the most that a broker registers with.
const MaxNameServers = 64

// ParseNameServers reads a list as namesrvAddr has it, and drops repeats.
func ParseNameServers(text string) (addresses []string, _ error) {
	for _, item := range splitList(text) {
		if !isHostPort(item) {
			return nil, fmt.Errorf("%s is not host:port; it must be a list such as 10.0.0.1:9876;10.0.0.2:9876", quote(item))
		}
		if !slices.Contains(addresses, item) {
			addresses = append(addresses, item)
		}
		if len(addresses) > MaxNameServers {
			return nil, fmt.Errorf("must list at most %d name servers", MaxNameServers)
		}
	}
	return addresses, nil
}

// deriveAddresses derives whichever of the bound and the advertised address was not set,
// and the IP address that stands in for an advertised name.
func (s *Settings) deriveAddresses(m machine) (warning string) {
	bind, advertise, name := &s.BindAddress, &s.Broker.Advertise, s.Broker.AdvertisedName
	bindGiven := bind.IsValid()
	switch {
	case name != "":
		*advertise = m.addressOf(name)
		// Many systems give their own name a loopback address, which is not what others find under it.
		if advertise.IsLoopback() && !isLocalhost(name) && bindGiven && !bind.IsLoopback() {
			*advertise = netip.Addr{}
		}
		s.Broker.NameUnresolved = !advertise.IsValid()
	case !advertise.IsValid() && !bindGiven:
		*advertise = loopback
	}
	if !bindGiven {
		*bind = bindFor(*advertise)
	}
	if bind.IsLoopback() && advertise.IsValid() && *bind != *advertise {
		warning = fmt.Sprintf("clients are sent to brokerIP1=%s, but the broker listens only on bindAddress=%s", s.Broker.AdvertisedHost(), bind)
	}
	if !advertise.IsValid() {
		*advertise = *bind
	}
	if advertise.IsUnspecified() {
		*advertise = cmp.Or(preferIPv4(m.interfaces()), loopback)
		if advertise.IsLoopback() && name == "" {
			warning = "no network interface has an address, so clients are sent to 127.0.0.1; set brokerIP1"
		}
	}
	switch {
	case s.Broker.NameUnresolved && !bindGiven:
		return fmt.Sprintf("brokerIP1=%s does not resolve here; it is taken to be a name that clients know, and the node listens on every interface unless bindAddress is set", name)
	case s.Role == NameServerOnly:
		return ""
	case advertise.IsLoopback() && !bindGiven && name != "" && !isLocalhost(name):
		return fmt.Sprintf("brokerIP1=%s is %s here, so the node listens on loopback only; set bindAddress to serve other machines", name, advertise)
	}
	return warning
}

// bindFor gives the address to listen on, so as to be reached at an advertised one.
// The zero address is that of a name which only other machines can resolve.
func bindFor(advertise netip.Addr) netip.Addr {
	switch {
	case advertise.IsLoopback():
		return advertise
	case advertise.Is6():
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified() // it is often a NAT address, which no interface here has
}

// interfaceAddresses asks the kernel, sending nothing, for the addresses that
// other machines might reach. An interface that cannot be read has none.
func interfaceAddresses() []netip.Addr {
	var found []netip.Addr
	interfaces, _ := net.Interfaces()
	for _, nic := range interfaces {
		// Docker's bridge is up on many hosts and reachable from no other.
		if nic.Flags&net.FlagRunning == 0 || nic.Flags&net.FlagLoopback != 0 || nic.Name == "docker0" {
			continue
		}
		addrs, _ := nic.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				found = append(found, prefix.Addr())
			}
		}
	}
	return found
}

// checkBrokerPort refuses a broker port that leaves no room for the VIP port or
// takes the name server's.
func (l *loader) checkBrokerPort() error {
	s := &l.settings
	port, vip := s.Broker.Port, s.Broker.Port+VIPPortOffset
	blamed := l.firstGiven("listenPort", "namesrvListenPort")
	switch {
	case s.Role == NameServerOnly || port == 0:
		return nil
	case vip < 1:
		return l.refuse(blamed, fmt.Errorf("must be 0 or above %d, as the broker's VIP port is listenPort-%[1]d", -VIPPortOffset))
	case s.Role == Both && (s.NameServer.Port == port || s.NameServer.Port == vip):
		return l.refuse(blamed, fmt.Errorf("the broker (listenPort) needs port %d and VIP port %d, but the name server (namesrvListenPort) is on %d; change one of them",
			port, vip, s.NameServer.Port))
	}
	return nil
}

// addressServerPort is that of a rocketmq.namesrv.domain without one, as in RocketMQ's MixAll.
const addressServerPort = "8080"

// AddressServer says where a broker reads the list of name servers over HTTP.
type AddressServer struct {
	Enabled          bool
	Domain, Subgroup string
	// URL is set whenever Enabled is.
	URL      string
	Interval time.Duration
}

const domainRule = "must be a host or host:port; a whole URL goes in addressServerUrl"

func isDomain(text string) bool { return isHost(text) || isHostPort(text) }

const urlRule = "must be an http:// or https:// URL, without a user or password"

// isPlainURL refuses a password, since any client can read the settings.
func isPlainURL(text string) bool {
	u, err := url.Parse(text)
	isHTTP := err == nil && (u.Scheme == "http" || u.Scheme == "https")
	return isHTTP && u.Hostname() != "" && u.User == nil
}

// deriveNameServers decides between a fixed list and an address server.
func (l *loader) deriveNameServers() error {
	s := &l.settings
	server := &s.AddressServer
	switch {
	case s.Role == NameServerOnly:
		server.Enabled = false
	case server.Enabled && len(s.Broker.NameServers) > 0:
		l.warn("namesrvAddr is set, so fetchNamesrvAddrByAddressServer has no effect, as in RocketMQ")
		server.Enabled = false
	case server.Enabled && server.URL == "" && server.Domain == "":
		return l.refuse("fetchNamesrvAddrByAddressServer", errors.New("there is no default address server; set addressServerUrl or rocketmq.namesrv.domain"))
	case server.Enabled && server.URL == "":
		host := server.Domain
		if !isHostPort(host) {
			host = net.JoinHostPort(host, addressServerPort)
		}
		server.URL = (&url.URL{Scheme: "http", Host: host, Path: "/rocketmq/" + server.Subgroup}).String()
	case !server.Enabled && server.URL+server.Domain != "":
		l.warn("the address server is not asked without fetchNamesrvAddrByAddressServer=true")
	}
	if s.Role == BrokerOnly && len(s.Broker.NameServers) == 0 && !server.Enabled {
		s.Broker.NameServers = []string{defaultNameServer}
	}
	return nil
}
