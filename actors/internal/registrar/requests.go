package registrar

import (
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// A name server may be unable to dial the address that a broker gives to clients. So its cluster
// admin sends its requests to the registrar, back over the link that the broker has opened.

// Access says whether name servers may make requests that way. The zero value lets none.
type Access struct {
	// Allowed: whoever answers at a name server's address may do all that the broker's port would let it.
	Allowed bool
	// Guarded: the broker has access control.
	Guarded bool
}

// isOwn reports whether an actor is in this broker's process.
func (r *registrar) isOwn(pid *actor.PID) bool { return pid.Address == r.ctx.Self().Address }

// passToBroker passes on a name server's request, if the broker's port for clients takes such a one.
func (r *registrar) passToBroker(request proto.Message) {
	sender := r.ctx.Sender()
	switch {
	case sender == nil || r.isOwn(sender):
	case !r.access.Allowed:
		r.ctx.Respond(messages.Errorf(messages.Error_NO_PERMISSION, "this broker takes no requests over its link to a name server that it cannot verify"))
	case !slices.Contains(messages.Declaration(request).GetTargets(), messages.Request_BROKER):
		r.ctx.Respond(messages.Errorf(messages.Error_NOT_SUPPORTED, "%s is not supported by a broker", proto.MessageName(request)))
	default:
		r.ctx.Forward(r.broker)
	}
}
