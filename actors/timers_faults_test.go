package actors_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// stormPatience allows for faults that come on top of each other. A request waits up to 500 ms for each
// restart of an actor on its way, and 2 s for recovery each time that the writer is asked.
const stormPatience = 15 * time.Second

// expectation is what the broker's answers say of one timer or half message.
type expectation struct {
	// must and may: it has to reach the topic, and it is allowed to.
	must, may bool
	earliest  time.Time
	half      *halfMessage
	// decided: a decision was confirmed. unsure: one may have been stored.
	decided, unsure bool
}

// expectations is the model of a broker that holds messages back. A body is an index into all.
type expectations struct {
	*testNode
	all []*expectation
	// offsets has where each body was seen.
	offsets map[string]int64
}

// confirmedOrPossible says whether a request surely took effect, and whether it may have.
func confirmedOrPossible(answer proto.Message) (confirmed, possible bool) {
	refusal := actorkit.Refusal(answer)
	return refusal == nil, refusal == nil || refusal.Code == messages.Error_UNCERTAIN
}

func (m *expectations) addTimer(delay time.Duration) {
	p := &expectation{earliest: m.clock.Wall().Add(delay)}
	p.must, p.may = confirmedOrPossible(m.begin(markedSend(strconv.Itoa(len(m.all)), delayOf(delay))).waitFor(stormPatience))
	m.all = append(m.all, p)
}

func (m *expectations) addHalf(pairs ...string) {
	p := new(expectation)
	if sent, ok := m.begin(halfSend(strconv.Itoa(len(m.all)), pairs...)).waitFor(stormPatience).(*messages.Sent); ok {
		p.half = &halfMessage{m.testNode, sent.LogOffsets[0], sent.QueueOffsets[0], shop}
	}
	m.all = append(m.all, p)
}

func (m *expectations) decide(p *expectation, outcome messages.EndTransaction_Outcome) {
	if p.half == nil {
		return
	}
	answer := p.half.end(outcome).waitFor(stormPatience)
	confirmed, possible := confirmedOrPossible(answer)
	require.False(m, confirmed && p.decided, "a second decision was taken")
	if actorkit.Refusal(answer).GetCode() == messages.Error_NOT_FOUND {
		require.True(m, p.decided || p.unsure, "a transaction is lost")
	}
	if confirmed {
		p.decided, p.must, p.may = true, outcome == commitIt, outcome == commitIt
	} else if possible && !p.decided {
		p.unsure, p.may = true, p.may || outcome == commitIt
	}
}

// observe ends the faults and checks what the topic has, before retention may take it.
func (m *expectations) observe() {
	m.disk.SetHook(nil)
	time.Sleep(4 * time.Second)
	for _, record := range m.storedIn(topic) {
		body := string(record.Body())
		i, _ := strconv.Atoi(body)
		offset, seen := m.offsets[body]
		require.True(m, !seen || offset == record.QueueOffset(), "message %s is delivered twice", body)
		require.GreaterOrEqual(m, record.StoreTimeMS(), m.all[i].earliest.UnixMilli(), "message %s is early", body)
		m.offsets[body] = record.QueueOffset()
	}
}

// finish commits what is undecided, lets every timer come due, and checks that each promise was kept.
func (m *expectations) finish() {
	m.observe()
	for _, p := range m.all {
		m.decide(p, commitIt)
	}
	m.observe()
	m.clock.jump(100*wholeDay + time.Hour)
	m.observe()
	for i, p := range m.all {
		_, seen := m.offsets[strconv.Itoa(i)]
		require.True(m, seen || !p.must, "message %d is lost", i)
		require.True(m, !seen || p.may, "message %d is delivered", i)
	}
	queue, kept := m.queue(), 0
	for _, offset := range m.offsets {
		if offset >= queue.MinOffset {
			kept++
		}
	}
	require.EqualValues(m, kept, queue.Messages())
	require.Zero(m, m.timerList().Pending)
}

func (m *expectations) checkCount() {
	list := result[*messages.Timers](m.begin(&messages.GetTimers{MaxTimers: 1000}))
	require.EqualValues(m, len(list.Next), list.Pending)
}

// crashOne makes one of the actors panic, with a message that it cannot read.
func (m *expectations) crashOne(rng *rand.Rand) {
	i := rng.IntN(4)
	name := []string{"persistence/writer", "persistence/reput", "persistence/timers", "transactions"}[i]
	m.system.Root.Send(m.system.NewLocalPID("broker/"+name),
		[]proto.Message{(*local.DiskSpace)(nil), (*local.Written)(nil), (*local.TimersApplied)(nil), (*messages.EndTransaction)(nil)}[i])
}

func (m *expectations) failAtRandom(seed uint64) {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(seed, 0))
	m.disk.SetHook(func(memfs.Op, string) error {
		mu.Lock()
		defer mu.Unlock()
		if rng.IntN(40) > 0 {
			return nil
		}
		return []func() error{failing, panicking}[seed%2]()
	})
}

func (m *expectations) crashAndDamage(rng *rand.Rand) {
	remains := m.disk.Kill()
	if rng.IntN(2) == 0 {
		remains = m.disk.Crash(rng)
	}
	const path = "/data/checkpoint"
	switch data, _ := vfs.ReadFile(remains, path); rng.IntN(5) {
	case 0:
		require.NoError(m, remains.RemoveAll(path))
	case 1:
		require.NoError(m, vfs.Replace(remains, path, data[:len(data)/2]))
	case 2:
		data = append(data, 0)
		data[rng.IntN(len(data))] ^= 1
		require.NoError(m, vfs.Replace(remains, path, data))
	}
	m.startOn(remains)
}

// hourlyRetention deletes, within seconds, what a jump of a day has left behind.
func hourlyRetention(r *testNode) {
	r.settings.Retention, r.settings.DeleteHours, r.settings.CleanInterval = time.Hour, []int{0}, time.Second
}

func TestTimersAndTransactionsAreDeliveredOnceWhateverFails(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			run(t, func(r *testNode) {
				m, rng := &expectations{testNode: r, offsets: map[string]int64{}}, rand.New(rand.NewPCG(seed, 0))
				m.addHalf()
				for range 250 {
					switch n := rng.IntN(100); {
					case n < 25:
						m.addTimer(time.Duration(1+rng.IntN(3000)) * time.Millisecond)
					case n < 35:
						m.addTimer(time.Duration(1+rng.IntN(9)) * wholeDay)
					case n < 50:
						m.addHalf("DELAY=" + strconv.Itoa(rng.IntN(2)))
					case n < 75:
						m.decide(m.all[rng.IntN(len(m.all))], []messages.EndTransaction_Outcome{commitIt, rollItBack}[rng.IntN(2)])
					case n < 88:
						time.Sleep(time.Duration(rng.IntN(1500)) * time.Millisecond)
					case n < 94:
						m.crashOne(rng)
					case n < 97:
						m.crashAndDamage(rng)
						m.failAtRandom(rng.Uint64())
					default:
						m.observe()
						m.checkCount()
						m.clock.jump(wholeDay)
						m.failAtRandom(rng.Uint64())
					}
				}
				m.finish()
				require.Greater(r, len(m.offsets), 30)
				require.Contains(r, r.log.String(), "deleted expired segments")
			}, syncFlush, hourlyRetention, checkingOften(3), func(r *testNode) { r.settings.SegmentBytes = 2048 })
		})
	}
}

func TestAFaultAtAnyWriteOfADeliveryOrOfRetentionLosesNothing(t *testing.T) {
	for _, powerLoss := range []bool{false, true} {
		for nth, reached := int64(1), true; reached; nth++ {
			reached = false
			t.Run(fmt.Sprint("power loss ", powerLoss, " at ", nth), func(t *testing.T) {
				run(t, func(r *testNode) {
					m := &expectations{testNode: r, offsets: map[string]int64{}}
					m.addTimer(wholeDay + 6500*time.Millisecond)
					m.addTimer(9 * wholeDay)
					m.addHalf()
					m.addHalf()
					m.observe()
					var writes atomic.Int64
					remains, disk := make(chan *memfs.FS, 1), r.disk
					disk.SetHook(func(op memfs.Op, _ string) error {
						if op != memfs.Write && op != memfs.Rename && op != memfs.Remove || writes.Add(1) != nth {
							return nil
						}
						if powerLoss {
							remains <- disk.Crash(rand.New(rand.NewPCG(uint64(nth), 0)))
						}
						return failing()
					})
					r.clock.jump(wholeDay)
					time.Sleep(3 * time.Second)
					m.decide(m.all[2], commitIt)
					disk.SetHook(nil)
					reached = writes.Load() >= nth
					if reached && powerLoss {
						r.startOn(<-remains)
					} else if !reached {
						require.Contains(r, r.log.String(), "deleted expired segments")
						require.EqualValues(r, 2, r.queue().MaxOffset)
					}
					m.finish()
				}, syncFlush, hourlyRetention)
			})
		}
	}
}
