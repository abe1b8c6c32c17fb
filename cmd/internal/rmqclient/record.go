package rmqclient

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	recordMagic     = 0xDAA320A7
	atQueueOffset   = 20
	minRecordBytes  = 91
	flagBornHostV6  = 0x10
	flagStoreHostV6 = 0x20
)

var errRecordSize = errors.New("a record's size disagrees with its contents")

// Record is a stored message as a pull returns it.
type Record struct {
	Queue           Queue
	Offset          int64
	LogOffset       int64
	SysFlag         uint32
	StoreUnixMillis int64
	Retries         int
	Body            []byte
	properties      []byte
}

// Property returns the value of a property, or "".
func (r Record) Property(name string) string {
	for pair := range bytes.SplitSeq(r.properties, []byte{2}) {
		if key, value, _ := bytes.Cut(pair, []byte{1}); string(key) == name {
			return string(value)
		}
	}
	return ""
}

// DecodeRecords decodes the body of a pull reply and checks each message's checksum.
// The records refer to data.
func DecodeRecords(data []byte) ([]Record, error) {
	var records []Record
	for len(data) > 0 {
		raw, rest, err := cutRecord(data)
		if err != nil {
			return nil, err
		}
		record, err := decodeRecord(raw)
		if err != nil {
			return nil, err
		}
		records, data = append(records, record), rest
	}
	return records, nil
}

func cutRecord(data []byte) (raw, rest []byte, err error) {
	if len(data) < minRecordBytes {
		return nil, nil, errRecordSize
	}
	size := int(binary.BigEndian.Uint32(data))
	if size < minRecordBytes || size > len(data) {
		return nil, nil, errRecordSize
	}
	return data[:size], data[size:], nil
}

func offsetOf(raw []byte) int64 { return int64(binary.BigEndian.Uint64(raw[atQueueOffset:])) }

// decodeRecord reads the fields in the order of RocketMQ's MessageDecoder.
func decodeRecord(raw []byte) (record Record, _ error) {
	rest := cursor{data: raw[4:]} // after the size
	if magic := rest.number(4); magic != recordMagic {
		return Record{}, fmt.Errorf("a record has magic number %#x", magic)
	}
	checksum := uint32(rest.number(4))
	record.Queue.ID = int(rest.number(4))
	rest.take(4) // the producer's flag
	record.Offset = rest.number(8)
	record.LogOffset = rest.number(8)
	record.SysFlag = uint32(rest.number(4))
	rest.take(8) // born time
	rest.skipHost(record.SysFlag&flagBornHostV6 != 0)
	record.StoreUnixMillis = rest.number(8)
	rest.skipHost(record.SysFlag&flagStoreHostV6 != 0)
	record.Retries = int(rest.number(4))
	rest.take(8) // prepared offset
	record.Body = rest.take(rest.number(4))
	record.Queue.Topic = string(rest.take(rest.number(1)))
	record.properties = rest.take(rest.number(2))
	if rest.overrun || len(rest.data) > 0 {
		return Record{}, errRecordSize
	}
	if crc32.ChecksumIEEE(record.Body)&0x7FFFFFFF != checksum {
		return Record{}, fmt.Errorf("%s, offset %d: the body fails its checksum", record.Queue, record.Offset)
	}
	return record, nil
}

// cursor reads a record's fields one after another.
type cursor struct {
	data    []byte
	overrun bool
}

func (c *cursor) take(size int64) (taken []byte) {
	if size > int64(len(c.data)) {
		c.overrun = true
		return nil
	}
	taken, c.data = c.data[:size], c.data[size:]
	return taken
}

func (c *cursor) number(size int64) (n int64) {
	for _, b := range c.take(size) {
		n = n<<8 | int64(b)
	}
	return n
}

func (c *cursor) skipHost(ipv6 bool) {
	if ipv6 {
		c.take(16 - 4)
	}
	c.take(4 + 4)
}
