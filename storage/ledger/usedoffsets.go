package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// maxDeletedTopics bounds the names that are remembered. Past it, every new topic starts past them all.
const (
	maxDeletedTopics = 100_000
	everyTopic       = ""
)

// usedOffsets is the section for the queue offsets and message ids that must not be given out again.
type usedOffsets struct {
	jumps Jumps
	// ends has, by name, the highest offset of each deleted topic that is not there again.
	ends map[string]int64
}

func (u *usedOffsets) apply(change *messages.Change, _ *Ledger) {
	for _, jump := range change.SpentOffsets.GetJumps() {
		u.jumps = u.jumps.with(jump)
	}
	for _, topic := range change.SpentOffsets.GetDeleted() {
		u.rememberEnd(topic.Topic, topic.End)
	}
}

func (u *usedOffsets) topicDeleted(topic *Topic) {
	u.rememberEnd(topic.Config.Name, topic.highestEnd())
}

func (u *usedOffsets) rememberEnd(name string, end int64) {
	if end <= u.ends[name] {
		return
	}
	put(&u.ends, name, end)
	if len(u.ends) > maxDeletedTopics {
		u.ends = map[string]int64{everyTopic: slices.Max(slices.Collect(maps.Values(u.ends)))}
	}
}

// topicStored forgets a deleted topic once a new one of its name starts past its end.
func (u *usedOffsets) topicStored(topic *messages.Topic) {
	if topic.FirstOffset >= u.ends[topic.Name] {
		delete(u.ends, topic.Name)
	}
}

func (u *usedOffsets) snapshot(s *snapshot) {
	for some := range slices.Chunk(u.jumps, snapshotPartItems) {
		s.add(&messages.Change{SpentOffsets: &messages.SpentOffsets{Jumps: some}})
	}
	for names := range slices.Chunk(slices.Sorted(maps.Keys(u.ends)), snapshotPartItems) {
		part := new(messages.SpentOffsets)
		for _, name := range names {
			part.Deleted = append(part.Deleted, &messages.SpentOffsets_Deleted{Topic: name, End: u.ends[name]})
		}
		s.add(&messages.Change{SpentOffsets: part})
	}
}

// FirstOffset is where the queues of a new topic start.
func (l *Ledger) FirstOffset(name string) int64 {
	return max(l.usedOffsets.ends[name], l.usedOffsets.ends[everyTopic], l.Jumps().FirstQueueOffset())
}

func (t *Topic) highestEnd() int64 {
	end := t.Config.FirstOffset
	for _, queue := range t.queues {
		end = max(end, queue.end)
	}
	return end
}

// highestEnd is past every queue offset that the log knows of.
func (l *Ledger) highestEnd() int64 {
	end := l.Jumps().FirstQueueOffset()
	for topic := range l.Topics() {
		end = max(end, topic.highestEnd())
	}
	for _, deleted := range l.usedOffsets.ends {
		end = max(end, deleted)
	}
	return end
}

// Nothing says how far a lost tail went, or whether it had a jump of its own. So offsets
// jump to a number that the clock gives, and that rises faster than a broker stores.
const (
	jumpEpochMS       = 1_577_836_800_000 // the start of 2020
	queueOffsetsPerMS = 1 << 12
	idsPerMS          = 1 << 21
	// latestJumpMS after the epoch keeps queue offsets exact in JavaScript, and ids within 63 bits.
	latestJumpMS = 1 << 41
	// With a clock that is behind, they jump as if this much time had passed, or up to twice as much.
	blindJumpMS = 1 << 22
)

// JumpOffsets makes queue offsets and message ids go on past any that a lost tail of the log may have had.
// random returns a number from 0 up to n, and is needed only if the clock is behind.
func (e *Entry) JumpOffsets(nowMS int64, random func(n int64) int64) error {
	return e.jump(e.past(e.ledger.highestEnd(), queueOffsetsPerMS, nowMS, random), nowMS, random)
}

// JumpIDs is JumpOffsets for message ids alone. It is for a log that takes over another broker's queues.
func (e *Entry) JumpIDs(nowMS int64, random func(n int64) int64) error {
	return e.jump(e.ledger.Jumps().FirstQueueOffset(), nowMS, random)
}

func (e *Entry) jump(firstQueueOffset, nowMS int64, random func(int64) int64) error {
	firstID := e.past(e.ledger.MessageID(e.End()), idsPerMS, nowMS, random)
	jump := &messages.SpentOffsets_Jump{LogOffset: e.End(), FirstQueueOffset: firstQueueOffset, FirstId: firstID}
	return e.AddChange(&messages.Change{SpentOffsets: &messages.SpentOffsets{Jumps: Jumps{jump}}})
}

// past returns a number above the last that the log knows of, and above any that can have followed that.
func (e *Entry) past(last, perMS, nowMS int64, random func(int64) int64) int64 {
	byClock := min(max(nowMS-jumpEpochMS, 0), latestJumpMS) * perMS
	if byClock > last && nowMS > e.EarlierMessageMS {
		return byClock
	}
	return max(last, byClock) + (blindJumpMS+random(blindJumpMS))*perMS
}

// Jumps are the places where offsets have jumped, in the log's order. The slice is replaced, never changed.
type Jumps []*messages.SpentOffsets_Jump

func (l *Ledger) Jumps() Jumps { return l.usedOffsets.jumps }

// MessageID is Jumps.MessageID for the log so far.
func (l *Ledger) MessageID(logOffset int64) int64 { return l.Jumps().MessageID(logOffset) }

func (all Jumps) with(added *messages.SpentOffsets_Jump) Jumps {
	i, known := slices.BinarySearchFunc(all, added, func(a, b *messages.SpentOffsets_Jump) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	if known {
		return all
	}
	return slices.Concat(all[:i], Jumps{added}, all[i:])
}

// FirstQueueOffset is the lowest offset that any queue may still give out.
func (all Jumps) FirstQueueOffset() int64 {
	if len(all) == 0 {
		return 0
	}
	return all[len(all)-1].FirstQueueOffset
}

// LeadTo reports whether some jump made the queues go on at an offset.
func (all Jumps) LeadTo(queueOffset int64) bool {
	return slices.ContainsFunc(all, func(jump *messages.SpentOffsets_Jump) bool { return jump.FirstQueueOffset == queueOffset })
}

// MessageID is the number by which clients know the message at a log offset. It is in the offset id,
// and in every field of a request or answer that is called a log offset or a handle. The two are
// equal until the first jump.
func (all Jumps) MessageID(logOffset int64) int64 {
	for _, jump := range slices.Backward(all) {
		if jump.LogOffset <= logOffset {
			return jump.FirstId + logOffset - jump.LogOffset
		}
	}
	return logOffset
}

// LogOffsetOf is the reverse of MessageID. It is -1 for an id from a lost tail, or from before an import.
func (all Jumps) LogOffsetOf(id int64) int64 {
	logOffset := id
	for _, jump := range all {
		if jump.FirstId <= id {
			logOffset = jump.LogOffset + id - jump.FirstId
		}
	}
	if all.MessageID(logOffset) != id { // it was jumped over
		return -1
	}
	return logOffset
}
