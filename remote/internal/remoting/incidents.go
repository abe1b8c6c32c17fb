package remoting

import (
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

// noteClientID keeps the id that a heartbeat gives, by which incidents name the client.
func (c *connection) noteClientID(asked proto.Message) {
	if heartbeat, ok := asked.(*messages.Heartbeat); ok {
		c.clientID = edge.ClientID(heartbeat)
	}
}

// noteRefusal tells the doctor of a refusal that clients only log, or never hear of. asked is nil if the frame was not decoded.
func (c *connection) noteRefusal(to translate.Origin, asked proto.Message, refusal *messages.Error) {
	route, _ := asked.(*messages.GetRoute)
	switch {
	case refusal.Code == messages.Error_NO_TOPIC && route.GetTopic() == messages.TraceTopic:
		c.Incidents.Note(messages.Incident_NO_TRACE_TOPIC, incident.Client(c.clientID, c.peer.Addr()), "")
	case refusal.Code == messages.Error_NOT_SUPPORTED && !edge.MayBeUnsupported(proto.MessageName(asked)):
		c.Incidents.NoteUnsupported(incident.Client(c.clientID, c.peer.Addr()), "remoting "+strconv.Itoa(int(to.RequestCode())), refusal.Text)
	}
}
