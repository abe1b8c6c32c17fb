// Package clusteradmin answers what an operator asks of a whole cluster: the requests in
// clusteradmin.proto and drain.proto. It runs beside a name registry, and asks each broker over the
// link that the broker has opened to that, or else at the address that it gives to clients.
//
// Each request runs in a child actor, a job. To add one, write a method of job and list it in job.serve.
package clusteradmin

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/messages/local"
)

// Name is the actor's name in the tree.
const Name = "clusteradmin"

const (
	maxJobs    = 32
	jobTimeout = time.Minute

	samplePause = 10 * time.Second
	historyTime = time.Hour
	// In a large cluster, sampling takes no more than one part in this many of the time.
	sampleShare = 50
)

// Config is what the cluster admin starts with.
type Config struct {
	Registry *actor.PID
	// Dial addresses the broker that has an address in the routes.
	Dial func(address string) *actor.PID
	// ProvedNode: the name server has access control, and proves to brokers that it is a node.
	// Without that it must not use a guarded broker's link, or it would lend a node's rights to anybody.
	ProvedNode bool
	// Budget is the node's. If it is nil, memory is plenty.
	Budget *budget.Budget
	// Incidents are the node's. It is nil if the node has a broker, which reports them.
	Incidents *incident.Log
	Log       *slog.Logger
}

// Props describe the cluster admin.
func Props(config Config) *actor.Props {
	config.Budget = cmp.Or(config.Budget, budget.New(0))
	kept := &kept{Config: config}
	return actorkit.Props(config.Log, func() actorkit.Actor { return &admin{kept: kept, lines: map[actorkit.Session]*actor.PID{}} }, actorkit.TopLevel)
}

// kept is the part of the cluster admin that outlives a restart.
type kept struct {
	Config
	history []*messages.Overview_Sample
}

// admin owns the history that the console's charts show, and a line to each broker that takes requests over its link.
// It takes the requests in clusteradmin.proto, and starts a job for each. A restart ends the
// jobs and answers their requests UNCERTAIN. It keeps what it owns, unless it keeps failing.
type admin struct {
	*kept
	ctx     *actorkit.Context
	pending actorkit.PendingReplies
	jobs    int
	lines   map[actorkit.Session]*actor.PID
	// spreadAmong describes the masters that have all the topics which awaited them. It is empty if that is to be checked.
	spreadAmong string
	// sampleCost is how long the last complete sample took.
	sampleCost time.Duration
}

func (a *admin) Receive(ctx *actorkit.Context) {
	a.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.KeepsFailing() {
			a.history = nil
		}
		ctx.After(samplePause, a.sample)
		a.spreadLater()
	case *actor.Restarting, *actor.Stopping:
		a.pending.Abandon(ctx)
	case *actor.DeadLetterResponse, *actor.Terminated:
	case *messages.ForgetBroker:
		ctx.Forward(a.Registry)
	case *messages.SaveTopic:
		a.saveTopic(msg)
	case proto.Message:
		a.startJob(msg, a.pending.Defer(ctx))
	}
}

// startJob asks the registry for the brokers, and then has a new job answer the request.
func (a *admin) startJob(request proto.Message, then func(proto.Message)) {
	if a.jobs >= maxJobs {
		then(messages.Errorf(messages.Error_UNAVAILABLE, "the name server is answering %d requests of operators, which is the limit", maxJobs))
		return
	}
	a.jobs++
	began := a.ctx.Now()
	a.ctx.Ask(a.Registry, &local.GetRoster{}, jobTimeout, func(answer proto.Message) {
		listed, refusal := actorkit.As[*local.Roster](answer)
		if refusal != nil {
			a.jobs--
			then(refusal)
			return
		}
		j := &job{roster: a.roster(listed), registry: a.Registry, ownIncidents: a.Incidents, deadline: began.Add(jobTimeout), history: slices.Clip(a.history),
			memory: memory{budget: a.Budget, kept: a.Budget.Replies.NewAccount()}, refusals: map[string]string{}, unreachable: map[string]bool{}}
		child := a.ctx.SpawnPrefix(actorkit.Props(a.Log, func() actorkit.Actor { return j }), "job")
		a.ctx.Ask(child, request, 0, func(result proto.Message) { // the job keeps to its own deadline
			a.ctx.Stop(child)
			a.jobs--
			then(result)
		})
	})
}

// sample adds the present rates and lag to the history, and schedules the next sample.
func (a *admin) sample() {
	began := a.ctx.Now()
	a.startJob(&messages.GetOverview{}, func(result proto.Message) {
		overview, ok := result.(*messages.Overview)
		if ok {
			fromMS := a.ctx.Now().Add(-historyTime).UnixMilli()
			a.history = slices.DeleteFunc(overview.History, func(sample *messages.Overview_Sample) bool { return sample.TimeMs < fromMS })
		}
		a.checkDrains(func() {
			if len(overview.GetMissing()) == 0 { // a wait for a silent broker is no work, and must not thin out the history of an outage
				a.sampleCost = a.ctx.Since(began)
			}
			a.ctx.After(min(max(samplePause, sampleShare*a.sampleCost), historyTime/12), a.sample)
		})
	})
}

// checkDrains looks at what the draining groups hold, so that this name server knows which
// are empty, whichever one the operator has asked.
func (a *admin) checkDrains(then func()) {
	a.ctx.Ask(a.Registry, &local.GetRoster{}, jobTimeout, func(answer proto.Message) {
		listed, _ := answer.(*local.Roster)
		actorkit.Gather(func(expect func() func(proto.Message)) {
			for _, group := range listed.GetGroups() {
				if first := group.Members[0].Node; first.Draining && first.Id == 0 {
					a.startJob(&messages.DrainBroker{BrokerName: group.Name, DryRun: true}, expect())
				}
			}
		}, func(proto.Message) { then() })
	})
}

// without returns a copy of items that lacks those for which drop holds.
func without[Item any](items []Item, drop func(Item) bool) []Item {
	return slices.DeleteFunc(slices.Clone(items), drop)
}
