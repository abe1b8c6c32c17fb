package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// ParentCommand is a command that only holds others.
func ParentCommand(name, short string, members ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	parent.AddCommand(members...)
	return parent
}

// ParentWithExamples is a ParentCommand whose help has each member's first example.
func ParentWithExamples(name, short string, members ...*cobra.Command) *cobra.Command {
	parent := ParentCommand(name, short, members...)
	examples := collect.Map(members, func(member *cobra.Command) string { return strings.Split(member.Example, "\n")[0] })
	parent.Example = strings.Join(examples, "\n")
	return parent
}

// MaxListed is the most messages or timers in one answer.
const MaxListed = 1000

// AddLimit gives a command the flag --limit, and checks it.
func AddLimit(cmd *cobra.Command, limit *int32) *cobra.Command {
	cmd.Flags().Int32Var(limit, "limit", 50, fmt.Sprintf("the largest `number` to list, up to %d", MaxListed))
	cmd.PreRunE = func(*cobra.Command, []string) error { return CheckRange("limit", int(*limit), 1, MaxListed) }
	return cmd
}

// CheckRange refuses a flag's value that is not from least to most.
func CheckRange(flag string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("--%s is %d, and must be from %d to %d", flag, value, least, most)
	}
	return nil
}

// TopicAnd accepts a topic and up to extra more arguments.
func TopicAnd(extra int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return fmt.Errorf("no topic is given; usage: %s", cmd.UseLine())
		case len(args) > 1+extra:
			return fmt.Errorf("too many arguments (text with spaces needs quotes); usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// IncompleteError is the error of a command that has finished, but without something. Scripts tell it by its exit status.
type IncompleteError struct{ Err error }

func (e IncompleteError) Error() string { return e.Err.Error() }

// completionTime is as long as a person waits after pressing Tab.
const completionTime = 3 * time.Second

// NameLister lists at least those names of the cluster that contain a text.
type NameLister func(ctx context.Context, server *admin.ClusterAdmin, part string) []string

// complete offers the names to a shell. It offers none if the cluster does not answer.
func (n NameLister) complete(cmd *cobra.Command, _ []string, typed string) (offered []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	c, err := dialAdmin(cmd)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer c.Close()
	if clusterAdmin, err := c.ClusterAdmin(ctx); err == nil {
		for _, name := range n(ctx, clusterAdmin, typed) {
			if strings.HasPrefix(name, typed) {
				offered = append(offered, display.Printable(name))
			}
		}
	}
	return offered, cobra.ShellCompDirectiveNoFileComp
}

func TopicNames(ctx context.Context, server *admin.ClusterAdmin, part string) []string {
	list, _ := admin.AskCluster[*messages.TopicList](ctx, server, &messages.ListTopics{Page: &messages.Page{Search: part}, NamesOnly: true, WithSystem: strings.HasPrefix(part, "%")})
	return collect.Map(list.GetTopics(), (*messages.TopicList_Row).GetName)
}

func GroupNames(ctx context.Context, server *admin.ClusterAdmin, part string) []string {
	list, _ := admin.AskCluster[*messages.GroupList](ctx, server, &messages.ListGroups{Page: &messages.Page{Search: part}, NamesOnly: true})
	return collect.Map(list.GetGroups(), (*messages.GroupList_Row).GetName)
}

func BrokerNames(_ context.Context, server *admin.ClusterAdmin, _ string) []string {
	return collect.Map(server.Brokers, (*messages.BrokerGroup).GetName)
}

// FirstArgument completes a command's first argument, and no other.
func FirstArgument(n NameLister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return n.complete(cmd, args, typed)
	}
}

// CompleteNames completes a flag's value with names from the cluster.
func CompleteNames(cmd *cobra.Command, flag string, names NameLister) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, names.complete))
}

// CompleteWords completes a flag's value with fixed words.
func CompleteWords(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
