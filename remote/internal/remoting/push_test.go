package remoting

import (
	"net/netip"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	m "github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// session connects a client and returns the PID by which the broker knows it.
func (g *rig) session() (*client, *actor.PID) {
	c := g.dial()
	c.send(maxOffsetOf(1))
	a := g.next()
	g.answer(a, &m.QueueState{})
	c.expect(1, 0)
	return c, actor.NewPID(a.sender.Address, a.sender.Id)
}

// push asks a session. The answer comes from next.
func (g *rig) push(session *actor.PID, msg proto.Message) {
	target := g.gateway.Target
	g.system.Root.RequestWithCustomSender(session, msg, &actor.PID{Address: target.Address, Id: target.Id, RequestId: 7})
}

func (g *rig) expectRefusal(code m.Error_Code, text string) {
	g.t.Helper()
	refusal, ok := g.next().msg.(*m.Error)
	require.True(g.t, ok)
	require.Equal(g.t, code, refusal.Code, refusal.Text)
	require.Contains(g.t, refusal.Text, text)
}

func served(record m.Record) m.Record {
	record = record.AppendStored(nil, 3, 0, 1700000000500, m.Properties("UNIQ_KEY\x01AB12"))
	return record.AppendServed(nil, 8192, netip.MustParseAddrPort("127.0.0.1:10911"))
}

var pong = served(replyRecord("127.0.0.1:5000"))

func TestACheckCarriesTheHandleAndTheStamp(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c, session := g.session()
	g.system.Root.Send(session, &m.CheckTransaction{Handle: 4096, Stamp: 1700, Record: pong})
	got := c.receive()
	require.Equal(t, [2]int32{39, wire.FlagOneWay}, [2]int32{got.Code, got.Flag})
	require.Equal(t, string(pong), got.body)
	require.Equal(t, fields{"commitLogOffset": "4096", "tranStateTableOffset": "1700", "msgId": "AB12", "transactionId": "AB12",
		"offsetMsgId": "7F00000100002A9F0000000000001000", "topic": "orders"}, got.Fields)
}

func TestAPushedReplyIsAnsweredAsTheClientAnswers(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c, session := g.session()
	g.push(session, &m.PushReply{Record: pong})
	g.push(session, &m.PushReply{Record: pong})
	first, second := c.receive(), c.receive()
	require.Equal(t, [2]int32{326, 0}, [2]int32{first.Code, first.Flag})
	require.Equal(t, "pong", first.body)
	require.Subset(t, first.Fields, fields{"topic": "orders", "queueId": "3", "flag": "9", "sysFlag": "0", "reconsumeTimes": "2",
		"bornHost": "127.0.0.1:5000", "storeHost": "127.0.0.1:10911", "bornTimestamp": "1700000000000", "storeTimestamp": "1700000000500",
		"properties": string(pong.Properties())})

	c.send(frame{Code: 1, Remark: "broken", Flag: wire.FlagReply, Opaque: second.Opaque})
	g.expectRefusal(m.Error_INTERNAL, "broken")
	twice := frame{Flag: wire.FlagReply, Opaque: first.Opaque}
	c.send(twice, twice, maxOffsetOf(2))
	answer := g.next()
	requireProto(t, &m.Done{}, answer.msg)
	require.EqualValues(t, 7, answer.sender.RequestId)
	require.IsType(t, &m.GetQueue{}, g.next().msg)
}

func TestEveryPushThatAsksIsAnswered(t *testing.T) {
	t.Run("silence", func(t *testing.T) {
		g := newRig(t, translate.BrokerCodes, func(cfg *Config) { cfg.Limits.Answer = 500 * time.Millisecond })
		c := g.dial()
		c.send(maxOffsetOf(1))
		sender := g.next().sender
		g.push(actor.NewPID(sender.Address, sender.Id), &m.PushReply{Record: pong})
		g.expectRefusal(m.Error_UNCERTAIN, "did not answer")
	})
	t.Run("limit, bad messages and leaving", func(t *testing.T) {
		g := newRig(t, translate.BrokerCodes, func(cfg *Config) { cfg.Limits.Pushes = 1 })
		c, session := g.session()
		g.push(session, &m.PushReply{Record: pong})
		c.receive()
		g.push(session, &m.PushReply{Record: pong})
		g.expectRefusal(m.Error_UNAVAILABLE, "its limit")
		g.push(session, &m.PushReply{Record: pong[1:]})
		g.expectRefusal(m.Error_BAD_MESSAGE, "not one record")
		g.push(session, &m.Pull{})
		g.expectRefusal(m.Error_NOT_SUPPORTED, "Pull")
		require.NoError(t, c.Close())
		g.expectRefusal(m.Error_UNCERTAIN, "left before")
	})
}
