package messages

import (
	"bytes"
	"iter"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// The names of properties that brokers and clients act on.
const (
	PropertyTags     = "TAGS"
	PropertyKeys     = "KEYS"
	PropertyUniqueID = "UNIQ_KEY"
	PropertyCluster  = "CLUSTER"

	// A delay: as a level, or from now, or as a time in milliseconds since 1970.
	PropertyDelayLevel   = "DELAY"
	PropertyDelaySeconds = "TIMER_DELAY_SEC"
	PropertyDelayMS      = "TIMER_DELAY_MS"
	PropertyDeliverMS    = "TIMER_DELIVER_MS"
	// The broker adds the due time to a timed message, which is then not timed again.
	PropertyDueMS = "TIMER_OUT_MS"
	// PropertyCancels makes a timer the order to drop the one with this unique id and the same due time.
	PropertyCancels = "TIMER_DEL_UNIQKEY"

	// A message that has come back has the topic and offset id of its first delivery.
	PropertyRetryTopic = "RETRY_TOPIC"
	PropertyOriginID   = "ORIGIN_MESSAGE_ID"
	// Troupe adds why the consumer failed, if it said, and to a redriven message the
	// log offset of its dead letter.
	PropertyFailure  = "FAILURE"
	PropertyRedriven = "REDRIVEN"

	PropertyTransactional   = "TRAN_MSG"
	PropertyProducerGroup   = "PGROUP"
	PropertyImmunitySeconds = "CHECK_IMMUNITY_TIME_IN_SECONDS"
	PropertyChecks          = "TRANSACTION_CHECK_TIMES"
	// PropertyTransactionOwner is the account id of a half message's sender. With access
	// control on, the broker sets it, whatever the sender has put there.
	PropertyTransactionOwner = "TRANSACTION_OWNER"

	PropertyCorrelationID = "CORRELATION_ID"
	PropertyReplyTo       = "REPLY_TO_CLIENT"

	// PropertyMessageGroup names the messages that stay in order. The SDK calls it PropertyShardingKey.
	PropertyMessageGroup = "__SHARDINGKEY"
	PropertyShardingKey  = "SHARDING_KEY"
	// PropertyPriority is a number from 0 up, which picks the message's queue.
	PropertyPriority  = "_SYS_MSG_PRIORITY_"
	PropertyLiteTopic = "__LITE_TOPIC"
	// What RocketMQ 5's gRPC clients say of a message's origin.
	PropertyBornHost     = "__BORNHOST"
	PropertyBornTime     = "BORN_TIMESTAMP"
	PropertyTraceContext = "TRACE_CONTEXT"
	// PropertyPopHandle is where Java's client keeps the receipt of a popped message.
	PropertyPopHandle = "POP_CK"
)

const (
	nameEnd  = 0x01
	valueEnd = 0x02
)

// Properties are a message's name-value pairs as RocketMQ writes them: name,
// 0x01, value, 0x02, repeated, where the last 0x02 may be missing.
type Properties []byte

// All yields the pairs in order. Like RocketMQ's Java client it passes over a
// pair whose name or value is empty.
func (p Properties) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := []byte(p); len(rest) > 0; {
			pair := rest
			if end := bytes.IndexByte(rest, valueEnd); end >= 0 {
				pair, rest = rest[:end], rest[end+1:]
			} else {
				rest = nil
			}
			split := 0 // names are short, so a call to IndexByte would cost more
			for split < len(pair) && pair[split] != nameEnd {
				split++
			}
			if split > 0 && split < len(pair)-1 && !yield(pair[:split], pair[split+1:]) {
				return
			}
		}
	}
}

// Get returns a property's value, or nil. Of two with one name the last counts,
// as it does in the maps that clients read them into.
func (p Properties) Get(name string) []byte {
	var found []byte
	for have, value := range p.All() {
		if string(have) == name {
			found = value
		}
	}
	return found
}

// Append adds a pair, in the manner of the built-in append. Neither string may
// hold the bytes 0x01 and 0x02.
func (p Properties) Append(name, value string) Properties {
	if len(p) > 0 && p[len(p)-1] != valueEnd {
		p = append(p, valueEnd)
	}
	p = append(p, name...)
	p = append(append(p, nameEnd), value...)
	return append(p, valueEnd)
}

// Without returns a copy that lacks the properties named.
func (p Properties) Without(names ...string) Properties {
	kept := make(Properties, 0, len(p)+1)
	for name, value := range p.All() {
		if !slices.ContainsFunc(names, func(unwanted string) bool { return string(name) == unwanted }) {
			kept = append(append(kept, name...), nameEnd)
			kept = append(append(kept, value...), valueEnd)
		}
	}
	return kept
}

// TagHash is Java's String.hashCode of a UTF-8 tag, and 0 for none.
func TagHash(tag []byte) int32 {
	var hash int32
	for len(tag) > 0 {
		c, size := utf8.DecodeRune(tag)
		tag = tag[size:]
		if c > 0xFFFF {
			high, low := utf16.EncodeRune(c)
			hash, c = 31*hash+high, low
		}
		hash = 31*hash + c
	}
	return hash
}
