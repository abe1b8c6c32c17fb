// Package ledger holds what the commit log says up to some offset, apart from the messages
// themselves: topics, groups, offsets and the rest. It also builds the log's new entries. It does no I/O.
//
//	state := ledger.New() // or Restore(checkpoint)
//	entry := state.NewEntry(logID, term, nil, nowMS)
//	err := entry.AddChange(&messages.Change{Topics: topics})
//	entry.AddMessage(state.Topic("orders"), queueID, record, nil)
//	bytes := entry.Finish()
//
// The writer's ledger runs ahead of the log, through [Entry]. Every other follows the
// log, through [Ledger.Apply]. Each has one owner.
//
// A new kind of state is a field of [messages.Change], a section here, and its place in [New].
package ledger

import (
	"encoding/binary"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

var be = binary.BigEndian

// section is one kind of state. A snapshot is made of changes, so apply is also how a section is restored.
type section interface {
	// apply takes in the section's fields of a change. Earlier sections of the ledger already have.
	apply(change *messages.Change, l *Ledger)
	// snapshot adds changes that rebuild the section from nothing, and leave it as it is if applied to it.
	snapshot(s *snapshot)
}

// topicSection is a section with state that ends with a topic.
type topicSection interface{ topicDeleted(topic *Topic) }

// Ledger is what the log says up to some offset.
type Ledger struct {
	// Position is how far the ledger has followed the log. Only recovery sets it from outside, to pass over damage.
	Position commitlog.Position
	// timeMS is the latest store time of an entry.
	timeMS           int64
	messageTimeMS    int64
	messageLogOffset int64

	sections        []section
	topics          topics
	groups          groups
	consumerOffsets consumerOffsets
	leases          leases
	filters         filters
	transactions    transactions
	timers          timers
	retention       retention
	cancellations   cancellations
	broker          broker
	subscribers     subscribers
	usedOffsets     usedOffsets
	users           users
	policies        policies
	pops            pops
	retries         retries
	deadLetters     deadLetters
}

// New returns the ledger of an empty log.
func New() *Ledger {
	l := &Ledger{messageLogOffset: -1}
	// Changes are applied, and snapshots written, in this order. New sections go last.
	l.sections = []section{
		&l.topics, &l.groups, &l.consumerOffsets, &l.leases, &l.filters, &l.transactions, &l.timers,
		&l.retention, &l.cancellations, &l.broker, &l.subscribers, &l.usedOffsets, &l.policies, &l.pops, &l.users,
		&l.retries, &l.deadLetters,
	}
	return l
}

// ApplyChange takes in a change without moving the ledger's position.
func (l *Ledger) ApplyChange(change *messages.Change) {
	for _, section := range l.sections {
		section.apply(change, l)
	}
}

func (l *Ledger) LogOffset() int64 { return l.Position.LogOffset }

// LastMessage gives the log offset and store time of the newest message, or -1 and 0.
func (l *Ledger) LastMessage() (logOffset, timeMS int64) { return l.messageLogOffset, l.messageTimeMS }

// snapshotPartItems keeps each record of a snapshot to a few hundred KiB.
const snapshotPartItems = 4096

// snapshot collects the changes, or parts, that state a whole ledger.
type snapshot struct {
	parts []*messages.Change
	// items counts what shared has put in the last part.
	items int
}

// head is the first part, which has the single values.
func (s *snapshot) head() *messages.Change { return s.parts[0] }

// shared returns a part with room for so many more items. It is for the sections of format 1; newer ones call add.
func (s *snapshot) shared(items int) *messages.Change {
	s.items += items
	if s.items > snapshotPartItems {
		s.parts, s.items = append(s.parts, new(messages.Change)), items
	}
	return s.parts[len(s.parts)-1]
}

// add appends a part that one section has to itself, so that a group that cannot write its format yet can leave it out.
func (s *snapshot) add(part *messages.Change) { s.parts = append(s.parts, part) }

// Snapshot states the whole ledger as changes, which rebuild it from nothing and leave it as it is.
func (l *Ledger) Snapshot() []*messages.Change {
	s := &snapshot{parts: []*messages.Change{{}}}
	for _, section := range l.sections {
		section.snapshot(s)
	}
	return s.parts
}

// Checkpoint captures the ledger. It shares nothing that the ledger will change.
func (l *Ledger) Checkpoint() *messages.Checkpoint {
	at := l.Position
	return &messages.Checkpoint{LogOffset: at.LogOffset, Index: at.Index, Term: at.Term, Terms: at.Terms, TimeMs: l.timeMS,
		MessageTimeMs: l.messageTimeMS, MessageLogOffset: l.messageLogOffset, State: l.Snapshot(), DeadLetters: l.deadLetters.checkpoint()}
}

// Restore is the reverse of Ledger.Checkpoint.
func Restore(checkpoint *messages.Checkpoint) *Ledger {
	l := New()
	l.Position = commitlog.Position{LogOffset: checkpoint.LogOffset, Index: checkpoint.Index, Term: checkpoint.Term, Terms: checkpoint.Terms}
	l.timeMS = checkpoint.TimeMs
	l.noteMessage(checkpoint.MessageLogOffset, checkpoint.MessageTimeMs)
	for _, part := range checkpoint.State {
		l.ApplyChange(part)
	}
	l.deadLetters.restore(checkpoint.DeadLetters)
	return l
}

// put sets a key in a map, and makes the map if it is nil. So the zero value of every section is ready for use.
func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
