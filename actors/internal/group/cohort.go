package group

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// cohort is the members whose heartbeats ask for the same. Most groups have one, so work
// that is done for each cohort costs the same with three members as with thousands.
type cohort struct {
	key  cohortKey
	size int
	// sharedBytes is what it counts as, beside its members.
	sharedBytes int64
	// compiled has the subscriptions by topic. The members share their filters.
	compiled map[string]*view.Subscription
	// filters are the valid subscriptions, without the retry topic, sorted.
	filters []filter.Key
	// list is equal for the members that are listed together.
	list string
}

// cohortKey is what the members of a cohort have in common.
type cohortKey struct {
	broadcast, pops, pulls bool
	subscriptions          [sha256.Size]byte
}

// subscriptionsOf has a consumer's subscriptions by topic. Of two on one topic, the last counts.
func subscriptionsOf(consumer *messages.Consumer) map[string]*messages.Subscription {
	wanted := make(map[string]*messages.Subscription, len(consumer.Subscriptions))
	for _, subscription := range consumer.Subscriptions {
		wanted[subscription.Topic] = subscription
	}
	return wanted
}

func cohortKeyOf(consumer *messages.Consumer) cohortKey {
	hash := sha256.New()
	for topic, s := range collect.ByKey(subscriptionsOf(consumer)) {
		_, _ = fmt.Fprintf(hash, "%d %d %d %s%s", len(topic), s.Language, len(s.Expression), topic, s.Expression) // a hash takes all
	}
	return cohortKey{consumer.Broadcast, consumer.Pops, consumer.Pulls, [sha256.Size]byte(hash.Sum(nil))}
}

// newCohort compiles a consumer's filters, and works out with whom it is listed.
//
// A client gets one list for all its topics, and divides each topic's queues among all on it. A
// member that lacks a topic, or broadcasts, would leave its share unread, and one with another
// filter would pass over the rest's messages. So only members that want the same are listed together.
func newCohort(key cohortKey, consumer *messages.Consumer) *cohort {
	c := &cohort{key: key, sharedBytes: bytesOfCohort(consumer), compiled: map[string]*view.Subscription{}}
	for topic, subscription := range subscriptionsOf(consumer) {
		c.compiled[topic] = view.Compile(subscription)
		c.compiled[topic].Broadcast = consumer.Broadcast
	}
	var all []filter.Key
	for _, topic := range c.ownTopics() {
		key := filter.KeyOf(c.compiled[topic].Subscription)
		all = append(all, key)
		if c.compiled[topic].Bad == nil {
			c.filters = append(c.filters, key)
		}
	}
	c.list = digest(all...)
	switch {
	case consumer.Broadcast:
		c.list = "broadcast"
	case consumer.Pops:
		c.list = "pops"
	case consumer.Pulls && len(all) == len(c.compiled): // as Java's lite pull consumer, it reads no retries
		c.list += " pulls"
	}
	return c
}

// ownTopics lists the topics without the retry topic, which every member has.
func (c *cohort) ownTopics() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.compiled)), messages.IsRetryTopic)
}

// topicsOf gives one member the cohort's filters, with the versions of its own heartbeat.
func (c *cohort) topicsOf(consumer *messages.Consumer) map[string]*view.Subscription {
	topics := make(map[string]*view.Subscription, len(c.compiled))
	for _, subscription := range consumer.Subscriptions {
		own := *c.compiled[subscription.Topic]
		own.Subscription = subscription
		topics[subscription.Topic] = &own
	}
	return topics
}

// digest is a short name for a sorted list of filters.
func digest(keys ...filter.Key) string {
	hash := sha256.New()
	for _, key := range keys {
		hash.Write(fmt.Appendf(nil, "%q %d %q\n", key.Topic, key.Language, key.Expression))
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}
