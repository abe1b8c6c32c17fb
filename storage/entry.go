package storage

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Entry is a batch of records on its way into the log. Each addition takes effect
// in the ledger at once, so if the entry is not appended, the ledger is void and
// the store must be opened again.
type Entry struct {
	ledger  *Ledger
	logID   uint64
	term    uint64
	start   int64
	bytes   []byte
	touched []touchedQueue
	// earlierMessageMS is the time of the last message before this entry.
	earlierMessageMS int64
}

type touchedQueue struct {
	topic *Topic
	queue int32
}

// NewEntry begins the log's next entry in buffer, which may be nil. Store times
// never go back, whatever the clock does, so that a search by time can bisect.
func (s *Store) NewEntry(ledger *Ledger, buffer []byte, nowMS int64) *Entry {
	ledger.index++
	ledger.term = s.term
	ledger.timeMS = max(ledger.timeMS, nowMS)
	header := append(beginFrame(buffer[:0], kindEntry), make([]byte, entryPayloadBytes)...)
	return &Entry{ledger: ledger, logID: s.log.id, term: s.term, start: s.End(), bytes: header, earlierMessageMS: ledger.messageTimeMS}
}

// Len is the entry's size so far.
func (e *Entry) Len() int { return len(e.bytes) }

// End is the log offset that the next record gets.
func (e *Entry) End() int64 { return e.start + int64(len(e.bytes)) }

// TimeMS is the store time of the entry's messages.
func (e *Entry) TimeMS() int64 { return e.ledger.timeMS }

// AddMessage gives a message the next offset of a queue, and more properties.
func (e *Entry) AddMessage(topic *Topic, queueID int32, record messages.Record, more messages.Properties) (queueOffset, logOffset int64) {
	logOffset = e.End()
	queueOffset = e.takeOffset(topic, queueID)
	e.bytes = be.AppendUint32(beginFrame(e.bytes, kindMessage), topic.Config.Generation)
	e.bytes = record.AppendStored(e.bytes, queueID, queueOffset, e.TimeMS(), more)
	e.seal(logOffset)
	e.ledger.sawMessage(logOffset, e.TimeMS())
	return queueOffset, logOffset
}

func (e *Entry) takeOffset(topic *Topic, queueID int32) int64 {
	queue := &topic.queues[queueID]
	if queue.lastEntry != e.ledger.index {
		queue.lastEntry = e.ledger.index
		e.touched = append(e.touched, touchedQueue{topic, queueID})
	}
	queue.end++
	return queue.end - 1
}

// AddChange records a change. If it cannot be encoded, nothing happens.
func (e *Entry) AddChange(change *messages.Change) error {
	logOffset := e.End()
	grown, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(beginFrame(e.bytes, kindChange), change)
	if err != nil {
		return err
	}
	if len(grown) > maxEntryBytes/2 {
		return fmt.Errorf("a change of %d bytes is too large for the log", len(grown)-len(e.bytes))
	}
	e.bytes = grown
	e.seal(logOffset)
	e.ledger.change(change)
	return nil
}

// seal finishes the last frame, which starts at logOffset.
func (e *Entry) seal(logOffset int64) { frame(e.bytes[logOffset-e.start:]).seal(e.logID, logOffset) }

// finish says again which offsets the entry gave out, so that damage to a queue's
// last message cannot make the broker give its offset to another.
func (e *Entry) finish() []byte {
	if len(e.touched) > 0 {
		logOffset := e.End()
		e.bytes = beginFrame(e.bytes, kindEnds)
		for _, t := range e.touched {
			e.bytes = be.AppendUint32(e.bytes, t.topic.Config.Generation)
			e.bytes = be.AppendUint32(e.bytes, uint32(t.queue))
			e.bytes = be.AppendUint64(e.bytes, uint64(t.topic.queues[t.queue].end))
		}
		e.seal(logOffset)
	}
	header := frame(e.bytes[:entryHeaderBytes])
	entryHeader{len(e.bytes), e.ledger.index, e.term, e.TimeMS()}.put(header.payload())
	header.seal(e.logID, e.start)
	e.ledger.logOffset = e.End()
	return e.bytes
}
