package actors_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// This file has the consumers of figures_test.go. They make the requests that real clients make.

// style is how a group's members read.
type style string

const (
	pulling      style = "pulling"
	ordered      style = "ordered"
	broadcasting style = "broadcasting"
	popping      style = "popping"
)

// popTime is how long a popped message is invisible.
const popTime = 3 * time.Second

// team is a consumer group with a member for each of its filters.
type team struct {
	*site
	name   string
	style  style
	topics []string
	// start is where a member begins that has no offset, and startMS its time for Consumer_TIME.
	start   messages.Consumer_Start
	startMS int64
	// byTime: the members ask as the SDK does with FromLast or FromTime, and otherwise as RocketMQ's clients do.
	byTime  bool
	members []*teamMember
	// filtersKnown: it has first come to a broker that had the topic, which has told the others its filters.
	filtersKnown bool
	// inFlight has the time until which each message that was popped and kept is invisible.
	inFlight map[stored]int64
	// lateRetries counts the messages that were sent back with lateLevel.
	lateRetries int64
}

// stored is a message in a queue.
type stored struct {
	queueAt
	offset int64
}

// storedSet is what a group has been given.
type storedSet map[stored]bool

// outside counts those that are in none of the others.
func (set storedSet) outside(others ...storedSet) (count int64) {
	for one := range set {
		if !slices.ContainsFunc(others, func(other storedSet) bool { return other[one] }) {
			count++
		}
	}
	return count
}

func (set storedSet) where(chosen func(topic string) bool) storedSet {
	part := maps.Clone(set)
	maps.DeleteFunc(part, func(one stored, _ bool) bool { return !chosen(one.topic) })
	return part
}

type teamMember struct {
	*team
	id       string
	filter   *messages.Subscription
	sessions map[*host]groupClient
	// own has the offsets of a member that broadcasts.
	own map[queueAt]int64
}

// newTeam describes a group that starts from the last, and reads the topic. Given no filter it reads all of it.
func (s *site) newTeam(name string, how style, filters ...*messages.Subscription) *team {
	g := &team{site: s, name: name, style: how, topics: []string{topic}, inFlight: map[stored]int64{}}
	if len(filters) == 0 {
		filters = append(filters, tagsOf("*"))
	}
	for i, filter := range filters {
		g.members = append(g.members, &teamMember{team: g, id: fmt.Sprint(name, "-", i), filter: filter, sessions: map[*host]groupClient{}, own: map[queueAt]int64{}})
	}
	return g
}

func tagsOf(expression string) *messages.Subscription {
	return &messages.Subscription{Expression: expression}
}

// allTopics has the retry topic too, unless the group broadcasts.
func (g *team) allTopics() []string {
	if g.style == broadcasting {
		return g.topics
	}
	return append(slices.Clone(g.topics), messages.RetryTopic(g.name))
}

// connect has every member join on a broker. Where that creates no groups, an operator does so first.
func (g *team) connect(h *host) {
	g.Helper()
	if !h.settings.AutoCreateGroups {
		result[*messages.Done](h.begin(&messages.PutGroup{Group: messages.DefaultGroup(g.name)}))
	}
	for _, m := range g.members {
		consumer := &messages.Consumer{Group: g.name, Start: g.start, StartsByTime: g.byTime, Broadcast: g.style == broadcasting, Pops: g.style == popping}
		for _, name := range g.allTopics() {
			consumer.Subscriptions = append(consumer.Subscriptions, m.subscription(name))
		}
		if _, connected := m.sessions[h]; !connected {
			m.sessions[h] = h.newGroupClient()
		}
		result[*messages.Done](m.sessions[h].ask(&messages.Heartbeat{Client: &messages.Client{Id: m.id}, Consumers: []*messages.Consumer{consumer}}))
	}
}

func (g *team) disconnect() {
	g.Helper()
	for _, m := range g.members {
		for _, session := range m.sessions {
			result[*messages.Done](session.ask(&messages.Goodbye{ConsumerGroup: g.name}))
		}
		clear(m.sessions)
		m.id += "'" // it comes back as another process
	}
}

func (m *teamMember) subscription(name string) *messages.Subscription {
	if messages.IsRetryTopic(name) {
		return &messages.Subscription{Topic: name, Expression: "*"}
	}
	return &messages.Subscription{Topic: name, Language: m.filter.Language, Expression: m.filter.Expression}
}

// findStart is where the member goes on in a queue.
func (m *teamMember) findStart(q queueAt) int64 {
	m.Helper()
	if offset, known := m.own[q]; known {
		return offset
	}
	fromMS := map[messages.Consumer_Start]int64{messages.Consumer_LAST: m.nowMS() + 1, messages.Consumer_TIME: m.startMS}[m.start]
	if m.style != broadcasting {
		request := &messages.GetOffset{Group: m.name, Topic: q.topic, QueueId: q.id}
		if m.byTime {
			request.CommittedOnly, request.Starting, request.FromTimeMs = true, true, &fromMS
		}
		answer := m.sessions[q.broker].ask(request).wait()
		if told, ok := answer.(*messages.Offset); ok {
			return told.Offset
		}
		require.Equal(m, messages.Error_NOT_FOUND, answer.(*messages.Error).Code, answer)
	}
	return result[*messages.Offset](q.broker.begin(&messages.SearchOffset{Topic: q.topic, QueueId: q.id, TimeMs: fromMS})).Offset
}

// pull reads up to so many messages of a queue, and commits nothing. It returns the offset to go on from.
func (m *teamMember) pull(q queueAt, most int) (records []messages.Record, next int64) {
	m.Helper()
	session := m.sessions[q.broker]
	if m.style == ordered {
		lock := &messages.LockQueues{Group: m.name, ClientId: m.id, Queues: []*messages.QueueName{{Topic: q.topic, QueueId: q.id}}}
		require.Len(m, result[*messages.Locked](session.ask(lock)).Queues, 1)
		defer func() {
			result[*messages.Done](session.ask(&messages.UnlockQueues{Group: m.name, ClientId: m.id, Queues: lock.Queues}))
		}()
	}
	for next = m.findStart(q); len(records) < most; {
		request := &messages.Pull{Group: m.name, Topic: q.topic, QueueId: q.id, Offset: next, MaxMessages: int32(most - len(records))}
		pulled := result[*messages.Pulled](session.ask(request))
		records = slices.AppendSeq(records, messages.EachRecord(slices.Clone(pulled.Records)))
		if pulled.NextOffset == next && pulled.Status != messages.Pulled_OFFSET_RESET {
			break
		}
		next = pulled.NextOffset
	}
	return records, next
}

func (m *teamMember) commit(q queueAt, offset int64) {
	m.Helper()
	if m.style == broadcasting {
		m.own[q] = offset
		return
	}
	result[*messages.Done](m.sessions[q.broker].ask(&messages.CommitOffset{Group: m.name, Topic: q.topic, QueueId: q.id, Offset: offset}))
}

// poppedMessage is one that a member has, with what it takes to settle it.
type poppedMessage struct {
	stored
	asked   string
	receipt *messages.Receipt
}

// pop takes up to so many messages of a topic on a broker, from one queue or, given nil, from all and from the retries.
func (m *teamMember) pop(h *host, name string, queue *int32, most int) (taken []poppedMessage) {
	m.Helper()
	for len(taken) < most {
		popped := result[*messages.Popped](m.sessions[h].ask(&messages.Pop{Group: m.name, Topic: name, QueueId: queue, WithRetries: queue == nil,
			MaxMessages: int32(most - len(taken)), InvisibleMs: popTime.Milliseconds(), Subscription: m.filter, FromFirst: m.start == messages.Consumer_FIRST}))
		if len(popped.Records) == 0 {
			break
		}
		for record := range messages.EachRecord(popped.Records) {
			at := stored{queueAt{h, string(record.Topic()), record.QueueID()}, record.QueueOffset()}
			taken = append(taken, poppedMessage{at, name, &messages.Receipt{Retry: at.topic != name, QueueId: at.id, Offset: at.offset, Ticket: popped.Ticket}})
		}
	}
	return taken
}

func (m *teamMember) settle(one poppedMessage, outcome messages.SettleReceipts_Outcome) {
	m.Helper()
	request := &messages.SettleReceipts{Group: m.name, Topic: one.asked, Outcome: outcome, Receipts: []*messages.Receipt{one.receipt}}
	require.Empty(m, result[*messages.ReceiptsSettled](m.sessions[one.broker].ask(request)).Refusals)
}

// work has the member handle a few messages of a queue, and fail on some.
func (m *teamMember) work(q queueAt) {
	m.Helper()
	if m.style == popping {
		m.workByPopping(q)
		return
	}
	records, next := m.pull(q, 1+m.random.IntN(5))
	for _, record := range records {
		if m.style != broadcasting && m.chance(3) {
			level := pick[int32](m.site, soonLevel, lateLevel, -1)
			if m.style == ordered { // it retries in place, or gives up
				level = -1
			}
			if level == lateLevel {
				m.lateRetries++
			}
			result[*messages.Done](m.sessions[q.broker].ask(&messages.SendBack{Group: m.name, LogOffset: record.LogOffset(), DelayLevel: level, Reason: "declined"}))
		}
	}
	m.commit(q, next)
}

func (m *teamMember) workByPopping(q queueAt) {
	m.Helper()
	if messages.IsRetryTopic(q.topic) { // its messages come with those of the topic
		return
	}
	for _, one := range m.pop(q.broker, q.topic, pick(m.site, nil, &q.id, &q.id), 1+m.random.IntN(5)) {
		switch m.random.IntN(6) {
		case 0, 1:
			m.inFlight[one.stored] = m.nowMS() + popTime.Milliseconds()
		case 2:
			m.settle(one, messages.SettleReceipts_DEAD_LETTER)
		default:
			m.settle(one, messages.SettleReceipts_ACKNOWLEDGE)
		}
	}
}

// visit has the members connect to a broker, work in some of its queues, and leave.
func (g *team) visit(h *host) {
	g.Helper()
	g.connect(h)
	for _, q := range g.readable(h, g.allTopics()...) {
		for _, m := range g.members {
			if !g.chance(3) {
				m.work(q)
			}
		}
	}
	g.disconnect()
}

// gets is all that the members are given on some brokers. They finish nothing, so it would all come again.
func (g *team) gets(brokers ...*host) storedSet {
	g.Helper()
	got := storedSet{}
	for _, h := range brokers {
		g.connect(h)
		if g.style == popping {
			g.popAll(h, got)
			continue
		}
		for i, m := range g.members {
			if i > 0 { // the members take turns at the retries, and one that commits nothing keeps its turn until it leaves
				g.disconnect()
				g.connect(h)
			}
			for _, q := range g.readable(h, g.allTopics()...) {
				records, _ := m.pull(q, 1000)
				for _, record := range records {
					got[stored{q, record.QueueOffset()}] = true
				}
			}
		}
	}
	return got
}

func (g *team) popAll(h *host, got storedSet) {
	g.Helper()
	taken := map[*teamMember][]poppedMessage{}
	for _, name := range g.topics {
		for _, m := range g.members {
			if g.site.topics[h][name] != nil {
				taken[m] = append(taken[m], m.pop(h, name, nil, 1000)...)
			}
		}
	}
	for _, m := range g.members {
		for _, one := range taken[m] {
			got[one.stored] = true
			m.settle(one, messages.SettleReceipts_GIVE_BACK)
		}
	}
}
