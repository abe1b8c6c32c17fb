// Package cli is what the benchmarks' command lines have in common.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/troupemq/troupe/messages/collect"
)

// Main runs a benchmark until it ends or is interrupted. Its tables go to standard output.
func Main(name string, run func(ctx context.Context, args []string, out, progress io.Writer) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
}

// Parse reads a command line that has nothing but flags.
func Parse(flags *flag.FlagSet, args []string, usage io.Writer) error {
	flags.SetOutput(usage)
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return err
}

// Pick finds the choices that a comma-separated list names. The list "all" names every one.
func Pick[T fmt.Stringer](choices []T, list string) (picked []T, err error) {
	if list == "all" {
		return choices, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(choices, func(choice T) bool { return strings.EqualFold(choice.String(), strings.TrimSpace(name)) })
		if i < 0 {
			return nil, fmt.Errorf("%q is none of %s", name, Names(choices))
		}
		picked = append(picked, choices[i])
	}
	return picked, nil
}

// Names is the list that names every choice.
func Names[T fmt.Stringer](choices []T) string {
	return strings.Join(collect.Map(choices, T.String), ",")
}
