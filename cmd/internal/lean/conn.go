package lean

import (
	"net"
	"time"
)

// Patience bounds every wait for the server.
const Patience = 20 * time.Second

// Conn is one connection to a broker or a name server, for use by one goroutine at a time.
type Conn struct {
	socket     net.Conn
	frames     frameReader
	lastOpaque int
	replies    map[int]Frame // arrived before they were awaited
	notices    []Frame       // the server's own requests
}

// Dial connects to host:port.
func Dial(address string) (*Conn, error) {
	socket, err := net.DialTimeout("tcp", address, Patience)
	if err != nil {
		return nil, err
	}
	return &Conn{socket: socket, frames: frameReader{source: socket}, replies: map[int]Frame{}}, nil
}

// Close closes the connection.
func (c *Conn) Close() error { return c.socket.Close() }

// LocalAddress is the address by which the server knows this connection.
func (c *Conn) LocalAddress() string { return c.socket.LocalAddr().String() }

// Call sends a request and waits for its reply, whatever the reply's code.
func (c *Conn) Call(code int, fields Fields, body []byte) (Frame, error) {
	opaque, err := c.begin(code, fields, body)
	if err != nil {
		return Frame{}, err
	}
	return c.await(opaque)
}

// Notice waits for the next request that the server makes of this client.
func (c *Conn) Notice() (Frame, error) {
	if err := c.receiveUntil(func() bool { return len(c.notices) > 0 }); err != nil {
		return Frame{}, err
	}
	notice := c.notices[0]
	c.notices = c.notices[1:]
	return notice, nil
}

// succeed is Call with any code but Success turned into a Refusal.
func (c *Conn) succeed(code int, fields Fields, body []byte) (Frame, error) {
	reply, err := c.Call(code, fields, body)
	if err == nil && reply.Code != Success {
		err = &Refusal{reply.Code, reply.Remark}
	}
	return reply, err
}

func (c *Conn) begin(code int, fields Fields, body []byte) (opaque int, err error) {
	c.lastOpaque++
	request, err := Frame{
		Code: code, Fields: fields, Language: "JAVA", Opaque: c.lastOpaque, Version: clientVersion, Body: body,
	}.encode()
	if err != nil {
		return 0, err
	}
	if err := c.allow(0); err != nil {
		return 0, err
	}
	_, err = c.socket.Write(request)
	return c.lastOpaque, err
}

func (c *Conn) await(opaque int) (Frame, error) {
	err := c.receiveUntil(func() bool {
		_, arrived := c.replies[opaque]
		return arrived
	})
	reply := c.replies[opaque]
	delete(c.replies, opaque)
	return reply, err
}

func (c *Conn) receiveUntil(done func() bool) error {
	if err := c.allow(0); err != nil {
		return err
	}
	for !done() {
		header, body, err := c.frames.next()
		if err != nil {
			return err
		}
		frame, err := decodeFrame(header, body)
		if err != nil {
			return err
		}
		if frame.Flag&flagReply != 0 {
			c.replies[frame.Opaque] = frame
		} else {
			c.notices = append(c.notices, frame)
		}
	}
	return nil
}

// allow makes reads and writes fail once work, and then Patience, have passed.
func (c *Conn) allow(work time.Duration) error {
	return c.socket.SetDeadline(time.Now().Add(work + Patience))
}
