package retire

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/messages"
)

type forgottenJSON struct {
	Broker string `json:"broker"`
	// NameServers are those that were asked, and had missed it.
	NameServers []string `json:"nameServers"`
}

func forgetCommand() *cobra.Command {
	var force bool
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "forget BROKER_NAME",
		Short: "Stop missing a broker that has been drained and stopped",
		Long: `Have the name servers forget a broker name, so that doctor and the other commands no longer miss
it. It is refused while a broker of that name runs, and unless a drain has found it empty. The
brokers that remain tell the name servers that are not given here. No data is deleted, and a
broker that is started again returns.`,
		Example: `  troupe broker forget broker-b
  troupe broker forget broker-b --force`,
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		ctx, name := run.Cmd.Context(), args[0]
		servers, silent, err := serversThatMiss(ctx, run.ClusterAdmins(), name)
		if err == nil && !force {
			err = requireEmpty(ctx, servers, name)
		}
		if err != nil {
			return err
		}
		result := forgottenJSON{Broker: name}
		for _, server := range servers {
			err := askToForget(ctx, server, &messages.ForgetBroker{BrokerName: name, Force: true})
			if err != nil && !admin.HasCode(err, messages.Error_NOT_FOUND) { // a broker may have told it meanwhile
				return fmt.Errorf("the name server at %s: %w", server.Address, err)
			}
			result.NameServers = append(result.NameServers, server.Address)
		}
		return cmp.Or(run.Conclude(result, "Forgot broker %s.", name), cli.RequireComplete(silent))
	})
	cmd.Flags().BoolVar(&force, "force", false, "even if it is not known to be empty")
	return cmd
}

func askToForget(ctx context.Context, server *admin.ClusterAdmin, request *messages.ForgetBroker) error {
	_, err := admin.AskCluster[*messages.Done](ctx, server, request)
	return err
}

// serversThatMiss returns the name servers that miss a broker, and a line for each that does not
// answer. It fails if there is none, or if any refuses, as one does that has the broker in its routes.
func serversThatMiss(ctx context.Context, all []*admin.ClusterAdmin, name string) (servers []*admin.ClusterAdmin, silent []string, _ error) {
	var notMissed, unanswered error
	for _, server := range all {
		switch err := askToForget(ctx, server, &messages.ForgetBroker{BrokerName: name, Force: true, DryRun: true}); {
		case err == nil:
			servers = append(servers, server)
		case admin.HasCode(err, messages.Error_NOT_FOUND):
			notMissed = err
		case admin.HasCode(err, messages.Error_UNAVAILABLE), admin.HasCode(err, messages.Error_UNCERTAIN), admin.HasCode(err, messages.Error_NOT_SUPPORTED):
			unanswered = err
			silent = append(silent, fmt.Sprintf("the name server at %s: %v", server.Address, err))
		default:
			return nil, nil, err
		}
	}
	if len(servers) == 0 {
		return nil, nil, cmp.Or(notMissed, unanswered)
	}
	return servers, silent, nil
}

// requireEmpty succeeds if all the name servers know that the broker was empty.
func requireEmpty(ctx context.Context, servers []*admin.ClusterAdmin, name string) error {
	for _, server := range servers {
		if err := askToForget(ctx, server, &messages.ForgetBroker{BrokerName: name, DryRun: true}); err != nil {
			return err
		}
	}
	return nil
}
