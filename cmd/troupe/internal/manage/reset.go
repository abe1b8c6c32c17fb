package manage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/when"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

// moveRow is what a reset does to one queue.
type moveRow struct {
	Topic  string `json:"topic"`
	Broker string `json:"broker"`
	Queue  int32  `json:"queue"`
	// From is null where the group had no offset.
	From *int64 `json:"from"`
	To   int64  `json:"to"`
	// The counts are as in messages.Moved_Effect.
	Skipped      int64 `json:"skipped"`
	Repeated     int64 `json:"repeated"`
	SkippedUpTo  bool  `json:"skippedUpTo"`
	RepeatedUpTo bool  `json:"repeatedUpTo"`
}

const moveHeader = "TOPIC,BROKER,QUEUE,FROM,TO,EFFECT"

func (m moveRow) cells() []any {
	var effects []string
	if m.Repeated > 0 {
		effects = append(effects, display.Bound{UpTo: m.RepeatedUpTo}.Mark(fmt.Sprint(m.Repeated, " again")))
	}
	if m.Skipped > 0 {
		effects = append(effects, display.Bound{UpTo: m.SkippedUpTo}.Mark(fmt.Sprint(m.Skipped, " skipped")))
	}
	return []any{m.Topic, m.Broker, m.Queue, display.Optional(m.From), m.To, strings.Join(effects, ", ")}
}

// movesOf lists what a reset does to each queue.
func movesOf(reset *messages.GroupReset) (moves []moveRow) {
	for _, part := range reset.Parts {
		for _, queue := range part.Moved.Queues {
			effect := queue.Effect
			move := moveRow{Topic: part.Topic, Broker: part.Moved.BrokerName, Queue: queue.QueueId, To: queue.To,
				Skipped: effect.GetSkipped(), Repeated: effect.GetRepeated(), SkippedUpTo: effect.GetSkippedUpTo(), RepeatedUpTo: effect.GetRepeatedUpTo()}
			if queue.From >= 0 {
				move.From = &queue.From
			}
			moves = append(moves, move)
		}
	}
	return moves
}

// effectOf sums a reset up in words.
func effectOf(reset *messages.GroupReset) string {
	effect := reset.Effect
	if effect == nil {
		return "this name server is too old to count the effect"
	}
	again := display.Bound{UpTo: effect.RepeatedUpTo}.Mark(display.Plural(effect.Repeated, "message"))
	skipped := display.Bound{UpTo: effect.SkippedUpTo}.Mark(fmt.Sprint(effect.Skipped))
	broadcast := slices.ContainsFunc(reset.Parts, func(part *messages.GroupReset_Part) bool { return part.Moved.Broadcast })
	return fmt.Sprintf("%s to be delivered again, %s skipped", again, skipped) +
		display.OnlyIf(len(reset.Missing) > 0, ", on the brokers that answer") +
		display.OnlyIf(broadcast, ", for each connected member that broadcasts; one that is not connected does not move") +
		retriesInReset(reset.Retries)
}

// resetTime reads --to.
func resetTime(text string) (timeMS int64, err error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "":
		return 0, fmt.Errorf("say where to with --to: first, last, or a time such as %s", when.Examples)
	case "first":
		return 0, nil
	case "last":
		return -1, nil
	}
	t, err := when.Parse(text, time.Now())
	if err != nil {
		return 0, fmt.Errorf("--to takes first, last or a time, and %w", err)
	}
	return max(0, t.UnixMilli()), nil
}

func groupResetCommand() *cobra.Command {
	var to, topic string
	var dryRun, keepRetries bool
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "reset GROUP --to first|last|TIME",
		Short: "Move a group's offsets, to replay messages or to skip them",
		Long: `Move a group's offsets to the first messages stored from a time on, in every topic that it
reads or in one. Running consumers follow. The offsets that were replaced are printed, under FROM.

A count is "up to" if the group has a filter, or if the broker does not know exactly where it is.
Members that broadcast keep their own offsets, so only those that are connected move.

--to last skips the group's retries too, unless --topic may leave out a topic that it reads.
No other reset touches them.

A time is such as ` + when.Examples + ".",
		Example: `  troupe group reset billing --to -2h --dry-run
  troupe group reset billing --topic orders --to "2026-01-05 14:00"
  troupe group reset billing --to last --yes`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		timeMS, err := resetTime(to)
		if err != nil {
			return err
		}
		reset, err := cli.Ask[*messages.GroupReset](run, &messages.ResetGroup{Group: args[0], Topic: topic, TimeMs: timeMS, KeepRetries: keepRetries, DryRun: true})
		if err != nil {
			return err
		}
		moves, sum := movesOf(reset), effectOf(reset)
		outcome := "dry run, so nothing was changed: " + sum
		if !dryRun {
			if !cli.YesGiven(run.Cmd) { // otherwise the table of what was done follows at once
				var plan display.Report
				display.Tabulate(&plan, moveHeader, moves, moveRow.cells)
				fmt.Fprint(run.Cmd.ErrOrStderr(), plan.String())
			}
			target := cmp.Or(display.LocalTime(display.FromUnixMS(timeMS)), display.OnlyIf(timeMS == 0, "the first messages"), "the end")
			if err := run.Confirm(reset.Missing, fmt.Sprintf("This moves group %s to %s: %s.", args[0], target, sum)); err != nil {
				return err
			}
			reset, err = cli.Ask[*messages.GroupReset](run, &messages.ResetGroup{Group: args[0], Topic: topic, TimeMs: timeMS, KeepRetries: keepRetries})
			if err != nil {
				return err
			}
			moves = movesOf(reset)
			outcome = "moved the offsets of " + display.Plural(len(moves), "queue") + ": " + effectOf(reset)
		}
		return cli.Listing[moveRow]{
			Header:  moveHeader,
			Rows:    moves,
			Cells:   moveRow.cells,
			Missing: reset.Missing,
		}.Print(run, outcome)
	})
	cmd.Flags().StringVar(&to, "to", "", "first, last or a `time`")
	cmd.Flags().StringVarP(&topic, "topic", "t", "", "only in this `topic`")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the moves, and make none")
	cmd.Flags().BoolVar(&keepRetries, "keep-retries", false, "with --to last, let the group's retries still come")
	cli.CompleteWords(cmd, "to", "first", "last")
	cli.CompleteNames(cmd, "topic", cli.TopicNames)
	return cli.AddYesFlag(cmd)
}
