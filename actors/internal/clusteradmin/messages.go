package clusteradmin

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

const (
	defaultMessages, maxMessages = 50, 1000
	previewBytes, shownBytes     = 256, 1 << 20
	// maxFoundBytes is where a broker ends its answer to a look-up.
	maxFoundBytes = 15 << 20
	// A message's description, and its JSON, cost this many times its bytes, and so much for each property.
	letterGrowth, propertyBytes = 4, 128
	// readerGroup is the group that the cluster admin pulls as. It commits nothing.
	readerGroup = "CID_RMQ_SYS_OVERSEER"
)

// queue is one queue of a topic on a broker.
type queue struct {
	broker *broker
	topic  string
	id     int32
}

// groupOffset returns what a group has committed in a queue.
func (j *job) groupOffset(q queue, group string) int64 {
	return read[*messages.Offset](j, q.broker, &messages.GetOffset{Group: group, Topic: q.topic, QueueId: q.id, CommittedOnly: true}).GetOffset()
}

func text(raw []byte) string { return strings.ToValidUTF8(string(raw), "\uFFFD") }

func (m storedMessage) queue() queue                { return queue{m.broker, text(m.Topic()), m.QueueID()} }
func (m storedMessage) property(name string) string { return text(m.Properties().Get(name)) }
func (m storedMessage) offsetID() string {
	return string(messages.AppendOffsetID(nil, m.StoreHost(), m.LogOffset()))
}

// hold is nil for a message that is in a queue.
func (m storedMessage) hold() *messages.Hold { return m.match.GetHold() }

func (m storedMessage) is(other storedMessage) bool {
	return m.broker.name == other.broker.name && m.LogOffset() == other.LogOffset()
}

// id is what a consumer sees, and what its retries are found by.
func (m storedMessage) id() string {
	return cmp.Or(m.property(messages.PropertyUniqueID), m.property(messages.PropertyOriginID), m.offsetID())
}

func newestFirst(a, b storedMessage) int {
	return cmp.Or(cmp.Compare(b.StoreTimeMS(), a.StoreTimeMS()), cmp.Compare(b.QueueOffset(), a.QueueOffset()))
}

func oldestFirst(a, b storedMessage) int {
	return cmp.Or(cmp.Compare(a.StoreTimeMS(), b.StoreTimeMS()), cmp.Compare(a.LogOffset(), b.LogOffset()))
}

// describe decodes a message for an operator.
func (j *job) describe(m storedMessage) *messages.Letter {
	if !j.keep(letterGrowth*m.keptBytes() + propertyBytes*int64(bytes.Count(m.Properties(), []byte{2}))) {
		return new(messages.Letter) // nobody sees it, since the job is refused
	}
	described := &messages.Letter{Topic: text(m.Topic()), BrokerName: m.broker.name, QueueId: m.QueueID(), QueueOffset: m.QueueOffset(),
		OffsetId: m.offsetID(), UniqueId: m.property(messages.PropertyUniqueID), Tag: m.property(messages.PropertyTags),
		Keys: strings.Fields(m.property(messages.PropertyKeys)), BornMs: m.BornTimeMS(), BornHost: m.Fields().BornHost.String(),
		StoredMs: m.StoreTimeMS(), Retries: m.Retries(), Properties: map[string]string{},
		OriginTopic: m.property(messages.PropertyRetryTopic), Failure: m.property(messages.PropertyFailure),
		Hold: m.hold(), PastRetention: m.match.GetPastRetention()}
	for name, value := range m.Properties().All() {
		described.Properties[text(name)] = text(value)
	}
	described.Body, described.BodyBytes, described.BodyBytesAtLeast = m.body.Bytes, m.body.Size, m.body.Partial
	return described
}

// show is describe with more of the body, which is read again for that.
func (j *job) show(m storedMessage) *messages.Letter {
	if m.body.Size > int64(len(m.body.Bytes)) {
		for _, again := range j.searchOn(m.broker, &messages.SearchMessages{LogOffset: new(m.LogOffset())}, shownBytes).messages {
			m.body = again.body
		}
	}
	return j.describe(m)
}

func (j *job) previews(found []storedMessage) []*messages.Letter {
	return collect.Map(found, j.describe)
}

func pageSize(asked int32) int { return int(min(cmp.Or(max(asked, 0), defaultMessages), maxMessages)) }

// scan visits the messages of a queue between two offsets, with bodyBytes of each body.
func (j *job) scan(q queue, offset, end int64, bodyBytes int, visit func(storedMessage) bool) {
	for offset < end {
		pulled := j.fetch(q.broker, &messages.Pull{Group: readerGroup, Topic: q.topic, QueueId: q.id, Offset: offset,
			MaxMessages: int32(min(end-offset, maxMessages)), Subscription: &messages.Subscription{Topic: q.topic}}, bodyBytes)
		for _, m := range pulled.messages {
			if m.QueueOffset() >= end || !visit(m) {
				return
			}
		}
		if pulled.nextOffset <= offset {
			return
		}
		offset = pulled.nextOffset
	}
}

func (j *job) sendMessage(msg *messages.SendLetter) (*messages.Letter, error) {
	t, err := j.topic(msg.Topic)
	if err != nil {
		return nil, err
	}
	keys := strings.Join(msg.Keys, " ")
	if len(msg.Tag)+len(keys) > messages.MaxPropertiesBytes/2 || strings.ContainsAny(msg.Tag+keys, "\x01\x02") || len(msg.Body) == 0 {
		return nil, messages.Errorf(messages.Error_BAD_MESSAGE, "a message needs a body, and a tag and keys of up to %d bytes of text", messages.MaxPropertiesBytes/2)
	}
	properties := messages.Properties(nil).Append(messages.PropertyTags, msg.Tag).Append(messages.PropertyKeys, keys).
		Append(messages.PropertyUniqueID, messages.NewUniqueID()).Without()
	record := messages.AppendRecord(nil, &messages.Fields{Topic: t.name, QueueID: -1, BornTimeMS: j.ctx.Now().UnixMilli(), Body: msg.Body, Properties: properties})
	open, err := j.takers(t)
	if err != nil {
		return nil, err
	}
	b := open[j.ctx.Rand().IntN(len(open))]
	sent, refusal := ask[*messages.Sent](j, b, &messages.Send{Records: record, Batches: []uint32{1}})
	if refusal == nil && len(sent.Refusals) > 0 {
		refusal = sent.Refusals[0].Error
	}
	if refusal == nil && sent.Shortfall != messages.Sent_NONE {
		refusal = messages.Errorf(messages.Error_UNCERTAIN, "the master has stored the message, and no slave has confirmed that it has it too")
	}
	if refusal != nil {
		return nil, refusal
	}
	if stored := j.messageAt(b, sent.LogOffsets[0]); len(stored) > 0 {
		if described := j.describe(stored[0]); j.shortage == nil {
			return described, nil
		}
	}
	return &messages.Letter{Topic: t.name, BrokerName: b.name, QueueId: sent.QueueIds[0], QueueOffset: sent.QueueOffsets[0]}, nil
}
