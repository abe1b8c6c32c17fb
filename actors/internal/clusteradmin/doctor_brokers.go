package clusteradmin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/messages"
)

// This file has the findings about one broker process: its disk, its log and its actors.

const (
	diskWarning = 0.80
	diskUrgent  = 0.90
	// A disk with this much free is not filling, however large it is.
	ampleBytes    = 100 << 30
	restartCount  = 3
	restartRecent = 10 * time.Minute
	// A repair is a sign of a failing disk for this long.
	repairRecent = 24 * time.Hour
)

// checkNode runs every check of one broker. first is the one that stands for its name: the master, if there is one.
func (d *doctor) checkNode(node, first *messages.Overview_Broker) {
	d.checkBroker(node)
	d.checkPermission(node)
	if first.Id == 0 { // with no master, no replica can be in step
		d.checkReplicas(node)
	}
	if problem := node.Replicas.GetClockProblem(); problem != "" {
		d.find(messages.Diagnosis_Finding_CLOCK_DIFFERS, false, sentence(problem), "Set the clock of the machine that is wrong, and run NTP on all of them.")
	}
	if node == first { // its replicas have lost the same
		d.checkForcedLosses(node)
	}
}

func (d *doctor) checkBroker(node *messages.Overview_Broker) {
	if node.Error != "" {
		d.find(messages.Diagnosis_Finding_UNREACHABLE, true, "It is registered, and the name server cannot reach it: "+node.Error+".",
			"Check that it runs and is not frozen. A broker that the name server has to dial, such as one of release 1, needs a brokerIP1 that it can reach, and an open listenPort.")
		return
	}
	runtime := node.Runtime
	used := 1 - float64(runtime.DiskFreeBytes)/float64(max(runtime.DiskBytes, 1))
	if runtime.Fault != "" {
		d.find(messages.Diagnosis_Finding_DISK_FILLING, true, "It refuses messages: "+runtime.Fault+".", "Free some space, have unread messages consumed, or mend the disk. The broker resumes by itself.")
	} else if runtime.DiskBytes > 0 && used >= diskWarning && runtime.DiskFreeBytes < ampleBytes {
		problem := fmt.Sprintf("Its disk is %.0f%% full, with %d MiB free. Near the end, what every group has read is deleted early, and then sends are refused.", 100*used, runtime.DiskFreeBytes>>20)
		if runtime.SpaceHolders != "" {
			problem += " The space is held by " + runtime.SpaceHolders + "."
		}
		d.find(messages.Diagnosis_Finding_DISK_FILLING, used >= diskUrgent, problem, "Free some space, enlarge the disk, or lower fileReservedTime.")
	}
	if len(runtime.Oversized) > 0 {
		d.find(messages.Diagnosis_Finding_OVERSIZED_MESSAGE, true,
			"Consumers have passed over imported messages that are too large for any client: "+strings.Join(runtime.Oversized, "; ")+".",
			"Have their producers send them again, in parts of under 16 MiB. The RocketMQ store that was imported still has them.")
	}
	scrub := node.Replicas.GetScrub() // it finds damage that has cost no message so far
	if scrub.GetFailure() != "" {
		d.find(messages.Diagnosis_Finding_LOG_DAMAGE, true, "A part of its commit log cannot be checked: "+scrub.Failure+".",
			"Check the disk. Before you replace it, see that a replica or a backup has the log, and keep the old one until then.")
	}
	if scrub.GetRepairs() > 0 && scrub.RepairedAgoMs < repairRecent.Milliseconds() {
		d.find(messages.Diagnosis_Finding_LOG_DAMAGE, false,
			"Its commit log was damaged, and has had "+plural(scrub.Repairs, "repair")+" from another copy, the last "+span(scrub.RepairedAgoMs)+" ago.",
			"Check the disk, which may be failing.")
	}
	if len(runtime.Damage) > 0 {
		d.find(messages.Diagnosis_Finding_LOG_DAMAGE, true, "Its commit log is damaged, and the messages there are lost: "+runtime.Damage[0]+".",
			"Check the disk. With the broker stopped, `troupe store verify` names the topics and offsets.")
	}
}

// checkPermission finds a master that is closed to clients. That is usual for a slave.
func (d *doctor) checkPermission(node *messages.Overview_Broker) {
	if node.Id != 0 || node.Runtime == nil || node.Runtime.BrokerPermission == nil {
		return
	}
	permission := node.Runtime.GetBrokerPermission()
	readable, writable := permission&messages.PermRead != 0, permission&messages.PermWrite != 0
	var problem string
	switch {
	case readable && writable:
		return
	case readable:
		problem = fmt.Sprintf("It is read-only, and takes no messages: its brokerPermission is %d.", permission)
	case writable:
		problem = fmt.Sprintf("It takes messages, and gives none to consumers: its brokerPermission is %d.", permission)
	default:
		problem = fmt.Sprintf("It neither takes messages nor gives any to consumers: its brokerPermission is %d.", permission)
	}
	d.find(messages.Diagnosis_Finding_BROKER_PERMISSION, !readable, problem,
		fmt.Sprintf("Unless that is meant, set it to 6 in its file, or run `mqadmin updateBrokerConfig -b %s -k brokerPermission -v 6`.", node.Address))
}

// checkActors finds actors that keep restarting. It skips the subtrees of another server in the same process.
func (d *doctor) checkActors(tree *messages.Actors, others ...string) {
	for _, row := range tree.GetRows() {
		top, _, _ := strings.Cut(row.Path, "/")
		countedInSharedRow := !strings.HasSuffix(row.Path, "*") && slices.ContainsFunc(tree.Rows, func(shared *messages.Actors_Row) bool {
			return shared.Kind == row.Kind && strings.HasSuffix(shared.Path, "*")
		})
		restarting := row.Restarts >= restartCount && d.now.Sub(time.UnixMilli(row.LastFailureMs)) < restartRecent
		if restarting && !countedInSharedRow && !slices.Contains(others, top) {
			d.find(messages.Diagnosis_Finding_ACTOR_RESTARTING, false, fmt.Sprintf("The actor %s has restarted %d times, last for this: %s.", row.Path, row.Restarts, row.LastFailure),
				"Read the node's log. A disk error needs the disk mended; a panic is a bug, so please report it with its stack.")
		}
	}
}

// checkForcedLosses says who has lost what to cleanFileForciblyEnable.
func (d *doctor) checkForcedLosses(node *messages.Overview_Broker) {
	for _, loss := range node.Runtime.GetForcedLosses() {
		problem := fmt.Sprintf("To make room, it deleted %s of %s that group %s had not read.", plural(loss.Messages, "message"), loss.Topic, loss.Group)
		if loss.Group == "" {
			problem = fmt.Sprintf("To make room, it deleted %s of %s, which no group had read.", plural(loss.Messages, "message"), loss.Topic)
		}
		d.find(messages.Diagnosis_Finding_UNREAD_DELETED, true, problem,
			"Have them sent again. Free some space, and remove cleanFileForciblyEnable=true so that sends are refused instead. This is reported for three days.")
	}
}
