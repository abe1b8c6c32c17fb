package view

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/keyindex"
)

// Opened is one opening of the store, as the actors that only read it see it.
type Opened struct {
	Number uint64
	Reader *storage.Reader
	// Role holds for the whole opening. Syncs: an entry counts only once it is synced.
	Role  commitlog.Role
	Syncs bool

	store      *storage.Store
	readable   atomic.Int64
	ages       atomic.Pointer[Ages]
	voters     atomic.Pointer[Voters]
	leadership atomic.Pointer[Leadership]
	copied     atomic.Bool

	busy  sync.RWMutex
	fence sync.Once
}

// Opened returns the present opening of the store. It is nil before the first.
func (v *View) Opened() *Opened {
	if store := v.store.Load(); store != nil {
		return &store.Opened
	}
	return nil
}

// WritesFormat2 reports whether every replica of this broker understands the changes of format 2.
func (v *View) WritesFormat2() bool { return v.Opened().Reader.WritesFormat2() }

// StoreFault says why the store takes no writes. It is empty while all is well.
func (v *View) StoreFault() string { return *v.storeFault.Load() }

// Readable is the log offset before which the queues have been sent every message.
func (o *Opened) Readable() int64 { return o.readable.Load() }

func (o *Opened) Ages() *Ages { return o.ages.Load() }

func (o *Opened) Voters() *Voters { return o.voters.Load() }

// Copied reports whether a slave has asked for the log in this opening.
func (o *Opened) Copied() bool { return o.copied.Load() }

// TakeQueue hands a consume queue to its actor, which asks once.
func (o *Opened) TakeQueue(id messages.QueueID) *consumequeue.Queue { return o.store.Queues.Take(id) }

// KeyIndex gives the lookup actor the key index, as its files have it.
func (o *Opened) KeyIndex() *keyindex.Index { return keyindex.New(o.store.Log, o.store.MessageID) }

// Do runs background work that changes the store's files, unless Fence has been called.
func (o *Opened) Do(work func() error) error {
	if !o.busy.TryRLock() {
		return commitlog.ErrClosed
	}
	defer o.busy.RUnlock()
	return work()
}

// OpenStore is an opening with the store itself. Only the persistence actors and the replica
// have one. The supervisor gives each part its first value before it publishes the opening.
// From then on a part has one publisher, which its setter names.
type OpenStore struct {
	Opened
	Store *storage.Store
	// LastEntryMS is the time of the log's last entry on the clock of Ages. Reput sets it.
	LastEntryMS atomic.Int64
}

// NewOpenStore returns an opening that is yet to be given its Ages, and to be published.
func NewOpenStore(number uint64, store *storage.Store, role commitlog.Role, syncs bool, leadership *Leadership) *OpenStore {
	o := &OpenStore{Opened: Opened{Number: number, Reader: &store.Reader, Role: role, Syncs: syncs, store: store}, Store: store}
	o.SetReadable(store.Log.Applied())
	o.SetVoters(new(Voters))
	o.SetLeadership(leadership)
	return o
}

// SetReadable is for reput.
func (o *OpenStore) SetReadable(logOffset int64) { o.readable.Store(logOffset) }

// SetAges is for reput.
func (o *OpenStore) SetAges(ages *Ages) { o.ages.Store(ages) }

// SetVoters is for the replica.
func (o *OpenStore) SetVoters(voters *Voters) { o.voters.Store(voters) }

// SetLeadership is for the replica.
func (o *OpenStore) SetLeadership(leadership *Leadership) { o.leadership.Store(leadership) }

// SetCopied is for the replica.
func (o *OpenStore) SetCopied() { o.copied.Store(true) }

// Fence waits for the background work under way and shuts out any more.
func (o *OpenStore) Fence() { o.fence.Do(o.busy.Lock) }

// StorePublisher publishes each opening of the store. The persistence supervisor has it.
type StorePublisher struct{ view *View }

// Publish replaces the opening, and with it the leadership.
func (p StorePublisher) Publish(store *OpenStore) { p.view.store.Store(store) }

// Current returns the opening that was last published, or nil.
func (p StorePublisher) Current() *OpenStore { return p.view.store.Load() }

// SetFault says why the store takes no writes. An empty reason says that it does again.
func (p StorePublisher) SetFault(reason string) { p.view.storeFault.Store(&reason) }

// Leadership is a broker's present part in its group.
type Leadership struct {
	// Leader: it takes writes, and its log has all that was acknowledged. Otherwise Why says why not.
	Leader bool
	Why    string
	// Voting: it is in a voting group, and so promises nothing that a majority does not have.
	Voting bool
	// Membership is a voting group's, on its leader.
	Membership *messages.Membership

	// Checking: it is a master that has yet to learn whether its group has had more of the log.
	// SendsFrom, if set, is when one whose log is new begins to store sends.
	Checking  bool
	SendsFrom time.Time

	// Listed: it belongs in the routes, under BrokerID. FormerID is a promoted slave's.
	Listed             bool
	BrokerID, FormerID int64
	Term               uint64
	// Master is the replica actor of the broker that it follows, or nil.
	Master *actor.PID

	// LeaderAddress is the replication address of the broker that takes the writes in its place, or empty.
	// Electing: there is none, and one is likely in a moment.
	LeaderAddress string
	Electing      bool
}

// Refusal is the answer of a broker that takes no writes.
func (l *Leadership) Refusal() *messages.Error {
	return messages.NotLeading("this broker takes no writes: %s", l.Why)
}

// Leadership returns the broker's present part in its group. It is nil before the store is first opened.
func (v *View) Leadership() *Leadership {
	if opened := v.Opened(); opened != nil {
		return opened.leadership.Load()
	}
	return nil
}

// Tenure names a time in which no other broker writes the log, or is 0 for a follower.
// It lasts through a hand-over, which may fail, and through a master's recovery.
func (l *Leadership) Tenure() uint64 {
	switch epoch, _ := messages.SplitTerm(l.Term); {
	case !l.Leader && (!l.Listed || l.BrokerID != 0):
		return 0
	case l.Voting:
		return l.Term
	default:
		return epoch + 1
	}
}
