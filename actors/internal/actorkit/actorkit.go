// Package actorkit is what every Troupe actor is built with: one supervisor strategy,
// and a context whose requests, timers and background work end with the instance
// that started them. All scheduling, time and chance come from the system's runtime.
//
//	system := actorkit.NewSystem(runtime.Real())
//	pid := system.Root.Spawn(actorkit.Props(log, func() actorkit.Actor { return new(counter) }))
package actorkit

import (
	"log/slog"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// Actor is one instance of an actor. A restart makes another. It gets
// *actor.Started first, and *actor.Restarting or *actor.Stopping last.
//
// A request on which an instance panics is answered UNCERTAIN. A notice, which is a
// protobuf message without a sender, has nobody to tell and send it again. So the
// next instance gets it once more, ahead of the mailbox, and it must bear repeating.
type Actor interface {
	Receive(*Context)
}

// Option changes how an actor runs.
type Option uint8

const (
	// Pinned keeps a goroutine for the actor, which makes waking it cheaper.
	Pinned Option = 1 << iota
	// Pooled shares goroutines among actors that are woken by the hundred, each for little work.
	Pooled
	// Parent keeps the actor's children running through its own restart.
	Parent
	// TopLevel supervises an actor that has no parent.
	TopLevel
	// plain passes answers to Receive like any other message.
	plain
)

// Props describe one actor, and are spawned once, in a system from NewSystem.
func Props(log *slog.Logger, produce func() Actor, options ...Option) *actor.Props {
	s := &shell{produce: produce}
	s.ctx.log = log
	for _, option := range options {
		s.options |= option
	}
	s.stats.mailbox = newMailbox()
	settings := []actor.PropsOption{
		actor.WithSupervisor(strategy{}),
		actor.WithMailbox(func() actor.Mailbox { return s.stats.mailbox }),
		actor.WithOnInit(s.bind),
	}
	if s.options&TopLevel != 0 {
		settings = append(settings, actor.WithGuardian(strategy{}))
	}
	return actor.PropsFromProducer(func() actor.Actor { return s }, settings...)
}

// Supervised gives an ordinary top-level actor the same supervision. Since its
// questions may outlast a restart, an answer is given once more too, like a notice.
func Supervised(log *slog.Logger, produce actor.Producer) *actor.Props {
	return Props(log, func() Actor { return plainActor{produce()} }, TopLevel, plain)
}

type plainActor struct{ actor.Actor }

func (p plainActor) Receive(ctx *Context) { p.Actor.Receive(ctx.Context) }

// mailbox runs on the runtime's dispatcher, which the Props cannot know. It also makes a sender
// wait the moment until a spawn is complete: protoactor lists a process before its mailbox
// can run, and our actors know each other's PIDs in advance.
type mailbox struct {
	actor.Mailbox
	dispatcher actor.Dispatcher
	spawning   sync.WaitGroup
}

func newMailbox() *mailbox {
	m := &mailbox{Mailbox: actor.Unbounded()()}
	m.spawning.Add(1)
	return m
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.Mailbox.RegisterHandlers(invoker, m.dispatcher)
}

func (m *mailbox) Start() {
	m.Mailbox.Start()
	m.spawning.Done()
}

func (m *mailbox) PostUserMessage(message any) {
	m.spawning.Wait()
	m.Mailbox.PostUserMessage(message)
}
