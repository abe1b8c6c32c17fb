package keyindex

import (
	"bytes"
	"hash/crc32"
	"iter"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/frame"
)

// Term is what frames are posted under: a key in a space. The index keeps only its hash.
type Term struct {
	space Space
	key   []byte
}

// Space keeps one kind of posting apart from the others, so that no search reads the frames of another.
// A topic's generation is the space of the messages in its queues. The numbers are part of the format.
type Space int64

const (
	// Held has the timers and half messages where they were first stored, and Carried retention's copies of them.
	// Both are by key and by topic, but a retry is there only by topic.
	Held    Space = -1
	Carried Space = -2
	// Attempts has the retries, due or not, and the dead letters of all groups, by key and by their original's offset id.
	Attempts Space = -3
	// moves has the later frames of a timer or a half message, by its message id.
	moves Space = -4
	// cancellations has the timers that cancel others, by the unique id that they name.
	cancellations Space = -5
)

// Queued is the space of the messages in a topic's queues.
func Queued(generation uint32) Space { return Space(generation) }

// Key is the term for the messages with a key, or with exactly this unique id.
func (s Space) Key(key string) Term { return Term{s, []byte(key)} }

// ID is the term for the messages with a unique id, in either case.
func (s Space) ID(id string) Term { return Term{s, messages.FoldID([]byte(id))} }

// Topic is the term for all of a topic's messages in Held or Carried. Generation 0 stands for all topics that are not a group's.
func (s Space) Topic(generation uint32) Term {
	return Term{s, be.AppendUint32([]byte{' '}, generation)} // no key has a space
}

// MovesOf is the term for the frames that carry, deliver or commit a timer or a half message.
func MovesOf(messageID int64) Term { return Term{moves, be.AppendUint64(nil, uint64(messageID))} }

// CancellationsOf is the term for the timers that cancel those with a unique id.
func CancellationsOf(id []byte) Term { return Term{cancellations, id} }

func (t Term) hash(logID uint64) uint32 {
	return crc32.Update(frame.Salt(logID, int64(t.space)), frame.Castagnoli, t.key)
}

// Hash is what a log's index files have in place of a key of a topic.
func Hash(logID uint64, generation uint32, key []byte) uint32 {
	return Term{Queued(generation), key}.hash(logID)
}

// IsHeld reports whether a frame has a timer or a half message.
func IsHeld(f frame.Frame) bool { return f.Kind() == frame.KindTimer || f.Kind() == frame.KindHalf }

// CommittedHalf returns the message id of the half message that a delayed message was committed from.
func CommittedHalf(f frame.Frame) (messageID int64, found bool) {
	record := f.Record()
	delayed := f.Kind() == frame.KindTimer || f.Kind() == frame.KindDelivered
	if !delayed || record.SysFlag()&messages.FlagTransaction != messages.FlagCommitted || record.InGroupTopic() {
		return 0, false
	}
	return record.Fields().PreparedOffset, true
}

// postTerms gives post each term of a frame that has a message.
func (x *Index) postTerms(f frame.Frame, logOffset int64, post func(Term)) {
	record := f.Record()
	if f.Kind() != frame.KindMessage {
		x.postMove(f, logOffset, post)
	}
	if IsHeld(f) {
		postHeld(f, logOffset, post)
		return
	}
	postKeys(Queued(f.Generation()), record, post)
	if record.InGroupTopic() {
		postAttempt(record, post)
	}
}

func (x *Index) postMove(f frame.Frame, logOffset int64, post func(Term)) {
	if f.Handle() != logOffset {
		post(MovesOf(x.messageID(f.Handle())))
	}
	if half, found := CommittedHalf(f); found {
		post(MovesOf(half))
	}
}

func postHeld(f frame.Frame, logOffset int64, post func(Term)) {
	record, space := f.Record(), Held
	if id, _ := record.Cancels(); id != nil && f.Kind() == frame.KindTimer {
		post(CancellationsOf(id))
		return
	}
	if f.Handle() != logOffset {
		space = Carried
	}
	post(space.Topic(f.Generation()))
	if record.InGroupTopic() {
		postAttempt(record, post)
		return
	}
	post(space.Topic(0))
	postKeys(space, record, post)
}

func postAttempt(record messages.Record, post func(Term)) {
	postKeys(Attempts, record, post)
	if origin := record.Properties().Get(messages.PropertyOriginID); origin != nil {
		post(Term{Attempts, messages.FoldID(origin)})
	}
}

// postKeys posts a message's keys and its unique id. An id with small letters is posted in capitals too.
func postKeys(space Space, record messages.Record, post func(Term)) {
	id, keys := namesOf(record)
	if id != nil {
		post(Term{space, id})
	}
	if folded := messages.FoldID(id); !bytes.Equal(folded, id) {
		post(Term{space, folded})
	}
	for key := range eachKey(keys) {
		post(Term{space, key})
	}
}

// namesOf returns a message's unique id, which may be nil, and its keys.
func namesOf(record messages.Record) (id, keys []byte) {
	for name, value := range record.Properties().All() {
		switch string(name) {
		case messages.PropertyUniqueID:
			id = value
		case messages.PropertyKeys:
			keys = value
		}
	}
	return id, keys
}

func eachKey(keys []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(keys) > 0 {
			key, rest, _ := bytes.Cut(keys, []byte{' '})
			keys = rest
			if len(key) > 0 && !yield(key) {
				return
			}
		}
	}
}

// HasKey reports whether a text is one of a message's keys, or its unique id.
func HasKey(record messages.Record, wanted string) bool {
	id, keys := namesOf(record)
	for key := range eachKey(keys) {
		if string(key) == wanted {
			return true
		}
	}
	return string(id) == wanted
}
