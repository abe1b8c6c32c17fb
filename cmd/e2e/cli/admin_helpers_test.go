package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// twoBrokers is a cluster of two brokers, and a test that operates it. The first broker is in the name server's process.
type twoBrokers struct {
	*testing.T
	a, b *process.Server
}

func startTwoBrokers(t *testing.T, settings ...string) twoBrokers {
	t.Helper()
	a := StartTroupe(t, settings...)
	b := Must(process.TroupeBroker(Binary, t.TempDir(), a.NameServer, append(settings, "brokerName=broker-b")...))(t)
	KillAfter(t, b)
	require.NoError(t, b.Start())
	return twoBrokers{t, a, b}
}

// runParallel runs a subtest beside the others.
func (e twoBrokers) runParallel(name string, test func(twoBrokers)) {
	e.Run(name, func(t *testing.T) {
		t.Parallel()
		test(twoBrokers{t, e.a, e.b})
	})
}

// commandResult is a finished run of the binary.
type commandResult struct {
	stdout, stderr string
	status         int
}

// try splits its first text into words, and takes the others as they are. Its input is a pipe that stays open.
func (e twoBrokers) try(words string, more ...string) commandResult {
	ctx, cancel := context.WithTimeout(e.Context(), LoadTimeout)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, Binary, append(strings.Fields(words), more...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), "NAMESRV_ADDR="+e.a.NameServer, "TZ=UTC", "GORACE=atexit_sleep_ms=0"), &stdout, &stderr
	if _, err := cmd.StdinPipe(); err != nil {
		return commandResult{stderr: err.Error(), status: -1}
	}
	_ = cmd.Run() // the status says
	e.Logf("$ troupe %s\n%s%s", strings.Join(cmd.Args[1:], " "), &stdout, &stderr)
	return commandResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

var padding = regexp.MustCompile(` +`)

// ok returns what a command printed, with single spaces between its cells.
func (e twoBrokers) ok(words string, more ...string) string {
	e.Helper()
	ran := e.try(words, more...)
	require.Zero(e, ran.status, ran.stderr)
	return padding.ReplaceAllString(ran.stdout, " ")
}

// refuses requires that a command fails with a complaint, and prints nothing else.
func (e twoBrokers) refuses(complaint, words string, more ...string) {
	e.Helper()
	ran := e.try(words, more...)
	assert.Equal(e, 1, ran.status)
	assert.Contains(e, ran.stderr, complaint)
	assert.Empty(e, ran.stdout)
}

// object is a line of JSON as a script sees it.
type object = map[string]any

func decodeLines(t require.TestingT, output string) (objects []object) {
	for line := range strings.Lines(output) {
		var decoded object
		require.NoError(t, json.Unmarshal([]byte(line), &decoded))
		objects = append(objects, decoded)
	}
	return objects
}

func (e twoBrokers) rows(words string, more ...string) []object {
	e.Helper()
	ran := e.try(words, append(more, "--json")...)
	require.Zero(e, ran.status, ran.stderr)
	return decodeLines(e, ran.stdout)
}

func (e twoBrokers) one(words string, more ...string) object {
	e.Helper()
	rows := e.rows(words, more...)
	require.Len(e, rows, 1)
	return rows[0]
}

// await repeats a command with --json until check finds no fault in its rows.
func (e twoBrokers) await(words string, check func(*assert.CollectT, []object)) {
	e.Helper()
	require.EventuallyWithT(e, func(t *assert.CollectT) {
		ran := e.try(words + " --json")
		require.Zero(t, ran.status, ran.stderr)
		check(t, decodeLines(t, ran.stdout))
	}, LoadTimeout/2, 10*PollEvery)
}

// awaitOne waits until a command prints one row, which has these fields.
func (e twoBrokers) awaitOne(words string, fields object) {
	e.Helper()
	e.await(words, func(t *assert.CollectT, rows []object) {
		require.Len(t, rows, 1)
		assert.Subset(t, rows[0], fields)
	})
}

// column picks one field of each row, in a list or in a field that holds one.
func column[Row any](rows []Row, field string) (values []any) {
	for _, row := range rows {
		values = append(values, any(row).(object)[field])
	}
	return values
}

// topic has one queue on each broker.
func (e twoBrokers) topic() string {
	e.Helper()
	topic := Unique("topic")
	e.ok("topic create --queues 1", topic)
	return topic
}

// fill sends the same bodies to each broker.
func (e twoBrokers) fill(topic string, bodies ...string) {
	e.Helper()
	for _, server := range []*process.Server{e.a, e.b} {
		Put(e.T, Dial(e.T, server.Broker), rmqclient.Queue{Topic: topic}, bodies...)
	}
}

// handle runs an SDK consumer with a handler, and keeps all that it is given.
func (e twoBrokers) handle(group, topic string, handler func(*client.Delivery) error, options ...client.ConsumeOption) *SDKInbox {
	mq := DialSDK(e.T, e.a.NameServer)
	ctx, cancel := context.WithCancel(e.Context())
	var running sync.WaitGroup
	in := &SDKInbox{Leave: func() { cancel(); running.Wait() }}
	running.Go(func() {
		assert.NoError(e, mq.Consume(ctx, group, topic, func(ctx context.Context, d *client.Delivery) error {
			return cmp.Or(handler(d), in.Receive(ctx, d))
		}, append(options, client.FromFirst())...))
	})
	e.Cleanup(in.Leave)
	return in
}

func accept(*client.Delivery) error { return nil }
