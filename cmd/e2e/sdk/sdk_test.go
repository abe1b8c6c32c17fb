package sdk

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestSameSDKCodeRunsEmbeddedAndRemote(t *testing.T) {
	Parallel(t)
	t.Run("embedded", func(t *testing.T) {
		node := Must(cluster.Start(t.Context(), cluster.Config{Dir: t.TempDir(), FreePorts: true, Log: slog.New(slog.DiscardHandler)}))(t)
		t.Cleanup(func() { assert.NoError(t, node.Close()) })
		assertSDKSendsResumesAndSeeks(t, node.NameServer())
	})
	t.Run("separate process", func(t *testing.T) { assertSDKSendsResumesAndSeeks(t, SharedServer.NameServer) })
}

func assertSDKSendsResumesAndSeeks(t *testing.T, nameServer string) {
	mq, topic, group := DialSDK(t, nameServer), Unique("topic"), Unique("group")
	message := func(tag, body string) client.Message {
		return client.Message{Topic: topic, Tag: tag, Body: []byte(body), OrderKey: "customer-7"}
	}
	in := ConsumeSDK(t, mq, group, topic, client.Ordered(), client.Tags("paid"))
	Must(mq.Send(t.Context(), message("paid", "sync")))(t)
	batch := Must(mq.SendBatch(t.Context(), []client.Message{message("new", "unwanted"), message("paid", "batch")}))(t)
	Must(mq.SendAsync(t.Context(), message("paid", "async")).Result())(t)
	in.Await(t, "sync", "batch", "async")
	in.Leave()

	require.NoError(t, mq.SendOneWay(t.Context(), message("paid", "one-way")))
	ConsumeSDK(t, mq, group, topic, client.Ordered(), client.Tags("paid")).Await(t, "one-way")

	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	reader := Must(mq.NewReader(ctx, "", topic))(t)
	defer reader.Close()
	require.NoError(t, reader.Seek(ctx, batch[0].Queue, batch[0].Offset))
	assert.Equal(t, batch[0].ID, Must(reader.Next(ctx))(t).ID)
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
	Parallel(t)
	dir, checkout := t.TempDir(), Must(filepath.Abs("../../.."))(t)
	goTool := func(dir string, args ...string) []string {
		var complaints strings.Builder
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Stderr, cmd.Env = dir, &complaints, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS="+os.Getenv("GOFLAGS")+" -buildvcs=false")
		output, err := cmd.Output()
		require.NoError(t, err, complaints.String())
		return strings.Fields(string(output))
	}
	// Offline, it can have only the versions that the checkout has.
	for _, name := range []string{"go.mod", "go.sum"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), Must(os.ReadFile(filepath.Join(checkout, name)))(t), 0o600))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(outsideProgram), 0o600))
	goTool(dir, "mod", "edit", "-module=example.com/shop", "-require="+module+"@v0.0.0", "-replace="+module+"="+checkout)

	queue := NewQueue(t, SharedServer)
	goTool(dir, "run", ".", SharedServer.NameServer, queue.Topic)
	AwaitBodies(t, Dial(t, SharedServer.Broker), queue, "from outside") // a connection would not stay open through a slow build

	assert.Empty(t, serverPackages(goTool(dir, "list", "-deps", ".")))
	assert.Subset(t, serverPackages(goTool(checkout, "list", "-deps", "./cmd/troupe")),
		[]string{module + "/storage", module + "/actors", module + "/cluster", "github.com/spf13/cobra"}, "the check must be able to fail")
}

// serverPackages picks out what a program that only uses the SDK must not have to compile.
func serverPackages(packages []string) []string {
	sdk := []string{"actors/client", "actors/runtime", "actors/internal/guard", "actors/internal/actorkit",
		"messages", "messages/budget", "messages/buffer", "messages/collect", "messages/incident", "messages/local", "messages/rpc", "messages/unpack",
		"remote/link", "remote/link/internal/grpccall", "remote/internal/edge", "remote/internal/socket"}
	return slices.DeleteFunc(packages, func(name string) bool {
		if own, ok := strings.CutPrefix(name, module+"/"); ok {
			return slices.Contains(sdk, own) || strings.HasPrefix(own, "actors/client/")
		}
		return !strings.Contains(name, "raft") && !strings.Contains(name, "cobra") && !strings.Contains(name, "bbolt")
	})
}
