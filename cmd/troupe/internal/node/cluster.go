package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

func ClusterCommand() *cobra.Command {
	return cli.ParentCommand("cluster", "Show and change masters, slaves and voting groups",
		statusCommand(), promoteCommand(), addCommand(), removeCommand(), transferCommand(), recoverCommand())
}

func promoteCommand() *cobra.Command {
	return cli.AddYesFlag(cli.WithBrokers(&cobra.Command{
		Use:   "promote BROKER_NAME [BROKER_ID]",
		Short: "Make a slave the master",
		Long: `Make a slave the master. The id is needed if there are several slaves.

A master that is running first hands over all that it has. Otherwise what the slave
lacks is lost to consumers. The old master comes back as a slave.`,
		Example: `  troupe cluster promote broker-a
  troupe cluster promote broker-a 2 --yes`,
	}, 1, 2, func(ctx context.Context, run *cli.Run, args []string) error {
		group, err := run.Group(ctx, args[0])
		if err != nil {
			return err
		}
		slave, err := chooseSlave(group, args[1:])
		if err != nil {
			return err
		}
		effect := "No master answers. Messages that this slave lacks will not be delivered; the old master keeps them in its cut folder."
		if group.Head != nil {
			effect = fmt.Sprintf("The master at %s is asked to hand over all that it has, and becomes a slave. Sends pause meanwhile.", group.Head.Host)
		}
		err = cli.AskConsent(run.Cmd, fmt.Sprintf("Slave %d at %s becomes the master of %s.", slave.BrokerId, slave.Host, group.Name), effect,
			"Until its brokerRole is changed, it acknowledges sends without waiting for a slave.")
		if err == nil {
			_, err = admin.Retry(ctx, func() (*messages.Done, error) {
				return admin.AskBroker[*messages.Done](ctx, run.Client, slave.Host, &messages.Promote{})
			})
		}
		if err != nil {
			return err
		}
		display.Note(run.Cmd, "%s is the master of %s", slave.Host, group.Name)
		return showChanged(ctx, run, group.Name, func(g *admin.Group) bool { return g.HeadInRoutes() && g.Head.Host == slave.Host })
	}))
}

func chooseSlave(group *admin.Group, id []string) (*admin.Replica, error) {
	if group.Voting() {
		return nil, fmt.Errorf("%s is a voting group, which elects its leader; to choose one, use troupe cluster transfer", group.Name)
	}
	var running []string
	var chosen *admin.Replica
	for _, r := range group.Replicas {
		if r.Report.GetSelf().GetRole() != messages.Replica_SLAVE {
			continue
		}
		own := strconv.FormatInt(r.BrokerId, 10)
		running = append(running, own)
		if len(id) == 0 || id[0] == own {
			chosen = r
		}
	}
	switch {
	case len(running) == 0:
		return nil, fmt.Errorf("%s has no slave that is running", group.Name)
	case chosen == nil || len(id) == 0 && len(running) > 1:
		return nil, fmt.Errorf("give the brokerId of one of the slaves of %s: %s; troupe cluster status shows which has the most", group.Name, strings.Join(running, ", "))
	}
	return chosen, nil
}

func addCommand() *cobra.Command {
	return cli.WithBrokers(&cobra.Command{
		Use:   "add BROKER_NAME NAME-HOST:PORT",
		Short: "Add a member to a voting group",
		Long: `Add a member to a voting group, given as its entry in dLegerPeers.

Start the member before or after. It copies the log, and votes once it has caught up.`,
		Example: `  troupe cluster add broker-a n3-10.0.0.4:40911`,
	}, 2, 2, func(ctx context.Context, run *cli.Run, args []string) error {
		name, address, _ := strings.Cut(args[1], "-")
		if _, port, err := net.SplitHostPort(address); err != nil || name == "" || port == "" {
			return fmt.Errorf("%.300q is not a member as dLegerPeers lists it, such as n3-10.0.0.4:40911", args[1])
		}
		if err := run.AskLeader(ctx, args[0], &messages.AddMember{Name: name, Address: address}); err != nil {
			return err
		}
		display.Note(run.Cmd, "%s is a member of %s, and votes once it runs and has caught up", name, args[0])
		return showChanged(ctx, run, args[0], hasLeader)
	})
}

func removeCommand() *cobra.Command {
	return cli.AddYesFlag(cli.WithBrokers(&cobra.Command{
		Use:   "remove BROKER_NAME NAME",
		Short: "Take a member out of a voting group",
		Long: `Take a member out of a voting group, given as its dLegerSelfId.

A leader first hands over. The removal is refused if it would leave no majority running.`,
		Example: `  troupe cluster remove broker-a n2
  troupe cluster remove broker-a n2 --yes`,
	}, 2, 2, func(ctx context.Context, run *cli.Run, args []string) error {
		group, err := run.Group(ctx, args[0])
		if err != nil {
			return err
		}
		name, voters := args[1], 0
		if !slices.ContainsFunc(group.Replicas, func(r *admin.Replica) bool { return r.GetName() == name && name != "" }) {
			return fmt.Errorf("%s has no member %.80q; see troupe cluster status", group.Name, name)
		}
		for _, r := range group.Replicas {
			votes := r.GetRole() == messages.Replica_LEADER || r.GetRole() == messages.Replica_FOLLOWER
			if votes && r.GetName() != name {
				voters++
			}
		}
		err = cli.AskConsent(run.Cmd, fmt.Sprintf("%s leaves %s. Voters that remain: %d, of which %d may fail.", name, group.Name, voters, max(0, voters-1)/2))
		if err == nil {
			err = run.AskLeader(ctx, group.Name, &messages.RemoveMember{Name: name})
		}
		if err != nil {
			return err
		}
		display.Note(run.Cmd, "%s is no longer a member of %s; stop it, and take it out of the others' dLegerPeers", name, group.Name)
		return showChanged(ctx, run, group.Name, hasLeader)
	}))
}

func transferCommand() *cobra.Command {
	return cli.WithBrokers(&cobra.Command{
		Use:   "transfer BROKER_NAME [NAME]",
		Short: "Hand a voting group's leadership to another member",
		Long: `Hand a voting group's leadership to the member with a dLegerSelfId, or else to the one best placed.

It is refused, with the reason, for a member that is being stopped, is far behind, or that no name server hears.`,
		Example: `  troupe cluster transfer broker-a
  troupe cluster transfer broker-a n1`,
	}, 1, 2, func(ctx context.Context, run *cli.Run, args []string) error {
		if err := run.AskLeader(ctx, args[0], &messages.TransferLeader{Name: strings.Join(args[1:], "")}); err != nil {
			return err
		}
		return showChanged(ctx, run, args[0], (*admin.Group).HeadInRoutes)
	})
}

func hasLeader(group *admin.Group) bool { return group.Leader != nil }

func recoverCommand() *cobra.Command {
	config := cluster.Config{Role: cluster.BrokerOnly}
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Make a stopped member the only one of its voting group",
		Long: `Make a stopped member the only one of its voting group, with all that its log has.

This is for a group that has lost its majority for good. Run it on the member's machine,
with the file and flags that the member starts with. Acknowledged messages that only the
lost members had are gone.`,
		Example: `  troupe cluster recover -c n0.conf
  troupe cluster recover -c n0.conf --data /var/lib/troupe --yes`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config.Env, config.Log = os.Environ(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
			var kept cluster.Survivor
			err := cluster.Recover(config, func(s cluster.Survivor) error {
				kept = s
				return cli.AskConsent(cmd,
					fmt.Sprintf("%s becomes the only member of %s, with the log in %s.", s.Member, s.BrokerName, s.Dir),
					fmt.Sprintf("That log ends in term %d.%d, at offset %d. If another member survives with a later end, recover that one instead.", s.Epoch, s.Term, s.LogEnd),
					"Acknowledged messages that this log lacks are lost. New messages get offsets far past theirs.",
					"Dropped from the group: "+cmp.Or(strings.Join(s.Dropped, ", "), "none")+".",
					"They must all be stopped. Most of them, started on their old folders, would be a second group that takes sends.")
			})
			if err == nil {
				display.Note(cmd, "start %s again; then bring each other member back on a new folder, keeping its old one, with: troupe cluster add %s NAME-HOST:PORT", kept.Member, kept.BrokerName)
			}
			return err
		},
	}
	addSettingsFlags(cmd, &config)
	return cli.AddYesFlag(cmd)
}

// showChanged shows a group after a change: once that is to be seen, or else as it is after some seconds.
func showChanged(ctx context.Context, run *cli.Run, name string, changed func(*admin.Group) bool) error {
	group, _ := admin.Retry(ctx, func() (*admin.Group, error) {
		group, _ := run.Group(ctx, name)
		if group == nil || !changed(group) {
			return group, messages.Errorf(messages.Error_UNAVAILABLE, "the change does not show yet")
		}
		return group, nil
	})
	if group == nil {
		display.Note(run.Cmd, "the change is made, but the name server does not list %s now", name)
		return nil
	}
	return showGroups(run, group)
}
