// Command troupe runs a Troupe node, and sends and consumes messages.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		for line := range strings.Lines("troupe: " + reason(err)) {
			fmt.Fprintln(os.Stderr, printable(strings.TrimSuffix(line, "\n")))
		}
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "troupe",
		Short:         "A message broker that speaks RocketMQ's protocol",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(startCommand(), sendCommand(), consumeCommand(), clusterCommand())
	return root
}
