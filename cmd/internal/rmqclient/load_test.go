package rmqclient

import (
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// answerSends serves one connection. It gives the nth send offset n and the code that verdict
// picks, and answers each burst in reverse order.
func answerSends(t testing.TB, verdict func(offset int64) (code int64)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		socket, err := listener.Accept()
		if err != nil {
			return
		}
		defer socket.Close()
		frames := frameReader{source: socket}
		var opaques []int64
		var out []byte
		for firstOffset := int64(0); ; {
			header, _, err := frames.next()
			if err != nil {
				return
			}
			opaques = append(opaques, scanNumber(header, keyOpaque))
			if frames.buffered() {
				continue
			}
			for i, opaque := range slices.Backward(opaques) {
				start, offset := len(out), firstOffset+int64(i)
				out = appendNumber(beginFrame(out), `{"code":`, verdict(offset))
				out = appendNumber(out, `,"extFields":{"queueOffset":"`, offset)
				out = endFrame(endHeader(out, int(opaque)), start, nil)
			}
			if _, err := socket.Write(out); err != nil {
				return
			}
			firstOffset, opaques, out = firstOffset+int64(len(opaques)), opaques[:0], out[:0]
		}
	}()
	return listener.Addr().String()
}

func TestSendMatchesAnswersInAnyOrderAndCountsRefusals(t *testing.T) {
	const busy = 2
	broker := answerSends(t, func(offset int64) int64 {
		if offset%10 == 9 {
			return busy
		}
		return Success
	})
	load := Load{Broker: broker, Queues: Queues("orders", 3), Connections: 1, InFlight: 7, Duration: Patience, MaxSends: 1000}
	result, err := load.Send(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 100, result.Refusals)
	assert.ErrorContains(t, result.Refusal, `"code":2`)
	require.Len(t, result.Acks, 900)
	for _, ack := range result.Acks {
		require.EqualValues(t, ack.Offset, ack.ID%(1<<40))
		require.EqualValues(t, ack.Offset%3, ack.Queue)
	}
}

func TestPrebuiltSendIsAnOrdinaryFrame(t *testing.T) {
	const id = ID(0xAB)
	frames := frameReader{buffer: appendSend(nil, 42, Queue{"orders", 11}, id, 1700000000000)}
	frames.end = len(frames.buffer)
	header, body, err := frames.next()
	require.NoError(t, err)
	frame, err := decodeFrame(header, body)
	require.NoError(t, err)
	assert.Equal(t, Frame{
		Code: codeSend, Language: "JAVA", Opaque: 42, Version: clientVersion, Body: id.body(),
		Fields: Fields{
			"a": "lean", "b": "orders", "c": "TBW102", "d": "4", "e": "11", "f": "0", "g": "1700000000000", "h": "0",
			"i": "KEYS\x0100000000000000ab\x02UNIQ_KEY\x017F0000010000000000000000000000ab\x02WAIT\x01true\x02TAGS\x01TagA\x02",
			"j": "0", "k": "false", "m": "false",
		},
	}, frame)
}

// BenchmarkSend bounds the generator's cost from above: it includes a server that only answers.
func BenchmarkSend(b *testing.B) {
	load := Load{
		Broker: answerSends(b, func(int64) int64 { return Success }), Queues: Queues("orders", 16),
		Connections: 1, InFlight: 64, Duration: time.Minute, MaxSends: b.N,
	}
	b.ReportAllocs()
	_, err := load.Send(b.Context())
	require.NoError(b, err)
}
