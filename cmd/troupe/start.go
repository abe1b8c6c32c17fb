package main

import (
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cluster"
)

func startCommand() *cobra.Command {
	var config cluster.Config
	run := func(role cluster.Role) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) error {
			config.Role, config.Env = role, os.Environ()
			return runNode(cmd, config)
		}
	}
	start := &cobra.Command{
		Use:   "start",
		Short: "Run a name server and a broker in one process",
		Example: `  troupe start
  troupe start -c broker.conf --set flushDiskType=SYNC_FLUSH
  troupe start namesrv
  troupe start broker -n "10.0.0.1:9876;10.0.0.2:9876" --data /var/lib/troupe`,
		Args: cobra.NoArgs,
		RunE: run(cluster.Both),
	}
	start.AddCommand(
		&cobra.Command{Use: "namesrv", Short: "Run a name server", Args: cobra.NoArgs, RunE: run(cluster.NameServerOnly)},
		&cobra.Command{Use: "broker", Short: "Run a broker", Args: cobra.NoArgs, RunE: run(cluster.BrokerOnly)},
	)
	flags := start.PersistentFlags()
	flags.StringVarP(&config.File, "config", "c", "", "RocketMQ's broker.conf or namesrv.properties `file`")
	flags.StringVarP(&config.NameServers, "namesrv", "n", "", "name servers to register with, as `host:port;host:port`")
	flags.StringVar(&config.Dir, "data", "", "data `folder` (default ./troupe-data)")
	flags.StringArrayVar(&config.Set, "set", nil, "a setting as `KEY=VALUE`, which beats the file; may be repeated")
	return start
}

func runNode(cmd *cobra.Command, config cluster.Config) error {
	config.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	node, err := cluster.Start(cmd.Context(), config)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%vTroupe is ready. Press Ctrl-C to stop it.\n", node)
	<-cmd.Context().Done()
	return node.Close()
}
