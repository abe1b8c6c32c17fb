package remoting

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

const busy = 14

func newSmallRig(t *testing.T, roomWait time.Duration) (*rig, *budget.Budget) {
	memory := budget.New(256 << 20)
	return newRig(t, translate.BrokerCodes, func(c *Config) { c.Budget, c.Limits.RoomWait = memory, roomWait }), memory
}

// crowd has others take so much of a share, until it is freed.
func crowd(share *budget.Share, bytes int64) (free func()) {
	share.Add(bytes)
	return func() { share.Return(bytes) }
}

func TestAFrameThatFindsNoMemoryIsRefusedAndItsConnectionGoesOn(t *testing.T) {
	g, memory := newSmallRig(t, time.Millisecond)
	defer crowd(memory.Arriving, memory.Arriving.MostBytes())()
	c, body := g.dial(), strings.Repeat("x", 1<<20)
	c.send(sendOf(1, body, nil), sendOf(2, body, fields{"i": "k\x01" + body[:30_000]}), sendOf(3, "small", nil))
	assert.Contains(t, c.expect(1, busy).Remark, "memory for arriving requests is full")
	c.expect(2, busy)
	g.store(g.next())
	c.expect(3, 0)
	assert.Empty(t, g.asked)
}

func TestAFrameWaitsForAllOfItsMemoryAtOnce(t *testing.T) {
	g, memory := newSmallRig(t, time.Hour)
	free := crowd(memory.Arriving, memory.Arriving.MostBytes())
	c, whole := g.dial(), sendOf(1, strings.Repeat("x", 1<<20), nil).bytes()
	_, err := c.Write(whole[:2*smallestReadBytes])
	require.NoError(t, err)
	eventually(t, func() bool { return memory.Arriving.Refusals() > 0 })

	free()
	eventually(t, func() bool { return memory.Arriving.UsedBytes() >= int64(len(whole)) })
	_, err = c.Write(whole[2*smallestReadBytes:])
	require.NoError(t, err)
	g.store(g.next())
	c.expect(1, 0)
}

func TestJSONIsNotDecodedWithoutMemoryForWhatItBecomes(t *testing.T) {
	g, memory := newSmallRig(t, time.Hour)
	heartbeat := func(opaque int32, groups int) frame {
		return frame{Code: 34, Opaque: opaque, body: `{"clientID":"c","consumerDataSet":[` + strings.Repeat("{},", groups) + `{}]}`}
	}
	c := g.dial()
	c.send(heartbeat(1, 100_000))
	assert.Contains(t, c.expect(1, 1).Remark, "this node has 28 MiB for one")

	free := crowd(memory.Work, memory.Work.MostBytes())
	c.send(heartbeat(2, 1000))
	c.expect(2, busy)
	free()
	c.send(heartbeat(3, 1000))
	g.next()
	assert.Greater(t, memory.Work.UsedBytes(), int64(500_000), "it counts until it is answered")
}

func TestAnAnswerThatFindsNoMemoryLosesNoMessage(t *testing.T) {
	g, memory := newSmallRig(t, time.Hour)
	defer crowd(memory.Replies, memory.Replies.MostBytes())()
	c, large := g.dial(), make([]byte, 1<<20)
	c.send(heldPull(1))
	g.answer(g.next(), &messages.Pulled{Records: large, NextOffset: 8})
	assert.Equal(t, "7", c.expect(1, 20).Fields["nextBeginOffset"], "it is told to pull again from where it was")

	c.send(frame{Code: 33, Opaque: 2, Fields: fields{"offset": "0"}})
	g.answer(g.next(), &messages.Found{Records: large})
	c.expect(2, busy)

	c.send(frame{Code: 41, Opaque: 4, body: `{"consumerGroup":"g","clientId":"c"}`})
	g.answer(g.next(), &messages.Locked{Queues: []*messages.QueueName{{Topic: string(large)}}})
	assert.Contains(t, c.expect(4, 2).Remark, "was served", "it has had its effect, and so is uncertain")

	reserved := &messages.Pulled{Records: large, NextOffset: 8}
	reserved.SetLease(memory.Replies.AddLease(len(large)))
	c.send(heldPull(3))
	g.answer(g.next(), reserved)
	assert.Len(t, c.expect(3, 0).body, len(large))
}
