package actors_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/remote"
	"github.com/troupemq/troupe/remote/link"
)

var fullSize = flag.Bool("full-size", false, "also fill a broker to its largest counts, which takes gigabytes; .ci/run does")

func TestNamesIDsAndAttributesAreTakenUpToTheirLimits(t *testing.T) {
	for limit, request := range map[int]func(text string) proto.Message{
		127:  func(name string) proto.Message { return newTopic(name, 1) },
		255:  func(name string) proto.Message { return &messages.PutGroup{Group: messages.DefaultGroup(name)} },
		1024: func(id string) proto.Message { return &messages.Heartbeat{Client: &messages.Client{Id: id}} },
		4096: func(text string) proto.Message {
			put := newTopic("noted", 1)
			put.Topic.Attributes = map[string]string{text[:1]: text[1:]}
			return put
		},
	} {
		run(t, func(r *testNode) {
			require.Contains(r, r.begin(request(strings.Repeat("a", limit+1))).refused(messages.Error_BAD_REQUEST), fmt.Sprint(limit))
			result[*messages.Done](r.begin(request(strings.Repeat("a", limit))))
		})
	}
}

func TestASendIsTakenUpToItsLimits(t *testing.T) {
	run(t, func(r *testNode) {
		sendOf := func(count, bodyBytes int) *messages.Send {
			record := newSend(strings.Repeat("a", bodyBytes)).Records
			return &messages.Send{Records: []byte(strings.Repeat(string(record), count)), Batches: []uint32{uint32(count)}}
		}
		r.begin(sendOf(65_537, 1)).refused(messages.Error_BAD_MESSAGE)
		require.Contains(r, r.begin(sendOf(2, 2<<20+1)).batchRefused(messages.Error_BAD_MESSAGE), "maxMessageSize")
		overhead := len(newSend("").Records)
		largest, larger := sendOf(4, 4<<20-overhead), sendOf(4, 4<<20-overhead+1)
		largest.Batches, larger.Batches = []uint32{1, 1, 1, 1}, []uint32{1, 1, 1, 1}
		require.Contains(r, r.begin(larger).refused(messages.Error_BAD_MESSAGE), "together")
		require.Zero(r, r.queue().MaxOffset)

		for _, send := range []*messages.Send{sendOf(65_536, 1), sendOf(2, 2<<20), largest} {
			r.begin(send).stored()
		}
		require.EqualValues(r, 65_536+2+4, r.queue().MaxOffset)

		greedy := newPull(0, 0)
		greedy.MaxMessages, greedy.MaxBytes = 4097, 1<<30
		require.Len(r, r.bodies(result[*messages.Pulled](r.begin(greedy))), 4096)
		greedy = proto.CloneOf(greedy)
		greedy.Offset = 65_536
		require.Len(r, r.bodies(result[*messages.Pulled](r.begin(greedy))), 1, "two of them are just over 4 MiB")
	})
}

func TestHeldPullsKeepToTheirShareOfTheMemory(t *testing.T) {
	run(t, func(r *testNode) {
		// With this filter a pull counts as 1 MiB, and the node has 1 GiB.
		hold := func(name string, offset int64) *call {
			pull := newPull(offset, time.Minute)
			pull.Topic, pull.Subscription.Expression = name, "*"+strings.Repeat(" ", (1<<20-2<<10)/32-1)
			return r.begin(pull)
		}
		fill := func(name string) (last *call) {
			for range budget.New(1<<30).Waiting.MostBytes() >> 20 {
				last = hold(name, 0)
			}
			require.False(r, last.answered())
			require.Contains(r, hold("spare", 0).refused(messages.Error_UNAVAILABLE), "memory for waiting pulls is full")
			return last
		}
		for _, name := range []string{"spare", "doomed"} {
			r.putTopic(name, 1)
		}
		last := fill(topic)
		r.send("a")
		require.Equal(r, []string{"a"}, r.bodies(result[*messages.Pulled](last)))

		// An answer, a deletion and the end of the wait each give the room back.
		fill("doomed")
		require.Equal(r, []string{"a"}, r.bodies(result[*messages.Pulled](hold(topic, 0))), "a pull that need not wait is served")
		result[*messages.Done](r.begin(&messages.DeleteTopic{Name: "doomed"}))
		synctest.Wait()
		fill("spare")
		time.Sleep(time.Minute + time.Second)
		fill("spare")
	})
}

func TestRepliesUnderWayOnABrokerAreLimitedInBytes(t *testing.T) {
	run(t, func(r *testNode) {
		replyOf := func(id string) *messages.SendReply {
			fields := messages.Record(replyFor(id).Record).Fields()
			fields.Body = make([]byte, 4<<20)
			return &messages.SendReply{Record: messages.AppendRecord(nil, &fields)}
		}
		for i := range 8 {
			id := fmt.Sprint("silent", i)
			r.newCaller(id, nil).produce("shop")
			reply := replyOf(id)
			for range 8 {
				require.False(r, r.begin(reply).answered())
			}
		}
		r.newCaller("late", nil).produce("shop")
		require.Contains(r, r.begin(replyFor("late")).refused(messages.Error_UNAVAILABLE), "is under way")
	})
}

// fillTo has the broker take so many requests, a thousand at a time.
func (r *testNode) fillTo(count int, request func(name string) proto.Message) {
	for first := 0; first < count; first += 1000 {
		var calls []*call
		for i := first; i < min(first+1000, count); i++ {
			calls = append(calls, r.begin(request(fmt.Sprint("n", i))))
		}
		for _, c := range calls {
			require.Nil(r, actorkit.Refusal(c.wait()))
		}
	}
}

func TestABrokerIsFilledToItsLargestCounts(t *testing.T) {
	run(t, func(r *testNode) {
		require.Contains(r, r.begin(newTopic("wide", 131_073)).refused(messages.Error_BAD_REQUEST), "0 to 131072")
	})
	if !*fullSize {
		return
	}
	topics := func(r *testNode) (count, queues int) {
		for _, t := range result[*messages.Topics](r.begin(&messages.GetTopics{})).Topics {
			count, queues = count+1, queues+int(t.StoredQueues)
		}
		return count, queues
	}
	for name, test := range map[string]func(*testNode){
		"queues": func(r *testNode) {
			for _, queues := topics(r); queues < 1_000_000; _, queues = topics(r) {
				r.putTopic(fmt.Sprint("n", queues), int32(min(131_072, 1_000_000-queues)))
			}
			require.Contains(r, r.begin(newTopic("more", 1)).refused(messages.Error_BAD_REQUEST), "1000000 queues")
		},
		"topics": func(r *testNode) {
			count, _ := topics(r)
			r.fillTo(200_000-count, func(name string) proto.Message { return newTopic(name, 0) })
			require.Contains(r, r.begin(newTopic("more", 0)).refused(messages.Error_BAD_REQUEST), "200000 topics")
			r.putTopic(topic, 2) // one that exists can still change
		},
		"groups": func(r *testNode) {
			count := len(result[*messages.Groups](r.begin(&messages.GetGroups{})).Groups)
			put := func(name string) proto.Message { return &messages.PutGroup{Group: messages.DefaultGroup(name)} }
			r.fillTo(100_000-count, put)
			require.Contains(r, r.begin(put("more")).refused(messages.Error_BAD_REQUEST), "100000 groups")
			require.Contains(r, r.begin(newPull(0, 0)).refused(messages.Error_BAD_REQUEST), "100000 groups")
		},
		"replies": func(r *testNode) {
			for i := range 25 {
				id := fmt.Sprint("silent", i)
				r.newCaller(id, nil).produce("shop")
				for range 3999 {
					r.begin(replyFor(id))
				}
				require.False(r, r.begin(replyFor(id)).answered())
			}
			require.Contains(r, r.begin(replyFor("silent0")).refused(messages.Error_UNAVAILABLE), "100000 replies")
		},
		"producer groups": func(r *testNode) {
			groups := make([]string, 10_000)
			for i := range groups {
				groups[i] = fmt.Sprint("g", i)
			}
			for i := range 100 {
				r.newCaller(fmt.Sprint(i), nil).produce(groups...)
			}
			r.newCaller("late", nil).produce("g9999")
			require.Len(r, r.producersOf("g9999"), 100)
			require.NotContains(r, r.producersOf("g9999"), "g9999 late")
		},
	} {
		t.Run(name, func(t *testing.T) { run(t, test, withMemory(64<<30)) })
	}
}

// pipes is a listener inside the bubble, where a server's real times pass at once.
type pipes chan net.Conn

func (p pipes) Addr() net.Addr { return new(net.TCPAddr) }
func (p pipes) Close() error   { close(p); return nil }

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) dial() net.Conn {
	near, far := net.Pipe()
	p <- far
	return near
}

func runServed(t *testing.T, test func(*testNode, pipes)) {
	run(t, func(r *testNode) {
		log, listener := slog.New(slog.DiscardHandler), make(pipes)
		hub := link.NewHub(r.system, log)
		defer hub.Close()
		server := remote.Serve(remote.Options{System: r.system, Broker: r.broker.PID, Links: hub, Log: log, Spawn: func(name string, producer actor.Producer) *actor.PID {
			return r.system.Root.SpawnPrefix(actors.Supervised(log, producer), name)
		}}, listener)
		defer server.Shutdown(context.Background())
		test(r, listener)
	})
}

// lasts waits until the server closes a connection.
func lasts(conn net.Conn) time.Duration {
	began := time.Now()
	_, _ = io.Copy(io.Discard, conn)
	return time.Since(began)
}

func TestHandshakeAndIdleTimeAreTheStatedOnes(t *testing.T) {
	runServed(t, func(r *testNode, listener pipes) {
		require.Equal(r, 30*time.Second, lasts(listener.dial()))

		punctual := listener.dial()
		for _, step := range []struct {
			pause time.Duration
			bytes string
		}{{30 * time.Second, "\x00\x00\x01\x00"}, {120 * time.Second, "\x00"}} {
			time.Sleep(step.pause - time.Millisecond)
			_, err := io.WriteString(punctual, step.bytes)
			require.NoError(r, err)
		}
		require.Equal(r, 120*time.Second, lasts(punctual))
	})
}

func TestAServerTakesItsStatedNumberOfConnections(t *testing.T) {
	runServed(t, func(r *testNode, listener pipes) {
		var last net.Conn
		for range 20_000 {
			last = listener.dial()
		}
		require.Zero(r, lasts(listener.dial()))
		require.Equal(r, 30*time.Second, lasts(last))
	})
}
