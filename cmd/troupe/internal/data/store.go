// Package data has the commands that work on a data folder: store, backup and import.
package data

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/vfs"
)

func StoreCommand() *cobra.Command {
	return cli.ParentCommand("store", "Check or print a stopped broker's data folder", verifyCommand(), dumpCommand())
}

func verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every record of a stopped store, and say what is lost",
		Long: `Check every record of a stopped store, and say what is lost. It changes nothing.

The exit status is 1 if the commit log is damaged. An unfinished write at the log's end, and
a file that the broker rebuilds by itself, are only noted.`,
		Example: "  troupe store verify ./troupe-data",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			verdict, err := inspect.Verify(cmd.Context(), vfs.OS{ReadOnly: true}, args[0])
			if err != nil {
				return vfs.ExplainDenied(err, args[0])
			}
			var out display.Report
			list := func(label string, lines []string) {
				for _, line := range lines {
					out.Line("%s %s", label, line)
				}
			}
			list("damage:", verdict.Damage)
			list("lost:", verdict.Lost)
			list("note:", verdict.Notes)
			if verdict.Claims > 0 {
				out.Line("popped and not acknowledged: %s", display.Plural(verdict.Claims, "message"))
			}
			out.Line("log offsets %d to %d; segments: %d; intact messages: %d; damaged places: %d",
				verdict.Start, verdict.End, verdict.Segments, verdict.Messages, len(verdict.Damage))
			if err := out.Print(cmd); err != nil || len(verdict.Damage) == 0 {
				return err
			}
			return errors.New("the commit log is damaged; a broker still starts on it, and serves all that is intact")
		},
	}
}

func dumpCommand() *cobra.Command {
	var asJSON bool
	var from, to int64
	var topic string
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
			err := inspect.Dump(cmd.Context(), vfs.OS{ReadOnly: true}, args[0], from, to, func(item *inspect.Item) error {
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
			return cmp.Or(vfs.ExplainDenied(err, args[0]), out.Flush())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each record as a JSON object")
	cmd.Flags().Int64Var(&from, "from", 0, "begin at this log `offset`")
	cmd.Flags().Int64Var(&to, "to", 0, "end before this log `offset` (default the log's end)")
	cmd.Flags().StringVarP(&topic, "topic", "t", "", "print only the records about this `topic`, and damage")
	return cmd
}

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
	display.BodyJSON
	Change json.RawMessage `json:"change,omitempty"`
	// Claims spells out the runs of the change's pops, which are then left out there.
	Claims []claimsJSON `json:"claims,omitempty"`
}

func stamp(ms int64) string { return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z") }

func formatItem(item *inspect.Item, asJSON bool) (_ string, err error) {
	j := itemJSON{LogOffset: item.LogOffset, Kind: item.Kind, Bytes: item.Bytes, Handle: item.Handle, Horizon: item.Horizon}
	if item.DueMS != nil {
		j.DueAt = stamp(*item.DueMS)
	}
	switch m := item.Message; {
	case item.Kind == "entry":
		epoch, term := messages.SplitTerm(item.Term)
		j.Index, j.Term, j.StoredAt = item.Index, fmt.Sprint(epoch, ".", term), stamp(item.TimeMS)
	case item.Change != nil:
		j.Claims, err = takeClaims(item.Change)
		if err != nil {
			return "", err
		}
		j.Change, err = protojson.Marshal(item.Change)
		if err != nil {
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
		j.BodyJSON = display.BodyOf(m.Body())
	}
	if asJSON {
		return display.JSONLine(j)
	}
	return j.text(item)
}

// text is the record as one line, which quotes all that a user has chosen.
func (j *itemJSON) text(item *inspect.Item) (string, error) {
	var line strings.Builder
	add := func(present bool, format string, args ...any) {
		if present {
			fmt.Fprintf(&line, format, args...)
		}
	}
	number := func(name string, value *int64) { add(value != nil, " %s=%s", name, display.Optional(value)) }
	fmt.Fprintf(&line, "%d %s", j.LogOffset, j.Kind)
	switch {
	case j.Term != "":
		fmt.Fprintf(&line, " index=%d term=%s stored=%s", j.Index, j.Term, j.StoredAt)
	case j.Change != nil:
		change, err := display.JSONLine(j.Change)
		line.WriteString(" " + change)
		for _, run := range j.Claims {
			line.WriteString("; " + run.text())
		}
		return line.String(), err
	case j.Queue != nil:
		fmt.Fprintf(&line, " topic=%q queue=%d", j.Topic, *j.Queue)
		number("offset", j.Offset)
		number("handle", j.Handle)
		number("horizon", j.Horizon)
		add(j.DueAt != "", " due=%s", j.DueAt)
		fmt.Fprintf(&line, " stored=%s", j.StoredAt)
		add(j.SysFlag != 0, " sysFlag=%#x", j.SysFlag)
		add(j.Retries != 0, " retries=%d", j.Retries)
		for name, value := range collect.ByKey(j.Properties) {
			fmt.Fprintf(&line, " %q=%q", name, value)
		}
		fmt.Fprintf(&line, " body=%q", item.Message.Body())
	default:
		fmt.Fprintf(&line, " bytes=%d", j.Bytes)
	}
	return line.String(), nil
}
