package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/messages"
)

type timerRow struct {
	DueAt  time.Time `json:"dueAt"`
	Topic  string    `json:"topic"`
	Broker string    `json:"broker"`
	ID     string    `json:"id,omitempty"`
	Keys   []string  `json:"keys,omitempty"`
}

func timerCommand() *cobra.Command {
	request := new(messages.ListTimers)
	return family("timer", "List delayed messages", addLimit(inquire(&cobra.Command{
		Use:   "list",
		Short: "List the delayed messages and retries that are due next",
		Example: `  troupe timer list
  troupe timer list --limit 1000 --json`,
	}, 0, 0, jsonRows, func(q *inquiry, _ []string) error {
		list, err := survey[*messages.TimerList](q, request)
		if err != nil {
			return err
		}
		var rows []timerRow
		var pending int64
		var notes []string
		for _, b := range list.Brokers {
			for _, timer := range b.Timers.Next {
				rows = append(rows, timerRow{moment(timer.DueMs), timer.Topic, b.Name, timer.UniqueId, strings.Fields(timer.Keys)})
			}
			pending += b.Timers.Pending
			notes = append(notes, onlyIf(b.Timers.OverdueMs >= 1000, b.Name+" is "+roughly(b.Timers.OverdueMs)+" late with its deliveries"))
		}
		slices.SortStableFunc(rows, func(a, b timerRow) int { return a.DueAt.Compare(b.DueAt) })
		rows = rows[:min(len(rows), int(request.MaxTimers))]
		return listing[timerRow]{"DUE,WHEN,TOPIC,BROKER,ID,KEYS", rows, func(t timerRow) []any {
			return []any{localTime(t.DueAt), fromNow(t.DueAt), t.Topic, t.Broker, t.ID, clip(strings.Join(t.Keys, " "), 60)}
		}, "no delayed message is waiting", list.Missing,
		}.print(q, append(notes, onlyIf(pending > int64(len(rows)), fmt.Sprintf("these are the next %d of %d", len(rows), pending)))...)
	}), &request.MaxTimers))
}
