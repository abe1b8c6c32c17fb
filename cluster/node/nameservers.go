package node

import (
	"context"
	"fmt"
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/remote/link"
)

// nameServers keeps the list of name servers that a node's broker registers with.
type nameServers struct {
	// list is the one in force.
	list          []string
	addressServer addressServer
	// onChange, if set, is told of each new list after the broker.
	onChange  func([]string)
	cancel    context.CancelFunc
	following sync.WaitGroup
}

// findNameServers works out the list with which the broker starts.
func (n *Node) findNameServers(ctx context.Context) []*actor.PID {
	s := &n.nameServers
	s.list = n.Settings.Broker.NameServers
	s.addressServer = addressServer{AddressServer: n.Settings.AddressServer, log: n.env.Log}
	if s.addressServer.Enabled {
		s.addressServer.refresh(ctx)
		s.list = s.addressServer.list
	}
	return n.dialNameServers(s.list)
}

// followNameServers keeps the list up to date until stopFollowing.
func (n *Node) followNameServers() {
	s := &n.nameServers
	if !s.addressServer.Enabled {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.following.Go(func() {
		for rpc.Sleep(ctx, s.addressServer.Interval) {
			if s.addressServer.refresh(ctx) {
				n.SetNameServers(s.addressServer.list)
			}
		}
	})
}

func (s *nameServers) stopFollowing() {
	if s.cancel != nil {
		s.cancel()
	}
	s.following.Wait()
}

// configure takes the namesrvAddr that is in force. The broker actor calls it.
func (s *nameServers) configure([]string) {}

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
	port := n.Settings.NameServer.Port
	return address == n.Settings.NameServerAddress() || address == fmt.Sprint("localhost:", port) || address == fmt.Sprint("127.0.0.1:", port)
}
