// Package admin is the actor that answers what tools ask of a broker.
package admin

import (
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

// maxJobs bounds the requests that are being answered.
const maxJobs = 1024

// Config is what the admin actor starts with.
type Config struct {
	View *view.View
	Log  *slog.Logger
	// Broker is the router, which takes anything that a client can ask.
	Broker *actor.PID
}

// Props describe the admin actor.
func Props(config Config) *actor.Props {
	kept := &kept{Config: config, started: config.View.Now(), census: newCensus(config.View)}
	return kit.Props(config.Log, func() kit.Actor { return &admin{kept: kept, jobs: map[*job]struct{}{}} })
}

// Takes reports whether a client's request is for this actor.
func Takes(request proto.Message) bool {
	switch request.(type) {
	case *messages.GetTraffic, *messages.GetRuntime, *messages.GetTopicState, *messages.GetReaders, *messages.GetProgress,
		*messages.CloneOffsets, *messages.InspectConsumer, *messages.GetMemberOffsets, *messages.ConsumeDirectly, *messages.GetActors, *messages.GetMeters:
		return true
	}
	return false
}

// kept is the part of the admin actor that outlives a restart.
type kept struct {
	Config
	started time.Time
	census  *census
	oldest  oldest
}

// admin owns the history of the broker's meters. It takes the requests that Takes
// names, and makes their answers from the view and from what other actors say. A
// restart keeps the history, and answers the requests under way UNCERTAIN.
type admin struct {
	*kept
	ctx  *kit.Context
	jobs map[*job]struct{}
}

func (a *admin) Receive(ctx *kit.Context) {
	a.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		a.scheduleSample()
	case *actor.Restarting, *actor.Stopping:
		for j := range a.jobs {
			j.finish(messages.Errorf(messages.Error_UNCERTAIN, "the broker was interrupted while it worked on this request"))
		}
	case proto.Message:
		switch {
		case !Takes(msg):
		case len(a.jobs) >= maxJobs:
			ctx.Respond(messages.Errorf(messages.Error_UNAVAILABLE, "%d requests of tools are under way, which is the limit", maxJobs))
		default:
			j := &job{admin: a, asker: ctx.Sender()}
			j.serve(msg)
			if !j.finished {
				a.jobs[j] = struct{}{}
			}
		}
	}
}

func (j *job) serve(request proto.Message) {
	switch msg := request.(type) {
	case *messages.GetTraffic:
		j.finish(j.traffic(msg))
	case *messages.GetActors:
		j.finish(kit.Census(j.ctx.ActorSystem()))
	case *messages.GetMeters:
		j.finish(readMeters(j.View, int(msg.MaxRows)))
	case *messages.GetRuntime:
		j.runtime()
	case *messages.GetTopicState:
		j.topicState(msg)
	case *messages.GetReaders:
		j.readers(msg)
	case *messages.GetProgress:
		j.progress(msg)
	case *messages.CloneOffsets:
		j.cloneOffsets(msg)
	case *messages.InspectConsumer:
		j.member(msg.Group, msg.ClientId, func(m *messages.GroupState_Member) { j.relay(m, msg, finishAs[*messages.ConsumerReport](j)) })
	case *messages.GetMemberOffsets:
		j.memberOffsets(msg)
	case *messages.ConsumeDirectly:
		j.consumeDirectly(msg)
	}
}

func (a *admin) scheduleSample() {
	a.ctx.After(a.census.untilSample(), func() {
		a.census.sample()
		a.scheduleSample()
	})
}
