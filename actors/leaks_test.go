package actors_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// census counts the entries of every map and list that a node's actors can reach, by the field that has them.
type census struct {
	entries map[string]int
	seen    map[place]bool
}

type place struct {
	address unsafe.Pointer
	kind    reflect.Type
}

func (r *testNode) census() map[string]int {
	synctest.Wait()
	c := census{map[string]int{}, map[place]bool{}}
	c.walk(reflect.ValueOf(r.system), "")
	return c.entries
}

func (c census) visit(v reflect.Value) (first bool) {
	at := place{v.UnsafePointer(), v.Type()}
	first = at.address != nil && !c.seen[at]
	c.seen[at] = true
	return first
}

func (c census) walk(v reflect.Value, field string) {
	switch v.Kind() {
	case reflect.Interface:
		c.walk(v.Elem(), field)
	case reflect.Pointer:
		if c.visit(v) {
			c.walk(v.Elem(), field)
		}
	case reflect.Map:
		if c.visit(v) {
			c.entries[field] += v.Len()
			for key, value := range v.Seq2() {
				c.walk(key, field)
				c.walk(value, field)
			}
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 && c.visit(v) {
			c.entries[field] += v.Len()
			for _, item := range v.Slice(0, v.Cap()).Seq2() { // what lies past its end is not collected either
				c.walk(item, field)
			}
		}
	case reflect.Struct:
		c.walkStruct(v, field)
	default:
	}
}

func (c census) walkStruct(v reflect.Value, field string) {
	kind := v.Type()
	switch from := kind.PkgPath(); {
	case kind == reflect.TypeFor[sync.Map]():
		(*sync.Map)(v.Addr().UnsafePointer()).Range(func(_, value any) bool {
			c.entries[field]++
			c.walk(reflect.ValueOf(value), field)
			return true
		})
	case from == "sync/atomic" && strings.HasPrefix(kind.Name(), "Pointer"):
		c.walk(reflect.NewAt(kind, v.Addr().UnsafePointer()).MethodByName("Load").Call(nil)[0], field)
	case strings.Contains(from, "memfs") || strings.HasSuffix(from, "_test"):
	case strings.Contains(from, "troupe") || strings.HasSuffix(from, "protoactor-go/actor") || strings.HasSuffix(from, "concurrent-map"):
		if kind.Name() == "kept" {
			c.entries[kind.String()]++
		}
		for i := range v.NumField() {
			name := kind.String() + "." + kind.Field(i).Name
			if strings.Contains(name, "[") { // a container, which says less than the field that has it
				name = field
			}
			c.walk(v.Field(i), name)
		}
	}
}

// useFully has a client do all that leaves a trace of it, its group or the topic.
func (r *testNode) useFully(client, group, topic string) {
	c, all := r.newGroupClient(), &messages.Subscription{Topic: topic, Expression: "*"}
	queues := []*messages.QueueName{{Topic: topic}}
	result[*messages.Sent](c.ask(&messages.Send{Records: messages.AppendRecord(nil, &messages.Fields{Topic: topic, Body: []byte("a")}), Batches: []uint32{1}}))
	result[*messages.Done](c.ask(&messages.Heartbeat{Client: &messages.Client{Id: client, Address: "127.0.0.1:4000"}, ProducerGroups: []string{group},
		Consumers: []*messages.Consumer{{Group: group, Subscriptions: []*messages.Subscription{all, {Topic: messages.RetryTopic(group)}}}}}))
	c.ask(&messages.GetOffset{Group: group, Topic: topic}).wait()
	result[*messages.Locked](c.ask(&messages.LockQueues{Group: group, ClientId: client, Queues: queues}))
	result[*messages.Pulled](c.ask(&messages.Pull{Group: group, Topic: topic, MaxMessages: 1}))
	result[*messages.Done](c.ask(&messages.CommitOffset{Group: group, Topic: topic}))
	result[*messages.Done](c.ask(&messages.UnlockQueues{Group: group, ClientId: client, Queues: queues}))
	result[*messages.Popped](c.ask(&messages.Pop{Group: group, Topic: topic, Subscription: all, MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds(), FromFirst: true}))
	result[*messages.Done](c.ask(&messages.Goodbye{ConsumerGroup: group, ProducerGroup: group}))
	r.system.ProcessRegistry.Remove(c.pid)
}

// askOnce has a request done for a client that then leaves.
func (r *testNode) askOnce(request proto.Message) {
	c := r.newGroupClient()
	result[*messages.Done](c.ask(request))
	r.system.ProcessRegistry.Remove(c.pid)
}

// keptOnPurpose has the fields that may grow, with the reasons.
var keptOnPurpose = []string{
	"keyindex.", "claims.", // the messages are still stored
	"ledger.usedOffsets.ends", // a topic that is made again must not repeat offsets
	// A known group misses nothing of a topic that is made again, and the deletion of a group must reach every broker.
	"ledger.subscribers.", "messages.Subscriber", "registry.subscriberTable.", "view.Subscribers.",
	"queue.tally.", // it has the readers of one second
}

// keptForRetries has those that grow since a deleted topic's retries may still come. The tracks end with time.
var keptForRetries = []string{"group.topicTracks.tracks", "messages.TopicFilters.Filters"}

func TestWhatComesAndGoesLeavesNothingBehind(t *testing.T) {
	const cycles = 10
	for kind, cycle := range map[string]func(r *testNode, name string){
		"topics": func(r *testNode, name string) {
			r.askOnce(newTopic(name, 2))
			r.useFully("a", group, name)
			r.askOnce(&messages.DeleteTopic{Name: name})
		},
		"topics of a group without members": func(r *testNode, name string) {
			r.askOnce(newTopic(name, 2))
			r.askOnce(&messages.CommitOffset{Group: group, Topic: name})
			r.askOnce(&messages.DeleteTopic{Name: name})
		},
		"groups": func(r *testNode, name string) {
			r.useFully("a", name, topic)
			r.askOnce(&messages.DeleteGroup{Name: name, WithOffsets: true})
			r.askOnce(&messages.DeleteTopic{Name: messages.RetryTopic(name)})
		},
		"clients": func(r *testNode, name string) { r.useFully(name, group, topic) },
	} {
		t.Run(kind, func(t *testing.T) {
			run(t, func(r *testNode) {
				round := func(prefix string, cycles int) map[string]int {
					for i := range cycles {
						cycle(r, fmt.Sprint(prefix, i))
					}
					time.Sleep(5 * time.Minute)
					return r.census()
				}
				before, after := round("first", 1), round("second", cycles)
				grown := map[string]int{}
				for field, entries := range after {
					has := func(prefix string) bool { return strings.HasPrefix(field, prefix) }
					kept := slices.ContainsFunc(keptOnPurpose, has) || kind == "topics" && slices.ContainsFunc(keptForRetries, has)
					if entries-before[field] >= cycles/2 && !kept {
						grown[field] = entries - before[field]
					}
				}
				require.NotZero(r, after["queue.kept"], "the census must reach the actors")
				require.Empty(r, grown)
			})
		})
	}
}
