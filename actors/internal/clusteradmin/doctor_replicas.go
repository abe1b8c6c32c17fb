package clusteradmin

import (
	"fmt"

	"github.com/troupemq/troupe/messages"
)

// This file has the findings about the members of a broker group.

const replicaLagBytes = 64 << 20

func (d *doctor) checkReplicas(node *messages.Overview_Broker) {
	if problem := node.Replicas.GetProblem(); node.Replicas.GetStrandedAdvice() != "" {
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, true, "Consumers do not get some of its messages: "+problem+".", node.Replicas.StrandedAdvice)
	} else if problem != "" {
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, "It is not in step with its group: "+problem+".", "See `troupe cluster status`, and check that the replication ports can reach each other.")
	}
	if shortage := node.Replicas.GetTooFewReplicas(); shortage != "" {
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, true, "It refuses sends for want of replicas in step: it "+shortage+".", "Start its slaves, or lower minInSyncReplicas.")
	}
	before := len(d.findings)
	for _, other := range node.Replicas.GetOthers() {
		if node.Id != 0 || other.InTouch && other.LagBytes < replicaLagBytes {
			continue
		}
		problem := fmt.Sprintf("Its replica at %s is %d MiB behind.", other.Address, other.LagBytes>>20)
		if !other.InTouch {
			problem = fmt.Sprintf("Its replica at %s does not answer.", other.Address)
		}
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, problem, "Start that replica, or check its disk and network. Until it has caught up, fewer machines have each message.")
	}
	if risk := node.Replicas.GetRisk(); risk != "" && len(d.findings) == before {
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, "Its voting group would not survive the loss of a member: "+risk+".",
			"Start the members that are down, and let them catch up. A group needs three voters to lose one; `troupe cluster add` makes another.")
	}
}
