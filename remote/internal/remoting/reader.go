package remoting

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages/buffer"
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

// reader cuts a socket's bytes into chunks of whole frames. It is at most two
// chunks ahead of the actor, so the actor stops the reading by taking none.
type reader struct {
	socket net.Conn
	idle   time.Duration
	// chunks is closed after the last one. They do not travel in the mailbox,
	// from which a restart drops a message.
	chunks   chan buffer.Buffer
	wake     func()
	stopped  <-chan struct{} // the actor is gone
	stopping atomic.Bool
}

// run reads until the socket ends or stop is called. The error is a bad frame's.
func (r *reader) run(first []byte) error {
	defer r.wake()
	defer close(r.chunks)
	readBytes := smallestReadBytes
	buf := buffer.Get(readBytes)
	buf.Bytes = append(buf.Bytes, first...)
	for open := true; ; {
		whole, err := wholeFrames(buf.Bytes)
		if whole > 0 {
			chunk, tail := buf, buf.Bytes[whole:]
			buf = buffer.Get(min(max(readBytes, 2*len(tail)), wire.MaxFrameBytes))
			buf.Bytes = append(buf.Bytes, tail...)
			chunk.Bytes = chunk.Bytes[:whole]
			select {
			case r.chunks <- chunk:
				r.wake()
			case <-r.stopped:
				return nil
			}
		}
		if err != nil || !open {
			buf.Release()
			return err
		}
		buf.Grow(1) // doubles it when full: memory follows what has arrived
		before := len(buf.Bytes)
		open = r.fill(&buf)
		if got := len(buf.Bytes) - before; buf.Room() == 0 {
			readBytes = min(4*cap(buf.Bytes), largestReadBytes)
		} else if got < readBytes/16 {
			readBytes = max(min(readBytes/2, cap(buf.Bytes)), smallestReadBytes)
		}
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
func (r *reader) fill(buf *buffer.Buffer) bool {
	wait := r.idle
	if len(buf.Bytes) == 0 && cap(buf.Bytes) > smallestReadBytes && quietPeriod < wait {
		if err := r.read(buf, quietPeriod); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err == nil
		}
		buf.Resize(smallestReadBytes)
		wait -= quietPeriod
	}
	return r.read(buf, wait) == nil
}

func (r *reader) read(buf *buffer.Buffer, wait time.Duration) error {
	if err := r.socket.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	// Checked second, because the line above may have undone stop's deadline.
	if r.stopping.Load() {
		return net.ErrClosed
	}
	n, err := r.socket.Read(buf.Bytes[len(buf.Bytes):cap(buf.Bytes)])
	buf.Bytes = buf.Bytes[:len(buf.Bytes)+n]
	return err
}

// stop ends run. Any goroutine may call it.
func (r *reader) stop() {
	r.stopping.Store(true)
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
