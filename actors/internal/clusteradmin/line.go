package clusteradmin

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// maxLargeAnswers is how many answers of up to 16 MiB one broker may owe at a time. Its link sends
// renewals ahead of them, but closes if too many wait, and that would take the broker out of the routes.
const maxLargeAnswers = 3

// line carries all the jobs' requests to one broker, over the link that it has opened to the name
// server. It takes any request of a broker's. A restart answers those that it has UNCERTAIN.
type line struct {
	registrar *actor.PID

	ctx     *actorkit.Context
	pending actorkit.PendingReplies
	// large counts the requests under way whose answers may be large. waiting has those that are next.
	large   int
	waiting []waitingRequest
}

type waitingRequest struct {
	request proto.Message
	answer  func(proto.Message)
	since   time.Time
}

func (l *line) Receive(ctx *actorkit.Context) {
	l.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Restarting, *actor.Stopping:
		l.pending.Abandon(ctx)
	case *messages.Pull, *messages.GetMessage, *messages.FindMessages, *messages.SearchMessages,
		*messages.GetTopics, *messages.GetGroups, *messages.GetProgress, *messages.GetWaitingRetries:
		l.waiting = append(l.waiting, waitingRequest{msg.(proto.Message), l.pending.Defer(ctx), ctx.Now()})
		l.askWaiting()
	case proto.Message:
		if messages.Declaration(msg) != nil {
			ctx.Ask(l.registrar, msg, jobTimeout, l.pending.Defer(ctx))
		}
	}
}

// askWaiting sends the requests for which there is room. It passes over those whose jobs no longer wait.
func (l *line) askWaiting() {
	for len(l.waiting) > 0 {
		next := l.waiting[0]
		late := l.ctx.Since(next.since) >= answerTimeout
		if !late && l.large >= maxLargeAnswers {
			return
		}
		l.waiting = l.waiting[1:]
		if late {
			next.answer(messages.Errorf(messages.Error_UNAVAILABLE, "no answer in time"))
			continue
		}
		l.large++
		l.ctx.Ask(l.registrar, next.request, jobTimeout, func(answer proto.Message) {
			l.large--
			next.answer(answer)
			l.askWaiting()
		})
	}
}
