// Package pop is consumption by the message: a consumer takes messages for an invisible time, and
// acknowledges each. There are three kinds of actor:
//
//	pops                             makes a group's dispatcher when it is first needed
//	└─ dispatcher × each group       holds the long polls, and divides each request among the queues
//	   └─ popper × each of its queues  owns the claims there, over an inflight.Table
//
// They run only where the broker leads, and keep nothing that the log does not have: a popper loads its
// state from the writer, answers once a change is in the log, and loads again whenever a save fails.
package pop

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// askTimeout bounds a wait for another actor, which may be waiting for the disk.
	askTimeout    = 30 * time.Second
	retryPause    = 500 * time.Millisecond
	sweepInterval = time.Minute
)

// shared is what a broker's pop actors have in common.
type shared struct {
	view   *view.View
	log    *slog.Logger
	writer *actor.PID
	// claims and polls count those of all groups.
	claims, polls atomic.Int64
}

func (s *shared) nowMS() int64 { return s.view.Now().UnixMilli() }

// spawn starts a child. The end of its name keeps it apart from a namesake that is still stopping.
func spawn(ctx *actorkit.Context, props *actor.Props, name string) *actor.PID {
	pid, err := ctx.SpawnNamed(props, name+ctx.ActorSystem().ProcessRegistry.NextId())
	ctx.FailOn(err)
	return pid
}

// Props describe the pops actor.
func Props(v *view.View, publisher view.PopPublisher, log *slog.Logger, writer *actor.PID) *actor.Props {
	s := &shared{view: v, log: log, writer: writer}
	return actorkit.Props(log, func() actorkit.Actor { return &pops{shared: s, publisher: publisher} }, actorkit.Parent)
}

// pops owns the dispatchers. It takes a group's first request, and ReloadPops from the broker actor.
// The view has its children, so a restart loses nothing.
type pops struct {
	*shared
	publisher view.PopPublisher
	ctx       *actorkit.Context
	// sweep ends the dispatchers of deleted groups, and wakeAgain is the next attempt of wake.
	sweep, wakeAgain *actorkit.Timer
}

func (p *pops) Receive(ctx *actorkit.Context) {
	p.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.Cause() != "" {
			p.scheduleSweep()
			p.wake()
		}
	case *local.ReloadPops:
		for _, dispatcher := range p.view.Dispatchers.Sorted() {
			ctx.Send(dispatcher, msg)
		}
		p.wake()
	case interface{ GetGroup() string }:
		ctx.Forward(p.dispatcherOf(msg.GetGroup()))
	}
}

func (p *pops) dispatcherOf(group string) *actor.PID {
	pid := p.view.Dispatchers.Get(group)
	if pid == nil {
		pid = spawn(p.ctx, dispatcherProps(p.shared, group), "dispatcher/"+group)
		p.publisher.Put(group, pid)
		p.scheduleSweep()
	}
	return pid
}

// wake gives an actor to each queue that has been popped from, so that dead letters move with nobody polling.
func (p *pops) wake() {
	p.wakeAgain.Stop()
	if !p.view.Leadership().Leader {
		return
	}
	p.ctx.Ask(p.writer, &local.ListPops{}, askTimeout, func(answer proto.Message) {
		list, refusal := actorkit.As[*local.PopList](answer)
		if refusal != nil && !p.wakeAgain.Pending() {
			p.wakeAgain = p.ctx.After(retryPause, p.wake)
		}
		for _, group := range list.GetGroups() {
			p.ctx.Send(p.dispatcherOf(group.Group), &local.StartPoppers{Queues: group.Offsets})
		}
	})
}

func (p *pops) scheduleSweep() {
	if p.sweep.Pending() {
		return
	}
	p.sweep = p.ctx.After(sweepInterval, func() {
		for group, dispatcher := range p.view.Dispatchers.Sorted() {
			if p.view.Group(group) == nil {
				p.publisher.Delete(group)
				p.ctx.Poison(dispatcher)
			} else {
				p.scheduleSweep()
			}
		}
	})
}
