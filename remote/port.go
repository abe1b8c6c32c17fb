package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
)

const (
	acceptRetry = 50 * time.Millisecond

	// A connection is taken to cost connectionBytes, and more for the buffers of TLS and of HTTP/2.
	connectionBytes = 16 << 10
	tlsBytes        = 48 << 10
	http2Bytes      = 64 << 10
	// assuredConnections are taken by each server however full the budget is, so that a crowd on one port locks out no replica on another.
	assuredConnections = 64
)

type limits struct {
	connections int64
	// handshake is how long a new connection may take over its first bytes.
	handshake time.Duration
}

func defaultLimits() limits { return limits{connections: 20_000, handshake: 30 * time.Second} }

// port accepts connections up to a limit, takes them through TLS, and hands them to a server.
type port struct {
	log       *slog.Logger
	limits    limits
	listeners []net.Listener
	memory    *budget.Share
	incidents *incident.Log
	// startTLS returns nil for a plain connection that may stay so.
	startTLS func(conn net.Conn, first []byte) (*tlsConn, error)
	// serve must see that the connection is closed. Its first bytes have been read, and will be read again.
	serve func(conn *replayed, session *tls.ConnectionState)

	drain       context.Context
	startDrain  context.CancelFunc
	running     sync.WaitGroup
	connections atomic.Int64
	// warnedAt is the second of the last warning about memory.
	warnedAt atomic.Int64
}

func (p *port) open() {
	p.drain, p.startDrain = context.WithCancel(context.Background())
	for _, listener := range p.listeners {
		p.running.Go(func() { p.accept(listener) })
	}
}

// close stops accepting, and ends the connections that have not been handed over yet. It does not wait.
func (p *port) close() {
	p.startDrain()
	for _, listener := range p.listeners {
		listener.Close()
	}
}

func (p *port) accept(listener net.Listener) {
	// A lasting condition is logged when it begins, not for each connection.
	var failing, full bool
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) || err != nil && p.drain.Err() != nil {
			return
		}
		if err != nil {
			if !failing {
				p.log.Error("cannot accept connections; trying on", "address", listener.Addr(), "error", err)
			}
			failing = true
			time.Sleep(acceptRetry)
			continue
		}
		if p.connections.Add(1) > p.limits.connections {
			p.connections.Add(-1)
			if !full {
				p.log.Warn("refusing connections at the limit", "address", listener.Addr(), "limit", p.limits.connections)
			}
			full = true
			p.incidents.Note(messages.Incident_TOO_MANY_CONNECTIONS, listener.Addr().String(), "")
			conn.Close()
			continue
		}
		if !p.takeMemory(connectionBytes) {
			p.connections.Add(-1)
			conn.Close()
			continue
		}
		failing, full = false, false
		p.running.Go(func() { p.handOver(conn) })
	}
}

// takeMemory takes memory for a connection that is counted already, and reports whether there was any.
func (p *port) takeMemory(bytes int64) bool {
	if p.connections.Load() <= assuredConnections {
		p.memory.Add(bytes)
		return true
	}
	if p.memory.TryTake(bytes) {
		return true
	}
	if now := time.Now().Unix(); p.warnedAt.Swap(now) != now {
		p.log.Warn("refusing connections", "address", p.listeners[0].Addr(), "reason", p.memory.Full())
	}
	return false
}

func (p *port) handOver(socket net.Conn) {
	takenBytes := int64(connectionBytes)
	takeMore := func(bytes int64) bool {
		taken := p.takeMemory(bytes)
		if taken {
			takenBytes += bytes
		}
		return taken
	}
	conn, first, session, err := p.readFirstBytes(socket, takeMore)
	counted := &replayed{Conn: conn, first: first, closed: sync.OnceFunc(func() {
		p.connections.Add(-1)
		p.memory.Return(takenBytes)
	})}
	if err != nil || string(first) == http2Start && !takeMore(http2Bytes) {
		counted.Close()
		return
	}
	p.serve(counted, session)
}

// readFirstBytes reads a connection's first bytes, which are those inside TLS if it has that.
// It returns the connection to use, or to close if there is an error.
func (p *port) readFirstBytes(conn net.Conn, takeMemory func(bytes int64) bool) (_ net.Conn, first []byte, session *tls.ConnectionState, err error) {
	first, err = sniff(p.drain, conn, p.limits.handshake)
	if err != nil {
		return conn, nil, nil, err
	}
	inner, err := p.startTLS(conn, first)
	if inner != nil {
		if !takeMemory(tlsBytes) {
			return conn, nil, nil, p.memory.Full()
		}
		ctx, cancel := context.WithTimeout(p.drain, p.limits.handshake)
		defer cancel()
		err = inner.HandshakeContext(ctx)
		if err == nil {
			first, err = sniff(p.drain, inner, p.limits.handshake)
			return inner, first, new(inner.ConnectionState()), err
		}
	}
	if err != nil && p.drain.Err() == nil {
		p.log.Warn("closing a connection", "peer", conn.RemoteAddr(), "reason", err)
	}
	return conn, first, nil, err
}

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

// NetConn returns the connection beneath.
func (r *replayed) NetConn() net.Conn { return r.Conn }

// WritesTo makes it a socket.Wrapper.
func (r *replayed) WritesTo() net.Conn { return r.Conn }

func (r *replayed) Close() error {
	defer r.closed()
	return r.Conn.Close()
}
