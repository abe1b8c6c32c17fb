package link

import (
	"crypto/tls"
	"net"
	"sync"
)

// servedConn is a connection that gRPC has been given.
type servedConn struct {
	heardConn
	session        *tls.ConnectionState
	opened, closed chan struct{}
	closeOnce      sync.Once

	// Guarded by the server's lock.
	stream *stream
	spent  bool // it has had its stream, or its time to open one
}

func (c *servedConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// RemoteAddr is the one thing of a connection that gRPC shows to a handler, so it
// leads back to the connection.
func (c *servedConn) RemoteAddr() net.Addr { return connAddr{c.Conn.RemoteAddr(), c} }

type connAddr struct {
	net.Addr
	conn *servedConn
}

// handOver is the net.Listener through which gRPC gets its connections.
type handOver struct {
	conns     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func (l *handOver) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *handOver) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

func (l *handOver) Addr() net.Addr { return &net.TCPAddr{} }
