// Package admin is the actor that answers what tools ask of a broker.
package admin

import (
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// maxJobs bounds the requests that are being answered.
const maxJobs = 1024

// Props describe the admin actor. It asks the router, which takes anything that a
// client can ask, and reput, which knows what groups have popped.
func Props(v *view.View, log *slog.Logger, router, reput *actor.PID) *actor.Props {
	kept := &kept{view: v, router: router, reput: reput, started: v.Now(), sampler: newSampler(v)}
	return actorkit.Props(log, func() actorkit.Actor { return &admin{kept: kept, jobs: map[*job]bool{}} })
}

// kept is the part of the admin actor that outlives a restart.
type kept struct {
	view    *view.View
	router  *actor.PID
	reput   *actor.PID
	started time.Time
	sampler *sampler
	oldest  oldestMessage
}

// admin owns the history of the broker's meters. It takes the requests that declare
// it as their handler, and makes their answers from the view and from what other actors say. A
// restart keeps the history, and answers the requests under way UNCERTAIN. After a run of
// failures the history begins again.
type admin struct {
	*kept
	ctx  *actorkit.Context
	jobs map[*job]bool
}

func (a *admin) Receive(ctx *actorkit.Context) {
	a.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.KeepsFailing() {
			a.sampler, a.oldest = newSampler(a.view), oldestMessage{}
		}
		a.scheduleSample()
	case *actor.Restarting, *actor.Stopping:
		for j := range a.jobs {
			j.finish(messages.Errorf(messages.Error_UNCERTAIN, "the broker was interrupted while it worked on this request"))
		}
	case *local.LeadershipChanged:
		a.sampler.followRole()
	case proto.Message:
		a.sampler.followRole() // a request may overtake the notice
		switch {
		case messages.Declaration(msg).GetHandler() != messages.Request_ADMIN_ACTOR:
		case len(a.jobs) >= maxJobs:
			ctx.Respond(messages.Errorf(messages.Error_UNAVAILABLE, "%d requests of tools are under way, which is the limit", maxJobs))
		default:
			j := &job{admin: a, asker: ctx.Sender()}
			j.serve(msg)
			if !j.finished {
				a.jobs[j] = true
			}
		}
	}
}

func (j *job) serve(request proto.Message) {
	switch msg := request.(type) {
	case *messages.GetTraffic:
		j.finish(j.traffic(msg))
	case *messages.GetActors:
		j.finish(actorkit.ListActors(j.ctx.ActorSystem()))
	case *messages.GetMeters:
		j.finish(readMeters(j.view, int(msg.MaxRows)))
	case *messages.GetIncidents:
		j.finish(j.view.Incidents.Recent())
	case *messages.GetRuntime:
		j.runtime()
	case *messages.GetTopicState:
		j.topicState(msg)
	case *messages.GetReaders:
		j.readers(msg)
	case *messages.GetProgress:
		j.progress(msg)
	case *messages.GetFailures:
		j.failures(msg)
	case *messages.GetWaitingRetries:
		j.waitingRetries(msg)
	case *messages.CloneOffsets:
		j.cloneOffsets(msg)
	case *messages.InspectConsumer:
		j.member(msg.Group, msg.ClientId, func(m *messages.GroupState_Member) { answerFrom[*messages.ConsumerReport](j, m, msg) })
	case *messages.GetMemberOffsets:
		j.memberOffsets(msg)
	case *messages.ConsumeDirectly:
		j.consumeDirectly(msg)
	}
}

func (a *admin) scheduleSample() {
	a.ctx.After(time.Duration(a.sampler.next)*tickLength-a.sampler.uptime(), func() {
		a.sampler.sample()
		a.scheduleSample()
	})
}

const (
	// askTimeout bounds a wait for another actor or a client. It is less than the ten
	// seconds that a connection waits, so that the tool learns the reason.
	askTimeout = 8 * time.Second
	// window bounds the steps that one loop has under way, so that a request for many
	// queues does not crowd out the consumers' reads.
	window = 16
)

// job is one request on its way to its answer. Once it has that, its steps end.
type job struct {
	*admin
	asker    *actor.PID
	finished bool
}

func (j *job) finish(answer proto.Message) {
	if !j.finished {
		j.finished = true
		delete(j.jobs, j)
		j.ctx.Answer(j.asker, answer)
	}
}

// ask goes on with the broker's answer. An error becomes the job's answer.
func ask[T proto.Message](j *job, request proto.Message, then func(T)) {
	askActor(j, j.router, request, then)
}

// askActor is ask for a request that the router does not take.
func askActor[T proto.Message](j *job, target *actor.PID, request proto.Message, then func(T)) {
	j.ctx.Ask(target, request, askTimeout, actorkit.Expect(j.finish, func(result T) {
		if !j.finished {
			then(result)
		}
	}))
}

// each starts a step for every index below count, a window at a time, and calls then when all are
// done. A step must ask something before it calls done.
func each(count int, step func(index int, done func()), then func()) {
	if count == 0 {
		then()
		return
	}
	started, left := 0, count
	var done func()
	start := func() {
		started++
		step(started-1, done)
	}
	done = func() {
		left--
		if left == 0 {
			then()
		} else if started < count {
			start()
		}
	}
	for range min(window, count) {
		start()
	}
}
