package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

func statusCommand() *cobra.Command {
	return cli.WithBrokers(&cobra.Command{
		Use:   "status [BROKER_NAME]",
		Short: "Show each replica's role, term and lag",
		Long: `Show each replica's role, its term as EPOCH.TERM, where its log ends, and how many
bytes of its master's or leader's log it lacks. A dash stands for what is not known.
A broker that is down keeps its line. A note follows for each group that lacks a broker, or
would not survive the loss of one. With a name, it exits with 1 if no broker of that name is up.`,
		Example: `  troupe cluster status
  troupe cluster status broker-a -n 10.0.0.1:9876 --json`,
	}, 0, 1, func(ctx context.Context, run *cli.Run, args []string) error {
		groups, err := run.GroupsWithAbsent(ctx, strings.Join(args, ""))
		if err != nil {
			return err
		}
		if len(groups) == 0 {
			display.Note(run.Cmd, "the name server knows no broker")
			return nil
		}
		if err := showGroups(run, groups...); err != nil {
			return err
		}
		if len(args) > 0 && len(groups[0].Replicas) == 0 { // scripts wait for a broker by this
			return fmt.Errorf("no broker named %s is in the routes", args[0])
		}
		return nil
	})
}

// replicaRow is a line of the status. What is not known is left out.
type replicaRow struct {
	Broker         string  `json:"broker"`
	Member         string  `json:"member,omitempty"`
	ID             int64   `json:"id"`
	Role           string  `json:"role,omitempty"`
	Address        string  `json:"address,omitempty"`
	ReplicaAddress string  `json:"replicaAddress,omitempty"`
	Epoch          *uint64 `json:"epoch,omitempty"`
	Term           *uint64 `json:"term,omitempty"`
	LogEnd         *int64  `json:"logEnd,omitempty"`
	LagBytes       *int64  `json:"lagBytes,omitempty"`
	Problem        string  `json:"problem,omitempty"`
	// Down: it is not in the routes, and its group does not hear it.
	Down       bool      `json:"down,omitempty"`
	LastSeenAt time.Time `json:"lastSeenAt,omitzero"`
	// Risk is a leader's: why its group would not survive the loss of a member.
	Risk string `json:"risk,omitempty"`
	// answers: it has given its own report.
	answers bool
}

func rowOf(group *admin.Group, r *admin.Replica) replicaRow {
	row := replicaRow{Broker: group.Name, Member: r.GetName(), ID: r.RouteID, Address: r.Host, ReplicaAddress: r.GetAddress(), Problem: cmp.Or(r.Report.GetProblem(), r.Report.GetClockProblem())}
	if r.Replica != nil {
		row.Role = strings.ToLower(r.Role.String())
		if r.LagBytes >= 0 && (r.Role != messages.Replica_MASTER || r.Report != nil) {
			row.LagBytes = &r.LagBytes
		}
	}
	if r.Report != nil {
		row.answers = true
		row.Epoch, row.Term, row.LogEnd = &r.Report.Epoch, &r.Report.Term, &r.Report.LogEnd
	}
	if r == group.Leader {
		row.Risk = r.Report.Risk
	}
	switch {
	case r.Err != nil:
		row.Problem = r.Err.Error()
	case r.Host == "" && !r.GetInTouch() && r.Role != messages.Replica_JOINING:
		row.Problem, row.Down = "down", true
	case row.Problem == "" && !r.GetInTouch():
		row.Problem = "out of touch"
	case row.Problem == "" && r.GetRetiring():
		row.Problem = "being stopped"
	case r.Host == "" && r.Role != messages.Replica_LEARNER && r.Unheard:
		row.Problem = "not in the routes: no name server hears it"
	case r.Host == "" && r.Role != messages.Replica_LEARNER:
		row.Problem = "not in the routes"
	}
	return row
}

// rowsOf joins what a group says of its members with what the name server remembers of them.
func rowsOf(group *admin.Group) (rows []replicaRow) {
	for _, r := range group.Replicas {
		rows = append(rows, rowOf(group, r))
	}
	knowsAllMembers := group.Voting()
	for _, absent := range group.Absent {
		node := absent.Node
		i := slices.IndexFunc(rows, func(row replicaRow) bool { return node.IsReplica(row.Member, row.ReplicaAddress, row.ID) })
		if i < 0 && knowsAllMembers {
			continue
		}
		if i < 0 {
			role := display.OnlyIf(!node.Voting, display.Either(node.Id == 0, "master", "slave"))
			i = len(rows)
			rows = append(rows, replicaRow{Broker: group.Name, Member: node.Member, ID: node.Id, Role: role, ReplicaAddress: node.HaAddress, Problem: "down", Down: true})
		}
		if row := &rows[i]; row.Down {
			row.Address = node.Address
			if absent.AgoMs != nil {
				row.LastSeenAt = display.FromUnixMS(time.Now().UnixMilli() - *absent.AgoMs)
				row.Problem = "down, last seen " + display.FromNow(row.LastSeenAt)
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b replicaRow) int { return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.ID, b.ID)) })
	return rows
}

// notesOn says what one group's rows add up to, if all is not well.
func notesOn(group *admin.Group, rows []replicaRow) (notes []string) {
	answering := 0
	for _, row := range rows {
		if row.answers {
			answering++
		}
	}
	if answering < len(rows) {
		notes = append(notes, fmt.Sprintf("%s has %d of %d brokers answering", group.Name, answering, len(rows)))
	}
	if group.Leader == nil {
		return notes
	}
	report := group.Leader.Report
	if report.Risk != "" {
		notes = append(notes, fmt.Sprintf("%s would not survive the loss of a member: %s", group.Name, report.Risk))
	}
	if slaves := report.SyncSlaves; slaves != nil && slaves.InStep < max(slaves.Needed, 1) {
		notes = append(notes, fmt.Sprintf("%s is a SYNC_MASTER with %s in step; see troupe doctor", group.Name, display.Plural(slaves.InStep, "slave")))
	}
	return notes
}

func showGroups(run *cli.Run, groups ...*admin.Group) error {
	var rows []replicaRow
	var notes []string
	for _, group := range groups {
		own := rowsOf(group)
		rows, notes = append(rows, own...), append(notes, notesOn(group, own)...)
	}
	err := cli.PrintRows(run, "BROKER,MEMBER,ID,ROLE,ADDRESS,TERM,LOG END,LAG,STATE", rows, func(row replicaRow) []any {
		term := display.OnlyIf(row.Term != nil, display.Optional(row.Epoch)+"."+display.Optional(row.Term))
		return []any{row.Broker, row.Member, row.ID, row.Role, row.Address, term, display.Optional(row.LogEnd), display.Optional(row.LagBytes), cmp.Or(row.Problem, "ok")}
	})
	for _, note := range notes {
		display.Note(run.Cmd, "%s", note)
	}
	return err
}
