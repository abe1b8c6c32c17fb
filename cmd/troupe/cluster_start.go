package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/admin"
)

const trialBroker = "broker-a"

// trial is a voting group on one machine. Its members are child processes, so that one can be killed.
type trial struct {
	*cluster.Config
	nameServerPort int
	ports          []int
	restartAfter   time.Duration

	cmd      *cobra.Command
	printing sync.Mutex
}

func startClusterCommand(config *cluster.Config) *cobra.Command {
	t := &trial{Config: config}
	t.cmd = &cobra.Command{
		Use:   "cluster",
		Short: "Run a name server and a voting group of three on loopback, to try failover",
		Long: `Run a name server and a voting group of three on loopback, to try failover.

Each member is a process of its own. Kill one: it is started again after a while.
-c and --set go to every member, and their folders are in the data folder.`,
		Example: `  troupe start cluster
  troupe start cluster --restart-after 1m --data /tmp/trial`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return t.run(cmd.Context()) },
	}
	flags := t.cmd.Flags()
	flags.IntVar(&t.nameServerPort, "namesrv-port", 9876, "the name server's `port`")
	flags.IntSliceVar(&t.ports, "broker-ports", []int{10911, 10921, 10931}, "each member's listenPort; the members meet on the `ports` one above")
	flags.DurationVar(&t.restartAfter, "restart-after", 15*time.Second, "how long a member that has ended stays down")
	return t.cmd
}

func (t *trial) run(ctx context.Context) (err error) {
	switch {
	case t.NameServers != "":
		return errors.New("troupe start cluster runs its own name server, so it takes no -n")
	case len(t.ports) != 3:
		return errors.New("--broker-ports takes three ports, such as 10911,10921,10931")
	}
	t.Dir = cmp.Or(t.Dir, filepath.Join("troupe-data", "cluster"))
	nameServer, err := cluster.Start(ctx, cluster.Config{Role: cluster.NameServerOnly, Dir: t.Dir,
		Set: []string{fmt.Sprintf("listenPort=%d", t.nameServerPort)}, Log: slog.New(slog.NewTextHandler(t.cmd.ErrOrStderr(), nil))})
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "--set listenPort=", "--namesrv-port "))
	}
	defer func() { err = errors.Join(err, nameServer.Close()) }()
	t.NameServers = nameServer.NameServer()
	t.say("%-13s%s\n%-13s%s", "Name server", t.NameServers, "Data", printable(t.Dir))

	var members sync.WaitGroup
	defer members.Wait()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	for i := range t.ports {
		members.Go(func() { stop(t.keep(running, i)) })
	}
	if t.awaitLeader(running) {
		t.say("%-13s%s", "SEND_OK", "means synced by two of the three members")
		t.say("Troupe is ready. Watch it with \"troupe cluster status -n %s\", and kill a member. Press Ctrl-C to stop it.", t.NameServers)
	}
	if <-running.Done(); ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

func (t *trial) say(format string, args ...any) {
	t.printing.Lock()
	defer t.printing.Unlock()
	fmt.Fprintf(t.cmd.OutOrStdout(), format+"\n", args...)
}

func (t *trial) awaitLeader(ctx context.Context) bool {
	const pause, patience = 50 * time.Millisecond, 10 * time.Second
	c := admin.Dial(t.NameServers)
	defer c.Close()
	defer time.AfterFunc(patience, func() {
		t.say("No leader is seen yet. This trial does not work with access control or enforced TLS.")
	}).Stop()
	for ; ctx.Err() == nil; time.Sleep(pause) {
		if group, err := c.Group(ctx, trialBroker); err == nil && group.Head != nil && group.Head.RouteID == 0 {
			return true
		}
	}
	return false
}

// keep runs a member until ctx ends. It gives up if the member has never been ready.
func (t *trial) keep(ctx context.Context, index int) error {
	name := fmt.Sprintf("n%d", index)
	for first := true; ; first = false {
		ready, err := t.runMember(ctx, name, t.ports[index])
		if ctx.Err() != nil {
			return nil
		} else if first && !ready {
			return fmt.Errorf("member %s did not start (%w); if a port is taken, choose others with --broker-ports", name, err)
		}
		t.say("Member %s has ended, and starts again in %v.", name, t.restartAfter)
		select {
		case <-time.After(t.restartAfter):
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *trial) arguments(name string, port int) []string {
	var peers []string
	for i, port := range t.ports {
		peers = append(peers, fmt.Sprintf("n%d-127.0.0.1:%d", i, port+1))
	}
	args := []string{"start", "broker", "--" + stopAtEOF, "--config=" + t.File, "--namesrv=" + t.NameServers, "--data=" + filepath.Join(t.Dir, name)}
	for _, setting := range slices.Concat(t.Set, []string{"brokerName=" + trialBroker, "bindAddress=127.0.0.1", "brokerIP1=127.0.0.1",
		fmt.Sprintf("listenPort=%d", port), "enableDLegerCommitLog=true", "dLegerPeers=" + strings.Join(peers, ";"), "dLegerSelfId=" + name}) {
		args = append(args, "--set="+setting)
	}
	return args
}

// runMember passes on a member's log under its name. The member stops when its input
// ends, which it also does if this process is killed.
func (t *trial) runMember(ctx context.Context, name string, port int) (ready bool, _ error) {
	binary, err := os.Executable()
	if err != nil {
		return false, err
	}
	child := exec.CommandContext(ctx, binary, t.arguments(name, port)...)
	input, inputErr := child.StdinPipe()
	output, outputErr := child.StdoutPipe()
	log, logErr := child.StderrPipe()
	if err := errors.Join(inputErr, outputErr, logErr); err != nil {
		return false, err
	}
	child.Cancel = input.Close
	if err := child.Start(); err != nil {
		return false, err
	}
	var relaying sync.WaitGroup
	relaying.Go(func() { eachLine(log, func(line string) { fmt.Fprintln(t.cmd.ErrOrStderr(), name, line) }) })
	eachLine(output, func(line string) {
		if line == readyLine {
			ready = true
			t.say("%-13s127.0.0.1:%d, process %d", "Member "+name, port, child.Process.Pid)
		}
	})
	relaying.Wait()
	return ready, cmp.Or(child.Wait(), errors.New("it has stopped"))
}

func eachLine(source io.Reader, do func(string)) {
	for lines := bufio.NewReader(source); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		do(strings.TrimSuffix(line, "\n"))
	}
}
