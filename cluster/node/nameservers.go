package node

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/remote/link"
)

// After a change the name servers are looked for again at quickPause, and then ever less often, since
// the addresses of a name come one by one. While a name has none, the pause is at most retryPause.
const (
	quickPause = 250 * time.Millisecond
	retryPause = time.Second
)

// nameServers keeps the list of name servers that a node's broker registers with. That is namesrvAddr,
// or the addresses of its names, or what an address server gives. One goroutine follows
// those sources, so that no actor waits for them.
type nameServers struct {
	// list is the one in force.
	list          []string
	addressServer addressServer
	names         nameLookup
	// onChange, if set, is told of each new list after the broker.
	onChange  func([]string)
	cancel    context.CancelFunc
	following sync.WaitGroup

	mu sync.Mutex
	// configured is namesrvAddr, with any live change.
	configured []string
	// reconfigured gets a signal, if it has room, when that changes.
	reconfigured chan struct{}
}

// prepareNameServers comes before the broker starts.
func (n *Node) prepareNameServers() {
	s := &n.nameServers
	s.configured, s.reconfigured = n.Settings.Broker.NameServers, make(chan struct{}, 1)
	s.addressServer = addressServer{AddressServer: n.Settings.AddressServer, log: n.env.Log}
	s.names = nameLookup{lookup: n.env.Lookup, log: n.env.Log}
}

// configure takes the namesrvAddr that is in force. It does not wait, since the broker actor calls it.
func (s *nameServers) configure(addresses []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Equal(addresses, s.configured) {
		return
	}
	s.configured = addresses
	select {
	case s.reconfigured <- struct{}{}:
	default:
	}
}

// ConfiguredNameServers returns the broker's namesrvAddr, with any live change.
func (n *Node) ConfiguredNameServers() []string {
	n.nameServers.mu.Lock()
	defer n.nameServers.mu.Unlock()
	return n.nameServers.configured
}

// firstNameServers works out the list with which the broker starts.
func (n *Node) firstNameServers(ctx context.Context) []*actor.PID {
	n.nameServers.list, _ = n.findNameServers(ctx)
	return n.dialNameServers(n.nameServers.list)
}

// findNameServers asks the source of the list, and says how long the answer is good for. 0 is for ever.
func (n *Node) findNameServers(ctx context.Context) (list []string, goodFor time.Duration) {
	s, configured := &n.nameServers, n.ConfiguredNameServers()
	interval := n.Settings.AddressServer.Interval
	switch {
	case len(configured) == 0 && s.addressServer.Enabled:
		s.addressServer.refresh(ctx)
		return s.addressServer.list, interval
	case !n.Settings.LookUpNameServers:
		return configured, 0
	}
	list, complete := s.names.expand(ctx, configured)
	if !complete {
		return list, min(interval, retryPause)
	}
	return list, interval
}

// followNameServers keeps the list up to date until stopFollowing.
func (n *Node) followNameServers() {
	if n.Broker == nil {
		return
	}
	s := &n.nameServers
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.following.Go(func() {
		var pause time.Duration
		if n.Settings.LookUpNameServers || s.addressServer.Enabled {
			pause = min(quickPause, n.Settings.AddressServer.Interval)
		}
		for s.await(ctx, pause) {
			list, goodFor := n.findNameServers(ctx)
			if ctx.Err() != nil {
				return
			}
			pause = min(max(2*pause, quickPause), goodFor)
			if !slices.Equal(list, s.list) {
				n.env.Log.Info("the broker registers with other name servers from now on", "nameServers", list)
				s.list, pause = list, min(quickPause, goodFor)
				n.SetNameServers(list)
			}
		}
	})
}

// await waits for a change of namesrvAddr, or for the end of a pause that is not 0. It returns false if ctx ends first.
func (s *nameServers) await(ctx context.Context, pause time.Duration) bool {
	var due <-chan time.Time
	if pause > 0 {
		due = time.After(pause)
	}
	select {
	case <-due:
	case <-s.reconfigured:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (s *nameServers) stopFollowing() {
	if s.cancel != nil {
		s.cancel()
	}
	s.following.Wait()
}

// SetNameServers has the broker register with these name servers from now on, and with the one in this process.
func (n *Node) SetNameServers(addresses []string) {
	n.Broker.SetNameServers(n.dialNameServers(addresses))
	if n.nameServers.onChange != nil {
		n.nameServers.onChange(addresses)
	}
}

// dialNameServers addresses the name servers in a list, and the one in this process.
func (n *Node) dialNameServers(addresses []string) (pids []*actor.PID) {
	if n.Registry != nil {
		pids = append(pids, n.Registry)
	}
	for _, address := range addresses {
		if n.Registry == nil || !n.isOwnNameServer(address) {
			pids = append(pids, n.env.Network.Dial(address, link.RegistryTarget))
		}
	}
	return pids
}

// isOwnNameServer recognises the name server in this process, which a broker.conf often lists.
func (n *Node) isOwnNameServer(address string) bool {
	settings := &n.Settings
	port := strconv.Itoa(settings.NameServer.Port)
	own := []string{settings.NameServerByIP(), settings.NameServerByName(), net.JoinHostPort("localhost", port), net.JoinHostPort("127.0.0.1", port)}
	_, dialled := link.SplitPinned(address)
	return slices.Contains(own, dialled)
}
