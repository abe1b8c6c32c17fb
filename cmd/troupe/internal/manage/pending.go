package manage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

type timerRow struct {
	DueAt  time.Time `json:"dueAt"`
	Topic  string    `json:"topic"`
	Broker string    `json:"broker"`
	ID     string    `json:"id,omitempty"`
	Keys   []string  `json:"keys,omitempty"`
	// Recalled: it will be dropped when it is due.
	Recalled bool `json:"recalled,omitempty"`
}

func TimerCommand() *cobra.Command {
	request := new(messages.ListTimers)
	return cli.ParentWithExamples("timer", "List delayed messages", cli.AddLimit(cli.WithClusterAdmin(&cobra.Command{
		Use:   "list",
		Short: "List the delayed messages and retries that are due next",
		Example: `  troupe timer list
  troupe timer list --limit 1000 --json`,
	}, 0, 0, cli.JSONRowsUsage, func(run *cli.Run, _ []string) error {
		list, err := cli.Ask[*messages.TimerList](run, request)
		if err != nil {
			return err
		}
		var rows []timerRow
		var pending int64
		var notes []string
		for _, b := range list.Brokers {
			for _, timer := range b.Timers.Next {
				rows = append(rows, timerRow{display.FromUnixMS(timer.DueMs), timer.Topic, b.Name, timer.UniqueId, strings.Fields(timer.Keys), timer.Recalled})
			}
			pending += b.Timers.Pending
			notes = append(notes, display.OnlyIf(b.Timers.OverdueMs >= 1000, b.Name+" is "+display.ShortDuration(b.Timers.OverdueMs)+" late with its deliveries"))
		}
		slices.SortStableFunc(rows, func(a, b timerRow) int { return a.DueAt.Compare(b.DueAt) })
		rows = rows[:min(len(rows), int(request.MaxTimers))]
		total := timerTotal(list)
		return cli.Listing[timerRow]{
			Header: "DUE,WHEN,TOPIC,BROKER,ID,KEYS",
			Rows:   rows,
			Cells: func(t timerRow) []any {
				return []any{display.LocalTime(t.DueAt), display.Either(t.Recalled, "recalled", display.FromNow(t.DueAt)), t.Topic, t.Broker, t.ID, display.Clip(strings.Join(t.Keys, " "), 60)}
			},
			IfEmpty: display.OnlyIf(pending == 0, "no delayed message is waiting"),
			Missing: list.Missing,
		}.Print(run, append(notes, display.OnlyIf(pending > int64(len(rows)), fmt.Sprintf("these are the next %d of %s", len(rows), total)))...)
	}), &request.MaxTimers))
}

// timerTotal says how many timers there are. Past those that are listed, a broker counts each recall as one more.
func timerTotal(list *messages.TimerList) string {
	var pending, listed int64
	for _, b := range list.Brokers {
		pending += b.Timers.Pending
		listed += int64(len(b.Timers.Next))
	}
	return display.Bound{UpTo: pending > listed, AtLeast: len(list.Missing) > 0}.Mark(fmt.Sprint(pending))
}

func TxCommand() *cobra.Command {
	return cli.ParentWithExamples("tx", "List undecided transactions, and decide them by hand", txListCommand(),
		decideCommand("commit", "Commit an undecided transaction, which delivers its message", true),
		decideCommand("rollback", "Roll an undecided transaction back, which drops its message", false))
}

type transactionRow struct {
	// Handle is BROKER_NAME:NUMBER. It tells apart the transactions that a repeated send leaves with one ID.
	Handle        string    `json:"handle"`
	ID            string    `json:"id,omitempty"`
	Topic         string    `json:"topic"`
	ProducerGroup string    `json:"producerGroup"`
	StoredAt      time.Time `json:"storedAt"`
	Checks        int32     `json:"checks"`
	Abandoned     bool      `json:"abandoned"`
}

func txListCommand() *cobra.Command {
	request := new(messages.ListUndecided)
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "list",
		Short: "List the undecided transactions, oldest first",
		Long: `List the undecided transactions, oldest first, up to 1,000 of each broker. The broker checks
with a producer transactionCheckMax times. After that a transaction is abandoned, and waits for you.`,
		Example: `  troupe tx list
  troupe tx list --abandoned --json`,
	}, 0, 0, cli.JSONRowsUsage, func(run *cli.Run, _ []string) error {
		list, err := cli.Ask[*messages.UndecidedList](run, request)
		if err != nil {
			return err
		}
		var rows []transactionRow
		var notes []string
		for _, b := range list.Brokers {
			for _, t := range b.Transactions.Transactions {
				rows = append(rows, transactionRow{fmt.Sprint(b.Name, ":", t.Handle), t.UniqueId, t.Topic, t.ProducerGroup, display.FromUnixMS(t.TimeMs), t.Checks, t.Abandoned})
			}
			notes = append(notes, display.OnlyIf(b.Transactions.More, fmt.Sprintf("%s has %d undecided in all, and only the oldest are listed", b.Name, b.Transactions.Undecided)))
		}
		slices.SortStableFunc(rows, func(a, b transactionRow) int { return a.StoredAt.Compare(b.StoredAt) })
		return cli.Listing[transactionRow]{
			Header: "HANDLE,ID,TOPIC,PRODUCER GROUP,SENT,CHECKS,STATE",
			Rows:   rows,
			Cells: func(t transactionRow) []any {
				return []any{t.Handle, t.ID, t.Topic, t.ProducerGroup, display.FromNow(t.StoredAt), t.Checks, display.Either(t.Abandoned, "abandoned", "waiting")}
			},
			IfEmpty: "no transaction is " + display.Either(request.AbandonedOnly, "abandoned", "undecided"),
			Missing: list.Missing,
		}.Print(run, notes...)
	})
	cmd.Flags().BoolVar(&request.AbandonedOnly, "abandoned", false, "only those that the broker has stopped checking")
	return cmd
}

type decidedJSON struct {
	ID        string `json:"id"`
	Topic     string `json:"topic"`
	Committed bool   `json:"committed"`
}

func decideCommand(name, short string, commit bool) *cobra.Command {
	return cli.AddYesFlag(cli.WithClusterAdmin(&cobra.Command{
		Use:   name + " ID|HANDLE",
		Short: short,
		Long:  short + ". The first decision stands,\nso look first at what the producer's own database says.",
		Example: fmt.Sprintf(`  troupe tx %s 7F0000010B5418B4AAC25F3E1A2B0000
  troupe tx %[1]s broker-a:4096 --yes`, name),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		t, err := cli.Ask[*messages.Transaction](run, &messages.Settle{Id: args[0], DryRun: true})
		if err != nil {
			return err
		}
		effect, done := "drops for good", "Rolled back"
		if commit {
			effect, done = "delivers", "Committed"
		}
		effects := []string{fmt.Sprintf("This %s the message that producer group %s sent to topic %s %s.", effect, t.ProducerGroup, t.Topic, display.FromNow(display.FromUnixMS(t.TimeMs)))}
		if !t.Abandoned {
			effects = append(effects, "The broker is still waiting for its producer, whose decision would then be ignored.")
		}
		if err := run.Confirm(nil, effects...); err != nil {
			return err
		}
		if _, err := cli.Ask[*messages.Transaction](run, &messages.Settle{Id: args[0], Commit: commit}); err != nil {
			return err
		}
		return run.Conclude(decidedJSON{cmp.Or(t.UniqueId, args[0]), t.Topic, commit}, "%s transaction %s.", done, args[0])
	}))
}
