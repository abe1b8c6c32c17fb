package pop

import (
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/pop/inflight"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/claims"
)

// This file has the steps of a popper that read messages, and what it tells its dispatcher of them.

const (
	// A read of claimed messages has at most so many, and about so many bytes.
	readMessages = 512
	readBytes    = 1 << 20
	// maxScans bounds the reads with which one take looks for a message group that is free.
	maxScans = 4
	// Stock counts the messages that return up to enoughStock, and the queue is watched while a lane has fewer new ones.
	enoughStock  = 256
	watchTimeout = time.Minute
	// A pop that asks for order keeps it on for this long.
	orderedFor = 2 * time.Minute
)

// taking is a TakeMessages under way.
type taking struct {
	*local.TakeMessages
	job      *job
	lane     *lane
	delivery inflight.Delivery
	taken    *local.Taken
	// full: a message did not fit.
	full bool
	// groups has the message groups that it has taken from, if order is kept.
	groups map[inflight.Key]bool
}

func (t *taking) room() int {
	if t.full {
		return 0
	}
	return int(t.MaxMessages - t.taken.Count)
}

// failed ends a take whose read was refused. What it has claimed already is still delivered.
func (t *taking) failed(refusal *messages.Error) {
	if t.taken.Count == 0 {
		t.job.result = refusal
	}
}

// charge counts the records that a take has copied, in place of the read that they came from.
func (p *popper) charge(t *taking) {
	before := t.job.lease
	t.job.lease = p.view.Budget.Replies.AddLease(cap(t.taken.Records))
	before.Release()
}

// take claims messages for a job: first those that return, and then new ones.
func (p *popper) take(j *job, msg *local.TakeMessages) {
	nowMS := p.nowMS()
	t := &taking{TakeMessages: msg, job: j, lane: p.laneFor(filter.SpelledKey(msg.Pop.Subscription)), taken: new(local.Taken),
		delivery: inflight.Delivery{Ticket: msg.Ticket, NowMS: nowMS, DueMS: nowMS + msg.Pop.InvisibleMs, MaxAttempts: msg.Pop.MaxAttempts}}
	if msg.Pop.Renew {
		t.delivery.RenewFor = &actorkit.Session{Address: msg.SessionAddress, ID: msg.SessionId}
	}
	if p.table.Ordered() {
		t.groups = map[inflight.Key]bool{}
	}
	j.result, p.told = t.taken, nil
	if msg.MaxMessages == 0 {
		await(p, p.view.Queue(p.id), &messages.GetQueue{}, t.failed, func(bounds *messages.QueueState) { p.bounds = bounds })
		return
	}
	var out []int64
	if j.rerun {
		out = p.table.OutUnder(msg.Ticket)
	}
	if msg.Repeats != 0 && len(out) == 0 {
		out = p.table.OutUnder(msg.Repeats)
	}
	if msg.Repeats != 0 || len(out) > 0 {
		p.takeClaimed(t, out, func() {})
		return
	}
	p.takeClaimed(t, first(p.returning(t.lane), t.room()), func() { p.takeNew(t, 1) })
}

// first collects the first few offsets of a sequence, and sorts them.
func first(offsets iter.Seq[int64], count int) (found []int64) {
	for offset := range offsets {
		if len(found) == count {
			break
		}
		found = append(found, offset)
	}
	slices.Sort(found)
	return found
}

// returning yields the claimed messages that may go to a lane now, as far as it knows.
func (p *popper) returning(l *lane) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for offset := range p.table.Available() {
			if _, unwanted := l.unwanted.Get(offset); !unwanted && !yield(offset) {
				return
			}
		}
	}
}

// readClaimed reads the first of some claimed messages. It ends the claims of those that no longer exist.
func (p *popper) readClaimed(offsets []int64, maxBytes int32, refused func(*messages.Error), then func(found []messages.Record, all bool)) {
	await(p, p.view.Queue(p.id), &local.ReadOffsets{Offsets: offsets, MaxBytes: maxBytes}, refused, func(pulled *messages.Pulled) {
		found := slices.Collect(messages.EachRecord(pulled.Records))
		rest, lost := found, 0
		for _, offset := range offsets {
			switch {
			case len(rest) > 0 && rest[0].QueueOffset() == offset:
				rest = rest[1:]
			case offset < pulled.NextOffset:
				p.table.End(offset)
				lost++
			}
		}
		p.warnOfLoss(lost)
		then(found, pulled.NextOffset > offsets[len(offsets)-1])
	})
}

// takeClaimed delivers those of some claimed messages that the lane wants, and goes on unless the take has failed.
func (p *popper) takeClaimed(t *taking, offsets []int64, then func()) {
	if len(offsets) == 0 {
		then()
		return
	}
	p.readClaimed(offsets, t.MaxBytes, t.failed, func(found []messages.Record, all bool) {
		wanted := filter.Narrow(nil, p.wanted(t.lane))
		for _, record := range found {
			if !wanted.Matches(record) {
				t.lane.unwanted.Put(record.QueueOffset(), claims.Claim{})
			} else if fits := p.deliver(t, record); !fits {
				break
			}
		}
		p.charge(t)
		t.full = t.full || !all
		then()
	})
}

// deliver adds a message to a take and claims it, if there is room.
func (p *popper) deliver(t *taking, record messages.Record) (fits bool) {
	at := len(t.taken.Records)
	if t.room() == 0 || at+len(record) > int(t.MaxBytes) && (at > 0 || !t.AtLeastOne) {
		t.full = true
		return false
	}
	t.taken.Records = append(t.taken.Records, record...)
	t.taken.Count++
	p.unsavedBytes += len(record)
	messages.Record(t.taken.Records[at:]).SetRetries(p.table.Deliver(record, t.delivery))
	p.expiryMS = min(p.expiryMS, t.delivery.DueMS)
	if t.groups != nil {
		t.groups[inflight.KeyOf(record)] = true
	}
	return true
}

// room is how many more claims the limits allow.
func (p *popper) room() int {
	p.count(p.table.Len())
	limit := catalog.MaxClaims
	if p.claims.Load() >= catalog.MaxBrokerClaims {
		limit = catalog.AssuredClaims
	}
	room := limit - p.table.Len()
	if p.table.Ordered() {
		room = min(room, catalog.MaxHeldBack-p.table.CountWaiting())
	}
	return max(room, 0)
}

// takeNew reads on from a lane's cursor. Where order is kept, it holds back the messages whose group is out, and looks further.
func (p *popper) takeNew(t *taking, scan int) {
	l, count, maxBytes := t.lane, t.room(), t.MaxBytes-int32(len(t.taken.Records))
	if scan > 1 && count > 0 {
		count, maxBytes = readMessages, readBytes
	}
	count = min(count, p.room())
	if count == 0 || maxBytes <= 0 || l.next >= p.bounds.MaxOffset {
		return
	}
	pull := &messages.Pull{Topic: p.topic, QueueId: p.id.Queue, Offset: l.next, MaxMessages: int32(count), MaxBytes: maxBytes, Subscription: everything}
	await(p, p.view.Queue(p.id), &local.GuidedPull{Pull: pull, Narrowing: p.unread(l)}, t.failed, func(pulled *messages.Pulled) {
		records := pulled.TakeBuffer()
		defer records.Release()
		if scan == 1 {
			t.taken.Records = slices.Grow(t.taken.Records, len(pulled.Records))
		}
		next, heldBack := max(l.next, pulled.NextOffset), false
		for record := range messages.EachRecord(pulled.Records) {
			if _, claimed := p.table.Get(record.QueueOffset()); claimed {
				continue
			}
			if t.groups != nil {
				key := inflight.KeyOf(record)
				if p.table.MustWait(key, t.groups[key]) || !p.deliver(t, record) {
					p.table.HoldBack(record)
					heldBack = true
				}
			} else if fits := p.deliver(t, record); !fits {
				next = record.QueueOffset()
				break
			}
		}
		p.charge(t)
		p.bounds.MinOffset, p.bounds.MaxOffset = pulled.MinOffset, pulled.MaxOffset
		l.next, p.cursorsChanged = next, p.cursorsChanged || next != l.next
		if heldBack && scan < maxScans {
			p.takeNew(t, scan+1)
		}
	})
}

// everything is the subscription of a pull whose Narrowing chooses.
var everything = new(messages.Subscription)

// followOrder keeps message groups in order if the group is set to, or a recent take, which may be nil, has asked.
func (p *popper) followOrder(take *local.TakeMessages) {
	if take.GetPop().GetOrdered() {
		p.orderedUntil = p.ctx.Now().Add(orderedFor)
	}
	group := p.view.Group(p.group)
	p.table.KeepOrder(group != nil && group.Config.Ordered || p.ctx.Now().Before(p.orderedUntil))
}

// readMessageGroups finds out the message groups of some claims, which the log does not have.
func (p *popper) readMessageGroups() {
	p.readClaimed(first(p.table.Unread(), readMessages), readBytes, p.pause, func(found []messages.Record, _ bool) {
		for _, record := range found {
			p.table.Learn(record)
		}
	})
}

// moveDeadLetters has the writer store some dead letters and end their claims, in one entry.
func (p *popper) moveDeadLetters() {
	p.movedDeadLetters = true
	refused := func(refusal *messages.Error) {
		if refusal.Code == messages.Error_NOT_FOUND || refusal.Code == messages.Error_UNCERTAIN {
			p.saveFailed(refusal)
			return
		}
		if refusal.Text != p.deadLetterFault {
			p.log.Warn("dead letters must wait", "group", p.group, "topic", p.topic, "reason", refusal.Text)
		}
		p.deadLetterFault, p.deadLetterPause = refusal.Text, p.ctx.After(retryPause, p.advance)
	}
	p.readClaimed(first(p.table.Dying(), readMessages), readBytes, refused, func(found []messages.Record, _ bool) {
		var offsets []int64
		var records []byte
		for _, record := range found {
			claim, _ := p.table.Get(record.QueueOffset())
			record.SetRetries(max(record.Retries(), record.Retries()+int32(claim.Attempts)))
			offsets, records = append(offsets, record.QueueOffset()), append(records, record...)
		}
		request := &local.SavePops{Token: p.token, Change: p.newChange(inflight.Ended(offsets)), DeadLetters: records}
		await(p, p.writer, request, refused, func(*messages.Done) {
			p.deadLetterFault = ""
			for _, offset := range offsets {
				p.table.End(offset)
			}
		})
	})
}

func (p *popper) newStock() *local.Stock {
	return &local.Stock{Topic: p.topic, Generation: p.id.Generation, QueueId: p.id.Queue}
}

// tellStock tells the dispatcher how many messages each lane could take, unless it knows.
func (p *popper) tellStock() {
	stock, room := p.newStock(), int64(p.room())
	for _, l := range p.lanes {
		if l.started {
			count := min(p.unseen(l), room) + int64(len(first(p.returning(l), enoughStock)))
			if p.table.HasUnread() { // some may be free to go
				count++
			}
			stock.Filters = append(stock.Filters, &local.Stock_Filter{Filter: l.filter.Subscription, Messages: count})
		}
	}
	same := func(a, b *local.Stock_Filter) bool { return a.Filter == b.Filter && a.Messages == b.Messages }
	if p.told == nil || !slices.EqualFunc(p.told.Filters, stock.Filters, same) {
		p.told = stock
		p.ctx.Send(p.dispatcher, stock)
	}
}

// unseen is about how many messages a lane has yet to look at. It is 0 only if its cursor is at the queue's end.
func (p *popper) unseen(l *lane) int64 {
	if l.next >= p.bounds.MaxOffset {
		return 0
	}
	return max(p.bounds.Count(l.next, p.bounds.MaxOffset), 1)
}

// watchQueue has the queue say when it grows, unless every lane has enough to go on with.
func (p *popper) watchQueue() {
	if p.watching || !slices.ContainsFunc(p.lanes, func(l *lane) bool { return p.unseen(l) < enoughStock }) {
		return
	}
	queue, watched := p.view.Queue(p.id), p.state
	if queue == nil {
		return
	}
	p.watching = true
	p.ctx.Ask(queue, &local.AwaitMessages{AfterOffset: p.bounds.MaxOffset}, watchTimeout, func(answer proto.Message) {
		if p.state != watched {
			return
		}
		if bounds, grown := answer.(*messages.QueueState); grown && bounds.MaxOffset > p.bounds.MaxOffset {
			p.bounds = bounds
		}
		p.watching = false
		p.advance()
	})
}
