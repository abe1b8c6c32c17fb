package actors_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs/memfs"
)

// noQueueIsYoung makes every queue with a message an old one.
func noQueueIsYoung(r *testNode) { r.settings.InMemoryPercent, r.settings.InMemoryPercentSet = 0, true }

// visit has a member of the group subscribe to the topic and leave, without a pull or a commit.
func (r *testNode) visit(start messages.Consumer_Start) {
	r.Helper()
	consumer := &messages.Consumer{Group: group, Start: start, Subscriptions: []*messages.Subscription{{Topic: topic, Expression: "*"}}}
	member, _ := r.system.ProcessRegistry.Add(&call{r, make(chan proto.Message, 64)}, "visitor"+r.system.ProcessRegistry.NextId())
	r.system.Root.RequestWithCustomSender(r.broker.PID, &messages.Heartbeat{Client: &messages.Client{Id: "visitor"}, Consumers: []*messages.Consumer{consumer}}, member)
	time.Sleep(10 * time.Millisecond)
	r.system.Root.RequestWithCustomSender(r.broker.PID, &messages.Goodbye{ConsumerGroup: group}, member)
	time.Sleep(10 * time.Millisecond)
}

// fillQueue stores messages in one queue of the topic, some time after and before anything else.
func (r *testNode) fillQueue(queueID int32, count int) {
	r.Helper()
	time.Sleep(10 * time.Millisecond)
	for range count {
		record := messages.AppendRecord(nil, &messages.Fields{Topic: topic, QueueID: queueID, Body: []byte("m")})
		r.begin(&messages.Send{Records: record, Batches: []uint32{1}}).stored()
	}
	time.Sleep(10 * time.Millisecond)
}

// leftOpen is what toRead gives where the broker leaves the start to the client.
const leftOpen = -1

// toRead asks where the group starts, and counts the messages from there on.
func (r *testNode) toRead(request *messages.GetOffset) int64 {
	r.Helper()
	request.Group, request.Topic = group, topic
	answer := r.begin(request).wait()
	start, told := answer.(*messages.Offset)
	if !told {
		require.Equal(r, messages.Error_NOT_FOUND, answer.(*messages.Error).Code, answer)
		return leftOpen
	}
	state := result[*messages.QueueState](r.begin(&messages.GetQueue{Topic: topic, QueueId: request.QueueId}))
	return state.Count(start.Offset, state.MaxOffset)
}

func (r *testNode) unread(queueID int32) int64 {
	r.Helper()
	return r.toRead(&messages.GetOffset{QueueId: queueID})
}

// reportedLag is the group's lag as the metrics ask for it.
func (r *testNode) reportedLag() (lag int64) {
	r.Helper()
	for _, reading := range result[*messages.Progress](r.begin(&messages.GetProgress{})).Readings {
		for _, queue := range reading.Queues {
			if reading.Group == group {
				lag += queue.Lag
			}
		}
	}
	return lag
}

// loneBroker prepares a broker that is a group of its own, with no young queues.
func (f *testCluster) loneBroker(name string, nameServers ...*host) *host {
	h := f.newBroker(len(f.all), commitlog.Master, 0, nameServers...)
	h.settings.Name = name
	noQueueIsYoung(h.testNode)
	return h
}

func TestAKnownGroupReadsEachNewQueueFromItsStart(t *testing.T) {
	changes := map[string]func(*testNode){
		"more queues": func(r *testNode) {
			r.putTopic(topic, 3)
			r.fillQueue(2, 5)
		},
		"queues that were written before they could be read": func(r *testNode) { r.putTopic(topic, 3) },
		"the topic made again": func(r *testNode) {
			result[*messages.Done](r.begin(&messages.DeleteTopic{Name: topic}))
			r.putTopic(topic, 3)
			r.fillQueue(2, 5)
		},
	}
	signs := map[string]func(*testNode){
		"from the last": func(r *testNode) { r.visit(messages.Consumer_LAST) },
		"from a time":   func(r *testNode) { r.visit(messages.Consumer_TIME) },
		"only a commit": func(r *testNode) { r.commit(0) },
	}
	for change, apply := range changes {
		for sign, show := range signs {
			t.Run(change+"/"+sign, func(t *testing.T) {
				run(t, func(r *testNode) {
					if strings.Contains(change, "before") {
						wide := newTopic(topic, 3)
						wide.Topic.ReadQueues = 1
						result[*messages.Done](r.begin(wide))
						r.fillQueue(2, 5)
					}
					show(r)
					time.Sleep(time.Second)
					apply(r)
					for range 2 {
						require.EqualValues(r, 5, r.unread(2))
						require.EqualValues(r, 5, r.toRead(&messages.GetOffset{QueueId: 2, CommittedOnly: true, Starting: true}))
						require.EqualValues(r, 5, r.toRead(&messages.GetOffset{QueueId: 2, CommittedOnly: true, Starting: true, FromTimeMs: new(time.Now().UnixMilli())}))
						require.EqualValues(r, leftOpen, r.toRead(&messages.GetOffset{QueueId: 2, CommittedOnly: true}))
						require.EqualValues(r, 5, r.reportedLag())
						r.kill()
					}
				}, noQueueIsYoung)
			})
		}
	}
}

func TestAGroupThatNeverCommittedGetsWhatCameAfterItAndNoHistory(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillQueue(0, 7)
		require.EqualValues(r, leftOpen, r.unread(0))
		r.visit(messages.Consumer_LAST)
		require.Zero(r, r.unread(0))
		r.clock.jump(-time.Hour)
		r.fillQueue(0, 3)
		r.restart()
		require.EqualValues(r, 3, r.unread(0))
		require.EqualValues(r, 3, r.reportedLag())
		require.EqualValues(r, 10, r.toRead(&messages.GetOffset{CommittedOnly: true, Starting: true, FromTimeMs: new(int64)}))

		r.visit(messages.Consumer_FIRST)
		require.EqualValues(r, 10, r.unread(0), "it now wants the history too")
	}, noQueueIsYoung)
}

func TestAQueueStaysYoungForAGroupThatFoundItSo(t *testing.T) {
	run(t, func(r *testNode) {
		r.fillQueue(0, 2)
		r.visit(messages.Consumer_LAST)
		for range 4 {
			r.send(strings.Repeat("x", 3<<20))
		}
		require.EqualValues(r, 6, r.unread(0))
		r.begin(&messages.GetOffset{Group: "newer", Topic: topic}).refused(messages.Error_NOT_FOUND)
	}, func(r *testNode) { r.settings.InMemoryPercent, r.settings.InMemoryPercentSet = 1, true })
}

func TestTheChoiceOfANewGroupsClientIsKept(t *testing.T) {
	run(t, func(r *testNode) {
		r.putTopic(topic, 2)
		r.fillQueue(0, 7)
		r.fillQueue(1, 7)
		r.visit(messages.Consumer_TIME)
		r.fillQueue(0, 1)
		r.fillQueue(1, 1)
		client := r.begin(&messages.GetOffset{Group: group, Topic: topic})
		client.refused(messages.Error_NOT_FOUND)

		session, _ := r.system.ProcessRegistry.Add(client, "chooser")
		r.system.Root.RequestWithCustomSender(r.broker.PID, &messages.GetOffset{Group: group, Topic: topic}, session)
		client.refused(messages.Error_NOT_FOUND)
		r.system.Root.RequestWithCustomSender(r.broker.PID, newPull(4, 0), session)
		result[*messages.Pulled](client)

		time.Sleep(time.Hour)
		require.EqualValues(r, 4, r.unread(0))
		require.EqualValues(r, 8, r.unread(1), "nobody chose here, and a time that is chosen now could skip")
	}, noQueueIsYoung)
}

func TestOnlyADeletionWithItsOffsetsMakesAGroupNewAgain(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		a, away := f.loneBroker("a", names).startBroker(), f.loneBroker("away", names).startBroker()
		a.putTopic(topic, 1)
		a.visit(messages.Consumer_LAST)
		a.fillQueue(0, 3)
		awaitStable()
		require.NoError(f, away.stopNode())

		result[*messages.Done](a.begin(&messages.DeleteGroup{Name: group}))
		b := f.loneBroker("b", names).startBroker()
		b.putTopic(topic, 1)
		b.fillQueue(0, 2)
		awaitStable()
		b.begin(&messages.GetGroups{Name: new(group)}).refused(messages.Error_NO_GROUP)
		require.Zero(f, b.reportedLag())
		require.EqualValues(f, 2, b.unread(0))

		for _, h := range []*host{a, b} {
			result[*messages.Done](h.begin(&messages.DeleteGroup{Name: group, WithOffsets: true}))
		}
		away.startBroker()
		time.Sleep(5 * time.Minute)
		for _, h := range []*host{a, b} {
			require.Zero(f, h.reportedLag())
			require.EqualValues(f, leftOpen, h.unread(0))
		}
		a.visit(messages.Consumer_LAST)
		b.fillQueue(0, 1)
		require.Zero(f, a.unread(0))
		require.EqualValues(f, 1, b.unread(0))
	})
}

func TestAGroupWithOffsetsStaysKnownWhenAnotherBrokerDeletesIt(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		a, b := f.loneBroker("a", names).startBroker(), f.loneBroker("b", names).startBroker()
		for _, h := range []*host{a, b} {
			h.putTopic(topic, 1)
			h.commit(0)
		}
		awaitStable()
		result[*messages.Done](a.begin(&messages.DeleteGroup{Name: group, WithOffsets: true}))
		time.Sleep(2 * time.Minute)
		b.putTopic(topic, 2)
		b.fillQueue(1, 2)
		require.EqualValues(f, 2, b.unread(1))
	})
}

func TestANewBrokerKnowsTheGroupThroughAnyOutage(t *testing.T) {
	// Each brings the new broker up, after the group has come to the old one.
	outages := map[string]func(f *testCluster, names, old, added *host){
		"none": func(_ *testCluster, _, _, added *host) { added.startBroker() },
		"the old broker is down": func(f *testCluster, _, old, added *host) {
			require.NoError(f, old.stopNode())
			added.startBroker()
		},
		"the old broker is down and the name server has restarted": func(f *testCluster, names, old, added *host) {
			require.NoError(f, old.stopNode())
			names.disk = names.disk.Crash(nil)
			require.NoError(f, names.stopNode())
			names.startNames()
			added.startBroker()
		},
		"the name server has lost its disk": func(f *testCluster, names, _, added *host) {
			require.NoError(f, names.stopNode())
			names.disk = memfs.New()
			names.startNames()
			added.startBroker()
			awaitStable()
		},
		"only the new broker's own log is left": func(f *testCluster, names, old, added *host) {
			added.startBroker()
			awaitStable()
			for _, h := range []*host{old, names, added} {
				require.NoError(f, h.stopNode())
			}
			names.disk = memfs.New()
			names.startNames()
			added.startBroker()
		},
	}
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			runCluster(t, func(f *testCluster) {
				names := f.nameServer()
				old, added := f.loneBroker("old", names).startBroker(), f.loneBroker("added", names)
				added.clock.jump(-48 * time.Hour)
				old.putTopic(topic, 1)
				old.visit(messages.Consumer_LAST)
				outage(f, names, old, added)
				added.putTopic(topic, 1)
				added.fillQueue(0, 4)

				require.EqualValues(f, 4, added.reportedLag())
				require.NotEmpty(f, names.listed(messages.RetryTopic(group)))
				result[*messages.Topics](added.begin(&messages.GetTopics{Name: new(messages.RetryTopic(group))}))
				require.EqualValues(f, 4, added.unread(0))
				added.begin(&messages.GetOffset{Group: "really-new", Topic: topic}).refused(messages.Error_NOT_FOUND)
			})
		})
	}
}

func TestABrokerThatHasReachedNoNameServerLetsNoGroupSkip(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		old, added := f.loneBroker("old", names).startBroker(), f.loneBroker("added", names).startBroker()
		added.putTopic("other", 1)
		added.begin(&messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: "other", Body: []byte("m")}), Batches: []uint32{1}}).stored()
		require.NoError(f, added.stopNode())
		old.putTopic(topic, 1)
		old.visit(messages.Consumer_LAST)
		require.NoError(f, names.stopNode())
		added.startBroker().putTopic(topic, 1)
		added.fillQueue(0, 4)
		added.visit(messages.Consumer_LAST)
		require.EqualValues(f, 4, added.unread(0))
		added.begin(&messages.GetOffset{Group: group, Topic: topic, CommittedOnly: true, Starting: true}).refused(messages.Error_UNAVAILABLE)
		names.startNames()
		awaitStable()
		require.EqualValues(f, 4, added.unread(0))
	})
}

func TestANewGroupReadsNoHistoryOnAnyBrokerWhateverTheirClocks(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		runCluster(t, func(f *testCluster) {
			names := f.nameServer()
			a, b := f.loneBroker("a", names), f.loneBroker("b", names)
			b.clock.jump(skew)
			for _, h := range []*host{a, b} {
				h.startBroker().putTopic(topic, 2)
				h.fillQueue(0, 7)
				h.fillQueue(1, 7)
			}
			b.cutOff.Store(true) // it hears of the group late
			a.visit(messages.Consumer_LAST)
			a.commit(7)
			b.fillQueue(1, 2)
			time.Sleep(5 * time.Second)
			b.cutOff.Store(false)
			awaitStable()
			require.EqualValues(f, 2, b.reportedLag())
			require.Equal(f, []int64{0, 0, 0, 2}, []int64{a.unread(0), a.unread(1), b.unread(0), b.unread(1)})
		})
	}
}

func TestAGroupThatCameWhileTheNameServerWasDownSkipsNothing(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		a, b := f.loneBroker("a", names).startBroker(), f.loneBroker("b", names).startBroker()
		a.putTopic(topic, 1)
		a.fillQueue(0, 7)
		require.NoError(f, names.stopNode())
		awaitStable()
		a.visit(messages.Consumer_LAST)
		a.fillQueue(0, 1)
		require.EqualValues(f, 1, a.unread(0))
		b.putTopic(topic, 1)
		b.fillQueue(0, 2)
		names.startNames()
		awaitStable()
		require.Equal(f, []int64{1, 2}, []int64{a.unread(0), b.unread(0)})
	})
}

func TestTheLagCountsWhereTheGroupMayNotBeCreated(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		a, b := f.loneBroker("a", names).startBroker(), f.loneBroker("b", names)
		a.visit(messages.Consumer_LAST)
		b.settings.AutoCreateGroups = false
		b.startBroker().putTopic(topic, 1)
		b.fillQueue(0, 2)
		require.EqualValues(f, 2, b.reportedLag())
		b.begin(&messages.GetGroups{Name: new(group)}).refused(messages.Error_NO_GROUP)
		result[*messages.Done](b.begin(&messages.DeleteGroup{Name: group, WithOffsets: true}))
		require.Zero(f, b.reportedLag())
	})
}

func TestAFollowerAnswersAsItsMasterAndSkipsNothingWhenBehind(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		noQueueIsYoung(f.testNode)
		names, master, slave := f.pair()
		master.fillQueue(0, 7)
		awaitStable()
		both := func() []int64 { return []int64{master.unread(0), slave.unread(0)} }
		require.Equal(f, []int64{leftOpen, leftOpen}, both())

		slave.cutOff.Store(true)
		master.visit(messages.Consumer_LAST)
		require.Equal(f, []int64{0, 7}, both(), "it cannot tell, so it repeats")
		require.NoError(f, master.stopNode())
		slave.cutOff.Store(false)
		awaitStable()
		require.Zero(f, slave.unread(0), "its log lacks the group, but the name server has it")

		master.startBroker().fillQueue(0, 2)
		awaitStable()
		require.NoError(f, names.stopNode())
		require.Equal(f, []int64{2, 2}, both())
	})
}

func TestAQueueIsYoungForFourGiBOnAnyMachine(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		_, master, slave := f.pair() // each has 1 MiB of memory
		master.send("a", strings.Repeat("x", 2<<20))
		awaitStable()
		require.Equal(f, []int64{2, 2}, []int64{master.unread(0), slave.unread(0)})
	})
}

func TestMoreSubscribersThanAPageReachANewBroker(t *testing.T) {
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		sync := new(messages.SyncSubscribers)
		for i := range 2*knowngroups.PageRecords + 1 {
			sync.Subscribers = append(sync.Subscribers, &messages.Subscriber{Group: group, Topic: fmt.Sprint("t", i), Life: 1})
		}
		sync.Subscribers = append(sync.Subscribers, &messages.Subscriber{Group: group, Topic: topic, Life: 1})
		result[*messages.SubscribersSynced](names.beginAt(names.registry, sync))
		added := f.loneBroker("added", names).startBroker()
		added.putTopic(topic, 1)
		added.fillQueue(0, 1)
		require.EqualValues(f, 1, added.reportedLag())
	})
}
