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

// row names the row that the actor is counted in. One of many has more to its name
// than its kind, as "queue/orders/0" and "connection$4" do.
func (s *stats) row() (path, kind string, depth int32) {
	name := s.id
	if s.parent != nil {
		path, _, depth = s.parent.row()
		name, path, depth = strings.TrimPrefix(name, s.parent.id+"/"), path+"/", depth+1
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
		if oneOfMany && troubled && len(notable[path]) < maxNotable {
			notable[path] = append(notable[path], s.describe(&messages.Actors_Row{Path: s.id, Kind: kind, Depth: depth + 1, Actors: 1, Mailbox: waiting}))
		}
		return true
	})
	tree := new(messages.Actors)
	parentsFirst := func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }
	for _, path := range slices.SortedFunc(maps.Keys(rows), parentsFirst) {
		if shared, ok := e.failures.Load(path); ok {
			shared.(*failures).describe(rows[path])
		}
		slices.SortFunc(notable[path], func(a, b *messages.Actors_Row) int { return cmp.Compare(a.Path, b.Path) })
		tree.Rows = append(append(tree.Rows, rows[path]), notable[path]...)
	}
	return tree
}
