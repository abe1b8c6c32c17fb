package migrate

import (
	"bytes"
	"context"
	"hash/crc32"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// RocketMQ's MessageDecoder and CommitLog give these.
const (
	magicV1    = 0xDAA320A7
	magicV2    = 0xDAA320AB // its topic's length takes two bytes
	magicBlank = 0xCBD43194 // the rest of the segment is unused

	atBodyCRC   = 8
	atLogOffset = 28
	atSysFlag   = 36
	// atBodyLength is for two IPv4 hosts.
	atBodyLength   = 84
	flagBornIPv6   = 0x10
	flagStoreIPv6  = 0x20
	smallestRecord = 91
)

// maxRecordBytes bounds what is read as one record. RocketMQ's default limit is 4 MiB.
const maxRecordBytes = 30 << 20

// maxCarriedBytes bounds a record in the new store, so that consumers can be given it,
// with an IPv6 address and the properties of a retry too.
const maxCarriedBytes = messages.MaxServedBytes - 4<<10

// logRecord is a sound record of RocketMQ's commit log, good until the next is read.
type logRecord struct {
	logOffset, bytes int64
	queue            queueName
	queueOffset      int64
	// record is nil if Troupe's records cannot have its topic.
	record messages.Record
}

// recordAt reads the record at an offset. Its size is 0 unless a sound one starts there.
func recordAt(log *seriesReader, logOffset int64) (logRecord, error) {
	data, err := log.at(logOffset, smallestRecord)
	if len(data) < smallestRecord {
		return logRecord{}, err
	}
	size, magic := int64(be.Uint32(data)), be.Uint32(data[4:])
	if magic != magicV1 && magic != magicV2 || int64(be.Uint64(data[atLogOffset:])) != logOffset || size < smallestRecord || size > maxRecordBytes {
		return logRecord{}, nil
	}
	data, err = log.at(logOffset, int(size))
	if int64(len(data)) < size {
		return logRecord{}, err
	}
	data = data[:size]
	atBody := int64(atBodyLength + 4)
	for _, flag := range []uint32{flagBornIPv6, flagStoreIPv6} {
		if be.Uint32(data[atSysFlag:])&flag != 0 {
			atBody += 12
		}
	}
	if atBody > size {
		return logRecord{}, nil
	}
	atTopic := atBody + int64(be.Uint32(data[atBody-4:]))
	if atTopic+3 > size || crc32.ChecksumIEEE(data[atBody:atTopic])&0x7FFFFFFF != be.Uint32(data[atBodyCRC:]) {
		return logRecord{}, nil
	}
	found := logRecord{logOffset: logOffset, bytes: size, queueOffset: messages.Record(data).QueueOffset()}
	found.queue.id = messages.Record(data).QueueID()
	if magic == magicV2 {
		length := int64(be.Uint16(data[atTopic:]))
		if atTopic+2+length > size {
			return logRecord{}, nil
		}
		if length > messages.MaxTopicBytes {
			found.queue.topic = string(data[atTopic+2:][:length])
			return found, nil
		}
		data = slices.Concat(data[:atTopic], data[atTopic+1:])
		be.PutUint64(data, uint64(len(data))<<32|magicV1)
	}
	record, _, malformed := messages.CutRecord(data)
	if malformed != nil {
		return logRecord{}, nil
	}
	found.record, found.queue.topic = record, string(record.Topic())
	return found, nil
}

// scan visits the log's sound records in order, and the stretches that have none.
// It goes as far as the queues refer to, and on from there while records are sound.
func (s *source) scan(ctx context.Context, visit func(logRecord) error, damaged func(from, to int64)) error {
	log := &seriesReader{fileSeries: s.log, aheadBytes: 1 << 20}
	for at, soundTo := log.start, log.start; ; {
		if err := ctx.Err(); err != nil {
			return err
		}
		found, err := recordAt(log, at)
		if err != nil {
			return err
		}
		blank := false
		if found.bytes == 0 {
			head, err := log.at(at, 8)
			if err != nil {
				return err
			}
			blank = len(head) >= 8 && be.Uint32(head[4:]) == magicBlank && at+int64(be.Uint32(head)) == log.fileEnd(at)
		}
		if found.bytes == 0 && !blank && at < s.queuedTo {
			at, err = nextCandidate(log, at)
			if err != nil {
				return err
			}
			at = min(at, s.queuedTo)
			continue
		}
		if at > soundTo {
			damaged(soundTo, at)
		}
		if blank {
			at = log.fileEnd(at)
		} else if found.bytes == 0 {
			return nil
		} else if err := visit(found); err != nil {
			return err
		}
		at += found.bytes
		soundTo = at
	}
}

// nextCandidate returns a later offset, before which no record starts.
func nextCandidate(log *seriesReader, logOffset int64) (int64, error) {
	data, err := log.at(logOffset+1, smallestRecord)
	if len(data) < smallestRecord {
		return logOffset + 1 + int64(len(data)), err
	}
	if i := bytes.Index(data[4:], []byte{0xDA, 0xA3, 0x20}); i >= 0 { // both magic numbers begin so
		return logOffset + 1 + int64(i), nil
	}
	return logOffset + 1 + int64(len(data)-7), nil
}

// walk visits the sound records of one of the queues, from an offset on.
func (s *source) walk(ctx context.Context, name queueName, from int64, visit func(logRecord, queueEntry) error) error {
	q := s.queues[name]
	if q == nil {
		return nil
	}
	log := &seriesReader{fileSeries: s.log, aheadBytes: 2048}
	for offset := max(from, q.start); offset < q.end; offset++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		e, err := q.entry(offset)
		if err != nil {
			return err
		}
		found, err := recordAt(log, e.logOffset)
		if found.record != nil && found.queue == name && found.queueOffset == offset {
			err = visit(found, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
