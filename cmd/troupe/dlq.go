package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/messages"
)

func dlqCommand() *cobra.Command {
	return family("dlq", "List a group's dead letters, and deliver them again", dlqListCommand(), dlqRedriveCommand())
}

func dlqListCommand() *cobra.Command {
	request := new(messages.ListDeadLetters)
	cmd := inquire(&cobra.Command{
		Use:   "list GROUP",
		Short: "List the messages that a group has given up on, newest first",
		Long: `List the messages that a group has given up on, newest first. FAILURE is the error of a
handler of the Go SDK; RocketMQ's clients tell the broker none. troupe group list counts every group's.`,
		Example: `  troupe dlq list billing
  troupe dlq list billing --all --json`,
		ValidArgsFunction: firstArgument(groupNames),
	}, 1, 1, jsonRows, func(q *inquiry, args []string) error {
		request.Group = args[0]
		found, err := survey[*messages.Letters](q, request)
		if err != nil {
			return err
		}
		return listing[letterJSON]{"GIVEN UP,TOPIC,ID,KEYS," + onlyIf(request.WithRedriven, "REDRIVEN,") + "BODY,FAILURE", convert(found.Letters, letterOf), func(m letterJSON) []any {
			cells := []any{localTime(m.StoredAt), m.OriginTopic, m.ID, m.keys()}
			if request.WithRedriven {
				cells = append(cells, cmp.Or(onlyIf(m.Redriven, "yes"), "no"))
			}
			return append(cells, m.preview(), clip(m.Failure, 120))
		}, "group " + args[0] + " has no dead letters" + onlyIf(!request.WithRedriven, " waiting"), found.Missing,
		}.print(q, onlyIf(found.More, "there are older ones; raise --limit"))
	})
	cmd.Flags().BoolVarP(&request.WithRedriven, "all", "a", false, "also those that have been redriven")
	return addLimit(cmd, &request.MaxLetters)
}

type redrivenJSON struct {
	Group    string `json:"group"`
	Redriven int64  `json:"redriven"`
}

func dlqRedriveCommand() *cobra.Command {
	var yes consent
	return yes.addFlag(inquire(&cobra.Command{
		Use:   "redrive GROUP [ID...]",
		Short: "Deliver dead letters to their group again, with a fresh count of retries",
		Long: `Deliver a group's dead letters to that group again, with a fresh count of retries: all of
them, or up to 1,000 given by id. No other group sees them. Each is redriven once, so a run that
was cut short can be repeated. A message that fails again becomes a new dead letter.`,
		Example: `  troupe dlq redrive billing
  troupe dlq redrive billing 7F0000010B5418B4AAC25F3E1A2B0000 --yes`,
		ValidArgsFunction: firstArgument(groupNames),
	}, 1, 1+maxListed, jsonObject, func(q *inquiry, args []string) error {
		request, result := &messages.Redrive{Group: args[0], Ids: args[1:]}, redrivenJSON{Group: args[0]}
		newest, err := survey[*messages.Letters](q, &messages.ListDeadLetters{Group: request.Group, MaxLetters: 1})
		if err != nil {
			return err
		}
		if len(newest.Letters) == 0 && len(request.Ids) == 0 {
			if err := whole(newest.Missing); err != nil {
				return err
			}
			return q.conclude(result, "Group %s has no dead letters waiting.", request.Group)
		}
		detail, err := survey[*messages.GroupDetail](q, &messages.ShowGroup{Name: request.Group})
		if err != nil {
			return err
		}
		count := int64(len(request.Ids))
		if count == 0 {
			count, request.ToMs = detail.Summary.DeadLetters, newest.Letters[0].StoredMs
		}
		err = q.confirm(&yes, newest.Missing, fmt.Sprintf("This delivers %s to group %s again%s.", counted(count, "dead letter"), request.Group,
			onlyIf(detail.Summary.Members == 0, ", once it has a member")))
		if err != nil {
			return err
		}
		round := &messages.Redriven{More: true}
		for round.More && len(round.Missing) == 0 {
			if round, err = survey[*messages.Redriven](q, request); err != nil {
				return fmt.Errorf("%w%s", err, onlyIf(result.Redriven > 0, fmt.Sprintf("; %d had been redriven by then", result.Redriven)))
			}
			if result.Redriven += round.Letters; round.More {
				note(q.cmd, "%d of %d so far", result.Redriven, count)
			}
		}
		before := len(request.Ids) > int(result.Redriven) && len(round.Missing) == 0
		return cmp.Or(q.conclude(result, "Redrove %s to group %s.%s", counted(result.Redriven, "dead letter"), request.Group,
			onlyIf(before, " Those that were redriven before are passed over.")), whole(round.Missing))
	}))
}
