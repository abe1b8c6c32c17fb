package grpcapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/grpcport"
	"github.com/troupemq/troupe/remote/internal/relay"
)

// These tests call a Service directly, over a broker that answers as they say.

var orders = &v2.Resource{Name: "orders"}

// overFake returns a service whose broker has every topic. What answer leaves nil is answered Done.
func overFake(t *testing.T, answer func(request proto.Message) proto.Message) *Service {
	t.Parallel()
	quiet := slog.New(slog.DiscardHandler)
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return quiet }))
	broker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		request, ok := ctx.Message().(proto.Message)
		if !ok || ctx.Sender() == nil {
			return
		}
		var reply proto.Message = &messages.Done{}
		switch request := request.(type) {
		case *messages.GetTopics:
			reply = &messages.Topics{Topics: []*messages.Topic{{Name: request.GetName(), ReadQueues: 1, WriteQueues: 1, Perm: 6}}}
		case *messages.GetGroups:
			reply = &messages.Groups{}
		}
		if own := answer(request); own != nil {
			reply = own
		}
		ctx.RequestWithCustomSender(ctx.Sender(), reply, ctx.Sender())
	}))
	r := relay.New(relay.Config{System: system, Broker: broker, BrokerName: "a", Address: "127.0.0.1:1", Log: quiet})
	s := New(Config{Relay: r, Log: quiet})
	t.Cleanup(system.Shutdown)
	t.Cleanup(r.Close)
	t.Cleanup(s.Close)
	return s
}

func asUsual(proto.Message) proto.Message { return nil }

func from(ctx context.Context, id string, headers ...string) context.Context {
	values := make([]string, len(Headers))
	for pair := range slices.Chunk(append(headers, headerClientID, id), 2) {
		values[slices.Index(Headers, pair[0])] = pair[1]
	}
	return grpcport.WithOrigin(ctx, &grpcport.Origin{Peer: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}, Names: Headers, Values: values})
}

// fakeStream gives what is put in incoming, and passes what is sent to onSend.
type fakeStream[Out any] struct {
	grpc.ServerStream
	ctx      context.Context
	incoming chan *v2.TelemetryCommand
	onSend   func(*Out) error
}

func (s fakeStream[Out]) Context() context.Context { return s.ctx }
func (s fakeStream[Out]) Send(out *Out) error      { return s.onSend(out) }

func (s fakeStream[Out]) Recv() (*v2.TelemetryCommand, error) {
	select {
	case command := <-s.incoming:
		return command, nil
	case <-s.ctx.Done():
		return nil, io.EOF
	}
}

func (s *Service) countClients() int {
	s.clients.mu.Lock()
	defer s.clients.mu.Unlock()
	return len(s.clients.byKey)
}

func receiveRequest(topic, expression string) *v2.ReceiveMessageRequest {
	return &v2.ReceiveMessageRequest{Group: &v2.Resource{Name: "billing"}, MessageQueue: &v2.MessageQueue{Topic: &v2.Resource{Name: topic}},
		BatchSize: 2, InvisibleDuration: durationpb.New(time.Minute), FilterExpression: &v2.FilterExpression{Expression: expression}}
}

// receiveCode returns the status of a receive.
func (s *Service) receiveCode(ctx context.Context, request *v2.ReceiveMessageRequest) (code v2.Code) {
	_ = s.ReceiveMessage(request, fakeStream[v2.ReceiveMessageResponse]{ctx: ctx, onSend: func(part *v2.ReceiveMessageResponse) error {
		code = max(code, part.GetStatus().GetCode())
		return nil
	}})
	return code
}

func popsTwo(request proto.Message) proto.Message {
	pop, ok := request.(*messages.Pop)
	if !ok {
		return nil
	}
	fields := &messages.Fields{Topic: pop.Topic, Body: []byte("x")}
	return &messages.Popped{Records: messages.AppendRecord(messages.AppendRecord(nil, fields), fields), Ticket: 1000}
}

func TestMessagesThatWereNotWrittenAreGivenBack(t *testing.T) {
	settled := make(chan *messages.SettleReceipts, 2)
	s := overFake(t, func(request proto.Message) proto.Message {
		if settle, ok := request.(*messages.SettleReceipts); ok {
			settled <- settle
			return &messages.ReceiptsSettled{}
		}
		return popsTwo(request)
	})
	ctx, cancel := context.WithCancel(t.Context())
	for _, fail := range []func() error{
		func() error { return errors.New("the connection broke") },
		func() error { cancel(); return nil },
	} {
		stream := fakeStream[v2.ReceiveMessageResponse]{ctx: from(ctx, "one"), onSend: func(part *v2.ReceiveMessageResponse) error {
			if part.GetMessage() == nil {
				return nil
			}
			return fail()
		}}
		require.Error(t, s.ReceiveMessage(receiveRequest("orders", "*"), stream))
		settle := <-settled
		assert.Equal(t, messages.SettleReceipts_GIVE_BACK, settle.Outcome)
		assert.Len(t, settle.Receipts, 2)
		assert.Zero(t, settle.InvisibleMs)
	}
	assert.Zero(t, s.budget.Replies.UsedBytes())
}

func TestAPushConsumersReplyThatAConnectionMayHaveLostIsNotRenewed(t *testing.T) {
	settled := make(chan *messages.SettleReceipts, 5)
	s := overFake(t, func(request proto.Message) proto.Message {
		if settle, ok := request.(*messages.SettleReceipts); ok {
			settled <- settle
			return &messages.ReceiptsSettled{}
		}
		return popsTwo(request)
	})
	receive := func(port int, attemptID string) {
		ctx, request := from(t.Context(), "one"), receiveRequest("orders", "*")
		grpcport.OriginOf(ctx).Peer = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}
		request.AutoRenew, request.AttemptId, request.MessageQueue.Broker = true, &attemptID, &v2.Broker{Name: "a"}
		require.Equal(t, v2.Code_OK, s.receiveCode(ctx, request))
	}
	receive(1, "first")
	receive(1, "second")
	receive(2, "second") // it asks for that reply again
	require.Empty(t, settled)
	receive(3, "third")
	require.Len(t, settled, 1)
	settle := <-settled
	assert.Equal(t, messages.SettleReceipts_CHANGE_INVISIBLE, settle.Outcome)
	assert.Len(t, settle.Receipts, 2)
}

func TestAClientThatDoesNotReadGetsNoMore(t *testing.T) {
	s := overFake(t, popsTwo)
	c, _ := s.begin(from(t.Context(), "slow"))
	defer c.end()
	require.Nil(t, s.takeUnsent(c.client, maxClientUnsentBytes))
	assert.Equal(t, v2.Code_TOO_MANY_REQUESTS, s.receiveCode(from(t.Context(), "slow"), receiveRequest("orders", "*")))
	assert.Equal(t, v2.Code_OK, s.receiveCode(from(t.Context(), "other"), receiveRequest("orders", "*")))
	replies := s.budget.Replies
	replies.Add(replies.MostBytes() - replies.UsedBytes())
	assert.Equal(t, v2.Code_OK, s.receiveCode(from(t.Context(), "other"), receiveRequest("orders", "*")))
	behind, _ := s.begin(from(t.Context(), "behind"))
	defer behind.end()
	assert.Nil(t, s.takeUnsent(behind.client, 1))
	assert.NotNil(t, s.takeUnsent(behind.client, 1), "the last part is for clients that have read everything")
	replies.Add(replies.LimitBytes() - replies.UsedBytes())
	assert.Equal(t, v2.Code_TOO_MANY_REQUESTS, s.receiveCode(from(t.Context(), "other"), receiveRequest("orders", "*")))
}

func TestASendThatNoSlaveHasIsNoSuccess(t *testing.T) {
	shortfalls := make(chan messages.Sent_Shortfall, 1)
	s := overFake(t, func(request proto.Message) proto.Message {
		if _, ok := request.(*messages.Send); ok {
			return &messages.Sent{QueueOffsets: []int64{0}, LogOffsets: []int64{0}, Shortfall: <-shortfalls}
		}
		return nil
	})
	request := &v2.SendMessageRequest{Messages: []*v2.Message{{Topic: orders, Body: []byte("x"), SystemProperties: &v2.SystemProperties{MessageId: "id"}}}}
	for shortfall, want := range map[messages.Sent_Shortfall]v2.Code{
		messages.Sent_NONE: v2.Code_OK, messages.Sent_NO_SLAVE: v2.Code_HA_NOT_AVAILABLE, messages.Sent_SLAVE_TIMEOUT: v2.Code_SLAVE_PERSISTENCE_TIMEOUT,
	} {
		shortfalls <- shortfall
		reply, _ := s.SendMessage(from(t.Context(), "one"), request)
		assert.Equal(t, want, reply.Status.Code)
		assert.Equal(t, want, reply.Entries[0].Status.Code)
	}
}

func TestGoHearsOfAFailedAcknowledgementAsAnError(t *testing.T) {
	s := overFake(t, func(proto.Message) proto.Message {
		return messages.Errorf(messages.Error_INTERNAL, "the disk has failed")
	})
	request := &v2.AckMessageRequest{Topic: orders, Group: orders, Entries: []*v2.AckMessageEntry{{ReceiptHandle: "t.0.0.1000.a"}}}
	_, err := s.AckMessage(from(t.Context(), "go", headerLanguage, "GO"), request)
	assert.Equal(t, codes.Unavailable, grpcstatus.Code(err))
	reply, err := s.AckMessage(from(t.Context(), "java", headerLanguage, "JAVA"), request)
	require.NoError(t, err)
	assert.Equal(t, v2.Code_INTERNAL_SERVER_ERROR, reply.Status.Code)
}

func TestASilentStreamIsEnded(t *testing.T) {
	s := overFake(t, asUsual)
	s.settingsWait = time.Millisecond
	var last *v2.Status
	err := s.Telemetry(fakeStream[v2.TelemetryCommand]{ctx: from(t.Context(), "one"), onSend: func(command *v2.TelemetryCommand) error {
		last = command.Status
		return nil
	}})
	assert.Equal(t, codes.DeadlineExceeded, grpcstatus.Code(err))
	assert.Equal(t, v2.Code_REQUEST_TIMEOUT, last.GetCode())
}

// openStream returns the status that a producer's Settings get, and a channel that is closed once the stream has ended.
func (s *Service) openStream(ctx context.Context) (v2.Code, <-chan struct{}) {
	incoming, answers, ended := make(chan *v2.TelemetryCommand, 1), make(chan *v2.TelemetryCommand, 1), make(chan struct{})
	incoming <- &v2.TelemetryCommand{Command: &v2.TelemetryCommand_Settings{Settings: &v2.Settings{
		PubSub: &v2.Settings_Publishing{Publishing: &v2.Publishing{Topics: []*v2.Resource{orders}}}}}}
	go func() {
		defer close(ended)
		_ = s.Telemetry(fakeStream[v2.TelemetryCommand]{ctx: ctx, incoming: incoming, onSend: func(command *v2.TelemetryCommand) error {
			answers <- command
			return nil
		}})
	}()
	return (<-answers).Status.Code, ended
}

func TestAClientIsForgottenSoonAfterItsLastStreamEnds(t *testing.T) {
	s := overFake(t, asUsual)
	ctx, cancel := context.WithCancel(from(t.Context(), "one"))
	var all []<-chan struct{}
	for range maxStreams {
		code, ended := s.openStream(ctx)
		require.Equal(t, v2.Code_OK, code)
		all = append(all, ended)
	}
	code, ended := s.openStream(ctx)
	assert.Equal(t, v2.Code_TOO_MANY_REQUESTS, code)
	_, _ = s.Heartbeat(from(t.Context(), "streamless"), &v2.HeartbeatRequest{})
	s.clients.forgetIdle(time.Now().Add(streamGrace + time.Second))
	assert.Equal(t, 2, s.countClients())

	cancel()
	for _, ended := range append(all, ended) {
		<-ended
	}
	s.clients.forgetIdle(time.Now().Add(streamGrace + time.Second))
	assert.Equal(t, 1, s.countClients())
	s.clients.forgetIdle(time.Now().Add(clientIdle + time.Second))
	assert.Zero(t, s.countClients())
	assert.Zero(t, s.budget.Members.UsedBytes())
}

func TestAFloodOfClientIDsPushesOutOnlyItsOwn(t *testing.T) {
	s := overFake(t, popsTwo)
	s.clients.limit = 10
	require.Equal(t, v2.Code_OK, s.receiveCode(from(t.Context(), "member"), receiveRequest("orders", "*")))
	beat := func(id string) v2.Code {
		reply, _ := s.Heartbeat(from(t.Context(), id), &v2.HeartbeatRequest{ClientType: v2.ClientType_PRODUCER})
		return reply.Status.Code
	}
	for i := range 1000 {
		assert.Contains(t, []v2.Code{v2.Code_OK, v2.Code_TOO_MANY_REQUESTS}, beat(fmt.Sprint(i)))
		require.LessOrEqual(t, s.countClients(), 10)
	}
	require.Eventually(t, func() bool { return beat("newcomer") == v2.Code_OK }, 30*time.Second, 10*time.Millisecond)
	member, _ := s.begin(from(t.Context(), "member"))
	defer member.end()
	assert.False(t, member.client.membership.isEmpty())
	assert.Equal(t, v2.Code_CLIENT_ID_REQUIRED, beat(strings.Repeat("x", maxClientIDBytes+1)))
}

func TestWhatClientsSubscribeToIsBounded(t *testing.T) {
	s := overFake(t, popsTwo)
	expression := strings.Repeat("a", maxFilterBytes)
	for i := range maxClientSubscribedBytes/maxFilterBytes - 1 {
		require.Equal(t, v2.Code_OK, s.receiveCode(from(t.Context(), "one"), receiveRequest(fmt.Sprint("topic", i), expression)))
	}
	assert.Equal(t, v2.Code_PAYLOAD_TOO_LARGE, s.receiveCode(from(t.Context(), "one"), receiveRequest("orders", expression)))
	s.budget.Members.Add(s.budget.Members.LimitBytes())
	assert.Equal(t, v2.Code_TOO_MANY_REQUESTS, s.receiveCode(from(t.Context(), "two"), receiveRequest("orders", "*")))
	assert.Equal(t, v2.Code_OK, s.receiveCode(from(t.Context(), "one"), receiveRequest("topic0", "*")), "less is always taken")
}
