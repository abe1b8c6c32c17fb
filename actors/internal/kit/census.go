package kit

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/extensions"

	"github.com/troupemq/troupe/messages"
)

const (
	// An actor with this many messages waiting gets a row of its own, up to maxNotable of a kind.
	notableMailbox = 100
	maxNotable     = 100
	maxCauseBytes  = 500
)

var censusID = extensions.NextExtensionID()

// census knows a system's actors without asking them, so that it can show one that is stuck.
type census struct {
	living sync.Map // id to *vitals
	// failures are by the path of a row, and outlast the actors.
	failures sync.Map // string to *failures
	trace    atomic.Pointer[func(actor string, message any)]
}

func (*census) ExtensionID() extensions.ExtensionID { return censusID }

// censusOf returns nil for a system that NewSystem did not make.
func censusOf(system *actor.ActorSystem) *census {
	c, _ := system.Extensions.Get(censusID).(*census)
	return c
}

// vitals are what others may read of one actor.
type vitals struct {
	census  *census
	id      string
	parent  *vitals
	mailbox actor.Mailbox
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

func (f *failures) add(cause string) {
	f.count.Add(1)
	f.last.Store(&lastFailure{strings.ToValidUTF8(cause[:min(len(cause), maxCauseBytes)], "?"), time.Now()})
}

func (f *failures) describe(row *messages.Actors_Row) *messages.Actors_Row {
	if last := f.last.Load(); last != nil {
		row.Restarts, row.LastFailure, row.LastFailureMs = f.count.Load(), last.cause, last.at.UnixMilli()
	}
	return row
}

func (v *vitals) enrol(ctx actor.Context) {
	v.id = ctx.Self().Id
	if v.census = censusOf(ctx.ActorSystem()); v.census == nil {
		return
	}
	if parent, ok := v.census.living.Load(ctx.Parent().GetId()); ok {
		v.parent = parent.(*vitals)
	}
	v.census.living.Store(v.id, v)
}

func (v *vitals) strikeOff() {
	if v.census != nil {
		v.census.living.CompareAndDelete(v.id, v)
	}
}

func (v *vitals) observe(message any) {
	if v.census == nil {
		return
	}
	if trace := v.census.trace.Load(); trace != nil && *trace != nil {
		(*trace)(v.id, message)
	}
}

func (v *vitals) failed(cause string) {
	if v.add(cause); v.census != nil {
		path, _, _ := v.row()
		shared, _ := v.census.failures.LoadOrStore(path, new(failures))
		shared.(*failures).add(cause)
	}
}

// row names the row that the actor is counted in. One of many has more to its name
// than its kind, as "queue/orders/0" and "connection$4" do.
func (v *vitals) row() (path, kind string, depth int32) {
	name := v.id
	if v.parent != nil {
		path, _, depth = v.parent.row()
		name, path, depth = strings.TrimPrefix(name, v.parent.id+"/"), path+"/", depth+1
	}
	if end := strings.IndexAny(name, "/$"); end >= 0 {
		kind = cmp.Or(name[:end], "actor")
		return path + kind + "*", kind, depth
	}
	return path + name, name, depth
}

// Trace has a function called, inside each actor of a system, before each of its
// messages. A panic there is the actor's. nil ends that.
func Trace(system *actor.ActorSystem, trace func(actor string, message any)) {
	censusOf(system).trace.Store(&trace)
}

// Census lists a system's actors. Any goroutine may call it.
func Census(system *actor.ActorSystem) *messages.Actors {
	c := censusOf(system)
	rows, notable := map[string]*messages.Actors_Row{}, map[string][]*messages.Actors_Row{}
	c.living.Range(func(_, value any) bool {
		v := value.(*vitals)
		path, kind, depth := v.row()
		if rows[path] == nil {
			rows[path] = &messages.Actors_Row{Path: path, Kind: kind, Depth: depth}
		}
		waiting := int64(max(0, v.mailbox.UserMessageCount()))
		rows[path].Actors, rows[path].Mailbox = rows[path].Actors+1, rows[path].Mailbox+waiting
		if strings.HasSuffix(path, "*") && (waiting >= notableMailbox || v.count.Load() > 0) && len(notable[path]) < maxNotable {
			notable[path] = append(notable[path], v.describe(&messages.Actors_Row{Path: v.id, Kind: kind, Depth: depth + 1, Actors: 1, Mailbox: waiting}))
		}
		return true
	})
	tree := new(messages.Actors)
	for _, path := range slices.SortedFunc(maps.Keys(rows), func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }) {
		if shared, ok := c.failures.Load(path); ok {
			shared.(*failures).describe(rows[path])
		}
		slices.SortFunc(notable[path], func(a, b *messages.Actors_Row) int { return cmp.Compare(a.Path, b.Path) })
		tree.Rows = append(append(tree.Rows, rows[path]), notable[path]...)
	}
	return tree
}
