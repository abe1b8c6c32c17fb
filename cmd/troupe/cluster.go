package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/messages"
)

func clusterCommand() *cobra.Command {
	parent := &cobra.Command{
		Use:   "cluster",
		Short: "Show and change masters, slaves and voting groups",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	parent.AddCommand(statusCommand(), promoteCommand(), addCommand(), removeCommand(), transferCommand(), recoverCommand())
	return parent
}

func promoteCommand() *cobra.Command {
	var yes consent
	return yes.addFlag(operate(&cobra.Command{
		Use:   "promote BROKER_NAME [BROKER_ID]",
		Short: "Make a slave the master",
		Long: `Make a slave the master. The id is needed if there are several slaves.

A master that is running first hands over all that it has. Otherwise what the slave
lacks is lost to consumers. The old master comes back as a slave.`,
		Example: `  troupe cluster promote broker-a
  troupe cluster promote broker-a 2 --yes`,
	}, 1, 2, func(ctx context.Context, o *operator, args []string) error {
		group, err := o.Group(ctx, args[0])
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
		err = yes.ask(o.cmd, fmt.Sprintf("Slave %d at %s becomes the master of %s.", slave.BrokerId, slave.Host, group.Name), effect,
			"Until its brokerRole is changed, it acknowledges sends without waiting for a slave.")
		if err == nil {
			err = admin.Retry(ctx, func() error {
				_, err := admin.AskBroker[*messages.Done](ctx, o.Client, slave.Host, &messages.Promote{})
				return err
			})
		}
		if err != nil {
			return err
		}
		note(o.cmd, "%s is the master of %s", slave.Host, group.Name)
		return o.showOnce(ctx, group.Name, func(g *admin.Group) bool { return g.Head != nil && g.Head.Host == slave.Host && g.Head.RouteID == 0 })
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
		if running = append(running, own); len(id) == 0 || id[0] == own {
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
	return operate(&cobra.Command{
		Use:   "add BROKER_NAME NAME-HOST:PORT",
		Short: "Add a member to a voting group",
		Long: `Add a member to a voting group, given as its entry in dLegerPeers.

Start the member before or after. It copies the log, and votes once it has caught up.`,
		Example: `  troupe cluster add broker-a n3-10.0.0.4:40911`,
	}, 2, 2, func(ctx context.Context, o *operator, args []string) error {
		name, address, _ := strings.Cut(args[1], "-")
		if _, port, err := net.SplitHostPort(address); err != nil || name == "" || port == "" {
			return fmt.Errorf("%.300q is not a member as dLegerPeers lists it, such as n3-10.0.0.4:40911", args[1])
		}
		if err := o.AskLeader(ctx, args[0], &messages.AddMember{Name: name, Address: address}); err != nil {
			return err
		}
		note(o.cmd, "%s is a member of %s, and votes once it runs and has caught up", name, args[0])
		return o.showOnce(ctx, args[0], hasHead)
	})
}

func removeCommand() *cobra.Command {
	var yes consent
	return yes.addFlag(operate(&cobra.Command{
		Use:   "remove BROKER_NAME NAME",
		Short: "Take a member out of a voting group",
		Long: `Take a member out of a voting group, given as its dLegerSelfId.

A leader first hands over. The removal is refused if it would leave no majority running.`,
		Example: `  troupe cluster remove broker-a n2
  troupe cluster remove broker-a n2 --yes`,
	}, 2, 2, func(ctx context.Context, o *operator, args []string) error {
		group, err := o.Group(ctx, args[0])
		if err != nil {
			return err
		}
		name, voters := args[1], 0
		if !slices.ContainsFunc(group.Replicas, func(r *admin.Replica) bool { return r.GetName() == name && name != "" }) {
			return fmt.Errorf("%s has no member %.80q; see troupe cluster status", group.Name, name)
		}
		for _, r := range group.Replicas {
			if role := r.GetRole(); r.GetName() != name && (role == messages.Replica_LEADER || role == messages.Replica_FOLLOWER) {
				voters++
			}
		}
		err = yes.ask(o.cmd, fmt.Sprintf("%s leaves %s. Voters that remain: %d, of which %d may fail.", name, group.Name, voters, max(0, voters-1)/2))
		if err == nil {
			err = o.AskLeader(ctx, group.Name, &messages.RemoveMember{Name: name})
		}
		if err != nil {
			return err
		}
		note(o.cmd, "%s is no longer a member of %s; stop it, and take it out of the others' dLegerPeers", name, group.Name)
		return o.showOnce(ctx, group.Name, hasHead)
	}))
}

func transferCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:   "transfer BROKER_NAME [NAME]",
		Short: "Hand a voting group's leadership to another member",
		Long:  `Hand a voting group's leadership to the member with a dLegerSelfId, or else to the one furthest ahead.`,
		Example: `  troupe cluster transfer broker-a
  troupe cluster transfer broker-a n1`,
	}, 1, 2, func(ctx context.Context, o *operator, args []string) error {
		if err := o.AskLeader(ctx, args[0], &messages.TransferLeader{Name: strings.Join(args[1:], "")}); err != nil {
			return err
		}
		return o.showOnce(ctx, args[0], func(g *admin.Group) bool { return hasHead(g) && g.Head.RouteID == 0 })
	})
}

func hasHead(group *admin.Group) bool { return group.Head != nil }
