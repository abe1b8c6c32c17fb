package access

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// copies makes a record for each origin, at queue offsets from 0.
func copies(topic string, origins ...string) (all []byte) {
	for offset, origin := range origins {
		record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("x"), Properties: messages.Properties(nil).Append(messages.PropertyRetryTopic, origin)})
		all = messages.Record(record).AppendStored(all, 0, int64(offset), 0, nil)
	}
	return all
}

func TestCopyIsWrittenOnlyWithARightToItsOrigin(t *testing.T) {
	g := newGuard(t, sample(t)+`
  - accessKey: tenant-app
    secretKey: 01234567
    topicPerms: [east%orders=SUB]
    groupPerms: [east%billing=SUB]
`)
	shop := g.as("shop-app", "01234567")
	for _, topic := range []string{"%RETRY%billing", "%DLQ%billing"} {
		assert.Nil(t, shop.Check(&messages.Send{Records: copies(topic, "orders", "prices")}))
		assert.NotNil(t, shop.Check(&messages.Send{Records: copies(topic, "orders", "payroll")}))
		assert.NotNil(t, shop.Check(&messages.Send{Records: copies(topic, "payroll\x02RETRY_TOPIC\x01orders")}))
		assert.NotNil(t, shop.Check(&messages.Send{Records: copies(topic, "orders\x02TIMER_DEL_UNIQKEY\x01id")}))
		assert.NotNil(t, shop.Check(&messages.SendReply{Record: copies(topic, "payroll")}))
	}
	assert.NotNil(t, shop.Check(&messages.Send{Records: records("%RETRY%billing")}))
	assert.NotNil(t, shop.Check(&messages.SendReply{Record: records("%RETRY%billing")}))
	tenant := g.as("tenant-app", "01234567")
	assert.Nil(t, tenant.Check(&messages.Send{Records: copies("%RETRY%east%billing", "orders", "east%orders")}))
	assert.NotNil(t, tenant.Check(&messages.Send{Records: copies("%RETRY%east%billing", "payroll")}))
}

func TestCopyIsReadOnlyWithARightToItsOrigin(t *testing.T) {
	shop := newGuard(t, sample(t)).as("shop-app", "01234567")
	answer := func(request, answer proto.Message) proto.Message {
		grant, refusal := shop.Authorize(nil, request)
		require.Nil(t, refusal)
		return grant.Amend(answer)
	}
	for _, topic := range []string{"%RETRY%billing", "%DLQ%billing"} {
		pull, find := &messages.Pull{Group: "billing", Topic: topic}, &messages.FindMessages{Topic: topic}
		pulled := answer(pull, &messages.Pulled{Records: copies(topic, "orders", "payroll", "orders"), NextOffset: 3})
		assert.True(t, proto.Equal(&messages.Pulled{Records: copies(topic, "orders"), NextOffset: 1}, pulled), "nothing is passed over")
		found := answer(find, &messages.Found{Records: copies(topic, "orders", "payroll")})
		assert.True(t, proto.Equal(&messages.Found{Records: copies(topic, "orders")}, found))

		assert.IsType(t, new(messages.Error), answer(pull, &messages.Pulled{Records: copies(topic, "payroll", "orders")}))
		assert.IsType(t, new(messages.Error), answer(find, &messages.Found{Records: copies(topic, "payroll")}))
		assert.IsType(t, new(messages.Error), answer(&messages.GetMessage{}, &messages.Found{Records: copies(topic, "audit")}))
		assert.NotNil(t, shop.AuthorizePush(&messages.HandleMessage{Record: copies(topic, "payroll")}))
	}
}
