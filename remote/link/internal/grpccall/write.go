package grpccall

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"

	"golang.org/x/net/http2"

	"github.com/troupemq/troupe/remote/internal/socket"
)

// maxControlBytes bounds the replies to a peer that sends pings or calls, and does not read.
const maxControlBytes = 64 << 10

var errNotRead = errors.New("the peer does not read the connection")

// output is the part of a Call that belongs to whoever holds writing.
type output struct {
	writing sync.Mutex
	// segments are the next write, and heads has its control frames and frame headers.
	segments net.Buffers
	heads    []byte
	// These belong to the call's one writer.
	unsent        [][]byte
	messagePrefix [prefixBytes]byte
}

// Send writes one message, which is the pieces end to end. It waits for the peer's window and for the socket.
func (c *Call) Send(pieces ...[]byte) error {
	length := 0
	for _, piece := range pieces {
		length += len(piece)
	}
	binary.BigEndian.PutUint32(c.messagePrefix[1:], uint32(length))
	c.unsent = append(append(c.unsent[:0], c.messagePrefix[:]), pieces...)
	defer clear(c.unsent)

	rest := c.unsent
	for left := prefixBytes + length; left > 0; {
		allowed, frameBytes, err := c.takeWindow(left)
		if err != nil {
			return err
		}
		rest, err = c.write(rest, allowed, frameBytes)
		if err != nil {
			return err
		}
		left -= allowed
	}
	return nil
}

// takeWindow waits until the peer will take some of the bytes wanted.
func (c *Call) takeWindow(wanted int) (allowed, frameBytes int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.failure == nil && min(c.connWindow, c.callWindow) <= 0 {
		c.changed.Wait()
	}
	if c.failure != nil {
		return 0, 0, c.failure
	}
	allowed = min(wanted, c.connWindow, c.callWindow)
	c.connWindow -= allowed
	c.callWindow -= allowed
	return allowed, c.frameBytes, nil
}

// flush writes the control frames.
func (c *Call) flush() error {
	_, err := c.write(nil, 0, 0)
	return err
}

// write writes the control frames, and then the first bytes of some pieces as DATA frames. It returns the rest of the pieces.
func (c *Call) write(pieces [][]byte, bytes, frameBytes int) (rest [][]byte, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	c.heads = append(c.heads[:0], c.control.Bytes()...)
	c.control.Reset()
	c.flushing = false
	id := c.id
	c.mu.Unlock()

	c.segments = c.segments[:0]
	if len(c.heads) > 0 {
		c.segments = append(c.segments, c.heads)
	}
	for bytes > 0 {
		length := min(bytes, frameBytes)
		pieces = c.addData(id, pieces, length)
		bytes -= length
	}
	if len(c.segments) == 0 {
		return pieces, nil
	}
	defer clear(c.segments)
	return pieces, socket.Write(c.conn, c.segments)
}

// addData adds one DATA frame to the next write.
func (c *Call) addData(id uint32, pieces [][]byte, length int) (rest [][]byte) {
	c.heads = binary.BigEndian.AppendUint32(c.heads, uint32(length)<<8|uint32(http2.FrameData))
	c.heads = binary.BigEndian.AppendUint32(append(c.heads, 0), id)
	c.segments = append(c.segments, c.heads[len(c.heads)-frameHeaderBytes:])
	for length > 0 {
		taken := min(length, len(pieces[0]))
		c.segments = append(c.segments, pieces[0][:taken])
		pieces[0], length = pieces[0][taken:], length-taken
		if len(pieces[0]) == 0 {
			pieces = pieces[1:]
		}
	}
	return pieces
}

// reply lets the reader add control frames, which another goroutine then writes.
func (c *Call) reply(add func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	add()
	if c.control.Len() > maxControlBytes {
		return errNotRead
	}
	if !c.flushing {
		c.flushing = true
		go func() { _ = c.flush() }() // the reader will meet the same failure
	}
	return nil
}
