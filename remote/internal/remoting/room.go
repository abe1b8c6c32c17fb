package remoting

import (
	"fmt"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// This file gets a reader its buffers from the node's budget. A frame takes all of its memory at once,
// so frames that have partly arrived never wait for each other.

// costOf is what a buffer for so many bytes takes of the budget. The smallest is a part of the connection's own cost.
func costOf(bytes int) int64 {
	if bytes <= smallestReadBytes {
		return 0
	}
	return budget.BufferBytes(bytes)
}

// nextBuffer returns a buffer that begins with the start of a frame. It has room to read ahead only while memory is ample.
func (r *reader) nextBuffer(start []byte) buffer.Buffer {
	size := max(r.readBytes, min(2*len(start), largestReadBytes), len(start))
	ample := r.memory.UsedBytes() < r.memory.LimitBytes()/4
	if !ample || !r.memory.TryTake(costOf(size)) {
		size = max(len(start), smallestReadBytes)
		r.memory.Add(costOf(size)) // it is less than the buffer that those bytes are leaving
	}
	r.takenBytes.Add(costOf(size))
	next := buffer.Get(size)
	next.Bytes = append(next.Bytes, start...)
	return next
}

// makeRoom waits for memory for the whole of the frame that has filled buf, and reports whether it has got that.
func (r *reader) makeRoom() bool {
	size, _ := wire.Size(r.buf.Bytes) // wholeFrames has checked it
	r.stall.End()                     // it is not the peer that is waited for
	if !edge.Await(r.running, r.memory, costOf(size), r.roomWait) {
		return false
	}
	r.moveTo(size)
	return true
}

// moveTo moves buf's content to a buffer of a size whose cost has been taken.
func (r *reader) moveTo(size int) {
	before := costOf(cap(r.buf.Bytes))
	r.buf.Resize(size)
	r.takenBytes.Add(costOf(size) - before)
	r.memory.Return(before)
}

// skipFrame has the actor refuse the frame that buf begins with, and reads past its body. So the peer
// hears why, and its other requests go on. open reports whether there may be more to read.
func (r *reader) skipFrame() (open bool, _ error) {
	if r.stopping.Load() {
		return false, nil
	}
	size, _ := wire.Size(r.buf.Bytes)
	head := wire.HeadBytes(r.buf.Bytes)
	if head > len(r.buf.Bytes) {
		if head > largestReadBytes || !r.memory.TryTake(costOf(head)) {
			return false, fmt.Errorf("a frame's header cannot be read: %w", r.memory.Full())
		}
		r.moveTo(head)
	}
	for len(r.buf.Bytes) < head {
		r.stall.Begin()
		got, err := r.read(r.buf.Bytes[len(r.buf.Bytes):head], r.idle)
		if err != nil {
			return false, nil
		}
		r.buf.Bytes = r.buf.Bytes[:len(r.buf.Bytes)+got]
	}
	unread := size - len(r.buf.Bytes)
	r.buf.Bytes = wire.WithoutBody(r.buf.Bytes)
	r.readBytes = smallestReadBytes
	return r.handOver(head, true) && r.discard(unread), nil
}

// discard reads so many bytes through buf, which is empty. It reports whether they all came.
func (r *reader) discard(bytes int) bool {
	for bytes > 0 {
		got, err := r.read(r.buf.Bytes[:min(bytes, cap(r.buf.Bytes))], r.idle)
		if err != nil {
			return false
		}
		bytes -= got
	}
	return true
}

// release frees a buffer of the reader's. The actor calls it for chunks.
func (r *reader) release(b *buffer.Buffer) {
	if cost := costOf(cap(b.Bytes)); cost > 0 {
		r.takenBytes.Add(-cost)
		r.memory.Return(cost)
	}
	b.Release()
}

// returnAll gives back the memory of chunks that were never handled. It comes after both the reader and the actor have ended.
func (r *reader) returnAll() { r.memory.Return(r.takenBytes.Swap(0)) }
