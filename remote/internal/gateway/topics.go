package gateway

import (
	"strings"

	"github.com/troupemq/troupe/messages"
)

const singleTag, multiTag = "SINGLE_TAG", "MULTI_TAG"

// topicJSON is TopicConfig.
type topicJSON struct {
	Attributes  map[string]string `json:"attributes"`
	Ordered     bool              `json:"order"`
	Perm        int32             `json:"perm"`
	ReadQueues  int32             `json:"readQueueNums"`
	FilterType  string            `json:"topicFilterType"`
	Name        string            `json:"topicName"`
	SysFlag     int32             `json:"topicSysFlag"`
	WriteQueues int32             `json:"writeQueueNums"`
}

// topicTableJSON is TopicConfigSerializeWrapper.
type topicTableJSON struct {
	Version versionJSON          `json:"dataVersion"`
	Topics  map[string]topicJSON `json:"topicConfigTable"`
}

func topicToJSON(t *messages.Topic) topicJSON {
	out := topicJSON{
		Attributes: table(t.Attributes), Ordered: t.Ordered, Perm: t.Perm, ReadQueues: t.ReadQueues,
		FilterType: singleTag, Name: t.Name, SysFlag: t.SysFlag, WriteQueues: t.WriteQueues,
	}
	if t.MultiTag {
		out.FilterType = multiTag
	}
	return out
}

func (t topicJSON) message(name string) *messages.Topic {
	return &messages.Topic{
		Name: name, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag,
		Ordered: t.Ordered, MultiTag: t.FilterType == multiTag, Attributes: t.Attributes,
	}
}

func putTopic(r *request) *messages.PutTopic {
	put := &messages.PutTopic{Topic: &messages.Topic{
		Name:        r.text("topic"),
		ReadQueues:  r.int32("readQueueNums"),
		WriteQueues: r.int32("writeQueueNums"),
		Perm:        r.int32("perm"),
		SysFlag:     r.int32Or("topicSysFlag", 0),
		Ordered:     r.boolOr("order", false),
		MultiTag:    r.optionalText("topicFilterType") == multiTag,
	}}
	for change := range strings.SplitSeq(r.optionalText("attributes"), ",") {
		change = strings.TrimSpace(change)
		switch key, value, hasValue := strings.Cut(change, "="); {
		case change == "":
		case key == "+cleanup.policy" && strings.EqualFold(value, "COMPACTION"):
			r.fail(messages.Error_NOT_SUPPORTED, "compacted topics are not supported: every message expires after fileReservedTime")
		case len(key) > 1 && key[0] == '+' && hasValue:
			put.Topic.Attributes = table(put.Topic.Attributes)
			put.Topic.Attributes[key[1:]] = value
		case len(key) > 1 && key[0] == '-' && !hasValue:
			put.RemovedAttributes = append(put.RemovedAttributes, key[1:])
		default:
			r.failField("attributes", []byte(change), "+key=value or -key")
		}
	}
	return put
}

func deleteTopic(r *request) *messages.DeleteTopic {
	return &messages.DeleteTopic{Name: r.text("topic")}
}

func listTopics(*request) *messages.GetTopics { return &messages.GetTopics{} }

func topicsReply(_ *call, topics *messages.Topics) reply {
	body := topicTableJSON{Version: versionToJSON(topics.Version), Topics: map[string]topicJSON{}}
	for _, t := range topics.Topics {
		body.Topics[t.Name] = topicToJSON(t)
	}
	return withJSON(body)
}

func getTopic(r *request) *messages.GetTopics {
	return &messages.GetTopics{Name: new(r.text("topic"))}
}

func topicReply(_ *call, topics *messages.Topics) reply {
	if len(topics.Topics) == 0 {
		return failed(messages.Errorf(messages.Error_NO_TOPIC, "the topic does not exist"))
	}
	return withJSON(topicToJSON(topics.Topics[0]))
}

func listAllTopics(*request) *messages.ListTopicNames { return &messages.ListTopicNames{} }

func listClusterTopics(r *request) *messages.ListTopicNames {
	return &messages.ListTopicNames{Cluster: r.text("cluster")}
}

func listSystemTopics(*request) *messages.ListTopicNames {
	return &messages.ListTopicNames{System: true}
}

func topicNamesReply(_ *call, names *messages.TopicNames) reply {
	return withJSON(struct {
		BrokerAddress string   `json:"brokerAddr,omitempty"`
		Names         []string `json:"topicList"`
	}{names.BrokerAddress, list(names.Names)})
}
