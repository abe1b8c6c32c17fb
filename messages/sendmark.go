package messages

import (
	"bytes"
	"hash/fnv"
	"time"
)

// SendMark asks a broker to store a message once, however often it is sent. Two sends to a topic are
// of one message if they have the same mark, unique id and body. The mark of other messages is 0.
//
// It lies in the record's log offset, which is otherwise unused until the record is served. So it
// reaches the commit log through brokers of any release, and never reaches a consumer.
type SendMark uint64

// marked is a bit that no log offset has, so a served record that is sent again has no mark.
const marked = 1 << 63

// UniqueIDMark is the mark of the senders whose unique ids are taken to differ from all others.
const UniqueIDMark SendMark = marked

// MarkOf returns the mark of a sender whose unique ids differ only from its own. The number tells it from other senders.
func MarkOf(sender uint64) SendMark { return SendMark(sender) | marked }

// SendMark is the mark of a record that is sent or stored.
func (r Record) SendMark() SendMark {
	mark := SendMark(be.Uint64(r[atLogOffset:]))
	if mark&marked == 0 {
		return 0
	}
	return mark
}

// DedupMark is the record's SendMark or, if it has none, the one that it is stored with under DedupWindowAttribute.
//
// That stands for the sender's IP address and the properties, in any order, since an id does not tell such senders apart:
// Go's client makes the same ids in two containers. Tracing agents change their properties with each attempt, so those do not count.
func (r Record) DedupMark() SendMark {
	if mark := r.SendMark(); mark != 0 {
		return mark
	}
	sender := r.Fields().BornHost.Addr().As16()
	sum := digest(nil, sender[:])
	for name, value := range r.Properties().All() {
		if string(name) != "traceparent" && !bytes.HasPrefix(name, []byte("sw8")) {
			sum += digest(name, value)
		}
	}
	return MarkOf(sum)
}

// digest is the same in every process, since marks are stored.
func digest(name, value []byte) uint64 {
	hash := fnv.New64a()
	hash.Write(name)
	hash.Write([]byte{0})
	hash.Write(value)
	sum := hash.Sum64()
	return (sum ^ sum>>32) * (sum | 1) // or two properties could trade a character and keep their sum
}

// SetSendMark changes the record in place.
func (r Record) SetSendMark(mark SendMark) { be.PutUint64(r[atLogOffset:], uint64(mark)) }

// DedupWindowAttribute is the topic attribute under which messages with no SendMark are
// deduplicated too, by their DedupMark. Its value is a Go duration, such as 2m.
const DedupWindowAttribute = "dedup.window"

// MaxDedupWindow is how long a broker remembers a message.
const MaxDedupWindow = 10 * time.Minute

// MasterWait is how long a send that may be stored waits for its broker group to have a master. It then goes to another group.
const MasterWait = 3 * time.Second

// DedupWindow is the topic's DedupWindowAttribute, or 0 if it has none that is valid.
func (t *Topic) DedupWindow() time.Duration {
	text, set := t.GetAttributes()[DedupWindowAttribute]
	if !set {
		return 0
	}
	window, _ := ParseDedupWindow(text)
	return window
}

// ParseDedupWindow reads a value of DedupWindowAttribute.
func ParseDedupWindow(text string) (window time.Duration, valid bool) {
	window, _ = time.ParseDuration(text)
	if window < time.Second || window > MaxDedupWindow {
		return 0, false
	}
	return window, true
}
