package ledger

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
)

// Follower learns what the log holds, in order, after a ledger has taken it in.
type Follower interface {
	// Queued gives the frame of a message that enters a queue, which is good only during the call.
	// With a nil frame it says that the queue goes on at that offset, past messages that this log lacks.
	Queued(id messages.QueueID, queueOffset int64, f frame.Frame, logOffset int64)
	// Changed gives a change, without its queue ends: those go to Queued.
	Changed(change *messages.Change)
	// TimerStored gives a timer that is stored, for the first time or again.
	TimerStored(timer Timer)
}

// Apply takes in the frame at a log offset. It is the one reading of the log, for recovery and for new entries alike.
func (l *Ledger) Apply(f frame.Frame, logOffset int64, follower Follower) error {
	l.Position.LogOffset = logOffset + int64(len(f))
	switch f.Kind() {
	case frame.KindEntry:
		l.noteEntry(f.EntryHeader(), logOffset)
	case frame.KindEnds:
		for p := f.Payload(); len(p) >= frame.QueueEndBytes; p = p[frame.QueueEndBytes:] {
			id := messages.QueueID{Generation: be.Uint32(p), Queue: int32(be.Uint32(p[4:]))}
			l.skipTo(id, int64(be.Uint64(p[8:])), follower)
		}
	case frame.KindChange, frame.KindChange2:
		return l.applyChangeFrame(f, follower)
	}
	if f.Kind().RecordAt() > 0 {
		l.applyMessage(f, logOffset, follower)
	}
	return nil
}

func (l *Ledger) applyChangeFrame(f frame.Frame, follower Follower) error {
	change := new(messages.Change)
	if err := proto.Unmarshal(f.Payload(), change); err != nil {
		return err
	}
	ends := change.QueueEnds
	change.QueueEnds = nil
	l.broker.noteKind(f.Kind())
	l.ApplyChange(change)
	follower.Changed(change)
	for _, end := range ends {
		l.skipTo(messages.QueueOf(end), end.Offset, follower)
	}
	return nil
}

func (l *Ledger) skipTo(id messages.QueueID, end int64, follower Follower) {
	if l.topics.raiseEnd(id, end) {
		follower.Queued(id, end, nil, 0)
	}
}

func (l *Ledger) applyMessage(f frame.Frame, logOffset int64, follower Follower) {
	record := f.Record()
	id := messages.QueueID{Generation: f.Generation(), Queue: record.QueueID()}
	if !l.hasQueue(id) {
		follower.Changed(&messages.Change{Topics: []*messages.Topic{l.inferTopic(id, record.Topic())}})
	}
	l.noteMessage(logOffset, record.StoreTimeMS())
	l.notePending(f, logOffset)
	l.noteFailure(f, logOffset)
	switch f.Kind() {
	case frame.KindTimer:
		follower.TimerStored(TimerOf(f, logOffset))
	case frame.KindMessage, frame.KindDelivered, frame.KindCommitted:
		offset := record.QueueOffset()
		l.topics.raiseEnd(id, offset+1)
		follower.Queued(id, offset, f, logOffset)
	}
}

func (l *Ledger) noteEntry(header frame.EntryHeader, logOffset int64) {
	l.Position.Index, l.Position.Term = header.Index, header.Term
	l.Position.Terms = l.Position.Terms.With(header, logOffset)
	l.timeMS = max(l.timeMS, header.TimeMS)
}

func (l *Ledger) noteMessage(logOffset, timeMS int64) {
	l.messageLogOffset, l.messageTimeMS = logOffset, timeMS
}

// notePending takes in a frame that stores a timer or a half message, or that puts one in its queue.
func (l *Ledger) notePending(f frame.Frame, logOffset int64) {
	switch f.Kind() {
	case frame.KindTimer:
		l.timers.stored(f, logOffset)
	case frame.KindDelivered:
		l.timers.delivered(f)
	case frame.KindHalf:
		l.transactions.stored(f, logOffset)
	case frame.KindCommitted:
		l.transactions.end(f.Handle())
	}
}

// noteFailure takes in a frame with a message, which may be a retry or a dead letter. notePending has had it.
func (l *Ledger) noteFailure(f frame.Frame, logOffset int64) {
	switch kind := f.Kind(); {
	case kind == frame.KindMessage && f.Record().InDeadLetterTopic():
		l.NoteDeadLetter(f.Generation(), f.Record(), logOffset)
	case kind == frame.KindTimer && f.Handle() == logOffset:
		l.CountRetry(f.Generation(), f.Record(), TimerOf(f, logOffset))
	case kind == frame.KindTimer:
		l.retries.carried(f.Generation(), TimerOf(f, logOffset))
	case kind == frame.KindDelivered:
		l.retries.delivered(f.Generation(), l.timers.marks)
	}
}
