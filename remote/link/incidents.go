package link

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/edge"
)

// ReportTo has the requests that are answered "not supported" noted in a node's log. Call it before ServeConn.
func (s *Server) ReportTo(incidents *incident.Log) { s.incidents = incidents }

// noteClientID keeps the id that a heartbeat gives, by which incidents name the client.
func (s *stream) noteClientID(h header, request proto.Message) {
	if heartbeat, ok := request.(*messages.Heartbeat); ok && !takesRelayed(h.target) {
		s.clientID.Store(new(edge.ClientID(heartbeat)))
	}
}

// reportedAs is the name by which incidents know a request. It is empty for a
// relayed one, which the node that has the client reports.
func reportedAs(h header) string {
	if takesRelayed(h.target) {
		return ""
	}
	return h.typeName
}

// noteAnswer tells the doctor if the answer to a peer's request is "not supported".
func (s *stream) noteAnswer(request string, answer any) {
	refusal, _ := answer.(*messages.Error)
	if refusal.GetCode() != messages.Error_NOT_SUPPORTED || s.server == nil || request == "" || edge.MayBeUnsupported(protoreflect.FullName(request)) {
		return
	}
	var id string
	if known := s.clientID.Load(); known != nil {
		id = *known
	}
	s.server.incidents.NoteUnsupported(incident.Client(id, s.peerHost.Addr()), request, refusal.Text)
}
