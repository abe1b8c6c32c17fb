package storage

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/consumequeue"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/ledger"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

var seeds = flag.Uint64("seeds", 1, "how many workloads the crash sweep runs")

// model is what a store must hold: some prefix of the entries that were offered,
// which includes every one that was synced.
type model struct {
	*rig
	rng *rand.Rand
	// offered has the ledger after each entry, by the entry's end.
	offered          map[int64]string
	durable, expired int64
	stored           []*pendingMessage
	carried, tails   int
}

func describe(l *ledger.Ledger) string {
	var text strings.Builder
	for generation := range l.NextGeneration() {
		if topic := l.Generation(generation); topic != nil {
			fmt.Fprintln(&text, generation, topic.Config.Name, topic.End(0), topic.End(1))
		}
	}
	fmt.Fprintln(&text, l.NextGeneration(), maps.Collect(l.Commits()))
	return text.String()
}

func (m *model) step() (err error) {
	defer func() { m.durable = max(m.durable, m.store.Log.Synced()) }()
	queues := m.allQueues()
	pick := func() messages.QueueID { return queues[m.rng.IntN(len(queues))].ID() }
	switch n := m.rng.IntN(28); {
	case len(queues) == 0 || n == 0:
		return m.change(newTopic(fmt.Sprint("t", m.ledger.NextGeneration()), m.ledger.NextGeneration()))
	case n == 1 && len(queues) > 2:
		return m.deleteTopic(pick().Generation)
	case n < 4:
		return m.change(commit(pick(), m.rng.Int64N(9)))
	case n < 6:
		return m.store.Log.Sync()
	case n == 6:
		return m.mark()
	case n == 7:
		return m.checkpoint(0)
	case n == 8:
		return m.queue(pick()).Flush()
	case n < 11:
		return m.expire()
	case n < 13:
		return m.deliverDue()
	case n < 15:
		return m.decide()
	case n == 15 && m.bufferedTimers() > 0:
		m.store.Timers.Flush()
		return nil
	}
	return m.write(func(e *ledger.Entry) {
		for range 1 + m.rng.IntN(3) {
			if n := m.rng.IntN(5); n < 2 {
				m.addPending(e, pick(), n == 0)
			} else {
				m.add(e, pick(), m.body())
			}
		}
	})
}

func (m *model) body() string {
	return fmt.Sprint(m.rng.Uint64(), strings.Repeat(".", m.rng.IntN(500)))
}

// checkpoint starts the queues at logStart, as a broker's does before retention deletes up to there.
func (m *model) checkpoint(logStart int64) error {
	checkpoint := m.followed.Checkpoint()
	checkpoint.Timers = m.store.Timers.Checkpoint()
	for _, q := range m.allQueues() {
		flush := q.Flush
		if m.rng.IntN(3) > 0 {
			flush = q.FlushLongTail
		}
		if err := errors.Join(flush(), q.Trim(logStart)); err != nil {
			return err
		}
		consumequeue.AddToCheckpoint(checkpoint, q.ID(), q.State())
		if tail := q.Tail(); tail != nil {
			checkpoint.QueueTails = append(checkpoint.QueueTails, tail)
			m.tails++
		}
	}
	return m.store.WriteCheckpoint(checkpoint)
}

// expire takes a broker's steps to delete some of the log.
func (m *model) expire() error {
	if err := m.write((*ledger.Entry).OpenSegment); err != nil {
		return err
	}
	segments := m.store.Log.Segments(0)
	start := segments[m.rng.IntN(len(segments))].Start
	m.expired = max(m.expired, start)
	if err := m.change(m.ledger.Snapshot()...); err != nil {
		return err
	}
	if err := m.carry(start); err != nil {
		return err
	}
	if err := m.change(&messages.Change{LogStart: start}); err != nil {
		return err
	}
	if err := m.checkpoint(start); err != nil {
		return err
	}
	return m.store.DropBefore(start)
}

// write notes the ledger after each entry, whether or not that reaches the log.
func (m *model) write(fill func(*ledger.Entry)) error {
	defer func() { m.offered[m.ledger.LogOffset()] = describe(m.ledger) }()
	return m.rig.write(fill)
}

func (m *model) change(changes ...*messages.Change) error {
	defer func() { m.offered[m.ledger.LogOffset()] = describe(m.ledger) }()
	return m.rig.change(changes...)
}

func (m *model) run(steps int) (err error) {
	for ; steps > 0 && err == nil; steps-- {
		err = m.step()
	}
	return err
}

// failAt fails the nth change to the disk and, if lasting, all after it.
func (m *model) failAt(n int, lasting bool) (reached *bool) {
	reached = new(bool)
	m.fs.SetHook(func(op memfs.Op, _ string) error {
		if op.Changes() {
			if n--; n == -1 || n < 0 && lasting {
				*reached = true
				return syscall.EIO
			}
		}
		return nil
	})
	return reached
}

// audit compares a store that has just been opened with the model, and forgets what was rightly lost.
func (m *model) audit() error {
	end := m.store.Log.End()
	if end < m.durable || m.store.Log.Start() > m.expired {
		return fmt.Errorf("the log runs from %d to %d, but %d to %d was durable", m.store.Log.Start(), end, m.expired, m.durable)
	}
	if have := describe(m.ledger); have != m.offered[end] {
		return fmt.Errorf("the ledger at %d is %q, not %q", end, have, m.offered[end])
	}
	m.sent = slices.DeleteFunc(m.sent, func(s sent) bool { return s.logOffset >= end })
	maps.DeleteFunc(m.offered, func(at int64, _ string) bool { return at > end })
	m.durable = end
	for _, q := range m.allQueues() { // a crash may have come between the checkpoint and the deletion
		m.ok(q.Trim(m.store.ExpiredTo()))
	}
	m.requireAllBut(0, max(m.store.Log.Start(), m.store.ExpiredTo()))
	if err := m.auditPending(end); err != nil {
		return err
	}
	if strings.Contains(m.logged.String(), "level=ERROR") {
		return errors.New(m.logged.String())
	}
	return nil
}

func newModel(t *testing.T, seed uint64) *model {
	return &model{rig: &rig{t: t, fs: memfs.New(), segmentBytes: 2048}, rng: rand.New(rand.NewPCG(seed, 0)),
		offered: map[int64]string{0: describe(ledger.New())}}
}

func TestAFaultAtAnyWriteOrSyncLosesNothingSynced(t *testing.T) {
	points, carried, tails := 0, 0, 0
	for seed := range *seeds {
		for _, fault := range []string{"power loss", "kill", "error"} {
			for n, more := 0, true; more; n++ {
				m := newModel(t, seed)
				reached := m.failAt(n, fault != "error")
				if m.start() == nil {
					_ = m.run(40)
				}
				if more = *reached; !more {
					carried, tails = carried+m.carried, tails+m.tails
				}
				where := fmt.Sprintf("seed %d, %s at change %d", seed, fault, n)
				luck := rand.New(rand.NewPCG(seed, uint64(n)))
				m.fs.SetHook(nil)
				var written int64
				if m.store != nil {
					written = m.store.Log.End()
				}
				if fault == "error" && m.store != nil {
					m.ok(m.open(m.store))
				} else {
					// Recovery is cut short too, one change later each time, until it gets through.
					for k, again := luck.IntN(8), true; again; k++ {
						if fault == "power loss" {
							m.fs = m.fs.Crash(luck)
						} else {
							m.fs = m.fs.Kill()
						}
						if k%8 == 0 && m.store != nil {
							verdict, err := inspect.Verify(t.Context(), m.fs, testDir)
							require.NoError(t, err, where)
							require.Empty(t, append(verdict.Damage, verdict.Lost...), where)
						}
						reached := m.failAt(k, true)
						err := m.start()
						if again = *reached; !again {
							require.NoError(t, err, where)
						}
						points++
					}
					m.fs.SetHook(nil)
				}
				if m.store.Log.End() < written {
					require.True(t, fault == "power loss" && m.store.TailLost(), where)
				}
				require.NoError(t, m.audit(), where)
				require.NoError(t, m.run(8), where)
				if m.fs = m.fs.Crash(luck); luck.IntN(4) == 0 { // the log alone must be enough
					m.removeDerived()
				}
				require.NoError(t, m.start(), where)
				require.NoError(t, m.audit(), where)
				points++
			}
		}
	}
	require.Positive(t, carried, "retention met no timer or half message")
	require.Positive(t, tails, "no checkpoint had a queue's tail")
	t.Log(points, "crash points")
}

func TestTheAuditNoticesADroppedSync(t *testing.T) {
	m := newModel(t, 1)
	m.ok(m.start())
	m.ok(m.run(1))
	m.durable = m.store.Log.End() // as if a sync had returned, and done nothing
	m.losePower(nil)
	require.ErrorContains(t, m.audit(), "was durable")
}

func TestTheAuditNoticesATimerThatRetentionDidNotCarry(t *testing.T) {
	m := newModel(t, 1)
	m.ok(m.start())
	m.ok(m.run(1))
	m.ok(m.write(func(e *ledger.Entry) { m.addPending(e, orders, true) }))
	m.expired = m.store.Log.End()
	m.ok(m.write((*ledger.Entry).OpenSegment))
	m.ok(m.change(m.ledger.Snapshot()...))
	m.ok(m.checkpoint(m.expired))
	m.ok(m.store.DropBefore(m.expired))
	m.losePower(nil)
	require.ErrorContains(t, m.audit(), "1 timers are counted, and 0 are listed")
}
