package grpccall

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const echoMethod = "/test.Echo/Open"

// sizes cross a frame, the first window, and together the server's window more than once.
var sizes = []int{0, 1, defaultFrameBytes, defaultWindowBytes + 1, 3 << 20, 3 << 20, 3 << 20}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func connect(t *testing.T, listener net.Listener) net.Conn {
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func socketPair(t *testing.T) (dialled, served net.Conn) {
	listener := listen(t)
	dialled = connect(t, listener)
	served, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = served.Close() })
	return dialled, served
}

func receive(c *Call) ([]byte, error) {
	length, err := c.Next()
	if err != nil {
		return nil, err
	}
	message := make([]byte, length)
	_, err = io.ReadFull(c, message)
	return message, err
}

func TestDialsAGRPCServer(t *testing.T) {
	listener := listen(t)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		for {
			var message wrapperspb.BytesValue
			if stream.RecvMsg(&message) != nil || stream.SendMsg(&message) != nil {
				return status.Errorf(codes.Unavailable, "100%% done for %x", metadata.ValueFromIncomingContext(stream.Context(), "nonce-bin"))
			}
		}
	}))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	call, err := Dial(connect(t, listener), echoMethod, Metadata{"nonce-bin": "\x00\xff"})
	require.NoError(t, err)
	defer call.Close()
	var sent [][]byte
	for _, size := range sizes {
		message, err := proto.Marshal(wrapperspb.Bytes(randomBytes(size)))
		require.NoError(t, err)
		sent = append(sent, message)
	}
	go func() {
		for _, message := range sent {
			_ = call.Send(message[:len(message)/3], nil, message[len(message)/3:])
		}
		_ = call.End(OK, "")
	}()
	for _, message := range sent {
		echoed, err := receive(call)
		require.NoError(t, err)
		require.True(t, bytes.Equal(message, echoed))
	}
	_, err = receive(call)
	require.EqualError(t, err, "100% done for [00ff]")
}

func TestServesAGRPCClient(t *testing.T) {
	listener := listen(t)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		call := NewServing(conn)
		defer call.Close()
		said, err := call.Accept(echoMethod)
		for err == nil {
			var message []byte
			if message, err = receive(call); err == nil {
				err = call.Send(message)
			}
		}
		if errors.Is(err, io.EOF) {
			_ = call.End(Unavailable, "100% done for "+said["nonce-bin"])
		}
		call.Linger()
	}()

	client, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(16<<20), grpc.WithStaticConnWindowSize(16<<20))
	require.NoError(t, err)
	defer client.Close()
	stream, err := client.NewStream(metadata.AppendToOutgoingContext(t.Context(), "nonce-bin", "é"), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, echoMethod)
	require.NoError(t, err)
	for _, size := range sizes {
		var echoed wrapperspb.BytesValue
		require.NoError(t, stream.SendMsg(wrapperspb.Bytes(randomBytes(size))))
		require.NoError(t, stream.RecvMsg(&echoed))
		require.True(t, bytes.Equal(randomBytes(size), echoed.Value))
	}
	require.NoError(t, stream.CloseSend())
	ended := status.Convert(stream.RecvMsg(new(wrapperspb.BytesValue)))
	require.Equal(t, codes.Unavailable, ended.Code())
	require.Equal(t, "100% done for é", ended.Message())
}

// openByHand returns a served call, and a framer on which the test is its peer.
func openByHand(t *testing.T) (*Call, *http2.Framer) {
	dialled, served := socketPair(t)
	_, err := Dial(dialled, echoMethod, nil)
	require.NoError(t, err)
	call := NewServing(served)
	t.Cleanup(call.Close)
	_, err = call.Accept(echoMethod)
	require.NoError(t, err)
	return call, http2.NewFramer(dialled, dialled)
}

func TestAMessageMayBeCutAndPaddedAnywhere(t *testing.T) {
	call, peer := openByHand(t)
	for _, b := range []byte("\x00\x00\x00\x00\x02hi") {
		require.NoError(t, peer.WriteDataPadded(1, false, []byte{b}, make([]byte, 3)))
		require.NoError(t, peer.WriteData(1, false, nil))
		require.NoError(t, peer.WriteData(3, false, []byte("of another call")))
		require.NoError(t, peer.WritePing(false, [8]byte{}))
	}
	require.NoError(t, peer.WriteData(1, true, nil))
	message, err := receive(call)
	require.NoError(t, err)
	require.Equal(t, "hi", string(message))
	_, err = receive(call)
	require.ErrorIs(t, err, io.EOF)
}

func TestBadFramesEndTheCall(t *testing.T) {
	for want, write := range map[string]func(*http2.Framer) error{
		"padding": func(f *http2.Framer) error {
			return f.WriteRawFrame(http2.FrameData, http2.FlagDataPadded, 1, []byte{1})
		},
		"too large":  func(f *http2.Framer) error { return f.WriteRawFrame(0x7F, 0, 0, make([]byte, maxOtherBytes+1)) },
		"compresses": func(f *http2.Framer) error { return f.WriteData(1, false, []byte{1, 0, 0, 0, 0}) },
		"reset":      func(f *http2.Framer) error { return f.WriteRSTStream(1, http2.ErrCodeCancel) },
		"PROTOCOL":   func(f *http2.Framer) error { return f.WriteSettings(http2.Setting{ID: http2.SettingMaxFrameSize}) },
	} {
		call, peer := openByHand(t)
		require.NoError(t, write(peer))
		_, err := receive(call)
		require.ErrorContains(t, err, want)
	}
}

func TestAPeerThatPingsAndDoesNotReadLosesTheCall(t *testing.T) {
	call, peer := openByHand(t)
	call.writing.Lock() // as a write to a full socket does
	defer call.writing.Unlock()
	go func() {
		for peer.WritePing(false, [8]byte{}) == nil {
		}
	}()
	_, err := receive(call)
	require.ErrorIs(t, err, errNotRead)
}

func TestCloseReleasesAWriterThatWaitsForTheWindow(t *testing.T) {
	dialled, _ := socketPair(t)
	call, err := Dial(dialled, echoMethod, nil)
	require.NoError(t, err)
	time.AfterFunc(10*time.Millisecond, call.Close)
	require.ErrorIs(t, call.Send(make([]byte, defaultWindowBytes)), net.ErrClosed)
}

func TestAnotherProtocolIsNamedAsSuch(t *testing.T) {
	dialled, served := socketPair(t)
	call, err := Dial(dialled, echoMethod, nil)
	require.NoError(t, err)
	_, err = io.WriteString(served, "HTTP/1.1 400 Bad Request\r\n\r\n")
	require.NoError(t, err)
	_, err = receive(call)
	require.EqualError(t, err, "no link is served there: the peer does not speak HTTP/2")
}
