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
	var pairs [][]byte
	for name, value := range r.Properties().All() {
		if !slices.Contains(deliveryProperties, string(name)) {
			pairs = append(pairs, slices.Concat(name, []byte{nameEnd}, value, []byte{valueEnd}))
		}
	}
	slices.SortFunc(pairs, bytes.Compare) // clients keep properties in maps

	bodySum := sha256.Sum256(r.Body())
	identity := be.AppendUint32(bodySum[:], be.Uint32(r[atUserFlag:]))
	identity = append(identity, r.Topic()...)
	identity = append(identity, valueEnd)
	identity = append(identity, slices.Concat(pairs...)...)
	sum := sha256.Sum256(identity)
	return be.Uint64(sum[:]) | 1
}
