package grpcport

import (
	"context"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/troupemq/troupe/messages/budget"
)

// overPipe runs a test on simulated time, with a client of a server that has no service.
func overPipe(t *testing.T, test func(*testing.T, *script)) {
	synctest.Test(t, func(t *testing.T) {
		server := New(DefaultLimits(), budget.New(0), slog.New(slog.DiscardHandler), func(grpc.ServiceRegistrar) {})
		defer server.Shutdown(context.Background())
		near, far := net.Pipe()
		defer near.Close()
		server.ServeConn(far, far.RemoteAddr())
		test(t, newScript(near, near))
	})
}

func TestASilentClientIsPingedAndThenDropped(t *testing.T) {
	overPipe(t, func(t *testing.T, s *script) {
		began := time.Now()
		for range 3 {
			require.NoError(t, s.WritePing(true, next[*http2.PingFrame](t, s).Data))
		}
		next[*http2.PingFrame](t, s)
		assert.Equal(t, 4*pingAfter, time.Since(began))
		_, err := s.ReadFrame()
		assert.ErrorIs(t, err, io.EOF)
		assert.Equal(t, 5*pingAfter, time.Since(began))
	})
}

func TestAClientThatReadsNoAnswersIsNotReadAndThenDropped(t *testing.T) {
	overPipe(t, func(t *testing.T, s *script) {
		const pingBytes = frameHeaderBytes + 8
		sent := 0
		for s.WritePing(false, [8]byte{}) == nil {
			sent += pingBytes
			require.Less(t, sent, 5*maxUnsentBytes)
		}
		assert.Greater(t, sent, maxUnsentBytes)
	})
}

func TestARequestOfManyEmptyEntriesIsNotDecoded(t *testing.T) {
	nested := func(entries int) []byte {
		inner := &structpb.ListValue{Values: make([]*structpb.Value, entries-1)}
		encoded, err := proto.Marshal(&structpb.ListValue{Values: []*structpb.Value{structpb.NewListValue(inner)}})
		require.NoError(t, err)
		return encoded
	}
	memory := budget.New(256 << 20).Work
	_, err := decode(nested(maxElements+1), new(structpb.ListValue), memory)
	assert.ErrorContains(t, err, "entries together")
	taken, err := decode(nested(maxElements), new(structpb.ListValue), memory)
	assert.NoError(t, err)
	assert.Equal(t, taken, memory.UsedBytes())
	_, err = decode(nested(maxElements), new(structpb.ListValue), memory)
	assert.Equal(t, codes.ResourceExhausted, status.Code(err), "there is memory for only one")
}
