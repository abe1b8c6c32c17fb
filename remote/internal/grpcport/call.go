package grpcport

import (
	"cmp"
	"context"
	"encoding/binary"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/buffer"
)

// prefixBytes come before each message: whether it is compressed, and its size.
const prefixBytes = 5

// replyGrowth is how many times longer than its entries in a request those in a reply may be.
const replyGrowth = 4

var errCallOver = status.Error(codes.Canceled, "the call is over")

// call is one RPC, and its handler's grpc.ServerStream. Its other methods need the connection's mutex, unless they say otherwise.
type call struct {
	// ServerStream is nil. It stands for the methods that send metadata, which no handler does.
	grpc.ServerStream
	conn   *conn
	id     uint32
	method *method
	ctx    callContext
	cancel context.CancelFunc
	// failure is nil until the call is over, and then what reading and writing return.
	failure error

	// input has come and is not read yet, and the client may send inputWindow bytes more.
	input       buffer.Buffer
	inputWindow int
	inputEnded  bool
	// arrived wakes a handler that waits for input, which must have come by arriveBy, if that is set.
	arrived  sync.Cond
	arriveBy time.Time
	// held is its memory, which counts until the handler returns.
	held held
	// requestBytes is the size of its one request.
	requestBytes int
	// working: it has read its one request.
	working bool

	// replying: the reply's headers are written. credit is the stream's window, less that of a new one.
	replying bool
	credit   int64
}

// run calls the handler, and takes the mutex.
func (c *call) run() {
	outcome := c.handle()
	c.conn.mu.Lock()
	c.finish(outcome)
	taken, working := c.held, c.working
	c.conn.mu.Unlock()
	c.conn.release(taken)
	if working {
		c.conn.server.working.Add(-1)
	}
}

// handle lets a panic cost only its own call.
func (c *call) handle() (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			c.conn.server.log.Error("a gRPC call has panicked", "method", c.method.path, "panic", failure, "stack", string(debug.Stack()))
			err = status.Error(codes.Internal, "the node has failed at this call")
		}
	}()
	return c.method.handle(c)
}

// finish ends the call with a status, which is OK for nil, unless it is over already.
func (c *call) finish(outcome error) {
	if c.failure != nil {
		return
	}
	if !c.replying {
		c.conn.addOpening()
	}
	c.conn.addStatus(outcome)
	c.conn.writeHeaders(c.id, true)
	if !c.inputEnded {
		c.conn.reset(c.id, http2.ErrCodeNo)
	}
	c.conn.flush()
	c.drop(cmp.Or(outcome, errCallOver))
}

// drop ends the call with no word to the client.
func (c *call) drop(failure error) {
	c.failure = failure
	delete(c.conn.calls, c.id)
	c.input.Release()
	c.cancel()
	c.arrived.Broadcast()
	c.conn.room.Broadcast()
}

// lateness returns the status of a call whose time is up, or nil.
func (c *call) lateness(now time.Time) error {
	switch {
	case !c.arriveBy.IsZero() && !now.Before(c.arriveBy):
		return status.Errorf(codes.DeadlineExceeded, "the request has not arrived within %v", c.conn.server.limits.Arrival)
	case !c.ctx.deadline.IsZero() && !now.Before(c.ctx.deadline):
		return status.Error(codes.DeadlineExceeded, "the call's deadline has passed")
	}
	return nil
}

// Context ends when the call is over.
func (c *call) Context() context.Context { return &c.ctx }

// SendMsg writes a reply. It waits while the client has no room for it.
func (c *call) SendMsg(reply any) error {
	message := reply.(proto.Message)
	size := proto.Size(message)
	// A reply in proportion to its request always goes out. It may say that messages are stored.
	if replies := c.conn.server.budget.Replies; size > callBytes+replyGrowth*c.requestBytes && !c.method.paced {
		if !replies.TryTake(int64(size)) {
			return noRoomIn(replies)
		}
		defer replies.Return(int64(size))
	}
	encoded := bufferFor(prefixBytes + size)
	defer encoded.Release()
	prefix := binary.BigEndian.AppendUint32(append(encoded.Bytes, 0), uint32(size))
	data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(prefix, message)
	if err != nil {
		return status.Errorf(codes.Internal, "the reply cannot be encoded: %v", err)
	}
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	return c.write(data)
}

// bufferFor leaves a large reply out of the pool, whose buffers may be twice the size that is counted.
func bufferFor(bytes int) buffer.Buffer {
	if bytes > budget.SmallBytes {
		return buffer.Buffer{Bytes: make([]byte, 0, bytes)}
	}
	return buffer.Get(bytes)
}

func (c *call) write(data []byte) error {
	conn := c.conn
	if !c.replying && c.failure == nil {
		c.replying = true
		conn.addOpening()
		conn.writeHeaders(c.id, false)
	}
	waited := false
	for len(data) > 0 && c.failure == nil {
		count := min(int64(len(data)), frameBytes, conn.window, conn.streamWindow+c.credit)
		if count <= 0 || conn.unsent.reaches(maxUnsentBytes) {
			if !waited {
				waited = true
				conn.memory.receiving.enter()
			}
			conn.flush()
			conn.room.Wait()
			continue
		}
		_ = conn.framer.WriteData(c.id, false, data[:count])
		conn.memory.receiving.Moved(int(count))
		conn.window -= count
		c.credit -= count
		data = data[count:]
	}
	if waited {
		conn.memory.receiving.leave()
	}
	if c.method.streams {
		conn.flush()
	}
	return c.failure
}
