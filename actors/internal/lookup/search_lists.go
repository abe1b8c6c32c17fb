package lookup

import (
	"cmp"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

// hit is a message that a search has found.
type hit struct {
	logOffset int64
	served    []byte
	match     *messages.Match
}

// newest keeps the newest hits that fit in an answer. maxBytes never holds back the newest of all.
type newest struct {
	maxMessages, maxBytes int

	hits  []hit // newest first
	bytes int
	// floor is the log offset before which nothing fits any more, or 0 while all has.
	floor int64
}

func (n *newest) add(added hit) {
	at, _ := slices.BinarySearchFunc(n.hits, added, func(a, b hit) int { return cmp.Compare(b.logOffset, a.logOffset) })
	n.hits = slices.Insert(n.hits, at, added)
	n.bytes += len(added.served)
	for len(n.hits) > n.maxMessages || n.bytes > n.maxBytes && len(n.hits) > 1 {
		last := len(n.hits) - 1
		n.bytes -= len(n.hits[last].served)
		n.floor = max(n.floor, n.hits[last].logOffset+1)
		n.hits = slices.Delete(n.hits, last, last+1)
	}
}

func (n *newest) answer() *messages.Found {
	found := &messages.Found{Records: make([]byte, 0, n.bytes), More: n.floor > 0}
	for _, h := range slices.Backward(n.hits) {
		found.Records, found.Matches = append(found.Records, h.served...), append(found.Matches, h.match)
	}
	return found
}

// claimedOffsets has the runs of offsets that claims keep, by generation and queue. Those of several groups may overlap.
type claimedOffsets collect.Table[uint32, int32, []*local.Unfinished_Span]

func newClaimedOffsets(spans []*local.Unfinished_Span) claimedOffsets {
	table := collect.Table[uint32, int32, []*local.Unfinished_Span]{}
	byStart := func(a, b *local.Unfinished_Span) int { return cmp.Compare(a.From.Offset, b.From.Offset) }
	for _, span := range slices.SortedFunc(slices.Values(spans), byStart) {
		runs := table[span.From.Generation][span.From.QueueId]
		if len(runs) == 0 || runs[len(runs)-1].To < span.To { // so their ends are in order too
			table.Put(span.From.Generation, span.From.QueueId, append(runs, span))
		}
	}
	return claimedOffsets(table)
}

func (c claimedOffsets) hasTopic(generation uint32) bool { return len(c[generation]) > 0 }

func (c claimedOffsets) has(id messages.QueueID, offset int64) bool {
	runs := c[id.Generation][id.Queue]
	i, _ := slices.BinarySearchFunc(runs, offset+1, func(run *local.Unfinished_Span, end int64) int { return cmp.Compare(run.To, end) })
	return i < len(runs) && runs[i].From.Offset <= offset
}
