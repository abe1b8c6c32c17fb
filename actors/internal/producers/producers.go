// Package producers is the actor that knows which clients produce.
package producers

import (
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

const (
	lease      = 2 * time.Minute
	leaseSweep = 10 * time.Second
)

func Props(v *view.View, log *slog.Logger, writer *actor.PID) *actor.Props {
	directory := newDirectory(v.Budget.Members)
	return actorkit.Props(log, func() actorkit.Actor {
		return &producers{view: v, writer: writer, directory: directory, replies: map[*reply]bool{}}
	})
}

// producers owns the directory of the sessions that have announced producer groups. It
// takes SendReply and GetProducers, and without answering them CheckTransaction, NoteProducer
// and ForgetProducer. A restart keeps the directory, and answers the replies under way
// UNCERTAIN. After a run of failures it empties the directory, which heartbeats fill again.
type producers struct {
	view      *view.View
	writer    *actor.PID
	directory *directory

	ctx        *actorkit.Context
	sweep      *actorkit.Timer
	replies    map[*reply]bool
	replyBytes int
	// warned keeps a full directory to one line in the log for each sweep.
	warned bool
}

func (p *producers) Receive(ctx *actorkit.Context) {
	p.ctx = ctx
	session := actorkit.SessionOf(ctx.Sender())
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.KeepsFailing() {
			p.directory.memory.Set(0)
			*p.directory = *newDirectory(p.view.Budget.Members)
		}
		p.scheduleSweep()
	case *local.NoteProducer:
		p.change(session, func() { p.announce(session, msg.Heartbeat) })
	case *local.ForgetProducer:
		p.change(session, func() { p.directory.leave(session, msg.Group) })
	case *actor.Terminated:
		p.directory.drop(actorkit.SessionOf(msg.Who))
	case *messages.CheckTransaction:
		p.check(msg)
	case *messages.SendReply:
		p.sendReply(msg)
	case *messages.GetProducers:
		ctx.Respond(p.directory.list(msg.Group))
	case *actor.Restarting, *actor.Stopping:
		for r := range p.replies {
			p.finish(r, messages.Errorf(messages.Error_UNCERTAIN, "the broker was interrupted, and the reply may or may not have been delivered"))
		}
		for _, producer := range p.directory.sessions {
			producer.pushes, producer.pushBytes = 0, 0
		}
	}
}

// check passes a transaction's check-back to a producer of its group.
func (p *producers) check(msg *messages.CheckTransaction) {
	var owner []byte
	if half, _, err := messages.CutRecord(msg.Record); err == nil {
		owner = half.Properties().Get(messages.PropertyTransactionOwner)
	}
	for _, checker := range p.directory.checkers(msg.ProducerGroup, string(owner)) {
		p.ctx.Send(checker.session.PID(), msg)
	}
}

// change edits the directory for a session, which is watched for as long as it is listed there.
func (p *producers) change(session actorkit.Session, edit func()) {
	before := p.directory.sessions[session] != nil
	edit()
	switch after := p.directory.sessions[session] != nil; {
	case after && !before:
		p.ctx.Watch(session.PID())
		p.scheduleSweep()
	case before && !after:
		p.ctx.Unwatch(session.PID())
	}
}

func (p *producers) announce(session actorkit.Session, beat *messages.Heartbeat) {
	full := p.directory.announce(session, beat, p.ctx.Now().Add(lease), p.view.Now().UnixMilli())
	if full && !p.warned {
		p.warned = true
		p.ctx.Logger().Warn("passing over producer groups at the limit; they get no transaction checks",
			"client", beat.Client.Address, "clientLimit", maxSessionGroups, "brokerLimit", maxMemberships, "membersMiB", p.view.Budget.Members.UsedBytes()>>20)
	}
}

func (p *producers) scheduleSweep() {
	if len(p.directory.sessions) == 0 || p.sweep.Pending() {
		return
	}
	p.sweep = p.ctx.After(leaseSweep, func() {
		for session, producer := range p.directory.sessions {
			for group, joined := range producer.groups {
				if p.ctx.Now().After(joined.expires) {
					p.change(session, func() { p.directory.leave(session, group) })
				}
			}
		}
		p.warned = false
		p.scheduleSweep()
	})
}
