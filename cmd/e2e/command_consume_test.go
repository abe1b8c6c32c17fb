package e2e

import (
	"encoding/json"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/lean"
)

func TestConsumeWaitsForATopicThatDoesNotExist(t *testing.T) {
	parallel(t)
	for _, flags := range [][]string{nil, {"--group", unique("group")}} {
		topic := unique("topic")
		consume := troupe(t, append([]string{"consume", topic, "--count=1"}, flags...)...)
		require.NoError(t, consume.Start())
		eventually(t, func(t *assert.CollectT) { assert.Contains(t, consume.stderr(t), topic+" does not exist yet") })
		troupe(t, "send", topic, "first").succeeds(t)
		require.NoError(t, consume.Wait())
		assert.Equal(t, []string{"first"}, consume.lines(t))
	}
}

func TestConsumeAsJSONGivesAllThatWasSent(t *testing.T) {
	parallel(t)
	queue := newQueue(t, shared)
	receipt := troupe(t, "send", queue.Topic, "<订单>", "--tag=paid", "--key=a,b", "--key=c", "--property=sum=1+1=2", "--property=region=eu").succeeds(t)[0]
	put(t, dial(t, shared.Broker), queue, "\xff\x00")
	lines := troupe(t, "consume", queue.Topic, "--json", "--count=2").succeeds(t)
	assert.Contains(t, lines[0], `{"id":"`+strings.Fields(receipt)[1]+`","topic":"`+queue.Topic+`"`)
	assert.Contains(t, lines[0], `"tag":"paid","keys":["a,b","c"],"orderKey":"troupe","properties":{"region":"eu","sum":"1+1=2"},"body":"<订单>"}`)
	assert.Contains(t, lines[1], `"bodyBase64":"/wA="}`)
	assert.NotContains(t, lines[1], `"body"`)
}

func TestConsumePrintsNoControlSequence(t *testing.T) {
	parallel(t)
	queue, body := newQueue(t, shared), "é\x1b[2J\r\n\x7f\u009b\u202e"
	put(t, dial(t, shared.Broker), queue, body, "\x9b")
	assert.Equal(t, []string{`é\x1b[2J\r\n\x7f\u009b\u202e`, `\x9b`}, troupe(t, "consume", queue.Topic, "--count=2").succeeds(t))

	line := troupe(t, "consume", queue.Topic, "--count=1", "--json").succeeds(t)[0]
	assert.NotRegexp(t, `[\p{Cc}\p{Cf}]`, line)
	var decoded struct{ Body string }
	require.NoError(t, json.Unmarshal([]byte(line), &decoded))
	assert.Equal(t, body, decoded.Body)
}

func TestConsumeFiltersByTag(t *testing.T) {
	parallel(t)
	topic := newTopic(t, shared, 1)
	for _, tag := range []string{"new", "paid", "a=1", "refunded"} {
		troupe(t, "send", topic, tag, "--tag", tag).succeeds(t)
	}
	assert.Equal(t, []string{"paid", "refunded"}, troupe(t, "consume", topic, "--count=2", "--filter", "paid || refunded").succeeds(t))
	assert.Equal(t, []string{"a=1"}, troupe(t, "consume", topic, "--count=1", "--filter", "a=1", "--sql=false").succeeds(t))
}

func TestConsumeFiltersBySQL(t *testing.T) {
	parallel(t)
	topic := newTopic(t, shared, 1)
	for _, amount := range []string{"5", "500", "50", "5000"} {
		troupe(t, "send", topic, amount, "--property", "amount="+amount).succeeds(t)
	}
	assert.Equal(t, []string{"500", "5000"}, troupe(t, "consume", topic, "--count=2", "--filter", "amount > 100").succeeds(t))
}

func TestConsumeEndsOnSQLThatTheBrokerRefuses(t *testing.T) {
	parallel(t)
	topic := newTopic(t, shared, 1)
	// As tags, each of these would be waited on for ever.
	for _, flags := range [][]string{{"--filter", "amount > >"}, {"--filter", "and and", "--sql", "--group", unique("group")}} {
		assert.Regexp(t, `(?i)SQL|filter|invalid`, troupe(t, append([]string{"consume", topic}, flags...)...).fails(t))
	}
}

func TestConsumeStartsWhereItIsTold(t *testing.T) {
	parallel(t)
	queue, broker := newQueue(t, shared), dial(t, shared.Broker)
	put(t, broker, queue, "old")
	between := time.UnixMilli(must(broker.ReadAll(queue))(t)[0].StoreUnixMillis + 1)
	eventually(t, func(t *assert.CollectT) { assert.True(t, time.Now().After(between)) })
	put(t, broker, queue, "new")
	for from, want := range map[string]string{"FIRST": "old", "-2h": "old", between.Format(time.RFC3339Nano): "new"} {
		assert.Equal(t, []string{want}, troupe(t, "consume", queue.Topic, "--count=1", "--from", from).succeeds(t), from)
	}

	consume := troupe(t, "consume", queue.Topic, "--from=last")
	require.NoError(t, consume.Start())
	eventually(t, func(t *assert.CollectT) {
		must(broker.Send(queue, lean.Message{Body: []byte("live")}))(t)
		assert.NotEmpty(t, consume.lines(t))
	})
	consume.interrupt(t)
	assert.Equal(t, "live", consume.lines(t)[0])
}

func TestGroupTakesEachMessageOnceOverRunsWithACount(t *testing.T) {
	parallel(t)
	topic, group, bodies := newTopic(t, shared, 4), unique("group"), numbered("order", 100)
	troupe(t, "send", topic, "--order-key=").reading(strings.Join(bodies, "\n")).succeeds(t)
	var printed []string
	for _, count := range []int{1, 30, 7, 62} {
		printed = append(printed, troupe(t, "consume", topic, "--group", group, "--count", strconv.Itoa(count)).succeeds(t)...)
	}
	assert.ElementsMatch(t, bodies, printed)
}

func TestGroupCommitsWhatWasPrintedOnCtrlC(t *testing.T) {
	parallel(t)
	queue, group := newQueue(t, shared), unique("group")
	bodies := numbered(strings.Repeat("x", 1000), 2000) // more than a pipe holds
	troupe(t, "send", queue.Topic).reading(strings.Join(bodies, "\n")).succeeds(t)
	consume := troupe(t, "consume", queue.Topic, "--group", group)
	consume.Stdout = nil
	pipe := must(consume.StdoutPipe())(t)
	require.NoError(t, consume.Start())
	must(pipe.Read(make([]byte, 1)))(t)
	require.NoError(t, consume.Process.Signal(os.Interrupt))
	printed := strings.Count(string(must(io.ReadAll(pipe))(t)), "\n")
	require.NoError(t, consume.Wait())
	assert.EqualValues(t, printed, must(dial(t, shared.Broker).GroupOffset(group, queue))(t))
}

// It runs alone: a child that another test is just starting would briefly hold the pipe open.
func TestGroupDoesNotCommitWhatAClosedPipeRefused(t *testing.T) {
	require.NoError(t, dependOnSources())
	queue, group, broker := newQueue(t, shared), unique("group"), dial(t, shared.Broker)
	put(t, broker, queue, "a", "b")
	consume := troupe(t, "consume", queue.Topic, "--group", group)
	consume.Stdout = nil
	pipe := must(consume.StdoutPipe())(t)
	require.NoError(t, consume.Start())
	must(io.ReadFull(pipe, make([]byte, len("a\nb\n"))))(t)
	require.NoError(t, pipe.Close())
	put(t, broker, queue, "c", "d")
	require.NoError(t, consume.Wait())
	assert.Empty(t, consume.stderr(t))
	assert.EqualValues(t, 2, must(broker.GroupOffset(group, queue))(t))
}
