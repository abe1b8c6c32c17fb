package grpcapi

import (
	"testing"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func TestAnUncertainSendIsRepeatedUnderItsMark(t *testing.T) {
	marks := make(chan messages.SendMark, 3)
	s := overFake(t, func(request proto.Message) proto.Message {
		send, ok := request.(*messages.Send)
		if !ok {
			return nil
		}
		marks <- messages.Record(send.Records).SendMark()
		if len(marks) == 1 {
			return messages.Errorf(messages.Error_UNCERTAIN, "the leader has gone")
		}
		return numbersAsOffsets(send)
	})
	message := &v2.Message{Topic: orders, Body: []byte("1"), SystemProperties: &v2.SystemProperties{MessageId: "id"}}
	reply, _ := s.SendMessage(from(t.Context(), "one", headerLanguage, "PYTHON"), &v2.SendMessageRequest{Messages: []*v2.Message{message}})
	require.Equal(t, v2.Code_OK, reply.Status.Code)
	require.Len(t, marks, 2)
	first := <-marks
	assert.NotZero(t, first)
	assert.Equal(t, first, <-marks)
}
