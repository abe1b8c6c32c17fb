package pop

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// This file checks the requests to a dispatcher, finds their queues, and passes receipts on.

const (
	maxHold           = time.Minute
	maxAttemptIDBytes = 256
)

func badRequest(format string, args ...any) *messages.Error {
	return messages.Errorf(messages.Error_BAD_REQUEST, format, args...)
}

func checkPop(msg *messages.Pop) *messages.Error {
	switch {
	case msg.MaxMessages < 1 || msg.MaxMessages > messages.MaxPopMessages:
		return badRequest("a pop takes from 1 to %d messages, not %d", messages.MaxPopMessages, msg.MaxMessages)
	case msg.InvisibleMs < 1 || msg.InvisibleMs > messages.MaxInvisibleMS:
		return badRequest("the invisible time must be from 1 ms to 12 hours, not %d ms", msg.InvisibleMs)
	case len(msg.AttemptId) > maxAttemptIDBytes:
		return badRequest("the attempt id has %d bytes; the limit is %d", len(msg.AttemptId), maxAttemptIDBytes)
	case msg.WithRetries && msg.QueueId != nil:
		return badRequest("a pop that takes retries cannot name a queue")
	}
	return nil
}

func checkSettle(msg *messages.SettleReceipts) *messages.Error {
	switch {
	case msg.Outcome < messages.SettleReceipts_ACKNOWLEDGE || msg.Outcome > messages.SettleReceipts_DEAD_LETTER:
		return badRequest("%v is no outcome for a popped message", msg.Outcome)
	case len(msg.Receipts) > messages.MaxReceipts:
		return badRequest("the request has %d receipts; the limit is %d", len(msg.Receipts), messages.MaxReceipts)
	case msg.InvisibleMs < 0 || msg.InvisibleMs > messages.MaxInvisibleMS:
		return badRequest("the invisible time must be from 0 to 12 hours, not %d ms", msg.InvisibleMs)
	}
	return nil
}

// readable returns a topic that the group may pop from now, or the refusal.
func (d *dispatcher) readable(msg *messages.Pop) (*view.Topic, *messages.Error) {
	denied := func(format string, name string) (*view.Topic, *messages.Error) {
		return nil, messages.Errorf(messages.Error_NO_PERMISSION, format, name)
	}
	settings, leadership := d.view.Settings(), d.view.Leadership()
	group, topic := d.view.Group(d.group), d.view.Topics.Get(msg.Topic)
	switch {
	case !leadership.Leader:
		return nil, leadership.Refusal()
	case settings.Permission&messages.PermRead == 0:
		return denied("broker %s is not readable", settings.Name)
	case group == nil:
		return nil, catalog.NoGroup(d.group)
	case !group.Config.ConsumeEnabled:
		return denied("consumption is disabled for group %s", d.group)
	case topic == nil:
		return nil, catalog.NoTopic(msg.Topic)
	case topic.Config.Perm&messages.PermRead == 0:
		return denied("topic %s is not readable", msg.Topic)
	case msg.Topic == messages.RetryTopic(d.group):
		return nil, badRequest("a group cannot pop from its own retry topic: its retries come with their topic's messages")
	case msg.QueueId != nil && (*msg.QueueId < 0 || *msg.QueueId >= topic.Config.ReadQueues):
		return nil, catalog.NoQueue(topic.Config, *msg.QueueId)
	}
	return topic, nil
}

// queuesOf lists the queues that a pop reads, in the order in which to try them.
// That moves on with each turn, except on a priority topic.
func (d *dispatcher) queuesOf(msg *messages.Pop, topic *view.Topic, turn int) []messages.QueueID {
	if msg.QueueId != nil {
		return []messages.QueueID{{Generation: topic.Config.Generation, Queue: *msg.QueueId}}
	}
	ids := readQueues(topic)
	if retries := d.view.Topics.Get(messages.RetryTopic(d.group)); msg.WithRetries && retries != nil {
		ids = append(ids, readQueues(retries)...)
	}
	if topic.Config.MessageType() == messages.TypePriority || len(ids) == 0 {
		slices.Reverse(ids)
		return ids
	}
	first := turn % len(ids)
	return slices.Concat(ids[first:], ids[:first])
}

func readQueues(topic *view.Topic) []messages.QueueID {
	ids := make([]messages.QueueID, topic.Config.ReadQueues)
	for i := range ids {
		ids[i] = messages.QueueID{Generation: topic.Config.Generation, Queue: int32(i)}
	}
	return ids
}

// settle gives each queue's popper its receipts, and joins their answers.
func (d *dispatcher) settle(msg *messages.SettleReceipts, answer func(proto.Message)) {
	if refusal := checkSettle(msg); refusal != nil {
		answer(refusal)
		return
	}
	if leadership := d.view.Leadership(); !leadership.Leader {
		answer(leadership.Refusal())
		return
	}
	own, retries := d.view.Topics.Get(msg.Topic), d.view.Topics.Get(messages.RetryTopic(d.group))
	if own == nil {
		answer(catalog.NoTopic(msg.Topic))
		return
	}
	settled := &messages.ReceiptsSettled{TimeMs: d.nowMS()}
	var ids []messages.QueueID
	indexes := map[messages.QueueID][]uint32{}
	for i, receipt := range msg.Receipts {
		topic := own
		if receipt.GetRetry() {
			topic = retries
		}
		if receipt == nil || topic.Queue(receipt.QueueId) == nil {
			unknown := messages.Errorf(messages.Error_NOT_FOUND, "the receipt names queue %d, which does not exist", receipt.GetQueueId())
			settled.Refusals = append(settled.Refusals, &messages.ReceiptsSettled_Refusal{Receipt: uint32(i), Error: unknown})
			continue
		}
		id := messages.QueueID{Generation: topic.Config.Generation, Queue: receipt.QueueId}
		if indexes[id] == nil {
			ids = append(ids, id)
		}
		indexes[id] = append(indexes[id], uint32(i))
	}
	if refusal := d.checkRoomFor(ids); refusal != nil {
		answer(refusal)
		return
	}
	failed := func(outcome proto.Message) {
		if len(ids) > 1 { // the other queues may have taken theirs
			outcome = messages.Errorf(messages.Error_UNCERTAIN, "%s", actorkit.Refusal(outcome).Text)
		}
		answer(outcome)
	}
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, id := range ids {
			part, arrived := &messages.SettleReceipts{Outcome: msg.Outcome, InvisibleMs: msg.InvisibleMs}, expect()
			for _, i := range indexes[id] {
				part.Receipts = append(part.Receipts, msg.Receipts[i])
			}
			d.ctx.Ask(d.popperOf(id), part, askTimeout, actorkit.Expect(arrived, func(result *messages.ReceiptsSettled) {
				for _, refusal := range result.Refusals {
					refusal.Receipt = indexes[id][refusal.Receipt]
				}
				settled.Refusals = append(settled.Refusals, result.Refusals...)
				arrived(result)
			}))
		}
	}, actorkit.Expect(failed, func(proto.Message) {
		slices.SortFunc(settled.Refusals, func(a, b *messages.ReceiptsSettled_Refusal) int { return cmp.Compare(a.Receipt, b.Receipt) })
		answer(settled)
	}))
}
