package pop

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
)

const (
	// These bound the requests that wait, for a group and for a broker.
	maxPolls       = 10_000
	maxBrokerPolls = 100_000
	// A waiting poll counts against the budget as pollBytes, and a line as that and filterGrowth times its filter's length.
	pollBytes    = 2 << 10
	filterGrowth = 32
	// popperBytes is what a popper counts as. It stays for as long as its group and its queue.
	popperBytes = 8 << 10
	// maxLines bounds a group's filters that are in use, on all topics together.
	maxLines = 4096
	// The group hears at this interval that a filter is in use.
	noteInterval = 20 * time.Second
	// Requests that wait are looked at this often, for what no notice tells: a new queue, or a new permission.
	lookInterval = time.Second
)

func dispatcherProps(s *shared, group string) *actor.Props {
	poppers, memory := map[messages.QueueID]*actor.PID{}, s.view.Budget.Catalog.NewAccount()
	return actorkit.Props(s.log, func() actorkit.Actor {
		return &dispatcher{shared: s, group: group, poppers: poppers, poppersMemory: memory, stocks: map[messages.QueueID]stock{}, pace: newPace()}
	}, actorkit.Parent)
}

// dispatcher owns one group's long polls. It takes Pop, Peek and SettleReceipts from clients, and knows
// from each popper's Stock where to find messages. A restart keeps only its children, and answers the requests that it had.
type dispatcher struct {
	*shared
	group         string
	poppers       map[messages.QueueID]*actor.PID
	poppersMemory *budget.Account

	ctx     *actorkit.Context
	replies actorkit.PendingReplies
	lines   []*line
	// held counts the polls in the lines.
	held   int
	stocks map[messages.QueueID]stock
	pace   pace
	// lastTicket is 0 until the first is given out.
	lastTicket  uint32
	attempts    attempts
	look, sweep *actorkit.Timer
}

// line has the requests that wait with one filter on one topic, the oldest first.
type line struct {
	key      filter.Key
	compiled *view.Subscription
	polls    []*poll
	// notedAt is when the group last heard of the filter.
	notedAt time.Time
	turn    int
}

// poll is a Pop, or a Peek in the form of one that takes no messages.
type poll struct {
	*messages.Pop
	line    *line
	asker   *actor.PID
	session actorkit.Session
	answer  func(proto.Message)
	until   time.Time
	timer   *actorkit.Timer
	// askedAfresh: it does not wait, and has had the poppers asked since it came.
	askedAfresh bool
}

func (d *dispatcher) Receive(ctx *actorkit.Context) {
	d.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *messages.Pop:
		if refusal := checkPop(msg); refusal != nil {
			ctx.Respond(refusal)
			return
		}
		d.begin(proto.CloneOf(msg))
	case *messages.Peek:
		d.begin(&messages.Pop{Topic: msg.Topic, QueueId: msg.QueueId, HoldMs: msg.HoldMs, Subscription: msg.Subscription, Ordered: msg.Ordered})
	case *messages.SettleReceipts:
		d.settle(msg, d.replies.Defer(ctx))
	case *local.Stock:
		d.takeStock(msg)
	case *local.StartPoppers:
		for _, queue := range msg.Queues {
			d.popperOf(messages.QueueOf(queue))
		}
	case *local.ReloadPops:
		d.tellPoppers(msg)
		clear(d.stocks)
		d.serveAll()
	case *local.MemberLeft:
		d.memberLeft(msg)
	case *actor.Restarting, *actor.Stopping:
		d.replies.Abandon(ctx)
		d.countHeld(-d.held)
		d.dropLines(func(*line) bool { return true })
		if _, stopping := msg.(*actor.Stopping); stopping {
			d.poppersMemory.Set(0)
		}
	}
}

// popperOf returns a queue's popper, and starts it if there is none.
func (d *dispatcher) popperOf(id messages.QueueID) *actor.PID {
	if d.poppers[id] == nil {
		var topic string
		if found := d.view.Generations.Get(id.Generation); found != nil {
			topic = found.Config.Name
		}
		d.poppers[id] = spawn(d.ctx, popperProps(d.shared, d.group, topic, id, d.ctx.Self()), fmt.Sprintf("popper/%s/%d", topic, id.Queue))
		d.countPoppers()
		d.scheduleSweep()
	}
	return d.poppers[id]
}

func (d *dispatcher) countPoppers() { d.poppersMemory.Set(int64(len(d.poppers)) * popperBytes) }

// checkRoomFor returns the refusal for queues whose poppers are missing and would not fit, or nil.
func (d *dispatcher) checkRoomFor(ids []messages.QueueID) *messages.Error {
	var bytes int64
	for _, id := range ids {
		if d.poppers[id] == nil {
			bytes += popperBytes
		}
	}
	if room := d.view.Room(); bytes > 0 && !room.FitsGroupState(bytes) {
		return room.Refusal("more queues that group " + d.group + " pops from")
	}
	return nil
}

func (d *dispatcher) popperIDs() []messages.QueueID {
	return slices.SortedFunc(maps.Keys(d.poppers), messages.QueueID.Compare)
}

func (d *dispatcher) tellPoppers(notice proto.Message) {
	for _, id := range d.popperIDs() {
		d.ctx.Send(d.poppers[id], notice)
	}
}

// begin serves the current request, or has it wait. It may change msg.
func (d *dispatcher) begin(msg *messages.Pop) {
	topic, refusal := d.readable(msg)
	var l *line
	if refusal == nil {
		l, refusal = d.lineFor(msg, topic)
	}
	if refusal == nil && (d.held >= maxPolls || d.polls.Load() >= maxBrokerPolls) {
		refusal = messages.Errorf(messages.Error_UNAVAILABLE, "too many polls wait: the limit is %d for a group and %d for a broker", maxPolls, maxBrokerPolls)
	}
	if waiting := d.view.Budget.Waiting; refusal == nil && len(l.polls) > 0 && !waiting.HasRoom() { // the first may not have to wait
		refusal = messages.Errorf(messages.Error_UNAVAILABLE, "%v", waiting.Full())
	}
	if refusal != nil {
		d.ctx.Respond(refusal)
		return
	}
	d.noteInUse(l)
	msg.Subscription = l.compiled.Subscription
	hold := time.Duration(min(max(msg.HoldMs, 0), maxHold.Milliseconds())) * time.Millisecond
	p := &poll{Pop: msg, line: l, asker: d.ctx.Sender(), session: actorkit.SessionOf(d.ctx.Sender()), answer: d.replies.Defer(d.ctx), until: d.ctx.Now().Add(hold)}
	if repeating := d.repeat(p); !repeating {
		d.resume(p, len(l.polls))
	}
}

// lineFor finds or makes the line for a pop's filter.
func (d *dispatcher) lineFor(msg *messages.Pop, topic *view.Topic) (*line, *messages.Error) {
	key := filter.KeyOf(msg.Subscription)
	key.Topic = msg.Topic
	if at := slices.IndexFunc(d.lines, func(l *line) bool { return l.key == key }); at >= 0 {
		return d.lines[at], d.lines[at].compiled.Refusal(d.view.Settings())
	}
	compiled := view.Compile(msg.Subscription) // as it was given, since spelling it may hide a fault
	compiled.Subscription = key.Subscription()
	if refusal := compiled.Refusal(d.view.Settings()); refusal != nil {
		return nil, refusal
	}
	if len(d.lines) >= maxLines {
		return nil, messages.Errorf(messages.Error_UNAVAILABLE, "group %s pops with its limit of %d different topics and filters", d.group, maxLines)
	}
	if refusal := d.checkRoomFor(readQueues(topic)); refusal != nil {
		return nil, refusal
	}
	l := &line{key: key, compiled: compiled}
	if members := d.view.Budget.Members; !members.TryTake(l.costBytes()) {
		return nil, messages.Errorf(messages.Error_UNAVAILABLE, "%v", members.Full())
	}
	d.lines = append(d.lines, l)
	d.scheduleSweep()
	return l, nil
}

func (l *line) costBytes() int64 { return pollBytes + filterGrowth*int64(len(l.key.Expression)) }

// dropLines forgets the chosen lines.
func (d *dispatcher) dropLines(chosen func(*line) bool) {
	d.lines = slices.DeleteFunc(d.lines, func(l *line) bool {
		if !chosen(l) {
			return false
		}
		d.view.Budget.Members.Return(l.costBytes())
		return true
	})
}

// noteInUse tells the group now and then that a line's filter is in use.
func (d *dispatcher) noteInUse(l *line) {
	if group := d.view.Group(d.group); group != nil && d.ctx.Since(l.notedAt) >= noteInterval {
		l.notedAt = d.ctx.Now()
		d.ctx.Send(group.PID, &local.NotePopping{Filter: l.compiled.Subscription})
	}
}

// resume serves a poll that is in no line, or else puts it at a place in its own.
func (d *dispatcher) resume(p *poll, place int) {
	if served := d.try(p); served {
		return
	}
	p.line.polls = slices.Insert(p.line.polls, place, p)
	d.countHeld(1)
	p.timer = d.ctx.After(max(p.until.Sub(d.ctx.Now()), 0), func() {
		d.serveWhere(p.line, func(other *poll) bool { return other == p })
	})
	d.scheduleLook()
}

func (d *dispatcher) countHeld(change int) {
	d.held += change
	d.polls.Add(int64(change))
	if waiting := d.view.Budget.Waiting; change > 0 {
		waiting.Add(int64(change) * pollBytes)
	} else {
		waiting.Return(int64(-change) * pollBytes)
	}
}

// removeWhere takes out of a line the polls for which over, which deals with them, returns true.
func (d *dispatcher) removeWhere(l *line, over func(*poll) bool) {
	l.polls = slices.DeleteFunc(l.polls, func(p *poll) bool {
		if !over(p) {
			return false
		}
		p.timer.Stop()
		d.countHeld(-1)
		return true
	})
}

func (d *dispatcher) serveWhere(l *line, chosen func(*poll) bool) {
	d.removeWhere(l, func(p *poll) bool { return chosen(p) && d.try(p) })
}

// serve tries a line's polls in order. Once one has found nothing, those that
// read the same queues would not either, and are tried only if their time is up.
func (d *dispatcher) serve(l *line) {
	var unserved *poll
	now := d.ctx.Now()
	d.removeWhere(l, func(p *poll) bool {
		same := unserved != nil && p.WithRetries == unserved.WithRetries && p.QueueId == nil && unserved.QueueId == nil
		if same && now.Before(p.until) {
			return false
		}
		served := d.try(p)
		if !served {
			unserved = p
		}
		return served
	})
}

func (d *dispatcher) serveAll() {
	for _, l := range d.lines {
		d.serve(l)
	}
}

// serveAfter serves all lines, beginning with the one after another's turn, so that a busy one starves none.
func (d *dispatcher) serveAfter(last *line) {
	next := slices.Index(d.lines, last) + 1
	for _, l := range slices.Concat(d.lines[next:], d.lines[:next]) {
		d.serve(l)
	}
}

// memberLeft ends the polls of a session that has gone, which would take messages that nobody gets.
func (d *dispatcher) memberLeft(msg *local.MemberLeft) {
	session := actorkit.Session{Address: msg.SessionAddress, ID: msg.SessionId}
	for _, l := range d.lines {
		d.removeWhere(l, func(p *poll) bool {
			if p.session == session {
				d.answerEmpty(p)
			}
			return p.session == session
		})
	}
	if msg.Goodbye {
		d.tellPoppers(msg)
	}
}

func (d *dispatcher) scheduleLook() {
	if d.held == 0 || d.look.Pending() {
		return
	}
	d.look = d.ctx.After(lookInterval, func() {
		d.serveAll()
		d.scheduleLook()
	})
}

// scheduleSweep has the poppers of deleted topics stopped, and the filters that are out of use forgotten.
func (d *dispatcher) scheduleSweep() {
	if len(d.poppers)+len(d.lines) == 0 || d.sweep.Pending() {
		return
	}
	d.sweep = d.ctx.After(sweepInterval, func() {
		for _, id := range d.popperIDs() {
			if d.view.Queue(id) == nil {
				d.ctx.Poison(d.poppers[id])
				delete(d.poppers, id)
				delete(d.stocks, id)
			}
		}
		d.countPoppers()
		d.dropLines(func(l *line) bool {
			return len(l.polls) == 0 && d.ctx.Since(l.notedAt) > noteInterval+maxHold+2*askTimeout // no poll of it is under way
		})
		d.scheduleSweep()
	})
}
