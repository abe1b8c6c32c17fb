// Package rmqclient is a small client for RocketMQ's remoting protocol, with JSON headers.
// It shares no code with the broker, so tests can judge the broker by it, and its load
// generators are cheap enough to share a machine with the server they measure.
//
//	conn, err := rmqclient.Dial("127.0.0.1:10911")
//	...
//	err = conn.CreateTopic("orders", 4)
//	sent, err := conn.Send(rmqclient.Queue{Topic: "orders"}, rmqclient.Message{Body: body})
package rmqclient

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

const (
	maxFrameBytes   = 16 << 20 // the Java client's limit
	readBufferBytes = 256 << 10
	prefixBytes     = 8   // frame length, header encoding, header length
	clientVersion   = 479 // RocketMQ 5.3.3
	flagReply       = 1
)

// Reply codes.
const (
	Success        = 0
	Unsupported    = 3
	IllegalMessage = 13
	NoPermission   = 16
	NoSuchTopic    = 17
	NothingNew     = 19
	PullAgain      = 20
	OffsetMoved    = 21
	NotFound       = 22
)

// Fields are the named values of a header.
type Fields map[string]string

// Frame is one request or reply.
type Frame struct {
	Code     int    `json:"code"`
	Fields   Fields `json:"extFields,omitempty"`
	Flag     int    `json:"flag"`
	Language string `json:"language"`
	Opaque   int    `json:"opaque"`
	Remark   string `json:"remark,omitempty"`
	Version  int    `json:"version"`
	Body     []byte `json:"-"`
}

// Refusal is a reply whose code says that the request failed.
type Refusal struct {
	Code   int
	Remark string
}

func (r *Refusal) Error() string { return fmt.Sprintf("refused with code %d: %q", r.Code, r.Remark) }

// Refused reports whether err is a Refusal with the given code.
func Refused(err error, code int) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Code == code
}

func (f Frame) number(field string) (int64, error) {
	n, err := strconv.ParseInt(f.Fields[field], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("reply field %s: %w", field, err)
	}
	return n, nil
}

func decodeFrame(header, body []byte) (Frame, error) {
	frame := Frame{Body: bytes.Clone(body)}
	if err := json.Unmarshal(header, &frame); err != nil {
		return Frame{}, fmt.Errorf("header %q: %w", header, err)
	}
	return frame, nil
}

// beginFrame leaves room for the lengths. The caller appends a header and calls endFrame.
func beginFrame(out []byte) []byte { return append(out, make([]byte, prefixBytes)...) }

// endFrame completes the frame that begins at out[start].
func endFrame(out []byte, start int, body []byte) []byte {
	headerBytes := len(out) - start - prefixBytes
	binary.BigEndian.PutUint32(out[start:], uint32(4+headerBytes+len(body)))
	binary.BigEndian.PutUint32(out[start+4:], uint32(headerBytes))
	return append(out, body...)
}

// frameReader cuts a stream into frames without copying them.
type frameReader struct {
	source     io.Reader
	buffer     []byte
	start, end int
}

// buffered reports whether next can return without reading.
func (r *frameReader) buffered() bool {
	have := r.end - r.start
	return have >= prefixBytes && have >= 4+int(binary.BigEndian.Uint32(r.buffer[r.start:]))
}

// next returns a frame's parts, which are valid until the following call.
func (r *frameReader) next() (header, body []byte, err error) {
	if err := r.fill(prefixBytes); err != nil {
		return nil, nil, err
	}
	frameBytes := 4 + int(binary.BigEndian.Uint32(r.buffer[r.start:]))
	headerEnd := prefixBytes + int(binary.BigEndian.Uint32(r.buffer[r.start+4:]))
	if frameBytes > maxFrameBytes || headerEnd > frameBytes {
		return nil, nil, fmt.Errorf("not the start of a frame with a JSON header: % x", r.buffer[r.start:][:prefixBytes])
	}
	if err := r.fill(frameBytes); err != nil {
		return nil, nil, err
	}
	frame := r.buffer[r.start:][:frameBytes]
	r.start += frameBytes
	return frame[prefixBytes:headerEnd], frame[headerEnd:], nil
}

func (r *frameReader) fill(wantBytes int) error {
	if r.end-r.start >= wantBytes {
		return nil
	}
	unread := r.buffer[r.start:r.end]
	if wantBytes > len(r.buffer) {
		r.buffer = make([]byte, max(wantBytes, readBufferBytes))
	}
	r.start, r.end = 0, copy(r.buffer, unread)
	n, err := io.ReadAtLeast(r.source, r.buffer[r.end:], wantBytes-r.end)
	r.end += n
	return err
}

// Keys for scanNumber.
var (
	keyCode        = []byte(`code":`)
	keyOpaque      = []byte(`opaque":`)
	keyQueueOffset = []byte(`queueOffset":"`)
)

// scanNumber returns the digits after key in a compact JSON header, or -1 if there are none.
// It stands in for a JSON parser where one would cost more than the server's own work.
func scanNumber(header, key []byte) int64 {
	_, rest, _ := bytes.Cut(header, key)
	number := int64(-1)
	for _, c := range rest {
		if c < '0' || c > '9' {
			break
		}
		number = max(number, 0)*10 + int64(c-'0')
	}
	return number
}
