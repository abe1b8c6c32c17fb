package ledger

import (
	"cmp"
	"iter"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// topics is the section for the topics, and for where each of their queues ends.
type topics struct {
	byName         map[string]*Topic
	byGeneration   map[uint32]*Topic
	lastGeneration uint32
	queueCount     int
	version        *messages.DataVersion
}

// Topic is a topic in a ledger. Config is replaced, never changed.
type Topic struct {
	Config *messages.Topic
	queues []queue
}

type queue struct {
	end       int64
	lastEntry uint64 // the index of the last Entry that added to the queue
}

// End is the offset after a queue's last message.
func (t *Topic) End(queueID int32) int64 { return t.queues[queueID].end }

// Ends yields each of the topic's queues, in order, with its End.
func (t *Topic) Ends() iter.Seq2[messages.QueueID, int64] {
	return func(yield func(messages.QueueID, int64) bool) {
		for i, queue := range t.queues {
			if !yield(messages.QueueID{Generation: t.Config.Generation, Queue: int32(i)}, queue.end) {
				return
			}
		}
	}
}

func (t *Topic) owns(id messages.QueueID) bool { return id.Generation == t.Config.Generation }

func (t *topics) apply(change *messages.Change, l *Ledger) {
	for _, generation := range change.DeletedTopics {
		t.delete(generation, l)
	}
	for _, config := range change.Topics {
		t.put(config, l)
	}
	for _, end := range change.QueueEnds {
		t.raiseEnd(messages.QueueOf(end), end.Offset)
	}
	t.lastGeneration = max(t.lastGeneration, change.LastGeneration)
	t.version = cmp.Or(change.TopicsVersion, t.version)
}

func (t *topics) snapshot(s *snapshot) {
	s.head().LastGeneration, s.head().TopicsVersion = t.lastGeneration, t.version
	for _, topic := range collect.ValuesByKey(t.byGeneration) {
		part := s.shared(1 + len(topic.queues) + len(topic.Config.Attributes))
		part.Topics = append(part.Topics, topic.Config)
		for id, end := range topic.Ends() {
			if end > 0 {
				part.QueueEnds = append(part.QueueEnds, id.At(end))
			}
		}
	}
}

func (t *topics) put(config *messages.Topic, l *Ledger) {
	topic := t.byGeneration[config.Generation]
	if topic == nil {
		if earlier := t.byName[config.Name]; earlier != nil { // its deletion was in a damaged record
			t.delete(earlier.Config.Generation, l)
		}
		topic = new(Topic)
		put(&t.byName, config.Name, topic)
		put(&t.byGeneration, config.Generation, topic)
		t.lastGeneration = max(t.lastGeneration, config.Generation)
	}
	topic.Config = config
	l.usedOffsets.topicStored(config)
	added := max(0, int(config.StoredQueues)-len(topic.queues))
	topic.queues = append(topic.queues, make([]queue, added)...)
	t.queueCount += added
}

func (t *topics) delete(generation uint32, l *Ledger) {
	topic := t.byGeneration[generation]
	if topic == nil {
		return
	}
	delete(t.byName, topic.Config.Name)
	delete(t.byGeneration, generation)
	t.queueCount -= len(topic.queues)
	for _, section := range l.sections {
		if dependent, ok := section.(topicSection); ok {
			dependent.topicDeleted(topic)
		}
	}
}

// queue returns nil if there is no such queue.
func (t *topics) queue(id messages.QueueID) *queue {
	topic := t.byGeneration[id.Generation]
	if topic == nil || id.Queue < 0 || int(id.Queue) >= len(topic.queues) {
		return nil
	}
	return &topic.queues[id.Queue]
}

// raiseEnd reports whether the queue exists, and ended earlier.
func (t *topics) raiseEnd(id messages.QueueID, end int64) bool {
	queue := t.queue(id)
	if queue == nil || queue.end >= end {
		return false
	}
	queue.end = end
	return true
}

// inferTopic makes room for a message whose topic's record is damaged, or was
// deleted by retention. In the second case a snapshot follows and corrects it.
func (l *Ledger) inferTopic(id messages.QueueID, name []byte) *messages.Topic {
	config := &messages.Topic{Name: string(name), Generation: id.Generation, Perm: messages.PermRead | messages.PermWrite}
	if topic := l.Generation(id.Generation); topic != nil {
		config = proto.CloneOf(topic.Config)
	}
	config.ReadQueues, config.WriteQueues, config.StoredQueues = id.Queue+1, id.Queue+1, id.Queue+1
	l.topics.put(config, l)
	return config
}

func (l *Ledger) hasQueue(id messages.QueueID) bool { return l.topics.queue(id) != nil }

// QueueEnd is the offset after a queue's last message, or 0 if there is no such queue.
func (l *Ledger) QueueEnd(id messages.QueueID) int64 {
	if queue := l.topics.queue(id); queue != nil {
		return queue.end
	}
	return 0
}

// Topic returns nil if there is no such topic.
func (l *Ledger) Topic(name string) *Topic { return l.topics.byName[name] }

// TopicOf is Topic for a name in a record.
func (l *Ledger) TopicOf(record messages.Record) *Topic {
	return l.topics.byName[string(record.Topic())]
}

// Generation returns nil if the topic is deleted.
func (l *Ledger) Generation(generation uint32) *Topic { return l.topics.byGeneration[generation] }

// Topics yields every topic, in no order.
func (l *Ledger) Topics() iter.Seq[*Topic] { return maps.Values(l.topics.byName) }

// NextGeneration is the generation for a new topic.
func (l *Ledger) NextGeneration() uint32 { return l.topics.lastGeneration + 1 }

// TopicDeleted reports whether a generation was given out, and its topic is gone.
func (l *Ledger) TopicDeleted(generation uint32) bool {
	return generation <= l.topics.lastGeneration && l.Generation(generation) == nil
}

// TopicsDeletedIn gives TopicDeleted for the ledger of a checkpoint, without the cost of restoring it.
func TopicsDeletedIn(checkpoint *messages.Checkpoint) func(generation uint32) bool {
	live, last := map[uint32]bool{}, uint32(0)
	for _, part := range checkpoint.State {
		last = max(last, part.LastGeneration)
		for _, topic := range part.Topics {
			live[topic.Generation] = true
		}
	}
	return func(generation uint32) bool { return generation <= last && !live[generation] }
}

func (l *Ledger) Size() (topics, groups, queues int) {
	return len(l.topics.byName), len(l.groups.byName), l.topics.queueCount
}

// Versions gives the data versions of the topics and of the groups. Both are nil in an empty log.
func (l *Ledger) Versions() (topics, groups *messages.DataVersion) {
	return l.topics.version, l.groups.version
}
