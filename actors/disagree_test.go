package actors_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// pushConsumer does, step by step, what one of RocketMQ's does with a topic's first queue.
type pushConsumer struct {
	groupClient
	id, reads     string
	subscriptions []*messages.Subscription
	// next is negative until it has asked where to start.
	next int64
}

// consumer joins with subscriptions written "topic=tags" or "topic?sql", and reads the first one's topic.
func (r *testNode) consumer(id string, wants ...string) *pushConsumer {
	c := &pushConsumer{groupClient: r.newGroupClient(), id: id, next: -1}
	c.subscribe(wants...)
	c.reads = c.subscriptions[0].Topic
	return c
}

// retryReader is a consumer that reads the retry topic.
func (r *testNode) retryReader(id string, wants ...string) *pushConsumer {
	c := r.consumer(id, wants...)
	c.reads = messages.RetryTopic(group)
	return c
}

func (c *pushConsumer) subscribe(wants ...string) {
	c.subscriptions = nil
	for _, want := range append(wants, messages.RetryTopic(group)+"=*") {
		if name, condition, sql := strings.Cut(want, "?"); sql {
			c.subscriptions = append(c.subscriptions, sqlOn(name, condition))
		} else {
			name, tags, _ := strings.Cut(want, "=")
			c.subscriptions = append(c.subscriptions, &messages.Subscription{Topic: name, Expression: tags})
		}
	}
	c.heartbeat()
}

func (c *pushConsumer) heartbeat() {
	result[*messages.Done](c.ask(&messages.Heartbeat{Client: &messages.Client{Id: c.id}, Consumers: []*messages.Consumer{{Group: group, Subscriptions: c.subscriptions}}}))
}

// reconnect keeps the consumer's position, and leaves its old connection as it is.
func (c *pushConsumer) reconnect(to *testNode) { c.groupClient = to.newGroupClient() }

func (c *pushConsumer) leave() {
	result[*messages.Done](c.ask(&messages.Goodbye{ConsumerGroup: group}))
}

func (c *pushConsumer) listed() []string {
	return result[*messages.Members](c.ask(&messages.GetMembers{Group: group})).ClientIds
}

// fetch makes one pull, and commits nothing.
func (c *pushConsumer) fetch() (bodies []string, more bool) {
	c.r.Helper()
	if c.next < 0 {
		c.next = result[*messages.Offset](c.ask(&messages.GetOffset{Group: group, Topic: c.reads})).Offset
	}
	pulled := result[*messages.Pulled](c.ask(&messages.Pull{Group: group, Topic: c.reads, Offset: c.next, MaxMessages: 32}))
	more, c.next = pulled.NextOffset != c.next, pulled.NextOffset
	return c.r.bodies(pulled), more
}

// drain reads and commits until nothing more comes.
func (c *pushConsumer) drain() (all []string) {
	c.r.Helper()
	for more := true; more; {
		var bodies []string
		bodies, more = c.fetch()
		all = append(all, bodies...)
		result[*messages.Done](c.ask(&messages.CommitOffset{Group: group, Topic: c.reads, Offset: c.next}))
	}
	return all
}

func (c *pushConsumer) gets(want ...string) {
	c.r.Helper()
	require.Equal(c.r, want, c.drain())
}

// stay lets time pass, in which the consumer only sends heartbeats.
func (c *pushConsumer) stay(period time.Duration) {
	for ; period > 0; period -= time.Minute {
		time.Sleep(min(period, time.Minute))
		c.heartbeat()
	}
}

func (c *pushConsumer) locks() bool {
	return len(result[*messages.Locked](c.ask(lockFor(c.id))).Queues) > 0
}

// together has consumers read side by side for some seconds, and returns what each got.
func together(seconds int, consumers ...*pushConsumer) [][]string {
	got := make([][]string, len(consumers))
	for range seconds {
		for i, c := range consumers {
			got[i] = append(got[i], c.drain()...)
		}
		time.Sleep(time.Second)
	}
	return got
}

// sendTagged gives each message its body's first letter as its tag.
func (r *testNode) sendTagged(bodies ...string) { r.sendFrom(topic, "", bodies...) }

// sendRetries puts tagged messages in the retry topic, as if they had been sent back from another.
func (r *testNode) sendRetries(origin string, bodies ...string) {
	r.sendFrom(messages.RetryTopic(group), origin, bodies...)
}

func (r *testNode) sendFrom(to, origin string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		properties := messages.Properties(nil).Append(messages.PropertyTags, body[:1])
		if origin != "" {
			properties = properties.Append(messages.PropertyRetryTopic, origin)
		}
		r.begin(&messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: to, Body: []byte(body), Properties: properties}), Batches: []uint32{1}}).stored()
	}
}

// filters describes the group's filters on the node's topic.
func (r *testNode) filters() (described []string) {
	for _, f := range result[*messages.GroupState](r.begin(&messages.GetGroupState{Group: group})).Filters {
		text := f.Subscription.Expression
		if f.Stranded {
			text += " stranded"
		}
		if f.Retired {
			text += " retired"
		}
		if f.Topic == topic {
			described = append(described, text)
		}
	}
	return described
}

func TestEachFilterGetsItsMessagesThroughLeavingAndRestarts(t *testing.T) {
	for name, wants := range map[string][2]string{"tags": {"orders=A", "orders=B"}, "SQL": {"orders?TAGS = 'A'", "orders?TAGS = 'B'"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, func(r *testNode) {
				a, b := r.consumer("a", wants[0]), r.consumer("b", wants[1])
				require.Equal(r, [][]string{{"a"}, {"b"}}, [][]string{a.listed(), b.listed()})
				r.sendTagged("A1", "B1")
				a.gets("A1")
				b.gets("B1")

				b.leave()
				r.sendTagged("B2", "A2")
				a.gets("A2")
				require.EqualValues(r, 2, r.committed(), "the group is as far as its slowest filter")
				time.Sleep(time.Second)
				r.kill()

				// Before its heartbeat a client's commit counts for no filter, and its pull gets no other's.
				a.reconnect(r)
				a.ask(&messages.CommitOffset{Group: group, Topic: topic, Offset: 4}).refused(messages.Error_UNAVAILABLE)
				a.heartbeat()
				b.reconnect(r)
				b.ask(&messages.Pull{Group: group, Topic: topic, Offset: 2}).refused(messages.Error_NO_SUBSCRIPTION)
				r.consumer("a2", wants[0]).gets()
				r.consumer("b2", wants[1]).gets("B2")
				require.EqualValues(r, 4, r.committed())
			})
		})
	}
}

func TestAFilterThatChangesWhileAllRestartKeepsTheOldOnesMessages(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		a := r.consumer("a", "orders=A")
		r.sendTagged("A1", "B1")
		a.gets("A1")
		a.leave()
		r.sendTagged("B2", "A2", "B3")
		r.restart()
		time.Sleep(61 * time.Minute) // a stopped group gives up nothing

		b := r.consumer("b", "orders=B")
		b.gets("B2", "B3")
		b.stay(50 * time.Minute)
		require.Equal(r, []string{"A stranded", "B"}, r.filters())
		require.EqualValues(r, 3, r.committed(), "the lag starts at the first unread message")
		require.Contains(r, r.log.String(), "messages wait for a filter")

		b.stay(11 * time.Minute)
		require.Equal(r, []string{"A stranded retired", "B"}, r.filters())
		require.EqualValues(r, 5, r.committed())
		r.restart()
		r.consumer("a", "orders=A").gets("A2")
	})
}

func TestAMemberThatReachesABrokerLateMissesNothing(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		a := r.consumer("a", "orders=A")
		r.sendTagged("B1", "A1")
		a.gets("A1")
		a.stay(30 * time.Second)
		r.consumer("b", "orders=B").gets("B1")

		r.sendTagged("C1")
		a.gets()
		a.stay(3 * time.Minute)
		r.sendTagged("C2", "A2")
		a.gets("A2")
		a.stay(30 * time.Second)
		r.consumer("c", "orders=A||C").gets("C2")
	})
}

func TestAFilterIsForgottenWhenItsMessagesWouldHaveExpired(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		r.consumer("a", "orders=A").leave()
		b := r.consumer("b", "orders=B")
		b.stay(69 * time.Minute)
		require.Equal(r, []string{"A retired", "B"}, r.filters())
		b.stay(2 * time.Minute)
		require.Equal(r, []string{"B"}, r.filters())
	}, func(r *testNode) { r.settings.Retention = 10 * time.Minute })
}

func TestAWiderFilterTakesOverWithNoLagAndNoRepeats(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		a, c := r.consumer("a", "orders=A"), r.consumer("c", "orders=C")
		r.sendTagged("A1")
		a.gets("A1")
		c.gets()
		c.leave()
		r.sendTagged("C1", "A2")
		a.gets("A2")
		a.leave()
		r.sendTagged("A3", "B1")

		all := r.consumer("all", "orders=A||B||C")
		all.gets("C1", "A3", "B1")
		all.stay(5 * time.Second)
		require.EqualValues(r, 5, r.committed())
		require.Equal(r, []string{"A", "A||B||C", "C"}, r.filters())

		c = r.consumer("c", "orders=C")
		c.gets("C1") // after a mere restart a filter gets all that it wants
		all.stay(6 * time.Minute)
		r.consumer("a", "orders=A").gets()
	})
}

func TestAMemberThatChangesToAKnownFilterIsSentToItsOffset(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		a, b := r.consumer("a", "orders=A"), r.consumer("b", "orders=B")
		b.gets()
		b.leave()
		r.sendTagged("B1", "A1")
		a.gets("A1")
		held := a.ask(&messages.Pull{Group: group, Topic: topic, Offset: 2, HoldMs: 20_000})
		require.False(r, held.answered())
		a.subscriptions[0] = &messages.Subscription{Topic: topic, Expression: "B"}
		a.ask(&messages.Heartbeat{Client: &messages.Client{Id: "a"}, Consumers: []*messages.Consumer{{Group: group, Subscriptions: a.subscriptions}}})
		a.wait()
		a.wait() // the heartbeat's answer, and that of the pull by the old filter
		a.commit(2)
		a.gets("B1")
	})
}

func TestAResetMovesEveryFilter(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		a, b := r.consumer("a", "orders=A"), r.consumer("b", "orders=B")
		r.sendTagged("A1", "B1", "A2", "B2")
		a.gets("A1", "A2")
		b.commit(1)
		r.begin(&messages.ResetOffsets{Group: group, Topic: topic, QueueId: new(int32(0)), Offset: new(int64(2)), OnlyBack: true}).moved()
		a.gets("A2")
		b.gets("B1", "B2")
		r.resetTo(0)
		a.gets("A1", "A2")
		b.gets("B1", "B2")

		a.leave()
		b.leave()
		result[*messages.Done](r.begin(&messages.DeleteGroup{Name: group, WithOffsets: true}))
		r.restart()
		require.Empty(r, r.filters())
	})
}

func TestAFilterPastTheLimitWaitsForRoom(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		var members []*pushConsumer
		for i := range 32 {
			members = append(members, r.consumer(fmt.Sprint(i), fmt.Sprint("orders=T", i)))
		}
		r.sendTagged("A1")
		late := r.consumer("late", "orders=A")
		require.Contains(r, late.ask(&messages.Pull{Group: group, Topic: topic}).refused(messages.Error_UNAVAILABLE), "limit of 32")
		members[0].leave()
		late.gets("A1")
		require.Len(r, r.filters(), 32)
	})
}

func TestABroadcastingMemberTakesNothingFromTheOthers(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		shares, broadcasts := r.consumer("a", "orders=*"), r.joinGroup("b", true)
		require.Equal(r, []string{"a"}, shares.listed())
		r.sendTagged("A1")
		broadcasts.commit(1)
		shares.gets("A1")
	})
}

func TestFiltersOffsetsAndLocksPassToTheNextLeader(t *testing.T) {
	t.Parallel()
	runCluster(t, func(f *testCluster) {
		names, members := f.voters()
		first := names.leaderOf(members)
		a, b := first.consumer("a", "orders=A"), first.consumer("b", "orders=B")
		require.True(f, a.locks())
		require.True(f, b.locks(), "each filter has its own lock")
		require.False(f, first.consumer("b2", "orders=B").locks())
		first.sendTagged("B1", "A1")
		a.gets("A1")
		time.Sleep(time.Second)
		first.cutOff.Store(true)
		awaitStable()

		second := names.leaderOf(members)
		b.reconnect(second.testNode)
		require.True(f, b.locks(), "a lock is renewed before the first heartbeat")
		require.False(f, second.grants(lockFor("stranger")))
		a, b = second.consumer("a2", "orders=A"), second.consumer("b2", "orders=B")
		require.False(f, a.locks())
		require.False(f, b.locks())
		a.gets()
		b.gets("B1")
	})
}

func TestASlaveTakesCommitsForEachFilter(t *testing.T) {
	t.Parallel()
	runCluster(t, func(f *testCluster) {
		_, master, slave := f.pair()
		master.sendTagged("A1")
		master.consumer("a", "orders=A").gets("A1")
		master.sendTagged("B1", "A2", "B2")
		awaitStable()
		require.NoError(f, master.stopNode())

		a, b := slave.consumer("a", "orders=A"), slave.consumer("b", "orders=B") // the master has never met B
		a.gets("A2")
		b.commit(2)
		master.startBroker()
		awaitStable()
		master.consumer("a", "orders=A").gets()
		master.consumer("b", "orders=B").gets("B2")
	})
}

func TestARetryGoesToAMemberOfItsTopicAndFilterEvenIfThatIsAway(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		r.putTopic("refunds", 1)
		a, b, refunds := r.retryReader("a", "orders=A"), r.retryReader("b", "orders=B"), r.retryReader("r", "refunds=*")
		r.sendRetries(topic, "A1", "B1", "C1")
		r.sendRetries("refunds", "R1")
		got := together(10, a, b, refunds)
		require.Equal(r, [][]string{{"A1", "C1"}, {"B1"}, {"R1"}}, got, "a retry that no filter wants goes to one member of its topic")

		a.leave()
		b.leave()
		r.sendRetries(topic, "A2")
		r.sendRetries("refunds", "R2")
		r.restart()
		refunds = r.retryReader("r", "refunds=*")
		refunds.gets("R2")
		refunds.stay(61 * time.Minute)
		refunds.gets()
		require.Equal(r, [][]string{{"A2"}}, together(3, r.retryReader("new", "orders=*")))
	})
}

func TestARetryWaitsForATopicOnWhichTheGroupHasOnlyOffsets(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		r.commit(0) // as after an upgrade or an import
		refunds := r.retryReader("r", "refunds=*")
		r.sendRetries(topic, "A1")
		refunds.gets()
		r.retryReader("o", "orders=A").gets("A1")
	})
}

func TestAMemberThatHasNotAnnouncedTheRetryTopicSkipsNoOthersRetries(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		r.retryReader("o", "orders=*").leave()
		r.sendRetries(topic, "A1")
		skip := &messages.CommitOffset{Group: group, Topic: messages.RetryTopic(group), Offset: 1}
		r.joinGroup("r", false, &messages.Subscription{Topic: "refunds"}).ask(skip).refused(messages.Error_UNAVAILABLE)
		r.retryReader("o", "orders=*").gets("A1")
	})
}

func TestMembersThatShareSomeTopicsGetEachMessageAndRetryOnce(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		r.putTopic("refunds", 1)
		one, both := r.consumer("one", "orders=*"), r.consumer("both", "orders=*", "refunds=*")
		require.Equal(r, []string{"both"}, both.listed(), "or half of refunds would have no reader")
		r.sendTagged("A1", "A2")
		require.Equal(r, [][]string{{"A1", "A2"}, nil}, together(3, one, both))

		for _, c := range []*pushConsumer{one, both} {
			c.reads, c.next = messages.RetryTopic(group), -1
		}
		r.sendRetries(topic, "A1")
		r.sendRetries("refunds", "R1")
		inHand, _ := one.fetch()
		require.Equal(r, []string{"A1"}, inHand)
		both.gets()
		require.Equal(r, [][]string{nil, {"R1"}}, together(6, one, both))
	})
}

func TestTwoConnectionsWithOneIDGetEachMessageOnce(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		first := r.consumer("twin", "orders=*")
		r.sendTagged("A1")
		inHand, _ := first.fetch()
		require.Equal(r, []string{"A1"}, inHand)
		second := r.consumer("twin", "orders=*")
		second.gets()
		r.sendTagged("A2")
		require.Equal(r, [][]string{{"A2"}, nil}, together(20, first, second))

		r.sendTagged("A3")
		first.gets("A3")
		first.leave()
		r.sendTagged("A4")
		second.gets("A4")
	})
}

func TestAHalfOpenConnectionLosesItsQueues(t *testing.T) {
	for _, c := range []struct {
		ordered bool
		seconds int
	}{{false, 12}, {true, 35}} {
		t.Run(fmt.Sprint("ordered ", c.ordered), func(t *testing.T) {
			t.Parallel()
			run(t, func(r *testNode) {
				member := r.consumer("twin", "orders=*")
				require.True(r, !c.ordered || member.locks())
				member.gets()
				member.ask(&messages.Pull{Group: group, Topic: topic, HoldMs: 20_000})
				synctest.Wait()
				r.sendTagged("A1") // its answer is never read
				member.reconnect(r)
				member.heartbeat()
				require.Equal(r, [][]string{nil}, together(c.seconds, member))
				member.gets("A1")
			})
		})
	}
}

func TestAnOrderedTwinTakesOverAtOnceOnlyAfterAnUnlock(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		first, second := r.consumer("twin", "orders=*"), r.consumer("twin", "orders=*")
		unlock := &messages.UnlockQueues{Group: group, ClientId: "twin", Queues: lockFor("").Queues}
		require.True(r, first.locks() && second.locks())
		r.sendTagged("A1")
		first.gets("A1")
		second.gets()
		result[*messages.Done](second.ask(unlock))
		require.Empty(r, result[*messages.Locked](r.begin(lockFor("other"))).Queues, "the first still needs the lock")

		result[*messages.Done](first.ask(unlock))
		first.leave()
		r.sendTagged("A2")
		require.True(r, second.locks())
		second.gets("A2")
	})
}
