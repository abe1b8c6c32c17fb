package storage

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
)

// This file tells a ledger what it cannot learn of retries and dead letters without reading the log.

const (
	// A recount reads the timers so many at a time, in the log's order, and holds so many bytes of them at once.
	recountTimers = 1 << 18
	recountBytes  = 4 << 20
)

// followRedrive settles the dead letter of which a message at a log offset is the redriven copy, if it is one.
// A letter that cannot be read goes on waiting, so at worst it is redriven again.
func (s *Store) followRedrive(state *ledger.Ledger, record messages.Record, logOffset int64) {
	if !record.InRetryTopic() {
		return
	}
	named := record.Properties().Get(messages.PropertyRedriven)
	if named == nil {
		return
	}
	id, err := strconv.ParseInt(string(named), 10, 64)
	if err != nil {
		return
	}
	var f frame.Frame
	if f, err = s.Log.MessageFrame(s.LogOffsetOf(id)); err != nil {
		s.Log.Logger.Warn("cannot read a dead letter that has been redriven; it counts as waiting", "id", id, "error", err)
	}
	if f == nil {
		return
	}
	group, _ := messages.RetryGroup(string(record.Topic()))
	if queue, letter, queued := f.Message(); queued && string(letter.Topic()) == messages.DeadLetterTopic(group) {
		state.NoteRedrive(queue, letter.QueueOffset(), logOffset)
	}
}

// completeFailures makes up for what release 1 states neither in checkpoints nor in snapshots. It follows
// the replay from a checkpoint, which is nil if the whole log was read. The next checkpoint keeps the result.
func (s *Store) completeFailures(state *ledger.Ledger, checkpoint *messages.Checkpoint) {
	var err error
	switch {
	case s.Log.NeedsRepair(): // it is opened again, and writes no checkpoint before that
	case checkpoint == nil && s.Log.Start() > 0:
		err = s.recountRetries(state)
	case checkpoint != nil && checkpoint.DeadLetters == nil:
		err = errors.Join(s.recountRetries(state), s.surveyDeadLetters(state))
	}
	if err != nil {
		s.Log.Logger.Warn("cannot read all the retries and dead letters; some retries are not counted, and some letters may be redriven again", "error", err)
	}
}

// recountRetries reads every pending timer, to count those that are retries.
func (s *Store) recountRetries(state *ledger.Ledger) error {
	if err := s.Timers.Mend(); err != nil {
		return err
	}
	state.ForgetRetries()
	var batch []ledger.Timer
	err := s.Timers.Each(func(timer ledger.Timer) (err error) {
		batch = append(batch, timer)
		if len(batch) == recountTimers {
			err, batch = s.countRetries(state, batch), nil
		}
		return err
	})
	return cmp.Or(err, s.countRetries(state, batch))
}

func (s *Store) countRetries(state *ledger.Ledger, timers []ledger.Timer) error {
	slices.SortFunc(timers, func(a, b ledger.Timer) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	for len(timers) > 0 {
		read, err := s.ScanTimers(timers, recountBytes)
		if err != nil {
			return err
		}
		for i, pending := range read {
			if len(pending.Record) > 0 && state.Generation(pending.Generation) != nil {
				state.CountRetry(pending.Generation, pending.Record, timers[i])
			}
		}
		timers = timers[len(read):]
	}
	return nil
}

// surveyDeadLetters reads the dead letters that are past their cursors, and looks for their redriven copies.
func (s *Store) surveyDeadLetters(state *ledger.Ledger) (err error) {
	state.ForgetDeadLetters()
	topics := slices.SortedFunc(state.Topics(), func(a, b *ledger.Topic) int { return cmp.Compare(a.Config.Generation, b.Config.Generation) })
	for _, topic := range topics {
		if group, dead := messages.DeadLetterGroup(topic.Config.Name); dead {
			err = errors.Join(err, s.surveyGroup(state, topic, state.Topic(messages.RetryTopic(group))))
		}
	}
	return err
}

// surveyGroup is surveyDeadLetters for one group, whose retry topic may be nil.
func (s *Store) surveyGroup(state *ledger.Ledger, dead, retries *ledger.Topic) error {
	var open []messages.QueueID
	for id, end := range dead.Ends() {
		if end > state.RedriveCursor(id) {
			open = append(open, id)
		}
	}
	if len(open) > 0 && retries != nil { // a redrive goes to the first queue
		err := s.Queues.Each(messages.QueueID{Generation: retries.Config.Generation}, 0, func(record messages.Record) {
			s.followRedrive(state, record, s.LogOffsetOf(record.LogOffset()))
		})
		if err != nil {
			return err
		}
	}
	for _, id := range open {
		err := s.Queues.Each(id, state.RedriveCursor(id), func(record messages.Record) {
			state.NoteDeadLetter(id.Generation, record, s.LogOffsetOf(record.LogOffset()))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
