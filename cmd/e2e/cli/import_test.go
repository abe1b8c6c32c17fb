package cli

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// rocketMQ4 is the last of its line whose broker Maven has.
const rocketMQ4 = "4.9.7"

func TestImport(t *testing.T) {
	Parallel(t)
	program := Binary
	if *UseRocketMQ {
		program = Must(process.Build(t.TempDir()))(t)
		t.Run(rocketMQ4, func(t *testing.T) { importFromRocketMQ(t, program, fetchRocketMQ4(t), noTimers) })
		t.Run(process.RocketMQVersion, func(t *testing.T) {
			importFromRocketMQ(t, program, Must(process.FetchRocketMQ(t.TempDir()))(t), timerWheel)
		})
		t.Run("timers in RocksDB", func(t *testing.T) {
			importFromRocketMQ(t, program, Must(process.FetchRocketMQ(t.TempDir()))(t), timersInRocksDB)
		})
	}
	t.Run("exit status", func(t *testing.T) {
		from, to := t.TempDir(), t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(from, "config"), 0o755))
		for _, c := range []struct {
			topic, to, want string
			status          int
		}{
			{"orders", to, "imported and verified: topics: 1;", 0},
			{"orders", to, "is not empty", 1},
			{`\u001b[2J`, t.TempDir(), "not carried: entries in config", 2},
		} {
			require.NoError(t, os.WriteFile(filepath.Join(from, "config", "topics.json"), []byte(`{"topicConfigTable":{"`+c.topic+`":{}}}`), 0o644))
			output, status := runImport(t, program, from, c.to)
			assert.Equal(t, c.status, status, output)
			assert.Contains(t, output, c.want)
			assert.NotContains(t, output, "\x1b")
		}
		server := Must(process.Troupe(program, to))(t)
		KillAfter(t, server)
		require.NoError(t, server.Start())
		AwaitRoute(t, server, "orders", 16)
	})
}

func runImport(t *testing.T, program, from, to string) (output string, status int) {
	cmd := exec.Command(program, "import", from, "--data", to)
	printed, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, err)
	return string(printed), cmd.ProcessState.ExitCode()
}

func runTool(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

// fetchRocketMQ4 returns a class path whose main classes listen on loopback.
func fetchRocketMQ4(t *testing.T) string {
	const sources = "testdata/rocketmq4"
	dir := t.TempDir()
	list := filepath.Join(dir, "classpath")
	runTool(t, "mvn", "--batch-mode", "--quiet", "--file", "../../internal/process/rocketmq/pom.xml", "-Drocketmq.version="+rocketMQ4,
		"-Dmdep.outputFile="+list, "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath")
	jars := string(Must(os.ReadFile(list))(t))
	runTool(t, "javac", append([]string{"-proc:none", "-cp", jars, "-d", dir}, Must(filepath.Glob(sources+"/*.java"))(t)...)...)
	return strings.Join([]string{dir, Must(filepath.Abs(sources))(t), jars}, string(filepath.ListSeparator))
}

// move is a broker's contents on their way from RocketMQ to Troupe.
type move struct {
	*testing.T
	broker                    *rmqclient.Conn
	group                     string
	orders                    []rmqclient.Queue
	delayed, paid, retry, dlq rmqclient.Queue
	// due is what the delayed queue has in the end, and waiting counts the timers that outlast the test.
	due     []string
	waiting int
}

// timerStore is where a RocketMQ broker keeps its timers.
type timerStore int

const (
	noTimers timerStore = iota
	timerWheel
	timersInRocksDB
)

func importFromRocketMQ(t *testing.T, program, classPath string, timers timerStore) {
	const segmentBytes, heapMiB = 65536, 256
	// A move begins with the name servers.
	nameServer := Must(process.TroupeNameServer(program, t.TempDir()))(t)
	KillAfter(t, nameServer)
	require.NoError(t, nameServer.Start())
	rocket := Must(process.RocketMQ(classPath, t.TempDir(), heapMiB, "namesrvAddr="+nameServer.NameServer, "mappedFileSizeCommitLog="+strconv.Itoa(segmentBytes),
		"mappedFileSizeConsumeQueue=1000", "maxHashSlotNum=1000", "maxIndexNum=10000", "mappedFileSizeTimerLog=1048576",
		"messageDelayLevel=1s 20s 1h", "timerRollWindowSlot=2", "transactionTimeOut=100", "transactionCheckInterval=300",
		fmt.Sprint("timerRocksDBEnable=", timers == timersInRocksDB), fmt.Sprint("timerStopEnqueue=", timers == timersInRocksDB),
		"transactionCheckMax=1", "waitTimeMillsInSendQueue=60000", "osPageCacheBusyTimeOutMills=60000"))(t)
	KillAfter(t, rocket)
	require.NoError(t, rocket.Start())
	rocket.NameServer = nameServer.NameServer
	m := &move{T: t, broker: Dial(t, rocket.Broker), orders: rmqclient.Queues("orders", 2), delayed: rmqclient.Queue{Topic: "delayed"}, paid: rmqclient.Queue{Topic: "paid"}}
	m.fillQueues()
	AwaitRoute(t, rocket, "orders", 2)
	m.fillTransactions()
	m.fillDelays(timers)
	want := map[rmqclient.Queue][]rmqclient.Record{}
	for _, queue := range append(m.orders, m.paid, m.retry, m.dlq) {
		want[queue] = Must(m.broker.ReadAll(queue))(t)
	}

	to := t.TempDir()
	output, status := runImport(t, program, rocket.Dir, to)
	require.Equal(t, 1, status, output)
	require.Contains(t, output, "is running")
	require.ErrorContains(t, rocket.Stop(), "exit status 143") // a JVM's answer to SIGTERM
	stoppedMS := time.Now().UnixMilli()
	require.NoError(t, os.Remove(Segments(t, rocket)[0])) // as retention does
	before := fingerprints(t, rocket.Dir)
	output, status = runImport(t, program, rocket.Dir, to)
	t.Log(output)
	require.Equal(t, 2, status)
	require.Equal(t, before, fingerprints(t, rocket.Dir))
	assert.Contains(t, output, "not carried: messages of topic reborn that are in no queue, as after a topic is deleted: 2\n")
	assert.Equal(t, 1, strings.Count(output, "not carried:"))
	assert.Contains(t, output, "undecided transactions: 2, of which abandoned: 1")

	AwaitNoRoute(t, rocket, "orders")
	server := Must(process.TroupeBroker(program, to, nameServer.NameServer, "transactionTimeOut=100", "transactionCheckInterval=300", "transactionCheckMax=1000"))(t)
	KillAfter(t, server)
	require.NoError(t, server.Start())
	m.broker = Dial(t, server.Broker)
	AwaitRoute(t, server, "orders", 2)
	for queue, records := range want {
		m.checkQueue(queue, slices.DeleteFunc(records, func(r rmqclient.Record) bool { return r.LogOffset < segmentBytes }))
	}
	assert.Positive(t, Must(m.broker.MinOffset(m.orders[0]))(t))
	AwaitBodies(t, m.broker, rmqclient.Queue{Topic: "reborn"}, "new")
	assert.EqualValues(t, 90, Must(m.broker.GroupOffset(m.group, m.orders[1]))(t))
	assert.Equal(t, 7, Must(m.broker.Groups())(t)[m.group].RetryMaxTimes)
	assert.EqualValues(t, 100, Put(t, m.broker, m.orders[0], "the first since the move"))
	Eventually(t, func(t *assert.CollectT) { assert.Len(t, Must(m.broker.FindByKey("orders", "key-150"))(t), 1) })

	producer := Dial(t, server.Broker)
	require.NoError(t, producer.OfferToBeChecked())
	half := Must(producer.Check())(t)
	require.Equal(t, "undecided", half.Body)
	require.NoError(t, m.broker.End(half, rmqclient.Commit))
	AwaitBodies(t, m.broker, m.paid, "committed", "undecided")
	assert.Equal(t, 1, strings.Count(runTool(t, program, "tx", "list", "--json", "-n", server.NameServer), `"abandoned":true`))

	m.await(m.delayed, len(m.due))
	assert.Equal(t, m.waiting, strings.Count(runTool(t, program, "timer", "list", "--json", "-n", server.NameServer), `"dueAt"`))
	records := Must(m.broker.ReadAll(m.delayed))(t)
	assert.ElementsMatch(t, m.due, BodiesOf(records))
	for _, record := range records {
		notBeforeMS := Must(strconv.ParseInt(record.Property("notBefore"), 10, 64))(t)
		if record.StoreUnixMillis < stoppedMS { // RocketMQ delivered it, and from RocksDB that can be another second early
			notBeforeMS -= 1000
		}
		assert.GreaterOrEqual(t, record.StoreUnixMillis, notBeforeMS, string(record.Body))
	}
}

func (m *move) await(queue rmqclient.Queue, end int) {
	m.Helper()
	require.EventuallyWithT(m, func(t *assert.CollectT) {
		assert.GreaterOrEqual(t, Must(m.broker.MaxOffset(queue))(t), int64(end), queue)
	}, LoadTimeout, PollEvery)
}

func (m *move) fillQueues() {
	for topic, queues := range map[string]int{"orders": 2, "delayed": 1, "paid": 1, "reborn": 1} {
		require.NoError(m, m.broker.CreateTopic(topic, queues))
	}
	m.group = NewGroup(m.T, m.broker).Name
	m.retry, m.dlq = rmqclient.Queue{Topic: "%RETRY%" + m.group}, DeadLetterQueue(m.group)
	var last rmqclient.Sent
	for i, body := range Numbered(strings.Repeat("x", 1000), 200) {
		last = Must(m.broker.Send(m.orders[i%2], rmqclient.Message{Body: []byte(body), Tag: "paid",
			Properties: rmqclient.Fields{"KEYS": fmt.Sprint("key-", i), "UNIQ_KEY": fmt.Sprint("id-", i)}}))(m)
	}
	m.await(m.orders[1], 100)
	require.NoError(m, m.broker.CommitOffset(m.group, m.orders[1], 90))
	for _, level := range []int{1, 3, -1} {
		require.NoError(m, m.broker.SendBack(m.group, "orders", last.LogOffset, level))
	}
	m.waiting++
	m.await(m.retry, 1)
	m.await(m.dlq, 1)

	reborn := rmqclient.Queue{Topic: "reborn"}
	Put(m.T, m.broker, reborn, "old", "older")
	require.NoError(m, m.broker.DeleteTopic(reborn.Topic))
	require.NoError(m, m.broker.CreateTopic(reborn.Topic, 1))
	Put(m.T, m.broker, reborn, "new")
}

func (m *move) fillTransactions() {
	Must(m.broker.Prepare(m.paid, "abandoned"))(m)
	m.await(rmqclient.Queue{Topic: "TRANS_CHECK_MAX_TIME_TOPIC"}, 1)
	const updateBrokerConfig = 25
	require.Equal(m, rmqclient.Success, Must(m.broker.Call(updateBrokerConfig, nil, []byte("transactionCheckMax=1000")))(m).Code)
	for body, commandResult := range map[string]rmqclient.Outcome{"committed": rmqclient.Commit, "rolled back": rmqclient.Rollback} {
		require.NoError(m, m.broker.End(Must(m.broker.Prepare(m.paid, body))(m), commandResult))
	}
	m.await(m.paid, 1)
	m.await(rmqclient.Queue{Topic: "RMQ_SYS_TRANS_OP_HALF_TOPIC"}, 1)
	Must(m.broker.Prepare(m.paid, "undecided"))(m)
	halves := rmqclient.Queue{Topic: "RMQ_SYS_TRANS_HALF_TOPIC"}
	m.await(halves, int(Must(m.broker.MaxOffset(halves))(m))+3) // each check appends it again
}

func (m *move) fillDelays(timers timerStore) {
	send := func(body, property, value string, delay time.Duration) {
		notBefore := time.Now().Add(delay - time.Second) // RocketMQ rounds a timer down
		Must(m.broker.Send(m.delayed, rmqclient.Message{Body: []byte(body),
			Properties: rmqclient.Fields{property: value, "UNIQ_KEY": body, "notBefore": strconv.FormatInt(notBefore.UnixMilli(), 10)}}))(m)
		if delay < time.Hour {
			m.due = append(m.due, body)
		} else {
			m.waiting++
		}
	}
	send("level, delivered", "DELAY", "1", time.Second)
	send("level, in an hour", "DELAY", "3", time.Hour)
	if timers != noTimers {
		send("timer, delivered", "TIMER_DELAY_SEC", "1", time.Second)
		send("timer, in an hour", "TIMER_DELAY_SEC", "3600", time.Hour)
	}
	if timers == timerWheel {
		m.await(rmqclient.Queue{Topic: "rmq_sys_wheel_timer"}, 4) // it has been rolled twice
	}
	m.await(m.delayed, len(m.due))
	// RocketMQ may yet deliver these as it stops. Either way each must come once.
	send("level, soon", "DELAY", "2", 20*time.Second)
	if timers != noTimers {
		for _, seconds := range []int{1, 2, 4, 8, 20} {
			send(fmt.Sprint("timer, in ", seconds), "TIMER_DELAY_SEC", strconv.Itoa(seconds), time.Duration(seconds)*time.Second)
		}
	}
}

func (m *move) checkQueue(queue rmqclient.Queue, want []rmqclient.Record) {
	have := Must(m.broker.ReadAll(queue))(m)
	require.NotEmpty(m, want, queue)
	require.Len(m, have, len(want), queue)
	for i := range want {
		have[i].LogOffset = want[i].LogOffset
		require.Equal(m, want[i], have[i])
	}
}

func fingerprints(t *testing.T, dir string) map[string][sha256.Size]byte {
	files := map[string][sha256.Size]byte{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = sha256.Sum256(data)
		return err
	}))
	return files
}
