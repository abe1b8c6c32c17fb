package pop

import (
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
)

// This file divides a poll among the queues that have messages. They are all asked at once,
// so that their claims share one write to the log.

const (
	// maxPopBytes bounds an answer, apart from its first message.
	maxPopBytes = 4 << 20
	// A poll whose time is up goes on for this long while it passes over messages that it does not want.
	overtime = time.Second
	// A queue that has failed is left alone for this long.
	faultPause = 200 * time.Millisecond
	// firstTicket is above the numbers that mean something else in the field that remoting carries a ticket in.
	firstTicket = 1000
	// maxAttemptIDs is how many recent pops of a group may be repeated.
	maxAttemptIDs = 4096
)

// stock is what a dispatcher knows of one queue, by filter. It must ask about a filter that is absent.
type stock map[filter.Key]*estimate

type estimate struct {
	// messages may be too high. It is too low only until the popper's next Stock.
	messages int64
	asking   bool
	// fault is the popper's refusal at faultAt, or nil.
	fault   *messages.Error
	faultAt time.Time
}

func (d *dispatcher) setEstimate(id messages.QueueID, key filter.Key, e *estimate) {
	if d.stocks[id] == nil {
		d.stocks[id] = stock{}
	}
	d.stocks[id][key] = e
}

// takeStock replaces what is known of a queue, and serves the lines that read it.
func (d *dispatcher) takeStock(msg *local.Stock) {
	id := messages.QueueID{Generation: msg.Generation, Queue: msg.QueueId}
	for key, e := range d.stocks[id] {
		if !e.asking && e.fault == nil {
			delete(d.stocks[id], key)
		}
	}
	for _, one := range msg.Filters {
		key := filter.SpelledKey(one.Filter)
		if e := d.stocks[id][key]; e != nil {
			e.messages = one.Messages
		} else {
			d.setEstimate(id, key, &estimate{messages: one.Messages})
		}
	}
	for _, l := range d.lines {
		if l.key.Topic == msg.Topic || messages.IsRetryTopic(msg.Topic) {
			d.serve(l)
		}
	}
}

// estimateFor returns what is known of a queue for a poll's filter, and asks the popper if nothing is.
func (d *dispatcher) estimateFor(p *poll, id messages.QueueID) *estimate {
	e := d.stocks[id][p.line.key]
	if e != nil && (e.fault == nil || d.ctx.Since(e.faultAt) < faultPause) {
		return e
	}
	e = &estimate{asking: true}
	d.setEstimate(id, p.line.key, e)
	d.ctx.Ask(d.popperOf(id), &local.TakeMessages{Pop: p.Pop}, askTimeout, func(answer proto.Message) {
		e.asking = false // the Stock has come before the answer
		d.noteFault(id, p.line, answer)
		d.serve(p.line)
	})
	return e
}

func (d *dispatcher) noteFault(id messages.QueueID, l *line, answer proto.Message) {
	if refusal := actorkit.Refusal(answer); refusal != nil {
		d.setEstimate(id, l.key, &estimate{fault: refusal, faultAt: d.ctx.Now()})
	}
}

// share is one queue's part of a poll.
type share struct {
	id       messages.QueueID
	messages int32
}

// try answers a poll, or begins to take its messages. It returns false if the poll must wait.
func (d *dispatcher) try(p *poll) (served bool) {
	if !rpc.Awaits(d.ctx.ActorSystem(), p.asker) { // it would read, and claim, messages that nobody gets
		d.answerEmpty(p)
		return true
	}
	topic, refusal := d.readable(p.Pop)
	if refusal != nil {
		p.answer(refusal)
		return true
	}
	var stocked []messages.QueueID
	var asking bool
	queues := d.queuesOf(p.Pop, topic, p.line.turn)
	for _, id := range queues {
		switch e := d.estimateFor(p, id); {
		case e.asking:
			asking = true
		case e.fault != nil:
			refusal = e.fault
		case e.messages > 0:
			stocked = append(stocked, id)
		}
	}
	late := d.ctx.Since(p.until)
	switch {
	case asking:
		return false
	case len(stocked) > 0 && p.MaxMessages == 0:
		p.answer(&messages.Peeked{HasMessages: true, Waiting: d.waitingOn(p)})
	case len(stocked) > 0 && (late < overtime || p.HoldMs <= 0 && late < askTimeout):
		if !d.pace.allows() {
			return false
		}
		p.line.turn++
		shares, remaining := d.divide(p, stocked)
		d.take(p, shares, 0, remaining)
	case refusal != nil:
		p.answer(refusal)
	case p.HoldMs <= 0 && !p.askedAfresh: // the Stock for a send that was just answered may be on its way
		p.askedAfresh = true
		for _, id := range queues {
			delete(d.stocks[id], p.line.key)
		}
		return d.try(p)
	case late >= 0:
		d.answerEmpty(p)
	default:
		return false
	}
	return true
}

// divide fills a poll from some queues, in their order, and takes that off their estimates.
func (d *dispatcher) divide(p *poll, stocked []messages.QueueID) (shares []share, remaining int64) {
	// One huge message leaves no room in a client's frame for another queue's.
	alone := d.view.Settings().MaxMessageBytes > messages.MaxServedBytes-2*maxPopBytes
	left := p.MaxMessages
	for _, id := range stocked {
		e := d.stocks[id][p.line.key]
		if left > 0 && (!alone || len(shares) == 0) {
			count := int32(min(int64(left), e.messages))
			shares, left = append(shares, share{id, count}), left-count
			e.messages -= int64(count)
		}
		remaining += e.messages
	}
	shares[len(shares)-1].messages += left // more may have come
	return shares, remaining
}

// take asks for a poll's shares, and answers with what they bring. With nothing, the poll goes on waiting.
func (d *dispatcher) take(p *poll, shares []share, repeats uint32, remaining int64) {
	popped := &messages.Popped{Ticket: d.nextTicket(), TimeMs: d.nowMS(), Remaining: remaining}
	parts, count := make([][]byte, len(shares)), 0
	var doubt *messages.Error
	replies, leases := d.view.Budget.Replies, make([]*budget.Lease, len(shares))
	d.pace.begin()
	actorkit.Gather(func(expect func() func(proto.Message)) {
		for i, s := range shares {
			request := &local.TakeMessages{Pop: p.Pop, MaxMessages: s.messages, MaxBytes: int32(int64(maxPopBytes) * int64(s.messages) / int64(p.MaxMessages)),
				AtLeastOne: i == 0, Ticket: popped.Ticket, Repeats: repeats, SessionAddress: p.session.Address, SessionId: p.session.ID}
			arrived := expect()
			d.ctx.Ask(d.popperOf(s.id), request, askTimeout, func(answer proto.Message) {
				taken, _ := answer.(*local.Taken)
				parts[i], count = taken.GetRecords(), count+int(taken.GetCount())
				leases[i] = replies.AddLease(cap(parts[i]))
				d.noteFault(s.id, p.line, answer)
				if refusal := actorkit.Refusal(answer); refusal != nil && refusal.Code == messages.Error_UNCERTAIN {
					doubt = refusal
				}
				arrived(answer)
			})
		}
	}, func(proto.Message) {
		popped.Records = parts[0]
		if len(parts) > 1 {
			popped.Records = slices.Concat(parts...)
		}
		if count > 0 {
			popped.SetLease(replies.AddLease(cap(popped.Records)))
		}
		for _, lease := range leases {
			lease.Release()
		}
		if pollsWait := d.pace.end(len(popped.Records)); pollsWait {
			defer d.serveAfter(p.line)
		}
		if count == 0 && doubt != nil { // messages may have been claimed
			p.answer(doubt)
			return
		}
		if count == 0 {
			d.resume(p, 0)
			return
		}
		if group := d.view.Groups.Get(d.group); group != nil {
			group.Meters.AddPulled(p.Topic, count, len(popped.Records))
		}
		if d.mayRepeat(p) {
			d.attempts.put(p.AttemptId, attempt{p.line.key, popped.Ticket, shares})
		}
		p.answer(popped)
	})
}

func (d *dispatcher) answerEmpty(p *poll) {
	if p.MaxMessages == 0 {
		p.answer(&messages.Peeked{Waiting: d.waitingOn(p)})
	} else {
		p.answer(&messages.Popped{Ticket: firstTicket, TimeMs: d.nowMS()})
	}
}

// waitingOn counts the other polls that wait on a poll's topic.
func (d *dispatcher) waitingOn(p *poll) (count int32) {
	for _, l := range d.lines {
		if l.key.Topic == p.Topic {
			count += int32(len(l.polls))
		}
	}
	if slices.Contains(p.line.polls, p) {
		count--
	}
	return count
}

// nextTicket counts on from a random start, so that another leader's tickets are unlikely to be given out again.
func (d *dispatcher) nextTicket() uint32 {
	if d.lastTicket == 0 || d.lastTicket == math.MaxInt32 {
		d.lastTicket = firstTicket + d.ctx.Rand().Uint32N(math.MaxInt32/2)
	}
	d.lastTicket++
	return d.lastTicket
}

// mayRepeat reports whether a poll's attempt id counts. It does where a lost answer would hold up its messages for long.
func (d *dispatcher) mayRepeat(p *poll) bool {
	group := d.view.Group(d.group)
	return p.AttemptId != "" && (p.Renew || p.Ordered || group != nil && group.Config.Ordered)
}

// repeat takes again what an earlier pop with the same attempt id has out, and reports whether there was such a pop.
func (d *dispatcher) repeat(p *poll) bool {
	earlier, found := d.attempts.get(p.AttemptId)
	if !found || earlier.key != p.line.key || !d.mayRepeat(p) {
		return false
	}
	d.take(p, earlier.shares, earlier.ticket, 0)
	return true
}

// attempt is a pop that has been answered.
type attempt struct {
	key    filter.Key
	ticket uint32
	shares []share
}

// attempts remembers at least the last maxAttemptIDs, by id.
type attempts struct{ newer, older map[string]attempt }

func (a *attempts) put(id string, one attempt) {
	if a.newer == nil || len(a.newer) >= maxAttemptIDs {
		a.newer, a.older = map[string]attempt{}, a.newer
	}
	a.newer[id] = one
}

func (a *attempts) get(id string) (attempt, bool) {
	one, found := a.newer[id]
	if !found {
		one, found = a.older[id]
	}
	return one, found
}
