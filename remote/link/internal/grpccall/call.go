// Package grpccall speaks gRPC on a connection that carries one streaming call, from either side.
//
// With one call there is nothing to multiplex. So a message is read from the socket straight into the
// caller's buffer, and written from the caller's buffers, where a gRPC library copies it twice each way.
// Any gRPC client, server or proxy may be the peer.
package grpccall

import (
	"bufio"
	"bytes"
	"cmp"
	"net"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// ServingWindowBytes is how far a dialling side may write ahead of the server's reading.
	ServingWindowBytes = 4 << 20
	// diallingWindowBytes never holds a server back. One that has paused its reading would not see the window open.
	diallingWindowBytes = 1 << 30

	// maxDataBytes lets a message travel as one frame. maxOtherBytes bounds every other frame, and a list of headers.
	maxDataBytes  = 2 << 20
	maxOtherBytes = 16 << 10
	// readAheadBytes gathers small messages into one read. A larger message passes this buffer by.
	readAheadBytes = 16 << 10

	// What HTTP/2 assumes until a peer's settings say otherwise.
	defaultWindowBytes = 65535
	defaultFrameBytes  = 16 << 10
	defaultTableBytes  = 4096

	frameHeaderBytes = 9
	// prefixBytes come before each gRPC message: a flag for compression, and its length.
	prefixBytes = 5
)

// Call is one side of the call. One goroutine at a time may read it, and another write it.
// A writer may wait for the peer's window, which only the reader can see opening.
type Call struct {
	conn    net.Conn
	serving bool
	// id is the call's stream. It is 0 until the call has opened.
	id uint32

	input
	output

	// mu guards what the reader and the writer share.
	mu      sync.Mutex
	changed sync.Cond
	failure error
	// How much the peer will take: on the connection, in the call, and in one frame.
	connWindow, callWindow, initialWindow, frameBytes int
	// control has the frames that the reader wants sent. It never writes, since two readers that
	// waited for each other's socket would wait for ever.
	control       bytes.Buffer
	controlFramer *http2.Framer
	flushing      bool
}

func newCall(conn net.Conn, serving bool, windowBytes int) *Call {
	c := &Call{conn: conn, serving: serving,
		connWindow: defaultWindowBytes, callWindow: defaultWindowBytes, initialWindow: defaultWindowBytes, frameBytes: defaultFrameBytes}
	c.changed.L = &c.mu
	c.controlFramer = http2.NewFramer(&c.control, nil)
	c.windowBytes = windowBytes
	c.socket = bufio.NewReaderSize(conn, readAheadBytes)
	c.framer = http2.NewFramer(nil, c.socket)
	c.framer.ReadMetaHeaders = hpack.NewDecoder(defaultTableBytes, nil)
	c.framer.MaxHeaderListSize = maxOtherBytes
	return c
}

// Close closes the connection, and releases a reader or a writer that waits.
func (c *Call) Close() {
	c.fail(net.ErrClosed)
	_ = c.conn.Close()
}

// fail ends the writing.
func (c *Call) fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = cmp.Or(c.failure, cause)
	c.changed.Broadcast()
}
