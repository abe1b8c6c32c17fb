package clusteradmin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

const (
	maxFindings = 200

	replicaLagBytes = 64 << 20
	diskWarning     = 0.80
	diskUrgent      = 0.90
	// A disk with this much free is not filling, however large it is.
	ampleBytes    = 100 << 30
	restartCount  = 3
	restartRecent = 10 * time.Minute
	// A repair is a sign of a failing disk for this long.
	repairRecent = 24 * time.Hour

	// Members have this long to divide the queues after one has come or gone.
	rebalanceTime = 25 * time.Second
	// They have this long to reach a broker that is new or has restarted: a route refresh and a heartbeat, of 30 s each, and a rebalance.
	arrivalTime = time.Minute + rebalanceTime
	// A message is about to expire in the last fifth of its retention.
	expiryShare = 0.8
)

type finding = messages.Diagnosis_Finding

// doctor collects findings. Each is about the subject that was last set.
type doctor struct {
	now      time.Time
	subject  string
	findings []*finding
}

func (d *doctor) find(kind messages.Diagnosis_Finding_Kind, urgent bool, problem, fix string) {
	d.findings = append(d.findings, &finding{Kind: kind, Urgent: urgent, Subject: d.subject, Problem: problem, Fix: fix})
}

// diagnose lists what is wrong with a cluster, the urgent findings first.
func (j *job) diagnose() *messages.Diagnosis {
	ownTree, nodes := actorkit.ListActors(j.ctx.ActorSystem()), j.describeNodes()
	trees := readEach[*messages.Actors](j, j.nodes, &messages.GetActors{})
	groups := j.groups(j.brokers, nil, "")
	retention := retentionOf(nodes, j.topics(nil))
	abandoned := j.listUndecided(&messages.ListUndecided{AbandonedOnly: true})
	users := j.listUsers()

	d, gone := &doctor{now: j.ctx.Now(), subject: "the name server"}, j.gone
	if len(nodes) == 0 {
		d.find(messages.Diagnosis_Finding_NO_BROKERS, true, "No broker is registered.", "Start one with `troupe start broker -n` and this name server's address, or read its log for why it cannot register.")
		gone = nil
	}
	d.checkActors(ownTree, "broker")
	for _, departed := range gone {
		d.checkDeparted(departed)
	}
	for _, b := range j.brokers {
		d.checkListing(b.group)
	}
	for i, node := range nodes {
		d.subject = fmt.Sprintf("broker %s at %s", node.Name, node.Address)
		first := slices.IndexFunc(nodes, func(other *messages.Overview_Broker) bool { return other.Name == node.Name })
		d.checkNode(node, nodes[first])
		d.checkActors(trees[i], "registry", Name)
	}
	d.checkUsers(j.brokers, users)
	for _, g := range groups {
		d.subject = "group " + g.GetName()
		d.checkMembers(g)
		d.checkOffsets(g, retention)
		d.checkInFlight(g)
	}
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

// retentionOf returns a function that says how long a queue's messages are kept.
func retentionOf(nodes []*messages.Overview_Broker, topics []*topic) func(*messages.GroupDetail_Queue) time.Duration {
	ofBroker, ofTopic := map[string]time.Duration{}, map[[2]string]time.Duration{}
	for _, node := range nodes {
		ofBroker[node.Name] = max(ofBroker[node.Name], time.Duration(node.Runtime.GetRetentionMs())*time.Millisecond)
	}
	for _, t := range topics {
		for b, config := range t.configs {
			ofTopic[[2]string{t.name, b.name}] = config.Retention()
		}
	}
	return func(queue *messages.GroupDetail_Queue) time.Duration {
		if own := ofTopic[[2]string{queue.Topic, queue.BrokerName}]; own > 0 {
			return min(own, ofBroker[queue.BrokerName])
		}
		return ofBroker[queue.BrokerName]
	}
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

// checkNode runs every check of one broker. first is the one that stands for its name: the master, if there is one.
func (d *doctor) checkNode(node, first *messages.Overview_Broker) {
	if node == first && node.Id != 0 && node.Error == "" {
		fix := "Start most of its voting group. If most are gone for good, see `troupe cluster recover --help`."
		if node.Replicas.GetSelf().GetName() == "" {
			fix = "Start the master. If it is gone for good, run `troupe cluster promote " + node.Name + "`."
		}
		d.find(messages.Diagnosis_Finding_NO_MASTER, true, node.Name+" has no master, so it takes no messages.", fix)
	}
	d.checkBroker(node)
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

func (d *doctor) checkMembers(g *group) {
	for _, conflict := range g.Conflicts {
		problem, fix := conflict, "Give all members the same subscriptions."
		if at := strings.LastIndex(conflict, "; "); at >= 0 {
			problem, fix = conflict[:at], sentence(conflict[at+2:])
		}
		kind := messages.Diagnosis_Finding_CONFLICTING_SUBSCRIPTIONS
		if strings.HasSuffix(conflict, "instance name") {
			kind = messages.Diagnosis_Finding_DUPLICATE_CLIENT_ID
		}
		d.find(kind, false, sentence(problem), fix)
	}
	d.checkFilters(g)
	orphans, waiting := 0, int64(0)
	for _, queue := range g.Queues {
		if queue.Owner == "" && !g.pops(queue) && subscribed(g, queue.Topic) && queue.Progress.Lag > 0 && !g.mayYetTake(queue) {
			orphans++
			waiting += queue.Progress.Lag
		}
	}
	if orphans > 0 {
		d.find(messages.Diagnosis_Finding_QUEUES_WITHOUT_OWNER, true, fmt.Sprintf("It has members, and none reads %s, where %s wait.", plural(orphans, "queue"), plural(waiting, "message")),
			"See which with `troupe group show "+g.GetName()+"`. Check that every member subscribes alike and can reach every broker, and restart one that hangs.")
	}
	if dead := g.Summary.DeadLetters; dead > 0 {
		d.find(messages.Diagnosis_Finding_DEAD_LETTERS, false, "It has given up on "+plural(dead, "message")+".",
			"See why with `troupe dlq list "+g.GetName()+"`, mend the consumer, and run `troupe dlq redrive "+g.GetName()+"`.")
	}
}

// mayYetTake reports whether it is too early to expect a member to read a queue.
func (g *group) mayYetTake(queue *messages.GroupDetail_Queue) bool {
	return slices.ContainsFunc(g.parts, func(part *groupPart) bool {
		unchanged := time.Duration(part.state.GetSteadyMs()) * time.Millisecond
		switch {
		case len(part.state.GetMembers()) > 0:
			return unchanged < rebalanceTime
		case part.broker.name != queue.BrokerName:
			return false
		default: // a broker that does not host the group has no state
			return queue.LagMs < arrivalTime.Milliseconds() || part.state != nil && unchanged < arrivalTime
		}
	})
}

func subscribed(g *group, topic string) bool {
	return topic != messages.RetryTopic(g.GetName()) && slices.ContainsFunc(g.Members, func(m *messages.GroupDetail_Member) bool {
		return !m.Consumer.GetBroadcast() && slices.ContainsFunc(m.Consumer.GetSubscriptions(), func(sub *messages.Subscription) bool { return sub.Topic == topic })
	})
}

func (d *doctor) checkOffsets(g *group, retention func(*messages.GroupDetail_Queue) time.Duration) {
	for _, part := range g.parts {
		if setbacks := part.state.GetSetbacks(); len(setbacks) > 0 {
			last := setbacks[len(setbacks)-1]
			d.find(messages.Diagnosis_Finding_OFFSET_JUMPED_BACK, false, fmt.Sprintf("Its offset in queue %d of %s on %s went back from %d to %d, %v ago, with no reset, so it gets those messages again.",
				last.QueueId, last.Topic, part.broker.name, last.From, last.To, span(d.now.UnixMilli()-last.TimeMs)),
				"Look for a client that commits stale offsets, or two applications with one group name. To skip ahead, run `troupe group reset "+g.GetName()+" --to TIME`.")
		}
	}
	var oldest *messages.GroupDetail_Queue
	for _, queue := range g.Queues {
		keptMS := retention(queue).Milliseconds()
		expiring := keptMS > 0 && float64(queue.RetainedMs) > expiryShare*float64(keptMS)
		if expiring && queue.RetainedMs > oldest.GetRetainedMs() {
			oldest = queue
		}
	}
	if oldest != nil {
		problem := "It has not read messages of %s that are %v old, and they are kept for %v."
		if oldest.Progress.Pops != nil {
			problem = "Messages of %s have waited %v to be popped, and they are kept for %v."
		}
		d.find(messages.Diagnosis_Finding_UNREAD_ABOUT_TO_EXPIRE, true, fmt.Sprintf(problem, oldest.Topic, span(oldest.RetainedMs), span(retention(oldest).Milliseconds())),
			"Start or add consumers, or lengthen the retention. If the group is no longer used, run `troupe group delete "+g.GetName()+"`.")
	}
}

// checkFilters finds the messages that wait because of a group's filters. It names each filter once, whatever the brokers.
func (d *doctor) checkFilters(g *group) {
	found := map[string]bool{}
	find := func(kind messages.Diagnosis_Finding_Kind, urgent bool, problem, fix string) {
		if !found[problem] {
			found[problem] = true
			d.find(kind, urgent, problem, fix)
		}
	}
	for _, part := range g.parts {
		for _, topic := range part.state.GetCrowdedTopics() {
			find(messages.Diagnosis_Finding_TOO_MANY_FILTERS, true, fmt.Sprintf("Its members have more different filters on %s than the limit, so some get nothing.", topic),
				"Give them fewer filters, or separate groups.")
		}
		for _, filter := range part.state.GetFilters() {
			if !filter.Stranded {
				continue
			}
			what, from := "Messages", filter.Subscription.GetTopic()
			if from != filter.Topic {
				what = "Retries"
			}
			problem := fmt.Sprintf("%s of %s wait for the filter %.200q, which no member has any more.", what, from, filter.Subscription.GetExpression())
			if filter.Retired {
				problem += " They no longer count as lag, and may be deleted."
			}
			find(messages.Diagnosis_Finding_FILTER_WITHOUT_MEMBER, !filter.Retired, problem,
				"If they are wanted, start a member with that filter. If not, do nothing: the filter is forgotten in time.")
		}
	}
}
