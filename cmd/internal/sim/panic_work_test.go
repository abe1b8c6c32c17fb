package sim_test

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
)

// setUp is a shape of broker group that the sweep of panics covers.
type setUp struct {
	name string
	size int
	// within is how soon sends succeed again.
	within    time.Duration
	configure func(nodes []*sim.Node)
	// change moves the leadership, if there is anybody to take it.
	change func(r *trial, old *sim.Node)
}

var setUps = []setUp{
	{"lone", 1, time.Second, func([]*sim.Node) {}, func(*trial, *sim.Node) {}},
	{"slave", 2, time.Second, func(nodes []*sim.Node) {
		nodes[0].Settings.SyncMaster, nodes[1].Settings.SyncMaster = true, true
		nodes[1].Settings.Role, nodes[1].Settings.ID = commitlog.Slave, 1
	}, func(r *trial, old *sim.Node) {
		r.until("promotion", func() {
			if r.leader() == old {
				try[*messages.Done](r.others(old)[0], &messages.Promote{})
				r.pause(100 * time.Millisecond)
			}
			need(r.role(old) == messages.Replica_SLAVE, "the old master is no slave")
		})
	}},
	{"voting", 3, 3 * time.Second, func(nodes []*sim.Node) { sim.Vote(nodes...) }, func(r *trial, old *sim.Node) {
		r.until("hand-over", func() {
			if r.leader() == old {
				try[*messages.Done](old, &messages.TransferLeader{Name: r.others(old)[0].Name})
			}
		})
	}},
}

const (
	workTopic = "chores"
	quiet     = "quiet"
	workGroup = "crew"
	clientID  = "client-1"
)

// work uses every part of a broker. Each step is tried until it succeeds, as clients do.
func (r *trial) work() {
	for range r.size {
		n := r.Add()
		n.Settings.TransactionTimeout, n.Settings.TransactionCheckInterval, n.Settings.StoreReplies = 300*time.Millisecond, 500*time.Millisecond, true
		n.Trace(r.panicInjector.trace)
	}
	r.configure(r.Nodes())
	r.startAll()
	r.until("load", func() {
		var err error
		r.load, err = r.StartLoad(sim.Mix{Pause: 100 * time.Millisecond})
		need(err == nil, err)
	})
	r.undisturbedSince = time.Now()
	r.until("topics", func() {
		for _, name := range []string{workTopic, quiet} {
			try[*messages.Done](r.leader(), &messages.PutTopic{Topic: &messages.Topic{Name: name, ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead | messages.PermWrite}})
		}
	})
	release := r.holdPulls()
	for name, chore := range []func(*session){r.consume, r.transact, r.administer} {
		r.until(fmt.Sprint("chore ", name), func() {
			c := r.connect(r.leader())
			defer c.close()
			chore(c)
		})
	}
	r.expire()
	release()

	r.checkHealed()
	r.undisturbedSince = time.Time{}
	old := r.leader()
	r.change(r, old)
	_ = old.Stop() // which a panic may cut short
	r.startAll()
	r.undisturbedSince = time.Now()
	r.until("routes", func() {
		route, refusal := r.Route(workTopic)
		need(refusal == nil && len(route.Brokers[0].Addresses) == r.size && route.Brokers[0].Addresses[0] == r.leader().Settings.Host().String(), route, refusal)
	})
}

// startAll tries again, since a panic may fail a start.
func (r *trial) startAll() {
	r.until("start", func() {
		ended := make(chan error, 1)
		go func() { ended <- r.StartAll() }()
		select {
		case err := <-ended:
			need(err == nil, err)
		case <-time.After(20 * time.Second):
			panic("a start hangs:\n" + r.log.String())
		}
	})
	r.until("step", func() {
		for _, n := range r.Nodes() {
			state := try[*messages.Replicas](n, &messages.GetReplicas{})
			need(state.Self.Role != messages.Replica_JOINING && state.Self.Role != messages.Replica_LEARNER, state)
			need(len(state.Others) == r.size-1 && (state.Self.Role != messages.Replica_MASTER || r.size == 1 || state.Others[0].InTouch), state)
		}
	})
}

// holdPulls has a pull wait on each broker. The result sends the message that all must then get.
func (r *trial) holdPulls() (release func()) {
	pull := &messages.Pull{Group: "waiters", Topic: quiet, HoldMs: 60_000, Subscription: &messages.Subscription{Topic: quiet, Expression: "*"}}
	var held []*session
	for _, n := range r.Nodes() {
		c := r.connect(n)
		held = append(held, c)
		r.until("holding a pull", func() {
			c.begin(pull)
			r.pause(50 * time.Millisecond)
			select {
			case answer := <-c.answers:
				need(false, answer)
			default:
			}
		})
	}
	return func() {
		r.until("release", func() { store(r.leader(), quiet) })
		for _, c := range held {
			select {
			case answer := <-c.answers:
				pulled, _ := answer.(*messages.Pulled)
				require.NotEmpty(r, pulled.GetRecords(), "a held pull was answered with %v", answer)
			case <-time.After(5 * time.Second):
				require.Fail(r, "a held pull has not resumed")
			}
			c.close()
		}
	}
}

func (r *trial) consume(c *session) {
	n, queues := c.node, []*messages.QueueName{{Topic: workTopic, BrokerName: c.node.Settings.Name}}
	sent := store(n, workTopic, messages.PropertyKeys, "key")
	c.heartbeat()
	try[*messages.Members](n, &messages.GetMembers{Group: workGroup})
	c.ask(&messages.LockQueues{Group: workGroup, ClientId: clientID, Queues: queues})
	c.ask(&messages.GetOffset{Group: workGroup, Topic: workTopic})
	c.ask(&messages.Pull{Group: workGroup, Topic: workTopic, CommitOffset: new(int64(1))})
	c.ask(&messages.Pull{Group: workGroup, Topic: workTopic, Offset: try[*messages.QueueState](n, &messages.GetQueue{Topic: workTopic}).MaxOffset, HoldMs: 50})
	c.ask(&messages.ResetOffsets{Group: workGroup, Topic: workTopic})
	c.ask(&messages.Pull{Group: workGroup, Topic: workTopic, Offset: 1})
	c.ask(&messages.UnlockQueues{Group: workGroup, ClientId: clientID, Queues: queues})
	c.ask(&messages.SendBack{Group: workGroup, LogOffset: sent.LogOffsets[0], DelayLevel: 1})
	c.ask(&messages.GetMessage{LogOffset: sent.LogOffsets[0]})
	c.ask(&messages.FindMessages{Topic: workTopic, Key: "key"})
	c.ask(&messages.SearchOffset{Topic: workTopic})
	c.ask(&messages.SendReply{Record: record(workTopic, messages.PropertyReplyTo, clientID)})
	c.ask(&messages.InspectConsumer{Group: workGroup, ClientId: clientID})
	c.ask(&messages.ConsumeDirectly{Group: workGroup, ClientId: clientID, LogOffset: sent.LogOffsets[0]})
	c.close()
	r.until("the end of a session", func() {
		need(len(try[*messages.GroupState](n, &messages.GetGroupState{Group: workGroup}).Members) == 0, "it is still a member")
		need(len(try[*messages.Producers](n, &messages.GetProducers{}).Producers) == 0, "it is still a producer")
	})
	r.until("a retry", func() {
		need(try[*messages.QueueState](r.leader(), &messages.GetQueue{Topic: messages.RetryTopic(workGroup)}).MaxOffset > 0, "it has not come")
	})
}

func (r *trial) transact(c *session) {
	c.heartbeat()
	store(c.node, workTopic, messages.PropertyTransactional, "true", messages.PropertyProducerGroup, workGroup)
	select {
	case check := <-c.checks:
		c.ask(&messages.EndTransaction{Handle: check.Handle, Stamp: check.Stamp, ProducerGroup: workGroup, Outcome: messages.EndTransaction_COMMIT})
	case <-time.After(2 * time.Second):
		need(false, "nobody asks for the decision")
	}
	c.ask(&messages.Goodbye{ProducerGroup: workGroup, ConsumerGroup: workGroup})
}

func (r *trial) administer(c *session) {
	for _, request := range []proto.Message{
		&messages.GetRuntime{}, &messages.GetTraffic{Topic: workTopic}, &messages.GetTopicState{Topic: workTopic}, &messages.GetReaders{Topic: workTopic},
		&messages.GetProgress{Group: workGroup, WithTimes: true}, &messages.GetTimers{MaxTimers: 1}, &messages.GetSettings{},
		&messages.GetTopics{}, &messages.ListTopicNames{}, &messages.GetGroups{},
		&messages.CheckSubscription{Subscription: &messages.Subscription{Topic: workTopic, Expression: "*"}},
		&messages.PutGroup{Group: messages.DefaultGroup("copy")}, &messages.CloneOffsets{FromGroup: workGroup, ToGroup: "copy"}, &messages.DeleteGroup{Name: "copy", WithOffsets: true},
		&messages.PutTopic{Topic: &messages.Topic{Name: "brief", ReadQueues: 1, WriteQueues: 1, Perm: messages.PermRead}}, &messages.DeleteTopic{Name: "brief"},
	} {
		c.ask(request)
	}
}

// expire has retention delete a segment that holds a timer and a half message.
func (r *trial) expire() {
	r.until("pending messages", func() {
		store(r.leader(), workTopic, messages.PropertyDelaySeconds, fmt.Sprint(100*3600))
		store(r.leader(), workTopic, messages.PropertyTransactional, "true", messages.PropertyProducerGroup, "absent")
		try[*messages.Sent](r.leader(), &messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: workTopic, Body: make([]byte, 256<<10)}), Batches: []uint32{1}})
	})
	r.pause(300 * time.Millisecond)
	pass := func(length time.Duration) {
		for _, n := range r.Nodes() {
			n.PassTime(length)
		}
	}
	pass(73 * time.Hour)
	r.until("retention", func() {
		for _, n := range r.Nodes() {
			need(try[*messages.Replicas](n, &messages.GetReplicas{}).LogStart > 0, n.Name, " has deleted nothing")
		}
	})
	pass(28 * time.Hour)
}

// stepFailure is the panic with which a step gives up one try.
type stepFailure string

func need(holds bool, why ...any) {
	if !holds {
		panic(stepFailure(fmt.Sprint(why...)))
	}
}

func try[T proto.Message](n *sim.Node, request proto.Message) T {
	answer, refusal := sim.Ask[T](n, request)
	need(refusal == nil, proto.MessageName(request), ": ", refusal)
	return answer
}

// until runs a step until it meets no stepFailure.
func (r *trial) until(name string, step func()) {
	r.Helper()
	attempt := func() (failure stepFailure) {
		defer func() {
			reason := recover()
			failure, _ = reason.(stepFailure)
			if reason != nil && failure == "" {
				panic(reason)
			}
		}()
		step()
		return ""
	}
	for deadline := time.Now().Add(15 * time.Second); ; r.pause(100 * time.Millisecond) {
		failure := attempt()
		if failure == "" {
			return
		}
		require.True(r, time.Now().Before(deadline), "%s: %s", name, failure)
	}
}

func (r *trial) pause(length time.Duration) {
	r.checkHealed()
	time.Sleep(length)
}

// record has properties as names and values in turn.
func record(topic string, properties ...string) []byte {
	fields := &messages.Fields{Topic: topic, Body: []byte("body")}
	for ; len(properties) > 0; properties = properties[2:] {
		fields.Properties = fields.Properties.Append(properties[0], properties[1])
	}
	return messages.AppendRecord(nil, fields)
}

func store(n *sim.Node, topic string, properties ...string) *messages.Sent {
	sent := try[*messages.Sent](n, &messages.Send{Records: record(topic, properties...), Batches: []uint32{1}})
	need(len(sent.Refusals) == 0, sent)
	return sent
}

// session is a client with a lasting PID, which a broker watches and pushes to.
type session struct {
	*trial
	node    *sim.Node
	system  *actor.ActorSystem
	self    *actor.PID
	answers chan proto.Message
	checks  chan *messages.CheckTransaction
}

func (r *trial) connect(n *sim.Node) *session {
	c := &session{trial: r, node: n, answers: make(chan proto.Message, 16), checks: make(chan *messages.CheckTransaction, 1)}
	c.system, _ = n.Broker()
	c.self = c.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		respond := func(answer proto.Message) { ctx.RequestWithCustomSender(ctx.Sender(), answer, ctx.Sender()) }
		switch msg := ctx.Message().(type) {
		case *messages.PushReply:
			respond(&messages.Done{})
		case *messages.InspectConsumer:
			respond(&messages.ConsumerReport{})
		case *messages.HandleMessage:
			respond(&messages.Handled{})
		case *messages.CheckTransaction:
			if len(c.checks) == 0 {
				c.checks <- msg
			}
		case proto.Message:
			if ctx.Sender().GetId() == ctx.Self().Id && ctx.Sender().RequestId != 0 {
				c.answers <- msg
			}
		}
	}))
	return c
}

func (c *session) close() { c.system.Root.Stop(c.self) }

func (c *session) begin(request proto.Message) {
	_, broker := c.node.Broker()
	c.system.Root.RequestWithCustomSender(broker, request, &actor.PID{Address: c.self.Address, Id: c.self.Id, RequestId: 1})
}

func (c *session) ask(request proto.Message) {
	c.Helper()
	c.begin(request)
	select {
	case answer := <-c.answers:
		refusal, _ := answer.(*messages.Error)
		need(refusal == nil, proto.MessageName(request), ": ", refusal)
	case <-time.After(3 * time.Second):
		require.Failf(c, "a client has waited in vain", "%s", proto.MessageName(request))
	}
}

func (c *session) heartbeat() {
	c.ask(&messages.Heartbeat{Client: &messages.Client{Id: clientID}, ProducerGroups: []string{workGroup},
		Consumers: []*messages.Consumer{{Group: workGroup, Subscriptions: []*messages.Subscription{{Topic: workTopic, Expression: "*"}}}}})
}
