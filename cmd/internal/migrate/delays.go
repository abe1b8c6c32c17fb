package migrate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/troupemq/troupe/messages"
)

// maxDelayLevels is Troupe's limit on messageDelayLevel.
const maxDelayLevels = 1024

// delays finds the messages and retries that wait for a delay level.
type delays struct {
	source *source
	// ripe has the log offsets of those that delayOffset.json has as pending, although they were due
	// before the log ends. RocketMQ 4 writes that file every 10 s, and not when it stops.
	ripe      map[attempt][]int64
	delivered map[int64]bool
}

type attempt struct {
	message identity
	retries int32
}

func (s *source) openDelays(ctx context.Context) (*delays, error) {
	d := &delays{source: s, ripe: map[attempt][]int64{}, delivered: map[int64]bool{}}
	last, err := recordAt(&window{series: s.log}, s.lastQueued)
	if last.record == nil {
		return d, err
	}
	return d, d.walk(ctx, func(f found, dueMS int64) error {
		if dueMS > last.record.StoreTimeMS() {
			return errNextLevel
		}
		key := attempt{identityOf(f.record), f.record.Retries()}
		d.ripe[key] = append(d.ripe[key], f.logOffset)
		return nil
	})
}

var errNextLevel = errors.New("the rest of this level is not wanted")

// walk visits those that delayOffset.json has as pending.
func (d *delays) walk(ctx context.Context, visit func(f found, dueMS int64) error) error {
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
		err = s.walk(ctx, name, s.config.delays.Table[id+1], func(f found, l line) error {
			if l.code >= math.MinInt32 {
				return visit(f, l.code)
			}
			unit, err := extensions.read(make([]byte, 10), l.code-math.MinInt64) // a size in 2 bytes, and then the code
			if err != nil {
				return err
			} else if len(unit) < 10 {
				return fmt.Errorf("%s lacks the due time of a delayed message; %s", extensions.dir, rebuildAdvice)
			}
			return visit(f, int64(be.Uint64(unit[2:])))
		})
		if err != nil && !errors.Is(err, errNextLevel) {
			return err
		}
	}
	return nil
}

func (d *delays) saw(f found) {
	if len(d.ripe) == 0 || internal(f.queue.topic) || f.record.Properties().Get(propertyRealTopic) == nil {
		return
	}
	key := attempt{identityOf(f.record), f.record.Retries()}
	if waiting := d.ripe[key]; len(waiting) > 0 && waiting[0] < f.logOffset {
		d.delivered[waiting[0]], d.ripe[key] = true, waiting[1:]
	}
}

func (d *delays) each(ctx context.Context, visit func(held) error) error {
	return d.walk(ctx, func(f found, dueMS int64) error {
		if d.delivered[f.logOffset] {
			return nil
		}
		fields := destined(f.record)
		fields.Properties = fields.Properties.Without(messages.PropertyDelayLevel, messages.PropertyDelaySeconds,
			messages.PropertyDelayMS, messages.PropertyDeliverMS, messages.PropertyDueMS)
		return visit(held{fields: fields, dueMS: max(dueMS, 1)})
	})
}
