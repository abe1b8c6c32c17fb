package manage

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// groupFlags are those of create and update.
type groupFlags struct {
	consume, broadcast, ordered, notifyMembers bool
	maxRetries, retryQueues                    int32
	retryDelays, broker, cluster               string
}

const groupFlagsHelp = `--max-retries holds for gRPC and popping consumers, and for those that set no limit of their own.
--ordered and --retry-delays are for gRPC and popping consumers; others choose for themselves.
Turn a switch off as --consume=false.`

// add gives a command the flags. Only create shows their defaults, since update leaves alone what is not given.
func (f *groupFlags) add(cmd *cobra.Command, defaults *messages.Group) *cobra.Command {
	flags := cmd.Flags()
	flags.BoolVar(&f.consume, "consume", defaults.ConsumeEnabled, "its consumers get messages")
	flags.BoolVar(&f.ordered, "ordered", defaults.Ordered, "each message group is delivered in order")
	flags.Int32Var(&f.maxRetries, "max-retries", defaults.MaxRetries, "the `number` of retries before a message is a dead letter")
	flags.StringVar(&f.retryDelays, "retry-delays", "", "the `durations` before each retry, such as 1s,30s,5m, of which the last is repeated; or \"default\"")
	flags.Int32Var(&f.retryQueues, "retry-queues", defaults.RetryQueues, "the `number` of queues in its retry topic, on each broker")
	flags.BoolVar(&f.notifyMembers, "notify-members", defaults.NotifyMembers, "members are told at once when one comes or goes")
	flags.BoolVar(&f.broadcast, "broadcast", defaults.BroadcastEnabled, "consumeBroadcastEnable, as RocketMQ's tools show it; any group's members may broadcast")
	flags.StringVar(&f.broker, "broker", "", "only on the broker of this `name`")
	flags.StringVar(&f.cluster, "cluster", "", "only on the brokers of the cluster of this `name`")
	cli.CompleteWords(cmd, "retry-delays", "default")
	cli.CompleteNames(cmd, "broker", cli.BrokerNames)
	return cmd
}

// ifGiven returns a flag's value, or nil if the flag is not on the command line.
func ifGiven[Value any](cmd *cobra.Command, flag string, value *Value) *Value {
	if cmd.Flags().Changed(flag) {
		return value
	}
	return nil
}

// settings is a request with only the settings that were given.
func (f *groupFlags) settings(cmd *cobra.Command) (request *messages.SaveGroup, err error) {
	request = &messages.SaveGroup{
		ConsumeEnabled:   ifGiven(cmd, "consume", &f.consume),
		BroadcastEnabled: ifGiven(cmd, "broadcast", &f.broadcast),
		Ordered:          ifGiven(cmd, "ordered", &f.ordered),
		NotifyMembers:    ifGiven(cmd, "notify-members", &f.notifyMembers),
		MaxRetries:       ifGiven(cmd, "max-retries", &f.maxRetries),
		RetryQueues:      ifGiven(cmd, "retry-queues", &f.retryQueues),
	}
	if cmd.Flags().Changed("retry-delays") {
		request.RetryPolicy, err = parseRetryDelays(f.retryDelays)
	}
	return request, err
}

func (f *groupFlags) save(run *cli.Run, request *messages.SaveGroup, name, done string) error {
	request.Name, request.BrokerName, request.Cluster = name, f.broker, f.cluster
	return run.Save(request, cli.ChangeJSON{Group: name}, done+" group "+name)
}

func parseRetryDelays(text string) (*messages.RetryPolicy, error) {
	if text == "default" {
		return messages.DefaultRetryPolicy(), nil
	}
	policy := new(messages.RetryPolicy)
	for word := range strings.SplitSeq(text, ",") {
		delay, err := time.ParseDuration(strings.TrimSpace(word))
		if err != nil || delay < 0 {
			return nil, fmt.Errorf(`--retry-delays takes durations with commas between, such as 1s,30s,5m, or "default", and not %.60q`, word)
		}
		policy.StepsMs = append(policy.StepsMs, delay.Milliseconds())
	}
	return policy, nil
}

func groupCreateCommand() *cobra.Command {
	var flags groupFlags
	return flags.add(cli.WithClusterAdmin(&cobra.Command{
		Use:   "create GROUP",
		Short: "Create a consumer group on every broker",
		Long: `Create a consumer group on every broker, as autoCreateSubscriptionGroup=false requires. One that
only some brokers have spreads to the others, with its settings. While a broker is down,
nothing is changed unless --broker names one that is up.

` + groupFlagsHelp,
		Example: `  troupe group create billing
  troupe group create shipping --ordered --max-retries 3 --retry-delays 1s,30s,5m`,
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		request, err := flags.settings(run.Cmd)
		if err != nil {
			return err
		}
		request.Create = true
		return flags.save(run, request, args[0], "Created")
	}), messages.DefaultGroup(""))
}

func groupUpdateCommand() *cobra.Command {
	var flags groupFlags
	return flags.add(cli.WithClusterAdmin(&cobra.Command{
		Use:   "update GROUP",
		Short: "Stop or resume a group's consuming, or change its retries or order",
		Long: `Change a consumer group's settings on every broker. What is not given stays as it is, and a
broker that lacks the group gets it. While a broker is down, nothing is changed unless
--broker names one that is up.

` + groupFlagsHelp,
		Example: `  troupe group update billing --consume=false
  troupe group update billing --consume --max-retries 5`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		request, err := flags.settings(run.Cmd)
		if err != nil {
			return err
		}
		if proto.Size(request) == 0 {
			return errors.New("nothing is to change; give a setting, such as --consume=false or --max-retries 5")
		}
		return flags.save(run, request, args[0], "Updated")
	}), new(messages.Group))
}

type groupSettingsRow struct {
	Broker        string `json:"broker"`
	Consume       bool   `json:"consume"`
	Ordered       bool   `json:"ordered"`
	MaxRetries    int32  `json:"maxRetries"`
	RetryDelays   string `json:"retryDelays"`
	RetryQueues   int32  `json:"retryQueues"`
	NotifyMembers bool   `json:"notifyMembers"`
	Broadcast     bool   `json:"broadcast"`
}

func groupSettingsRowOf(b *messages.GroupSettings_Broker) groupSettingsRow {
	g := b.Config
	return groupSettingsRow{b.Name, g.ConsumeEnabled, g.Ordered, g.MaxRetries, describeDelays(b.RetryPolicy), g.RetryQueues, g.NotifyMembers, g.BroadcastEnabled}
}

// describeDelays gives steps as --retry-delays takes them.
func describeDelays(policy *messages.RetryPolicy) string {
	duration := func(ms int64) string { return (time.Duration(ms) * time.Millisecond).String() }
	if policy == nil {
		return "default"
	}
	if growth := policy.Exponential; growth != nil {
		return fmt.Sprintf("from %s, times %d, up to %s", duration(growth.InitialMs), growth.Multiplier, duration(growth.MaxMs))
	}
	return strings.Join(collect.Map(policy.StepsMs, duration), ",")
}

func groupSettingsCommand() *cobra.Command {
	return cli.WithClusterAdmin(&cobra.Command{
		Use:               "settings GROUP",
		Short:             "Show a group's settings on each broker",
		Example:           `  troupe group settings billing`,
		ValidArgsFunction: cli.FirstArgument(cli.GroupNames),
	}, 1, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		settings, err := cli.Ask[*messages.GroupSettings](run, &messages.ShowGroupSettings{Name: args[0]})
		if err != nil {
			return err
		}
		return cli.Listing[groupSettingsRow]{
			Header: "BROKER,CONSUME,ORDERED,MAX RETRIES,RETRY DELAYS,RETRY QUEUES,NOTIFY MEMBERS,BROADCAST",
			Rows:   collect.Map(settings.Brokers, groupSettingsRowOf),
			Cells: func(s groupSettingsRow) []any {
				return []any{s.Broker, s.Consume, s.Ordered, s.MaxRetries, display.Clip(s.RetryDelays, 60), s.RetryQueues, s.NotifyMembers, s.Broadcast}
			},
			Missing: settings.Missing,
		}.Print(run)
	})
}
