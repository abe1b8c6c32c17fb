package decide

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/ledger"
)

const (
	// firstRetryLevel is the delay level of a first retry. Each further one is a level higher.
	firstRetryLevel = 3
	maxFailureBytes = 1024
)

// maxRetries is the client's limit if it has one, and otherwise the group's.
func (d *Decider) maxRetries(group string, clients *int32) int32 {
	if clients != nil && *clients >= 0 {
		return *clients
	}
	return d.groupOrDefault(group).MaxRetries
}

func (d *Decider) groupOrDefault(name string) *messages.Group {
	return cmp.Or(d.ledger.Group(name), messages.DefaultGroup(name))
}

// toDeadLetter returns the group's dead-letter topic, and a copy of a message for it.
func (d *Decider) toDeadLetter(group string, fields messages.Fields) (*ledger.Topic, messages.Record, *messages.Error) {
	topic, refusal := d.ensureTopic(catalog.NewTopic(messages.DeadLetterTopic(group), 1, catalog.ReadWrite))
	if refusal != nil {
		return nil, nil, refusal
	}
	fields.Topic, fields.QueueID, fields.Properties = topic.Config.Name, -1, withoutDelay(fields.Properties)
	return topic, messages.AppendRecord(nil, &fields), nil
}

// withFailure adds as much of a consumer's reason as there is room for.
func withFailure(properties messages.Properties, reason string) messages.Properties {
	room := min(maxFailureBytes, messages.MaxPropertiesBytes-stampBytes-len(properties))
	if reason == "" || room <= 0 {
		return properties
	}
	reason = strings.ToValidUTF8(reason[:min(len(reason), room)], "")
	return properties.Append(messages.PropertyFailure, strings.NewReplacer("\x01", " ", "\x02", " ").Replace(reason))
}

// retry stores a copy of a message that is sent back: as a timer for the group's retry topic, as a dead
// letter once its retries are used up, or straight in the retry topic if it is a dead letter that is redriven.
// It does so whatever brokerPermission says: a broker that is being drained still has consumers.
func (d *Decider) retry(msg *local.Retry) *messages.Error {
	request, fields := msg.Request, messages.Record(msg.Record).Fields()
	group := d.groupOrDefault(request.Group)
	if request.Redrive && (fields.Topic != messages.DeadLetterTopic(group.Name) || group.RetryQueues <= 0) {
		return messages.Errorf(messages.Error_BAD_REQUEST, "only a dead letter of group %s can be redriven, and only if the group has a retry queue", group.Name)
	}
	if group.RetryQueues <= 0 {
		return nil // the group is set to have no retries
	}
	if d.lacksSlave() {
		return d.noSlave()
	}
	var deadQueue messages.QueueID
	if request.Redrive {
		var refusal *messages.Error
		if deadQueue, refusal = d.checkRedrive(msg.Record, request); refusal != nil {
			return refusal
		}
	}
	fields.Properties = d.retryProperties(fields, request)
	if len(fields.Properties) > messages.MaxPropertiesBytes {
		return messages.Errorf(messages.Error_BAD_MESSAGE, "the properties have no room for those of a retry")
	}
	fields.Properties = withFailure(fields.Properties, request.Reason)
	if refusal := d.takeRoom(len(msg.Record), d.disk.GetRetryBytes()); refusal != nil {
		return refusal
	}
	givenUp := request.DelayLevel < 0 || fields.Retries >= d.maxRetries(group.Name, request.MaxRetries)
	level := cmp.Or(int64(request.DelayLevel), firstRetryLevel+int64(max(fields.Retries, 0)))
	config := catalog.NewTopic(messages.RetryTopic(group.Name), group.RetryQueues, catalog.ReadWrite)
	if givenUp && !request.Redrive {
		config = catalog.NewTopic(messages.DeadLetterTopic(group.Name), 1, catalog.ReadWrite)
	}
	topic, refusal := d.ensureTopic(config)
	if refusal != nil {
		return refusal
	}
	if !d.topicWritable(topic.Config, nil) {
		return notWritable(config.Name)
	}
	queueID, refusal := d.queueFor(topic.Config, -1, nil)
	if refusal != nil {
		return refusal
	}
	fields.Topic, fields.Retries = config.Name, max(fields.Retries, fields.Retries+1)
	switch {
	case request.Redrive:
		fields.Retries = 0
		_, logOffset := d.openEntry().AddMessage(topic, 0, messages.AppendRecord(nil, &fields), nil) // one queue keeps them in order
		d.ledger.NoteRedrive(deadQueue, messages.Record(msg.Record).QueueOffset(), logOffset)
	case givenUp:
		d.openEntry().AddMessage(topic, queueID, messages.AppendRecord(nil, &fields), nil)
	default:
		d.openEntry().AddTimer(topic, queueID, messages.AppendRecord(nil, &fields), nil, levelDue(d.settings.DelayLevels, level, d.broker.Now()))
	}
	return nil
}

// retryProperties returns the properties of a message's copy, which name the topic and the ids that it first had.
func (d *Decider) retryProperties(fields messages.Fields, request *messages.SendBack) messages.Properties {
	properties := withoutDelay(fields.Properties).Without(messages.PropertyFailure, messages.PropertyRedriven)
	if properties.Get(messages.PropertyRetryTopic) == nil {
		properties = properties.Append(messages.PropertyRetryTopic, fields.Topic)
	}
	if properties.Get(messages.PropertyOriginID) == nil {
		properties = properties.Append(messages.PropertyOriginID, string(messages.AppendOffsetID(nil, d.settings.Host(), request.LogOffset)))
	}
	if properties.Get(messages.PropertyUniqueID) == nil { // this is the id that its first consumer saw
		properties = properties.Append(messages.PropertyUniqueID, string(properties.Get(messages.PropertyOriginID)))
	}
	if request.Redrive {
		properties = properties.Append(messages.PropertyRedriven, strconv.FormatInt(request.LogOffset, 10))
	}
	return properties
}

func (d *Decider) lacksSlave() bool { return d.settings.SyncMaster && !d.broker.SlaveInSync() }

// noSlave refuses a send-back that could not be confirmed. Its consumer keeps the
// message and sends it back again, so storing it each time would multiply it.
func (d *Decider) noSlave() *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "broker %s is a SYNC_MASTER with no slave in step, and takes no message back until it has one", d.settings.Name)
}

// IsSendBackTopic reports whether a send to a topic is a consumer's way of handing a message back.
func IsSendBackTopic(topic []byte) bool {
	return bytes.HasPrefix(topic, []byte(messages.RetryTopic(""))) || bytes.HasPrefix(topic, []byte(messages.DeadLetterTopic("")))
}

// skipRetries ends all of a group's retries that are not due. Each is dropped when its time comes.
func (d *Decider) skipRetries(group string) proto.Message {
	topic := d.ledger.Topic(messages.RetryTopic(group))
	if topic == nil {
		return new(messages.RetriesSkipped)
	}
	waiting := d.ledger.WaitingRetries(topic.Config.Generation).Count
	if waiting == 0 {
		return new(messages.RetriesSkipped)
	}
	_, pending := d.ledger.Timers()
	skip := &messages.RetryTimers{Generation: topic.Config.Generation, SkippedBefore: d.LogEnd()}
	if refusal := d.record(&messages.Change{RetryTimers: []*messages.RetryTimers{skip}, PendingTimers: new(max(0, pending-waiting))}); refusal != nil {
		return refusal
	}
	return &messages.RetriesSkipped{Retries: waiting}
}
