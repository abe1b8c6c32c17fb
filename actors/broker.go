package actors

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/broker"
	"github.com/troupemq/troupe/actors/internal/persist"
	"github.com/troupemq/troupe/actors/internal/replica"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/configjson"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs"
)

// BrokerConfig is what a broker starts with. Its clocks are those of the system's runtime.
type BrokerConfig struct {
	Settings brokerconfig.Settings
	// Properties lists the settings as key=value lines.
	Properties func() string
	// Update returns Settings as changed by key=value lines, which Properties then lists.
	// Each call has all of the changes that are in force.
	Update func(properties string) (brokerconfig.Settings, error)
	// LiveKeys says what may be changed. Without it, and Update, the settings are fixed.
	LiveKeys brokerconfig.LiveKeys
	// Folder passes to the broker, which releases it when it stops or fails to start.
	Folder *datadir.Dir
	// MemoryBytes is the machine's memory.
	MemoryBytes int64
	// Budget counts what peers make the node hold. If it is nil the broker has one of its own.
	Budget *budget.Budget
	// Incidents are the node's, which the broker adds to and reports. It may be nil.
	Incidents *incident.Log
	// NameServers is called once, after Update has had the live settings of the data folder.
	NameServers func() []*actor.PID
	// NameServerAccess is what they may ask over the links that the broker opens to them.
	NameServerAccess NameServerAccess
	// Dial addresses the Replica of the broker that has a replication address.
	Dial func(address string) *actor.PID
	Log  *slog.Logger
}

// Broker is a running broker.
type Broker struct {
	// PID takes every request that a client can make of a broker.
	PID *actor.PID
	// Replica takes what the other brokers of its group send.
	Replica     *actor.PID
	system      *actor.ActorSystem
	persistence *persist.Persistence
	// nameServers are those that the broker registers with at present.
	nameServers atomic.Pointer[[]*actor.PID]
	leadChanged chan struct{}
}

// StartBroker recovers the data folder and starts the one broker of an actor
// system. When it returns, the name servers that answer have the broker's routes.
func StartBroker(ctx context.Context, system *actor.ActorSystem, config BrokerConfig) (*Broker, error) {
	clock := actorkit.RuntimeOf(system).Clock
	v, publishers := view.New(view.Machine{Wall: middleOfThree(clock.Wall), Monotonic: clock.Now, Uptime: clock.Uptime,
		MemoryBytes: config.MemoryBytes, Budget: config.Budget, Incidents: config.Incidents})
	settings := &broker.Settings{Publisher: publishers.Catalog, Now: v.Monotonic, Log: config.Log, Folder: config.Folder, Keys: config.LiveKeys, Update: config.Update}
	if err := settings.Start(config.Settings); err != nil {
		return nil, errors.Join(err, config.Folder.Release(false))
	}
	b := &Broker{system: system, leadChanged: make(chan struct{}, 1), persistence: persist.New(v, publishers.Store, publishers.Disk, config.Log, config.Folder, system.NewLocalPID("broker"))}
	p := b.persistence
	b.Replica = p.Replica
	nameServers := config.NameServers()
	b.nameServers.Store(&nameServers)
	p.OpeningLeadership = replica.OpeningLeadership
	p.ReplicaProps = replica.Props(replica.Config{View: v, OpenStore: publishers.Store.Current, Log: config.Log, Dial: config.Dial, NameServers: func() []*actor.PID { return *b.nameServers.Load() },
		Broker: p.Broker, Supervisor: p.Supervisor, Writer: p.Writer, Flush: p.Flush, Reput: p.Reput})
	first, err := b.open()
	if err != nil {
		return nil, errors.Join(err, b.release(false))
	}
	settings.Restore(first.State)
	props, router := broker.New(system, broker.Config{View: v, Publisher: publishers.Catalog, Log: config.Log, Persistence: b.persistence, First: first,
		NameServers: nameServers, NameServerAccess: config.NameServerAccess, Properties: config.Properties, Settings: settings, LeadChanged: b.leadChanged})
	if _, err := system.Root.SpawnNamed(props, b.persistence.Broker.Id); err != nil {
		return nil, errors.Join(err, b.release(false))
	}
	b.PID, _ = system.ProcessRegistry.Add(router, broker.RouterName)
	if err := b.awaitStart(ctx); err != nil {
		return nil, errors.Join(err, b.Stop(context.WithoutCancel(ctx)))
	}
	return b, nil
}

// middleOfThree takes the middle one of three readings, so that one wrong reading of the
// clock delivers no timer early and stamps no message.
func middleOfThree(now func() time.Time) func() time.Time {
	return func() time.Time {
		readings := [...]time.Time{now().Round(0), now().Round(0), now().Round(0)}
		slices.SortFunc(readings[:], time.Time.Compare)
		return readings[1]
	}
}

// open recovers the store, first seeding an empty log from the files in config/.
func (b *Broker) open() (*local.Recovered, error) {
	random := actorkit.RuntimeOf(b.system).Random
	first, err := b.persistence.Open(random.Uint64)
	if err != nil || first.State.LogOffset > 0 || b.persistence.Stores.Current().Role != commitlog.Master {
		return first, err
	}
	seed, err := configjson.Seed(b.persistence.Folder)
	if err != nil || len(seed.Topics)+len(seed.Groups) == 0 {
		return first, vfs.ExplainDenied(err, b.persistence.Folder.Root)
	}
	store, ledger := b.persistence.Stores.Current().Store, ledger.Restore(first.State)
	entry := store.NewEntry(ledger, nil, b.persistence.View.Now().UnixMilli())
	if err := errors.Join(entry.JumpIDs(entry.TimeMS(), random.Int64N), entry.AddChange(seed)); err != nil {
		return nil, err
	}
	if _, err := store.Append(entry); err != nil {
		return nil, err
	}
	b.persistence.Log.Info("took topics, groups and offsets from the config folder", "topics", len(seed.Topics), "groups", len(seed.Groups))
	return b.persistence.Open(random.Uint64)
}

// logCheckTimeout bounds a start's wait for a master's check of its log, which goes on afterwards.
const logCheckTimeout = 5 * time.Second

// awaitStart waits until the broker is in the routes, or is known not to belong there yet.
func (b *Broker) awaitStart(ctx context.Context) error {
	if _, err := rpc.Call[*messages.Done](ctx, b.system, b.persistence.Broker, &local.AwaitStart{}); err != nil {
		return err
	}
	// The replica exists by now. A master is listed only once that has checked its log.
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer actorkit.RuntimeOf(b.system).Clock.AfterFunc(logCheckTimeout, cancel).Stop()
	_, _ = rpc.Call[*messages.Done](checking, b.system, b.persistence.Replica, &local.AwaitLogCheck{})
	_, err := rpc.Call[*messages.Done](ctx, b.system, b.persistence.Broker, &local.AwaitStart{})
	return err
}

// Users returns the users of ACL 2.0 that are in the log at present. It is safe for concurrent use.
func (b *Broker) Users() *acl.Table { return b.persistence.View.Users() }

// Lead says who takes the writes of a broker's group. With no field set nobody does, nor is about to.
type Lead struct {
	// Here: the broker itself does. Otherwise Address is the replication address of the one that does.
	Here    bool
	Address string
	// Electing: neither, but one is likely to in a moment.
	Electing bool
	// Alone: it leads, and has no replica that could take over.
	Alone bool
}

// Lead is safe for concurrent use.
func (b *Broker) Lead() Lead {
	switch leadership := b.persistence.View.Leadership(); {
	case leadership.Leader:
		return Lead{Here: true, Alone: !leadership.Voting && !b.persistence.View.Opened().Copied()}
	case leadership.LeaderAddress != "":
		return Lead{Address: leadership.LeaderAddress}
	default:
		return Lead{Electing: leadership.Electing}
	}
}

// LeadChanged has a signal, for one reader, after each change of Lead.
func (b *Broker) LeadChanged() <-chan struct{} { return b.leadChanged }

// SetNameServers replaces the name servers. The broker registers with those that are
// new, and leaves the routes of those that are gone.
func (b *Broker) SetNameServers(nameServers []*actor.PID) {
	b.nameServers.Store(&nameServers)
	list := new(local.SetNameServers)
	for _, pid := range nameServers {
		list.NameServers = append(list.NameServers, &local.SetNameServers_NameServer{Address: pid.Address, Id: pid.Id})
	}
	b.system.Root.Send(b.persistence.Broker, list)
}

// Leave takes the broker out of the routes, so that clients turn to others. A voting
// group's leader first hands over, if it can. The broker goes on serving.
func (b *Broker) Leave(ctx context.Context) error {
	if leadership := b.persistence.View.Leadership(); leadership.Voting {
		_, _ = rpc.Call[*messages.Done](ctx, b.system, b.persistence.Replica, &local.HandOver{})
	}
	_, err := rpc.Call[*messages.Done](ctx, b.system, b.persistence.Broker, &messages.Unregister{})
	return err
}

// Stop puts the groups' offsets in the log, syncs it, ends the actors and unlocks the folder.
func (b *Broker) Stop(ctx context.Context) error {
	_, drainErr := rpc.Call[*messages.Done](ctx, b.system, b.persistence.Broker, &local.Drain{})
	b.system.ProcessRegistry.Remove(b.PID)
	if err := actorkit.Stop(ctx, b.system, b.persistence.Broker); err != nil {
		return fmt.Errorf("the broker did not stop: %w", err)
	}
	// With the actors gone, nothing is appended after this sync.
	err := b.persistence.Stores.Current().Store.SyncAndMark()
	b.persistence.SaveClock(b.persistence.Stores.Current())
	if drainErr != nil {
		drainErr = fmt.Errorf("the last offsets and checkpoint may not be saved: %w", drainErr)
	}
	return errors.Join(drainErr, err, b.release(err == nil))
}

func (b *Broker) release(clean bool) error {
	if opened := b.persistence.Stores.Current(); opened != nil {
		opened.Fence()
		opened.Store.Close()
	}
	return b.persistence.Folder.Release(clean)
}
