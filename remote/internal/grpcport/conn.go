package grpcport

import (
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// A silent client is pinged after pingAfter, and dropped if it stays silent for as long again.
	pingAfter = time.Minute
	// minSweepGap bounds how often calls with many different deadlines are looked through.
	minSweepGap = 20 * time.Millisecond
	// lastWriteWait is how long the last frames of a connection that ends may take.
	lastWriteWait = 100 * time.Millisecond
)

var errConnClosed = status.Error(codes.Unavailable, "the connection has closed")

// conn is one client's connection. All of its methods but serve need mu, unless they say otherwise.
type conn struct {
	server *Server
	socket net.Conn
	remote net.Addr
	memory connMemory

	mu sync.Mutex
	// calls are those that are not over, by stream id. lastID is that of the newest that was taken.
	calls  map[uint32]*call
	lastID uint32
	// draining: the client has been told to start no more calls.
	draining, closed bool
	output

	heardAt time.Time
	pinged  bool
	// One timer serves the deadlines of all calls, since nearly none is reached. It rings at alarmAt.
	alarm   *time.Timer
	alarmAt time.Time
}

func newConn(s *Server, socket net.Conn, remote net.Addr) *conn {
	c := &conn{server: s, socket: socket, remote: remote, calls: map[uint32]*call{}, heardAt: time.Now()}
	c.openMemory()
	_ = socket.SetDeadline(time.Time{}) // it fails only on a closed socket, as the first read then does
	c.mu.Lock()
	defer c.mu.Unlock()
	c.openOutput()
	c.alarm, c.alarmAt = time.AfterFunc(pingAfter, c.sweep), c.heardAt.Add(pingAfter)
	return c
}

// serve returns when the connection has ended.
func (c *conn) serve() {
	var writing sync.WaitGroup
	writing.Go(c.writeAll)
	newReader(c).readAll()
	writing.Wait()
	_ = c.socket.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeMemory()
}

// drain tells the client to start no more calls. It repeats elsewhere those that were on their way.
func (c *conn) drain() {
	c.draining = true
	c.goAway(http2.ErrCodeNo, "the node is shutting down")
}

// hangUp ends the connection and all its calls.
func (c *conn) hangUp() {
	if c.closed {
		return
	}
	c.closed = true
	for _, open := range c.calls {
		open.drop(errConnClosed)
	}
	c.alarm.Stop()
	_ = c.socket.SetReadDeadline(time.Now())
	_ = c.socket.SetWriteDeadline(time.Now().Add(lastWriteWait))
	c.room.Broadcast()
	c.flush()
}

// sweepBy has sweep run no later than a time, which may be zero for never.
func (c *conn) sweepBy(at time.Time) {
	if !at.IsZero() && at.Before(c.alarmAt) {
		c.alarmAt = at
		c.alarm.Reset(max(time.Until(at), minSweepGap))
	}
}

// sweep ends the calls that are late, and a connection that is silent. It takes mu.
func (c *conn) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	next := c.heardAt.Add(pingAfter)
	if !now.Before(next) {
		next = next.Add(pingAfter)
		c.ping()
	}
	if !now.Before(next) {
		c.hangUp()
	}
	if c.closed {
		return
	}
	for _, open := range c.calls {
		if late := open.lateness(now); late != nil {
			open.finish(late)
		} else {
			next = edge.Earliest(next, edge.Earliest(open.ctx.deadline, open.arriveBy))
		}
	}
	c.alarmAt = next
	c.alarm.Reset(max(next.Sub(now), minSweepGap))
}

// ping asks for a sign of life, once for each silence.
func (c *conn) ping() {
	if !c.pinged {
		c.pinged = true
		_ = c.framer.WritePing(false, [8]byte{})
		c.flush()
	}
}
