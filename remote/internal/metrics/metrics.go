// Package metrics shows a node's figures to Prometheus. It keeps none: each scrape asks the actors.
package metrics

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
)

const (
	// maxLabelled caps the topics, and the pairs of group and topic, that get series of their own.
	maxLabelled = 1000
	// Lag in time may touch the disk for each queue that has any, so it is left out past this many.
	maxTimedQueues = 2000
	scrapeTime     = 8 * time.Second
	maxScrapes     = 4
)

type asker = func(context.Context, proto.Message) (proto.Message, error)

// Handler serves the metrics. broker or registry may be nil.
func Handler(broker, registry asker, actors func() *messages.Actors, memory *budget.Budget, incidents *incident.Log) http.Handler {
	gatherer := prometheus.NewRegistry()
	gatherer.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), &node{broker, registry, actors, memory, incidents})
	return promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError})
}

type node struct {
	broker, registry asker
	listActors       func() *messages.Actors
	memory           *budget.Budget
	incidents        *incident.Log
}

// Describe says nothing, which lets the series come and go.
func (*node) Describe(chan<- *prometheus.Desc) {}

func (n *node) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTime)
	defer cancel()
	s := &scrape{node: n, ctx: ctx, out: out}
	s.actors(n.listActors())
	s.shares()
	s.refusals()
	ask(s, n.registry, &messages.GetCluster{WithAbsent: true}, s.cluster)
	ask(s, n.broker, &messages.GetRuntime{}, s.runtime)
	ask(s, n.broker, &messages.GetMeters{MaxRows: maxLabelled}, s.meters)
	ask(s, n.broker, &messages.GetReplicas{}, s.replicas)
	s.gauge("scrape_failures", "Questions of this scrape that the node did not answer.", float64(s.failures))
}

type scrape struct {
	*node
	ctx      context.Context
	out      chan<- prometheus.Metric
	failures int
}

// ask hands use the answer. If there is none, or no such server, its series are left out.
func ask[T proto.Message](s *scrape, to asker, request proto.Message, use func(T)) {
	if to == nil {
		return
	}
	answer, err := to(s.ctx, request)
	if err != nil {
		s.failures++
	} else if result, ok := answer.(T); ok {
		use(result)
	}
}

// put takes labels as names and values in turn.
func (s *scrape) put(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	named := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		named[pair[0]] = pair[1]
	}
	if metric, err := prometheus.NewConstMetric(prometheus.NewDesc("troupe_"+name, help, nil, named), kind, value); err == nil {
		s.out <- metric
	}
}

func (s *scrape) gauge(name, help string, value float64, labels ...string) {
	s.put(prometheus.GaugeValue, name, help, value, labels)
}

func (s *scrape) counter(name, help string, value int64, labels ...string) {
	s.put(prometheus.CounterValue, name+"_total", help, float64(value), labels)
}

func (s *scrape) flag(name, help string, set bool, labels ...string) {
	s.gauge(name, help, map[bool]float64{true: 1}[set], labels...)
}

func (s *scrape) histogram(name, help string, latency *messages.Meters_Latency) {
	buckets := map[float64]uint64{}
	for _, bucket := range latency.Buckets {
		buckets[bucket.UpToSeconds] = bucket.Count
	}
	s.out <- prometheus.MustNewConstHistogram(prometheus.NewDesc("troupe_"+name+"_seconds", help, nil, nil), latency.Count, latency.SumSeconds, buckets)
}

func (s *scrape) actors(tree *messages.Actors) {
	kinds, backlogs := map[string]*messages.Actors_Row{}, map[[2]string]int64{}
	for _, row := range tree.Rows {
		if row.IncludedIn != "" { // it counts in its shared row
			backlogs[[2]string{row.Kind, row.Label}] += row.Mailbox
			continue
		}
		sum := kinds[row.Kind]
		kinds[row.Kind] = &messages.Actors_Row{Actors: sum.GetActors() + row.Actors, Mailbox: sum.GetMailbox() + row.Mailbox, Restarts: sum.GetRestarts() + row.Restarts}
	}
	for kind, sum := range kinds {
		s.gauge("actors", "Actors that are running.", float64(sum.Actors), "kind", kind)
		s.gauge("actor_mailbox_messages", "Messages that wait for actors.", float64(sum.Mailbox), "kind", kind)
		s.counter("actor_restarts", "Restarts of actors.", sum.Restarts, "kind", kind)
	}
	for key, waiting := range backlogs {
		if waiting > 0 {
			s.gauge("actor_backlog_messages", "Messages that wait for one actor with a deep mailbox.", float64(waiting), "kind", key[0], "actor", key[1])
		}
	}
}

func (s *scrape) shares() {
	for _, share := range s.memory.Shares() {
		s.gauge("memory_used_bytes", "Memory that peers make the node hold.", float64(share.UsedBytes()), "share", share.Name())
		s.gauge("memory_limit_bytes", "The most that a share of the memory budget can have.", float64(share.LimitBytes()), "share", share.Name())
		s.counter("memory_refusals", "Times that a share of the memory budget had no room.", int64(share.Refusals()), "share", share.Name())
	}
}

func (s *scrape) refusals() {
	total := s.incidents.Total
	s.counter("unsupported_requests", "Requests that were answered \"not supported\".", total(messages.Incident_UNSUPPORTED_REQUEST))
	for limit, kind := range map[string]messages.Incident_Kind{"open_files": messages.Incident_NO_DESCRIPTORS, "port": messages.Incident_TOO_MANY_CONNECTIONS} {
		s.counter("connection_refusals", "Times that a new connection met a limit.", total(kind), "limit", limit)
	}
	if s.broker == nil {
		return
	}
	for decision, kind := range map[string]messages.Incident_Kind{"commit": messages.Incident_COMMIT_AFTER_ROLLBACK, "rollback": messages.Incident_ROLLBACK_AFTER_COMMIT} {
		s.counter("transactions_contradicted", "Transactions that got this decision after the opposite one, which stands.", total(kind), "decision", decision)
	}
}

// cluster keeps the series of a name that has left the routes, so that an alert on them fires.
func (s *scrape) cluster(cluster *messages.Cluster) {
	listed, absent := map[string]map[int64]string{}, map[string]int{}
	for _, broker := range cluster.GetAbsent() {
		listed[broker.Node.Name] = nil
		absent[broker.Node.Name]++
	}
	for _, group := range cluster.GetBrokers() {
		listed[group.Name] = group.Addresses
	}
	for name, addresses := range listed {
		s.gauge("route_brokers", "Brokers of one name in the routes.", float64(len(addresses)), "broker", name)
		s.gauge("route_absent_brokers", "Brokers of one name that have left the routes, and are missed.", float64(absent[name]), "broker", name)
		s.flag("route_has_master", "1 if the brokers of one name have a master.", addresses[0] != "", "broker", name)
	}
}

func (s *scrape) runtime(r *messages.Runtime) {
	stored, pulled := r.Stored.Traffic.SinceStart, r.Pulled.Traffic.SinceStart
	s.counter("stored_messages", "Messages that this broker has taken into its queues, without those copied from another.", stored.Messages)
	s.counter("stored_bytes", "Bytes of the messages that have entered queues.", stored.Bytes)
	s.counter("pulled_messages", "Messages that consumers have pulled.", pulled.Messages)
	s.counter("pulled_bytes", "Bytes of the messages that consumers have pulled.", pulled.Bytes)
	s.gauge("topics", "Topics on this broker.", float64(r.Topics))
	s.gauge("groups", "Consumer groups on this broker.", float64(r.Groups))
	s.gauge("log_bytes", "Size of the commit log.", float64(r.LogEnd-r.LogStart))
	s.gauge("log_unsynced_bytes", "End of the commit log that is not synced.", float64(r.LogEnd-r.LogSynced))
	s.flag("log_damaged", "1 if part of the commit log is lost.", len(r.Damage) > 0)
	s.flag("read_only", "1 while a full or failing disk makes the broker refuse messages.", r.Fault != "")
	s.gauge("broker_permission", "brokerPermission: 6 to read and write, 4 only to read, 2 only to write.", float64(r.GetBrokerPermission()))
	if r.DiskBytes > 0 {
		s.gauge("disk_bytes", "Size of the commit log's volume.", float64(r.DiskBytes))
		s.gauge("disk_free_bytes", "Free space on the commit log's volume.", float64(r.DiskFreeBytes))
	}
	if r.TimersPending != nil {
		s.gauge("timers_pending", "Delayed messages that wait for their time, with recalled ones and their cancellations.", float64(*r.TimersPending))
		s.gauge("timers_overdue_seconds", "How long the first delayed message is past its time.", float64(r.TimersOverdueMs)/1000)
	}
}

func (s *scrape) meters(m *messages.Meters) {
	s.histogram("send", "From the writer's taking a batch of sends to its answer.", m.Send)
	s.histogram("fsync", "Syncs of the commit log.", m.Sync)
	s.histogram("replication", "From handing entries to other replicas until they have synced them.", m.Replication)
	s.counter("deduplicated_messages", "Messages that were sent again, and not stored again.", m.Repeats)
	if m.WindowReachMs > 0 {
		s.gauge("dedup_reach_seconds", "How far back a repeated message was known, at the last send.", float64(m.WindowReachMs)/1000)
	}
	for _, flow := range m.Stored {
		s.counter("topic_stored_messages", "Messages that have entered a topic.", flow.Messages, "topic", flow.Topic)
		s.counter("topic_stored_bytes", "Bytes of the messages that have entered a topic.", flow.Bytes, "topic", flow.Topic)
	}
	for _, flow := range m.Pulled {
		s.counter("group_pulled_messages", "Messages that a group has pulled from a topic.", flow.Messages, "group", flow.Group, "topic", flow.Topic)
	}
}

// replicas goes on to what only a master knows, if this broker is one.
func (s *scrape) replicas(r *messages.Replicas) {
	master := r.Self.Role == messages.Replica_MASTER || r.Self.Role == messages.Replica_LEADER
	s.flag("master", "1 on a master, or a voting group's leader.", master)
	s.gauge("term", "The term within the epoch, which rises with each election.", float64(r.Term))
	if !master {
		return
	}
	if slaves := r.SyncSlaves; slaves != nil {
		s.gauge("sync_slaves_in_step", "Slaves that a SYNC_MASTER can wait for.", float64(slaves.InStep))
		s.gauge("sync_slaves_needed", "Slaves that must confirm a SYNC_MASTER's sends.", float64(slaves.Needed))
	}
	for _, other := range r.Others {
		name := cmp.Or(other.Name, strconv.FormatInt(other.BrokerId, 10))
		s.flag("replica_in_touch", "1 if the master has heard from a replica in the last seconds.", other.InTouch, "replica", name)
		if other.LagBytes >= 0 {
			s.gauge("replica_lag_bytes", "How much of the master's log a replica lacks.", float64(other.LagBytes), "replica", name)
		}
	}
	ask(s, s.broker, &messages.ListTransactions{AbandonedOnly: true}, s.transactions)
	ask(s, s.broker, &messages.GetFailures{}, s.groupFailures)
	ask(s, s.broker, &messages.GetProgress{}, s.lag)
}

func (s *scrape) transactions(abandoned *messages.Transactions) {
	s.gauge("transactions_undecided", "Half messages with no decision.", float64(abandoned.Undecided))
	s.gauge("transactions_abandoned", "Half messages that wait for a decision by hand, counted up to 1,000.", float64(len(abandoned.Transactions)))
}

// lag labels the groups that are furthest behind.
func (s *scrape) lag(progress *messages.Progress) {
	type row struct {
		group, topic string
		lag, ageMS   int64
		upTo         bool
		// pops is nil unless the group pops the topic.
		pops *messages.Pops
	}
	lagging := 0
	for _, reading := range progress.Readings {
		for _, queue := range reading.Queues {
			lagging += int(min(queue.Lag, 1))
		}
	}
	timed := lagging == 0
	if lagging > 0 && lagging <= maxTimedQueues {
		ask(s, s.broker, &messages.GetProgress{WithTimes: true}, func(withTimes *messages.Progress) { progress, timed = withTimes, true })
	}
	var rows []row
	var total, inFlight int64
	for _, reading := range progress.Readings {
		r := row{group: reading.Group, topic: reading.Topic}
		for _, queue := range reading.Queues {
			r.lag += queue.Lag
			r.upTo = r.upTo || queue.LagUpTo
			r.pops = addPops(r.pops, queue.Pops)
			if queue.Lag > 0 && queue.WaitingTimeMs > 0 {
				r.ageMS = max(r.ageMS, progress.NowMs-queue.WaitingTimeMs)
			}
		}
		if !reading.Broadcast && !strings.HasPrefix(r.group, "CID_RMQ_SYS_") {
			rows, total = append(rows, r), total+r.lag
			inFlight += r.pops.GetInFlight()
		}
	}
	s.gauge("lag_messages", "Messages that groups have not passed, for all of them together.", float64(total))
	s.gauge("in_flight_messages", "Popped messages that consumers have, for all groups together.", float64(inFlight))
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(b.lag, a.lag) })
	for _, r := range rows[:min(len(rows), maxLabelled)] {
		s.gauge("group_lag_messages", "Messages of a topic that a group has not passed.", float64(r.lag), "group", r.group, "topic", r.topic)
		s.flag("group_lag_is_bound", "1 if a group may get fewer messages of a topic than its lag, as with a filter.", r.upTo, "group", r.group, "topic", r.topic)
		if timed {
			s.gauge("group_lag_seconds", "Age of the oldest message of a topic that a group has not passed.", float64(r.ageMS)/1000, "group", r.group, "topic", r.topic)
		}
		if r.pops != nil {
			s.pops(r.pops, "group", r.group, "topic", r.topic)
		}
	}
}

// addPops adds a queue's figures to a topic's. Either may be nil.
func addPops(sum, queue *messages.Pops) *messages.Pops {
	if queue == nil {
		return sum
	}
	return &messages.Pops{InFlight: sum.GetInFlight() + queue.InFlight, Waiting: sum.GetWaiting() + queue.Waiting, AtLimit: sum.GetAtLimit() || queue.AtLimit}
}

func (s *scrape) pops(sum *messages.Pops, labels ...string) {
	s.gauge("group_in_flight_messages", "Messages of a topic that a group's consumers have popped, and still have.", float64(sum.InFlight), labels...)
	s.gauge("group_waiting_messages", "Popped messages that are to return, or are held back behind their message group.", float64(sum.Waiting), labels...)
	s.flag("group_at_in_flight_limit", "1 while a group gets no new messages from some queue, for having too many unacknowledged.", sum.AtLimit, labels...)
}
