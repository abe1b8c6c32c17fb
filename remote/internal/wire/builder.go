package wire

import "strconv"

// Version is the place of 5.3.3 in RocketMQ's list of releases, which every
// frame from Troupe claims. Java clients turn SQL92 off for a low one.
const (
	Version     = 479
	VersionName = "V5_3_3"
	versionText = "479"
)

// Builder appends one frame's prefix and header to a slice: Begin, the fields,
// End. Field names must need no escaping.
type Builder struct {
	dst      []byte
	encoding Encoding
	start    int
	fields   int // where the fields begin
}

// Begin starts a frame at the end of dst.
func (b *Builder) Begin(dst []byte, encoding Encoding, code, opaque, flag int32, remark string) {
	b.encoding, b.start = encoding, len(dst)
	dst = be.AppendUint64(dst, 0)
	if encoding == JSON {
		dst = strconv.AppendInt(append(dst, `{"code":`...), int64(code), 10)
		dst = strconv.AppendInt(append(dst, `,"flag":`...), int64(flag), 10)
		dst = strconv.AppendInt(append(dst, `,"language":"JAVA","opaque":`...), int64(opaque), 10)
		if remark != "" {
			dst = appendQuoted(append(dst, `,"remark":`...), remark)
		}
		dst = append(dst, `,"version":`+versionText+`,"extFields":{`...)
	} else {
		dst = append(be.AppendUint16(dst, uint16(code)), byte(Java))
		dst = be.AppendUint16(dst, Version)
		dst = be.AppendUint32(dst, uint32(opaque))
		dst = be.AppendUint32(dst, uint32(flag))
		dst = append(be.AppendUint32(dst, uint32(len(remark))), remark...)
		dst = be.AppendUint32(dst, 0)
	}
	b.dst, b.fields = dst, len(dst)
}

func (b *Builder) name(name string) []byte {
	if b.encoding == Binary {
		return append(be.AppendUint16(b.dst, uint16(len(name))), name...)
	}
	dst := b.dst
	if len(dst) > b.fields {
		dst = append(dst, ',')
	}
	return append(append(append(dst, '"'), name...), '"', ':')
}

// Text adds a field.
func (b *Builder) Text(name, value string) {
	if dst := b.name(name); b.encoding == JSON {
		b.dst = appendQuoted(dst, value)
	} else {
		b.dst = append(be.AppendUint32(dst, uint32(len(value))), value...)
	}
}

// Plain adds a field whose value needs no escaping.
func (b *Builder) Plain(name string, value []byte) {
	if dst := b.name(name); b.encoding == JSON {
		b.dst = append(append(append(dst, '"'), value...), '"')
	} else {
		b.dst = append(be.AppendUint32(dst, uint32(len(value))), value...)
	}
}

// Int adds a field that holds a number.
func (b *Builder) Int(name string, value int64) {
	var digits [20]byte
	b.Plain(name, strconv.AppendInt(digits[:0], value, 10))
}

// End returns the extended slice, which the caller follows with the body.
func (b *Builder) End(bodyBytes int) []byte {
	dst := b.dst
	if b.encoding == JSON {
		dst = append(dst, '}', '}')
	} else {
		be.PutUint32(dst[b.fields-4:], uint32(len(dst)-b.fields))
	}
	header := len(dst) - b.start - prefixBytes
	be.PutUint32(dst[b.start:], uint32(4+header+bodyBytes))
	be.PutUint32(dst[b.start+4:], uint32(b.encoding)<<24|uint32(header))
	return dst
}

func appendQuoted(dst []byte, text string) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
