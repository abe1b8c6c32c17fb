package clusteradmin

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/incident"
)

// This file has the findings that follow from what nodes have refused lately. Each ends when its node forgets the incident.

// Refused connections are urgent for this long after the last.
const refusingRecent = time.Minute

// nodeIncidents is what one process remembers. broker is nil for the name server.
type nodeIncidents struct {
	broker *broker
	list   []*messages.Incident
}

// incidents asks every node. One that is too old to know the request is not missing for that.
func (j *job) incidents() []nodeIncidents {
	found := each(j, j.nodes, func(b *broker) nodeIncidents {
		recent, _ := readIfKnown[*messages.Incidents](j, b, &messages.GetIncidents{})
		return nodeIncidents{b, recent.GetIncidents()}
	})
	return append(found, nodeIncidents{list: j.ownIncidents.Recent().Incidents})
}

func (d *doctor) checkIncidents(nodes []nodeIncidents, topics []*topic) {
	traced := slices.ContainsFunc(topics, func(t *topic) bool { return t.name == messages.TraceTopic })
	var ofClients []*messages.Incident
	for _, node := range nodes {
		for _, in := range node.list {
			switch in.Kind {
			case messages.Incident_UNSUPPORTED_REQUEST, messages.Incident_NO_TRACE_TOPIC:
				ofClients = addIncident(ofClients, in)
			case messages.Incident_COMMIT_AFTER_ROLLBACK, messages.Incident_ROLLBACK_AFTER_COMMIT:
				d.checkLateDecision(node.broker, in)
			default:
				d.checkShortage(node.broker, in)
			}
		}
	}
	for _, in := range ofClients {
		d.subject = "client " + in.Subject
		if in.Subject == "" {
			d.subject = "other clients"
		}
		if in.Kind == messages.Incident_UNSUPPORTED_REQUEST {
			d.checkUnsupported(in)
		} else if !traced {
			d.find(messages.Diagnosis_Finding_TRACE_TOPIC_OFF, false,
				fmt.Sprintf("It asked for the trace topic %s ago. No broker has %s, so no trace is kept.", span(in.AgoMs), messages.TraceTopic),
				"Set traceTopicEnable=true on a broker and restart it, or turn enableMsgTrace off in the client. If msgTraceTopicName names another topic, give the client that name.")
		}
	}
}

// addIncident adds to a sorted list. A client that several nodes have refused alike has one incident there.
func addIncident(list []*messages.Incident, in *messages.Incident) []*messages.Incident {
	at, found := slices.BinarySearchFunc(list, in, incident.Compare)
	if !found {
		return slices.Insert(list, at, in)
	}
	list[at].Count += in.Count
	if in.AgoMs < list[at].AgoMs {
		list[at].AgoMs, list[at].Detail = in.AgoMs, in.Detail
	}
	return list
}

func (d *doctor) checkUnsupported(in *messages.Incident) {
	problem := fmt.Sprintf("It has had %s to its request %s, the last %s ago: %s.", plural(in.Count, "refusal"), in.Request, span(in.AgoMs), in.Detail)
	if in.Subject == "" {
		problem = fmt.Sprintf("Troupe does not support %s of theirs, the last %s ago. They are too many to name.", plural(in.Count, "request"), span(in.AgoMs))
	}
	d.find(messages.Diagnosis_Finding_UNSUPPORTED_REQUEST, false, problem,
		"Find what the client uses that request for, since that does not work. docs/compatibility.md lists the unsupported features, and what to use instead.")
}

func (d *doctor) checkLateDecision(b *broker, in *messages.Incident) {
	d.subject = "producer group " + in.Subject
	if in.Subject == "" {
		d.subject = "other producer groups"
	}
	count, ago := plural(in.Count, "transaction"), span(in.AgoMs)
	commits := in.Kind == messages.Incident_COMMIT_AFTER_ROLLBACK
	kind := messages.Diagnosis_Finding_ROLLBACK_AFTER_COMMIT
	problem := fmt.Sprintf("A rollback came after the commit for %s on %v, last %s ago. The first decision stands, so consumers get what the producer has undone.", count, b, ago)
	fix := "Undo their effects by hand. Have the producer's check answer COMMIT only once its own transaction has committed."
	if commits {
		kind = messages.Diagnosis_Finding_COMMIT_AFTER_ROLLBACK
		problem = fmt.Sprintf("A commit came after the rollback for %s on %v, last %s ago. The first decision stands, so no consumer gets what the producer has committed.", count, b, ago)
		fix = "Have them sent again. Have the producer's check answer UNKNOWN, not ROLLBACK, while its own transaction may still be running."
	}
	if in.Detail != "" {
		fix += fmt.Sprintf(" See the last with `troupe message show %s:%s`.", b.name, in.Detail)
	}
	fix += " The broker's log names them all. This is reported for a day."
	d.find(kind, commits, problem, fix)
}

// checkShortage reports what a node has lacked. b is nil for the name server.
func (d *doctor) checkShortage(b *broker, in *messages.Incident) {
	d.subject = "the name server"
	if b != nil {
		d.subject = brokerSubject(b.name, b.node.Member, b.address)
	}
	ago, refusing := span(in.AgoMs), in.AgoMs < refusingRecent.Milliseconds()
	switch in.Kind {
	case messages.Incident_NO_MEMORY:
		d.find(messages.Diagnosis_Finding_MEMORY_FULL, false,
			fmt.Sprintf("Its memory for %s was full %s, last %s ago, so clients were refused or had to wait.", in.Subject, plural(in.Count, "time"), ago),
			"Give the node more memory, or raise its GOMEMLIMIT if it has one. Or else lessen that kind of load: docs/limits.md says what each share of the memory holds.")
	case messages.Incident_NO_DESCRIPTORS:
		d.find(messages.Diagnosis_Finding_CONNECTIONS_REFUSED, refusing,
			fmt.Sprintf("It had no file descriptor for a new connection to %s, %s, last %s ago.", in.Subject, plural(in.Count, "time"), ago),
			"Look for a client that leaks connections. Or else raise the limit with `ulimit -n`, LimitNOFILE in a systemd unit, or --ulimit nofile for a container, and restart the node.")
	case messages.Incident_TOO_MANY_CONNECTIONS:
		d.find(messages.Diagnosis_Finding_CONNECTIONS_REFUSED, refusing,
			fmt.Sprintf("It refused %s to %s, last %s ago, since that port had as many as it takes.", plural(in.Count, "connection"), in.Subject, ago),
			"Look for a client that leaks connections. Or else spread the clients over more nodes.")
	}
}
