// Package group is the actor of one consumer group: its members, offsets and locks.
//
// The usual path is short. membership.go takes heartbeats, notices.go tells the members of each other,
// commit.go moves offsets and puts them in the log, and locks.go grants leases. The rest is for
// rarer cases: members with different filters (tracks.go, assign.go, guide.go), resets (reset.go,
// correction.go), groups that pop (pops.go), and followers (leadership.go).
package group

import (
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/group/leases"
	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// Commits are gathered for this long before they go to the log.
	saveDelay           = 400 * time.Millisecond
	saveTimeout         = 10 * time.Second
	memberLease         = 2 * time.Minute
	memberSweepInterval = 10 * time.Second
)

// Config is what a group's actor starts with.
type Config struct {
	Name   string
	View   *view.View
	Live   view.GroupPublisher
	Meters *meters.Group
	// Writer takes the group's changes, and Reput says what the log has.
	Writer, Reput *actor.PID
	// Subscribers is the actor that tells other brokers of the group's filters.
	Subscribers *actor.PID
	// Tenure is the broker's, as its Leadership gives it. SetTenure changes it.
	Tenure uint64
	Log    *slog.Logger
}

// Props describe the actor of a group. stored, which may be nil, has its offsets, filters and ordered leases as they are in the log.
func Props(config Config, stored *messages.Change) *actor.Props {
	kept := &kept{Config: config, pending: map[uint64]*pendingRequest{},
		membersMemory: config.View.Budget.Members.NewAccount(), stateMemory: config.View.Budget.Catalog.NewAccount()}
	kept.load(stored, config.View.Monotonic())
	return actorkit.Props(config.Log, func() actorkit.Actor { return &group{kept: kept} })
}

// kept is the part of a group that outlives a restart.
type kept struct {
	Config
	state
	// rebuilding: the state is not to be used until it has been loaded again.
	rebuilding bool
	// popEpoch rises whenever what the pop actors know may have been overruled.
	popEpoch uint64
	// membersMemory counts the members, and stateMemory the tracks, offsets and leases.
	membersMemory, stateMemory *budget.Account

	// These requests are yet to be answered.
	grants      []*grant
	pending     map[uint64]*pendingRequest
	lastPending uint64
}

// load replaces the state with what the log says of the group, which may be nil.
func (k *kept) load(stored *messages.Change, now time.Time) {
	k.state = state{departed: sessions{}, membersVersion: 1, membersChangedAt: now,
		offsets: newOffsets(), topics: map[uint32]*topicTracks{}, leases: leases.New(),
		corrections: map[messages.QueueID]*correction{}, resets: map[messages.QueueID]time.Time{},
		popping: map[filter.Key]time.Time{}, unsavedResets: map[messages.QueueID]*local.SaveGroupState_Reset{}}
	k.Live.DeleteMembers()
	k.popEpoch++
	k.follow(stored)
	if k.Tenure != 0 {
		k.leases.TakeOver(now)
	}
}

// state is all that a group knows.
type state struct {
	members members
	// departed has those that have just left, whose last commits may still be in the mailbox.
	departed      sessions
	departedBytes int64
	// membersVersion rises whenever the members change.
	membersVersion   uint64
	membersChangedAt time.Time
	// noticesDue: the members have yet to be told to rebalance. conflictsDue: they have changed since conflicts were looked for.
	noticesDue, conflictsDue bool
	// heartbeatsDue is when, after a rebuild, every member will have sent a heartbeat.
	heartbeatsDue time.Time
	// offsets are the group's own, and topics has each filter's, by the topic's generation.
	offsets *offsets
	topics  map[uint32]*topicTracks
	// tracksBytes is what the tracks counted as before tracksChanged was last set.
	tracksBytes   int64
	tracksChanged bool
	// resetCount rises with each reset, after which what was read before it counts for nothing.
	resetCount  int
	leases      *leases.Table
	corrections map[messages.QueueID]*correction
	// resets says until when followers' offsets are passed over in each queue that was reset.
	resets map[messages.QueueID]time.Time
	// popping says until when each filter that has been popped with counts as in use.
	popping map[filter.Key]time.Time
	// unsavedResets are those that the writer has yet to apply to what the group has popped.
	unsavedResets map[messages.QueueID]*local.SaveGroupState_Reset
	// handingOver: the last commit came while the broker was giving way to another.
	handingOver bool
	// lockRefused: since the last unlocking, an ordered consumer has asked for a queue that another holds.
	lockRefused bool
	// leaseWithheld: a consumer was not told of its new lease, since the log did not have it yet.
	leaseWithheld bool
	// leasesRefused: the last attempt to save leases failed.
	leasesRefused bool
	// reported has the conflicts that have been warned of.
	reported map[string]bool
	setbacks []*messages.GroupState_Setback
}

// group owns one consumer group's members, their subscriptions, the queue leases
// and the group's offsets. It takes the requests that name the group, except pulls.
// On a follower it takes the log's changes from the broker actor, and forwards to the
// master what consumers commit. A restart keeps all that, saves again what may not be in
// the log, and goes on with the requests that it had. After a run of failures it rebuilds.
type group struct {
	*kept
	ctx                                                         *actorkit.Context
	save, memberSweep, leaseExpiry, correctionSweep, trackSweep *actorkit.Timer
	// noticePause runs after the members of a large group have been told to rebalance.
	noticePause              *actorkit.Timer
	savingLeases, forwarding bool
}

func (g *group) Receive(ctx *actorkit.Context) {
	g.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.KeepsFailing() || g.rebuilding {
			g.rebuild()
		} else {
			g.start()
		}
	case *actor.Stopping:
		g.interruptAll(g.unlogged())
		g.membersMemory.Set(0)
		g.stateMemory.Set(0)
	case proto.Message:
		answer := g.serve(msg)
		g.countMemory()
		if answer != nil {
			ctx.Respond(answer)
		}
	}
}

// serve returns the answer to a request, or nil if that comes later or there is none.
func (g *group) serve(request proto.Message) proto.Message {
	if g.rebuilding { // the log's changes are dropped too, since the ledger will have them
		if set, ok := request.(*local.SetTenure); ok {
			g.Tenure = set.Tenure
		}
		return g.rebuildRefusal()
	}
	session := actorkit.SessionOf(g.ctx.Sender())
	switch msg := request.(type) {
	case *local.Join:
		return g.join(msg)
	case *messages.Goodbye:
		g.leave(session, true)
		return &messages.Done{}
	case *actor.Terminated:
		g.leave(actorkit.SessionOf(msg.Who), false)
	case *messages.GetMembers:
		return g.listMembers(session, msg.ClientAddress)
	case *messages.GetOffset:
		return g.getOffset(msg, session)
	case *messages.CommitOffset:
		return g.commit(msg, session)
	case *local.CommitOfPull:
		g.commit(msg.Commit, actorkit.Session{Address: msg.SessionAddress, ID: msg.SessionId})
	case *messages.LockQueues:
		return g.lock(msg)
	case *messages.UnlockQueues:
		g.unlock(msg)
		return &messages.Done{}
	case *messages.Pull:
		return g.checkPull(msg, session)
	case *local.NotePopping:
		g.notePopping(filter.SpelledKey(msg.Filter))
	case *local.SyncPops:
		return g.syncPops(msg)
	case *messages.DeleteGroup:
		return g.delete(msg)
	case *local.TopicsDeleted:
		g.forgetDeletedTopics()
	case *local.TailLost:
		g.saveAgain()
	case *messages.ResetOffsets:
		return g.beginReset(msg)
	case *messages.GetGroupState:
		return g.describe()
	case *local.SetTenure:
		g.changeTenure(msg.Tenure)
	case *local.FollowChange:
		g.follow(msg.Change)
		g.assignAllTracks()
	case *local.ReloadGroup:
		g.reload(msg)
		g.assignAllTracks()
	case *messages.AdoptOffsets:
		return g.adopt(msg)
	case *local.Drain:
		g.begin((*group).drain)
	}
	return nil
}

// start sets the timers and requests going that the state calls for.
func (g *group) start() {
	for _, waiting := range g.grants {
		g.limitWait(waiting)
	}
	for _, p := range collect.ValuesByKey(g.pending) {
		p.restarts++
		if p.restarts > maxRequestRestarts {
			g.interrupt(p)
		} else {
			p.work(g, func(answer proto.Message) { g.finish(p, answer) })
		}
	}
	for _, ts := range g.topics {
		for _, t := range ts.tracks {
			t.scanning = false // the last instance's requests have gone with it
		}
	}
	g.membersVersion++
	g.assignAllTracks()
	g.scheduleMemberSweep()
	g.sendNotices()
	g.scheduleSave()
	g.leasesChanged()
	g.sweepCorrections()
}

// rebuild replaces the state, which may be why the actor keeps failing. Offsets, tracks and
// leases come from the ledger, and members from their next heartbeats. As after a crash,
// commits that the log lacks are lost, so messages may come twice.
func (g *group) rebuild() {
	g.rebuilding = true
	g.interruptAll(g.rebuildRefusal())
	g.ctx.Ask(g.Reput, &local.GetLedger{}, saveTimeout, func(answer proto.Message) {
		ledger, refusal := actorkit.As[*messages.Checkpoint](answer)
		if refusal != nil {
			g.ctx.After(saveDelay, g.rebuild)
			return
		}
		g.Log.Warn("a consumer group keeps failing, and goes on from the log; its members return with their next heartbeats", "group", g.Name)
		now, granted := g.ctx.Now(), g.leases
		g.forgetOffsets()
		g.load(SplitChanges(ledger.State...)[g.Name], now)
		g.heartbeatsDue, g.rebuilding = now.Add(lookBack), false
		if g.Tenure != 0 {
			g.leases.Contest(granted, now)
			g.saveAgain() // a save of the last instance may still be on its way
		}
		g.start()
	})
}

func (g *group) rebuildRefusal() *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "group %s is being rebuilt after a fault; try again", g.Name)
}

// A request is given up after this many restarts, in case it is their cause.
const maxRequestRestarts = 3

// pendingRequest is a request whose answer waits for other actors. After a restart, the
// next instance does its work again.
type pendingRequest struct {
	id       uint64
	asker    *actor.PID
	work     func(g *group, answer func(proto.Message))
	restarts int
}

// begin makes the current request a pending one, and starts its work.
func (g *group) begin(work func(g *group, answer func(proto.Message))) {
	g.lastPending++
	p := &pendingRequest{id: g.lastPending, asker: g.ctx.Sender(), work: work}
	g.pending[p.id] = p
	work(g, func(answer proto.Message) { g.finish(p, answer) })
}

func (g *group) finish(p *pendingRequest, answer proto.Message) {
	delete(g.pending, p.id)
	g.ctx.Answer(p.asker, answer)
}

// interruptAll answers every request that waits. The grants stand if their refusal is nil.
func (g *group) interruptAll(grantRefusal *messages.Error) {
	g.answerAllGrants(grantRefusal)
	for _, p := range collect.ValuesByKey(g.pending) {
		g.interrupt(p)
	}
}

func (g *group) interrupt(p *pendingRequest) {
	g.finish(p, messages.Errorf(messages.Error_UNCERTAIN, "group %s was interrupted, and the request may or may not have taken effect", g.Name))
}
