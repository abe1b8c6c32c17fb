package grpcapi

import (
	"context"
	"slices"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/relay"
)

const (
	// templateQueues is how many queues a topic gets that a send creates, as with RocketMQ's other clients.
	templateQueues = 4
	// maxListedQueues bounds a broker's queues in a reply. The others are used all the same, since clients choose none.
	maxListedQueues = 1024
	// maxEndpointsBytes bounds the addresses that a reply repeats for every queue.
	maxEndpointsBytes = 2048
)

// route says where a topic is or, if it does not exist yet, where a send would create it.
type route struct {
	*messages.Route
	kind messages.MessageType
	// planned is set if the topic does not exist, and the route is made from the template topic's.
	planned bool
	// deduplicates: it has the attribute dedup.window.
	deduplicates bool
}

// routeOf looks a topic up in the relay's cache.
func (s *Service) routeOf(ctx context.Context, topic string) (route, *v2.Status) {
	return s.lookUp(ctx, topic, s.relay.Topic)
}

// freshRouteOf asks a name server, so it sees what an admin command has just done.
func (s *Service) freshRouteOf(ctx context.Context, topic string) (route, *v2.Status) {
	return s.lookUp(ctx, topic, s.relay.FreshTopic)
}

func (s *Service) lookUp(ctx context.Context, name string, find func(context.Context, string) (*relay.Topic, *messages.Error)) (route, *v2.Status) {
	topic, refusal := find(ctx, name)
	if refusal == nil {
		config := &messages.Topic{Attributes: topic.Attributes}
		kind := config.MessageType()
		if kind == messages.TypeLite {
			return route{}, noLiteTopics()
		}
		return route{Route: topic.Route, kind: kind, deduplicates: config.DedupWindow() > 0}, nil
	}
	if refusal.Code != messages.Error_NO_TOPIC {
		return route{}, refused(refusal)
	}
	template, refusal := find(ctx, messages.TemplateTopic)
	if refusal != nil && refusal.Code != messages.Error_NO_TOPIC {
		return route{}, refused(refusal)
	}
	if refusal == nil {
		planned := plannedRoute(name, template.Route)
		if len(planned.Queues) > 0 {
			return planned, nil
		}
	}
	return route{}, failure(v2.Code_TOPIC_NOT_FOUND, "topic %s does not exist, and no broker creates topics (autoCreateTopicEnable)", name)
}

// plannedRoute has the brokers that would create a topic.
func plannedRoute(topic string, template *messages.Route) route {
	const creates = messages.PermInherit | messages.PermWrite
	planned := &messages.Route{Topic: topic, Brokers: template.Brokers}
	for _, q := range template.Queues {
		count := min(q.WriteQueues, templateQueues)
		if q.Perm&creates == creates && count > 0 {
			copied := &messages.Route_Queues{BrokerName: q.BrokerName, ReadQueues: count, WriteQueues: count, Perm: q.Perm &^ messages.PermInherit}
			planned.Queues = append(planned.Queues, copied)
		}
	}
	return route{Route: planned, kind: messages.TypeUnspecified, planned: true}
}

func readable(q *messages.Route_Queues) int32 {
	if q.Perm&messages.PermRead == 0 {
		return 0
	}
	return q.ReadQueues
}

func writable(q *messages.Route_Queues) int32 {
	if q.Perm&messages.PermWrite == 0 {
		return 0
	}
	return q.WriteQueues
}

// on returns the topic's queues on a broker, or nil.
func (r route) on(broker string) *messages.Route_Queues {
	for _, q := range r.GetQueues() {
		if q.BrokerName == broker {
			return q
		}
	}
	return nil
}

// hasMaster reports whether a broker of the route has a master or a leader now.
func (r route) hasMaster(broker string) bool {
	return slices.ContainsFunc(r.Brokers, func(group *messages.BrokerGroup) bool { return group.Name == broker && group.Addresses[0] != "" })
}

// brokersOf lists the brokers that have any of some topics, or would create them. It leaves out what cannot be looked up.
func (s *Service) brokersOf(ctx context.Context, interests []interest) (brokers []string) {
	for _, key := range interests {
		found, _ := s.routeOf(ctx, key.topic)
		for _, q := range found.GetQueues() {
			brokers = append(brokers, q.BrokerName)
		}
	}
	slices.Sort(brokers)
	return slices.Compact(brokers)
}

// QueryRoute lists a topic's queues. Each is at the caller's own endpoints, since this node serves every broker.
// It creates nothing: the send that does needs the right to publish.
func (s *Service) QueryRoute(ctx context.Context, request *v2.QueryRouteRequest) (*v2.QueryRouteResponse, error) {
	reply := new(v2.QueryRouteResponse)
	reply.Status = s.serve(ctx, func(c call) *v2.Status {
		topic := request.Topic.GetName()
		if status := c.checkTopicUser(topic); status != nil {
			return status
		}
		if status := checkEchoed(request.Topic, request.Endpoints); status != nil {
			return status
		}
		found, status := c.freshRouteOf(ctx, topic)
		for _, q := range found.GetQueues() {
			count := min(max(readable(q), writable(q), 1), maxListedQueues)
			reply.MessageQueues = append(reply.MessageQueues, found.list(q, count, request.Topic, request.Endpoints)...)
		}
		return status
	})
	return reply, nil
}

// checkTopicUser checks a topic's name, and the right either to send to it or to read it.
func (c call) checkTopicUser(topic string) *v2.Status {
	if status := checkTopic(topic); status != nil {
		return status
	}
	return refused(c.caller.Check(&messages.GetQueue{Topic: topic}))
}

// checkEchoed bounds the parts of a request that its reply repeats.
func checkEchoed(topic *v2.Resource, endpoints *v2.Endpoints) *v2.Status {
	if size := proto.Size(topic) + proto.Size(endpoints); size > maxEndpointsBytes {
		return failure(v2.Code_ILLEGAL_ACCESS_POINT, "the endpoints and the topic have %d bytes; the limit is %d", size, maxEndpointsBytes)
	}
	return nil
}

// list describes the first queues of one broker.
func (r route) list(q *messages.Route_Queues, count int32, topic *v2.Resource, endpoints *v2.Endpoints) (queues []*v2.MessageQueue) {
	broker := &v2.Broker{Name: q.BrokerName, Endpoints: endpoints}
	for id := range count {
		permission := v2.Permission_NONE
		switch {
		case id < readable(q) && id < writable(q):
			permission = v2.Permission_READ_WRITE
		case id < readable(q):
			permission = v2.Permission_READ
		case id < writable(q):
			permission = v2.Permission_WRITE
		}
		queues = append(queues, &v2.MessageQueue{Topic: topic, Id: id, Permission: permission, Broker: broker, AcceptMessageTypes: acceptedTypes[r.kind]})
	}
	return queues
}

// acceptedTypes has the kinds of message that a topic takes, by its attribute message.type.
var acceptedTypes = map[messages.MessageType][]v2.MessageType{
	messages.TypeUnspecified: {v2.MessageType_NORMAL, v2.MessageType_FIFO, v2.MessageType_DELAY, v2.MessageType_TRANSACTION, v2.MessageType_PRIORITY},
	messages.TypeMixed:       {v2.MessageType_NORMAL, v2.MessageType_FIFO, v2.MessageType_DELAY, v2.MessageType_TRANSACTION},
	messages.TypeNormal:      {v2.MessageType_NORMAL},
	messages.TypeFIFO:        {v2.MessageType_FIFO},
	messages.TypeDelay:       {v2.MessageType_DELAY},
	messages.TypeTransaction: {v2.MessageType_TRANSACTION},
	messages.TypePriority:    {v2.MessageType_PRIORITY},
}

// QueryAssignment gives every push consumer all that can be read: queue -1 of each broker or,
// in a FIFO group, each queue. The client keeps one receive going for each.
func (s *Service) QueryAssignment(ctx context.Context, request *v2.QueryAssignmentRequest) (*v2.QueryAssignmentResponse, error) {
	reply := new(v2.QueryAssignmentResponse)
	reply.Status = s.serve(ctx, func(c call) (status *v2.Status) {
		reply.Assignments, status = c.assign(ctx, request)
		return status
	})
	return reply, nil
}

func (c call) assign(ctx context.Context, request *v2.QueryAssignmentRequest) (assignments []*v2.Assignment, _ *v2.Status) {
	key := interest{request.Group.GetName(), request.Topic.GetName()}
	if status := c.checkReader(key.group, key.topic); status != nil {
		return nil, status
	}
	if status := checkEchoed(request.Topic, request.Endpoints); status != nil {
		return nil, status
	}
	found, status := c.routeOf(ctx, key.topic)
	if status != nil {
		return nil, status
	}
	group, _, status := c.groupConfig(ctx, key.group, c.brokersOf(ctx, []interest{key}))
	if status != nil {
		return nil, status
	}
	for _, q := range found.Queues {
		queues := found.list(q, min(readable(q), maxListedQueues), request.Topic, request.Endpoints)
		if !group.Ordered && len(queues) > 0 {
			queues = queues[:1]
			queues[0].Id = -1
		}
		for _, queue := range queues {
			assignments = append(assignments, &v2.Assignment{MessageQueue: queue})
		}
	}
	if len(assignments) == 0 {
		return nil, noReadableQueue(key.topic)
	}
	return assignments, nil
}

func noReadableQueue(topic string) *v2.Status {
	return failure(v2.Code_FORBIDDEN, "topic %s has no readable queue", topic)
}
