package consumequeue

import (
	"errors"

	"github.com/troupemq/troupe/messages"
)

// Each visits a queue's messages from an offset on, as they are served. A record is good only during
// its visit. It is for the end of recovery, when no owner has taken the queue yet.
func (qs *Queues) Each(id messages.QueueID, offset int64, visit func(messages.Record)) error {
	q := qs.recovered[id]
	if q == nil {
		return nil
	}
	rebuiltAt := int64(-1)
	for offset = max(offset, q.Start()); offset < q.End(); {
		records, _, next, err := q.Read(Selection{Offset: offset, MaxMessages: 1024, MaxBytes: 4 << 20})
		if bad, damaged := errors.AsType[BadEntryError](err); damaged && bad.Offset > rebuiltAt {
			rebuiltAt, next = bad.Offset, offset
			err = q.Rebuild(bad)
		}
		if err != nil {
			return err
		}
		for record := range messages.EachRecord(records.Bytes) {
			visit(record)
		}
		records.Release()
		offset = next
	}
	return nil
}
