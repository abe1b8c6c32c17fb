package node

import (
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	// minOpenFiles is the lowest limit on open files with which a node starts.
	minOpenFiles = 128
	// processFiles is for the standard streams, the poller, the listeners, a connection
	// that each of them is refusing, certificates, name look-ups and the health socket's connections.
	processFiles         = 32
	maxHealthConnections = 4
	// The links that a node opens to other nodes get an eighth of the limit, up to this many.
	maxOwnLinks = 256
	// Each service has a sixteenth of the connections to itself, up to this many.
	maxReservedConnections = 64

	acceptPause = 50 * time.Millisecond
	// A listener logs that it takes no connections at most this often.
	refusalLogPause = 10 * time.Second
)

// connectionBudget is the number of connections that all of a node's listeners together may take. It is
// what the limit on open files leaves, once the store and the node's own links have their descriptors.
type connectionBudget struct {
	openFileLimit, connections int
	log                        *slog.Logger
	// incidents is set before the first connection.
	incidents *incident.Log

	mu sync.Mutex
	// shared is how many more connections the services may take beyond their reserves.
	shared int
}

// newConnectionBudget refuses a limit that is too low to run with.
func newConnectionBudget(openFileLimit int, role config.Role, log *slog.Logger) (*connectionBudget, error) {
	if openFileLimit < minOpenFiles {
		return nil, fmt.Errorf("this process may open only %d files, and a node needs at least %d; %s", openFileLimit, minOpenFiles, vfs.RaiseLimitAdvice)
	}
	connections := openFileLimit - processFiles - min(openFileLimit/8, maxOwnLinks)
	if role != config.NameServerOnly {
		connections -= vfs.OpenFilesWithin(openFileLimit).Total()
	}
	return &connectionBudget{openFileLimit: openFileLimit, connections: connections, shared: connections, log: log}, nil
}

// limit replaces the listeners of one service with ones that keep to the budget. The service gets a
// reserve, so that a crowd on one port keeps out no replica, operator or health check on another.
// Every call comes before the first connection.
func (b *connectionBudget) limit(listeners []net.Listener) {
	if len(listeners) == 0 {
		return
	}
	s := &service{budget: b, reserved: min(b.connections/16, maxReservedConnections)}
	b.shared -= s.reserved
	for i, listener := range listeners {
		listeners[i] = &limitedListener{Listener: listener, service: s}
	}
}

// service counts the connections to the ports of one server. The budget's lock guards it.
type service struct {
	budget         *connectionBudget
	reserved, open int
}

// take counts a new connection, if there is room for it.
func (s *service) take() bool {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	if s.open >= s.reserved {
		if s.budget.shared == 0 {
			return false
		}
		s.budget.shared--
	}
	s.open++
	return true
}

func (s *service) release() {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.open--
	if s.open >= s.reserved {
		s.budget.shared++
	}
}

// limitedListener is a TCP listener that closes at once each connection for which its service has no room.
// One goroutine accepts from it.
type limitedListener struct {
	net.Listener
	service  *service
	loggedAt time.Time
}

func (l *limitedListener) Accept() (net.Conn, error) {
	budget := l.service.budget
	for {
		conn, err := l.Listener.Accept()
		switch {
		case vfs.OutOfDescriptors(err): // something other than the node has taken them
			l.warn("cannot accept connections; trying on", "error", vfs.ExplainLimit(err))
			time.Sleep(acceptPause)
		case err != nil:
			return nil, err
		case l.service.take():
			return &countedConn{conn.(*net.TCPConn), sync.OnceFunc(l.service.release)}, nil
		default:
			l.warn("refusing connections, since the limit on open files leaves room for no more; "+vfs.RaiseLimitAdvice,
				"openFileLimit", budget.openFileLimit, "connectionsOnAllPorts", budget.connections)
			_ = conn.Close()
		}
	}
}

// warn tells the doctor and the log that a connection has found no descriptor.
func (l *limitedListener) warn(text string, details ...any) {
	l.service.budget.incidents.Note(messages.Incident_NO_DESCRIPTORS, l.Addr().String(), "")
	if time.Since(l.loggedAt) >= refusalLogPause {
		l.loggedAt = time.Now()
		l.service.budget.log.With("address", l.Addr()).Warn(text, details...)
	}
}

// countedConn gives its place back when it is closed. It embeds the socket's own type, and so keeps vectored writes.
type countedConn struct {
	*net.TCPConn
	release func()
}

// NetConn returns the socket, for setting its options.
func (c *countedConn) NetConn() net.Conn { return c.TCPConn }

func (c *countedConn) Close() error {
	defer c.release()
	return c.TCPConn.Close()
}
