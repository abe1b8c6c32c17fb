package lean

import (
	"encoding/json"
	"strconv"
	"time"
)

const (
	codeQueryOffset  = 14
	codeCommitOffset = 15
	codeHeartbeat    = 34
	codeSendBack     = 36
	codeMembers      = 38
	codeLock         = 41
	codeUnlock       = 42
	codePutGroup     = 200
	codeListGroups   = 201
	codeResetOffsets = 222

	brokerName = "broker-a" // of every broker that the tests start
)

// MembersChanged is the code of the Notice that tells a consumer to rebalance.
const MembersChanged = 40

// Group is the stored settings of a consumer group.
type Group struct {
	Name          string `json:"groupName"`
	ConsumeEnable bool   `json:"consumeEnable"`
	RetryQueues   int    `json:"retryQueueNums"`
	RetryMaxTimes int    `json:"retryMaxTimes"`
}

// PutGroup makes or changes a group on a broker.
func (c *Conn) PutGroup(group Group) error { return c.post(codePutGroup, group) }

// Groups lists a broker's groups by name.
func (c *Conn) Groups() (map[string]Group, error) {
	var list struct {
		Groups map[string]Group `json:"subscriptionGroupTable"`
	}
	err := c.fetch(codeListGroups, nil, &list)
	return list.Groups, err
}

// Member is a clustering push consumer of one topic.
type Member struct {
	ClientID, Group, Topic, Tags string
}

// Heartbeat joins the member to its group for as long as the connection is open.
func (c *Conn) Heartbeat(m Member) error {
	return c.post(codeHeartbeat, object{
		"clientID":        m.ClientID,
		"producerDataSet": []object{},
		"consumerDataSet": []object{{
			"groupName": m.Group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
			"consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
			"subscriptionDataSet": []object{{
				"topic": m.Topic, "subString": m.Tags, "expressionType": "TAG", "subVersion": time.Now().UnixMilli(),
			}},
		}},
	})
}

// Members lists the client ids with which this connection shares a group's queues.
func (c *Conn) Members(group string) ([]string, error) {
	var list struct {
		IDs []string `json:"consumerIdList"`
	}
	err := c.fetch(codeMembers, Fields{"consumerGroup": group}, &list)
	return list.IDs, err
}

// CommitOffset stores how far a group has read.
func (c *Conn) CommitOffset(group string, queue Queue, offset int64) error {
	fields := queue.with(Fields{"consumerGroup": group, "commitOffset": strconv.FormatInt(offset, 10)})
	_, err := c.succeed(codeCommitOffset, fields, nil)
	return err
}

// GroupOffset is where a group should read on from. NotFound leaves that to the client.
func (c *Conn) GroupOffset(group string, queue Queue) (int64, error) {
	return c.offset(codeQueryOffset, queue.with(Fields{"consumerGroup": group}))
}

// ResetOffsets moves a group to each queue's first message from a time on.
func (c *Conn) ResetOffsets(group, topic string, unixMillis int64) error {
	_, err := c.succeed(codeResetOffsets, Fields{
		"group": group, "topic": topic, "timestamp": strconv.FormatInt(unixMillis, 10), "isForce": "true",
	}, nil)
	return err
}

// SendBack asks for a message again after a delay level, within the group's limit on retries.
func (c *Conn) SendBack(group, topic string, logOffset int64, level int) error {
	_, err := c.succeed(codeSendBack, Fields{
		"group": group, "originTopic": topic, "offset": strconv.FormatInt(logOffset, 10),
		"delayLevel": strconv.Itoa(level), "unitMode": "false",
	}, nil)
	return err
}

// Lock takes or renews a client's lock on a queue, and reports whether it has it.
func (c *Conn) Lock(group, clientID string, queue Queue) (bool, error) {
	reply, err := c.exchange(codeLock, lockRequest(group, clientID, queue))
	if err != nil {
		return false, err
	}
	var granted struct {
		Queues []object `json:"lockOKMQSet"`
	}
	err = json.Unmarshal(reply.Body, &granted)
	return len(granted.Queues) == 1, err
}

// Unlock gives up a lock, if the client has it.
func (c *Conn) Unlock(group, clientID string, queue Queue) error {
	return c.post(codeUnlock, lockRequest(group, clientID, queue))
}

func lockRequest(group, clientID string, queue Queue) object {
	return object{
		"consumerGroup": group, "clientId": clientID,
		"mqSet": []object{{"brokerName": brokerName, "topic": queue.Topic, "queueId": queue.ID}},
	}
}

type object = map[string]any

// post makes a request with a JSON body.
func (c *Conn) post(code int, request any) error {
	_, err := c.exchange(code, request)
	return err
}

// exchange is post with the reply.
func (c *Conn) exchange(code int, request any) (Frame, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return Frame{}, err
	}
	return c.succeed(code, nil, body)
}
