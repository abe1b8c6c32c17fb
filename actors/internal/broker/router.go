package broker

import (
	"cmp"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/actors/internal/persist"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// RouterName is the id of a broker's PID.
const RouterName = "router"

// router is the process behind a broker's PID. It has no mailbox: on the sender's
// goroutine it reads the view and passes each request to the actor that owns what
// it asks about, so sends and pulls never queue behind each other.
type router struct {
	system      *actor.ActorSystem
	view        *view.View
	persistence *persist.Persistence

	admin, assigner, lookup, pops, producers, retries, subscribers *actor.PID
}

// queueRequest is a request that names a queue.
type queueRequest interface {
	GetTopic() string
	GetQueueId() int32
}

// groupRequest is a request that creates the group it names, where that is allowed.
type groupRequest interface {
	proto.Message
	GetGroup() string
}

func (r *router) SendUserMessage(_ *actor.PID, envelope any) {
	_, msg, sender := actor.UnwrapEnvelope(envelope)
	if request, ok := msg.(proto.Message); ok {
		r.dispatch(request, sender)
	}
}

func (r *router) SendSystemMessage(*actor.PID, any) {}
func (r *router) Stop(*actor.PID)                   {}

func (r *router) dispatch(request proto.Message, sender *actor.PID) {
	if target, answer := r.route(request, sender); answer != nil {
		actorkit.Answer(r.system, sender, answer)
	} else {
		r.noteOffsets(request)
		r.system.Root.RequestWithCustomSender(target, request, sender)
	}
}

// route returns the actor that a request declares as its handler, or else the answer to it.
func (r *router) route(request proto.Message, sender *actor.PID) (*actor.PID, proto.Message) {
	switch messages.Declaration(request).GetHandler() {
	case messages.Request_WRITER_ACTOR:
		return r.persistence.Writer, nil
	case messages.Request_QUEUE_ACTOR:
		if pull, ok := request.(*messages.Pull); ok {
			return r.routePull(pull, sender)
		}
		return r.routeToQueue(request.(queueRequest))
	case messages.Request_GROUP_ACTOR:
		return r.routeToGroup(request)
	case messages.Request_POP_ACTOR:
		return r.routeToPops(request.(groupRequest))
	case messages.Request_RETRIES_ACTOR:
		if msg, ok := request.(*messages.SendBack); ok && r.view.Group(msg.Group) == nil {
			return r.persistence.Broker, nil // which creates the group, and routes the request again
		}
		return r.retries, nil
	case messages.Request_BROKER_ACTOR:
		return r.persistence.Broker, nil
	case messages.Request_TRANSACTIONS_ACTOR:
		return r.persistence.Transactions, nil
	case messages.Request_TIMERS_ACTOR:
		return r.persistence.Timers, nil
	case messages.Request_REPLICA_ACTOR:
		return r.persistence.Replica, nil
	case messages.Request_LOOKUP_ACTOR:
		return r.lookup, nil
	case messages.Request_PRODUCERS_ACTOR:
		return r.producers, nil
	case messages.Request_ASSIGNER_ACTOR:
		return r.assigner, nil
	case messages.Request_ADMIN_ACTOR:
		return r.admin, nil
	}
	return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "%s is not supported by a broker", proto.MessageName(request))
}

// routeToQueue finds a queue's actor. To the cases below, a queue that does not exist looks empty, as on RocketMQ.
func (r *router) routeToQueue(msg queueRequest) (*actor.PID, proto.Message) {
	if pid := r.view.Topics.Get(msg.GetTopic()).Queue(msg.GetQueueId()); pid != nil {
		return pid, nil
	}
	switch msg.(type) {
	case *messages.GetQueue:
		return nil, &messages.QueueState{FirstTimeMs: -1, LastTimeMs: -1}
	case *messages.SearchOffset:
		return nil, &messages.Offset{}
	}
	return nil, catalog.NoTopic(msg.GetTopic())
}

// routeToGroup finds a group's actor. Most requests create a group that does not exist; the cases are those that do not.
func (r *router) routeToGroup(request proto.Message) (*actor.PID, proto.Message) {
	switch msg := request.(type) {
	case *messages.GetGroupState:
		if group := r.view.Groups.Get(msg.Group); group != nil {
			return group.PID, nil
		}
		return nil, &messages.GroupState{}
	case *messages.GetMembers:
		if group := r.view.Groups.Get(msg.Group); group != nil {
			return group.PID, nil
		}
		return nil, catalog.Offline(msg.Group)
	case *messages.ResetOffsets:
		if group := r.view.Group(msg.Group); group != nil {
			return group.PID, nil
		}
		if r.view.Subscribers.Get(msg.Group, msg.Topic).Active() {
			return r.persistence.Broker, nil // the group has lag here, though only other brokers have it
		}
		return nil, catalog.NoGroup(msg.Group)
	case *messages.DeleteGroup:
		if group := r.view.Groups.Get(msg.Name); group != nil {
			return group.PID, nil
		}
		return r.persistence.Writer, nil // other brokers may know the group
	}
	if group := r.view.Group(request.(groupRequest).GetGroup()); group != nil {
		return group.PID, nil
	}
	return r.persistence.Broker, nil // which creates the group, and routes the request again
}

// routeToPops finds a group's dispatcher, or else the actor that makes what is missing and passes the request on.
// A late receipt does not bring a deleted group back.
func (r *router) routeToPops(request groupRequest) (*actor.PID, proto.Message) {
	group := request.GetGroup()
	if r.view.Group(group) != nil {
		return cmp.Or(r.view.Dispatchers.Get(group), r.pops), nil
	}
	if _, settles := request.(*messages.SettleReceipts); !settles {
		return r.persistence.Broker, nil
	}
	if leadership := r.view.Leadership(); !leadership.Leader {
		return nil, leadership.Refusal()
	}
	return nil, messages.Errorf(messages.Error_NOT_FOUND, "there is no group %.200q, so its receipts have ended", group)
}

// routePull makes the checks of RocketMQ's PullMessageProcessor, in its order.
func (r *router) routePull(msg *messages.Pull, sender *actor.PID) (*actor.PID, proto.Message) {
	denied := func(format string, name string) (*actor.PID, proto.Message) {
		return nil, messages.Errorf(messages.Error_NO_PERMISSION, format, name)
	}
	settings, group, topic := r.view.Settings(), r.view.Group(msg.Group), r.view.Topics.Get(msg.Topic)
	switch {
	case settings.Permission&messages.PermRead == 0:
		return denied("broker %s is not readable", settings.Name)
	case group == nil:
		return r.persistence.Broker, nil
	case !group.Config.ConsumeEnabled:
		return denied("consumption is disabled for group %s", msg.Group)
	case topic == nil:
		return nil, catalog.NoTopic(msg.Topic)
	case topic.Config.Perm&messages.PermRead == 0:
		return denied("topic %s is not readable", msg.Topic)
	case msg.QueueId < 0 || msg.QueueId >= topic.Config.ReadQueues:
		return nil, catalog.NoQueue(topic.Config, msg.QueueId)
	case group.Live.Guides(topic.Config.Generation):
		return group.PID, nil
	}
	if msg.CommitOffset != nil {
		commit := &messages.CommitOffset{Group: msg.Group, Topic: msg.Topic, QueueId: msg.QueueId, Offset: *msg.CommitOffset}
		r.system.Root.Send(group.PID, &local.CommitOfPull{SessionAddress: sender.GetAddress(), SessionId: sender.GetId(), Commit: commit})
	}
	return topic.Queues[msg.QueueId], nil
}

// noteOffsets makes a group known on a topic where a request gives it an offset. For a reset the group does that itself.
func (r *router) noteOffsets(request proto.Message) {
	var group, topic string
	choice := messages.Subscriber_UNSTATED
	switch msg := request.(type) {
	case *messages.CommitOffset:
		group, topic = msg.Group, msg.Topic
	case *messages.Pop:
		group, topic, choice = msg.Group, msg.Topic, messages.Subscriber_LAST
		if msg.FromFirst {
			choice = messages.Subscriber_OWN
		}
	case *messages.Pull:
		if msg.CommitOffset == nil {
			return
		}
		group, topic = msg.Group, msg.Topic
	default:
		return
	}
	note := r.noteFor(group, topic, choice, false)
	if note != nil && r.view.Group(group) != nil && r.view.Topics.Get(topic) != nil {
		r.system.Root.Send(r.subscribers, note)
	}
}

// noteFor returns the note that makes a group known on a topic, or nil if the log knows as much already.
func (r *router) noteFor(group, topic string, choice messages.Subscriber_Choice, startsByTime bool) *local.NoteSubscriber {
	key := knowngroups.Key{Group: group, Topic: topic}
	if !key.Tracked() || knowngroups.Covers(r.view.Subscribers.Get(group, topic), choice, startsByTime) {
		return nil
	}
	return &local.NoteSubscriber{Group: group, Topic: topic, Choice: choice, StartsByTime: startsByTime}
}
