package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/messages"
)

// What --json prints.
const (
	jsonRows   = "print a line of JSON for each row, instead of a table"
	jsonObject = "print a line of JSON"
)

// completionTime is as long as a person waits after pressing Tab.
const completionTime = 3 * time.Second

// inquiry is a run of a command that a name server answers for the whole cluster.
type inquiry struct {
	*operator
	overseer *admin.Overseer
}

// inquire is operate for such a command.
func inquire(cmd *cobra.Command, least, most int, jsonUsage string, run func(q *inquiry, args []string) error) *cobra.Command {
	operate(cmd, least, most, func(ctx context.Context, o *operator, args []string) error {
		overseer, err := o.Overseer(ctx)
		if err != nil {
			return err
		}
		return run(&inquiry{o, overseer}, args)
	})
	if cmd.Flags().Lookup("json").Usage = jsonUsage; cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	return cmd
}

func survey[T proto.Message](q *inquiry, request proto.Message) (T, error) {
	return admin.Survey[T](q.cmd.Context(), q.overseer, request)
}

// family is a command that only holds others.
func family(name, short string, members ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	for _, member := range members {
		first, _, _ := strings.Cut(member.Example, "\n")
		parent.Example += first + "\n"
	}
	parent.Example = strings.TrimSuffix(parent.Example, "\n")
	parent.AddCommand(members...)
	return parent
}

// whole fails a command whose answer lacks some broker's part, once it has printed the rest.
func whole(missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	return errors.New("this is incomplete, for want of:\n  " + strings.Join(missing, "\n  "))
}

// confirm is consent.ask, but waits for no answer from a pipe or a file.
func (q *inquiry) confirm(yes *consent, missing []string, effects ...string) error {
	for _, line := range missing {
		effects = append(effects, "This leaves out "+line+".")
	}
	if input, ok := q.cmd.InOrStdin().(*os.File); yes.given || ok && term.IsTerminal(int(input.Fd())) {
		return yes.ask(q.cmd, effects...)
	}
	for _, effect := range effects {
		fmt.Fprintln(q.cmd.ErrOrStderr(), printable(effect))
	}
	return errors.New("nothing was changed: there is no terminal to ask on, so pass --yes")
}

// changeJSON says what a command has changed.
type changeJSON struct {
	Topic   string   `json:"topic,omitempty"`
	Group   string   `json:"group,omitempty"`
	Brokers []string `json:"brokers"`
}

// save makes a change to a topic or a group, and says where it was done.
func (q *inquiry) save(request proto.Message, change changeJSON, done string) error {
	saved, err := survey[*messages.Saved](q, request)
	if err != nil {
		return err
	}
	change.Brokers = saved.Brokers
	return q.conclude(change, "%s on %s.", done, strings.Join(saved.Brokers, ", "))
}

// names lists those that contain a text, or more.
type names func(ctx context.Context, o *admin.Overseer, part string) []string

func topicNames(ctx context.Context, o *admin.Overseer, part string) (found []string) {
	list, _ := admin.Survey[*messages.TopicList](ctx, o, &messages.ListTopics{Page: &messages.Page{Search: part}, NamesOnly: true, WithSystem: strings.HasPrefix(part, "%")})
	for _, row := range list.GetTopics() {
		found = append(found, row.Name)
	}
	return found
}

func groupNames(ctx context.Context, o *admin.Overseer, part string) (found []string) {
	list, _ := admin.Survey[*messages.GroupList](ctx, o, &messages.ListGroups{Page: &messages.Page{Search: part}, NamesOnly: true})
	for _, row := range list.GetGroups() {
		found = append(found, row.Name)
	}
	return found
}

func brokerNames(_ context.Context, o *admin.Overseer, _ string) (found []string) {
	for _, group := range o.Brokers {
		found = append(found, group.Name)
	}
	return found
}

// complete offers the names to a shell. It offers none if the cluster does not answer.
func (n names) complete(cmd *cobra.Command, _ []string, typed string) (offered []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	c, err := dialAdmin(cmd, (&nameServers{cmd.Flag("namesrv").Value.String()}).addresses())
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer c.Close()
	if overseer, err := c.Overseer(ctx); err == nil {
		for _, name := range n(ctx, overseer, typed) {
			if strings.HasPrefix(name, typed) {
				offered = append(offered, printable(name))
			}
		}
	}
	return offered, cobra.ShellCompDirectiveNoFileComp
}

// firstArgument completes a command's first argument, and no other.
func firstArgument(n names) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return n.complete(cmd, args, typed)
	}
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete))
}

func choices(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

// maxListed is the most messages or timers in one answer.
const maxListed = 1000

// addLimit gives a command the flag --limit, and checks it.
func addLimit(cmd *cobra.Command, limit *int32) *cobra.Command {
	cmd.Flags().Int32Var(limit, "limit", 50, fmt.Sprintf("the largest `number` to list, up to %d", maxListed))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *limit < 1 || *limit > maxListed {
			return fmt.Errorf("--limit is %d, and must be from 1 to %d", *limit, maxListed)
		}
		return nil
	}
	return cmd
}
