package data

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/migrate"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
)

func ImportCommand() *cobra.Command {
	var data string
	cmd := &cobra.Command{
		Use:   "import ROCKETMQ_STORE --data DIR",
		Short: "Copy a stopped RocketMQ store into a new data folder",
		Long: `Copy a stopped RocketMQ 4.9 or 5 store into a new data folder: topics, groups, consumer offsets,
messages at their queue offsets, pending delays and timers, and undecided transactions.

The store is only read, and the copy is compared with it. No broker starts on the folder before
that is done. If the import is interrupted, run it again.

The exit status is 0 if everything was carried, 2 if the folder is ready but lacks what is listed,
and 1 if the import failed.`,
		Example: "  troupe import ~/store --data ./troupe-data",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := migrate.Import(cmd.Context(), args[0], data, importProgress(cmd))
			if err != nil && cmd.Context().Err() != nil {
				return fmt.Errorf("interrupted; run the import again before you use %s", data)
			} else if err != nil {
				return err
			}
			if err := importSummary(report).Print(cmd); err != nil || len(report.Losses) == 0 {
				return err
			}
			return cli.IncompleteError{Err: fmt.Errorf("%s is ready, but lacks what is listed as not carried", data)}
		},
	}
	cmd.Flags().StringVar(&data, "data", "", "the new data folder, which is empty or does not exist")
	cobra.CheckErr(cmd.MarkFlagRequired("data"))
	return cmd
}

// importProgress prints a line when a stage begins, and then every few seconds.
func importProgress(cmd *cobra.Command) migrate.Progress {
	var shown string
	var shownAt time.Time
	return func(stage string, doneBytes, totalBytes int64) {
		if stage != shown || time.Since(shownAt) >= 5*time.Second {
			shown, shownAt = stage, time.Now()
			display.Note(cmd, "%s: %d%% of %.1f MiB", stage, 100*doneBytes/max(totalBytes, 1), float64(totalBytes)/(1<<20))
		}
	}
}

func importSummary(r *migrate.Report) *display.Report {
	out := new(display.Report)
	for _, loss := range r.Losses {
		out.Line("not carried: %s: %d", loss.What, loss.Count)
	}
	if r.Raised > 0 {
		out.Line("note: store times that went back were raised, by up to %s: %d", time.Duration(r.RaisedMS)*time.Millisecond, r.Raised)
	}
	if r.Lowered > 0 {
		out.Line("note: consumer offsets beyond the end of their queue were moved back to it: %d", r.Lowered)
	}
	out.Line("imported and verified: topics: %d; groups: %d; consumer offsets: %d; messages: %d; delayed messages: %d; "+
		"undecided transactions: %d, of which abandoned: %d", r.Topics, r.Groups, r.Offsets, r.Messages, r.Timers, r.Transactions, r.Abandoned)
	return out
}
