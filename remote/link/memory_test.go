package link

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

// newSmallPair requires, after the test, that all of its budget has come back.
func newSmallPair(t *testing.T, vital bool) (*pair, *budget.Budget) {
	memory := budget.New(256 << 20)
	t.Cleanup(func() {
		for _, share := range memory.Shares() {
			assert.Zero(t, share.UsedBytes(), share.Name())
		}
	})
	p := newPair(t, func(l *limits) { l.roomWait = time.Millisecond })
	target := brokerTargets(p.broker.pid)[BrokerTarget]
	target.Vital = vital
	server := p.broker.hub.NewServer(Targets{BrokerTarget: target}, nil)
	server.ChargeTo(memory)
	p.server.Store(server)
	return p, memory
}

// crowd leaves a share room only for small things, until it is freed.
func crowd(share *budget.Share) (free func()) {
	share.Add(share.MostBytes())
	return func() { share.Return(share.MostBytes()) }
}

func TestAPayloadThatFindsNoMemoryIsRefusedAndItsStreamGoesOn(t *testing.T) {
	p, memory := newSmallPair(t, false)
	for _, share := range []*budget.Share{memory.Arriving, memory.Work} {
		free := crowd(share)
		p.client.ask(p.remote, 1, sendOf(1<<20))
		assert.Contains(t, p.client.refused(1, messages.Error_UNAVAILABLE), "memory for")
		p.roundTrip()
		free()
	}

	memory.Work.Add(memory.Work.LimitBytes())
	p.client.ask(p.remote, 2, sendOf(100_000))
	assert.Contains(t, p.client.refused(2, messages.Error_UNAVAILABLE), "memory for")
	memory.Work.Return(memory.Work.LimitBytes())

	p.client.ask(p.remote, 3, sendOf(messages.MaxSendBytes))
	send, sender := expect[*messages.Send](p.broker)
	require.Len(t, send.Records, messages.MaxSendBytes)
	p.broker.answer(sender, &messages.Sent{})
	answered[*messages.Sent](p.client, 3)
}

func TestARequestIsNotDecodedWithoutMemoryForWhatItBecomes(t *testing.T) {
	p, _ := newSmallPair(t, false)
	p.client.ask(p.remote, 1, &messages.Heartbeat{ProducerGroups: make([]string, 300_000)})
	assert.Contains(t, p.client.refused(1, messages.Error_BAD_REQUEST), "this node has 28 MiB for one")
}

func TestAnAnswerThatFindsNoMemoryIsReplaced(t *testing.T) {
	p, memory := newSmallPair(t, false)
	pull := func(number uint32) {
		p.client.ask(p.remote, number, &messages.Pull{HoldMs: 1000})
		_, sender := expect[*messages.Pull](p.broker)
		p.broker.answer(sender, &messages.Pulled{Records: make([]byte, 15<<20)})
	}
	free := crowd(memory.Replies)
	pull(1)
	assert.Contains(t, p.client.refused(1, messages.Error_UNAVAILABLE), "memory for unread replies")
	free()
	pull(2)
	assert.Len(t, answered[*messages.Pulled](p.client, 2).Records, 15<<20)
}

func TestAVitalStreamIsServedHoweverFullTheBudgetIs(t *testing.T) {
	p, memory := newSmallPair(t, true)
	p.roundTrip()
	for _, share := range memory.Shares() {
		share.Add(share.LimitBytes())
		defer share.Return(share.LimitBytes())
	}
	large := make([]byte, 1<<20)
	p.client.ask(p.remote, 1, &messages.GetOffset{Topic: string(large)})
	_, sender := expect[*messages.GetOffset](p.broker)
	p.broker.answer(sender, &messages.Found{Records: large})
	answered[*messages.Found](p.client, 1)
}

func TestAnAnswerForAStreamThatIsGoneReturnsItsMemory(t *testing.T) {
	p, memory := newSmallPair(t, false)
	p.client.ask(p.remote, 1, &messages.Pull{HoldMs: 1000})
	_, sender := expect[*messages.Pull](p.broker)
	p.client.hub.Close()
	eventually(t, func() bool {
		process, _ := p.broker.hub.resolve(sender)
		_, gone := process.(unreachable)
		return gone
	})

	pulled := &messages.Pulled{Records: make([]byte, 1000)}
	pulled.SetLease(memory.Replies.AddLease(len(pulled.Records)))
	p.broker.answer(sender, pulled)
	assert.Zero(t, memory.Replies.UsedBytes())
	runtime.KeepAlive(pulled) // or the garbage collector might return it
}
