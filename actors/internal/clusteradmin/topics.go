package clusteradmin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const defaultQueues = 8

// topic is one name on all the brokers that have it.
type topic struct {
	name    string
	brokers []*broker
	configs map[*broker]*messages.Topic
}

func (t *topic) GetName() string { return t.name }

// topics lists all topics by name, or only the one named.
func (j *job) topics(name *string) []*topic {
	found := map[string]*topic{}
	for i, list := range readEach[*messages.Topics](j, j.brokers, &messages.GetTopics{Name: name}) {
		for _, config := range list.GetTopics() {
			t := found[config.Name]
			if t == nil {
				t = &topic{name: config.Name, configs: map[*broker]*messages.Topic{}}
				found[config.Name] = t
			}
			t.brokers = append(t.brokers, j.brokers[i])
			t.configs[j.brokers[i]] = config
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *topic) int { return strings.Compare(a.name, b.name) })
}

func (j *job) topic(name string) (*topic, error) {
	if found := j.topics(&name); len(found) > 0 {
		return found[0], nil
	}
	return nil, j.notFound(messages.Error_NO_TOPIC, "topic %.200q does not exist", name)
}

// usersTopics lists the topics that are neither the brokers' own nor a group's.
func (j *job) usersTopics() []*topic {
	system := map[string]bool{}
	for _, names := range readEach[*messages.TopicNames](j, j.brokers, &messages.ListTopicNames{System: true}) {
		for _, name := range names.GetNames() {
			system[name] = true
		}
	}
	return slices.DeleteFunc(j.topics(nil), func(t *topic) bool { return system[t.name] || messages.IsGroupTopic(t.name) })
}

func (j *job) listTopics(msg *messages.ListTopics) *messages.TopicList {
	var topics []*topic
	if msg.WithSystem {
		topics = j.topics(nil)
	} else {
		topics = j.usersTopics()
	}
	list := new(messages.TopicList)
	topics, list.Total = paged(topics, msg.Page)
	list.Topics = each(j, topics, func(t *topic) *messages.TopicList_Row {
		if msg.NamesOnly {
			return &messages.TopicList_Row{Name: t.name}
		}
		return j.measure(t).Summary
	})
	list.Missing = j.missing()
	return list
}

// measure reads a topic's queues on each of its brokers, and adds them up.
func (j *job) measure(t *topic) *messages.TopicDetail {
	row := &messages.TopicList_Row{Name: t.name}
	detail := &messages.TopicDetail{Summary: row}
	for i, state := range readEach[*messages.TopicState](j, t.brokers, &messages.GetTopicState{Topic: t.name}) {
		config := t.configs[t.brokers[i]]
		state = cmp.Or(state, &messages.TopicState{BrokerName: t.brokers[i].name})
		detail.Brokers = append(detail.Brokers, &messages.TopicDetail_Share{Config: config, State: state})
		row.Brokers = append(row.Brokers, state.BrokerName)
		row.RetentionMs = max(row.RetentionMs, config.Retention().Milliseconds())
		row.ReadQueues += config.ReadQueues
		row.WriteQueues += config.WriteQueues
		row.InRate += state.Stored.GetTenSeconds().GetRate()
		for _, queue := range state.Queues {
			row.Messages += queue.Messages()
			row.LastTimeMs = max(row.LastTimeMs, queue.LastTimeMs)
		}
	}
	return detail
}

func (j *job) showTopic(name string) (*messages.TopicDetail, error) {
	t, err := j.topic(name)
	if err != nil {
		return nil, err
	}
	detail := j.measure(t)
	for i, runtime := range readEach[*messages.Runtime](j, t.brokers, &messages.GetRuntime{}) {
		detail.Brokers[i].BrokerRetentionMs = runtime.GetRetentionMs()
	}
	for _, g := range j.groups(t.brokers, nil, name) {
		detail.Groups = append(detail.Groups, g.Summary)
	}
	detail.Missing = j.missing()
	return detail, nil
}

func (j *job) saveTopic(msg *messages.SaveTopic) (*messages.Saved, error) {
	if refusal := messages.CheckTopicName(msg.Name); refusal != nil {
		return nil, refusal
	}
	other := func(node *messages.BrokerNode) bool {
		return msg.Cluster != "" && node.Cluster != msg.Cluster || msg.BrokerName != "" && node.Name != msg.BrokerName
	}
	j.brokers = without(j.brokers, func(b *broker) bool { return other(b.node) })
	j.gone = without(j.gone, func(gone *local.Roster_Departed) bool { return other(gone.Node) })
	if msg.Create && msg.BrokerName == "" && len(j.brokers) > 0 {
		j.brokers = without(j.brokers, func(b *broker) bool { return b.node.Draining })
		if len(j.brokers) == 0 {
			return nil, messages.Errorf(messages.Error_BAD_REQUEST, "every broker is draining, and so would take no messages for a new topic")
		}
	}
	if len(j.brokers) == 0 && len(j.nodes) == 0 {
		return nil, messages.Errorf(messages.Error_NOT_FOUND, "no broker is registered with this name server")
	} else if len(j.brokers) == 0 {
		return nil, messages.Errorf(messages.Error_NOT_FOUND, "no broker of that name or cluster is registered with this name server")
	}
	configs, targets := map[*broker]*messages.Topic{}, j.brokers
	t, err := j.topic(msg.Name)
	switch {
	case msg.Create && t != nil && len(t.brokers) == len(j.brokers):
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "topic %s exists already", msg.Name)
	case msg.Create && t != nil: // it spreads to the brokers that lack it
		targets = without(targets, func(b *broker) bool { return slices.Contains(t.brokers, b) })
		for _, b := range targets {
			configs[b] = t.configs[t.brokers[0]]
		}
	case !msg.Create && err != nil:
		return nil, err
	case !msg.Create:
		configs, targets = t.configs, t.brokers
	}
	targets = without(targets, j.failed) // one that has not said may have it, with other settings
	requests := map[*broker]*messages.PutTopic{}
	for _, b := range targets {
		if msg.GetRetentionMs() > 0 {
			most := read[*messages.Runtime](j, b, &messages.GetRuntime{}).GetRetentionMs() // 0 if it does not say
			if most > 0 && msg.GetRetentionMs() > most {
				return nil, messages.Errorf(messages.Error_BAD_REQUEST, "%s keeps messages for %s (fileReservedTime), and a topic's retention can only be shorter", b.name, span(most))
			}
		}
		requests[b] = revise(configs[b], msg)
		if refusal := requests[b].Topic.Check(); refusal != nil {
			return nil, refusal
		}
	}
	return j.change(targets, func(b *broker) []proto.Message { return []proto.Message{requests[b]} })
}

// revise applies a request to a topic's configuration, which is nil for a new one.
func revise(present *messages.Topic, msg *messages.SaveTopic) *messages.PutTopic {
	defaults := &messages.Topic{Name: msg.Name, ReadQueues: defaultQueues, WriteQueues: defaultQueues, Perm: messages.PermRead | messages.PermWrite}
	config := proto.CloneOf(cmp.Or(present, defaults))
	config.ReadQueues = *cmp.Or(msg.ReadQueues, &config.ReadQueues)
	config.WriteQueues = *cmp.Or(msg.WriteQueues, &config.WriteQueues)
	config.Perm = *cmp.Or(msg.Perm, &config.Perm)
	request := &messages.PutTopic{Topic: config}
	config.Generation, config.StoredQueues, config.Attributes = 0, 0, map[string]string{}
	maps.Copy(config.Attributes, present.GetAttributes())
	if msg.GetRetentionMs() != 0 {
		config.Attributes[messages.RetentionAttribute] = (time.Duration(*msg.RetentionMs) * time.Millisecond).String()
	} else if msg.RetentionMs != nil {
		delete(config.Attributes, messages.RetentionAttribute)
		request.RemovedAttributes = []string{messages.RetentionAttribute}
	}
	if msg.GetDedupWindow() != "" {
		config.Attributes[messages.DedupWindowAttribute] = *msg.DedupWindow
	} else if msg.DedupWindow != nil {
		delete(config.Attributes, messages.DedupWindowAttribute)
		request.RemovedAttributes = append(request.RemovedAttributes, messages.DedupWindowAttribute)
	}
	return request
}

func (j *job) dropTopic(name string) (*messages.Saved, error) {
	t, err := j.topic(name)
	if err != nil {
		return nil, err
	}
	return j.change(t.brokers, func(*broker) []proto.Message { return []proto.Message{&messages.DeleteTopic{Name: name}} })
}

// paged keeps the rows that a page wants, and counts those that match its search.
func paged[Row interface{ GetName() string }](rows []Row, page *messages.Page) ([]Row, int32) {
	search := strings.ToLower(page.GetSearch())
	rows = slices.DeleteFunc(rows, func(row Row) bool { return !strings.Contains(strings.ToLower(row.GetName()), search) })
	total := len(rows)
	rows = rows[min(total, int(max(page.GetSkip(), 0))):]
	if page.GetCount() > 0 {
		rows = rows[:min(len(rows), int(page.GetCount()))]
	}
	return rows, int32(total)
}
