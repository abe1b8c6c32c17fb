//go:build linux

// Growth measures what a Troupe node costs at a usual size and at ten times that,
// and prints both with their ratio.
//
//	go run ./cmd/benchmark/growth
//	go run ./cmd/benchmark/growth -cases queues,idle
//	go run ./cmd/benchmark/growth -scale 0.01     # a smoke run
//
// It needs Linux, 25 GB of free disk, a limit of over 11,000 open files and an otherwise
// quiet machine. Each case has new servers, whose data is deleted afterwards.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/cli"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// growthCase is one table of the output.
type growthCase struct {
	name    string
	measure func(context.Context, *lab) (table, error)
}

func (c growthCase) String() string { return c.name }

var cases = []growthCase{
	{"queues", manyQueues}, {"connections", manyConnections}, {"timers", manyTimers}, {"log", longLog},
	{"cold", coldReader}, {"commit", groupCommit}, {"idle", idleNodes},
}

func main() { cli.Main("growth", run) }

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	l, chosen, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	if l.dir, err = os.MkdirTemp(l.dir, "troupe-growth-"); err != nil {
		return err
	}
	defer os.RemoveAll(l.dir)
	if l.binary == "" {
		fmt.Fprintln(progress, "Building troupe")
		if l.binary, err = process.Build(l.dir); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "%d cores, shared with the load generator; scale %g\n", runtime.NumCPU(), l.scale)
	for _, c := range chosen {
		fmt.Fprintf(progress, "Running %s\n", c.name)
		began := time.Now()
		t, err := c.measure(ctx, &l)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		} else if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		fmt.Fprintf(progress, "  took %s\n", time.Since(began).Round(time.Second))
		if err := t.print(out); err != nil {
			return err
		}
	}
	return nil
}

func parseFlags(args []string, usage io.Writer) (l lab, chosen []growthCase, err error) {
	flags := flag.NewFlagSet("growth", flag.ContinueOnError)
	flags.SetOutput(usage)
	list := flags.String("cases", "all", "all, or some of "+cli.Names(cases))
	flags.Float64Var(&l.scale, "scale", 1, "the share of the full sizes and times to use, above 0 and up to 1")
	flags.StringVar(&l.dir, "dir", os.TempDir(), "folder on the disk to measure")
	flags.StringVar(&l.binary, "troupe", "", "the binary to measure (default: build one)")
	if err := flags.Parse(args); err != nil {
		return l, nil, err
	}
	if flags.NArg() > 0 {
		return l, nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if valid := l.scale > 0 && l.scale <= 1; !valid {
		return l, nil, fmt.Errorf("-scale is %g, and must be above 0 and at most 1", l.scale)
	}
	chosen, err = cli.Pick(cases, *list)
	return l, chosen, err
}
