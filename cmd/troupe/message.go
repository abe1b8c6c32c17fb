package main

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/when"
	"github.com/troupemq/troupe/messages"
)

// A person is shown this much of a body.
const shownTextBytes, shownBinaryBytes = 16 << 10, 512

func messageCommand() *cobra.Command {
	return family("message", "Find a message, and see what has become of it", messageFindCommand(), messageShowCommand())
}

// letterJSON has Body if the body is UTF-8, and otherwise BodyBase64. Either is only its beginning if BodyCut.
type letterJSON struct {
	ID          string            `json:"id"`
	OffsetID    string            `json:"offsetId"`
	Topic       string            `json:"topic"`
	Broker      string            `json:"broker"`
	Queue       int32             `json:"queue"`
	Offset      int64             `json:"offset"`
	SentAt      time.Time         `json:"sentAt,omitzero"`
	SentFrom    string            `json:"sentFrom"`
	StoredAt    time.Time         `json:"storedAt"`
	Retries     int32             `json:"retries"`
	Tag         string            `json:"tag,omitempty"`
	Keys        []string          `json:"keys,omitempty"`
	OriginTopic string            `json:"originTopic,omitempty"`
	Failure     string            `json:"failure,omitempty"`
	Redriven    bool              `json:"redriven,omitempty"`
	Properties  map[string]string `json:"properties,omitempty"`
	BodyBytes   int64             `json:"bodyBytes"`
	BodyCut     bool              `json:"bodyCut,omitempty"`
	Body        *string           `json:"body,omitempty"`
	BodyBase64  []byte            `json:"bodyBase64,omitempty"`
}

func letterOf(l *messages.Letter) letterJSON {
	m := letterJSON{ID: cmp.Or(l.UniqueId, l.OffsetId), OffsetID: l.OffsetId, Topic: l.Topic, Broker: l.BrokerName, Queue: l.QueueId, Offset: l.QueueOffset,
		SentAt: moment(l.BornMs), SentFrom: l.BornHost, StoredAt: moment(l.StoredMs), Retries: l.Retries, Tag: l.Tag, Keys: l.Keys,
		OriginTopic: l.OriginTopic, Failure: l.Failure, Redriven: l.Redriven, Properties: l.Properties, BodyBytes: l.BodyBytes, BodyCut: int64(len(l.Body)) < l.BodyBytes}
	text := l.Body
	for range utf8.UTFMax - 1 { // the cut may be inside a character
		if m.BodyCut && !utf8.Valid(text) {
			text = text[:len(text)-1]
		}
	}
	if utf8.Valid(text) {
		m.Body = new(string(text))
	} else {
		m.BodyBase64 = l.Body
	}
	return m
}

func (m letterJSON) preview() string {
	if m.Body == nil {
		return fmt.Sprintf("(%s of binary)", counted(m.BodyBytes, "byte"))
	}
	return clip(*m.Body, 40)
}

func (m letterJSON) keys() string { return clip(strings.Join(m.Keys, " "), 40) }

func (m letterJSON) place() string {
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
	cmd := inquire(&cobra.Command{
		Use:   "find [TOPIC]",
		Short: "Find messages by key, id or time, newest first",
		Long: `Find messages by key or id, in one topic or in all, or list a topic's last messages.
The newest come first, each with the beginning of its body.

A time is such as ` + when.Examples + ".",
		Example: `  troupe message find --key order-42
  troupe message find orders --from -2h --to -1h
  troupe message find orders --limit 5 --json`,
		ValidArgsFunction: firstArgument(topicNames),
	}, 0, 1, jsonRows, func(q *inquiry, args []string) error {
		var fromErr, toErr error
		request.FromMs, fromErr = timeFlag("from", from)
		request.ToMs, toErr = timeFlag("to", to)
		switch request.Topic = strings.Join(args, ""); {
		case fromErr != nil || toErr != nil:
			return cmp.Or(fromErr, toErr)
		case request.ToMs != 0 && request.ToMs < request.FromMs:
			return errors.New("--to is before --from")
		case request.Topic+request.Key+request.Id == "":
			return errors.New("give a topic, --key or --id; see troupe message find --help")
		}
		found, err := survey[*messages.Letters](q, request)
		if err != nil {
			return err
		}
		return listing[letterJSON]{"STORED,TOPIC,ID,TAG,KEYS,BODY", convert(found.Letters, letterOf), func(m letterJSON) []any {
			return []any{localTime(m.StoredAt), m.Topic, m.ID, clip(m.Tag, 30), m.keys(), m.preview()}
		}, "no message is found; for those that are delayed or undecided, see troupe timer list and troupe tx list", found.Missing,
		}.print(q, onlyIf(found.More, "there are older ones; raise --limit, or give --to"))
	})
	cmd.Flags().StringVarP(&request.Key, "key", "k", "", "one of the message's keys")
	cmd.Flags().StringVar(&request.Id, "id", "", "its unique id or offset id")
	cmd.Flags().StringVar(&from, "from", "", "stored at or after this `time`")
	cmd.Flags().StringVar(&to, "to", "", "stored at or before this `time`")
	for _, other := range []string{"key", "from", "to"} {
		cmd.MarkFlagsMutuallyExclusive("id", other)
	}
	return addLimit(cmd, &request.MaxLetters)
}

type lifeJSON struct {
	letterJSON
	// Held: it is in no queue.
	Held   bool         `json:"held"`
	Groups []readerJSON `json:"groups"`
	Copies []letterJSON `json:"copies"`
	// TimersUnseen: a group that has passed it may have a retry waiting.
	TimersUnseen bool `json:"timersUnseen,omitempty"`
}

type readerJSON struct {
	Group       string       `json:"group"`
	State       string       `json:"state"`
	NextRetryAt time.Time    `json:"nextRetryAt,omitzero"`
	Retries     []letterJSON `json:"retries"`
	DeadLetters []letterJSON `json:"deadLetters"`
	meaning     string
}

var readerStates = map[messages.Life_Reader_State]string{
	messages.Life_Reader_WAITING:   "its committed offset is not past the message",
	messages.Life_Reader_PASSED:    "its committed offset is past the message",
	messages.Life_Reader_FILTERED:  "its subscription does not want the message",
	messages.Life_Reader_RETRYING:  "it has failed, and is to try again",
	messages.Life_Reader_DEAD:      "it has given up",
	messages.Life_Reader_BROADCAST: "its members keep their own offsets",
}

func readerOf(r *messages.Life_Reader) readerJSON {
	return readerJSON{r.Group, strings.ToLower(r.State.String()), moment(r.NextRetryMs), convert(r.Retries, letterOf), convert(r.DeadLetters, letterOf), readerStates[r.State]}
}

func messageShowCommand() *cobra.Command {
	var topic string
	cmd := inquire(&cobra.Command{
		Use:   "show ID",
		Short: "Show a message, which groups have passed it, its retries and its dead letters",
		Long: `Show a message's life: where it is stored, which groups have passed it, its retries and its
dead letters. ID is its unique id or its offset id, or that of a retry or a dead letter of it.`,
		Example: `  troupe message show 7F0000010B5418B4AAC25F3E1A2B0000
  troupe message show 7F0000010B5418B4AAC25F3E1A2B0000 --json | jq -r .body`,
	}, 1, 1, jsonObject, func(q *inquiry, args []string) error {
		life, err := survey[*messages.Life](q, &messages.ShowLetter{Topic: topic, Id: args[0]})
		if err != nil {
			return err
		}
		l := lifeJSON{letterOf(life.Letter), life.Held, convert(life.Readers, readerOf), convert(life.Copies, letterOf), life.TimersUnseen}
		return cmp.Or(q.present(l, l.write), whole(life.Missing))
	})
	cmd.Flags().StringVarP(&topic, "topic", "t", "", "search only this `topic`, as is needed where there are over 1,000")
	completeFlag(cmd, "topic", names(topicNames).complete)
	return cmd
}

// shownProperties have lines of their own.
var shownProperties = []string{messages.PropertyUniqueID, messages.PropertyTags, messages.PropertyKeys}

func (l lifeJSON) write(r *report) {
	facts := []any{"Message", l.ID, "Offset id", l.OffsetID, "Topic", l.Topic, "Tag", l.Tag, "Keys", strings.Join(l.Keys, " "),
		"Sent", strings.TrimSpace(localTime(l.SentAt) + " from " + l.SentFrom), "Stored", localTime(l.StoredAt) + ", " + fromNow(l.StoredAt),
		"Place", cmp.Or(onlyIf(l.Held, l.Broker+", in no queue: it is delayed, undecided or rolled back"), l.place()),
		"Came from", l.OriginTopic, "Read by", onlyIf(!l.Held && len(l.Groups) == 0, "no group")}
	for _, other := range l.Copies {
		facts = append(facts, "Also stored", localTime(other.StoredAt)+" on "+other.place())
	}
	for _, name := range slices.Sorted(maps.Keys(l.Properties)) {
		if !slices.Contains(shownProperties, name) {
			facts = append(facts, "Property", name+"="+l.Properties[name])
		}
	}
	r.facts(facts...)
	tabulate(r, "GROUP,STATE,MEANING", l.Groups, func(g readerJSON) []any {
		return []any{g.Group, g.State, g.meaning + onlyIf(!g.NextRetryAt.IsZero(), " "+fromNow(g.NextRetryAt))}
	})
	if l.TimersUnseen && len(l.Groups) > 0 {
		r.line("The broker has too many timers to search, so a group that has passed it may yet retry it.")
	}
	var events [][]any
	for _, g := range l.Groups {
		events = append(events, g.events()...)
	}
	tabulate(r, "TIME,GROUP,EVENT,FAILURE", events, func(cells []any) []any { return cells })
	for _, g := range l.Groups {
		if slices.ContainsFunc(g.DeadLetters, func(m letterJSON) bool { return !m.Redriven }) {
			r.gap()
			r.line("To deliver it to %s again: troupe dlq redrive %[1]s %s", g.Group, l.ID)
		}
	}
	r.gap()
	l.writeBody(r)
}

// events are the group's retries, dead letters and redrives, in their order.
func (g readerJSON) events() [][]any {
	copies := slices.Concat(g.Retries, g.DeadLetters)
	slices.SortStableFunc(copies, func(a, b letterJSON) int { return a.StoredAt.Compare(b.StoredAt) })
	return convert(copies, func(m letterJSON) []any {
		event := fmt.Sprint("retry ", m.Retries)
		if _, dead := messages.DeadLetterGroup(m.Topic); dead {
			event = "dead letter"
		} else if m.Properties[messages.PropertyRedriven] != "" {
			event = "redriven"
		}
		return []any{localTime(m.StoredAt), g.Group, event, m.Failure}
	})
}

func (m letterJSON) writeBody(r *report) {
	shown := min(len(m.BodyBase64), shownBinaryBytes)
	text := hex.Dump(m.BodyBase64[:shown])
	if m.Body != nil {
		text = strings.ToValidUTF8((*m.Body)[:min(len(*m.Body), shownTextBytes)], "")
		shown = len(text)
	}
	r.line("Body, %s%s:", counted(m.BodyBytes, "byte"), onlyIf(int64(shown) < m.BodyBytes, fmt.Sprintf(", of which the first %d (--json gives up to 1 MiB)", shown)))
	for line := range strings.Lines(text) {
		r.line("  %s", strings.TrimSuffix(line, "\n"))
	}
}
