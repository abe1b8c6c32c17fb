package cli

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/sim"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rpc"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
)

// simulation is a master and a name server in a synctest bubble, where hours pass at once and disks can be filled.
type simulation struct {
	*testing.T
	*sim.Cluster
	master *sim.Node
}

func inSimulation(t *testing.T, test func(*simulation)) {
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		s := &simulation{T: t, Cluster: sim.New(1, log)}
		defer time.Sleep(10 * time.Second) // for the last back-offs and questions
		defer s.Close()
		s.Add()
		s.Add()
		s.master = s.Nodes()[0]
		s.master.Settings.TransactionCheckMax = 1
		require.NoError(t, s.master.Start())
		s.askCluster(&messages.SaveTopic{Name: "orders", Create: true, ReadQueues: new(int32(1)), WriteQueues: new(int32(1))})
		test(s)
	})
}

func (s *simulation) askCluster(request proto.Message) proto.Message {
	s.Helper()
	answer := Must(rpc.Call[proto.Message](s.Context(), s.NameServer.System, s.NameServer.ClusterAdmin, request))(s)
	return proto.Clone(answer) // it shares parts with the nodes, whose cached sizes testify would read as they are written
}

func (s *simulation) ask(request proto.Message) proto.Message {
	s.Helper()
	system, broker := s.master.Broker()
	return proto.Clone(Must(rpc.Call[proto.Message](s.Context(), system, broker, request))(s))
}

// send returns the log offset of the last of so many messages.
func (s *simulation) send(count int, body string, properties messages.Properties) (logOffset int64) {
	s.Helper()
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte(body), Properties: properties})
	sent := s.ask(&messages.Send{Records: bytes.Repeat(record, count), Batches: slices.Repeat([]uint32{1}, count)}).(*messages.Sent)
	require.Empty(s, sent.Refusals)
	return sent.LogOffsets[count-1]
}

func (s *simulation) commit(offset int64) {
	s.ask(&messages.CommitOffset{Group: "billing", Topic: "orders", Offset: offset})
}

// join makes a member of the group billing, and returns a way to have it pull.
func (s *simulation) join(id, tags string) (pull func()) {
	system, broker := s.master.Broker()
	member, subscription := system.Root.Spawn(actor.PropsFromFunc(func(actor.Context) {})), &messages.Subscription{Topic: "orders", Expression: tags}
	as := func(request proto.Message) {
		system.Root.RequestWithCustomSender(broker, request, member)
		synctest.Wait()
	}
	as(&messages.Heartbeat{Client: &messages.Client{Id: id, Address: member.Id}, Consumers: []*messages.Consumer{{Group: "billing", Subscriptions: []*messages.Subscription{subscription}}}})
	return func() { as(&messages.Pull{Group: "billing", Topic: "orders", HoldMs: 15_000}) }
}

func (s *simulation) startSlave() *sim.Node {
	slave := s.Nodes()[1]
	slave.Settings.Role, slave.Settings.ID = commitlog.Slave, 1
	require.NoError(s, slave.Start())
	time.Sleep(5 * time.Second)
	s.findsNothing()
	return slave
}

// startAnother starts a second master, named added.
func (s *simulation) startAnother() *sim.Node {
	added := s.Nodes()[1]
	added.Settings.Name = "added"
	require.NoError(s, added.Start())
	return added
}

func (s *simulation) diagnosis() *messages.Diagnosis {
	return s.askCluster(&messages.Diagnose{}).(*messages.Diagnosis)
}

func (s *simulation) findsNothing() {
	s.Helper()
	diagnosis := s.diagnosis()
	require.Empty(s, diagnosis.Findings)
	require.Empty(s, diagnosis.Missing)
}

// fillDiskWithUnread leaves the disk 13% free, with three unread messages that fill a segment each.
func (s *simulation) fillDiskWithUnread() {
	for range 3 {
		s.send(1, strings.Repeat("x", 200<<10), nil)
	}
	s.commit(0)
	s.master.Disk.SetSpace(10<<30, 8900<<20)
	time.Sleep(3 * time.Second)
}

// loseByForce has a nearly full disk cost unread messages, and then have room again.
func (s *simulation) loseByForce() {
	require.NoError(s, s.master.Stop())
	s.master.Settings.CleanForcibly = true
	require.NoError(s, s.master.Start())
	s.fillDiskWithUnread()
	s.master.Disk.SetSpace(10<<30, 0)
	s.commit(3)
}

// setAFollowersClock makes a voting group of the simulation's brokers, and sets the clock of one an hour ahead.
func (s *simulation) setAFollowersClock() {
	s.send(1, "makes it the founder", nil)
	require.NoError(s, s.master.Stop())
	s.Add() // two voters would be a finding
	sim.Vote(s.Nodes()...)
	require.NoError(s, s.StartAll())
	time.Sleep(10 * time.Second)
	s.findsNothing()
	s.Nodes()[1].SetClock(time.Hour)
}

// passOverOversized stores a message that fits no frame, as release 1's import did, and has it pulled.
func (s *simulation) passOverOversized() {
	require.NoError(s, s.master.Stop())
	folder := Must(datadir.Claim(s.master.Disk, sim.DataDir))(s)
	store, ledger, err := storage.Open(folder, storage.Options{SegmentBytes: s.master.Settings.SegmentBytes, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}, nil)
	require.NoError(s, err)
	noise := make([]byte, 17<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	entry := store.NewEntry(ledger, nil, time.Now().UnixMilli())
	entry.AddMessage(ledger.Topic("orders"), 0, messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: noise}), nil)
	Must(store.Append(entry))(s)
	require.NoError(s, store.Log.Sync())
	store.Close()
	require.NoError(s, folder.Release(true))
	require.NoError(s, s.master.Start())
	s.ask(&messages.Pull{Group: "billing", Topic: "orders", Subscription: &messages.Subscription{Topic: "orders"}})
}
