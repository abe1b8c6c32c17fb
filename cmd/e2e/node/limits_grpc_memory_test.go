//go:build memory && linux && !race

package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const grpcService = "/apache.rocketmq.v2.MessagingService/"

// grpcConn is one connection to the gRPC API, for one topic and one group.
type grpcConn struct {
	v2.MessagingServiceClient
	conn         *grpc.ClientConn
	ctx          context.Context
	topic, group *v2.Resource
	poll         time.Duration
}

func dialGRPC(t *testing.T, server *cappedServer, topic string, options ...grpc.DialOption) *grpcConn {
	options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
	conn := Must(grpc.NewClient("passthrough:///"+server.GRPC, options...))(t)
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), "x-mq-client-id", Unique("client")), LoadTimeout)
	t.Cleanup(func() {
		cancel()
		conn.Close()
	})
	return &grpcConn{v2.NewMessagingServiceClient(conn), conn, ctx, &v2.Resource{Name: topic}, &v2.Resource{Name: "billing"}, Timeout}
}

func (c *grpcConn) sendRequest(body []byte) *v2.SendMessageRequest {
	system := &v2.SystemProperties{MessageId: Unique("id"), BodyEncoding: v2.Encoding_IDENTITY, MessageType: v2.MessageType_NORMAL}
	return &v2.SendMessageRequest{Messages: []*v2.Message{{Topic: c.topic, SystemProperties: system, Body: body}}}
}

func (c *grpcConn) send(t *testing.T, body []byte) v2.Code {
	return Must(c.SendMessage(c.ctx, c.sendRequest(body)))(t).GetStatus().GetCode()
}

func (c *grpcConn) beginReceive(most int32) (v2.MessagingService_ReceiveMessageClient, error) {
	return c.ReceiveMessage(c.ctx, &v2.ReceiveMessageRequest{
		Group: c.group, MessageQueue: &v2.MessageQueue{Topic: c.topic, Id: -1, Broker: &v2.Broker{Name: BrokerName}}, BatchSize: most,
		FilterExpression:  &v2.FilterExpression{Type: v2.FilterType_TAG, Expression: "*"},
		InvisibleDuration: durationpb.New(time.Hour), LongPollingTimeout: durationpb.New(c.poll),
	})
}

// receive takes one message.
func (c *grpcConn) receive(t *testing.T) *v2.Message {
	stream := Must(c.beginReceive(1))(t)
	for {
		part := Must(stream.Recv())(t)
		if part.GetMessage() != nil {
			return part.GetMessage()
		}
	}
}

// settleEachWay returns what the three calls that take a receipt handle say to one.
func (c *grpcConn) settleEachWay(handle string) ([]v2.Code, error) {
	changed, changeErr := c.ChangeInvisibleDuration(c.ctx, &v2.ChangeInvisibleDurationRequest{Group: c.group, Topic: c.topic, ReceiptHandle: handle, MessageId: "id",
		InvisibleDuration: durationpb.New(time.Hour)})
	forwarded, forwardErr := c.ForwardMessageToDeadLetterQueue(c.ctx, &v2.ForwardMessageToDeadLetterQueueRequest{Group: c.group, Topic: c.topic, ReceiptHandle: handle, MessageId: "id"})
	acknowledged, ackErr := c.AckMessage(c.ctx, &v2.AckMessageRequest{Group: c.group, Topic: c.topic, Entries: []*v2.AckMessageEntry{{MessageId: "id", ReceiptHandle: handle}}})
	return []v2.Code{changed.GetStatus().GetCode(), forwarded.GetStatus().GetCode(), acknowledged.GetStatus().GetCode()}, errors.Join(changeErr, forwardErr, ackErr)
}

// isClientsFault reports whether a status blames the request, and not the server.
func isClientsFault(code v2.Code) bool {
	return code >= v2.Code_BAD_REQUEST && code < v2.Code_INTERNAL_ERROR
}

func TestBadReceiptHandlesAreRefusedAndCostNoMemory(t *testing.T) {
	Parallel(t)
	server, queue := startCapped(t)
	c := dialGRPC(t, server, queue.Topic)
	require.Equal(t, v2.Code_OK, c.send(t, []byte("a")))
	good := c.receive(t).SystemProperties.GetReceiptHandle()

	bad := []string{"", " ", "handle", good[:len(good)/2], good + " " + good, "0 1 2 3 4 5 6 7 8", "\x00\n\x1b[2J", strings.Repeat("9", 400), strings.Repeat("0 ", 1<<19)}
	for _, handle := range bad {
		for _, code := range Must(c.settleEachWay(handle))(t) {
			assert.Equal(t, v2.Code_INVALID_RECEIPT_HANDLE, code, "%.40q", handle)
		}
	}
	// A handle that differs in one character may well be readable, and name what was never given out.
	atOnce(t, len(good), func(i int) error {
		for _, other := range "0179Az-" {
			handle := good[:i] + string(other) + good[i+1:]
			if handle == good {
				continue
			}
			changed, err := c.ChangeInvisibleDuration(c.ctx, &v2.ChangeInvisibleDurationRequest{Group: c.group, Topic: c.topic, ReceiptHandle: handle,
				InvisibleDuration: durationpb.New(time.Hour)})
			code := changed.GetStatus().GetCode()
			if code != v2.Code_OK && !isClientsFault(code) {
				return fmt.Errorf("%q in place of %q gets %v, %w", handle, good, changed.GetStatus(), err)
			}
		}
		return nil
	})
	changed := Must(c.ChangeInvisibleDuration(c.ctx, &v2.ChangeInvisibleDurationRequest{Group: c.group, Topic: c.topic, ReceiptHandle: good, InvisibleDuration: durationpb.New(0)}))(t)
	require.Equal(t, v2.Code_OK, changed.Status.Code, "the message is no longer out")
	require.EqualValues(t, 2, c.receive(t).SystemProperties.GetDeliveryAttempt())
	for _, code := range Must(c.settleEachWay(good))(t) {
		assert.Equal(t, v2.Code_INVALID_RECEIPT_HANDLE, code, "the handle of an earlier attempt")
	}
}

// encoded is a request of any bytes, which many calls can share.
func encoded(data []byte) proto.Message {
	request := new(emptypb.Empty)
	request.ProtoReflect().SetUnknown(data)
	return request
}

// refusedClearly checks that a call was refused for its size, by gRPC or in a status of the API.
func refusedClearly(refusal *v2.Status, err error) error {
	if status.Code(err) == codes.ResourceExhausted || isClientsFault(refusal.GetCode()) {
		return nil
	}
	return fmt.Errorf("the answer is %v, %w", refusal, err)
}

// emptyFields is 4 MiB of one field with no content. Each takes two bytes, and far more once it is decoded.
func emptyFields(field protowire.Number) []byte {
	return bytes.Repeat(embedded(field, nil), 2<<20)
}

func embedded(field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), content)
}

func TestOversizedCallsAreRefusedUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	withBody := func(bodyBytes int) func(*grpcConn) proto.Message {
		return func(c *grpcConn) proto.Message { return c.sendRequest(make([]byte, bodyBytes)) }
	}
	raw := func(data []byte) func(*grpcConn) proto.Message {
		return func(*grpcConn) proto.Message { return encoded(data) }
	}
	for name, call := range map[string]struct {
		method  string
		request func(*grpcConn) proto.Message
		atOnce  int
	}{
		"a huge body":          {"SendMessage", withBody(140 << 20), 2},
		"many large bodies":    {"SendMessage", withBody(4<<20 + 1), 80},
		"millions of messages": {"SendMessage", raw(emptyFields(1)), 8},
		"millions of keys":     {"SendMessage", raw(embedded(1, embedded(3, emptyFields(2)))), 8},
		"millions of receipts": {"AckMessage", raw(emptyFields(3)), 8},
		"millions of hosts":    {"QueryRoute", raw(embedded(2, emptyFields(2))), 8},
		"many huge names":      {"QueryRoute", raw(embedded(1, embedded(2, bytes.Repeat([]byte("t"), 3<<20)))), 80},
	} {
		t.Run(name, func(t *testing.T) {
			server, queue := startCapped(t)
			conns := make([]*grpcConn, call.atOnce)
			for i := range conns {
				conns[i] = dialGRPC(t, server, queue.Topic)
			}
			request := call.request(conns[0])
			atOnce(t, call.atOnce, func(i int) error {
				// Every response has its status in the first field.
				response := new(v2.HeartbeatResponse)
				err := conns[i].conn.Invoke(conns[i].ctx, grpcService+call.method, request, response)
				return refusedClearly(response.Status, err)
			})
			require.Zero(t, Must(Dial(t, server.Broker).MaxOffset(queue))(t))
			assert.Equal(t, v2.Code_OK, conns[0].send(t, make([]byte, 4<<20)))
		})
	}
}

func TestSilentStreamsAreEndedUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	server, queue := startCapped(t)
	const connections, each = 20, 250
	var conns []*grpcConn
	for range connections {
		conns = append(conns, dialGRPC(t, server, queue.Topic))
	}
	socket := dialSocket(t, server.GRPC)
	var opened atomic.Int64
	served := make(chan v2.Code, 1)
	other := dialGRPC(t, server, queue.Topic)
	atOnce(t, connections*each, func(i int) error {
		c, method := conns[i/each], []string{"Telemetry", "SendMessage", "ReceiveMessage"}[i%3]
		stream, err := c.conn.NewStream(c.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, grpcService+method)
		if err != nil {
			return err
		}
		if opened.Add(1) == connections*each/2 {
			sent, _ := other.SendMessage(other.ctx, other.sendRequest([]byte("a")))
			served <- sent.GetStatus().GetCode()
		}
		response := new(v2.HeartbeatResponse)
		err = stream.RecvMsg(response)
		if c.ctx.Err() != nil {
			return fmt.Errorf("a silent %s is never ended", method)
		}
		if response.GetStatus().GetMessage() == "" && status.Convert(err).Message() == "" || errors.Is(err, io.EOF) {
			return fmt.Errorf("a silent %s is ended with no reason: %w", method, err)
		}
		return nil
	})
	assert.Equal(t, v2.Code_OK, <-served, "another client was held up")
	_, err := io.ReadAll(socket)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "a connection that says nothing is never closed")
}

// The consumers are owed twice the cap, and their windows let 64 KiB of each stream through.
func TestReceivesThatNobodyReadsStayUnderAMemoryCap(t *testing.T) {
	Parallel(t)
	server, queue := startCapped(t)
	const connections, each, bodyBytes = 8, 64, 1 << 20
	other := dialGRPC(t, server, queue.Topic)
	for range each {
		require.Equal(t, v2.Code_OK, other.send(t, make([]byte, bodyBytes)))
	}
	var streams []v2.MessagingService_ReceiveMessageClient
	for range connections {
		c := dialGRPC(t, server, queue.Topic, grpc.WithStaticStreamWindowSize(64<<10))
		c.group.Name = Unique("stalled")
		for range each {
			streams = append(streams, Must(c.beginReceive(1))(t))
		}
	}
	// Each stream has its answer or its refusal once its header has come.
	for _, stream := range streams {
		_, _ = stream.Header()
	}
	assert.Len(t, other.receive(t).Body, bodyBytes)
}
