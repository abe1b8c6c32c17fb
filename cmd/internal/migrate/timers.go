package migrate

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"

	"github.com/troupemq/troupe/messages"
)

const (
	// RocketMQ's TimerMessageStore adds the first to each copy that it takes from its wheel,
	// and counts in the second how often one went back in, being due too far ahead.
	propertyDequeued = "TIMER_DEQUEUE_MS"
	propertyRolls    = "TIMER_ROLL_TIMES"
	// propertyCancels makes a timer the order to drop another that is due at the same time.
	propertyCancels = "TIMER_DEL_UNIQKEY"

	// maxPrecisionMS is the most by which RocketMQ rounds a due time down.
	maxPrecisionMS = 1000
)

// timers finds the pending messages of RocketMQ's timer wheel.
type timers struct {
	source *source
	// The wheel has taken in the timers before fedTo in the log, and is done with those due before readToMS.
	fedTo, readToMS int64
	// gone counts the copies that the wheel's checkpoint has as pending, and the log as rolled or delivered.
	gone      map[timerCopy]int
	cancelled map[cancellation]bool
}

type timerCopy struct {
	message      identity
	dueMS, rolls int64
}

type cancellation struct {
	key   string
	dueMS int64
}

func (s *source) openTimers() (*timers, error) {
	t := &timers{source: s, fedTo: math.MaxInt64, readToMS: math.MaxInt64, gone: map[timerCopy]int{}, cancelled: map[cancellation]bool{}}
	q := s.queues[queueName{timerTopic, 0}]
	if q == nil || q.start == q.end {
		return t, nil
	}
	checkpoint, err := os.ReadFile(s.path("config", "timercheck"))
	if err != nil || len(checkpoint) < 24 || be.Uint64(checkpoint) == 0 {
		return nil, fmt.Errorf("the store has timers, and %s, which tells the pending ones, is missing or empty; "+
			"timers in RocksDB are not imported", s.path("config", "timercheck"))
	}
	t.readToMS = int64(be.Uint64(checkpoint))
	if next := max(int64(be.Uint64(checkpoint[16:])), q.start); next < q.end {
		l, err := q.line(next)
		t.fedTo = l.logOffset
		return t, err
	}
	return t, nil
}

func (t *timers) mayWait(f found, dueMS int64) bool {
	return dueMS >= t.readToMS || f.logOffset >= t.fedTo
}

func (t *timers) saw(f found) {
	dueMS := number(f.record, messages.PropertyDueMS)
	if dueMS == 0 || !t.mayWait(f, dueMS) {
		return
	}
	properties, inWheel := f.record.Properties(), f.queue.topic == timerTopic
	if key := properties.Get(propertyCancels); key != nil && inWheel {
		t.cancelled[cancellation{string(key), dueMS}] = true
	} else if properties.Get(propertyDequeued) != nil && (inWheel || !internal(f.queue.topic)) {
		from := timerCopy{identityOf(f.record), dueMS, number(f.record, propertyRolls)}
		if inWheel {
			from.rolls--
		}
		t.gone[from]++
	}
}

func (t *timers) each(ctx context.Context, visit func(held) error) error {
	gone := maps.Clone(t.gone)
	return t.source.walk(ctx, queueName{timerTopic, 0}, 0, func(f found, _ line) error {
		slotMS := number(f.record, messages.PropertyDueMS)
		if !t.mayWait(f, slotMS) || f.record.Properties().Get(propertyCancels) != nil {
			return nil
		}
		if this := (timerCopy{identityOf(f.record), slotMS, number(f.record, propertyRolls)}); gone[this] > 0 {
			gone[this]--
			return nil
		}
		fields := destined(f.record)
		if id := string(fields.Properties.Get(messages.PropertyUniqueID)); t.cancelled[cancellation{id, slotMS}] ||
			t.cancelled[cancellation{fields.Topic + "+" + id, slotMS}] {
			return nil
		}
		dueMS := slotMS + maxPrecisionMS // never early
		if asked := number(f.record, messages.PropertyDeliverMS); asked > slotMS && asked < dueMS {
			dueMS = asked
		}
		fields.Properties = fields.Properties.Without(propertyDequeued, propertyRolls, "TIMER_ENQUEUE_MS")
		return visit(held{fields: fields, dueMS: max(dueMS, 1)})
	})
}
