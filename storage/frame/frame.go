// Package frame is the format of the commit log's bytes: checksummed frames, grouped in
// entries. It does no I/O. docs/internals/storage.md describes the format.
package frame

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

var be = binary.BigEndian

// Castagnoli is the table of Checksum.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the CRC-32C that every file of a store uses.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, Castagnoli) }

// Kind says what a frame's payload is.
type Kind uint8

// The kinds of frame. A new one also needs a name, a case in WellFormed, and a higher commitlog.Format.
const (
	KindEntry   Kind = 1 // opens an entry
	KindMessage Kind = 2
	KindChange  Kind = 3
	KindEnds    Kind = 4 // closes an entry: the next offset of each queue it added to
	// A timer and a half message are pending. The two kinds after them put such a message in its queue.
	KindTimer     Kind = 5
	KindHalf      Kind = 6
	KindDelivered Kind = 7
	KindCommitted Kind = 8

	// KindChange2 is a change that a reader of format 1 would misread.
	KindChange2 Kind = 9
	// A reader may pass over a kind it does not know only if it has this bit.
	KindSkippable Kind = 0x80
	// KindFiller stands for records that were lost on the replica that this log was copied from.
	KindFiller = KindSkippable | 1
)

var kindNames = map[Kind]string{KindEntry: "entry", KindMessage: "message", KindChange: "change", KindChange2: "change", KindEnds: "ends",
	KindTimer: "timer", KindHalf: "half", KindDelivered: "delivered", KindCommitted: "committed", KindFiller: "filler"}

// String is the name in docs/internals/storage.md, or "unknown".
func (k Kind) String() string { return cmp.Or(kindNames[k], "unknown") }

// The layout of frames and entries.
const (
	HeaderBytes = 12
	Version     = 1
	// Magic, at byte MagicAt, lets a scan find frames after damage.
	Magic   = "\xF7\x52"
	MagicAt = 10

	entryPayloadBytes = 29
	EntryHeaderBytes  = HeaderBytes + entryPayloadBytes
	QueueEndBytes     = 16
	// MaxEntryBytes is above the largest Send, with all that storing adds to it.
	MaxEntryBytes = 64 << 20
	// A filler frame has this many bytes, or up to twice as many if it is the last of its extent.
	FillerBytes = 1 << 20
)

// Frame is an entry's header or one of its records: checksum, length, kind,
// version, magic and payload.
type Frame []byte

func (f Frame) Kind() Kind      { return Kind(f[8]) }
func (f Frame) Payload() []byte { return f[HeaderBytes:] }

// Length is the size of the frame that header opens, header included.
func Length(header []byte) int { return int(be.Uint32(header[4:])) }

// Begin appends a frame header. The caller appends the payload, and then calls Seal.
func Begin(dst []byte, k Kind) []byte {
	return append(dst, 0, 0, 0, 0, 0, 0, 0, 0, byte(k), Version, Magic[0], Magic[1])
}

// Salt ties a checksum to one position in one log, so that a frame inside a
// message body, or one left from another log, cannot pass for a real one.
func Salt(logID uint64, position int64) uint32 {
	x := (logID ^ uint64(position)) * 0x9E3779B97F4A7C15
	x = (x ^ x>>32) * 0xD6E8FEB86659FD93
	return uint32(x >> 32)
}

// Seal writes the frame's length and checksum, for its place in a log.
func (f Frame) Seal(logID uint64, logOffset int64) {
	be.PutUint32(f[4:], uint32(len(f)))
	be.PutUint32(f, Checksum(f[4:])^Salt(logID, logOffset))
}

// Plausible reports whether header could open a frame of at most room bytes.
func Plausible(header []byte, room int64) bool {
	if len(header) < HeaderBytes || string(header[MagicAt:HeaderBytes]) != Magic {
		return false
	}
	length := Length(header)
	return length >= HeaderBytes && length <= MaxEntryBytes && int64(length) <= room
}

// Intact returns the frame that data starts with, or nil if there is none intact.
func Intact(data []byte, logID uint64, logOffset int64) Frame {
	if !Plausible(data, int64(len(data))) {
		return nil
	}
	f := Frame(data[:Length(data)])
	if be.Uint32(f) != Checksum(f[4:])^Salt(logID, logOffset) {
		return nil
	}
	return f
}

// Check returns an error unless data is a run of intact frames that this release can read.
func Check(data []byte, logID uint64, logOffset int64) error {
	for len(data) > 0 {
		f := Intact(data, logID, logOffset)
		if f == nil {
			return errors.New("checksum mismatch")
		}
		if err := f.CheckSupported(); err != nil {
			return err
		}
		data, logOffset = data[len(f):], logOffset+int64(len(f))
	}
	return nil
}

// CheckSupported returns an error for a frame that a later release wrote and that may not be passed over.
func (f Frame) CheckSupported() error {
	if f.Kind()&KindSkippable != 0 || f[9] == Version && f.WellFormed() {
		return nil
	}
	return fmt.Errorf("a record of kind %d, version %d, needs a newer Troupe; upgrade it", f.Kind(), f[9])
}

// WellFormed reports whether the frame is of a known kind, with a payload that fits it.
func (f Frame) WellFormed() bool {
	p := f.Payload()
	if at := f.Kind().RecordAt(); at > 0 {
		record, rest, err := messages.CutRecord(p[min(at, len(p)):])
		return err == nil && len(rest) == 0 && uint32(record.QueueID()) < messages.MaxQueuesPerTopic
	}
	switch f.Kind() {
	case KindEntry:
		return len(p) == entryPayloadBytes && f.EntryHeader().Role <= EntryOpensSegment
	case KindEnds:
		return len(p)%QueueEndBytes == 0
	}
	return f.Kind() == KindChange || f.Kind() == KindChange2
}

// EntryRole is the last byte of an entry's header. It is 0 for an ordinary batch of records.
type EntryRole uint8

const (
	// EntryMembership changes who is in a voting group, and does nothing else.
	EntryMembership EntryRole = 1
	// EntryOpensSegment starts a segment on every replica, so that the last one can be deleted.
	EntryOpensSegment EntryRole = 2
)

// EntryHeader is the payload of a KindEntry frame.
type EntryHeader struct {
	Length      int // of the whole entry
	Index, Term uint64
	TimeMS      int64
	Role        EntryRole
}

// Seal writes the header as the first frame of an entry, for its place in a log.
func (h EntryHeader) Seal(entry []byte, logID uint64, logOffset int64) {
	f := be.AppendUint32(Begin(entry[:0], KindEntry), uint32(h.Length))
	f = be.AppendUint64(f, h.Index)
	f = be.AppendUint64(f, h.Term)
	f = be.AppendUint64(f, uint64(h.TimeMS))
	Frame(append(f, byte(h.Role))).Seal(logID, logOffset)
}

// IsEntryHeader reports whether the frame, which may be nil, opens an entry.
func (f Frame) IsEntryHeader() bool { return f != nil && f.Kind() == KindEntry && f.WellFormed() }

func (f Frame) EntryHeader() EntryHeader {
	p := f.Payload()
	return EntryHeader{int(be.Uint32(p)), be.Uint64(p[4:]), be.Uint64(p[12:]), int64(be.Uint64(p[20:])), EntryRole(p[28])}
}

// RecordAt is where in a payload the message is, or 0 for a kind that has none.
// Before it are the topic's generation and then, as far as the kind has them, a
// handle, a due time and a horizon.
func (k Kind) RecordAt() int {
	switch k {
	case KindMessage:
		return 4
	case KindHalf, KindCommitted:
		return 12
	case KindTimer:
		return 20
	case KindDelivered:
		return 28
	}
	return 0
}

// Generation, Handle, DueMS, Horizon and Record read a frame that has a message, as RecordAt lays it out.
func (f Frame) Generation() uint32      { return be.Uint32(f.Payload()) }
func (f Frame) Handle() int64           { return int64(be.Uint64(f.Payload()[4:])) }
func (f Frame) DueMS() int64            { return int64(be.Uint64(f.Payload()[12:])) }
func (f Frame) Horizon() int64          { return int64(be.Uint64(f.Payload()[20:])) }
func (f Frame) Record() messages.Record { return messages.Record(f.Payload()[f.Kind().RecordAt():]) }

// Message returns the message of a frame that puts one in a queue.
func (f Frame) Message() (messages.QueueID, messages.Record, bool) {
	if k := f.Kind(); k != KindMessage && k != KindDelivered && k != KindCommitted {
		return messages.QueueID{}, nil, false
	}
	record := f.Record()
	return messages.QueueID{Generation: f.Generation(), Queue: record.QueueID()}, record, true
}

// InspectEntry reads the header of the entry that data begins with. It checks no checksum.
func InspectEntry(data []byte) (EntryHeader, error) {
	if len(data) < EntryHeaderBytes || Frame(data).Kind() != KindEntry {
		return EntryHeader{}, errors.New("no entry begins here")
	}
	h := Frame(data).EntryHeader()
	if h.Length < EntryHeaderBytes || h.Length > len(data) {
		return EntryHeader{}, errors.New("the entry is incomplete")
	}
	return h, nil
}

// MembershipOf returns what a checked entry that changes the members makes them. It
// is nil if that record was lost to damage.
func MembershipOf(entry []byte) *messages.Membership {
	change := new(messages.Change)
	if f := Frame(entry[EntryHeaderBytes:]); len(f) > 0 && f.Kind() == KindChange {
		_ = proto.Unmarshal(f[HeaderBytes:Length(f)], change)
	}
	return change.Membership
}

// OneBitOff finds the byte in which changing one bit would make an intact frame of the data. That
// tells a flipped bit from a lost sector in a message that has zeros of its own.
func OneBitOff(data []byte, logID uint64, logOffset int64) (at int, found bool) {
	if len(data) < HeaderBytes {
		return 0, false
	}
	difference := be.Uint32(data) ^ Checksum(data[4:]) ^ Salt(logID, logOffset)
	if bits.OnesCount32(difference) == 1 { // in the checksum itself
		return bits.LeadingZeros32(difference) / 8, true
	}
	// A CRC is linear, so each bit changes it by a value that depends only on its distance from the end.
	change := uint32(1)
	for distance := range 8 * (len(data) - 4) {
		change = change>>1 ^ (change&1)*crc32.Castagnoli
		if change == difference {
			return len(data) - 1 - distance/8, true
		}
	}
	return 0, false
}

// Fill turns zeros into filler frames.
func Fill(zeros []byte, logID uint64, logOffset int64) {
	for len(zeros) > 0 {
		length := len(zeros)
		if length > 2*FillerBytes {
			length = FillerBytes
		}
		Frame(Begin(zeros[:0], KindFiller)[:length]).Seal(logID, logOffset)
		zeros, logOffset = zeros[length:], logOffset+int64(length)
	}
}
