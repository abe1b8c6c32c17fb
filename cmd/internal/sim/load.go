package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/messages"
)

// What a load sends to, and commits as.
const (
	Topic  = "orders"
	Queues = 4
	Group  = "billing"

	longestDelay = 2 * time.Second
)

// Mix says what a load does. The zero value sends a few hundred messages a second,
// some delayed and some in transactions.
type Mix struct {
	// Pause is a producer's mean pause between sends.
	Pause     time.Duration
	BodyBytes int
	// Labelled gives each message one of Tags, and most a message group.
	Labelled bool
	// Repeated marks each message, and sends it to one broker after another until two answers have said where it is.
	Repeated bool
}

// Tags are those of a Labelled load.
var Tags = []string{"paid", "shipped", "viewed"}

// Load is a producer and a consumer for each queue, who record all that they are told.
type Load struct {
	History *audit.History
	cluster *Cluster
	mix     Mix
	done    atomic.Bool
	running sync.WaitGroup
	// positions has the offset at which each queue's consumer pulls next.
	positions [Queues]int64
}

// PutTopic makes the load's topic, or changes its permissions.
func (c *Cluster) PutTopic(perm int32) error {
	leader := c.Leader()
	if leader == nil {
		return errNoLeader
	}
	topic := &messages.Topic{Name: Topic, ReadQueues: Queues, WriteQueues: Queues, Perm: perm}
	if _, refusal := Ask[*messages.Done](leader, &messages.PutTopic{Topic: topic}); refusal != nil {
		return refusal
	}
	return nil
}

// StartLoad makes the topic, if need be, and starts the clients.
func (c *Cluster) StartLoad(mix Mix) (*Load, error) {
	if err := c.PutTopic(messages.PermRead | messages.PermWrite); err != nil {
		return nil, err
	}
	mix.Pause, mix.BodyBytes = cmp.Or(mix.Pause, 20*time.Millisecond), cmp.Or(mix.BodyBytes, 200)
	l := &Load{History: new(audit.History), cluster: c, mix: mix}
	for queue := range int32(Queues) {
		random := func(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(c.seed, stream<<32|uint64(queue))) }
		l.running.Go((&producer{Load: l, queue: queue, random: random(1)}).run)
		l.running.Go(func() { l.consume(queue, random(2)) })
	}
	return l, nil
}

// producer sends to one queue, one message at a time, and turns to the next broker after a failure.
type producer struct {
	*Load
	queue  int32
	random *rand.Rand
	turn   int
	sent   int
	// offset is the last that it committed, at committedAt, on the present broker.
	offset      int64
	committedAt time.Time
}

func (p *producer) node() *Node { return p.cluster.Nodes()[p.turn%len(p.cluster.Nodes())] }

func (p *producer) run() {
	for !p.done.Load() {
		began, process := time.Now(), p.node().process.Load()
		if attempt := p.send(); attempt.Outcome != audit.Acknowledged || process != p.node().process.Load() {
			p.turn, p.committedAt = p.turn+1, time.Time{}
		} else if attempt.Offset >= 0 {
			p.commit(began, attempt.Offset)
		}
		time.Sleep(time.Duration(p.random.Int64N(2 * int64(p.mix.Pause))))
	}
}

// commit relies on an offset being in the log within a second, and so before a send that begins later.
func (p *producer) commit(sendBegan time.Time, offset int64) {
	if !p.committedAt.IsZero() {
		if sendBegan.Sub(p.committedAt) < time.Second {
			return
		}
		p.History.Committed(p.queue, p.offset)
	}
	p.offset, p.committedAt = offset, time.Time{}
	if _, refusal := Ask[*messages.Done](p.node(), &messages.CommitOffset{Group: Group, Topic: Topic, QueueId: p.queue, Offset: offset}); refusal == nil {
		p.committedAt = time.Now()
	}
}

func (p *producer) send() audit.Attempt {
	p.sent++
	node := p.node()
	attempt := audit.Attempt{ID: fmt.Sprint(p.queue, "-", p.sent), Queue: p.queue, Offset: -1, Body: make([]byte, 1+p.random.IntN(2*p.mix.BodyBytes))}
	for i := range attempt.Body {
		attempt.Body[i] = byte(p.random.Uint32())
	}
	properties := messages.Properties(nil).Append(messages.PropertyUniqueID, attempt.ID)
	if p.mix.Labelled {
		properties = p.label(properties)
	}
	switch p.random.IntN(10) {
	case 0:
		attempt.Held, attempt.DueMS = true, node.now().Add(time.Duration(1+p.random.Int64N(int64(longestDelay)))).UnixMilli()
		properties = properties.Append(messages.PropertyDeliverMS, strconv.FormatInt(attempt.DueMS, 10))
	case 1:
		attempt.Held, attempt.Transaction = true, true
		properties = properties.Append(messages.PropertyTransactional, "true").Append(messages.PropertyProducerGroup, Group)
	}
	record := messages.AppendRecord(nil, &messages.Fields{Topic: Topic, QueueID: p.queue, Body: attempt.Body, Properties: properties})
	var sent *messages.Sent
	var refusal *messages.Error
	if p.mix.Repeated {
		sent, refusal = p.sendRepeatedly(record)
		node = p.node()
	} else {
		sent, refusal = sendRecord(node, record)
	}
	attempt.Outcome = outcomeOf(refusal)
	switch {
	case attempt.Transaction && refusal != nil:
		attempt.Outcome = audit.Aborted // nobody will commit it
	case attempt.Transaction:
		attempt.Outcome = p.decide(node, sent)
	case refusal != nil:
	case sent.Shortfall != messages.Sent_NONE:
		attempt.Outcome = audit.Uncertain
	case !attempt.Held:
		attempt.Offset = sent.QueueOffsets[0]
	}
	p.History.Attempted(attempt)
	return attempt
}

func sendRecord(node *Node, record []byte) (*messages.Sent, *messages.Error) {
	sent, refusal := Ask[*messages.Sent](node, &messages.Send{Records: record, Batches: []uint32{1}})
	if refusal == nil && len(sent.Refusals) > 0 {
		refusal = sent.Refusals[0].Error
	}
	return sent, refusal
}

// sendRepeatedly ignores the first receipt, as if it had been lost, and returns the second.
func (p *producer) sendRepeatedly(record messages.Record) (*messages.Sent, *messages.Error) {
	record.SetSendMark(messages.UniqueIDMark)
	for receipts := 0; !p.done.Load(); time.Sleep(p.mix.Pause) {
		sent, refusal := sendRecord(p.node(), record)
		if refusal != nil {
			p.turn, p.committedAt = p.turn+1, time.Time{}
			continue
		}
		receipts++
		if receipts == 2 {
			return sent, nil
		}
	}
	return nil, messages.Errorf(messages.Error_UNCERTAIN, "the load has stopped")
}

func (p *producer) label(properties messages.Properties) messages.Properties {
	properties = properties.Append(messages.PropertyTags, Tags[p.random.IntN(len(Tags))])
	customer := p.random.IntN(5)
	if customer == 0 {
		return properties
	}
	return properties.Append(audit.PropertyMessageGroup, fmt.Sprint("customer-", p.queue, "-", customer))
}

func outcomeOf(refusal *messages.Error) audit.Outcome {
	switch {
	case refusal == nil:
		return audit.Acknowledged
	case refusal.Code == messages.Error_UNCERTAIN || refusal.Code == messages.Error_INTERNAL:
		return audit.Uncertain
	}
	return audit.Refused
}

// decide also sends a commit after its decision, which must change nothing.
func (p *producer) decide(node *Node, half *messages.Sent) audit.Outcome {
	end := func(outcome messages.EndTransaction_Outcome) *messages.Error {
		_, refusal := Ask[*messages.Done](node, &messages.EndTransaction{Handle: half.LogOffsets[0], Stamp: half.QueueOffsets[0], ProducerGroup: Group, Outcome: outcome})
		return refusal
	}
	rollBack, process := p.random.IntN(3) == 0, node.process.Load()
	first := messages.EndTransaction_COMMIT
	if rollBack {
		first = messages.EndTransaction_ROLLBACK
	}
	refusal := end(first)
	if refusal == nil && process == node.process.Load() {
		_ = end(messages.EndTransaction_COMMIT)
	}
	switch {
	case rollBack:
		return audit.Aborted
	case refusal == nil && node.Settings.SyncMaster: // only sends wait for the slave
		return audit.Uncertain
	}
	return outcomeOf(refusal)
}

// consume follows a queue, on any broker that will serve it.
func (l *Load) consume(queue int32, random *rand.Rand) {
	for ; !l.done.Load(); time.Sleep(5 * l.mix.Pause) {
		nodes := l.cluster.Nodes()
		l.consumeOnce(nodes[random.IntN(len(nodes))], queue)
	}
}

// consumeOnce makes one pull, and reports whether that moved the consumer.
func (l *Load) consumeOnce(n *Node, queue int32) bool {
	from := l.positions[queue]
	seen, next, _ := pull(n, queue, from)
	l.History.Consumed(Group, seen)
	l.positions[queue] = next
	return next != from
}

// catchUp has the stopped consumers go on from where they are to the ends of a broker's queues.
func (l *Load) catchUp(n *Node) {
	for queue := range int32(Queues) {
		for moved := true; moved; {
			moved = l.consumeOnce(n, queue)
		}
	}
}

// Stop ends the clients.
func (l *Load) Stop() {
	l.done.Store(true)
	l.running.Wait()
}

var errNoLeader = errors.New("no broker takes writes")

func pull(n *Node, queue int32, offset int64) (seen []audit.Message, next int64, _ *messages.Error) {
	pulled, refusal := Ask[*messages.Pulled](n, &messages.Pull{Group: Group, Topic: Topic, QueueId: queue, Offset: offset, MaxMessages: 1000,
		Subscription: &messages.Subscription{Topic: Topic, Expression: "*"}})
	if refusal != nil {
		return nil, offset, refusal
	}
	for rest := pulled.Records; len(rest) > 0; {
		record, more, err := messages.CutRecord(rest)
		rest = more
		if err != nil {
			return nil, offset, messages.AsError(err)
		}
		seen = append(seen, audit.MessageOf(record))
	}
	return seen, pulled.NextOffset, nil
}

// Contents reads all that a broker has of the load's topic.
func Contents(n *Node) (audit.Contents, error) {
	contents := audit.Contents{Name: n.Name, Starts: map[int32]int64{}, Offsets: map[int32]int64{}}
	for queue := range int32(Queues) {
		bounds := &messages.GetQueue{Topic: Topic, QueueId: queue}
		state, refusal := Ask[*messages.QueueState](n, bounds)
		if refusal != nil {
			return contents, refusal
		}
		for offset := state.MinOffset; offset < state.MaxOffset; {
			seen, next, refusal := pull(n, queue, offset)
			if refusal != nil || next <= offset {
				return contents, fmt.Errorf("%s does not get past offset %d of queue %d: %s", n.Name, offset, queue, refusal.GetText())
			}
			contents.Messages, offset = append(contents.Messages, seen...), next
		}
		// Retention may have moved the start meanwhile.
		state, refusal = Ask[*messages.QueueState](n, bounds)
		if refusal != nil {
			return contents, refusal
		}
		contents.Starts[queue] = state.MinOffset
		committed, _ := Ask[*messages.Offset](n, &messages.GetOffset{Group: Group, Topic: Topic, QueueId: queue, CommittedOnly: true})
		contents.Offsets[queue] = committed.GetOffset()
	}
	return contents, nil
}

// AwaitInSync waits until no timer is pending and every running broker has the whole log.
func (c *Cluster) AwaitInSync() error {
	var problem error
	Await(30*time.Second, func() bool {
		problem = c.checkInSync()
		return problem == nil || errors.Is(problem, errNoLeader)
	})
	return problem
}

func (c *Cluster) checkInSync() error {
	leader := c.Leader()
	if leader == nil {
		return errNoLeader
	}
	if timers, refusal := Ask[*messages.Timers](leader, &messages.GetTimers{}); refusal != nil || timers.Pending > 0 {
		return fmt.Errorf("%s has %d timers pending %s", leader.Name, timers.GetPending(), refusal.GetText())
	}
	want, _ := Ask[*messages.Replicas](leader, &messages.GetReplicas{})
	for _, n := range c.Nodes() {
		state, refusal := Ask[*messages.Replicas](n, &messages.GetReplicas{})
		role := state.GetSelf().GetRole()
		if n.Running() && (refusal != nil || state.LogApplied != want.GetLogEnd() || role == messages.Replica_JOINING || role == messages.Replica_LEARNER) {
			return fmt.Errorf("%s is not in sync with %s: %v %s, against %v", n.Name, leader.Name, state, refusal.GetText(), want)
		}
	}
	return nil
}

// Finish stops the load, lets the running brokers and the consumers catch up, and audits them all.
func (l *Load) Finish(allowed audit.Allowance) (audit.Report, error) {
	l.Stop()
	if err := l.cluster.AwaitInSync(); err != nil {
		return audit.Report{}, err
	}
	var replicas []audit.Contents
	for _, n := range l.cluster.Nodes() {
		if n.Running() {
			contents, err := Contents(n)
			if err != nil {
				return audit.Report{}, err
			}
			replicas = append(replicas, contents)
			l.catchUp(n)
		}
	}
	return l.History.Audit(allowed, replicas...), nil
}
