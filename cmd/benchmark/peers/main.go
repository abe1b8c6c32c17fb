// Peers measures Troupe against NATS JetStream and Apache Kafka, each through its own Go client.
// It is a module of its own, so that Troupe does not depend on them.
//
//	go run -C cmd/benchmark/peers .
//	go run -C cmd/benchmark/peers . -servers troupe,kafka -workloads consume -profiles /tmp/profiles
//
// The machine's speed drifts, so the servers take short turns. In a turn one produces to a new
// topic, and then consumes that backlog in a new group, comparing every body with what was sent.
// Consuming is timed from its first message. A ratio is the median of those of each round, and is
// followed by the least and the greatest.
//
// Troupe is driven with the SDK's Sender and ConsumeBatches, and as troupe-each with SendAsync and Consume.
// A lone server acknowledges a message once it is written to the operating system, apart from
// troupe-sync. The groups of three are compared afterwards: Troupe's syncs on a majority, and
// Kafka's writes on all replicas without a sync.
//
// It needs Linux, about 18 GB of free disk, as much memory to cache it, and an otherwise quiet
// machine, and for Kafka Maven and a JDK, 17 or later.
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
	"github.com/troupemq/troupe/cmd/benchmark/internal/turns"
)

// plan is what the flags ask for.
type plan struct {
	workloads                   []workload
	peers                       []peer
	warmup, duration            time.Duration
	runs                        int
	messages, bodyBytes, window int
	dir, profile, profiles      string
}

func main() { cli.Main("peers", run) }

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	p, err := parsePlan(args, progress)
	if err != nil {
		return err
	}
	p.dir, err = os.MkdirTemp(p.dir, "troupe-peers-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(p.dir)
	fmt.Fprintf(out, "%d cores, shared with the client; median of %d rounds, with turns of %s or %d messages\n",
		runtime.NumCPU(), p.runs, p.duration, p.messages)
	compareAll := func() error {
		if err := compare(ctx, p, 1, out, progress); err != nil {
			return err
		}
		return compare(ctx, p, groupNodes, out, progress)
	}
	if p.profile != "" {
		return turns.ProfileClient(p.profile, compareAll)
	}
	return compareAll()
}

func parsePlan(args []string, usage io.Writer) (p plan, err error) {
	flags := flag.NewFlagSet("peers", flag.ContinueOnError)
	workloadNames := flags.String("workloads", "all", "all, or some of "+cli.Names(workloads))
	serverNames := flags.String("servers", "all", "all, or some of "+cli.Names(peers))
	flags.IntVar(&p.messages, "messages", 500_000, "the most that a turn produces; half as many for a group of three")
	flags.DurationVar(&p.duration, "duration", 1500*time.Millisecond, "how long a turn produces, and how long it consumes")
	flags.IntVar(&p.bodyBytes, "size", 1024, "bytes in a body")
	flags.IntVar(&p.window, "window", 8192, "messages that may be unacknowledged")
	flags.DurationVar(&p.warmup, "warmup", 20*time.Second, "load before Kafka's first turn, and twice that for three nodes; other servers get one turn")
	flags.IntVar(&p.runs, "runs", 5, "rounds to take the median of")
	flags.StringVar(&p.dir, "dir", os.TempDir(), "folder on the disk to measure")
	flags.StringVar(&p.profile, "cpuprofile", "", "file for one profile of all the clients")
	flags.StringVar(&p.profiles, "profiles", "", "folder for the profiles of one more turn of each Troupe, as SERVER-WORKLOAD.cpu, .heap and .client.cpu")
	if err := cli.Parse(flags, args, usage); err != nil {
		return p, err
	}
	if p.runs < 1 || p.duration <= 0 || p.messages < 1 || p.window < 1 {
		return p, errors.New("-runs, -duration, -messages and -window must be above zero")
	}
	if p.warmup < 0 || p.bodyBytes < wordBytes {
		return p, fmt.Errorf("-warmup must be at least 0, and -size at least %d", wordBytes)
	}
	if p.profile != "" && p.profiles != "" {
		return p, errors.New("-cpuprofile and -profiles cannot be used together")
	}
	p.workloads, err = cli.Pick(workloads, *workloadNames)
	if err != nil {
		return p, err
	}
	p.peers, err = cli.Pick(peers, *serverNames)
	return p, err
}
