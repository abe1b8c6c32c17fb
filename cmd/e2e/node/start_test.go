package node

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	"github.com/troupemq/troupe/cmd/internal/rmqclient"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestStartSaysWhereItListensAndKeepsData(t *testing.T) {
	Parallel(t)
	server := StartTroupe(t)
	for _, fact := range []string{server.NameServer, server.Broker, server.Dir, "means synced to disk"} {
		assert.Contains(t, server.Stdout(), fact)
	}
	// Ready means that the routes are there already.
	Must(Dial(t, server.NameServer).Route("TBW102"))(t)
	assert.NoError(t, server.Stop())
}

func TestBadFlushDiskTypeStopsTheStart(t *testing.T) {
	Parallel(t)
	output := refusedStart(t, t.TempDir(), "flushDiskType=SYNC")
	assert.Contains(t, output, "flushDiskType")
	assert.Regexp(t, `\bSYNC\b`, output)
}

func TestSecondProcessOnAFolderIsRefused(t *testing.T) {
	Parallel(t)
	first := StartTroupe(t, SmallSegments)
	queue, broker := NewQueue(t, first), Dial(t, first.Broker)
	Put(t, broker, queue, "before")
	require.NoError(t, first.WhileFrozen(func() { assert.Contains(t, refusedStart(t, first.Dir, SmallSegments), first.Dir) }))
	Put(t, broker, queue, "after")
	assert.Equal(t, []string{"before", "after"}, BodiesOf(Must(broker.ReadAll(queue))(t)))
}

func TestFolderWithARocketMQStoreIsRefused(t *testing.T) {
	Parallel(t)
	zeros := func(count int) string { return strings.Repeat("\x00", count) }
	// RocketMQ's log begins with a record: size, magic number, fixed fields, body, topic, properties.
	record := "\x00\x00\x00\x66\xda\xa3\x20\xa7" + zeros(76) + "\x00\x00\x00\x05hello" + "\x06orders" + "\x00\x00"
	dir := t.TempDir()
	for name, content := range map[string]string{
		"commitlog/00000000000000000000":             record + zeros(1<<20-len(record)),
		"consumequeue/orders/0/00000000000000000000": zeros(8) + "\x00\x00\x00\x66" + zeros(5988),
		"config/topics.json":                         `{"topicConfigTable":{}}`,
		"checkpoint":                                 zeros(4096),
		"lock":                                       "lock",
	} {
		file := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
		require.NoError(t, os.WriteFile(file, []byte(content), 0o644))
	}
	output := refusedStart(t, dir)
	assert.Contains(t, output, dir)
	assert.Contains(t, strings.ReplaceAll(output, dir, ""), "RocketMQ")
}

// refusedStart requires a start to fail and to leave dir as it was, and returns what it printed.
func refusedStart(t *testing.T, dir string, settings ...string) string {
	t.Helper()
	before := describeTree(t, dir)
	var refusal *process.StartError
	require.ErrorAs(t, NewTroupe(t, dir, settings...).Start(), &refusal)
	assert.Positive(t, refusal.ExitCode)
	assert.NotContains(t, refusal.Output, "goroutine ", "a refusal is not a panic")
	assert.Equal(t, before, describeTree(t, dir))
	return refusal.Output
}

// describeTree gives the time and content of everything under dir.
func describeTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content []byte
		if !info.IsDir() {
			content, err = os.ReadFile(path)
		}
		tree[path] = fmt.Sprintf("%s %x", info.ModTime(), sha256.Sum256(content))
		return err
	}))
	return tree
}

func TestNameServerAndBrokerWorkAsTwoProcesses(t *testing.T) {
	Parallel(t)
	nameServer := Must(process.TroupeNameServer(Binary, t.TempDir()))(t)
	KillAfter(t, nameServer)
	require.NoError(t, nameServer.Start())
	broker := Must(process.TroupeBroker(Binary, t.TempDir(), nameServer.NameServer))(t)
	KillAfter(t, broker)
	require.NoError(t, broker.Start())
	queue := rmqclient.Queue{Topic: NewTopic(t, broker, 2)}
	Put(t, Dial(t, broker.Broker), queue, "across processes")

	broker.Kill()
	AwaitNoRoute(t, broker, queue.Topic)
	require.NoError(t, broker.Start())
	AwaitRoute(t, broker, queue.Topic, 2)
	assert.Equal(t, []string{"across processes"}, BodiesOf(Must(Dial(t, broker.Broker).ReadAll(queue))(t)))

	nameServer.Kill()
	require.NoError(t, nameServer.Start())
	AwaitRoute(t, broker, queue.Topic, 2)

	assert.NoError(t, broker.Stop())
	AwaitNoRoute(t, broker, queue.Topic)
	assert.NoError(t, nameServer.Stop())
}
