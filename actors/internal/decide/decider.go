// Package decide turns each request to the writer into records of the commit log, or refuses it.
// It is the broker's policy for sends, delays, retries, dead letters, transactions, topics and groups.
//
// A [Decider] checks a request against the ledger, and adds its records to the open entry, which
// changes the ledger at once. So whatever must happen once is refused the second time. The package
// has no actor, disk or clock: the writer in package persist appends the entry and sends the answers.
package decide

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/messages/incident"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/dedup"
	"github.com/troupemq/troupe/storage/ledger"
)

const (
	// MaxDriftMS is how far store times may drift from the retention clock before the commit log gets a clock mark.
	MaxDriftMS      = 1000
	minLoggedJumpMS = 30_000
)

// Broker tells a Decider what the ledger cannot: the state of the running broker.
type Broker interface {
	Settings() *brokerconfig.Settings
	// NewEntry begins the log's next entry.
	NewEntry(*ledger.Ledger) *ledger.Entry
	// Now reads the wall clock, Monotonic one that never jumps, and RetentionClockMS the clock by which messages age.
	Now() time.Time
	Monotonic() time.Time
	RetentionClockMS() (clockMS int64, known bool)
	// WritesFormat2 reports whether every replica understands the changes of format 2.
	WritesFormat2() bool
	// SlaveInSync reports whether a slave is there to confirm what a SYNC_MASTER stores.
	SlaveInSync() bool
	// JustStarted and JustClosed report whether the broker has started, or closed to sends, within view.RouteGrace.
	JustStarted() bool
	JustClosed() bool
	// JustWithdrawn reports whether a topic's route has lost its write permission, or queues, within view.RouteGrace.
	JustWithdrawn(*messages.Topic) (writes, queues bool)
	// HasGroup reports whether a group has an actor here, which a deleted one may.
	HasGroup(group string) bool
	// RoomWith says how full the memory for the catalog is, when that has a given size.
	RoomWith(catalog.Size) catalog.Room
	// ConsumesInOrder reports whether a member of a group holds an ordered lease.
	ConsumesInOrder(group string) bool
	// YoungBytes is how far back in the log a queue may begin, and still be read from its start by a new group.
	YoungBytes() int64
	// CountRepeats hears of messages that are not stored again, and NoteWindowReach of how far back those are known.
	CountRepeats(count int)
	NoteWindowReach(time.Duration)
	// Incidents hears of decisions that come too late.
	Incidents() *incident.Log
}

// Decider decides for as long as one broker writes the log without a break: until a recovery or a change of leader.
type Decider struct {
	broker Broker
	ledger *ledger.Ledger
	log    *slog.Logger
	rand   *rand.Rand
	// settings are read once for each request. storeHost, for each answer, and stamps, for each message, are made from them.
	settings  *brokerconfig.Settings
	storeHost string
	stamps    messages.Properties
	// entry is the open entry. It is nil until a request needs one.
	entry *ledger.Entry

	// disk is the last measurement, and roomBytes is its room less what has been stored since.
	disk      *local.DiskSpace
	roomBytes int64
	// timerBytes counts the timers stored since a segment was last begun for their sake.
	timerBytes int64
	// jumped: the jump of the offsets that a lost tail calls for is recorded.
	jumped bool
	// committed and rolledBack have the last transactions that this Decider has ended.
	committed, rolledBack decided
	// popTokens has, by group and queue, the token with which its claims may be changed.
	popTokens collect.Table[string, messages.QueueID, uint64]

	// window has the recent messages that are stored only once. It is nil until UseWindow.
	window        *dedup.Window
	ahead         sendKeys
	warnedOfReach time.Time
}

// New returns a Decider that owns a ledger. It takes the disk to have room until SetDiskSpace is called.
func New(state *ledger.Ledger, broker Broker, random *rand.Rand, log *slog.Logger) *Decider {
	return &Decider{broker: broker, ledger: state, log: log, rand: random, roomBytes: math.MaxInt64}
}

// Decide adds a request's records to the open entry, and returns its answer.
// Even a refusal rests on the ledger, so no answer holds until the log is applied up to LogEnd.
func (d *Decider) Decide(request proto.Message) proto.Message {
	d.readSettings()
	var refusal *messages.Error
	switch msg := request.(type) {
	case *messages.Send:
		return d.send(msg)
	case *messages.Recall:
		return d.recall(msg)
	case *messages.SkipRetries:
		return d.skipRetries(msg.Group)
	case *messages.DismissDeadCopies:
		return d.dismissDeadCopies(msg)
	case *messages.ListTransactions:
		return d.page(msg.AfterHandle, func(t *messages.Transaction) bool { return t.Abandoned || !msg.AbandonedOnly })
	case *local.CountChecks:
		return d.countChecks(msg)
	case *messages.ChangeUser:
		return d.changeUser(msg)
	case *local.SeedUsers:
		return d.seedUsers()
	case *local.ReplaceUsers:
		return d.replaceUsers(msg.Users)
	case *local.ListPops:
		return d.listPops()
	case *local.LoadPops:
		return d.loadPops(msg)
	case *local.GetLogTip:
		logOffset, timeMS := d.ledger.LastMessage()
		return &local.LogTip{MessageLogOffset: logOffset, MessageTimeMs: timeMS}
	case *local.Drain: // its answer waits for all that came before
	case *local.Retry:
		refusal = d.retry(msg)
	case *local.DeliverTimers:
		refusal = d.deliverTimers(msg)
	case *local.Carry:
		refusal = d.carry(msg)
	case *local.DecideTransaction:
		refusal = d.endTransaction(msg)
	case *messages.PutTopic:
		refusal = d.putTopic(msg)
	case *messages.DeleteTopic:
		refusal = d.deleteTopic(msg.Name)
	case *messages.PutGroup:
		refusal = d.configureGroup(msg)
	case *messages.SetConsumeMode:
		refusal = d.setConsumeMode(msg)
	case *messages.DeleteGroup:
		delete(d.popTokens, msg.Name)
		refusal = d.deleteGroup(msg)
	case *local.Ensure:
		refusal = d.ensure(msg)
	case *messages.ChangeLiveSettings:
		refusal = d.changeLiveSettings(msg)
	case *local.SaveGroupState:
		refusal = d.saveGroupState(msg)
	case *local.SavePops:
		refusal = d.savePops(msg)
	case *local.SaveSubscribers:
		refusal = d.saveSubscribers(msg.Subscribers)
	case *local.ReviewSubscribers:
		refusal = d.reviewSubscribers()
	case *local.SaveBroadcasters:
		refusal = d.record(&messages.Change{Retention: &messages.RetentionState{Broadcasters: msg.Broadcasters}})
	case *local.Expire:
		refusal = d.expire(msg)
	case *local.RaiseFormat:
		refusal = d.raiseFormat()
	case *messages.Membership:
		d.entry = d.broker.NewEntry(d.ledger) // with no time, since it has no room for a clock mark
		refusal = refusalFor(d.entry.SetMembership(msg))
	default:
		refusal = messages.Errorf(messages.Error_NOT_SUPPORTED, "%T is not supported", request)
	}
	if refusal != nil {
		return refusal
	}
	return &messages.Done{}
}

// readSettings takes up new settings. RocketMQ 5's consumers trace only the messages that name a region.
func (d *Decider) readSettings() {
	settings := d.broker.Settings()
	if settings == d.settings {
		return
	}
	d.settings, d.storeHost = settings, settings.Host().String()
	d.stamps = slices.Clip(messages.Properties(nil).Append(messages.PropertyCluster, settings.ClusterName).
		Append("MSG_REGION", settings.Region).Append("TRACE_ON", strconv.FormatBool(settings.TraceOn)))
}

func refusalFor(err error) *messages.Error {
	if err == nil {
		return nil
	}
	return messages.AsError(err)
}

// EntryBytes is the size of the open entry, or 0 if there is none.
func (d *Decider) EntryBytes() int {
	if d.entry == nil {
		return 0
	}
	return d.entry.Len()
}

// LogEnd is the log offset after all that has been decided.
func (d *Decider) LogEnd() int64 {
	if d.entry == nil {
		return d.ledger.LogOffset()
	}
	return d.entry.End()
}

// TakeEntry returns the open entry, or nil. The caller must finish it before the next request.
func (d *Decider) TakeEntry() *ledger.Entry {
	entry := d.entry
	d.entry = nil
	return entry
}

// openEntry returns the open entry, and begins one if there is none.
func (d *Decider) openEntry() *ledger.Entry {
	if d.entry == nil {
		d.entry = d.broker.NewEntry(d.ledger)
		d.advanceTime()
	}
	return d.entry
}

// advanceTime reads the clock and raises the open entry's store time to it, so that no message
// found due by that reading is stored with an earlier time. It records a clock mark if the
// store time has jumped, or has stood still, against the retention clock.
func (d *Decider) advanceTime() time.Time {
	now := d.broker.Now()
	if d.entry == nil {
		return now
	}
	d.entry.Advance(now.UnixMilli())
	clockMS, known := d.broker.RetentionClockMS()
	aheadMS := d.entry.TimeMS() - clockMS
	stepMS := aheadMS - d.ledger.ClockMarks().AheadMS()
	if !known || max(stepMS, -stepMS) <= MaxDriftMS {
		return now
	}
	mark := &messages.ClockMark{LogOffset: d.entry.End(), StoreTimeMs: d.entry.TimeMS(), AheadMs: aheadMS}
	refusal := d.record(&messages.Change{Retention: &messages.RetentionState{ClockMarks: ledger.ClockMarks{mark}}})
	if refusal == nil && stepMS > minLoggedJumpMS {
		d.log.Info("the clock has jumped, or the machine was off; messages have not aged by that time",
			"time", time.UnixMilli(stepMS).Sub(time.UnixMilli(0)).Round(time.Second))
	}
	return now
}

// record adds a change to the open entry, unless some replica would not understand it.
func (d *Decider) record(change *messages.Change) *messages.Error {
	if !d.mayRecord(change) {
		return messages.Errorf(messages.Error_UNAVAILABLE, "this must wait until every replica of broker %s has been upgraded", d.broker.Settings().Name)
	}
	return refusalFor(d.openEntry().AddChange(change))
}

// mayRecord reports whether every replica understands a change.
func (d *Decider) mayRecord(change *messages.Change) bool {
	return d.ledger.HasFormat2() || d.broker.WritesFormat2() || !ledger.NeedsFormat2(change)
}

// raiseFormat records that the log has the present format, which older brokers then refuse.
func (d *Decider) raiseFormat() *messages.Error {
	if d.ledger.HasFormat2() {
		return nil
	}
	return refusalFor(d.openEntry().AddChange(&messages.Change{Format: commitlog.Format}))
}

// JumpOffsets records, once, that offsets go on past any that a lost tail may have had. It must come before
// any request. It waits for no replica's upgrade: one that refuses the record is better than an offset with two meanings.
func (d *Decider) JumpOffsets() error {
	if d.jumped {
		return nil
	}
	if err := d.openEntry().JumpOffsets(d.broker.Now().UnixMilli(), d.rand.Int64N); err != nil {
		return err
	}
	d.jumped = true
	d.log.Warn("the log may have lost its tail, as after a power loss, a promotion or a restore; offsets go on past any that it may have had",
		"nextOffset", d.ledger.FirstOffset(""))
	return nil
}

// Snapshot records the whole ledger, and returns the answer. It calls afterPart after each part, so that a full entry can be taken.
func (d *Decider) Snapshot(msg *local.TakeSnapshot, afterPart func()) proto.Message {
	if msg.Roll {
		d.openEntry().OpenSegment()
	}
	for _, part := range d.ledger.Snapshot() {
		if !d.mayRecord(part) { // the checkpoint keeps it meanwhile
			continue
		}
		if refusal := d.record(part); refusal != nil {
			return refusal
		}
		afterPart()
	}
	return &messages.Done{}
}

// expire records the log's new start, with the losses that it causes if every replica can read those.
func (d *Decider) expire(msg *local.Expire) *messages.Error {
	change := &messages.Change{LogStart: msg.LogOffset, Retention: &messages.RetentionState{ForcedLosses: msg.ForcedLosses}}
	if len(msg.ForcedLosses) == 0 || !d.mayRecord(change) {
		change.Retention = nil
	}
	return d.record(change)
}
