package forward

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// alias is the PID by which a leader knows a client of this broker, and the actor.Process behind it.
type alias struct {
	session *session
	pid     *actor.PID
	// announcement is nil for the alias of senders that have made none, which gets no pushes.
	announcement *announcement
	// knownAt is the address of the leader that knows it, or here.
	knownAt string
}

func (s *session) newAlias(of *announcement) *alias {
	a, registry := &alias{session: s, announcement: of}, s.member.System.ProcessRegistry
	a.pid, _ = registry.Add(a, edge.RelayedPrefix+"member"+registry.NextId())
	return a
}

// aliasFor returns the alias that speaks for a sender.
func (s *session) aliasFor(sender *actor.PID) *alias {
	if announced := s.announcementOf(sender); announced != nil {
		return announced.aliasIn(s)
	}
	if s.anonymous == nil {
		s.anonymous = s.newAlias(nil)
	}
	return s.anonymous
}

// ask sends a leader a request in a client's name.
func (a *alias) ask(leader string, attemptID uint32, client edge.Client, request proto.Message) {
	if a.knownAt != leader {
		a.leave()
		a.knownAt = leader
	}
	sender := &actor.PID{Address: a.pid.Address, Id: a.pid.Id, RequestId: attemptID}
	a.session.post(a.session.member.Dial(leader), &edge.Relayed{Client: client, Request: request}, sender)
}

// leave tells the leader that knows the client, if one does, to forget it.
func (a *alias) leave() {
	if a != nil && a.knownAt != here {
		a.session.post(a.session.member.Dial(a.knownAt), &messages.ClientLeft{}, a.pid)
		a.knownAt = here
	}
}

// end is leave for good. The alias may be nil.
func (a *alias) end() {
	if a != nil {
		a.leave()
		a.session.member.System.ProcessRegistry.Remove(a.pid)
	}
}

func (s *session) endAliases() {
	s.anonymous.end()
	for _, announced := range s.announcements {
		s.releaseHeartbeatAnswer(announced)
		announced.alias.end()
	}
	clear(s.announcements)
}

// SendUserMessage takes a leader's answers, and hands its pushes to the client.
func (a *alias) SendUserMessage(to *actor.PID, envelope any) {
	_, content, sender := actor.UnwrapEnvelope(envelope)
	message, ok := content.(proto.Message)
	if !ok {
		return
	}
	s := a.session
	s.mu.Lock()
	defer s.deliverAndUnlock()
	if isAnswer := sender != nil && sender.Id == to.Id && sender.Address == to.Address; !isAnswer {
		if a.announcement != nil {
			s.post(a.announcement.sender, message, sender)
		}
		return
	}
	now, lead := time.Now(), s.member.Lead()
	if c := s.remote[to.RequestId]; c != nil {
		s.onRemoteAnswer(c, message, lead, now)
	} else if announced := a.announcement; announced != nil && announced.saying != 0 && announced.saying == to.RequestId {
		s.onHeartbeatAnswer(announced, message, now)
	}
	s.advance(lead, now)
}

// SendSystemMessage hears that a link has ended, and with it what the leader knew of the client.
func (a *alias) SendSystemMessage(_ *actor.PID, message any) {
	ended, ok := message.(*actor.Terminated)
	if !ok || a.announcement == nil {
		return
	}
	s := a.session
	s.mu.Lock()
	defer s.deliverAndUnlock()
	if a.knownAt != here && ended.Who.Address == s.member.Dial(a.knownAt).Address {
		a.announcement.sayAgain(time.Now())
		s.wakeAt(a.announcement.pauseEnds)
	}
}

// Stop does nothing: only its session ends an alias.
func (*alias) Stop(*actor.PID) {}
