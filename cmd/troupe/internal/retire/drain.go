// Package retire has the commands that take a broker out of a cluster: broker drain and broker forget.
package retire

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

func BrokerCommand() *cobra.Command {
	return cli.ParentWithExamples("broker", "Take a broker out of service, and out of the cluster", drainCommand(), forgetCommand())
}

type drainJSON struct {
	Broker        string      `json:"broker"`
	Draining      bool        `json:"draining"`
	Empty         bool        `json:"empty"`
	Groups        []groupJSON `json:"groups"`
	UnreadTopics  []topicJSON `json:"unreadTopics"`
	Timers        int64       `json:"timers"`
	LastTimerAt   time.Time   `json:"lastTimerAt,omitzero"`
	Transactions  int64       `json:"transactions"`
	LastMessageAt time.Time   `json:"lastMessageAt,omitzero"`
	SoleTopics    []string    `json:"soleTopics"`
	// complete: every question has been answered.
	complete bool
}

type groupJSON struct {
	Group       string `json:"group"`
	Unread      int64  `json:"unread"`
	UnreadUpTo  bool   `json:"unreadUpTo"`
	InFlight    int64  `json:"inFlight"`
	DeadLetters int64  `json:"deadLetters"`
}

type topicJSON struct {
	Topic    string `json:"topic"`
	Messages int64  `json:"messages"`
}

func drainOf(report *messages.BrokerDrain) drainJSON {
	d := drainJSON{Broker: report.BrokerName, Draining: report.Draining, Empty: report.Empty, Groups: []groupJSON{}, UnreadTopics: []topicJSON{},
		Timers: report.Timers, LastTimerAt: display.FromUnixMS(report.LastTimerMs), Transactions: report.Transactions,
		LastMessageAt: display.FromUnixMS(report.LastMessageMs), SoleTopics: append([]string{}, report.SoleTopics...), complete: len(report.Missing) == 0}
	for _, g := range report.Groups {
		d.Groups = append(d.Groups, groupJSON{g.Name, g.Unread, g.UnreadUpTo, g.InFlight, g.DeadLetters})
	}
	for _, t := range report.UnreadTopics {
		d.UnreadTopics = append(d.UnreadTopics, topicJSON{t.Name, t.Messages})
	}
	return d
}

func drainCommand() *cobra.Command {
	request := new(messages.DrainBroker)
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "drain BROKER_NAME",
		Short: "Send a broker no new messages, and show what is left on it",
		Long: `Take all the brokers of one name out of the routes for new messages, and show what is left on
them. That lasts through restarts and failovers. Consumers, retries, timers and transactions go
on, and a send by an older route is still stored. Repeat the command until nothing is left, then
stop the brokers and run troupe broker forget.`,
		Example: `  troupe broker drain broker-b
  troupe broker drain broker-b --dry-run --json
  troupe broker drain broker-b --undo`,
		ValidArgsFunction: cli.FirstArgument(cli.BrokerNames),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		if request.Undo && request.DryRun {
			return errors.New("give --undo or --dry-run, not both")
		}
		request.BrokerName = args[0]
		report, err := cli.Ask[*messages.BrokerDrain](run, request)
		if err != nil {
			return err
		}
		d := drainOf(report)
		if request.Undo {
			return run.Conclude(d, "Broker %s is in service.", d.Broker)
		}
		return cmp.Or(run.Present(d, d.write), cli.RequireComplete(report.Missing))
	})
	cmd.Flags().BoolVar(&request.Undo, "undo", false, "put it back in service")
	cmd.Flags().BoolVar(&request.Force, "force", false, "even if some topic has no other broker, so that sends to it will fail")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "only show what is on it")
	return cmd
}

func (d drainJSON) write(r *display.Report) {
	r.Line("Broker %s is %s.", d.Broker, display.Either(d.Draining, "draining", "in service"))
	if d.Draining {
		r.Line("RocketMQ's clients may send to it for 30 s after the drain began.")
	}
	if len(d.SoleTopics) > 0 {
		r.Line("No other broker takes messages for: %s.", strings.Join(d.SoleTopics, ", "))
	}
	if !d.LastMessageAt.IsZero() {
		r.Line("Its last message came %s.", display.FromNow(d.LastMessageAt))
	}
	r.Gap()
	if len(d.Groups) > 0 {
		display.Tabulate(r, "GROUP,UNREAD,IN FLIGHT,DEAD LETTERS", d.Groups, func(g groupJSON) []any {
			return []any{g.Group, display.Bound{UpTo: g.UnreadUpTo}.Mark(fmt.Sprint(g.Unread)), g.InFlight, g.DeadLetters}
		})
		r.Gap()
	}
	if len(d.UnreadTopics) > 0 {
		display.Tabulate(r, "TOPIC THAT NO GROUP READS,MESSAGES", d.UnreadTopics, func(t topicJSON) []any { return []any{t.Topic, t.Messages} })
		r.Gap()
	}
	if d.Timers > 0 {
		r.Line("Waiting: %s%s. See troupe timer list.", display.Plural(d.Timers, "timer"),
			display.OnlyIf(!d.LastTimerAt.IsZero(), ", the last until "+display.LocalTime(d.LastTimerAt)))
	}
	if d.Transactions > 0 {
		r.Line("Undecided: %s. See troupe tx list.", display.Plural(d.Transactions, "transaction"))
	}
	switch {
	case d.Empty && d.Draining:
		r.Line("Nothing is left on it. Stop it, and run: troupe broker forget %s", d.Broker)
	case d.Empty:
		r.Line("Nothing is left on it.")
	case d.Draining && d.complete:
		r.Line("Repeat this command until nothing is left.")
	}
}
