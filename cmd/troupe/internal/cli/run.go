package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
)

// Run is one run of a command: where it prints, and whom it asks.
type Run struct {
	Cmd  *cobra.Command
	JSON bool
	*admin.Client
	// Admin is set only by WithClusterAdmin.
	Admin *admin.ClusterAdmin
}

// WithBrokers makes a command check its number of arguments, take the flags -n and --json, and run with a client.
func WithBrokers(cmd *cobra.Command, least, most int, do func(ctx context.Context, run *Run, args []string) error) *cobra.Command {
	run := &Run{Cmd: cmd}
	AddConnectionFlags(cmd)
	cmd.Flags().BoolVar(&run.JSON, "json", false, "print a line of JSON for each replica, instead of a table")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		run.Client, err = dialAdmin(cmd)
		if err != nil {
			return err
		}
		defer run.Close()
		err = do(cmd.Context(), run, args)
		if errors.Is(err, admin.ErrNoNameServer) {
			return fmt.Errorf(`no server at %s: start one with "troupe start", or give its address with -n (%w)`, nameServers(cmd), err)
		}
		return err
	}
	return cmd
}

// What --json prints.
const (
	JSONRowsUsage   = "print a line of JSON for each row, instead of a table"
	JSONObjectUsage = "print a line of JSON"
)

// WithClusterAdmin is WithBrokers for a command that a name server answers for the whole cluster.
func WithClusterAdmin(cmd *cobra.Command, least, most int, jsonUsage string, do func(run *Run, args []string) error) *cobra.Command {
	WithBrokers(cmd, least, most, func(ctx context.Context, run *Run, args []string) (err error) {
		run.Admin, err = run.ClusterAdmin(ctx)
		if err != nil {
			return err
		}
		return do(run, args)
	})
	cmd.Flags().Lookup("json").Usage = jsonUsage
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	return cmd
}

// Ask puts a request to the name server that WithClusterAdmin has chosen.
func Ask[T proto.Message](run *Run, request proto.Message) (T, error) {
	return admin.AskCluster[T](run.Cmd.Context(), run.Admin, request)
}

// RequireComplete fails a command whose answer lacks some broker's part, once it has printed the rest.
func RequireComplete(missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	return errors.New("this is incomplete, for want of:\n  " + strings.Join(missing, "\n  "))
}

// ChangeJSON says what a command has changed.
type ChangeJSON struct {
	Topic   string   `json:"topic,omitempty"`
	Group   string   `json:"group,omitempty"`
	Brokers []string `json:"brokers"`
}

// Save makes a change to a topic or a group, and says where it was done.
func (run *Run) Save(request proto.Message, change ChangeJSON, done string) error {
	saved, err := Ask[*messages.Saved](run, request)
	if err != nil {
		return err
	}
	change.Brokers = saved.Brokers
	return run.Conclude(change, "%s on %s.", done, strings.Join(saved.Brokers, ", "))
}

// Present prints a value as a line of JSON, or else what write makes of it.
func (run *Run) Present(value any, write func(*display.Report)) error {
	if !run.JSON {
		var r display.Report
		write(&r)
		return r.Print(run.Cmd)
	}
	line, err := display.JSONLine(value)
	if err == nil {
		_, err = fmt.Fprintln(run.Cmd.OutOrStdout(), line)
	}
	return err
}

// Conclude is Present for a single sentence.
func (run *Run) Conclude(value any, format string, args ...any) error {
	return run.Present(value, func(r *display.Report) { r.Line(format, args...) })
}

// Listing is a command's whole answer, where that is a table.
type Listing[Row any] struct {
	Header string
	Rows   []Row
	Cells  func(Row) []any
	// IfEmpty is said of an empty list, if no broker is missing.
	IfEmpty string
	Missing []string
}

// PrintRows prints a line of JSON for each row, or else a table.
func PrintRows[Row any](run *Run, header string, rows []Row, cells func(Row) []any) (err error) {
	if !run.JSON {
		return run.Present(nil, func(r *display.Report) { display.Tabulate(r, header, rows, cells) })
	}
	for _, row := range rows {
		err = cmp.Or(err, run.Present(row, nil))
	}
	return err
}

// Print prints the rows, and then the notes that are not empty.
func (l Listing[Row]) Print(run *Run, notes ...string) error {
	err := PrintRows(run, l.Header, l.Rows, l.Cells)
	if len(run.Admin.Brokers) == 0 {
		return fmt.Errorf("no broker is registered with the name server at %s", run.Admin.Address)
	} else if len(l.Rows) == 0 && len(l.Missing) == 0 && !run.JSON {
		notes = append(notes, l.IfEmpty)
	}
	for _, text := range notes {
		if text != "" {
			display.Note(run.Cmd, "%s", text)
		}
	}
	return cmp.Or(err, RequireComplete(l.Missing))
}

// AddYesFlag gives --yes to a command that can lose something.
func AddYesFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "go ahead without asking")
	return cmd
}

// YesGiven reports whether the user has agreed beforehand.
func YesGiven(cmd *cobra.Command) bool { return cmd.Flag("yes").Value.String() == "true" }

// AskConsent shows a command's effects, and fails unless the user agrees to them.
func AskConsent(cmd *cobra.Command, effects ...string) error {
	for _, effect := range effects {
		fmt.Fprintln(cmd.ErrOrStderr(), display.Printable(effect))
	}
	if YesGiven(cmd) {
		return nil
	}
	fmt.Fprint(cmd.ErrOrStderr(), "Go ahead? [y/N] ")
	typed := make(chan string, 1)
	go func() {
		input := bufio.NewScanner(cmd.InOrStdin())
		input.Scan()
		typed <- strings.ToLower(strings.TrimSpace(input.Text()))
	}()
	select {
	case answer := <-typed:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was changed; answer y, or pass --yes")
}

// Confirm is AskConsent, but waits for no answer from a pipe or a file.
func (run *Run) Confirm(missing []string, effects ...string) error {
	for _, line := range missing {
		effects = append(effects, "This leaves out "+line+".")
	}
	input, isFile := run.Cmd.InOrStdin().(*os.File)
	if YesGiven(run.Cmd) || isFile && term.IsTerminal(int(input.Fd())) {
		return AskConsent(run.Cmd, effects...)
	}
	for _, effect := range effects {
		fmt.Fprintln(run.Cmd.ErrOrStderr(), display.Printable(effect))
	}
	return errors.New("nothing was changed: there is no terminal to ask on, so pass --yes")
}
