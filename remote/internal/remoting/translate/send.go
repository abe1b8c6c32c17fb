package translate

import (
	"iter"
	"net/netip"
	"strconv"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// Send is a send frame that has been read. Its body is still in the Request.
type Send struct {
	Topic      string
	queueID    int32
	sysFlag    int32
	userFlag   int32
	retries    int32
	bornTimeMS int64
	properties messages.Properties // points into the frame
	group      []byte              // likewise
	batch      bool
	terms      sendTerms
	// Measure sets these: how many records the frame makes, and at most how many bytes.
	records, bytes int
}

// sendTerms are what all the frames in one Send must share.
type sendTerms struct {
	templateTopic  string
	templateQueues int32
	maxRetries     int32
	hasMaxRetries  bool
	oneWay         bool
}

// A send's fields, in the order that gives them their short names a to m.
const (
	sendGroupField = iota
	sendTopic
	sendTemplateTopic
	sendTemplateQueues
	sendQueueID
	sendSysFlag
	sendBornTime
	sendUserFlag
	sendProperties
	sendRetries
	sendUnitMode
	sendMaxRetries
	sendBatch
	sendFields
)

var sendFieldNames = [sendFields]string{
	"producerGroup", "topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag", "bornTimestamp",
	"flag", "properties", "reconsumeTimes", "unitMode", "maxReconsumeTimes", "batch",
}

// readLongSend reads SendMessageRequestHeader.
func readLongSend(r *Request) Send {
	var values [sendFields][]byte
	for _, f := range r.Fields {
		for i, name := range &sendFieldNames {
			if string(f.Name) == name {
				values[i] = f.Value
				break
			}
		}
	}
	return readSend(r, &values)
}

// readShortSend reads SendMessageRequestHeaderV2.
func readShortSend(r *Request) Send {
	var values [sendFields][]byte
	for _, f := range r.Fields {
		if len(f.Name) == 1 && f.Name[0]-'a' < sendFields {
			values[f.Name[0]-'a'] = f.Value
		}
	}
	return readSend(r, &values)
}

func readSend(r *Request, values *[sendFields][]byte) Send {
	has := func(i int) bool { return len(values[i]) > 0 }
	text := func(i int) string { return r.asText(sendFieldNames[i], values[i]) }
	required := func(i int) int32 { return r.asInt32(sendFieldNames[i], values[i]) }
	optional := func(i int) int32 {
		if !has(i) {
			return 0
		}
		return required(i)
	}
	s := Send{
		Topic:      r.required(sendFieldNames[sendTopic], text(sendTopic)),
		queueID:    required(sendQueueID),
		sysFlag:    required(sendSysFlag),
		bornTimeMS: r.asInt64(sendFieldNames[sendBornTime], values[sendBornTime]),
		userFlag:   required(sendUserFlag),
		retries:    optional(sendRetries),
		properties: values[sendProperties],
		group:      values[sendGroupField],
		batch:      r.Code == codeSendBatch || has(sendBatch) && r.asBool(sendFieldNames[sendBatch], values[sendBatch]),
		terms: sendTerms{
			templateTopic:  text(sendTemplateTopic),
			templateQueues: optional(sendTemplateQueues),
			oneWay:         r.OneWay,
		},
	}
	if has(sendMaxRetries) && r.Version >= versionOwnRetryLimit {
		s.terms.maxRetries, s.terms.hasMaxRetries = required(sendMaxRetries), true
	}
	if len(s.Topic) > messages.MaxTopicBytes && r.Err == nil {
		r.Err = messages.CheckTopicName(s.Topic)
	}
	return s
}

// transactionID is the unique id of a half message, and empty for any other.
func (s *Send) transactionID() string {
	if s.sysFlag&messages.FlagTransaction != messages.FlagPrepared {
		return ""
	}
	return string(s.properties.Get(messages.PropertyUniqueID))
}

// Producer describes the sender of a request or a half message, which the broker must be able to find again
// for the reply or the check-back. clientID is empty for a half message. For any other message, group is too.
func (s *Send) Producer(r *Request) (group, clientID string) {
	clientID, _ = messages.SplitReplyAddress(string(s.properties.Get(messages.PropertyReplyTo)))
	if clientID == "" && s.transactionID() == "" {
		return "", ""
	}
	return r.asText(sendFieldNames[sendGroupField], s.group), clientID
}

// recordOverheadBytes is the most that a record has beside body, topic and properties.
const recordOverheadBytes = 91 + 12

// Measure checks a send against the limits of the record layout. What is wrong with it is in r.Err.
func (s *Send) Measure(r *Request) {
	add := func(bodyBytes, propertiesBytes int) {
		s.records++
		s.bytes += recordOverheadBytes + len(s.Topic) + bodyBytes + propertiesBytes
		switch {
		case propertiesBytes > messages.MaxPropertiesBytes:
			r.fail(messages.Error_BAD_MESSAGE, "the properties have %d bytes; the limit is %d", propertiesBytes, messages.MaxPropertiesBytes)
		case s.records > messages.MaxBatchMessages:
			r.fail(messages.Error_BAD_MESSAGE, "the batch has more than %d messages", messages.MaxBatchMessages)
		case s.bytes > messages.MaxSendBytes:
			r.fail(messages.Error_BAD_MESSAGE, "the send has more than %d bytes", messages.MaxSendBytes)
		}
	}
	if !s.batch {
		add(len(r.Body), len(s.properties))
		return
	}
	if s.delayed() {
		r.fail(messages.Error_BAD_MESSAGE, "a batch cannot be delayed")
	}
	if s.sysFlag&messages.FlagTransaction != 0 || string(s.properties.Get(messages.PropertyTransactional)) == "true" {
		r.fail(messages.Error_BAD_MESSAGE, "a batch cannot be part of a transaction")
	}
	for rest := r.Body; r.Err == nil && (len(rest) > 0 || s.records == 0); {
		member, after, ok := wire.CutMember(rest)
		if !ok {
			r.fail(messages.Error_BAD_MESSAGE, "message %d of the batch is cut short", s.records+1)
		}
		add(len(member.Body), len(member.Properties))
		rest = after
	}
}

// delayed reports whether the header's properties ask for a delay.
func (s *Send) delayed() bool {
	level, _ := wire.ParseInt(s.properties.Get(messages.PropertyDelayLevel))
	return level > 0 || s.properties.Get(messages.PropertyDelaySeconds) != nil ||
		s.properties.Get(messages.PropertyDelayMS) != nil || s.properties.Get(messages.PropertyDeliverMS) != nil
}

// members yields the messages of a send that has been measured. As in RocketMQ 5, those
// of a batch get none of the header's properties: Java's autoBatch lists all their keys there.
func (s *Send) members(r *Request) iter.Seq[wire.Member] {
	return func(yield func(wire.Member) bool) {
		if !s.batch {
			yield(wire.Member{UserFlag: s.userFlag, Body: r.Body, Properties: s.properties})
			return
		}
		for rest := r.Body; len(rest) > 0; {
			var member wire.Member
			member, rest, _ = wire.CutMember(rest)
			if !yield(member) {
				return
			}
		}
	}
}

// CheckBodies fails a send that has a compressed body that is damaged.
func (s *Send) CheckBodies(r *Request) {
	if s.sysFlag&messages.FlagCompressed == 0 {
		return
	}
	leftBytes := int64(maxCheckedBytes)
	for member := range s.members(r) {
		checked, err := checkBody(s.sysFlag, member.Body, leftBytes)
		if err != nil {
			r.fail(messages.Error_BAD_MESSAGE, "the body is flagged as compressed, and cannot be decompressed: %v", err)
			return
		}
		leftBytes -= checked
	}
}

// appendRecords encodes a send that has been measured.
func (s *Send) appendRecords(dst []byte, r *Request) []byte {
	f := messages.Fields{Topic: s.Topic, QueueID: s.queueID, BornTimeMS: s.bornTimeMS, BornHost: r.Peer, Retries: s.retries}
	for member := range s.members(r) {
		f.UserFlag, f.Body, f.Properties = member.UserFlag, member.Body, member.Properties
		f.SysFlag = messages.LabelCompression(s.sysFlag, member.Body)
		dst = messages.AppendRecord(dst, &f)
	}
	return dst
}

// Sends gathers send frames into one messages.Send, each of them as one batch.
type Sends struct {
	terms   sendTerms
	records buffer.Buffer
	frames  []sendFrame
	count   int // of records
	// The broker's address that was parsed last stays from one use to the next.
	hostText string
	host     netip.AddrPort
}

type sendFrame struct {
	Origin
	records int
	// transactionID is set for a half message.
	transactionID string
}

var sendsPool = sync.Pool{New: func() any { return new(Sends) }}

// NewSends begins a gathering with room for the first frame, which is yet to be added, and for moreBytes.
func NewSends(first *Send, moreBytes int) *Sends {
	g := sendsPool.Get().(*Sends)
	g.terms, g.records = first.terms, buffer.Get(min(first.bytes+moreBytes, messages.MaxSendBytes))
	return g
}

// Release ends a gathering whose Send has got its answer, and with it the loan of the records.
func (g *Sends) Release(answer proto.Message) {
	g.records.ReleaseAfter(answer)
	g.frames, g.count = g.frames[:0], 0
	sendsPool.Put(g)
}

// Bytes is the size of the records so far. It is 0 for nil.
func (g *Sends) Bytes() int {
	if g == nil {
		return 0
	}
	return len(g.records.Bytes)
}

// Takes reports whether a frame may join the others.
func (g *Sends) Takes(s *Send) bool {
	return g.terms == s.terms && g.Bytes()+s.bytes <= messages.MaxSendBytes
}

// Add encodes the records of the frame in r.
func (g *Sends) Add(s *Send, r *Request) {
	g.records.Grow(s.bytes)
	g.records.Bytes = s.appendRecords(g.records.Bytes, r)
	g.frames = append(g.frames, sendFrame{r.Origin, s.records, s.transactionID()})
	g.count += s.records
}

// Message makes the Send, which borrows the records until Release.
func (g *Sends) Message() *messages.Send {
	if size := len(g.records.Bytes); size < cap(g.records.Bytes)/4 {
		g.records.Resize(size)
	}
	send := &messages.Send{
		Records:        g.records.Bytes,
		Batches:        make([]uint32, len(g.frames)),
		TemplateTopic:  g.terms.templateTopic,
		TemplateQueues: g.terms.templateQueues,
		OneWay:         g.terms.oneWay,
	}
	for i := range g.frames {
		send.Batches[i] = uint32(g.frames[i].records)
	}
	if g.terms.hasMaxRetries {
		send.MaxRetries = new(g.terms.maxRetries)
	}
	return send
}

// A reply to a send has about sendReplyBytes, and an id with its comma at most offsetIDBytes.
const sendReplyBytes, offsetIDBytes = 256, 57

// storedCodes are the replies to a send that is stored. Clients read the same fields from all of them.
var storedCodes = map[messages.Sent_Shortfall]int32{
	messages.Sent_NONE:          replySuccess,
	messages.Sent_NO_SLAVE:      11,
	messages.Sent_SLAVE_TIMEOUT: 12,
}

// Replies translates the answer to the Send. It passes each frame that failed to refuse,
// and returns the replies to the others, end to end.
func (g *Sends) Replies(answer proto.Message, refuse func(Origin, *messages.Error)) (out buffer.Buffer) {
	sent, ok := answer.(*messages.Sent)
	if !ok || len(sent.QueueIds) != g.count || len(sent.QueueOffsets) != g.count || len(sent.LogOffsets) != g.count {
		failure, ok := answer.(*messages.Error)
		if !ok {
			failure = messages.Errorf(messages.Error_UNCERTAIN, "the broker's answer does not fit the send")
		}
		for _, f := range g.frames {
			refuse(f.Origin, failure)
		}
		return out
	}
	out = buffer.Get(len(g.frames)*sendReplyBytes + g.count*offsetIDBytes)
	ids := buffer.Get(g.count * offsetIDBytes)
	defer ids.Release()
	if sent.StoreHost != g.hostText {
		g.hostText = sent.StoreHost
		g.host, _ = netip.ParseAddrPort(g.hostText) // zero for a host name, which an offset id cannot hold
	}
	refusals, scheduled, next := sent.Refusals, sent.Scheduled, 0
	code := storedCodes[sent.Shortfall]
	for i := range g.frames {
		f, first := &g.frames[i], next
		next += f.records
		if len(refusals) > 0 && int(refusals[0].Batch) == i {
			refuse(f.Origin, refusals[0].Error)
			refusals = refusals[1:]
			continue
		}
		if f.OneWay {
			continue
		}
		ids.Bytes = ids.Bytes[:0]
		for _, logOffset := range sent.LogOffsets[first:next] {
			ids.Bytes = append(messages.AppendOffsetID(ids.Bytes, g.host, logOffset), ',')
		}
		var b wire.Builder
		b.Begin(out.Bytes, f.encoding, code, f.opaque, wire.FlagReply, "")
		b.Plain("msgId", ids.Bytes[:len(ids.Bytes)-1])
		b.Int("queueId", int64(sent.QueueIds[first]))
		b.Int("queueOffset", sent.QueueOffsets[first])
		if f.transactionID != "" {
			b.Text("transactionId", f.transactionID)
		}
		if len(scheduled) > 0 && int(scheduled[0].Batch) == i {
			b.Text("recallHandle", scheduled[0].RecallHandle)
			scheduled = scheduled[1:]
		}
		b.Text("MSG_REGION", sent.Region)
		b.Text("TRACE_ON", strconv.FormatBool(sent.TraceOn))
		out.Bytes = b.End(0)
	}
	return out
}

func recall(r *Request) *messages.Recall {
	return &messages.Recall{Topic: r.text("topic"), Handle: r.text("recallHandle")}
}

func recalledReply(_ *Call, recalled *messages.Recalled) Reply {
	return withFields(text("msgId", recalled.UniqueId))
}
