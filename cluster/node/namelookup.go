package node

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/remote/link"
)

const lookupTimeout = 3 * time.Second

// nameLookup turns each host name in a list of name servers into all of its addresses.
type nameLookup struct {
	lookup config.Lookup
	log    *slog.Logger
	// known has the names of the last list, by host:port.
	known map[string]*knownName
	// tooMany: the last list was cut short.
	tooMany bool
}

type knownName struct {
	// addresses are the last good answer, sorted.
	addresses []netip.Addr
	failing   bool
}

// expand returns the link addresses for a list of host:port, and whether every look-up succeeded.
func (l *nameLookup) expand(ctx context.Context, configured []string) (list []string, complete bool) {
	l.refresh(ctx, configured)
	complete = true
	for _, address := range configured {
		name := l.known[address]
		if name == nil {
			list = append(list, address)
			continue
		}
		complete = complete && !name.failing
		for _, ip := range name.addresses {
			list = append(list, link.Pin(address, ip))
		}
		// A name with no address yet counts as a name server that is down. A master that
		// thought it had none would not ask whether its group has had messages.
		if len(name.addresses) == 0 {
			list = append(list, link.Pin(address, netip.Addr{}))
		}
	}
	tooMany := len(list) > config.MaxNameServers
	if tooMany && !l.tooMany {
		l.log.Warn("namesrvAddr stands for too many name servers; the broker registers only with the first", "found", len(list), "limit", config.MaxNameServers)
	}
	l.tooMany = tooMany
	return list[:min(len(list), config.MaxNameServers)], complete
}

// refresh looks up the names side by side, so that a slow one costs one time-out in all.
func (l *nameLookup) refresh(ctx context.Context, configured []string) {
	if l.known == nil {
		l.known = map[string]*knownName{}
	}
	maps.DeleteFunc(l.known, func(address string, _ *knownName) bool { return !slices.Contains(configured, address) })
	var lookups sync.WaitGroup
	for _, address := range configured {
		if _, err := netip.ParseAddrPort(address); err == nil {
			continue
		}
		name := l.known[address]
		if name == nil {
			name = new(knownName)
			l.known[address] = name
		}
		lookups.Go(func() { l.refreshName(ctx, address, name) })
	}
	lookups.Wait()
}

// refreshName keeps the last addresses if the look-up fails. A failure is logged when it begins.
func (l *nameLookup) refreshName(ctx context.Context, address string, name *knownName) {
	found, err := l.addressesOf(ctx, address)
	if err != nil && !name.failing && ctx.Err() == nil {
		l.log.Warn("a name in namesrvAddr does not resolve; keeping its last addresses, and trying on", "name", address, "error", err, "addresses", name.addresses)
	}
	name.failing = err != nil
	if err == nil {
		name.addresses = found
	}
}

func (l *nameLookup) addressesOf(ctx context.Context, address string) (usable []netip.Addr, _ error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	host, _, _ := net.SplitHostPort(address) // the configuration has checked it
	found, err := l.lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	for _, ip := range found {
		ip = ip.Unmap()
		if !ip.IsUnspecified() && !ip.IsMulticast() {
			usable = append(usable, ip)
		}
	}
	if len(usable) == 0 {
		return nil, errors.New("it has no address that can be dialled")
	}
	// Resolvers rotate their answers, which is no change.
	slices.SortFunc(usable, netip.Addr.Compare)
	return slices.Compact(usable), nil
}
