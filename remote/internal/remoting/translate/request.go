package translate

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"net/netip"
	"slices"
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

// Origin is what is kept of a request frame in order to answer it.
type Origin struct {
	code, opaque, version int32
	encoding              wire.Encoding
	language              wire.Language
	OneWay                bool
	standardJSON          bool // the client wants integer keys quoted
	// clockAheadMS is, for a pop, how far the client's clock is ahead of this one, or else 0.
	clockAheadMS int64
}

// RequestCode is RocketMQ's number for the request.
func (o *Origin) RequestCode() int32 { return o.code }

// MissesOrderlyEnds reports whether the client takes a connection's orderly end for silence, and a frame that it cannot read for the end.
func (o *Origin) MissesOrderlyEnds() bool { return o.language == wire.Java && o.version < version5 }

// WaitsOutRequests reports whether the client may go on waiting for the requests of a connection that has ended.
func (o *Origin) WaitsOutRequests() bool {
	return o.language == wire.Go || o.MissesOrderlyEnds()
}

// Request is the frame being translated. Its getters note the first missing or
// unparsable field in Err and return a zero, so a decoder reads straight through.
// What they return does not point into the frame.
type Request struct {
	wire.Frame
	Origin
	FrameBytes int
	Peer       netip.AddrPort
	Err        *messages.Error
	// Reserve, if set, is asked for memory before a body is decoded into far more than its own size.
	Reserve func(bytes int64) *messages.Error
	names   map[string]string
}

// Read parses the first frame of data in place of the last one.
func (r *Request) Read(data []byte) (rest []byte, err error) {
	rest, err = r.Parse(data)
	r.Origin = Origin{
		code: r.Code, opaque: r.Opaque, version: r.Version, encoding: r.Encoding, language: r.Language,
		OneWay: r.Flag&(wire.FlagOneWay|wire.FlagReply) != 0,
	}
	r.FrameBytes, r.Err = len(data)-len(rest), nil
	return rest, err
}

// Forget lets go of the bytes that the frame was parsed from. Its Origin stays.
func (r *Request) Forget() {
	clear(r.Fields[:cap(r.Fields)])
	r.Frame = wire.Frame{Fields: r.Fields[:0]}
}

func (r *Request) fail(code messages.Error_Code, format string, args ...any) {
	if r.Err == nil {
		r.Err = messages.Errorf(code, format, args...)
	}
}

func (r *Request) failField(name string, value []byte, want string) {
	if len(value) == 0 {
		r.fail(messages.Error_BAD_REQUEST, "the field %s is missing", name)
	} else {
		r.fail(messages.Error_BAD_REQUEST, "the field %s is %.40q, which is not %s", name, value, want)
	}
}

// required refuses an empty value too, which Java takes for a missing one in the binary encoding.
func (r *Request) required(name, value string) string {
	if value == "" {
		r.failField(name, nil, "")
	}
	return value
}

func (r *Request) text(name string) string { return r.required(name, r.optionalText(name)) }

func (r *Request) optionalText(name string) string { return r.asText(name, r.Get(name)) }

func (r *Request) int64(name string) int64 { return r.asInt64(name, r.Get(name)) }
func (r *Request) int32(name string) int32 { return r.asInt32(name, r.Get(name)) }

func (r *Request) int64Or(name string, absent int64) int64 {
	if value := r.Get(name); len(value) > 0 {
		return r.asInt64(name, value)
	}
	return absent
}

func (r *Request) int32Or(name string, absent int32) int32 {
	if value := r.Get(name); len(value) > 0 {
		return r.asInt32(name, value)
	}
	return absent
}

func (r *Request) boolOr(name string, absent bool) bool {
	if value := r.Get(name); len(value) > 0 {
		return r.asBool(name, value)
	}
	return absent
}

// asText reuses the strings of names, which come again with every request.
func (r *Request) asText(name string, value []byte) string {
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

func (r *Request) asInt64(name string, value []byte) int64 {
	n, ok := wire.ParseInt(value)
	if !ok {
		r.failField(name, value, "a 64-bit integer")
		return 0
	}
	return n
}

func (r *Request) asInt32(name string, value []byte) int32 {
	n, ok := wire.ParseInt(value)
	if !ok || n != int64(int32(n)) {
		r.failField(name, value, "a 32-bit integer")
		return 0
	}
	return int32(n)
}

func (r *Request) asBool(name string, value []byte) bool {
	switch string(value) {
	case "true", "True", "TRUE", "1":
		return true
	case "false", "False", "FALSE", "0":
	default:
		r.failField(name, value, "true or false")
	}
	return false
}

// reserve reports whether decoding may go on, and take so much more memory.
func (r *Request) reserve(bytes int64) bool {
	if r.Err == nil && r.Reserve != nil {
		r.Err = r.Reserve(bytes)
	}
	return r.Err == nil
}

// jsonCost estimates from above what decoding takes. Text is copied a few times, and
// the three bytes of an empty object in a list become two structs.
func jsonCost(data []byte) int64 {
	const copies, objectBytes, valueBytes = 3, 512, 48
	return int64(copies*len(data) + objectBytes*bytes.Count(data, []byte("{")) + valueBytes*bytes.Count(data, []byte(",")))
}

// json decodes the body, or a part of it.
func (r *Request) json(data []byte, into any) {
	if !r.reserve(jsonCost(data)) {
		return
	}
	if err := fastjson.Unmarshal(data, into); err != nil {
		r.fail(messages.Error_BAD_REQUEST, "the body cannot be read: %.200v", err)
	}
}

// unsigned are the sets of fields that one client or another leaves out of its
// signature: Go's the token, and older Java ones the mark of a query.
var unsigned = [][]string{nil, {"SecurityToken"}, {"_UNIQUE_KEY_QUERY"}, {"SecurityToken", "_UNIQUE_KEY_QUERY"}}

// SignedWith checks the signature of RocketMQ's AclClientRPCHook: an HMAC-SHA1 of
// the other fields' values, in the order of their names, and then of the body.
func (r *Request) SignedWith(secret string) bool {
	signature, err := base64.StdEncoding.AppendDecode(nil, r.Get("Signature"))
	if err != nil {
		return false
	}
	// A stable sort leaves last, of two with one name, the one that counts.
	slices.SortStableFunc(r.Fields, func(a, b wire.Field) int { return bytes.Compare(a.Name, b.Name) })
	return slices.ContainsFunc(unsigned, func(skipped []string) bool {
		if slices.ContainsFunc(skipped, func(name string) bool { return r.Get(name) == nil }) {
			return false
		}
		mac := hmac.New(sha1.New, []byte(secret))
		for _, f := range r.Fields {
			if name := string(f.Name); name != "Signature" && !slices.Contains(skipped, name) {
				mac.Write(f.Value)
			}
		}
		mac.Write(r.Body)
		return hmac.Equal(signature, mac.Sum(nil))
	})
}
