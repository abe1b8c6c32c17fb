package lookup

import (
	"cmp"
	"math"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/keyindex"
	"github.com/troupemq/troupe/storage/ledger"
)

// This file says what state a message is in. The ledger knows whether a timer or a half
// message still waits, and the key index what has become of one that does not.

var anyTime = keyindex.Span{FromMS: math.MinInt64, ToMS: math.MaxInt64}

// matchOf describes a message. It returns nil for one that has expired, or that the search finds in a later form.
func (s *search) matchOf(m stored) (*messages.Match, error) {
	if id, record, queued := m.Message(); queued {
		match := &messages.Match{PastRetention: s.isPastRetention(m)}
		if match.PastRetention && !s.claimed.has(id, record.QueueOffset()) {
			return nil, nil
		}
		return match, nil
	}
	hold := &messages.Hold{Carried: m.Handle() != m.logOffset}
	if m.Kind() == frame.KindTimer {
		hold.DueMs = m.DueMS()
	}
	match := &messages.Match{Hold: hold}
	if waiting, err := s.describeWaiting(m, hold); waiting || err != nil {
		return match, err
	}
	if s.isPastRetention(m) {
		return nil, nil
	}
	if s.indexGap != "" {
		s.unsearched = s.indexGap
		return match, nil
	}
	latest, err := s.latestOf(s.opened.Reader.MessageID(m.Handle()))
	switch {
	case err != nil:
		return nil, err
	case !isRelease(m, latest):
		hold.State, err = s.whyDropped(m)
	case s.inSpan(latest.Record().StoreTimeMS()):
		return nil, nil
	default:
		hold.State = messages.Hold_RELEASED
	}
	return match, err
}

func (s *search) isPastRetention(m stored) bool {
	return s.view.Hides(s.view.Generations.Get(m.Generation()), m.logOffset, m.Record().StoreTimeMS())
}

// describeWaiting sets the state of a timer or a half message if the ledger still has it, and reports whether that is so.
func (s *search) describeWaiting(m stored, hold *messages.Hold) (waiting bool, err error) {
	if m.Kind() == frame.KindHalf {
		all := s.unfinished.Transactions
		i, undecided := slices.BinarySearchFunc(all, m.Handle(), func(t *messages.Transaction, handle int64) int { return cmp.Compare(t.Handle, handle) })
		if !undecided {
			return false, nil
		}
		hold.State, hold.Checks = messages.Hold_UNDECIDED, all[i].Checks
		if all[i].Abandoned {
			hold.State = messages.Hold_ABANDONED
		}
		return true, nil
	}
	if ledger.TimerMarks(s.unfinished.TimerMarks).Cover(m.DueMS(), m.Handle()) {
		return false, nil
	}
	hold.State, err = s.whyDropped(m)
	if hold.State == messages.Hold_UNKNOWN { // nothing drops it
		hold.State = messages.Hold_DELAYED
	}
	return true, err
}

// whyDropped says what keeps a timer, or a half message that is decided, out of its queue. It is UNKNOWN if it finds no cause.
func (s *search) whyDropped(m stored) (messages.Hold_State, error) {
	isSkipped := func(skip *messages.RetryTimers) bool {
		return skip.Generation == m.Generation() && m.Handle() < skip.SkippedBefore
	}
	switch {
	case m.Kind() == frame.KindHalf && m.Record().Properties().Get(messages.PropertyCancels) != nil: // its commit may have come too late
		return messages.Hold_UNKNOWN, nil
	case m.Kind() == frame.KindHalf:
		return messages.Hold_ROLLED_BACK, nil
	case slices.ContainsFunc(s.unfinished.Skips, isSkipped):
		return messages.Hold_SKIPPED, nil
	case m.Record().InGroupTopic():
		return messages.Hold_UNKNOWN, nil
	}
	s.unsearched = cmp.Or(s.indexGap, s.unsearched)
	state, id := messages.Hold_UNKNOWN, uniqueID(m.Record())
	err := s.walkAll(keyindex.CancellationsOf([]byte(id)), anyTime, func(other stored) error {
		named, dueMS := other.Record().Cancels()
		distanceMS := max(dueMS-m.DueMS(), m.DueMS()-dueMS)
		if !isCancellation(other) || other.Generation() != m.Generation() || string(named) != id || distanceMS >= ledger.CancelWindowMS {
			return nil
		}
		state = messages.Hold_RECALLED
		return commitlog.ErrStopScan
	})
	return state, err
}

func isCancellation(m stored) bool {
	id, _ := m.Record().Cancels()
	return id != nil && m.Kind() == frame.KindTimer
}

// latestOf finds the last frame that carries, delivers or commits the message with an id. It has no frame if there is none.
func (s *search) latestOf(messageID int64) (latest stored, err error) {
	store, span := s.opened.Reader, anyTime
	span.FromLogOffset = store.LogOffsetOf(messageID)
	err = s.walkAll(keyindex.MovesOf(messageID), span, func(m stored) error {
		if m.Kind() == frame.KindMessage || m.logOffset == span.FromLogOffset {
			return nil
		}
		half, committed := keyindex.CommittedHalf(m.Frame)
		if store.MessageID(m.Handle()) != messageID && (!committed || half != messageID) {
			return nil
		}
		latest = m
		return commitlog.ErrStopScan
	})
	return latest, err
}

// isRelease reports whether the latest frame of a timer or a half message, if any, is more than retention's copy of it.
func isRelease(held, latest stored) bool {
	return latest.Frame != nil && latest.Generation() == held.Generation() && latest.Kind() != held.Kind()
}
