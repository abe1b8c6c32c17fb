// Package buffer is the one pool of record bytes, and says who owns them.
//
// The rule is the same for a local PID as over the link: whoever holds the [Buffer]
// owns its bytes, and only the owner releases them. A plain []byte owns nothing, so a
// program's own slice, a decoded message or a part of a buffer can never enter the pool.
// Releasing is optional: an owner in doubt drops the Buffer, and the garbage collector has it.
//
// A request lends. The asker keeps the Buffer and leaves the bytes unchanged. The target
// may read them until it answers, and copies what it needs for longer:
//
//	records := buffer.Get(size)
//	records.Bytes = messages.AppendRecord(records.Bytes, fields)
//	ctx.Ask(broker, &messages.Send{Records: records.Bytes}, timeout, func(answer proto.Message) {
//		records.ReleaseAfter(answer)
//	})
//
// A Buffer is lent to one request only. An asker that repeats a request, after a time-out
// or a restart, drops the first Buffer and fills another, since the first may still be read.
//
// An answer gives. The Buffer travels inside it (see messages.Pulled.SetRecords), and the
// receiver, if it keeps nothing that points into the bytes, takes it out and releases it.
// A Send that its asker has no more use for may give in the same way.
package buffer

import (
	"math/bits"
	"sync"
)

// maxPooledBytes is the capacity of the largest buffer that is used again.
const maxPooledBytes = 1 << largestClass

// A buffer of class n has a capacity of 2ⁿ bytes.
const smallestClass, largestClass = 6, 24

var classes [largestClass + 1]sync.Pool

// Buffer is the ownership of some pooled bytes. Assigning it to another variable hands
// it over, and the first is not used again. The zero value is empty and ready for Grow.
type Buffer struct {
	// Bytes may be appended to, cut or replaced: Release gives back only what Get gave out.
	Bytes  []byte
	pooled *[]byte
}

// Get returns an empty buffer with room for size bytes, rounded up to a power of two.
func Get(size int) Buffer {
	pooled := take(size)
	return Buffer{Bytes: (*pooled)[:0], pooled: pooled}
}

// Room is how many more bytes fit without growing.
func (b *Buffer) Room() int { return cap(b.Bytes) - len(b.Bytes) }

// Grow makes room for more bytes. Slices taken from the buffer before are then invalid.
func (b *Buffer) Grow(more int) {
	if b.Room() < more {
		b.Resize(len(b.Bytes) + more)
	}
}

// Resize moves the content to a buffer with room for size bytes in all, and releases the old one.
func (b *Buffer) Resize(size int) {
	moved := Get(size)
	moved.Bytes = append(moved.Bytes, b.Bytes...)
	b.Release()
	*b = moved
}

// Release gives the bytes back for reuse, and empties b. Nothing may point into them afterwards.
func (b *Buffer) Release() {
	if b.pooled != nil {
		putBack(b.pooled)
	}
	*b = Buffer{}
}

// ReleaseAfter ends the loan to a request that has got its answer. An error may come from
// a time-out or a supervisor while the target still holds the bytes, so then they are only dropped.
func (b *Buffer) ReleaseAfter(answer any) {
	if _, failed := answer.(error); failed || answer == nil {
		*b = Buffer{}
		return
	}
	b.Release()
}

// take returns a slice with room for size bytes, and any content.
func take(size int) *[]byte {
	if size > maxPooledBytes {
		return new(make([]byte, size))
	}
	class := classOf(size)
	if pooled, ok := classes[class].Get().(*[]byte); ok {
		return pooled
	}
	return new(make([]byte, 1<<class))
}

func putBack(pooled *[]byte) {
	if cap(*pooled) <= maxPooledBytes {
		classes[classOf(cap(*pooled))].Put(pooled)
	}
}

func classOf(size int) int { return max(bits.Len(uint(max(size, 1)-1)), smallestClass) }
