// Package node has the commands that run nodes and change a broker's replicas: start, health, demo and cluster.
package node

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cluster"
)

const (
	readyLine = "Troupe is ready. Press Ctrl-C to stop it."
	// stopAtEOF is the flag with which troupe start cluster ties its members' lives to its own.
	stopAtEOF = "stop-at-end-of-input"

	heapFloorBytes = 24 << 20
)

func StartCommand() *cobra.Command {
	var config cluster.Config
	var tied bool
	var logFormat, logLevel string
	run := func(role cluster.Role) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) error {
			config.Role, config.Env = role, os.Environ()
			var err error
			config.Log, err = newLogger(cmd.ErrOrStderr(), logFormat, logLevel)
			if err != nil {
				return err
			}
			stop := awaitStop(cmd.Context())
			defer stop.atOnce()
			if tied {
				go func() {
					_, _ = io.Copy(io.Discard, cmd.InOrStdin())
					stop.atOnce()
				}()
			}
			return runNode(stop, cmd, config)
		}
	}
	start := &cobra.Command{
		Use:   "start",
		Short: "Run a name server and a broker in one process",
		Example: `  troupe start
  troupe start -c broker.conf --set fileReservedTime=168
  troupe start namesrv
  troupe start broker -n "10.0.0.1:9876;10.0.0.2:9876" --data /var/lib/troupe
  troupe start cluster`,
		Args: cobra.NoArgs,
		RunE: run(cluster.Both),
	}
	start.AddCommand(
		&cobra.Command{Use: "namesrv", Short: "Run a name server", Args: cobra.NoArgs, RunE: run(cluster.NameServerOnly)},
		&cobra.Command{Use: "broker", Short: "Run a broker", Args: cobra.NoArgs, RunE: run(cluster.BrokerOnly)},
		startClusterCommand(&config),
	)
	flags := start.PersistentFlags()
	flags.StringVarP(&config.NameServers, "namesrv", "n", "", "name servers to register with, as `host:port;host:port`")
	flags.StringVar(&logFormat, "log-format", "text", "`text` or json")
	flags.StringVar(&logLevel, "log-level", "info", "the least `level` to log: debug, info, warn or error")
	flags.BoolVar(&tied, stopAtEOF, false, "stop when standard input ends")
	flags.Lookup(stopAtEOF).Hidden = true
	addSettingsFlags(start, &config)
	return start
}

// addSettingsFlags adds the flags that say where a node's settings come from.
func addSettingsFlags(cmd *cobra.Command, config *cluster.Config) {
	flags := cmd.PersistentFlags()
	flags.StringVarP(&config.File, "config", "c", "", "RocketMQ's broker.conf or namesrv.properties `file`")
	flags.StringVar(&config.Dir, "data", "", "data `folder` (default ./troupe-data)")
	flags.StringArrayVar(&config.Set, "set", nil, "a setting as `KEY=VALUE`, which beats the file; may be repeated")
}

func newLogger(to io.Writer, format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level %q: must be debug, info, warn or error", levelName)
	}
	switch options := (&slog.HandlerOptions{Level: level}); strings.ToLower(format) {
	case "text":
		return slog.New(slog.NewTextHandler(to, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(to, options)), nil
	}
	return nil, fmt.Errorf("--log-format %q: must be text or json", format)
}

func runNode(stop *stopOrders, cmd *cobra.Command, config cluster.Config) error {
	// Go does not see a cgroup's limit. The rest is for the file cache and the sockets, which count against it too.
	if _, err := memlimit.Set(memlimit.WithRatio(0.75)); err != nil {
		config.Log.Debug("no memory limit is known", "error", err)
	}
	// A node keeps so little that it would collect garbage hundreds of times a second. This
	// counts as live but is never touched, so it takes no memory itself. It does count against a limit.
	defer runtime.KeepAlive(make([]byte, min(heapFloorBytes, debug.SetMemoryLimit(-1)/16)))
	node, err := cluster.Start(stop.asked, config)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%v%s\n", node, readyLine)
	<-stop.asked.Done()
	node.Retire(stop.hurried)
	// With many queues a collection would take as long as the rest of the stop, and the exit frees it all anyway.
	// The memory limit still holds.
	defer debug.SetGCPercent(debug.SetGCPercent(stopGCPercent))
	return node.Close()
}

// stopGCPercent is GOGC while a node stops.
const stopGCPercent = 400

// healthPatience is within the image's time-out for the check, so that the reason is printed.
const healthPatience = 8 * time.Second

func HealthCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "health",
		Short:  "Ask the node at TROUPE_HEALTH_SOCKET whether it is alive: the Docker image's health check",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), healthPatience)
			defer cancel()
			return cluster.CheckHealth(ctx, os.Environ())
		},
	}
}
