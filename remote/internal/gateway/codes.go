package gateway

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Codes are the requests that a port serves, by RocketMQ's RequestCode.
type Codes map[int32]row

// The codes that are also named outside the tables.
const (
	codeGetOffset  = 14
	codeGetMembers = 38
	codeSendBatch  = 320
)

// RegistryCodes are those of a name server.
var RegistryCodes = Codes{
	100: on(putValue, done),
	101: on(getValue, valueReply),
	102: on(deleteValue, done),
	103: on(register, registeredReply).judgedFirst(new(messages.Register)),
	104: on(unregister, done),
	105: on(getRoute, routeReply),
	106: on(getCluster, clusterReply),
	205: on(setWritable(false), topicCountReply("wipeTopicCount")),
	206: on(listAllTopics, topicNamesReply),
	216: on(deleteRoute, done),
	219: on(listValues, valuesReply),
	224: on(listClusterTopics, topicNamesReply),
	304: on(listSystemTopics, topicNamesReply),
	319: on(getSettings, settingsReply),
	322: on(compareVersion, comparedReply),
	327: on(setWritable(true), topicCountReply("addTopicCount")),
	904: on(renewLease, renewedReply),
}

// BrokerCodes are those of a broker.
var BrokerCodes = Codes{
	10:             {send: readLongSend},
	11:             on(pull, pulledReply),
	12:             on(findMessages, foundReply),
	codeGetOffset:  on(getOffset, offsetReply),
	15:             on(commitOffset, done),
	17:             on(putTopic, done),
	21:             on(listTopics, topicsReply),
	25:             on(updateSettings, done),
	26:             on(getSettings, settingsReply),
	28:             on(getRuntime, runtimeReply),
	29:             on(searchOffset, offsetReply),
	30:             on(getQueue(false), maxOffsetReply),
	31:             on(getQueue(false), minOffsetReply),
	32:             on(getQueue(true), firstTimeReply),
	33:             on(getMessage, messageReply),
	34:             on(heartbeat, done),
	35:             on(goodbye, done),
	36:             on(sendBack, done),
	37:             on(endTransaction, done),
	codeGetMembers: on(getMembers, membersReply),
	41:             on(lockQueues, lockedReply),
	42:             on(unlockQueues, done),
	43:             on(getAllOffsets, allOffsetsReply),
	46:             on(checkSubscription, done),
	200:            on(putGroup, done),
	201:            on(listGroups, groupsReply),
	202:            on(getTopicState, topicStateReply),
	203:            on(getGroupState, consumersReply),
	204:            on(getProducers, producersReply),
	207:            on(deleteGroup, done),
	208:            on(getGroupProgress, groupProgressReply),
	215:            on(deleteTopic, done),
	222:            on(resetOffsets, movedReply),
	223:            on(getMemberOffsets, memberOffsetsReply),
	300:            on(getReaders, readersReply),
	303:            on(getTimeSpans, timeSpansReply),
	305:            on(listSystemTopics, topicNamesReply),
	307:            on(inspectConsumer, reportReply),
	309:            on(consumeDirectly, handledReply),
	310:            {send: readShortSend},
	314:            on(cloneOffsets, done),
	315:            on(getTraffic, trafficReply),
	317:            on(getBrokerProgress, brokerProgressReply),
	codeSendBatch:  {send: readShortSend},
	324:            on(sendReply(readLongSend), replySentReply),
	325:            on(sendReply(readShortSend), replySentReply),
	328:            on(listProducers, allProducersReply),
	351:            on(getTopic, topicReply),
	352:            on(getGroup, groupReply),
	361:            on(pull, pulledReply),
}

// row translates one request code.
type row struct {
	decode func(*request) proto.Message
	encode func(*call, proto.Message) reply
	// send is set instead for sends, many of which make one message.
	send func(*request) sendHeader
	// costly is set where decoding can take far more memory than the frame: access control judges it beforehand.
	costly proto.Message
}

func (r row) judgedFirst(empty proto.Message) row {
	r.costly = empty
	return r
}

// on pairs the function that makes a frame's message with the one that makes
// the reply to its answer. Errors reach neither.
func on[Asked, Answer proto.Message](decode func(*request) Asked, encode func(*call, Answer) reply) row {
	return row{
		decode: func(r *request) proto.Message { return decode(r) },
		encode: func(k *call, answer proto.Message) reply {
			expected, ok := answer.(Answer)
			if !ok {
				return failed(messages.Errorf(messages.Error_INTERNAL, "%T was answered with %T", k.asked, answer))
			}
			return encode(k, expected)
		},
	}
}

func done(*call, *messages.Done) reply { return reply{} }
