package wire

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func frameOf(encoding Encoding, header, body []byte) []byte {
	frame := be.AppendUint32(nil, uint32(4+len(header)+len(body)))
	frame = be.AppendUint32(frame, uint32(encoding)<<24|uint32(len(header)))
	return append(append(frame, header...), body...)
}

const sendHeader = `{"code":310,"extFields":{"b":"orders","e":"3","i":"TAGS\u0001A\u0002KEYS\u0001k 1"},` +
	`"flag":2,"language":"GO","opaque":-7,"serializeTypeCurrentRPC":"JSON","version":317}`

func TestJSONHeaderIsRead(t *testing.T) {
	var f Frame
	rest, err := f.Parse(append(frameOf(JSON, []byte(sendHeader), []byte("body")), "next"...))
	require.NoError(t, err)
	require.Equal(t, Frame{
		Code: 310, Version: 317, Opaque: -7, Flag: FlagOneWay, Language: Go, Body: []byte("body"),
		Fields: []Field{
			{[]byte("b"), []byte("orders")}, {[]byte("e"), []byte("3")}, {[]byte("i"), []byte("TAGS\x01A\x02KEYS\x01k 1")},
		},
	}, f)
	require.Equal(t, "next", string(rest))
}

func TestBinaryHeaderIsRead(t *testing.T) {
	header := "\x01\x36" + "\x09" + "\x01\x3d" + "\x00\x00\x00\x05" + "\x00\x00\x00\x01" + "\x00\x00\x00\x02hi" +
		"\x00\x00\x00\x09" + "\x00\x01b\x00\x00\x00\x02ab"
	var f Frame
	_, err := f.Parse(frameOf(Binary, []byte(header), []byte("x")))
	require.NoError(t, err)
	require.Equal(t, Frame{
		Encoding: Binary, Code: 310, Version: 317, Opaque: 5, Flag: FlagReply, Language: Go,
		Remark: []byte("hi"), Fields: []Field{{[]byte("b"), []byte("ab")}}, Body: []byte("x"),
	}, f)
	for size := range len(header) {
		_, err := f.Parse(frameOf(Binary, []byte(header[:size]), nil))
		require.Error(t, err, "cut to %d bytes", size)
	}
}

func TestBareValuesCountAsText(t *testing.T) {
	var f Frame
	_, err := f.Parse(frameOf(JSON, []byte(`{ "extFields" : {"a": 12, "b": true, "c": null}, "x": [{"y": []}] }`+"\n"), nil))
	require.NoError(t, err)
	require.Equal(t, [][]byte{[]byte("12"), []byte("true"), nil}, [][]byte{f.Get("a"), f.Get("b"), f.Get("c")})
}

func TestMalformedJSONHeadersAreRefused(t *testing.T) {
	for _, header := range []string{
		``, `[]`, `{`, `{"code":}`, `{"code":1,}`, `{"code":1}x`, `{"code":2147483648}`, `{"code":"x"}`, `{"remark":"\q"}`,
		`{"remark":"\u12"}`, `{"extFields":7}`, `{"extFields":{"a":{}}}`,
		`{"x":` + strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1) + `}`,
		`{"extFields":{` + strings.Repeat(`"a":"",`, maxFields) + `"a":""}}`,
	} {
		_, err := new(Frame).Parse(frameOf(JSON, []byte(header), nil))
		require.Error(t, err, "%.40s", header)
	}
}

func TestFrameSizeIsLimited(t *testing.T) {
	size, err := Size(be.AppendUint64(nil, (MaxFrameBytes-4)<<32))
	require.NoError(t, err)
	require.Equal(t, MaxFrameBytes, size)
	_, err = Size(be.AppendUint32(nil, MaxFrameBytes-3))
	require.Error(t, err)
}

func TestParsingAllocatesNothing(t *testing.T) {
	frame := frameOf(JSON, []byte(sendHeader), nil)
	scratch := make([]byte, len(frame))
	var f Frame
	require.Zero(t, testing.AllocsPerRun(10, func() {
		copy(scratch, frame)
		_, _ = f.Parse(scratch)
	}))
	require.EqualValues(t, 310, f.Code)
}

func FuzzFrame(f *testing.F) {
	f.Add(frameOf(JSON, []byte(sendHeader), []byte("body")))
	f.Add(frameOf(Binary, make([]byte, 21), nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var frame Frame
		if rest, err := frame.Parse(bytes.Clone(data)); err == nil {
			require.Equal(t, len(data), prefixBytes+headerBytes(data)+len(frame.Body)+len(rest))
			require.True(t, bytes.HasSuffix(data[:len(data)-len(rest)], frame.Body))
		}
	})
}

// FuzzJSONHeader requires that a header which encoding/json reads as well-typed
// is read the same by hand.
func FuzzJSONHeader(f *testing.F) {
	f.Add([]byte(sendHeader))
	f.Add([]byte(`{"remark":"\ud83d\ude00 \ud83d \udE00\u00e9\n\/","extFields":null,"x":[1.5e3,{"y":false}]}`))
	f.Fuzz(func(t *testing.T, header []byte) {
		var got Frame
		err := got.parseJSON(bytes.Clone(header))
		want, ok := standardHeader(header)
		if !ok {
			return
		}
		require.NoError(t, err)
		require.Equal(t, want.numbers, [4]int32{got.Code, got.Version, got.Opaque, got.Flag})
		require.Equal(t, want.remark, string(got.Remark))
		for name, value := range want.fields {
			require.Equal(t, value, string(got.Get(name)))
		}
		for _, field := range got.Fields {
			require.Contains(t, want.fields, string(field.Name))
		}
	})
}

type headerValues struct {
	numbers [4]int32
	remark  string
	fields  map[string]string
}

// standardHeader decodes member by member, because encoding/json would match a
// struct's names in any case.
func standardHeader(header []byte) (h headerValues, ok bool) {
	nesting := bytes.Count(header, []byte("[")) + bytes.Count(header, []byte("{"))
	if !json.Valid(header) || !utf8.Valid(header) || nesting >= maxDepth || bytes.Count(header, []byte(":")) > maxFields {
		return h, false
	}
	d := json.NewDecoder(bytes.NewReader(header))
	if open, _ := d.Token(); open != json.Delim('{') {
		return h, false
	}
	for d.More() {
		var into any = new(json.RawMessage)
		number := func(i int) { h.numbers[i], into = 0, &h.numbers[i] }
		switch name, _ := d.Token(); name {
		case "code":
			number(0)
		case "version":
			number(1)
		case "opaque":
			number(2)
		case "flag":
			number(3)
		case "language":
			into = new(string)
		case "remark":
			h.remark, into = "", &h.remark
		case "extFields":
			h.fields, into = nil, &h.fields
		}
		if d.Decode(into) != nil {
			return h, false
		}
	}
	return h, true
}

func FuzzBinaryHeader(f *testing.F) {
	f.Add(append(make([]byte, 17), "\x00\x00\x00\x09\x00\x01b\x00\x00\x00\x02ab"...))
	f.Fuzz(func(t *testing.T, header []byte) {
		var got Frame
		if got.parseBinary(header) != nil {
			return
		}
		var b Builder
		b.Begin(nil, Binary, got.Code, got.Opaque, got.Flag, string(got.Remark))
		for _, field := range got.Fields {
			b.Plain(string(field.Name), field.Value)
		}
		const afterVersion = 5
		require.True(t, bytes.HasPrefix(header[afterVersion:], b.End(0)[prefixBytes+afterVersion:]))
	})
}

func FuzzBuilder(f *testing.F) {
	f.Add("say \"x\"\n", "a\x01b\\é", int64(math.MinInt64))
	f.Fuzz(func(t *testing.T, remark, value string, n int64) {
		for _, encoding := range []Encoding{JSON, Binary} {
			var b Builder
			b.Begin([]byte("before"), encoding, 19, -5, FlagReply, remark)
			b.Text("text", value)
			b.Int("number", n)
			frame := append(b.End(4), "body"...)[len("before"):]
			require.True(t, encoding == Binary || json.Valid(frame[prefixBytes:len(frame)-4]))
			var got Frame
			_, err := got.Parse(frame)
			require.NoError(t, err)
			require.Equal(t, [4]int32{19, Version, -5, FlagReply}, [4]int32{got.Code, got.Version, got.Opaque, got.Flag})
			require.Equal(t, []string{remark, value, strconv.FormatInt(n, 10), "body"},
				[]string{string(got.Remark), string(got.Get("text")), string(got.Get("number")), string(got.Body)})
		}
	})
}

func FuzzParseInt(f *testing.F) {
	for _, seed := range []string{"", "-", "0", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809", "1x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, ok := ParseInt([]byte(text))
		want, err := strconv.ParseInt(text, 10, 64)
		if ok {
			require.NoError(t, err)
			require.Equal(t, want, got)
		} else {
			require.NotEqual(t, strconv.FormatInt(want, 10), text)
		}
	})
}
