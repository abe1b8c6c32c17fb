package messaging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/when"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

// readerGroup is the group as which a Reader with none asks.
const readerGroup = "TOOLS_CONSUMER"

// sqlCondition matches the comparisons of which every SQL92 filter has one.
var sqlCondition = regexp.MustCompile(`(?i)[=<>]|\sIS\s+(NOT\s+)?NULL\b|\sIN\s*\(|\sBETWEEN\s.+\sAND\s|\s(CONTAINS|STARTSWITH|ENDSWITH)\s*'`)

// looksLikeSQL reports whether a filter is SQL92 and not tags, which are joined by || and have no quotes.
func looksLikeSQL(filter string) bool {
	return sqlCondition.MatchString(filter) && (!strings.Contains(filter, "||") || strings.Contains(filter, "'"))
}

// consumeFlags is what troupe consume was asked to do.
type consumeFlags struct {
	group, from, filter string
	count               int
	sql, json           bool
}

func ConsumeCommand() *cobra.Command {
	var c consumeFlags
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's messages, and wait for more",
		Long: `Print the body of each message on a line, until Ctrl-C. Control characters are shown as
escapes such as \n; --json gives exact bodies and everything else about a message.

Without --group, it only looks: nothing is committed and no consumer is disturbed.

With --group, it takes a share of the group's queues and commits what it has printed.
--from then counts only for a group that is new on the topic. To take a few messages use
--count, not head, which discards lines that have been printed and so committed.

It exits with 1 if access control refuses it, as for a wrong secret or a missing right.
It waits while its group is paused, or the topic is not readable.

A TIME is like ` + when.Examples + `.
It is local unless it has a zone.`,
		Example: `  troupe consume orders
  troupe consume orders --from -2h --filter "paid || refunded"
  troupe consume orders --from last --filter "amount > 100" --json
  troupe consume orders --group billing --count 10`,
		Args: cli.TopicAnd(0),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd, args[0]) },
	}
	cli.AddConnectionFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.group, "group", "", "consume as a member of this `group`, and commit")
	flags.StringVar(&c.from, "from", "first", "where to start: `first|last|TIME`")
	flags.IntVar(&c.count, "count", 0, "stop after `N` messages")
	flags.StringVar(&c.filter, "filter", "", "an `expression`: tags such as \"paid || refunded\", or SQL92 such as \"amount > 100\"")
	flags.BoolVar(&c.sql, "sql", false, "the filter is SQL92, however it looks; --sql=false says that it is tags")
	flags.BoolVar(&c.json, "json", false, "print one JSON object a line; a body that is not UTF-8 is in bodyBase64")
	return cmd
}

func (c *consumeFlags) options(cmd *cobra.Command) ([]client.ConsumeOption, error) {
	given := cmd.Flags().Changed
	switch {
	case given("count") && c.count < 1:
		return nil, errors.New("--count must be at least 1")
	case given("group") && c.group == "":
		return nil, errors.New("--group is empty; leave it out to read without a group")
	case c.sql && c.filter == "":
		return nil, errors.New("--sql needs a --filter")
	}
	from, err := parseFrom(c.from)
	switch {
	case c.sql || !given("sql") && looksLikeSQL(c.filter):
		return []client.ConsumeOption{from, client.SQL(c.filter)}, err
	case c.filter != "":
		return []client.ConsumeOption{from, client.Tags(c.filter)}, err
	}
	return []client.ConsumeOption{from}, err
}

func parseFrom(text string) (client.ConsumeOption, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "first":
		return client.FromFirst(), nil
	case "last":
		return client.FromLast(), nil
	}
	t, err := when.Parse(text, time.Now())
	if err != nil {
		return nil, fmt.Errorf("--from takes first, last or a time, and %w", err)
	}
	return client.FromTime(t), nil
}

func (c *consumeFlags) run(cmd *cobra.Command, topic string) error {
	options, err := c.options(cmd)
	if err != nil {
		return err
	}
	// A wrong name is refused here, before a note can say that the topic is being waited for.
	if refusal := messages.CheckTopicName(topic); refusal != nil {
		return errors.New(refusal.Text)
	}
	if refusal := messages.CheckGroupName(c.group); refusal != nil && c.group != "" {
		return errors.New(refusal.Text)
	}
	mq, err := cli.Dial(cmd)
	if err != nil {
		return err
	}
	defer mq.Close()
	signal.Ignore(syscall.SIGPIPE) // a closed pipe must leave time to commit
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	if queues, err := mq.Queues(ctx, topic); err == nil && len(queues) == 0 || errors.Is(err, client.ErrNoTopic) {
		// No broker would be asked anything until the topic is there.
		if err := cli.CheckGroupAccess(cmd, cmp.Or(c.group, readerGroup)); err != nil {
			return c.explain(err)
		}
		display.Note(cmd, "topic %s does not exist yet, or cannot be read; waiting for it", topic)
	}
	options = append(options, client.StopIfDenied())
	out := &printer{out: cmd.OutOrStdout(), json: c.json, limit: c.count, stop: stop}
	if c.group != "" {
		// One handler at a time, so that none has started when the printer stops.
		err = mq.Consume(ctx, c.group, topic, out.print, append(options, client.Concurrency(1))...)
	} else {
		err = browse(ctx, cmd, mq, topic, out, options)
	}
	if err == nil && !errors.Is(out.failure, syscall.EPIPE) {
		return out.failure
	}
	return c.explain(err)
}

// explain adds what to do to a refusal that names a group which the user has not chosen.
func (c *consumeFlags) explain(err error) error {
	if err == nil || c.group != "" || !strings.Contains(err.Error(), readerGroup) {
		return err
	}
	return fmt.Errorf("%w; with no --group this command reads as %s, so allow that group, or name one that is allowed", err, readerGroup)
}

// browse prints a topic without joining a group.
func browse(ctx context.Context, cmd *cobra.Command, mq *client.Client, topic string, out *printer, options []client.ConsumeOption) error {
	reader, err := mq.NewReader(ctx, "", topic, options...)
	if err != nil {
		return err
	}
	defer reader.Close()
	for d, err := range reader.All(ctx) {
		switch {
		case ctx.Err() != nil:
			return nil
		case d == nil:
			return err
		case err != nil:
			display.Note(cmd, "passing over queue %v, offset %d: %s", d.Queue, d.Offset, display.ErrorText(err))
		default:
			_ = out.print(ctx, d) // the printer keeps its failure, and ends ctx
		}
	}
	return nil
}

// printer writes messages, one at a time and unbuffered: one that it accepts has left the process.
type printer struct {
	out  io.Writer
	json bool
	// limit is 0 for no limit.
	limit, printed int
	// stop is called at the limit, and on a failure.
	stop    func()
	failure error
}

func (p *printer) print(_ context.Context, d *client.Delivery) error {
	text, err := p.format(d)
	if err == nil {
		_, err = io.WriteString(p.out, text+"\n")
	}
	p.printed++
	if err != nil || p.printed == p.limit {
		p.failure = err
		p.stop()
	}
	return err
}

type messageJSON struct {
	ID         string            `json:"id"`
	Topic      string            `json:"topic"`
	Broker     string            `json:"broker"`
	Queue      int               `json:"queue"`
	Offset     int64             `json:"offset"`
	SentAt     time.Time         `json:"sentAt"`
	StoredAt   time.Time         `json:"storedAt"`
	Retries    int               `json:"retries,omitempty"`
	Tag        string            `json:"tag,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	OrderKey   string            `json:"orderKey,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	display.BodyJSON
}

func (p *printer) format(d *client.Delivery) (string, error) {
	if !p.json {
		return display.Printable(string(d.Body)), nil
	}
	return display.JSONLine(messageJSON{ID: d.ID, Topic: d.Topic, Broker: d.Queue.Broker, Queue: d.Queue.ID, Offset: d.Offset,
		SentAt: d.SentAt.UTC(), StoredAt: d.StoredAt.UTC(), Retries: d.Retries,
		Tag: d.Tag, Keys: d.Keys, OrderKey: d.OrderKey, Properties: d.Properties, BodyJSON: display.BodyOf(d.Body)})
}
