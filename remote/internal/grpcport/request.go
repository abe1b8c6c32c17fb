package grpcport

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages/buffer"
)

// This file cuts a call's input into requests.

var errEndedEarly = status.Error(codes.InvalidArgument, "the stream has ended before its request")

// addInput keeps what the client has sent, if there is room.
func (c *call) addInput(data []byte, last bool) {
	c.inputWindow -= len(data)
	c.inputEnded = last
	if !c.holdSmall(callBytes + int64(min(len(c.input.Bytes)+len(data), windowBytes))) {
		c.finish(errBusy)
		return
	}
	c.input.Grow(len(data))
	c.input.Bytes = append(c.input.Bytes, data...)
	c.arrived.Broadcast()
}

// limitArrival ends the call unless its request is read in time.
func (c *call) limitArrival() {
	c.arriveBy = c.conn.heardAt.Add(c.conn.server.limits.Arrival)
	c.conn.sweepBy(c.arriveBy)
}

// RecvMsg reads a request. A bad one ends the call, whatever the handler makes of the error.
func (c *call) RecvMsg(request any) error {
	c.conn.mu.Lock()
	encoded, large, err := c.readRequest()
	c.conn.mu.Unlock()
	var decoded int64
	if err == nil {
		decoded, err = decode(encoded.Bytes[prefixBytes:], request.(proto.Message), c.conn.server.budget.Work)
		encoded.Release()
	}
	if c.method.streams { // this may outlast the handler, so it keeps no memory
		c.conn.release(held{large: large, decoded: decoded})
	} else {
		c.held.large += large
		c.held.decoded += decoded
	}
	if err != nil && !errors.Is(err, io.EOF) {
		c.conn.mu.Lock()
		defer c.conn.mu.Unlock()
		c.finish(err)
	}
	return err
}

// readRequest waits for the next request, and returns it with its prefix. It returns the large memory that it has taken, even with an error.
func (c *call) readRequest() (request buffer.Buffer, large int64, err error) {
	size, err := c.readPrefix()
	if err != nil {
		return request, 0, err
	}
	if size >= windowBytes {
		if err := c.makeRoom(size); err != nil {
			return request, 0, err
		}
		large = int64(size)
		c.conn.memory.sending.enter()
		defer c.conn.memory.sending.leave()
	}
	if !c.awaitInput(size) {
		return request, large, c.shortfall()
	}
	if !c.method.streams && c.awaitInput(size+1) {
		return request, large, status.Error(codes.InvalidArgument, "this call takes one request, and then the end of its stream")
	}
	if c.failure != nil {
		return request, large, c.failure
	}
	c.arriveBy = time.Time{}
	if !c.method.streams {
		c.working, c.requestBytes = true, size
		c.conn.server.working.Add(1)
	} else if large == 0 {
		c.widen(size)
	}
	return cut(&c.input, size), large, nil
}

// readPrefix waits for the start of a request, and returns its size with the prefix.
func (c *call) readPrefix() (size int, err error) {
	if !c.awaitInput(prefixBytes) {
		if c.failure == nil && len(c.input.Bytes) == 0 && (c.method.streams || c.working) {
			return 0, io.EOF
		}
		return 0, c.shortfall()
	}
	compressed, claimed := c.input.Bytes[0] != 0, int64(binary.BigEndian.Uint32(c.input.Bytes[1:]))
	if compressed {
		return 0, c.unsupported("compressed requests are not supported")
	}
	if limit := c.conn.server.limits.RequestBytes; claimed > limit-prefixBytes {
		return 0, status.Errorf(codes.ResourceExhausted, "the request has %d bytes, and the limit is %d", claimed+prefixBytes, limit)
	}
	if c.method.streams {
		c.limitArrival()
	}
	return prefixBytes + int(claimed), nil
}

// awaitInput reports whether there are so many bytes, once there are or no more will come.
func (c *call) awaitInput(bytes int) bool {
	for len(c.input.Bytes) < bytes && !c.inputEnded && c.failure == nil {
		c.arrived.Wait()
	}
	return len(c.input.Bytes) >= bytes
}

// shortfall says why input that was awaited has not come.
func (c *call) shortfall() error {
	if c.failure != nil {
		return c.failure
	}
	return errEndedEarly
}

// makeRoom waits for memory for a request that the window is too small for, and then lets the client send it.
func (c *call) makeRoom(size int) error {
	c.conn.mu.Unlock()
	var room []byte
	taken := c.conn.takeLarge(c.Context(), int64(size))
	if taken {
		room = make([]byte, 0, size+windowBytes)
	}
	c.conn.mu.Lock()
	if c.failure != nil {
		if taken {
			c.conn.release(held{large: int64(size)})
		}
		return c.failure
	}
	if !taken {
		return noRoomIn(c.conn.server.budget.Arriving)
	}
	room = append(room, c.input.Bytes...)
	c.input.Release()
	c.input.Bytes = room
	c.widen(size)
	return nil
}

func (c *call) widen(bytes int) {
	c.inputWindow += bytes
	if !c.inputEnded {
		c.conn.grant(c.id, bytes)
	}
}

// cut takes bytes off the front of a buffer. It copies them or the rest, whichever is shorter.
func cut(from *buffer.Buffer, size int) (front buffer.Buffer) {
	head, rest := from.Bytes[:size], from.Bytes[size:]
	if len(rest) > size {
		front.Bytes, from.Bytes = slices.Clone(head), rest
		return front
	}
	front, *from = *from, buffer.Buffer{Bytes: append([]byte(nil), rest...)}
	front.Bytes = head
	return front
}
