package e2e

import (
	"bytes"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/cmd/internal/stage"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage"
)

// ward is a master and an overseer in a synctest bubble, where hours pass at once and disks can be filled.
type ward struct {
	*testing.T
	*stage.Stage
	master   *stage.Node
	overseer *actors.Overseer
	// blocked keeps the overseer from the brokers, and lets them reach the name server, as NAT does.
	blocked atomic.Bool
}

func inWard(t *testing.T, test func(*ward)) {
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		w := &ward{T: t, Stage: stage.New(1, log)}
		defer time.Sleep(10 * time.Second) // for the last back-offs and questions
		defer w.Close()
		system, registry := w.Registry()
		doors := map[string]*actor.PID{}
		for range 2 {
			n := w.Add()
			doors[n.Settings.Host().String()] = system.Root.Spawn(w.door(n))
		}
		w.overseer = must(actors.StartOverseer(system, actors.OverseerConfig{Registry: registry, Log: log, Dial: func(address string) *actor.PID { return doors[address] }}))(t)
		defer func() { assert.NoError(t, w.overseer.Stop(t.Context())) }()
		w.master = w.Nodes()[0]
		w.master.Settings.TransactionCheckMax = 1
		require.NoError(t, w.master.Start())
		w.survey(&messages.SaveTopic{Name: "orders", Create: true, ReadQueues: new(int32(1)), WriteQueues: new(int32(1))})
		test(w)
	})
}

// door passes the overseer's questions to a broker.
func (w *ward) door(n *stage.Node) *actor.Props {
	return actor.PropsFromFunc(func(ctx actor.Context) {
		request, ok := ctx.Message().(proto.Message)
		if root, asker := ctx.ActorSystem().Root, ctx.Sender(); ok && !w.blocked.Load() {
			go func() {
				if answer, refusal := stage.Ask[proto.Message](n, request); refusal != nil {
					root.Send(asker, refusal)
				} else {
					root.Send(asker, answer)
				}
			}()
		}
	})
}

func (w *ward) survey(request proto.Message) proto.Message {
	w.Helper()
	system, _ := w.Registry()
	return must(actors.Ask(w.Context(), system, w.overseer.PID, request))(w)
}

func (w *ward) ask(request proto.Message) proto.Message {
	w.Helper()
	system, broker := w.master.Broker()
	return must(actors.Ask(w.Context(), system, broker, request))(w)
}

// send returns the log offset of the last of so many messages.
func (w *ward) send(count int, body string, properties messages.Properties) (logOffset int64) {
	w.Helper()
	record := messages.AppendRecord(nil, &messages.Fields{Topic: "orders", Body: []byte(body), Properties: properties})
	sent := w.ask(&messages.Send{Records: bytes.Repeat(record, count), Batches: slices.Repeat([]uint32{1}, count)}).(*messages.Sent)
	require.Empty(w, sent.Refusals)
	return sent.LogOffsets[count-1]
}

func (w *ward) commit(offset int64) {
	w.ask(&messages.CommitOffset{Group: "billing", Topic: "orders", Offset: offset})
}

// join makes a member of the group billing, and returns a way to have it pull.
func (w *ward) join(id, tags string) (pull func()) {
	system, broker := w.master.Broker()
	member, subscription := system.Root.Spawn(actor.PropsFromFunc(func(actor.Context) {})), &messages.Subscription{Topic: "orders", Expression: tags}
	as := func(request proto.Message) {
		system.Root.RequestWithCustomSender(broker, request, member)
		synctest.Wait()
	}
	as(&messages.Heartbeat{Client: &messages.Client{Id: id, Address: member.Id}, Consumers: []*messages.Consumer{{Group: "billing", Subscriptions: []*messages.Subscription{subscription}}}})
	return func() { as(&messages.Pull{Group: "billing", Topic: "orders", HoldMs: 15_000}) }
}

func (w *ward) startSlave() *stage.Node {
	slave := w.Nodes()[1]
	slave.Settings.Role, slave.Settings.ID = storage.Slave, 1
	require.NoError(w, slave.Start())
	time.Sleep(5 * time.Second)
	w.findsNothing()
	return slave
}

func (w *ward) diagnosis() *messages.Diagnosis {
	return w.survey(&messages.Diagnose{}).(*messages.Diagnosis)
}

func (w *ward) findsNothing() {
	w.Helper()
	diagnosis := w.diagnosis()
	require.Empty(w, diagnosis.Findings)
	require.Empty(w, diagnosis.Missing)
}
