package actors_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

// addBroker starts a broker with the topic, and lets it hear from the name server.
func (f *testCluster) addBroker(name string, nameServer *host) *host {
	h := f.loneBroker(name, nameServer).startBroker()
	h.putTopic(topic, 1)
	awaitStable()
	return h
}

func TestABrokerKeepsMessagesForAFilterThatItHasNeverMet(t *testing.T) {
	// Each returns a broker with an empty topic, after visit has had a member with filter B come and go.
	scenes := map[string]func(f *testCluster, names, old *host, visit func()) *host{
		"it was added": func(f *testCluster, names, _ *host, visit func()) *host {
			visit()
			return f.addBroker("added", names)
		},
		"it was down": func(f *testCluster, names, _ *host, visit func()) *host {
			away := f.addBroker("away", names)
			require.NoError(f, away.stopNode())
			visit()
			away.startBroker()
			awaitStable()
			return away
		},
		"its topic was made again": func(_ *testCluster, _, old *host, visit func()) *host {
			visit()
			result[*messages.Done](old.begin(&messages.DeleteTopic{Name: topic}))
			old.putTopic(topic, 1)
			return old
		},
	}
	for name, scene := range scenes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runCluster(t, func(f *testCluster) {
				names := f.nameServer()
				old := f.addBroker("old", names)
				h := scene(f, names, old, func() {
					old.consumer("b", "orders=B").leave()
					awaitStable()
				})
				h.sendTagged("B1", "A1")
				a := h.consumer("a", "orders=A")
				a.gets("A1")
				a.stay(4 * time.Minute)
				require.Positive(f, h.reportedLag())
				h.consumer("b", "orders=B").gets("B1")
			})
		})
	}
}

func TestAnAddedBrokerTakesAFilterAsTheOthersHaveIt(t *testing.T) {
	t.Parallel()
	runCluster(t, func(f *testCluster) {
		names := f.nameServer()
		old := f.loneBroker("old", names)
		old.settings.Retention = 10 * time.Minute
		old.startBroker().putTopic(topic, 1)
		old.consumer("b", "orders=B").leave()
		a := old.consumer("a", "orders=A")

		a.stay(61 * time.Minute)
		early := f.addBroker("early", names)
		early.consumer("a", "orders=A").leave()
		require.Equal(f, []string{"A", "B retired"}, early.filters())

		a.stay(10 * time.Minute)
		late := f.addBroker("late", names)
		late.consumer("a", "orders=A").leave()
		require.Equal(f, []string{"A"}, late.filters())
	})
}

func TestASecondConnectionListsAndLocksAsItsMember(t *testing.T) {
	t.Parallel()
	run(t, func(r *testNode) {
		join := func(id, address, tags string) {
			consumer := &messages.Consumer{Group: group, Subscriptions: []*messages.Subscription{{Topic: topic, Expression: tags}}}
			beat := &messages.Heartbeat{Client: &messages.Client{Id: id, Address: address}, Consumers: []*messages.Consumer{consumer}}
			result[*messages.Done](r.newGroupClient().ask(beat))
		}
		listedFor := func(address string) []string {
			return result[*messages.Members](r.begin(&messages.GetMembers{Group: group, ClientAddress: address})).ClientIds
		}
		join("a1", "192.0.2.1:1", "A")
		join("a2", "192.0.2.2:1", "A")
		join("b1", "192.0.2.3:1", "B")
		require.Equal(r, []string{"a1", "a2"}, listedFor("192.0.2.1:2"))
		require.Equal(r, []string{"b1"}, listedFor("192.0.2.3:2"))

		for _, lock := range []struct {
			client  string
			granted bool
		}{{"a1", true}, {"b1", true}, {"a2", false}} {
			require.Equal(r, lock.granted, len(result[*messages.Locked](r.begin(lockFor(lock.client))).Queues) > 0, lock.client)
		}

		join("b2", "192.0.2.1:3", "B")
		require.Len(r, listedFor("192.0.2.1:2"), 4, "either of two may be asking")
	})
}
