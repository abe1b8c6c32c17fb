package wire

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
	if m.Body, rest, ok = Cut32(batch[atBody:]); !ok {
		return m, nil, false
	}
	m.Properties, rest, ok = cut16(rest)
	return m, rest, ok
}
