package remoting

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// maxSlowedFrames is how many frames in a row may have to wait for their signature before
// the connection is closed. Otherwise a peer that has left could leave hours of them behind.
const maxSlowedFrames = 60

// signing is what a connection knows of who signs its frames. Each frame is signed on its own.
type signing struct {
	session *access.Session // nil with access control off, and for a node
	// The Attempt is the current frame's once checked is set, and may be acted on from due.
	// Its Caller has also sent the sends that are being gathered.
	access.Attempt
	checked bool
	due     time.Time
	slowed  int
}

// authenticate finds out who has sent the current frame, and reports whether that may be handled yet.
func (c *connection) authenticate() bool {
	s := &c.signing
	if s.session == nil || c.request.Flag&wire.FlagReply != 0 {
		return true
	}
	if !s.checked {
		c.checkSignature()
	}
	if !c.now.Before(s.due) {
		return true
	}
	if s.slowed > maxSlowedFrames || c.reader.stopping.Load() {
		c.parsed, c.inputEnded = false, true
	}
	return false
}

func (c *connection) checkSignature() {
	s := &c.signing
	attempt := access.Attempt{Caller: s.session.Anonymous()}
	if !slices.Contains(translate.OpenCodes, c.request.Code) {
		attempt = s.session.Attempt(string(c.request.Get("AccessKey")), c.request.SignedWith)
	}
	if attempt.Caller != s.Caller {
		c.dispatchSends() // a Send has one caller
	}
	s.Attempt, s.checked, s.due = attempt, true, time.Time{}
	if attempt.Wait > 0 {
		s.due = time.Now().Add(attempt.Wait)
		s.slowed++
	} else {
		s.slowed = 0
	}
}

// authorize asks access control about the message that the current frame has become.
func (c *connection) authorize(asked proto.Message) (edge.Grant, *messages.Error) {
	if c.Guard == nil {
		return edge.Grant{To: c.Target, Message: asked}, nil
	}
	grant, refusal := c.signing.Caller.Authorize(c.Target, asked)
	if _, heartbeat := asked.(*messages.Heartbeat); heartbeat && refusal == nil {
		c.heartbeatCaller = new(c.signing.Caller)
	}
	return grant, refusal
}
