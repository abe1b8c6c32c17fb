package client

import (
	"slices"
	"strings"

	"github.com/troupemq/troupe/actors/client/internal/consume"
	"github.com/troupemq/troupe/actors/client/internal/core"
	"github.com/troupemq/troupe/messages"
)

// DeadLetterTopic names the topic that has the messages which a group has given up on.
func DeadLetterTopic(group string) string { return messages.DeadLetterTopic(group) }

// namespace is what RocketMQ's NamespaceUtil puts before topics and groups. It may be empty.
type namespace string

// The names that all namespaces share.
var (
	systemNames    = []string{messages.TemplateTopic, "SCHEDULE_TOPIC_XXXX", "BenchmarkTest", "TRANS_CHECK_MAX_TIME_TOPIC", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", consume.ReaderGroup}
	systemPrefixes = []string{"rmq_sys_", "RMQ_SYS_", "CID_RMQ_SYS_"}
)

// splitKind parts a retry or dead-letter topic into its prefix and its group.
func splitKind(name string) (kind, rest string) {
	for _, kind := range []string{messages.RetryTopic(""), messages.DeadLetterTopic("")} {
		if rest, ok := strings.CutPrefix(name, kind); ok {
			return kind, rest
		}
	}
	return "", name
}

// wrap gives a name as brokers know it. It leaves alone one that is wrapped already.
func (n namespace) wrap(name string) string {
	if n == "" || name == "" || slices.Contains(systemNames, name) ||
		slices.ContainsFunc(systemPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
		return name
	}
	kind, rest := splitKind(n.unwrap(name))
	return kind + string(n) + "%" + rest
}

// unwrap gives a name as the application knows it.
func (n namespace) unwrap(name string) string {
	if n == "" {
		return name
	}
	kind, rest := splitKind(name)
	return kind + strings.TrimPrefix(rest, string(n)+"%")
}

func (n namespace) topic(name string) (string, error) {
	return n.checked(name, messages.CheckTopicName)
}
func (n namespace) group(name string) (string, error) {
	return n.checked(name, messages.CheckGroupName)
}

func (n namespace) checked(name string, check func(string) *messages.Error) (string, error) {
	name = n.wrap(name)
	if refusal := check(name); refusal != nil {
		return "", core.Classify(refusal)
	}
	return name, nil
}
