package grpcport

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupemq/troupe/messages/budget"
)

const patience = 10 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a server whose unary method holds each call until the test lets it go, and whose stream echoes.
type rig struct {
	*Server
	t       *testing.T
	address string
	// arrived gets the size of each request. An empty one makes the handler panic.
	arrived chan int
	release chan struct{}
}

func start(t *testing.T, change func(*Limits)) *rig {
	t.Parallel()
	limits := DefaultLimits()
	change(&limits)
	r := &rig{t: t, arrived: make(chan int, 10), release: make(chan struct{}, 10)}
	r.Server = New(limits, budget.New(256<<20), slog.New(slog.DiscardHandler), func(registrar grpc.ServiceRegistrar) {
		registrar.RegisterService(&grpc.ServiceDesc{
			ServiceName: "test",
			Methods:     []grpc.MethodDesc{{MethodName: "Hold", Handler: r.hold}},
			Streams:     []grpc.StreamDesc{{StreamName: "Echo", Handler: echo, ClientStreams: true, ServerStreams: true}},
		}, nil)
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r.address = listener.Addr().String()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.ServeConn(conn, conn.RemoteAddr())
		}
	}()
	t.Cleanup(func() {
		listener.Close()
		r.Shutdown(t.Context()) // which has ended
		assertAllReturned(t, r.budget)
	})
	return r
}

func assertAllReturned(t *testing.T, memory *budget.Budget) {
	for _, share := range memory.Shares() {
		assert.Zero(t, share.UsedBytes(), "the memory for %s has not come back", share.Name())
	}
}

// leave has others take all of a share but so many bytes, until the test ends.
func (r *rig) leave(share *budget.Share, bytes int64) {
	share.Add(share.LimitBytes() - bytes)
	r.t.Cleanup(func() { share.Return(share.LimitBytes() - bytes) })
}

func (r *rig) hold(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	request := new(wrapperspb.BytesValue)
	if err := decode(request); err != nil {
		return nil, err
	}
	_ = request.Value[0]
	r.arrived <- len(request.Value)
	select {
	case <-r.release:
	case <-ctx.Done():
	}
	return new(wrapperspb.BytesValue), nil
}

func echo(_ any, stream grpc.ServerStream) error {
	for {
		request := new(wrapperspb.BytesValue)
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		if err := stream.SendMsg(request); err != nil {
			return err
		}
	}
}

func (r *rig) dial() *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+r.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

func invoke(ctx context.Context, conn *grpc.ClientConn, bytes int) <-chan error {
	result := make(chan error, 1)
	go func() {
		result <- conn.Invoke(ctx, "/test/Hold", wrapperspb.Bytes(make([]byte, bytes)), new(wrapperspb.BytesValue))
	}()
	return result
}

func (r *rig) open(conn *grpc.ClientConn, method string) grpc.ClientStream {
	stream, err := conn.NewStream(r.t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	require.NoError(r.t, err)
	return stream
}

func receive[T any](t *testing.T, from <-chan T) (none T) {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing has come")
		return none
	}
}

func TestLargeRequestsWaitTheirTurnAndSmallOnesPass(t *testing.T) {
	const large = 1 << 20
	r := start(t, func(l *Limits) { l.RoomWait = time.Hour })
	arriving := r.budget.Arriving
	r.leave(arriving, arriving.LimitBytes()-arriving.MostBytes()+3*large)
	conn, other := r.dial(), r.dial()
	ctx, endFirst := context.WithCancel(t.Context())
	defer endFirst()
	invoke(ctx, conn, large)
	require.Equal(t, large, receive(t, r.arrived))

	invoke(t.Context(), other, large+1)
	require.Eventually(t, func() bool { return arriving.Refusals() > 0 }, patience, time.Millisecond, "the second one waits")
	invoke(t.Context(), other, 10)
	require.Equal(t, 10, receive(t, r.arrived))
	endFirst()
	require.Equal(t, large+1, receive(t, r.arrived))
}

func TestOneConnectionCannotTakeAllTheRoomForCalls(t *testing.T) {
	r := start(t, func(l *Limits) { l.ConnectionCallBytes = callBytes + 100 })
	r.leave(r.budget.Calls, 2*callBytes+200)
	for range 2 {
		conn := r.dial()
		invoke(t.Context(), conn, 10)
		receive(t, r.arrived)
		assert.Equal(t, codes.ResourceExhausted, status.Code(receive(t, invoke(t.Context(), conn, 10))))
	}
	assert.Equal(t, codes.ResourceExhausted, status.Code(receive(t, invoke(t.Context(), r.dial(), 10))))
}

func TestABadCallGetsItsStatusAndTheConnectionLivesOn(t *testing.T) {
	r := start(t, func(l *Limits) { l.RequestBytes = 1000 })
	conn := r.dial()
	assert.ErrorContains(t, receive(t, invoke(t.Context(), conn, 2000)), "the limit is 1000")
	assert.Equal(t, codes.Internal, status.Code(receive(t, invoke(t.Context(), conn, 0))), "a panic")
	huge := metadata.AppendToOutgoingContext(t.Context(), "x", strings.Repeat("x", 9000))
	assert.ErrorContains(t, receive(t, invoke(huge, conn, 1)), "header")

	for requests, text := range map[int]string{0: "before its request", 2: "takes one request"} {
		stream := r.open(conn, "/test/Hold")
		for range requests {
			require.NoError(t, stream.SendMsg(wrapperspb.Bytes([]byte{1})))
		}
		require.NoError(t, stream.CloseSend())
		assert.ErrorContains(t, stream.RecvMsg(new(wrapperspb.BytesValue)), text)
	}

	stream, echoed := r.open(conn, "/test/Echo"), new(wrapperspb.BytesValue)
	require.NoError(t, stream.SendMsg(wrapperspb.Bytes([]byte("hello"))))
	require.NoError(t, stream.RecvMsg(echoed))
	assert.Equal(t, "hello", string(echoed.Value))
	require.NoError(t, stream.SendMsg(wrapperspb.Bytes(make([]byte, 2000))))
	assert.ErrorContains(t, stream.RecvMsg(echoed), "the limit is 1000")
	assert.Empty(t, r.arrived)
}

func TestACallThatBringsNoRequestIsEnded(t *testing.T) {
	r := start(t, func(l *Limits) { l.Arrival = 10 * time.Millisecond })
	err := r.open(r.dial(), "/test/Hold").RecvMsg(new(wrapperspb.BytesValue))
	assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
	assert.ErrorContains(t, err, "has not arrived")
}

func TestShutdownAnswersCallsInFlightAndWaitsForNoIdlePeer(t *testing.T) {
	r := start(t, func(*Limits) {})
	silent, err := net.Dial("tcp", r.address)
	require.NoError(t, err)
	defer silent.Close()
	conn := r.dial()
	r.open(conn, "/test/Echo")
	result := invoke(t.Context(), conn, 1)
	receive(t, r.arrived)

	over := make(chan struct{})
	go func() {
		defer close(over)
		r.Shutdown(context.Background())
	}()
	require.True(t, conn.WaitForStateChange(t.Context(), connectivity.Ready), "it is told to go away")
	r.release <- struct{}{}
	require.NoError(t, receive(t, result))
	receive(t, over)
}

func TestASmallNodeKeepsLessForCallsAndStillTakesTheLargestRequest(t *testing.T) {
	assert.Equal(t, DefaultLimits(), DefaultLimits().within(budget.New(2<<30)))
	memory := budget.New(192 << 20)
	small := DefaultLimits().within(memory)
	assert.Less(t, small.ConnectionCallBytes, memory.Calls.LimitBytes())
	assert.Equal(t, small.RequestBytes, small.ConnectionLargeBytes)
	assert.True(t, memory.Arriving.TryTake(largeCost(small.RequestBytes)))
}

func TestCallsPastAConnectionsLimitWaitTheirTurn(t *testing.T) {
	r := start(t, func(l *Limits) { l.Streams = 1 })
	conn := r.dial()
	invoke(t.Context(), conn, 1)
	receive(t, r.arrived)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.Equal(t, codes.DeadlineExceeded, status.Code(receive(t, invoke(ctx, conn, 2))))
	invoke(t.Context(), conn, 3)
	r.release <- struct{}{}
	assert.Equal(t, 3, receive(t, r.arrived))
}
