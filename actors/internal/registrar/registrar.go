// Package registrar keeps the name servers informed of a broker and its topics.
package registrar

import (
	"log/slog"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
)

const (
	renewInterval = time.Second
	retryInterval = 200 * time.Millisecond
	answerTimeout = 3 * time.Second
	// A broker that is silent for this long leaves the routes.
	lease = 10 * time.Second
)

// Props describe a broker's registrar.
func Props(v *view.View, log *slog.Logger, nameServers []*actor.PID) *actor.Props {
	kept := &kept{view: v, nameServers: nameServers}
	return kit.Props(log, func() kit.Actor { return &registrar{kept: kept} })
}

// kept is the part of the registrar that outlives a restart.
type kept struct {
	view        *view.View
	nameServers []*actor.PID
	// version is that of the last Announce; nil before the first.
	version *messages.DataVersion
	leaving bool
}

// registrar sends each name server the topics that changed since it last answered,
// or all of them if it has lost track. It takes Announce, AwaitRoutes and
// Unregister. A restart sends everything again.
type registrar struct {
	*kept
	ctx     *kit.Context
	servers []*server
	waiting []*actor.PID
}

// server is what one name server is known to have.
type server struct {
	pid *actor.PID
	// has is the version that it confirmed, unless it wants all topics.
	has      *messages.DataVersion
	wantsAll bool
	changed  map[string]bool
	// asking: a Register is under way. stale: it, or the last one, lacks some change.
	asking, stale bool
	failure       string
	next          *kit.Timer
}

func (r *registrar) Receive(ctx *kit.Context) {
	r.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		for _, pid := range r.nameServers {
			r.servers = append(r.servers, &server{pid: pid, changed: map[string]bool{}})
		}
		if r.version != nil {
			r.onAnnounce(&messages.Announce{All: true, Version: r.version})
		}
	case *messages.Announce:
		r.onAnnounce(msg)
	case *messages.AwaitRoutes:
		r.waiting = append(r.waiting, ctx.Sender())
		r.answerWaiting()
	case *messages.Unregister:
		r.leave(ctx.Sender())
	}
}

func (r *registrar) node() *messages.BrokerNode {
	settings := r.view.Settings.Load()
	return &messages.BrokerNode{Cluster: settings.ClusterName, Name: settings.Name, Id: settings.ID, Address: settings.Host().String()}
}

func (r *registrar) onAnnounce(msg *messages.Announce) {
	if r.version = msg.Version; r.version == nil {
		r.version = new(messages.DataVersion)
	}
	for _, s := range r.servers {
		for _, name := range msg.Topics {
			s.changed[name] = true
		}
		s.stale, s.wantsAll = true, s.wantsAll || msg.All
		if s.failure == "" {
			r.register(s)
		}
	}
}

// register reads the topics from the view. That may be ahead of the version, but
// then an Announce is on its way, and they are sent again under the right one.
func (r *registrar) register(s *server) {
	if s.asking || r.leaving {
		return
	}
	request := &messages.Register{Node: r.node(), Version: r.version, Base: s.has, LeaseMs: lease.Milliseconds()}
	switch {
	case s.wantsAll:
		request.Scope = messages.Register_ALL
		for _, topic := range r.view.Topics.All() {
			request.Topics = append(request.Topics, r.routed(topic.Config))
		}
	case len(s.changed) > 0:
		request.Scope = messages.Register_CHANGES
		for name := range s.changed {
			if topic := r.view.Topics.Get(name); topic != nil {
				request.Topics = append(request.Topics, r.routed(topic.Config))
			} else {
				request.RemovedTopics = append(request.RemovedTopics, name)
			}
		}
	}
	clear(s.changed)
	s.next.Stop()
	s.asking, s.stale, s.wantsAll = true, false, false
	r.ctx.Ask(s.pid, request, answerTimeout, func(answer proto.Message) { r.onAnswer(s, request, answer) })
}

// routed is a topic as routes show it: within the broker's own permission.
func (r *registrar) routed(topic *messages.Topic) *messages.Topic {
	return &messages.Topic{Name: topic.Name, ReadQueues: topic.ReadQueues, WriteQueues: topic.WriteQueues, SysFlag: topic.SysFlag,
		Perm: topic.Perm & (r.view.Settings.Load().Permission | ^int32(view.ReadWrite))}
}

func (r *registrar) onAnswer(s *server, request *messages.Register, answer proto.Message) {
	registered, refusal := kit.As[*messages.Registered](answer)
	if refusal != nil && s.failure == "" {
		r.ctx.Logger().Warn("cannot register with a name server; trying again", "error", refusal)
	} else if refusal == nil && s.failure != "" {
		r.ctx.Logger().Info("registered with a name server again", "nameServer", s.pid.Address)
	}
	s.asking, s.failure, s.has = false, refusal.GetText(), request.Version
	s.wantsAll = s.wantsAll || refusal != nil || registered.OutOfDate
	switch {
	case refusal != nil:
		s.next = r.ctx.After(retryInterval, func() { r.register(s) })
	case s.stale || s.wantsAll:
		r.register(s)
	default:
		s.next = r.ctx.After(renewInterval, func() { r.register(s) })
	}
	r.answerWaiting()
}

func (r *registrar) answerWaiting() {
	if slices.ContainsFunc(r.servers, func(s *server) bool { return s.asking && s.failure == "" }) {
		return
	}
	for _, asker := range r.waiting {
		r.ctx.Answer(asker, &messages.Done{})
	}
	r.waiting = nil
}

func (r *registrar) leave(asker *actor.PID) {
	r.leaving = true
	kit.Gather(func(expect func() func(proto.Message)) {
		for _, s := range r.servers {
			if s.failure == "" {
				r.ctx.Ask(s.pid, &messages.Unregister{Node: r.node()}, time.Second, expect())
			}
		}
	}, func(proto.Message) { r.ctx.Answer(asker, &messages.Done{}) })
}
