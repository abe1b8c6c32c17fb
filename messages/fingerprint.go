package messages

import (
	"bytes"
	"crypto/sha256"
	"slices"
)

// deliveryProperties are those that brokers and consumers set or drop as a message is stored, delivered and
// sent back. Any other is the producer's, so one that is missing here causes a repeat, and never a loss.
var deliveryProperties = []string{
	PropertyCluster, PropertyOriginID, PropertyFailure, PropertyRedriven, PropertyPopHandle, PropertyTransactional,
	"WAIT", "MSG_REGION", "TRACE_ON", "MIN_OFFSET", "MAX_OFFSET", "REAL_TOPIC", "REAL_QID",
	"CONSUME_START_TIME", "RECONSUME_TIME", "MAX_RECONSUME_TIMES", "1ST_POP_TIME", "__CRC32#",
}

// Fingerprint is the same for all the dead letters that one group has of one message, on any broker. It is 0 for a
// message with no unique id. The record must have its body.
//
// It covers all that the producer has set. The id alone would not do: Java's client
// keeps the id of a Message that is changed and sent again.
func (r Record) Fingerprint() uint64 {
	if len(r.Properties().Get(PropertyUniqueID)) == 0 {
		return 0
	}
	bodySum := sha256.Sum256(r.Body())
	identity := be.AppendUint32(bodySum[:], be.Uint32(r[atUserFlag:]))
	identity = append(identity, r.Topic()...)
	identity = append(identity, valueEnd)
	identity = append(identity, r.Properties().ofProducer()...)
	sum := sha256.Sum256(identity)
	return be.Uint64(sum[:]) | 1
}

// SameContents reports whether two records have the same first topic, flag, body checksum and producer's properties,
// as a message and its retries and dead letters do. It does not compare their ids, and they need no bodies.
func (r Record) SameContents(other Record) bool {
	return bytes.Equal(r.firstTopic(), other.firstTopic()) &&
		be.Uint32(r[atUserFlag:]) == be.Uint32(other[atUserFlag:]) &&
		r.BodyChecksum() == other.BodyChecksum() &&
		bytes.Equal(r.keptInRetries(), other.keptInRetries())
}

// firstTopic is the one that a message's retries name. A retry that a consumer forwards to another topic keeps it.
func (r Record) firstTopic() []byte {
	if topic := r.Properties().Get(PropertyRetryTopic); topic != nil {
		return topic
	}
	return r.Topic()
}

// keptInRetries gives the producer's properties, but for those that a first retry gains or loses.
func (r Record) keptInRetries() []byte {
	return r.Properties().Without(PropertyUniqueID, PropertyRetryTopic,
		PropertyDelayLevel, PropertyDelaySeconds, PropertyDelayMS, PropertyDeliverMS, PropertyDueMS).ofProducer()
}

// ofProducer leaves out the deliveryProperties. It sorts the others, since clients keep them in maps.
func (p Properties) ofProducer() []byte {
	var pairs [][]byte
	for name, value := range p.All() {
		if !slices.Contains(deliveryProperties, string(name)) {
			pairs = append(pairs, slices.Concat(name, []byte{nameEnd}, value, []byte{valueEnd}))
		}
	}
	slices.SortFunc(pairs, bytes.Compare)
	return slices.Concat(pairs...)
}
