package consumequeue

import (
	"slices"

	"github.com/troupemq/troupe/messages"
)

// A checkpoint that somebody waits for holds the queues' last entries itself, so that it writes
// one file and not one for each queue. Recovery puts those tails back in memory.

// maxKeptTailEntries bounds a queue's part of a checkpoint. A longer tail is worth a write of its own.
const maxKeptTailEntries = 256

// FlushLongTail is Flush for a queue whose Tail will be in the checkpoint. It leaves a short one in memory.
func (q *Queue) FlushLongTail() error {
	if len(q.tail) <= maxKeptTailEntries*EntryBytes {
		return nil
	}
	return q.Flush()
}

// Tail returns the entries that are only in memory, from the start of WithHidden on, or nil if there are none.
// Nobody may change them.
func (q *Queue) Tail() *messages.QueueTail {
	from := max(q.written, q.WithHidden().start)
	entries := q.tail[q.holes.count(q.written, from)*EntryBytes:]
	if len(entries) == 0 {
		return nil
	}
	return &messages.QueueTail{From: q.id.At(from), Entries: slices.Clip(entries)}
}

// TailsIn gives a checkpoint's tails by their queues.
func TailsIn(checkpoint *messages.Checkpoint) map[messages.QueueID]*messages.QueueTail {
	tails := make(map[messages.QueueID]*messages.QueueTail, len(checkpoint.GetQueueTails()))
	for _, tail := range checkpoint.GetQueueTails() {
		tails[messages.QueueOf(tail.From)] = tail
	}
	return tails
}

// restoreTail gives a queue, which is written to its end so far, the tail that a checkpoint has of it.
// The tail may be nil, and may go past the end. One that stops short of it is left out, like a lost file.
func (q *Queue) restoreTail(tail *messages.QueueTail) {
	if tail == nil || tail.From.Offset >= q.end {
		return
	}
	if bytes := q.holes.count(tail.From.Offset, q.end) * EntryBytes; bytes <= int64(len(tail.Entries)) {
		q.written, q.tail = tail.From.Offset, tail.Entries[:bytes:bytes]
	}
}

// lacksFile reports whether the file with the queue's last written entry is missing or short.
func (q *Queue) lacksFile(sizes map[string]int64) bool {
	last := q.holes.step(q.written-1, -1)
	return q.start <= last && sizes[fileName(q.id, last)] < (last%EntriesPerFile+1)*EntryBytes
}
