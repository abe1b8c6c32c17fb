// Command troupe runs a Troupe node, sends and consumes messages, and operates a cluster.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/troupe/internal/bench"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/data"
	"github.com/troupemq/troupe/cmd/troupe/internal/diagnose"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/cmd/troupe/internal/manage"
	"github.com/troupemq/troupe/cmd/troupe/internal/messaging"
	"github.com/troupemq/troupe/cmd/troupe/internal/node"
	"github.com/troupemq/troupe/cmd/troupe/internal/retire"
	"github.com/troupemq/troupe/cmd/troupe/internal/users"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once, unless it runs a node
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		for line := range strings.Lines("troupe: " + display.ErrorText(err)) {
			fmt.Fprintln(os.Stderr, display.Printable(strings.TrimSuffix(line, "\n")))
		}
		if _, incomplete := errors.AsType[cli.IncompleteError](err); incomplete {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "troupe",
		Short:         "A message broker that speaks RocketMQ's protocol",
		Version:       thisBuild().String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	cobra.EnableCommandSorting = false
	addSection(root, "Run and try:", node.StartCommand(), messaging.SendCommand(), messaging.ConsumeCommand(), bench.Command(), node.DemoCommand())
	addSection(root, "Topics, groups and messages:", manage.TopicCommand(), manage.GroupCommand(), manage.MessageCommand(), manage.DlqCommand(), manage.TimerCommand(), manage.TxCommand())
	addSection(root, "Access control:", users.UserCommand(), users.ACLCommand())
	addSection(root, "Health and repair:", diagnose.DoctorCommand(), node.ClusterCommand(), retire.BrokerCommand(),
		diagnose.ActorsCommand(), data.StoreCommand(), data.BackupCommand(), data.ImportCommand())
	root.AddCommand(versionCommand(), node.HealthCommand())
	return root
}

// addSection adds commands under a heading of the help.
func addSection(root *cobra.Command, heading string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: heading, Title: heading})
	for _, cmd := range commands {
		cmd.GroupID = heading
	}
	root.AddCommand(commands...)
}

// version is set by the linker in a release or an image. It beats the module's version.
var version string

// buildJSON is what the go command has stamped into the binary.
type buildJSON struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() buildJSON {
	build := buildJSON{Version: "devel", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		build.Version = cmp.Or(version, strings.Trim(info.Main.Version, "()"), build.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				build.Commit = setting.Value
			}
		}
	}
	return build
}

func (b buildJSON) String() string {
	return fmt.Sprintf("%s (%s%s, %s)", b.Version, display.OnlyIf(b.Commit != "", fmt.Sprintf("commit %.12s, ", b.Commit)), b.Go, b.Platform)
}

func versionCommand() *cobra.Command {
	run := new(cli.Run)
	run.Cmd = &cobra.Command{
		Use:   "version",
		Short: "Show this program's version",
		Example: `  troupe version
  troupe version --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			return run.Conclude(thisBuild(), "troupe version %v", thisBuild())
		},
	}
	run.Cmd.Flags().BoolVar(&run.JSON, "json", false, cli.JSONObjectUsage)
	return run.Cmd
}
