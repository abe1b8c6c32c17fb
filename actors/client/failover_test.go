//go:build unix

package client_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster"
)

const nodeVariable = "CLIENT_TEST_NODE"

// With nodeVariable set, the test binary is a node that prints its address and runs until its input ends.
func init() {
	encoded := os.Getenv(nodeVariable)
	if encoded == "" {
		return
	}
	var config cluster.Config
	if err := json.Unmarshal([]byte(encoded), &config); err != nil {
		panic(err)
	}
	config.Log = slog.New(slog.DiscardHandler)
	node, err := cluster.Start(context.Background(), config)
	if err != nil {
		panic(err)
	}
	fmt.Println(node.Broker())
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func startProcess(t *testing.T, config cluster.Config) (address string, _ *os.Process) {
	encoded, err := json.Marshal(placed(t, config))
	require.NoError(t, err)
	binary, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), binary)
	cmd.Env, cmd.Stderr = append(os.Environ(), nodeVariable+"="+string(encoded)), os.Stderr
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	address, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(address), cmd.Process
}

func TestClientGetsThroughTheLossOfALeader(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			names, members := startNameServer(t), map[string]*os.Process{}
			for _, settings := range votingSettings(t, "mappedFileSizeCommitLog=8388608") {
				address, process := startProcess(t, cluster.Config{Role: cluster.BrokerOnly, NameServers: names.NameServer(), Set: settings})
				members[address] = process
			}
			leader := members[awaitLeader(t, names, 2)]
			mq := dial(t, names.NameServer(), client.WithSendTimeout(patience))
			var concurrent, ordered recorder
			consume(t, mq, concurrent.handle)
			consumeAs(t, mq, "audit", topic, ordered.handle, client.Ordered())
			l := startLoad(t, mq)
			eventually(t, "both consumers run", func() bool { return len(concurrent.list()) > 50 && len(ordered.list()) > 50 })

			require.NoError(t, leader.Signal(signal))
			lost := time.Now()
			for range 2 { // the first may have been answered before the signal took effect
				_, err := mq.Send(t.Context(), text("/next"))
				require.NoError(t, err)
			}
			t.Log("acknowledged after", time.Since(lost))
			concurrent.await(t, "/next")
			t.Log("consumed after", time.Since(lost))
			_ = leader.Signal(syscall.SIGCONT) // a killed one may be gone
			l.awaitMore(t)
			sent := l.stop()
			concurrent.await(t, sent...)
			ordered.await(t, sent...)
			requireOrder(t, ordered.list())
		})
	}
}
