package config

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	defaultBrokerPort = 10911
	defaultNameServer = "127.0.0.1:9876"
	vipPortOffset     = 2
	resolveTimeout    = 5 * time.Second
)

// hostPattern wants a letter in the last label, so that a mistyped IP address
// is refused here and not sent to a resolver.
var hostPattern = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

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

func bindAddress() value {
	return value{
		parse: func(s *Settings, text string) (err error) {
			s.BindAddress, err = resolve(text)
			return err
		},
		print: func(s *Settings) string { return s.BindAddress.String() },
	}
}

func advertisedAddress(field func(*Settings) *netip.Addr) value {
	return value{
		parse: func(s *Settings, text string) (err error) {
			*field(s), err = resolve(text)
			if field(s).IsUnspecified() || field(s).IsMulticast() {
				return errors.New("must be an address that others can connect to; to listen on all interfaces set bindAddress=0.0.0.0")
			}
			return err
		},
		print: func(s *Settings) string { return field(s).String() },
	}
}

func hostList(field func(*Settings) *string) value {
	return value{
		parse: func(s *Settings, text string) error {
			hosts := splitList(text)
			if slices.ContainsFunc(hosts, func(host string) bool { return !hostPattern.MatchString(host) }) {
				return errors.New("must be host names without ports, separated by commas")
			}
			*field(s) = strings.Join(hosts, ",")
			return nil
		},
		print: func(s *Settings) string { return *field(s) },
	}
}

func nameServerList() value {
	return value{
		parse: func(s *Settings, text string) (err error) {
			s.Broker.NameServers, err = ParseNameServers(text)
			return err
		},
		print: func(s *Settings) string { return strings.Join(s.Broker.NameServers, ";") },
	}
}

// ParseNameServers reads a list as namesrvAddr has it, and drops repeats.
func ParseNameServers(text string) ([]string, error) {
	var list []string
	for _, item := range splitList(text) {
		if !isHostPort(item) {
			return nil, fmt.Errorf("%s is not host:port; it must be a list such as 10.0.0.1:9876;10.0.0.2:9876", quote(item))
		}
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list, nil
}

func isHostPort(text string) bool {
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		return false
	}
	if port, err := strconv.ParseUint(portText, 10, 16); err != nil || port == 0 {
		return false
	}
	_, err = netip.ParseAddr(host)
	return err == nil || hostPattern.MatchString(host)
}

// settleAddresses derives whichever of the bound and the advertised address
// was not set. local lists this machine's addresses.
func (s *Settings) settleAddresses(local func() []netip.Addr) (warning string) {
	bind, advertise := &s.BindAddress, &s.Broker.Advertise
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch {
	case bind.IsValid():
	case !advertise.IsValid():
		*bind = loopback
	default:
		*bind = bindFor(*advertise)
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
func (s *Settings) checkBrokerPort() error {
	port, vip := s.Broker.Port, s.Broker.Port-vipPortOffset
	switch {
	case s.Role == NameServerOnly || port == 0:
		return nil
	case vip < 1:
		return fmt.Errorf("must be 0 or above %d, as the broker's VIP port is listenPort-%[1]d", vipPortOffset)
	case s.Role == Both && (s.NameServer.Port == port || s.NameServer.Port == vip):
		return fmt.Errorf("the broker (listenPort) needs port %d and VIP port %d, but the name server (namesrvListenPort) is on %d; change one of them", port, vip, s.NameServer.Port)
	}
	return nil
}
