package client

import (
	"slices"
	"sync"
)

const maxPooledBytes = 64 << 10

// recordBuffer holds a send's record until it is finished. Reusing these spares the
// garbage collector most of what a send allocates.
type recordBuffer struct{ bytes []byte }

var recordBuffers = sync.Pool{New: func() any { return new(recordBuffer) }}

// newRecordBuffer gives an empty buffer of at most twice the size, so that small messages do not hold on to large buffers.
func newRecordBuffer(size int) *recordBuffer {
	b := recordBuffers.Get().(*recordBuffer)
	if cap(b.bytes) < size || cap(b.bytes) > 2*size {
		b.bytes = slices.Grow([]byte(nil), size)
	}
	return b
}

func (b *recordBuffer) release() { recordBuffers.Put(b) }
