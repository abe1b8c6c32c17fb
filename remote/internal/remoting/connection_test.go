package remoting

import (
	"bytes"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/internal/wire"
)

func TestFramesMayArriveInAnyPieces(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	bodies := []string{"small", strings.Repeat("large", 1<<20), "small again"}
	var stream []byte
	for _, body := range bodies {
		stream = append(stream, sendOf(1, body, nil).bytes()...)
	}
	for size := 1; len(stream) > 0; size += 1 + size/8 {
		n, err := c.Write(stream[:min(size, len(stream))])
		require.NoError(t, err)
		stream = stream[n:]
	}
	for len(bodies) > 0 {
		a := g.next()
		for _, record := range recordsOf(t, a.msg.(*messages.Send).Records) {
			require.True(t, bodies[0] == string(record.Body))
			bodies = bodies[1:]
		}
		g.store(a)
	}
}

func TestAFrameOfTheLargestSizeIsRead(t *testing.T) {
	c := newRig(t, translate.BrokerCodes).dial()
	f := frame{Code: 9999}
	f.body = strings.Repeat("x", wire.MaxFrameBytes-len(f.bytes()))
	c.send(f, f)
	c.expect(0, 3)
	c.expect(0, 3)
}

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	bystander := g.dial()
	for _, bad := range []string{
		"\x00\xff\xff\xfd", "\xff\xff\xff\xff", "\x00\x00\x00\x00", "GET / HTTP/1.1\r\n",
		"\x00\x00\x00\x04\x07\x00\x00\x00", "\x00\x00\x00\x04\x00\x00\x00\x01", "\x00\x00\x00\x05\x00\x00\x00\x01{", "\x00\x00\x00\x05\x01\x00\x00\x01x",
	} {
		c := g.dial()
		_, err := c.Write(append(sendOf(1, "before", nil).bytes(), bad...))
		require.NoError(t, err)
		g.store(g.next())
		c.expect(1, 0)
		c.expectClosed()
		bystander.barrier()
	}
}

func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

func TestMemoryFollowsBytesReceivedNotAnnounced(t *testing.T) {
	const connections = 200
	g := newRig(t, translate.BrokerCodes)
	before := liveBytes()
	for range connections {
		c := g.dial()
		_, err := c.Write(append(frame{Code: 9999}.bytes(), "\x00\xff\xff\xf0\x00\x00\x00\x02{}"...))
		require.NoError(t, err)
		c.expect(0, 3)
		c.in = nil
	}
	each := (liveBytes() - before) / connections
	t.Logf("%d bytes for each connection", each)
	require.Less(t, each, int64(64<<10))
}

func TestWhatArrivedBeforeACloseIsHandedOnAndThenTheSessionEnds(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	c.send(heldPull(0))
	session := g.next().sender
	const sends = 2000
	for range sends {
		f := sendOf(1, strings.Repeat("x", 500), nil)
		f.Flag = wire.FlagOneWay
		c.send(f)
	}
	c.send(frame{Code: 15, Flag: wire.FlagOneWay, Fields: pullFields})
	c.Close()
	for got := 0; got < sends; {
		a := g.next()
		got += len(a.msg.(*messages.Send).Batches)
		g.store(a)
	}
	commit := g.next()
	require.IsType(t, &messages.CommitOffset{}, commit.msg)
	g.answer(commit, &messages.Done{})
	eventually(t, func() bool { return !g.alive(session) })
}

func TestMembersChangedIsPushedOneWay(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	c.send(heldPull(1))
	a := g.next()
	// Another actor's request number must not pass for an answer.
	g.system.Root.RequestWithCustomSender(a.sender, &messages.MembersChanged{Group: "billing"}, &actor.PID{Id: "group", RequestId: a.sender.RequestId})
	push := c.receive()
	require.Equal(t, []any{int32(40), int32(wire.FlagOneWay), fields{"consumerGroup": "billing"}}, []any{push.Code, push.Flag, push.Fields})
	c.send(frame{Code: 10, Flag: wire.FlagReply, Opaque: push.Opaque})
	c.barrier()
}

func TestAnUnansweredSendIsUncertainAndItsRecordsAreLeftAlone(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.Answer, c.Limits.SendBytes = 20*time.Millisecond, 1 })
	c := g.dial()
	c.send(heldPull(9), sendOf(1, "first", nil))
	g.next()
	late := g.next()
	records := bytes.Clone(late.msg.(*messages.Send).Records)
	c.expect(1, 2)
	c.send(sendOf(2, "other", nil))
	g.next()
	require.Equal(t, records, late.msg.(*messages.Send).Records)
	g.store(late)
	c.expect(2, 2)
	c.barrier()
}

func TestASendWaitsForCredit(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.SendBytes, c.Limits.SendWait = 1, time.Hour })
	c := g.dial()
	c.send(sendOf(1, "a", nil), sendOf(2, "b", nil), frame{Code: 9999, Opaque: 3})
	first := g.next()
	require.Len(t, first.msg.(*messages.Send).Batches, 1)
	g.store(first)
	c.expect(1, 0) // and not yet the frame behind the waiting send
	c.expect(3, 3)
	g.store(g.next())
	c.expect(2, 0)
}

func TestSendsAreRefusedUnstoredAfterTheWaitAndTheRestIsServed(t *testing.T) {
	const wait = 50 * time.Millisecond
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.SendBytes, c.Limits.SendWait = 1, wait })
	c := g.dial()
	began := time.Now()
	c.send(sendOf(1, "a", nil), sendOf(2, "b", nil), sendOf(3, "c", nil), maxOffsetOf(4))
	stuck := g.next()
	c.expect(2, 14)
	require.GreaterOrEqual(t, time.Since(began), wait)
	c.expect(3, 14)
	g.answer(g.next(), &messages.QueueState{})
	c.expect(4, 0)
	g.store(stuck)
	c.expect(1, 0)
	c.send(sendOf(5, "d", nil))
	g.store(g.next())
	c.expect(5, 0)
}

func TestConnectionsShareTheServersCredit(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.ServerSendBytes, c.Limits.SendWait = 1, time.Hour })
	first, second := g.dial(), g.dial()
	first.send(sendOf(1, "a", nil))
	holder := g.next()
	second.send(sendOf(2, "b", nil))
	eventually(t, g.gateway.credits.Wanted)
	require.Empty(t, g.asked)
	g.store(holder)
	g.store(g.next())
	second.expect(2, 0)
}

func TestRequestsPastTheCapWaitTheirTurn(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.Requests = 1 })
	c := g.dial()
	c.send(maxOffsetOf(1), frame{Code: 9999, Opaque: 2})
	g.answer(g.next(), &messages.QueueState{})
	c.expect(1, 0)
	c.expect(2, 3)
}

func TestHeldPullsBlockNothingAndHaveACap(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	_, err := c.Write(bytes.Repeat(heldPull(1).bytes(), int(DefaultLimits().HeldPulls)))
	require.NoError(t, err)
	c.barrier()
	c.send(heldPull(2))
	c.expect(2, 14)
	g.answer(g.next(), &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_ONE})
	c.expect(1, 19)
	c.send(heldPull(3))
	c.barrier()
}

func TestAPeerThatDoesNotReadCostsBoundedMemory(t *testing.T) {
	const pulls, replyBytes, capBytes = 100, 1 << 20, 4 << 20
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.PauseReplyBytes, c.Limits.PullReplyBytes = replyBytes, capBytes })
	c := g.dial()
	var held []asked
	for i := range int32(pulls) {
		c.send(heldPull(i))
		held = append(held, g.next())
	}
	records := bytes.Repeat([]byte("r"), replyBytes)
	for _, a := range held {
		g.answer(a, &messages.Pulled{NextOffset: 8, Records: records})
	}
	// Its refusal comes after those. An actor.Touch would be answered twice, which a future cannot take.
	require.NoError(t, g.system.Root.RequestFuture(held[0].sender, &messages.Done{}, patience).Wait())
	require.Less(t, g.gateway.Budget.Replies.UsedBytes(), int64(capBytes+2*replyBytes))
	g.dial().barrier()

	codes := map[int32]int{}
	for range pulls {
		f := c.receive()
		codes[f.Code]++
		if f.Code == 0 {
			require.True(t, f.body == string(records))
		} else {
			require.Equal(t, []any{int32(20), "7", ""}, []any{f.Code, f.Fields["nextBeginOffset"], f.body})
		}
	}
	require.Len(t, codes, 2)
	c.barrier()
}

func TestAPeerThatDoesNotReadIsNotReadAndIsClosedInTheEnd(t *testing.T) {
	const pauseBytes = 64 << 10
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.PauseReplyBytes, c.Limits.Idle = pauseBytes, 200*time.Millisecond })
	c := g.dial()
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(patience)))
	burst := bytes.Repeat(frame{Code: 9999}.bytes(), 1000)
	for {
		require.Less(t, g.gateway.Budget.Replies.UsedBytes(), int64(2*pauseBytes))
		if _, err := c.Write(burst); err != nil {
			require.NotContains(t, err.Error(), "timeout")
			return
		}
	}
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.Idle = 20 * time.Millisecond }).dial().expectClosed()
}

func TestAPanicInADecoderCostsOnlyItsFrame(t *testing.T) {
	codes := maps.Clone(translate.BrokerCodes)
	codes[7777] = translate.Row{Decode: func(*translate.Request) proto.Message { panic("injected") }}
	g := newRig(t, codes)
	c := g.dial()
	c.send(heldPull(1), frame{Code: 7777, Opaque: 2}, heldPull(3))
	before, after := g.next(), g.next()
	require.NotEqual(t, before.sender.RequestId, after.sender.RequestId)
	c.expect(2, 2)
	g.answer(before, &messages.Pulled{})
	g.answer(after, &messages.Pulled{})
	c.expect(1, 0)
	c.expect(3, 0)
}

func TestAConnectionThatKeepsFailingIsClosedAndGivesBackItsCredit(t *testing.T) {
	codes := maps.Clone(translate.BrokerCodes)
	codes[7777] = translate.Row{Decode: func(*translate.Request) proto.Message { panic("injected") }}
	g := newRig(t, codes)
	c := g.dial()
	c.send(sendOf(1, "a", nil))
	session := g.next().sender
	c.send(slices.Repeat([]frame{{Code: 7777}}, maxRestarts)...)
	require.NoError(t, c.SetReadDeadline(time.Now().Add(patience)))
	_, err := io.Copy(io.Discard, c.in)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the socket is not closed")
	g.serving.Wait()
	require.False(t, g.alive(session))
	require.Zero(t, g.gateway.credits.UsedBytes())
	g.dial().barrier()
}

func TestAMessageLostToAPanicLeavesNoRequestUnanswered(t *testing.T) {
	g := newRig(t, translate.BrokerCodes, func(c *Config) { c.Limits.Answer = time.Hour })
	c := g.dial()
	c.barrier()
	g.panicNext.Store(true)
	c.send(sendOf(1, "a", nil))
	a := g.next()
	g.panicNext.Store(true)
	g.store(a)
	c.expect(1, 2)
	c.barrier()
}

func TestDrainingAnswersWhatIsInFlightWithoutWaitingForHeldPulls(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	c.send(heldPull(1), sendOf(2, "a", nil))
	pull, send := g.next(), g.next()
	g.drain()
	g.store(send)
	c.expect(2, 0)
	c.expect(1, 14)
	c.expectClosed()
	c.Close()
	g.serving.Wait()
	require.False(t, g.alive(pull.sender))
}
