// Package consumequeue keeps, for each queue of each topic, where its messages are in the commit log,
// and reads them from there. A queue has one entry of 20 bytes for each offset. The files are derived
// from the log, and rebuilt from it when they are missing or damaged.
//
//	queue := queues.Take(id)
//	queue.AppendFrame(offset, frame, logOffset)
//	records, count, next, err := queue.Read(consumequeue.Selection{Offset: offset, MaxMessages: 32, MaxBytes: 1 << 20})
package consumequeue

import (
	"sync"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/ledger"
)

// Queues is what all the consume queues of one log share. The caller sets its exported fields.
type Queues struct {
	Files *Files
	Log   *commitlog.Log
	// Checkpointed is the log offset before which every message is in its queue's synced files, or in the checkpoint.
	Checkpointed func() int64
	// Jumps are those of the applied log, and TailLost says that another is still to come.
	Jumps    func() ledger.Jumps
	TailLost func() bool

	// recovered holds the queues that have messages, until their owners take them.
	mu        sync.Mutex
	recovered map[messages.QueueID]*Queue
}

// Take hands a queue to its owner, who asks once.
func (qs *Queues) Take(id messages.QueueID) *Queue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queue(id)
	delete(qs.recovered, id)
	return q
}

func (qs *Queues) queue(id messages.QueueID) *Queue {
	if qs.recovered[id] == nil {
		qs.recovered[id] = &Queue{shared: qs, id: id}
	}
	return qs.recovered[id]
}

// AddToCheckpoint lists a queue's start and holes in a checkpoint, since its files do not show them.
func AddToCheckpoint(checkpoint *messages.Checkpoint, id messages.QueueID, state *messages.QueueState) {
	if state.MinOffset > 0 {
		checkpoint.QueueStarts = append(checkpoint.QueueStarts, id.At(state.MinOffset))
	}
	for _, hole := range state.Holes {
		checkpoint.QueueHoles = append(checkpoint.QueueHoles, &messages.QueueHole{From: id.At(hole.From), To: hole.To})
	}
}

// scan reads the log for the messages of the queues that are wanted.
func (qs *Queues) scan(from, to int64, wanted func(messages.QueueID) bool,
	queued func(id messages.QueueID, offset int64, f frame.Frame, logOffset int64), damaged func(commitlog.Extent) error) error {
	return qs.Log.Scan(max(from, qs.Log.Start()), to, func(f frame.Frame, logOffset int64) error {
		if id, record, ok := f.Message(); ok && wanted(id) {
			queued(id, record.QueueOffset(), f, logOffset)
		}
		return nil
	}, damaged)
}

func (q *Queue) is(id messages.QueueID) bool { return id == q.id }

// CatchUp reads from the log the entries that the queue may have missed since the checkpoint.
func (q *Queue) CatchUp() error {
	return q.shared.scan(q.shared.Checkpointed(), q.shared.Log.Applied(), q.is, func(_ messages.QueueID, offset int64, f frame.Frame, logOffset int64) {
		q.AppendFrame(offset, f, logOffset)
	}, q.shared.Log.NoteDamage)
}

// Rebuild writes again, from the log, the run of bad entries round an offset.
func (q *Queue) Rebuild(bad BadEntryError) error {
	q = q.WithHidden() // only the files change
	if bad.Offset < q.start || bad.Offset >= q.written {
		return nil
	}
	first, logFrom := q.start, q.shared.Log.Start()
	offset, e, err := q.nearestMessage(bad.Offset, -1)
	if err != nil {
		return err
	}
	if e.size > 0 {
		first, logFrom = offset+1, e.logOffset+int64(e.size)
	}
	end, logTo := q.written, q.shared.Log.Applied()
	offset, e, err = q.nearestMessage(bad.Offset, +1)
	if err != nil {
		return err
	}
	if e.size > 0 {
		end, logTo = min(end, offset), e.logOffset
	}
	q.shared.Log.Logger.Warn("a consume queue is damaged; rebuilding it from the commit log",
		"file", q.shared.Files.Path(q.id, bad.Offset), "fromOffset", first, "toOffset", end)

	patch := Queue{shared: q.shared, id: q.id, written: first, end: first, holes: q.holes}
	err = q.shared.scan(logFrom, logTo, q.is, func(_ messages.QueueID, offset int64, f frame.Frame, logOffset int64) {
		if offset < patch.end || offset >= end || q.holes.next(offset) != offset {
			return
		}
		patch.markLost(offset, logOffset)
		patch.push(f, logOffset)
	}, q.shared.Log.NoteDamage)
	if err != nil {
		return err
	}
	patch.markLost(end, logTo-1)
	return patch.Flush()
}

// markLost adds the entry of a lost message for each offset up to end that is in no hole.
func (q *Queue) markLost(end, nextLogOffset int64) {
	for offset := q.holes.next(q.end); offset < end; offset = q.holes.next(offset + 1) {
		q.tail = entry{logOffset: nextLogOffset}.append(q.tail, q.id, offset)
	}
	q.end = max(q.end, end)
}

// nearestMessage walks from an offset, in steps of 1 or -1, to the first intact entry
// of a message that is not lost. The entry has size 0 if there is none.
func (q *Queue) nearestMessage(from, step int64) (int64, entry, error) {
	const blockEntries = 1000 // divides EntriesPerFile, so a block lies in one file
	var block []byte
	var blockStart int64
	for offset := q.holes.step(from+step, step); offset >= q.start && offset < q.End(); offset = q.holes.step(offset+step, step) {
		if offset < blockStart || offset >= blockStart+int64(len(block)/EntryBytes) {
			blockStart = offset - offset%blockEntries
			if offset >= q.written || q.holes.count(blockStart, offset) < offset-blockStart {
				blockStart = offset
			}
			var err error
			block, err = q.entries(blockStart, blockEntries)
			if err != nil {
				return 0, entry{}, err
			}
		}
		if e, intact := parseEntry(block[(offset-blockStart)*EntryBytes:], q.id, offset); intact && e.size > 0 {
			return offset, e, nil
		}
	}
	return 0, entry{}, nil
}

// Restore begins recovery. It sets the queues as they were at a checkpoint, whose ledger it is
// given, and reads the log before that only for those whose files are gone.
func (qs *Queues) Restore(checkpoint *messages.Checkpoint, state *ledger.Ledger, damaged func(commitlog.Extent) error) error {
	if err := qs.Files.truncateTo(state.QueueEnd); err != nil {
		return err
	}
	starts, allHoles := map[messages.QueueID]int64{}, map[messages.QueueID]commitlog.Extents{}
	for _, start := range checkpoint.QueueStarts {
		starts[messages.QueueOf(start)] = start.Offset
	}
	for _, listed := range checkpoint.QueueHoles {
		id := messages.QueueOf(listed.From)
		allHoles[id] = append(allHoles[id], commitlog.Extent{From: listed.From.Offset, To: listed.To})
	}
	qs.recovered = map[messages.QueueID]*Queue{}
	lost, tails := map[messages.QueueID]bool{}, TailsIn(checkpoint)
	for topic := range state.Topics() {
		sizes := qs.Files.sizes(topic.Config.Generation)
		for id, end := range topic.Ends() {
			if end == 0 {
				continue
			}
			start := min(starts[id], end)
			q := &Queue{shared: qs, id: id, start: start, written: end, end: end, holes: holes{allHoles[id].Within(start, end)}}
			q.restoreTail(tails[id])
			if q.lacksFile(sizes) {
				lost[id] = true
			} else {
				qs.recovered[id] = q
			}
		}
	}
	if len(lost) == 0 {
		return nil
	}
	qs.Log.Logger.Warn("consume queue files are missing or short; rebuilding them from the commit log", "queues", len(lost))
	return qs.scan(qs.Log.Start(), checkpoint.LogOffset, func(id messages.QueueID) bool { return lost[id] }, qs.Queued, damaged)
}

// Queued is the [ledger.Follower]'s method, for recovery. While the log waits for a repair it
// does nothing, so as to leave no holes for messages that a peer may yet bring back.
func (qs *Queues) Queued(id messages.QueueID, offset int64, f frame.Frame, logOffset int64) {
	if !qs.Log.NeedsRepair() {
		qs.queue(id).AppendFrame(offset, f, logOffset)
	}
}

// FinishRecovery ends each queue where the ledger does, which is later if its last messages are damaged.
func (qs *Queues) FinishRecovery(state *ledger.Ledger) {
	kept := map[messages.QueueID]*Queue{}
	for topic := range state.Topics() {
		for id, end := range topic.Ends() {
			if end == 0 {
				continue
			}
			q := qs.queue(id)
			if qs.Log.NeedsRepair() { // nothing reads its entries
				q.written, q.end, q.tail = end, end, nil
			}
			q.skipTo(end)
			kept[id] = q
		}
	}
	qs.recovered = kept
	qs.Files.RemoveTopics(state.TopicDeleted)
}
