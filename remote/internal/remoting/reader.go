package remoting

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/buffer"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/wire"
)

const (
	// The read buffer follows the traffic between these sizes, and returns to the
	// smaller one after a quiet period.
	smallestReadBytes = 2 << 10
	largestReadBytes  = 256 << 10
	quietPeriod       = time.Second

	lingerTime = 250 * time.Millisecond
)

// chunk is whole frames, in a buffer that counts against the budget until it is released.
type chunk struct {
	buffer.Buffer
	// cutShort: it is one frame without its body, for which there was no memory.
	cutShort bool
}

// reader cuts a socket's bytes into chunks of whole frames. It is at most two
// chunks ahead of the actor, so the actor stops the reading by taking none.
type reader struct {
	socket         net.Conn
	idle, roomWait time.Duration
	// chunks is closed after the last one. They do not travel in the mailbox,
	// from which a restart drops a message.
	chunks  chan chunk
	wake    func()
	stopped <-chan struct{} // the actor is gone
	// stopping is set, and running ends, with stop.
	stopping atomic.Bool
	running  context.Context
	cancel   context.CancelFunc

	// takenBytes of memory are for buf and for the chunks that are not released.
	memory     *budget.Share
	takenBytes atomic.Int64
	stall      *edge.StallWatch

	// These belong to the reading goroutine. buf begins with a frame, and readBytes is the size that suits the traffic.
	buf       buffer.Buffer
	readBytes int
}

// run reads until the socket ends or stop is called. The error says why the connection cannot go on.
func (r *reader) run(first []byte) error {
	defer r.wake()
	defer close(r.chunks)
	defer r.stall.Close()
	defer r.release(&r.buf)
	r.readBytes = smallestReadBytes
	r.buf = r.nextBuffer(first)
	for open := true; ; {
		whole, err := wholeFrames(r.buf.Bytes)
		if whole > 0 && !r.handOver(whole, false) {
			return nil
		}
		if err != nil || !open {
			return err
		}
		if r.buf.Room() == 0 && !r.makeRoom() {
			open, err = r.skipFrame()
			if err != nil {
				return err
			}
			continue
		}
		open = r.fill()
	}
}

// handOver gives the actor the start of buf as a chunk, and reports whether the actor is still there.
func (r *reader) handOver(bytes int, cutShort bool) bool {
	r.stall.End()
	whole := chunk{r.buf, cutShort}
	r.buf = r.nextBuffer(whole.Bytes[bytes:])
	whole.Bytes = whole.Bytes[:bytes]
	select {
	case r.chunks <- whole:
		r.wake()
		return true
	case <-r.stopped:
		return false
	}
}

// wholeFrames measures the complete frames at the start of data, up to any bad one.
func wholeFrames(data []byte) (whole int, err error) {
	for {
		size, err := wire.Size(data[whole:])
		if size == 0 || size > len(data)-whole {
			return whole, err
		}
		whole += size
	}
}

// fill reads once and reports whether there may be more.
func (r *reader) fill() bool {
	wait := r.idle
	if len(r.buf.Bytes) == 0 && costOf(cap(r.buf.Bytes)) > 0 && quietPeriod < wait {
		if err := r.readMore(quietPeriod); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err == nil
		}
		r.moveTo(smallestReadBytes)
		wait -= quietPeriod
	}
	return r.readMore(wait) == nil
}

// readMore adds to buf, and adapts readBytes to how much came.
func (r *reader) readMore(wait time.Duration) error {
	before, end := len(r.buf.Bytes), cap(r.buf.Bytes)
	large := end > largestReadBytes
	if large { // nothing may follow the frame, since that would have to be copied out
		end, _ = wire.Size(r.buf.Bytes)
	}
	if before > 0 && costOf(cap(r.buf.Bytes)) > 0 {
		r.stall.Begin()
	}
	got, err := r.read(r.buf.Bytes[before:end], wait)
	r.stall.Moved(got)
	r.buf.Bytes = r.buf.Bytes[:before+got]
	switch {
	case large: // the next frame may have to wait for memory, and should hold none meanwhile
		r.readBytes = smallestReadBytes
	case r.buf.Room() == 0:
		r.readBytes = min(4*end, largestReadBytes)
	case got < r.readBytes/16:
		r.readBytes = max(min(r.readBytes/2, end), smallestReadBytes)
	}
	return err
}

func (r *reader) read(into []byte, wait time.Duration) (int, error) {
	if err := r.socket.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return 0, err
	}
	// Checked second, because the line above may have undone stop's deadline.
	if r.stopping.Load() {
		return 0, net.ErrClosed
	}
	return r.socket.Read(into)
}

// stop ends run. Any goroutine may call it.
func (r *reader) stop() {
	r.stopping.Store(true)
	r.cancel()
	_ = r.socket.SetReadDeadline(time.Now()) // fails only if the socket is closed
}

// linger gives the peer a moment to take the last replies. Closing with its
// requests unread would reset the connection and could discard them.
func (r *reader) linger() {
	half, ok := r.socket.(interface{ CloseWrite() error })
	if ok && half.CloseWrite() == nil && r.socket.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.Copy(io.Discard, r.socket)
	}
}
