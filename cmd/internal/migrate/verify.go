package migrate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/ledger"
)

func mismatch(format string, args ...any) error {
	return fmt.Errorf("the copy differs from the RocketMQ store in %s; check both disks, and import it again", fmt.Sprintf(format, args...))
}

// verify is the second stage. It reads the store, opened afresh, as a broker would, and the source once more.
func (j *job) verify(ctx context.Context) error {
	if err := j.verifyMetadata(); err != nil {
		return err
	}
	if err := j.verifyQueues(ctx); err != nil {
		return err
	}
	return j.verifyPending(ctx)
}

func (j *job) verifyMetadata() error {
	for _, topic := range j.seed.Topics {
		if have := j.ledger.Topic(topic.Name); have == nil || !proto.Equal(have.Config, topic) {
			return mismatch("topic %s", topic.Name)
		}
	}
	for _, group := range j.seed.Groups {
		if !proto.Equal(j.ledger.Group(group.Name), group) {
			return mismatch("group %s", group.Name)
		}
	}
	count := 0
	for _, part := range j.ledger.Snapshot() {
		for _, committed := range part.Offsets {
			for _, have := range committed.Offsets {
				queue := queueName{j.ledger.Generation(have.Generation).Config.Name, have.QueueId}
				key := queue.topic + "@" + committed.Group
				count++
				if have.Offset != min(j.source.config.offsets.Table[key][queue.id], j.source.endOf(queue)) {
					return mismatch("the offsets of %s", key)
				}
			}
		}
	}
	if count != j.report.Offsets {
		return mismatch("its number of consumer offsets")
	}
	return nil
}

func (j *job) verifyQueues(ctx context.Context) error {
	queues := map[queueName]*consumequeue.Queue{}
	for name, want := range j.source.queues {
		if topic := j.topicWithQueue(name); topic != nil {
			queues[name] = j.store.Queues.Take(queueOf(topic, name.id))
			if queues[name].End() < want.end {
				return mismatch("the end of topic %s, queue %d", name.topic, name.id)
			}
		}
	}
	var count, timeMS int64
	var stored, served []byte
	next, host := map[queueName]int64{}, netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	differs := func(found logRecord) error {
		return mismatch("topic %s, queue %d, offset %d", found.queue.topic, found.queue.id, found.queueOffset)
	}
	err := j.scan(ctx, "verifying", func(found logRecord, queued bool) error {
		q := queues[found.queue]
		if !queued || q == nil || found.queueOffset < next[found.queue] {
			return nil
		}
		found.record = found.record.Within(maxCarriedBytes)
		if found.record == nil {
			return nil
		}
		count, timeMS, next[found.queue] = count+1, max(timeMS, found.record.StoreTimeMS()), found.queueOffset+1
		if found.queueOffset < q.Start() || found.queueOffset >= q.End() {
			return differs(found)
		}
		have, read, _, err := q.Read(consumequeue.Selection{Offset: found.queueOffset, MaxMessages: 1, Host: host})
		if err != nil || read != 1 {
			return cmp.Or(err, differs(found))
		}
		stored = found.record.AppendStored(stored[:0], found.queue.id, found.queueOffset, timeMS, nil)
		served = messages.Record(stored).AppendServed(served[:0], messages.Record(have.Bytes).LogOffset(), host)
		if !bytes.Equal(have.Bytes, served) {
			return differs(found)
		}
		return nil
	}, func(_, _ int64) {})
	if err == nil && count != j.report.Messages {
		return mismatch("its number of messages")
	}
	return err
}

// digest sums up pending messages, in any order.
type digest struct{ count, sum uint64 }

func (d *digest) add(m pendingMessage) {
	hash := sha256.Sum256(fmt.Append(messages.AppendRecord(nil, &m.fields), m.dueMS, m.abandoned))
	d.count, d.sum = d.count+1, d.sum+be.Uint64(hash[:])
}

func (j *job) verifyPending(ctx context.Context) error {
	var want, have digest
	if err := j.eachPending(ctx, func(m pendingMessage) error {
		if j.routePending(&m) != nil && m.compressToFit() {
			want.add(m)
		}
		return nil
	}); err != nil {
		return err
	}
	read := func(handle, logOffset int64, abandoned bool) error {
		stored, err := j.store.Pending(handle, logOffset)
		if err != nil {
			return err
		} else if len(stored.Record) > 0 {
			have.add(pendingMessage{messages.Record(stored.Record).Fields(), stored.DueMs, abandoned})
		}
		return ctx.Err()
	}
	for _, transaction := range j.ledger.Transactions(0) {
		if err := read(transaction.Handle, transaction.LogOffset, transaction.Abandoned); err != nil {
			return err
		}
	}
	if err := j.store.Timers.Each(func(timer ledger.Timer) error { return read(timer.Handle, timer.LogOffset, false) }); err != nil {
		return err
	}
	if have != want {
		return mismatch("its delayed messages or transactions")
	}
	return nil
}
