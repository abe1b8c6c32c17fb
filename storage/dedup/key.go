package dedup

import (
	"hash/maphash"

	"github.com/troupemq/troupe/messages"
)

// Key names a message by its mark, unique id and body. The body counts, by its length and the checksum in its
// record, in case a sender gives one id to different messages. A key is made of hashes with
// secret seeds, so that no sender can choose a collision. That of a message with no id is zero.
type Key [2]uint64

// InTopic returns the key that the message has in the topic with a generation. Only such a key is looked up.
func (k Key) InTopic(generation uint32) Key { return Key{k[0], k[1] + uint64(generation)} }

func (w *Window) keyOf(record messages.Record) Key {
	for name, id := range record.Properties().All() {
		if string(name) == messages.PropertyUniqueID {
			mark := record.DedupMark()
			body := uint64(record.BodyChecksum())<<32 | uint64(len(record.Body()))
			rest := maphash.Comparable(w.seeds[0], [2]uint64{uint64(mark), body})
			return Key{maphash.Bytes(w.seeds[1], id) ^ rest, maphash.Bytes(w.seeds[2], id)}
		}
	}
	return Key{}
}

// AppendKeys appends the keys of the first records, up to a count. Find is fastest for keys that were made together.
func (w *Window) AppendKeys(keys []Key, records []byte, count int) []Key {
	from := len(keys)
	for range count {
		record, rest, err := messages.CutRecord(records)
		if err != nil {
			break
		}
		keys, records = append(keys, w.keyOf(record)), rest
	}
	w.fetch(keys[from:])
	return keys
}

// KeysAtOnce is how many keys are best made together.
const KeysAtOnce = 32

// fetch brings the buckets of some keys into the processor's cache. Together, that takes a fraction of the wait for each.
func (w *Window) fetch(keys []Key) {
	var fetched uint32
	for _, key := range keys {
		fetched ^= w.bucketOf(key).filter
	}
	w.fetched = fetched
}
