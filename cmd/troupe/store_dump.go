package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/vfs"
)

func dumpCommand() *cobra.Command {
	var (
		asJSON   bool
		from, to int64
		topic    string
	)
	cmd := &cobra.Command{
		Use:   "dump DIR|FILE",
		Short: "Print the records of a stopped store, one a line",
		Long: `Print the records of a stopped store, one a line, each after its log offset. It changes nothing.

FILE is one segment, or a side file from the cut folder. Bodies are as they are stored, so
one that its producer compressed stays compressed.`,
		Example: `  troupe store dump ./troupe-data --topic orders
  troupe store dump ./troupe-data --from 4096 --to 8192 --json
  troupe store dump ./troupe-data/cut/00000000000000004096-term-7`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("to") {
				to = math.MaxInt64
			}
			if from < 0 || to < from {
				return errors.New("--from must not be negative, and --to must not be less than it")
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			err := storage.Dump(cmd.Context(), vfs.OS{ReadOnly: true}, args[0], from, to, func(item *storage.Item) error {
				// Nobody knows which topics the damage had.
				if topic != "" && item.Kind != "damage" && item.Kind != "filler" && !slices.Contains(item.Topics, topic) {
					return nil
				}
				line, err := formatItem(item, asJSON)
				if err == nil {
					_, err = fmt.Fprintln(out, line)
				}
				return err
			})
			return cmp.Or(err, out.Flush())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each record as a JSON object")
	cmd.Flags().Int64Var(&from, "from", 0, "begin at this log `offset`")
	cmd.Flags().Int64Var(&to, "to", 0, "end before this log `offset` (default the log's end)")
	cmd.Flags().StringVarP(&topic, "topic", "t", "", "print only the records about this `topic`, and damage")
	return cmd
}

// itemJSON has Body if the body is UTF-8, and otherwise BodyBase64.
type itemJSON struct {
	LogOffset  int64             `json:"logOffset"`
	Kind       string            `json:"kind"`
	Bytes      int64             `json:"bytes"`
	Index      uint64            `json:"index,omitempty"`
	Term       string            `json:"term,omitempty"`
	Topic      string            `json:"topic,omitempty"`
	Queue      *int32            `json:"queue,omitempty"`
	Offset     *int64            `json:"offset,omitempty"`
	Handle     *int64            `json:"handle,omitempty"`
	Horizon    *int64            `json:"horizon,omitempty"`
	DueAt      string            `json:"dueAt,omitempty"`
	StoredAt   string            `json:"storedAt,omitempty"`
	SysFlag    int32             `json:"sysFlag,omitempty"`
	Retries    int32             `json:"retries,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Body       *string           `json:"body,omitempty"`
	BodyBase64 []byte            `json:"bodyBase64,omitempty"`
	Change     json.RawMessage   `json:"change,omitempty"`
}

func formatItem(item *storage.Item, asJSON bool) (_ string, err error) {
	stamp := func(ms int64) string { return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z") }
	j := itemJSON{LogOffset: item.LogOffset, Kind: item.Kind, Bytes: item.Bytes, Handle: item.Handle, Horizon: item.Horizon}
	if item.DueMS != nil {
		j.DueAt = stamp(*item.DueMS)
	}
	switch m := item.Message; {
	case item.Kind == "entry":
		epoch, term := storage.SplitTerm(item.Term)
		j.Index, j.Term, j.StoredAt = item.Index, fmt.Sprint(epoch, ".", term), stamp(item.TimeMS)
	case item.Change != nil:
		if j.Change, err = protojson.Marshal(item.Change); err != nil {
			return "", err
		}
	case m != nil:
		j.Topic, j.Queue, j.StoredAt, j.SysFlag, j.Retries = string(m.Topic()), new(m.QueueID()), stamp(m.StoreTimeMS()), m.SysFlag(), m.Retries()
		if item.Kind != "timer" && item.Kind != "half" {
			j.Offset = new(m.QueueOffset())
		}
		j.Properties = map[string]string{}
		for name, value := range m.Properties().All() {
			j.Properties[string(name)] = string(value)
		}
		if !asJSON || utf8.Valid(m.Body()) {
			j.Body = new(string(m.Body()))
		} else {
			j.BodyBase64 = m.Body()
		}
	}
	if asJSON {
		return jsonLine(j)
	}
	return j.text()
}

// text quotes all that a user has chosen.
func (j *itemJSON) text() (string, error) {
	var line strings.Builder
	add := func(present bool, format string, args ...any) {
		if present {
			fmt.Fprintf(&line, format, args...)
		}
	}
	number := func(name string, value *int64) {
		if value != nil {
			fmt.Fprintf(&line, " %s=%d", name, *value)
		}
	}
	fmt.Fprintf(&line, "%d %s", j.LogOffset, j.Kind)
	switch {
	case j.Term != "":
		fmt.Fprintf(&line, " index=%d term=%s stored=%s", j.Index, j.Term, j.StoredAt)
	case j.Change != nil:
		change, err := jsonLine(j.Change)
		return line.String() + " " + change, err
	case j.Body != nil:
		fmt.Fprintf(&line, " topic=%q queue=%d", j.Topic, *j.Queue)
		number("offset", j.Offset)
		number("handle", j.Handle)
		number("horizon", j.Horizon)
		add(j.DueAt != "", " due=%s", j.DueAt)
		fmt.Fprintf(&line, " stored=%s", j.StoredAt)
		add(j.SysFlag != 0, " sysFlag=%#x", j.SysFlag)
		add(j.Retries != 0, " retries=%d", j.Retries)
		for _, name := range slices.Sorted(maps.Keys(j.Properties)) {
			fmt.Fprintf(&line, " %q=%q", name, j.Properties[name])
		}
		fmt.Fprintf(&line, " body=%q", *j.Body)
	default:
		fmt.Fprintf(&line, " bytes=%d", j.Bytes)
	}
	return line.String(), nil
}
