package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// steersTerminal reports whether a character does something to a terminal other than appear on it.
func steersTerminal(c rune) bool {
	return c != '\t' && unicode.In(c, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// printable makes one line of any text, with control characters and invalid bytes as escapes
// such as \n and \x1b. It is for pipes too, since most of them end at a terminal.
func printable(text string) string {
	var line strings.Builder
	for text != "" {
		c, size := utf8.DecodeRuneInString(text)
		if steersTerminal(c) || c == utf8.RuneError && size == 1 {
			line.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			line.WriteString(text[:size])
		}
		text = text[size:]
	}
	return line.String()
}

// jsonLine encodes a value, and also escapes the control characters that JSON allows as they are.
func jsonLine(value any) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return "", err
	}
	var line strings.Builder
	for _, c := range strings.TrimSuffix(encoded.String(), "\n") {
		if steersTerminal(c) {
			fmt.Fprintf(&line, `\u%04x`, c)
		} else {
			line.WriteRune(c)
		}
	}
	return line.String(), nil
}

// reason is an error's text without the SDK's prefix, which the command prints itself.
func reason(err error) string { return strings.TrimPrefix(err.Error(), "troupe: ") }

// note tells the user something on standard error.
func note(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "troupe:", printable(fmt.Sprintf(format, args...)))
}
