package clusteradmin

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// This file finds the topics and groups that differ between the brokers of a cluster. A topic's
// queues and permission may differ on purpose, and it may be on some brokers only.

// difference is a setting that has another value on another broker.
type difference struct{ setting, here, there string }

// firstDifference returns the first of some settings whose two values differ, or nil.
func firstDifference(settings ...difference) *difference {
	if i := slices.IndexFunc(settings, func(s difference) bool { return s.here != s.there }); i >= 0 {
		return &settings[i]
	}
	return nil
}

func compareTopics(here, there *messages.Topic) *difference {
	duration := func(attribute string, ms func(*messages.Topic) int64) difference {
		text := func(config *messages.Topic) string {
			if ms(config) == 0 {
				return "-"
			}
			return span(ms(config))
		}
		return difference{attribute, text(here), text(there)}
	}
	return firstDifference(
		duration(messages.RetentionAttribute, func(config *messages.Topic) int64 { return config.Retention().Milliseconds() }),
		duration(messages.DedupWindowAttribute, func(config *messages.Topic) int64 { return config.DedupWindow().Milliseconds() }),
		difference{messages.MessageTypeAttribute, string(here.MessageType()), string(there.MessageType())})
}

func compareGroups(here, there *messages.Group) *difference {
	return firstDifference(
		difference{"consume", fmt.Sprint(here.ConsumeEnabled), fmt.Sprint(there.ConsumeEnabled)},
		difference{"ordered", fmt.Sprint(here.Ordered), fmt.Sprint(there.Ordered)},
		difference{"max-retries", fmt.Sprint(here.MaxRetries), fmt.Sprint(there.MaxRetries)},
		difference{"retry-queues", fmt.Sprint(here.RetryQueues), fmt.Sprint(there.RetryQueues)})
}

// checkDifferences has at most one finding for each topic and group.
func (j *job) checkDifferences(d *doctor, topics []*topic, groups []*group) {
	if len(j.brokers) < 2 {
		return
	}
	for _, t := range topics {
		d.subject = "topic " + t.name
		if problem, fix := j.topicProblem(t); problem != "" {
			d.find(messages.Diagnosis_Finding_TOPIC_DIFFERS, false, problem, fix)
		}
	}
	settings := map[string]map[*broker]*messages.GroupSettings_Broker{}
	for i, list := range readEach[*messages.Groups](j, j.brokers, &messages.GetGroups{}) {
		for _, config := range list.GetGroups() {
			if settings[config.Name] == nil {
				settings[config.Name] = map[*broker]*messages.GroupSettings_Broker{}
			}
			settings[config.Name][j.brokers[i]] = &messages.GroupSettings_Broker{Config: config, RetryPolicy: list.RetryPolicyOf(config.Name)}
		}
	}
	for _, g := range groups {
		d.subject = "group " + g.GetName()
		if problem, fix := j.groupProblem(g, settings[g.GetName()]); problem != "" {
			d.find(messages.Diagnosis_Finding_GROUP_DIFFERS, false, problem, fix)
		}
	}
}

// firstInCluster is the first of some brokers that is in the same cluster as one of them.
func firstInCluster(brokers []*broker, b *broker) *broker {
	return brokers[slices.IndexFunc(brokers, func(other *broker) bool { return other.cluster == b.cluster })]
}

func (j *job) topicProblem(t *topic) (problem, fix string) {
	update := fmt.Sprintf("Compare them with `troupe topic show %s`, and give all the same with `troupe topic update %[1]s`.", t.name)
	for _, name := range t.awaited() {
		b, model := j.named(name), t.model()
		switch {
		case !j.isBack(name) || b.node.Draining || model == nil:
		case t.configs[b] == nil:
			return fmt.Sprintf("It was created while %s was away, which has not taken it yet.", name),
				fmt.Sprintf("That takes some seconds. If it lasts, `troupe topic create %s` says why.", t.name)
		case !alike(t.configs[b], model):
			return fmt.Sprintf("It was created while %s was away, which has a topic of that name with other settings.", name), update
		}
	}
	for _, b := range t.brokers {
		first := firstInCluster(t.brokers, b)
		if differs := compareTopics(t.configs[first], t.configs[b]); differs != nil {
			return differs.describe(first, b), update
		}
	}
	return "", ""
}

func (j *job) groupProblem(g *group, settings map[*broker]*messages.GroupSettings_Broker) (problem, fix string) {
	update := fmt.Sprintf("Compare them with `troupe group settings %s`, and give all the same with `troupe group update %[1]s`.", g.GetName())
	holders := without(j.brokers, func(b *broker) bool { return settings[b] == nil })
	for _, b := range holders {
		first := firstInCluster(holders, b)
		if differs := compareGroups(settings[first].Config, settings[b].Config); differs != nil {
			return differs.describe(first, b), update
		}
		if !proto.Equal(settings[first].RetryPolicy, settings[b].RetryPolicy) {
			return fmt.Sprintf("Its retry delays differ between %s and %s.", first.name, b.name), update
		}
	}
	for _, queue := range g.Queues {
		if b := j.named(queue.BrokerName); len(holders) > 0 && j.isBack(queue.BrokerName) && settings[b] == nil {
			return fmt.Sprintf("It does not exist on %s, which has queues of its topic %s.", b.name, queue.Topic),
				fmt.Sprintf("Run `troupe group create %s`, which gives it to the brokers that lack it.", g.GetName())
		}
	}
	return "", ""
}

func (d *difference) describe(here, there *broker) string {
	return fmt.Sprintf("Its setting %s is %s on %s, and %s on %s.", d.setting, d.here, here.name, d.there, there.name)
}
