package persist

import (
	"errors"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

// delay is what a message's properties say of when to deliver it. Each text may be nil.
type delay struct {
	level, seconds, millis, at []byte
	// timed: the timer properties have been acted on before, as in a message that is passed on.
	timed bool
}

func (d delay) byLevel() bool { return d.level != nil && string(d.level) != "0" && d.level[0] != '-' }

func (d delay) asked() bool {
	return d.byLevel() || !d.timed && (d.seconds != nil || d.millis != nil || d.at != nil)
}

// due returns the time to deliver at, or 0 for now. A level beats the timer
// properties, and of those the first counts, as in RocketMQ's HookUtils.
func (d delay) due(settings *view.Settings, now time.Time) (dueMS int64, refusal *messages.Error) {
	name, text, unitMS, fromMS := messages.PropertyDeliverMS, d.at, int64(1), int64(0)
	switch {
	case !d.asked():
		return 0, nil
	case d.byLevel():
		name, text = messages.PropertyDelayLevel, d.level
	case d.seconds != nil:
		name, text, unitMS, fromMS = messages.PropertyDelaySeconds, d.seconds, 1000, ceilMS(now)
	case d.millis != nil:
		name, text, fromMS = messages.PropertyDelayMS, d.millis, ceilMS(now)
	}
	number, err := strconv.ParseInt(string(text), 10, 64) // out of range, it is the nearest that fits
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "the property %s is %.40q, which is no whole number", name, text)
	}
	switch {
	case number <= 0:
		return 0, nil
	case d.byLevel():
		return levelDue(settings, number, now), nil
	case number > (ceilMS(now)+settings.TimerMaxDelay.Milliseconds()-fromMS)/unitMS:
		return 0, messages.Errorf(messages.Error_BAD_MESSAGE, "the property %s is %.40s, which is more than %.0f seconds ahead (timerMaxDelaySec)",
			name, text, settings.TimerMaxDelay.Seconds())
	case fromMS+number*unitMS <= now.UnixMilli():
		return 0, nil
	}
	return fromMS + number*unitMS, nil
}

// ceilMS rounds up, so that no delay is cut short.
func ceilMS(t time.Time) int64 { return t.Add(time.Millisecond - 1).UnixMilli() }

// levelDue takes a level above the last for the last.
func levelDue(settings *view.Settings, level int64, now time.Time) int64 {
	return ceilMS(now.Add(settings.DelayLevels[min(level, int64(len(settings.DelayLevels)))-1]))
}

// addTimer stores a message as it will be delivered: with no property that would delay it again.
func (c *clerk) addTimer(topic *storage.Topic, queueID int32, fields messages.Fields, more messages.Properties, dueMS int64) int64 {
	if (delay{level: fields.Properties.Get(messages.PropertyDelayLevel)}).byLevel() {
		fields.Properties = undelayed(fields.Properties)
	} else {
		fields.Properties = fields.Properties.Without(messages.PropertyDueMS).Append(messages.PropertyDueMS, strconv.FormatInt(dueMS, 10))
	}
	return c.open().AddTimer(topic, queueID, messages.AppendRecord(nil, &fields), more, dueMS)
}

func undelayed(properties messages.Properties) messages.Properties {
	return properties.Without(messages.PropertyDelayLevel, messages.PropertyDelaySeconds, messages.PropertyDelayMS,
		messages.PropertyDeliverMS, messages.PropertyDueMS)
}

func heldBytes(held []*messages.Held) (bytes int) {
	for _, one := range held {
		bytes += len(one.Record)
	}
	return bytes
}

// deliver takes all of the timers or none, since each one's mark covers those before it.
func (c *clerk) deliver(msg *messages.DeliverTimers) proto.Message {
	if refusal := c.takeRoom(heldBytes(msg.Timers), 0); refusal != nil {
		return refusal
	}
	for _, timer := range msg.Timers {
		if marks, _ := c.ledger.Timers(); marks.Cover(timer.DueMs, timer.Handle) {
			continue
		}
		if topic := c.homeOf(timer); topic != nil {
			c.open().Deliver(topic, timer, msg.Horizon)
		} else {
			c.dropTimer(&messages.TimerMark{DueMs: timer.DueMs, Handle: timer.Handle, Horizon: msg.Horizon})
		}
	}
	return &messages.Done{}
}

// homeOf returns nil for a held message that is damaged, or whose topic is deleted.
func (c *clerk) homeOf(held *messages.Held) *storage.Topic {
	if len(held.Record) == 0 {
		c.log.Error("the commit log is damaged; a delayed or transactional message is lost", "handle", held.Handle)
		return nil
	}
	return c.ledger.Generation(held.Generation)
}

func (c *clerk) dropTimer(marks ...*messages.TimerMark) {
	_, pending := c.ledger.Timers()
	c.record(&messages.Change{TimerMarks: marks, PendingTimers: new(max(0, pending-1))})
}

func (c *clerk) carry(msg *messages.Carry) proto.Message {
	if refusal := c.takeRoom(heldBytes(msg.Held), c.disk.GetSpareBytes()); refusal != nil {
		return refusal
	}
	for _, held := range msg.Held {
		marks, _ := c.ledger.Timers()
		half := held.DueMs == 0
		if half && c.ledger.Transaction(held.Handle) == nil || !half && marks.Cover(held.DueMs, held.Handle) {
			continue
		}
		switch topic := c.homeOf(held); {
		case topic != nil:
			c.open().Carry(topic, held)
		case half:
			c.record(&messages.Change{EndedTransactions: []int64{held.Handle}})
		default:
			c.dropTimer()
		}
	}
	return &messages.Done{}
}
