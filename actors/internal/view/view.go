// Package view is what a broker's actors may read without asking: the settings, the topics
// and groups with their actors, the opened store, the leadership and the state of the disk.
//
// A published value never changes, and each part has one publisher. A View only reads.
// To publish, an actor must be handed one of these:
//
//	CatalogPublisher  the broker actor
//	StorePublisher    the persistence supervisor
//	OpenStore         reput and the replica, each for its own parts
//	DiskPublisher     the clean actor
//	GroupPublisher    each group's actor
//	PopPublisher      the pops actor
//	ListingPublisher  the registrar
package view

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/internal/meters"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/incident"
)

// Machine is what a broker is told of the machine that it runs on.
type Machine struct {
	// Wall is the wall clock, proof against one wrong reading. Leases and timeouts do not use it.
	Wall func() time.Time
	// Monotonic is the clock that the actors' contexts read.
	Monotonic func() time.Time
	// Uptime is the machine's own monotonic clock, which outlasts the process. Messages age by it.
	Uptime      func() time.Duration
	MemoryBytes int64
	// Budget counts what peers make the node hold. New makes one from MemoryBytes if it is nil.
	Budget *budget.Budget
	// Incidents are the node's. It may be nil.
	Incidents *incident.Log
}

// View belongs to one broker.
type View struct {
	Machine
	Meters *meters.Broker

	Topics      Table[string, Topic]
	Generations Table[uint32, Topic]
	Groups      Table[string, Group]
	Policies    Table[string, messages.GroupPolicy] // by group, for those that have one
	Subscribers Subscribers
	// Dispatchers has the actor that pops for a group, once that has popped.
	Dispatchers Table[string, actor.PID]

	memory     catalogMemory
	settings   atomic.Pointer[publishedSettings]
	users      atomic.Pointer[acl.Table]
	store      atomic.Pointer[OpenStore]
	storeFault atomic.Pointer[string]
	disk       atomic.Pointer[Disk]
	listing    atomic.Pointer[Listing]
}

// Publishers are the only ways to change a View.
type Publishers struct {
	Catalog CatalogPublisher
	Store   StorePublisher
	Disk    DiskPublisher
}

// New returns an empty view and its publishers.
func New(machine Machine) (*View, Publishers) {
	if machine.Budget == nil {
		machine.Budget = budget.New(machine.MemoryBytes)
	}
	v := &View{Machine: machine, Meters: meters.NewBroker()}
	v.memory.account = machine.Budget.Catalog.NewAccount()
	v.storeFault.Store(new(""))
	v.disk.Store(new(Disk))
	v.listing.Store(new(Listing))
	return v, Publishers{CatalogPublisher{v}, StorePublisher{v}, DiskPublisher{v}}
}

// Disk is what the clean actor last found of the disk's space.
type Disk struct {
	NearlyFull bool
	// SpaceHolders says what keeps it nearly full.
	SpaceHolders string
	// NoRoom says why sends are refused. It is empty while there is room.
	NoRoom string
}

func (v *View) Disk() *Disk { return v.disk.Load() }

// DiskPublisher publishes the state of the disk. The clean actor has it.
type DiskPublisher struct{ view *View }

func (p DiskPublisher) Publish(disk Disk) { p.view.disk.Store(&disk) }

// Table is a map with one publisher and any number of readers. A nil Table is empty.
type Table[K cmp.Ordered, V any] struct{ entries sync.Map }

// Get returns nil for a key that is absent.
func (t *Table[K, V]) Get(key K) *V {
	if t == nil {
		return nil
	}
	found, _ := t.entries.Load(key)
	value, _ := found.(*V)
	return value
}

func (t *Table[K, V]) put(key K, value *V) { t.entries.Store(key, value) }

func (t *Table[K, V]) delete(key K) { t.entries.Delete(key) }

// All yields the entries in no order.
func (t *Table[K, V]) All() iter.Seq2[K, *V] {
	return func(yield func(K, *V) bool) {
		if t != nil {
			t.entries.Range(func(key, value any) bool { return yield(key.(K), value.(*V)) })
		}
	}
}

// Keys lists the keys in order.
func (t *Table[K, V]) Keys() []K { return slices.Sorted(maps.Keys(maps.Collect(t.All()))) }

// Sorted yields the entries in the order of their keys.
func (t *Table[K, V]) Sorted() iter.Seq2[K, *V] { return collect.ByKey(maps.Collect(t.All())) }
