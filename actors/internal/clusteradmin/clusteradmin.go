// Package clusteradmin answers what an operator asks of a whole cluster: the requests in
// clusteradmin.proto. It runs beside a name registry, and knows the brokers only as any client does.
//
// Each request runs in a child actor, a job. To add one, write a method of job and list it in job.serve.
package clusteradmin

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// Name is the actor's name in the tree.
const Name = "clusteradmin"

const (
	maxJobs    = 32
	jobTimeout = time.Minute

	samplePause = 10 * time.Second
	historyTime = time.Hour
	// In a large cluster, sampling takes no more than one part in this many of the time.
	sampleShare = 50
	// A broker name that has left the routes is reported as missing for this long, and then taken to be retired.
	missingTime = time.Hour
)

// Config is what the cluster admin starts with.
type Config struct {
	Registry *actor.PID
	// Dial addresses the broker that has an address in the routes.
	Dial func(address string) *actor.PID
	Log  *slog.Logger
}

// Props describe the cluster admin.
func Props(config Config) *actor.Props {
	kept := &kept{Config: config, seen: map[string]lastSeen{}}
	return actorkit.Props(config.Log, func() actorkit.Actor { return &admin{kept: kept} }, actorkit.TopLevel)
}

// kept is the part of the cluster admin that outlives a restart.
type kept struct {
	Config
	history []*messages.Overview_Sample
	// seen has the brokers that were in the routes lately, by address.
	seen map[string]lastSeen
}

// admin owns the history that the console's charts show, and the brokers seen lately.
// It takes the requests in clusteradmin.proto, and starts a job for each. A restart ends the
// jobs and answers their requests UNCERTAIN. It keeps what it owns, unless it keeps failing.
type admin struct {
	*kept
	ctx     *actorkit.Context
	pending actorkit.PendingReplies
	jobs    int
}

func (a *admin) Receive(ctx *actorkit.Context) {
	a.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		if ctx.KeepsFailing() {
			a.history, a.seen = nil, map[string]lastSeen{}
		}
		ctx.After(samplePause, a.sample)
	case *actor.Restarting, *actor.Stopping:
		a.pending.Abandon(ctx)
	case *actor.DeadLetterResponse, *actor.Terminated:
	case proto.Message:
		a.startJob(msg, a.pending.Defer(ctx))
	}
}

// startJob asks the registry for the brokers, and then has a new job answer the request.
func (a *admin) startJob(request proto.Message, then func(proto.Message)) {
	if a.jobs >= maxJobs {
		then(messages.Errorf(messages.Error_UNAVAILABLE, "the name server is answering %d requests of operators, which is the limit", maxJobs))
		return
	}
	a.jobs++
	began := a.ctx.Now()
	a.ctx.Ask(a.Registry, &messages.GetCluster{}, jobTimeout, func(answer proto.Message) {
		cluster, refusal := actorkit.As[*messages.Cluster](answer)
		if refusal != nil {
			a.jobs--
			then(refusal)
			return
		}
		j := &job{roster: a.roster(cluster, began), deadline: began.Add(jobTimeout), history: slices.Clip(a.history),
			refusals: map[string]string{}, unreachable: map[string]bool{}}
		child := a.ctx.SpawnPrefix(actorkit.Props(a.Log, func() actorkit.Actor { return j }), "job")
		a.ctx.Ask(child, request, 0, func(result proto.Message) { // the job keeps to its own deadline
			a.ctx.Stop(child)
			a.jobs--
			then(result)
		})
	})
}

// sample adds the present rates and lag to the history, and schedules the next sample.
func (a *admin) sample() {
	began := a.ctx.Now()
	a.startJob(&messages.GetOverview{}, func(result proto.Message) {
		if overview, ok := result.(*messages.Overview); ok {
			fromMS := a.ctx.Now().Add(-historyTime).UnixMilli()
			a.history = slices.DeleteFunc(overview.History, func(sample *messages.Overview_Sample) bool { return sample.TimeMs < fromMS })
		}
		a.ctx.After(min(max(samplePause, sampleShare*a.ctx.Since(began)), historyTime/12), a.sample)
	})
}

type broker struct {
	cluster, name, address string
	id                     int64
	pid                    *actor.PID
}

func (b *broker) String() string { return fmt.Sprintf("%s at %s", b.name, b.address) }

// lastSeen is when a broker was last in the routes.
type lastSeen struct {
	*broker
	at time.Time
}

// roster is the brokers that one job knows of.
type roster struct {
	// nodes are all the brokers in the routes. brokers has one for each name: the master, if there is one.
	nodes, brokers []*broker
	// seen are the brokers that were in the routes lately. gone has the last of each name that no longer is.
	seen, gone []lastSeen
}

// roster lists the brokers in the routes, by name and then by id, and notes that they have been seen.
func (a *admin) roster(cluster *messages.Cluster, now time.Time) roster {
	maps.DeleteFunc(a.seen, func(_ string, last lastSeen) bool { return now.Sub(last.at) > missingTime })
	var nodes []*broker
	for _, group := range cluster.Brokers {
		for _, id := range slices.Sorted(maps.Keys(group.Addresses)) {
			b := &broker{group.Cluster, group.Name, group.Addresses[id], id, a.Dial(group.Addresses[id])}
			nodes = append(nodes, b)
			a.seen[b.address] = lastSeen{b, now}
		}
	}
	seen := slices.Collect(maps.Values(a.seen))
	brokers := slices.CompactFunc(slices.Clone(nodes), func(a, b *broker) bool { return a.name == b.name })
	gone := without(seen, func(last lastSeen) bool {
		return slices.ContainsFunc(nodes, func(b *broker) bool { return b.name == last.name || b.address == last.address })
	})
	slices.SortFunc(gone, func(a, b lastSeen) int {
		return cmp.Or(strings.Compare(a.name, b.name), b.at.Compare(a.at), cmp.Compare(a.id, b.id))
	})
	return roster{nodes, brokers, seen, slices.CompactFunc(gone, func(a, b lastSeen) bool { return a.name == b.name })}
}

// nodeAt returns the broker in the routes that has an address, or nil.
func (r roster) nodeAt(address string) *broker {
	if i := slices.IndexFunc(r.nodes, func(b *broker) bool { return b.address == address }); i >= 0 {
		return r.nodes[i]
	}
	return nil
}

// logOf finds the broker at an address or, after a failover, another replica of its log.
func (r roster) logOf(address string) *broker {
	if b := r.nodeAt(address); b != nil {
		return b
	}
	for _, b := range r.brokers {
		if slices.ContainsFunc(r.seen, func(last lastSeen) bool { return last.address == address && last.name == b.name }) {
			return b
		}
	}
	return nil
}

// without returns a copy of items that lacks those for which drop holds.
func without[Item any](items []Item, drop func(Item) bool) []Item {
	return slices.DeleteFunc(slices.Clone(items), drop)
}
