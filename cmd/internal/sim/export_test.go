package sim

import (
	"context"
	"time"

	"github.com/troupemq/troupe/messages"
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
