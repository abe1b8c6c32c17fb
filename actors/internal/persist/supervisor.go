// Package persist has the actors that keep the store, and the supervisor that recovers it when one of them fails.
//
// A send goes from the writer (writer.go), which has package decide turn it into records and appends
// them, to flush (flush.go), which syncs the log, and to reput (reput.go), which tells the queues and
// lets the writer answer. Clean (clean.go) deletes what package retention allows, and timers (timers.go)
// hands the writer the delayed messages that are due.
package persist

import (
	"log/slog"
	"path"
	"sync/atomic"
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
	"github.com/troupemq/troupe/storage/datadir"
)

// actorTimeout bounds a wait for another actor of this broker, which may be waiting for the disk.
const actorTimeout = time.Minute

// Persistence is what the supervisor and its children share.
type Persistence struct {
	Writer, Flush, Reput, Clean, Timers, Replica *actor.PID
	Broker, Supervisor, Transactions             *actor.PID

	View   *view.View
	Log    *slog.Logger
	Stores view.StorePublisher
	Disk   view.DiskPublisher
	Folder *datadir.Dir
	// ReplicaProps describe the replica, which is a child because it too must let go of the store before a recovery.
	ReplicaProps *actor.Props
	// OpeningLeadership is what the view shows from an opening of the store until the replica has resumed.
	OpeningLeadership func(settings *brokerconfig.Settings, state commitlog.ReplicaState, last *view.Leadership) *view.Leadership
	// flushTold: the writer's Unsynced waits in flush's mailbox, so a stalled sync gathers no more of them.
	flushTold atomic.Bool
	// sendsWritten counts the batches of the sends that the writer has appended itself, for the group commit.
	sendsWritten atomic.Int64
	// logEmptied: what the last store knew of the log no longer holds. Only the opening under way uses it.
	logEmptied bool
}

// Name is the supervisor's name under the broker actor.
const Name = "persistence"

// New addresses the actors before they exist, so that none has to ask for another.
func New(v *view.View, stores view.StorePublisher, disk view.DiskPublisher, log *slog.Logger, folder *datadir.Dir, broker *actor.PID) *Persistence {
	pid := func(path string) *actor.PID { return actor.NewPID(broker.Address, broker.Id+"/"+Name+path) }
	return &Persistence{View: v, Stores: stores, Disk: disk, Log: log, Folder: folder, Broker: broker, Supervisor: pid(""), Transactions: actor.NewPID(broker.Address, broker.Id+"/transactions"),
		Writer: pid("/writer"), Flush: pid("/flush"), Reput: pid("/reput"), Clean: pid("/clean"), Timers: pid("/timers"), Replica: pid("/replica")}
}

// Props describe the supervisor, given the result of the first Open.
func (p *Persistence) Props(first *local.Recovered) *actor.Props {
	kept := &recovery{next: first}
	return actorkit.Props(p.Log, func() actorkit.Actor { return &supervisor{Persistence: p, recovery: kept} }, actorkit.Parent)
}

// recovery is the part of the supervisor that outlives a restart.
type recovery struct {
	spawned bool
	// reason says why the store is being recovered. It is empty while all is well.
	reason  string
	backoff actorkit.Backoff
	// opening is closed when the Open under way ends. next is its result, until that is handed out.
	opening chan struct{}
	next    *local.Recovered
	// plan is tried once. If that fails, the replica finds again what is needed.
	plan    *local.Reopen
	faulted bool
}

// supervisor restarts its children like any parent. Since the writer, flush, reput,
// timers and replica depend on each other's every message, it then halts all of them, opens
// the store again from disk and hands them the result, for as long as that takes.
// Meanwhile the broker is read-only. It takes Fault and Reopen, and a restart of its own begins such a recovery.
type supervisor struct {
	*Persistence
	*recovery
	ctx *actorkit.Context
}

func (s *supervisor) Receive(ctx *actorkit.Context) {
	s.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		s.start()
	case *local.Fault:
		s.faulted = true
		if s.reason == "" {
			s.halt(msg.Reason)
		}
	case *local.Reopen:
		s.plan = msg
		if s.reason == "" {
			s.halt(msg.Reason)
		}
	case *actor.Restarting, *actor.Stopping:
		if s.opening != nil {
			<-s.opening
		}
	}
}

func (s *supervisor) start() {
	if s.spawned {
		s.halt(s.ctx.Cause())
		return
	}
	s.spawned, s.reason = true, "the broker is starting"
	state := new(writerState)
	s.spawn(s.Writer, actorkit.Props(s.Log, func() actorkit.Actor { return &writer{Persistence: s.Persistence, writerState: state} }, actorkit.Pinned))
	s.spawn(s.Flush, s.childProps(startFlush, actorkit.Pinned))
	s.spawn(s.Reput, s.childProps(startReput, actorkit.Pinned))
	s.spawn(s.Timers, s.childProps(startTimers))
	s.spawn(s.Clean, actorkit.Props(s.Log, func() actorkit.Actor { return &clean{Persistence: s.Persistence} }))
	s.spawn(s.Replica, s.ReplicaProps)
	s.resume()
}

func (s *supervisor) spawn(child *actor.PID, props *actor.Props) {
	_, err := s.ctx.SpawnNamed(props, path.Base(child.Id))
	s.ctx.FailOn(err)
}

func (s *supervisor) children() []*actor.PID {
	return []*actor.PID{s.Timers, s.Reput, s.Flush, s.Writer, s.Replica, s.Clean}
}

// halt makes the children let go of the store, and then opens it again.
func (s *supervisor) halt(reason string) {
	s.reason = reason
	if s.faulted {
		s.Stores.SetFault(reason)
	}
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for _, child := range s.children() {
			s.ctx.Ask(child, &local.Halt{Reason: reason}, 0, expect())
		}
	}, func(proto.Message) { // a child that fails instead of answering has let go too
		s.ctx.After(s.backoff.Next(s.ctx.Now()), s.reopen)
	})
}

func (s *supervisor) reopen() {
	done, plan, random := make(chan struct{}), s.plan, s.ctx.Rand()
	s.opening, s.plan = done, nil
	s.ctx.Go(func() (err error) {
		defer close(done)
		s.Stores.Current().Fence()
		if err := s.cutOrEmptyLog(plan); err != nil {
			return err
		}
		s.next, err = s.Open(random.Uint64)
		return err
	}, func(err error) {
		if err == nil {
			s.resume()
			return
		}
		s.faulted = true
		if err.Error() != s.reason {
			s.Log.Error("the broker is read-only until its store can be written again", "error", err)
		}
		s.halt(err.Error())
	})
}

// resume gives the recovered state to the broker actor first, so that the queues
// exist before reput has entries for them.
func (s *supervisor) resume() {
	s.ctx.Ask(s.Broker, s.next, 0, func(answer proto.Message) {
		if actorkit.Refusal(answer) != nil {
			s.ctx.After(s.backoff.Next(s.ctx.Now()), s.resume)
			return
		}
		if s.faulted {
			s.Log.Info("the store is recovered and takes writes again")
		}
		s.flushTold.Store(false) // a halted flush drops Unsynced
		for _, child := range s.children() {
			s.ctx.Request(child, s.next) // not as a notice, which a child that fails on it would get again when it is out of date
		}
		s.reason, s.next, s.faulted = "", nil, false
		s.Stores.SetFault("")
	})
}

// Open recovers the store and publishes it. It returns the state at the log's end.
func (p *Persistence) Open(random func() uint64) (*local.Recovered, error) {
	number, settings := uint64(1), p.View.Settings()
	var previous *storage.Store
	if opened := p.Stores.Current(); opened != nil {
		number = opened.Number + 1
		if !p.logEmptied {
			previous = opened.Store
		}
	}
	store, ledger, err := storage.Open(p.Folder, storage.Options{SegmentBytes: settings.SegmentBytes, Random: random, Log: p.Log, Role: settings.Role}, previous)
	if err != nil {
		return nil, err
	}
	role := store.Log.ReplicaState().Role
	syncs := settings.SyncFlush || settings.SyncMaster || role != commitlog.Master
	opened := view.NewOpenStore(number, store, role, syncs, p.OpeningLeadership(settings, store.Log.ReplicaState(), p.View.Leadership()))
	p.resumeAges(opened, ledger)
	p.Stores.Publish(opened)
	p.logEmptied = false
	return &local.Recovered{Opening: number, State: ledger.Checkpoint()}, nil
}

// cutOrEmptyLog cuts or empties the log, as the replica has asked.
func (p *Persistence) cutOrEmptyLog(plan *local.Reopen) error {
	store := p.Stores.Current().Store
	if plan != nil && plan.CutAt != nil {
		bytes := store.Log.End() - *plan.CutAt
		sideFile, err := store.Cut(*plan.CutAt)
		if err != nil {
			return err
		}
		if sideFile != "" {
			p.Log.Warn("cut the end of the commit log, which the group's log does not have", "logOffset", *plan.CutAt, "bytes", bytes, "keptIn", sideFile)
		}
	}
	if plan.GetResetTo() == nil {
		return nil
	}
	p.logEmptied = true
	return store.Reset(plan.ResetTo)
}

// child is the actor that runs flush, reput or timers, which keep nothing from one opening of the store
// to the next. It starts a worker for each opening, and ends it at a Halt. A restart waits for recovery.
type child struct {
	*Persistence
	start func(*workerContext, *messages.Checkpoint) worker
	// context and worker are nil while halted.
	context *workerContext
	worker  worker
	// haltedReput still says what groups have popped, so that a broker whose disk fails can report lag.
	haltedReput *reput
}

// worker is flush, reput or timers. It gets only the messages of its own opening.
type worker interface {
	receive(message any)
	halt()
}

// workerContext is what a worker has for as long as one opening of the store lasts.
type workerContext struct {
	*Persistence
	ctx    *actorkit.Context
	opened *view.OpenStore
	halted bool
}

func (p *Persistence) childProps(start func(*workerContext, *messages.Checkpoint) worker, options ...actorkit.Option) *actor.Props {
	return actorkit.Props(p.Log, func() actorkit.Actor { return &child{Persistence: p, start: start} }, options...)
}

func (c *child) Receive(ctx *actorkit.Context) {
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		c.reportRestart(ctx)
	case *actor.Restarting:
		c.halt()
	case *local.Halt:
		c.halt()
		ctx.Respond(&messages.Done{})
	case *local.Recovered:
		if opened := c.Stores.Current(); opened.Number == msg.Opening {
			c.context = &workerContext{Persistence: c.Persistence, ctx: ctx, opened: opened}
			c.worker, c.haltedReput = c.start(c.context, msg.State), nil
		}
	default:
		c.pass(ctx, msg)
	}
}

// pass gives the worker a message, unless it is halted or the message is of another opening. A request is then refused.
func (c *child) pass(ctx *actorkit.Context, message any) {
	numbered, isNumbered := message.(interface{ GetOpening() uint64 })
	if c.worker != nil && (!isNumbered || numbered.GetOpening() == c.context.opened.Number) {
		c.worker.receive(message)
		return
	}
	if c.haltedReput != nil && c.haltedReput.answerPops(message) {
		return
	}
	switch message.(type) {
	case *local.GetPopGroups, *local.MeasurePops, *local.GetKeptClaims:
		ctx.Respond(beingRecovered())
	case *local.GetLedger, *local.TakeCheckpoint, *local.WriteCheckpoint, *local.GetTimerIndex, *messages.GetTimers, *local.CarryFrom:
		ctx.Respond(beingRecovered())
	}
}

func (c *child) halt() {
	if c.worker != nil {
		c.context.halted = true
		c.worker.halt()
		c.haltedReput, _ = c.worker.(*reput)
	}
	c.context, c.worker = nil, nil
}

// ask waits for an answer with no time-out, and drops one that comes after the halt.
func (c *workerContext) ask(target *actor.PID, request proto.Message, then func(answer proto.Message)) {
	c.ctx.Ask(target, request, 0, func(answer proto.Message) {
		if !c.halted {
			then(answer)
		}
	})
}

// reportRestart tells the supervisor that a child has failed. The new instance is halted until recovery.
func (p *Persistence) reportRestart(ctx *actorkit.Context) {
	if ctx.Cause() != "" {
		ctx.Send(p.Supervisor, &local.Fault{Reason: ctx.Cause()})
	}
}

func beingRecovered() *messages.Error {
	return messages.Errorf(messages.Error_UNAVAILABLE, "the store is being recovered")
}
