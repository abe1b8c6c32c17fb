package clusteradmin

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/messages/local"
)

// A broker has this long for each answer.
const answerTimeout = 10 * time.Second

// job owns the work on one request, which is the only message that it takes. Its methods run as
// tasks, so they read as straight-line code and never block the actor. A restart answers UNCERTAIN.
type job struct {
	scheduler
	roster
	memory
	registry *actor.PID
	deadline time.Time
	history  []*messages.Overview_Sample
	pending  actorkit.PendingReplies
	// ownIncidents are the name server's.
	ownIncidents *incident.Log
	// refusals has one line for each broker that has refused, by name and address. unreachable has those that are asked no more.
	refusals    map[string]string
	unreachable map[string]bool
	// truncated: a look-up's answer was as large as one can be, so there may be older messages.
	truncated bool
	// timersOfRelease1 has the next timers of each such broker whose retries have been counted.
	timersOfRelease1 map[*broker]*messages.Timers
}

func (j *job) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case *actor.Restarting, *actor.Stopping:
		j.pending.Abandon(ctx)
		j.cancelTasks()
		j.release()
	case proto.Message:
		if j.ctx != nil || ctx.Sender() == nil { // it is not the request
			return
		}
		answer := j.pending.Defer(ctx)
		fail := func(err error) { answer(messages.AsError(err)) }
		j.scheduler = scheduler{ctx: ctx, onPanic: fail, live: map[*task]bool{}}
		j.startTask(func() {
			if result, err := j.serve(msg); err != nil {
				fail(err)
			} else {
				answer(result)
			}
		})
		j.runTasks()
	}
}

func (j *job) serve(request proto.Message) (proto.Message, error) {
	switch msg := request.(type) {
	case *messages.GetOverview:
		return j.overview(), nil
	case *messages.ShowActors:
		return j.actors(msg)
	case *messages.Diagnose:
		return j.diagnose(), nil
	case *messages.ListTopics:
		return j.listTopics(msg), nil
	case *messages.ShowTopic:
		return j.showTopic(msg.Name)
	case *messages.SaveTopic:
		return j.saveTopic(msg)
	case *messages.DropTopic:
		return j.dropTopic(msg.Name)
	case *local.SpreadTopics:
		return j.spreadTopics()
	case *messages.SaveGroup:
		return j.saveGroup(msg)
	case *messages.ShowGroupSettings:
		return j.showGroupSettings(msg.Name)
	case *messages.ListGroups:
		return j.listGroups(msg), nil
	case *messages.ShowGroup:
		return j.showGroup(msg.Name)
	case *messages.ResetGroup:
		return j.resetGroup(msg)
	case *messages.DropGroup:
		return j.dropGroup(msg.Name)
	case *messages.FindLetters:
		return j.unlessShort(j.findMessages(msg))
	case *messages.ShowLetter:
		return j.unlessShort(j.traceMessage(msg))
	case *messages.SendLetter:
		return j.sendMessage(msg)
	case *messages.ListDeadLetters:
		return j.unlessShort(j.listDeadLetters(msg))
	case *messages.ListRetries:
		return j.unlessShort(j.listRetries(msg))
	case *messages.Redrive:
		return j.redrive(msg)
	case *messages.ListTimers:
		return j.listTimers(msg), nil
	case *messages.RecallTimer:
		return j.recallTimer(msg)
	case *messages.MoveLeader:
		return j.moveLeader(msg)
	case *messages.ListUndecided:
		return j.listUndecided(msg), nil
	case *messages.Settle:
		return j.endTransaction(msg)
	case *messages.DrainBroker:
		return j.drain(msg)
	}
	return nil, messages.Errorf(messages.Error_NOT_SUPPORTED, "%s is not supported by the cluster admin", proto.MessageName(request))
}

// unlessShort refuses in place of an answer that lacks messages for want of memory.
func (j *job) unlessShort(result proto.Message, err error) (proto.Message, error) {
	if j.shortage != nil {
		return nil, j.shortage
	}
	return result, err
}

// ask returns a broker's answer, or its refusal. Past the job's deadline it sends nothing.
func ask[T proto.Message](j *job, b *broker, request proto.Message) (none T, _ *messages.Error) {
	asked := j.ctx.Now()
	if timeout := min(answerTimeout, j.deadline.Sub(asked)); timeout > 0 {
		answer, refusal := actorkit.As[T](j.await(b.pid, request, timeout))
		if refusal == nil || j.ctx.Since(asked) < timeout {
			return answer, refusal
		}
	}
	return none, messages.Errorf(messages.Error_UNCERTAIN, "no answer in time")
}

// read is ask for an answer that the job can do without. A broker that lacks the
// thing gives nil. One that refuses gives nil too, and is reported as missing.
func read[T proto.Message](j *job, b *broker, request proto.Message) (none T) {
	if j.unreachable[b.String()] {
		return none
	}
	answer, refusal := ask[T](j, b, request)
	j.noteRefusal(b, refusal)
	return answer
}

// readIfKnown is read for a request that a broker of release 1 does not know. Such a broker is not missing for that.
func readIfKnown[T proto.Message](j *job, b *broker, request proto.Message) (none T, release1 bool) {
	if j.unreachable[b.String()] {
		return none, false
	}
	answer, refusal := ask[T](j, b, request)
	if refusal.GetCode() == messages.Error_NOT_SUPPORTED {
		return none, true
	}
	j.noteRefusal(b, refusal)
	return answer, false
}

// readEach is read for several brokers side by side. The answers are in the brokers' order.
func readEach[T proto.Message](j *job, brokers []*broker, request proto.Message) []T {
	return each(j, brokers, func(b *broker) T { return read[T](j, b, request) })
}

// noteRefusal records a broker's first refusal. One that cannot answer is not waited for a second time.
func (j *job) noteRefusal(b *broker, refusal *messages.Error) {
	if refusal == nil {
		return
	}
	switch refusal.Code {
	case messages.Error_NO_TOPIC, messages.Error_NO_GROUP, messages.Error_NOT_FOUND:
		return
	case messages.Error_UNAVAILABLE, messages.Error_UNCERTAIN:
		j.unreachable[b.String()] = true
	default:
		if j.failed(b) {
			return
		}
	}
	j.refusals[b.String()] = fmt.Sprintf("%v: %v", b, refusal)
}

func (j *job) failed(b *broker) bool { return j.refusals[b.String()] != "" }

// missing has a line for each broker whose part an answer lacks.
func (j *job) missing() []string {
	lines := slices.Collect(maps.Values(j.refusals))
	for _, gone := range j.gone {
		lines = append(lines, fmt.Sprintf("%s: it has left the routes, and was last seen %s ago", describeGone(gone), span(gone.AgoMs)))
	}
	slices.Sort(lines)
	return lines
}

// notFound is the refusal for a thing that no broker has. It says which brokers might have had it,
// and makes no claim about the thing if none has answered.
func (j *job) notFound(code messages.Error_Code, format string, args ...any) *messages.Error {
	text := fmt.Sprintf(format, args...)
	if missing := j.missing(); len(missing) > 0 {
		if !slices.ContainsFunc(j.brokers, func(b *broker) bool { return !j.unreachable[b.String()] }) {
			return messages.Errorf(messages.Error_UNAVAILABLE, "the brokers do not answer: %s", strings.Join(missing, "; "))
		}
		return messages.Errorf(messages.Error_UNAVAILABLE, "%s, as far as the brokers answer; %s", text, strings.Join(missing, "; "))
	}
	if len(j.brokers) == 0 {
		return messages.Errorf(code, "%s: no broker is registered with this name server", text)
	}
	return messages.Errorf(code, "%s", text)
}
