package ledger

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/frame"
)

// Entry is a batch of records on its way into the log. Each addition takes effect
// in the ledger at once, so if the entry is not appended, the ledger is void and
// the store must be opened again.
type Entry struct {
	// Start is the entry's log offset, and EarlierMessageMS the store time of the last message before it.
	Start, EarlierMessageMS int64
	// Mark is given to the messages that are added while it is set. Others are stored with none.
	Mark messages.SendMark

	ledger  *Ledger
	logID   uint64
	bytes   []byte
	role    frame.EntryRole
	touched []touchedQueue
}

type touchedQueue struct {
	topic *Topic
	queue int32
}

// NewEntry begins the next entry of a log in buffer, which may be nil. Store times
// never go back, whatever the clock does, so that a search by time can bisect.
func (l *Ledger) NewEntry(logID, term uint64, buffer []byte, nowMS int64) *Entry {
	l.noteEntry(frame.EntryHeader{Index: l.Position.Index + 1, Term: term, TimeMS: nowMS}, l.LogOffset())
	header := append(buffer[:0], make([]byte, frame.EntryHeaderBytes)...) // Finish fills it in
	return &Entry{ledger: l, logID: logID, Start: l.LogOffset(), bytes: header, EarlierMessageMS: l.messageTimeMS}
}

// Len is the entry's size so far.
func (e *Entry) Len() int { return len(e.bytes) }

// End is the log offset that the next record gets.
func (e *Entry) End() int64 { return e.Start + int64(len(e.bytes)) }

// TimeMS is the store time of the entry's next message.
func (e *Entry) TimeMS() int64 { return e.ledger.timeMS }

// Advance raises the store time of the messages that follow.
func (e *Entry) Advance(nowMS int64) { e.ledger.timeMS = max(e.ledger.timeMS, nowMS) }

// AddMessage gives a message the next offset of a queue, and more properties.
func (e *Entry) AddMessage(topic *Topic, queueID int32, record messages.Record, more messages.Properties) (queueOffset, logOffset int64) {
	queueOffset = e.takeOffset(topic, queueID)
	return queueOffset, e.add(frame.KindMessage, topic, queueID, queueOffset, record, more)
}

// AddTimer stores a message that enters its queue at a due time, and returns its handle.
func (e *Entry) AddTimer(topic *Topic, queueID int32, record messages.Record, more messages.Properties, dueMS int64) int64 {
	return e.add(frame.KindTimer, topic, queueID, 0, record, more, e.End(), dueMS)
}

// AddHalf stores a message that enters its queue if its transaction commits, and returns its handle.
func (e *Entry) AddHalf(topic *Topic, queueID int32, record messages.Record, more messages.Properties) int64 {
	return e.add(frame.KindHalf, topic, queueID, 0, record, more, e.End())
}

// Carry stores a pending timer or half message again, under its first handle.
func (e *Entry) Carry(topic *Topic, pending *local.PendingMessage) {
	record := messages.Record(pending.Record)
	if pending.DueMs == 0 {
		e.add(frame.KindHalf, topic, record.QueueID(), 0, record, nil, pending.Handle)
	} else {
		e.add(frame.KindTimer, topic, record.QueueID(), 0, record, nil, pending.Handle, pending.DueMs)
	}
}

// Deliver puts a timer's message in its queue. Every earlier timer whose handle is
// before the horizon must be over.
func (e *Entry) Deliver(topic *Topic, timer *local.PendingMessage, horizon int64) {
	record := messages.Record(timer.Record)
	e.add(frame.KindDelivered, topic, record.QueueID(), e.takeOffset(topic, record.QueueID()), record, nil, timer.Handle, timer.DueMs, horizon)
}

// Commit ends a transaction and puts its message in its queue.
func (e *Entry) Commit(topic *Topic, handle int64, record messages.Record) {
	e.add(frame.KindCommitted, topic, record.QueueID(), e.takeOffset(topic, record.QueueID()), record, nil, handle)
}

// add appends a frame with a message, after the numbers that its kind has, and returns its log offset.
func (e *Entry) add(kind frame.Kind, topic *Topic, queueID int32, queueOffset int64, record messages.Record, more messages.Properties, numbers ...int64) int64 {
	logOffset := e.End()
	e.bytes = be.AppendUint32(frame.Begin(e.bytes, kind), topic.Config.Generation)
	for _, number := range numbers {
		e.bytes = be.AppendUint64(e.bytes, uint64(number))
	}
	recordAt := len(e.bytes)
	e.bytes = record.AppendStored(e.bytes, queueID, queueOffset, e.TimeMS(), more)
	if stored := messages.Record(e.bytes[recordAt:]); stored.SendMark() != e.Mark {
		stored.SetSendMark(e.Mark)
	}
	e.seal(logOffset)
	e.ledger.noteMessage(logOffset, e.TimeMS())
	if kind != frame.KindMessage {
		e.ledger.notePending(e.bytes[logOffset-e.Start:], logOffset)
	}
	e.ledger.noteFailure(e.bytes[logOffset-e.Start:], logOffset)
	return logOffset
}

func (e *Entry) takeOffset(topic *Topic, queueID int32) int64 {
	queue := &topic.queues[queueID]
	if queue.lastEntry != e.ledger.Position.Index {
		queue.lastEntry = e.ledger.Position.Index
		e.touched = append(e.touched, touchedQueue{topic, queueID})
	}
	queue.end = max(queue.end, topic.Config.FirstOffset, e.ledger.Jumps().FirstQueueOffset()) + 1
	return queue.end - 1
}

// AddChange records a change. If it cannot be encoded, nothing happens.
func (e *Entry) AddChange(change *messages.Change) error {
	logOffset, kind := e.End(), frame.KindChange
	if NeedsFormat2(change) {
		kind = frame.KindChange2
	}
	grown, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(frame.Begin(e.bytes, kind), change)
	if err != nil {
		return err
	}
	if len(grown) > frame.MaxEntryBytes/2 {
		return fmt.Errorf("a change of %d bytes is too large for the log", len(grown)-len(e.bytes))
	}
	e.bytes = grown
	e.seal(logOffset)
	e.ledger.broker.noteKind(kind)
	e.ledger.ApplyChange(change)
	return nil
}

// OpenSegment makes the entry the first of a segment.
func (e *Entry) OpenSegment() { e.role = frame.EntryOpensSegment }

// SetMembership makes the entry, which is otherwise empty, a change of a voting group's members.
func (e *Entry) SetMembership(next *messages.Membership) error {
	next = proto.CloneOf(next)
	next.Version, e.role = e.ledger.Position.Index, frame.EntryMembership
	return e.AddChange(&messages.Change{Membership: next})
}

// seal finishes the last frame, which starts at logOffset.
func (e *Entry) seal(logOffset int64) {
	frame.Frame(e.bytes[logOffset-e.Start:]).Seal(e.logID, logOffset)
}

// Finish returns the entry's bytes. It says again which offsets the entry gave out, so
// that damage to a queue's last message cannot make the broker give its offset to another.
func (e *Entry) Finish() []byte {
	if len(e.touched) > 0 {
		logOffset := e.End()
		e.bytes = frame.Begin(e.bytes, frame.KindEnds)
		for _, t := range e.touched {
			e.bytes = be.AppendUint32(e.bytes, t.topic.Config.Generation)
			e.bytes = be.AppendUint32(e.bytes, uint32(t.queue))
			e.bytes = be.AppendUint64(e.bytes, uint64(t.topic.queues[t.queue].end))
		}
		e.seal(logOffset)
	}
	header := frame.EntryHeader{Length: len(e.bytes), Index: e.ledger.Position.Index, Term: e.ledger.Position.Term, TimeMS: e.TimeMS(), Role: e.role}
	header.Seal(e.bytes, e.logID, e.Start)
	e.ledger.Position.LogOffset = e.End()
	return e.bytes
}
