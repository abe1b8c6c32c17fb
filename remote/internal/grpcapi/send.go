package grpcapi

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/relay"
)

// batch is the messages of one SendMessage. They share a topic, a type and a message group, and go to one broker.
type batch struct {
	messages     []*v2.Message
	topic, group string
	kind         v2.MessageType
}

// inflatedCopies is how many times over a compressed body is held as it is unpacked and made a record.
const inflatedCopies = 3

// SendMessage stores messages, and answers with an entry for each.
func (s *Service) SendMessage(ctx context.Context, request *v2.SendMessageRequest) (*v2.SendMessageResponse, error) {
	reply := new(v2.SendMessageResponse)
	reply.Status = s.serve(ctx, func(c call) (status *v2.Status) {
		reply.Entries, status = c.send(ctx, request.Messages)
		return status
	})
	return reply, nil
}

func (c call) send(ctx context.Context, sent []*v2.Message) ([]*v2.SendResultEntry, *v2.Status) {
	b, status := batchOf(sent)
	if status != nil {
		return nil, status
	}
	found, status := c.routeFor(ctx, b)
	if status != nil {
		// Only a caller that may send learns whether the topic exists, and what it takes.
		return nil, cmp.Or(c.mayPublish(b.topic), status)
	}
	mark, knowsRetries := c.markFor(found)
	to, queueID := c.targetsOf(b, found, knowsRetries)
	if inflated := b.inflatedBytes(c.maxBodyBytes); inflated > 0 {
		cost := min(inflatedCopies*inflated, budget.LargestBytes)
		if !edge.Await(ctx, c.budget.Arriving, cost, edge.RoomWait) {
			return nil, noRoomIn(c.budget.Arriving)
		}
		defer c.budget.Arriving.Return(cost)
	}
	records, status := b.encode(queueID, mark, c.maxBodyBytes)
	if status != nil {
		return nil, status
	}
	own := sendPart{records, len(sent)}
	var result stored
	var refusal *messages.Error
	if b.kind == v2.MessageType_NORMAL {
		key := combineKey{caller: c.caller, interest: interest{topic: b.topic}, broker: to.Groups[0]}
		result, refusal = c.client.sends.ask(ctx, key, own, len(records.Bytes), maxCombinedBytes, func(parts []sendPart) ([]stored, *messages.Error) {
			return c.storeTogether(ctx, found, to, parts)
		})
	} else {
		result, refusal = c.store(ctx, found, to, records, b.counts())
	}
	if refusal != nil {
		return nil, b.refused(refusal)
	}
	if b.kind == v2.MessageType_TRANSACTION {
		c.expectChecks(ctx, b.topic, result.broker)
	}
	entries := b.entries(result.broker, result.sent)
	return entries, overallStatus(entries)
}

// markFor returns the mark by which a broker knows a call's messages again, and whether the client's own retries get the same.
// Ids are made of a host's address, a process id and a counter, which two containers may share, so the client counts too.
func (c call) markFor(found route) (_ messages.SendMark, knowsRetries bool) {
	if c.client.language.hasFreshIDs() || found.deduplicates {
		return messages.MarkOf(hashText(c.client.key.id)), true
	}
	return messages.MarkOf(rand.Uint64()), false // this serves for the relay's repeats
}

// targetsOf picks the brokers and the queue for a batch.
func (c call) targetsOf(b batch, found route, knowsRetries bool) (_ relay.Targets, queueID int32) {
	if b.group != "" {
		broker, queueID := queueOfGroup(c.ordered.queuesFor(b.topic, found, time.Now()), b.group)
		return relay.Targets{Groups: []string{broker}}, queueID
	}
	first := brokerOfID(c.spread.recentQueuesFor(b.topic, found, time.Now()), b.messages[0].SystemProperties.MessageId)
	return relay.Targets{Groups: found.writableAfter(first), MayBeRetry: knowsRetries}, anyQueue
}

// expectChecks announces a producer of a topic that its Settings may not list. The half message is
// stored already, so a failure is left to the client's next heartbeat.
func (c call) expectChecks(ctx context.Context, topic, broker string) {
	if c.client.membership.add(interest{topic: topic}, filter{}) != nil || c.client.membership.isKnownTo(broker) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, announceTimeout/3)
	defer cancel()
	_ = c.announceTo(ctx, broker)
}

// batchOf checks messages, apart from their bodies. If one is refused, all are.
func batchOf(sent []*v2.Message) (batch, *v2.Status) {
	if len(sent) == 0 {
		return batch{}, failure(v2.Code_MESSAGE_CORRUPTED, "there is no message to send")
	}
	if len(sent) > messages.MaxBatchMessages {
		return batch{}, failure(v2.Code_PAYLOAD_TOO_LARGE, "the batch has %d messages; the limit is %d", len(sent), messages.MaxBatchMessages)
	}
	b := batch{messages: sent, topic: sent[0].GetTopic().GetName()}
	if status := checkTopic(b.topic); status != nil {
		return b, status
	}
	for i, message := range sent {
		if status := checkMessage(message); status != nil {
			return b, status
		}
		kind, group := kindOf(message.SystemProperties), message.SystemProperties.GetMessageGroup()
		switch {
		case i == 0:
			b.kind, b.group = kind, group
		case message.Topic.GetName() != b.topic:
			return b, failure(v2.Code_MESSAGE_CORRUPTED, "the messages of a batch need the same topic")
		case kind != b.kind:
			return b, failure(v2.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, "the messages of a batch need the same type")
		case group != b.group:
			return b, failure(v2.Code_ILLEGAL_MESSAGE_GROUP, "the messages of a batch need the same message group")
		}
	}
	return b, nil
}

// routeFor finds a route that takes a batch. Before it refuses one, it looks past the cache.
func (c call) routeFor(ctx context.Context, b batch) (route, *v2.Status) {
	found, status := c.routeOf(ctx, b.topic)
	if status != nil || b.checkRoute(found) == nil {
		return found, status
	}
	found, status = c.freshRouteOf(ctx, b.topic)
	if status != nil {
		return found, status
	}
	return found, b.checkRoute(found)
}

func (b batch) checkRoute(found route) *v2.Status {
	if !slices.Contains(acceptedTypes[found.kind], b.kind) {
		return failure(v2.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, "the message is %v, and topic %s takes only %v (message.type)", b.kind, b.topic, acceptedTypes[found.kind])
	}
	if writableQueues(found.Queues) == 0 {
		return failure(v2.Code_FORBIDDEN, "topic %s has no writable queue", b.topic)
	}
	return nil
}

// isAtomic reports whether the messages are stored together or not at all. A broker
// takes timers, half messages and messages with a priority one at a time.
func (b batch) isAtomic() bool {
	return b.kind == v2.MessageType_NORMAL || b.kind == v2.MessageType_FIFO
}

func (b batch) counts() []uint32 {
	if b.isAtomic() {
		return []uint32{uint32(len(b.messages))}
	}
	return slices.Repeat([]uint32{1}, len(b.messages))
}

// encode makes the records. maxBodyBytes is for all bodies together.
func (b batch) encode(queueID int32, mark messages.SendMark, maxBodyBytes int) (records buffer.Buffer, _ *v2.Status) {
	for _, message := range b.messages {
		body, status := plainBody(message, maxBodyBytes)
		if status != nil {
			return buffer.Buffer{}, status
		}
		maxBodyBytes -= len(body)
		appendRecord(&records, message, body, queueID, mark)
		if len(records.Bytes) > messages.MaxSendBytes {
			return buffer.Buffer{}, failure(v2.Code_PAYLOAD_TOO_LARGE, "the messages have more than %d bytes together", messages.MaxSendBytes)
		}
	}
	return records, nil
}

// refused translates a broker's refusal. Of a delayed message, all but the time has been checked here.
func (b batch) refused(refusal *messages.Error) *v2.Status {
	if b.kind == v2.MessageType_DELAY {
		return refusedAs(refusal, messages.Error_BAD_MESSAGE, v2.Code_ILLEGAL_DELIVERY_TIME)
	}
	return refused(refusal)
}

// entries translates the answer to a Send.
func (b batch) entries(broker string, answer *messages.Sent) []*v2.SendResultEntry {
	stored := statusOK
	switch answer.Shortfall {
	case messages.Sent_NO_SLAVE:
		stored = failure(v2.Code_HA_NOT_AVAILABLE, "the master has stored the message, but has no slave")
	case messages.Sent_SLAVE_TIMEOUT:
		stored = failure(v2.Code_SLAVE_PERSISTENCE_TIMEOUT, "the master has stored the message, but no slave has confirmed it in time")
	}
	entries := make([]*v2.SendResultEntry, len(b.messages))
	for i, message := range b.messages {
		entries[i] = &v2.SendResultEntry{Status: stored, MessageId: message.SystemProperties.MessageId, Offset: answer.QueueOffsets[i]}
		if b.kind == v2.MessageType_TRANSACTION {
			entries[i].TransactionId = transactionID{broker, answer.LogOffsets[i], answer.QueueOffsets[i]}.String()
			entries[i].Offset = 0
		}
	}
	for _, scheduled := range answer.Scheduled {
		entries[scheduled.Batch].RecallHandle = scheduled.RecallHandle
	}
	for _, refusal := range answer.Refusals {
		failed := entries
		if !b.isAtomic() {
			failed = entries[refusal.Batch:][:1]
		}
		status := b.refused(refusal.Error)
		for _, entry := range failed {
			entry.Status, entry.Offset, entry.TransactionId = status, 0, ""
		}
	}
	return entries
}

// RecallMessage drops a delayed message that is not due yet.
func (s *Service) RecallMessage(ctx context.Context, request *v2.RecallMessageRequest) (*v2.RecallMessageResponse, error) {
	reply := new(v2.RecallMessageResponse)
	reply.Status = s.serve(ctx, func(c call) *v2.Status {
		topic := request.Topic.GetName()
		if status := checkTopic(topic); status != nil {
			return status
		}
		if status := c.mayPublish(topic); status != nil {
			return status
		}
		handle, refusal := messages.ParseRecallHandle(request.RecallHandle)
		if refusal != nil {
			return refused(refusal)
		}
		recalled, refusal := ask[*messages.Recalled](ctx, c, handle.Broker, &messages.Recall{Topic: topic, Handle: request.RecallHandle})
		reply.MessageId = recalled.GetUniqueId()
		return refused(refusal)
	})
	return reply, nil
}
