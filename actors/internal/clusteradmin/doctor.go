package clusteradmin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

const maxFindings = 200

type finding = messages.Diagnosis_Finding

// doctor collects findings. Each is about the subject that was last set.
type doctor struct {
	now      time.Time
	subject  string
	findings []*finding
	// incomplete: some broker's part is missing from the counts.
	incomplete bool
}

func (d *doctor) find(kind messages.Diagnosis_Finding_Kind, urgent bool, problem, fix string) {
	d.findings = append(d.findings, &finding{Kind: kind, Urgent: urgent, Subject: d.subject, Problem: problem, Fix: fix})
}

// brokerSubject names one broker process. member is its dLegerSelfId, or empty.
func brokerSubject(name, member, address string) string {
	if member == "" {
		return fmt.Sprintf("broker %s at %s", name, address)
	}
	return fmt.Sprintf("broker %s (%s) at %s", name, member, address)
}

// diagnose lists what is wrong with a cluster, the urgent findings first.
func (j *job) diagnose() *messages.Diagnosis {
	ownTree, nodes := actorkit.ListActors(j.ctx.ActorSystem()), j.describeNodes()
	trees := readEach[*messages.Actors](j, j.nodes, &messages.GetActors{})
	groups := j.groups(j.brokers, nil, "")
	topics := j.topics(nil)
	retention, unreadable := retentionOf(nodes, topics), j.unreadableQueues(topics)
	incidents := j.incidents()
	abandoned := j.listUndecided(&messages.ListUndecided{AbandonedOnly: true})
	users := j.listUsers()

	d, gone := &doctor{now: j.ctx.Now(), subject: "the name server", incomplete: len(j.missingOrStale()) > 0}, j.gone
	if len(nodes) == 0 {
		d.findNoBrokers(gone)
		gone = nil
	}
	d.checkActors(ownTree, "broker")
	for _, departed := range gone {
		d.checkDeparted(departed)
	}
	for _, b := range j.brokers {
		d.checkListing(b.group)
	}
	for _, g := range j.brokerGroups(nodes) {
		d.checkBrokerGroup(g)
	}
	for i, node := range nodes {
		d.subject = brokerSubject(node.Name, node.Member, node.Address)
		first := slices.IndexFunc(nodes, func(other *messages.Overview_Broker) bool { return other.Name == node.Name })
		d.checkNode(node, nodes[first])
		d.checkActors(trees[i], "registry", Name)
	}
	d.checkUsers(j.brokers, users)
	j.checkDifferences(d, topics, groups)
	for _, g := range groups {
		d.subject = "group " + g.GetName()
		d.checkMembers(g)
		d.checkOffsets(g, retention)
		d.checkInFlight(g)
	}
	for _, u := range unreadable {
		d.checkUnreadable(u)
	}
	d.checkIncidents(incidents, topics)
	for _, b := range abandoned.Brokers {
		d.subject = "broker " + b.Name
		if len(b.Transactions.Transactions) > 0 {
			d.find(messages.Diagnosis_Finding_ABANDONED_TRANSACTIONS, false, plural(len(b.Transactions.Transactions), "transaction")+" had no decision from any producer.",
				"List them with `troupe tx list --abandoned`, and decide each with `troupe tx commit` or `troupe tx rollback`.")
		}
	}
	urgent := without(d.findings, func(f *finding) bool { return !f.Urgent })
	findings := append(urgent, slices.DeleteFunc(d.findings, (*finding).GetUrgent)...)
	return &messages.Diagnosis{Findings: findings[:min(len(findings), maxFindings)], Omitted: int32(max(0, len(findings)-maxFindings)),
		Brokers: int32(len(nodes)), Groups: int32(len(groups)), Missing: j.missing()}
}

// span formats a length of time to the second, as 72h or 1m30s.
func span(ms int64) string {
	text := (time.Duration(ms) * time.Millisecond).Round(time.Second).String()
	return strings.Replace(strings.Replace(text, "m0s", "m", 1), "h0m", "h", 1)
}

func plural[Count int | int64](count Count, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}

func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }
