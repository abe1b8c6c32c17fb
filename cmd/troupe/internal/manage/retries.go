package manage

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

type retryRow struct {
	ID     string   `json:"id"`
	Topic  string   `json:"topic"`
	Broker string   `json:"broker"`
	Keys   []string `json:"keys,omitempty"`
	// Attempt is the one that is to come. A message's first delivery is 1.
	Attempt int32     `json:"attempt"`
	DueAt   time.Time `json:"dueAt"`
	// Due: it waits only for a consumer.
	Due     bool   `json:"due"`
	Failure string `json:"failure,omitempty"`
}

func retryRowOf(retry *messages.RetryList_Retry) retryRow {
	l := retry.Letter
	return retryRow{ID: cmp.Or(l.UniqueId, l.OffsetId), Topic: l.OriginTopic, Broker: l.BrokerName, Keys: l.Keys,
		Attempt: l.Retries + 1, DueAt: display.FromUnixMS(retry.DueMs), Due: retry.Due, Failure: l.Failure}
}

func (r retryRow) cells() []any {
	return []any{display.LocalTime(r.DueAt), display.Either(r.Due, "due", "waiting"), r.Attempt, r.Topic, r.ID,
		display.Clip(strings.Join(r.Keys, " "), 60), display.Clip(r.Failure, 120)}
}

const popsRetryInPlace = "A group that pops keeps what it fails on in its own queue, where it counts as in flight."

func groupRetriesCommand() *cobra.Command {
	request := new(messages.ListRetries)
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "retries GROUP",
		Short: "List the messages that a group has failed on, and is to get again",
		Long: `List a group's retries, in the order that they are due. One that is due waits only for a consumer.
ATTEMPT is the one to come, and the first delivery was 1. FAILURE is the newest error of a handler
of the Go SDK; RocketMQ's clients tell the broker none.

` + popsRetryInPlace,
		Example: `  troupe group retries billing
  troupe group retries billing --json | jq -r .failure`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		request.Group = args[0]
		list, err := cli.Ask[*messages.RetryList](run, request)
		if err != nil {
			return err
		}
		total := display.Bound{UpTo: list.DueUpTo, AtLeast: len(list.Missing) > 0}.Mark(fmt.Sprint(list.Due + list.Waiting))
		return cli.Listing[retryRow]{
			Header:  "DUE,STATE,ATTEMPT,TOPIC,ID,KEYS,FAILURE",
			Rows:    collect.Map(list.Retries, retryRowOf),
			Cells:   retryRow.cells,
			IfEmpty: display.OnlyIf(!list.More, "group "+args[0]+" has no retries"),
			Missing: list.Missing,
		}.Print(run, display.OnlyIf(list.More, fmt.Sprintf("these are %d of %s", len(list.Retries), total)), display.OnlyIf(list.Pops, popsRetryInPlace))
	})
	return cli.AddLimit(cmd, &request.MaxLetters)
}

// retriesInReset says what a reset does with a group's retries, as the end of a sentence. It is empty if there are none.
func retriesInReset(retries *messages.GroupReset_Retries) string {
	total := retries.GetDue() + retries.GetWaiting()
	if total == 0 {
		return ""
	}
	all := display.Bound{UpTo: retries.DueUpTo}.Mark(fmt.Sprint(total, display.Either(total == 1, " retry", " retries")))
	if !retries.Skipped {
		return "; " + all + " still to come"
	}
	return fmt.Sprintf("; %s skipped too, with %d not due yet", all, retries.Waiting)
}
