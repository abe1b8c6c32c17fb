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
	"github.com/troupemq/troupe/messages/collect"
)

func GroupCommand() *cobra.Command {
	return cli.ParentWithExamples("group", "See who is behind, move a consumer group's offsets, or create, change or delete one",
		groupListCommand(), groupShowCommand(), groupCreateCommand(), groupUpdateCommand(), groupSettingsCommand(), groupResetCommand(), groupDeleteCommand())
}

type groupRow struct {
	Group       string   `json:"group"`
	Members     int32    `json:"members"`
	Broadcast   bool     `json:"broadcast"`
	Topics      []string `json:"topics"`
	Lag         int64    `json:"lag"`
	LagMS       int64    `json:"lagMs"`
	OutRate     float64  `json:"outRate"`
	Retries     int64    `json:"retries"`
	DeadLetters int64    `json:"deadLetters"`
	popCounts
}

// popCounts are parts of the lag. They are left out for a group or a queue that is not popped.
type popCounts struct {
	InFlight *int64 `json:"inFlight,omitempty"`
	Waiting  *int64 `json:"waiting,omitempty"`
}

func (c popCounts) pops() bool { return c.InFlight != nil }

// popHeader names the columns that a table has only if some group in it pops.
const popHeader = "IN FLIGHT,WAITING,"

// cells are those under popHeader, if the table has it.
func (c popCounts) cells(shown bool) []any {
	if !shown {
		return nil
	}
	return []any{display.Optional(c.InFlight), display.Optional(c.Waiting)}
}

func groupRowOf(g *messages.GroupList_Row) groupRow {
	var counts popCounts
	if g.Pops {
		counts = popCounts{&g.InFlight, &g.Waiting}
	}
	return groupRow{g.Name, g.Members, g.Broadcast, append([]string{}, g.Topics...), g.Lag, g.LagMs, display.RoundRate(g.OutRate), g.Retries, g.DeadLetters, counts}
}

// lag is the cell for Lag, which is not known where the members keep their own offsets.
func (g groupRow) lag() string { return display.OnlyIf(!g.Broadcast || g.Lag > 0, fmt.Sprint(g.Lag)) }

func behind(lag, lagMS int64) string { return display.OnlyIf(lag > 0, display.ShortDuration(lagMS)) }

const lagHelp = `LAG counts the messages past the group's committed offset, and BEHIND is the age of the oldest
of them. Clients commit every few seconds. A group that broadcasts commits nothing.

For a group that pops, LAG counts all that it has not acknowledged. Of those, IN FLIGHT are with
a consumer, and WAITING are to return, or are held back behind their message group.`

func groupListCommand() *cobra.Command {
	return cli.WithClusterAdmin(&cobra.Command{
		Use:   "list [TEXT]",
		Short: "List the consumer groups, those furthest behind first",
		Long:  "List the consumer groups, or those with TEXT in their names, furthest behind first.\n\n" + lagHelp,
		Example: `  troupe group list
  troupe group list --json | jq -r 'select(.lagMs > 60000).group'`,
	}, 0, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		list, err := cli.Ask[*messages.GroupList](run, &messages.ListGroups{Page: &messages.Page{Search: strings.Join(args, "")}})
		if err != nil {
			return err
		}
		pops := slices.ContainsFunc(list.Groups, (*messages.GroupList_Row).GetPops)
		return cli.Listing[groupRow]{
			Header: "GROUP,MEMBERS,LAG,BEHIND," + display.OnlyIf(pops, popHeader) + "OUT/S,DEAD LETTERS,TOPICS",
			Rows:   collect.Map(list.Groups, groupRowOf),
			Cells: func(g groupRow) []any {
				return slices.Concat([]any{g.Group, g.Members, g.lag(), behind(g.Lag, g.LagMS)}, g.cells(pops),
					[]any{display.RateCell(g.OutRate), g.DeadLetters, display.Clip(strings.Join(g.Topics, ","), 80)})
			},
			IfEmpty: "there are no consumer groups" + display.OnlyIf(len(args) > 0, " with that in their names"),
			Missing: list.Missing,
		}.Print(run)
	})
}

type groupJSON struct {
	groupRow
	ConsumeEnabled bool            `json:"consumeEnabled"`
	Conflicts      []string        `json:"conflicts"`
	Clients        []clientRow     `json:"clients"`
	Queues         []groupQueueRow `json:"queues"`
}

type clientRow struct {
	ID        string `json:"id"`
	Address   string `json:"address"`
	Language  string `json:"language"`
	Broadcast bool   `json:"broadcast"`
	GRPC      bool   `json:"grpc,omitempty"`
	Pops      bool   `json:"pops,omitempty"`
	// Subscriptions has the filter for each topic.
	Subscriptions map[string]string `json:"subscriptions"`
	wants         []string
}

func clientRowOf(m *messages.GroupDetail_Member) clientRow {
	row := clientRow{m.Client.GetId(), m.Client.GetAddress(), m.Client.GetLanguage(), m.Consumer.GetBroadcast(), m.Client.GetGrpc(), m.Consumer.GetPops(), map[string]string{}, nil}
	for _, s := range m.Consumer.GetSubscriptions() {
		if s.Topic != messages.RetryTopic(m.Consumer.Group) {
			filter := cmp.Or(s.Expression, "*")
			row.Subscriptions[s.Topic], row.wants = filter, append(row.wants, s.Topic+display.OnlyIf(filter != "*", " ("+display.Clip(filter, 60)+")"))
		}
	}
	return row
}

type groupQueueRow struct {
	Topic  string `json:"topic"`
	Broker string `json:"broker"`
	Queue  int32  `json:"queue"`
	// Offset is null where the group has committed none.
	Offset    *int64 `json:"offset"`
	MaxOffset int64  `json:"maxOffset"`
	Lag       int64  `json:"lag"`
	LagMS     int64  `json:"lagMs"`
	Owner     string `json:"owner"`
	popCounts
}

func groupQueueRowOf(q *messages.GroupDetail_Queue) groupQueueRow {
	var counts popCounts
	if pops := q.Progress.Pops; pops != nil {
		counts = popCounts{&pops.InFlight, &pops.Waiting}
	}
	return groupQueueRow{q.Topic, q.BrokerName, q.Progress.QueueId, q.Progress.Committed, q.Progress.State.GetMaxOffset(), q.Progress.Lag, q.LagMs, q.Owner, counts}
}

func groupShowCommand() *cobra.Command {
	return cli.WithClusterAdmin(&cobra.Command{
		Use:               "show GROUP",
		Short:             "Show a group's members, and each queue's lag and owner",
		Long:              "Show a group's members, and each queue's lag and owner.\n\n" + lagHelp,
		Example:           `  troupe group show billing`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		detail, err := cli.Ask[*messages.GroupDetail](run, &messages.ShowGroup{Name: args[0]})
		if err != nil {
			return err
		}
		g := groupJSON{groupRowOf(detail.Summary), detail.Config.GetConsumeEnabled(), append([]string{}, detail.Conflicts...),
			collect.Map(detail.Members, clientRowOf), collect.Map(detail.Queues, groupQueueRowOf)}
		return cmp.Or(run.Present(g, g.write), cli.RequireComplete(detail.Missing))
	})
}

func (g groupJSON) write(r *display.Report) {
	facts := []any{"Group", g.Group, "Members", display.Either(g.Members == 0, "none is connected", fmt.Sprint(g.Members, display.OnlyIf(g.Broadcast, ", broadcasting"))),
		"Consuming", display.OnlyIf(!g.ConsumeEnabled, "disabled in the group's settings"),
		"Lag", display.OnlyIf(g.lag() != "", display.Plural(g.Lag, "message")+display.OnlyIf(g.Lag > 0, ", "+display.ShortDuration(g.LagMS)+" behind")),
		"In flight", display.OnlyIf(g.pops(), display.Optional(g.InFlight)), "Waiting", display.OnlyIf(g.pops(), display.Optional(g.Waiting)),
		"Retries due", display.OnlyIf(g.Retries > 0, fmt.Sprint(g.Retries)), "Going out", display.RateCell(g.OutRate) + " a second",
		"Dead letters", fmt.Sprint(g.DeadLetters, display.OnlyIf(g.DeadLetters > 0, "; see troupe dlq list "+g.Group))}
	for _, conflict := range g.Conflicts {
		facts = append(facts, "CONFLICT", conflict)
	}
	r.Facts(facts...)
	display.Tabulate(r, "MEMBER,ADDRESS,LANGUAGE,SUBSCRIPTIONS", g.Clients, func(c clientRow) []any {
		return []any{c.ID, c.Address, c.Language + display.OnlyIf(c.GRPC, " (gRPC)"), strings.Join(c.wants, ", ")}
	})
	display.Tabulate(r, "TOPIC,BROKER,QUEUE,OFFSET,END,LAG,BEHIND,"+display.OnlyIf(g.pops(), popHeader)+"OWNER", g.Queues, func(q groupQueueRow) []any {
		return slices.Concat([]any{q.Topic, q.Broker, q.Queue, display.Optional(q.Offset), q.MaxOffset, q.Lag, behind(q.Lag, q.LagMS)},
			q.cells(g.pops()), []any{display.Either(q.pops(), "(shared)", q.Owner)})
	})
}

// moveRow is what a reset does to one queue.
type moveRow struct {
	Topic  string `json:"topic"`
	Broker string `json:"broker"`
	Queue  int32  `json:"queue"`
	// From is null where the group had no offset.
	From *int64 `json:"from"`
	To   int64  `json:"to"`
	// effect is nil where the group had no offset, and had popped nothing.
	effect *messages.GroupReset_Effect
}

const moveHeader = "TOPIC,BROKER,QUEUE,FROM,TO,EFFECT"

func (m moveRow) cells() []any {
	var effects []string
	if m.effect == nil {
		effects = append(effects, "starts here")
	}
	if m.effect.GetRepeated() > 0 {
		effects = append(effects, fmt.Sprint(m.effect.Repeated, " again"))
	}
	if m.effect.GetSkipped() > 0 {
		effects = append(effects, fmt.Sprint(m.effect.Skipped, " skipped"))
	}
	return []any{m.Topic, m.Broker, m.Queue, display.Optional(m.From), m.To, strings.Join(effects, ", ")}
}

// movesOf lists what a reset does to each queue, and sums that up in words.
func movesOf(reset *messages.GroupReset) (moves []moveRow, sum string) {
	var again, skipped, fresh int64
	for _, part := range reset.Parts {
		for _, queue := range part.Moved.Queues {
			move := moveRow{part.Topic, part.Moved.BrokerName, queue.QueueId, nil, queue.To, part.Popped[queue.QueueId]}
			if queue.From >= 0 {
				move.From = &queue.From
				move.effect = cmp.Or(move.effect, &messages.GroupReset_Effect{Skipped: max(0, queue.Skipped), Repeated: max(0, -queue.Skipped)})
			}
			if move.effect == nil {
				fresh++
			}
			again += move.effect.GetRepeated()
			skipped += move.effect.GetSkipped()
			moves = append(moves, move)
		}
	}
	return moves, fmt.Sprintf("%s to be delivered again, %d skipped", display.Plural(again, "message"), skipped) +
		display.OnlyIf(fresh > 0, ", and a first offset in "+display.Plural(fresh, "queue"))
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
	var dryRun bool
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "reset GROUP --to first|last|TIME",
		Short: "Move a group's offsets, to replay messages or to skip them",
		Long: `Move a group's offsets to the first messages stored from a time on, in every topic that it
reads or in one. Running consumers follow. The offsets that were replaced are printed, under FROM.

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
		reset, err := cli.Ask[*messages.GroupReset](run, &messages.ResetGroup{Group: args[0], Topic: topic, TimeMs: timeMS, DryRun: true})
		if err != nil {
			return err
		}
		moves, sum := movesOf(reset)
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
			reset, err = cli.Ask[*messages.GroupReset](run, &messages.ResetGroup{Group: args[0], Topic: topic, TimeMs: timeMS})
			if err != nil {
				return err
			}
			moves, _ = movesOf(reset)
			outcome = "moved the offsets of " + display.Plural(len(moves), "queue")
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
	cli.CompleteWords(cmd, "to", "first", "last")
	cli.CompleteNames(cmd, "topic", cli.TopicNames)
	return cli.AddYesFlag(cmd)
}

func groupDeleteCommand() *cobra.Command {
	return cli.AddYesFlag(cli.WithClusterAdmin(&cobra.Command{
		Use:   "delete GROUP",
		Short: "Delete a group with its offsets, retries and dead letters",
		Long:  "Delete a group with its offsets, retries and dead letters, on every broker. Stop its consumers first.",
		Example: `  troupe group delete billing
  troupe group delete billing --yes`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		detail, err := cli.Ask[*messages.GroupDetail](run, &messages.ShowGroup{Name: args[0]})
		if err != nil {
			return err
		}
		g := detail.Summary
		if g.Members > 0 {
			return fmt.Errorf("group %s has %s, which would create it again; stop its consumers first", g.Name, display.Plural(g.Members, "member"))
		}
		err = run.Confirm(nil, fmt.Sprintf("This deletes group %s with its offsets, its retries and %s. It has %s unread.",
			g.Name, display.Plural(g.DeadLetters, "dead letter"), display.Plural(g.Lag, "message")))
		if err != nil {
			return err
		}
		return run.Save(&messages.DropGroup{Name: g.Name}, cli.ChangeJSON{Group: g.Name}, "Deleted group "+g.Name)
	}))
}
