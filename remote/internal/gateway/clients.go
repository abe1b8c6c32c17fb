package gateway

import (
	"strings"

	"github.com/troupemq/troupe/messages"
)

// connectionToJSON writes Connection.
func connectionToJSON(c *messages.Client) object {
	return object{}.With("clientAddr", c.GetAddress()).With("clientId", c.GetId()).With("language", c.GetLanguage()).With("version", c.GetVersion())
}

// subscriptionToJSON writes SubscriptionData, by whose tags tools tell what a group has filtered out.
func subscriptionToJSON(s *messages.Subscription) object {
	kind, tags, hashes := "TAG", []string{}, []int32{}
	if s.Language == messages.Subscription_SQL92 {
		kind = "SQL92"
	} else if s.Expression != "*" {
		for tag := range strings.SplitSeq(s.Expression, "||") {
			if tag = strings.TrimSpace(tag); tag != "" {
				tags, hashes = append(tags, tag), append(hashes, messages.TagHash([]byte(tag)))
			}
		}
	}
	return object{}.With("classFilterMode", false).With("codeSet", hashes).With("expressionType", kind).
		With("subString", s.Expression).With("subVersion", s.Version).With("tagsSet", tags).With("topic", s.Topic)
}

func getGroupState(r *request) *messages.GetGroupState {
	return &messages.GetGroupState{Group: r.text("consumerGroup")}
}

var startNames = map[messages.Consumer_Start]string{
	messages.Consumer_LAST:  "CONSUME_FROM_LAST_OFFSET",
	messages.Consumer_FIRST: "CONSUME_FROM_FIRST_OFFSET",
	messages.Consumer_TIME:  "CONSUME_FROM_TIMESTAMP",
}

// consumersReply writes ConsumerConnection, which has one subscription to a topic: the newest.
func consumersReply(k *call, state *messages.GroupState) reply {
	if len(state.Members) == 0 {
		return failed(messages.Errorf(messages.Error_OFFLINE, "no consumer of group %.300q is online", k.asked.(*messages.GetGroupState).Group))
	}
	var connections []object
	var topics []string
	newest := map[string]*messages.Subscription{}
	for _, member := range state.Members {
		connections = append(connections, connectionToJSON(member.Client))
		for _, s := range member.Consumer.GetSubscriptions() {
			if known := newest[s.Topic]; known == nil {
				newest[s.Topic], topics = s, append(topics, s.Topic)
			} else if s.Version > known.Version {
				newest[s.Topic] = s
			}
		}
	}
	var subscriptions object
	for _, topic := range topics {
		subscriptions = subscriptions.With(topic, subscriptionToJSON(newest[topic]))
	}
	consumer, kind, model := state.Members[0].Consumer, "CONSUME_PASSIVELY", "CLUSTERING"
	if consumer.GetPulls() {
		kind = "CONSUME_ACTIVELY"
	}
	if consumer.GetBroadcast() {
		model = "BROADCASTING"
	}
	return withJSON(object{}.With("connectionSet", connections).With("consumeFromWhere", startNames[consumer.GetStart()]).
		With("consumeType", kind).With("messageModel", model).With("subscriptionTable", subscriptions))
}

func getProducers(r *request) *messages.GetProducers {
	return &messages.GetProducers{Group: r.text("producerGroup")}
}

// producersReply writes ProducerConnection.
func producersReply(_ *call, found *messages.Producers) reply {
	var connections []object
	for _, producer := range found.Producers {
		connections = append(connections, connectionToJSON(producer.Client))
	}
	return withJSON(object{}.With("connectionSet", connections))
}

func listProducers(*request) *messages.GetProducers { return &messages.GetProducers{} }

// allProducersReply writes ProducerTableInfo.
func allProducersReply(_ *call, found *messages.Producers) reply {
	type producerJSON struct {
		ClientID string `json:"clientId"`
		Language string `json:"language"`
		HeardMS  int64  `json:"lastUpdateTimestamp"`
		Address  string `json:"remoteIP"`
		Version  int32  `json:"version"`
	}
	groups := map[string][]producerJSON{}
	for _, p := range found.Producers {
		groups[p.Group] = append(groups[p.Group], producerJSON{p.Client.GetId(), p.Client.GetLanguage(), p.HeardMs, p.Client.GetAddress(), p.Client.GetVersion()})
	}
	return withJSON(object{}.With("data", groups))
}
