// Package socket writes several slices with one system call, through the wrappers round a connection.
package socket

import (
	"net"
	"syscall"

	"github.com/troupemq/troupe/messages/buffer"
)

// joinBytes is how much is gathered for one write to a connection that takes no list of slices, as TLS does not.
const joinBytes = 64 << 10

// Wrapper is a connection that leaves writing to the one beneath.
type Wrapper interface{ WritesTo() net.Conn }

// Write writes the segments end to end. It uses up the list, and leaves their bytes as they are.
func Write(conn net.Conn, segments net.Buffers) error {
	switch c := conn.(type) {
	case Wrapper:
		return Write(c.WritesTo(), segments)
	case syscall.Conn: // a socket, or a type that embeds one
		_, err := segments.WriteTo(conn)
		return err
	}
	joined := buffer.Get(joinBytes)
	defer joined.Release()
	for len(segments) > 0 {
		n, _ := segments.Read(joined.Bytes[:joinBytes]) // its only error is the list's end
		if _, err := conn.Write(joined.Bytes[:n]); err != nil {
			return err
		}
	}
	return nil
}
