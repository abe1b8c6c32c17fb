// Package wire reads and writes the frames of RocketMQ's remoting protocol
// (RemotingCommand), in both header encodings and without allocating.
//
// A frame is an int32 length of all that follows, one byte that names the
// header's encoding, three bytes of header length, the header and the body.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

var be = binary.BigEndian

const (
	// MaxFrameBytes bounds a frame with its length prefix, as in RocketMQ.
	MaxFrameBytes = 16 << 20
	// maxFields bounds a header's fields. The largest request has about twenty.
	maxFields   = 256
	prefixBytes = 8
)

// Encoding is how a header is written.
type Encoding byte

// The two encodings.
const (
	JSON   Encoding = 0
	Binary Encoding = 1
)

// The bits of Frame.Flag.
const (
	FlagReply  = 1
	FlagOneWay = 2
)

var errTooManyFields = fmt.Errorf("the header has more than %d fields", maxFields)

// Field is one of a header's named values.
type Field struct{ Name, Value []byte }

// Frame is a parsed frame. Its slices point into the bytes it was parsed from,
// and need not be valid UTF-8.
type Frame struct {
	Encoding Encoding
	Code     int32
	Version  int32
	Opaque   int32
	Flag     int32
	Language Language
	Remark   []byte
	Fields   []Field
	Body     []byte
}

// Size returns how long the frame at the start of data will be, or 0 if that is
// not known yet. It fails as soon as the bytes so far cannot begin a frame.
func Size(data []byte) (int, error) {
	if len(data) < 4 {
		return 0, nil
	}
	size := 4 + int64(be.Uint32(data))
	if size < prefixBytes || size > MaxFrameBytes {
		return 0, fmt.Errorf("a frame of %d bytes is announced; the limits are %d and %d", size, prefixBytes, MaxFrameBytes)
	}
	if len(data) < prefixBytes {
		return 0, nil
	}
	if Encoding(data[4]) > Binary {
		return 0, fmt.Errorf("header encoding %d is unknown", data[4])
	}
	if prefixBytes+headerBytes(data) > int(size) {
		return 0, errors.New("the header is longer than its frame")
	}
	return int(size), nil
}

func headerBytes(frame []byte) int { return int(be.Uint32(frame[4:]) & 0xFFFFFF) }

// HeadBytes is where the body begins, in a frame whose Size is known.
func HeadBytes(frame []byte) int { return prefixBytes + headerBytes(frame) }

// WithoutBody makes a whole frame, in place, of the start of one that has all of its header.
func WithoutBody(start []byte) []byte {
	head := start[:HeadBytes(start)]
	be.PutUint32(head, uint32(len(head)-4))
	return head
}

// Parse reads the frame at the start of data and returns what follows it. It
// undoes JSON escapes in place, so the same bytes cannot be parsed twice.
func (f *Frame) Parse(data []byte) (rest []byte, err error) {
	size, err := Size(data)
	if err != nil {
		return nil, err
	}
	if size == 0 || size > len(data) {
		return nil, errors.New("the frame is cut short")
	}
	end := prefixBytes + headerBytes(data)
	*f = Frame{Encoding: Encoding(data[4]), Fields: f.Fields[:0], Body: data[end:size:size]}
	if f.Encoding == JSON {
		return data[size:], f.parseJSON(data[prefixBytes:end:end])
	}
	return data[size:], f.parseBinary(data[prefixBytes:end:end])
}

// Get returns a field's value, or nil. Of two with one name the last counts.
func (f *Frame) Get(name string) []byte {
	for i := len(f.Fields) - 1; i >= 0; i-- {
		if string(f.Fields[i].Name) == name {
			return f.Fields[i].Value
		}
	}
	return nil
}

// ParseInt reads a decimal int64.
func ParseInt(text []byte) (n int64, ok bool) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	if len(text) == 0 || len(text) > 19 {
		return 0, false
	}
	var size uint64
	for _, c := range text {
		if c-'0' > 9 {
			return 0, false
		}
		size = size*10 + uint64(c-'0')
	}
	if negative {
		return -int64(size), size <= -math.MinInt64
	}
	return int64(size), size <= math.MaxInt64
}

// Language is the programming language of a client, by RocketMQ's numbering.
type Language byte

// The languages that the gateway tells apart.
const (
	Java  Language = 0
	Other Language = 7
	Go    Language = 9
)

var languageNames = [...]string{
	"JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST", "NODE_JS",
}

func (l Language) String() string {
	if int(l) >= len(languageNames) {
		l = Other
	}
	return languageNames[l]
}

func languageNamed(name []byte) Language {
	for i, known := range &languageNames {
		if string(name) == known {
			return Language(i)
		}
	}
	return Other
}
