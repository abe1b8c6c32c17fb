package relay

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
)

// This file keeps a send to the broker group that may have stored it, since only that one would know it again.

const (
	// probeWait is how long a master that has been silent has to answer a probe, before sends leave it.
	probeWait = 500 * time.Millisecond
	// outageKept is how long a group is probed after a send last wanted it.
	outageKept = time.Minute
)

// Targets are the broker groups that could take a Send, the first choice first.
type Targets struct {
	Groups []string
	// MayBeRetry: the client may have sent these messages before, to the same first choice.
	MayBeRetry bool
}

// Send is Ask for messages, and says which group has answered. Messages that a group may have stored go to
// the next only if its master says that it has not, or if it has had no master for messages.MasterWait.
// After more than one attempt, a broker may still be reading the records.
func Send(ctx context.Context, s *Session, caller Caller, to Targets, send *messages.Send) (sent *messages.Sent, group string, attempts int, refusal *messages.Error) {
	for {
		choice := sendChoice{outages: s.relay.outages, caller: caller, Targets: to}
		sent, refusal = askChosen[*messages.Sent](ctx, s, caller, func(last *messages.Error) (string, proto.Message) {
			attempts++
			return choice.next(last, time.Now()), send
		})
		choice.noteFailure(refusal, time.Now())
		group = to.Groups[choice.at]
		if len(to.Groups) == 1 || !othersMayTake(send, sent, refusal) {
			return sent, group, attempts, refusal
		}
		to.Groups = slices.Concat(to.Groups[choice.at+1:], to.Groups[:choice.at])
		send = proto.CloneOf(send)
	}
}

// othersMayTake reports whether a master has refused all of a Send because it lacks the topic, or is closed to sends.
func othersMayTake(send *messages.Send, sent *messages.Sent, refusal *messages.Error) bool {
	if refusals := sent.GetRefusals(); len(refusals) > 0 && len(refusals) == len(send.Batches) {
		refusal = refusals[0].Error
	}
	return refusal.GetNotStored() && (refusal.Code == messages.Error_NO_TOPIC || refusal.Code == messages.Error_NO_PERMISSION)
}

// isStoredOnce reports whether a broker would know all of a Send again.
func isStoredOnce(send *messages.Send) bool {
	for rest := send.Records; len(rest) > 0; {
		record, after, err := messages.CutRecord(rest)
		if err != nil || record.SendMark() == 0 || messages.IsGroupTopic(string(record.Topic())) {
			return false
		}
		rest = after
	}
	return true
}

// sendChoice picks the group for each attempt at one Send.
type sendChoice struct {
	Targets
	outages *outages
	caller  Caller
	// at is the last attempt's place in Groups, and began its time. uncertain: that group may have stored the messages.
	at        int
	began     time.Time
	uncertain bool
}

// next takes the last attempt's refusal, or nil at first.
func (c *sendChoice) next(last *messages.Error, now time.Time) string {
	c.noteFailure(last, now)
	c.uncertain = c.uncertain || last.GetCode() == messages.Error_UNCERTAIN
	from := c.at
	if last != nil && (rulesOutStore(last) || !c.uncertain && !c.MayBeRetry) {
		from++
	}
	for i := range c.Groups {
		at := (from + i) % len(c.Groups)
		if !c.outages.lacksMaster(c.Groups[at], now) {
			c.at, c.uncertain = at, c.uncertain && at == c.at
			break
		}
	}
	c.began = now
	return c.Groups[c.at]
}

// noteFailure begins an outage if no master has answered the last attempt, and there is another group to go to.
func (c *sendChoice) noteFailure(refusal *messages.Error, now time.Time) {
	if len(c.Groups) > 1 && isUnanswered(refusal) {
		c.outages.begin(c.Groups[c.at], c.caller, c.began, now)
	}
}

// rulesOutStore reports whether a refusal shows that the group does not have the messages.
func rulesOutStore(refusal *messages.Error) bool { return refusal.NotStored || refusal.Text == noRelay }

func isUnanswered(refusal *messages.Error) bool {
	code := refusal.GetCode()
	return (code == messages.Error_UNAVAILABLE || code == messages.Error_UNCERTAIN) && !rulesOutStore(refusal)
}

// outages has the groups in which no master answers. Each is probed until one does.
type outages struct {
	relay   *Relay
	mu      sync.Mutex
	byGroup map[string]*outage
}

type outage struct {
	// From leaveAt on, sends go elsewhere. wantedAt is when one last would have gone here.
	leaveAt, wantedAt time.Time
}

func newOutages(r *Relay) *outages { return &outages{relay: r, byGroup: map[string]*outage{}} }

// begin notes that a group has not answered since a time, unless that is known.
func (o *outages) begin(group string, caller Caller, since, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byGroup[group] != nil {
		return
	}
	wait := max(messages.MasterWait-now.Sub(since), probeWait)
	if o.relay.spawn(func() { o.probe(group, caller) }) {
		o.byGroup[group] = &outage{leaveAt: now.Add(wait), wantedAt: now}
	}
}

// lacksMaster reports whether sends are to pass a group over.
func (o *outages) lacksMaster(group string, now time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	found := o.byGroup[group]
	if found == nil {
		return false
	}
	found.wantedAt = now
	return !now.Before(found.leaveAt)
}

// probe sends a group no messages until a master answers, and then ends its outage.
func (o *outages) probe(group string, caller Caller) {
	r := o.relay
	for o.isWanted(group) {
		ctx, cancel := context.WithTimeout(r.draining, messages.MasterWait)
		_, refusal := Ask[*messages.Sent](ctx, r.own, caller, group, &messages.Send{})
		cancel()
		if !isUnanswered(refusal) || !rpc.Sleep(r.draining, firstPause) {
			break
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byGroup, group)
}

func (o *outages) isWanted(group string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.byGroup[group].wantedAt) < outageKept
}
