package actorkit

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
)

const (
	// An actor with this many messages waiting gets a row of its own, up to maxNotable of a kind.
	notableMailbox = 100
	maxNotable     = 100
	maxCauseBytes  = 500
)

// stats are what other goroutines may read of one actor.
type stats struct {
	id      string
	parent  *stats
	mailbox *mailbox
	failures
}

type failures struct {
	count atomic.Int64
	last  atomic.Pointer[lastFailure]
}

type lastFailure struct {
	cause string
	at    time.Time
}

func (f *failures) add(cause string, now time.Time) {
	f.count.Add(1)
	f.last.Store(&lastFailure{strings.ToValidUTF8(cause[:min(len(cause), maxCauseBytes)], "?"), now})
}

func (f *failures) describe(row *messages.Actors_Row) *messages.Actors_Row {
	if last := f.last.Load(); last != nil {
		row.Restarts, row.LastFailure, row.LastFailureMs = f.count.Load(), last.cause, last.at.UnixMilli()
	}
	return row
}

func (e *extension) register(s *stats, ctx actor.Context) {
	s.id = ctx.Self().Id
	if parent, ok := e.running.Load(ctx.Parent().GetId()); ok {
		s.parent = parent.(*stats)
	}
	e.running.Store(s.id, s)
}

// countFailure adds a failure to an actor and to its row.
func (e *extension) countFailure(s *stats, cause string) {
	now := e.Clock.Now()
	s.add(cause, now)
	path, _, _ := s.row()
	shared, _ := e.failures.LoadOrStore(path, new(failures))
	shared.(*failures).add(cause, now)
}

// name is the actor's own part of its id. One of many has more to its name than its kind:
// what it serves, a serial number or both, as "group/billing", "job$4" and "queue/orders/0$b" do.
func (s *stats) name() string {
	if s.parent == nil {
		return s.id
	}
	return strings.TrimPrefix(s.id, s.parent.id+"/")
}

// label says what one of many serves, after what its ancestors do: "billing orders/0" for a popper.
func (s *stats) label() string {
	name, _, _ := strings.Cut(s.name(), "$")
	_, label, _ := strings.Cut(name, "/")
	if s.parent != nil {
		label = strings.TrimSpace(s.parent.label() + " " + label)
	}
	return label
}

// row names the row that the actor is counted in.
func (s *stats) row() (path, kind string, depth int32) {
	name := s.name()
	if s.parent != nil {
		path, _, depth = s.parent.row()
		path, depth = path+"/", depth+1
	}
	if end := strings.IndexAny(name, "/$"); end >= 0 {
		kind = cmp.Or(name[:end], "actor")
		return path + kind + "*", kind, depth
	}
	return path + name, name, depth
}

// ListActors lists a system's actors, with their mailboxes and restarts. Any goroutine may call it.
func ListActors(system *actor.ActorSystem) *messages.Actors {
	e := extensionOf(system)
	rows, notable := map[string]*messages.Actors_Row{}, map[string][]*messages.Actors_Row{}
	e.running.Range(func(_, value any) bool {
		s := value.(*stats)
		path, kind, depth := s.row()
		if rows[path] == nil {
			rows[path] = &messages.Actors_Row{Path: path, Kind: kind, Depth: depth}
		}
		waiting := int64(max(0, s.mailbox.UserMessageCount()))
		rows[path].Actors++
		rows[path].Mailbox += waiting
		oneOfMany := strings.HasSuffix(path, "*")
		troubled := waiting >= notableMailbox || s.count.Load() > 0
		if oneOfMany && troubled {
			own := &messages.Actors_Row{Path: s.id, Kind: kind, Depth: depth + 1, Actors: 1, Mailbox: waiting, IncludedIn: path, Label: s.label()}
			notable[path] = append(notable[path], s.describe(own))
		}
		return true
	})
	tree := new(messages.Actors)
	parentsFirst := func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }
	for _, path := range slices.SortedFunc(maps.Keys(rows), parentsFirst) {
		if shared, ok := e.failures.Load(path); ok {
			shared.(*failures).describe(rows[path])
		}
		tree.Rows = append(tree.Rows, rows[path])
		tree.Rows = append(tree.Rows, worst(notable[path])...)
	}
	return tree
}

// worst keeps the actors with the deepest mailboxes, and then those with the most restarts.
func worst(rows []*messages.Actors_Row) []*messages.Actors_Row {
	slices.SortFunc(rows, func(a, b *messages.Actors_Row) int {
		return cmp.Or(cmp.Compare(b.Mailbox, a.Mailbox), cmp.Compare(b.Restarts, a.Restarts), cmp.Compare(a.Path, b.Path))
	})
	return rows[:min(len(rows), maxNotable)]
}
