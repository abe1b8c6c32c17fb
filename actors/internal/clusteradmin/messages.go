package clusteradmin

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

const (
	defaultMessages, maxMessages = 50, 1000
	previewBytes, shownBytes     = 256, 1 << 20
	maxSearchedTopics            = 1000
	// A listing by time reads no more of a topic than this many queues of each broker.
	maxBrowsedQueues = 1024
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
		OriginTopic: m.property(messages.PropertyRetryTopic), Failure: m.property(messages.PropertyFailure), Redriven: m.wasRedriven}
	for name, value := range m.Properties().All() {
		described.Properties[text(name)] = text(value)
	}
	described.Body, described.BodyBytes, described.BodyBytesAtLeast = m.body.Bytes, m.body.Size, m.body.Partial
	return described
}

// show is describe with more of the body, which is read again for that.
func (j *job) show(m storedMessage) *messages.Letter {
	if m.body.Size > int64(len(m.body.Bytes)) {
		for _, again := range j.fetch(m.broker, &messages.GetMessage{LogOffset: m.LogOffset()}, shownBytes).messages {
			m.body = again.body
		}
	}
	return j.describe(m)
}

func (j *job) previews(found []storedMessage) []*messages.Letter {
	return collect.Map(found, j.describe)
}

func pageSize(asked int32) int { return int(min(cmp.Or(max(asked, 0), defaultMessages), maxMessages)) }

func (j *job) findMessages(msg *messages.FindLetters) (*messages.Letters, error) {
	limit := pageSize(msg.MaxLetters)
	var found []storedMessage
	var err error
	switch {
	case msg.Id != "":
		found, err = j.findAnywhere(msg.Topic, msg.Id)
	case msg.Key != "":
		found, err = j.search(msg.Topic, &messages.FindMessages{Key: msg.Key, FromMs: msg.FromMs, ToMs: msg.ToMs, MaxMessages: int32(limit + 1)})
	case msg.Topic == "":
		err = messages.Errorf(messages.Error_BAD_REQUEST, "name a topic, a key or an id")
	default:
		found, err = j.browse(msg, limit+1)
		return &messages.Letters{Letters: j.previews(found[:min(len(found), limit)]), More: len(found) > limit, Missing: j.missing()}, err
	}
	slices.SortFunc(found, func(a, b storedMessage) int { return oldestFirst(b, a) })
	return &messages.Letters{Letters: j.previews(found[:min(len(found), limit)]), More: len(found) > limit || j.truncated, Missing: j.missing()}, err
}

// findAnywhere is findByID, and then looks among the dead letters, which outlive the messages that they came from.
func (j *job) findAnywhere(name, id string) ([]storedMessage, error) {
	found, err := j.findByID(name, id)
	if len(found) > 0 || err != nil {
		return found, err
	}
	dead := slices.DeleteFunc(j.topics(nil), func(t *topic) bool { return !strings.HasPrefix(t.name, messages.DeadLetterTopic("")) })
	return slices.DeleteFunc(j.searchIn(dead[:min(len(dead), maxSearchedTopics)], &messages.FindMessages{Key: id, Unique: true}), func(m storedMessage) bool {
		return name != "" && m.property(messages.PropertyRetryTopic) != name
	}), nil
}

// search looks a key up in one topic or, with no name, in all of the users' topics.
func (j *job) search(name string, query *messages.FindMessages) ([]storedMessage, error) {
	if name != "" {
		t, err := j.topic(name)
		if err != nil {
			return nil, err
		}
		return j.lookUp(t.brokers, name, query), nil
	}
	topics := j.usersTopics()
	if len(topics) > maxSearchedTopics {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "there are over %d topics; name the one to search", maxSearchedTopics)
	}
	return j.searchIn(topics, query), nil
}

func (j *job) searchIn(topics []*topic, query *messages.FindMessages) []storedMessage {
	return slices.Concat(each(j, topics, func(t *topic) []storedMessage { return j.lookUp(t.brokers, t.name, query) })...)
}

// lookUp puts a query about one topic to several brokers.
func (j *job) lookUp(brokers []*broker, topic string, query *messages.FindMessages) []storedMessage {
	request := proto.CloneOf(query)
	request.Topic = topic
	return slices.Concat(each(j, brokers, func(b *broker) []storedMessage {
		found := j.fetch(b, request, previewBytes)
		j.truncated = j.truncated || found.full
		return slices.DeleteFunc(found.messages, func(m storedMessage) bool { return !j.keep(m.keptBytes()) })
	})...)
}

// browse lists a topic's newest messages in a span of time. It keeps only
// the newest as it goes, so its memory does not grow with the queues.
func (j *job) browse(msg *messages.FindLetters, limit int) (found []storedMessage, err error) {
	t, err := j.topic(msg.Topic)
	if err != nil {
		return nil, err
	}
	from := msg.FromMs
	for _, b := range t.brokers {
		if t.configs[b].ReadQueues > maxBrowsedQueues {
			return nil, messages.Errorf(messages.Error_BAD_REQUEST, "topic %s has over %d queues on a broker; search it by key or id", t.name, maxBrowsedQueues)
		}
		for id := range t.configs[b].ReadQueues {
			at := func(timeMS int64) int64 {
				return read[*messages.Offset](j, b, &messages.SearchOffset{Topic: t.name, QueueId: id, TimeMs: timeMS}).GetOffset()
			}
			end := at(min(cmp.Or(msg.ToMs, 1<<62), 1<<62) + 1)
			state := read[*messages.QueueState](j, b, &messages.GetQueue{Topic: t.name, QueueId: id})
			j.scan(queue{b, t.name, id}, max(at(from), state.Before(end, int64(limit))), end, previewBytes, func(m storedMessage) bool {
				if j.keep(m.keptBytes()) {
					found = append(found, m)
				}
				return true
			})
			slices.SortFunc(found, newestFirst)
			if len(found) >= limit {
				found = j.keepFirst(found, limit)
				from = found[limit-1].StoreTimeMS()
			}
		}
	}
	return found, nil
}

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

// traceMessage finds a message, its copies, and how far each of its groups has got with it.
func (j *job) traceMessage(msg *messages.ShowLetter) (*messages.Life, error) {
	found, err := j.findAnywhere(msg.Topic, msg.Id)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, j.notFound(messages.Error_NOT_FOUND, "no message has the id %.100q (one that is delayed or undecided is found only by its offset id)", msg.Id)
	}
	m := slices.MinFunc(found, oldestFirst)
	topic := text(m.Topic())
	if origin := m.property(messages.PropertyRetryTopic); origin != "" && messages.IsGroupTopic(topic) {
		topic = origin
		if first, _ := j.findByID(origin, m.id()); len(first) > 0 {
			m = slices.MinFunc(first, oldestFirst)
		}
	}
	life := &messages.Life{Letter: j.show(m), Held: true}
	j.scan(m.queue(), m.QueueOffset(), m.QueueOffset()+1, noBody, func(queued storedMessage) bool {
		life.Held = queued.LogOffset() != m.LogOffset()
		return false
	})
	copies, _ := j.search(topic, &messages.FindMessages{Key: m.id(), Unique: true})
	copies = slices.DeleteFunc(copies, func(other storedMessage) bool {
		return other.broker.name == m.broker.name && other.LogOffset() == m.LogOffset()
	})
	if life.Held && len(copies) > 0 { // it has been delivered since
		m, copies = copies[0], copies[1:]
		life.Letter, life.Held = j.show(m), false
	}
	life.Copies = j.previews(copies)
	if !life.Held {
		// A retry that is not due is in no queue, and only the broker's next timers can be searched.
		timers := read[*messages.Timers](j, m.broker, &messages.GetTimers{MaxTimers: maxMessages})
		life.TimersUnseen = len(timers.GetNext()) == maxMessages && timers.Pending > maxMessages
		life.Readers = each(j, j.readersOf(m), func(group string) *messages.Life_Reader { return j.reader(group, m, timers.GetNext()) })
	}
	life.Missing = j.missing()
	return life, nil
}

// readersOf lists the groups that a message is for. A retry or a dead letter is for one.
func (j *job) readersOf(m storedMessage) []string {
	topic := text(m.Topic())
	if group, ok := messages.RetryGroup(topic); ok {
		return []string{group}
	} else if group, ok := messages.DeadLetterGroup(topic); ok {
		return []string{group}
	}
	return without(read[*messages.Readers](j, m.broker, &messages.GetReaders{Topic: topic}).GetGroups(), catalog.IsToolGroup)
}

// reader says what has become of a message in one group. It looks on every broker
// for retries, since a client that cannot send a message back sends it anew.
func (j *job) reader(group string, m storedMessage, timers []*messages.Timers_Waiting) *messages.Life_Reader {
	copiesIn := func(topic string) []storedMessage {
		var found []storedMessage
		for _, id := range m.ids() {
			found = append(found, j.lookUp(j.brokers, topic, &messages.FindMessages{Key: id, Unique: true, MaxMessages: maxMessages})...)
		}
		slices.SortFunc(found, oldestFirst)
		return found
	}
	retries, dead := copiesIn(messages.RetryTopic(group)), copiesIn(messages.DeadLetterTopic(group))
	reader := &messages.Life_Reader{Group: group, Retries: j.previews(retries), DeadLetters: j.previews(dead)}
	for i, deadLetter := range dead {
		reader.DeadLetters[i].Redriven = slices.ContainsFunc(retries, deadLetter.redrivenAs)
	}
	for _, timer := range timers {
		if timer.Topic == messages.RetryTopic(group) && slices.Contains(m.ids(), timer.UniqueId) {
			reader.NextRetryMs = timer.DueMs
		}
	}
	state := read[*messages.GroupState](j, m.broker, &messages.GetGroupState{Group: group})
	passed := func(m storedMessage) bool { return j.groupOffset(m.queue(), group) > m.QueueOffset() }
	latest := m
	if len(retries) > 0 {
		latest = retries[len(retries)-1]
	}
	pops := j.probePops(group, latest)
	reader.Pops, reader.Claim = pops != nil, pops.GetProbe().GetClaim()
	popState := stateByPops(pops, latest)
	switch {
	case reader.Claim != nil:
		reader.State = popState
	case slices.ContainsFunc(reader.DeadLetters, func(preview *messages.Letter) bool { return !preview.Redriven }):
		reader.State = messages.Life_Reader_DEAD
	case popState == messages.Life_Reader_ACKNOWLEDGED && reader.NextRetryMs == 0:
		reader.State = popState
	case len(retries) > 0 && !passed(latest), reader.NextRetryMs != 0:
		reader.State = messages.Life_Reader_RETRYING
	case popState != messages.Life_Reader_PASSED && len(retries) == 0:
		reader.State = popState
	case broadcasts(state):
		reader.State = messages.Life_Reader_BROADCAST
	case len(retries) == 0 && !passed(m):
		reader.State = messages.Life_Reader_WAITING
	case len(retries) == 0 && filteredOut(state, m):
		reader.State = messages.Life_Reader_FILTERED
	default:
		reader.State = messages.Life_Reader_PASSED
	}
	return reader
}

// filteredOut reports whether the group has members for the topic, and the filter of each rules the message out.
func filteredOut(state *messages.GroupState, m storedMessage) (ruledOut bool) {
	for _, member := range state.GetMembers() {
		for _, subscription := range member.Consumer.GetSubscriptions() {
			if subscription.Topic != string(m.Topic()) {
				continue
			}
			if compiled, _ := filter.Compile(subscription); compiled == nil || compiled.Matches(m.Record) {
				return false
			}
			ruledOut = true
		}
	}
	return ruledOut
}
