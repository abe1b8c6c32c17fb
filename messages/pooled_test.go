package messages

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages/buffer"
)

func TestOnlyTheAnswerItselfOwnsItsBuffer(t *testing.T) {
	records, pulled, decoded := buffer.Get(7), new(Pulled), new(Pulled)
	records.Bytes = append(records.Bytes, "records"...)
	pulled.SetRecords(records)
	encoded, err := proto.Marshal(pulled)
	require.NoError(t, err)
	require.NoError(t, proto.Unmarshal(encoded, decoded))

	assert.True(t, proto.Equal(&Pulled{Records: []byte("records")}, decoded))
	assert.Zero(t, decoded.TakeBuffer())
	assert.Zero(t, proto.CloneOf(pulled).TakeBuffer())
	assert.Equal(t, records, pulled.TakeBuffer())
	assert.Zero(t, pulled.TakeBuffer())
}
