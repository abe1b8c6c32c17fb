//go:build linux

// Growth measures what a Troupe node costs at a usual size and at ten times that,
// and prints both with their ratio.
//
//	go run ./cmd/benchmark/growth
//	go run ./cmd/benchmark/growth -cases queues,idle
//	go run ./cmd/benchmark/growth -scale 0.01     # a smoke run
//
// It needs Linux, 25 GB of free disk, a limit of over 12,000 open files and an otherwise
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
	measure func(context.Context, *bench) (table, error)
}

func (c growthCase) String() string { return c.name }

var cases = []growthCase{
	{"queues", manyQueues}, {"connections", manyConnections}, {"timers", manyTimers}, {"retention", timersAndRetention}, {"log", longLog},
	{"cold", coldReader}, {"commit", groupCommit}, {"idle", idleNodes}, {"inflight", manyInFlight},
}

func main() { cli.Main("growth", run) }

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	b, chosen, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	b.dir, err = os.MkdirTemp(b.dir, "troupe-growth-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.binary == "" {
		fmt.Fprintln(progress, "Building troupe")
		b.binary, err = process.Build(b.dir)
		if err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "%d cores, shared with the load generator; scale %g\n", runtime.NumCPU(), b.scale)
	for _, c := range chosen {
		fmt.Fprintf(progress, "Running %s\n", c.name)
		began := time.Now()
		t, err := c.measure(ctx, &b)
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

func parseFlags(args []string, usage io.Writer) (b bench, chosen []growthCase, err error) {
	flags := flag.NewFlagSet("growth", flag.ContinueOnError)
	list := flags.String("cases", "all", "all, or some of "+cli.Names(cases))
	flags.Float64Var(&b.scale, "scale", 1, "the share of the full sizes and times to use, above 0 and up to 1")
	flags.StringVar(&b.dir, "dir", os.TempDir(), "folder on the disk to measure")
	flags.StringVar(&b.binary, "troupe", "", "the binary to measure (default: build one)")
	if err := cli.Parse(flags, args, usage); err != nil {
		return b, nil, err
	}
	if valid := b.scale > 0 && b.scale <= 1; !valid {
		return b, nil, fmt.Errorf("-scale is %g, and must be above 0 and at most 1", b.scale)
	}
	chosen, err = cli.Pick(cases, *list)
	return b, chosen, err
}
