package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// serverAddress is one broker process in the routes.
type serverAddress struct{ name, address string }

func (s serverAddress) String() string { return s.name + " at " + s.address }

func brokerAddresses(run *cli.Run) (all []serverAddress) {
	for _, group := range run.Admin.Brokers {
		for _, address := range collect.ValuesByKey(group.Addresses) {
			all = append(all, serverAddress{group.Name, address})
		}
	}
	return all
}

type actorRow struct {
	Node         string    `json:"node"`
	Address      string    `json:"address"`
	Path         string    `json:"path"`
	Actors       int64     `json:"actors"`
	Mailbox      int64     `json:"mailbox"`
	Restarts     int64     `json:"restarts"`
	LastFailure  string    `json:"lastFailure,omitempty"`
	LastFailedAt time.Time `json:"lastFailedAt,omitzero"`
	// For one of many: what it serves, and the path of the shared row, whose figures include these.
	Label      string `json:"label,omitempty"`
	IncludedIn string `json:"includedIn,omitempty"`
	// line is its line in the tree, and heading is set on a process's first row.
	line    string
	heading bool
}

func actorRows(node serverAddress, tree *messages.Actors) (rows []actorRow) {
	for i, a := range tree.GetRows() {
		name := path.Base(a.Path)
		if a.IncludedIn != "" {
			name = "of which " + cmp.Or(a.Label, "one")
		}
		rows = append(rows, actorRow{node.name, node.address, a.Path, a.Actors, a.Mailbox, a.Restarts, a.LastFailure, display.FromUnixMS(a.LastFailureMs),
			a.Label, a.IncludedIn, strings.Repeat("  ", int(a.Depth)) + name, i == 0})
	}
	return rows
}

func (a actorRow) cells() []any {
	return []any{display.OnlyIf(a.heading, serverAddress{a.Node, a.Address}.String()) + " ", a.line, a.Actors, a.Mailbox, a.Restarts,
		display.OnlyIf(a.Restarts > 0, display.FromNow(a.LastFailedAt)+": "+display.Clip(a.LastFailure, 120))}
}

func ActorsCommand() *cobra.Command {
	return cli.WithClusterAdmin(&cobra.Command{
		Use:   "actors [BROKER_NAME|ADDRESS]",
		Short: "Show each node's actor tree, with mailbox depths and restarts",
		Long: `Show the actor tree of every node, or of one broker. A name that ends in * stands for all
actors of its kind; those that have restarted or have a backlog follow it as "of which", with
their topic and queue, group or client. A mailbox that stays deep is where the node is slow.`,
		Example: `  troupe actors
  troupe actors broker-a --json`,
		ValidArgsFunction: cli.FirstArgument(cli.BrokerNames),
	}, 0, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		var rows []actorRow
		var missing []string
		nodes := brokerAddresses(run)
		if len(args) > 0 {
			nodes = slices.DeleteFunc(nodes, func(s serverAddress) bool { return s.name != args[0] && s.address != args[0] })
			if len(nodes) == 0 {
				return fmt.Errorf("no broker has the name or address %.200q; see troupe cluster status", args[0])
			}
		} else {
			tree, err := cli.Ask[*messages.Actors](run, &messages.ShowActors{})
			if err != nil {
				return err
			}
			isBrokerToo := slices.ContainsFunc(tree.Rows, func(a *messages.Actors_Row) bool { return a.Path == "broker" })
			if !isBrokerToo {
				rows = actorRows(serverAddress{"namesrv", run.Admin.Address}, tree)
			}
		}
		for _, node := range nodes {
			tree, err := cli.Ask[*messages.Actors](run, &messages.ShowActors{Address: node.address, BrokerName: node.name})
			rows = append(rows, actorRows(node, tree)...)
			if err != nil {
				missing = append(missing, fmt.Sprintf("%v: %v", node, err))
			}
		}
		return cli.Listing[actorRow]{
			Header:  "NODE,ACTOR,COUNT,MAILBOX,RESTARTS,LAST FAILURE",
			Rows:    rows,
			Cells:   actorRow.cells,
			Missing: missing,
		}.Print(run)
	})
}
