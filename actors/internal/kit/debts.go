package kit

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// Debts are the requests whose answers wait for other actors. The zero value has none.
type Debts struct{ askers map[*actor.PID]struct{} }

// Take returns a function that answers the request in hand.
func (d *Debts) Take(ctx *Context) func(proto.Message) {
	var asker *actor.PID
	if sender := ctx.Sender(); sender != nil { // a copy, since a sender may use one PID for several requests
		asker = &actor.PID{Address: sender.Address, Id: sender.Id, RequestId: sender.RequestId}
	}
	if d.askers == nil {
		d.askers = map[*actor.PID]struct{}{}
	}
	d.askers[asker] = struct{}{}
	return func(answer proto.Message) {
		if _, owed := d.askers[asker]; owed {
			delete(d.askers, asker)
			ctx.Answer(asker, answer)
		}
	}
}

// Abandon answers those that are still owed with UNCERTAIN. An instance calls it as it ends.
func (d *Debts) Abandon(ctx *Context) {
	for asker := range d.askers {
		ctx.Answer(asker, messages.Errorf(messages.Error_UNCERTAIN, "the broker was interrupted, and the request may or may not have taken effect"))
	}
	d.askers = nil
}
