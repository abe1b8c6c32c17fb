package wire

import "errors"

var errShortHeader = errors.New("the binary header is cut short")

// parseBinary reads the layout of RocketMQSerializable.
func (f *Frame) parseBinary(header []byte) error {
	const fixedBytes = 13
	if len(header) < fixedBytes {
		return errShortHeader
	}
	f.Code = int32(int16(be.Uint16(header)))
	f.Language = Language(header[2])
	f.Version = int32(int16(be.Uint16(header[3:])))
	f.Opaque = int32(be.Uint32(header[5:]))
	f.Flag = int32(be.Uint32(header[9:]))
	remark, rest, _ := Cut32(header[fixedBytes:]) // if this fails, it leaves nothing for the next
	f.Remark = remark
	fields, _, ok := Cut32(rest)
	if !ok {
		return errShortHeader
	}
	for len(fields) > 0 {
		name, rest, hasName := cut16(fields)
		value, rest, hasValue := Cut32(rest)
		if !hasName || !hasValue {
			return errShortHeader
		}
		if len(f.Fields) == maxFields {
			return errTooManyFields
		}
		f.Fields, fields = append(f.Fields, Field{name, value}), rest
	}
	return nil
}

// Cut32 takes an int32 length and that many bytes off data.
func Cut32(data []byte) (item, rest []byte, ok bool) {
	if len(data) < 4 || int64(be.Uint32(data)) > int64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(be.Uint32(data))
	return data[4:end:end], data[end:], true
}

func cut16(data []byte) (item, rest []byte, ok bool) {
	if len(data) < 2 || int(be.Uint16(data)) > len(data)-2 {
		return nil, nil, false
	}
	end := 2 + int(be.Uint16(data))
	return data[2:end:end], data[end:], true
}

// Member is one message in the body of a batch send.
type Member struct {
	UserFlag   int32
	Body       []byte
	Properties []byte
}

// CutMember takes the first message off a batch body (MessageDecoder.encodeMessage).
// Like RocketMQ it walks the fields and does not rely on the size in front.
func CutMember(batch []byte) (m Member, rest []byte, ok bool) {
	const atUserFlag, atBody = 12, 16
	if len(batch) < atBody {
		return m, nil, false
	}
	m.UserFlag = int32(be.Uint32(batch[atUserFlag:]))
	m.Body, rest, _ = Cut32(batch[atBody:]) // if this fails, it leaves nothing for the next
	m.Properties, rest, ok = cut16(rest)
	return m, rest, ok
}
