// Package producers is the actor that knows which clients produce.
package producers

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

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
	directory := newDirectory()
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
			*p.directory = *newDirectory()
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
			"client", beat.Client.Address, "clientLimit", maxSessionGroups, "brokerLimit", maxMemberships)
	}
}

func (p *producers) scheduleSweep() {
	if len(p.directory.sessions) == 0 || p.sweep.Pending() {
		return
	}
	p.sweep = p.ctx.After(leaseSweep, func() {
		for session, producer := range p.directory.sessions {
			for group, expires := range producer.groups {
				if p.ctx.Now().After(expires) {
					p.change(session, func() { p.directory.leave(session, group) })
				}
			}
		}
		p.warned = false
		p.scheduleSweep()
	})
}

// Limits on the producer groups of one session, and on those of all sessions together.
// Groups past either are left out.
const (
	maxSessionGroups = 10_000
	maxMemberships   = 1_000_000
)

// producer is a session that has announced at least one producer group.
type producer struct {
	session actorkit.Session
	client  *messages.Client
	// groups has the end of the lease on each.
	groups  map[string]time.Time
	heardMS int64
	// The replies that it has yet to confirm.
	pushes, pushBytes int
}

// directory knows the producers by session, by group and by client id.
type directory struct {
	sessions map[actorkit.Session]*producer
	// groups lists each group's producers in the order of their next turn.
	groups map[string][]*producer
	// clients lists the producers that have each id, the oldest first.
	clients     map[string][]*producer
	memberships int
}

func newDirectory() *directory {
	return &directory{sessions: map[actorkit.Session]*producer{}, groups: map[string][]*producer{}, clients: map[string][]*producer{}}
}

// announce grants or renews leases, and reports whether a limit kept any group out.
// The broker actor has checked the session and the client id.
func (d *directory) announce(session actorkit.Session, beat *messages.Heartbeat, expires time.Time, nowMS int64) (full bool) {
	id := beat.Client.Id
	p := d.sessions[session]
	if p == nil || p.client.Id != id || p.client.AccountId != beat.Client.AccountId {
		d.drop(session)
		p = &producer{session: session, groups: map[string]time.Time{}}
	}
	p.client, p.heardMS = beat.Client, nowMS
	for _, group := range beat.ProducerGroups {
		switch _, member := p.groups[group]; {
		case member:
			p.groups[group] = expires
		case group == "" || len(group) > messages.MaxGroupBytes:
		case len(p.groups) >= maxSessionGroups || d.memberships >= maxMemberships:
			full = true
		default:
			p.groups[group] = expires
			d.groups[group] = append(d.groups[group], p)
			d.memberships++
		}
	}
	if len(p.groups) > 0 && d.sessions[session] == nil {
		d.sessions[session] = p
		d.clients[id] = append(d.clients[id], p)
	}
	return full
}

func (d *directory) leave(session actorkit.Session, group string) {
	p := d.sessions[session]
	if p == nil {
		return
	}
	if _, member := p.groups[group]; member {
		delete(p.groups, group)
		unlist(d.groups, group, p)
		d.memberships--
	}
	if len(p.groups) == 0 {
		delete(d.sessions, session)
		unlist(d.clients, p.client.Id, p)
	}
}

func unlist(lists map[string][]*producer, key string, p *producer) {
	lists[key] = slices.DeleteFunc(lists[key], func(other *producer) bool { return other == p })
	if len(lists[key]) == 0 {
		delete(lists, key)
	}
}

func (d *directory) drop(session actorkit.Session) {
	if p := d.sessions[session]; p != nil {
		for group := range p.groups {
			d.leave(session, group)
		}
	}
}

// checkers returns who is asked about a transaction: the group's next producer of the account
// that owns it. One from before access control has no owner, and each account's next is asked.
func (d *directory) checkers(group, owner string) (asked []*producer) {
	seen := map[string]bool{}
	for _, p := range d.groups[group] {
		if p.actsFor(owner) {
			asked = append(asked, p)
			break
		}
		if account := p.client.AccountId; owner == "" && !seen[account] {
			seen[account] = true
			asked = append(asked, p)
		}
	}
	for _, p := range asked { // its next turn comes after the others'
		unlist(d.groups, group, p)
		d.groups[group] = append(d.groups[group], p)
	}
	return asked
}

// actsFor reports whether the producer may have what is meant for an account. With access control off it has none, and may.
func (p *producer) actsFor(accountID string) bool {
	return p.client.AccountId == accountID || p.client.AccountId == ""
}

// list answers GetProducers. It takes an empty group for all of them.
func (d *directory) list(group string) proto.Message {
	groups := d.groups
	if group != "" {
		if len(groups[group]) == 0 {
			return messages.Errorf(messages.Error_OFFLINE, "no producer of group %.300q is online", group)
		}
		groups = map[string][]*producer{group: groups[group]}
	}
	var found []*messages.Producers_Producer
	for name, members := range groups {
		for _, p := range members {
			found = append(found, &messages.Producers_Producer{Group: name, Client: p.client, HeardMs: p.heardMS})
		}
	}
	slices.SortFunc(found, func(a, b *messages.Producers_Producer) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Client.Id, b.Client.Id), cmp.Compare(a.Client.Address, b.Client.Address))
	})
	return &messages.Producers{Producers: found}
}
