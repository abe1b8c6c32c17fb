package group

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// An errand is given up after this many restarts, in case it is their cause.
const maxErrandRestarts = 3

// errand is a request whose answer waits for other actors. After a restart, the
// next instance takes its step again.
type errand struct {
	asker    *actor.PID
	step     func(*group, *errand)
	restarts int
}

// begin makes an errand of the request in hand.
func (g *group) begin(step func(*group, *errand)) {
	e := &errand{asker: g.ctx.Sender(), step: step}
	g.errands[e] = struct{}{}
	step(g, e)
}

func (g *group) finish(e *errand, answer proto.Message) {
	delete(g.errands, e)
	g.ctx.Answer(e.asker, answer)
}

func (g *group) resumeErrands() {
	for e := range g.errands {
		if e.restarts++; e.restarts > maxErrandRestarts {
			g.interrupt(e)
		} else {
			e.step(g, e)
		}
	}
}

func (g *group) interrupt(e *errand) {
	g.finish(e, messages.Errorf(messages.Error_UNCERTAIN, "group %s was interrupted, and the request may or may not have taken effect", g.Name))
}
