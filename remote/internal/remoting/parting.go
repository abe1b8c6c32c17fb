package remoting

import (
	"net"
	"time"
)

// How a connection ends decides what RocketMQ's clients lose. A request that is written just before the end is
// never answered. The Java client 4.9 then waits out its time, 3 s for a send and 30 s for a pull, unless
// the connection is reset. Other clients wait in either case.

const (
	// partingPause is how long replies are kept back before the end, for every thread of the client to be waiting for one.
	partingPause = 100 * time.Millisecond
	// promptBytes is as much as surely leaves with its write, and so outruns a reset.
	promptBytes = 8 << 10
)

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
	defer c.socket.Close()
	lastBytes, held := c.outbox.finish()
	if held && c.request.NoticesOnlyResets() {
		if lastBytes > promptBytes {
			time.Sleep(lingerTime)
		}
		return
	}
	setResetOnClose(c.socket, false)
	c.reader.linger()
}
