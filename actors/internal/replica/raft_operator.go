package replica

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

const (
	// A follower waits this long for its leader's report, and this long for a change, which may take a whole hand-over.
	leaderReportTimeout = time.Second
	leaderChangeTimeout = 10 * time.Second
)

// passToLeader has a follower's leader answer an operator's request, and reports whether the message is one.
// The operator finds members by the routes, and a leader that no name server hears is not in them.
func (s *roleSession) passToLeader(msg any) bool {
	leadership := s.View.Leadership()
	if !leadership.Voting || leadership.Master == nil {
		return false
	}
	var passed *messages.ForLeader
	timeout := leaderChangeTimeout
	switch msg := msg.(type) {
	case *messages.GetReplicas:
		if !msg.OfLeader {
			return false
		}
		passed, timeout = &messages.ForLeader{Request: &messages.ForLeader_GetReplicas{GetReplicas: msg}}, leaderReportTimeout
	case *messages.AddMember:
		passed = &messages.ForLeader{Request: &messages.ForLeader_AddMember{AddMember: msg}}
	case *messages.RemoveMember:
		passed = &messages.ForLeader{Request: &messages.ForLeader_RemoveMember{RemoveMember: msg}}
	case *messages.TransferLeader:
		passed = &messages.ForLeader{Request: &messages.ForLeader_TransferLeader{TransferLeader: msg}}
	default:
		return false
	}
	answer := s.pending.Defer(s.ctx)
	s.ask(leadership.Master, passed, timeout, func(outcome proto.Message) {
		if actorkit.Refusal(outcome).GetCode() == messages.Error_NOT_SUPPORTED { // the leader is of release 1
			outcome = leadership.Refusal()
		}
		answer(outcome)
	})
	return true
}

func (m *member) onForLeader(msg *messages.ForLeader) {
	switch request := msg.Request.(type) {
	case *messages.ForLeader_GetReplicas:
		m.ctx.Respond(m.report())
	case *messages.ForLeader_AddMember:
		m.onLeaderRequest(request.AddMember)
	case *messages.ForLeader_RemoveMember:
		m.onLeaderRequest(request.RemoveMember)
	case *messages.ForLeader_TransferLeader:
		m.onLeaderRequest(request.TransferLeader)
	default:
		m.ctx.Respond(messages.Errorf(messages.Error_NOT_SUPPORTED, "the leader does not know the request that was passed to it"))
	}
}
