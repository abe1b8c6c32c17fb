package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/messages"
)

func txCommand() *cobra.Command {
	return family("tx", "List undecided transactions, and decide them by hand", txListCommand(),
		settleCommand("commit", "Commit an undecided transaction, which delivers its message", true),
		settleCommand("rollback", "Roll an undecided transaction back, which drops its message", false))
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
	cmd := inquire(&cobra.Command{
		Use:   "list",
		Short: "List the undecided transactions, oldest first",
		Long: `List the undecided transactions, oldest first, up to 1,000 of each broker. The broker checks
with a producer transactionCheckMax times. After that a transaction is abandoned, and waits for you.`,
		Example: `  troupe tx list
  troupe tx list --abandoned --json`,
	}, 0, 0, jsonRows, func(q *inquiry, _ []string) error {
		list, err := survey[*messages.UndecidedList](q, request)
		if err != nil {
			return err
		}
		var rows []transactionRow
		var notes []string
		for _, b := range list.Brokers {
			for _, t := range b.Transactions.Transactions {
				rows = append(rows, transactionRow{fmt.Sprint(b.Name, ":", t.Handle), t.UniqueId, t.Topic, t.ProducerGroup, moment(t.TimeMs), t.Checks, t.Abandoned})
			}
			notes = append(notes, onlyIf(b.Transactions.More, fmt.Sprintf("%s has %d undecided in all, and only the oldest are listed", b.Name, b.Transactions.Undecided)))
		}
		slices.SortStableFunc(rows, func(a, b transactionRow) int { return a.StoredAt.Compare(b.StoredAt) })
		return listing[transactionRow]{"HANDLE,ID,TOPIC,PRODUCER GROUP,SENT,CHECKS,STATE", rows, func(t transactionRow) []any {
			return []any{t.Handle, t.ID, t.Topic, t.ProducerGroup, fromNow(t.StoredAt), t.Checks, cmp.Or(onlyIf(t.Abandoned, "abandoned"), "waiting")}
		}, "no transaction is " + cmp.Or(onlyIf(request.AbandonedOnly, "abandoned"), "undecided"), list.Missing}.print(q, notes...)
	})
	cmd.Flags().BoolVar(&request.AbandonedOnly, "abandoned", false, "only those that the broker has stopped checking")
	return cmd
}

type settledJSON struct {
	ID        string `json:"id"`
	Topic     string `json:"topic"`
	Committed bool   `json:"committed"`
}

func settleCommand(name, short string, commit bool) *cobra.Command {
	var yes consent
	return yes.addFlag(inquire(&cobra.Command{
		Use:   name + " ID|HANDLE",
		Short: short,
		Long:  short + ". The first decision stands,\nso look first at what the producer's own database says.",
		Example: fmt.Sprintf(`  troupe tx %s 7F0000010B5418B4AAC25F3E1A2B0000
  troupe tx %[1]s broker-a:4096 --yes`, name),
	}, 1, 1, jsonObject, func(q *inquiry, args []string) error {
		t, err := survey[*messages.Transaction](q, &messages.Settle{Id: args[0], DryRun: true})
		if err != nil {
			return err
		}
		effect, done := "drops for good", "Rolled back"
		if commit {
			effect, done = "delivers", "Committed"
		}
		effects := []string{fmt.Sprintf("This %s the message that producer group %s sent to topic %s %s.", effect, t.ProducerGroup, t.Topic, fromNow(moment(t.TimeMs)))}
		if !t.Abandoned {
			effects = append(effects, "The broker is still waiting for its producer, whose decision would then be ignored.")
		}
		if err := q.confirm(&yes, nil, effects...); err != nil {
			return err
		}
		if _, err := survey[*messages.Transaction](q, &messages.Settle{Id: args[0], Commit: commit}); err != nil {
			return err
		}
		return q.conclude(settledJSON{cmp.Or(t.UniqueId, args[0]), t.Topic, commit}, "%s transaction %s.", done, args[0])
	}))
}
