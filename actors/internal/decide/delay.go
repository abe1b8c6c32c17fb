package decide

import (
	"bytes"
	"errors"
	"strconv"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

// delay is what a message's properties say of when to deliver it. Each text may be nil.
type delay struct {
	level, seconds, millis, at []byte
	// timed: the timer properties have been acted on before, as in a message that is passed on.
	timed bool
	// cancels names the timer to drop, if this one is a cancellation.
	cancels []byte
}

// isCancellation reports whether the message cancels a timer. As in RocketMQ, one that is not a timer itself does not.
func (p delay) isCancellation() bool { return p.cancels != nil && p.asked() && !p.byLevel() }

// isRecallable reports whether a message that waits for its time gets a recall handle.
func (p delay) isRecallable() bool { return p.cancels == nil && !p.byLevel() }

// byLevel reports whether the message has a delay level. One that is no number counts, so that it is refused.
func (p delay) byLevel() bool {
	if p.level == nil {
		return false
	}
	level, ok := wholeNumber(p.level)
	return level > 0 || !ok
}

// wholeNumber parses a decimal number. For one that is out of range it gives the nearest that fits.
func wholeNumber(text []byte) (number int64, ok bool) {
	number, err := strconv.ParseInt(string(text), 10, 64)
	return number, err == nil || errors.Is(err, strconv.ErrRange) && len(bytes.Trim(text[1:], "0123456789")) == 0
}

// asked reports whether the message asks to be delayed.
func (p delay) asked() bool {
	return p.byLevel() || !p.timed && (p.seconds != nil || p.millis != nil || p.at != nil)
}

// due returns the time to deliver at, or 0 for now. A level beats the timer
// properties, and of those the first counts, as in RocketMQ's HookUtils.
func (p delay) due(levels []time.Duration, longest time.Duration, now time.Time) (dueMS int64, refusal *messages.Error) {
	name, text, unitMS, fromMS := messages.PropertyDeliverMS, p.at, int64(1), int64(0)
	switch {
	case !p.asked():
		return 0, nil
	case p.byLevel():
		name, text = messages.PropertyDelayLevel, p.level
	case p.seconds != nil:
		name, text, unitMS, fromMS = messages.PropertyDelaySeconds, p.seconds, 1000, ceilMS(now)
	case p.millis != nil:
		name, text, fromMS = messages.PropertyDelayMS, p.millis, ceilMS(now)
	}
	number, ok := wholeNumber(text)
	if !ok {
		return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "the property %s is %.40q, which is no whole number", name, text)
	}
	switch {
	case number <= 0:
		return 0, nil
	case p.byLevel():
		return levelDue(levels, number, now), nil
	case number > (ceilMS(now)+longest.Milliseconds()-fromMS)/unitMS:
		return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "the property %s is %.40s, which is more than %.0f seconds ahead (timerMaxDelaySec)",
			name, text, longest.Seconds())
	case fromMS+number*unitMS <= now.UnixMilli():
		return 0, nil
	}
	return fromMS + number*unitMS, nil
}

// ceilMS rounds up, so that no delay is cut short.
func ceilMS(t time.Time) int64 { return t.Add(time.Millisecond - 1).UnixMilli() }

// levelDue is the time at which a delay level ends. A level above the last counts as the last.
func levelDue(levels []time.Duration, level int64, now time.Time) int64 {
	return ceilMS(now.Add(levels[min(level, int64(len(levels)))-1]))
}

// addTimer stores a message as it will be delivered: with no property that would delay it again.
func (d *Decider) addTimer(topic *ledger.Topic, queueID int32, fields messages.Fields, more messages.Properties, dueMS int64) int64 {
	if (delay{level: fields.Properties.Get(messages.PropertyDelayLevel)}).byLevel() {
		fields.Properties = withoutDelay(fields.Properties)
	} else {
		fields.Properties = fields.Properties.Without(messages.PropertyDueMS).Append(messages.PropertyDueMS, strconv.FormatInt(dueMS, 10))
	}
	record := messages.AppendRecord(nil, &fields)
	if order := cancellationOf(topic.Config.Generation, record); order != nil {
		d.cancelIfImminent(order)
		dueMS -= ledger.CancelWindowMS
	}
	d.countTimerBytes(len(record) + len(more))
	return d.openEntry().AddTimer(topic, queueID, record, more, dueMS)
}

func withoutDelay(properties messages.Properties) messages.Properties {
	return properties.Without(messages.PropertyDelayLevel, messages.PropertyDelaySeconds, messages.PropertyDelayMS,
		messages.PropertyDeliverMS, messages.PropertyDueMS)
}

// deliverTimers puts due timers in their queues, or drops those that are cancelled. It takes the
// first that there is room for, and skips none, since each one's mark covers those before it.
func (d *Decider) deliverTimers(msg *local.DeliverTimers) *messages.Error {
	timers, refusal := d.takeRoomForDelivery(msg.Timers)
	if refusal != nil {
		return refusal
	}
	d.advanceTime()
	d.recordCancellations(timers)
	for _, timer := range timers {
		if !d.isPending(timer) {
			continue
		}
		topic := d.topicOf(timer)
		mark := &messages.TimerMark{DueMs: timer.DueMs, Handle: timer.Handle, Horizon: msg.Horizon}
		switch {
		case d.isSkipped(timer):
			_ = d.record(&messages.Change{TimerMarks: []*messages.TimerMark{mark}}) // a small change of format 1 is never refused
		case topic == nil || cancellationIn(timer) != nil || d.ledger.Cancelled(timer):
			d.dropTimer(mark)
		default:
			d.openEntry().Deliver(topic, inRemainingQueue(topic.Config, timer), msg.Horizon)
		}
	}
	if len(timers) > 0 {
		d.forgetCancellations(timers[len(timers)-1].DueMs)
	}
	return nil
}

// isPending reports whether a timer is still to be delivered.
func (d *Decider) isPending(timer *local.PendingMessage) bool {
	marks, _ := d.ledger.Timers()
	return !marks.Cover(timer.DueMs, timer.Handle)
}

// isSkipped reports whether a timer is a retry that a reset has skipped, and has counted off already.
func (d *Decider) isSkipped(timer *local.PendingMessage) bool {
	return d.ledger.RetrySkips().Cover(timer.Generation, timer.Handle) && cancellationIn(timer) == nil
}

// topicOf returns the topic of a timer or a half message, or nil if the message is damaged or the topic deleted.
func (d *Decider) topicOf(pending *local.PendingMessage) *ledger.Topic {
	if len(pending.Record) == 0 {
		d.log.Error("the commit log is damaged; a delayed or transactional message is lost", "handle", pending.Handle)
		return nil
	}
	return d.ledger.Generation(pending.Generation)
}

// dropTimer records that one timer has ended without a delivery.
func (d *Decider) dropTimer(marks ...*messages.TimerMark) {
	_, pending := d.ledger.Timers()
	_ = d.record(&messages.Change{TimerMarks: marks, PendingTimers: new(max(0, pending-1))}) // a small change of format 1 is never refused
}

// carry stores timers and half messages again if they are still pending, so that retention can delete their segment.
func (d *Decider) carry(msg *local.Carry) *messages.Error {
	recordBytes := 0
	for _, pending := range msg.Pending {
		recordBytes += len(pending.Record)
	}
	if refusal := d.takeRoom(recordBytes, d.disk.GetCarryBytes()); refusal != nil {
		return refusal
	}
	for _, pending := range msg.Pending {
		half := pending.DueMs == 0
		// A half message that has moved since it was read is safe, and may only look damaged.
		movedOrDecided := half && d.ledger.Transaction(pending.Handle).GetLogOffset() != pending.LogOffset
		over := !half && (!d.isPending(pending) || d.isSkipped(pending))
		if movedOrDecided || over {
			continue
		}
		topic := d.topicOf(pending)
		switch {
		case topic != nil:
			d.countTimerBytes(len(pending.Record))
			d.openEntry().Carry(topic, pending)
		case half:
			_ = d.record(&messages.Change{EndedTransactions: []int64{pending.Handle}}) // a small change of format 1 is never refused
		default:
			d.dropTimer()
		}
	}
	return nil
}

// A timer with TIMER_DEL_UNIQKEY is a cancellation of another timer. It is stored as a timer
// that is due a second early, and so before any that it may name. When it is due it goes
// into the ledger instead of a queue, and stays until those timers are over. Cancellations
// thus wait on disk, and outlast restarts, retention and failover as all timers do.

// recallHandle names a timer, whose unique id is in its record or among the properties that the broker adds.
func (d *Decider) recallHandle(record messages.Record, more messages.Properties, dueMS int64) string {
	uniqueID := more.Get(messages.PropertyUniqueID)
	if uniqueID == nil {
		uniqueID = record.Properties().Get(messages.PropertyUniqueID)
	}
	return messages.RecallHandle{Topic: string(record.Topic()), Broker: d.settings.Name, DueMS: dueMS, UniqueID: string(uniqueID)}.String()
}

// maxCancelKeyBytes has room for a topic and any client's unique id.
const maxCancelKeyBytes = 384

// admitCancellation checks the send of a cancellation. dueMS is 0 if its time has passed. It raises the
// log's format, so that no replica that would deliver it as a message gets a copy.
func (d *Decider) admitCancellation(key []byte, dueMS int64) *messages.Error {
	switch {
	case dueMS == 0:
		return messages.Errorf(messages.Error_BAD_MESSAGE, "the time of the timer that %s names has passed, so it cannot be cancelled", messages.PropertyCancels)
	case len(key) > maxCancelKeyBytes:
		return messages.Errorf(messages.Error_BAD_MESSAGE, "the property %s has %d bytes; the limit is %d", messages.PropertyCancels, len(key), maxCancelKeyBytes)
	case !d.broker.WritesFormat2():
		return messages.Errorf(messages.Error_UNAVAILABLE, "timers cannot be cancelled until all brokers of %s are upgraded", d.settings.Name)
	}
	return d.raiseFormat()
}

// imminentMS is longer than an entry takes from the writer to the timers' index.
const imminentMS = 5000

// cancelIfImminent puts a cancellation in the ledger at once if its time is near. The timer that it
// names could otherwise be handed to the writer before the index has heard of the cancellation.
func (d *Decider) cancelIfImminent(order *messages.Cancellations_Order) {
	if order.DueMs-d.broker.Now().UnixMilli() < imminentMS {
		// If this is refused, so is the same record when the cancellation is due, which then warns.
		_ = d.record(&messages.Change{Cancellations: &messages.Cancellations{Added: []*messages.Cancellations_Order{order}}})
	}
}

// cancellationIn returns what a timer cancels, or nil if it is a message or is damaged.
func cancellationIn(timer *local.PendingMessage) *messages.Cancellations_Order {
	if len(timer.Record) == 0 {
		return nil
	}
	return cancellationOf(timer.Generation, timer.Record)
}

// cancellationOf is cancellationIn for the record of a timer of some topic.
func cancellationOf(generation uint32, record messages.Record) *messages.Cancellations_Order {
	uniqueID, dueMS := record.Cancels()
	if uniqueID == nil {
		return nil
	}
	return &messages.Cancellations_Order{Generation: generation, UniqueId: bytes.Clone(uniqueID), DueMs: dueMS}
}

// recordCancellations puts the cancellations among some due timers in the ledger.
func (d *Decider) recordCancellations(timers []*local.PendingMessage) {
	change := new(messages.Cancellations)
	for _, timer := range timers {
		if cancellation := cancellationIn(timer); cancellation != nil {
			change.Added = append(change.Added, cancellation)
		}
	}
	if len(change.Added) == 0 {
		return
	}
	// Only cancellations that release 1 took can be refused, while a broker of the group still runs it.
	if refusal := d.record(&messages.Change{Cancellations: change}); refusal != nil {
		d.log.Warn("timers that were cancelled before the upgrade are delivered all the same", "timers", len(change.Added), "error", refusal)
	}
}

// forgetCancellations drops those whose timers are over, given that all due before overMS are.
// It lets a second's worth gather, since forgetting looks at them all.
func (d *Decider) forgetCancellations(overMS int64) {
	beforeMS := overMS - ledger.CancelWindowMS
	if d.ledger.HasCancellationBefore(beforeMS - ledger.CancelWindowMS) {
		_ = d.record(&messages.Change{Cancellations: &messages.Cancellations{ForgetBeforeMs: beforeMS}}) // if it is refused, the next call forgets them
	}
}
