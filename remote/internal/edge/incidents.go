package edge

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupemq/troupe/messages"
)

// maxClientIDBytes is what a connection keeps of its client's id.
const maxClientIDBytes = 255

// ClientID is the id in a heartbeat, for a connection to keep.
func ClientID(heartbeat *messages.Heartbeat) string {
	id := heartbeat.GetClient().GetId()
	return strings.Clone(id[:min(len(id), maxClientIDBytes)])
}

// MayBeUnsupported reports whether "not supported" is an ordinary answer to a type of request, and so no incident.
// Tools ask these of every broker or member, and show the answer or go on without it.
func MayBeUnsupported(request protoreflect.FullName) bool {
	for _, asked := range []proto.Message{(*messages.FindMessages)(nil), (*messages.InspectConsumer)(nil), (*messages.ConsumeDirectly)(nil), (*messages.GetMemberOffsets)(nil)} {
		if request == proto.MessageName(asked) {
			return true
		}
	}
	return false
}
