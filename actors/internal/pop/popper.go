package pop

import (
	"math"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/pop/inflight"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// So many jobs share one record, unless their answers have so many bytes first.
	maxUnsavedJobs  = 256
	maxUnsavedBytes = maxPopBytes
	// While a popper cannot go on, it tries again after stallPause, and refuses the jobs that have waited for jobPatience.
	stallPause  = 25 * time.Millisecond
	jobPatience = time.Second
	// minExpiryGapMS bounds how often claims with many different times wake the actor.
	minExpiryGapMS = 10
	// A smaller change of the wall clock is taken as time passing.
	minClockStepMS = 1000
)

func popperProps(s *shared, group, topic string, id messages.QueueID, dispatcher *actor.PID) *actor.Props {
	return actorkit.Props(s.log, func() actorkit.Actor {
		return &popper{shared: s, group: group, topic: topic, id: id, dispatcher: dispatcher, retries: topic == messages.RetryTopic(group)}
	})
}

// popper owns what one group has popped from one queue. It takes TakeMessages and SettleReceipts from its
// dispatcher. It does one step at a time, as next chooses, and the jobs that arrive during a save share the following one.
// A restart answers the jobs that it had, and loads the state again.
type popper struct {
	*shared
	group, topic string
	id           messages.QueueID
	dispatcher   *actor.PID
	// retries: the queue is one of the group's retry topic.
	retries bool

	ctx     *actorkit.Context
	replies actorkit.PendingReplies
	// jobs have yet to run, and unsaved ones wait for their changes to be in the log.
	jobs, unsaved []*job
	// unsavedBytes counts the messages that those have taken.
	unsavedBytes int
	// busy: a step waits for another actor. outdated: the state must be loaded before it is used.
	busy, outdated bool
	// state is nil before the first load.
	*state
	// counted is this popper's part of the broker's claims.
	counted int
	// orderedUntil is how long a pop that asks for order keeps it on.
	orderedUntil time.Time
	// told is the last Stock, or nil if the dispatcher needs one anyway.
	told *local.Stock
	// watching: the queue has an AwaitMessages.
	watching bool
	// Nothing runs while stall is pending, and no dead letter moves while deadLetterPause is.
	stall, deadLetterPause, alarm *actorkit.Timer
	alarmMS                       int64
	// movedDeadLetters: no job has run since, so one has the next turn. deadLetterFault is the last that was logged.
	movedDeadLetters bool
	deadLetterFault  string
}

// state is all that a popper has from the log, the group and the queue.
type state struct {
	token uint64
	table *inflight.Table
	lanes []*lane
	// cursorsChanged: the log does not have the lanes' cursors.
	cursorsChanged bool
	// expiryMS is a time before which no claim is due.
	expiryMS int64
	// leadMS is how far the wall clock was ahead of the machine's uptime when the due times were last right.
	leadMS int64
	// bounds are the queue's, as last heard.
	bounds *messages.QueueState
	groupSync
}

// job is a request, with its result once it has run.
type job struct {
	request, result proto.Message
	answer          func(proto.Message)
	since           time.Time
	// rerun: it has run before, and its changes may or may not be in the log.
	rerun bool
	// lease is for the records in its result.
	lease *budget.Lease
}

func (j *job) finish(answer proto.Message) {
	j.answer(answer)
	j.lease.Release()
}

func (p *popper) Receive(ctx *actorkit.Context) {
	p.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started, *local.ReloadPops:
		p.outdated = true
		p.stall.Stop()
	case *local.TakeMessages, *messages.SettleReceipts:
		p.jobs = append(p.jobs, &job{request: msg.(proto.Message), answer: p.replies.Defer(ctx), since: ctx.Now()})
		if len(p.jobs) == 1 {
			p.stall.Stop()
		}
	case *local.MemberLeft:
		p.jobs = append(p.jobs, &job{request: msg, answer: func(proto.Message) {}, since: ctx.Now()})
	case *actor.Restarting, *actor.Stopping:
		p.replies.Abandon(ctx)
		p.count(0)
		return
	default:
		return
	}
	p.advance()
}

// advance takes steps until one has to wait, or there is nothing to do.
func (p *popper) advance() {
	for !p.busy && !p.stall.Pending() {
		if refusal := p.unusable(); refusal != nil {
			p.standDown(refusal)
			return
		}
		step := p.next()
		if step == nil {
			p.rest()
			return
		}
		step()
	}
}

// next returns the step to take, or nil. Only jobs run while there are unsaved changes.
func (p *popper) next() func() {
	if p.outdated {
		return p.load
	}
	p.expire()
	var take *local.TakeMessages
	if len(p.jobs) > 0 {
		take, _ = p.jobs[0].request.(*local.TakeMessages)
	}
	p.followOrder(take)
	needsSync := p.needsSync(take)
	ready := len(p.jobs) > 0 && !needsSync && (take == nil || !p.table.HasUnread())
	unsaved := len(p.unsaved) > 0 || p.hasChanges()
	moveDeadLetters := p.table.HasDying() && !p.deadLetterPause.Pending()
	switch {
	case unsaved && ready && len(p.unsaved) < maxUnsavedJobs && p.unsavedBytes < maxUnsavedBytes:
		return p.runJob
	case unsaved:
		return p.save
	case needsSync:
		return p.sync
	case moveDeadLetters && (len(p.jobs) == 0 || !p.movedDeadLetters):
		return p.moveDeadLetters
	case ready:
		return p.runJob
	case p.table.HasUnread():
		return p.readMessageGroups
	}
	return nil
}

// unusable says why the popper has nothing to do here, or is nil.
func (p *popper) unusable() *messages.Error {
	switch leadership := p.view.Leadership(); {
	case !leadership.Leader:
		return leadership.Refusal()
	case p.view.Queue(p.id) == nil:
		return catalog.NoTopic(p.topic)
	case p.view.Group(p.group) == nil:
		return catalog.NoGroup(p.group)
	}
	return nil
}

// standDown refuses all jobs and drops the state. A job, or ReloadPops, starts it again.
func (p *popper) standDown(refusal *messages.Error) {
	p.takeBackUnsaved()
	p.refuseJobs(refusal, 0)
	if p.state != nil { // the dispatcher must ask again
		p.ctx.Send(p.dispatcher, p.newStock())
	}
	p.state, p.outdated = nil, true
	p.count(0)
}

// takeBackUnsaved has the jobs whose changes were not saved run again.
func (p *popper) takeBackUnsaved() {
	for _, j := range p.unsaved {
		j.rerun = true
	}
	p.jobs, p.unsaved, p.unsavedBytes = append(p.unsaved, p.jobs...), nil, 0
}

// refuseJobs answers those that have waited for a time.
func (p *popper) refuseJobs(refusal *messages.Error, waited time.Duration) {
	p.jobs = slices.DeleteFunc(p.jobs, func(j *job) bool {
		switch {
		case p.ctx.Since(j.since) < waited:
			return false
		case j.rerun:
			j.finish(messages.Errorf(messages.Error_UNCERTAIN, "%s", refusal.Text))
		case refusal.Code == messages.Error_UNCERTAIN: // of the step, and not of this job
			j.finish(messages.Errorf(messages.Error_UNAVAILABLE, "%s", refusal.Text))
		default:
			j.finish(refusal)
		}
		return true
	})
}

// pause stops for a moment after a step has been refused.
func (p *popper) pause(refusal *messages.Error) {
	p.refuseJobs(refusal, jobPatience)
	pause := retryPause
	if len(p.jobs) > 0 {
		pause = stallPause
	}
	p.stall = p.ctx.After(pause, p.advance)
}

// await is a step's wait for another actor. It calls then with the result, or else refused.
func await[T proto.Message](p *popper, target *actor.PID, request proto.Message, refused func(*messages.Error), then func(T)) {
	if target == nil {
		refused(messages.Errorf(messages.Error_UNAVAILABLE, "group %s or topic %s has just been deleted", p.group, p.topic))
		return
	}
	p.busy = true
	p.ctx.Ask(target, request, askTimeout, func(answer proto.Message) {
		p.busy = false
		if result, refusal := actorkit.As[T](answer); refusal != nil {
			refused(refusal)
		} else {
			then(result)
		}
		p.advance()
	})
}

// load replaces the state with the log's.
func (p *popper) load() {
	p.takeBackUnsaved()
	p.outdated = false // a ReloadPops that comes meanwhile sets it again
	refused := func(refusal *messages.Error) {
		p.outdated = true
		p.pause(refusal)
	}
	await(p, p.writer, &local.LoadPops{Group: p.group, Generation: p.id.Generation, QueueId: p.id.Queue}, refused, func(loaded *local.PopsLoaded) {
		await(p, p.view.Queue(p.id), &messages.GetQueue{}, refused, func(bounds *messages.QueueState) {
			var last *inflight.Table
			if p.state != nil {
				last = p.table
			}
			nowMS, leadMS := p.readClocks()
			table, err := inflight.Load(loaded.Parts, last, nowMS)
			p.ctx.FailOn(err)
			p.state, p.told, p.watching = &state{token: loaded.Token, table: table, leadMS: leadMS, bounds: bounds}, nil, false
			for _, part := range loaded.Parts {
				for _, cursor := range part.Cursors {
					l := newLane(filter.SpelledKey(cursor.Filter))
					l.from, l.next, l.started = cursor.From, cursor.Next, true
					p.lanes = append(p.lanes, l)
				}
			}
		})
	})
}

// readClocks gives the wall clock, and its lead on the machine's uptime, which changes only when it is set.
func (p *popper) readClocks() (nowMS, leadMS int64) {
	nowMS = p.nowMS()
	return nowMS, nowMS - p.view.Uptime().Milliseconds()
}

// expire deals with the claims whose time has ended. Setting the clock ends none, and prolongs none.
func (p *popper) expire() {
	nowMS, leadMS := p.readClocks()
	if stepMS := leadMS - p.leadMS; max(stepMS, -stepMS) > minClockStepMS {
		p.table.FollowClock(stepMS)
		p.leadMS, p.expiryMS = leadMS, 0
		p.alarm.Stop()
	}
	group := p.view.Group(p.group)
	if nowMS < p.expiryMS || group == nil {
		return
	}
	isMember := func(session actorkit.Session) bool { return group.Live.Subscriptions().Has(session) }
	p.expiryMS = p.table.Expire(nowMS, max(int64(group.Config.MaxRetries), 0)+1, isMember)
}

// runJob begins the first job.
func (p *popper) runJob() {
	j := p.jobs[0]
	p.jobs[0], p.jobs = nil, p.jobs[1:]
	p.unsaved, p.movedDeadLetters = append(p.unsaved, j), false
	switch msg := j.request.(type) {
	case *local.TakeMessages:
		p.take(j, msg)
	case *messages.SettleReceipts:
		j.result = p.settle(msg)
	case *local.MemberLeft:
		dueMS := p.table.Release(actorkit.Session{Address: msg.SessionAddress, ID: msg.SessionId}, p.nowMS())
		p.expiryMS = min(p.expiryMS, dueMS)
	}
}

func (p *popper) settle(msg *messages.SettleReceipts) *messages.ReceiptsSettled {
	settled, dueMS := new(messages.ReceiptsSettled), p.nowMS()+msg.InvisibleMs
	var poppedTo int64
	for _, l := range p.lanes {
		poppedTo = max(poppedTo, l.next)
	}
	for i, receipt := range msg.Receipts {
		if refusal := p.table.Settle(receipt, msg.Outcome, dueMS, receipt.Offset >= 0 && receipt.Offset < poppedTo); refusal != nil {
			settled.Refusals = append(settled.Refusals, &messages.ReceiptsSettled_Refusal{Receipt: uint32(i), Error: refusal})
		}
	}
	if msg.Outcome != messages.SettleReceipts_ACKNOWLEDGE {
		p.expiryMS = min(p.expiryMS, dueMS)
	}
	return settled
}

// hasChanges reports whether the writer must be asked: to take changes, or to confirm the token in a new epoch.
func (p *popper) hasChanges() bool {
	return p.table.Changed() || p.cursorsChanged || p.confirmedEpoch != p.epoch
}

// newChange begins a record about this group and queue.
func (p *popper) newChange(runs []byte) *messages.PopChange {
	return &messages.PopChange{Group: p.group, Generation: p.id.Generation, QueueId: p.id.Queue, Runs: runs}
}

// save puts the changes in the log, and then answers the jobs that made them.
func (p *popper) save() {
	if !p.hasChanges() {
		p.answerUnsaved()
		return
	}
	change := p.newChange(p.table.TakeChanges())
	for _, l := range p.lanes {
		if p.cursorsChanged && l.started {
			change.Cursors = append(change.Cursors, &messages.PopChange_Cursor{Filter: l.filter.Subscription, From: l.from, Next: l.next})
		}
	}
	p.cursorsChanged = false
	await(p, p.writer, &local.SavePops{Token: p.token, Change: change}, p.saveFailed, func(*messages.Done) {
		p.confirmedEpoch, p.unreported = p.epoch, true
		p.answerUnsaved()
	})
}

// saveFailed has the state loaded again, since the log may now differ from it.
func (p *popper) saveFailed(refusal *messages.Error) {
	p.outdated = true
	p.takeBackUnsaved()
	if refusal.Code == messages.Error_NOT_FOUND { // the token has ended
		refusal = messages.Errorf(messages.Error_UNAVAILABLE, "%s; try again", refusal.Text)
	}
	p.pause(refusal)
}

func (p *popper) answerUnsaved() {
	p.tellStock()
	for _, j := range p.unsaved {
		j.finish(j.result)
	}
	p.unsaved, p.unsavedBytes = nil, 0
}

// count sets this popper's part of the broker's claims.
func (p *popper) count(claims int) {
	p.claims.Add(int64(claims - p.counted))
	p.counted = claims
}

// rest tells the dispatcher what there is, and arranges to be woken by new messages and by the time.
func (p *popper) rest() {
	p.tellStock()
	p.watchQueue()
	nowMS, wakeMS := p.nowMS(), int64(math.MaxInt64)
	if p.expiryMS < math.MaxInt64 && p.table.Len() > 0 { // each second, since the wall clock may be set
		wakeMS = min(max(p.expiryMS, nowMS+minExpiryGapMS), nowMS+1000)
	}
	if due := p.syncDue(); !due.IsZero() {
		wakeMS = min(wakeMS, nowMS+due.Sub(p.ctx.Now()).Milliseconds()+1)
	}
	if wakeMS < math.MaxInt64 && (!p.alarm.Pending() || wakeMS < p.alarmMS) {
		p.alarm.Stop()
		p.alarm, p.alarmMS = p.ctx.After(time.Duration(wakeMS-nowMS)*time.Millisecond, p.advance), wakeMS
	}
}
