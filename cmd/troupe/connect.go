package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/actors/client"
)

const localNameServer = "127.0.0.1:9876"

// nameServers is the -n flag of the commands that talk to a cluster.
type nameServers struct{ flag string }

func (n *nameServers) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&n.flag, "namesrv", "n", "", "name servers, as `host:port;host:port` (default $NAMESRV_ADDR, or else "+localNameServer+")")
	addCredentialFlags(cmd)
}

func (n *nameServers) addresses() string {
	return cmp.Or(n.flag, strings.TrimSpace(os.Getenv("NAMESRV_ADDR")), localNameServer)
}

func (n *nameServers) dial(cmd *cobra.Command) (*client.Client, error) {
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	credentials, err := credentialsOf(cmd)
	if err != nil {
		return nil, err
	}
	options := []client.Option{client.WithLogger(log), client.WithCredentials(credentials.AccessKey, credentials.SecretKey)}
	if credentials.TLS != nil {
		options = append(options, client.WithTLS(credentials.TLS()))
	}
	mq, err := client.Dial(cmd.Context(), n.addresses(), options...)
	if errors.Is(err, client.ErrUnavailable) {
		return nil, fmt.Errorf(`no server at %s: start one with "troupe start", or give its address with -n (%s)`, n.addresses(), reason(err))
	}
	return mq, err
}

// topicAnd accepts a topic and up to extra more arguments.
func topicAnd(extra int) cobra.PositionalArgs {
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
