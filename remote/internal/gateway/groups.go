package gateway

import (
	"math"

	"github.com/troupemq/troupe/messages"
)

// groupJSON is SubscriptionGroupConfig.
type groupJSON struct {
	BrokerID       int64  `json:"brokerId"`
	Broadcast      bool   `json:"consumeBroadcastEnable"`
	Consume        bool   `json:"consumeEnable"`
	ConsumeFromMin bool   `json:"consumeFromMinEnable"`
	Ordered        bool   `json:"consumeMessageOrderly"`
	Name           string `json:"groupName"`
	NotifyMembers  bool   `json:"notifyConsumerIdsChangedEnable"`
	MaxRetries     int32  `json:"retryMaxTimes"`
	RetryQueues    int32  `json:"retryQueueNums"`
	SlowBrokerID   int64  `json:"whichBrokerWhenConsumeSlowly"`
}

func groupToJSON(g *messages.Group) groupJSON {
	return groupJSON{
		BrokerID: g.BrokerId, Broadcast: g.BroadcastEnabled, Consume: g.ConsumeEnabled,
		ConsumeFromMin: g.ConsumeFromMinEnabled, Ordered: g.Ordered, Name: g.Name, NotifyMembers: g.NotifyMembers,
		MaxRetries: g.MaxRetries, RetryQueues: g.RetryQueues, SlowBrokerID: g.SlowBrokerId,
	}
}

// groupExtrasJSON is the part of SubscriptionGroupConfig that a broker does not keep.
type groupExtrasJSON struct {
	Attributes  map[string]string `json:"attributes"`
	RetryPolicy struct {
		Type       string    `json:"type"`
		Customized *struct{} `json:"customizedRetryPolicy"`
	} `json:"groupRetryPolicy"`
}

// refuseGroupExtras lets the defaults pass, since 5.x tools always send them.
func refuseGroupExtras(r *request) {
	var extras groupExtrasJSON
	r.json(r.Body, &extras)
	if policy := extras.RetryPolicy; policy.Type == "EXPONENTIAL" || policy.Customized != nil {
		r.fail(messages.Error_NOT_SUPPORTED, "a group's own retry policy is not supported; retries follow messageDelayLevel")
	}
	if len(extras.Attributes) > 0 {
		r.fail(messages.Error_NOT_SUPPORTED, "a group's attributes are not supported")
	}
}

func putGroup(r *request) *messages.PutGroup {
	refuseGroupExtras(r)
	// What the body leaves out has the value that RocketMQ's class starts with.
	g := groupJSON{Broadcast: true, Consume: true, ConsumeFromMin: true, NotifyMembers: true, MaxRetries: 16, RetryQueues: 1, SlowBrokerID: 1}
	r.json(r.Body, &g)
	if g.Name == "" {
		r.failField("groupName", nil, "")
	}
	return &messages.PutGroup{Group: &messages.Group{
		BrokerId: g.BrokerID, BroadcastEnabled: g.Broadcast, ConsumeEnabled: g.Consume,
		ConsumeFromMinEnabled: g.ConsumeFromMin, Ordered: g.Ordered, Name: g.Name, NotifyMembers: g.NotifyMembers,
		MaxRetries: g.MaxRetries, RetryQueues: g.RetryQueues, SlowBrokerId: g.SlowBrokerID,
	}}
}

func deleteGroup(r *request) *messages.DeleteGroup {
	return &messages.DeleteGroup{
		Name:        r.text("groupName"),
		WithOffsets: r.boolOr("removeOffset", false) || r.boolOr("cleanOffset", false), // 4.9, 5.x
	}
}

func listGroups(*request) *messages.GetGroups { return &messages.GetGroups{} }

func groupsReply(_ *call, groups *messages.Groups) reply {
	byName := map[string]groupJSON{}
	for _, g := range groups.Groups {
		byName[g.Name] = groupToJSON(g)
	}
	version := versionToJSON(groups.Version)
	version.Counter &= math.MaxInt32 // the Go client reads it into an int32
	return withJSON(object{}.With("dataVersion", version).With("subscriptionGroupTable", byName))
}

func getGroup(r *request) *messages.GetGroups {
	return &messages.GetGroups{Name: new(r.text("group"))}
}

func groupReply(_ *call, groups *messages.Groups) reply {
	if len(groups.Groups) == 0 {
		return failed(messages.Errorf(messages.Error_NO_GROUP, "the group does not exist"))
	}
	return withJSON(groupToJSON(groups.Groups[0]))
}
