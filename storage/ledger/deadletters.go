package ledger

import (
	"maps"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// maxCopyRuns bounds what a queue keeps for the dead letters that others stand for. Past it, each waits for itself.
const maxCopyRuns = 65536

// deadLetters is the section that says which dead letters wait for a redrive: those from the offset of
// messages.RedriveGroup on that are not settled. A letter is settled by its copy in the retry topic, or by a later
// letter of the same message. Those records outlive it, so only checkpoints have this section, and no snapshot.
// It thus needs no record of format 2, and works in a group that has a replica of release 1.
type deadLetters struct {
	// copies is the part of settled that has not been redriven itself.
	settled, copies map[messages.QueueID]offsetSet
	recent          recentLetters
	logStart        int64
}

func (d *deadLetters) apply(change *messages.Change, l *Ledger) {
	for _, place := range change.DeadCopies {
		l.settleCopy(messages.QueueOf(place), place.Offset, l.LogOffset())
	}
	// Segments are deleted some time after the log says that they may be, so forgetting keeps one step behind.
	if change.LogStart > d.logStart {
		d.forgetBefore(d.logStart)
		d.logStart = change.LogStart
	}
}

func (d *deadLetters) forgetBefore(logStart int64) {
	for _, sets := range []map[messages.QueueID]offsetSet{d.settled, d.copies} {
		for id, set := range sets {
			sets[id] = set.keptFrom(logStart)
		}
	}
	d.recent.dropBefore(logStart)
}

func (d *deadLetters) topicDeleted(topic *Topic) {
	owned := func(id messages.QueueID, _ offsetSet) bool { return topic.owns(id) }
	maps.DeleteFunc(d.settled, owned)
	maps.DeleteFunc(d.copies, owned)
}

func (*deadLetters) snapshot(*snapshot) {}

func (d *deadLetters) checkpoint() *messages.DeadLetterIndex {
	index := &messages.DeadLetterIndex{Recent: d.recent.shared()}
	for _, id := range slices.SortedFunc(maps.Keys(d.settled), messages.QueueID.Compare) {
		index.Queues = append(index.Queues, &messages.DeadLetterIndex_Queue{Generation: id.Generation, QueueId: id.Queue,
			Settled: d.settled[id].numbers(), Copies: d.copies[id].numbers()})
	}
	return index
}

func (d *deadLetters) restore(index *messages.DeadLetterIndex) {
	d.recent.encoded = slices.Clip(index.GetRecent())
	for _, queue := range index.GetQueues() {
		id := messages.QueueID{Generation: queue.Generation, Queue: queue.QueueId}
		put(&d.settled, id, offsetSetOf(queue.Settled))
		put(&d.copies, id, offsetSetOf(queue.Copies))
	}
}

// NoteDeadLetter takes in a message of a dead-letter topic, which settles any earlier letter of the
// same message. The ledger calls it for each new one, and recovery after ForgetDeadLetters.
func (l *Ledger) NoteDeadLetter(generation uint32, record messages.Record, logOffset int64) {
	letter := recentLetter{record.Fingerprint(), messages.QueueID{Generation: generation, Queue: record.QueueID()}, record.QueueOffset(), logOffset}
	if letter.fingerprint == 0 {
		return
	}
	if earlier, found := l.deadLetters.recent.find(letter.fingerprint); found {
		l.settleCopy(earlier.queue, earlier.offset, logOffset)
	}
	l.deadLetters.recent.add(letter)
}

func (l *Ledger) settleCopy(id messages.QueueID, offset, logOffset int64) {
	d := &l.deadLetters
	if l.DeadLetterWaits(id, offset) && len(d.copies[id]) < maxCopyRuns {
		put(&d.settled, id, d.settled[id].with(offset, logOffset))
		put(&d.copies, id, d.copies[id].with(offset, logOffset))
	}
}

// NoteRedrive settles a dead letter whose copy in the retry topic lies at a log offset. The copy names the letter by
// its id and not by its place, so the ledger cannot do this by itself: the decider and the store call it.
func (l *Ledger) NoteRedrive(id messages.QueueID, offset, logOffset int64) {
	if l.hasQueue(id) {
		put(&l.deadLetters.settled, id, l.deadLetters.settled[id].with(offset, logOffset))
	}
}

// ForgetDeadLetters makes every dead letter from RedriveCursor on wait again.
func (l *Ledger) ForgetDeadLetters() { l.deadLetters = deadLetters{logStart: l.deadLetters.logStart} }

// RedriveCursor is the offset before which no letter of a dead-letter queue waits.
func (l *Ledger) RedriveCursor(id messages.QueueID) int64 {
	return l.consumerOffsets.byGroup[messages.RedriveGroup][id]
}

// DeadLetterWaits reports whether a message of a dead-letter queue is neither redriven nor a copy.
func (l *Ledger) DeadLetterWaits(id messages.QueueID, offset int64) bool {
	return l.hasQueue(id) && offset >= l.RedriveCursor(id) && !l.deadLetters.settled[id].has(offset)
}

// WaitingDeadLetter returns the place of the recent dead letter with a fingerprint, or nil if none waits.
func (l *Ledger) WaitingDeadLetter(fingerprint uint64) *messages.QueueOffset {
	letter, found := l.deadLetters.recent.find(fingerprint)
	if !found || !l.DeadLetterWaits(letter.queue, letter.offset) {
		return nil
	}
	return letter.queue.At(letter.offset)
}

// DeadQueue describes a dead-letter queue. The ledger does not know where that starts, so some of the
// letters may have expired. The last run that waits has no end, and so has those that are yet to come.
func (l *Ledger) DeadQueue(id messages.QueueID) *messages.Failures_DeadQueue {
	d := &l.deadLetters
	return &messages.Failures_DeadQueue{QueueId: id.Queue, Waiting: d.settled[id].gaps(l.RedriveCursor(id)), Copies: d.copies[id].runs()}
}
