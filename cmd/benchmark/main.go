// Benchmark runs one light load generator against Troupe, Apache RocketMQ and the floor, a program
// that only appends what it is sent. It prints their figures and the ratios between them.
//
//	go run ./cmd/benchmark                      # single sends, on all three
//	go run ./cmd/benchmark -workloads all
//	go run ./cmd/benchmark -servers troupe,floor -workloads sync -profiles profiles
//
// The machine's speed drifts, so the servers take short turns, and are frozen between them.
// A ratio is the median of those of each round, and is followed by the least and the greatest.
//
// The workload group sends to a voting group of three, and sums CPU and memory over it. The
// workload java uses RocketMQ's Java client instead, and its latency is from send to consumer.
// The workloads named grpc-* use the gRPC API, which RocketMQ serves with its proxy in local mode.
//
// It needs Linux, about 20 GB of free disk and an otherwise quiet machine, and for RocketMQ or
// java Maven and a JDK. Workloads that need the same settings share their servers, and each
// has its own topics. The data is deleted afterwards.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/cli"
	"github.com/troupemq/troupe/cmd/internal/process"
)

// plan is what the flags ask for.
type plan struct {
	workloads        []workload
	contenders       []contender
	warmup, duration time.Duration
	runs             int
	heapMiB          int
	dir              string
	profiles         string // the folder for Troupe's profiles, if any are wanted
	// classPath is that of RocketMQ's servers and client, and proxyClassPath has its proxy too.
	// Each is fetched on first use.
	classPath, proxyClassPath func() (string, error)
}

func main() { cli.Main("benchmark", run) }

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	p, err := parsePlan(args, progress)
	if err != nil {
		return err
	}
	p.dir, err = os.MkdirTemp(p.dir, "troupe-benchmark-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(p.dir)
	p.classPath = sync.OnceValues(func() (string, error) { return process.FetchRocketMQ(p.dir) })
	p.proxyClassPath = sync.OnceValues(func() (string, error) { return process.FetchRocketMQProxy(p.dir) })

	fmt.Fprintf(out, "%d cores, shared with the load generator; median of %d rounds, with turns of %s\n", runtime.NumCPU(), p.runs, p.duration)
	// A heat that fails does not cost the figures of the others.
	for _, workloads := range bySetup(p.workloads) {
		err = errors.Join(err, runHeat(ctx, p, workloads, out, progress))
		if ctx.Err() != nil {
			break
		}
	}
	return err
}

func parsePlan(args []string, usage io.Writer) (p plan, err error) {
	flags := flag.NewFlagSet("benchmark", flag.ContinueOnError)
	workloadNames := flags.String("workloads", workloads[0].name, "all, or some of "+cli.Names(workloads))
	serverNames := flags.String("servers", "all", "all, or some of "+cli.Names(contenders))
	flags.DurationVar(&p.warmup, "warmup", 45*time.Second, "load before a JVM's first workload; its later ones get a quarter of that, and other servers one turn")
	flags.DurationVar(&p.duration, "duration", 1500*time.Millisecond, "length of a turn")
	flags.IntVar(&p.runs, "runs", 5, "rounds to take the median of")
	flags.IntVar(&p.heapMiB, "heap", 2048, "heap of each RocketMQ broker in MiB")
	flags.StringVar(&p.dir, "dir", os.TempDir(), "folder on the disk to measure")
	flags.StringVar(&p.profiles, "profiles", "", "folder for the profiles of one more turn of Troupe's, as WORKLOAD.cpu, .heap and .client.cpu")
	if err := cli.Parse(flags, args, usage); err != nil {
		return p, err
	}
	if p.runs < 1 || p.duration <= 0 || p.warmup <= 0 || p.heapMiB < 1 {
		return p, errors.New("-runs, -duration, -warmup and -heap must be above zero")
	}
	p.workloads, err = cli.Pick(workloads, *workloadNames)
	if err != nil {
		return p, err
	}
	p.contenders, err = cli.Pick(contenders, *serverNames)
	return p, err
}
