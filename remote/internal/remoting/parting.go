package remoting

import (
	"net"
	"time"

	"github.com/troupemq/troupe/messages/buffer"
)

// How a connection ends decides what RocketMQ's clients lose. A request that is written just before the end is never
// answered. The Java client 4.9 then waits out its time, 3 s for a send and 30 s for a pull, and does not repeat it,
// unless the connection is reset or the client has closed it itself. A proxy turns a reset into an orderly end.

// partingPause is how long replies are kept back before the end, for every thread of the client to be waiting for one.
const partingPause = 100 * time.Millisecond

// overlongFrame is the length of a frame that no client takes. Java's logs that, and closes the connection.
var overlongFrame = []byte{0x7F, 0, 0, 0}

// setResetOnClose says whether the socket is reset when it is closed, as the system does when this process is killed.
func setResetOnClose(socket net.Conn, reset bool) {
	seconds := -1
	if reset {
		seconds = 0
	}
	switch s := socket.(type) {
	case *net.TCPConn:
		_ = s.SetLinger(seconds) // fails only if the socket is closed
	case interface{ NetConn() net.Conn }: // such as TLS
		setResetOnClose(s.NetConn(), reset)
	}
}

// stopReading begins a shutdown. Behind a load balancer the client has been using the connection
// until now, and will at once make another. So its last replies are to come together with the end.
func (c *connection) stopReading() {
	if !c.Balanced {
		c.reader.stop()
		return
	}
	c.outbox.hold()
	time.AfterFunc(partingPause, c.reader.stop)
}

// closeSocket writes the last replies, and closes. It comes after the actor has stopped.
func (c *connection) closeSocket() {
	if c.outbox.isHeld() && c.request.MissesOrderlyEnds() {
		c.outbox.add(overlongFrame, nil, buffer.Buffer{})
	}
	c.outbox.finish()
	setResetOnClose(c.socket, false)
	c.reader.linger()
	c.socket.Close()
}
