package decide

import (
	"bytes"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/dedup"
)

// stampBytes is kept free in a message's properties for those that the broker adds,
// when it stores the message and when it brings it back for a retry.
const stampBytes = 767

// send stores each batch of a Send or refuses it, and returns where each message is.
func (d *Decider) send(msg *messages.Send) proto.Message {
	total, refusal := countRecords(msg)
	if refusal != nil {
		return refusal
	}
	closed := d.admitSend(msg)
	d.readyWindow(msg)
	d.advanceTime() // an entry that is open already has a time from before this send
	offsets := make([]int64, 2*total)
	sent := &messages.Sent{QueueIds: make([]int32, 0, total), QueueOffsets: offsets[:0:total], LogOffsets: offsets[total:total],
		StoreHost: d.storeHost, Region: d.settings.Region, TraceOn: d.settings.TraceOn}
	var batch []messages.Record
	rest := msg.Records
	for i, count := range msg.Batches {
		batch = batch[:0]
		for range count {
			var record messages.Record
			record, rest, _ = messages.CutRecord(rest)
			batch = append(batch, record)
		}
		if refusal := d.storeBatch(msg, uint32(i), batch, closed, sent); refusal != nil {
			refusal.NotStored = true
			sent.Refusals = append(sent.Refusals, &messages.Sent_Refusal{Batch: uint32(i), Error: refusal})
			for range batch {
				addResult(sent, -1, -1, -1)
			}
		}
		d.ahead.pass(len(batch), rest)
	}
	d.ahead.records = nil // they are only lent
	if closed != nil && len(sent.Refusals) == len(msg.Batches) {
		closed.NotStored = true
		return closed
	}
	return sent
}

// admitSend says why the broker takes none of a Send's new messages, or else counts them against the disk.
func (d *Decider) admitSend(msg *messages.Send) *messages.Error {
	writable := d.settings.Permission&messages.PermWrite != 0 || d.broker.JustClosed() || d.oneWayAfterStart(msg)
	if !writable {
		return messages.Errorf(messages.Error_NO_PERMISSION, "broker %s takes no messages: its brokerPermission is %d", d.settings.Name, d.settings.Permission)
	}
	return d.takeRoom(len(msg.Records), d.reserveForSend(msg))
}

// addReceipt tells the sender where a message of the batch with an index is stored. more has the properties that the broker has added.
func (d *Decider) addReceipt(sent *messages.Sent, index uint32, record messages.Record, more messages.Properties, asked delay, receipt dedup.Receipt) {
	if receipt.Kind != dedup.Timer {
		addResult(sent, receipt.QueueID, receipt.Number, d.ledger.MessageID(receipt.LogOffset))
		return
	}
	addResult(sent, receipt.QueueID, 0, d.ledger.MessageID(receipt.LogOffset))
	if asked.isRecallable() && !isRetry(record) {
		dueMS := receipt.Number
		sent.Scheduled = append(sent.Scheduled, &messages.Sent_Scheduled{Batch: index, DueMs: dueMS, RecallHandle: d.recallHandle(record, more, dueMS)})
	}
}

func addResult(sent *messages.Sent, queueID int32, queueOffset, logOffset int64) {
	sent.QueueIds = append(sent.QueueIds, queueID)
	sent.QueueOffsets = append(sent.QueueOffsets, queueOffset)
	sent.LogOffsets = append(sent.LogOffsets, logOffset)
}

// countRecords checks that a Send is well-formed, before any of it is stored.
func countRecords(msg *messages.Send) (total int, refusal *messages.Error) {
	if len(msg.Records) > messages.MaxSendBytes {
		return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "the messages have %d bytes together; the limit is %d", len(msg.Records), messages.MaxSendBytes)
	}
	rest := msg.Records
	for _, count := range msg.Batches {
		if count == 0 || count > messages.MaxBatchMessages {
			return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "a batch has %d messages; it may have 1 to %d", count, messages.MaxBatchMessages)
		}
		for range count {
			var err error
			_, rest, err = messages.CutRecord(rest)
			if err != nil {
				return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "message %d: %v", total+1, err)
			}
			total++
		}
	}
	if len(rest) > 0 {
		return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "%d bytes follow the last batch", len(rest))
	}
	return total, nil
}

// storeBatch adds the batch with an index in msg, whole or not at all. If it is stored already it gets its
// first receipts, even from a broker that is closed to new messages: after a refusal it would go to another.
func (d *Decider) storeBatch(msg *messages.Send, index uint32, batch []messages.Record, closed *messages.Error, sent *messages.Sent) *messages.Error {
	properties, refusal := d.checkBatch(batch)
	if refusal != nil {
		return refusal
	}
	found := d.ledger.TopicOf(batch[0])
	known := d.identify(found, batch)
	if receipts := d.firstReceipts(known); receipts != nil {
		for i, receipt := range receipts {
			d.addReceipt(sent, index, batch[i], nil, properties.delay, receipt)
		}
		d.broker.CountRepeats(len(batch))
		return nil
	}
	if closed != nil {
		return closed
	}
	topic, refusal := d.topicFor(msg, batch[0], found)
	if refusal != nil {
		return refusal
	}
	if found == nil {
		known = d.identify(topic, batch)
	}
	if d.lacksSlave() && IsSendBackTopic(batch[0].Topic()) {
		return d.noSlave()
	}
	if group, retry := messages.RetryGroup(topic.Config.Name); retry {
		if len(batch) > 1 {
			return messages.Errorf(messages.Error_BAD_MESSAGE, "a retry topic takes no batches")
		}
		properties.transactional, batch[0] = false, withoutRedriven(batch[0])
		// This is RocketMQ 5's rule. An ordered consumer retries by itself, and sends here only when it gives up.
		if d.broker.ConsumesInOrder(group) || batch[0].Retries() > d.maxRetries(group, msg.MaxRetries) {
			topic, batch[0], refusal = d.toDeadLetter(group, batch[0].Fields())
			if refusal != nil {
				return refusal
			}
			properties.delay = delay{}
		}
	}
	queueID := batch[0].QueueID()
	if properties.priority != nil && len(batch) == 1 {
		queueID = priorityQueue(topic.Config, queueID, properties)
	}
	queueID, refusal = d.queueFor(topic.Config, queueID, msg)
	if refusal != nil {
		return refusal
	}
	more := d.stamps
	if len(batch) == 1 && !properties.uniqueID {
		more = more.Append(messages.PropertyUniqueID, messages.UniqueIDFrom(d.rand.Uint64))
	}
	dueMS, refusal := d.checkPending(batch[0], properties)
	if refusal != nil {
		return refusal
	}
	entry := d.openEntry()
	for i, record := range batch {
		if known.keys != nil {
			entry.Mark = record.DedupMark()
		}
		receipt := dedup.Receipt{QueueID: queueID}
		switch {
		case properties.transactional:
			receipt.Kind, receipt.Number = dedup.Half, entry.TimeMS()
			receipt.LogOffset = entry.AddHalf(topic, queueID, record, more)
		case dueMS != 0:
			receipt.Kind, receipt.Number = dedup.Timer, dueMS
			receipt.LogOffset = d.addTimer(topic, queueID, record.Fields(), more, dueMS)
		default:
			receipt.Number, receipt.LogOffset = entry.AddMessage(topic, queueID, record, more)
		}
		if known.keys != nil {
			d.window.Add(known.keys[i].InTopic(known.generation), receipt)
		}
		d.addReceipt(sent, index, record, more, properties.delay, receipt)
	}
	entry.Mark = 0
	return nil
}

// priorityQueue returns the queue with a message's priority for its id, or the last. As in RocketMQ, a message
// that is ordered, delayed or transactional has no priority, and goes to the queue that it asks for.
func priorityQueue(topic *messages.Topic, asked int32, p storeProperties) int32 {
	priority, ok := wholeNumber(p.priority)
	if !ok || priority < 0 || topic.WriteQueues == 0 || p.ordered || p.transactional || p.delay.asked() {
		return asked
	}
	return int32(min(priority, int64(topic.WriteQueues-1)))
}

// checkPending checks a half message or a delayed one. dueMS is 0 if a message has no delay, or its time has passed.
func (d *Decider) checkPending(record messages.Record, p storeProperties) (dueMS int64, refusal *messages.Error) {
	if !p.transactional && !p.delay.asked() {
		return 0, nil
	}
	dueMS, refusal = p.delay.due(d.settings.DelayLevels, d.settings.TimerMaxDelay, d.advanceTime())
	if refusal == nil && p.delay.isCancellation() {
		refusal = d.admitCancellation(p.delay.cancels, dueMS)
	}
	if refusal == nil && p.transactional {
		refusal = d.admitHalf(record)
	}
	return dueMS, refusal
}

// checkBatch applies the limits, and returns the properties of the batch's first message.
func (d *Decider) checkBatch(batch []messages.Record) (first storeProperties, refusal *messages.Error) {
	bodyBytes := 0
	for i, record := range batch {
		if len(record.Body()) == 0 {
			return first, messages.Errorf(messages.Error_BAD_MESSAGE, "the body is empty; a message needs at least one byte")
		}
		bodyBytes += len(record.Body())
		if len(record.Properties()) > messages.MaxPropertiesBytes-stampBytes {
			return first, messages.Errorf(messages.Error_BAD_MESSAGE, "the properties have %d bytes; the limit is %d",
				len(record.Properties()), messages.MaxPropertiesBytes-stampBytes)
		}
		if i > 0 && (!bytes.Equal(record.Topic(), batch[0].Topic()) || record.QueueID() != batch[0].QueueID()) {
			return first, messages.Errorf(messages.Error_BAD_MESSAGE, "a batch goes to one queue of one topic")
		}
		p := storePropertiesOf(record)
		if len(batch) > 1 && (p.delay.asked() || p.transactional) {
			return first, messages.Errorf(messages.Error_BAD_MESSAGE, "a batch cannot be delayed or transactional")
		}
		if i == 0 {
			first = p
		}
	}
	if bodyBytes > d.settings.MaxMessageBytes {
		return first, messages.Errorf(messages.Error_BAD_MESSAGE, "the body has %d bytes; the limit (maxMessageSize) is %d", bodyBytes, d.settings.MaxMessageBytes)
	}
	return first, nil
}

// storeProperties are the properties of a message that decide how it is stored.
type storeProperties struct {
	uniqueID, transactional, ordered bool
	delay                            delay
	// priority may be nil.
	priority []byte
}

func storePropertiesOf(record messages.Record) (p storeProperties) {
	for name, value := range record.Properties().All() {
		switch string(name) {
		case messages.PropertyUniqueID:
			p.uniqueID = true
		case messages.PropertyTransactional:
			p.transactional = bytes.EqualFold(value, []byte("true"))
		case messages.PropertyMessageGroup, messages.PropertyShardingKey:
			p.ordered = true
		case messages.PropertyPriority:
			p.priority = value
		case messages.PropertyDelayLevel:
			p.delay.level = value
		case messages.PropertyDelaySeconds:
			p.delay.seconds = value
		case messages.PropertyDelayMS:
			p.delay.millis = value
		case messages.PropertyDeliverMS:
			p.delay.at = value
		case messages.PropertyCancels:
			p.delay.cancels = value
		case messages.PropertyDueMS:
			p.delay.timed = true
		}
	}
	return p
}
