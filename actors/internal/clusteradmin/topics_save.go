package clusteradmin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// This file creates, changes and deletes topics. A broker that is away takes a new topic when it
// returns. What it has of an older one is not known, so that is changed only while all answer.

const defaultQueues = 8

func (j *job) saveTopic(msg *messages.SaveTopic) (*messages.Saved, error) {
	if refusal := messages.CheckTopicName(msg.Name); refusal != nil {
		return nil, refusal
	}
	if msg.Create {
		return j.createTopic(msg)
	}
	return j.updateTopic(msg)
}

// createTopic makes a new topic, or spreads one to the brokers that lack it.
func (j *job) createTopic(msg *messages.SaveTopic) (*messages.Saved, error) {
	t := &topic{name: msg.Name}
	if found := j.topics(&msg.Name); len(found) > 0 {
		t = found[0]
	}
	if err := j.narrow(msg.Cluster, msg.BrokerName); err != nil {
		return nil, err
	}
	request, err := j.firstRequest(t, msg)
	if err != nil {
		return nil, err
	}
	wanted := without(j.brokers, func(b *broker) bool { return b.node.Draining && msg.BrokerName == "" })
	ready := without(wanted, j.isAway)
	targets := without(ready, func(b *broker) bool { return t.configs[b] != nil })
	switch {
	case len(wanted) == 0:
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "every broker is draining, and so would take no messages for a new topic")
	case len(ready) == 0:
		return nil, messages.Errorf(messages.Error_UNAVAILABLE, "no broker can take the topic now: %s", strings.Join(j.awayLines(nil), "; "))
	case len(targets) == 0:
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "topic %s exists already", msg.Name)
	}
	if err := j.checkTopic(targets, request.Topic); err != nil {
		return nil, err
	}
	awaited := t.awaited()
	if len(t.brokers) == 0 {
		awaited = j.expectedBack()
	}
	return j.putNewTopic(targets, request.Topic, awaited)
}

// firstRequest is what makes a topic on a broker that lacks it: like the others', if some have it.
// Its settings may differ from theirs only where the request leaves those brokers out.
func (j *job) firstRequest(t *topic, msg *messages.SaveTopic) (*messages.PutTopic, error) {
	i := slices.IndexFunc(j.brokers, func(b *broker) bool { return t.configs[b] != nil })
	if i < 0 && msg.BrokerName != "" && len(t.brokers) > 0 {
		return revise(t.configs[t.brokers[0]], msg), nil
	}
	if i < 0 {
		return revise(nil, msg), nil
	}
	holder := j.brokers[i]
	request := revise(t.configs[holder], msg)
	lacking := slices.ContainsFunc(j.brokers, func(b *broker) bool { return t.configs[b] == nil && !j.isAway(b) })
	if lacking && !alike(request.Topic, t.configs[holder]) {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST,
			"topic %s exists on %s with other settings; create it with no settings to spread it as it is, and then change it", t.name, holder.name)
	}
	return request, nil
}

// putNewTopic puts a topic on brokers, with a note of those that it awaits. One that fails meanwhile is awaited too.
func (j *job) putNewTopic(targets []*broker, config *messages.Topic, awaited []string) (*messages.Saved, error) {
	put := func(b *broker) *messages.Error {
		_, refusal := ask[*messages.Done](j, b, withAwaited(config, awaited))
		return refusal
	}
	awaited = without(awaited, func(name string) bool { return slices.Contains(targets, j.named(name)) })
	refusals := each(j, targets, put)
	var took []*broker
	for i, b := range targets {
		if refusals[i] == nil {
			took = append(took, b)
		}
	}
	isFinal := func(refusal *messages.Error) bool { return refusal != nil && !mayPass(refusal) }
	if len(took) == 0 || slices.ContainsFunc(refusals, isFinal) {
		return outcome(targets, refusals)
	}
	if len(took) < len(targets) {
		awaited = append(awaited, namesOf(without(targets, func(b *broker) bool { return slices.Contains(took, b) }))...)
		if !slices.Contains(each(j, took, put), nil) { // none has the note
			return outcome(targets, refusals)
		}
	}
	return &messages.Saved{Brokers: namesOf(took), Awaited: slices.Sorted(slices.Values(awaited))}, nil
}

func (j *job) updateTopic(msg *messages.SaveTopic) (*messages.Saved, error) {
	if err := j.narrow(msg.Cluster, msg.BrokerName); err != nil {
		return nil, err
	}
	t, err := j.topic(msg.Name)
	if err != nil {
		return nil, err
	}
	if err := j.refuseChangeWhileAway(t.awaited()); err != nil {
		return nil, err
	}
	targets := without(t.brokers, j.isAway)
	requests := map[*broker]*messages.PutTopic{}
	for _, b := range targets {
		requests[b] = revise(t.configs[b], msg)
		if refusal := requests[b].Topic.Check(); refusal != nil {
			return nil, refusal
		}
	}
	if err := j.checkRetention(targets, msg.GetRetentionMs()); err != nil {
		return nil, err
	}
	return j.change(targets, func(b *broker) []proto.Message { return []proto.Message{requests[b]} })
}

// checkTopic returns an error if some brokers could not hold a new topic.
func (j *job) checkTopic(brokers []*broker, config *messages.Topic) error {
	if refusal := config.Check(); refusal != nil {
		return refusal
	}
	return j.checkRetention(brokers, config.Retention().Milliseconds())
}

// checkRetention refuses a topic's retention that is longer than that of one of the brokers.
func (j *job) checkRetention(brokers []*broker, retentionMS int64) error {
	if retentionMS <= 0 {
		return nil
	}
	for i, runtime := range readEach[*messages.Runtime](j, brokers, &messages.GetRuntime{}) {
		most := runtime.GetRetentionMs() // 0 if it does not say
		if most > 0 && retentionMS > most {
			return messages.Errorf(messages.Error_BAD_REQUEST, "%s keeps messages for %s (fileReservedTime), and a topic's retention can only be shorter", brokers[i].name, span(most))
		}
	}
	return nil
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
	if err := j.refuseDeletionWhileAway(t.awaited()); err != nil {
		return nil, err
	}
	return j.change(without(t.brokers, j.isAway), func(*broker) []proto.Message { return []proto.Message{&messages.DeleteTopic{Name: name}} })
}
