package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
)

// operator is a run of a command that talks to a cluster's brokers.
type operator struct {
	*admin.Client
	cmd  *cobra.Command
	json bool
}

// operate gives a command from least to most arguments, the flags -n and --json, and a client.
func operate(cmd *cobra.Command, least, most int, run func(ctx context.Context, o *operator, args []string) error) *cobra.Command {
	var servers nameServers
	o := &operator{cmd: cmd}
	servers.addFlag(cmd)
	cmd.Flags().BoolVar(&o.json, "json", false, "print a line of JSON for each replica, instead of a table")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if o.Client, err = dialAdmin(cmd, servers.addresses()); err != nil {
			return err
		}
		defer o.Close()
		err = run(cmd.Context(), o, args)
		if errors.Is(err, admin.ErrNoNameServer) {
			return fmt.Errorf(`no server at %s: start one with "troupe start", or give its address with -n (%w)`, servers.addresses(), err)
		}
		return err
	}
	return cmd
}
