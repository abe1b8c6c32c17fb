package clusteradmin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
)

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
	list.Missing = j.missingOrStale()
	if msg.NamesOnly { // it has no counts that a replica could have too low
		list.Missing = j.missingFromList()
	}
	return list
}

// withoutEmptyRemoved cuts off the last queues, as far as the topic no longer offers them and they are empty.
func withoutEmptyRemoved(queues []*messages.QueueState, config *messages.Topic) []*messages.QueueState {
	offered := int(max(config.ReadQueues, config.WriteQueues))
	for len(queues) > offered && queues[len(queues)-1].Messages() == 0 {
		queues = queues[:len(queues)-1]
	}
	return queues
}

// measure reads a topic's queues on each of its brokers, and adds them up. Messages in removed queues count, since they are kept.
func (j *job) measure(t *topic) *messages.TopicDetail {
	row := &messages.TopicList_Row{Name: t.name, Perm: new(int32)}
	detail := &messages.TopicDetail{Summary: row}
	for i, state := range readEach[*messages.TopicState](j, t.brokers, &messages.GetTopicState{Topic: t.name, WithRemovedQueues: true}) {
		config := t.configs[t.brokers[i]]
		state = cmp.Or(state, &messages.TopicState{BrokerName: t.brokers[i].name})
		state.Queues = withoutEmptyRemoved(state.Queues, config)
		share := &messages.TopicDetail_Share{Config: config, State: state}
		share.Perm, share.Restriction = t.permOn(t.brokers[i], state)
		detail.Brokers = append(detail.Brokers, share)
		*row.Perm |= share.Perm
		row.Brokers = append(row.Brokers, state.BrokerName)
		row.RetentionMs = max(row.RetentionMs, config.Retention().Milliseconds())
		row.ReadQueues += config.ReadQueues
		row.WriteQueues += config.WriteQueues
		row.InRate += state.Stored.GetTenSeconds().GetRate()
		row.RateUnknown = row.RateUnknown || state.Stored.GetJustBegun()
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
	detail.Awaited = without(t.awaited(), func(name string) bool { return !j.knows(name) })
	detail.Missing = j.missingOrStale()
	return detail, nil
}

// permOn is what clients may do with a topic on a broker, and why that is less than the topic allows. state may be nil.
func (t *topic) permOn(b *broker, state *messages.TopicState) (int32, messages.TopicDetail_Restriction) {
	perm := t.configs[b].Perm & catalog.ReadWrite
	restriction := messages.TopicDetail_NONE
	withhold := func(bits int32, reason messages.TopicDetail_Restriction) {
		if perm&bits != 0 {
			perm &^= bits
			restriction = cmp.Or(restriction, reason)
		}
	}
	if state != nil && state.BrokerPermission != nil {
		withhold(^*state.BrokerPermission, messages.TopicDetail_BROKER_PERMISSION)
	}
	if b.node.Draining && !messages.IsGroupTopic(t.name) {
		withhold(messages.PermWrite, messages.TopicDetail_DRAINING)
	}
	if b.group.Wiped {
		withhold(messages.PermWrite, messages.TopicDetail_WIPED)
	}
	if b.id != 0 {
		withhold(messages.PermWrite, messages.TopicDetail_NO_MASTER)
	}
	return perm, restriction
}

// closedReasons say why a broker takes no messages for a topic. Each takes the broker's name.
var closedReasons = map[messages.TopicDetail_Restriction]string{
	messages.TopicDetail_NONE:              "the topic is not writable on %s",
	messages.TopicDetail_BROKER_PERMISSION: "%s takes no messages, by its brokerPermission",
	messages.TopicDetail_DRAINING:          "%s is draining",
	messages.TopicDetail_WIPED:             "the write permission of %s was wiped",
	messages.TopicDetail_NO_MASTER:         "%s has no master",
}

// takers lists the brokers that take messages for a topic. If there is none, the error has each one's reason.
func (j *job) takers(t *topic) ([]*broker, error) {
	var open []*broker
	var reasons []string
	for i, state := range readEach[*messages.TopicState](j, t.brokers, &messages.GetTopicState{Topic: t.name}) {
		b := t.brokers[i]
		perm, restriction := t.permOn(b, state)
		switch {
		case j.failed(b): // it is among the missing
		case perm&messages.PermWrite == 0 || t.configs[b].WriteQueues == 0:
			reasons = append(reasons, fmt.Sprintf(closedReasons[restriction], b.name))
		default:
			open = append(open, b)
		}
	}
	if len(open) == 0 {
		return nil, messages.Errorf(messages.Error_NO_PERMISSION, "no broker takes messages for topic %s: %s", t.name, strings.Join(append(reasons, j.missing()...), "; "))
	}
	return open, nil
}

// missingFromList is missing for a list. With no broker at all, an empty one says nothing of what the cluster has.
func (j *job) missingFromList() []string {
	if missing := j.missing(); len(missing) > 0 || len(j.brokers) > 0 {
		return missing
	}
	return []string{"no broker is registered with this name server"}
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
