package keyindex

import (
	"context"
	"net/netip"
	"slices"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
)

// Snapshot is the key index at one moment. Any number of goroutines may search it.
type Snapshot struct {
	log       *commitlog.Log
	messageID func(logOffset int64) int64
	runs      []run
}

// Snapshot is cheap: it shares the postings.
func (x *Index) Snapshot() *Snapshot { return &Snapshot{x.log, x.messageID, slices.Clone(x.runs)} }

// UnindexedBytes is how many bytes of the log before a log offset are not indexed.
func (k *Snapshot) UnindexedBytes(logOffset int64) int64 {
	start := k.log.Start()
	lacking := max(0, logOffset-start)
	for _, r := range k.runs {
		if !r.damaged() {
			lacking -= max(0, min(r.end, logOffset)-max(r.first(), start))
		}
	}
	return lacking
}

// IndexedTo is the log offset before which all is indexed, and the store time of the last message there, or 0.
func (k *Snapshot) IndexedTo() (logOffset, timeMS int64) {
	whole, logOffset := firstGap(k.runs, k.log.Start())
	for _, r := range k.runs[:whole] {
		timeMS = max(timeMS, r.lastMS)
	}
	return logOffset, timeMS
}

// MayHaveExpired reports whether retention may have deleted a message that was stored at a time or later.
func (k *Snapshot) MayHaveExpired(timeMS int64) bool {
	i := slices.IndexFunc(k.runs, func(r run) bool { return r.end > k.log.Start() && r.count > 0 })
	return i < 0 || timeMS <= k.runs[i].lastMS
}

// Query says which of a topic's messages to find.
type Query struct {
	Generation uint32
	// Key is one of a message's keys or its unique id. With Unique it is only the id.
	Key    string
	Unique bool
	// The range of store times includes both ends.
	FromMS, ToMS int64
	MaxMessages  int
	// MaxBytes never holds back the newest match.
	MaxBytes int
	// Host goes into each record as its store host.
	Host netip.AddrPort
	// Hidden, unless it is nil, tells the messages that are past their topic's retention.
	Hidden func(logOffset, storeTimeMS int64) bool
}

func (q *Query) matches(id messages.QueueID, record messages.Record) bool {
	if id.Generation != q.Generation {
		return false
	}
	if q.Unique {
		return string(record.Properties().Get(messages.PropertyUniqueID)) == q.Key
	}
	return HasKey(record, q.Key)
}

// Find returns the newest matches among the indexed messages that are in queues, as served records, oldest first.
func (k *Snapshot) Find(ctx context.Context, query Query) ([]byte, error) {
	var found [][]byte // newest first
	bytes := 0
	err := k.Walk(ctx, Queued(query.Generation).Key(query.Key), Span{FromMS: query.FromMS, ToMS: query.ToMS}, func(f frame.Frame, logOffset int64) error {
		id, record, queued := f.Message()
		if !queued || !query.matches(id, record) {
			return nil
		}
		if query.Hidden != nil && query.Hidden(logOffset, record.StoreTimeMS()) {
			return commitlog.ErrStopScan
		}
		served := record.AppendServed(nil, k.messageID(logOffset), query.Host)
		bytes += len(served)
		if bytes <= query.MaxBytes || len(found) == 0 {
			found = append(found, served)
		}
		if bytes >= query.MaxBytes || len(found) >= query.MaxMessages {
			return commitlog.ErrStopScan
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Reverse(found)
	return slices.Concat(found...), nil
}
