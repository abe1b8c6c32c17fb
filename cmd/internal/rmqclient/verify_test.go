package rmqclient

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// oneQueue is a broker whose records a test can tamper with.
type oneQueue []Record

func (q oneQueue) AwaitMaxOffset(_ Queue, want int64, _ time.Duration) (int64, error) {
	end := q[len(q)-1].Offset + 1
	if end < want {
		return end, errors.New("the queue is short")
	}
	return end, nil
}

func (q oneQueue) Pull(_ Queue, offset int64) (Pulled, error) {
	from := q[slices.IndexFunc(q, func(r Record) bool { return r.Offset >= offset }):]
	return Pulled{Records: from[:min(len(from), pullBatch)]}, nil
}

func TestAuditFindsEveryBrokenPromise(t *testing.T) {
	const count = 100
	for name, c := range map[string]struct {
		skip   int
		tamper func(oneQueue, []Ack) oneQueue
		want   string
	}{
		"lost tail":   {0, func(q oneQueue, _ []Ack) oneQueue { return q[:count-1] }, "short"},
		"hole":        {0, func(q oneQueue, _ []Ack) oneQueue { return slices.Delete(q, 40, 41) }, "offset 40 was acknowledged but cannot be read"},
		"other body":  {0, func(q oneQueue, _ []Ack) oneQueue { q[40].Body = q[41].Body; return q }, "offset 40 does not hold"},
		"other keys":  {0, func(q oneQueue, _ []Ack) oneQueue { q[40].properties = q[41].properties; return q }, "offset 40 does not hold"},
		"other queue": {0, func(q oneQueue, _ []Ack) oneQueue { q[40].Queue.ID++; return q }, "offset 40 does not hold"},
		"shared offset, when sampling": {
			count, func(q oneQueue, acks []Ack) oneQueue { acks[41].Offset = 40; return q }, "offset 40 was acknowledged twice",
		},
		"last message, when sampling": {count, func(q oneQueue, _ []Ack) oneQueue { q[99].Body = nil; return q }, "offset 99 does not hold"},
	} {
		t.Run(name, func(t *testing.T) {
			audit := Audit{Queues: Queues("orders", 1), Skip: c.skip}
			var stored oneQueue
			var acks []Ack
			for offset := range int64(count) {
				id := ID(1000 + offset)
				properties := fmt.Appendf(nil, "KEYS\x01%s\x02UNIQ_KEY\x01%s\x02TAGS\x01%s", id.appendHex(nil), id.appendUniqueKey(nil), loadTag)
				stored = append(stored, Record{Queue: audit.Queues[0], Offset: offset, Body: id.body(), properties: properties})
				acks = append(acks, Ack{ID: id, Offset: offset})
			}
			assert.NoError(t, audit.Check(stored, acks))
			assert.ErrorContains(t, audit.Check(c.tamper(stored, acks), acks), c.want)
		})
	}
}
