package assigner

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// allQueues is the queue id that stands for all of a broker's queues.
const allQueues = -1

// strategy returns the place, in the list of members, of the one that owns a queue.
type strategy func(queue, queues, members int) (member int)

// strategies are those of RocketMQ's brokers, by the names that clients give them.
var strategies = map[string]strategy{
	// Each has a run of queues, and the first have one more than the rest (AllocateMessageQueueAveragely).
	"AVG": func(queue, queues, members int) int {
		shortRun, longRuns := queues/members, queues%members
		inLongRuns := longRuns * (shortRun + 1)
		if queue < inLongRuns {
			return queue / (shortRun + 1)
		}
		return longRuns + (queue-inLongRuns)/shortRun
	},
	"AVG_BY_CIRCLE": func(queue, _, members int) int { return queue % members },
}

// divide answers a GetAssignment by the rules of RocketMQ's QueryAssignmentProcessor. The route may be nil. members is sorted.
func divide(msg *messages.GetAssignment, mode *messages.ConsumeMode, route *messages.Route, members []string) proto.Message {
	place, isMember := slices.BinarySearch(members, msg.ClientId)
	owner := strategies[msg.Strategy]
	if route == nil || !isMember && !msg.Broadcast {
		return &messages.Assignment{Undecided: true}
	}
	queues, shared := readableQueues(route), 0
	if mode.Pop {
		shared = int(mode.SharedMembers)
	}
	assignment := &messages.Assignment{Pop: mode.Pop}
	switch {
	case msg.Broadcast || len(queues) == 0:
		assignment.Queues = queues
	case mode.Pop && (shared <= 0 || shared >= len(members)-1):
		for _, queue := range queues {
			if queue.QueueId == 0 {
				assignment.Queues = append(assignment.Queues, &messages.QueueName{Topic: queue.Topic, BrokerName: queue.BrokerName, QueueId: allQueues})
			}
		}
	case owner == nil:
		return messages.Errorf(messages.Error_NOT_SUPPORTED, "the strategy %.40q is not supported by the broker; use AVG or AVG_BY_CIRCLE, or let the client rebalance", msg.Strategy)
	case mode.Pop && len(members) > len(queues): // so that none is idle
		assignment.Queues = append(assignment.Queues, queues[place%len(queues)])
	default:
		for i, queue := range queues {
			placesAfter := (owner(i, len(queues), len(members)) - place + len(members)) % len(members)
			if placesAfter <= shared {
				assignment.Queues = append(assignment.Queues, queue)
			}
		}
	}
	return assignment
}

// readableQueues lists a route's queues by broker and id.
func readableQueues(route *messages.Route) (queues []*messages.QueueName) {
	for _, broker := range route.Queues {
		if broker.Perm&messages.PermRead == 0 {
			continue
		}
		for id := range broker.ReadQueues {
			queues = append(queues, &messages.QueueName{Topic: route.Topic, BrokerName: broker.BrokerName, QueueId: id})
		}
	}
	return queues
}
