package broker

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/group"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	maxClientIDBytes = 1024
	// Limits on one heartbeat. Its size is that of its names and filters, and a few bytes for each.
	maxHeartbeatGroups        = 5000
	maxHeartbeatSubscriptions = 50_000
	maxHeartbeatBytes         = 4 << 20
	// askBytes is what each question to another actor counts as while a heartbeat waits for it.
	askBytes = 1 << 10
	// noteTimeout is how long a heartbeat waits for its group to be known. Clients give it 3 s.
	noteTimeout = 1500 * time.Millisecond
)

// checkHeartbeat returns the refusal of a heartbeat that is past a limit, or nil.
func checkHeartbeat(msg *messages.Heartbeat, session actorkit.Session) *messages.Error {
	pastLimit := func(count int, what string, limit int) *messages.Error {
		return messages.Errorf(messages.Error_BAD_REQUEST, "the heartbeat has %d %s, and the limit is %d; divide them among several clients", count, what, limit)
	}
	subscriptions := 0
	for _, consumer := range msg.Consumers {
		subscriptions += len(consumer.GetSubscriptions())
	}
	switch id := msg.Client.GetId(); {
	case id == "" || len(id) > maxClientIDBytes || session.ID == "":
		return messages.Errorf(messages.Error_BAD_REQUEST, "a heartbeat needs a sender and a client id of 1 to %d bytes", maxClientIDBytes)
	case len(msg.Consumers) > maxHeartbeatGroups:
		return pastLimit(len(msg.Consumers), "consumer groups", maxHeartbeatGroups)
	case subscriptions > maxHeartbeatSubscriptions:
		return pastLimit(subscriptions, "subscriptions", maxHeartbeatSubscriptions)
	}
	if bytes := proto.Size(msg); bytes > maxHeartbeatBytes {
		return pastLimit(bytes, "bytes of names and filters", maxHeartbeatBytes)
	}
	return nil
}

// heartbeat answers once the groups know the member, so that its next pull finds its
// subscription. A group that may not be created is passed over, as in RocketMQ 5.
// One that there is no room for makes the answer a refusal, and the others are joined all the same.
func (b *broker) heartbeat(msg *messages.Heartbeat) proto.Message {
	session := actorkit.SessionOf(b.ctx.Sender())
	if refusal := checkHeartbeat(msg, session); refusal != nil {
		return refusal
	}
	b.ctx.RequestWithCustomSender(b.router.producers, &local.NoteProducer{Heartbeat: msg}, session.PID())
	retries, answer := new(local.Ensure), b.replies.Defer(b.ctx)
	heldBefore := b.heartbeatsMemory.Bytes()
	var held int64
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, consumer := range msg.Consumers {
			joined := b.join(&local.Join{SessionAddress: session.Address, SessionId: session.ID, Client: msg.Client, Consumer: consumer}, expect)
			if joined == nil {
				continue
			}
			topic := catalog.NewTopic(messages.RetryTopic(consumer.Group), joined.Config.RetryQueues, catalog.ReadWrite)
			if topic.WriteQueues > 0 && b.View.Topics.Get(topic.Name) == nil && topic.Check() == nil {
				retries.Topics = append(retries.Topics, topic)
			}
		}
		held = b.heartbeatsMemory.Bytes() - heldBefore
		if len(retries.Topics) > 0 && b.View.Leadership().Leader {
			// The client asks for the retry topic's route next. If the log cannot take
			// the topic now, the heartbeat still succeeds and the next one tries again.
			arrived := expect()
			b.ctx.Ask(b.Persistence.Writer, retries, time.Second, func(proto.Message) { b.awaitRoutes(arrived) })
		}
	}, func(outcome proto.Message) {
		b.heartbeatsMemory.Set(b.heartbeatsMemory.Bytes() - held)
		answer(outcome)
	})
	return nil
}

// join passes one consumer of a heartbeat to its group, and makes that known on its topics.
// It returns the group, or nil if there is none or no room.
func (b *broker) join(join *local.Join, expect func() func(proto.Message)) *view.Group {
	name, notes := join.Consumer.Group, b.notesFor(join.Consumer)
	isNew := b.View.Group(name) == nil
	if isNew && b.checkNewGroup(name) != nil {
		return nil
	}
	join.NoRoom = b.reserveFor(join, isNew, len(notes))
	if isNew && join.NoRoom != nil {
		expect()(join.NoRoom)
		return nil
	}
	joined, refusal := b.ensureGroup(name)
	if refusal != nil {
		expect()(refusal)
		return nil
	}
	b.ctx.Ask(joined.PID, join, askTimeout, expect())
	if join.NoRoom != nil {
		return nil
	}
	for _, note := range notes {
		arrived := expect()
		b.ctx.Ask(b.router.subscribers, note, noteTimeout, func(proto.Message) { arrived(&messages.Done{}) })
	}
	return joined
}

// reserveFor takes the memory that a join needs until it is answered, or returns the refusal. The group takes
// the member's own. For a new group that is reserved here too, so that none is made for a member that would not fit.
func (b *broker) reserveFor(join *local.Join, isNew bool, notes int) *messages.Error {
	share, bytes := b.View.Budget.Members, int64(notes)*askBytes
	if isNew {
		bytes += group.FirstMemberBytes(join.Client, join.Consumer)
	}
	if bytes == 0 {
		return nil
	}
	if isNew && !share.HasSpareRoom() || !b.heartbeatsMemory.TryTake(bytes) {
		return group.NoRoomFor(join.Consumer.Group, bytes, share)
	}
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

// notesFor lists the notes that make a consumer's group known on its topics.
// Members that broadcast keep their offsets to themselves.
func (b *broker) notesFor(consumer *messages.Consumer) (notes []*local.NoteSubscriber) {
	for _, subscription := range consumer.Subscriptions {
		note := b.router.noteFor(consumer.Group, subscription.Topic, knowngroups.ChoiceOf(consumer), consumer.StartsByTime)
		if note != nil && !consumer.Broadcast {
			notes = append(notes, note)
		}
	}
	return notes
}
