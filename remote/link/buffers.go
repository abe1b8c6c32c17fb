package link

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
)

// bufferPool keeps buffers in powers of two up to 4 MiB. Unlike gRPC's default
// pool it does not clear them, since every user overwrites what it asks for.
type bufferPool struct{ bySize [23]sync.Pool }

func (p *bufferPool) Get(length int) *[]byte {
	capacity := length
	if class := bits.Len(uint(length - 1)); class < len(p.bySize) && !mem.IsBelowBufferPoolingThreshold(length) {
		if buffer, ok := p.bySize[class].Get().(*[]byte); ok {
			*buffer = (*buffer)[:length]
			return buffer
		}
		capacity = 1 << class
	}
	buffer := make([]byte, length, capacity)
	return &buffer
}

func (p *bufferPool) Put(buffer *[]byte) {
	if class := bits.Len(uint(cap(*buffer) - 1)); class < len(p.bySize) && cap(*buffer) == 1<<class {
		p.bySize[class].Put(buffer)
	}
}

// assembly joins the parts of a large payload. It grows with the bytes received.
type assembly struct {
	buffers  *bufferPool
	joined   *[]byte
	overflow bool
}

func (a *assembly) add(part []byte) {
	have := a.bytes()
	size := len(have) + len(part)
	if a.overflow || size > maxPayloadBytes {
		a.reset()
		a.overflow = true
		return
	}
	if a.joined == nil || size > cap(have) {
		larger := a.buffers.Get(min(4*size, maxPayloadBytes))
		*larger = append((*larger)[:0], have...)
		a.reset()
		a.joined = larger
	}
	*a.joined = append(*a.joined, part...)
}

func (a *assembly) bytes() []byte {
	if a.joined == nil {
		return nil
	}
	return *a.joined
}

func (a *assembly) reset() {
	if a.joined != nil {
		a.buffers.Put(a.joined)
	}
	a.joined, a.overflow = nil, false
}
