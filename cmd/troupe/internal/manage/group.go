package manage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

func GroupCommand() *cobra.Command {
	return cli.ParentWithExamples("group", "See who is behind, move a consumer group's offsets, or create, change or delete one",
		groupListCommand(), groupShowCommand(), groupRetriesCommand(), groupCreateCommand(), groupUpdateCommand(), groupSettingsCommand(), groupResetCommand(), groupDeleteCommand())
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
	// RetriesWaiting are not due yet, and so are in neither Retries nor Lag.
	RetriesWaiting int64 `json:"retriesWaiting"`
	popCounts
	// LagUpTo and RetriesUpTo mark upper bounds. AtLeast: the counts lack a broker that does not answer.
	LagUpTo     bool `json:"lagUpTo"`
	RetriesUpTo bool `json:"retriesUpTo"`
	AtLeast     bool `json:"atLeast"`
	// RateUnknown: some broker has just started or taken over, so OutRate says little.
	RateUnknown bool `json:"rateUnknown,omitempty"`
}

func (g groupRow) rate() string { return rateCell(g.OutRate, g.RateUnknown, g.AtLeast) }

// rateCell shows a rate that adds up all brokers.
func rateCell(perSecond float64, unknown, atLeast bool) string {
	if unknown {
		return "?"
	}
	return display.Bound{AtLeast: atLeast}.Mark(display.RateCell(perSecond))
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
func (c popCounts) cells(shown bool, bound display.Bound) []any {
	if !shown {
		return nil
	}
	return []any{bound.Mark(display.Optional(c.InFlight)), bound.Mark(display.Optional(c.Waiting))}
}

func groupRowOf(g *messages.GroupList_Row, missing []string) groupRow {
	row := groupRow{Group: g.Name, Members: g.Members, Broadcast: g.Broadcast, Topics: append([]string{}, g.Topics...),
		Lag: g.Lag, LagMS: g.LagMs, OutRate: display.RoundRate(g.OutRate), Retries: g.Retries, RetriesWaiting: g.RetriesWaiting, DeadLetters: g.DeadLetters,
		LagUpTo: g.LagUpTo, RetriesUpTo: g.RetriesUpTo, AtLeast: len(missing) > 0, RateUnknown: g.RateUnknown}
	if g.Pops {
		row.popCounts = popCounts{&g.InFlight, &g.Waiting}
	}
	return row
}

func groupRowsOf(groups []*messages.GroupList_Row, missing []string) []groupRow {
	return collect.Map(groups, func(g *messages.GroupList_Row) groupRow { return groupRowOf(g, missing) })
}

// lagKnown is false where the members keep their own offsets.
func (g groupRow) lagKnown() bool { return !g.Broadcast || g.Lag > 0 }

func (g groupRow) lagBound() display.Bound {
	return display.Bound{UpTo: g.LagUpTo, AtLeast: g.AtLeast}
}

// lag and behind are the cells for Lag and LagMS.
func (g groupRow) lag() string {
	return g.lagBound().Mark(display.OnlyIf(g.lagKnown(), fmt.Sprint(g.Lag)))
}

func (g groupRow) behind() string { return g.lagBound().Mark(behind(g.Lag, g.LagMS)) }

// unread is the lag in a sentence.
func (g groupRow) unread() string {
	return display.Either(g.lagKnown(), g.lagBound().Mark(display.Plural(g.Lag, "message")), "an unknown number of messages")
}

// retries counts those that are due and those that wait.
func (g groupRow) retries() string {
	return display.Bound{UpTo: g.RetriesUpTo, AtLeast: g.AtLeast}.Mark(fmt.Sprint(g.Retries + g.RetriesWaiting))
}

// total marks a figure that is exact on each broker.
func (g groupRow) total(figure any) string {
	return display.Bound{AtLeast: g.AtLeast}.Mark(fmt.Sprint(figure))
}

func behind(lag, lagMS int64) string { return display.OnlyIf(lag > 0, display.ShortDuration(lagMS)) }

const lagHelp = `LAG counts the messages past the group's committed offset or, where it has none, past where it
would start. BEHIND is the age of the oldest of them. Clients commit every few seconds. A group
that broadcasts commits nothing, so its lag is not known.

A figure is "up to" if the group's filter may not want all of those messages, or if its client may
choose a later start. It is "at least" if a broker does not answer.

For a group that pops, LAG counts all that it has not acknowledged. Of those, IN FLIGHT are with
a consumer, and WAITING are to return, or are held back behind their message group.

RETRIES counts the failed messages that are to come again. Those that are due count in LAG too.`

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
			Header: "GROUP,MEMBERS,LAG,BEHIND," + display.OnlyIf(pops, popHeader) + "OUT/S,RETRIES,DEAD LETTERS,TOPICS",
			Rows:   groupRowsOf(list.Groups, list.Missing),
			Cells: func(g groupRow) []any {
				return slices.Concat([]any{g.Group, g.Members, g.lag(), g.behind()}, g.cells(pops, display.Bound{AtLeast: g.AtLeast}),
					[]any{g.rate(), g.retries(), g.total(g.DeadLetters), display.Clip(strings.Join(g.Topics, ","), 80)})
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
	LagUpTo   bool   `json:"lagUpTo"`
	Owner     string `json:"owner"`
	popCounts
}

func groupQueueRowOf(q *messages.GroupDetail_Queue) groupQueueRow {
	var counts popCounts
	if pops := q.Progress.Pops; pops != nil {
		counts = popCounts{&pops.InFlight, &pops.Waiting}
	}
	return groupQueueRow{q.Topic, q.BrokerName, q.Progress.QueueId, q.Progress.Committed, q.Progress.State.GetMaxOffset(), q.Progress.Lag, q.LagMs, q.Progress.LagUpTo, q.Owner, counts}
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
		g := groupJSON{groupRowOf(detail.Summary, detail.Missing), detail.Config.GetConsumeEnabled(), append([]string{}, detail.Conflicts...),
			collect.Map(detail.Members, clientRowOf), collect.Map(detail.Queues, groupQueueRowOf)}
		return cmp.Or(run.Present(g, g.write), cli.RequireComplete(detail.Missing))
	})
}

func (g groupJSON) write(r *display.Report) {
	facts := []any{"Group", g.Group, "Members", display.Either(g.Members == 0, "none is connected", fmt.Sprint(g.Members, display.OnlyIf(g.Broadcast, ", broadcasting"))),
		"Consuming", display.OnlyIf(!g.ConsumeEnabled, "disabled in the group's settings"),
		"Lag", display.Either(g.lagKnown(), g.unread()+display.OnlyIf(g.Lag > 0, ", "+g.behind()+" behind"), "not known, since each member keeps its own offsets"),
		"In flight", g.total(display.Optional(g.InFlight)), "Waiting", g.total(display.Optional(g.Waiting)),
		"Retries", display.OnlyIf(g.Retries+g.RetriesWaiting > 0, fmt.Sprintf("%s, with %s not due yet; see troupe group retries %s", g.retries(), g.total(g.RetriesWaiting), g.Group)),
		"Going out", g.rate() + " a second",
		"Dead letters", g.total(g.DeadLetters) + display.OnlyIf(g.DeadLetters > 0, "; see troupe dlq list "+g.Group)}
	for _, conflict := range g.Conflicts {
		facts = append(facts, "CONFLICT", conflict)
	}
	r.Facts(facts...)
	display.Tabulate(r, "MEMBER,ADDRESS,LANGUAGE,SUBSCRIPTIONS", g.Clients, func(c clientRow) []any {
		return []any{c.ID, c.Address, c.Language + display.OnlyIf(c.GRPC, " (gRPC)"), strings.Join(c.wants, ", ")}
	})
	display.Tabulate(r, "TOPIC,BROKER,QUEUE,OFFSET,END,LAG,BEHIND,"+display.OnlyIf(g.pops(), popHeader)+"OWNER", g.Queues, func(q groupQueueRow) []any {
		bound := display.Bound{UpTo: q.LagUpTo}
		return slices.Concat([]any{q.Topic, q.Broker, q.Queue, display.Optional(q.Offset), q.MaxOffset, bound.Mark(fmt.Sprint(q.Lag)), bound.Mark(behind(q.Lag, q.LagMS))},
			q.cells(g.pops(), display.Bound{}), []any{display.Either(q.pops(), "(shared)", q.Owner)})
	})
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
		g, row := detail.Summary, groupRowOf(detail.Summary, detail.Missing)
		if g.Members > 0 {
			return fmt.Errorf("group %s has %s, which would create it again; stop its consumers first", g.Name, display.Plural(g.Members, "member"))
		}
		err = run.Confirm(nil, fmt.Sprintf("This deletes group %s with its offsets, its retries and %s. It has %s unread.",
			g.Name, row.total(display.Plural(g.DeadLetters, "dead letter")), row.unread()))
		if err != nil {
			return err
		}
		return run.Save(&messages.DropGroup{Name: g.Name}, cli.ChangeJSON{Group: g.Name}, "Deleted group "+g.Name)
	}))
}
