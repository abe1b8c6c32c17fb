package admin

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// sampler samples the view's meters. One that has never moved costs a look and no memory.
type sampler struct {
	view  *view.View
	start time.Time // on the monotonic clock
	next  tick
	date  time.Time

	stored, pulled meterSet
	// logEnd is where the log ended at the last sample, and quiet how many samples
	// in a row have found it there.
	logEnd int64
	quiet  int
}

// meterSet is the meters of one kind, and their sum.
type meterSet struct {
	meters map[*meters.Traffic]*meterHistory
	// walks counts the passes over the view. sum adds up all that the meters have counted, and total is its history.
	walks            uint64
	sum              count
	total            history
	today, yesterday int64
}

type meterHistory struct {
	history
	// walk is the last one that found the meter in the view.
	walk uint64
}

// newSampler counts from the meters' present readings.
func newSampler(v *view.View) *sampler {
	s := &sampler{view: v, start: v.Monotonic(), date: midnight(v.Now()),
		stored: meterSet{meters: map[*meters.Traffic]*meterHistory{}}, pulled: meterSet{meters: map[*meters.Traffic]*meterHistory{}}}
	s.readAll()
	s.next, s.stored.today, s.pulled.today = 1, 0, 0
	return s
}

func (s *sampler) uptime() time.Duration { return s.view.Monotonic().Sub(s.start) }

func midnight(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, t.Location())
}

func (s *sampler) sample() {
	s.readAll()
	s.next = max(s.next, tick(s.uptime()/tickLength)) + 1
	s.quiet++
	if date := midnight(s.view.Now()); date.After(s.date) {
		following := date.Equal(s.date.AddDate(0, 0, 1))
		s.stored.endDay(following)
		s.pulled.endDay(following)
		s.date = date
	}
}

// samplesAfterLastWrite is how long the topics are still looked at after the log last grew,
// since a message is counted only once it is synced and applied.
const samplesAfterLastWrite = 3

// readAll brings the histories up to now.
func (s *sampler) readAll() {
	if opened := s.view.Opened(); opened != nil && opened.Reader.Log.End() != s.logEnd {
		s.logEnd, s.quiet = opened.Reader.Log.End(), 0
	}
	if s.quiet < samplesAfterLastWrite {
		for _, topic := range s.view.Topics.All() {
			s.stored.note(s.next, topic.Stored)
		}
		s.stored.endWalk(s.next)
	}
	for _, group := range s.view.Groups.All() {
		for _, meter := range group.Meters.Pulled.All() {
			s.pulled.note(s.next, meter)
		}
	}
	s.pulled.endWalk(s.next)
}

func read(meter *meters.Traffic) count {
	if meter == nil {
		return count{}
	}
	return count{meter.Messages.Load(), meter.Bytes.Load()}
}

// note adds a meter's reading to its history.
func (set *meterSet) note(now tick, meter *meters.Traffic) {
	current := read(meter)
	if current == (count{}) {
		return
	}
	known := set.meters[meter]
	if known == nil {
		known = new(meterHistory)
		set.meters[meter] = known
	}
	known.walk = set.walks
	if last := known.last(); current != last {
		known.history = known.with(now, current)
		set.sum.messages += current.messages - last.messages
		set.sum.bytes += current.bytes - last.bytes
	}
}

// endWalk adds the sum to its history, and forgets the meters that were not noted since the last call.
func (set *meterSet) endWalk(now tick) {
	maps.DeleteFunc(set.meters, func(_ *meters.Traffic, known *meterHistory) bool { return known.walk != set.walks })
	set.walks++
	if last := set.total.last(); set.sum != last {
		set.today += set.sum.messages - last.messages
		set.total = set.total.with(now, set.sum)
	}
}

// endDay makes today's count yesterday's, unless the new day does not follow the old one.
func (set *meterSet) endDay(following bool) {
	set.yesterday, set.today = set.today, 0
	if !following {
		set.yesterday = 0
	}
}

// traffic gives the rates of a meter, which is nil if it has never moved.
func (s *sampler) traffic(set *meterSet, meter *meters.Traffic) *messages.Traffic {
	var past history
	if known := set.meters[meter]; known != nil {
		past = known.history
	}
	return past.traffic(read(meter), s.uptime())
}

func (s *sampler) storedIn(topic *view.Topic) *messages.Traffic {
	return s.traffic(&s.stored, topic.Stored)
}

// pulledBy gives the rates at which a group, which may be nil, has pulled a topic.
func (s *sampler) pulledBy(group *view.Group, topic string) *messages.Traffic {
	if group == nil {
		return s.traffic(&s.pulled, nil)
	}
	return s.traffic(&s.pulled, group.Meters.Pulled.Get(topic))
}

func (s *sampler) totals(set *meterSet) *messages.Runtime_Totals {
	return &messages.Runtime_Totals{Traffic: set.total.traffic(set.sum, s.uptime()), Today: set.today, Yesterday: set.yesterday}
}

// A tick numbers the samples. Tick 0 is when sampling began.
type tick int64

const tickLength = 10 * time.Second

// span is a stretch of the past, and the distance between the samples kept for it.
type span struct{ length, step tick }

var (
	tenSeconds = span{1, 1}
	minute     = span{6, 1}
	tenMinutes = span{60, 6}
	hour       = span{360, 60}
	day        = span{8640, 360}
)

// start is the last of the span's samples that is at least its length before now.
func (s span) start(now tick) tick { return max(now-s.length, 0) / s.step * s.step }

type count struct{ messages, bytes int64 }

// history is one meter's past. It has a point only where the count changed, and only
// as long as some span may start there: one for an idle meter, about 45 for a busy one.
type history []point

// point is the count from its tick until the next point's.
type point struct {
	tick tick
	count
}

func (h history) at(t tick) count {
	for _, p := range slices.Backward(h) {
		if p.tick <= t {
			return p.count
		}
	}
	return count{}
}

func (h history) last() count { return h.at(math.MaxInt64) }

// with sets the count at the newest tick, which may be the one still to come.
func (h history) with(newest tick, c count) history {
	kept := h[:0]
	for i, p := range h {
		until := newest
		if i+1 < len(h) {
			until = h[i+1].tick
		}
		if slices.ContainsFunc([]span{minute, tenMinutes, hour, day}, func(s span) bool {
			return max(s.start(newest-1), (p.tick+s.step-1)/s.step*s.step) < until
		}) {
			kept = append(kept, p)
		}
	}
	return append(kept, point{newest, c})
}

// traffic describes a meter that reads c, this long after the start.
func (h history) traffic(c count, uptime time.Duration) *messages.Traffic {
	since := func(start tick) *messages.Traffic_Span {
		before, length := h.at(start), uptime-time.Duration(start)*tickLength
		return &messages.Traffic_Span{Messages: c.messages - before.messages, Bytes: c.bytes - before.bytes, LengthMs: length.Milliseconds(),
			Rate: float64(c.messages-before.messages) / max(length.Seconds(), 1)}
	}
	now := tick(uptime / tickLength)
	return &messages.Traffic{TenSeconds: since(tenSeconds.start(now)), Minute: since(minute.start(now)), TenMinutes: since(tenMinutes.start(now)),
		Hour: since(hour.start(now)), Day: since(day.start(now)), SinceStart: since(0)}
}
