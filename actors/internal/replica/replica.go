// Package replica is the actor that keeps a broker's log in step with the others of
// its group: it feeds slaves, follows a master, or drives Raft.
//
// For each opening of the store the actor has a roleSession, and one role: a master
// (master*.go), a slave (slave.go) or a member of a voting group (raft_*.go).
// In every role it also repairs and scrubs the log.
package replica

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/ledger"
)

const (
	// A peer that has been silent for this long is out of touch.
	contactTimeout = 3 * time.Second
	// partBytes keeps each message within the link's limit, which an entry may pass.
	partBytes = 8 << 20
	// defaultSlaveID is the id in the routes of an old master that was not told which to take.
	defaultSlaveID = 1000
)

// Config is what the replica actor starts with.
type Config struct {
	View *view.View
	Log  *slog.Logger
	// OpenStore gives the present opening of the store.
	OpenStore func() *view.OpenStore
	// Dial addresses the replica actor of the broker with a replication address.
	Dial func(address string) *actor.PID
	// NameServers gives those that the broker registers with at present.
	NameServers                              func() []*actor.PID
	Broker, Supervisor, Writer, Flush, Reput *actor.PID
}

// Props describe the replica actor.
func Props(config Config) *actor.Props {
	kept := &kept{Config: config, slaveAddresses: slaveSet{}, recheckedFor: slaveSet{}}
	return actorkit.Props(config.Log, func() actorkit.Actor { return &replica{kept: kept} }, actorkit.Pinned)
}

// kept is the part of the replica that outlives a restart.
type kept struct {
	Config
	masterSeen *messages.MasterSeen
	// newMaster is the replication address of the master to which this broker has last stepped down, if it knows that.
	// Name servers may learn of that one later.
	newMaster string
	// problem is what the log last said keeps the broker from doing its part.
	problem string
	// hasOnlyCopy: the problem is that the broker has messages which its group's log lacks.
	hasOnlyCopy bool
	// slaveAddresses has those that have copied from this broker.
	slaveAddresses slaveSet
	// earlyPromotions wait until the supervisor has first told of the store.
	earlyPromotions []*actor.PID
	storeReported   bool
	// checkWaiters wait until a master has made its first check. checkedOnce: they need not.
	checkWaiters []*actor.PID
	checkedOnce  bool
	// checking is nil unless a master is checking its log. recheckedFor has the slaves that have made it check again.
	checking     *checkState
	recheckedFor slaveSet
	scrubStats   scrubStats
	// retiring: the node has been told to stop, and the broker leads only while no other member can.
	retiring bool
}

// slaveSet has the replication addresses of up to maxSlaves slaves, by broker id.
type slaveSet map[int64]string

// put adds a slave if there is room, or changes its address.
func (s slaveSet) put(id int64, address string) {
	if _, known := s[id]; known || len(s) < maxSlaves {
		s[id] = address
	}
}

// replica owns the broker's role in its group, and publishes its view.Leadership. It takes
// the messages in both replica.proto files. A change of role opens the store again, and so does
// a restart, which builds the session anew from the log. What it has heard of other brokers is
// always kept: a failing disk causes runs of failures, and that is when their copies are needed.
type replica struct {
	*kept
	// session is nil while halted.
	session *roleSession
}

// role is a master, a slave or a member of a voting group.
type role interface {
	start()
	// receive reports whether the message is one for this role.
	receive(msg any) bool
	describe(*messages.Replicas)
}

func (r *replica) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.Cause() != "" {
			ctx.Send(r.Supervisor, &local.Fault{Reason: ctx.Cause()})
		}
	case *actor.Restarting, *actor.Stopping:
		r.halt("the store is being recovered")
	case *local.Halt:
		r.replayPromotions(ctx)
		r.halt(msg.Reason)
		ctx.Respond(&messages.Done{})
	case *local.Recovered:
		r.replayPromotions(ctx)
		r.resume(ctx, msg)
	case *local.AwaitLogCheck:
		r.checkWaiters = append(r.checkWaiters, ctx.Sender())
		if r.checkedOnce {
			r.answerCheckWaiters(ctx)
		}
	case *messages.MasterSeen:
		if msg.Master == nil || msg.Master.Name == r.View.Settings().Name { // or else from a slave with a wrong haMasterAddress
			r.masterSeen = msg
			r.dispatch(ctx, msg)
		}
	case *local.HandOver:
		r.retiring = true
		if r.session == nil || r.session.ended { // it has stopped leading
			ctx.Respond(&messages.Done{})
		} else {
			r.dispatch(ctx, msg)
		}
	case *messages.Promote:
		if r.storeReported {
			r.dispatch(ctx, msg)
		} else {
			r.earlyPromotions = append(r.earlyPromotions, ctx.Sender())
		}
	default:
		r.dispatch(ctx, msg)
	}
}

// dispatch offers a message to the session, and then to its role.
func (r *replica) dispatch(ctx *actorkit.Context, msg any) {
	if r.session == nil || r.session.ended {
		ctx.Respond(messages.NotLeading("the broker is opening its store"))
		return
	}
	taken := r.session.passToLeader(msg) || r.session.receive(msg) || r.session.role.receive(msg)
	if !taken {
		ctx.Respond(r.session.wrongRole(msg))
	}
}

// replayPromotions puts back in the mailbox the promotions that came before the supervisor first told of the store.
func (r *replica) replayPromotions(ctx *actorkit.Context) {
	for _, asker := range r.earlyPromotions {
		ctx.RequestWithCustomSender(ctx.Self(), &messages.Promote{}, asker)
	}
	r.storeReported, r.earlyPromotions = true, nil
}

func (k *kept) answerCheckWaiters(ctx *actorkit.Context) {
	for _, asker := range k.checkWaiters {
		ctx.Answer(asker, &messages.Done{})
	}
	k.checkWaiters, k.checkedOnce = nil, true
}

func (r *replica) halt(reason string) {
	if r.session != nil {
		r.session.end(reason)
	}
	r.session = nil
}

func (r *replica) resume(ctx *actorkit.Context, msg *local.Recovered) {
	opened := r.OpenStore()
	if opened.Number != msg.Opening {
		return
	}
	s := &roleSession{kept: r.kept, ctx: ctx, opened: opened, store: opened.Store, commitLog: opened.Store.Log,
		replicationLog: opened.Store.Log.Replication, settings: r.View.Settings()}
	s.startRepair()
	switch {
	case s.state().NeedsRepair:
		s.repair.membership = ledger.MembershipIn(msg.State)
		s.role = s.repair
	case opened.Role == commitlog.Master && r.View.Leadership().Checking:
		s.role = &logCheck{roleSession: s, lastMessage: msg.State.MessageLogOffset}
	case opened.Role == commitlog.Master:
		s.role = &master{roleSession: s}
	case opened.Role == commitlog.Slave:
		s.role = &slave{roleSession: s, applied: msg.State.LogOffset, masterEnd: -1}
	default:
		s.role = newMember(s, ledger.MembershipIn(msg.State), msg.State)
	}
	r.session = s
	ctx.Send(r.Broker, &local.LeadershipChanged{})
	if _, checking := s.role.(*logCheck); !checking {
		r.answerCheckWaiters(ctx)
	}
	s.after(leastScrubRest, (&scrub{roleSession: s}).step)
	s.role.start()
}

// initialLeadership is a broker's leadership when its store has just been opened. last may be nil.
func initialLeadership(settings *brokerconfig.Settings, state commitlog.ReplicaState, last *view.Leadership) *view.Leadership {
	switch state.Role {
	case commitlog.Master:
		leadership := &view.Leadership{Leader: true, Listed: true, FormerID: cmp.Or(settings.ID, state.BrokerID), Term: state.Term}
		if state.NeedsRepair { // it stays listed, for its slaves to find
			leadership.Leader, leadership.Why = false, repairingReason
		}
		return leadership
	case commitlog.Slave:
		return &view.Leadership{Why: "it is a slave", Listed: true, BrokerID: cmp.Or(settings.ID, state.BrokerID, defaultSlaveID), Term: state.Term}
	}
	return cmp.Or(last, &view.Leadership{Why: "it has not found its voting group", Voting: true})
}

// OpeningLeadership is initialLeadership for the supervisor: a master has yet to check its log
// when the process starts, and until it has done so. last may be nil.
func OpeningLeadership(settings *brokerconfig.Settings, state commitlog.ReplicaState, last *view.Leadership) *view.Leadership {
	leadership := initialLeadership(settings, state, last)
	if state.Role == commitlog.Slave && last != nil {
		leadership.LeaderAddress, leadership.Electing = last.LeaderAddress, last.Leader || last.Electing
	}
	if state.Role != commitlog.Master || last != nil && !last.Checking {
		return leadership
	}
	leadership.Checking = true
	if !state.NeedsRepair {
		leadership.Leader, leadership.Listed, leadership.Why = false, false, checkingReason
	}
	return leadership
}
