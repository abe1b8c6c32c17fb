package manage

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

func DlqCommand() *cobra.Command {
	return cli.ParentWithExamples("dlq", "List a group's dead letters, and deliver them again", dlqListCommand(), dlqRedriveCommand())
}

func dlqListCommand() *cobra.Command {
	request := new(messages.ListDeadLetters)
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "list GROUP",
		Short: "List the messages that a group has given up on, newest first",
		Long: `List the messages that a group has given up on, newest first. FAILURE is the error of a
handler of the Go SDK; RocketMQ's clients tell the broker none. troupe group list counts every group's.`,
		Example: `  troupe dlq list billing
  troupe dlq list billing --all --json`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		request.Group = args[0]
		found, err := cli.Ask[*messages.Letters](run, request)
		if err != nil {
			return err
		}
		total := display.Bound{AtLeast: len(found.Missing) > 0}.Mark(display.Plural(found.DeadLetters, "dead letter"))
		return cli.Listing[messageJSON]{
			Header: "GIVEN UP,TOPIC,ID,KEYS," + display.OnlyIf(request.WithRedriven, "REDRIVEN,") + "BODY,FAILURE",
			Rows:   collect.Map(found.Letters, messageOf),
			Cells: func(m messageJSON) []any {
				cells := []any{display.LocalTime(m.StoredAt), m.OriginTopic, m.ID, m.keys()}
				if request.WithRedriven {
					cells = append(cells, cmp.Or(display.OnlyIf(m.Duplicate, "duplicate"), display.Either(m.Redriven, "yes", "no")))
				}
				return append(cells, m.preview(), display.Clip(m.Failure, 120))
			},
			IfEmpty: "group " + args[0] + " has no dead letters" + display.OnlyIf(!request.WithRedriven, " waiting"),
			Missing: found.Missing,
		}.Print(run, display.OnlyIf(found.More, "there are older ones; raise --limit"),
			display.OnlyIf(found.More && found.DeadLetters > 0, total+" to redrive in all"))
	})
	cmd.Flags().BoolVarP(&request.WithRedriven, "all", "a", false, "also those that have been redriven, and duplicates")
	return cli.AddLimit(cmd, &request.MaxLetters)
}

type redrivenJSON struct {
	Group    string `json:"group"`
	Redriven int64  `json:"redriven"`
	// Duplicates needed no redrive, since their messages had dead letters on two brokers. Left still wait.
	Duplicates int64 `json:"duplicates,omitempty"`
	Left       int64 `json:"left"`
}

func dlqRedriveCommand() *cobra.Command {
	return cli.AddYesFlag(cli.WithClusterAdmin(&cobra.Command{
		Use:   "redrive GROUP [ID...]",
		Short: "Deliver dead letters to their group again, with a fresh count of retries",
		Long: `Deliver a group's dead letters to that group again, with a fresh count of retries: all of
them, or up to 1,000 given by id. No other group sees them. Each is redriven once, so a run that
was cut short can be repeated. A message that fails again becomes a new dead letter. One that
died twice is delivered once.`,
		Example: `  troupe dlq redrive billing
  troupe dlq redrive billing 7F0000010B5418B4AAC25F3E1A2B0000 --yes`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1+cli.MaxListed, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		request, result := &messages.Redrive{Group: args[0], Ids: args[1:]}, redrivenJSON{Group: args[0]}
		newest, err := cli.Ask[*messages.Letters](run, &messages.ListDeadLetters{Group: request.Group, MaxLetters: 1})
		if err != nil {
			return err
		}
		if len(newest.Letters) == 0 && len(request.Ids) == 0 {
			if err := cli.RequireComplete(newest.Missing); err != nil {
				return err
			}
			return run.Conclude(result, "Group %s has no dead letters waiting.", request.Group)
		}
		detail, err := cli.Ask[*messages.GroupDetail](run, &messages.ShowGroup{Name: request.Group})
		if err != nil {
			return err
		}
		count := int64(len(request.Ids))
		// An id may name a letter that has been redriven, or several letters.
		letters := "the waiting dead letters with " + display.Plural(count, "id")
		if count == 0 {
			count, request.ToMs = cmp.Or(newest.DeadLetters, detail.Summary.DeadLetters), newest.Letters[0].StoredMs
			letters = display.Plural(count, "dead letter")
		}
		err = run.Confirm(newest.Missing, fmt.Sprintf("This delivers %s to group %s again%s.", letters, request.Group,
			display.OnlyIf(detail.Summary.Members == 0, ", once it has a member")))
		if err != nil {
			return err
		}
		round := &messages.Redriven{More: true}
		for round.More && len(round.Missing) == 0 {
			round, err = cli.Ask[*messages.Redriven](run, request)
			if err != nil {
				return fmt.Errorf("%w%s", err, display.OnlyIf(result.Redriven > 0, fmt.Sprintf("; %d had been redriven by then", result.Redriven)))
			}
			result.Redriven, result.Duplicates, result.Left = result.Redriven+round.Letters, result.Duplicates+round.Copies, round.Left
			if round.More {
				display.Note(run.Cmd, "%d of %d so far", result.Redriven, count)
			}
		}
		complete := len(round.Missing) == 0
		remarks := display.OnlyIf(complete && len(request.Ids) > int(result.Redriven+result.Duplicates), " Those that were redriven before are passed over.") +
			display.OnlyIf(result.Duplicates > 0, fmt.Sprintf(" %s needed no redrive.", display.Plural(result.Duplicates, "duplicate"))) +
			display.OnlyIf(result.Left > 0, fmt.Sprintf(" Still waiting: %s.", display.Bound{AtLeast: !complete}.Mark(fmt.Sprint(result.Left))))
		return cmp.Or(run.Conclude(result, "Redrove %s to group %s.%s", display.Plural(result.Redriven, "dead letter"), request.Group, remarks),
			cli.RequireComplete(round.Missing))
	}))
}
