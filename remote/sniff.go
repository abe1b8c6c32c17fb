package remote

import (
	"context"
	"io"
	"net"
	"time"
)

const (
	// Four bytes tell the protocols apart: read as a frame's length, the starts of
	// HTTP/2 and of TLS are both far above the limit.
	sniffBytes   = 4
	http2Start   = "PRI "
	tlsHandshake = 0x16
)

// sniff reads the first bytes of a connection. It gives up when ctx ends.
func sniff(ctx context.Context, conn net.Conn, wait time.Duration) ([]byte, error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return nil, err
	}
	first := make([]byte, sniffBytes)
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, err
	}
	return first, conn.SetReadDeadline(time.Time{})
}

// replayed is a connection that gives its first bytes again and reports its end.
type replayed struct {
	net.Conn
	first  []byte
	closed func()
}

func (r *replayed) Read(p []byte) (int, error) {
	if len(r.first) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.first)
	r.first = r.first[n:]
	return n, nil
}

func (r *replayed) Close() error {
	defer r.closed()
	return r.Conn.Close()
}
