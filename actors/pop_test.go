package actors_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

const invisible = 30 * time.Second

// received is a popped message.
type received struct {
	body    string
	attempt int32
	receipt *messages.Receipt
}

type receivedBatch []received

func (b receivedBatch) bodies() (bodies []string) {
	for _, one := range b {
		bodies = append(bodies, one.body)
	}
	return bodies
}

func popOf(most int32, tags string) *messages.Pop {
	return &messages.Pop{Group: group, Topic: topic, MaxMessages: most, InvisibleMs: invisible.Milliseconds(), WithRetries: true,
		Subscription: &messages.Subscription{Expression: tags}}
}

func heldPop(hold time.Duration) *messages.Pop {
	pop := popOf(32, "*")
	pop.HoldMs = hold.Milliseconds()
	return pop
}

func (c *call) received() (batch receivedBatch) {
	c.r.Helper()
	popped := result[*messages.Popped](c)
	for record := range messages.EachRecord(popped.Records) {
		receipt := &messages.Receipt{Retry: messages.IsRetryTopic(string(record.Topic())), QueueId: record.QueueID(), Offset: record.QueueOffset(), Ticket: popped.Ticket}
		batch = append(batch, received{string(record.Body()), record.Retries() + 1, receipt})
	}
	return batch
}

// popGets requires that a pop with a filter gives exactly some messages.
func (r *testNode) popGets(most int32, tags string, want ...string) receivedBatch {
	r.Helper()
	batch := r.begin(popOf(most, tags)).received()
	require.Equal(r, want, batch.bodies())
	return batch
}

func (r *testNode) popGetsNothing() {
	r.Helper()
	r.popGets(32, "*")
}

// settleBatch returns how many receipts were refused.
func (r *testNode) settleBatch(outcome messages.SettleReceipts_Outcome, after time.Duration, batch ...received) int {
	r.Helper()
	request := &messages.SettleReceipts{Group: group, Topic: topic, Outcome: outcome, InvisibleMs: after.Milliseconds()}
	for _, one := range batch {
		request.Receipts = append(request.Receipts, one.receipt)
	}
	refusals := result[*messages.ReceiptsSettled](r.begin(request)).Refusals
	for _, refusal := range refusals {
		require.Equal(r, messages.Error_NOT_FOUND, refusal.Error.Code)
	}
	return len(refusals)
}

func (r *testNode) acknowledges(batch ...received) {
	r.Helper()
	require.Zero(r, r.settleBatch(messages.SettleReceipts_ACKNOWLEDGE, 0, batch...))
}

func (r *testNode) configureGroup(change func(*messages.Group)) {
	config := messages.DefaultGroup(group)
	change(config)
	result[*messages.Done](r.begin(&messages.PutGroup{Group: config}))
}

func (r *testNode) deadLetterRecords() (records []messages.Record) {
	r.Helper()
	pull := &messages.Pull{Group: "reader", Topic: messages.DeadLetterTopic(group), MaxMessages: 1000, Subscription: new(messages.Subscription)}
	pulled, _ := r.begin(pull).wait().(*messages.Pulled)
	for record := range messages.EachRecord(pulled.GetRecords()) {
		records = append(records, record)
	}
	return records
}

func TestAPoppedMessageReturnsOnTimeUnlessItIsAcknowledged(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b", "c")
		batch := r.popGets(2, "*", "a", "b")
		r.acknowledges(append(r.popGets(32, "*", "c"), batch[1])...)

		waiting := r.begin(heldPop(time.Minute))
		time.Sleep(invisible - time.Millisecond)
		require.False(r, waiting.answered())
		time.Sleep(20 * time.Millisecond)
		require.True(r, waiting.answered())
		again := waiting.received()
		require.Equal(r, []string{"a"}, again.bodies())
		require.EqualValues(r, 2, again[0].attempt)
		require.Zero(r, r.committed())

		require.Equal(r, 1, r.settleBatch(messages.SettleReceipts_ACKNOWLEDGE, 0, batch[0]), "the first receipt has expired")
		r.acknowledges(again...)
		r.acknowledges(again...)
		time.Sleep(time.Hour)
		r.popGetsNothing()
		require.EqualValues(r, 3, r.committed())
	})
}

func TestAPopWaitsOnAllQueuesAndFillsFromThem(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic(topic, 8)
		sendTo := func(queue int32) {
			record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, QueueID: queue, Body: fmt.Append(nil, queue)})
			r.begin(&messages.Send{Records: record, Batches: []uint32{1}}).stored()
		}
		var polls []*call
		for range 20 {
			polls = append(polls, r.begin(heldPop(time.Minute)))
			require.False(r, polls[len(polls)-1].answered())
		}
		for i, poll := range polls { // more consumers than queues, each in its turn
			sendTo(int32(i % 8))
			require.Equal(r, []string{fmt.Sprint(i % 8)}, poll.received().bodies())
		}
		for i := range int32(24) {
			sendTo(i % 8)
		}
		time.Sleep(time.Millisecond)
		require.Len(r, r.begin(popOf(20, "*")).received(), 20)
		require.Len(r, r.begin(popOf(20, "*")).received(), 4)

		empty := r.begin(heldPop(2 * time.Second))
		require.Empty(r, empty.received())
	})
}

func TestAPriorityTopicIsPoppedFromItsHighestQueue(t *testing.T) {
	run(t, func(r *testNode) {
		put := newTopic(topic, 3)
		put.Topic.Attributes = map[string]string{messages.MessageTypeAttribute: "PRIORITY"}
		result[*messages.Done](r.begin(put))
		for _, queue := range []int32{0, 2, 1, 2, 0} {
			record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, QueueID: queue, Body: fmt.Append(nil, queue)})
			r.begin(&messages.Send{Records: record, Batches: []uint32{1}}).stored()
		}
		r.popGets(1, "*", "2")
		r.popGets(3, "*", "2", "1", "0")
	})
}

func TestTheInvisibleTimeCanBeChangedAndAMessageGivenBack(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		first := r.popGets(1, "*", "a")
		require.Zero(r, r.settleBatch(messages.SettleReceipts_CHANGE_INVISIBLE, time.Hour, first...))
		time.Sleep(59 * time.Minute)
		r.popGetsNothing()
		for range 2 {
			require.Zero(r, r.settleBatch(messages.SettleReceipts_GIVE_BACK, time.Second, first...))
		}
		time.Sleep(1100 * time.Millisecond)
		second := r.popGets(1, "*", "a")
		require.EqualValues(r, 1, second[0].attempt)
		require.Zero(r, r.settleBatch(messages.SettleReceipts_CHANGE_INVISIBLE, 0, second...))
		require.EqualValues(r, 2, r.popGets(1, "*", "a")[0].attempt)
	})
}

func TestADeadLetterMovesOnceWithNobodyPollingAndCanBeRedriven(t *testing.T) {
	run(t, func(r *testNode) {
		r.configureGroup(func(g *messages.Group) { g.MaxRetries = 1 })
		r.send("a", "b")
		batch := r.popGets(2, "*", "a", "b")
		require.Zero(r, r.settleBatch(messages.SettleReceipts_DEAD_LETTER, 0, batch[1]))
		time.Sleep(invisible + time.Second)
		r.popGets(2, "*", "a")
		r.kill()
		time.Sleep(invisible)
		r.kill()
		time.Sleep(time.Second)

		dead := r.deadLetterRecords()
		require.Len(r, dead, 2)
		require.Equal(r, "a", string(dead[1].Body()))
		require.EqualValues(r, 2, dead[1].Retries())
		require.Equal(r, topic, string(dead[1].Properties().Get(messages.PropertyRetryTopic)))
		r.popGetsNothing()
		require.EqualValues(r, 2, r.committed())

		waiting := r.begin(heldPop(time.Minute))
		result[*messages.Done](r.begin(&messages.SendBack{Group: group, LogOffset: dead[1].LogOffset(), Redrive: true}))
		redriven := waiting.received()
		require.Equal(r, []string{"a"}, redriven.bodies())
		require.EqualValues(r, 1, redriven[0].attempt)
		r.acknowledges(redriven...)
		time.Sleep(time.Hour)
		r.popGetsNothing()
	}, syncFlush)
}

func TestAPopMayLowerTheLimitOnAttempts(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		pop := popOf(1, "*")
		pop.MaxAttempts = 2
		for range 2 {
			require.Empty(r, r.deadLetterRecords())
			require.Len(r, r.begin(pop).received(), 1)
			time.Sleep(invisible + time.Second)
		}
		require.Len(r, r.deadLetterRecords(), 1)
	})
}

func TestClaimsAndAcknowledgementsOutliveACrash(t *testing.T) {
	for name, crash := range map[string]func(*testNode){"kill": (*testNode).kill, "power loss": (*testNode).losePower, "restart": (*testNode).restart} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *testNode) {
				r.send("a", "b", "c", "d")
				batch := r.popGets(3, "*", "a", "b", "c")
				r.acknowledges(batch[1])
				crash(r)
				r.acknowledges(batch[2])
				r.acknowledges(r.popGets(32, "*", "d")...)
				time.Sleep(invisible)
				require.EqualValues(r, 2, r.popGets(32, "*", "a")[0].attempt)
			}, syncFlush)
		})
	}
}

func TestClaimsAndAcknowledgementsOutliveAFailover(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names, members := f.voters()
		first := names.leaderOf(members)
		first.send("a", "b", "c")
		batch := first.popGets(3, "*", "a", "b", "c")
		first.acknowledges(batch[1])
		waiting := first.begin(heldPop(time.Minute))
		require.False(t, waiting.answered())
		require.NoError(t, first.stop())
		waiting.refused(messages.Error_UNCERTAIN)
		awaitStable()

		second := names.leaderOf(members)
		second.popGetsNothing()
		second.acknowledges(batch[2])
		time.Sleep(invisible)
		require.EqualValues(t, 2, second.popGets(32, "*", "a")[0].attempt)
		for _, member := range members {
			if member != first && member != second {
				member.begin(popOf(1, "*")).refused(messages.Error_UNAVAILABLE)
			}
		}
	})
}

func TestAFaultOfTheLogCostsAPopNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b")
		r.acknowledges(r.popGets(1, "*", "a")...)
		time.Sleep(time.Second)
		r.onLog(memfs.Sync, once(failing))
		batch := r.popGets(1, "*", "b")
		require.EqualValues(r, 1, batch[0].attempt)
		r.onLog(memfs.Sync, once(failing))
		r.acknowledges(batch...)
		time.Sleep(time.Hour)
		r.popGetsNothing()
	}, syncFlush)
}

func TestAPushConsumersMessagesAreRenewedWhileItIsAMember(t *testing.T) {
	renewing := popOf(1, "*")
	renewing.Renew = true
	t.Run("its first receipt stays good", func(t *testing.T) {
		run(t, func(r *testNode) {
			r.send("a")
			member := r.consumer("a", topic+"=*")
			batch := member.ask(renewing).received()
			member.stay(2 * time.Hour)
			r.popGetsNothing()
			r.acknowledges(batch...)
		})
	})
	t.Run("for three hours at most", func(t *testing.T) {
		run(t, func(r *testNode) {
			r.send("a")
			member := r.consumer("a", topic+"=*")
			member.ask(renewing).received()
			member.stay(3*time.Hour + 2*time.Minute)
			r.popGets(1, "*", "a")
		})
	})
	t.Run("until its goodbye, which ends its polls too", func(t *testing.T) {
		run(t, func(r *testNode) {
			r.send("a")
			member := r.consumer("a", topic+"=*")
			member.ask(renewing).received()
			own := member.ask(heldPop(time.Minute))
			require.False(r, own.answered())
			other := r.begin(heldPop(time.Minute))
			member.ask(&messages.Goodbye{ConsumerGroup: group})
			require.Equal(r, []string{"a"}, other.received().bodies())
		})
	})
	t.Run("a repeated attempt id gets them again", func(t *testing.T) {
		run(t, func(r *testNode) {
			r.send("a", "b")
			pop := popOf(1, "*")
			pop.Renew, pop.AttemptId = true, "first"
			lost, again := r.begin(pop).received(), r.begin(pop).received()
			require.Equal(r, []string{"a"}, again.bodies())
			require.EqualValues(r, 1, again[0].attempt)
			require.Equal(r, 1, r.settleBatch(messages.SettleReceipts_ACKNOWLEDGE, 0, lost...))
			r.acknowledges(again...)
			require.Equal(r, []string{"b"}, r.begin(pop).received().bodies())
		})
	})
}

// sendInGroups gives each message its body's first letter as its message group. A dash is none.
func (r *testNode) sendInGroups(bodies ...string) {
	for i, body := range bodies {
		var properties messages.Properties
		if body[0] != '-' {
			properties = properties.Append([]string{messages.PropertyMessageGroup, messages.PropertyShardingKey}[i%2], body[:1])
		}
		r.begin(&messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte(body), Properties: properties}), Batches: []uint32{1}}).stored()
	}
}

func TestInAFIFOGroupAMessageHoldsBackOnlyItsOwnMessageGroup(t *testing.T) {
	run(t, func(r *testNode) {
		r.configureGroup(func(g *messages.Group) { g.Ordered, g.MaxRetries = true, 1 })
		r.sendInGroups("a1", "a2", "-1", "b1", "-2", "b2", "a3")
		r.popGets(1, "*", "a1")
		unnamed := r.popGets(1, "*", "-1")
		r.kill()
		r.acknowledges(r.popGets(32, "*", "b1", "b2")...)
		r.popGetsNothing()
		r.acknowledges(unnamed...)
		r.acknowledges(r.popGets(32, "*", "-2")...)

		time.Sleep(invisible)
		require.EqualValues(r, 2, r.popGets(1, "*", "a1")[0].attempt)
		r.popGetsNothing()
		waiting := r.begin(heldPop(time.Minute))
		time.Sleep(invisible)
		rest := waiting.received()
		require.Equal(r, []string{"a2", "a3"}, rest.bodies())
		require.EqualValues(r, 1, rest[0].attempt)
		require.Len(r, r.deadLetterRecords(), 1)
	}, syncFlush)
}

func TestMembersThatPopWithDifferentFiltersLoseNothingAndShareNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendTagged("A1", "B1", "C1", "A2")
		r.acknowledges(r.popGets(32, "A", "A1", "A2")...)
		time.Sleep(time.Second)
		r.popGets(32, "B", "B1")
		r.kill()
		r.sendTagged("B2", "A3")
		time.Sleep(invisible)
		r.acknowledges(r.popGets(32, "A", "A3")...)
		r.acknowledges(r.popGets(32, "B || A", "B1", "B2")...)
		r.popGets(32, "B")
		time.Sleep(10 * time.Second)
		require.EqualValues(r, 6, r.committed())
	}, syncFlush)
}

func TestAGroupChangesBetweenPullingAndPopping(t *testing.T) {
	run(t, func(r *testNode) {
		r.sendTagged("A1")
		puller := r.consumer("puller", topic+"=*")
		puller.gets("A1")
		puller.leave()
		r.sendTagged("A2", "A3")
		r.sendRetries(topic, "R1")

		batch := r.begin(popOf(32, "*")).received()
		require.ElementsMatch(r, []string{"A2", "A3", "R1"}, batch.bodies())
		for _, one := range batch {
			if one.body != "A3" {
				r.acknowledges(one)
			}
		}
		time.Sleep(time.Second)
		r.sendTagged("A4")
		r.consumer("puller", topic+"=*").gets("A3", "A4")
		r.retryReader("reader", topic+"=*").gets()

		time.Sleep(time.Minute)
		r.sendTagged("A5")
		r.popGets(32, "*", "A5")
	})
}

func TestAResetClearsWhatHasBeenPopped(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a", "b", "c")
		batch := r.popGets(3, "*", "a", "b", "c")
		r.acknowledges(batch[1:]...)
		waiting := r.begin(heldPop(time.Minute))
		r.resetTo(2)
		require.Equal(r, []string{"c"}, waiting.received().bodies())
		r.resetTo(0)
		r.kill()
		require.Equal(r, 1, r.settleBatch(messages.SettleReceipts_ACKNOWLEDGE, 0, batch[0]))
		require.EqualValues(r, 1, r.popGets(3, "*", "a", "b", "c")[0].attempt)
		r.resetTo(3)
		time.Sleep(time.Hour)
		r.popGetsNothing()

		result[*messages.Done](r.begin(&messages.DeleteGroup{Name: group, WithOffsets: true}))
		r.popGets(3, "*", "a", "b", "c")
	}, syncFlush)
}

func TestAnOffsetPastTheQueuesEndMakesAPopSkipNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("a")
		r.popGets(1, "*", "a")
		r.commit(3)
		time.Sleep(time.Minute)
		r.send("b", "c", "d")
		time.Sleep(time.Minute)
		r.popGets(32, "*", "a", "b", "c", "d")
	})
}

func TestPeekTakesNothing(t *testing.T) {
	run(t, func(r *testNode) {
		peek := r.begin(&messages.Peek{Group: group, Topic: topic, HoldMs: 60_000})
		require.False(r, peek.answered())
		now := result[*messages.Peeked](r.begin(&messages.Peek{Group: group, Topic: topic}))
		require.False(r, now.HasMessages)
		require.EqualValues(r, 1, now.Waiting)
		r.send("a")
		require.True(r, result[*messages.Peeked](peek).HasMessages)
		r.popGets(1, "*", "a")
	})
}

func TestBadPopsAndReceiptsAreRefused(t *testing.T) {
	run(t, func(r *testNode) {
		for code, changes := range map[messages.Error_Code][]func(*messages.Pop){
			messages.Error_BAD_REQUEST: {
				func(p *messages.Pop) { p.MaxMessages = 0 },
				func(p *messages.Pop) { p.MaxMessages = messages.MaxPopMessages + 1 },
				func(p *messages.Pop) { p.InvisibleMs = 0 },
				func(p *messages.Pop) { p.InvisibleMs = messages.MaxInvisibleMS + 1 },
				func(p *messages.Pop) { p.QueueId = new(int32(0)) },
			},
			messages.Error_NO_TOPIC:   {func(p *messages.Pop) { p.Topic = "absent" }},
			messages.Error_BAD_FILTER: {func(p *messages.Pop) { p.Subscription.Expression = "||" }},
		} {
			for _, change := range changes {
				pop := popOf(1, "*")
				change(pop)
				r.begin(pop).refused(code)
			}
		}
		r.send("a")
		good := r.popGets(1, "*", "a")[0]
		bad := []*messages.Receipt{{Offset: 1}, {Offset: -1}, {QueueId: 1}, {QueueId: -1}, {Retry: true}, {Ticket: good.receipt.Ticket + 1}}
		request := &messages.SettleReceipts{Group: group, Topic: topic, Receipts: append(bad, good.receipt)}
		r.begin(request).refused(messages.Error_BAD_REQUEST)
		request.Outcome = messages.SettleReceipts_ACKNOWLEDGE
		refusals := result[*messages.ReceiptsSettled](r.begin(request)).Refusals
		require.Len(r, refusals, len(bad))
		require.EqualValues(r, len(bad)-1, refusals[len(bad)-1].Receipt)

		request.Receipts = make([]*messages.Receipt, messages.MaxReceipts+1)
		r.begin(request).refused(messages.Error_BAD_REQUEST)

		waiting := r.begin(heldPop(time.Minute))
		r.configureGroup(func(g *messages.Group) { g.ConsumeEnabled = false })
		waiting.refused(messages.Error_NO_PERMISSION)
	})
}

func TestPopActorsThatPanicLoseNothing(t *testing.T) {
	for _, depth := range []int{1, 3, 6} {
		run(t, func(r *testNode) {
			r.send("a", "b")
			batch := r.popGets(2, "*", "a", "b")
			waiting := r.begin(heldPop(time.Minute))
			synctest.Wait()
			var panicked atomic.Bool
			actorkit.Trace(r.system, func(id string, _ any) {
				if strings.HasPrefix(id, "broker/pops") && strings.Count(id, "/") == depth && !panicked.Swap(true) {
					panic("a broken invariant")
				}
			})
			r.beginAt(r.system.NewLocalPID("broker/pops"), popOf(1, "*")).wait()
			time.Sleep(time.Second)
			require.True(r, panicked.Load())
			actorkit.Trace(r.system, nil)

			r.acknowledges(batch[1])
			if waiting.answered() {
				waiting = r.begin(heldPop(time.Minute))
			}
			time.Sleep(invisible)
			require.Equal(r, []string{"a"}, waiting.received().bodies())
		})
	}
}
