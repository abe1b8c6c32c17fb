package admin

import (
	"iter"
	"maps"
	"time"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// census samples the view's meters. One that has never moved costs a look and no memory.
type census struct {
	view  *view.View
	start time.Time // on the monotonic clock
	next  tick
	date  time.Time

	stored, pulled tally
	// logEnd is where the log ended at the last sample, and quiet how many samples
	// in a row have found it there.
	logEnd int64
	quiet  int
}

// tally is the meters of one kind, and their sum.
type tally struct {
	meters           map[*view.Meter]*record
	walks            uint64
	total            history
	today, yesterday int64
}

type record struct {
	history
	// walk is the last one that found the meter in the view.
	walk uint64
}

func newCensus(v *view.View) *census {
	return &census{view: v, start: time.Now(), next: 1, date: midnight(v.Now()),
		stored: tally{meters: map[*view.Meter]*record{}}, pulled: tally{meters: map[*view.Meter]*record{}}}
}

func midnight(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, t.Location())
}

func (c *census) untilSample() time.Duration {
	return time.Duration(c.next)*tickLength - time.Since(c.start)
}

func (c *census) sample() {
	c.look()
	c.next = max(c.next, tick(time.Since(c.start)/tickLength)) + 1
	c.quiet++
	if date := midnight(c.view.Now()); date.After(c.date) {
		following := date.Equal(c.date.AddDate(0, 0, 1))
		c.stored.endDay(following)
		c.pulled.endDay(following)
		c.date = date
	}
}

// settleSamples is how long the topics are still looked at after the log last grew,
// since a message is counted only once it is synced and applied.
const settleSamples = 3

// look brings the histories up to now.
func (c *census) look() {
	if opened := c.view.Opened.Load(); opened != nil && opened.Store.End() != c.logEnd {
		c.logEnd, c.quiet = opened.Store.End(), 0
	}
	if c.quiet < settleSamples {
		c.stored.walk(c.next, func(yield func(*view.Meter) bool) {
			for _, topic := range c.view.Topics.All() {
				if !yield(topic.Stored) {
					return
				}
			}
		})
	}
	c.pulled.walk(c.next, func(yield func(*view.Meter) bool) {
		for _, group := range c.view.Groups.All() {
			for _, meter := range group.Live.Pulled.All() {
				if !yield(meter) {
					return
				}
			}
		}
	})
}

func read(meter *view.Meter) count {
	if meter == nil {
		return count{}
	}
	return count{meter.Messages.Load(), meter.Bytes.Load()}
}

func (t *tally) walk(now tick, meters iter.Seq[*view.Meter]) {
	t.walks++
	total, found := t.total.last(), 0
	for meter := range meters {
		current := read(meter)
		if current == (count{}) {
			continue
		}
		r := t.meters[meter]
		if r == nil {
			r = new(record)
			t.meters[meter] = r
		}
		r.walk, found = t.walks, found+1
		if last := r.last(); current != last {
			r.history = r.with(now, current)
			total = count{total.messages + current.messages - last.messages, total.bytes + current.bytes - last.bytes}
		}
	}
	if found < len(t.meters) {
		maps.DeleteFunc(t.meters, func(_ *view.Meter, r *record) bool { return r.walk != t.walks })
	}
	if last := t.total.last(); total != last {
		t.today += total.messages - last.messages
		t.total = t.total.with(now, total)
	}
}

// endDay is told whether the new day follows the old one.
func (t *tally) endDay(following bool) {
	if t.yesterday, t.today = t.today, 0; !following {
		t.yesterday = 0
	}
}

// traffic takes a nil meter for one that has not moved.
func (c *census) traffic(t *tally, meter *view.Meter) *messages.Traffic {
	var past history
	if r := t.meters[meter]; r != nil {
		past = r.history
	}
	return past.traffic(read(meter), time.Since(c.start))
}

func (c *census) storedIn(topic *view.Topic) *messages.Traffic {
	return c.traffic(&c.stored, topic.Stored)
}

// pulledBy takes a nil group too.
func (c *census) pulledBy(group *view.Group, topic string) *messages.Traffic {
	if group == nil {
		return c.traffic(&c.pulled, nil)
	}
	return c.traffic(&c.pulled, group.Live.Pulled.Get(topic))
}

func (c *census) totals(t *tally) *messages.Runtime_Totals {
	return &messages.Runtime_Totals{Traffic: t.total.traffic(t.total.last(), time.Since(c.start)), Today: t.today, Yesterday: t.yesterday}
}
