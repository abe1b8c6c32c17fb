package grpcapi

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/troupemq/troupe/messages"
)

// orderGrace is how long message groups keep to a broker that has left a topic's route, as in
// the SDK. A restart then delays their messages, where moving them would break their order.
const orderGrace = time.Minute

// anyQueue leaves the choice of a queue to the broker.
const anyQueue = -1

func writableQueues(queues []*messages.Route_Queues) (total int) {
	for _, q := range queues {
		total += int(writable(q))
	}
	return total
}

// queueAt finds the broker that has the writable queue with an index, counting through all brokers.
func queueAt(queues []*messages.Route_Queues, index int) (broker int, queueID int32) {
	for index >= int(writable(queues[broker])) {
		index -= int(writable(queues[broker]))
		broker++
	}
	return broker, int32(index)
}

// queueOfGroup hashes a message group as the SDK and Java's SelectMessageQueueByHash do,
// so that all three put it in the same queue. Some queue must be writable.
func queueOfGroup(queues []*messages.Route_Queues, group string) (broker string, queueID int32) {
	index := int(messages.TagHash([]byte(group))) % writableQueues(queues)
	at, queueID := queueAt(queues, max(index, -index))
	return queues[at].BrokerName, queueID
}

// brokerOfID picks where a message with no message group goes first. Every node picks the same for an id, so a
// retry meets its first attempt. Each queue is as likely as the next, and a broker that
// comes or goes moves only its own share: this is weighted rendezvous hashing. Some queue must be writable.
func brokerOfID(queues []*messages.Route_Queues, id string) (broker string) {
	if len(queues) == 1 {
		return queues[0].BrokerName
	}
	idHash, best := hashText(id), 0.0
	for _, q := range queues {
		draw := rand.NewPCG(idHash, hashText(q.BrokerName)).Uint64()
		fraction := (float64(draw>>12) + 0.5) / (1 << 52)
		if score := float64(writable(q)) / -math.Log(fraction); score > best {
			broker, best = q.BrokerName, score
		}
	}
	return broker
}

// hashText is the same on every node.
func hashText(text string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text)) // it never fails
	return hash.Sum64()
}

// writableAfter lists a broker, and then in turn the others that take sends. Those that have no master come last.
func (r route) writableAfter(first string) []string {
	position := slices.IndexFunc(r.Queues, func(q *messages.Route_Queues) bool { return q.BrokerName > first })
	brokers := []string{first}
	var masterless []string
	for i := range r.Queues {
		q := r.Queues[(max(position, 0)+i)%len(r.Queues)]
		switch {
		case writable(q) == 0 || q.BrokerName == first:
		case r.hasMaster(q.BrokerName):
			brokers = append(brokers, q.BrokerName)
		default:
			masterless = append(masterless, q.BrokerName)
		}
	}
	return append(brokers, masterless...)
}

// hashedRoutes remembers, by topic, the queues that messages are hashed to. The zero value is empty.
type hashedRoutes struct {
	mu      sync.Mutex
	byTopic map[string]hashedRoute
}

type hashedRoute struct {
	queues []*messages.Route_Queues
	// until ends the wait for a broker that has left. It is zero while none has.
	until  time.Time
	usedAt time.Time
}

// maxHashedRoutes bounds the table, which would otherwise keep the topics that were deleted.
const maxHashedRoutes = 100_000

// retrySpan is longer than a client takes over all its attempts at one send.
const retrySpan = 10 * time.Second

// queuesFor returns the queues to hash message groups to.
func (o *hashedRoutes) queuesFor(topic string, current route, now time.Time) []*messages.Route_Queues {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.update(topic, current, now, orderGrace)
}

// recentQueuesFor returns the queues to hash ids to. A broker that has left counts only while a retry may be meant for it.
func (o *hashedRoutes) recentQueuesFor(topic string, current route, now time.Time) []*messages.Route_Queues {
	o.mu.Lock()
	defer o.mu.Unlock()
	if now.Sub(o.byTopic[topic].usedAt) > retrySpan {
		delete(o.byTopic, topic)
	}
	return o.update(topic, current, now, messages.MasterWait)
}

// update returns the route's own queues, unless one of the brokers used so far has left it within the grace.
// A new topic is created on its first broker, so that all nodes agree on where its messages go.
func (o *hashedRoutes) update(topic string, current route, now time.Time, grace time.Duration) []*messages.Route_Queues {
	if current.planned {
		delete(o.byTopic, topic)
		return current.Queues[:1]
	}
	last := o.byTopic[topic]
	hasLeft := func(q *messages.Route_Queues) bool { return writable(q) > 0 && current.on(q.BrokerName) == nil }
	next := hashedRoute{queues: current.Queues}
	if slices.ContainsFunc(last.queues, hasLeft) {
		switch {
		case last.until.IsZero():
			next = hashedRoute{queues: last.queues, until: now.Add(grace)}
		case now.Before(last.until):
			next = last
		}
	}
	if o.byTopic == nil || len(o.byTopic) > maxHashedRoutes {
		o.byTopic = map[string]hashedRoute{}
	}
	next.usedAt = now
	o.byTopic[topic] = next
	return next.queues
}
