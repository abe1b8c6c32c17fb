package config

import (
	"cmp"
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
	// resolveTimeout bounds the look-up of a name that the node must listen on.
	resolveTimeout = 5 * time.Second
	// advertisedTimeout bounds that of an advertised name, which the start can do without.
	advertisedTimeout = 2 * time.Second
	maxHostBytes      = 253
)

// hostPattern wants a letter in the last label, so that a mistyped IP address
// is refused here and not sent to a resolver.
var hostPattern = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Lookup returns the addresses of a host name.
type Lookup func(ctx context.Context, name string) ([]netip.Addr, error)

// SystemLookup asks this machine's resolver.
func SystemLookup(ctx context.Context, name string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

// machine is what the settings depend on besides their sources.
type machine struct {
	lookup   Lookup
	hostname string
	// interfaces lists the addresses at which other machines might reach this one.
	interfaces func() []netip.Addr
}

func isHostName(text string) bool { return len(text) <= maxHostBytes && hostPattern.MatchString(text) }

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || isHostName(text)
}

func isHostPort(text string) bool {
	host, portText, err := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	return err == nil && portErr == nil && port != 0 && isHost(host)
}

// isDialable reports whether text is a host:port that names one machine, unlike 0.0.0.0:10911.
func isDialable(text string) bool {
	host, port, _ := net.SplitHostPort(text)
	addr, _ := netip.ParseAddr(host) // zero for a name
	strayBrackets := text != net.JoinHostPort(host, port)
	return isHostPort(text) && !strayBrackets && namesOneMachine(addr)
}

func namesOneMachine(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return !addr.IsUnspecified() && !addr.IsMulticast()
}

// isLocalhost reports whether a name means loopback on every machine (RFC 6761).
func isLocalhost(name string) bool {
	return strings.HasSuffix("."+strings.ToLower(strings.TrimSuffix(name, ".")), ".localhost")
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// parseHost reads an IP address or a host name. Empty text gives neither, which stands for "not set".
func parseHost(text string) (_ netip.Addr, name string, _ error) {
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return addr.Unmap(), "", nil
	}
	if text != "" && !isHostName(text) {
		return netip.Addr{}, "", errors.New("must be one IP address or host name, without a port")
	}
	return netip.Addr{}, text, nil
}

// advertisedHost is the value of a key that says where others are sent. A name is kept as it is.
func advertisedHost(addr *netip.Addr, name *string) value {
	parse := func(text string) (err error) {
		*addr, *name, err = parseHost(text)
		if !namesOneMachine(*addr) {
			return errors.New("must be an address that others can connect to; to listen on all interfaces set bindAddress=0.0.0.0")
		}
		return err
	}
	return value{parse: parse, print: func() string { return cmp.Or(*name, addr.String()) }}
}

// resolve reads an IP address or looks up a host name, preferring IPv4. Empty
// text gives the zero address, which stands for "not set".
func resolve(text string) (netip.Addr, error) {
	addr, name, err := parseHost(text)
	if name == "" {
		return addr, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	found, err := SystemLookup(ctx, name)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("must be an IP address or a host name that resolves: %w", err)
	}
	return preferIPv4(found), nil
}

// addressOf returns what an advertised name stands for on this machine, or the zero address if it
// does not resolve. Of several it prefers this machine's own, since the others may be other brokers.
func (m machine) addressOf(name string) netip.Addr {
	if isLocalhost(name) {
		return loopback
	}
	interfaces := m.interfaces()
	// For a while after a pod has started, its name may still have the last pod's address.
	if m.isOwnPod(name) {
		return preferIPv4(interfaces)
	}
	ctx, cancel := context.WithTimeout(context.Background(), advertisedTimeout)
	defer cancel()
	found, _ := m.lookup(ctx, name) // the name may be one that only clients can resolve
	var usable, own []netip.Addr
	for _, addr := range found {
		if namesOneMachine(addr) {
			usable = append(usable, addr)
		}
		if slices.Contains(interfaces, addr.Unmap()) {
			own = append(own, addr)
		}
	}
	// RocketMQ's Go client reads only IPv4 in a record, so the family counts for more than whose the address is.
	return preferIPv4(slices.Concat(own, usable))
}

// isOwnPod reports whether a name is that of this machine as a Kubernetes pod: HOSTNAME.SERVICE.NAMESPACE.svc, and any domain.
func (m machine) isOwnPod(name string) bool {
	labels := strings.Split(name, ".")
	return len(labels) > 3 && labels[0] == m.hostname && labels[3] == "svc"
}

// preferIPv4 returns the first IPv4 address, or else the first of all, or else the zero address.
func preferIPv4(addrs []netip.Addr) netip.Addr {
	if len(addrs) == 0 {
		return netip.Addr{}
	}
	first := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Unmap().Is4() })
	return addrs[max(first, 0)].Unmap()
}
