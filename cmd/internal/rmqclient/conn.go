package rmqclient

import (
	"encoding/json"
	"fmt"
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

// With lends a function a connection of its own.
func With(address string, use func(*Conn) error) error {
	conn, err := Dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

// Close closes the connection.
func (c *Conn) Close() error { return c.socket.Close() }

// LocalAddress is the address by which the server knows this connection.
func (c *Conn) LocalAddress() string { return c.socket.LocalAddr().String() }

// Call sends a request and waits for its reply, whatever the reply's code.
func (c *Conn) Call(code int, fields Fields, body []byte) (Frame, error) {
	c.lastOpaque++
	header, err := json.Marshal(Frame{Code: code, Fields: fields, Language: "JAVA", Opaque: c.lastOpaque, Version: clientVersion})
	if err != nil {
		return Frame{}, err
	}
	if err := c.write(endFrame(append(beginFrame(nil), header...), 0, body)); err != nil {
		return Frame{}, err
	}
	return c.await(c.lastOpaque)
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

// object is a JSON object, or the fields of a request before they are made text.
type object = map[string]any

// ask is Call with any code but Success turned into a Refusal.
func (c *Conn) ask(code int, values object, body []byte) (Frame, error) {
	fields := Fields{}
	for name, value := range values {
		fields[name] = fmt.Sprint(value)
	}
	reply, err := c.Call(code, fields, body)
	if err == nil && reply.Code != Success {
		err = &Refusal{reply.Code, reply.Remark}
	}
	return reply, err
}

// do makes a request whose reply says nothing but that it has succeeded.
func (c *Conn) do(code int, values object) error {
	_, err := c.ask(code, values, nil)
	return err
}

// askJSON sends request as a JSON body and decodes the reply's body into answer. Either may be nil.
func (c *Conn) askJSON(code int, values object, request, answer any) (err error) {
	var body []byte
	if request != nil {
		body, err = json.Marshal(request)
		if err != nil {
			return err
		}
	}
	reply, err := c.ask(code, values, body)
	if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(reply.Body, answer)
}

func (c *Conn) write(request []byte) error {
	if err := c.allow(0); err != nil {
		return err
	}
	_, err := c.socket.Write(request)
	return err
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
