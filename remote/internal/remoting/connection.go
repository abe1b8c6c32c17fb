package remoting

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/internal/wire"
)

const (
	// restartGrace is how long requests in flight still have after a restart, which
	// may have dropped the answer to any one of them.
	restartGrace = time.Second
	// A connection is closed after maxRestarts with less than calmPeriod from one to the next.
	maxRestarts = 5
	calmPeriod  = 5 * time.Second
)

// wakeUp tells a connection to look at its chunks, credits and deadlines. It
// carries nothing, so losing one to a restart loses nothing.
type wakeUp struct{}

// connection is the actor of one socket, and its PID is the client's session.
// It takes wakeUp, the answers to its requests, and pushes from the broker.
// The same value serves every instance, so a restart keeps the socket and
// the requests in flight, and costs only the frame that was being handled. If it keeps
// failing, the fault may be in that state, so it closes the socket and the client reconnects.
type connection struct {
	*Gateway
	socket  net.Conn
	peer    netip.AddrPort
	reader  reader
	outbox  outbox
	pid     atomic.Pointer[actor.PID]
	stopped chan struct{}
	// forwarder is nil on a name server.
	forwarder edge.Forwarder
	// finished is set once all is answered and the actor only has to stop.
	finished atomic.Bool

	// The rest belongs to the actor.
	ctx actor.Context
	now time.Time

	chunk      chunk
	unread     []byte // the frames left in chunk
	request    translate.Request
	parsed     bool // request is parsed and waits its turn
	inputEnded bool
	peerLeft   bool
	// handling is the frame that a panic now would leave unanswered.
	handling *translate.Origin
	// decodingBytes have been taken from the budget to decode that frame.
	decodingBytes int64

	calls  edge.Calls[*call]
	pushes edge.Calls[pendingPush]

	credit        *edge.Credit
	sends         *translate.Sends // being gathered
	refusingSends bool

	signing signing
	// heartbeatCaller is who sent the last heartbeat, and so gets the pushes. It is nil with access control off.
	heartbeatCaller *access.Caller
	arrival         arrival
	// clientID is that of the last heartbeat.
	clientID string

	starts    int // since the last calm
	startedAt time.Time

	timer    *time.Timer
	timerDue time.Time
}

func newConnection(g *Gateway, socket net.Conn) *connection {
	c := &connection{Gateway: g, socket: socket, stopped: make(chan struct{})}
	if addr, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		c.peer = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), addr.AddrPort().Port())
	}
	c.request.Peer, c.request.Reserve = c.peer, c.reserveDecoding
	if g.OpenForwarder != nil {
		c.forwarder = g.OpenForwarder(c.peer)
	}
	if g.Guard != nil {
		c.signing.session = g.Guard.NewSession(c.peer.Addr())
		c.signing.Caller = c.signing.session.Anonymous()
	}
	c.reader = reader{socket: socket, idle: g.Limits.Idle, roomWait: g.Limits.RoomWait, chunks: make(chan chunk, 1), wake: c.wake, stopped: c.stopped,
		memory: g.Budget.Arriving, stall: edge.NewStallWatch(c.evict, g.Budget.Arriving)}
	c.reader.running, c.reader.cancel = context.WithCancel(context.Background())
	// A peer that does not read is not read either, so it may keep frames from being handled too.
	c.outbox = outbox{socket: socket, idle: g.Limits.Idle, wake: c.wake, stall: edge.NewStallWatch(c.evict, g.Budget.Replies, g.Budget.Arriving)}
	c.outbox.backlog = edge.Backlog{Limits: g.Limits.BacklogLimits, Memory: g.Budget.Replies}
	c.credit = g.credits.Open(c.wake)
	return c
}

// evict closes the socket of a peer that has stalled. Any goroutine may call it.
func (c *connection) evict(reason error) {
	if err := c.socket.Close(); err == nil {
		c.logClosing(reason)
	}
}

// wake may be called from any goroutine.
func (c *connection) wake() {
	if !c.finished.Load() {
		c.System.Root.Send(c.pid.Load(), wakeUp{})
	}
}

func (c *connection) Receive(ctx actor.Context) {
	if c.finished.Load() {
		if _, ok := ctx.Message().(*actor.Stopped); ok {
			close(c.stopped)
		} else if ctx.Sender().GetId() != ctx.Self().Id {
			c.answer(ctx.Sender(), c.offline())
		}
		messages.LeaseOf(ctx.Message()).Release()
		return
	}
	c.ctx, c.now = ctx, time.Now()
	switch msg := ctx.Message().(type) {
	case wakeUp:
	case *actor.Started:
		if c.keepsFailing() {
			c.abandon()
			return
		}
		c.resume()
	case *actor.Restarting, *actor.Stopping:
		return
	case *actor.Stopped:
		defer close(c.stopped)
		c.finish()
		return
	case proto.Message:
		if sender := ctx.Sender(); sender != nil && sender.RequestId != 0 && sender.Id == ctx.Self().Id {
			c.complete(sender.RequestId, msg)
		} else {
			c.onPush(msg, sender)
		}
	}
	c.expireCalls()
	c.handleFrames()
	c.hastenReads()
	c.expirePushes()
	if c.inputEnded && c.calls.Count(edge.Plain)+c.calls.Count(edge.Send) == 0 {
		c.finish()
		ctx.Stop(ctx.Self())
		return
	}
	c.outbox.flush()
	c.setTimer()
}

// keepsFailing counts a start, and reports whether it ends a run of restarts.
func (c *connection) keepsFailing() bool {
	if c.now.Sub(c.startedAt) > calmPeriod {
		c.starts = 0
	}
	c.starts++
	c.startedAt = c.now
	return c.starts > maxRestarts
}

// abandon ends the connection without replying to its calls, which may be what it fails on.
func (c *connection) abandon() {
	c.logClosing(errors.New("it keeps failing"))
	c.socket.Close()
	c.ctx.Stop(c.ctx.Self())
	c.releaseAll()
}

// resume picks up after a panic. On the first start it finds nothing to do.
func (c *connection) resume() {
	if from := c.handling; from != nil {
		c.handling = nil
		c.refuse(*from, messages.Errorf(messages.Error_UNCERTAIN, "the connection failed while it handled this request"))
	}
	c.endDecoding()
	c.calls.Hasten(c.now.Add(restartGrace))
	c.timerDue = time.Time{}
}

// handleFrames hands on the frames that have arrived, as far as the limits allow.
func (c *connection) handleFrames() {
	for c.hasRoom() && c.nextFrame() {
		if c.chunk.cutShort {
			c.refuseCutFrame()
			continue
		}
		if !c.authenticate() {
			break
		}
		if waits := c.handleFrame(); waits {
			break
		}
	}
	c.dispatchSends()
}

// handleFrame hands on or refuses the current frame, unless that is a send that must wait for credit.
func (c *connection) handleFrame() (waits bool) {
	r := &c.request
	row, isReply := c.Codes[r.Code], r.Flag&wire.FlagReply != 0
	refusal := c.signing.Refusal
	if refusal == nil && row.ReadSend != nil && !isReply {
		waits, refusal = c.admitSend()
	}
	if waits {
		return true
	}
	c.parsed, c.signing.checked, c.handling = false, false, &r.Origin
	switch {
	case isReply:
		c.onReply()
	case refusal != nil:
		c.refuse(r.Origin, refusal)
	case row.ReadSend != nil:
		c.gatherSend(row)
	default:
		c.dispatchSends()
		if refusal := c.dispatch(row); refusal != nil {
			c.noteRefusal(r.Origin, nil, refusal)
			c.refuse(r.Origin, refusal)
		}
	}
	c.handling = nil
	c.endDecoding()
	return false
}

// hasRoom reports whether to go on reading. Where memory is short, a peer with requests under way waits for their answers.
func (c *connection) hasRoom() bool {
	if c.outbox.backlog.Paused() || c.calls.Full(edge.Plain, c.Limits.Requests, c.Limits.RequestBytes) {
		return false
	}
	return c.calls.Count(edge.Plain) == 0 || c.Budget.Work.HasSpareRoom()
}

// nextFrame reports whether c.request holds a frame to handle.
func (c *connection) nextFrame() bool {
	if c.parsed || c.inputEnded {
		return c.parsed
	}
	if len(c.unread) == 0 && !c.nextChunk() {
		return false
	}
	// Should parsing panic, the input ends here rather than skip or repeat a frame.
	c.inputEnded = true
	rest, err := c.request.Read(c.unread)
	if err != nil {
		c.logClosing(err)
		return false
	}
	c.unread, c.parsed, c.inputEnded = rest, true, false
	return true
}

func (c *connection) nextChunk() bool {
	if c.chunk.Bytes != nil {
		c.dispatchSends()
		c.request.Forget()
		c.reader.release(&c.chunk.Buffer)
		c.unread = nil
	}
	select {
	case next, open := <-c.reader.chunks:
		c.chunk, c.unread, c.inputEnded = next, next.Bytes, !open
		return open
	default:
		return false
	}
}

// setTimer keeps the one timer set for the next thing that is due, if any.
func (c *connection) setTimer() {
	due := edge.Earliest(c.calls.Due(), c.pushes.Due())
	if end := c.credit.WaitEnds(); c.parsed && end.After(c.now) {
		due = edge.Earliest(due, end)
	}
	if c.signing.due.After(c.now) {
		due = edge.Earliest(due, c.signing.due)
	}
	switch {
	case due.Equal(c.timerDue):
	case due.IsZero():
		c.timer.Stop()
	case c.timer == nil:
		c.timer = time.AfterFunc(due.Sub(c.now), c.wake)
	default:
		c.timer.Reset(due.Sub(c.now))
	}
	c.timerDue = due
}

// finish answers whatever is left, which in an orderly end is only held pulls.
func (c *connection) finish() {
	c.reader.stop()
	c.closeForwarder()
	for _, id := range c.calls.IDs(edge.HeldPull) {
		c.complete(id, messages.Errorf(messages.Error_UNAVAILABLE, "the connection is closing"))
	}
	for _, id := range c.calls.IDs() {
		c.complete(id, messages.Errorf(messages.Error_UNCERTAIN, "the connection is closing"))
	}
	c.releaseAll()
}

// releaseAll returns what the connection has of the server's, and leaves the actor nothing to do but stop.
func (c *connection) releaseAll() {
	c.finished.Store(true)
	c.closeForwarder()
	c.credit.Close()
	c.endDecoding()
	c.dropCalls()
	c.outbox.flush()
	if c.timer != nil {
		c.timer.Stop()
	}
	c.inputEnded = true
	c.expirePushes()
}

func (c *connection) closeForwarder() {
	if c.forwarder != nil {
		c.forwarder.Close()
	}
}

func (c *connection) logClosing(reason error) {
	c.Log.Warn("closing a connection", "peer", c.peer, "reason", reason)
}
