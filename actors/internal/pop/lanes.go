package pop

import (
	"math"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/claims"
)

// This file keeps a popper in step with its group. The group has a track for each filter, as it has for
// members that pull, and so decides where a filter starts, how long it is waited for, and what the lag is.

const (
	// The group hears of progress within reportDelay.
	reportDelay = 100 * time.Millisecond
	// Messages are taken only if the tracks are no older than tracksFresh, since members may have pulled.
	// While there are claims, they are read at idleSyncInterval anyway.
	tracksFresh      = time.Second
	idleSyncInterval = 10 * time.Second
)

// lane is one filter's way through the queue. All lanes share the claims, so a message goes to one member that wants it.
type lane struct {
	key    filter.Key
	filter *filter.Shared
	// Once it has started, every message from from up to next that the filter wants is claimed or done with.
	from, next int64
	started    bool
	// fromFirst is that of the pop which made it.
	fromFirst bool
	// tracked and rewinds are as in local.SyncPops.
	tracked, rewinds bool
	// unwanted is the set of claims whose messages it has read, and does not want.
	unwanted claims.Table
}

func newLane(key filter.Key) *lane { return &lane{key: key, filter: filter.Share(key.Subscription())} }

// groupSync is what a popper has heard from its group.
type groupSync struct {
	tracks   []*local.Narrowing_Span
	syncedAt time.Time
	// epoch is the group's. Progress counts only once the writer has confirmed the token in it, so none is from before a reset.
	epoch, confirmedEpoch uint64
	// unreported: something has been saved since the last sync.
	unreported bool
}

func (p *popper) laneFor(key filter.Key) *lane {
	if at := slices.IndexFunc(p.lanes, func(l *lane) bool { return l.key == key }); at >= 0 {
		return p.lanes[at]
	}
	return nil
}

// syncDue is when the group is next to be asked with no job at hand, or zero for never.
func (p *popper) syncDue() time.Time {
	switch {
	case p.unreported:
		return p.syncedAt.Add(reportDelay)
	case p.table.Len() > 0:
		return p.syncedAt.Add(idleSyncInterval)
	}
	return time.Time{}
}

// needsSync reports whether the group must be asked before a take, which may be nil.
func (p *popper) needsSync(take *local.TakeMessages) bool {
	age, due := p.ctx.Since(p.syncedAt), p.syncDue()
	switch {
	case p.syncedAt.IsZero() || !due.IsZero() && !p.ctx.Now().Before(due):
		return true
	case take == nil:
		return age >= tracksFresh && p.table.HasDying() && !p.deadLetterPause.Pending()
	}
	l := p.laneFor(filter.SpelledKey(take.Pop.Subscription))
	return l == nil || !l.started || age >= tracksFresh
}

// sync reports each lane's progress to the group, and follows its tracks. It starts a lane for the first job, if that needs one.
func (p *popper) sync() {
	p.lanes = slices.DeleteFunc(p.lanes, func(l *lane) bool { return !l.started })
	if len(p.jobs) > 0 {
		take, _ := p.jobs[0].request.(*local.TakeMessages)
		if take != nil && p.laneFor(filter.SpelledKey(take.Pop.Subscription)) == nil {
			l := newLane(filter.SpelledKey(take.Pop.Subscription))
			l.fromFirst, p.lanes = take.Pop.FromFirst, append(p.lanes, l)
		}
	}
	request := &local.SyncPops{Topic: p.topic, QueueId: p.id.Queue, Epoch: p.confirmedEpoch}
	for _, l := range p.lanes {
		progress := &local.SyncPops_Lane{Filter: l.filter.Subscription, Tracked: l.tracked, Rewinds: l.rewinds}
		if l.started {
			progress.DoneTo = new(min(l.next, p.table.First()))
		}
		request.Lanes = append(request.Lanes, progress)
	}
	var group *actor.PID
	if found := p.view.Group(p.group); found != nil {
		group = found.PID
	}
	await(p, group, request, p.pause, func(answer *local.PopTracks) {
		await(p, p.view.Queue(p.id), &messages.GetQueue{}, p.pause, func(bounds *messages.QueueState) {
			p.tracks, p.epoch, p.bounds = answer.Tracks, answer.Epoch, bounds
			p.syncedAt, p.unreported = p.ctx.Now(), false
			p.followTracks()
			p.dropExpired()
			p.startLane()
		})
	})
}

func (p *popper) trackOf(l *lane) *local.Narrowing_Span {
	at := slices.IndexFunc(p.tracks, func(track *local.Narrowing_Span) bool { return filter.SpelledKey(track.Filter) == l.key })
	if at < 0 {
		return nil
	}
	return p.tracks[at]
}

// followTracks passes over what members have pulled, and drops the lanes of forgotten filters.
// A track that is past the queue's end says nothing, and is brought back.
func (p *popper) followTracks() {
	p.lanes = slices.DeleteFunc(p.lanes, func(l *lane) bool {
		track := p.trackOf(l)
		if !l.started {
			return false
		}
		if track == nil {
			p.cursorsChanged = true
			return true
		}
		l.tracked, l.rewinds = true, track.To > p.bounds.MaxOffset
		if track.To > l.next && !l.rewinds {
			l.from, l.next, p.cursorsChanged = track.To, track.To, true
		}
		return false
	})
	doneTo := int64(math.MaxInt64)
	for _, track := range p.tracks {
		doneTo = min(doneTo, track.To)
	}
	if doneTo <= p.bounds.MaxOffset {
		p.endClaimsBefore(doneTo)
	}
	if p.table.Len() == 0 {
		for _, l := range p.lanes {
			l.unwanted = claims.Table{}
		}
	}
}

// endClaimsBefore forgets the claims that a commit has passed. Their messages leave the lanes, so that none looks acknowledged.
func (p *popper) endClaimsBefore(offset int64) {
	if ended := p.table.EndBefore(offset, func(claims.Claim) bool { return true }); ended == 0 {
		return
	}
	for _, l := range p.lanes {
		l.from, p.cursorsChanged = min(max(l.from, offset), l.next), true
	}
}

// dropExpired forgets the claims whose messages are past retention, unless they keep them.
func (p *popper) dropExpired() {
	topic := p.view.Generations.Get(p.id.Generation)
	p.warnOfLoss(p.table.EndBefore(p.bounds.MinOffset, func(c claims.Claim) bool { return !p.view.KeepsClaim(topic, c.DueMS) }))
}

func (p *popper) warnOfLoss(count int) {
	if count > 0 {
		p.log.Warn("messages have expired before their consumer group acknowledged them", "group", p.group, "topic", p.topic, "queue", p.id.Queue, "messages", count)
	}
}

// startLane starts the lane that sync has added, if any: at its track, or else where the queue says that the group starts.
func (p *popper) startLane() {
	at := slices.IndexFunc(p.lanes, func(l *lane) bool { return !l.started })
	if at < 0 {
		return
	}
	l := p.lanes[at]
	start := func(offset int64) {
		l.from, l.next, l.started, l.tracked, p.cursorsChanged = offset, offset, true, true, true
	}
	switch track, end := p.trackOf(l), p.bounds.MaxOffset; {
	case track == nil:
		p.refuseTakes(l.key, messages.Errorf(messages.Error_UNAVAILABLE, "group %s has its limit of different filters on topic %s, and this one must wait", p.group, l.key.Topic))
	case track.To > end: // the queue says whether a lost tail has had that offset
		pull := &messages.Pull{Topic: p.topic, QueueId: p.id.Queue, Offset: track.To, MaxMessages: 1, Subscription: new(messages.Subscription), Resumes: true}
		await(p, p.view.Queue(p.id), pull, p.pause, func(pulled *messages.Pulled) { start(min(pulled.NextOffset, end)) })
	case track.To >= 0:
		start(track.To)
	case l.fromFirst:
		start(p.bounds.MinOffset)
	default:
		request := &messages.GetOffset{Group: p.group, Topic: p.topic, QueueId: p.id.Queue, FromTimeMs: new(p.nowMS())}
		await(p, p.view.Queue(p.id), &local.FindStart{Request: request}, func(refusal *messages.Error) {
			if refusal.Code == messages.Error_NOT_FOUND {
				start(end)
			} else {
				p.pause(refusal)
			}
		}, func(found *messages.Offset) { start(min(found.Offset, end)) })
	}
}

// refuseTakes answers the jobs that take with a filter.
func (p *popper) refuseTakes(key filter.Key, refusal *messages.Error) {
	p.jobs = slices.DeleteFunc(p.jobs, func(j *job) bool {
		take, isTake := j.request.(*local.TakeMessages)
		refused := isTake && filter.SpelledKey(take.Pop.Subscription) == key
		if refused {
			j.answer(refusal)
		}
		return refused
	})
}

// wanted selects the messages that are for a lane. Which retries are, depends on the group's other filters too.
func (p *popper) wanted(l *lane) *local.Narrowing {
	narrowing := &local.Narrowing{Retries: p.retries, Spans: []*local.Narrowing_Span{{Filter: l.filter.Subscription, Own: true}}}
	for _, track := range p.tracks {
		if p.retries && filter.SpelledKey(track.Filter) != l.key {
			narrowing.Spans = append(narrowing.Spans, &local.Narrowing_Span{Filter: track.Filter})
		}
	}
	return narrowing
}

// unread selects those of them that have not been popped or pulled under another filter. It is nil for everything.
func (p *popper) unread(l *lane) *local.Narrowing {
	narrowing := p.wanted(l)
	for _, track := range p.tracks {
		if track.To > l.next && track.To <= p.bounds.MaxOffset {
			narrowing.Spans = append(narrowing.Spans, track)
		}
	}
	for _, other := range p.lanes {
		if other.next > l.next {
			narrowing.Spans = append(narrowing.Spans, &local.Narrowing_Span{Filter: other.filter.Subscription, From: other.from, To: other.next})
		}
	}
	if len(narrowing.Spans) == 1 && !p.retries && l.key.Expression == filter.Everything {
		return nil
	}
	return narrowing
}
