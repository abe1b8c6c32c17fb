package clusteradmin

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/local"
)

// This file has what the changes to topics and groups share: which brokers they concern, and which of those are away.

// narrow makes a job concern only the brokers of a cluster and with a name. Either may be empty.
func (j *job) narrow(cluster, name string) error {
	other := func(node *messages.BrokerNode) bool {
		return cluster != "" && node.Cluster != cluster || name != "" && node.Name != name
	}
	j.brokers = without(j.brokers, func(b *broker) bool { return other(b.node) })
	j.gone = without(j.gone, func(gone *local.Roster_Departed) bool { return other(gone.Node) })
	j.longGone = without(j.longGone, other)
	switch {
	case len(j.brokers) > 0:
		return nil
	case len(j.gone) > 0:
		return messages.Errorf(messages.Error_UNAVAILABLE, "nothing was changed, since no broker can take the change: %s", strings.Join(j.awayLines(nil), "; "))
	case len(j.nodes) == 0:
		return messages.Errorf(messages.Error_NOT_FOUND, "no broker is registered with this name server")
	}
	return messages.Errorf(messages.Error_NOT_FOUND, "no broker of that name or cluster is registered with this name server")
}

// isAway reports whether a broker in the routes cannot take a change: it has not answered this job, or has no master.
func (j *job) isAway(b *broker) bool { return j.failed(b) || b.id != 0 }

// awayLines has a line for each broker that cannot take a change, apart from those that are excused by name.
// One that was drained and has left is never coming back, and so does not count.
func (j *job) awayLines(excused []string) (lines []string) {
	for _, b := range j.brokers {
		switch {
		case slices.Contains(excused, b.name):
		case j.failed(b):
			lines = append(lines, j.refusals[b.String()])
		case b.id != 0:
			lines = append(lines, fmt.Sprintf("%s has no master", b.name))
		}
	}
	for _, gone := range j.gone {
		if !gone.Empty && !slices.Contains(excused, gone.Node.Name) {
			lines = append(lines, fmt.Sprintf("%s has left the routes", gone.Node.Name))
		}
	}
	return lines
}

// refuseChangeWhileAway returns an error if a change would leave some broker with the old settings.
func (j *job) refuseChangeWhileAway(excused []string) error {
	lines := j.awayLines(excused)
	if len(lines) == 0 {
		return nil
	}
	return messages.Errorf(messages.Error_UNAVAILABLE,
		"nothing was changed, since the brokers would then differ: %s. Repeat this once all are back, or name one broker to change (--broker). For one that is gone for good, run `troupe broker forget`",
		strings.Join(lines, "; "))
}

// refuseDeletionWhileAway returns an error if some broker would keep what is deleted, and bring it back.
func (j *job) refuseDeletionWhileAway(excused []string) error {
	lines := j.awayLines(excused)
	if len(lines) == 0 {
		return nil
	}
	return messages.Errorf(messages.Error_UNAVAILABLE,
		"nothing was deleted, since a broker that is away would bring it back: %s. Repeat this once all are back. For one that is gone for good, run `troupe broker forget`",
		strings.Join(lines, "; "))
}

// change puts requests to brokers, and says which took them and which did not.
func (j *job) change(brokers []*broker, requests func(*broker) []proto.Message) (*messages.Saved, error) {
	return outcome(brokers, each(j, brokers, func(b *broker) *messages.Error {
		for _, request := range requests(b) {
			if _, refusal := ask[*messages.Done](j, b, request); refusal != nil {
				return refusal
			}
		}
		return nil
	}))
}

// isOneMistake reports whether several brokers all find the same fault with a request, which is then said once.
func isOneMistake(refusals []*messages.Error) bool {
	differs := func(refusal *messages.Error) bool {
		return refusal.Code != messages.Error_BAD_REQUEST || refusal.Text != refusals[0].Text
	}
	return len(refusals) > 1 && !slices.ContainsFunc(refusals, differs)
}

// outcome sums up the brokers' answers to a change. A refusal is nil for one that took it.
func outcome(brokers []*broker, refusals []*messages.Error) (*messages.Saved, error) {
	saved, code := new(messages.Saved), messages.Error_UNAVAILABLE
	var failures []string
	for i, refusal := range refusals {
		if refusal == nil {
			saved.Brokers = append(saved.Brokers, brokers[i].name)
		} else {
			failures, code = append(failures, fmt.Sprintf("%v: %v", brokers[i], refusal)), refusal.Code
		}
	}
	switch {
	case len(failures) == 0:
		return saved, nil
	case len(saved.Brokers) == 0 && isOneMistake(refusals):
		return nil, refusals[0]
	case len(saved.Brokers) == 0:
		return nil, messages.Errorf(code, "%s", strings.Join(failures, "; "))
	}
	return nil, messages.Errorf(messages.Error_UNCERTAIN, "it was done on %s only, so repeat it for the rest: %s", strings.Join(saved.Brokers, ", "), strings.Join(failures, "; "))
}

// mayPass reports whether a broker may yet take what it has refused, or has not answered.
func mayPass(refusal *messages.Error) bool {
	return refusal.Code == messages.Error_UNAVAILABLE || refusal.Code == messages.Error_UNCERTAIN
}

func namesOf(brokers []*broker) []string {
	return collect.Map(brokers, func(b *broker) string { return b.name })
}
