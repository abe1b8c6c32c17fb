// Package fastjson reads and writes the JSON dialect of RocketMQ's bodies, in
// which a key may be a bare integer or an object:
//
//	{0:"10.0.0.1:10911"}
//	{{"brokerName":"b","queueId":0,"topic":"t"}:5}
package fastjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/troupemq/troupe/messages/collect"
)

// maxDepth bounds the nesting that Unmarshal accepts.
const maxDepth = 64

// Object is written in the order of its names, as fastjson writes a class.
type Object map[string]any

// Pairs is a map that is written in the order in which it was filled.
type Pairs []Pair

// Pair is a key and its value. The key is written as a value would be, so an
// integer stays bare and a struct becomes an object.
type Pair struct{ Key, Value any }

// With adds a pair, in the manner of the built-in append.
func (p Pairs) With(key, value any) Pairs { return append(p, Pair{key, value}) }

// Marshal is json.Marshal that also knows Pairs, Object and lists of objects or strings, at the
// top or inside each other. It writes no white space, which RocketMQ's Go client misreads.
func Marshal(value any) ([]byte, error) {
	var w writer
	w.write(value)
	return w.Bytes(), w.err
}

type writer struct {
	bytes.Buffer
	err error
}

func (w *writer) write(value any) {
	switch value := value.(type) {
	case Object:
		var sorted Pairs
		for name, member := range collect.ByKey(value) {
			sorted = sorted.With(name, member)
		}
		w.write(sorted)
	case Pairs:
		w.WriteByte('{')
		for i, pair := range value {
			w.separate(i)
			w.write(pair.Key)
			w.WriteByte(':')
			w.write(pair.Value)
		}
		w.WriteByte('}')
	case []Object:
		writeList(w, value)
	case []string: // in one piece, since a group's list of members is long and often asked for
		if value == nil {
			value = []string{}
		}
		w.writeStandard(value)
	default:
		w.writeStandard(value)
	}
}

func (w *writer) writeStandard(value any) {
	text, err := json.Marshal(value)
	w.Write(text)
	w.err = errors.Join(w.err, err)
}

// writeList writes nil as an empty list, since clients do not expect null.
func writeList(w *writer, list []Object) {
	w.WriteByte('[')
	for i, element := range list {
		w.separate(i)
		w.write(element)
	}
	w.WriteByte(']')
}

func (w *writer) separate(index int) {
	if index > 0 {
		w.WriteByte(',')
	}
}

// Unmarshal is json.Unmarshal for the dialect. A key that is not a string is
// read as the string of its JSON text, which suits maps with integer keys and
// with keys that implement encoding.TextUnmarshaler.
func Unmarshal(data []byte, into any) error {
	standard, err := quoteKeys(data)
	if err != nil {
		return err
	}
	return json.Unmarshal(standard, into)
}

// quoteKeys turns the dialect into standard JSON. It leaves it to encoding/json to find whatever else is wrong.
func quoteKeys(data []byte) ([]byte, error) {
	out := make([]byte, 0, len(data))
	var open []byte // the brackets not yet closed
	atKey := false
	for len(data) > 0 {
		c, size := data[0], 1
		switch {
		case c <= ' ':
		case c == '"':
			size, atKey = stringBytes(data), false
		case atKey && c != '}':
			size, atKey = keyBytes(data), false
			quoted, _ := json.Marshal(string(bytes.TrimSpace(data[:size]))) // any string can be encoded
			out, data = append(out, quoted...), data[size:]
			continue
		case c == '{' || c == '[':
			if len(open) == maxDepth {
				return nil, fmt.Errorf("nested deeper than %d", maxDepth)
			}
			open, atKey = append(open, c), c == '{'
		case c == '}' || c == ']':
			open, atKey = open[:max(len(open)-1, 0)], false
		case c == ',':
			atKey = len(open) > 0 && open[len(open)-1] == '{'
		}
		out, data = append(out, data[:size]...), data[size:]
	}
	return out, nil
}

// stringBytes measures the string at the start of data.
func stringBytes(data []byte) int {
	for at := 1; at < len(data); at++ {
		switch data[at] {
		case '\\':
			at++
		case '"':
			return at + 1
		}
	}
	return len(data)
}

// keyBytes measures the key at the start of data, up to its colon.
func keyBytes(data []byte) int {
	for at, depth := 0, 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			at += stringBytes(data[at:]) - 1
		case '{':
			depth++
		case '}':
			depth--
		case ':':
			if depth == 0 {
				return at
			}
		}
	}
	return len(data)
}
