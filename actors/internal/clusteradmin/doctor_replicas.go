package clusteradmin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupemq/troupe/messages"
)

// This file has the findings about the members of a broker group. Each is about the member that needs attention.

const replicaLagBytes = 64 << 20

// checkBrokerGroup finds the members that are down, behind or outdated. checkDeparted has a group that has left as a whole.
func (d *doctor) checkBrokerGroup(g *brokerGroup) {
	if len(g.listed) == 0 {
		return
	}
	absent := g.absent
	if g.master() == nil {
		absent = d.findNoMaster(g)
	}
	before := len(d.findings)
	for _, member := range absent {
		d.checkAbsent(member)
	}
	for _, member := range g.listed {
		d.checkInStep(member)
	}
	if risk := g.report().GetRisk(); risk != "" && len(d.findings) == before {
		d.subject = "broker " + g.name
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, fmt.Sprintf("Its voting group would not survive the loss of a member: %s.", risk),
			"Start the members that are down, and let them catch up. A group needs three voters to lose one; `troupe cluster add` makes another.")
	}
	d.checkReleases(g)
}

func absentSubject(member *messages.Overview_Absent) string {
	return brokerSubject(member.Name, member.Member, cmp.Or(member.Address, member.ReplicaAddress))
}

// findNoMaster returns the absent members that its finding is not about.
func (d *doctor) findNoMaster(g *brokerGroup) []*messages.Overview_Absent {
	d.subject = "broker " + g.name
	problem := fmt.Sprintf("%s has no master, so it takes no messages.", g.name)
	if g.listed[0].Member != "" || g.listed[0].node.Voting {
		d.find(messages.Diagnosis_Finding_NO_MASTER, true, problem, "Start most of its voting group. If most are gone for good, see `troupe cluster recover --help`.")
		return g.absent
	}
	others := g.absent
	if i := slices.IndexFunc(g.absent, func(member *messages.Overview_Absent) bool { return member.Id == 0 }); i >= 0 {
		d.subject = absentSubject(g.absent[i])
		others = slices.Concat(g.absent[:i], g.absent[i+1:])
	}
	d.find(messages.Diagnosis_Finding_NO_MASTER, true, problem, fmt.Sprintf("Start the master. If it is gone for good, run `troupe cluster promote %s`.", g.name))
	return others
}

func (d *doctor) checkAbsent(member *messages.Overview_Absent) {
	d.subject = absentSubject(member)
	if member.Replica.GetInTouch() {
		if member.AgoMs != nil { // or else it is new, and not due in the routes yet
			d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, "It has left this name server's routes, though its group has just heard it.",
				"Check that it runs, and read its log for why it cannot register.")
		}
		return
	}
	problem := "It is down or cut off, so fewer machines have each message."
	switch {
	case member.Replica.GetRole() == messages.Replica_JOINING:
		problem = "It is a member of its voting group, and has not come yet."
	case member.AgoMs != nil:
		problem = fmt.Sprintf("It is down or cut off, so fewer machines have each message. It was last seen %s ago.", span(*member.AgoMs))
	}
	fix := "Start it, or check its network. A slave that is gone for good is forgotten after a day, once its master has restarted."
	if member.Member != "" {
		fix = fmt.Sprintf("Start it, or check its network. If it is gone for good, run `troupe cluster remove %s %s`, and add another member.", member.Name, member.Member)
	}
	d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, problem, fix)
}

// checkInStep goes by what the master knows of a replica. One that does not answer the name server has a finding for that.
func (d *doctor) checkInStep(member listedMember) {
	if member.seen == nil || member.Error != "" {
		return
	}
	d.subject = brokerSubject(member.Name, member.Member, member.Address)
	const fix = "Check its disk, and that the replication ports can reach each other. Until it has caught up, fewer machines have each message."
	switch {
	case !member.seen.InTouch:
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, "It runs, and its master does not hear it.", fix)
	case member.seen.LagBytes >= replicaLagBytes:
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, fmt.Sprintf("It is %d MiB behind its master.", member.seen.LagBytes>>20), fix)
	}
}

// runsRelease1 goes by a broker's registration. RocketMQ's brokers tell neither a log nor a format.
func runsRelease1(node *messages.BrokerNode) bool { return node.LogId != 0 && node.Format == 0 }

// checkReleases finds the members that keep their group at storage format 1.
func (d *doctor) checkReleases(g *brokerGroup) {
	for _, member := range g.listed {
		if runsRelease1(member.node) {
			d.subject = brokerSubject(member.Name, member.Member, member.Address)
			d.find(messages.Diagnosis_Finding_OLD_RELEASE, false,
				"It runs release 1, so its group does without the gRPC API, POP and all else that needs storage format 2.",
				"Upgrade it once you no longer want the way back to release 1.")
		}
	}
	for _, member := range g.absent {
		if member.Replica.GetHoldsFormatBack() {
			d.subject = absentSubject(member)
			d.find(messages.Diagnosis_Finding_OLD_RELEASE, false,
				"It may still run release 1, so its group does without the gRPC API, POP and all else that needs storage format 2.",
				"Start it with this release. If it is gone for good, take it out of its voting group, or restart its master.")
		}
	}
}

// checkReplicas goes by what a broker says of its own part in its group.
func (d *doctor) checkReplicas(node *messages.Overview_Broker) {
	if problem := node.Replicas.GetProblem(); node.Replicas.GetStrandedAdvice() != "" {
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, true, fmt.Sprintf("Consumers do not get some of its messages: %s.", problem), node.Replicas.StrandedAdvice)
	} else if problem != "" {
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, false, fmt.Sprintf("It is not in step with its group: %s.", problem),
			"See `troupe cluster status`, and check that the replication ports can reach each other.")
	}
	switch shortage, slaves := node.Replicas.GetTooFewReplicas(), node.Replicas.GetSyncSlaves(); {
	case shortage != "":
		d.find(messages.Diagnosis_Finding_REPLICA_LAG, true, fmt.Sprintf("It refuses sends for want of replicas in step: it %s.", shortage), "Start its slaves, or lower minInSyncReplicas.")
	case slaves == nil:
	case slaves.InStep < slaves.Needed:
		d.find(messages.Diagnosis_Finding_NO_SLAVE, true,
			fmt.Sprintf("It is a SYNC_MASTER with too few slaves in step (%d of %d), so sends are answered SLAVE_NOT_AVAILABLE.", slaves.InStep, slaves.Needed),
			"Start its slaves, and let them catch up. To run it alone, set brokerRole=ASYNC_MASTER.")
	case slaves.InStep == 0:
		d.find(messages.Diagnosis_Finding_NO_SLAVE, false, "It is a SYNC_MASTER with no slave in step, and acknowledges messages that only it has.",
			"Start its slaves, and let them catch up. To run it alone, set brokerRole=ASYNC_MASTER.")
	}
}
