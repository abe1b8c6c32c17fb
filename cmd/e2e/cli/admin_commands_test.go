package cli

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestOperatorsCommandsOnTwoBrokers(t *testing.T) {
	Parallel(t)
	e := startTwoBrokers(t, "messageDelayLevel=1s", "transactionTimeOut=100", "transactionCheckInterval=100", "transactionCheckMax=1")
	e.runParallel("topic", twoBrokers.topicCommands)
	e.runParallel("retention", twoBrokers.retentionCommands)
	e.runParallel("group", twoBrokers.groupCommands)
	e.runParallel("message", twoBrokers.messageCommands)
	e.runParallel("dlq", twoBrokers.deadLetterCommands)
	e.runParallel("dlq of an ordered consumer", twoBrokers.orderedRedrive)
	e.runParallel("timer", twoBrokers.timerCommands)
	e.runParallel("tx", twoBrokers.transactionCommands)
	e.runParallel("actors", twoBrokers.actorsCommand)
	e.runParallel("completion", twoBrokers.completion)
}

var bothBrokers = []any{"broker-a", "broker-b"}

func (e twoBrokers) topicCommands() {
	topic := Unique("topic")
	assert.Equal(e, "Created topic "+topic+" on broker-b.\n", e.ok("topic create --broker broker-b --queues 2 --retention 1d", topic))
	assert.Equal(e, object{"topic": topic, "brokers": []any{"broker-a"}}, e.one("topic create", topic), "it spreads, with its settings")
	e.refuses("exists already", "topic create", topic)
	Put(e.T, Dial(e.T, e.b.Broker), rmqclient.Queue{Topic: topic, ID: 1}, "one", "two", "three")

	listed := e.rows("topic list")
	assert.Contains(e, column(listed, "topic"), topic)
	assert.NotContains(e, column(listed, "topic"), "TBW102")
	assert.Contains(e, e.ok("topic list --all tbw"), "\nTBW102 ")
	assert.Subset(e, e.one("topic show", topic), object{"brokers": bothBrokers, "readQueues": 4.0, "messages": 3.0, "retentionMs": 86400000.0})
	assert.Regexp(e, `\nbroker-a 2 read-write 1d\n(?s).*\nbroker-b 1 3 0 3 \d{4}-`, e.ok("topic show", topic))

	e.refuses("On broker-b, consumers stop reading 1 queue, with 3 messages.\ntroupe: nothing was changed", "topic update --queues 1", topic)
	e.ok("topic update --write-queues 1 --permission read --retention broker --broker broker-a", topic)
	assert.Contains(e, e.ok("topic show", topic), "\nbroker-a 2 read, 1 write read 3d (the broker's)\nbroker-b 2 read-write 1d\n")

	e.refuses("nothing is to change", "topic update", topic)
	e.refuses("can only be shorter", "topic update --retention 30d", topic)
	e.refuses("--retention takes", "topic update --retention 7", topic)
	e.refuses("--permission takes", "topic update --permission 6", topic)
	e.refuses("no broker of that name", "topic create --broker broker-z", topic)
	e.refuses(`\x1b`, "topic create", "red\x1b[31m")
	e.refuses("system topic", "topic delete TBW102 --yes")

	e.refuses("This deletes topic "+topic+" with its 3 messages, on broker-a, broker-b.\ntroupe: nothing was changed", "topic delete", topic)
	assert.Equal(e, bothBrokers, e.one("topic delete --yes", topic)["brokers"])
	e.refuses("does not exist", "topic show", topic)
	AwaitNoRoute(e.T, e.a, topic)
}

func (e twoBrokers) retentionCommands() {
	brief, kept := e.topic(), e.topic()
	e.fill(kept, "old")
	e.fill(brief, "old")
	Must(Dial(e.T, e.b.Broker).Send(rmqclient.Queue{Topic: brief}, rmqclient.Message{Body: []byte("old"), Properties: rmqclient.Fields{"KEYS": "k"}}))(e)
	assert.Len(e, e.rows("message find --key k", brief), 1)
	e.refuses("messages older than 1s expire at once", "topic update --retention 1s", brief)
	e.ok("topic update --retention 1s --yes", brief)
	e.awaitOne("topic show "+brief, object{"messages": 0.0})
	assert.Empty(e, e.rows("message find", brief))
	assert.Empty(e, e.rows("message find --key k", brief))
	assert.Len(e, e.rows("message find", kept), 2)
}

func (e twoBrokers) groupCommands() {
	topic, group := e.topic(), Unique("group")
	e.fill(topic, "early")
	in := e.handle(group, topic, accept)
	in.AwaitCount(e.T, 2)
	e.await("group show "+group, func(t *assert.CollectT, rows []object) {
		assert.Subset(t, rows[0], object{"members": 1.0, "lag": 0.0, "topics": []any{topic}})
		require.Len(t, rows[0]["clients"], 1)
		member := column(rows[0]["clients"].([]any), "id")[0]
		assert.Equal(t, []any{member, member}, column(rows[0]["queues"].([]any)[:2], "owner"))
	})
	e.refuses("stop its consumers first", "group delete --yes", group)
	in.Leave()

	between := time.Now().UTC().Format("2006-01-02#15:04:05.000")
	e.fill(topic, "late", "later")
	e.await("group show "+group, func(t *assert.CollectT, rows []object) {
		assert.Subset(t, rows[0], object{"members": 0.0, "lag": 4.0})
		assert.Positive(t, rows[0]["lagMs"])
	})
	assert.Regexp(e, "\n"+group+` 0 4 \S+ \S+ 0 0 `+topic+"\n", e.ok("group list"))
	assert.Regexp(e, "\n"+topic+` broker-b 0 1 3 2 \S+ -\n`, e.ok("group show", group))
	assert.Equal(e, []any{4.0}, column(e.one("topic show", topic)["groups"].([]any), "lag"))

	moves := func(from, to float64) (rows []object) {
		for _, broker := range bothBrokers {
			rows = append(rows, object{"topic": topic, "broker": broker, "queue": 0.0, "from": from, "to": to,
				"skipped": max(0, to-from), "repeated": max(0, from-to), "skippedUpTo": false, "repeatedUpTo": false})
		}
		return rows
	}
	e.refuses("say where to", "group reset", group)
	e.refuses("is not a time", "group reset --to yesterday", group)
	e.refuses("0 messages to be delivered again, 4 skipped.\ntroupe: nothing was changed", "group reset --to last", group)
	assert.Contains(e, e.ok("group reset --dry-run --to -2h", group), topic+" broker-a 0 1 0 1 again\n")
	assert.Equal(e, moves(1, 3), e.rows("group reset --yes --to last", group))
	assert.Equal(e, moves(3, 1), e.rows("group reset --yes --topic "+topic+" --to "+between, group))
	in = e.handle(group, topic, accept)
	in.AwaitCount(e.T, 4)
	assert.ElementsMatch(e, []string{"late", "later", "late", "later"}, in.Bodies())
	e.ok("group reset --yes --to first", group)
	in.AwaitCount(e.T, 10)
	in.Leave()

	e.awaitOne("group show "+group, object{"members": 0.0})
	e.refuses("This deletes group "+group, "group delete", group)
	assert.Equal(e, object{"group": group, "brokers": bothBrokers}, e.one("group delete --yes", group))
	e.refuses("does not exist", "group show", group)
	e.refuses("does not exist", "topic show", "%RETRY%"+group)
}

func (e twoBrokers) timerCommands() {
	topic, mq := e.topic(), DialSDK(e.T, e.a.NameServer)
	var ids []any
	for hours := range 4 {
		sent := Must(mq.Send(e.Context(), client.Message{Topic: topic, Body: []byte("later"), Keys: []string{"k"}, Delay: time.Duration(hours+1) * time.Hour}))(e)
		ids = append(ids, sent.ID)
	}
	e.await("timer list", func(t *assert.CollectT, rows []object) {
		assert.Equal(t, ids, column(rows, "id"), "the next first, whichever broker has it")
		assert.Subset(t, column(rows, "broker"), bothBrokers)
	})
	assert.NotEmpty(e, e.findsHeld(ids[0].(string), "delayed", "it is due at ")["dueAt"])
	assert.Equal(e, 4, strings.Count(e.ok("message find --key k", topic), " delayed, due "))
	ran := e.try("timer list --limit 2")
	assert.Equal(e, 3, strings.Count(ran.stdout, "\n"))
	assert.Contains(e, ran.stderr, "these are the next 2 of ")
	e.refuses("from 1 to 1000", "timer list --limit 1001")
}

func (e twoBrokers) transactionCommands() {
	queue, a, b := rmqclient.Queue{Topic: e.topic()}, Dial(e.T, e.a.Broker), Dial(e.T, e.b.Broker)
	Must(a.Prepare(queue, "dropped"))(e)
	Must(b.Send(queue, rmqclient.Message{Body: []byte("kept"), Properties: rmqclient.Fields{"TRAN_MSG": "true", "PGROUP": "shop", "UNIQ_KEY": "tx-42"}}))(e)
	e.await("tx list --abandoned", func(t *assert.CollectT, rows []object) { assert.Len(t, rows, 2) })
	assert.Regexp(e, `\nbroker-b:\d+ tx-42 `+queue.Topic+` shop \S+ ago 1 abandoned\n`, e.ok("tx list"))

	e.findsHeld("tx-42", "abandoned", "the broker has stopped asking")
	e.refuses("This delivers the message that producer group shop sent", "tx commit tx-42")
	assert.Equal(e, object{"id": "tx-42", "topic": queue.Topic, "committed": true}, e.one("tx commit tx-42 --yes"))
	e.refuses("no undecided transaction", "tx rollback tx-42 --yes")
	e.ok("tx rollback --yes", e.one("tx list")["handle"].(string))
	assert.Empty(e, e.rows("tx list"))
	AwaitBodies(e.T, b, queue, "kept")
	AwaitBodies(e.T, a, queue)
}

func (e twoBrokers) actorsCommand() {
	var writers []any
	for _, row := range e.rows("actors") {
		if row["path"] == "broker/persistence/writer" {
			writers = append(writers, row["node"])
			assert.Subset(e, row, object{"actors": 1.0, "restarts": 0.0})
		}
	}
	assert.Equal(e, bothBrokers, writers)
	assert.Regexp(e, `\n registry 1 \d+ 0 -\n`, e.ok("actors", e.a.Broker))
	assert.NotContains(e, e.ok("actors broker-b"), "registry")
	e.refuses("no broker has the name", "actors broker-z")
}

func (e twoBrokers) completion() {
	topic, group := e.topic(), NewGroup(e.T, Dial(e.T, e.b.Broker)).Name
	for words, want := range map[string]string{"topic show t": topic, "group reset g --topic t": topic, "dlq redrive g": group, "actors b": "broker-b"} {
		assert.Contains(e, strings.Fields(e.ok("__complete "+words)), want)
	}
	assert.Contains(e, e.ok("completion bash"), "__complete")
}

func TestVersionNeedsNoCluster(t *testing.T) {
	Parallel(t)
	var build object
	require.NoError(t, json.Unmarshal(Must(exec.Command(Binary, "version", "--json").Output())(t), &build))
	assert.Equal(t, object{"version": "devel", "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH}, build)
	assert.Equal(t, Must(exec.Command(Binary, "--version").Output())(t), Must(exec.Command(Binary, "version").Output())(t))
}

// diagnose leaves out what the disk of this machine may have against it.
func (e twoBrokers) diagnose() (kinds []any, ran commandResult) {
	e.Helper()
	ran = e.try("doctor --json")
	report, failing := decodeLines(e, ran.stdout)[0], 0
	for _, finding := range report["findings"].([]any) {
		if finding.(object)["urgent"] == true {
			failing = 1
		}
		if kind := finding.(object)["kind"]; kind != "disk-filling" {
			kinds = append(kinds, kind)
		}
	}
	assert.Equal(e, failing, ran.status)
	return kinds, ran
}

func TestABrokerThatDoesNotAnswerIsNeverPassedOver(t *testing.T) {
	Parallel(t)
	e := startTwoBrokers(t)
	topic, group := e.topic(), NewGroup(t, Dial(t, e.a.Broker)).Name
	kinds, ran := e.diagnose()
	assert.Empty(t, kinds)
	assert.Subset(t, decodeLines(t, ran.stdout)[0], object{"brokers": []any{"broker-a at " + e.a.Broker, "broker-b at " + e.b.Broker}, "groups": 1.0, "complete": true})

	require.NoError(t, e.b.Stop())
	kinds, _ = e.diagnose()
	assert.Equal(t, []any{"no-master"}, kinds)
	e.refuses("broker-b at "+e.b.Broker+": it has left the routes", "message find --key k")
	assert.Contains(t, e.ok("cluster status"), "down, last seen")
	assert.Equal(t, 1, e.try("cluster status broker-b").status)
	e.ok("topic create --broker broker-a", Unique("topic"))

	// It listens on one loopback address, and gives clients another, as a broker in a container does.
	// It has access control and cannot verify the name server, which therefore must dial it.
	accounts := filepath.Join(t.TempDir(), "plain_acl.yml")
	WriteText(t, accounts, "accounts:\n  - accessKey: operator\n    secretKey: operator-secret\n    admin: true\n")
	e.b.Set("bindAddress=127.0.0.1", "brokerIP1=127.0.0.2", "aclEnable=true", "aclConfigFile="+accounts)
	require.NoError(t, e.b.Start())
	kinds, _ = e.diagnose()
	assert.Equal(t, []any{"unreachable"}, kinds)
	for _, words := range []string{"topic list", "topic show " + topic, "group list", "group show " + group, "message find --key k", "dlq list " + group,
		"dlq redrive --yes " + group, "timer list", "tx list", "actors", "group reset --yes --to first --topic " + topic + " " + group} {
		ran := e.try(words)
		assert.Equal(t, 1, ran.status, words)
		assert.Regexp(t, "this is incomplete.*\n  broker-b at 127.0.0.2", ran.stderr, words)
		assert.NotRegexp(t, "there are no|has no|no message|no delayed|no transaction", ran.stdout+ran.stderr, words)
	}
	assert.Contains(t, e.try("topic list").stdout, topic, "what the others say is still shown")
	e.refuses("cannot tell whether", "message show 42")
	assert.Subset(t, e.one("topic create", Unique("topic")), object{"brokers": []any{"broker-a"}, "awaited": []any{"broker-b"}})
	e.refuses("nothing was deleted", "topic delete --yes", topic)
	assert.Contains(t, e.try("topic show", topic).stdout, "at least 0\n")
	assert.Subset(t, decodeLines(t, e.try("topic list --json", topic).stdout)[0], object{"topic": topic, "atLeast": true})

	require.NoError(t, e.a.Stop())
	e.refuses("no server at "+e.a.NameServer, "topic list")
}

// The name server reaches the broker in its own process whatever that advertises, so only the command can tell.
func TestDoctorTriesTheAdvertisedAddressFromWhereItRuns(t *testing.T) {
	Parallel(t)
	e := twoBrokers{T: t, a: StartTroupe(t, "bindAddress=127.0.0.1", "brokerIP1=127.0.0.2")}
	ran := e.try("doctor")
	assert.Equal(t, 1, ran.status)
	assert.Regexp(t, `^URGENT   broker broker-a at 127.0.0.2:\d+ \(unreachable\)\n.*cannot be reached from here(?s).*Fix: Set brokerIP1`, ran.stdout)
	assert.Contains(t, ran.stderr, "urgent finding")
}
