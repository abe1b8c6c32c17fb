package clusteradmin

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// groupSettings reads what each broker has of a group's settings. It has no entry for one that lacks the group.
func (j *job) groupSettings(name string) map[*broker]*messages.GroupSettings_Broker {
	found := map[*broker]*messages.GroupSettings_Broker{}
	for i, list := range readEach[*messages.Groups](j, j.brokers, &messages.GetGroups{Name: &name}) {
		for _, config := range list.GetGroups() {
			found[j.brokers[i]] = &messages.GroupSettings_Broker{Name: j.brokers[i].name, Config: config, RetryPolicy: list.RetryPolicies[name]}
		}
	}
	return found
}

func (j *job) showGroupSettings(name string) (*messages.GroupSettings, error) {
	found := j.groupSettings(name)
	if len(found) == 0 {
		return nil, j.noGroup(name)
	}
	settings := &messages.GroupSettings{Missing: j.missing()}
	for _, b := range j.brokers {
		if found[b] != nil {
			settings.Brokers = append(settings.Brokers, found[b])
		}
	}
	return settings, nil
}

// saveGroup creates or changes a group. A change also goes to the brokers that lack the group,
// since each of those would otherwise make its own, with the default settings.
func (j *job) saveGroup(msg *messages.SaveGroup) (*messages.Saved, error) {
	if err := checkGroupRequest(msg); err != nil {
		return nil, err
	}
	found, everywhere := j.groupSettings(msg.Name), j.brokers
	if len(found) == 0 && !msg.Create {
		return nil, j.noGroup(msg.Name)
	}
	if err := j.narrow(msg.Cluster, msg.BrokerName); err != nil {
		return nil, err
	}
	if err := j.refuseChangeWhileAway(nil); err != nil {
		return nil, err
	}
	has := func(b *broker) bool { return found[b] != nil }
	holders := without(slices.Concat(j.brokers, everywhere), func(b *broker) bool { return !has(b) })
	model := &messages.GroupSettings_Broker{Config: messages.DefaultGroup(msg.Name)}
	if len(holders) > 0 {
		model = found[holders[0]]
	}
	targets := j.brokers
	if msg.Create {
		targets = without(targets, has)
		unchanged := proto.Equal(reviseGroup(model, msg), reviseGroup(model, &messages.SaveGroup{}))
		if len(targets) == 0 {
			return nil, messages.Errorf(messages.Error_BAD_REQUEST, "group %s exists already", msg.Name)
		}
		if len(targets) < len(j.brokers) && !unchanged {
			return nil, messages.Errorf(messages.Error_BAD_REQUEST,
				"group %s exists on %s with other settings; change it instead, which also gives it to the other brokers", msg.Name, model.Name)
		}
	}
	if err := checkRetryPolicyKept(targets, msg.RetryPolicy); err != nil {
		return nil, err
	}
	return j.change(targets, func(b *broker) []proto.Message {
		requests := []proto.Message{reviseGroup(cmp.Or(found[b], model), msg)}
		return append(requests, j.resizeRetryTopic(b, msg)...)
	})
}

func checkGroupRequest(msg *messages.SaveGroup) error {
	refusal := messages.CheckGroupName(msg.Name)
	switch {
	case refusal != nil:
	case msg.GetMaxRetries() < 0:
		refusal = messages.Errorf(messages.Error_BAD_REQUEST, "the number of retries is %d, and must be 0 or more", msg.GetMaxRetries())
	case msg.RetryQueues != nil && (*msg.RetryQueues < 1 || *msg.RetryQueues > messages.MaxQueuesPerTopic): // with none, a failed message would be dropped
		refusal = messages.Errorf(messages.Error_BAD_REQUEST, "the number of retry queues is %d, and must be from 1 to %d", *msg.RetryQueues, messages.MaxQueuesPerTopic)
	case msg.RetryPolicy != nil:
		refusal = msg.RetryPolicy.Check(msg.Name)
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

// checkRetryPolicyKept refuses retry delays for a broker of release 1, which would confirm the change and drop them.
func checkRetryPolicyKept(brokers []*broker, policy *messages.RetryPolicy) error {
	if policy == nil || proto.Equal(policy, messages.DefaultRetryPolicy()) {
		return nil
	}
	for _, b := range brokers {
		if runsRelease1(b.node) {
			return messages.Errorf(messages.Error_NOT_SUPPORTED, "nothing was changed, since %s runs release 1, which keeps no retry delays; upgrade it first", b.name)
		}
	}
	return nil
}

// reviseGroup applies a request to a group's settings.
func reviseGroup(present *messages.GroupSettings_Broker, msg *messages.SaveGroup) *messages.PutGroup {
	config := proto.CloneOf(present.Config)
	config.ConsumeEnabled = *cmp.Or(msg.ConsumeEnabled, &config.ConsumeEnabled)
	config.BroadcastEnabled = *cmp.Or(msg.BroadcastEnabled, &config.BroadcastEnabled)
	config.Ordered = *cmp.Or(msg.Ordered, &config.Ordered)
	config.MaxRetries = *cmp.Or(msg.MaxRetries, &config.MaxRetries)
	config.RetryQueues = *cmp.Or(msg.RetryQueues, &config.RetryQueues)
	config.NotifyMembers = *cmp.Or(msg.NotifyMembers, &config.NotifyMembers)
	return &messages.PutGroup{Group: config, RetryPolicy: cmp.Or(msg.RetryPolicy, present.RetryPolicy, messages.DefaultRetryPolicy())}
}

// resizeRetryTopic returns the request, if one is needed, by which a group's retry topic gets a new
// number of queues. Those that it loses stay readable, since retries may wait in them.
func (j *job) resizeRetryTopic(b *broker, msg *messages.SaveGroup) (requests []proto.Message) {
	if msg.RetryQueues == nil {
		return nil
	}
	for _, present := range read[*messages.Topics](j, b, &messages.GetTopics{Name: new(messages.RetryTopic(msg.Name))}).GetTopics() {
		config := settingsOf(present)
		config.ReadQueues, config.WriteQueues = max(config.ReadQueues, *msg.RetryQueues), *msg.RetryQueues
		requests = append(requests, &messages.PutTopic{Topic: config})
	}
	return requests
}
