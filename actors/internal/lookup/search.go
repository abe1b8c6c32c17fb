package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/keyindex"
)

const (
	maxAttempts = 16384
	// maxExamined bounds the messages that one search reads.
	maxExamined = 100_000
)

var errTooManyExamined = fmt.Errorf("the search has read %d messages, which is the limit; give a shorter range of time", maxExamined)

// search is one run of a SearchMessages, outside the actor. It sees the log only as far as its
// copy of the ledger does, so a message that moves meanwhile is found once, in one state.
type search struct {
	*messages.SearchMessages
	view       *view.View
	opened     *view.Opened
	unfinished *local.Unfinished
	// keys is nil if there is no index to use. indexGap is set if that is so, or if it lacks some terms.
	keys     *keyindex.Snapshot
	indexGap string

	ctx      context.Context
	span     keyindex.Span
	claimed  claimedOffsets
	examined int
	found    newest
	// seen has the handles of the timers and half messages that are dealt with.
	seen map[int64]bool
	// listed has the messages that need no retry or dead letter to stand for them.
	listed     map[listing]bool
	unsearched string
}

// listing is a message's unique id and, for a retry or a dead letter, its group.
type listing struct{ id, group string }

// stored is a frame with a message, and its place in the log.
type stored struct {
	frame.Frame
	logOffset int64
}

func (s *search) run(ctx context.Context) (proto.Message, error) {
	if s.opened.Number != s.unfinished.Opening {
		return nil, commitlog.ErrClosed
	}
	s.ctx, s.seen, s.listed = ctx, map[int64]bool{}, map[listing]bool{}
	s.claimed = newClaimedOffsets(s.unfinished.Claimed)
	s.found = newest{maxMessages: s.limit(), maxBytes: maxFoundBytes}
	s.span = keyindex.Span{FromMS: math.MinInt64, ToMS: math.MaxInt64}
	if s.Id == "" && s.LogOffset == nil {
		s.span.FromMS, s.span.ToMS = s.FromMs, cmp.Or(s.ToMs, s.span.ToMS)
	}
	err := s.collect()
	if errors.Is(err, errTooManyExamined) {
		s.unsearched, err = err.Error(), nil
	}
	found := s.found.answer()
	found.Unsearched = s.unsearched
	return found, err
}

func (s *search) limit() int {
	switch {
	case s.Attempts:
		return maxAttempts
	case s.MaxMessages > 0:
		return min(int(s.MaxMessages), maxMessages)
	}
	return defaultMessages
}

func (s *search) collect() error {
	switch {
	case s.LogOffset != nil:
		return s.byOffset()
	case s.Key == "" && s.Id == "":
		return s.byTime()
	}
	s.unsearched = s.indexGap
	if !s.Attempts {
		if err := s.inQueues(); err != nil {
			return err
		}
		if err := s.held(s.termIn); err != nil {
			return err
		}
	}
	return s.walk(s.termIn(keyindex.Attempts), s.span, s.takeAttempt)
}

// byOffset finds the message with an offset id, or else what that has become.
func (s *search) byOffset() error {
	store := s.opened.Reader
	logOffset := store.LogOffsetOf(s.GetLogOffset())
	f, err := store.Frame(logOffset)
	if err != nil || logOffset >= s.unfinished.LogOffset {
		return err
	}
	m := stored{f, logOffset}
	if f == nil && logOffset >= 0 && logOffset < store.Log.Start() {
		s.unsearched = s.indexGap
	}
	if f == nil || keyindex.IsHeld(f) {
		latest, err := s.latestOf(s.GetLogOffset())
		if err != nil {
			return err
		}
		if f == nil || isRelease(m, latest) {
			m = latest
		}
	}
	if m.Frame == nil {
		return nil
	}
	return s.take(m)
}

// byTime lists the messages that are in no queue.
func (s *search) byTime() error {
	if s.unfinished.PendingTimers > 0 || len(s.unfinished.Transactions) > 0 {
		s.unsearched = s.indexGap
	}
	generation := uint32(0)
	if s.Topic != "" {
		topic := s.view.Topics.Get(s.Topic)
		if topic == nil {
			return nil
		}
		generation = topic.Config.Generation
	}
	return s.held(func(space keyindex.Space) keyindex.Term { return space.Topic(generation) })
}

func (s *search) termIn(space keyindex.Space) keyindex.Term {
	if s.Id != "" {
		return space.ID(strings.TrimSpace(s.Id))
	}
	return space.Key(s.Key)
}

// isNamed reports whether a message has the key or the id that is asked for, if any.
func (s *search) isNamed(record messages.Record) bool {
	if s.Id != "" {
		return messages.SameID(s.Id, uniqueID(record))
	}
	return s.Key == "" || keyindex.HasKey(record, s.Key)
}

func uniqueID(record messages.Record) string {
	return string(record.Properties().Get(messages.PropertyUniqueID))
}

// isSearched reports whether a topic is the one that is asked for or, if none is, one of the users'.
func (s *search) isSearched(topic string) bool {
	if s.Topic != "" {
		return topic == s.Topic
	}
	return !messages.IsGroupTopic(topic) && !s.view.Settings().IsSystemTopic(topic)
}

// walk visits a term's frames, newest first, until they are too old to be among those that are found.
func (s *search) walk(term keyindex.Term, span keyindex.Span, visit func(stored) error) error {
	span.FromLogOffset = s.found.floor
	return s.walkAll(term, span, func(m stored) error {
		if m.logOffset < s.found.floor {
			return commitlog.ErrStopScan
		}
		return visit(m)
	})
}

func (s *search) walkAll(term keyindex.Term, span keyindex.Span, visit func(stored) error) error {
	if s.keys == nil {
		return nil
	}
	return s.keys.Walk(s.ctx, term, span, func(f frame.Frame, logOffset int64) error {
		s.examined++
		switch {
		case s.examined > maxExamined:
			return errTooManyExamined
		case logOffset >= s.unfinished.LogOffset:
			return nil
		}
		return visit(stored{f, logOffset})
	})
}

// inQueues searches the queues of each topic.
func (s *search) inQueues() error {
	topics := map[string]*view.Topic{s.Topic: s.view.Topics.Get(s.Topic)}
	if s.Topic == "" {
		topics = maps.Collect(s.view.Topics.All())
	}
	for name, topic := range collect.ByKey(topics) {
		if topic == nil || !s.isSearched(name) {
			continue
		}
		generation := topic.Config.Generation
		err := s.walk(s.termIn(keyindex.Queued(generation)), s.span, func(m stored) error {
			switch {
			case keyindex.IsHeld(m.Frame) || m.Generation() != generation || !s.isNamed(m.Record()):
				return nil
			case s.isPastRetention(m) && !s.claimed.hasTopic(generation):
				return commitlog.ErrStopScan
			}
			return s.take(m)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// held searches the timers and half messages: first where they were stored, and then where retention has carried them.
func (s *search) held(termIn func(keyindex.Space) keyindex.Term) error {
	take := func(m stored) error {
		record := m.Record()
		wanted := keyindex.IsHeld(m.Frame) && !isCancellation(m) && s.isNamed(record) && s.isSearched(string(record.Topic()))
		if !wanted || !s.inSpan(record.StoreTimeMS()) && !s.inSpan(record.BornTimeMS()) {
			return nil
		}
		return s.take(m)
	}
	if err := s.walk(termIn(keyindex.Held), s.span, take); err != nil {
		return err
	}
	carried := s.span
	if s.keys != nil && s.keys.MayHaveExpired(s.span.FromMS) { // a copy from any later time may stand for one that was sent in the span
		carried.ToMS = math.MaxInt64
	}
	return s.walk(termIn(keyindex.Carried), carried, take)
}

func (s *search) inSpan(timeMS int64) bool { return s.span.FromMS <= timeMS && timeMS <= s.span.ToMS }

// takeAttempt takes a retry or a dead letter. Unless all are asked for, a group's newest stands for a message that is not found itself.
func (s *search) takeAttempt(m stored) error {
	record := m.Record()
	topic, properties := string(record.Topic()), record.Properties()
	named := s.isNamed(record) || messages.SameID(s.Id, string(properties.Get(messages.PropertyOriginID)))
	switch {
	case !named || !record.InGroupTopic():
		return nil
	case s.Attempts:
		return s.take(m)
	case topic == s.Topic && (keyindex.IsHeld(m.Frame) || !s.isNamed(record)): // inQueues has taken the others
		return s.take(m)
	case s.Topic != "" && s.Topic != string(properties.Get(messages.PropertyRetryTopic)):
		return nil
	case s.listed[listing{id: uniqueID(record)}] || s.listed[listingOf(record)]:
		return nil
	}
	return s.take(m)
}

func listingOf(record messages.Record) listing { return listing{uniqueID(record), record.Group()} }

// take adds a message to those that are found, unless it is there in another form or has expired.
func (s *search) take(m stored) error {
	if s.view.Generations.Get(m.Generation()) == nil {
		return nil
	}
	if m.Kind() != frame.KindMessage {
		if keyindex.IsHeld(m.Frame) && s.seen[m.Handle()] {
			return nil
		}
		s.seen[m.Handle()] = true
	}
	match, err := s.matchOf(m)
	if match == nil || err != nil {
		return err
	}
	record, logOffset := m.Record(), m.logOffset
	if keyindex.IsHeld(m.Frame) { // it keeps the offset id that its producer was given
		logOffset = m.Handle()
	}
	if s.Attempts {
		record = record.WithoutBody()
	}
	s.found.add(hit{m.logOffset, record.AppendServed(nil, s.opened.Reader.MessageID(logOffset), s.view.Settings().Host()), match})
	if uniqueID(record) != "" {
		s.listed[listingOf(record)] = true
	}
	return nil
}
