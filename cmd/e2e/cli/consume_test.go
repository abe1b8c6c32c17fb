package cli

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

	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestConsumeWaitsForATopicThatDoesNotExist(t *testing.T) {
	Parallel(t)
	for _, flags := range [][]string{nil, {"--group", Unique("group")}} {
		topic := Unique("topic")
		consume := troupe(t, append([]string{"consume", topic, "--count=1"}, flags...)...)
		require.NoError(t, consume.Start())
		Eventually(t, func(t *assert.CollectT) { assert.Contains(t, consume.ErrorOutput(t), topic+" does not exist yet") })
		troupe(t, "send", topic, "first").Succeeds(t)
		require.NoError(t, consume.Wait())
		assert.Equal(t, []string{"first"}, consume.Lines(t))
	}
}

func TestConsumeAsJSONGivesAllThatWasSent(t *testing.T) {
	Parallel(t)
	queue := NewQueue(t, SharedServer)
	receipt := troupe(t, "send", queue.Topic, "<订单>", "--tag=paid", "--key=a,b", "--key=c", "--property=sum=1+1=2", "--property=region=eu").Succeeds(t)[0]
	Put(t, Dial(t, SharedServer.Broker), queue, "\xff\x00")
	lines := troupe(t, "consume", queue.Topic, "--json", "--count=2").Succeeds(t)
	assert.Contains(t, lines[0], `{"id":"`+strings.Fields(receipt)[1]+`","topic":"`+queue.Topic+`"`)
	assert.Contains(t, lines[0], `"tag":"paid","keys":["a,b","c"],"orderKey":"troupe","properties":{"region":"eu","sum":"1+1=2"},"body":"<订单>"}`)
	assert.Contains(t, lines[1], `"bodyBase64":"/wA="}`)
	assert.NotContains(t, lines[1], `"body"`)
}

func TestConsumePrintsNoControlSequence(t *testing.T) {
	Parallel(t)
	queue, body := NewQueue(t, SharedServer), "é\x1b[2J\r\n\x7f\u009b\u202e"
	Put(t, Dial(t, SharedServer.Broker), queue, body, "\x9b")
	assert.Equal(t, []string{`é\x1b[2J\r\n\x7f\u009b\u202e`, `\x9b`}, troupe(t, "consume", queue.Topic, "--count=2").Succeeds(t))

	line := troupe(t, "consume", queue.Topic, "--count=1", "--json").Succeeds(t)[0]
	assert.NotRegexp(t, `[\p{Cc}\p{Cf}]`, line)
	var decoded struct{ Body string }
	require.NoError(t, json.Unmarshal([]byte(line), &decoded))
	assert.Equal(t, body, decoded.Body)
}

func TestConsumeFiltersByTag(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 1)
	for _, tag := range []string{"new", "paid", "a=1", "refunded"} {
		troupe(t, "send", topic, tag, "--tag", tag).Succeeds(t)
	}
	assert.Equal(t, []string{"paid", "refunded"}, troupe(t, "consume", topic, "--count=2", "--filter", "paid || refunded").Succeeds(t))
	assert.Equal(t, []string{"a=1"}, troupe(t, "consume", topic, "--count=1", "--filter", "a=1", "--sql=false").Succeeds(t))
}

func TestConsumeFiltersBySQL(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 1)
	for _, amount := range []string{"5", "500", "50", "5000"} {
		troupe(t, "send", topic, amount, "--property", "amount="+amount).Succeeds(t)
	}
	assert.Equal(t, []string{"500", "5000"}, troupe(t, "consume", topic, "--count=2", "--filter", "amount > 100").Succeeds(t))
}

func TestConsumeEndsOnSQLThatTheBrokerRefuses(t *testing.T) {
	Parallel(t)
	topic := NewTopic(t, SharedServer, 1)
	// As tags, each of these would be waited on for ever.
	for _, flags := range [][]string{{"--filter", "amount > >"}, {"--filter", "and and", "--sql", "--group", Unique("group")}} {
		assert.Regexp(t, `(?i)SQL|filter|invalid`, troupe(t, append([]string{"consume", topic}, flags...)...).Fails(t))
	}
}

func TestConsumeStartsWhereItIsTold(t *testing.T) {
	Parallel(t)
	queue, broker := NewQueue(t, SharedServer), Dial(t, SharedServer.Broker)
	Put(t, broker, queue, "old")
	between := time.UnixMilli(Must(broker.ReadAll(queue))(t)[0].StoreUnixMillis + 1)
	Eventually(t, func(t *assert.CollectT) { assert.True(t, time.Now().After(between)) })
	Put(t, broker, queue, "new")
	for from, want := range map[string]string{"FIRST": "old", "-2h": "old", between.Format(time.RFC3339Nano): "new"} {
		assert.Equal(t, []string{want}, troupe(t, "consume", queue.Topic, "--count=1", "--from", from).Succeeds(t), from)
	}

	consume := troupe(t, "consume", queue.Topic, "--from=last")
	require.NoError(t, consume.Start())
	Eventually(t, func(t *assert.CollectT) {
		Must(broker.Send(queue, rmqclient.Message{Body: []byte("live")}))(t)
		assert.NotEmpty(t, consume.Lines(t))
	})
	consume.Interrupt(t)
	assert.Equal(t, "live", consume.Lines(t)[0])
}

func TestGroupTakesEachMessageOnceOverRunsWithACount(t *testing.T) {
	Parallel(t)
	topic, group, bodies := NewTopic(t, SharedServer, 4), Unique("group"), Numbered("order", 100)
	troupe(t, "send", topic, "--order-key=").Reading(strings.Join(bodies, "\n")).Succeeds(t)
	var printed []string
	for _, count := range []int{1, 30, 7, 62} {
		printed = append(printed, troupe(t, "consume", topic, "--group", group, "--count", strconv.Itoa(count)).Succeeds(t)...)
	}
	assert.ElementsMatch(t, bodies, printed)
}

func TestGroupCommitsWhatWasPrintedOnCtrlC(t *testing.T) {
	Parallel(t)
	queue, group := NewQueue(t, SharedServer), Unique("group")
	bodies := Numbered(strings.Repeat("x", 1000), 2000) // more than a pipe holds
	troupe(t, "send", queue.Topic).Reading(strings.Join(bodies, "\n")).Succeeds(t)
	consume := troupe(t, "consume", queue.Topic, "--group", group)
	consume.Stdout = nil
	pipe := Must(consume.StdoutPipe())(t)
	require.NoError(t, consume.Start())
	Must(pipe.Read(make([]byte, 1)))(t)
	require.NoError(t, consume.Process.Signal(os.Interrupt))
	printed := strings.Count(string(Must(io.ReadAll(pipe))(t)), "\n")
	require.NoError(t, consume.Wait())
	assert.EqualValues(t, printed, Must(Dial(t, SharedServer.Broker).GroupOffset(group, queue))(t))
}

// It runs alone: a child that another test is just starting would briefly hold the pipe open.
func TestGroupDoesNotCommitWhatAClosedPipeRefused(t *testing.T) {
	require.NoError(t, DependOnSources())
	queue, group, broker := NewQueue(t, SharedServer), Unique("group"), Dial(t, SharedServer.Broker)
	Put(t, broker, queue, "a", "b")
	consume := troupe(t, "consume", queue.Topic, "--group", group)
	consume.Stdout = nil
	pipe := Must(consume.StdoutPipe())(t)
	require.NoError(t, consume.Start())
	Must(io.ReadFull(pipe, make([]byte, len("a\nb\n"))))(t)
	require.NoError(t, pipe.Close())
	Put(t, broker, queue, "c", "d")
	require.NoError(t, consume.Wait())
	assert.Empty(t, consume.ErrorOutput(t))
	assert.EqualValues(t, 2, Must(broker.GroupOffset(group, queue))(t))
}
