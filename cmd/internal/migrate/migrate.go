// Package migrate turns a stopped RocketMQ 4.9 or 5 store into a Troupe data folder.
//
// Import reads the commit log twice, to copy it and to compare the copy with it. RocketMQ's
// consume queues say which records count, and its own topics what is still pending.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
)

// segmentBytes is the default of mappedFileSizeCommitLog. A broker with another setting reads such segments too.
const segmentBytes = 1 << 30

var errChanged = errors.New("the RocketMQ store changed while it was read; keep its broker stopped, and import it again")

// Progress is told how far a stage has come through the commit log, after each record.
type Progress func(stage string, doneBytes, totalBytes int64)

// job is one import.
type job struct {
	source   *source
	finders  []finder
	seed     *messages.Change
	progress Progress
	report   Report
	// store and ledger are the new folder's, opened afresh for each stage.
	store  *storage.Store
	ledger *ledger.Ledger
}

// Import writes to a folder that is empty, or that an earlier Import did not finish.
// After an error no broker starts on what it has written.
func Import(ctx context.Context, from, to string, progress Progress) (_ *Report, err error) {
	j := &job{progress: progress, report: Report{lossIndex: map[string]int{}}}
	j.source, err = openSource(ctx, from)
	if err != nil {
		return nil, err
	}
	if liesIn(to, from) {
		return nil, fmt.Errorf("the data folder %s is within the RocketMQ store, which is only read; choose another folder with --data", to)
	}
	j.finders, err = j.source.openFinders(ctx)
	if err != nil {
		return nil, err
	}
	folder, err := datadir.ClaimForImport(vfs.OS{}, to)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, folder.Release(err == nil)) }()
	j.seed, err = j.source.seed(folder, to, &j.report)
	if err != nil {
		return nil, err
	}
	for _, stage := range []func(context.Context) error{j.copy, j.verify} {
		j.store, j.ledger, err = storage.Open(folder, storage.Options{SegmentBytes: segmentBytes, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}, nil)
		if err != nil {
			return nil, err
		}
		err = stage(ctx)
		j.store.Close()
		if at, running := j.source.stopped(); running != nil || !at.Equal(j.source.stoppedAt) {
			return nil, errChanged
		} else if err != nil {
			return nil, err
		}
	}
	return &j.report, folder.FinishImport()
}

// liesIn reports whether a path, which need not exist, is a folder or lies in it.
func liesIn(path, dir string) bool {
	outer, _ := os.Stat(dir)
	for path, _ = filepath.Abs(path); path != filepath.Dir(path); path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
	}
	return false
}

// scan is source.scan with progress reports. It also tells visit whether a record is in its consume queue.
func (j *job) scan(ctx context.Context, stage string, visit func(found logRecord, queued bool) error, damaged func(from, to int64)) error {
	start, total := j.source.log.start, max(0, j.source.queuedTo-j.source.log.start)
	return j.source.scan(ctx, func(found logRecord) error {
		j.progress(stage, min(found.logOffset+found.bytes-start, total), total)
		queued, err := j.source.queued(found)
		if err != nil {
			return err
		}
		return visit(found, queued)
	}, damaged)
}

// topicWithQueue returns a queue's topic in the new store, or nil unless that has the queue.
func (j *job) topicWithQueue(name queueName) *ledger.Topic {
	if topic := j.ledger.Topic(name.topic); topic != nil && name.id >= 0 && name.id < topic.Config.StoredQueues {
		return topic
	}
	return nil
}

// routePending returns the topic that a pending message is for, or nil if that is gone.
// If only its queue is gone, it moves the message to queue 0.
func (j *job) routePending(m *pendingMessage) *ledger.Topic {
	topic := j.ledger.Topic(m.fields.Topic)
	if topic == nil || topic.Config.StoredQueues == 0 {
		return nil
	}
	if j.topicWithQueue(queueName{m.fields.Topic, m.fields.QueueID}) == nil {
		m.fields.QueueID = 0
	}
	return topic
}

// copy is the first stage. It writes the metadata, the queued messages, and then the pending ones.
func (j *job) copy(ctx context.Context) error {
	t, report := newTarget(j.store, j.ledger), &j.report
	if err := t.seed(j.seed); err != nil {
		return err
	}
	intact := map[queueName]int64{}
	err := j.scan(ctx, "copying", func(found logRecord, queued bool) error {
		if found.record != nil {
			for _, finder := range j.finders {
				finder.observe(found)
			}
		}
		if queued {
			intact[found.queue]++
		}
		switch topic := j.topicWithQueue(found.queue); {
		case isSystemTopic(found.queue.topic) && queued:
			j.notePop(found)
		case found.record == nil:
			report.lose(1, "messages of topic %s, whose name is longer than %d bytes", found.queue.topic, messages.MaxTopicBytes)
		case queued && topic == nil:
			report.lose(1, "messages of topic %s, which is deleted or was not carried", found.queue.topic)
		case !queued || found.queueOffset < topic.End(found.queue.id):
			report.lose(1, "messages of topic %s that are in no queue, as after a topic is deleted", found.queue.topic)
		default:
			return j.copyMessage(t, topic, found)
		}
		return nil
	}, func(from, to int64) {
		report.lose(to-from, "bytes of the commit log from offset %d, which are damaged or a record over %d MiB", from, maxRecordBytes>>20)
	})
	if err != nil {
		return err
	}
	byName := func(a, b queueName) int { return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.id, b.id)) }
	for _, name := range slices.SortedFunc(maps.Keys(j.source.queues), byName) {
		q := j.source.queues[name]
		report.lose(q.end-q.start-intact[name], "messages of topic %s, queue %d, that are damaged", name.topic, name.id)
		if topic := j.topicWithQueue(name); topic != nil {
			if err := t.skipTo(topic, name.id, q.end); err != nil {
				return err
			}
		}
	}
	if err := j.eachPending(ctx, func(m pendingMessage) error { return j.copyPending(t, m) }); err != nil {
		return err
	}
	return t.finish()
}

const oversizedLoss = "which no client can be given: it has over 16 MiB, even compressed"

func (j *job) copyMessage(t *target, topic *ledger.Topic, found logRecord) error {
	report := &j.report
	record := found.record.Within(maxCarriedBytes)
	if record == nil {
		report.lose(1, "message at offset %d of topic %s, queue %d, %s", found.queueOffset, found.queue.topic, found.queue.id, oversizedLoss)
		return nil
	}
	raisedMS, err := t.add(topic, record)
	report.Messages++
	if raisedMS > 0 {
		report.Raised, report.RaisedMS = report.Raised+1, max(report.RaisedMS, raisedMS)
	}
	return err
}

// notePop lists a record of POP consumption as lost, if RocketMQ has yet to process it.
func (j *job) notePop(found logRecord) {
	if strings.HasPrefix(found.queue.topic, revivePrefix) &&
		found.queueOffset >= j.source.config.offsets.Table[found.queue.topic+"@CID_RMQ_SYS_REVIVE_GROUP"][found.queue.id] {
		j.report.lose(1, popLoss)
	}
}

const popLoss = "records of POP consumption; what POP consumers had taken and not acknowledged will not come back"

func (j *job) copyPending(t *target, m pendingMessage) error {
	topic := j.routePending(&m)
	switch {
	case strings.HasPrefix(m.fields.Topic, revivePrefix):
		j.report.lose(1, popLoss)
		return nil
	case topic == nil:
		j.report.lose(1, "delayed or undecided messages for topic %s, which is deleted or was not carried", m.fields.Topic)
		return nil
	case !m.compressToFit():
		j.report.lose(1, "delayed or undecided message for topic %s, %s", m.fields.Topic, oversizedLoss)
		return nil
	case m.dueMS > 0:
		j.report.Timers++
	case m.abandoned:
		j.report.Abandoned++
		fallthrough
	default:
		j.report.Transactions++
	}
	return t.addPending(topic, m)
}

// maxLosses bounds the report. Those after it are counted together.
const maxLosses = 1000

// Report says what an import carried, and what it did not.
type Report struct {
	Topics, Groups, Offsets int
	Messages, Timers        int64
	// Transactions are undecided, and Abandoned is those of them that RocketMQ had given up on.
	Transactions, Abandoned int64
	// Raised counts the messages that got the store time of an earlier one, which was at most RaisedMS later.
	Raised, RaisedMS int64
	// Lowered counts the consumer offsets that were beyond the end of their queue, and are now at it.
	Lowered int
	Losses  []Loss

	lossIndex map[string]int
}

// Loss counts things of one kind that were not carried. The field What may have any text from the store.
type Loss struct {
	What  string
	Count int64
}

// lose adds to the count of one kind of thing that is not carried.
func (r *Report) lose(count int64, format string, args ...any) {
	if count <= 0 {
		return
	}
	what := fmt.Sprintf(format, args...)
	if _, listed := r.lossIndex[what]; !listed && len(r.Losses) >= maxLosses {
		what = "more, which this list has no room for"
	}
	if _, listed := r.lossIndex[what]; !listed {
		r.lossIndex[what], r.Losses = len(r.Losses), append(r.Losses, Loss{What: what})
	}
	r.Losses[r.lossIndex[what]].Count += count
}

// accept reports whether a topic's or group's name has passed its check, and lists it as lost if not.
func (r *Report) accept(refusal *messages.Error) bool {
	if refusal != nil {
		r.lose(1, "entries in config, because %v", refusal)
	}
	return refusal == nil
}
