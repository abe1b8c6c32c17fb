package sim_test

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// loneBroker starts a broker by itself, under load.
func (s *scenario) loneBroker(syncFlush bool, mix sim.Mix) *sim.Node {
	s.Helper()
	n := s.Add()
	n.Settings.SyncFlush = syncFlush
	s.ok(n.Start())
	s.startLoad(mix)
	return n
}

func eachFlushMode(t *testing.T, test func(s *scenario, syncFlush bool)) {
	for name, syncFlush := range map[string]bool{"ASYNC_FLUSH": false, "SYNC_FLUSH": true} {
		t.Run(name, func(t *testing.T) { simulate(t, 1, func(s *scenario) { test(s, syncFlush) }) })
	}
}

// onDisk has hook called before each operation of one kind.
func onDisk(n *sim.Node, kind memfs.Op, hook func(path string) error) {
	n.Disk.SetHook(func(op memfs.Op, path string) error {
		if op == kind {
			return hook(path)
		}
		return nil
	})
}

// stall holds up every operation of one kind until resume is called.
func stall(n *sim.Node, kind memfs.Op) (resume func()) {
	gate := make(chan struct{})
	onDisk(n, kind, func(string) error { <-gate; return nil })
	return sync.OnceFunc(func() { close(gate) })
}

// whyRefused is the reason that a send is given, or "".
func whyRefused(n *sim.Node) string {
	_, refusal := probe(n, []byte("probe"))
	return refusal.GetText()
}

func (s *scenario) failures(since time.Time) int {
	return s.load.History.Count(audit.Refused, since) + s.load.History.Count(audit.Uncertain, since)
}

func (s *scenario) contents(n *sim.Node) audit.Contents {
	s.Helper()
	contents, err := sim.Contents(n)
	s.ok(err)
	return contents
}

func TestAFailingWriteOrSyncBreaksNoPromise(t *testing.T) {
	for _, op := range []memfs.Op{memfs.Write, memfs.Sync} {
		t.Run(string(op), func(t *testing.T) {
			eachFlushMode(t, func(s *scenario, syncFlush bool) {
				n, began := s.loneBroker(syncFlush, sim.Mix{}), time.Now()
				var failed atomic.Bool
				onDisk(n, op, func(path string) error {
					if strings.Contains(path, "commitlog") && !failed.Swap(true) {
						return syscall.EIO
					}
					return nil
				})
				time.Sleep(time.Second)
				require.Contains(s, s.log.String(), "takes writes again")
				require.Zero(s, s.failures(began), "one fault has reached a producer")

				onDisk(n, op, func(string) error { return syscall.EIO })
				time.Sleep(4 * time.Second)
				require.Regexp(s, "read-only.*"+syscall.EIO.Error(), whyRefused(n))
				require.Regexp(s, "level=ERROR.*read-only.*"+syscall.EIO.Error(), s.log.String())
				require.NotEmpty(s, s.contents(n).Messages)

				n.Disk.SetHook(nil)
				s.requireSendsFlow()
				s.requireCleanAudit(strict)
				time.Sleep(time.Second)
				n.LosePower() // what the failed syncs dropped has been written again
				s.ok(n.Start())
				s.requireCleanAudit(strict)
			})
		})
	}
}

// leaveFree has another program take the rest of a volume of 100 MiB.
func (s *scenario) leaveFree(n *sim.Node, freeBytes int64) {
	const total = 100 << 20
	n.Disk.SetSpace(total, 0)
	space, err := n.Disk.Space(sim.DataDir)
	s.ok(err)
	n.Disk.SetSpace(total, space.FreeBytes-freeBytes)
}

func TestAFullDiskRefusesOnlySendsUntilRetentionHasMadeRoom(t *testing.T) {
	for name, freeBytes := range map[string]int64{"the reserve is left": 4 << 20, "not a byte is left": 0} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				n := s.loneBroker(false, sim.Mix{BodyBytes: 6000})
				ask[*messages.Done](s, n, &messages.PutTopic{Topic: &messages.Topic{Name: "spare", ReadQueues: 1, WriteQueues: 1, Perm: messages.PermWrite}})
				s.sendTo(n, "spare", 1, messages.PropertyDeliverMS, fmt.Sprint(time.Now().Add(100*time.Hour).UnixMilli()))
				ask[*messages.Done](s, n, &messages.CommitOffset{Group: "late", Topic: sim.Topic})
				time.Sleep(6 * time.Second) // for more log than the reserve of 5 MiB
				s.leaveFree(n, freeBytes)
				time.Sleep(3 * time.Second)
				require.Regexp(s, `the disk of /data/commitlog is full: \d+ bytes are free`, whyRefused(n))
				require.NotEmpty(s, s.contents(n).Messages)
				ask[*messages.Done](s, n, &messages.CommitOffset{Group: "late", Topic: sim.Topic, Offset: 7})
				ask[*messages.Done](s, n, &messages.DeleteTopic{Name: "probes"})
				ask[*messages.Done](s, n, &messages.DeleteGroup{Name: "unknown"})
				time.Sleep(time.Second)
				n.Kill()
				s.ok(n.Start())
				require.EqualValues(s, 7, ask[*messages.Offset](s, n, &messages.GetOffset{Group: "late", Topic: sim.Topic, CommittedOnly: true}).Offset)

				if freeBytes == 0 { // it takes what the broker has let go of, too
					s.leaveFree(n, 0)
					ask[*messages.Done](s, n, &messages.CommitOffset{Group: "late", Topic: sim.Topic, Offset: 8})
					time.Sleep(3 * time.Second)
				}
				require.Contains(s, whyRefused(n), "/data/commitlog")
				n.PassTime(73 * time.Hour)
				s.requireSendsFlow()
				n.PassTime(28 * time.Hour)
				s.requireCleanAudit(audit.Allowance{Expired: true})
				require.EqualValues(s, 1, ask[*messages.QueueState](s, n, &messages.GetQueue{Topic: "spare"}).MaxOffset, "the timer was not carried")
				ballast, err := vfs.ReadFile(n.Disk, sim.DataDir+"/ballast")
				s.ok(err)
				require.GreaterOrEqual(s, len(ballast), 192<<10)
			})
		})
	}
}

// pauseActor keeps an actor from taking any message of a type, until resume is called.
func pauseActor[T any](n *sim.Node, kind string) (resume func()) {
	gate := make(chan struct{})
	n.Trace(func(id string, message any) {
		if _, held := message.(T); held && strings.Contains("/"+id+"/", "/"+kind+"/") {
			<-gate
		}
	})
	return sync.OnceFunc(func() { close(gate) })
}

func TestABrokerThatStartsOnAFullDiskRefusesItsFirstSendAndTakesACommit(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		n := s.Add()
		s.ok(n.Start())
		properties := messages.Properties(nil).Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, sim.Group)
		half := ask[*messages.Sent](s, n, &messages.Send{TemplateTopic: messages.TemplateTopic, Batches: []uint32{1},
			Records: messages.AppendRecord(nil, &messages.Fields{Topic: "probes", Body: []byte("x"), Properties: properties})})
		n.Kill()
		s.leaveFree(n, 4<<20)
		defer pauseActor[*actor.Started](n, "clean")()
		s.ok(n.Start())
		require.Contains(s, whyRefused(n), "is full")
		ask[*messages.Done](s, n, &messages.EndTransaction{Handle: half.LogOffsets[0], Stamp: half.QueueOffsets[0], ProducerGroup: sim.Group,
			Outcome: messages.EndTransaction_COMMIT})
	})
}

func TestTheAuditAllowsForWhatExpiresWhileItReads(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		n := s.loneBroker(false, sim.Mix{})
		s.load.Stop()
		s.ok(s.AwaitInSync())
		ask[*messages.Done](s, n, &messages.PutTopic{Topic: &messages.Topic{Name: sim.Topic, ReadQueues: sim.Queues, WriteQueues: sim.Queues,
			Perm: messages.PermRead, Attributes: map[string]string{messages.RetentionAttribute: "1h"}}})
		system, _ := n.Broker()
		expire := sync.OnceFunc(func() { n.PassTime(2 * time.Hour) })
		actors.Trace(system, func(_ string, message any) {
			if _, reads := message.(*messages.Pull); reads {
				expire()
			}
		})
		defer actors.Trace(system, nil)
		s.requireCleanAudit(audit.Allowance{Expired: true})
		require.Empty(s, s.contents(n).Messages)
	})
}

// sendTo stores so many messages with one property.
func (s *scenario) sendTo(n *sim.Node, topic string, count int, name, value string) {
	s.Helper()
	send := &messages.Send{TemplateTopic: messages.TemplateTopic}
	for range count {
		send.Records = messages.AppendRecord(send.Records, &messages.Fields{Topic: topic, Body: []byte("x"), Properties: messages.Properties(nil).Append(name, value)})
		send.Batches = append(send.Batches, 1)
	}
	require.Empty(s, ask[*messages.Sent](s, n, send).Refusals)
}

func TestSendsWaitOutAStallOfASecond(t *testing.T) {
	for _, op := range []memfs.Op{memfs.Write, memfs.Sync} {
		t.Run(string(op), func(t *testing.T) {
			eachFlushMode(t, func(s *scenario, syncFlush bool) {
				n, began := s.loneBroker(syncFlush, sim.Mix{}), time.Now()
				time.AfterFunc(time.Second, stall(n, op))
				time.Sleep(time.Second)
				s.requireSendsFlow()
				s.requireCleanAudit(strict)
				require.Zero(s, s.failures(began))
			})
		})
	}
}

// With ASYNC_FLUSH no sender waits for the sync, so no credit bounds what piles up behind it.
func TestNoMailboxGrowsBehindAStalledSync(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		n := s.loneBroker(false, sim.Mix{})
		resume := stall(n, memfs.Sync)
		defer resume()
		time.Sleep(10 * time.Second)
		system, _ := n.Broker()
		for _, row := range actors.ListActors(system).Rows {
			require.Less(s, row.Mailbox, int64(20), row.Path)
		}
		resume()
		s.requireCleanAudit(strict)
	})
}

// This takes real sockets and real time, since it is a connection that admits sends.
func TestASendThatALongStallTurnsAwayIsNotStored(t *testing.T) {
	t.Parallel()
	s := &scenario{T: t}
	s.Cluster = sim.New(1, slog.New(slog.NewTextHandler(&s.log, nil)))
	defer s.Close()
	n := s.Add()
	ports, err := n.Listen()
	s.ok(err)
	conn, err := rmqclient.Dial(ports.Broker)
	s.ok(err)
	defer conn.Close()
	queue := rmqclient.Queue{Topic: sim.Topic}
	s.ok(conn.CreateTopic(queue.Topic, 1))

	const sends = 12_000 // of 1 KiB each, which is more than one connection's credit
	resume := stall(n, memfs.Write)
	defer resume()
	go func() {
		sim.Await(time.Minute, func() bool { return strings.Contains(s.log.String(), "refusing sends") })
		resume()
	}()
	result, err := rmqclient.Load{Broker: ports.Broker, Queues: []rmqclient.Queue{queue}, Connections: 1, InFlight: sends, MaxSends: sends, Duration: time.Minute}.Send(t.Context())
	s.ok(err)
	require.Positive(t, result.Refusals)
	require.Len(t, result.Acks, sends-result.Refusals)
	stored, err := conn.MaxOffset(queue)
	s.ok(err)
	require.EqualValues(t, len(result.Acks), stored)
}

func TestSyncFlushLosesNothingToPowerLosses(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		n := s.loneBroker(true, sim.Mix{})
		for range 10 {
			time.Sleep(time.Duration(s.Random.IntN(2000)) * time.Millisecond)
			n.LosePower()
			s.ok(n.Start())
		}
		s.requireSendsFlow()
		s.requireCleanAudit(strict)
	})
}

func TestAsyncFlushLosesOnlyItsLastHalfSecondAndNoConsumerSkipsWhatFollows(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		n := s.loneBroker(false, sim.Mix{})
		// The consumer is away while new messages take the offsets that it has seen.
		seen, offset, atRisk := map[string]bool{}, int64(0), 0
		catchUp := func() {
			for {
				pulled := ask[*messages.Pulled](s, n, &messages.Pull{Group: "slow", Topic: sim.Topic, Offset: offset, MaxMessages: 1000,
					Subscription: &messages.Subscription{Topic: sim.Topic, Expression: "*"}})
				for rest := pulled.Records; len(rest) > 0; {
					record, more, err := messages.CutRecord(rest)
					s.ok(err)
					seen[audit.MessageOf(record).ID], rest = true, more
				}
				if pulled.NextOffset == offset {
					return
				}
				offset = pulled.NextOffset
			}
		}
		for round := range 6 {
			time.Sleep(time.Duration(1000+s.Random.IntN(500)) * time.Millisecond)
			if round%2 == 0 {
				catchUp()
			}
			atRisk += s.load.History.Count(audit.Acknowledged, time.Now().Add(-n.Settings.FlushInterval))
			n.LosePower()
			s.ok(n.Start())
		}
		report := s.audit(strict)
		require.NotEmpty(s, report.Found[audit.Lost])
		require.LessOrEqual(s, len(report.Found[audit.Lost]), atRisk)
		for _, fault := range []audit.Fault{audit.Invented, audit.Altered, audit.Reordered, audit.EarlyTimer, audit.AbortedDelivered} {
			require.Empty(s, report.Found[fault])
		}
		catchUp()
		for _, m := range s.contents(n).Messages {
			require.True(s, m.Queue != 0 || seen[m.ID], "the consumer has skipped offset %d", m.Offset)
		}
	})
}

func TestTheAuditFailsADiskThatDropsItsSyncs(t *testing.T) {
	simulate(t, 1, func(s *scenario) {
		n := s.loneBroker(true, sim.Mix{})
		onDisk(n, memfs.Sync, func(string) error { return memfs.ErrPretend })
		time.Sleep(3 * time.Second)
		n.LosePower()
		s.ok(n.Start())
		require.NotEmpty(s, s.audit(strict).Found[audit.Lost])
	})
}

func TestTheAuditFailsAnAcknowledgementBeforeReplication(t *testing.T) {
	for name, waits := range map[string]bool{"the master waits for its slave": true, "it does not": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				master, slave := s.pair(waits)
				s.ok(slave.Start())
				s.ok(s.AwaitInSync())
				s.startLoad(sim.Mix{})
				s.Isolate(slave)
				time.Sleep(time.Second)
				master.Wipe()
				ask[*messages.Done](s, slave, &messages.Promote{})
				s.requireSendsFlow()
				report := s.audit(audit.Allowance{Unacknowledged: true})
				require.Equal(s, waits, report.Clean(), report.String())
				require.Equal(s, waits, len(report.Found[audit.Lost]) == 0)
			})
		})
	}
}

func TestAConsumerThatWasAheadOfAPromotedSlaveMissesNothing(t *testing.T) {
	for name, promote := range map[string]func(*scenario, *sim.Node){
		"by a command":    func(s *scenario, slave *sim.Node) { ask[*messages.Done](s, slave, &messages.Promote{}) },
		"by its settings": func(s *scenario, slave *sim.Node) { slave.Settings.Role, slave.Settings.ID = commitlog.Master, 0 },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s *scenario) {
				master, slave := s.pair(false)
				s.ok(slave.Start())
				s.sendTo(master, "probes", 1, messages.PropertyTags, "kept")
				s.ok(s.AwaitInSync())
				s.Isolate(slave)
				s.sendTo(master, "probes", 2, messages.PropertyTags, "lost")
				master.Wipe()
				promote(s, slave)
				for range 2 {
					slave.Kill()
					s.ok(slave.Start())
					s.sendTo(s.leader(), "probes", 3, messages.PropertyTags, "new")
				}
				pulled := ask[*messages.Pulled](s, slave, &messages.Pull{Group: sim.Group, Topic: "probes", Offset: 3, MaxMessages: 32,
					Subscription: &messages.Subscription{Topic: "probes", Expression: "*"}})
				require.Equal(s, messages.Pulled_FOUND, pulled.Status)
				require.Equal(s, 6, strings.Count(string(pulled.Records), "TAGS\x01new"))
			})
		})
	}
}
