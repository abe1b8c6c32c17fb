package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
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
	resolveTimeout    = 5 * time.Second
)

// hostPattern wants a letter in the last label, so that a mistyped IP address
// is refused here and not sent to a resolver.
var hostPattern = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

// NameServerAddress is the address to give to clients. It is empty for a node without a name server.
func (s *Settings) NameServerAddress() string {
	if s.Role == BrokerOnly {
		return ""
	}
	host := s.BindAddress
	if host.IsUnspecified() {
		host = s.Broker.Advertise
	}
	return netip.AddrPortFrom(host, uint16(s.NameServer.Port)).String()
}

// BrokerAddress is the broker's address as routes give it. It is empty for a node without a broker.
func (s *Settings) BrokerAddress() string {
	if s.Role == NameServerOnly {
		return ""
	}
	return s.Broker.Address()
}

// HTTPURL is the URL of the HTTP port that goes with one of those addresses. It is empty if there is none.
func (s *Settings) HTTPURL(address string) string {
	server, err := netip.ParseAddrPort(address)
	if err != nil || !s.HTTP.Enabled {
		return ""
	}
	scheme := "http://"
	if s.Security.TLS.Serves() {
		scheme = "https://"
	}
	return scheme + netip.AddrPortFrom(server.Addr(), server.Port()+HTTPPortOffset).String()
}

// resolve reads an IP address or looks up a host name, preferring IPv4. Empty
// text gives the zero address, which stands for "not set".
func resolve(text string) (netip.Addr, error) {
	if text == "" {
		return netip.Addr{}, nil
	}
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return addr.Unmap(), nil
	}
	if !hostPattern.MatchString(text) {
		return netip.Addr{}, errors.New("must be one IP address or host name, without a port")
	}
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", text)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("must be an IP address or a host name that resolves: %w", err)
	}
	return preferIPv4(found), nil
}

func preferIPv4(addrs []netip.Addr) netip.Addr {
	first := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Unmap().Is4() })
	return addrs[max(first, 0)].Unmap()
}

func resolveAdvertised(text string) (netip.Addr, error) {
	addr, err := resolve(text)
	if addr.IsUnspecified() || addr.IsMulticast() {
		return addr, errors.New("must be an address that others can connect to; to listen on all interfaces set bindAddress=0.0.0.0")
	}
	return addr, err
}

func parseHosts(text string) ([]string, error) {
	hosts := splitList(text)
	if slices.ContainsFunc(hosts, func(host string) bool { return !hostPattern.MatchString(host) }) {
		return nil, errors.New("must be host names without ports, separated by commas")
	}
	return hosts, nil
}

// ParseNameServers reads a list as namesrvAddr has it, and drops repeats.
func ParseNameServers(text string) (addresses []string, _ error) {
	for _, item := range splitList(text) {
		if !isHostPort(item) {
			return nil, fmt.Errorf("%s is not host:port; it must be a list such as 10.0.0.1:9876;10.0.0.2:9876", quote(item))
		}
		if !slices.Contains(addresses, item) {
			addresses = append(addresses, item)
		}
	}
	return addresses, nil
}

func isHostPort(text string) bool {
	host, portText, err := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	return err == nil && portErr == nil && port != 0 && isHost(host)
}

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || hostPattern.MatchString(text)
}

// deriveAddresses derives whichever of the bound and the advertised address
// was not set. local lists this machine's addresses.
func (s *Settings) deriveAddresses(local func() []netip.Addr) (warning string) {
	bind, advertise := &s.BindAddress, &s.Broker.Advertise
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if !bind.IsValid() {
		*bind = bindFor(cmp.Or(*advertise, loopback))
	}
	switch {
	case advertise.IsValid():
		if bind.IsLoopback() && *bind != *advertise {
			warning = fmt.Sprintf("clients are sent to brokerIP1=%s, but the broker listens only on bindAddress=%s", advertise, bind)
		}
	case !bind.IsUnspecified():
		*advertise = *bind
	default:
		if addrs := local(); len(addrs) > 0 {
			*advertise = preferIPv4(addrs)
		} else {
			*advertise = loopback
			warning = "no network interface has an address, so clients are sent to 127.0.0.1; set brokerIP1"
		}
	}
	if s.Role == NameServerOnly {
		return ""
	}
	return warning
}

// bindFor gives the address to listen on, so as to be reached at an advertised one.
func bindFor(advertise netip.Addr) netip.Addr {
	switch {
	case advertise.IsLoopback():
		return advertise
	case advertise.Is4(): // often a NAT address, which no interface here has
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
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
