// Package bench is the command that loads a cluster through the SDK, and prints rates and latencies.
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

const (
	// recordOverheadBytes is more than the log adds to a body, besides the topic's name.
	recordOverheadBytes = 256
	// maxInFlightBytes bounds the bodies under way, and with that the command's memory.
	maxInFlightBytes = 128 << 20
	// leaveTime is how long a broker may take to see that the consumer has gone.
	leaveTime = 5 * time.Second
)

// options are what the user asks for.
type options struct {
	duration                             time.Duration
	sizeBytes, concurrency, rate, maxMiB int
	queues                               int32
	consume                              bool
	existing                             string
}

func Command() *cobra.Command {
	var f options
	cmd := cli.AddYesFlag(cli.WithClusterAdmin(&cobra.Command{
		Use:   "bench",
		Short: "Load a cluster for some seconds, and print its rates and latencies",
		Long: `Send messages through the Go SDK, consume them, and print rates and percentiles.

It makes a topic and a group of its own, and deletes them at the end, also after Ctrl-C. Their
disk space comes back only after the broker's fileReservedTime, so it stops early once it has
written --max-mib, or a tenth of the free space of the fullest broker.

Without --rate it takes all that the cluster gives, which slows other clients down. It exits
with 1 if a send fails, or an acknowledged message does not arrive.`,
		Example: `  troupe bench
  troupe bench --rate 1000 --duration 1m        # gently, on a cluster in use
  troupe bench --concurrency 1                  # the latency of one message at a time
  troupe bench --size 100 --concurrency 1000 --consume=false --json`,
	}, 0, 0, cli.JSONObjectUsage, func(run *cli.Run, _ []string) error { return f.execute(run) }))
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return f.check(cmd) }
	flags := cmd.Flags()
	flags.DurationVar(&f.duration, "duration", 10*time.Second, "the `time` to send for, such as 30s or 5m")
	flags.IntVar(&f.sizeBytes, "size", 1024, "the `bytes` in each body")
	flags.IntVar(&f.concurrency, "concurrency", 256, "the `number` of sends under way at once")
	flags.IntVar(&f.rate, "rate", 0, "the most `messages` to send in a second (default no limit)")
	flags.IntVar(&f.maxMiB, "max-mib", 1024, "the most `MiB` to write")
	flags.BoolVar(&f.consume, "consume", true, "consume the messages too; --consume=false only sends")
	flags.Int32Var(&f.queues, "queues", 8, "the `number` of queues that its topic has on each broker")
	flags.StringVar(&f.existing, "topic", "", "use this existing `topic`, whose consumers then get the messages too; it asks first")
	cli.CompleteNames(cmd, "topic", cli.TopicNames)
	return cmd
}

func (f *options) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	if err := cmp.Or(
		cli.CheckRange("size", f.sizeBytes, stampBytes, 15<<20),
		cli.CheckRange("concurrency", f.concurrency, 1, 10_000),
		cli.CheckRange("rate", f.rate, 0, 100_000_000),
		cli.CheckRange("max-mib", f.maxMiB, 1, 100<<10),
		cli.CheckRange("queues", int(f.queues), 1, maxProbes),
	); err != nil {
		return err
	}
	most := maxInFlightBytes / f.sizeBytes
	switch {
	case f.duration <= 0 || f.duration > 24*time.Hour:
		return fmt.Errorf("--duration is %v, and must be above 0 and at most 24h", f.duration)
	case f.concurrency > most && given("concurrency"):
		return fmt.Errorf("--concurrency is %d, and with this --size must be at most %d, which makes %d MiB under way", f.concurrency, most, maxInFlightBytes>>20)
	case given("topic") && f.existing == "":
		return errors.New("--topic is empty; leave it out for a topic that is made and deleted again")
	case given("topic") && given("queues"):
		return errors.New("--queues does not go with --topic, which is used as it is")
	}
	f.concurrency = min(f.concurrency, most)
	return nil
}

func (f *options) execute(run *cli.Run) (err error) {
	name := "troupe-bench-" + strings.ToLower(rand.Text()[:10])
	load := &loadRun{options: f, name: name, topic: cmp.Or(f.existing, name)}
	if err := load.plan(run); err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // a closed pipe must leave time to clean up
	lasting := context.WithoutCancel(run.Cmd.Context())
	defer func() { err = errors.Join(err, load.cleanUp(lasting, run)) }()
	if f.existing == "" {
		if _, err := admin.AskCluster[*messages.Saved](lasting, run.Admin, &messages.SaveTopic{Name: name, Create: true, ReadQueues: &f.queues, WriteQueues: &f.queues}); err != nil {
			return err
		}
	}
	mq, err := cli.Dial(run.Cmd)
	if err != nil {
		return err
	}
	defer mq.Close()
	result, err := load.measure(run.Cmd, mq)
	if err != nil {
		return err
	}
	return errors.Join(run.Present(result, result.write), result.verdict())
}

// plan decides how much may be written, and says so.
func (l *loadRun) plan(run *cli.Run) error {
	overview, err := cli.Ask[*messages.Overview](run, &messages.GetOverview{})
	if err != nil {
		return err
	}
	roomBytes, bound := int64(l.maxMiB)<<20, "--max-mib"
	for _, broker := range overview.Brokers {
		if disk := broker.Runtime; disk.GetDiskBytes() > 0 && disk.DiskFreeBytes/10 < roomBytes {
			roomBytes, bound = disk.DiskFreeBytes/10, "a tenth of the free space of "+broker.Name
		}
	}
	messageBytes := int64(l.sizeBytes + len(l.topic) + recordOverheadBytes)
	l.room = roomBytes / messageBytes
	if l.room == 0 {
		return fmt.Errorf("a message of %d bytes does not fit in %s", l.sizeBytes, bound)
	}
	most := l.room
	if l.rate > 0 {
		most = min(most, int64(l.duration.Seconds()*float64(l.rate))+1)
	}
	amount := fmt.Sprintf("%s of %d bytes, or %d MiB of log%s", display.Plural(most, "message"), l.sizeBytes, (most*messageBytes-1)>>20+1, display.OnlyIf(most == l.room, " ("+bound+")"))
	if l.existing == "" {
		display.Note(run.Cmd, "sending to the new topic %s for %v; at most %s", l.topic, l.duration, amount)
		return nil
	}
	detail, err := cli.Ask[*messages.TopicDetail](run, &messages.ShowTopic{Name: l.topic})
	if err != nil {
		return err
	}
	effects := []string{fmt.Sprintf("This sends to topic %s for %v; at most %s. They stay there.", l.topic, l.duration, amount)}
	for _, group := range detail.Groups {
		effects = append(effects, fmt.Sprintf("Group %s reads it, and may get these messages of random bytes.", group.Name))
	}
	return run.Confirm(detail.Missing, effects...)
}

// cleanUp deletes whatever has the run's own name. Its client must be closed, or it would make them again.
func (l *loadRun) cleanUp(ctx context.Context, run *cli.Run) error {
	var groupErr error
	for deadline := time.Now().Add(leaveTime); ; time.Sleep(50 * time.Millisecond) {
		_, groupErr = admin.AskCluster[*messages.Saved](ctx, run.Admin, &messages.DropGroup{Name: l.name})
		if !admin.HasCode(groupErr, messages.Error_BAD_REQUEST) || time.Now().After(deadline) {
			break
		}
	}
	_, topicErr := admin.AskCluster[*messages.Saved](ctx, run.Admin, &messages.DropTopic{Name: l.name})
	left := func(kind string, err error, absent messages.Error_Code) error {
		if err == nil || admin.HasCode(err, absent) {
			return nil
		}
		return fmt.Errorf(`its %s may be left; run "troupe %[1]s delete %s" (%w)`, kind, l.name, err)
	}
	return errors.Join(left("group", groupErr, messages.Error_NO_GROUP), left("topic", topicErr, messages.Error_NO_TOPIC))
}
