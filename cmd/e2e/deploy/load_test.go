//go:build deploy

package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const (
	topic     = "orders"
	queues    = 4
	sendPause = 20 * time.Millisecond
)

// access is all that the stock clients are told. Every other setting is their default.
type access struct {
	nameServers []string
	credentials primitive.Credentials
	tls         bool
}

func (a access) resolver() primitive.NsResolver {
	var addresses []string
	for _, address := range a.nameServers {
		// The Go client takes a host name only in this form.
		addresses = append(addresses, "http://"+address)
	}
	return primitive.NewPassthroughResolver(addresses)
}

// forOneClient keeps WithTls from changing every Go client in this process, which otherwise share that setting.
func forOneClient[Option ~func(*Options), Options any](option Option) Option {
	return func(options *Options) {
		shared := reflect.ValueOf(options).Elem().FieldByName("RemotingClientConfig")
		own := reflect.New(shared.Type().Elem())
		own.Elem().Set(shared.Elem())
		shared.Set(own)
		option(options)
	}
}

// load is a producer and a push consumer of the official Go client, on a topic of one broker group.
// A message's body is its id.
type load struct {
	t        *testing.T
	access   access
	inbox    *GoInbox
	stop     func()
	mu       sync.Mutex
	sends    []audit.Attempt
	failures []string
}

func startLoad(t *testing.T, a access) *load {
	l := &load{t: t, access: a}
	l.inbox = l.subscribe("billing")
	// Clients with one instance name would share their connections and their name servers.
	client := Must(rocketmq.NewProducer(producer.WithInstanceName(Unique("producer")),
		producer.WithNsResolver(a.resolver()), producer.WithCredentials(a.credentials), forOneClient(producer.WithTls(a.tls))))(t)
	require.NoError(t, client.Start())
	ctx, cancel := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			l.send(client, "order-"+strconv.Itoa(n))
			time.Sleep(sendPause)
		}
	})
	l.stop = sync.OnceFunc(func() {
		cancel()
		sending.Wait()
		assert.NoError(t, client.Shutdown())
	})
	t.Cleanup(l.stop)
	l.awaitSends()
	return l
}

func (l *load) subscribe(group string) *GoInbox {
	in, a := new(GoInbox), l.access
	client := Must(rocketmq.NewPushConsumer(consumer.WithInstance(Unique("consumer")), consumer.WithGroupName(group),
		consumer.WithNsResolver(a.resolver()), consumer.WithCredentials(a.credentials), forOneClient(consumer.WithTls(a.tls))))(l.t)
	require.NoError(l.t, client.Subscribe(topic, ByTags("*"), in.Receive))
	require.NoError(l.t, client.Start())
	l.t.Cleanup(func() { assert.NoError(l.t, client.Shutdown()) })
	return in
}

func (l *load) send(client rocketmq.Producer, id string) {
	result, err := client.SendSync(context.Background(), primitive.NewMessage(topic, []byte(id)))
	if err == nil && result.Status != primitive.SendOK {
		err = fmt.Errorf("the status is not SEND_OK: %v", result)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.sends = append(l.sends, audit.Attempt{ID: id, Body: []byte(id), Outcome: audit.Uncertain, Offset: -1})
		l.failures = append(l.failures, fmt.Sprintf("%s %s: %v", time.Now().UTC().Format("15:04:05.000"), id, err))
		return
	}
	queue := int32(result.MessageQueue.QueueId)
	l.sends = append(l.sends, audit.Attempt{ID: id, Body: []byte(id), Outcome: audit.Acknowledged, Queue: queue, Offset: result.QueueOffset})
}

func (l *load) acknowledged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.sends) - len(l.failures)
}

// failed returns the sends that have failed so far.
func (l *load) failed() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.failures)
}

// requireNoFailureAfter requires that no more sends have failed than had before.
func (l *load) requireNoFailureAfter(failedBefore int) {
	l.t.Helper()
	if failed := l.failed()[failedBefore:]; len(failed) > 0 {
		l.t.Fatalf("%d sends failed, from\n%s\nto\n%s", len(failed), failed[0], failed[len(failed)-1])
	}
}

// awaitSends waits until some more sends are acknowledged.
func (l *load) awaitSends() {
	l.t.Helper()
	want := l.acknowledged() + 5*queues
	eventually(l.t, func(c *assert.CollectT) {
		failed := l.failed()
		assert.GreaterOrEqual(c, l.acknowledged(), want, "the last failures: %v", failed[max(0, len(failed)-3):])
	})
}

// finish stops the producer, and audits the consumer and each replica that read gives.
// It tries again while they may only be behind.
func (l *load) finish(read func() ([]audit.Contents, error)) {
	l.t.Helper()
	l.awaitSends()
	l.stop()
	step(l.t, "waiting for the consumer and the replicas")
	var report audit.Report
	var repeats int
	eventually(l.t, func(c *assert.CollectT) {
		replicas := Must(read())(c)
		require.NotEmpty(c, replicas)
		report, repeats = auditSends(l.sends, received(l.inbox), replicas)
		assert.True(c, report.Clean(), report.String())
	})
	step(l.t, "%v; %d stored again by a retry", report, repeats)
}

// auditSends checks one copy of each message, and counts the others: the client retries a send whose
// answer it has lost, in another queue, and by default each try is stored.
func auditSends(sends []audit.Attempt, consumed []audit.Message, replicas []audit.Contents) (report audit.Report, repeats int) {
	type place struct {
		queue  int32
		offset int64
	}
	places := map[string]place{}
	for _, m := range replicas[0].Messages {
		places[m.ID] = place{m.Queue, m.Offset}
	}
	repeats = len(replicas[0].Messages) - len(places)
	var history audit.History
	for _, send := range sends {
		if send.Outcome == audit.Acknowledged {
			places[send.ID] = place{send.Queue, send.Offset}
		}
		send.Queue = places[send.ID].queue
		history.Attempted(send)
	}
	withoutRepeats := func(messages []audit.Message) []audit.Message {
		return slices.DeleteFunc(slices.Clone(messages), func(m audit.Message) bool {
			at, known := places[m.ID]
			return known && at != place{m.Queue, m.Offset}
		})
	}
	history.Consumed("billing", withoutRepeats(consumed))
	replicas = slices.Clone(replicas)
	for i := range replicas {
		replicas[i].Messages = withoutRepeats(replicas[i].Messages)
	}
	return history.Audit(audit.Allowance{}, replicas...), repeats
}

func received(in *GoInbox) (messages []audit.Message) {
	for _, m := range in.Messages() {
		messages = append(messages, audit.Message{ID: string(m.Body), Body: m.Body, Queue: int32(m.Queue.QueueId), Offset: m.QueueOffset})
	}
	return messages
}

// asNewGroup reads the topic from its start with another consumer group, which works with TLS and access control too.
func (l *load) asNewGroup() func() ([]audit.Contents, error) {
	in := l.subscribe("audit")
	return func() ([]audit.Contents, error) {
		messages := received(in)
		slices.SortFunc(messages, func(a, b audit.Message) int { return int(a.Offset - b.Offset) })
		return []audit.Contents{{Name: "the group", Messages: messages}}, nil
	}
}

// fromEach reads the topic from each broker's own address.
func fromEach(brokers ...*container) func() ([]audit.Contents, error) {
	return func() (replicas []audit.Contents, _ error) {
		for _, broker := range brokers {
			contents := audit.Contents{Name: broker.name}
			err := rmqclient.With(broker.host.address.String()+":10911", func(conn *rmqclient.Conn) error {
				for _, queue := range rmqclient.Queues(topic, queues) {
					records, err := conn.ReadAll(queue)
					if err != nil {
						return err
					}
					for _, r := range records {
						contents.Messages = append(contents.Messages, audit.Message{ID: string(r.Body), Body: r.Body, Queue: int32(queue.ID), Offset: r.Offset})
					}
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
			replicas = append(replicas, contents)
		}
		return replicas, nil
	}
}

func createTopic(t *testing.T, in *container) {
	t.Helper()
	Must(in.troupe("topic", "create", topic, "--queues", strconv.Itoa(queues)))(t)
}

// awaitMembers waits until `troupe cluster status` shows a group with so many replicas, all ok, and returns the leader's name, if it has one.
func awaitMembers(t *testing.T, in *container, group string, count int, flags ...string) (leader string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		status := Must(in.troupe(append([]string{"cluster", "status", group, "--json"}, flags...)...))(c)
		require.Equal(c, count, strings.Count(status, "\n"), status)
		leaders := 0
		for line := range strings.Lines(status) {
			var member struct{ Member, Role, Problem string }
			require.NoError(c, json.Unmarshal([]byte(line), &member))
			require.Empty(c, member.Problem, status)
			require.Contains(c, []string{"leader", "follower", "master", "slave"}, member.Role, status)
			if member.Role == "leader" || member.Role == "master" {
				leader = member.Member
				leaders++
			}
		}
		require.Equal(c, 1, leaders, status)
	})
	return leader
}

func TestTheAuditFindsALossThatARepeatCouldHide(t *testing.T) {
	message := func(id string, queue int32) audit.Message {
		return audit.Message{ID: id, Body: []byte(id), Queue: queue}
	}
	sends := []audit.Attempt{{ID: "a", Body: []byte("a"), Queue: 1}}
	both, onlyFirstTry := []audit.Message{message("a", 0), message("a", 1)}, []audit.Message{message("a", 0)}

	report, repeats := auditSends(sends, both, []audit.Contents{{Messages: both}})
	assert.True(t, report.Clean(), report.String())
	assert.Equal(t, 1, repeats)

	report, _ = auditSends(sends, both, []audit.Contents{{Messages: both}, {Messages: onlyFirstTry}})
	assert.Contains(t, report.Found, audit.Lost)
	report, _ = auditSends(sends, onlyFirstTry, []audit.Contents{{Messages: both}})
	assert.Contains(t, report.Found, audit.Skipped)
}
