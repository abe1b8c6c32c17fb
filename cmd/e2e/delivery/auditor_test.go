package delivery

import (
	"fmt"
	"slices"
	"sync"

	"github.com/troupemq/troupe/cmd/internal/audit"
)

// This file has no build tag, so that the auditor's own tests run without Java.

// Position is the two names that a broker gave a stored message.
type Position struct {
	// Broker is the name that a master shares with its slaves, or a voting group's.
	Broker, Topic string
	Queue         int32
	Offset        int64
	OffsetID      string
}

// offsetIDDigits is the length of the number that ends an offset id. The host before it is
// left out of comparisons: a send-back gives only the number, to whichever broker is master then.
const offsetIDDigits = 16

func (p Position) names() []string {
	names := []string{fmt.Sprintf("offset %d of queue %d of %s on %s", p.Offset, p.Queue, p.Topic, p.Broker)}
	if number := p.OffsetID[max(0, len(p.OffsetID)-offsetIDDigits):]; number != "" { // the SDK's receipts have none
		names = append(names, fmt.Sprintf("offset id %s on %s", number, p.Broker))
	}
	return names
}

// Send is one message that a producer tried to send. Only an Acknowledged one has a Position.
type Send struct {
	ID, Topic, Tag string
	Outcome        audit.Outcome
	Position       Position
}

// Subscription is what a member of a group asks for. With no Tags it wants the whole topic.
type Subscription struct {
	Group, Topic string
	Tags         []string
}

func (s Subscription) wants(send Send) bool {
	return s.Topic == send.Topic && (len(s.Tags) == 0 || slices.Contains(s.Tags, send.Tag))
}

func (s Subscription) equal(other Subscription) bool {
	return s.Group == other.Group && s.Topic == other.Topic && slices.Equal(s.Tags, other.Tags)
}

// Delivery is one call of a handler.
type Delivery struct {
	ID string
	// To is the subscription of the member whose handler was called.
	To Subscription
	// Position is in the group's retry topic if the delivery is a retry.
	Position Position
	// Failed says that the handler asked for the message again, so the group is still owed it.
	Failed bool
}

// Deliveries follows each acknowledged message to the handlers of every group that wants it.
// Repeats are no fault. The zero value is ready, and is safe for concurrent use.
type Deliveries struct {
	mu            sync.Mutex
	subscriptions []Subscription
	sends         []Send
	owed          []receipt
	deliveries    []Delivery
	handled       map[receipt]bool
}

// receipt is one message for one group.
type receipt struct{ group, id string }

// Subscribed records that a group wants the matching messages that are acknowledged from
// now on, whether or not any of its members is running.
func (d *Deliveries) Subscribed(s Subscription) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.subscriptions = append(d.subscriptions, s)
}

// Unsubscribed ends a subscription. What was acknowledged while it lasted is still owed.
func (d *Deliveries) Unsubscribed(s Subscription) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.subscriptions = slices.DeleteFunc(d.subscriptions, s.equal)
}

// Sent records a send that has ended.
func (d *Deliveries) Sent(send Send) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sends = append(d.sends, send)
	if send.Outcome != audit.Acknowledged {
		return
	}
	var groups []string
	for _, s := range d.subscriptions {
		if s.wants(send) && !slices.Contains(groups, s.Group) {
			groups = append(groups, s.Group)
			d.owed = append(d.owed, receipt{s.Group, send.ID})
		}
	}
}

// Delivered records a call of a handler. It may come before the send is recorded.
func (d *Deliveries) Delivered(delivery Delivery) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.deliveries = append(d.deliveries, delivery)
	if d.handled == nil {
		d.handled = map[receipt]bool{}
	}
	if !delivery.Failed {
		d.handled[receipt{delivery.To.Group, delivery.ID}] = true
	}
}

// Missing lists the ids of the messages that a group is owed and has not handled, oldest first.
func (d *Deliveries) Missing(group string) (ids []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, owed := range d.owed {
		if owed.group == group && !d.handled[owed] {
			ids = append(ids, owed.id)
		}
	}
	return ids
}

// Audit judges all that was recorded. A message that is still on its way counts as Skipped.
func (d *Deliveries) Audit() audit.Report {
	d.mu.Lock()
	defer d.mu.Unlock()
	report := audit.Report{Consumed: len(d.deliveries), Found: map[audit.Fault][]string{}}
	sends, names := map[string]Send{}, nameRegister{}
	for _, send := range d.sends {
		sends[send.ID] = send
		report.AddOutcome(send.Outcome)
		if send.Outcome == audit.Acknowledged {
			names.check(&report, send.Position, send.ID)
		}
	}
	for _, delivery := range d.deliveries {
		names.check(&report, delivery.Position, delivery.ID)
		send, known := sends[delivery.ID]
		switch to := delivery.To; {
		case !known:
			report.AddFault(audit.Invented, "%s got %q, which nobody sent", to.Group, delivery.ID)
		case send.Outcome == audit.Refused:
			report.AddFault(audit.Invented, "%s got %s, which was refused", to.Group, send.ID)
		case send.Outcome == audit.Aborted:
			report.AddFault(audit.AbortedDelivered, "%s got %s", to.Group, send.ID)
		case !to.wants(send):
			report.AddFault(audit.Unwanted, "a handler of %s for %s %q got %s, of %s with tag %q", to.Group, to.Topic, to.Tags, send.ID, send.Topic, send.Tag)
		}
	}
	for _, owed := range d.owed {
		if !d.handled[owed] {
			at := sends[owed.id].Position
			report.AddFault(audit.Skipped, "%s never handled %s, at offset %d of queue %d on %s", owed.group, owed.id, at.Offset, at.Queue, at.Broker)
		}
	}
	return report
}

// nameRegister has the ids of the messages that each queue offset and offset id has named.
type nameRegister map[string][]string

// check reports each further message that one of a position's names comes to mean.
func (n nameRegister) check(report *audit.Report, at Position, id string) {
	for _, name := range at.names() {
		if slices.Contains(n[name], id) {
			continue
		}
		n[name] = append(n[name], id)
		if len(n[name]) > 1 {
			report.AddFault(audit.Ambiguous, "%s has named both %s and %s", name, n[name][0], id)
		}
	}
}
