package remoting

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// A body from this size on is written from where it is instead of being copied.
	borrowBytes  = 4 << 10
	segmentBytes = 16 << 10
)

// outbox writes to a socket without making its caller wait. It has a goroutine
// only while there is something to write, and that writes all there is at once.
type outbox struct {
	socket  net.Conn
	idle    time.Duration
	backlog edge.Backlog // what has been added and not yet written
	wake    func()       // called when the backlog no longer pauses the reading
	stall   *edge.StallWatch

	mu      sync.Mutex
	queued  batch
	writing bool
	held    bool           // nothing more is written before finish
	writer  sync.WaitGroup // done when all is written or given up; no flush may follow a Wait

	// These belong to the writing goroutine.
	taken  batch
	broken bool
}

// batch is the content of one write.
type batch struct {
	segments net.Buffers
	copies   []buffer.Buffer // behind the segments that are copies
	bodies   []buffer.Buffer // behind the others, where those are pooled
	sealed   int             // how much of the last copy is in segments
	bytes    int64           // with the unused room of the bodies
}

// add queues a copy of head and then body, which must not change. It takes over
// the buffer behind the body, if there is one, and releases it once that is written.
func (o *outbox) add(head, body []byte, behind buffer.Buffer) {
	size := int64(len(head) + len(body))
	if len(body) >= borrowBytes {
		size = int64(len(head) + max(len(body), cap(behind.Bytes)))
	}
	o.backlog.Add(size)
	o.mu.Lock()
	defer o.mu.Unlock()
	b := &o.queued
	b.bytes += size
	b.copy(head)
	if len(body) < borrowBytes {
		b.copy(body)
		behind.Release()
		return
	}
	b.seal()
	b.segments, b.bodies = append(b.segments, body), append(b.bodies, behind)
}

func (b *batch) copy(data []byte) {
	if len(b.copies) == 0 || b.copies[len(b.copies)-1].Room() < len(data) {
		b.seal()
		b.copies, b.sealed = append(b.copies, buffer.Get(max(len(data), segmentBytes))), 0
	}
	last := &b.copies[len(b.copies)-1]
	last.Bytes = append(last.Bytes, data...)
}

// seal makes a segment of what has been copied since the last one.
func (b *batch) seal() {
	if len(b.copies) == 0 {
		return
	}
	if last := b.copies[len(b.copies)-1].Bytes; len(last) > b.sealed {
		b.segments, b.sealed = append(b.segments, last[b.sealed:]), len(last)
	}
}

func (b *batch) reset() {
	for i := range b.copies {
		b.copies[i].Release()
	}
	for i := range b.bodies {
		b.bodies[i].Release()
	}
	clear(b.segments)
	*b = batch{segments: b.segments[:0], copies: b.copies[:0], bodies: b.bodies[:0]}
}

// flush has what was added written.
func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queued.bytes > 0 && !o.writing && !o.held {
		o.writing = true
		o.writer.Go(o.writeAll)
	}
}

// hold keeps what is added from now on until finish.
func (o *outbox) hold() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.held = true
}

func (o *outbox) isHeld() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.held
}

// finish returns when all is written or given up.
func (o *outbox) finish() {
	o.writer.Wait()
	o.writeAll()
	o.stall.Close()
}

func (o *outbox) writeAll() {
	for o.take() {
		// After a failure replies are dropped, but the socket stays open for the
		// reader: requests that the peer sent before it left may still be in it.
		o.broken = o.broken || o.writeWatched(o.taken.segments) != nil
		written := o.taken.bytes
		o.taken.reset()
		if resumed := o.backlog.Remove(written); resumed {
			o.wake()
		}
	}
}

func (o *outbox) take() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queued.seal()
	o.queued, o.taken = o.taken, o.queued
	o.writing = o.taken.bytes > 0
	return o.writing
}

// writeWatched writes in pieces, so that the watch can tell a slow peer from one that has stopped.
func (o *outbox) writeWatched(segments net.Buffers) error {
	for len(segments) > 0 {
		var piece net.Buffers
		piece, segments = edge.CutPiece(segments)
		o.stall.Begin()
		err := o.write(piece)
		o.stall.End()
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *outbox) write(segments net.Buffers) error {
	for {
		if err := o.socket.SetWriteDeadline(time.Now().Add(o.idle)); err != nil {
			return err
		}
		n, err := segments.WriteTo(o.socket)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if n == 0 {
			o.socket.Close()
			return err
		}
	}
}
