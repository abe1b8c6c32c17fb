package actors_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
)

func withMemory(bytes int64) func(*testNode) { return func(r *testNode) { r.memoryBytes = bytes } }

// leaveFree fills a share up to so many bytes below a mark, until the returned function is called.
func leaveFree(share *budget.Share, mark, freeBytes int64) (release func()) {
	synctest.Wait()
	ballast := mark - freeBytes - share.UsedBytes()
	share.Add(ballast)
	return func() { share.Return(ballast) }
}

// fillCatalog leaves so much room for new topics and groups.
func (r *testNode) fillCatalog(freeBytes int64) (release func()) {
	share := r.node.Budget.Catalog
	return leaveFree(share, share.LimitBytes()/4*3, freeBytes)
}

func (r *testNode) fillMembers(freeBytes int64) (release func()) {
	share := r.node.Budget.Members
	return leaveFree(share, share.LimitBytes(), freeBytes)
}

func consumerOf(group string, topics ...string) *messages.Consumer {
	consumer := &messages.Consumer{Group: group}
	for _, topic := range topics {
		consumer.Subscriptions = append(consumer.Subscriptions, &messages.Subscription{Topic: topic})
	}
	return consumer
}

func heartbeatOf(id string, consumers ...*messages.Consumer) *messages.Heartbeat {
	return &messages.Heartbeat{Client: &messages.Client{Id: id}, Consumers: consumers}
}

func (r *testNode) groupCount() int {
	return len(result[*messages.Groups](r.begin(&messages.GetGroups{})).Groups)
}

func (r *testNode) memberIDs() []string {
	return result[*messages.Members](r.begin(&messages.GetMembers{Group: group})).ClientIds
}

func TestAHeartbeatIsTakenUpToItsLimitsAndChangesNothingPastThem(t *testing.T) {
	// Groups without a name are passed over, so the heartbeats at the limits make nothing.
	for want, padding := range map[string]func(over int) []*messages.Consumer{
		"5001 consumer groups, and the limit is 5000": func(over int) []*messages.Consumer {
			return slices.Repeat([]*messages.Consumer{{}}, 4999+over)
		},
		"50001 subscriptions, and the limit is 50000": func(over int) []*messages.Consumer {
			return []*messages.Consumer{{Subscriptions: slices.Repeat([]*messages.Subscription{{}}, 49_999+over)}}
		},
		"bytes of names and filters, and the limit is 4194304": func(over int) []*messages.Consumer {
			return []*messages.Consumer{consumerOf("", strings.Repeat("t", 4<<20-100+100*over))}
		},
	} {
		run(t, func(r *testNode) {
			c, groups := r.newGroupClient(), r.groupCount()
			beat := func(over int) *call {
				msg := heartbeatOf("a", append(padding(over), consumerOf(group, topic))...)
				msg.ProducerGroups = []string{"shop"}
				return c.ask(msg)
			}
			require.Contains(r, beat(1).refused(messages.Error_BAD_REQUEST), want)
			require.Equal(r, groups, r.groupCount())
			r.begin(&messages.GetProducers{Group: "shop"}).refused(messages.Error_OFFLINE)
			result[*messages.Done](beat(0))
			require.Equal(r, []string{"a"}, r.memberIDs())
		})
	}
}

func TestMembersGoOnWhileThereIsNoRoomForNewOnes(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("one")
		a, b := r.joinGroup("a", false), r.newGroupClient()
		groups, release := r.groupCount(), r.fillMembers(0)
		require.Contains(r, b.ask(heartbeatOf("b", consumerOf(group, topic))).refused(messages.Error_UNAVAILABLE), "memory for members")
		for version := range int64(5) { // for longer than a member may be silent
			time.Sleep(30 * time.Second)
			same := consumerOf(group, topic)
			same.Subscriptions[0].Version = version << 40
			a.ask(heartbeatOf("a", consumerOf("new", topic), same)).refused(messages.Error_UNAVAILABLE)
			result[*messages.Pulled](a.ask(&messages.Pull{Group: group, Topic: topic, MaxMessages: 1, SubscriptionVersion: version << 40}))
		}
		for range 5 {
			time.Sleep(30 * time.Second)
			a.ask(heartbeatOf("a", consumerOf(group, topic, "more"))).refused(messages.Error_UNAVAILABLE)
		}
		require.Equal(r, []string{"a"}, r.memberIDs())
		require.Equal(r, groups, r.groupCount())
		result[*messages.Done](a.ask(heartbeatOf("a", consumerOf(group, topic))))
		a.commit(1)
		require.True(r, r.lock("a"))

		release()
		result[*messages.Done](b.ask(heartbeatOf("b", consumerOf(group, topic))))
	})
}

func TestTheLastRoomForMembersIsForGroupsThatHaveOffsets(t *testing.T) {
	run(t, func(r *testNode) {
		r.commit(0)
		r.fillMembers(1 << 20)
		r.newGroupClient().ask(heartbeatOf("b", consumerOf("new", topic))).refused(messages.Error_UNAVAILABLE)
		r.joinGroup("a", false)
	})
}

func TestSubscriptionsThatCanNeverFitAreRefusedForGood(t *testing.T) {
	run(t, func(r *testNode) {
		greedy := consumerOf(group, topic, "b", "c", "d", "e", "f", "g", "h", "i", "j")
		for _, subscription := range greedy.Subscriptions {
			subscription.Expression = strings.Repeat("a", 64<<10)
		}
		require.Contains(r, r.newGroupClient().ask(heartbeatOf("a", greedy)).refused(messages.Error_BAD_REQUEST), "give the node more memory")
	}, withMemory(128<<20))
}

func TestProducersAndWatchesCountAsMembers(t *testing.T) {
	run(t, func(r *testNode) {
		watch := &messages.WatchRoutes{Topics: []string{topic}}
		r.newCaller("early", nil).produce("shop")
		release := r.fillMembers(0)
		r.newCaller("late", nil).produce("shop")
		require.Equal(r, []string{"shop early"}, r.producersOf("shop"))
		r.beginAt(r.registry, watch).refused(messages.Error_UNAVAILABLE)
		release()
		result[*messages.Route](r.beginAt(r.registry, watch))
	})
}

func TestAFullCatalogRefusesWhatIsNewAndServesWhatExists(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("one")
		r.commit(0)
		r.fillCatalog(-r.node.Budget.Catalog.LimitBytes()) // as with a store that is far past the limit
		for _, request := range []proto.Message{
			newTopic("new", 1), newTopic(topic, 2), newTopic(messages.RetryTopic("new"), 1),
			&messages.PutGroup{Group: messages.DefaultGroup("new")}, &messages.CommitOffset{Group: "new", Topic: topic},
		} {
			require.Contains(r, r.begin(request).refused(messages.Error_BAD_REQUEST), "memory for topics and groups", request)
		}
		toNewTopic := &messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "new", Body: []byte("a")}), Batches: []uint32{1}, TemplateTopic: messages.TemplateTopic}
		require.Contains(r, result[*messages.Sent](r.begin(toNewTopic)).Refusals[0].Error.Text, "memory for topics and groups")

		r.send("two")
		r.commit(1)
		closed := newTopic(topic, 1)
		closed.Topic.Perm = messages.PermRead
		result[*messages.Done](r.begin(closed))
		r.putTopic(messages.RetryTopic(group), 1)
		r.putTopic(messages.DeadLetterTopic(group), 1)
	})
}

func TestGroupsHaveRoomForOffsetsLocksAndFiltersAfterTopicsHaveNone(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic(topic, 3)
		r.commit(0)
		share := r.node.Budget.Catalog
		release := r.fillCatalog(0)
		r.begin(newTopic("new", 1)).refused(messages.Error_BAD_REQUEST)
		r.newGroupClient().ask(heartbeatOf("b", consumerOf("new", topic))).refused(messages.Error_BAD_REQUEST)
		a := r.joinGroup("a", false)
		result[*messages.Done](a.ask(&messages.CommitOffset{Group: group, Topic: topic, QueueId: 1}))
		require.True(r, r.lock("a"))

		release()
		leaveFree(share, share.LimitBytes(), 0)
		a.ask(&messages.CommitOffset{Group: group, Topic: topic, QueueId: 2}).refused(messages.Error_BAD_REQUEST)
		a.ask(&messages.LockQueues{Group: group, ClientId: "a", Queues: []*messages.QueueName{{Topic: topic, QueueId: 2}}}).refused(messages.Error_BAD_REQUEST)
		tagged := &messages.Consumer{Group: group, Subscriptions: []*messages.Subscription{{Topic: topic, Expression: "paid"}}}
		r.newGroupClient().ask(heartbeatOf("b", tagged)).refused(messages.Error_BAD_REQUEST)
		pop := &messages.Pop{Group: group, Topic: topic, MaxMessages: 1, InvisibleMs: 10_000}
		require.Contains(r, a.ask(pop).refused(messages.Error_BAD_REQUEST), "pops from")
		a.commit(1)
		require.True(r, r.lock("a"))
		r.joinGroup("c", false)
	})
}

func TestTopicsThatAreDecidedTogetherCannotPassTheLimit(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillCatalog(100 << 10)
		resume := r.stallLog()
		var calls []*call
		for i := range 10 {
			calls = append(calls, r.begin(newTopic(fmt.Sprint("t", i), 10)))
		}
		synctest.Wait()
		resume()
		made := slices.DeleteFunc(calls, func(c *call) bool { return actorkit.Refusal(c.wait()) != nil })
		require.Len(r, made, 3)
	})
}

func TestAGroupThatThereIsNoRoomToRecordSkipsNothing(t *testing.T) {
	run(t, func(r *testNode) {
		r.commit(0)
		r.putTopic("late", 1)
		release := r.fillCatalog(0)
		r.joinGroup("a", false, &messages.Subscription{Topic: "late"})
		start := &messages.GetOffset{Group: group, Topic: "late", CommittedOnly: true, Starting: true}
		r.begin(start).refused(messages.Error_UNAVAILABLE)
		require.Contains(r, r.log.String(), "read every queue from its start")

		release()
		time.Sleep(62 * time.Second)
		require.NotEqual(r, messages.Error_UNAVAILABLE, actorkit.Refusal(r.begin(start).wait()).GetCode())
	})
}

func TestAStoreOpensAndIsRoutedWithLessMemoryThanItsCatalogNeeds(t *testing.T) {
	run(t, func(r *testNode) {
		r.send("one")
		r.putTopic("wide", 13_000)
		r.commit(1)
		r.askOnce(&messages.PutGroup{Group: messages.DefaultGroup("idle")})
		r.putTopic("last", 1)
		r.memoryBytes = 128 << 20
		r.restart()
		require.Greater(r, r.node.Budget.Catalog.UsedBytes(), r.node.Budget.Catalog.LimitBytes())
		result[*messages.Route](r.beginAt(r.registry, &messages.GetRoute{Topic: "last"}))
		r.begin(newTopic("new", 1)).refused(messages.Error_BAD_REQUEST)

		a := r.joinGroup("a", false)
		require.EqualValues(r, 1, a.locate())
		result[*messages.Done](a.ask(&messages.CommitOffset{Group: group, Topic: "last"}))
		require.True(r, r.lock("a"))
		result[*messages.Done](a.ask(heartbeatOf("a", consumerOf("idle", topic))))
		r.send("two")
	})
}

func TestANameServerRefusesRoutesThatDoNotFitAndKeepsThoseThatItHas(t *testing.T) {
	run(t, func(r *testNode) {
		peer := r.newGroupClient()
		register := func(topics int) *call {
			msg := &messages.Register{Scope: messages.Register_ALL, LeaseMs: 5000, Node: &messages.BrokerNode{Name: "other", Address: "127.0.0.1:1"}}
			for i := range topics {
				msg.Topics = append(msg.Topics, newTopic(fmt.Sprint("t", i), 1).Topic)
			}
			r.system.Root.RequestWithCustomSender(r.registry, msg, peer.pid)
			return peer.call
		}
		result[*messages.Registered](register(1))
		for range 2 {
			time.Sleep(4 * time.Second)
			require.Contains(r, register(52_000).refused(messages.Error_UNAVAILABLE), "memory for routes")
		}
		result[*messages.Route](r.beginAt(r.registry, &messages.GetRoute{Topic: "t0"}))
		r.beginAt(r.registry, &messages.GetRoute{Topic: "t1"}).refused(messages.Error_NO_TOPIC)
	}, withMemory(128<<20))
}

func TestTheBudgetGetsBackWhatMembersTopicsAndGroupsTook(t *testing.T) {
	run(t, func(r *testNode) {
		used := func() [2]int64 {
			time.Sleep(4 * time.Minute)
			return [2]int64{r.node.Budget.Members.UsedBytes(), r.node.Budget.Catalog.UsedBytes()}
		}
		cycle := func() {
			r.askOnce(newTopic("passing", 2))
			r.useFully("a", group, "passing")
			r.joinGroup("silent", false, &messages.Subscription{Topic: "passing", Expression: "paid"})
			require.Positive(r, r.node.Budget.Members.UsedBytes())
			r.askOnce(&messages.DeleteGroup{Name: group, WithOffsets: true})
			r.askOnce(&messages.DeleteTopic{Name: messages.RetryTopic(group)})
			r.askOnce(&messages.DeleteTopic{Name: "passing"})
		}
		before := used()
		cycle()
		after := used()
		require.Zero(r, after[0])
		require.InDelta(r, before[1], after[1], 2000, "all but the record of the group's deletion")
		cycle()
		require.Equal(r, after, used())
	})
}
