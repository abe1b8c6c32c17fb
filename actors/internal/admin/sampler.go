package admin

import (
	"iter"
	"maps"
	"time"

	"github.com/troupemq/troupe/actors/internal/catalog"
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
	// master is the broker's role, and roleSince the uptime at which it took that.
	master    bool
	roleSince time.Duration
}

// meterSet is the meters of one kind, and their sum.
type meterSet struct {
	meters map[*meters.Traffic]*meterHistory
	// walks counts the passes over the view. sum adds up all that the meters have counted, and total is its history.
	walks            uint64
	sum              count
	total            meterHistory
	today, yesterday int64
}

type meterHistory struct {
	history
	// walk is the last one that found the meter in the view.
	walk uint64
	// beforeRole is what the meter read when the broker took its present role.
	beforeRole count
}

// newSampler counts from the meters' present readings.
func newSampler(v *view.View) *sampler {
	s := &sampler{view: v, start: v.Monotonic(), date: midnight(v.Now()),
		stored: meterSet{meters: map[*meters.Traffic]*meterHistory{}}, pulled: meterSet{meters: map[*meters.Traffic]*meterHistory{}}}
	s.readAll()
	s.next, s.stored.today, s.pulled.today = 1, 0, 0
	s.beginRole()
	return s
}

// followRole starts the rates anew if the broker has become the master, or ceased to be. The traffic
// moves with that role, so a rate over the time before would be too low on the one and too high on the other.
func (s *sampler) followRole() {
	leadership := s.view.Leadership()
	if leadership == nil {
		return
	}
	// A master that pauses, as for a recovery, keeps its id.
	master := leadership.Leader || s.master && leadership.BrokerID == 0
	if master != s.master {
		s.master = master
		s.readAll()
		s.beginRole()
	}
}

func (s *sampler) beginRole() {
	s.roleSince = s.uptime()
	for _, set := range []*meterSet{&s.stored, &s.pulled} {
		set.total.beforeRole = set.sum
		for _, known := range set.meters {
			known.beforeRole = known.last()
		}
	}
}

// consumerGroups yields the groups whose pulls are traffic. A tool that looks at messages delivers none.
func consumerGroups(v *view.View) iter.Seq2[string, *view.Group] {
	return func(yield func(string, *view.Group) bool) {
		for name, group := range v.Groups.All() {
			if !catalog.IsToolGroup(name) && !yield(name, group) {
				return
			}
		}
	}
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
	for _, group := range consumerGroups(s.view) {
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
		set.total.history = set.total.with(now, set.sum)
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
	past := set.meters[meter]
	if past == nil {
		past = new(meterHistory)
	}
	return s.describe(past, read(meter))
}

func (s *sampler) describe(past *meterHistory, current count) *messages.Traffic {
	return past.traffic(current, s.uptime(), roleStart{s.roleSince, past.beforeRole})
}

func (s *sampler) storedIn(topic *view.Topic) *messages.Traffic {
	return s.traffic(&s.stored, topic.Stored)
}

// pulledBy gives the rates at which a group, which may be nil, has pulled a topic.
func (s *sampler) pulledBy(group *view.Group, topic string) *messages.Traffic {
	if group == nil || catalog.IsToolGroup(group.Config.GetName()) {
		return s.traffic(&s.pulled, nil)
	}
	return s.traffic(&s.pulled, group.Meters.Pulled.Get(topic))
}

func (s *sampler) totals(set *meterSet) *messages.Runtime_Totals {
	return &messages.Runtime_Totals{Traffic: s.describe(&set.total, set.sum), Today: set.today, Yesterday: set.yesterday}
}
