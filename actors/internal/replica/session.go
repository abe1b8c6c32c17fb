package replica

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
)

// onlyCopyAdvice is for a data folder with messages that the group's log does not have.
const onlyCopyAdvice = "Keep its data folder. Unless the master copies it by itself, start a standalone broker with another brokerName " +
	"on that folder, so that consumers get the messages, and give this broker a new one."

// roleSession is what the roles have in common for one opening of the store. Its timers
// and questions end with it.
type roleSession struct {
	*kept
	ctx            *actorkit.Context
	opened         *view.OpenStore
	store          *storage.Store
	commitLog      *commitlog.Log
	replicationLog *commitlog.ReplicationLog
	settings       *brokerconfig.Settings
	role           role
	repair         *repair
	pending        actorkit.PendingReplies
	ended          bool
	// raisingFormat: the writer has been asked to raise the log's format.
	raisingFormat bool
}

// receive takes the messages that mean the same in every role.
func (s *roleSession) receive(msg any) bool {
	switch msg := msg.(type) {
	case *messages.GetReplicas:
		s.ctx.Respond(s.report())
	case *messages.CopyLog:
		s.copyLog(msg)
	case *messages.ChangeLiveSettings, *messages.ForwardUserChange:
		s.ctx.Forward(s.Broker)
	case *messages.AdoptOffsets:
		if leadership := s.View.Leadership(); !leadership.Leader {
			s.ctx.Respond(leadership.Refusal())
		} else if msg.LogId != s.commitLog.ID() {
			s.ctx.Respond(messages.Errorf(messages.Error_BAD_REQUEST, "the offsets are those of another log"))
		} else {
			s.ctx.Forward(s.Broker)
		}
	default:
		return s.repair.intercept(msg)
	}
	return true
}

// report answers GetReplicas.
func (s *roleSession) report() *messages.Replicas {
	report := &messages.Replicas{LogStart: s.commitLog.Start(), LogEnd: s.commitLog.End(), LogApplied: s.opened.Readable(), Problem: s.problem,
		Self: &messages.Replica{Name: s.settings.Member, BrokerId: s.View.Leadership().BrokerID, Address: s.settings.ReplicaAddress, InTouch: true}}
	report.Epoch, report.Term = messages.SplitTerm(s.term())
	listing := s.View.Listing()
	report.Self.Retiring, report.Self.Unheard, report.NeverListed = s.retiring, !listing.Heard, !listing.Accepted
	report.Scrub = s.scrubStats.describe(s.ctx.Now())
	if s.commitLog.Repairing() {
		report.Problem = cmp.Or(s.problem, s.repair.failure, repairingReason)
	}
	if s.hasOnlyCopy {
		report.StrandedAdvice = onlyCopyAdvice
	}
	s.role.describe(report)
	return report
}

// wrongRole answers a request that this role does not take.
func (s *roleSession) wrongRole(msg any) proto.Message {
	names := map[commitlog.Role]string{commitlog.Master: "a master", commitlog.Slave: "a slave"}
	role := cmp.Or(names[s.opened.Role], "a member of a voting group")
	switch msg.(type) {
	case *local.HandOver:
		return &messages.Done{}
	case *messages.Promote:
		return messages.Errorf(messages.Error_BAD_REQUEST, "broker %s at %s is %s; only a slave can be promoted", s.settings.Name, s.settings.Address(), role)
	}
	return messages.Errorf(messages.Error_BAD_REQUEST, "broker %s at %s is %s", s.settings.Name, s.settings.Address(), role)
}

func (s *roleSession) end(reason string) {
	if s.ended {
		return
	}
	s.ended = true
	s.pending.Abandon(s.ctx)
	leadership := *s.View.Leadership()
	switch {
	case s.opened.Role == commitlog.Master:
		s.ctx.Send(s.Writer, &local.Replicated{})
	case leadership.Voting:
		leadership.Leader, leadership.Why, leadership.Listed = false, reason, leadership.Listed && leadership.BrokerID != 0
		leadership.Electing = leadership.LeaderAddress == ""
		s.publish(leadership)
	}
}

// reopen ends the session, and has the supervisor open the store again.
func (s *roleSession) reopen(plan *local.Reopen, reason string) {
	plan.Reason = reason
	s.end(reason)
	s.ctx.Send(s.Supervisor, plan)
}

func (s *roleSession) publish(leadership view.Leadership) {
	if *s.View.Leadership() != leadership {
		s.opened.SetLeadership(&leadership)
		s.ctx.Send(s.Broker, &local.LeadershipChanged{})
	}
}

func (s *roleSession) state() commitlog.ReplicaState { return s.commitLog.ReplicaState() }

func (s *roleSession) term() uint64 { return s.state().Term }

func (s *roleSession) saveState(state commitlog.ReplicaState) {
	s.ctx.FailOn(s.commitLog.SetReplicaState(state))
}

// syncLog syncs inside the actor, for the rare steps that must not go on before the log is
// durable. It shares its sync with flush, to which the syncs of ordinary appends are left.
func (s *roleSession) syncLog() { s.ctx.FailOn(s.commitLog.Sync()) }

// refuseForNow answers a request that the broker will take once the reason has passed.
func (s *roleSession) refuseForNow(reason string) {
	s.ctx.Respond(messages.NotLeading("broker %s at %s must wait: %s", s.settings.Name, s.settings.Address(), reason))
}

// recent reports whether a peer that was last heard at a time is in touch.
func (s *roleSession) recent(heard time.Time) bool { return s.ctx.Since(heard) < contactTimeout }

func (s *roleSession) shape() *messages.LogShape {
	shape, err := s.replicationLog.Shape()
	s.ctx.FailOn(err)
	return shape
}

// reportProblem logs a problem once, and shows it in GetReplicas. An empty one says that all is well again.
func (s *roleSession) reportProblem(problem string) {
	if problem != s.problem && problem != "" {
		s.Log.Warn("the broker is not in step with its group", "problem", problem)
	} else if problem != s.problem {
		s.Log.Info("the broker is in touch with its group")
	}
	s.problem, s.hasOnlyCopy = problem, false
}

// reportOnlyCopy is reportProblem for a broker that may have the only copy of some messages.
func (s *roleSession) reportOnlyCopy(problem string) {
	if problem != s.problem {
		s.Log.Error("the broker may have the only copy of messages that its group lacks", "problem", problem, "advice", onlyCopyAdvice)
	}
	s.problem, s.hasOnlyCopy = problem, true
}

// lineUp has the log cut or emptied if it cannot follow another as it is, and reports whether it can.
func (s *roleSession) lineUp(other *messages.LogShape) bool {
	own := s.shape()
	if own.LogId != other.LogId && own.HasMessages {
		s.reportOnlyCopy("the data folder " + s.commitLog.Dir + " has the messages of another log than the group's, and may be their only copy")
		return false
	}
	plan := commitlog.LineUp(own, other)
	if plan != nil {
		s.reopen(plan, "its log is being lined up with the group's")
	}
	return plan == nil
}

// after, every, ask and askAll are the context's, and end with the session.

func (s *roleSession) after(delay time.Duration, run func()) *actorkit.Timer {
	return s.ctx.After(delay, func() {
		if !s.ended {
			run()
		}
	})
}

func (s *roleSession) every(pause time.Duration, run func()) {
	s.after(pause, func() {
		s.every(pause, run)
		run()
	})
}

func (s *roleSession) ask(target *actor.PID, request proto.Message, timeout time.Duration, then func(proto.Message)) {
	s.ctx.Ask(target, request, timeout, func(answer proto.Message) {
		if !s.ended {
			then(answer)
		}
	})
}

// askAll gives the answers in the order of the targets, once all have come or timed out.
func (s *roleSession) askAll(targets []*actor.PID, request proto.Message, timeout time.Duration, then func([]proto.Message)) {
	answers, waiting := make([]proto.Message, len(targets)), len(targets)
	if waiting == 0 {
		then(nil)
	}
	for i, target := range targets {
		s.ask(target, request, timeout, func(answer proto.Message) {
			answers[i] = answer
			waiting--
			if waiting == 0 {
				then(answers)
			}
		})
	}
}

// othersOf sorts replication addresses, and drops repeats, empty ones and this broker's own.
func (s *roleSession) othersOf(addresses []string) []string {
	slices.Sort(addresses)
	return slices.DeleteFunc(slices.Compact(addresses), func(address string) bool { return address == "" || address == s.settings.ReplicaAddress })
}

// raiseFormat has the writer log that every replica reads the present format, which then holds while one is away.
func (s *roleSession) raiseFormat() {
	if s.raisingFormat || s.store.HasFormat2() {
		return
	}
	s.raisingFormat = true
	s.ask(s.Writer, &local.RaiseFormat{}, 0, func(proto.Message) { s.raisingFormat = false })
}

// readEntries puts the next piece of the log in an answer, reading outside the actor.
func (s *roleSession) readEntries(result *messages.Fetched, logOffset, end, skipBytes int64, answer func(proto.Message)) {
	s.ctx.Go(func() error {
		entries, err := s.commitLog.Entries(logOffset, end, fetchBytes)
		data := bytes.Join(entries, nil)
		data = data[min(skipBytes, int64(len(data))):]
		result.Entries, result.More = data[:min(len(data), partBytes)], len(data) > partBytes
		return err
	}, func(err error) {
		if err != nil {
			answer(messages.Errorf(messages.Error_UNAVAILABLE, "the broker cannot read its log: %v", err))
		} else {
			answer(result)
		}
	})
}

// copyLog answers with the log's shape, or a piece of it. It gives out only
// what is applied and synced, which no crash or election changes.
func (s *roleSession) copyLog(msg *messages.CopyLog) {
	answer, applied := s.pending.Defer(s.ctx), s.commitLog.Applied()
	switch {
	case msg.LogId == 0:
		shape := s.shape()
		shape.End = applied
		s.ctx.Go(func() error { return s.opened.Do(s.commitLog.Sync) }, func(err error) {
			if err != nil {
				answer(messages.Errorf(messages.Error_UNAVAILABLE, "the broker cannot sync its log: %v", err))
			} else {
				answer(&messages.Fetched{Shape: shape})
			}
		})
	case msg.LogId != s.commitLog.ID() || msg.LogOffset < s.commitLog.Start() || msg.LogOffset >= msg.End || msg.End > applied || msg.SkipBytes < 0:
		answer(messages.Errorf(messages.Error_NOT_FOUND, "the broker no longer has that part of the log; retention may have deleted it"))
	default:
		s.readEntries(new(messages.Fetched), msg.LogOffset, msg.End, msg.SkipBytes, answer)
	}
}

// appendEntry appends the first of the whole entries that another broker has sent.
func (s *roleSession) appendEntry(data []byte) (entry, rest []byte) {
	info, err := frame.InspectEntry(data)
	s.ctx.FailOn(err)
	s.ctx.FailOn(s.replicationLog.Append(data[:info.Length]))
	return data[:info.Length], data[info.Length:]
}
