package link

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/buffer"
)

func pooledCopy(records []byte) buffer.Buffer {
	pooled := buffer.Get(len(records))
	pooled.Bytes = append(pooled.Bytes, records...)
	return pooled
}

func TestRecordsThatAreGivenCrossWhole(t *testing.T) {
	p := newPair(t)
	for _, size := range []int{0, 1, copyBelowBytes, partBytes - 3, partBytes, 3*partBytes + 1} {
		records := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(records)

		send := &messages.Send{TemplateTopic: "t", Batches: []uint32{1, 2}}
		send.SetRecords(pooledCopy(records))
		p.client.ask(p.remote, 1, send)
		arrived, asker := expect[*messages.Send](p.broker)
		require.True(t, proto.Equal(&messages.Send{Records: records, TemplateTopic: "t", Batches: []uint32{1, 2}}, arrived))
		require.Zero(t, arrived.TakeBuffer(), "a request that has arrived is lent, so that a node can pass it on twice")

		pulled := &messages.Pulled{NextOffset: 7}
		pulled.SetRecords(pooledCopy(records))
		p.broker.answer(asker, pulled)
		answer := answered[*messages.Pulled](p.client, 1)
		p.roundTrip() // which must not be read into the answer's buffer
		require.True(t, proto.Equal(&messages.Pulled{NextOffset: 7, Records: records}, answer))
		require.True(t, bytes.Equal(records, answer.TakeBuffer().Bytes))
	}
}

func TestDecodingInPlaceAgreesWithProtobuf(t *testing.T) {
	marshal := func(m proto.Message) []byte {
		encoded, err := proto.Marshal(m)
		require.NoError(t, err)
		return encoded
	}
	encoded := slices.Concat(
		marshal(&messages.Send{Records: []byte("first"), Batches: []uint32{1}, OneWay: true}),
		[]byte{0x08, 0x01}, // the records' number, on a field of another type
		marshal(&messages.Send{Records: []byte("last"), Batches: []uint32{2}}))
	for length := range len(encoded) + 1 {
		var want, got messages.Send
		err := proto.Unmarshal(encoded[:length], &want)
		require.Equal(t, err == nil, unmarshal(encoded[:length], &got) == nil, length)
		require.True(t, err != nil || proto.Equal(&want, &got), length)
	}
}

func TestTheFullestParcelsAreWithinWhatAPeerAccepts(t *testing.T) {
	longest := strings.Repeat("x", maxIDBytes)
	for _, sizes := range [][]int{{parcelBytes - 2*maxIDBytes - 2*entryBytes, partBytes}, {parcelBytes / 2, 3 * partBytes}, make([]int, 2000)} {
		out := newOutbox(defaultLimits())
		for _, size := range sizes {
			out.push(envelope{header: header{target: "t", client: claim{accessKey: longest}}, payload: payload{fields: buffer.Buffer{Bytes: make([]byte, size)}}}, true)
		}
		for out.backlog.Bytes() > 0 {
			require.LessOrEqual(t, len(packed(t, out.take(nil)...)), maxParcelBytes)
		}
	}
}
