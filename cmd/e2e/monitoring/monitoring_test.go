//go:build deploy

package monitoring

import (
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestMain(m *testing.M) { Main(m) }

func TestPromtoolTakesTheRules(t *testing.T) {
	Parallel(t)
	output, err := exec.Command("promtool", "check", "rules", rulesFile).CombinedOutput()
	require.NoError(t, err, "%s", output)

	broken := filepath.Join(t.TempDir(), "broken.yaml")
	WriteText(t, broken, strings.Replace(string(Must(os.ReadFile(rulesFile))(t)), "== 0", "= 0", 1))
	assert.Error(t, exec.Command("promtool", "check", "rules", broken).Run())
}

// site is a name server, a voting group of three and a SYNC_MASTER with a slave, which Prometheus scrapes.
type site struct {
	prometheus
	voters, pair *Brokers
	mq           *client.Client
	billing      *SDKInbox
	panels       []query
	// customs is a member's connection to the SYNC_MASTER, and parcel the log offset of a message there.
	customs *rmqclient.Conn
	parcel  int64
}

const nodes = 6

func startSite(t *testing.T) *site {
	nameServer := Must(process.TroupeNameServer(Binary, t.TempDir()))(t)
	KillAfter(t, nameServer)
	require.NoError(t, nameServer.Start())
	s := &site{voters: NewBrokers(t, nameServer.NameServer), pair: NewBrokers(t, nameServer.NameServer)}
	s.voters.ConfigureVoting(s.voters.Add(), s.voters.Add(), s.voters.Add())
	master := s.pair.Add("brokerName=broker-b", "brokerRole=SYNC_MASTER")
	s.pair.Add("brokerName=broker-b", "brokerRole=SLAVE", "brokerId=1")
	targets := []string{httpAddress(nameServer.NameServer)}
	for _, broker := range slices.Concat(s.voters.All, s.pair.All) {
		targets = append(targets, httpAddress(broker.Broker))
	}
	s.prometheus = startPrometheus(t, targets) // first, since it takes five seconds to find its targets
	s.pair.Start(s.pair.All...)
	s.voters.Start(s.voters.All...)
	s.voters.AwaitStable(s.voters.All...)
	EventuallyInCluster(t, func(t *assert.CollectT) { assert.Equal(t, 1.0, s.value(t, "troupe_sync_slaves_in_step")) })

	for _, topic := range []string{"orders", "parcels"} {
		NewCommand(t, nameServer.NameServer, "topic", "create", topic, "--queues", "2").Succeeds(t)
	}
	s.mq = DialSDK(t, nameServer.NameServer)
	s.billing = ConsumeSDK(t, s.mq, "billing", "orders", client.FromFirst())
	NewCommand(t, nameServer.NameServer, "group", "create", "courier").Succeeds(t)
	// A topic's counters begin with its first message on each broker, and a rate misses that one.
	for _, leader := range []*process.Server{master, s.voters.AwaitStable(s.voters.All...)} {
		broker := Dial(t, leader.Broker)
		Put(t, broker, rmqclient.Queue{Topic: "orders"}, Numbered("order", 10)...)
		require.NoError(t, broker.CommitOffset("courier", rmqclient.Queue{Topic: "parcels"}, 0))
		Put(t, broker, rmqclient.Queue{Topic: "parcels"}, Numbered("parcel", 10)...)
	}
	s.billing.AwaitCount(t, 20)
	NewGRPCConsumer(t, master.GRPC, "courier", "parcels").Receive(1)

	// The group customs has a filter, so its lag is a bound, and a retry that is due in two hours.
	const lastDelayLevel = 18
	s.customs = Dial(t, master.Broker)
	require.NoError(t, s.customs.CommitOffset("customs", rmqclient.Queue{Topic: "parcels"}, 0))
	require.NoError(t, s.customs.Heartbeat(rmqclient.Member{ClientID: "officer", Group: "customs", Topic: "parcels", Tags: "foreign"}))
	s.parcel = Must(s.customs.Send(rmqclient.Queue{Topic: "parcels"}, rmqclient.Message{Body: []byte("parcel")}))(t).LogOffset
	require.NoError(t, s.customs.SendBack("customs", "parcels", s.parcel, lastDelayLevel))
	return s
}

func (s *site) send(t *testing.T, topic string, count int) {
	var sends []*client.Pending
	for range count {
		sends = append(sends, s.mq.SendAsync(t.Context(), client.Message{Topic: topic, Body: []byte("order")}))
	}
	for _, send := range sends {
		Must(send.Result())(t)
	}
}

func (s *site) panel(t require.TestingT, name string) query {
	i := slices.IndexFunc(s.panels, func(q query) bool { return q.name == name })
	require.GreaterOrEqual(t, i, 0, "the dashboard has no %s", name)
	return s.panels[i]
}

func (s *site) shown(t require.TestingT, panel string) float64 {
	return s.value(t, s.panel(t, panel).over(time.Minute).expression)
}

func TestTheDashboardAndTheAlertsTellTheTruthOfACluster(t *testing.T) {
	ParallelCluster(t)
	s, rules := startSite(t), readRules(t)
	panels, jobs := readDashboard(t)
	s.panels = panels

	const burst = 1000
	s.awaitScrapes(t, nodes, 1)
	from := time.Now()
	s.awaitScrapes(t, nodes, 2)
	s.send(t, "orders", burst)
	s.billing.AwaitCount(t, 20+burst)
	s.awaitScrapes(t, nodes, 3)
	to := time.Now()

	t.Run("every query works", func(t *testing.T) {
		for _, q := range slices.Concat(panels, rules) {
			EventuallyInCluster(t, func(t *assert.CollectT) { assert.NoError(t, s.check(q.over(5*time.Minute)), q.name) })
		}
		var listed []string
		metric := regexp.MustCompile(`^label_values\((\w+), job\)$`).ReplaceAllString(jobs, "$1")
		require.NoError(t, s.call("label/job/values", url.Values{"match[]": {metric}}, &listed))
		assert.Equal(t, []string{job}, listed)
	})
	t.Run("a message counts once", func(t *testing.T) {
		for _, name := range []string{"Stored: Stored", "Delivered: Delivered", "Messages: stored", "Messages: delivered", "Stored, by topic: {{topic}}", "Delivered, by group: {{group}}"} {
			assert.NoError(t, s.checkCount(s.panel(t, name), from, to, burst), name)
		}
		EventuallyInCluster(t, func(t *assert.CollectT) {
			require.Greater(t, s.value(t, "sum(troupe_timers_pending)"), 1.0, "a replica has the timer too")
			assert.Equal(t, 1.0, s.shown(t, "Delayed messages: waiting"))
			assert.Equal(t, 1.0, s.shown(t, "Retries that are not due yet: all groups"))
			assert.Equal(t, 2*21.0, s.shown(t, "Lag, at most: Lag, at most"), "two groups have acknowledged no parcel")
			assert.Equal(t, 21.0, s.shown(t, "Lag by group, on the masters that answer: {{group}}, at most"))
		})
	})
	t.Run("the checks can fail", func(t *testing.T) {
		for q, complaint := range map[query]string{
			{expression: "sum(rate(troupe_stored_messages_total))"}:                       "expected type range vector",
			{expression: `troupe_master{job="$cluster"}`}:                                 "nothing matches",
			{expression: "troupe_master or troupe_mister"}:                                "nothing matches troupe_mister",
			{expression: "troupe_memory_used_bytes / troupe_disk_bytes"}:                  "yields no series",
			{expression: "sum by (topic) (troupe_group_lag_messages)", text: "{{group}}"}: "lacks the label group",
		} {
			assert.ErrorContains(t, s.check(q), complaint)
		}
		assert.ErrorContains(t, s.checkCount(query{expression: "2 * " + s.panel(t, "Stored: Stored").expression}, from, to, burst), "messages of 1000")
	})
	t.Run("the manual has every metric and alert", func(t *testing.T) {
		manual := string(Must(os.ReadFile(manualFile))(t))
		var names []string
		require.NoError(t, s.call("label/__name__/values", nil, &names))
		for _, name := range names {
			if name, own := strings.CutPrefix(regexp.MustCompile(`_seconds_(bucket|count|sum)$`).ReplaceAllString(name, "_seconds"), "troupe_"); own {
				assert.True(t, strings.Contains(manual, "`"+name+"`"), name)
			}
		}
		for _, rule := range rules {
			assert.True(t, strings.Contains(manual, "`"+rule.name+"`"), rule.name)
		}
	})
	t.Run("nothing fires while all is well", func(t *testing.T) {
		require.Len(t, s.rules(t), len(rules))
		s.awaitAlerts(t, nil)
		assert.Zero(t, s.shown(t, "Nodes down: Nodes down"))
		assert.Zero(t, s.shown(t, "Brokers with no master: Brokers with no master"))
	})
	t.Run("an outage shows", s.haveOutage)
}

// awaitAlerts waits until just these alerts are pending or firing, each with a text in its state and summary.
func (s *site) awaitAlerts(t *testing.T, wanted map[string]string) {
	EventuallyInCluster(t, func(t *assert.CollectT) {
		alerts := s.alerts(t)
		// These two are about the machine that runs the test.
		delete(alerts, "TroupeDiskFilling")
		delete(alerts, "TroupeSlowSends")
		require.Equal(t, slices.Sorted(maps.Keys(wanted)), slices.Sorted(maps.Keys(alerts)))
		for name, text := range wanted {
			assert.Contains(t, alerts[name], text)
		}
	})
}

func (s *site) haveOutage(t *testing.T) {
	master, slave := s.pair.All[0], s.pair.All[1]
	broker := s.customs
	require.NoError(t, broker.SendBack("customs", "parcels", s.parcel, -1))
	half := Must(broker.Prepare(rmqclient.Queue{Topic: "orders"}, "too late"))(t)
	require.NoError(t, broker.End(half, rmqclient.Rollback))
	require.Error(t, broker.End(half, rmqclient.Commit))
	leader := s.voters.AwaitStable(s.voters.All...)
	for _, killed := range []*process.Server{slave, leader, s.voters.Except(leader)[0]} {
		killed.Kill()
	}
	s.awaitAlerts(t, map[string]string{
		"TroupeNodeDown":                ": " + httpAddress(leader.Broker) + " does not answer",
		"TroupeNoMaster":                ": broker-a has no master",
		"TroupeBrokerAbsent":            ": A member of broker-b has left",
		"TroupeReplicaBehind":           " of " + httpAddress(master.Broker) + " is out of touch",
		"TroupeDeadLetters":             "firing: Group customs has dead letters: 1",
		"TroupeTooFewSlaves":            httpAddress(master.Broker),
		"TroupeTransactionContradicted": "firing: A commit has come to " + httpAddress(master.Broker),
	})
	EventuallyInCluster(t, func(t *assert.CollectT) {
		assert.Equal(t, 3.0, s.shown(t, "Nodes down: Nodes down"))
		assert.Equal(t, 1.0, s.shown(t, "Brokers with no master: Brokers with no master"))
		assert.NotEmpty(t, Must(s.query("troupe_lag_messages"))(t), "broker-b still tells its part")
		assert.Empty(t, Must(s.query(s.panel(t, "Lag, at most: Lag, at most").over(time.Minute).expression))(t), "a part of the lag is not shown as the whole")
	})
}
