package e2e

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

func dialSDK(t *testing.T, nameServer string, options ...client.Option) *client.Client {
	t.Helper()
	mq := must(client.Dial(t.Context(), nameServer, options...))(t)
	t.Cleanup(func() { assert.NoError(t, mq.Close()) })
	return mq
}

// sdkInbox is an SDK consumer and all that it has received.
type sdkInbox struct {
	// leave returns once the consumer has committed and left its group.
	leave    func()
	mu       sync.Mutex
	received []*client.Delivery
}

func consumeSDK(t *testing.T, mq *client.Client, group, topic string, options ...client.ConsumeOption) *sdkInbox {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	in := &sdkInbox{leave: func() { cancel(); running.Wait() }}
	running.Go(func() {
		assert.NoError(t, mq.Consume(ctx, group, topic, in.receive, append(options, client.FromFirst())...))
	})
	t.Cleanup(in.leave)
	return in
}

func (in *sdkInbox) receive(_ context.Context, d *client.Delivery) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.received = append(in.received, d)
	return nil
}

func (in *sdkInbox) deliveries() []*client.Delivery {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.received)
}

func (in *sdkInbox) bodies() (bodies []string) {
	for _, d := range in.deliveries() {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

// await waits until the inbox holds these bodies, in this order, and no others.
func (in *sdkInbox) await(t *testing.T, bodies ...string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) { assert.Equal(t, bodies, in.bodies()) })
}

func TestSameSDKCodeRunsEmbeddedAndRemote(t *testing.T) {
	parallel(t)
	t.Run("embedded", func(t *testing.T) {
		node := must(cluster.Start(t.Context(), cluster.Config{Dir: t.TempDir(), FreePorts: true, Log: slog.New(slog.DiscardHandler)}))(t)
		t.Cleanup(func() { assert.NoError(t, node.Close()) })
		assertSDKSendsResumesAndSeeks(t, node.NameServer())
	})
	t.Run("separate process", func(t *testing.T) { assertSDKSendsResumesAndSeeks(t, shared.NameServer) })
}

func assertSDKSendsResumesAndSeeks(t *testing.T, nameServer string) {
	mq, topic, group := dialSDK(t, nameServer), unique("topic"), unique("group")
	message := func(tag, body string) client.Message {
		return client.Message{Topic: topic, Tag: tag, Body: []byte(body), OrderKey: "customer-7"}
	}
	in := consumeSDK(t, mq, group, topic, client.Ordered(), client.Tags("paid"))
	must(mq.Send(t.Context(), message("paid", "sync")))(t)
	batch := must(mq.SendBatch(t.Context(), []client.Message{message("new", "unwanted"), message("paid", "batch")}))(t)
	must(mq.SendAsync(t.Context(), message("paid", "async")).Result())(t)
	in.await(t, "sync", "batch", "async")
	in.leave()

	require.NoError(t, mq.SendOneWay(t.Context(), message("paid", "one-way")))
	consumeSDK(t, mq, group, topic, client.Ordered(), client.Tags("paid")).await(t, "one-way")

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reader := must(mq.NewReader(ctx, "", topic))(t)
	defer reader.Close()
	require.NoError(t, reader.Seek(ctx, batch[0].Queue, batch[0].Offset))
	assert.Equal(t, batch[0].ID, must(reader.Next(ctx))(t).ID)
}

const (
	module = "github.com/troupemq/troupe"

	outsideProgram = `package main

import (
	"context"
	"os"

	"github.com/troupemq/troupe/actors/client"
)

func main() {
	mq, err := client.Dial(context.Background(), os.Args[1])
	if err != nil {
		panic(err)
	}
	defer mq.Close()
	if _, err := mq.Send(context.Background(), client.Message{Topic: os.Args[2], Body: []byte("from outside")}); err != nil {
		panic(err)
	}
}
`
)

func TestOutsideModuleBuildsOnTheSDKWithoutTheServer(t *testing.T) {
	parallel(t)
	dir, checkout := t.TempDir(), must(filepath.Abs("../.."))(t)
	goTool := func(dir string, args ...string) []string {
		var complaints strings.Builder
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Stderr, cmd.Env = dir, &complaints, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS=-buildvcs=false")
		output, err := cmd.Output()
		require.NoError(t, err, complaints.String())
		return strings.Fields(string(output))
	}
	// Offline, it can have only the versions that the checkout has.
	for _, name := range []string{"go.mod", "go.sum"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), must(os.ReadFile(filepath.Join(checkout, name)))(t), 0o600))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(outsideProgram), 0o600))
	goTool(dir, "mod", "edit", "-module=example.com/shop", "-require="+module+"@v0.0.0", "-replace="+module+"="+checkout)

	queue := newQueue(t, shared)
	goTool(dir, "run", ".", shared.NameServer, queue.Topic)
	awaitBodies(t, dial(t, shared.Broker), queue, "from outside") // a connection would not stay open through a slow build

	assert.Empty(t, serverPackages(goTool(dir, "list", "-deps", ".")))
	assert.Subset(t, serverPackages(goTool(checkout, "list", "-deps", "./cmd/troupe")),
		[]string{module + "/storage", module + "/actors", module + "/cluster", "github.com/spf13/cobra"}, "the check must be able to fail")
}

// serverPackages picks out what a program that only uses the SDK must not have to compile.
func serverPackages(packages []string) []string {
	sdk := []string{"actors/client", "actors/internal/guard", "actors/internal/kit", "actors/internal/unpack", "messages", "remote/link"}
	return slices.DeleteFunc(packages, func(name string) bool {
		if own, ok := strings.CutPrefix(name, module+"/"); ok {
			return slices.Contains(sdk, own)
		}
		return !strings.Contains(name, "raft") && !strings.Contains(name, "cobra") && !strings.Contains(name, "bbolt")
	})
}
