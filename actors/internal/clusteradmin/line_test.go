package clusteradmin

import (
	"log/slog"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/messages/rpc"
)

// withSession runs a test on a cluster admin whose one broker offers its link, and answers there after a second.
// At its address it refuses.
func withSession(t *testing.T, guarded, provedNode bool, test func(rig)) {
	refuse := func(proto.Message) proto.Message { return messages.Errorf(messages.Error_NO_PERMISSION, "dialled") }
	withBrokers(t, 0, stub{answer: silence}, func(r rig) {
		log := slog.New(slog.DiscardHandler)
		var pids []*actor.PID
		spawn := func(props *actor.Props) *actor.PID {
			pids = append(pids, r.system.Root.Spawn(props))
			return pids[len(pids)-1]
		}
		spawnStub := func(s stub) *actor.PID { return spawn(actorkit.Props(log, func() actorkit.Actor { return s })) }
		session := spawnStub(stub{time.Second, func(request proto.Message) proto.Message {
			if _, large := request.(*messages.GetGroups); large {
				return new(messages.Groups)
			}
			return new(messages.Timers)
		}})
		master := &local.Roster_Member{Node: &messages.BrokerNode{Name: "b", Address: "b:1"}, SessionAddress: session.Address, SessionId: session.Id, Guarded: guarded}
		roster := &local.Roster{Groups: []*local.Roster_Group{{Name: "b", Members: []*local.Roster_Member{master}}}}
		port, registry := spawnStub(stub{answer: refuse}), spawnStub(stub{answer: func(proto.Message) proto.Message { return roster }})
		r.admin = spawn(Props(Config{Registry: registry, Log: log, ProvedNode: provedNode, Dial: func(string) *actor.PID { return port }}))
		test(r)
		for _, pid := range pids {
			require.NoError(r, actorkit.Stop(r.Context(), r.system, pid))
		}
	})
}

func TestOnlyANameServerWithAccessControlUsesAGuardedBrokersLink(t *testing.T) {
	for _, c := range []struct{ guarded, provedNode, dials bool }{{false, false, false}, {true, true, false}, {true, false, true}} {
		withSession(t, c.guarded, c.provedNode, func(r rig) {
			list, err := rpc.Call[*messages.TimerList](r.Context(), r.system, r.admin, &messages.ListTimers{})
			require.NoError(r, err)
			require.Equal(r, c.dials, len(list.Missing) > 0, c)
		})
	}
}

func TestLargeAnswersTakeTurnsOnALinkAndOthersPass(t *testing.T) {
	withSession(t, false, false, func(r rig) {
		began := time.Now()
		var large []<-chan error
		for range 2 * maxLargeAnswers {
			large = append(large, r.begin(&messages.ListGroups{NamesOnly: true}))
		}
		require.NoError(r, <-r.begin(&messages.ListTimers{}))
		require.Equal(r, time.Second, time.Since(began))
		for _, done := range large {
			require.NoError(r, <-done)
		}
		require.Equal(r, 2*time.Second, time.Since(began))
	})
}
