package wire

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth bounds the nesting of header members that are passed over.
const maxDepth = 32

// parseJSON reads a JSON header. It is written by hand because every send passes
// through it, and encoding/json alone would cost more than the rest of the broker.
func (f *Frame) parseJSON(header []byte) error {
	s := scanner{data: header}
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch string(s.name()) {
		case "code":
			f.Code = s.int32()
		case "version":
			f.Version = s.int32()
		case "opaque":
			f.Opaque = s.int32()
		case "flag":
			f.Flag = s.int32()
		case "language":
			f.Language = languageNamed(s.scalar())
		case "remark":
			f.Remark = s.scalar()
		case "extFields":
			if err := f.parseJSONFields(&s); err != nil {
				return err
			}
		default:
			s.skip(maxDepth)
		}
	}
	s.peek() // passes white space at the end
	if s.failed || s.at != len(header) {
		return fmt.Errorf("the JSON header is malformed near byte %d", s.at)
	}
	return nil
}

func (f *Frame) parseJSONFields(s *scanner) error {
	f.Fields = f.Fields[:0]
	if s.peek() != '{' {
		s.require(s.scalar() == nil)
		return nil
	}
	for more := s.open('{', '}'); more; more = s.next('}') {
		f.Fields = s.appendPlainFields(f.Fields)
		if len(f.Fields) == maxFields {
			return errTooManyFields
		}
		name := s.name()
		f.Fields = append(f.Fields, Field{name, s.scalar()})
	}
	return nil
}

// appendPlainFields takes the members that are written as clients write nearly all: "name":"value", with
// no escape and no white space, and a comma after them. It is only a quicker way to the same result.
func (s *scanner) appendPlainFields(fields []Field) []Field {
	data, at := s.data, s.at
	for len(fields) < maxFields && at < len(data) && data[at] == '"' {
		nameEnd := endOfPlainText(data, at+1)
		if nameEnd+3 > len(data) || string(data[nameEnd:nameEnd+3]) != `":"` {
			break
		}
		valueEnd := endOfPlainText(data, nameEnd+3)
		if valueEnd+2 > len(data) || string(data[valueEnd:valueEnd+2]) != `",` {
			break
		}
		fields = append(fields, Field{data[at+1 : nameEnd : nameEnd], data[nameEnd+3 : valueEnd : valueEnd]})
		at = valueEnd + 2
	}
	s.at = at
	return fields
}

// endOfPlainText finds the next quote or backslash, or else the end. It looks at eight bytes at a time.
func endOfPlainText(data []byte, at int) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; at+8 <= len(data); at += 8 {
		word := binary.LittleEndian.Uint64(data[at:])
		quotes, backslashes := word^ones*'"', word^ones*'\\' // in which those bytes are zero
		if found := ((quotes-ones)&^quotes | (backslashes-ones)&^backslashes) & tops; found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
	}
	for at < len(data) && data[at] != '"' && data[at] != '\\' {
		at++
	}
	return at
}

// scanner walks JSON text. Once it has failed, every list in it ends.
type scanner struct {
	data   []byte
	at     int
	failed bool
}

func (s *scanner) require(condition bool) {
	if !condition {
		s.failed = true
	}
}

// peek moves to the next byte that is not white space and returns it, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

// open enters an object or array and reports whether it has an element.
func (s *scanner) open(begin, end byte) bool {
	s.require(s.take(begin))
	return !s.failed && !s.take(end)
}

// next reports whether another element follows.
func (s *scanner) next(end byte) bool {
	if s.take(',') {
		return !s.failed
	}
	s.require(s.take(end))
	return false
}

func (s *scanner) name() []byte {
	name := s.text()
	s.require(s.take(':'))
	return name
}

func (s *scanner) int32() int32 {
	text := s.scalar()
	if text == nil {
		return 0
	}
	n, ok := ParseInt(text)
	s.require(ok && n == int64(int32(n)))
	return int32(n)
}

// scalar returns a string's content, the spelling of a number or boolean (which
// Java takes for a string too), or nil for null.
func (s *scanner) scalar() []byte {
	if s.peek() == '"' {
		return s.text()
	}
	start := s.at
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c-'0' > 9 && c-'a' > 'z'-'a' && c != '-' && c != '+' && c != '.' && c != 'E' {
			break
		}
	}
	word := s.data[start:s.at:s.at]
	switch string(word) {
	case "null":
		return nil
	case "true", "false":
	default:
		s.require(len(word) > 0 && (word[0] == '-' || word[0]-'0' <= 9))
	}
	return word
}

func (s *scanner) skip(depth int) {
	switch c := s.peek(); {
	case depth == 0:
		s.failed = true
	case c == '{':
		for more := s.open('{', '}'); more; more = s.next('}') {
			s.name()
			s.skip(depth - 1)
		}
	case c == '[':
		for more := s.open('[', ']'); more; more = s.next(']') {
			s.skip(depth - 1)
		}
	default:
		s.scalar()
	}
}

func (s *scanner) text() []byte {
	if !s.take('"') {
		s.failed = true
		return nil
	}
	data, start := s.data, s.at
	at := endOfPlainText(data, start)
	if at == len(data) || data[at] != '"' {
		return s.unescape(start, at)
	}
	s.at = at + 1
	return data[start:at:at]
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// unescape finishes the string that began at start and has its first escape at
// at. It writes over the text, which is safe since no escape is shorter than
// what it stands for.
func (s *scanner) unescape(start, at int) []byte {
	data, end := s.data, at
	for at < len(data) {
		c := data[at]
		if c == '"' {
			s.at = at + 1
			return data[start:end:end]
		}
		if c != '\\' {
			plain := copy(data[end:], data[at:endOfPlainText(data, at)])
			at, end = at+plain, end+plain
			continue
		}
		// These two part a message's properties, so each send has several.
		if escape := data[at:min(at+6, len(data))]; string(escape) == `\u0001` || string(escape) == `\u0002` {
			data[end] = escape[5] - '0'
			at, end = at+6, end+1
			continue
		}
		if at+1 < len(data) && shortEscapes[data[at+1]] != 0 {
			data[end] = shortEscapes[data[at+1]]
			at, end = at+2, end+1
			continue
		}
		r := escapedUnit(data[at:])
		if r < 0 {
			break
		}
		at += 6
		if utf16.IsSurrogate(r) {
			r = utf16.DecodeRune(r, escapedUnit(data[at:]))
			if r != utf8.RuneError {
				at += 6
			}
		}
		end += utf8.EncodeRune(data[end:], r)
	}
	s.at, s.failed = at, true
	return nil
}

// escapedUnit reads \uXXXX, or returns -1.
func escapedUnit(text []byte) rune {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return -1
	}
	var unit [2]byte
	if _, err := hex.Decode(unit[:], text[2:6]); err != nil {
		return -1
	}
	return rune(be.Uint16(unit[:]))
}
