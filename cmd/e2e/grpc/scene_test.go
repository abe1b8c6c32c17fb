//go:build grpc

package grpc

import (
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// scene is a run of one scenario with one language's clients.
type scene struct {
	*testing.T
	site
	driver *driver
	// user signs the clients' requests, if it is set.
	user user
}

// eachClient runs a scenario in every language at once.
func eachClient(t *testing.T, at *site, scenario func(s *scene)) {
	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			scenario(&scene{T: t, site: *at, driver: d})
		})
	}
}

// with is the same scene with clients of another process.
func (s *scene) with(d *driver) *scene {
	other := *s
	other.driver = d
	return &other
}

// inOwnProcess is the same scene with clients in a new process.
func (s *scene) inOwnProcess() *scene {
	d := Must(startDriver(s.driver.language))(s.T)
	s.Cleanup(d.kill)
	return s.with(d)
}

// as is the same scene with clients that sign as a user.
func (s *scene) as(u user) *scene {
	other := *s
	other.user = u
	return &other
}

func (s *scene) eventually(check func(*assert.CollectT)) {
	s.Helper()
	require.EventuallyWithT(s, check, patience, 100*time.Millisecond)
}

// newTopic creates a topic on the site's brokers. Its kind is a value of message.type, or "" for none.
func (s *scene) newTopic(kind string, queues int) string {
	s.Helper()
	if kind == "" {
		return s.newTopicWith("", queues)
	}
	return s.newTopicWith("+message.type="+kind, queues)
}

// newTopicWith takes attributes as mqadmin does.
func (s *scene) newTopicWith(attributes string, queues int) string {
	s.Helper()
	topic, count := Unique("topic"), strconv.Itoa(queues)
	fields := rmqclient.Fields{
		"topic": topic, "defaultTopic": "TBW102", "perm": "6", "readQueueNums": count, "writeQueueNums": count,
		"topicFilterType": "SINGLE_TAG", "topicSysFlag": "0", "order": "false",
	}
	if attributes != "" {
		fields["attributes"] = attributes
	}
	require.NoError(s, s.administer(codeUpdateTopic, fields, nil))
	s.awaitRoute(topic)
	return topic
}

// awaitRoute waits until the name server has a topic on each of the site's brokers.
func (s *scene) awaitRoute(topic string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) { s.requireRoute(t, topic) })
}

func (s *scene) requireRoute(t require.TestingT, topic string) {
	nameServer := Must(rmqclient.Dial(s.brokers[0].NameServer))(t)
	defer nameServer.Close()
	fields := rmqclient.Fields{"topic": topic, "acceptStandardJsonOnly": "true"}
	route := Must(nameServer.Call(codeRoute, s.admin.sign(fields, nil), nil))(t)
	require.Equal(t, rmqclient.Success, route.Code, "%s has no route: %s", topic, route.Remark)
	for _, broker := range s.brokers {
		require.Contains(t, string(route.Body), broker.Broker)
	}
}

// The two kinds of retry policy, each of a second between attempts.
var (
	customizedPolicy  = object{"type": "CUSTOMIZED", "customizedRetryPolicy": object{"next": []int{1000, 1000, 1000, 1000, 1000}}}
	exponentialPolicy = object{"type": "EXPONENTIAL", "exponentialRetryPolicy": object{"initial": 1000, "max": 1000, "multiplier": 2}}
)

// newGroup creates a consumer group with settings in RocketMQ's JSON.
// With none, Troupe is left to create it on first use, which the proxy in local mode does not do.
func (s *scene) newGroup(settings object) string {
	s.Helper()
	name := Unique("group")
	if settings == nil && !*UseRocketMQ {
		return name
	}
	group := object{"groupName": name, "consumeEnable": true, "retryQueueNums": 1, "retryMaxTimes": 16}
	maps.Copy(group, settings)
	require.NoError(s, s.administer(codeUpdateGroup, nil, group))
	return name
}

// stored is the bodies in the first queues of a topic on the site's first broker.
func (s *scene) stored(t require.TestingT, topic string, queues int) (bodies []string) {
	broker := Must(rmqclient.Dial(s.brokers[0].Broker))(t)
	defer broker.Close()
	for _, queue := range rmqclient.Queues(topic, queues) {
		bodies = append(bodies, BodiesOf(Must(broker.ReadAll(queue))(t))...)
	}
	return bodies
}
