package registry

import (
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

const (
	// A broker name that has left the routes is missed for this long, unless an operator has it forgotten.
	missingTime = time.Hour
	// For this long the brokers are told of a forgotten name, which they pass to their other name servers.
	forgottenTime = time.Minute
	maxDepartures = 10_000
)

// departures has the broker groups that are missed, and those that have just been forgotten, by name.
type departures struct {
	missed    map[string]departure
	forgotten map[string]time.Time
}

// departure is a group whose last member has left the routes.
type departure struct {
	node          *messages.BrokerNode
	arrived, left time.Time
	// empty: it was drained, and known to hold nothing.
	empty bool
}

func newDepartures() *departures {
	return &departures{missed: map[string]departure{}, forgotten: map[string]time.Time{}}
}

func (d *departures) add(gone departure) {
	if len(d.missed) < maxDepartures {
		d.missed[gone.node.Name] = gone
	}
}

// arrive stops missing a group that is back, under its name or, with the same log, under another.
func (d *departures) arrive(node *messages.BrokerNode) {
	delete(d.forgotten, node.Name)
	maps.DeleteFunc(d.missed, func(name string, gone departure) bool {
		return name == node.Name || node.LogId != 0 && gone.node.LogId == node.LogId
	})
}

func (d *departures) expire(now time.Time) {
	maps.DeleteFunc(d.missed, func(_ string, gone departure) bool { return now.Sub(gone.left) > missingTime })
	maps.DeleteFunc(d.forgotten, func(_ string, at time.Time) bool { return now.Sub(at) > forgottenTime })
}

// latelyForgotten gives the milliseconds since each name was forgotten.
func (d *departures) latelyForgotten(now time.Time) map[string]int64 {
	if len(d.forgotten) == 0 {
		return nil
	}
	ages := map[string]int64{}
	for name, at := range d.forgotten {
		ages[name] = now.Sub(at).Milliseconds()
	}
	return ages
}

// forget is an operator's end of a group.
func (r *routes) forget(msg *messages.ForgetBroker, now time.Time) proto.Message {
	name := msg.BrokerName
	gone, missed := r.departures.missed[name]
	switch {
	case r.groups[name] != nil:
		return messages.Errorf(messages.Error_BAD_REQUEST, "broker %s is running at %s; drain it, and stop every broker of that name", name, r.groups[name].first().node.Address)
	case !missed:
		return messages.Errorf(messages.Error_NOT_FOUND, "no broker named %.130q is missed", name)
	case !gone.empty && !msg.Force:
		return messages.Errorf(messages.Error_BAD_REQUEST,
			"broker %s is not known to be empty; start it, and repeat `troupe broker drain %[1]s` until that says so, or give up what it holds with --force", name)
	}
	if !msg.DryRun {
		r.drop(name)
		r.departures.forgotten[name] = now
	}
	return &messages.Done{}
}

// takeForgotten forgets what another name server has, but no group that has come back since.
func (r *routes) takeForgotten(ages map[string]int64, now time.Time) {
	for name, ageMS := range ages {
		gone, missed := r.departures.missed[name]
		if missed && now.Sub(gone.arrived).Milliseconds() > ageMS {
			r.drop(name)
		}
	}
}

// drop ends all memory of a group, so that a new one may take its name.
func (r *routes) drop(name string) {
	delete(r.departures.missed, name)
	delete(r.histories.byName, name)
	r.histories.serial++
}
