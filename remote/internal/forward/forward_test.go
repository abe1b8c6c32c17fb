package forward

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/edge"
)

var stored = &messages.Sent{}

func TestSendsKeepTheirOrderThroughAHandOver(t *testing.T) {
	inWorld(t, Lead{Here: true}, false, func(w *world) {
		w.send("1", "2", "3")
		own := w.sendsAt(w.own, "1", "2", "3")
		w.setLead(Lead{Electing: true})
		w.answer(own[2], notLeading())
		w.answer(own[1], notLeading())
		w.send("4")
		w.setLead(Lead{Address: leaderA})
		pass(time.Second / 2)
		w.sendsAt(w.a) // the first is not stored yet

		w.answer(own[0], stored)
		first := w.sendsAt(w.a, "2")[0]
		assert.Equal(w, clientAddress, first.client.Address)
		w.answer(first, notLeading()) // it is elected, and not ready
		pass(repeatPause)
		w.answer(w.sendsAt(w.a, "2")[0], stored)
		for _, send := range w.sendsAt(w.a, "3", "4") {
			w.answer(send, stored)
		}
		answers := w.client.take()
		require.Len(w, answers, 4)
		for i, answer := range answers {
			assert.Same(w, stored, answer.request)
			assert.EqualValues(w, i+1, answer.sender.RequestId)
		}
	})
}

func TestARefusedSendIsNotStoredBehindALaterOne(t *testing.T) {
	for _, refusalFirst := range []bool{true, false} {
		inWorld(t, Lead{Here: true}, false, func(w *world) {
			w.send("1", "2")
			own := w.sendsAt(w.own, "1", "2")
			if refusalFirst {
				w.answer(own[0], notLeading())
				w.answer(own[1], stored)
			} else {
				w.answer(own[1], stored)
				w.answer(own[0], notLeading())
			}
			pass(time.Minute)
			w.sendsAt(w.own)
			assert.Len(w, w.client.take(), 2)
		})
	}
}

func TestALoneBrokersSendDoesNotOvertakeOneThatWaits(t *testing.T) {
	inWorld(t, Lead{Here: true}, false, func(w *world) {
		w.send("1")
		w.answer(w.sendsAt(w.own, "1")[0], notLeading())
		w.setLead(Lead{Here: true, Alone: true})
		w.send("2")
		pass(repeatPause)
		w.answer(w.sendsAt(w.own, "1")[0], stored)
		w.answer(w.sendsAt(w.own, "2")[0], stored)
		w.send("3")
		w.answer(w.sendsAt(w.own, "3")[0], stored)
		assert.Len(w, w.client.take(), 3)
	})
}

func TestASendThatMayBeStoredIsNeverRepeated(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, false, func(w *world) {
		w.send("lost with the link")
		w.answer(w.sendsAt(w.a, "lost with the link")[0], messages.Errorf(messages.Error_UNCERTAIN, "no answer"))
		w.requireRefusal(messages.Error_UNCERTAIN)

		w.send("frozen")
		frozen := w.sendsAt(w.a, "frozen")[0]
		w.setLead(Lead{Address: leaderB})
		w.send("next")
		w.sendsAt(w.b)
		pass(handoverGrace)
		w.requireRefusal(messages.Error_UNCERTAIN)
		w.sendsAt(w.b, "next")
		w.answer(frozen, notLeading())
		pass(time.Second)
		w.sendsAt(w.b)
	})
}

func TestASendThatNeverLeftGoesToTheNextLeader(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, false, func(w *world) {
		w.send("1")
		w.answer(w.sendsAt(w.a, "1")[0], &messages.Error{Code: messages.Error_UNAVAILABLE, NotSent: true})
		w.setLead(Lead{Here: true})
		pass(repeatPause)
		w.sendsAt(w.own, "1")
	})
}

func TestALeadersOwnRefusalIsTheAnswer(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, false, func(w *world) {
		w.send("1")
		w.answer(w.sendsAt(w.a, "1")[0], messages.Errorf(messages.Error_UNAVAILABLE, "the disk is full"))
		w.requireRefusal(messages.Error_UNAVAILABLE)
	})
}

func TestASendWaitsForAnElectionButNotForAMajority(t *testing.T) {
	inWorld(t, Lead{Electing: true}, false, func(w *world) {
		w.send("held")
		pass(holdTime - time.Millisecond)
		w.sendsAt(w.own)
		pass(time.Millisecond)
		w.answer(w.sendsAt(w.own, "held")[0], notLeading())
		w.requireRefusal(messages.Error_UNAVAILABLE)

		w.setLead(Lead{})
		w.send("refused")
		w.answer(w.sendsAt(w.own, "refused")[0], notLeading())
		w.requireRefusal(messages.Error_UNAVAILABLE)
	})
}

func TestALeaderOfRelease1LeavesTheRequestToThisBroker(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, false, func(w *world) {
		w.ask(&messages.CommitOffset{})
		_, commit := only[*messages.CommitOffset](w, w.a)
		w.answer(commit, edge.NoTarget(edge.ForwardTarget))
		only[*messages.CommitOffset](w, w.own)
	})
}

func TestReadsGoToTheLeaderOnlyWhileTheClientMeansTheMaster(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, false, func(w *world) {
		w.ask(&messages.Pull{})
		only[*messages.Pull](w, w.own)
		w.ask(&messages.Pull{CommitOffset: new(int64(1))})
		only[*messages.Pull](w, w.a)
		w.ask(&messages.GetOffset{})
		only[*messages.GetOffset](w, w.a)
		w.ask(&messages.GetReplicas{})
		only[*messages.GetReplicas](w, w.own)
		pass(masterTime)
		w.ask(&messages.Pull{})
		only[*messages.Pull](w, w.own)
	})
}

func heartbeat() *messages.Heartbeat {
	return &messages.Heartbeat{Client: &messages.Client{Id: "c"}, Consumers: []*messages.Consumer{{Group: "kept"}, {Group: "left"}}}
}

// join has a heartbeat answered by this broker and by the leader, and returns what the leader got.
func (w *world) join(leader *inbox) asked {
	w.ask(heartbeat())
	_, own := only[*messages.Heartbeat](w, w.own)
	w.answer(own, &messages.Done{})
	require.Empty(w, w.client.take(), "the leader does not know the client yet")
	_, said := only[*messages.Heartbeat](w, leader)
	w.answer(said, &messages.Done{})
	only[*messages.Done](w, w.client)
	return said
}

func TestANewLeaderHearsOfAClientBeforeItsPull(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, true, func(w *world) {
		alias := w.join(w.a).sender
		w.ask(&messages.Goodbye{ConsumerGroup: "left"})
		only[*messages.Goodbye](w, w.own)
		only[*messages.Goodbye](w, w.a)
		w.ask(&messages.Pull{HoldMs: 15_000, CommitOffset: new(int64(7))})
		_, pull := only[*messages.Pull](w, w.a)
		assert.Equal(w, alias.Id, pull.sender.Id)

		pass(5 * time.Second)
		w.setLead(Lead{Address: leaderB})
		only[*messages.ClientLeft](w, w.a)
		pass(handoverGrace + repeatPause)
		beat, said := only[*messages.Heartbeat](w, w.b)
		require.Len(w, beat.Consumers, 1)
		assert.Empty(w, beat.Client.PassedOnBy)
		w.answer(said, &messages.Done{})
		renewed, _ := only[*messages.Pull](w, w.b)
		assert.EqualValues(w, 10_000-handoverGrace.Milliseconds(), renewed.HoldMs)
		assert.Nil(w, renewed.CommitOffset)

		w.system.Root.Send(actor.NewPID(alias.Address, alias.Id), &messages.MembersChanged{})
		only[*messages.MembersChanged](w, w.client)

		w.connection.Close()
		only[*messages.ClientLeft](w, w.b)
		w.requireRefusal(messages.Error_UNCERTAIN)
		_, registered := w.system.ProcessRegistry.GetLocal(alias.Id)
		assert.False(w, registered)
	})
}

func TestAHeartbeatIsSaidAgainAfterTheLinkHasBroken(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, true, func(w *world) {
		w.join(w.a)
		alias, _ := w.system.ProcessRegistry.Get(w.a.watchers[0])
		alias.SendSystemMessage(nil, &actor.Terminated{Who: w.a.pid})
		pass(sayAgainPause)
		only[*messages.Heartbeat](w, w.a)
	})
}

func TestTheLeaderKnowsAClientOnlyWhileThatMeansTheMaster(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, false, func(w *world) {
		w.ask(heartbeat())
		_, own := only[*messages.Heartbeat](w, w.own)
		w.answer(own, &messages.Done{})
		only[*messages.Done](w, w.client)
		require.Empty(w, w.a.take())

		w.ask(&messages.LockQueues{})
		beat, said := only[*messages.Heartbeat](w, w.a)
		assert.Equal(w, "own:1", beat.Client.PassedOnBy)
		w.answer(said, &messages.Done{})
		only[*messages.LockQueues](w, w.a)
		pass(masterTime)
		only[*messages.ClientLeft](w, w.a)
	})
}

func TestLastLedIsWhenTheLeadEnded(t *testing.T) {
	inWorld(t, Lead{Address: leaderA}, false, func(w *world) {
		assert.Zero(w, w.member.LastLed())
		w.setLead(Lead{Here: true})
		pass(time.Hour)
		w.setLead(Lead{Electing: true})
		pass(time.Second)
		assert.Equal(w, time.Second, time.Since(w.member.LastLed()))
	})
}
