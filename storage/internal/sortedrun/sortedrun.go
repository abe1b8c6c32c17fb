// Package sortedrun writes and reads the files of the key index and the timer index: a header, then
// sorted records of one size, in blocks that each end with a checksum. A file is written once, in sequence.
package sortedrun

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/storage/frame"
)

// ChecksumBytes is what follows each block.
const ChecksumBytes = 4

// Format is the layout of one kind of file.
type Format[T any] struct {
	HeaderBytes, RecordBytes, BlockRecords int64
	Append                                 func(dst []byte, record T) []byte
	Parse                                  func(raw []byte) T
	// ReuseBlock has a Reader keep each block in the memory of the last. Such a reader must not be copied.
	ReuseBlock bool
}

// Blocks is how many blocks so many records fill.
func (f *Format[T]) Blocks(count int64) int64 { return (count + f.BlockRecords - 1) / f.BlockRecords }

// End is the position in a file after the blocks of so many records.
func (f *Format[T]) End(count int64) int64 {
	return f.HeaderBytes + count*f.RecordBytes + f.Blocks(count)*ChecksumBytes
}

// File is one file of a format.
type File interface {
	io.ReaderAt
	// Salt ties the checksum of the block at a position to that position and to this file.
	Salt(position int64) uint32
	// Damaged returns the error for a block that cannot be read, or that fails its checksum.
	Damaged(cause error) error
}

// Writer takes a file's records in order. It leaves write errors to its output, which must keep or have none.
type Writer[T any] struct {
	format   *Format[T]
	out      io.Writer
	salt     func(position int64) uint32
	position int64
	block    []byte
}

// NewWriter goes on after the header, which the caller has written.
func (f *Format[T]) NewWriter(out io.Writer, salt func(position int64) uint32) *Writer[T] {
	return &Writer[T]{format: f, out: out, salt: salt, position: f.HeaderBytes}
}

// Add appends a record, and reports whether it is the first of a block.
func (w *Writer[T]) Add(record T) (first bool) {
	first = len(w.block) == 0
	w.block = w.format.Append(w.block, record)
	if int64(len(w.block)) == w.format.BlockRecords*w.format.RecordBytes {
		w.Flush()
	}
	return first
}

// Flush writes the last block, if it has a record.
func (w *Writer[T]) Flush() {
	if len(w.block) > 0 {
		w.WriteBlock(w.block)
	}
}

// WriteBlock writes any bytes with their checksum, and keeps their memory for the next block.
func (w *Writer[T]) WriteBlock(block []byte) {
	block = binary.BigEndian.AppendUint32(block, frame.Checksum(block)^w.salt(w.position))
	_, _ = w.out.Write(block)
	w.position += int64(len(block))
	w.block = block[:0]
}

// Reader reads a file's records, holding one block. A copy of the value reads on by itself.
type Reader[T any] struct {
	format *Format[T]
	file   File
	count  int64
	// block has the records from first on. Without ReuseBlock it is replaced, never changed.
	block []T
	first int64
}

// NewReader returns a reader of a file of count records.
func (f *Format[T]) NewReader(file File, count int64) Reader[T] {
	return Reader[T]{format: f, file: file, count: count}
}

// InMemory returns a reader of sorted records that have no file.
func InMemory[T any](records []T) Reader[T] {
	return Reader[T]{count: int64(len(records)), block: records}
}

func (r *Reader[T]) Len() int64 { return r.count }

func (r *Reader[T]) At(i int64) (record T, err error) {
	if i < r.first || i >= r.first+int64(len(r.block)) {
		if err := r.load(i - i%r.format.BlockRecords); err != nil {
			return record, err
		}
	}
	return r.block[i-r.first], nil
}

func (r *Reader[T]) load(first int64) error {
	f := r.format
	count := min(f.BlockRecords, r.count-first)
	pooled := buffer.Get(int(count*f.RecordBytes) + ChecksumBytes)
	defer pooled.Release()
	block, err := r.ReadBlock(pooled.Bytes, f.End(first), int(count*f.RecordBytes))
	if err != nil {
		return err
	}
	if !f.ReuseBlock {
		r.block = nil
	}
	r.block, r.first = slices.Grow(r.block[:0], int(count)), first
	for raw := range slices.Chunk(block, int(f.RecordBytes)) {
		r.block = append(r.block, f.Parse(raw))
	}
	return nil
}

// ReadBlock reads and checks what WriteBlock wrote at a position. It uses room, if that is large enough.
func (r *Reader[T]) ReadBlock(room []byte, position int64, length int) ([]byte, error) {
	data := slices.Grow(room[:0], length+ChecksumBytes)[:length+ChecksumBytes]
	if n, err := r.file.ReadAt(data, position); n < len(data) {
		return nil, r.file.Damaged(err)
	}
	if binary.BigEndian.Uint32(data[length:]) != frame.Checksum(data[:length])^r.file.Salt(position) {
		return nil, r.file.Damaged(fmt.Errorf("byte %d: checksum mismatch", position))
	}
	return data[:length], nil
}

// Search returns the first number from low to high for which reached holds, or high. It is sort.Search for what may fail to be read.
func Search(low, high int64, reached func(int64) (bool, error)) (int64, error) {
	for low < high {
		middle := low + (high-low)/2
		ok, err := reached(middle)
		if err != nil {
			return 0, err
		}
		if ok {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low, nil
}
