package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/consumequeue"
)

const (
	defaultPullBytes = 256 << 10
	maxPullBytes     = 4 << 20
	maxPullMessages  = 4096
	maxHold          = time.Minute
	// A held pull counts against the budget as heldPullBytes, and
	// a filter that it brings as filterGrowth times its length, for its compiled form.
	heldPullBytes = 2 << 10
	filterGrowth  = 32
	// A pull this close to the queue's end reads what was just written, from memory.
	tailMessages = 512
	// A slow reader that was sent to a slave which lacks its offset goes back to the master after this long.
	outsideHold  = time.Second
	confirmPause = 5 * time.Millisecond
)

// pull is a Pull that has been checked. Its offset moves on past what does not match.
type pull struct {
	asker *actor.PID
	group string
	// selection has no filter. Each read meters the pull's own, which may be nil.
	selection consumequeue.Selection
	filter    filter.Filter
	askedFor  int64
	resumes   bool
	until     time.Time
	mayWait   bool
	wasHeld   bool
	costBytes int64
	// recentBytes is set if slow readers are sent to a slave.
	recentBytes *int64
	slow        bool
	// endConfirmed: the queue has had every message that another replica may have served before this pull came.
	endConfirmed bool
	// filterCost is that of its slices so far, and readBy is when the last of them must begin.
	filterCost time.Duration
	readBy     time.Time
}

func (p *pull) reader() reader { return reader{actorkit.SessionOf(p.asker), p.group} }

// onPull checks a pull, and then answers or holds it. guided is nil unless it has come through its group.
func (q *queue) onPull(asker *actor.PID, msg *messages.Pull, guided *local.GuidedPull) {
	q.keepChoice(asker, msg)
	settings := q.View.Settings()
	subscription, refusal := q.subscription(asker, msg)
	if refusal == nil {
		refusal = subscription.Refusal(settings)
	}
	if refusal != nil {
		q.ctx.Answer(asker, refusal)
		return
	}
	hold := time.Duration(min(max(msg.HoldMs, 0), cmp.Or(guided.GetLongestHoldMs(), maxHold.Milliseconds()))) * time.Millisecond
	if !settings.LongPolling {
		hold = min(hold, settings.ShortPollTime)
	}
	p := &pull{asker: asker, group: msg.Group, askedFor: msg.Offset, resumes: msg.Resumes, mayWait: hold > 0, until: q.ctx.Now().Add(hold), selection: consumequeue.Selection{
		Offset:      msg.Offset,
		MaxMessages: int(min(max(msg.MaxMessages, 1), maxPullMessages)),
		MaxBytes:    int(min(cmp.Or(max(msg.MaxBytes, 0), defaultPullBytes), maxPullBytes)),
		Host:        settings.Host(),
	}, costBytes: heldPullBytes + filterGrowth*int64(len(msg.Subscription.GetExpression()))}
	p.filter = filter.Narrow(q.filter(asker, msg, subscription, settings), guided.GetNarrowing())
	if group := q.View.Groups.Get(msg.Group); group != nil {
		group.Meters.NotePull(q.id, actorkit.SessionOf(asker), p.until)
	}
	if settings.SlaveReads {
		p.recentBytes = new(q.View.RecentBytes())
		if _, outside := q.position(p); outside {
			p.until = q.ctx.Now().Add(min(hold, outsideHold))
		}
	}
	q.try(p)
}

// position is a pull's offset, brought inside the queue if only offsets that name no
// message lie between. Clients pause for up to 10 s when they are told that one is illegal.
// outsideOnFollower: the offset is not corrected, since the master may have the messages.
func (q *queue) position(p *pull) (offset int64, outsideOnFollower bool) {
	offset, start, end := p.selection.Offset, q.entries.Start(), q.entries.End()
	switch {
	case start <= offset && offset <= end:
		return offset, false
	case offset >= 0 && offset < start && q.entries.Untrimmed(q.config()):
		return start, false
	case !q.View.Leadership().Leader:
		return offset, true
	case offset > end && q.entries.Awaits(q.config(), offset):
		return end, false
	}
	return offset, false
}

// try answers a pull, or holds it if there is nothing for it yet.
func (q *queue) try(p *pull) {
	offset, outsideOnFollower := q.position(p)
	start, end := q.entries.Start(), q.entries.End()
	switch {
	case (offset == end || outsideOnFollower) && q.ctx.Now().Before(p.until):
		q.hold(p)
	case outsideOnFollower:
		q.ctx.Answer(p.asker, &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_ONE, NextOffset: offset, MinOffset: start, MaxOffset: end})
	case p.askedFor > end && !p.endConfirmed && q.hasReplicas():
		q.confirmEnd(p, q.View.Opened().Reader.Log.End(), q.ctx.Now().Add(outsideHold))
	case offset == end && p.askedFor > end:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_ONE, NextOffset: p.askedFor})
	case offset > end && p.resumes:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_BADLY, NextOffset: start})
	case offset == end && offset != p.askedFor:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_NO_MATCHED_MESSAGE, NextOffset: end})
	case end == 0:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_NO_MESSAGE_IN_QUEUE})
	case offset == end:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_ONE, NextOffset: end})
	case offset < start:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_OFFSET_TOO_SMALL, NextOffset: start})
	case offset > end:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_BADLY, NextOffset: end})
	default:
		q.read(p, offset)
	}
}

func (q *queue) hasReplicas() bool { return q.View.Leadership().Voting || q.View.Opened().Copied() }

// confirmEnd tries a pull again once the queue has taken the log up to an offset. A reader that is past the queue's end
// may have come from a replica that applied the last messages sooner, and must not be sent back for that.
func (q *queue) confirmEnd(p *pull, logEnd int64, givesUp time.Time) {
	switch {
	case q.View.Opened().Readable() >= logEnd:
		q.ctx.Later(func() { q.tryConfirmed(p) }) // the last entries may still be in the mailbox
	case q.ctx.Now().Before(givesUp):
		q.ctx.After(confirmPause, func() { q.confirmEnd(p, logEnd, givesUp) })
	default:
		q.reply(p, &messages.Pulled{Status: messages.Pulled_OFFSET_OVERFLOW_ONE, NextOffset: p.askedFor})
	}
}

func (q *queue) tryConfirmed(p *pull) {
	if q.deleted {
		q.ctx.Answer(p.asker, catalog.NoTopic(q.topic))
		return
	}
	q.followOpening()
	p.endConfirmed = true
	q.try(p)
	p.endConfirmed = false // should it be held, for the next time
}

// deliver answers a pull with what was read. One that was held, and has found only other tags,
// is held again. One that finds only those as it arrives is told so at once, as RocketMQ does.
func (p *pull) deliver(q *queue, result proto.Message) {
	found := result.(readResult)
	if len(found.Records) > messages.MaxServedBytes {
		p.deliverOversized(q, found)
		return
	}
	if group := q.View.Groups.Get(p.group); group != nil && found.count > 0 {
		group.Meters.AddPulled(q.topic, found.count, len(found.Records))
	}
	now := q.ctx.Now()
	q.noteRead(p, found.passed-1, now)
	switch {
	case found.count == 0 && found.interrupted && !found.reachedEnd:
		p.selection.Offset, p.filterCost = found.NextOffset, p.filterCost+found.filterCost
		q.read(p, found.NextOffset)
	case found.count == 0 && found.reachedEnd && p.wasHeld && now.Before(p.until):
		p.selection.Offset, p.filterCost = found.NextOffset, 0
		q.try(p)
	default:
		p.slow = found.slow
		q.reply(p, found.Pulled)
	}
}

// reply answers a pull, with the queue's bounds and the broker that its reader should ask next.
func (q *queue) reply(p *pull, pulled *messages.Pulled) {
	pulled.MinOffset, pulled.MaxOffset = q.entries.Start(), q.entries.End()
	if group := q.View.Groups.Get(p.group); p.recentBytes != nil && group != nil {
		pulled.SuggestedBrokerId = group.Config.GetBrokerId()
		if p.slow {
			pulled.SuggestedBrokerId = group.Config.GetSlowBrokerId()
		}
	}
	q.ctx.Answer(p.asker, pulled)
}

// filter is the subscription's own, except on a retry topic, where SQL92 applies only if the settings say so.
func (q *queue) filter(asker *actor.PID, msg *messages.Pull, subscription *view.Subscription, settings *brokerconfig.Settings) filter.Filter {
	switch {
	case !messages.IsRetryTopic(q.topic):
	case !settings.FilterRetries && subscription.IsSQL():
		return nil
	case settings.FilterRetries && settings.PropertyFilter && subscription.Filter == nil && msg.Group != "":
		return newByOrigin(q.View.Groups.Get(msg.Group).Live.Subscriptions(), actorkit.SessionOf(asker))
	}
	return subscription.Filter
}

// byOrigin holds each retried message to the reader's SQL92 filter on the topic that it came from.
type byOrigin struct {
	subscriptions *view.Subscriptions
	reader        actorkit.Session
	conditions    int
}

func newByOrigin(subscriptions *view.Subscriptions, reader actorkit.Session) byOrigin {
	f := byOrigin{subscriptions: subscriptions, reader: reader}
	for _, origin := range subscriptions.ByTopic(reader) {
		if origin.Filter != nil {
			f.conditions = max(f.conditions, origin.Filter.Conditions())
		}
	}
	return f
}

func (byOrigin) MayMatch(int32) bool { return true }

// Conditions counts those of the reader's costliest filter.
func (f byOrigin) Conditions() int { return f.conditions }

func (f byOrigin) Matches(record messages.Record) bool {
	origin := f.subscriptions.Of(f.reader, string(record.Properties().Get(messages.PropertyRetryTopic)))
	return !origin.IsSQL() || origin.Bad != nil || origin.Filter.Matches(record)
}

// subscription is the one that a pull carries, or else the one in its sender's last heartbeat.
func (q *queue) subscription(asker *actor.PID, msg *messages.Pull) (*view.Subscription, *messages.Error) {
	if msg.Subscription != nil {
		if !q.compiled.Wants(msg.Subscription) {
			q.compiled = view.Compile(msg.Subscription)
		}
		return q.compiled, nil
	}
	group := q.View.Groups.Get(msg.Group)
	announced := group.Live.Subscriptions().Of(actorkit.SessionOf(asker), q.topic)
	if announced == nil {
		return nil, messages.Errorf(messages.Error_NO_SUBSCRIPTION, "no heartbeat has announced this client's subscription to %s in group %s", q.topic, msg.Group)
	}
	if announced.Version < msg.SubscriptionVersion {
		return nil, messages.Errorf(messages.Error_STALE_SUBSCRIPTION, "the subscription to %s in group %s is newer than the last heartbeat", q.topic, msg.Group)
	}
	if announced.Broadcast && !group.Config.GetBroadcastEnabled() {
		return nil, messages.Errorf(messages.Error_NO_PERMISSION, "group %s may not broadcast", msg.Group)
	}
	return announced, nil
}

// hold keeps a pull until a message comes or its time is up.
func (q *queue) hold(p *pull) {
	if q.deleted {
		q.ctx.Answer(p.asker, catalog.NoTopic(q.topic))
		return
	}
	if waiting := q.View.Budget.Waiting; p.wasHeld {
		waiting.Add(p.costBytes)
	} else if !waiting.TryTake(p.costBytes) {
		q.ctx.Answer(p.asker, messages.Errorf(messages.Error_UNAVAILABLE, "%v", waiting.Full()))
		return
	}
	p.wasHeld = true
	q.held = append(q.held, p)
	if !q.expiry.Pending() || p.until.Before(q.expiryAt) {
		q.expiry.Stop()
		q.expiry, q.expiryAt = q.ctx.After(p.until.Sub(q.ctx.Now()), q.wake), p.until
	}
}

// wake tries every held pull again. Each stays on the list until its turn is over,
// so that a restart in between forgets none.
func (q *queue) wake() {
	for range len(q.held) {
		q.try(q.held[0])
		q.View.Budget.Waiting.Return(q.held[0].costBytes)
		q.held[0], q.held = nil, q.held[1:]
	}
}

// release ends the waits of a group's pulls. One that is being read might otherwise be held again.
func (q *queue) release(group string) {
	pulls := slices.Clone(q.held)
	for _, r := range q.interruptibleReads() {
		if r.pull != nil {
			pulls = append(pulls, r.pull)
		}
	}
	for _, p := range pulls {
		if p.group == group {
			p.until = time.Time{}
		}
	}
	q.wake()
}

func (q *queue) refuseHeld(refusal *messages.Error) {
	held := q.held
	q.held = nil
	for _, p := range held {
		q.View.Budget.Waiting.Return(p.costBytes)
		q.ctx.Answer(p.asker, refusal)
	}
}
