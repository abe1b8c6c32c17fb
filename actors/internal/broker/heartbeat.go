package broker

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	maxClientIDBytes = 1024
	// noteTimeout is how long a heartbeat waits for its group to be known. Clients give it 3 s.
	noteTimeout = 1500 * time.Millisecond
)

// heartbeat answers once the groups know the member, so that its next pull finds its
// subscription. A group that may not be created is passed over, as in RocketMQ 5.
func (b *broker) heartbeat(msg *messages.Heartbeat) proto.Message {
	session := actorkit.SessionOf(b.ctx.Sender())
	if id := msg.Client.GetId(); id == "" || len(id) > maxClientIDBytes || session.ID == "" {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a heartbeat needs a sender and a client id of 1 to %d bytes", maxClientIDBytes)
	}
	b.ctx.RequestWithCustomSender(b.router.producers, &local.NoteProducer{Heartbeat: msg}, session.PID())
	retries := new(local.Ensure)
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, consumer := range msg.Consumers {
			group, refusal := b.ensureGroup(consumer.Group)
			if refusal != nil {
				continue
			}
			join := &local.Join{SessionAddress: session.Address, SessionId: session.ID, Client: msg.Client, Consumer: consumer}
			b.ctx.Ask(group.PID, join, askTimeout, expect())
			b.noteSubscriptions(consumer, expect)
			topic := catalog.NewTopic(messages.RetryTopic(consumer.Group), group.Config.RetryQueues, catalog.ReadWrite)
			if topic.WriteQueues > 0 && b.View.Topics.Get(topic.Name) == nil && topic.Check() == nil {
				retries.Topics = append(retries.Topics, topic)
			}
		}
		if len(retries.Topics) > 0 && b.View.Leadership().Leader {
			// The client asks for the retry topic's route next. If the log cannot take
			// the topic now, the heartbeat still succeeds and the next one tries again.
			arrived := expect()
			b.ctx.Ask(b.Persistence.Writer, retries, time.Second, func(proto.Message) { b.awaitRoutes(arrived) })
		}
	}, b.replies.Defer(b.ctx))
	return nil
}

func (b *broker) goodbye(msg *messages.Goodbye) proto.Message {
	b.ctx.RequestWithCustomSender(b.router.producers, &local.ForgetProducer{Group: msg.ProducerGroup}, actorkit.SessionOf(b.ctx.Sender()).PID())
	group := b.View.Groups.Get(msg.ConsumerGroup)
	if group == nil {
		return &messages.Done{}
	}
	b.ctx.Forward(group.PID)
	return nil
}

// noteSubscriptions makes a consumer's group known on its topics before the heartbeat is answered.
// Members that broadcast keep their offsets to themselves.
func (b *broker) noteSubscriptions(consumer *messages.Consumer, expect func() func(proto.Message)) {
	for _, subscription := range consumer.Subscriptions {
		note := b.router.noteFor(consumer.Group, subscription.Topic, knowngroups.ChoiceOf(consumer))
		if note != nil && !consumer.Broadcast {
			arrived := expect()
			b.ctx.Ask(b.router.subscribers, note, noteTimeout, func(proto.Message) { arrived(&messages.Done{}) })
		}
	}
}
