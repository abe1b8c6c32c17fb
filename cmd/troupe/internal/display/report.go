// Package display turns values into text for a terminal: tables, times and JSON lines.
// Whatever passes through it is made printable, so users' text cannot steer the terminal.
package display

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/messages/collect"
)

// Report is text for a person. Whatever goes into it is made printable.
type Report struct{ strings.Builder }

// Line adds one line.
func (r *Report) Line(format string, args ...any) {
	r.WriteString(Printable(fmt.Sprintf(format, args...)) + "\n")
}

// Print writes the report to standard output.
func (r *Report) Print(cmd *cobra.Command) error {
	_, err := fmt.Fprint(cmd.OutOrStdout(), r.String())
	return err
}

// Gap adds an empty line, unless the report is empty.
func (r *Report) Gap() {
	if r.Len() > 0 {
		r.WriteString("\n")
	}
}

// columns lines cells up, with a dash for each empty one.
func (r *Report) columns(rows [][]any) {
	table := tabwriter.NewWriter(r, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := collect.Map(row, func(cell any) string {
			return cmp.Or(strings.ReplaceAll(Printable(fmt.Sprint(cell)), "\t", `\t`), "-")
		})
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

// Facts lists names and values in turn, and leaves out the values that are empty.
func (r *Report) Facts(pairs ...any) {
	rows := slices.Collect(slices.Chunk(pairs, 2))
	r.columns(slices.DeleteFunc(rows, func(row []any) bool { return row[1] == "" }))
}

// Tabulate adds a table, if it has any rows. Commas separate the names in the header.
func Tabulate[Row any](r *Report, header string, rows []Row, cells func(Row) []any) {
	if len(rows) > 0 {
		r.Gap()
		names := collect.Map(strings.Split(header, ","), func(name string) any { return name })
		r.columns(append([][]any{names}, collect.Map(rows, cells)...))
	}
}

// controlsTerminal reports whether a character does something to a terminal other than appear on it.
func controlsTerminal(c rune) bool {
	return c != '\t' && unicode.In(c, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// Printable makes one line of any text, with control characters and invalid bytes as escapes
// such as \n and \x1b. It is for pipes too, since most of them end at a terminal.
func Printable(text string) string {
	var line strings.Builder
	for text != "" {
		c, size := utf8.DecodeRuneInString(text)
		if controlsTerminal(c) || c == utf8.RuneError && size == 1 {
			line.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			line.WriteString(text[:size])
		}
		text = text[size:]
	}
	return line.String()
}

// JSONLine encodes a value, and also escapes the control characters that JSON allows as they are.
func JSONLine(value any) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return "", err
	}
	var line strings.Builder
	for _, c := range strings.TrimSuffix(encoded.String(), "\n") {
		if controlsTerminal(c) {
			fmt.Fprintf(&line, `\u%04x`, c)
		} else {
			line.WriteRune(c)
		}
	}
	return line.String(), nil
}

// ErrorText is an error's text without the SDK's prefix, which the command prints itself.
func ErrorText(err error) string { return strings.TrimPrefix(err.Error(), "troupe: ") }

// Note tells the user something on standard error.
func Note(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "troupe:", Printable(fmt.Sprintf(format, args...)))
}

// BodyJSON is a message's body in JSON: Body if it is UTF-8, and otherwise BodyBase64.
type BodyJSON struct {
	Body       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"bodyBase64,omitempty"`
}

// BodyOf puts a body in the field that suits it.
func BodyOf(body []byte) BodyJSON {
	if utf8.Valid(body) {
		return BodyJSON{Body: new(string(body))}
	}
	return BodyJSON{BodyBase64: body}
}
