package registry

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// This file counts the name server's tables against the node's budget.
//
// The routes and the subscribers are each measured against the catalog's limit by themselves. So a
// broker that fills the same node's memory, or whose store is past the limit, still gets into the routes.

// What each thing counts as, beside its text.
const (
	brokerBytes     = 4 << 10
	routeBytes      = 256
	topicBytes      = 512
	subscriberBytes = 512
	watchBytes      = 512
	// A client with this many watches leaves the last of the room to others.
	manyWatches = 1000
)

func bytesOfBroker(node *messages.BrokerNode) int64 { return int64(brokerBytes + proto.Size(node)) }

// bytesOfRoute is what one broker group's part of a topic counts as. The topic's own bytes are counted apart.
func bytesOfRoute(topic string) int64 { return int64(routeBytes + len(topic)) }

// bytesOfSubscriber is 0 for nil.
func bytesOfSubscriber(record *messages.Subscriber) int64 {
	if record == nil {
		return 0
	}
	return int64(subscriberBytes + 2*proto.Size(record))
}

// bytes is what the routes count as.
func (r *routes) bytes() int64 {
	return r.brokersBytes + r.routesBytes + topicBytes*int64(len(r.byTopic))
}

// countBrokers works out what the brokers count as, with those that are only remembered.
func (r *routes) countBrokers() {
	r.brokersBytes = 0
	for _, group := range r.groups {
		for _, m := range group.members {
			r.brokersBytes += bytesOfBroker(m.node)
		}
	}
	for name, past := range r.histories.byName {
		if r.groups[name] == nil {
			r.brokersBytes += bytesOfBroker(past.master)
		}
	}
	for _, gone := range r.departures.missed {
		r.brokersBytes += bytesOfBroker(gone.node)
	}
}

// admit counts what a registration adds to the routes, or returns the refusal. One that adds nothing always passes.
func (r *routes) admit(msg *messages.Register, limitBytes int64) *messages.Error {
	brokerGrowth, topicsGrowth := bytesOfBroker(msg.Node), int64(0)
	if known := r.member(msg.Node); known != nil {
		brokerGrowth = max(brokerGrowth-bytesOfBroker(known.node), 0)
	}
	for _, topic := range msg.Topics {
		groups := r.byTopic[topic.Name]
		if groups == nil {
			topicsGrowth += topicBytes
		}
		if groups[msg.Node.Name] == nil {
			topicsGrowth += bytesOfRoute(topic.Name)
		}
	}
	// A broker that is listed may change its term or its address, and so grow a little.
	growth := brokerGrowth + topicsGrowth
	if (topicsGrowth > 0 || brokerGrowth >= routeBytes) && r.bytes()+growth > limitBytes {
		return messages.Errorf(messages.Error_UNAVAILABLE, "the name server's memory for routes has no room for broker %.130q, with %d MiB in use; give it more memory",
			msg.Node.Name, r.bytes()>>20)
	}
	r.brokersBytes += brokerGrowth
	return nil
}

// countMemory has the budget count what the registry holds now.
func (r *registry) countMemory() {
	r.tablesMemory.Set(r.routes.bytes() + r.subscribers.bytes)
	r.watchesMemory.Set(watchBytes * int64(r.watches.total))
}

// warnOfMemory logs that something did not fit, at most once a minute.
func (r *registry) warnOfMemory(reason string) {
	if r.ctx.Since(r.memoryWarned) > time.Minute {
		r.memoryWarned = r.ctx.Now()
		r.Log.Warn("the name server is short of memory", "reason", reason)
	}
}
