package grpcport

import (
	"bytes"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/status"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/buffer"
)

// This file writes a connection's frames. They gather in memory, where writing cannot fail, and leave together.

const (
	// These are HTTP/2's own, until a peer's settings change them.
	frameBytes       = 16 << 10
	firstWindowBytes = 65535

	connectionWindowBytes = 4 << 20
	// Replies wait while maxUnsentBytes do, and reading stops at twice that.
	maxUnsentBytes = 256 << 10
	// writeWait is how long a client may leave its socket unread.
	writeWait = 2 * time.Minute
	// maxStatusBytes keeps a status within one frame, and within what clients take.
	maxStatusBytes = 1 << 10
)

// output is the sending side of a connection.
type output struct {
	framer *http2.Framer
	unsent unsent
	// encoder writes a block of headers to block.
	encoder *hpack.Encoder
	block   bytes.Buffer
	// wake tells the writing goroutine to look, and room tells those who wait to write.
	wake chan struct{}
	room sync.Cond
	// window is how much the client takes on all streams together, and streamWindow on a new one.
	window, streamWindow int64
}

// unsent is frames that wait to be written. Its buffer counts against the budget.
type unsent struct {
	buffer.Buffer
	memory *budget.Share
	closed bool
}

func (u *unsent) Write(frame []byte) (int, error) {
	if u.closed {
		return len(frame), nil
	}
	if before := cap(u.Bytes); u.Room() < len(frame) {
		u.Grow(len(frame))
		u.memory.Add(int64(cap(u.Bytes) - before))
	}
	u.Bytes = append(u.Bytes, frame...)
	return len(frame), nil
}

// reaches reports whether so many bytes wait, or far fewer while the node has no memory for replies.
func (u *unsent) reaches(bytes int) bool {
	return len(u.Bytes) >= bytes || len(u.Bytes) >= frameBytes && !u.memory.HasRoom()
}

func (u *unsent) close() {
	u.memory.Return(int64(cap(u.Bytes)))
	u.Release()
	u.closed = true
}

// openOutput begins with the server's settings.
func (c *conn) openOutput() {
	c.unsent.memory = c.server.budget.Replies
	c.framer, c.encoder = http2.NewFramer(&c.unsent, nil), hpack.NewEncoder(&c.block)
	c.wake, c.room.L = make(chan struct{}, 1), &c.mu
	c.window, c.streamWindow = firstWindowBytes, firstWindowBytes
	_ = c.framer.WriteSettings(
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: c.server.limits.Streams},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: c.server.limits.HeaderBytes},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: windowBytes},
	)
	c.grant(0, connectionWindowBytes-firstWindowBytes)
}

// flush has the frames so far sent soon.
func (c *conn) flush() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// writeAll sends frames until the connection ends. It takes mu.
func (c *conn) writeAll() {
	for last := false; !last; {
		<-c.wake
		runtime.Gosched() // the handlers that are ready add their replies to this write
		var frames buffer.Buffer
		frames, last = c.takeUnsent()
		if len(frames.Bytes) == 0 {
			continue
		}
		c.memory.reading.Begin()
		_, err := c.socket.Write(frames.Bytes)
		c.memory.reading.End()
		c.server.budget.Replies.Return(int64(cap(frames.Bytes)))
		frames.Release()
		if err != nil {
			c.mu.Lock()
			c.hangUp()
			c.mu.Unlock()
			return
		}
	}
}

// takeUnsent takes mu.
func (c *conn) takeUnsent() (frames buffer.Buffer, last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	frames, c.unsent.Buffer = c.unsent.Buffer, buffer.Buffer{}
	if len(frames.Bytes) >= frameBytes {
		c.room.Broadcast()
	}
	if !c.closed {
		_ = c.socket.SetWriteDeadline(time.Now().Add(writeWait))
	}
	return frames, c.closed
}

// grant lets the client send more bytes on a stream or, with the id 0, on the connection.
func (c *conn) grant(id uint32, bytes int) {
	_ = c.framer.WriteWindowUpdate(id, uint32(bytes))
	c.flush()
}

func (c *conn) goAway(code http2.ErrCode, reason string) {
	_ = c.framer.WriteGoAway(c.lastID, code, []byte(reason))
	c.flush()
}

func (c *conn) reset(id uint32, code http2.ErrCode) {
	_ = c.framer.WriteRSTStream(id, code)
	c.flush()
}

func (c *conn) addHeader(name, value string) {
	_ = c.encoder.WriteField(hpack.HeaderField{Name: name, Value: value})
}

// addOpening adds the headers that every reply begins with.
func (c *conn) addOpening() {
	c.addHeader(":status", "200")
	c.addHeader("content-type", contentType)
}

func (c *conn) addStatus(outcome error) {
	result := status.Convert(outcome)
	c.addHeader("grpc-status", strconv.Itoa(int(result.Code())))
	if text := result.Message(); text != "" {
		c.addHeader("grpc-message", percentEncoded(strings.ToValidUTF8(text[:min(len(text), maxStatusBytes)], "?")))
	}
}

// writeHeaders makes a frame of the headers that have been added.
func (c *conn) writeHeaders(id uint32, endStream bool) {
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: c.block.Bytes(), EndHeaders: true, EndStream: endStream})
	c.block.Reset()
}

// percentEncoded escapes no more than gRPC needs, since Node's client leaves escaped punctuation as it is.
func percentEncoded(text string) string {
	var encoded []byte
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '%' {
			encoded = fmt.Appendf(encoded, "%%%02X", b)
		} else {
			encoded = append(encoded, b)
		}
	}
	return string(encoded)
}
