// Package broker is the top of a broker's actor tree, and the router in front of it.
package broker

import (
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/admin"
	"github.com/troupemq/troupe/actors/internal/assigner"
	"github.com/troupemq/troupe/actors/internal/lookup"
	"github.com/troupemq/troupe/actors/internal/persist"
	"github.com/troupemq/troupe/actors/internal/pop"
	"github.com/troupemq/troupe/actors/internal/producers"
	"github.com/troupemq/troupe/actors/internal/queue"
	"github.com/troupemq/troupe/actors/internal/registrar"
	"github.com/troupemq/troupe/actors/internal/retries"
	"github.com/troupemq/troupe/actors/internal/subscribers"
	"github.com/troupemq/troupe/actors/internal/transactions"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// askTimeout bounds a wait for another actor of this broker, which may be waiting for the disk.
	askTimeout = time.Minute
	retryPause = 500 * time.Millisecond
)

// Config is what a broker's actors start with.
type Config struct {
	View        *view.View
	Publisher   view.CatalogPublisher
	Log         *slog.Logger
	Persistence *persist.Persistence
	// First is the result of opening the store.
	First       *local.Recovered
	NameServers []*actor.PID
	// NameServerAccess is what they may ask over the links that the broker opens to them.
	NameServerAccess registrar.Access
	// Properties lists the settings as key=value lines.
	Properties func() string
	Settings   *Settings
	// LeadChanged gets a signal, if it has room, whenever the view may have a new Leadership.
	LeadChanged chan<- struct{}
}

// New returns the broker actor's Props, and the router to register beside it.
func New(system *actor.ActorSystem, config Config) (*actor.Props, actor.Process) {
	child := func(name string) *actor.PID { return system.NewLocalPID(config.Persistence.Broker.Id + "/" + name) }
	kept := &kept{
		Config: config,
		router: &router{system: system, view: config.View, persistence: config.Persistence,
			admin: child("admin"), assigner: child("assigner"), lookup: child("lookup"), pops: child("pops"),
			producers: child("producers"), retries: child("retries"), subscribers: child("subscribers")},
		queues:           queue.NewShared(config.View, config.Log, child("subscribers"), actorkit.RuntimeOf(system).Clock),
		unsaved:          map[string]*messages.Group{},
		heartbeatsMemory: config.View.Budget.Members.NewAccount(),
		leads:            config.View.Leadership().Leader,
	}
	return actorkit.Props(config.Log, func() actorkit.Actor { return &broker{kept: kept, retiring: map[string]*actorkit.Timer{}} }, actorkit.Parent, actorkit.TopLevel), kept.router
}

// kept is the part of the broker actor that outlives a restart.
type kept struct {
	Config
	router    *router
	queues    *queue.Shared
	registrar *actor.PID
	// startWaiter waits for the broker to be in the routes, which needs the store recovered.
	startWaiter *actor.PID
	recovered   bool
	leads       bool
	// seenTerm is the highest that the name servers know in this broker's group.
	seenTerm uint64
	// tenure is what the groups were last told. opening and logID are those of the last Recovered.
	tenure, opening, logID uint64

	topicsVersion, groupsVersion *messages.DataVersion
	groupCount                   int
	// unsaved has the groups that clients have named and the log does not have yet.
	unsaved map[string]*messages.Group
	// heartbeatsMemory counts the heartbeats that wait for other actors.
	heartbeatsMemory *budget.Account
}

// broker owns the catalog: it publishes the log's topics and groups in the view, keeps
// an actor for each queue and group, and takes the requests that change or list
// them, and heartbeats. A restart leaves its children and the view as they are.
// After a run of failures it publishes the catalog again, from the ledger.
type broker struct {
	*kept
	ctx    *actorkit.Context
	saving bool
	// routed: startWaiter waits only for an outdated master to step down.
	routed bool
	// submitting: the node's pending settings are on their way to the log. submitAgain is the next attempt.
	submitting  bool
	submitAgain *actorkit.Timer
	// retiring has a timer for each group that was deleted a short while ago.
	retiring map[string]*actorkit.Timer
	// topicSweep runs from the deletion of a topic until the groups hear of it.
	topicSweep *actorkit.Timer
	replies    actorkit.PendingReplies
}

func (b *broker) Receive(ctx *actorkit.Context) {
	b.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		b.start()
	case *local.Recovered:
		b.onRecovered(msg)
		ctx.Respond(&messages.Done{})
		b.recovered = true
		b.finishStart()
	case *local.CatalogChanged:
		b.onCatalogChanged(msg)
		ctx.Respond(&messages.Done{})
	case *local.LeadershipChanged:
		b.followLeadership()
	case *messages.MasterSeen:
		b.seenTerm = msg.Term
		ctx.Send(b.Persistence.Replica, msg)
	case *local.PruneKeyIndex:
		ctx.Send(b.router.lookup, msg)
	case *local.AwaitStart:
		b.startWaiter = ctx.Sender()
		b.finishStart()
	case *local.SetNameServers:
		ctx.Send(b.router.subscribers, msg)
		ctx.Send(b.router.assigner, msg)
		ctx.Forward(b.registrar)
	case *messages.Unregister:
		ctx.Forward(b.registrar)
	case *messages.BeginLook, *messages.EndLook: // as this actor's own, since the registrar checks what comes from elsewhere
		ctx.Ask(b.registrar, msg.(proto.Message), askTimeout, b.replies.Defer(ctx))
	case *local.Drain:
		b.drain(b.replies.Defer(ctx))
	case *actor.Restarting, *actor.Stopping:
		b.replies.Abandon(ctx)
		b.heartbeatsMemory.Set(0)
	case *actor.Terminated, *actor.DeadLetterResponse:
	case proto.Message:
		answer := b.serve(msg)
		if answer != nil {
			ctx.Respond(answer)
		}
	}
}

// serve returns the answer to a request, or nil if that comes later or from another actor.
func (b *broker) serve(request proto.Message) proto.Message {
	switch msg := request.(type) {
	case *messages.Heartbeat:
		return b.heartbeat(msg)
	case *messages.Goodbye:
		return b.goodbye(msg)
	case *messages.PutTopic:
		return b.changeTopic(msg.Topic.GetName(), msg)
	case *messages.DeleteTopic:
		return b.changeTopic(msg.Name, msg)
	case *messages.GetTopics:
		return b.listTopics(msg)
	case *messages.ListTopicNames:
		return b.listTopicNames(msg)
	case *messages.GetGroups:
		return b.withRetryPolicies(b.listGroups(msg))
	case *messages.GetSettings:
		return &messages.Settings{Properties: b.Properties(), Version: b.topicsVersion}
	case *messages.UpdateSettings:
		return b.updateSettings(msg)
	case *messages.ChangeLiveSettings:
		b.changeLiveSettings(msg, b.replies.Defer(b.ctx))
	case *messages.ListUsers, *messages.ChangeUser, *messages.ForwardUserChange, *messages.CopyUsers:
		return b.serveUsers(msg)
	case *messages.CheckSubscription:
		if bad := view.Compile(msg.Subscription).Refusal(b.View.Settings()); bad != nil {
			return bad
		}
		return &messages.Done{}
	case *messages.AdoptOffsets:
		group, refusal := b.ensureGroup(msg.Offsets.GetGroup())
		if refusal != nil {
			return refusal
		}
		b.ctx.Forward(group.PID)
	case *messages.ResetOffsets: // of a group that only other brokers have
		b.ctx.Forward(b.keeperOfOffsets(msg.Group).PID)
	case groupRequest: // for a group that the router did not find
		if _, refusal := b.ensureGroup(msg.GetGroup()); refusal != nil {
			return refusal
		}
		b.router.dispatch(request, b.ctx.Sender())
	}
	return nil
}

func (b *broker) spawn(props *actor.Props, name string) *actor.PID {
	pid, err := b.ctx.SpawnNamed(props, name)
	b.ctx.FailOn(err)
	return pid
}

// start spawns the children, unless an earlier instance has, and takes up what is unsaved.
func (b *broker) start() {
	if b.ctx.KeepsFailing() {
		b.rebuild()
	}
	if b.registrar == nil {
		b.registrar = b.spawn(registrar.Props(registrar.Config{View: b.View, Listing: b.Publisher.ForRegistrar(), Log: b.Log, NameServers: b.NameServers,
			Folder: b.Persistence.Folder, Broker: b.ctx.ActorSystem().NewLocalPID(RouterName), Access: b.NameServerAccess}), "registrar")
		b.spawn(subscribers.Props(b.View, b.Log, b.Persistence.Writer, b.NameServers), "subscribers")
		b.spawn(assigner.Props(b.View, b.Log, b.NameServers), "assigner")
		b.spawn(producers.Props(b.View, b.Log, b.Persistence.Writer), "producers")
		b.spawn(retries.Props(b.View, b.Log, b.Persistence.Writer), "retries")
		b.spawn(lookup.Props(b.View, b.Log, b.Persistence.Reput), "lookup")
		b.spawn(transactions.Props(b.View, b.Log, b.Persistence.Writer, b.router.producers), "transactions")
		b.spawn(admin.Props(b.View, b.Log, b.ctx.ActorSystem().NewLocalPID(RouterName), b.Persistence.Reput), "admin")
		b.spawn(pop.Props(b.View, b.Publisher.ForPops(), b.Log, b.Persistence.Writer), "pops")
		b.spawn(b.Persistence.Props(b.First), persist.Name)
		b.First = nil
	} else {
		b.followLeadership() // the last instance may have failed on a LeadershipChanged
	}
	b.saveGroups()
	b.submitPendingSettings()
	b.finishStart()
}

// finishStart creates the system topics and waits for the routes, once the store is recovered.
func (b *broker) finishStart() {
	if b.startWaiter != nil && b.recovered {
		b.createSystemTopics(func(proto.Message) {
			b.ctx.Ask(b.registrar, &local.AwaitRoutes{}, registrar.FullTimeout, func(proto.Message) {
				b.routed = true
				b.answerStartWaiter()
			})
		})
	}
}

// answerStartWaiter ends the start. A master whose slave was promoted must first step down.
func (b *broker) answerStartWaiter() {
	leadership := b.View.Leadership()
	outdated := leadership.Leader && !leadership.Voting && messages.LaterEpoch(b.seenTerm, leadership.Term)
	if b.routed && !outdated {
		b.ctx.Answer(b.startWaiter, &messages.Done{})
		b.startWaiter, b.routed = nil, false
	}
}

// createSystemTopics makes the system topics and the initial users follow the settings, and waits for the routes.
func (b *broker) createSystemTopics(then func(proto.Message)) {
	if !b.View.Leadership().Leader {
		b.awaitRoutes(then)
		return
	}
	settings := b.View.Settings()
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, topic := range settings.SystemTopics() {
			b.ctx.Ask(b.Persistence.Writer, &messages.PutTopic{Topic: topic}, askTimeout, expect())
		}
		if len(settings.Users.Initial) > 0 {
			b.seedUsers(expect())
		}
		if !settings.AutoCreateTopics {
			b.ctx.Ask(b.Persistence.Writer, &messages.DeleteTopic{Name: messages.TemplateTopic}, askTimeout, expect())
		}
	}, func(outcome proto.Message) {
		if actorkit.Refusal(outcome) != nil { // a read-only broker still serves what it has
			b.ctx.After(retryPause, func() { b.createSystemTopics(func(proto.Message) {}) })
		}
		b.awaitRoutes(then)
	})
}

// awaitRoutes waits until the name servers have the topics. It succeeds even if none
// answers: they learn the topics when they return.
func (b *broker) awaitRoutes(then func(proto.Message)) {
	b.ctx.Ask(b.registrar, &local.AwaitRoutes{}, time.Second, func(proto.Message) { then(&messages.Done{}) })
}

// drain puts the groups and their offsets in the log, and then syncs and checkpoints it.
// A follower's groups offer theirs to the master, which may be away.
func (b *broker) drain(then func(proto.Message)) {
	actorkit.Gather(func(expect func() func(proto.Message)) {
		if b.View.Leadership().Leader {
			b.ctx.Ask(b.Persistence.Writer, b.unsavedGroups(), askTimeout, expect())
		}
		for _, group := range b.View.Groups.Sorted() {
			b.ctx.Ask(group.PID, &local.Drain{}, askTimeout, expect())
		}
	}, func(outcome proto.Message) {
		if actorkit.Refusal(outcome) != nil && b.View.Leadership().Leader {
			then(outcome)
			return
		}
		b.ctx.Ask(b.Persistence.Reput, &local.TakeCheckpoint{}, 0, then)
	})
}

// followLeadership does what a broker could not while it took no writes.
func (b *broker) followLeadership() {
	select {
	case b.LeadChanged <- struct{}{}:
	default:
	}
	b.ctx.Send(b.registrar, &local.LeadershipChanged{})
	b.ctx.Send(b.router.subscribers, &local.LeadershipChanged{})
	b.ctx.Send(b.router.admin, &local.LeadershipChanged{})
	// The tenure is read first. If it is that of a newer opening, onRecovered sets it.
	tenure := b.View.Leadership().Tenure()
	if b.View.Opened().Number == b.opening {
		b.setTenure(tenure)
	}
	b.ctx.Send(b.router.pops, &local.ReloadPops{})
	leads := b.View.Leadership().Leader
	if leads && !b.leads {
		b.ctx.Send(b.Persistence.Timers, &local.LeadershipChanged{})
		b.saveGroups()
		b.createSystemTopics(func(proto.Message) {})
	}
	b.leads = leads
	b.submitPendingSettings()
	b.answerStartWaiter()
}
