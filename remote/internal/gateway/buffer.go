package gateway

import (
	"math/bits"
	"sync"
)

// buffer is a reusable slice. Sizes are powers of two, up to a whole frame.
type buffer struct{ bytes []byte }

const smallestClass, largestClass = 9, 24

var bufferPools [largestClass + 1]sync.Pool

// getBuffer returns an empty buffer with room for size bytes, or for a whole
// frame if that is less.
func getBuffer(size int) *buffer {
	class := min(max(bits.Len(uint(max(size, 1)-1)), smallestClass), largestClass)
	if b, ok := bufferPools[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{make([]byte, 0, 1<<class)}
}

func (b *buffer) room() int { return cap(b.bytes) - len(b.bytes) }

// reserve makes room for more bytes.
func (b *buffer) reserve(more int) {
	if b.room() < more {
		b.resize(len(b.bytes) + more)
	}
}

// resize moves the content to a slice with room for size bytes in all.
func (b *buffer) resize(size int) {
	other := getBuffer(size)
	b.bytes, other.bytes = append(other.bytes, b.bytes...), b.bytes
	other.release()
}

// release gives the buffer up for reuse. Nothing may point into it afterwards.
func (b *buffer) release() {
	b.bytes = b.bytes[:0]
	bufferPools[min(bits.Len(uint(cap(b.bytes)))-1, largestClass)].Put(b)
}
