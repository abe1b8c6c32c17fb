// Peers measures Troupe against NATS JetStream and Apache Kafka, each through its own Go client
// and one server at a time. It is a module of its own, so that Troupe does not depend on them.
//
//	go run -C cmd/benchmark/peers .
//	go run -C cmd/benchmark/peers . -servers troupe,kafka -workloads consume
//
// Every server acknowledges a message once it is written to the operating system. A round
// produces to a new topic on one connection, and then consumes that backlog in a new group,
// comparing every body with what was sent. Consuming is timed from its first message.
//
// It needs Linux, about 14 GB of free disk and an otherwise quiet machine, and for Kafka Maven
// and a JDK, 17 or later.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/troupemq/troupe/cmd/benchmark/internal/cli"
	"github.com/troupemq/troupe/cmd/benchmark/internal/table"
)

// plan is what the flags ask for.
type plan struct {
	workloads                   []workload
	peers                       []peer
	duration                    time.Duration
	warmups, runs               int
	messages, bodyBytes, window int
	dir, profile                string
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
	if p.profile != "" {
		file, err := os.Create(p.profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	columns := map[workload][]table.Column[sample]{}
	for _, peer := range p.peers {
		fmt.Fprintf(progress, "Running %s\n", peer.title)
		samples, err := measure(ctx, p, peer, progress)
		if err != nil {
			return fmt.Errorf("%s: %w", peer.title, err)
		}
		for _, w := range p.workloads {
			columns[w] = append(columns[w], table.Column[sample]{Title: peer.title, Samples: samples[w]})
		}
	}
	fmt.Fprintf(out, "%d cores, shared with the client; median of %d runs of up to %d messages, after %d to warm up\n",
		runtime.NumCPU(), p.runs, p.messages, p.warmups)
	titles := map[workload]string{
		produce: fmt.Sprintf("Produce bodies of %d bytes, %d in flight, %d queues", p.bodyBytes, p.window, queues),
		consume: fmt.Sprintf("Consume a cached backlog in a group, %d queues", queues),
	}
	for _, w := range p.workloads {
		if err := table.Print(out, titles[w], rows, columns[w]); err != nil {
			return err
		}
	}
	return nil
}

func parsePlan(args []string, usage io.Writer) (p plan, err error) {
	flags := flag.NewFlagSet("peers", flag.ContinueOnError)
	workloadNames := flags.String("workloads", "all", "all, or some of "+cli.Names(workloads))
	serverNames := flags.String("servers", "all", "all, or some of "+cli.Names(peers))
	flags.IntVar(&p.messages, "messages", 1_500_000, "messages in a round")
	flags.DurationVar(&p.duration, "duration", 4*time.Second, "ends a round's producing sooner")
	flags.IntVar(&p.bodyBytes, "size", 1024, "bytes in a body")
	flags.IntVar(&p.window, "window", 8192, "messages that may be unacknowledged")
	flags.IntVar(&p.warmups, "warmups", 4, "rounds before the first run")
	flags.IntVar(&p.runs, "runs", 3, "rounds to take the median of")
	flags.StringVar(&p.dir, "dir", os.TempDir(), "folder on the disk to measure")
	flags.StringVar(&p.profile, "cpuprofile", "", "file for a profile of the clients")
	if err := cli.Parse(flags, args, usage); err != nil {
		return p, err
	}
	if p.runs < 1 || p.duration <= 0 || p.messages < 1 || p.window < 1 {
		return p, errors.New("-runs, -duration, -messages and -window must be above zero")
	}
	if p.warmups < 0 || p.bodyBytes < wordBytes {
		return p, fmt.Errorf("-warmups must be at least 0, and -size at least %d", wordBytes)
	}
	p.workloads, err = cli.Pick(workloads, *workloadNames)
	if err != nil {
		return p, err
	}
	p.peers, err = cli.Pick(peers, *serverNames)
	return p, err
}
