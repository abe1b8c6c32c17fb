package clusteradmin

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// A topic that is created while brokers are away names them in an attribute. So the note is in the
// logs of those that took it, and any name server can give it to the others when they return.

const (
	// awaitedAttribute has the brokers' names, with commas between.
	awaitedAttribute = "awaited.brokers"
	// A name server looks this often at whether the masters in its routes have changed.
	spreadPause = 5 * time.Second
)

// awaited lists the brokers that have yet to take a topic.
func (t *topic) awaited() (names []string) {
	for _, config := range t.configs {
		names = append(names, awaitedBy(config)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func awaitedBy(config *messages.Topic) []string {
	return strings.FieldsFunc(config.GetAttributes()[awaitedAttribute], func(c rune) bool { return c == ',' })
}

// withAwaited is the request that gives a broker a topic's settings, and these names as its note.
func withAwaited(config *messages.Topic, names []string) *messages.PutTopic {
	request := &messages.PutTopic{Topic: settingsOf(config)}
	if len(names) == 0 {
		request.RemovedAttributes = []string{awaitedAttribute}
	} else {
		request.Topic.Attributes[awaitedAttribute] = strings.Join(names, ",")
	}
	return request
}

// settingsOf is a copy of a topic's configuration with only what users choose.
func settingsOf(config *messages.Topic) *messages.Topic {
	settings := proto.CloneOf(config)
	settings.Generation, settings.StoredQueues, settings.FirstOffset = 0, 0, 0
	settings.Attributes = map[string]string{}
	maps.Copy(settings.Attributes, config.Attributes)
	delete(settings.Attributes, awaitedAttribute)
	return settings
}

// alike reports whether two configurations have the same settings, however their durations are spelled.
func alike(a, b *messages.Topic) bool {
	normal := func(config *messages.Topic) *messages.Topic {
		settings := settingsOf(config)
		settings.Attributes[messages.RetentionAttribute] = config.Retention().String()
		settings.Attributes[messages.DedupWindowAttribute] = config.DedupWindow().String()
		return settings
	}
	return proto.Equal(normal(a), normal(b))
}

// expectedBack names the brokers that are away, and are not being retired.
func (j *job) expectedBack() (names []string) {
	nodes := slices.Clone(j.longGone)
	for _, gone := range j.gone {
		nodes = append(nodes, gone.Node)
	}
	for _, b := range j.brokers {
		if j.isAway(b) {
			nodes = append(nodes, b.node)
		}
	}
	for _, node := range nodes {
		if !node.Draining {
			names = append(names, node.Name)
		}
	}
	return names
}

// knows reports whether a broker is in the routes, or is expected back.
func (j *job) knows(name string) bool {
	return j.named(name) != nil || slices.Contains(j.expectedBack(), name)
}

// spreadLater has a job look for topics that await brokers, whenever the masters have changed
// or a topic has been saved. It goes on for as long as the cluster admin runs.
func (a *admin) spreadLater() {
	a.ctx.After(spreadPause, func() {
		a.ctx.Ask(a.Registry, &local.GetRoster{}, jobTimeout, func(answer proto.Message) {
			listed, _ := answer.(*local.Roster)
			masters := describeMasters(listed)
			if len(listed.GetGroups()) < 2 || masters == a.spreadAmong {
				a.spreadAmong = masters
				a.spreadLater()
				return
			}
			a.spreadAmong = masters
			a.startJob(&local.SpreadTopics{}, func(result proto.Message) {
				if actorkit.Refusal(result) != nil {
					a.spreadAmong = ""
				}
				a.spreadLater()
			})
		})
	})
}

// saveTopic has a job save a topic, after which some broker may be awaited, or be free to take it.
func (a *admin) saveTopic(msg *messages.SaveTopic) {
	answer := a.pending.Defer(a.ctx)
	a.startJob(msg, func(result proto.Message) {
		a.spreadAmong = ""
		answer(result)
	})
}

// describeMasters gives a text that changes whenever a master comes, goes or connects again.
func describeMasters(listed *local.Roster) string {
	var text strings.Builder
	for _, group := range listed.GetGroups() {
		first := group.Members[0]
		fmt.Fprintln(&text, group.Name, first.Node.Id, first.SessionAddress, first.SessionId)
	}
	return text.String()
}

// spreadTopics gives each broker that is back the topics that await it.
func (j *job) spreadTopics() (*messages.Done, error) {
	owed := without(j.topics(nil), func(t *topic) bool { return !slices.ContainsFunc(t.awaited(), j.isBack) })
	finished := each(j, owed, func(listed *topic) bool {
		t, err := j.topic(listed.name) // the list may have waited long for some broker
		return err != nil || j.spread(t)
	})
	if slices.Contains(finished, false) || len(j.refusals) > 0 {
		return nil, messages.Errorf(messages.Error_UNAVAILABLE, "some broker has not answered, or has not taken a topic")
	}
	return &messages.Done{}, nil
}

func (j *job) isBack(name string) bool {
	b := j.named(name)
	return b != nil && !j.isAway(b)
}

// model is the configuration that the awaited brokers are to take, or nil if no broker with a note answers.
func (t *topic) model() *messages.Topic {
	awaited := t.awaited()
	noted := without(t.brokers, func(b *broker) bool { return len(awaitedBy(t.configs[b])) == 0 })
	if i := slices.IndexFunc(noted, func(b *broker) bool { return !slices.Contains(awaited, b.name) }); i >= 0 {
		return t.configs[noted[i]]
	}
	// They await each other: it was created on each while the others were away.
	if i := slices.IndexFunc(noted, func(b *broker) bool { return !isPlain(t.configs[b]) }); i >= 0 {
		return t.configs[noted[i]]
	}
	if len(noted) > 0 {
		return t.configs[noted[0]]
	}
	return nil
}

// hasTaken reports whether an awaited broker has the topic, and another has already struck it off its note.
// The notes that still name it are then old: their brokers were away at the time.
func (t *topic) hasTaken(b *broker) bool {
	awaited := t.awaited()
	return t.configs[b] != nil && slices.ContainsFunc(t.brokers, func(other *broker) bool {
		return !slices.Contains(awaited, other.name) && !slices.Contains(awaitedBy(t.configs[other]), b.name)
	})
}

// isPlain reports whether a topic has no setting apart from its number of queues.
func isPlain(config *messages.Topic) bool {
	return alike(config, catalog.NewTopic(config.Name, config.WriteQueues, catalog.ReadWrite))
}

// spread gives a topic to the awaited brokers that are back, and then takes their
// names off its notes. It reports whether all that it has asked for was done.
func (j *job) spread(t *topic) bool {
	model, finished := t.model(), true
	if model == nil {
		return true
	}
	put := func(b *broker, request *messages.PutTopic) bool {
		request.Replaces = t.configs[b] // an operator may change or delete it meanwhile
		_, refusal := ask[*messages.Done](j, b, request)
		finished = finished && refusal == nil
		return refusal == nil
	}
	stillAway := without(t.awaited(), j.isBack)
	left := without(t.awaited(), func(name string) bool {
		b := j.named(name)
		switch {
		case !j.isBack(name):
			return false
		case b.node.Draining, t.hasTaken(b):
			return true
		case t.configs[b] != nil && !j.mayReplace(b, t.configs[b], model):
			return false // the doctor reports it
		}
		request := withAwaited(model, stillAway)
		for _, attribute := range slices.Sorted(maps.Keys(t.configs[b].GetAttributes())) {
			if _, kept := request.Topic.Attributes[attribute]; !kept {
				request.RemovedAttributes = append(request.RemovedAttributes, attribute)
			}
		}
		return put(b, request)
	})
	for _, b := range t.brokers {
		noted := awaitedBy(t.configs[b])
		if len(noted) > 0 && !slices.Equal(noted, left) && !slices.Contains(t.awaited(), b.name) {
			put(b, withAwaited(t.configs[b], left))
		}
	}
	return finished
}

// mayReplace reports whether an awaited broker's own topic gives way to the others'. It has one if it had
// a namesake before it left, or a send has had it create one. What a send cannot have made is someone's choice.
func (j *job) mayReplace(b *broker, present, wanted *messages.Topic) bool {
	if alike(present, wanted) {
		return true
	}
	templates := read[*messages.Topics](j, b, &messages.GetTopics{Name: new(messages.TemplateTopic)}).GetTopics()
	mayBeFromSend := len(templates) > 0 && isPlain(present) && present.WriteQueues <= templates[0].WriteQueues
	return mayBeFromSend && !j.wouldHide(b, present, wanted)
}

// wouldHide reports whether new settings would, or might, keep some of a broker's messages from consumers.
func (j *job) wouldHide(b *broker, present, wanted *messages.Topic) bool {
	state := read[*messages.TopicState](j, b, &messages.GetTopicState{Topic: present.Name})
	if state == nil {
		return true
	}
	closed := present.Perm&^wanted.Perm&messages.PermRead != 0
	retention := wanted.Retention()
	for id, queue := range state.Queues {
		removed := id >= int(wanted.ReadQueues) && id < int(present.ReadQueues)
		expired := retention > 0 && retention != present.Retention() && j.ctx.Since(time.UnixMilli(queue.FirstTimeMs)) > retention
		if queue.Messages() > 0 && (closed || removed || expired) {
			return true
		}
	}
	return false
}
