package registrar

import (
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// onLookRequest takes one from the broker. A name server's goes there first, like any other of its requests.
func (r *registrar) onLookRequest(request proto.Message) {
	switch end, ends := request.(*messages.EndLook); {
	case r.ctx.Sender() == nil || !r.isOwn(r.ctx.Sender()):
		r.passToBroker(request)
	case ends:
		r.endLook(end.Look)
	default:
		r.ctx.Respond(r.beginLook())
	}
}

func (r *registrar) beginLook() proto.Message {
	if !r.view.WritesFormat2() { // live settings would hold on this member only
		return messages.Errorf(messages.Error_UNAVAILABLE, "some of its replicas may be of release 1")
	}
	return &messages.Look{Id: r.ctx.Rand().Uint64() | 1, StoredMessages: r.storedWhileDraining()}
}

// endLook tells every name server, and has the current request answered once they know.
func (r *registrar) endLook(look *messages.Look) {
	r.look = look
	for _, s := range r.servers {
		r.registerNow(s)
	}
	r.waiting = append(r.waiting, r.ctx.Sender())
}

// storedWhileDraining counts the messages that have entered a draining broker's queues, and the
// sends, which may have left one waiting outside them. It is 0 for a broker that is in service.
func (r *registrar) storedWhileDraining() int64 {
	if !r.view.Settings().Draining {
		return 0
	}
	return r.view.Meters.Queued.Load() + int64(r.view.Meters.SendTime.Read().Count)
}

// forgottenElsewhere lists the broker names that the other name servers have just been told to
// forget. Name servers do not know each other, so this is how the rest of them hear of it.
func (r *registrar) forgottenElsewhere(to *server) map[string]int64 {
	forgotten := map[string]int64{}
	for _, s := range r.servers {
		if s != to {
			maps.Copy(forgotten, s.answer.GetForgotten())
		}
	}
	return forgotten
}
