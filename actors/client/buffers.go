package client

import "sync"

const (
	// recordHeadroom is enough for a usual record's header, topic and properties.
	recordHeadroom = 256
	maxPooledBytes = 64 << 10
)

// recordBuffer holds a send's records until it is finished. Reusing these spares the
// garbage collector most of what a send allocates.
type recordBuffer struct{ bytes []byte }

var recordBuffers = sync.Pool{New: func() any { return new(recordBuffer) }}

// newRecordBuffer gives an empty buffer of at most twice the size that a body needs,
// so that small messages do not hold on to large buffers.
func newRecordBuffer(bodyBytes int) *recordBuffer {
	b, size := recordBuffers.Get().(*recordBuffer), bodyBytes+recordHeadroom
	switch {
	case size > maxPooledBytes:
		b.bytes = nil
	case cap(b.bytes) < size || cap(b.bytes) > 2*size:
		b.bytes = make([]byte, 0, size)
	}
	return b
}

func (b *recordBuffer) release() { recordBuffers.Put(b) }
