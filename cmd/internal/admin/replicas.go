package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// reportTimeout keeps a frozen broker from holding up the report on the others.
const reportTimeout = 3 * time.Second

// Replica is one broker of a group.
type Replica struct {
	// Replica is what the broker says of itself, with the lag as its master sees it. It is
	// nil for a broker in the routes that does not answer, and that no other tells of.
	*messages.Replica
	// Host is where clients reach it; empty if it is not in the routes.
	Host    string
	RouteID int64
	// Report is nil if it has not answered, and Err then says why, unless it was not asked.
	// A leader that has answered only through a follower may have both.
	Report *messages.Replicas
	Err    error
}

// Group is the brokers that share a name.
type Group struct {
	Name     string
	Replicas []*Replica
	// Absent are those that the name server misses. Some may be among Replicas too, if another tells of them.
	Absent []*messages.AbsentBroker
	// Head is the master or leader, or nil if none answers.
	Head *Replica
	// Leader is Head, or else a leader that has answered through a follower.
	Leader *Replica
	// follower is the one through which it has.
	follower *Replica
}

// Voting reports whether the brokers are a voting group.
func (g *Group) Voting() bool {
	return slices.ContainsFunc(g.Replicas, func(r *Replica) bool { return r.GetName() != "" })
}

// HeadInRoutes reports whether the group has a master or leader to which clients are sent.
func (g *Group) HeadInRoutes() bool { return g.Head != nil && g.Head.RouteID == 0 }

// Groups asks every broker in the routes, or only those with a name, about its group.
func (c *Client) Groups(ctx context.Context, name string) ([]*Group, error) {
	return c.groups(ctx, name, false)
}

// GroupsWithAbsent is Groups, and also has the brokers that have left the routes. A group that has left as a whole has only those.
func (c *Client) GroupsWithAbsent(ctx context.Context, name string) ([]*Group, error) {
	return c.groups(ctx, name, true)
}

func (c *Client) groups(ctx context.Context, name string, withAbsent bool) ([]*Group, error) {
	cluster, err := AskRegistry[*messages.Cluster](ctx, c, &messages.GetCluster{WithAbsent: withAbsent})
	if err != nil {
		return nil, err
	}
	var groups []*Group
	var others []string
	var asking sync.WaitGroup
	within, cancel := context.WithTimeoutCause(ctx, reportTimeout, fmt.Errorf("no answer within %v", reportTimeout))
	defer cancel()
	for _, listed := range cluster.Brokers {
		if name != "" && listed.Name != name {
			others = append(others, listed.Name)
			continue
		}
		group := &Group{Name: listed.Name}
		groups = append(groups, group)
		for id, host := range collect.ByKey(listed.Addresses) {
			r := &Replica{Host: host, RouteID: id}
			group.Replicas = append(group.Replicas, r)
			asking.Go(func() { r.Report, r.Err = AskBroker[*messages.Replicas](within, c, r.Host, &messages.GetReplicas{}) })
		}
	}
	asking.Wait()
	if err := deniedByAll(groups); err != nil {
		return nil, err
	}
	for _, absent := range cluster.Absent {
		if name == "" || absent.Node.Name == name {
			groups = addAbsent(groups, absent)
		}
	}
	if name != "" && len(groups) == 0 {
		return nil, fmt.Errorf("the name server knows no broker named %.130q; it knows: %.500s", name, cmp.Or(strings.Join(others, ", "), "none"))
	}
	for _, group := range groups {
		asking.Go(func() {
			c.findLeaderThroughFollower(ctx, group)
			group.merge()
		})
	}
	asking.Wait()
	slices.SortFunc(groups, func(a, b *Group) int { return cmp.Compare(a.Name, b.Name) })
	return groups, context.Cause(ctx)
}

// deniedByAll returns the refusal if some broker has denied the caller, and none has answered.
// Otherwise a wrong secret would look like groups that have no master.
func deniedByAll(groups []*Group) (denied error) {
	for _, group := range groups {
		for _, r := range group.Replicas {
			if r.Err == nil {
				return nil
			}
			if HasCode(r.Err, messages.Error_NO_PERMISSION) {
				denied = r.Err
			}
		}
	}
	return denied
}

func addAbsent(groups []*Group, absent *messages.AbsentBroker) []*Group {
	i := slices.IndexFunc(groups, func(g *Group) bool { return g.Name == absent.Node.Name })
	if i < 0 {
		i, groups = len(groups), append(groups, &Group{Name: absent.Node.Name})
	}
	groups[i].Absent = append(groups[i].Absent, absent)
	return groups
}

// findLeaderThroughFollower gets the report of a leader that is not in the routes, or that only its members can reach.
func (c *Client) findLeaderThroughFollower(ctx context.Context, g *Group) {
	if slices.ContainsFunc(g.Replicas, func(r *Replica) bool { return isHead(r.Report) }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	for _, r := range g.Replicas {
		if !slices.ContainsFunc(r.Report.GetOthers(), func(other *messages.Replica) bool { return other.Role == messages.Replica_LEADER }) {
			continue
		}
		report, err := AskBroker[*messages.Replicas](ctx, c, r.Host, &messages.GetReplicas{OfLeader: true})
		if err != nil || !isHead(report) {
			continue
		}
		g.follower = r
		if i := slices.IndexFunc(g.Replicas, func(r *Replica) bool { return r.RouteID == 0 && r.Report == nil }); i >= 0 {
			g.Replicas[i].Report = report
		} else {
			g.Replicas = append(g.Replicas, &Replica{Report: report})
		}
		return
	}
}

// Group is Groups for one name, which must not be empty.
func (c *Client) Group(ctx context.Context, name string) (*Group, error) {
	if name == "" {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the broker's name is empty")
	}
	groups, err := c.Groups(ctx, name)
	if err != nil {
		return nil, err
	}
	return groups[0], nil
}

func isHead(report *messages.Replicas) bool {
	self := report.GetSelf()
	return self != nil && (self.Role == messages.Replica_MASTER || self.Role == messages.Replica_LEADER)
}

// merge adds what the best informed broker knows of the others.
func (g *Group) merge() {
	var best *Replica
	for _, r := range g.Replicas {
		if r.Report.GetSelf() == nil {
			continue
		}
		r.Replica = proto.CloneOf(r.Report.Self)
		if best == nil || slices.Compare(rank(r.Report), rank(best.Report)) > 0 {
			best = r
		}
	}
	if best == nil {
		return
	}
	if isHead(best.Report) {
		g.Leader = best
	}
	if g.follower == nil {
		g.Head = g.Leader
	}
	for _, other := range best.Report.Others {
		routeID := other.BrokerId
		if other.Role == messages.Replica_LEADER {
			routeID = 0
		}
		i := slices.IndexFunc(g.Replicas, func(r *Replica) bool { return r.Replica != nil && r.Address == other.Address })
		if i < 0 {
			i = slices.IndexFunc(g.Replicas, func(r *Replica) bool { return r.Replica == nil && r.RouteID == routeID })
		}
		switch {
		case i < 0:
			g.Replicas = append(g.Replicas, &Replica{Replica: other, RouteID: routeID})
		case g.Replicas[i].Replica == nil:
			g.Replicas[i].Replica = other
		case g.Leader != nil:
			g.Replicas[i].LagBytes, g.Replicas[i].InTouch = other.LagBytes, other.InTouch
		}
	}
	slices.SortStableFunc(g.Replicas, func(a, b *Replica) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.RouteID, b.RouteID))
	})
}

// rank puts a deposed head, which may not know that yet, behind those of a later term.
func rank(report *messages.Replicas) []uint64 {
	rank := []uint64{report.Epoch, report.Term, 0}
	if isHead(report) {
		rank[2] = 1
	}
	if report.Self.Role == messages.Replica_MASTER { // a restored master's term may be below its slave's
		rank[1] = ^uint64(0)
	}
	return rank
}

// AskLeader finds a voting group's leader and has it make a change, through a follower if need be, waiting out an election.
func (c *Client) AskLeader(ctx context.Context, name string, request proto.Message) error {
	_, err := Retry(ctx, func() (*messages.Done, error) {
		group, err := c.Group(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case !group.Voting() && slices.ContainsFunc(group.Replicas, func(r *Replica) bool { return r.Report != nil }):
			return nil, fmt.Errorf("%s is not a voting group; for a master and its slaves there is troupe cluster promote", name)
		case group.follower != nil:
			return AskBroker[*messages.Done](ctx, c, group.follower.Host, request)
		case group.Head == nil:
			return nil, messages.Errorf(messages.Error_UNAVAILABLE, "%s has no leader: most of its members must be running; see troupe cluster status", name)
		}
		return AskBroker[*messages.Done](ctx, c, group.Head.Host, request)
	})
	return err
}
