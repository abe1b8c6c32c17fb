// Package broker is the top of a broker's actor tree, and the router in front of it.
package broker

import (
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/persist"
	"github.com/troupemq/troupe/actors/internal/queue"
	"github.com/troupemq/troupe/actors/internal/registrar"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

const (
	// patience bounds a wait for another actor of this broker, which may be waiting for the disk.
	patience   = time.Minute
	retryPause = 500 * time.Millisecond
)

// Config is what a broker's actors start with.
type Config struct {
	View *view.View
	Log  *slog.Logger
	Team *persist.Team
	// First is the result of opening the store.
	First       *messages.Recovered
	NameServers []*actor.PID
	// Properties lists the settings as key=value lines.
	Properties func() string
}

// New returns the broker actor's Props, and the router to register beside it.
func New(system *actor.ActorSystem, config Config) (*actor.Props, actor.Process) {
	kept := &kept{
		Config:  config,
		router:  &router{system: system, view: config.View, broker: config.Team.Broker, writer: config.Team.Writer},
		queues:  queue.NewShared(config.View, config.Log),
		unsaved: map[string]*messages.Group{},
	}
	return kit.Props(config.Log, func() kit.Actor { return &broker{kept: kept, owed: map[*actor.PID]struct{}{}} }, kit.Parent, kit.TopLevel), kept.router
}

// kept is the part of the broker actor that outlives a restart.
type kept struct {
	Config
	router    *router
	queues    *queue.Shared
	registrar *actor.PID
	// starter waits for the broker to be in the routes, which needs the store recovered.
	starter   *actor.PID
	recovered bool

	topicsVersion, groupsVersion *messages.DataVersion
	groups                       int
	// unsaved has the groups that clients have named and the log does not have yet.
	unsaved map[string]*messages.Group
}

// broker owns the catalog: it shows the log's topics and groups in the view, keeps
// an actor for each queue and group, and takes the requests that change or list
// them, and heartbeats. A restart leaves its children and the view as they are.
type broker struct {
	*kept
	ctx    *kit.Context
	saving bool
	// owed has the askers whose answers wait for other actors.
	owed map[*actor.PID]struct{}
}

func (b *broker) Receive(ctx *kit.Context) {
	b.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		b.start()
	case *messages.Recovered:
		b.reconcile(msg)
		ctx.Respond(&messages.Done{})
		b.recovered = true
		b.finishStart()
	case *messages.CatalogChanged:
		for _, change := range msg.Changes {
			b.apply(change)
		}
		ctx.Respond(&messages.Done{})
	case *messages.AwaitRoutes:
		b.starter = ctx.Sender()
		b.finishStart()
	case *messages.Unregister:
		ctx.Forward(b.registrar)
	case *messages.Drain:
		b.drain(b.answerLater())
	case *actor.Restarting, *actor.Stopping:
		for asker := range b.owed {
			ctx.Answer(asker, messages.Errorf(messages.Error_UNCERTAIN, "the broker was interrupted, and the request may or may not have taken effect"))
		}
	case *actor.Terminated, *actor.DeadLetterResponse:
	case proto.Message:
		b.serve(msg)
	}
}

func (b *broker) serve(request proto.Message) {
	switch msg := request.(type) {
	case *messages.Heartbeat:
		b.heartbeat(msg)
	case *messages.Goodbye:
		b.goodbye(msg)
	case *messages.PutTopic:
		b.changeTopic(msg.Topic.GetName(), msg)
	case *messages.DeleteTopic:
		b.changeTopic(msg.Name, msg)
	case *messages.GetTopics:
		b.ctx.Respond(b.listTopics(msg))
	case *messages.ListTopicNames:
		b.ctx.Respond(b.listTopicNames(msg))
	case *messages.GetGroups:
		b.ctx.Respond(b.listGroups(msg))
	case *messages.GetSettings:
		b.ctx.Respond(&messages.Settings{Properties: b.Properties(), Version: b.topicsVersion})
	case *messages.CheckSubscription:
		if bad := view.Compile(msg.Subscription).Bad; bad != nil {
			b.ctx.Respond(bad)
		} else {
			b.ctx.Respond(&messages.Done{})
		}
	case groupRequest: // for a group that the router did not find
		if _, refusal := b.admit(msg.GetGroup()); refusal != nil {
			b.ctx.Respond(refusal)
		} else {
			b.router.dispatch(request, b.ctx.Sender())
		}
	}
}

// answerLater returns a function that answers the request in hand. If this instance
// ends first, the answer is UNCERTAIN.
func (b *broker) answerLater() func(proto.Message) {
	var asker *actor.PID
	if sender := b.ctx.Sender(); sender != nil { // a copy, since a sender may use one PID for several requests
		asker = &actor.PID{Address: sender.Address, Id: sender.Id, RequestId: sender.RequestId}
	}
	b.owed[asker] = struct{}{}
	return func(answer proto.Message) {
		delete(b.owed, asker)
		b.ctx.Answer(asker, answer)
	}
}

func (b *broker) spawn(props *actor.Props, name string) *actor.PID {
	pid, err := b.ctx.SpawnNamed(props, name)
	if err != nil {
		b.ctx.Fail(err)
	}
	return pid
}

func (b *broker) start() {
	if b.registrar == nil {
		b.registrar = b.spawn(registrar.Props(b.View, b.Log, b.NameServers), "registrar")
		b.spawn(b.Team.Props(b.First), persist.Name)
		b.First = nil
	}
	b.saveGroups()
	b.finishStart()
}

func (b *broker) finishStart() {
	if b.starter != nil && b.recovered {
		b.createSystemTopics(func(answer proto.Message) {
			b.ctx.Answer(b.starter, answer)
			b.starter = nil
		})
	}
}

// createSystemTopics makes the system topics follow the settings, and waits for their routes.
func (b *broker) createSystemTopics(then func(proto.Message)) {
	settings := b.View.Settings.Load()
	kit.Gather(func(expect func() func(proto.Message)) {
		for _, topic := range settings.SystemTopics() {
			b.ctx.Ask(b.Team.Writer, &messages.PutTopic{Topic: topic}, patience, expect())
		}
		if !settings.AutoCreateTopics {
			b.ctx.Ask(b.Team.Writer, &messages.DeleteTopic{Name: messages.TemplateTopic}, patience, expect())
		}
	}, func(outcome proto.Message) {
		if kit.Refusal(outcome) != nil { // a read-only broker still serves what it has
			b.ctx.After(retryPause, func() { b.createSystemTopics(func(proto.Message) {}) })
		}
		b.awaitRoutes(then)
	})
}

// awaitRoutes succeeds even if no name server answers: they learn the topics when they return.
func (b *broker) awaitRoutes(then func(proto.Message)) {
	b.ctx.Ask(b.registrar, &messages.AwaitRoutes{}, time.Second, func(proto.Message) { then(&messages.Done{}) })
}

// drain puts the groups and their offsets in the log, and then syncs and checkpoints it.
func (b *broker) drain(then func(proto.Message)) {
	kit.Gather(func(expect func() func(proto.Message)) {
		b.ctx.Ask(b.Team.Writer, b.unsavedGroups(), patience, expect())
		for _, group := range b.View.Groups.All() {
			b.ctx.Ask(group.PID, &messages.Drain{}, patience, expect())
		}
	}, func(outcome proto.Message) {
		if kit.Refusal(outcome) != nil {
			then(outcome)
			return
		}
		b.ctx.Ask(b.Team.Reput, &messages.TakeCheckpoint{}, 0, then)
	})
}
