//go:build delivery

package delivery

import (
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// service is one consumer of each library, all with the same filter. Each is in a group that is
// named after the service and the library, so two services of one name are members of the same groups.
type service struct {
	scenario *scenario
	// subscriptions and consumers are in the order of libraries. A stopped service has no consumers.
	subscriptions []Subscription
	consumers     []consumer
}

// startService starts consumers, whose groups are from then on owed the messages that they want.
func (s *scenario) startService(name, topic string, tags ...string) *service {
	s.Helper()
	v := &service{scenario: s}
	for _, library := range libraries {
		v.subscriptions = append(v.subscriptions, Subscription{Group: name + "-" + library.name(), Topic: topic, Tags: tags})
	}
	s.Cleanup(v.stop)
	v.start()
	for _, wants := range v.subscriptions {
		s.Subscribed(wants)
		if !slices.Contains(s.groups, wants.Group) {
			s.groups = append(s.groups, wants.Group)
		}
	}
	return v
}

func (v *service) groups() (names []string) {
	for _, wants := range v.subscriptions {
		names = append(names, wants.Group)
	}
	return names
}

func (v *service) start() {
	v.scenario.Helper()
	for i, library := range libraries {
		v.consumers = append(v.consumers, v.scenario.startConsumer(library, v.subscriptions[i]))
	}
}

// startConsumer tries a few times, as a supervisor would: a client whose first
// request fails, as it can on a starved machine, does not start.
func (s *scenario) startConsumer(library library, wants Subscription) consumer {
	s.Helper()
	const attempts = 3
	for attempt := 1; ; attempt++ {
		c, err := library.startConsumer(s.nameServer, wants, s.Delivered)
		if err == nil {
			return c
		}
		require.Less(s, attempt, attempts, "a consumer of %s does not start: %v", wants.Group, err)
		s.Logf("starting a consumer of %s again after: %v", wants.Group, err)
	}
}

// each calls all the consumers at once, since one that stops can take seconds.
func (v *service) each(call func(consumer) error) {
	v.scenario.Helper()
	var calls errgroup.Group
	for _, c := range v.consumers {
		calls.Go(func() error { return call(c) })
	}
	assert.NoError(v.scenario, calls.Wait())
}

func (v *service) suspend() { v.each(consumer.suspend) }
func (v *service) resume()  { v.each(consumer.resume) }

// stop shuts the consumers down. Their groups still want their messages.
func (v *service) stop() {
	v.each(consumer.stop)
	v.consumers = nil
}

// retire stops the consumers for good.
func (v *service) retire() {
	for _, wants := range v.subscriptions {
		v.scenario.Unsubscribed(wants)
	}
	v.stop()
}

// awaitCommits waits until the groups have handled everything, and the brokers know it.
func (v *service) awaitCommits() {
	s := v.scenario
	s.Helper()
	s.awaitDelivery(v.groups()...)
	deadline := time.Now().Add(patience)
	for _, group := range v.groups() {
		for s.lag(group) > 0 {
			require.True(s, time.Now().Before(deadline), "%s keeps a lag", group)
			time.Sleep(time.Second)
		}
	}
}
