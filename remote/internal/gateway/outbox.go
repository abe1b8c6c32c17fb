package gateway

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages"
)

const (
	// A body from this size on is written from where it is instead of being copied.
	borrowBytes  = 4 << 10
	segmentBytes = 16 << 10
)

// outbox writes to a socket without making its caller wait. It has a goroutine
// only while there is something to write, and that writes all there is at once.
type outbox struct {
	socket      net.Conn
	idle        time.Duration
	pauseBytes  int64
	wake        func() // called when the backlog falls below pauseBytes
	serverBytes *atomic.Int64
	// backlogBytes have been added and not yet written.
	backlogBytes atomic.Int64

	mu      sync.Mutex
	queued  parcel
	writing bool
	writer  sync.WaitGroup

	// These belong to the writing goroutine.
	taken  parcel
	broken bool
}

// parcel is the content of one write.
type parcel struct {
	segments net.Buffers
	buffers  []*buffer // behind the segments that are copies
	pulled   [][]byte  // the segments to recycle
	sealed   int       // how much of the last buffer is in segments
	bytes    int64
}

// add queues a copy of head and then body, which must not change. One that is pulled is recycled once it is written.
func (o *outbox) add(head, body []byte, pulled bool) {
	size := int64(len(head) + len(body))
	o.backlogBytes.Add(size)
	o.serverBytes.Add(size)
	o.mu.Lock()
	defer o.mu.Unlock()
	p := &o.queued
	p.bytes += size
	p.copy(head)
	if len(body) < borrowBytes {
		p.copy(body)
		return
	}
	p.seal()
	if p.segments = append(p.segments, body); pulled {
		p.pulled = append(p.pulled, body)
	}
}

func (p *parcel) copy(data []byte) {
	if len(p.buffers) == 0 || p.buffers[len(p.buffers)-1].room() < len(data) {
		p.seal()
		p.buffers, p.sealed = append(p.buffers, getBuffer(max(len(data), segmentBytes))), 0
	}
	last := p.buffers[len(p.buffers)-1]
	last.bytes = append(last.bytes, data...)
}

// seal makes a segment of what has been copied since the last one.
func (p *parcel) seal() {
	if len(p.buffers) == 0 {
		return
	}
	if last := p.buffers[len(p.buffers)-1].bytes; len(last) > p.sealed {
		p.segments, p.sealed = append(p.segments, last[p.sealed:]), len(last)
	}
}

func (p *parcel) reset() {
	for _, b := range p.buffers {
		b.release()
	}
	for _, body := range p.pulled {
		messages.Recycle(body)
	}
	clear(p.pulled)
	clear(p.segments)
	clear(p.buffers)
	*p = parcel{segments: p.segments[:0], buffers: p.buffers[:0], pulled: p.pulled[:0]}
}

// flush has what was added written.
func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queued.bytes > 0 && !o.writing {
		o.writing = true
		o.writer.Go(o.writeAll)
	}
}

// wait returns when all is written or given up. No flush may follow.
func (o *outbox) wait() { o.writer.Wait() }

func (o *outbox) writeAll() {
	for o.take() {
		// After a failure replies are dropped, but the socket stays open for the
		// reader: requests that the peer sent before it left may still be in it.
		o.broken = o.broken || o.write(o.taken.segments) != nil
		written := o.taken.bytes
		o.taken.reset()
		o.serverBytes.Add(-written)
		if left := o.backlogBytes.Add(-written); left < o.pauseBytes && left+written >= o.pauseBytes {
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
