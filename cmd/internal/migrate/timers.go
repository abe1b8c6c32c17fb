package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/troupemq/troupe/messages"
)

// maxDelayLevels is Troupe's limit on messageDelayLevel.
const maxDelayLevels = 1024

// delays finds the messages and retries that wait for a delay level.
type delays struct {
	source *source
	// overdue has the log offsets of messages that delayOffset.json has as pending, although they were due
	// before the log ends. RocketMQ 4 writes that file every 10 s, and not when it stops.
	overdue   map[attempt][]int64
	delivered map[int64]bool
}

type attempt struct {
	message identity
	retries int32
}

func (s *source) openDelays(ctx context.Context) (*delays, error) {
	d := &delays{source: s, overdue: map[attempt][]int64{}, delivered: map[int64]bool{}}
	last, err := recordAt(&seriesReader{fileSeries: s.log}, s.lastQueued)
	if last.record == nil {
		return d, err
	}
	return d, d.walk(ctx, func(found logRecord, dueMS int64) error {
		if dueMS > last.record.StoreTimeMS() {
			return errNextLevel
		}
		key := attempt{identityOf(found.record), found.record.Retries()}
		d.overdue[key] = append(d.overdue[key], found.logOffset)
		return nil
	})
}

var errNextLevel = errors.New("the rest of this level is not wanted")

// walk visits the delayed messages that delayOffset.json has as pending.
func (d *delays) walk(ctx context.Context, visit func(found logRecord, dueMS int64) error) error {
	s := d.source
	for id := range int32(maxDelayLevels) {
		name := queueName{delayTopic, id}
		if s.queues[name] == nil {
			continue
		}
		extensions, err := openSeries(s.path("consumequeue_ext", delayTopic, strconv.Itoa(int(id))))
		if err != nil {
			return err
		}
		err = s.walk(ctx, name, s.config.delays.Table[id+1], func(found logRecord, e queueEntry) error {
			if e.code >= math.MinInt32 {
				return visit(found, e.code)
			}
			unit, err := extensions.read(make([]byte, 10), e.code-math.MinInt64) // a size in 2 bytes, and then the code
			if err != nil {
				return err
			} else if len(unit) < 10 {
				return fmt.Errorf("%s lacks the due time of a delayed message; %s", extensions.dir, rebuildAdvice)
			}
			return visit(found, int64(be.Uint64(unit[2:])))
		})
		if err != nil && !errors.Is(err, errNextLevel) {
			return err
		}
	}
	return nil
}

func (d *delays) observe(found logRecord) {
	if len(d.overdue) == 0 || isSystemTopic(found.queue.topic) || found.record.Properties().Get(propertyRealTopic) == nil {
		return
	}
	key := attempt{identityOf(found.record), found.record.Retries()}
	if waiting := d.overdue[key]; len(waiting) > 0 && waiting[0] < found.logOffset {
		d.delivered[waiting[0]], d.overdue[key] = true, waiting[1:]
	}
}

func (d *delays) each(ctx context.Context, visit func(pendingMessage) error) error {
	return d.walk(ctx, func(found logRecord, dueMS int64) error {
		if d.delivered[found.logOffset] {
			return nil
		}
		fields := finalFields(found.record)
		fields.Properties = fields.Properties.Without(messages.PropertyDelayLevel, messages.PropertyDelaySeconds,
			messages.PropertyDelayMS, messages.PropertyDeliverMS, messages.PropertyDueMS)
		return visit(pendingMessage{fields: fields, dueMS: max(dueMS, 1)})
	})
}

const (
	// RocketMQ appends a timer that is due far ahead to its topic again and again. The timer
	// wheel counts that in the first property, and the RocksDB store adds the second.
	propertyRolls     = "TIMER_ROLL_TIMES"
	propertyRollLabel = "TIMER_ROLL_LABEL"

	// maxPrecisionMS is the most by which RocketMQ rounds a due time down.
	maxPrecisionMS = 1000
)

// timers finds the pending timers: those that the log shows neither delivered nor cancelled.
// A delivery follows its timer in the log, so retention never takes it first.
//
// config/timercheck is not read. It speaks only for the timer wheel, RocketMQ writes it
// even while it keeps timers in RocksDB, and a broker can switch between the two at any time.
type timers struct {
	source    *source
	waiting   map[timerKey]waitingTimer
	cancelled map[cancellation]bool
}

// timerKey is the same for a timer, its rolled copies and its delivery.
type timerKey struct {
	message identity
	slotMS  int64
}

type waitingTimer struct {
	// logOffset is that of the last copy.
	logOffset int64
	// sends is above 1 for a timer that its producer sent again.
	sends int
}

type cancellation struct {
	key    string
	slotMS int64
}

func (t *timers) observe(found logRecord) {
	slotMS := intProperty(found.record, messages.PropertyDueMS)
	switch {
	case slotMS == 0:
	case found.queue.topic == timerTopic:
		t.observeTimer(found, slotMS)
	case !isStagingTopic(found.queue.topic):
		t.observeDelivery(timerKey{identityOf(found.record), slotMS})
	}
}

func (t *timers) observeTimer(found logRecord, slotMS int64) {
	properties := found.record.Properties()
	if key := properties.Get(messages.PropertyCancels); key != nil {
		t.cancelled[cancellation{string(key), slotMS}] = true
		return
	}
	key := timerKey{identityOf(found.record), slotMS}
	sends := t.waiting[key].sends
	rolled := properties.Get(propertyRolls) != nil || properties.Get(propertyRollLabel) != nil
	if !rolled || sends == 0 {
		sends++
	}
	t.waiting[key] = waitingTimer{found.logOffset, sends}
}

func (t *timers) observeDelivery(key timerKey) {
	if timer := t.waiting[key]; timer.sends > 1 {
		t.waiting[key] = waitingTimer{timer.logOffset, timer.sends - 1}
	} else {
		delete(t.waiting, key)
	}
}

func (t *timers) each(ctx context.Context, visit func(pendingMessage) error) error {
	log := &seriesReader{fileSeries: t.source.log, aheadBytes: 2048}
	inLogOrder := func(a, b waitingTimer) int { return cmp.Compare(a.logOffset, b.logOffset) }
	for _, timer := range slices.SortedFunc(maps.Values(t.waiting), inLogOrder) {
		found, err := reread(ctx, log, timer.logOffset)
		if err != nil {
			return err
		}
		if t.isCancelled(found.record) {
			continue
		}
		for range timer.sends {
			if err := visit(pendingTimer(found.record)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *timers) isCancelled(timer messages.Record) bool {
	topic, id := string(timer.Properties().Get(propertyRealTopic)), string(timer.Properties().Get(messages.PropertyUniqueID))
	slotMS := intProperty(timer, messages.PropertyDueMS)
	return t.cancelled[cancellation{id, slotMS}] || t.cancelled[cancellation{topic + "+" + id, slotMS}]
}

func pendingTimer(timer messages.Record) pendingMessage {
	slotMS := intProperty(timer, messages.PropertyDueMS)
	dueMS := slotMS + maxPrecisionMS // never early
	if asked := intProperty(timer, messages.PropertyDeliverMS); asked > slotMS && asked < dueMS {
		dueMS = asked
	}
	fields := finalFields(timer)
	fields.Properties = fields.Properties.Without(propertyRolls, propertyRollLabel, "TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS")
	return pendingMessage{fields: fields, dueMS: max(dueMS, 1)}
}
