package sim

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// Unanswered names the first request on which a client of the node has waited in vain, or is empty.
func (n *Node) Unanswered() string {
	if name := n.unanswered.Load(); name != nil {
		return *name
	}
	return ""
}

// Degrade makes the network lose a share of all messages, and delay each by up to latency.
func (n *Network) Degrade(loss float64, latency time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loss, n.latency = loss, latency
}

// PassTime moves the node's monotonic clock too, so that its messages age.
func (n *Node) PassTime(by time.Duration) {
	n.SetClock(by)
	n.uptimeOffset.Add(int64(by))
}

// Route asks the name server.
func (c *Cluster) Route(topic string) (*messages.Route, *messages.Error) {
	return call[*messages.Route](context.Background(), c.NameServer.System, c.NameServer.Registry, &messages.GetRoute{Topic: topic})
}

// Lose has a function choose the messages that are lost, by the addresses of their nodes. It is called for one at a time.
func (n *Network) Lose(loses func(from, to string, msg proto.Message) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loses = loses
}

// CutFromNameServer loses all that a node sends to the name server.
func (n *Network) CutFromNameServer(from *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]string{from.address, nameServerAddress}] = true
}

// RestartNameServer stops the name server, and starts a new one after a while.
func (c *Cluster) RestartNameServer(downFor time.Duration) {
	_ = c.NameServer.Close() // it has nothing to save
	time.Sleep(downFor)
	c.startNameServer()
}

// Retire tells a running node that it is being stopped, and leaves it running.
func (n *Node) Retire() *messages.Error {
	p := n.process.Load()
	_, refusal := call[*messages.Done](p.alive, p.System, p.Broker.Replica, &local.HandOver{})
	return refusal
}
