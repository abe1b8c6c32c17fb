package clusteradmin

import (
	"fmt"
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
)

// broker is one process in the routes. Only its name and address together tell it from
// the others: brokers in different containers may give the same address.
type broker struct {
	cluster, name, address string
	id                     int64
	pid                    *actor.PID
	node                   *messages.BrokerNode
	group                  *local.Roster_Group
}

func (b *broker) String() string { return fmt.Sprintf("%s at %s", b.name, b.address) }

// roster is the brokers that one job knows of.
type roster struct {
	// nodes are all the brokers in the routes. brokers has one for each name: the master, if there is one.
	nodes, brokers []*broker
	// gone has the names that have left the routes, and are missed.
	gone []*local.Roster_Departed
	// longGone has the last masters of the names that are missed no longer.
	longGone []*messages.BrokerNode
	// absent has the brokers that have left the routes, whether or not others of their name have stayed.
	absent []*messages.AbsentBroker
}

// roster lists the brokers in the routes, by name and then by id. It keeps a line for each that needs one, and no other.
func (a *admin) roster(listed *local.Roster) roster {
	r, unused := roster{gone: listed.Departed, longGone: listed.LongGone, absent: listed.Absent}, maps.Clone(a.lines)
	for _, group := range listed.Groups {
		for i, m := range group.Members {
			b := &broker{cluster: group.Cluster, name: group.Name, address: m.Node.Address, id: m.Node.Id, node: m.Node, group: group}
			session := actorkit.Session{Address: m.SessionAddress, ID: m.SessionId}
			if session.ID != "" && (a.ProvedNode || !m.Guarded) {
				b.pid = a.lineTo(session)
				delete(unused, session)
			} else {
				b.pid = a.Dial(b.address)
			}
			r.nodes = append(r.nodes, b)
			if i == 0 {
				r.brokers = append(r.brokers, b)
			}
		}
	}
	for session, pid := range unused {
		a.ctx.Stop(pid)
		delete(a.lines, session)
	}
	return r
}

func (a *admin) lineTo(session actorkit.Session) *actor.PID {
	if a.lines[session] == nil {
		a.lines[session] = a.ctx.SpawnPrefix(actorkit.Props(a.Log, func() actorkit.Actor { return &line{registrar: session.PID()} }), "line")
	}
	return a.lines[session]
}

// named returns the broker that stands for a name, or nil.
func (r roster) named(name string) *broker {
	if i := slices.IndexFunc(r.brokers, func(b *broker) bool { return b.name == name }); i >= 0 {
		return r.brokers[i]
	}
	return nil
}

func describeGone(gone *local.Roster_Departed) string {
	return fmt.Sprintf("%s at %s", gone.Node.Name, gone.Node.Address)
}
