package messages

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/netip"
	"slices"
)

var be = binary.BigEndian

// The bits of a record's system flag.
const (
	FlagCompressed = 0x1
	// FlagTransaction masks the transaction's state, one of the three after it.
	FlagTransaction = 0xC
	FlagPrepared    = 0x4
	FlagCommitted   = 0x8
	FlagRolledBack  = 0xC
	// FlagCodec masks the compression: one of the three after it, or 0 for zlib.
	FlagCodec = 0x700
	FlagLZ4   = 0x100
	FlagZstd  = 0x200
	FlagZlib  = 0x300

	flagBornIPv6  = 0x10
	flagStoreIPv6 = 0x20
)

const recordMagic = 0xDAA320A7

// Where the fields before the born host are. Those after it move with the sizes
// of the two hosts.
const (
	atMagic       = 4
	atBodyCRC     = 8
	atQueueID     = 12
	atUserFlag    = 16
	atQueueOffset = 20
	atLogOffset   = 28
	atSysFlag     = 36
	atBornTime    = 40
	atBornHost    = 48

	smallestRecord = 91
)

var errBadRecord = errors.New("malformed message record")

// Record is one message in the layout in which RocketMQ's clients receive it
// (MessageDecoder, version 1). Troupe sends, stores and serves that one layout.
// The methods require a record from CutRecord or AppendRecord, and the slices
// they return point into it.
type Record []byte

// Fields are the parts of a Record that its sender chooses.
type Fields struct {
	Topic          string
	QueueID        int32
	UserFlag       int32
	SysFlag        int32
	BornTimeMS     int64
	BornHost       netip.AddrPort
	Retries        int32
	PreparedOffset int64
	Body           []byte
	Properties     Properties
	// Mark is for one send, so Record.Fields leaves it out of a copy.
	Mark SendMark
}

// Size is the length of the record that AppendRecord makes.
func (f *Fields) Size() int {
	size := smallestRecord + len(f.Body) + len(f.Topic) + len(f.Properties)
	if isIPv6(f.BornHost) {
		size += 12
	}
	return size
}

// AppendRecord encodes a message. The caller has checked the topic against
// MaxTopicBytes and the properties against MaxPropertiesBytes.
func AppendRecord(dst []byte, f *Fields) []byte {
	start := len(dst)
	sysFlag := f.SysFlag &^ (flagBornIPv6 | flagStoreIPv6)
	if isIPv6(f.BornHost) {
		sysFlag |= flagBornIPv6
	}
	dst = be.AppendUint64(dst, recordMagic) // the size, filled in last, and the magic
	dst = be.AppendUint32(dst, crc32.ChecksumIEEE(f.Body)&0x7FFFFFFF)
	dst = be.AppendUint32(dst, uint32(f.QueueID))
	dst = be.AppendUint32(dst, uint32(f.UserFlag))
	dst = be.AppendUint64(dst, 0) // queue offset
	dst = be.AppendUint64(dst, uint64(f.Mark))
	dst = be.AppendUint32(dst, uint32(sysFlag))
	dst = be.AppendUint64(dst, uint64(f.BornTimeMS))
	dst = appendHost(dst, f.BornHost)
	dst = append(dst, make([]byte, 16)...) // store time and store host
	dst = be.AppendUint32(dst, uint32(f.Retries))
	dst = be.AppendUint64(dst, uint64(f.PreparedOffset))
	dst = append(be.AppendUint32(dst, uint32(len(f.Body))), f.Body...)
	dst = append(append(dst, byte(len(f.Topic))), f.Topic...)
	dst = append(be.AppendUint16(dst, uint16(len(f.Properties))), f.Properties...)
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// CutRecord takes the first record off records, having checked that its lengths add up.
func CutRecord(records []byte) (first Record, rest []byte, err error) {
	if len(records) < smallestRecord || be.Uint32(records[atMagic:]) != recordMagic {
		return nil, nil, errBadRecord
	}
	size := int64(be.Uint32(records))
	if size < smallestRecord || size > int64(len(records)) {
		return nil, nil, errBadRecord
	}
	r := Record(records[:size:size])
	at := int64(r.atBody())
	if at+4 > size {
		return nil, nil, errBadRecord
	}
	at += 4 + int64(be.Uint32(r[at:]))
	if at >= size || r[at] > MaxTopicBytes {
		return nil, nil, errBadRecord
	}
	at += 1 + int64(r[at])
	if at+2 > size || be.Uint16(r[at:]) > MaxPropertiesBytes || at+2+int64(be.Uint16(r[at:])) != size {
		return nil, nil, errBadRecord
	}
	return r, records[size:], nil
}

func (r Record) hostBytes(ipv6Flag int32) int {
	if r.SysFlag()&ipv6Flag != 0 {
		return 20
	}
	return 8
}

func (r Record) atStoreTime() int  { return atBornHost + r.hostBytes(flagBornIPv6) }
func (r Record) atStoreHost() int  { return r.atStoreTime() + 8 }
func (r Record) atRetries() int    { return r.atStoreHost() + r.hostBytes(flagStoreIPv6) }
func (r Record) atBody() int       { return r.atRetries() + 12 }
func (r Record) atTopic() int      { at := r.atBody(); return at + 4 + int(be.Uint32(r[at:])) }
func (r Record) atProperties() int { at := r.atTopic(); return at + 1 + int(r[at]) }

// QueueID is the queue that the message is in or, in a Send, is meant for.
func (r Record) QueueID() int32 { return int32(be.Uint32(r[atQueueID:])) }

// QueueOffset is the message's place in its queue.
func (r Record) QueueOffset() int64 { return int64(be.Uint64(r[atQueueOffset:])) }

// LogOffset is the message's place in the commit log. Only a served record has it.
func (r Record) LogOffset() int64 { return int64(be.Uint64(r[atLogOffset:])) }

// SysFlag holds the Flag bits.
func (r Record) SysFlag() int32 { return int32(be.Uint32(r[atSysFlag:])) }

// BornTimeMS is when the producer made the message, by its own clock.
func (r Record) BornTimeMS() int64 { return int64(be.Uint64(r[atBornTime:])) }

// StoreTimeMS is when the broker stored the message.
func (r Record) StoreTimeMS() int64 { return int64(be.Uint64(r[r.atStoreTime():])) }

// StoreHost is the broker that served the message. Only a served record has it.
func (r Record) StoreHost() netip.AddrPort { return readHost(r[r.atStoreHost():r.atRetries()]) }

// Retries counts how often the message has come back to a consumer.
func (r Record) Retries() int32 { return int32(be.Uint32(r[r.atRetries():])) }

// Body is the body as it was sent, so possibly compressed.
func (r Record) Body() []byte { end := r.atTopic(); return r[r.atBody()+4 : end : end] }

// BodyChecksum is the CRC-32 of the body, as its sender has given it.
func (r Record) BodyChecksum() uint32 { return be.Uint32(r[atBodyCRC:]) }

// Topic is the topic's name.
func (r Record) Topic() []byte { at := r.atTopic(); return r[at+1 : at+1+int(r[at])] }

// Properties are the message's name-value pairs.
func (r Record) Properties() Properties { return Properties(r[r.atProperties()+2 : len(r) : len(r)]) }

// Fields decodes the record, to read the rarer fields or to make a changed copy.
func (r Record) Fields() Fields {
	return Fields{
		Topic:          string(r.Topic()),
		QueueID:        r.QueueID(),
		UserFlag:       int32(be.Uint32(r[atUserFlag:])),
		SysFlag:        r.SysFlag(),
		BornTimeMS:     r.BornTimeMS(),
		BornHost:       readHost(r[atBornHost:r.atStoreTime()]),
		Retries:        r.Retries(),
		PreparedOffset: int64(be.Uint64(r[r.atRetries()+4:])),
		Body:           r.Body(),
		Properties:     r.Properties(),
	}
}

// AppendStored copies the record as a broker stores it: with its place in a
// queue, its store time, and more properties after its own. The caller has
// checked that they fit, with one byte to spare for a separator.
func (r Record) AppendStored(dst []byte, queueID int32, queueOffset, storeTimeMS int64, more Properties) []byte {
	start := len(dst)
	dst = append(dst, r...)
	if own := r.Properties(); len(more) > 0 && len(own) > 0 && own[len(own)-1] != valueEnd {
		dst = append(dst, valueEnd)
	}
	dst = append(dst, more...)
	stored, atProperties := dst[start:], r.atProperties()
	be.PutUint32(stored, uint32(len(stored)))
	be.PutUint32(stored[atQueueID:], uint32(queueID))
	be.PutUint64(stored[atQueueOffset:], uint64(queueOffset))
	be.PutUint64(stored[r.atStoreTime():], uint64(storeTimeMS))
	be.PutUint16(stored[atProperties:], uint16(len(stored)-atProperties-2))
	return dst
}

// AppendServed copies a stored record as a consumer gets it: with its log offset
// and the address of the node that serves it.
func (r Record) AppendServed(dst []byte, logOffset int64, host netip.AddrPort) []byte {
	start := len(dst)
	dst = appendHost(append(dst, r[:r.atStoreHost()]...), host)
	dst = append(dst, r[r.atRetries():]...)
	sysFlag := r.SysFlag() &^ flagStoreIPv6
	if isIPv6(host) {
		sysFlag |= flagStoreIPv6
	}
	served := dst[start:]
	be.PutUint32(served, uint32(len(served)))
	be.PutUint64(served[atLogOffset:], uint64(logOffset))
	be.PutUint32(served[atSysFlag:], uint32(sysFlag))
	return dst
}

// WithProperties returns a copy that has other properties, which must fit MaxPropertiesBytes.
func (r Record) WithProperties(properties Properties) Record {
	made := slices.Concat(r[:r.atProperties()], be.AppendUint16(nil, uint16(len(properties))), Record(properties))
	be.PutUint32(made, uint32(len(made)))
	return made
}

// SetQueueIDs changes well-formed records in place.
func SetQueueIDs(records []byte, queueID int32) {
	for ; len(records) > 0; records = records[be.Uint32(records):] {
		be.PutUint32(records[atQueueID:], uint32(queueID))
	}
}

// FillBornHosts gives an IPv4 host, in place, to the records whose born host is 0.0.0.0.
// It stops at a malformed record, which is the broker's to refuse.
func FillBornHosts(records []byte, host netip.AddrPort) {
	if !host.Addr().Unmap().Is4() {
		return
	}
	address := host.Addr().As4()
	for len(records) > 0 {
		record, rest, err := CutRecord(records)
		if err != nil {
			return
		}
		if born := record[atBornHost:]; record.SysFlag()&flagBornIPv6 == 0 && [4]byte(born) == [4]byte{} {
			copy(born, address[:])
			be.PutUint32(born[4:], uint32(host.Port()))
		}
		records = rest
	}
}
