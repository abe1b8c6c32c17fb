package manage

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/when"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// A person is shown this much of a body.
const shownTextBytes, shownBinaryBytes = 16 << 10, 512

func MessageCommand() *cobra.Command {
	return cli.ParentWithExamples("message", "Find a message, and see what has become of it", messageFindCommand(), messageShowCommand())
}

// messageJSON has only the beginning of its body if BodyCut.
type messageJSON struct {
	ID               string            `json:"id"`
	OffsetID         string            `json:"offsetId"`
	Topic            string            `json:"topic"`
	Broker           string            `json:"broker"`
	Queue            int32             `json:"queue"`
	Offset           int64             `json:"offset"`
	SentAt           time.Time         `json:"sentAt,omitzero"`
	SentFrom         string            `json:"sentFrom"`
	StoredAt         time.Time         `json:"storedAt"`
	Retries          int32             `json:"retries"`
	Tag              string            `json:"tag,omitempty"`
	Keys             []string          `json:"keys,omitempty"`
	OriginTopic      string            `json:"originTopic,omitempty"`
	Failure          string            `json:"failure,omitempty"`
	Redriven         bool              `json:"redriven,omitempty"`
	Duplicate        bool              `json:"duplicate,omitempty"`
	Properties       map[string]string `json:"properties,omitempty"`
	BodyBytes        int64             `json:"bodyBytes"`
	BodyBytesAtLeast bool              `json:"bodyBytesAtLeast,omitempty"`
	BodyCut          bool              `json:"bodyCut,omitempty"`
	PastRetention    bool              `json:"pastRetention,omitempty"`
	display.BodyJSON
	holdJSON
}

func messageOf(l *messages.Letter) messageJSON {
	m := messageJSON{ID: cmp.Or(l.UniqueId, l.OffsetId), OffsetID: l.OffsetId, Topic: l.Topic, Broker: l.BrokerName, Queue: l.QueueId, Offset: l.QueueOffset,
		SentAt: display.FromUnixMS(l.BornMs), SentFrom: l.BornHost, StoredAt: display.FromUnixMS(l.StoredMs), Retries: l.Retries, Tag: l.Tag, Keys: l.Keys,
		OriginTopic: l.OriginTopic, Failure: l.Failure, Redriven: l.Redriven, Duplicate: l.DeadCopy, Properties: l.Properties, BodyBytes: l.BodyBytes,
		BodyBytesAtLeast: l.BodyBytesAtLeast, BodyCut: int64(len(l.Body)) < l.BodyBytes, PastRetention: l.PastRetention, holdJSON: holdOf(l.Hold)}
	text := l.Body
	for range utf8.UTFMax - 1 { // the cut may be inside a character
		if m.BodyCut && !utf8.Valid(text) {
			text = text[:len(text)-1]
		}
	}
	if !utf8.Valid(text) {
		text = l.Body
	}
	m.BodyJSON = display.BodyOf(text)
	return m
}

func (m messageJSON) preview() string {
	if m.Body == nil {
		return fmt.Sprintf("(%s of binary)", m.bodySize())
	}
	return display.Clip(*m.Body, 40)
}

func (m messageJSON) bodySize() string {
	return display.OnlyIf(m.BodyBytesAtLeast, "at least ") + display.Plural(m.BodyBytes, "byte")
}

func (m messageJSON) keys() string { return display.Clip(strings.Join(m.Keys, " "), 40) }

func (m messageJSON) place() string {
	if m.Hold != "" {
		return m.Broker + ", in no queue"
	}
	return fmt.Sprintf("%s, queue %d, offset %d", m.Broker, m.Queue, m.Offset)
}

// timeFlag reads a flag that takes a time. It gives 0 for one that is not set.
func timeFlag(name, text string) (unixMS int64, err error) {
	if text == "" {
		return 0, nil
	}
	t, err := when.Parse(text, time.Now())
	if err != nil {
		return 0, fmt.Errorf("--%s: %w", name, err)
	}
	return max(1, t.UnixMilli()), nil
}

func messageFindCommand() *cobra.Command {
	request := new(messages.FindLetters)
	var from, to string
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "find [TOPIC]",
		Short: "Find messages by key, id or time, newest first",
		Long: `Find messages by key, id or time, in one topic or in all, or list a topic's last messages.
The newest come first, each with its state and the beginning of its body. Those that are delayed,
undecided, recalled or rolled back are found too. Where a message has expired, its key or id
finds each group's newest retry or dead letter of it. Keys are case-sensitive, and ids are not.

A time is such as ` + when.Examples + ".",
		Example: `  troupe message find --key order-42
  troupe message find orders --from -2h --to -1h
  troupe message find orders --limit 5 --json`,
		ValidArgsFunction: cli.FirstArgument(cli.TopicNames),
	}, 0, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		var fromErr, toErr error
		request.FromMs, fromErr = timeFlag("from", from)
		request.ToMs, toErr = timeFlag("to", to)
		request.Topic = strings.Join(args, "")
		switch {
		case fromErr != nil || toErr != nil:
			return cmp.Or(fromErr, toErr)
		case request.ToMs != 0 && request.ToMs < request.FromMs:
			return errors.New("--to is before --from")
		case request.Topic+request.Key+request.Id+from+to == "":
			return errors.New("give a topic, --key, --id or a time; see troupe message find --help")
		}
		found, err := cli.Ask[*messages.Letters](run, request)
		if err != nil {
			return err
		}
		return cli.Listing[messageJSON]{
			Header: "STORED,TOPIC,STATE,ID,TAG,KEYS,BODY",
			Rows:   collect.Map(found.Letters, messageOf),
			Cells: func(m messageJSON) []any {
				return []any{display.LocalTime(m.StoredAt), m.Topic, m.stateCell(), m.ID, display.Clip(m.Tag, 30), m.keys(), m.preview()}
			},
			IfEmpty: "no message is found",
			Missing: found.Missing,
		}.Print(run, display.OnlyIf(found.More, "there are older ones; raise --limit, or give --to"),
			display.OnlyIf(len(found.Letters) == 0 && len(found.Missing) > 0, "cannot tell whether there is such a message"))
	})
	cmd.Flags().StringVarP(&request.Key, "key", "k", "", "one of the message's keys")
	cmd.Flags().StringVar(&request.Id, "id", "", "its unique id or offset id")
	cmd.Flags().StringVar(&from, "from", "", "stored at or after this `time`")
	cmd.Flags().StringVar(&to, "to", "", "stored at or before this `time`")
	for _, other := range []string{"key", "from", "to"} {
		cmd.MarkFlagsMutuallyExclusive("id", other)
	}
	return cli.AddLimit(cmd, &request.MaxLetters)
}

// lifeJSON is a message with what each group has done with it.
type lifeJSON struct {
	messageJSON
	// Pending means that it is in no queue. Hold says why.
	Pending bool          `json:"held"`
	Groups  []readerJSON  `json:"groups"`
	Copies  []messageJSON `json:"copies"`
	// TimersUnseen: a group that has passed it may have a retry waiting.
	TimersUnseen bool `json:"timersUnseen,omitempty"`
	incomplete   bool
}

func messageShowCommand() *cobra.Command {
	var topic string
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "show ID",
		Short: "Show a message, which groups have passed it, its retries and its dead letters",
		Long: `Show a message's life: where it is stored, which groups have passed it, its retries and its
dead letters. ID is its unique id or its offset id, or that of a retry or a dead letter of it.`,
		Example: `  troupe message show 7F0000010B5418B4AAC25F3E1A2B0000
  troupe message show 7F0000010B5418B4AAC25F3E1A2B0000 --json | jq -r .body`,
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		life, err := cli.Ask[*messages.Life](run, &messages.ShowLetter{Topic: topic, Id: args[0]})
		if err != nil {
			return err
		}
		l := lifeJSON{messageOf(life.Letter), life.Held, collect.Map(life.Readers, readerOf), collect.Map(life.Copies, messageOf), life.TimersUnseen, len(life.Missing) > 0}
		return cmp.Or(run.Present(l, l.write), cli.RequireComplete(life.Missing))
	})
	cmd.Flags().StringVarP(&topic, "topic", "t", "", "search only this `topic`, as is needed where there are over 1,000")
	cli.CompleteNames(cmd, "topic", cli.TopicNames)
	return cmd
}

// shownProperties have lines of their own.
var shownProperties = []string{messages.PropertyUniqueID, messages.PropertyTags, messages.PropertyKeys}

func (l lifeJSON) write(r *display.Report) {
	facts := []any{"Message", l.ID, "Offset id", l.OffsetID, "Topic", l.Topic, "Tag", l.Tag, "Keys", strings.Join(l.Keys, " "),
		"Sent", strings.TrimSpace(display.LocalTime(l.SentAt) + " from " + l.SentFrom), "Stored", display.LocalTime(l.StoredAt) + ", " + display.FromNow(l.StoredAt),
		"Place", l.place(), "State", display.OnlyIf(l.Hold != "", l.Hold+": "+l.meaning),
		"Retention", display.OnlyIf(l.Carried, "it was stored again, to outlast retention") +
			display.OnlyIf(l.PastRetention, "it is past its topic's retention, and kept only for a group that has popped it"),
		"Came from", l.OriginTopic, "Read by", display.OnlyIf(!l.Pending && len(l.Groups) == 0, display.Either(l.incomplete, "no group that is known", "no group"))}
	for _, other := range l.Copies {
		facts = append(facts, "Also stored", display.LocalTime(other.StoredAt)+" on "+other.place()+display.OnlyIf(other.Hold != "", ", "+other.Hold))
	}
	for name, value := range collect.ByKey(l.Properties) {
		if !slices.Contains(shownProperties, name) {
			facts = append(facts, "Property", name+"="+value)
		}
	}
	r.Facts(facts...)
	display.Tabulate(r, "GROUP,STATE,MEANING", l.Groups, func(g readerJSON) []any {
		return []any{g.Group, g.State, g.meaning}
	})
	if l.TimersUnseen && len(l.Groups) > 0 {
		r.Line("Not all retries and dead letters could be searched, so it may have failed unseen.")
	}
	var events [][]any
	for _, g := range l.Groups {
		events = append(events, g.events()...)
	}
	display.Tabulate(r, "TIME,GROUP,EVENT,FAILURE", events, func(cells []any) []any { return cells })
	for _, g := range l.Groups {
		if slices.ContainsFunc(g.DeadLetters, func(m messageJSON) bool { return !m.Redriven && !m.Duplicate }) {
			r.Gap()
			r.Line("To deliver it to %s again: troupe dlq redrive %[1]s %s", g.Group, l.ID)
		}
	}
	r.Gap()
	l.writeBody(r)
}

// events are the group's retries, dead letters and redrives, in their order.
func (g readerJSON) events() [][]any {
	copies := slices.Concat(g.Retries, g.DeadLetters)
	if g.HeldRetry != nil {
		copies = append(copies, *g.HeldRetry)
	}
	slices.SortStableFunc(copies, func(a, b messageJSON) int { return a.StoredAt.Compare(b.StoredAt) })
	return collect.Map(copies, func(m messageJSON) []any {
		event := fmt.Sprint("retry ", m.Retries)
		if _, dead := messages.DeadLetterGroup(m.Topic); dead {
			event = "dead letter"
		} else if m.Hold != "" {
			event = fmt.Sprintf("attempt %d failed", m.Retries)
		} else if m.Properties[messages.PropertyRedriven] != "" {
			event = "redriven"
		}
		return []any{display.LocalTime(m.StoredAt), g.Group, event, m.Failure}
	})
}

func (m messageJSON) writeBody(r *display.Report) {
	shown := min(len(m.BodyBase64), shownBinaryBytes)
	text := hex.Dump(m.BodyBase64[:shown])
	if m.Body != nil {
		text = strings.ToValidUTF8((*m.Body)[:min(len(*m.Body), shownTextBytes)], "")
		shown = len(text)
	}
	r.Line("Body, %s%s:", m.bodySize(), display.OnlyIf(int64(shown) < m.BodyBytes, fmt.Sprintf(", of which the first %d (--json gives up to 1 MiB)", shown)))
	for line := range strings.Lines(text) {
		r.Line("  %s", strings.TrimSuffix(line, "\n"))
	}
}
