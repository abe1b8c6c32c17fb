package forward

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// session is the edge.Forwarder of one connection.
//
// Its gateway, the link and a timer all call in. Each changes the state under the lock, and
// leaves what is to be sent in the outbox, since a delivery may call straight back.
type session struct {
	member *Member
	peer   netip.AddrPort
	// busy: it has a call, or awaits the answer to a heartbeat. While it has not, a lone broker's sends need no lock.
	busy atomic.Bool

	mu     sync.Mutex
	closed bool
	// calls are by the gateway's id, and remote has those that another broker is working on, by the attempt's.
	calls       map[uint32]*call
	remote      map[uint32]*call
	lastCall    uint64
	lastAttempt uint32
	// Sends wait apart from the rest, so that they never wait for a heartbeat.
	sends  sendLane
	others lane
	// Until meansMasterUntil, the client gets the leader's answers to its reads too.
	meansMasterUntil time.Time

	// announcements are by the id of the heartbeat's sender. anonymous speaks for all other senders.
	announcements map[string]*announcement
	anonymous     *alias

	timer    *time.Timer
	timerDue time.Time

	outbox     []delivery
	delivering bool
}

// delivery is a message that is about to be sent. The sender may be nil.
type delivery struct {
	to, sender *actor.PID
	message    any
}

func (s *session) Ask(grant edge.Grant, request proto.Message, sender *actor.PID) {
	if _, sends := request.(*messages.Send); sends && !s.busy.Load() && s.member.Lead().Alone {
		s.member.System.Root.RequestWithCustomSender(grant.To, grant.Message, sender)
		return
	}
	if granted, ok := grant.Message.(proto.Message); ok {
		request = granted // access control may have taken a part out
	}
	s.mu.Lock()
	defer s.deliverAndUnlock()
	now, lead := time.Now(), s.member.Lead()
	if s.closed || grant.Caller != nil && grant.Caller.IsNode() { // a node knows whom it means
		s.post(grant.To, grant.Message, sender)
		return
	}
	if commitsOrWrites(request) {
		s.meansMasterUntil = now.Add(masterTime)
	}
	place := placeOf(request)
	if place == messages.Request_LEADER || place == messages.Request_MEANT_BROKER && !lead.Here && s.meansMaster(now) {
		s.add(grant, request, sender, now)
	} else {
		s.noteAnnouncement(grant, request, sender, now)
		s.post(grant.To, grant.Message, sender)
	}
	s.advance(lead, now)
}

func (s *session) meansMaster(now time.Time) bool {
	return s.member.Balanced || now.Before(s.meansMasterUntil)
}

// add makes a call, which waits for its turn.
func (s *session) add(grant edge.Grant, request proto.Message, sender *actor.PID, now time.Time) {
	s.lastCall++
	c := &call{grant: grant, request: request, sender: sender, number: s.lastCall, asked: now, holdEnds: now.Add(holdTime)}
	_, c.isSend = request.(*messages.Send)
	s.calls[sender.RequestId] = c
	s.laneOf(c).add(c)
}

func (s *session) laneOf(c *call) *lane {
	if c.isSend {
		return &s.sends.lane
	}
	return &s.others
}

func (s *session) Answered(requestID uint32, answer proto.Message) (final bool) {
	if !s.busy.Load() {
		return true
	}
	s.mu.Lock()
	defer s.deliverAndUnlock()
	now, lead := time.Now(), s.member.Lead()
	c := s.calls[requestID]
	switch {
	case c == nil:
		return !s.delaysHeartbeatAnswer(requestID, answer, lead, now)
	case c.attempt == nil: // the gateway has given up
		s.laneOf(c).remove(c)
		delete(s.calls, requestID)
		final = true
	case c.attempt.to != here: // likewise, since other brokers' answers come to an alias
		c.attempt.last = true
		final = s.conclude(c, answer, lead, now)
	default:
		final = s.conclude(c, answer, lead, now)
	}
	s.advance(lead, now)
	return final
}

// onRemoteAnswer takes another broker's answer to a call.
func (s *session) onRemoteAnswer(c *call, answer proto.Message, lead Lead, now time.Time) {
	if refusal, ok := answer.(*messages.Error); ok && refusal.Text == noForwarding {
		c.holdEnds, answer = now, messages.NotLeading("the leader must be upgraded before it takes requests from others")
	}
	if final := s.conclude(c, answer, lead, now); final {
		s.post(c.sender, answer, c.sender)
	}
}

// noForwarding is the refusal of a leader of release 1.
var noForwarding = edge.NoTarget(edge.ForwardTarget).Text

// conclude ends a call's attempt. It reports whether the call is over too, or else waits again.
func (s *session) conclude(c *call, answer proto.Message, lead Lead, now time.Time) (final bool) {
	repeats := !s.closed && c.mayRepeat(answer, lead)
	if c.isSend {
		var overtaken []*call
		repeats, overtaken = s.sends.conclude(c, answer, repeats)
		for _, earlier := range overtaken {
			s.refuse(earlier, earlier.refusal)
		}
	}
	delete(s.remote, c.attempt.id)
	c.attempt = nil
	if !repeats {
		delete(s.calls, c.sender.RequestId)
		return true
	}
	c.refusal = answer.(*messages.Error)
	if edge.KindOf(c.request) == edge.HeldPull && now.Sub(c.asked) > holdTime {
		c.renewPoll(now)
	}
	s.laneOf(c).add(c)
	s.laneOf(c).pauseEnds = now.Add(repeatPause)
	return false
}

// refuse answers a call that has been taken out of its lane.
func (s *session) refuse(c *call, refusal *messages.Error) {
	delete(s.calls, c.sender.RequestId)
	s.post(c.sender, refusal, c.sender)
}

// advance does all that the state, the lead and the time allow, and sets the timer for the rest.
func (s *session) advance(lead Lead, now time.Time) {
	due := s.announce(lead, now)
	due = edge.Earliest(due, s.dispatch(&s.sends.lane, lead, now))
	due = edge.Earliest(due, s.dispatch(&s.others, lead, now))
	s.wakeAt(due)
}

// dispatch sends a lane's calls in order, until one must wait. It returns when to look again, or zero.
func (s *session) dispatch(l *lane, lead Lead, now time.Time) time.Time {
	for c := l.first(); c != nil; c = l.first() {
		nobodyLeads := lead == Lead{}
		switch {
		case nobodyLeads || !now.Before(c.holdEnds): // this broker does what it can, or says why not
			c.attempt = &attempt{to: here, last: true}
		case now.Before(l.pauseEnds):
			return l.pauseEnds
		case lead.Electing, c.isSend && !s.sends.mayGo(lead.Address), !c.isSend && s.awaitsHeartbeat(c, lead):
			return c.holdEnds
		default:
			c.attempt = &attempt{to: lead.Address}
		}
		l.remove(c)
		s.start(c)
	}
	return time.Time{}
}

// start sends a call where its attempt says.
func (s *session) start(c *call) {
	if c.isSend {
		s.sends.start(c)
	}
	if c.attempt.to == here {
		s.post(c.grant.To, c.grant.Message, c.sender)
		return
	}
	if s.remote == nil {
		s.remote = map[uint32]*call{}
	}
	c.attempt.id = s.nextAttemptID()
	s.remote[c.attempt.id] = c
	s.aliasFor(c.sender).ask(c.attempt.to, c.attempt.id, s.clientOf(c.grant), c.request)
}

func (s *session) nextAttemptID() uint32 {
	for {
		s.lastAttempt++
		if s.lastAttempt != 0 && s.remote[s.lastAttempt] == nil {
			return s.lastAttempt
		}
	}
}

// clientOf describes the caller to another broker, which judges it by its own accounts.
func (s *session) clientOf(grant edge.Grant) edge.Client {
	client := edge.Client{Address: s.peer}
	if grant.Caller != nil {
		key, proof := grant.Caller.Claim()
		client.AccessKey, client.Proof = key, string(proof)
	}
	return client
}

// wake looks at everything again, since the lead has changed or a time has come.
func (s *session) wake() {
	s.mu.Lock()
	defer s.deliverAndUnlock()
	if s.closed {
		return
	}
	now, lead := time.Now(), s.member.Lead()
	s.timerDue = time.Time{}
	s.wakeAt(s.leaveReplacedLeaders(lead, now))
	s.forgetSilent(now)
	s.advance(lead, now)
}

// leaveReplacedLeaders stops waiting for brokers that no longer lead, and may never answer.
// It returns when to look again, or zero.
func (s *session) leaveReplacedLeaders(lead Lead, now time.Time) (due time.Time) {
	for _, c := range s.remote {
		switch a := c.attempt; {
		case a.to == lead.Address:
			a.graceEnds = time.Time{}
		case a.graceEnds.IsZero():
			a.graceEnds = now.Add(handoverGrace)
			c.holdEnds = now.Add(holdTime)
			due = edge.Earliest(due, a.graceEnds)
		case now.Before(a.graceEnds):
			due = edge.Earliest(due, a.graceEnds)
		default:
			s.onRemoteAnswer(c, messages.Errorf(messages.Error_UNCERTAIN, "no answer from the member at %s, which no longer leads", a.to), lead, now)
		}
	}
	return due
}

// wakeAt has wake called at a time, if not sooner. Zero asks for nothing.
func (s *session) wakeAt(due time.Time) {
	if due.IsZero() || s.closed || !s.timerDue.IsZero() && !due.Before(s.timerDue) {
		return
	}
	s.timerDue = due
	if s.timer == nil {
		s.timer = time.AfterFunc(time.Until(due), s.wake)
	} else {
		s.timer.Reset(time.Until(due))
	}
}

func (s *session) Close() {
	s.member.forget(s)
	s.mu.Lock()
	defer s.deliverAndUnlock()
	if s.closed {
		return
	}
	s.closed = true
	if s.timer != nil {
		s.timer.Stop()
	}
	for _, c := range s.calls {
		switch {
		case c.attempt == nil:
			s.refuse(c, messages.Errorf(messages.Error_UNAVAILABLE, "the connection is closing"))
		case c.attempt.to != here:
			s.refuse(c, messages.Errorf(messages.Error_UNCERTAIN, "the connection is closing"))
		}
	}
	clear(s.calls)
	clear(s.remote)
	s.sends, s.others = sendLane{}, lane{}
	s.endAliases()
}

func (s *session) post(to *actor.PID, message any, sender *actor.PID) {
	s.outbox = append(s.outbox, delivery{to, sender, message})
}

// deliverAndUnlock empties the outbox. One caller at a time does that, so the order holds.
func (s *session) deliverAndUnlock() {
	defer s.mu.Unlock()
	s.busy.Store(len(s.calls) > 0 || s.awaitsHeartbeatAnswer())
	if s.delivering {
		return
	}
	s.delivering = true
	defer func() { s.delivering, s.outbox = false, s.outbox[:0] }()
	for next := 0; next < len(s.outbox); next++ {
		d := s.outbox[next]
		s.outbox[next] = delivery{}
		s.deliverUnlocked(d)
	}
}

func (s *session) deliverUnlocked(d delivery) {
	s.mu.Unlock()
	defer s.mu.Lock()
	system := s.member.System
	if _, watches := d.message.(*actor.Watch); !watches {
		system.Root.Send(d.to, &actor.MessageEnvelope{Message: d.message, Sender: d.sender})
	} else if process, found := system.ProcessRegistry.Get(d.to); found {
		process.SendSystemMessage(d.to, d.message)
	}
}
