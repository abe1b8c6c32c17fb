package e2e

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
	"github.com/troupemq/troupe/cmd/internal/lean"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// estate is a cluster of two brokers, and a test that operates it. The first broker is in the name server's process.
type estate struct {
	*testing.T
	a, b *process.Server
}

func startEstate(t *testing.T, settings ...string) estate {
	t.Helper()
	a := startTroupe(t, settings...)
	b := must(process.TroupeBroker(binary, t.TempDir(), a.NameServer, append(settings, "brokerName=broker-b")...))(t)
	closeAfter(t, b)
	require.NoError(t, b.Start())
	return estate{t, a, b}
}

// share runs a subtest beside the others.
func (e estate) share(name string, test func(estate)) {
	e.Run(name, func(t *testing.T) {
		t.Parallel()
		test(estate{t, e.a, e.b})
	})
}

// outcome is a finished run of the binary.
type outcome struct {
	stdout, stderr string
	status         int
}

// try splits its first text into words, and takes the others as they are. Its input is a pipe that stays open.
func (e estate) try(words string, more ...string) outcome {
	ctx, cancel := context.WithTimeout(e.Context(), loadPatience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, binary, append(strings.Fields(words), more...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), "NAMESRV_ADDR="+e.a.NameServer, "TZ=UTC", "GORACE=atexit_sleep_ms=0"), &stdout, &stderr
	if _, err := cmd.StdinPipe(); err != nil {
		return outcome{stderr: err.Error(), status: -1}
	}
	_ = cmd.Run() // the status says
	e.Logf("$ troupe %s\n%s%s", strings.Join(cmd.Args[1:], " "), &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

var padding = regexp.MustCompile(` +`)

// ok returns what a command printed, with single spaces between its cells.
func (e estate) ok(words string, more ...string) string {
	e.Helper()
	ran := e.try(words, more...)
	require.Zero(e, ran.status, ran.stderr)
	return padding.ReplaceAllString(ran.stdout, " ")
}

// refuses requires that a command fails with a complaint, and prints nothing else.
func (e estate) refuses(complaint, words string, more ...string) {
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

func (e estate) rows(words string, more ...string) []object {
	e.Helper()
	ran := e.try(words, append(more, "--json")...)
	require.Zero(e, ran.status, ran.stderr)
	return decodeLines(e, ran.stdout)
}

func (e estate) one(words string, more ...string) object {
	e.Helper()
	rows := e.rows(words, more...)
	require.Len(e, rows, 1)
	return rows[0]
}

// await repeats a command with --json until check finds no fault in its rows.
func (e estate) await(words string, check func(*assert.CollectT, []object)) {
	e.Helper()
	require.EventuallyWithT(e, func(t *assert.CollectT) {
		ran := e.try(words + " --json")
		require.Zero(t, ran.status, ran.stderr)
		check(t, decodeLines(t, ran.stdout))
	}, loadPatience/2, 10*pollEvery)
}

// awaitOne waits until a command prints one row, which has these fields.
func (e estate) awaitOne(words string, fields object) {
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
func (e estate) topic() string {
	e.Helper()
	topic := unique("topic")
	e.ok("topic create --queues 1", topic)
	return topic
}

// fill sends the same bodies to each broker.
func (e estate) fill(topic string, bodies ...string) {
	e.Helper()
	for _, server := range []*process.Server{e.a, e.b} {
		put(e.T, dial(e.T, server.Broker), lean.Queue{Topic: topic}, bodies...)
	}
}

// handle runs an SDK consumer whose handler is a judge, and keeps all that it is given.
func (e estate) handle(group, topic string, judge func(*client.Delivery) error, options ...client.ConsumeOption) *sdkInbox {
	mq := dialSDK(e.T, e.a.NameServer)
	ctx, cancel := context.WithCancel(e.Context())
	var running sync.WaitGroup
	in := &sdkInbox{leave: func() { cancel(); running.Wait() }}
	running.Go(func() {
		assert.NoError(e, mq.Consume(ctx, group, topic, func(ctx context.Context, d *client.Delivery) error {
			return cmp.Or(judge(d), in.receive(ctx, d))
		}, append(options, client.FromFirst())...))
	})
	e.Cleanup(in.leave)
	return in
}

func accept(*client.Delivery) error { return nil }

func (in *sdkInbox) awaitCount(t *testing.T, count int) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Len(t, in.deliveries(), count) }, loadPatience/2, pollEvery)
}
