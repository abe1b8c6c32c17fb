package main

import (
	"bufio"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs"
)

func storeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "store",
		Short: "Check or print a stopped broker's data folder",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(verifyCommand(), dumpCommand())
	return cmd
}

func verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every record of a stopped store, and say what is lost",
		Long: `Check every record of a stopped store, and say what is lost. It changes nothing.

The exit status is 1 if the commit log is damaged. An unfinished write at the log's end, and
a file that the broker rebuilds by itself, are only noted.`,
		Example: "  troupe store verify ./troupe-data",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			verdict, err := storage.Verify(cmd.Context(), vfs.OS{ReadOnly: true}, args[0])
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			list := func(label string, lines []string) {
				for _, line := range lines {
					fmt.Fprintln(out, label, printable(line))
				}
			}
			list("damage:", verdict.Damage)
			list("lost:", verdict.Lost)
			list("note:", verdict.Notes)
			fmt.Fprintf(out, "log offsets %d to %d; segments: %d; intact messages: %d; damaged places: %d\n",
				verdict.Start, verdict.End, verdict.Segments, verdict.Messages, len(verdict.Damage))
			if err := out.Flush(); err != nil || len(verdict.Damage) == 0 {
				return err
			}
			return errors.New("the commit log is damaged; a broker still starts on it, and serves all that is intact")
		},
	}
}
