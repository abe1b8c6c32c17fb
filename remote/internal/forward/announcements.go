package forward

import (
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

const (
	// announcementLife is how long a heartbeat counts. It is the lease that a broker gives for one.
	announcementLife = 2 * time.Minute
	// sayAgainPause follows a heartbeat that has not reached the leader.
	sayAgainPause = 100 * time.Millisecond
	// maxAnnouncements bounds the senders of heartbeats on one link. The leader does not hear of further ones.
	maxAnnouncements = 10_000
)

// announcement is a client's last heartbeat. This broker gets each heartbeat, and so knows the client
// should it come to lead. The leader hears of it too while the client takes this broker for the master.
type announcement struct {
	// sender gets the leader's pushes.
	sender *actor.PID
	grant  edge.Grant
	beat   *messages.Heartbeat
	ends   time.Time
	// alias is nil until a leader has been told.
	alias *alias

	// toldTo is the leader that has been sent this heartbeat, or here. saying is that attempt until it is answered.
	toldTo    string
	saying    uint32
	pauseEnds time.Time

	// asked is the call of the last heartbeat, until it is answered. delayed is this broker's
	// answer to that, which waits for the leader's, so that the client's next step finds it known.
	asked     *actor.PID
	delayed   proto.Message
	delayEnds time.Time
}

func (a *announcement) aliasIn(s *session) *alias {
	if a.alias == nil {
		a.alias = s.newAlias(a)
	}
	return a.alias
}

func (a *announcement) sayAgain(now time.Time) {
	a.toldTo, a.saying, a.pauseEnds = here, 0, now.Add(sayAgainPause)
}

// announcementOf finds that of a sender, or of the actor that has spawned it, as with the SDK's pull loops.
func (s *session) announcementOf(sender *actor.PID) *announcement {
	id := sender.Id
	for s.announcements[id] == nil {
		parent := strings.LastIndexByte(id, '/')
		if parent < 0 {
			return nil
		}
		id = id[:parent]
	}
	return s.announcements[id]
}

// noteAnnouncement takes note of a request if it is a heartbeat or a goodbye.
func (s *session) noteAnnouncement(grant edge.Grant, request proto.Message, sender *actor.PID, now time.Time) {
	switch r := request.(type) {
	case *messages.Heartbeat:
		s.noteHeartbeat(grant, r, sender, now)
	case *messages.Goodbye:
		s.noteGoodbye(grant, r, sender)
	}
}

func (s *session) noteHeartbeat(grant edge.Grant, beat *messages.Heartbeat, sender *actor.PID, now time.Time) {
	a := s.announcements[sender.Id]
	if beat.Client == nil || a == nil && len(s.announcements) >= maxAnnouncements {
		return
	}
	if a == nil {
		a = &announcement{sender: actor.NewPID(sender.Address, sender.Id)}
		s.announcements[sender.Id] = a
	}
	s.releaseHeartbeatAnswer(a)
	a.grant, a.beat, a.ends = edge.Grant{Caller: grant.Caller}, proto.CloneOf(beat), now.Add(announcementLife)
	a.toldTo, a.saying, a.asked = here, 0, sender
	if !s.member.Balanced { // the client may then have a connection of its own to the leader
		a.beat.Client.PassedOnBy = s.member.Address
	}
	s.wakeAt(a.ends)
}

// noteGoodbye takes the groups that a client leaves out of its heartbeat, and tells the leader that knows it.
func (s *session) noteGoodbye(grant edge.Grant, goodbye *messages.Goodbye, sender *actor.PID) {
	a := s.announcements[sender.Id]
	if a == nil {
		return
	}
	a.beat = proto.CloneOf(a.beat) // the outbox may still have the last one
	a.beat.ProducerGroups = slices.DeleteFunc(a.beat.ProducerGroups, func(group string) bool { return group == goodbye.ProducerGroup })
	a.beat.Consumers = slices.DeleteFunc(a.beat.Consumers, func(c *messages.Consumer) bool { return c.GetGroup() == goodbye.ConsumerGroup })
	if a.alias != nil && a.alias.knownAt != here {
		a.alias.ask(a.alias.knownAt, 0, s.clientOf(grant), proto.Clone(goodbye))
	}
}

// announce tells the leader of the heartbeats that it should know, and takes back
// those that it should not. It returns when to look again, or zero.
func (s *session) announce(lead Lead, now time.Time) (due time.Time) {
	leader := lead.Address
	if !s.meansMaster(now) {
		leader = here
	} else if leader != here && !s.member.Balanced && len(s.announcements) > 0 {
		due = s.meansMasterUntil
	}
	for _, a := range s.announcements {
		switch {
		case lead.Electing:
		case leader == here:
			a.alias.leave()
			a.toldTo, a.saying = here, 0
			s.releaseHeartbeatAnswer(a)
		case a.toldTo == leader:
		case now.Before(a.pauseEnds):
			due = edge.Earliest(due, a.pauseEnds)
		default:
			s.say(a, leader)
		}
		if a.delayed != nil && !now.Before(a.delayEnds) {
			s.releaseHeartbeatAnswer(a)
		} else if a.delayed != nil {
			due = edge.Earliest(due, a.delayEnds)
		}
	}
	return due
}

func (s *session) say(a *announcement, leader string) {
	a.toldTo, a.saying = leader, s.nextAttemptID()
	a.aliasIn(s).ask(leader, a.saying, s.clientOf(a.grant), a.beat)
	s.post(s.member.Dial(leader), &actor.Watch{Watcher: a.alias.pid}, nil)
}

func (s *session) onHeartbeatAnswer(a *announcement, answer proto.Message, now time.Time) {
	refusal, _ := answer.(*messages.Error)
	if code := refusal.GetCode(); code == messages.Error_UNAVAILABLE || code == messages.Error_UNCERTAIN {
		a.sayAgain(now)
		return
	}
	a.saying = 0
	s.releaseHeartbeatAnswer(a)
}

// isUnheard reports whether the leader is yet to confirm the heartbeat.
func (a *announcement) isUnheard(lead Lead) bool {
	return lead.Address != here && (a.toldTo != lead.Address || a.saying != 0)
}

// awaitsHeartbeat reports whether a call must wait until the leader knows its client.
func (s *session) awaitsHeartbeat(c *call, lead Lead) bool {
	a := s.announcementOf(c.sender)
	return a != nil && a.isUnheard(lead)
}

func (s *session) awaitsHeartbeatAnswer() bool {
	for _, a := range s.announcements {
		if a.asked != nil {
			return true
		}
	}
	return false
}

// delaysHeartbeatAnswer keeps an answer back if it is to a heartbeat that the leader has yet to confirm.
func (s *session) delaysHeartbeatAnswer(requestID uint32, answer proto.Message, lead Lead, now time.Time) bool {
	for _, a := range s.announcements {
		if a.asked == nil || a.asked.RequestId != requestID {
			continue
		}
		if _, done := answer.(*messages.Done); !done || !s.meansMaster(now) || !a.isUnheard(lead) {
			a.asked, a.delayed = nil, nil
			return false
		}
		a.delayed, a.delayEnds = answer, now.Add(holdTime)
		s.wakeAt(a.delayEnds)
		return true
	}
	return false
}

func (s *session) releaseHeartbeatAnswer(a *announcement) {
	if a.delayed != nil {
		s.post(a.asked, a.delayed, a.asked)
		a.asked, a.delayed = nil, nil
	}
}

// forgetSilent drops the announcements whose time is over.
func (s *session) forgetSilent(now time.Time) {
	for id, a := range s.announcements {
		if now.Before(a.ends) {
			s.wakeAt(a.ends)
			continue
		}
		a.alias.end()
		delete(s.announcements, id)
	}
}
