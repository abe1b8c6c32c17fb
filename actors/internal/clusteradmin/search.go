package clusteradmin

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

const (
	maxSearchedTopics = 1000
	// A listing by time reads no more of a topic than this many queues of each broker.
	maxBrowsedQueues = 1024
)

func (j *job) findMessages(msg *messages.FindLetters) (*messages.Letters, error) {
	limit, key := pageSize(msg.MaxLetters), strings.TrimSpace(msg.Key) // no key has a space
	var found []storedMessage
	var err error
	switch {
	case msg.Id != "":
		found, err = j.findByID(msg.Topic, msg.Id)
		found = newestForms(found, msg.Topic)
	case key != "":
		found, err = j.search(&messages.SearchMessages{Topic: msg.Topic, Key: key, FromMs: msg.FromMs, ToMs: msg.ToMs, MaxMessages: int32(limit + 1)})
		found = newestForms(found, msg.Topic)
	case msg.Key != "":
		err = messages.Errorf(messages.Error_BAD_REQUEST, "the key is empty")
	case msg.Topic == "" && msg.FromMs == 0 && msg.ToMs == 0:
		err = messages.Errorf(messages.Error_BAD_REQUEST, "name a topic, a key, an id or a time")
	default:
		found, err = j.browse(msg, limit+1)
	}
	return &messages.Letters{Letters: j.previews(found[:min(len(found), limit)]), More: len(found) > limit || j.truncated, Missing: j.missingOrStale()}, err
}

// newestForms sorts messages, newest first. Outside the topic that was searched, it keeps a retry or a dead
// letter only if it is its group's newest of a message that is not there itself. They may be on different brokers.
func newestForms(found []storedMessage, topic string) []storedMessage {
	type form struct{ id, group string }
	listed := map[form]bool{}
	for _, m := range found {
		for _, id := range m.ids() {
			listed[form{id: id}] = listed[form{id: id}] || !m.InGroupTopic()
		}
	}
	slices.SortFunc(found, func(a, b storedMessage) int { return oldestFirst(b, a) })
	var kept []storedMessage
	for _, m := range found {
		own := form{m.id(), m.Group()}
		if !m.InGroupTopic() || text(m.Topic()) == topic || !listed[form{id: own.id}] && !listed[own] {
			kept, listed[own] = append(kept, m), true
		}
	}
	return kept
}

// searchedTopics lists the topic with a name or, with none, all of the users' topics.
func (j *job) searchedTopics(name string) ([]*topic, error) {
	if name != "" {
		t, err := j.topic(name)
		return []*topic{t}, err
	}
	topics := j.usersTopics()
	if len(topics) > maxSearchedTopics {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "there are over %d topics; name the one to search", maxSearchedTopics)
	}
	return topics, nil
}

// search looks for a key or an id on every broker, since a client that cannot send a message back sends it anew, to any.
func (j *job) search(query *messages.SearchMessages) ([]storedMessage, error) {
	if _, err := j.searchedTopics(query.Topic); err != nil {
		return nil, err
	}
	return j.searchAll(query), nil
}

func (j *job) searchAll(query *messages.SearchMessages) []storedMessage {
	return slices.Concat(each(j, j.brokers, func(b *broker) []storedMessage { return j.keepAll(j.searchOn(b, query, previewBytes)) })...)
}

// keepAll keeps the messages of an answer, and notes if that was cut short.
func (j *job) keepAll(found fetched) []storedMessage {
	j.truncated = j.truncated || found.full
	return slices.DeleteFunc(found.messages, func(m storedMessage) bool { return !j.keep(m.keptBytes()) })
}

// searchOn is fetch for a search. A broker that could not look everywhere is reported as missing.
func (j *job) searchOn(b *broker, query *messages.SearchMessages, bodyBytes int) fetched {
	found, refusal := j.tryFetch(b, query, bodyBytes)
	switch {
	case refusal.GetCode() == messages.Error_NOT_SUPPORTED:
		found = j.searchOnRelease1(b, query, bodyBytes)
	case refusal != nil:
		j.noteRefusal(b, refusal)
		found.unsearched = refusal.Text
	case j.unreachable[b.String()]:
		found.unsearched = j.refusals[b.String()]
	}
	if found.unsearched != "" {
		j.noteRefusal(b, messages.Errorf(messages.Error_NOT_SUPPORTED, "%s", found.unsearched))
	}
	return found
}

// searchOnRelease1 does what it can of a search with the look-ups of clients, for a broker that is not upgraded yet.
func (j *job) searchOnRelease1(b *broker, query *messages.SearchMessages, bodyBytes int) (found fetched) {
	if query.LogOffset != nil {
		found = j.fetch(b, &messages.GetMessage{LogOffset: *query.LogOffset}, bodyBytes)
		for i, m := range found.messages {
			found.messages[i].match = &messages.Match{Hold: new(messages.Hold)}
			j.scan(m.queue(), m.QueueOffset(), m.QueueOffset()+1, noBody, func(queued storedMessage) bool {
				if queued.is(m) {
					found.messages[i].match = nil
				}
				return false
			})
		}
		return found
	}
	found.unsearched = "it runs release 1, which finds only the messages that are in a queue"
	if query.Key == "" && query.Id == "" {
		return found
	}
	request := &messages.FindMessages{Key: cmp.Or(query.Id, query.Key), Unique: query.Id != "", FromMs: query.FromMs, ToMs: query.ToMs, MaxMessages: query.MaxMessages}
	for _, config := range read[*messages.Topics](j, b, &messages.GetTopics{}).GetTopics() {
		isOther := query.Topic != "" && config.Name != query.Topic
		if !isOther && (!query.Attempts || messages.IsGroupTopic(config.Name)) {
			found.messages = append(found.messages, j.lookUp([]*broker{b}, config.Name, request)...)
		}
	}
	return found
}

// lookUp puts a query about one topic's queues to several brokers.
func (j *job) lookUp(brokers []*broker, topic string, query *messages.FindMessages) []storedMessage {
	request := proto.CloneOf(query)
	request.Topic = topic
	return slices.Concat(each(j, brokers, func(b *broker) []storedMessage { return j.keepAll(j.fetch(b, request, previewBytes)) })...)
}

// listing is the newest messages of a span of time that have been seen so far. Once it is full, its span begins at the oldest of them.
type listing struct {
	found        []storedMessage
	limit        int
	fromMS, toMS int64
}

// trim keeps only the newest, so that a listing's memory does not grow with the queues.
func (l *listing) trim(j *job) {
	slices.SortFunc(l.found, newestFirst)
	if len(l.found) >= l.limit {
		l.found = j.keepFirst(l.found, l.limit)
		l.fromMS = l.found[l.limit-1].StoreTimeMS()
	}
}

// browse lists the newest messages in a span of time, whether they are in a queue or not.
func (j *job) browse(msg *messages.FindLetters, limit int) ([]storedMessage, error) {
	topics, err := j.searchedTopics(msg.Topic)
	if err != nil {
		return nil, err
	}
	list := &listing{limit: limit, fromMS: msg.FromMs, toMS: min(cmp.Or(msg.ToMs, 1<<62), 1<<62)}
	var brokers []*broker
	for _, t := range topics {
		for _, b := range t.brokers {
			if t.configs[b].ReadQueues > maxBrowsedQueues {
				return nil, messages.Errorf(messages.Error_BAD_REQUEST, "topic %s has over %d queues on a broker; search it by key or id", t.name, maxBrowsedQueues)
			}
			j.browseQueues(list, b, t.configs[b])
			if !slices.Contains(brokers, b) {
				brokers = append(brokers, b)
			}
		}
	}
	for _, b := range brokers {
		query := &messages.SearchMessages{Topic: msg.Topic, FromMs: list.fromMS, ToMs: msg.ToMs, MaxMessages: int32(limit)}
		list.found = append(list.found, j.keepAll(j.searchOn(b, query, previewBytes))...)
		list.trim(j)
	}
	return list.found, nil
}

// browseQueues adds what a topic's readable queues on one broker have.
func (j *job) browseQueues(list *listing, b *broker, topic *messages.Topic) {
	states := read[*messages.TopicState](j, b, &messages.GetTopicState{Topic: topic.Name}).GetQueues()
	for id, state := range states[:min(len(states), int(topic.ReadQueues))] {
		if state.MinOffset == state.MaxOffset || state.LastTimeMs >= 0 && state.LastTimeMs < list.fromMS {
			continue
		}
		q := queue{b, topic.Name, int32(id)}
		at := func(timeMS int64) int64 {
			return read[*messages.Offset](j, b, &messages.SearchOffset{Topic: q.topic, QueueId: q.id, TimeMs: timeMS}).GetOffset()
		}
		end := min(at(list.toMS+1), state.MaxOffset)
		j.scan(q, max(at(list.fromMS), state.Before(end, int64(list.limit))), end, previewBytes, func(m storedMessage) bool {
			if j.keep(m.keptBytes()) {
				list.found = append(list.found, m)
			}
			return true
		})
		list.trim(j)
	}
}
