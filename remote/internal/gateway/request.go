package gateway

import (
	"net/netip"
	"time"
	"unicode/utf8"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/fastjson"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// The places in RocketMQ's list of releases at which clients change.
const (
	versionOwnRetryLimit = 121 // 3.4.9
	versionStandardJSON  = 401 // 4.9.4
	version5             = 413 // 5.0.0
)

// maxNames bounds the strings that a connection keeps for reuse.
const maxNames = 512

// origin is what is kept of a request frame in order to answer it.
type origin struct {
	code, opaque, version int32
	encoding              wire.Encoding
	language              wire.Language
	oneWay                bool
	standardJSON          bool // the client wants integer keys quoted
}

// request is the frame being translated. Its getters note the first missing or
// unparsable field in err and return a zero, so a decoder reads straight through.
// What they return does not point into the frame.
type request struct {
	wire.Frame
	origin
	frameBytes int
	peer       netip.AddrPort
	err        *messages.Error
	// hold is how long the target may keep the request, if the decoder says so.
	hold  time.Duration
	names map[string]string
}

func (r *request) parse(data []byte) (rest []byte, err error) {
	rest, err = r.Parse(data)
	r.origin = origin{
		code: r.Code, opaque: r.Opaque, version: r.Version, encoding: r.Encoding, language: r.Language,
		oneWay: r.Flag&(wire.FlagOneWay|wire.FlagReply) != 0,
	}
	r.frameBytes, r.err, r.hold = len(data)-len(rest), nil, 0
	return rest, err
}

// forget lets go of the bytes that the frame was parsed from.
func (r *request) forget() {
	clear(r.Fields[:cap(r.Fields)])
	r.Frame = wire.Frame{Fields: r.Fields[:0]}
}

func (r *request) fail(code messages.Error_Code, format string, args ...any) {
	if r.err == nil {
		r.err = messages.Errorf(code, format, args...)
	}
}

func (r *request) failField(name string, value []byte, want string) {
	if len(value) == 0 {
		r.fail(messages.Error_BAD_REQUEST, "the field %s is missing", name)
	} else {
		r.fail(messages.Error_BAD_REQUEST, "the field %s is %.40q, which is not %s", name, value, want)
	}
}

// text takes an empty field for a missing one, as Java does in the binary encoding.
func (r *request) text(name string) string {
	value := r.Get(name)
	if len(value) == 0 {
		r.failField(name, value, "")
	}
	return r.asText(name, value)
}

func (r *request) optionalText(name string) string { return r.asText(name, r.Get(name)) }

func (r *request) int64(name string) int64 { return r.asInt64(name, r.Get(name)) }
func (r *request) int32(name string) int32 { return r.asInt32(name, r.Get(name)) }

func (r *request) int64Or(name string, absent int64) int64 {
	if value := r.Get(name); len(value) > 0 {
		return r.asInt64(name, value)
	}
	return absent
}

func (r *request) int32Or(name string, absent int32) int32 {
	if value := r.Get(name); len(value) > 0 {
		return r.asInt32(name, value)
	}
	return absent
}

func (r *request) boolOr(name string, absent bool) bool {
	if value := r.Get(name); len(value) > 0 {
		return r.asBool(name, value)
	}
	return absent
}

// asText reuses the strings of names, which come again with every request.
func (r *request) asText(name string, value []byte) string {
	if known, ok := r.names[string(value)]; ok || len(value) == 0 {
		return known
	}
	if !utf8.Valid(value) {
		r.failField(name, value, "UTF-8 text")
		return ""
	}
	text := string(value)
	if len(text) <= messages.MaxGroupBytes {
		if r.names == nil || len(r.names) == maxNames {
			r.names = map[string]string{}
		}
		r.names[text] = text
	}
	return text
}

func (r *request) asInt64(name string, value []byte) int64 {
	n, ok := wire.ParseInt(value)
	if !ok {
		r.failField(name, value, "a 64-bit integer")
		return 0
	}
	return n
}

func (r *request) asInt32(name string, value []byte) int32 {
	n, ok := wire.ParseInt(value)
	if !ok || n != int64(int32(n)) {
		r.failField(name, value, "a 32-bit integer")
		return 0
	}
	return int32(n)
}

func (r *request) asBool(name string, value []byte) bool {
	switch string(value) {
	case "true", "True", "TRUE", "1":
		return true
	case "false", "False", "FALSE", "0":
	default:
		r.failField(name, value, "true or false")
	}
	return false
}

// json decodes the body, or a part of it.
func (r *request) json(data []byte, into any) {
	if err := fastjson.Unmarshal(data, into); err != nil {
		r.fail(messages.Error_BAD_REQUEST, "the body cannot be read: %.200v", err)
	}
}
