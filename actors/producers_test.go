package actors_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// caller is a client's session. It keeps what the broker pushes, and answers as told.
type caller struct {
	r      *testNode
	id     string
	pid    *actor.PID
	pushed chan proto.Message
}

// newCaller answers every push that asks with answer, or never if that is nil.
func (r *testNode) newCaller(id string, answer proto.Message) *caller {
	c := &caller{r: r, id: id, pushed: make(chan proto.Message, 1<<13)}
	c.pid = r.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch msg := ctx.Message().(type) {
		case *messages.CheckTransaction, *messages.PushReply, *messages.InspectConsumer, *messages.GetHeldOffsets, *messages.HandleMessage:
			c.pushed <- msg.(proto.Message)
			if answer != nil {
				actorkit.Answer(r.system, ctx.Sender(), answer)
			}
		}
	}))
	return c
}

func (c *caller) tell(request proto.Message) *caller {
	c.r.system.Root.RequestWithCustomSender(c.r.broker.PID, request, c.pid)
	time.Sleep(time.Millisecond)
	return c
}

func (c *caller) produce(groups ...string) *caller {
	return c.tell(&messages.Heartbeat{Client: &messages.Client{Id: c.id, Address: c.pid.Id}, ProducerGroups: groups})
}

func (c *caller) disconnect() {
	c.r.system.Root.Stop(c.pid)
	synctest.Wait()
}

func (r *testNode) producersOf(group string) (found []string) {
	r.Helper()
	for _, p := range result[*messages.Producers](r.begin(&messages.GetProducers{Group: group})).Producers {
		found = append(found, p.Group+" "+p.Client.Id)
	}
	return found
}

func replyFor(clientID string) *messages.SendReply {
	return &messages.SendReply{Record: messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("pong"),
		Properties: messages.Properties(nil).Append(messages.PropertyReplyTo, clientID)})}
}

func storingReplies(r *testNode) { r.settings.StoreReplies = true }

func TestProducersAreListedUntilTheyLeave(t *testing.T) {
	run(t, func(r *testNode) {
		polite, silent := r.newCaller("polite", nil).produce("shop", "bank"), r.newCaller("silent", nil).produce("shop")
		abrupt := r.newCaller("abrupt", nil).produce("shop")
		require.Equal(r, []string{"bank polite", "shop abrupt", "shop polite", "shop silent"}, r.producersOf(""))

		abrupt.disconnect()
		polite.tell(&messages.Goodbye{ProducerGroup: "bank"})
		require.Equal(r, []string{"shop polite", "shop silent"}, r.producersOf("shop"))
		r.begin(&messages.GetProducers{Group: "bank"}).refused(messages.Error_OFFLINE)

		time.Sleep(115 * time.Second)
		polite.produce("shop")
		require.Len(r, r.producersOf("shop"), 2)
		time.Sleep(20 * time.Second)
		require.Equal(r, []string{"shop polite"}, r.producersOf(""))

		silent.produce("shop").disconnect()
		polite.id = "renamed"
		polite.produce("bank")
		require.Equal(r, []string{"bank renamed"}, r.producersOf(""))
	})
}

func TestOneSessionHasALimitOnItsProducerGroups(t *testing.T) {
	run(t, func(r *testNode) {
		groups := make([]string, 10_001)
		for i := range groups {
			groups[i] = fmt.Sprint("g", i)
		}
		r.newCaller("greedy", nil).produce(groups...)
		require.Len(r, r.producersOf(""), 10_000)
		require.Contains(r, r.log.String(), "passing over producer groups")
	})
}

func TestChecksGoToAGroupsProducersInTurn(t *testing.T) {
	run(t, func(r *testNode) {
		check := func(group string, times int) {
			for range times {
				r.system.Root.Send(r.system.NewLocalPID("broker/producers"), &messages.CheckTransaction{ProducerGroup: group})
			}
			synctest.Wait()
		}
		a, b, other := r.newCaller("a", nil).produce("shop"), r.newCaller("b", nil).produce("shop"), r.newCaller("c", nil).produce("bank")
		check("shop", 4)
		check("nobody", 1)
		require.Equal(r, [3]int{2, 2, 0}, [3]int{len(a.pushed), len(b.pushed), len(other.pushed)})
		a.disconnect()
		check("shop", 2)
		require.Len(r, b.pushed, 4)
	})
}

func TestAReplyReachesItsRequesterAndIsStored(t *testing.T) {
	run(t, func(r *testNode) {
		asker, other := r.newCaller("asker", &messages.Done{}).produce("shop"), r.newCaller("other", &messages.Done{}).produce("shop")
		require.Zero(r, r.begin(replyFor("asker")).stored())
		require.Equal(r, []string{"pong"}, r.all())
		require.Empty(r, other.pushed)
		record, _, err := messages.CutRecord((<-asker.pushed).(*messages.PushReply).Record)
		require.NoError(r, err)
		require.Equal(r, "pong", string(record.Body()))
		require.Equal(r, "127.0.0.1:10911", record.StoreHost().String())
		require.Equal(r, fmt.Sprint(record.StoreTimeMS()), string(record.Properties().Get("PUSH_REPLY_TIME")))

		// The requester has it, so the responder must not be made to send it again.
		result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
		require.EqualValues(r, -1, r.begin(replyFor("asker")).stored())
		require.Len(r, asker.pushed, 1)
	}, storingReplies)
}

func TestAReplyIsNotStoredIfThatIsOff(t *testing.T) {
	run(t, func(r *testNode) {
		r.newCaller("asker", &messages.Done{}).produce("shop")
		require.EqualValues(r, -1, r.begin(replyFor("asker")).stored())
		require.Empty(r, r.all())
	}, func(r *testNode) { r.settings.StoreReplies = false })
}

func TestRepliesThatCannotBeDeliveredAreRefusedAndNotStored(t *testing.T) {
	run(t, func(r *testNode) {
		r.newCaller("broken", messages.Errorf(messages.Error_INTERNAL, "boom")).produce("shop")
		require.Contains(r, r.begin(replyFor("broken")).refused(messages.Error_INTERNAL), "boom")
		r.begin(replyFor("nobody")).refused(messages.Error_OFFLINE)
		require.Contains(r, r.begin(replyFor("")).refused(messages.Error_BAD_MESSAGE), messages.PropertyReplyTo)
		r.begin(&messages.SendReply{Record: []byte("junk")}).refused(messages.Error_BAD_MESSAGE)
		require.Empty(r, r.all())
	}, storingReplies)
}

func TestASilentRequesterHoldsUpNobodyElse(t *testing.T) {
	run(t, func(r *testNode) {
		r.newCaller("silent", nil).produce("shop")
		r.newCaller("alert", &messages.Done{}).produce("shop")
		var waiting *call
		for range 4096 {
			waiting = r.begin(replyFor("silent"))
		}
		r.begin(replyFor("silent")).refused(messages.Error_UNAVAILABLE)
		r.begin(replyFor("alert")).stored()
		require.False(r, waiting.answered())
		time.Sleep(6 * time.Second)
		waiting.refused(messages.Error_UNCERTAIN)
		require.False(r, r.begin(replyFor("silent")).answered(), "there is room again")

		large := messages.Record(replyFor("silent").Record).Fields()
		large.Body = make([]byte, 4<<20)
		for range 8 {
			require.False(r, r.begin(&messages.SendReply{Record: messages.AppendRecord(nil, &large)}).answered())
		}
		r.begin(replyFor("silent")).refused(messages.Error_UNAVAILABLE)
	})
}

func TestAnIDOnSeveralConnectionsGetsTheReplyOnEach(t *testing.T) {
	run(t, func(r *testNode) {
		twins := []*caller{r.newCaller("twin", nil), r.newCaller("twin", &messages.Done{}), r.newCaller("twin", &messages.Done{}), r.newCaller("twin", nil)}
		for _, twin := range twins {
			twin.produce("shop")
		}
		sending := r.begin(replyFor("twin"))
		sending.stored()
		time.Sleep(10 * time.Second)
		require.False(r, sending.answered(), "it is answered once")
		require.Equal(r, []string{"pong"}, r.all())
		for _, twin := range twins {
			require.Len(r, twin.pushed, 1)
		}
		twins[2].disconnect()
		r.begin(replyFor("twin")).stored()
	}, storingReplies)
}
