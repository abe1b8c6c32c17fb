//go:build memory && linux && !race

package node

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// announced is what a heartbeat says: so many groups, each with so many topics and one filter on them all.
type announced struct {
	groups, topics int
	filter         string
}

// body is the heartbeat of a client, whose name is also in those of its groups and topics.
func (a announced) body(client string) []byte {
	type object = map[string]any
	var consumers []object
	for group := range a.groups {
		name := fmt.Sprint(client, "-", group)
		subscriptions := []object{{"topic": "%RETRY%" + name, "subString": "*"}}
		for topic := range a.topics {
			subscriptions = append(subscriptions, object{"topic": fmt.Sprint(client, "-", topic), "subString": a.filter, "expressionType": "SQL92"})
		}
		consumers = append(consumers, object{"groupName": name, "subscriptionDataSet": subscriptions})
	}
	body, _ := json.Marshal(object{"clientID": client, "consumerDataSet": consumers}) // it has only text
	return body
}

func (a announced) send(conn *rmqclient.Conn, client string) (rmqclient.Frame, error) {
	const codeHeartbeat = 34
	return conn.Call(codeHeartbeat, nil, a.body(client))
}

// longFilter has 60 KB, and takes far more once it is compiled.
var longFilter = "a=1" + strings.Repeat(" OR a=1", 8500)

// startWithMember starts a broker with GOMEMLIMIT=256MiB and a consumer, which must still work after the test.
func startWithMember(t *testing.T) *cappedServer {
	server := newCapped(t, 342)
	server.start(t)
	queue, broker := NewQueue(t, server.Server), Dial(t, server.Broker)
	member := rmqclient.Member{ClientID: "early", Group: "billing", Topic: queue.Topic, Tags: "*"}
	require.NoError(t, broker.Heartbeat(member))
	t.Cleanup(func() {
		assert.NoError(t, broker.Heartbeat(member))
		Put(t, broker, queue, "after")
		assert.NoError(t, broker.CommitOffset(member.Group, queue, 1))
		assert.True(t, Must(broker.Lock(member.Group, member.ClientID, queue))(t))
		assert.NoError(t, server.audit())
	})
	return server
}

func TestAHeartbeatPastTheLimitsIsRefusedUnderAMemoryCap(t *testing.T) {
	for name, beat := range map[string]announced{
		"groups":         {50_000, 1, "TRUE"},
		"one group more": {5001, 1, "TRUE"},
		"subscriptions":  {1, 80_000, "TRUE"},
		"filters":        {1, 105, longFilter},
	} {
		t.Run(name, func(t *testing.T) {
			Parallel(t)
			broker := Dial(t, startWithMember(t).Broker)
			groups := len(Must(broker.Groups())(t))
			// The gateway may refuse it first, for what it would take to decode.
			assert.Regexp(t, "the limit is|the request needs", Must(beat.send(broker, "greedy"))(t).Remark)
			assert.Equal(t, groups, len(Must(broker.Groups())(t)))
		})
	}
}

func TestHeartbeatsOnManyConnectionsStayUnderAMemoryCap(t *testing.T) {
	for name, beat := range map[string]announced{
		"groups":        {400, 1, "TRUE"},
		"subscriptions": {1, 4000, "TRUE"},
		"filters":       {1, 3, longFilter},
	} {
		t.Run(name, func(t *testing.T) {
			Parallel(t)
			const atATime, each = 4, 12
			conns := dialMany(t, startWithMember(t).Broker, atATime*each)
			var refused atomic.Int64
			atOnce(t, atATime, func(first int) error {
				for i := first; i < len(conns); i += atATime {
					reply, err := beat.send(conns[i], fmt.Sprint("c", i))
					if err != nil {
						return err
					}
					if strings.Contains(reply.Remark, "memory") {
						refused.Add(1)
					}
				}
				return nil
			})
			assert.Positive(t, refused.Load())
			assert.Less(t, int(refused.Load()), len(conns))
		})
	}
}

func TestTopicsAreRefusedBeforeTheyPassAMemoryCap(t *testing.T) {
	Parallel(t)
	broker := Dial(t, startWithMember(t).Broker)
	var err error
	for i := 0; err == nil && i < 150; i++ {
		err = broker.CreateTopic(fmt.Sprint("wide-", i), 1000)
	}
	assert.ErrorContains(t, err, "memory for topics and groups")
}
