package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const rebuildAdvice = "move consumequeue away, start RocketMQ so that it rebuilds its queues, and stop it again"

// source is a stopped RocketMQ store. Nothing opens a file of it for writing.
type source struct {
	dir    string
	config config
	log    fileSeries
	queues map[queueName]*queue
	// The last record that a queue refers to lies from lastQueued to queuedTo.
	lastQueued, queuedTo int64
	// stoppedAt is when RocketMQ last wrote its checkpoint.
	stoppedAt time.Time
}

// unsupportedKinds lists the files that show that a store keeps data where an import does not look.
var unsupportedKinds = []struct{ pattern, kind string }{
	{"dledger-*", "a DLedger commit log"},
	{"dledger_store/*", "a DLedger commit log"},
	{"consumequeue/CURRENT", "RocksDB consume queues"},
	{"consumequeue_rocksdb/CURRENT", "RocksDB consume queues"},
	{"config/*/CURRENT", "its configuration in RocksDB"},
	{"config/tieredStoreMetadata.json", "tiered storage"},
	{"compaction/compactionLog/*", "compacted topics"},
	{"batchconsumequeue/*", "batch consume queues"},
	{"consumequeue/%LMQ%*", "light message queues (LMQ)"},
	{"consumequeue/RMQ_SYS_ROCKSDB_TRANS_*", "its transactions in RocksDB"},
}

func openSource(ctx context.Context, dir string) (*source, error) {
	s := &source{dir: dir, queues: map[queueName]*queue{}}
	if _, err := os.ReadDir(dir); err != nil {
		return nil, fmt.Errorf("cannot read the RocketMQ store: %w", err)
	}
	if s.firstMatch("state") != "" || s.firstMatch("importing") != "" {
		return nil, fmt.Errorf("%s is a Troupe data folder, not a RocketMQ store", dir)
	}
	var err error
	s.stoppedAt, err = s.stopped()
	if err != nil {
		return nil, err
	}
	for _, other := range unsupportedKinds {
		if name := s.firstMatch(other.pattern); name != "" {
			return nil, s.refuse(other.kind, name)
		}
	}
	if s.firstMatch("config/topics.json*") == "" {
		return nil, fmt.Errorf("%s has no config/topics.json; name the folder that is RocketMQ's storePathRootDir", dir)
	}
	if err := s.readConfig(); err != nil {
		return nil, err
	}
	s.log, err = openSeries(s.path("commitlog"))
	if errors.Is(err, errGap) {
		return nil, s.refuseSpreadLog(err.Error())
	} else if err != nil {
		return nil, err
	}
	if err := s.openQueues(ctx); err != nil {
		return nil, err
	}
	if s.queuedTo > s.log.end {
		return nil, s.refuseSpreadLog(fmt.Sprintf("its queues refer to offset %d, and its files end at %d", s.queuedTo, s.log.end))
	}
	if first, err := recordAt(&seriesReader{fileSeries: s.log}, s.log.start); err != nil {
		return nil, err
	} else if first.bytes > 0 && s.firstMatch("consumequeue") == "" {
		return nil, fmt.Errorf("%s has messages and no consumequeue folder; start RocketMQ so that it rebuilds its queues, and stop it again", dir)
	}
	return s, nil
}

func (s *source) path(names ...string) string {
	return filepath.Join(append([]string{s.dir}, names...)...)
}

// firstMatch returns the first name in the store that matches, or "".
func (s *source) firstMatch(pattern string) string {
	if names, _ := fs.Glob(os.DirFS(s.dir), pattern); len(names) > 0 { // only a bad pattern is an error
		return names[0]
	}
	return ""
}

func (s *source) refuse(kind, evidence string) error {
	return fmt.Errorf("the store %s has %s (%s), which Troupe cannot import; drain that broker instead, as docs/migrating.md describes", s.dir, kind, evidence)
}

func (s *source) refuseSpreadLog(evidence string) error {
	return fmt.Errorf("the commit log is not whole in %s (%s); a multi-path commit log, or one that storePathCommitLog "+
		"puts elsewhere, is not imported unless all its segments are linked into that folder", s.path("commitlog"), evidence)
}

// stopped returns when the broker stopped. It requires a clean stop, after which the queues and all offsets on disk agree with the log.
func (s *source) stopped() (at time.Time, err error) {
	if s.firstMatch("abort") != "" {
		return at, fmt.Errorf("the broker of %s is running, or did not stop cleanly (it has an abort file); "+
			"stop it with `mqshutdown broker`, after starting it if it crashed", s.dir)
	}
	if info, err := os.Stat(s.path("checkpoint")); err == nil {
		at = info.ModTime()
	}
	return at, nil
}

func (s *source) openQueues(ctx context.Context) error {
	topics, err := list(s.path("consumequeue"))
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if topic.Type().IsRegular() {
			continue
		}
		ids, err := list(s.path("consumequeue", topic.Name()))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, entry := range ids {
			id, err := strconv.ParseUint(entry.Name(), 10, 31)
			if err != nil {
				continue
			}
			q, err := openQueue(s.path("consumequeue", topic.Name(), entry.Name()), s.log.start)
			if err != nil {
				return err
			}
			last, err := q.entry(q.end - 1)
			if err != nil {
				return err
			}
			if q.start < q.end && last.logOffset >= s.queuedTo {
				s.lastQueued, s.queuedTo = last.logOffset, last.logOffset+int64(last.size)
			}
			s.queues[queueName{topic.Name(), int32(id)}] = q
		}
	}
	return nil
}

// endOf is the offset that a queue's next message gets.
func (s *source) endOf(name queueName) int64 {
	if q := s.queues[name]; q != nil {
		return q.end
	}
	return 0
}

// queued reports whether a record is in its queue. Those of a deleted topic stay in
// the log, with offsets that a new topic of that name gives out again.
func (s *source) queued(found logRecord) (bool, error) {
	q := s.queues[found.queue]
	if q == nil {
		return false, nil
	}
	e, err := q.entry(found.queueOffset)
	return e.logOffset == found.logOffset && int64(e.size) == found.bytes, err
}

// The topics in which RocketMQ keeps its own state.
const (
	delayTopic     = "SCHEDULE_TOPIC_XXXX"
	timerTopic     = "rmq_sys_wheel_timer"
	halfTopic      = "RMQ_SYS_TRANS_HALF_TOPIC"
	opTopic        = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
	abandonedTopic = "TRANS_CHECK_MAX_TIME_TOPIC"
	revivePrefix   = "rmq_sys_REVIVE_LOG_"
)

func isSystemTopic(topic string) bool {
	return topic == delayTopic || topic == halfTopic || topic == opTopic || topic == abandonedTopic ||
		strings.HasPrefix(topic, "rmq_sys_") || strings.HasPrefix(topic, "RMQ_SYS_ROCKSDB_")
}

// isStagingTopic reports whether a topic's messages are on their way to another. POP's records
// end in one of RocketMQ's own topics, and get there as timers.
func isStagingTopic(topic string) bool {
	return isSystemTopic(topic) && !strings.HasPrefix(topic, revivePrefix)
}
