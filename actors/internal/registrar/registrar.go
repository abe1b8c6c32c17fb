// Package registrar keeps the name servers informed of a broker and its topics.
package registrar

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
)

const (
	renewInterval = time.Second
	retryInterval = 200 * time.Millisecond
	answerTimeout = time.Second
	// FullTimeout is how long a name server gets to take all the topics.
	FullTimeout = 3 * time.Second
	// Nobody waits for a name server that has owed an answer for this long, if another has answered.
	lateAfter = 250 * time.Millisecond
	// A broker that is silent for this long leaves the routes.
	lease = 10 * time.Second
)

// Config is what a registrar starts with.
type Config struct {
	View        *view.View
	Listing     view.ListingPublisher
	Log         *slog.Logger
	NameServers []*actor.PID
	// Folder keeps the group's addresses in offset ids.
	Folder *datadir.Dir
	// Broker takes the requests that Access lets the name servers make.
	Broker *actor.PID
	Access Access
}

// Props describe a broker's registrar.
func Props(config Config) *actor.Props {
	kept := &kept{view: config.View, listing: config.Listing, nameServers: config.NameServers,
		folder: config.Folder, broker: config.Broker, access: config.Access}
	return actorkit.Props(config.Log, func() actorkit.Actor { return &registrar{kept: kept} })
}

// kept is the part of the registrar that outlives a restart.
type kept struct {
	view        *view.View
	listing     view.ListingPublisher
	nameServers []*actor.PID
	folder      *datadir.Dir
	broker      *actor.PID
	access      Access
	// idHosts are the group's, as far as this broker knows. The value is replaced, never changed.
	idHosts *messages.IdHosts
	// version is that of the last Announce; nil before the first.
	version *messages.DataVersion
	// look is nil unless the broker is a draining master that has been looked at.
	look    *messages.Look
	leaving bool
	waiting []*actor.PID
}

// registrar lists the broker as its leadership says. It sends each name server the
// topics that changed since it last answered, or all of them if it has lost track,
// and tells its parent who the master is. It takes Announce, LeadershipChanged,
// SetNameServers, AwaitRoutes, BeginLook, EndLook, GetSharedUsers and Unregister, and passes the name servers'
// requests to the broker. A restart sends everything again.
type registrar struct {
	*kept
	ctx       *actorkit.Context
	servers   []*server
	lateTimer *actorkit.Timer
	lastTold  *messages.MasterSeen
	pending   actorkit.PendingReplies
}

// server is what one name server is known to have.
type server struct {
	pid *actor.PID
	// node is what it was last sent, or nil if it does not list the broker.
	node *messages.BrokerNode
	// has is the version that it confirmed, which means nothing while wantsAll is set.
	has      *messages.DataVersion
	wantsAll bool
	changed  map[string]bool
	// users are those that it was last sent.
	users *acl.Table
	// idHosts are those that it is known to have.
	idHosts *messages.IdHosts
	// asking: a Register is under way. hasChanges: it is more than a renewal. stale: something has changed since it was sent.
	asking, hasChanges, stale bool
	askedAt                   time.Time
	// answer is nil unless the last request was answered.
	answer  *messages.Registered
	failure string
	dropped bool
	next    *actorkit.Timer
}

func (r *registrar) Receive(ctx *actorkit.Context) {
	r.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		r.learnIDHosts(nil)
		r.setServers(r.nameServers)
	case *local.SetNameServers:
		var pids []*actor.PID
		for _, one := range msg.NameServers {
			pids = append(pids, actor.NewPID(one.Address, one.Id))
		}
		r.setServers(pids)
	case *local.Announce:
		r.onAnnounce(msg)
	case *local.LeadershipChanged:
		node := r.node()
		r.lastTold = nil // a restart may have lost it
		for _, s := range r.servers {
			if !proto.Equal(s.node, node) {
				r.registerNow(s)
			}
		}
	case *local.AwaitRoutes:
		r.waiting = append(r.waiting, ctx.Sender())
	case *messages.Unregister:
		r.leave(r.pending.Defer(ctx))
	case *messages.BeginLook, *messages.EndLook:
		r.onLookRequest(msg.(proto.Message))
	case *messages.GetSharedUsers:
		r.fetchUsers(msg, r.nameServers, nil, r.pending.Defer(ctx))
	case *actor.Restarting:
		r.pending.Abandon(ctx)
	case proto.Message:
		r.passToBroker(msg)
	}
	r.answerWaiting()
}

func (r *registrar) setServers(pids []*actor.PID) {
	r.nameServers = pids
	r.servers = slices.DeleteFunc(r.servers, func(s *server) bool {
		s.dropped = !slices.ContainsFunc(pids, s.pid.Equal)
		if s.dropped {
			r.unregister(s, func(proto.Message) {})
		}
		return s.dropped
	})
	for _, pid := range pids {
		if !slices.ContainsFunc(r.servers, func(s *server) bool { return s.pid.Equal(pid) }) {
			s := &server{pid: pid, changed: map[string]bool{}}
			r.servers = append(r.servers, s)
			r.register(s)
		}
	}
}

// node describes the broker for the routes. It is nil while the broker does not belong in the routes.
func (r *registrar) node() *messages.BrokerNode {
	settings, leadership := r.view.Settings(), r.view.Leadership()
	if !settings.Draining || leadership.BrokerID != 0 { // it would not hear of all that comes meanwhile
		r.look = nil
	}
	if r.leaving || r.version == nil || !leadership.Listed {
		return nil
	}
	return &messages.BrokerNode{Cluster: settings.ClusterName, Name: settings.Name, Id: leadership.BrokerID, Address: settings.Address(),
		HaAddress: settings.ReplicaAddress, Term: leadership.Term, FormerId: leadership.FormerID, LogId: r.view.Opened().Reader.Log.ID(),
		GroupAddress: settings.GroupAddress, Voting: leadership.Voting, KnowsLeader: leadership.LeaderAddress != "" || leadership.Electing,
		Draining: settings.Draining, StoredMessages: r.storedWhileDraining(), Look: r.look,
		Member: settings.Member, Members: collect.Map(leadership.Membership.GetMembers(), (*messages.Member).GetName), Format: commitlog.Format}
}

func (r *registrar) onAnnounce(msg *local.Announce) {
	r.version = cmp.Or(msg.Version, new(messages.DataVersion))
	for _, s := range r.servers {
		s.wantsAll = s.wantsAll || msg.All || s.failure != "" || s.node == nil
		if !s.wantsAll {
			for _, name := range msg.Topics {
				s.changed[name] = true
			}
		}
		r.registerNow(s)
	}
}

func (r *registrar) registerNow(s *server) {
	s.stale = true
	if s.failure == "" {
		r.register(s)
	}
}

// register sends a name server what it lacks, or a renewal. The topics in the view may be
// ahead of the version, but then an Announce is on its way, and they are sent again under the right one.
func (r *registrar) register(s *server) {
	if s.asking || s.dropped {
		return
	}
	node := r.node()
	if node == nil {
		r.unregister(s, func(proto.Message) {})
		s.stale, s.failure = false, ""
		return
	}
	s.wantsAll = s.wantsAll || s.node == nil || s.node.Id != node.Id
	request, timeout := &messages.Register{Node: node, Version: r.version, Base: s.has, LeaseMs: lease.Milliseconds()}, answerTimeout
	request.TakesRequests, request.Guarded = r.access.Allowed && !r.isOwn(s.pid), r.access.Guarded
	request.Forgotten = r.forgottenElsewhere(s)
	switch {
	case s.failure != "": // topics are not gathered for a name server that may be down
		request.Version = s.has
	case s.wantsAll:
		request.Scope, timeout, s.wantsAll = messages.Register_ALL, FullTimeout, false
		for _, topic := range r.view.Topics.All() {
			request.Topics = append(request.Topics, r.routed(topic.Config))
		}
		slices.SortFunc(request.Topics, func(a, b *messages.Topic) int { return strings.Compare(a.Name, b.Name) })
	case len(s.changed) > 0:
		request.Scope = messages.Register_CHANGES
		for _, name := range slices.Sorted(maps.Keys(s.changed)) {
			if topic := r.view.Topics.Get(name); topic != nil {
				request.Topics = append(request.Topics, r.routed(topic.Config))
			} else {
				request.RemovedTopics = append(request.RemovedTopics, name)
			}
		}
	}
	r.addUsers(request, s)
	if request.Scope == messages.Register_ALL || s.idHosts != r.idHosts || s.node.GetLogId() != node.LogId {
		request.IdHosts = r.idHosts
	}
	if request.Users != nil {
		timeout = FullTimeout
	}
	request.ClockMs = r.view.Now().UnixMilli()
	clear(s.changed)
	s.next.Stop()
	s.hasChanges = s.stale || request.Scope != messages.Register_RENEW || request.Users != nil
	s.node, s.asking, s.askedAt, s.stale = node, true, r.ctx.Now(), false
	r.ctx.Ask(s.pid, request, timeout, func(answer proto.Message) { r.onAnswer(s, request, answer) })
}

// routed is a topic as routes show it: within the broker's own permission. A draining
// broker keeps its groups' retry and dead-letter topics open, for clients that send there themselves.
func (r *registrar) routed(topic *messages.Topic) *messages.Topic {
	settings := r.view.Settings()
	perm := topic.Perm & (settings.Permission | ^int32(catalog.ReadWrite))
	if settings.Draining && !messages.IsGroupTopic(topic.Name) {
		perm &^= messages.PermWrite
	}
	return &messages.Topic{Name: topic.Name, ReadQueues: topic.ReadQueues, WriteQueues: topic.WriteQueues, SysFlag: topic.SysFlag, Perm: perm}
}

func (r *registrar) onAnswer(s *server, request *messages.Register, answer proto.Message) {
	if s.dropped {
		return
	}
	registered, refusal := actorkit.As[*messages.Registered](answer)
	if refusal != nil && s.failure == "" {
		r.ctx.Logger().Warn("cannot register with a name server; trying again", "error", refusal)
	} else if refusal == nil && s.failure != "" {
		r.ctx.Logger().Info("registered with a name server again", "nameServer", s.pid.Address)
	}
	if registered.GetSuperseded() && !s.answer.GetSuperseded() {
		r.ctx.Logger().Warn("a name server knows of a later master with this brokerName, and leaves this one out of the routes",
			"nameServer", s.pid.Address, "master", registered.Master.GetAddress())
	}
	s.asking, s.answer, s.failure, s.has = false, registered, refusal.GetText(), request.Version
	s.wantsAll = s.wantsAll || registered.GetOutOfDate() || refusal != nil && (request.Scope != messages.Register_RENEW || len(s.changed) > 0 || request.Users != nil)
	if refusal == nil && request.IdHosts != nil {
		s.idHosts = request.IdHosts
	}
	if told := registered.GetIdHosts(); told != nil {
		r.learnIDHosts(told)
	}
	switch {
	case refusal != nil:
		s.next = r.ctx.After(retryInterval, func() { r.register(s) })
	case s.stale || s.wantsAll:
		r.register(s)
	default:
		s.next = r.ctx.After(renewInterval, func() { r.register(s) })
	}
	r.publishListing()
	r.tellMaster()
	r.answerWaiting()
}

func (r *registrar) publishListing() {
	listing := view.Listing{Accepted: r.view.Listing().Accepted}
	for _, s := range r.servers {
		listing.Heard = listing.Heard || s.answer != nil
		listing.Accepted = listing.Accepted || s.answer != nil && !s.answer.OutOfDate && !s.answer.Superseded
	}
	r.listing.Publish(listing)
}

// tellMaster tells the parent who the master is, by the name server that knows of the highest term.
func (r *registrar) tellMaster() {
	seen := new(messages.MasterSeen)
	for _, s := range r.servers {
		seen.Term = max(seen.Term, s.answer.GetTerm())
		if master := s.answer.GetMaster(); master != nil && (seen.Master == nil || master.Term > seen.Master.Term) {
			seen.Master = master
		}
	}
	if !proto.Equal(seen, r.lastTold) {
		r.lastTold = seen
		r.ctx.Send(r.ctx.Parent(), seen)
	}
}

// awaited reports whether a name server that is thought to be up has yet to confirm some change.
func (s *server) awaited() bool { return s.asking && (s.hasChanges || s.stale) && s.failure == "" }

// answerWaiting answers AwaitRoutes once the name servers have confirmed every change, or are late with it.
func (r *registrar) answerWaiting() {
	if len(r.waiting) == 0 {
		return
	}
	confirmed := slices.ContainsFunc(r.servers, func(s *server) bool { return s.answer != nil && !s.awaited() })
	for _, s := range r.servers {
		wait := lateAfter - r.ctx.Since(s.askedAt)
		if s.awaited() && (!confirmed || wait > 0) {
			r.lateTimer.Stop()
			if confirmed {
				r.lateTimer = r.ctx.After(wait, r.answerWaiting)
			}
			return
		}
	}
	for _, asker := range r.waiting {
		r.ctx.Answer(asker, &messages.Done{})
	}
	r.waiting = nil
}

// unregister takes the broker out of one name server's routes. It is tried once, since the lease ends the listing anyway.
func (r *registrar) unregister(s *server, then func(proto.Message)) {
	s.next.Stop()
	if s.node == nil {
		then(&messages.Done{})
		return
	}
	node := proto.CloneOf(s.node)
	node.StoredMessages = r.storedWhileDraining()
	r.ctx.Ask(s.pid, &messages.Unregister{Node: node}, answerTimeout, then)
	s.node = nil
}

func (r *registrar) leave(answer func(proto.Message)) {
	r.leaving = true
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, s := range r.servers {
			if s.failure == "" {
				r.unregister(s, expect())
			} else {
				r.unregister(s, func(proto.Message) {})
			}
		}
	}, func(proto.Message) { answer(&messages.Done{}) })
}
