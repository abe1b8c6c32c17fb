package grpcport

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupemq/troupe/messages/budget"
)

// These tests write HTTP/2's frames themselves, to do what gRPC's client does not.

// script writes a client's frames.
type script struct {
	*http2.Framer
	encoder *hpack.Encoder
	block   bytes.Buffer
}

func newScript(to io.Writer, from io.Reader, settings ...http2.Setting) *script {
	s := &script{Framer: http2.NewFramer(to, from)}
	s.encoder, s.ReadMetaHeaders = hpack.NewEncoder(&s.block), hpack.NewDecoder(headerTableBytes, nil)
	_, _ = io.WriteString(to, http2.ClientPreface)
	_ = s.WriteSettings(settings...)
	return s
}

// encode takes names and values.
func (s *script) encode(path string, more ...string) []byte {
	s.block.Reset()
	for pair := range slices.Chunk(append([]string{":method", "POST", ":path", path, "content-type", contentType}, more...), 2) {
		_ = s.encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1]})
	}
	return s.block.Bytes()
}

func (s *script) begin(id uint32, path string, more ...string) {
	_ = s.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: s.encode(path, more...), EndHeaders: true})
}

func prefixed(value string) []byte {
	encoded, _ := proto.Marshal(wrapperspb.Bytes([]byte(value)))
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(encoded))), encoded...)
}

func (r *rig) dialFrames(settings ...http2.Setting) *script {
	socket, err := net.Dial("tcp", r.address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { socket.Close() })
	require.NoError(r.t, socket.SetDeadline(time.Now().Add(patience)))
	return newScript(socket, socket, settings...)
}

// next passes over frames of other types.
func next[T http2.Frame](t *testing.T, s *script) T {
	t.Helper()
	for {
		frame, err := s.ReadFrame()
		require.NoError(t, err)
		if wanted, ok := frame.(T); ok {
			return wanted
		}
	}
}

// nextStatus returns the code and text with which the next call ends.
func nextStatus(t *testing.T, s *script) string {
	t.Helper()
	for {
		if headers := next[*http2.MetaHeadersFrame](t, s); headers.StreamEnded() {
			var parts []string
			for _, field := range headers.Fields {
				if strings.HasPrefix(field.Name, "grpc-") {
					parts = append(parts, field.Value)
				}
			}
			return strings.Join(parts, " ")
		}
	}
}

func TestARequestMayComeInAnyPieces(t *testing.T) {
	r := start(t, func(*Limits) {})
	s := r.dialFrames()
	block := s.encode("/test/Hold")
	require.NoError(t, s.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block[:3], PadLength: 7}))
	require.NoError(t, s.WriteContinuation(1, true, block[3:]))
	for piece := range slices.Chunk(prefixed("order 42"), 1) {
		require.NoError(t, s.WriteDataPadded(1, false, piece, make([]byte, 200)))
	}
	require.NoError(t, s.WriteData(1, true, nil))
	assert.Equal(t, len("order 42"), receive(t, r.arrived))
	r.release <- struct{}{}
	assert.Equal(t, "0", nextStatus(t, s))
}

func TestAReplyKeepsToTheClientsWindows(t *testing.T) {
	r := start(t, func(*Limits) {})
	s := r.dialFrames(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 3})
	s.begin(1, "/test/Echo")
	message := prefixed("order 42")
	require.NoError(t, s.WriteData(1, false, message))
	assert.Equal(t, message[:3], next[*http2.DataFrame](t, s).Data())
	require.NoError(t, s.WriteWindowUpdate(1, 4))
	assert.Equal(t, message[3:7], next[*http2.DataFrame](t, s).Data())
	require.NoError(t, s.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 20}))
	assert.Equal(t, message[7:], next[*http2.DataFrame](t, s).Data())

	echoed := len(message)
	for range 5 {
		require.NoError(t, s.WriteData(1, false, prefixed(strings.Repeat("x", 13_200))))
		echoed += len(next[*http2.DataFrame](t, s).Data())
	}
	assert.Equal(t, firstWindowBytes, echoed, "the connection's window is used up")
}

func TestAStreamCarriesMoreThanItsWindowsBothWays(t *testing.T) {
	r := start(t, func(*Limits) {})
	stream := r.open(r.dial(), "/test/Echo")
	sizes := []int{3 << 20, 3 << 20}
	for size := windowBytes - 15; size < windowBytes+5; size++ {
		sizes = append(sizes, size, 1, 2)
	}
	go func() {
		for i, size := range sizes {
			_ = stream.SendMsg(wrapperspb.Bytes(bytes.Repeat([]byte{byte(i)}, size)))
		}
	}()
	for i, size := range sizes {
		echoed := new(wrapperspb.BytesValue)
		require.NoError(t, stream.RecvMsg(echoed))
		require.True(t, bytes.Equal(bytes.Repeat([]byte{byte(i)}, size), echoed.Value), "message %d", i)
	}
}

func TestCallsThatCannotBeServedAreToldWhy(t *testing.T) {
	r := start(t, func(*Limits) {})
	s, id := r.dialFrames(), uint32(1)
	for want, c := range map[string]struct {
		path    string
		headers []string
		data    []byte
	}{
		`12 the method "/test/%C3%A9%25" is not supported`: {path: "/test/é%"},
		"3 this port serves only the content type":         {"/test/Hold", []string{"content-type", "text/html"}, nil},
		`3 the grpc-timeout "soon" is malformed`:           {"/test/Hold", []string{"grpc-timeout", "soon"}, nil},
		"4 the call's deadline has passed":                 {"/test/Echo", []string{"grpc-timeout", "5m"}, nil},
		"8 the headers have":                               {"/test/Hold", []string{"x", strings.Repeat("x", 9000)}, nil},
		"12 compressed requests":                           {"/test/Hold", []string{"grpc-timeout", "99999999H"}, []byte{1, 0, 0, 0, 0}},
		"3 the stream has ended before":                    {"/test/Echo", nil, []byte{0, 0, 0, 0, 9, 1}},
		"3 the request cannot be decoded":                  {"/test/Hold", nil, []byte{0, 0, 0, 0, 1, 0xFF}},
	} {
		s.begin(id, c.path, c.headers...)
		require.NoError(t, s.WriteData(id, c.data != nil, c.data))
		assert.Contains(t, nextStatus(t, s), want)
		id += 2
	}
}

func TestAClientThatBreaksTheProtocolIsToldAndDropped(t *testing.T) {
	r := start(t, func(l *Limits) { l.ConnectionLargeBytes = 1 })
	for want, offend := range map[string]func(*script){
		"stream 2 cannot begin": func(s *script) { s.begin(2, "/test/Hold") },
		"stream 1 cannot begin": func(s *script) { s.begin(3, "/test/Hold"); s.begin(1, "/test/Hold") },
		"more data than it may": func(s *script) {
			s.begin(1, "/test/Hold")
			for range windowBytes/frameBytes + 1 {
				_ = s.WriteData(1, false, prefixed(strings.Repeat("x", 1<<20))[:frameBytes])
			}
		},
		"the headers have more than": func(s *script) {
			_ = s.WriteHeaders(http2.HeadersFrameParam{StreamID: 1})
			for range maxBlockBytes / frameHeaderBytes {
				_ = s.WriteContinuation(1, false, nil)
			}
		},
	} {
		s := r.dialFrames()
		offend(s)
		assert.Contains(t, string(next[*http2.GoAwayFrame](t, s).DebugData()), want)
		_, err := s.ReadFrame()
		assert.Error(t, err)
	}
}

func TestCallsPastTheAnnouncedLimitAreRefused(t *testing.T) {
	s := start(t, func(l *Limits) { l.Streams = 1 }).dialFrames()
	s.begin(1, "/test/Echo")
	s.begin(3, "/test/Echo")
	reset := next[*http2.RSTStreamFrame](t, s)
	assert.EqualValues(t, 3, reset.StreamID)
	assert.Equal(t, http2.ErrCodeRefusedStream, reset.ErrCode)
}

// FuzzConn requires that no bytes make a connection hang, panic or keep memory.
func FuzzConn(f *testing.F) {
	var seed bytes.Buffer
	s := newScript(&seed, nil, http2.Setting{ID: http2.SettingHeaderTableSize})
	s.begin(1, "/test/Echo", "grpc-timeout", "1S")
	_ = s.WriteData(1, false, append(prefixed("a"), prefixed("b")...))
	_ = s.WritePing(false, [8]byte{})
	_ = s.WriteWindowUpdate(1, 10)
	s.begin(3, "/test/Echo")
	_ = s.WriteRSTStream(3, http2.ErrCodeCancel)
	_ = s.WriteData(1, true, nil)
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, input []byte) {
		var logged strings.Builder
		server := New(DefaultLimits(), budget.New(0), slog.New(slog.NewTextHandler(&logged, nil)), func(registrar grpc.ServiceRegistrar) {
			registrar.RegisterService(&grpc.ServiceDesc{ServiceName: "test", Streams: []grpc.StreamDesc{{StreamName: "Echo", Handler: echo, ClientStreams: true}}}, nil)
		})
		near, far := net.Pipe()
		server.ServeConn(far, far.RemoteAddr())
		go func() { _, _ = io.Copy(io.Discard, near) }()
		_, _ = near.Write(input)
		near.Close()
		server.Shutdown(context.Background())
		assert.Empty(t, logged.String())
		assertAllReturned(t, server.budget)
	})
}
