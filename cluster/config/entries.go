package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/magiconair/properties"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// entry is one key and value as the user gave them.
type entry struct {
	name   string
	value  string // trimmed
	origin string // "broker.conf line 3", "--set", a variable's name
	line   string // the text as written, if it came in the properties format
}

func (e entry) fromFile() bool { return e.line != "" }

var (
	lineBreak  = regexp.MustCompile(`\r\n?|\n`)
	xmlComment = regexp.MustCompile(`(?ms)^[ \t]*(<!--.*?-->|<\?xml.*?\?>)`)
	assignment = regexp.MustCompile(`^\s*[A-Za-z][\w.]*\s*=`)
	// foreignSeparator is an equals sign or colon from a Chinese input method.
	foreignSeparator = regexp.MustCompile(`^[\w.]+\s*[＝：]`)
	inlineComment    = regexp.MustCompile(`(^|[\s\pZ])(#|<!--|// )`)
	// deliberateEscape is what Java itself writes; any other backslash in a path
	// is a Windows separator that the format would swallow.
	deliberateEscape = regexp.MustCompile(`\\([\\:=#! \n]|u[0-9A-Fa-f]{4})`)

	errInlineComment = errors.New("a comment after a value is read as part of the value: move the comment to a line of its own")
	errBackslash     = errors.New(`a backslash is an escape in this format: write a Windows path with / or \\`)
)

func readFile(path string) ([]entry, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return parseEntries(data, path)
}

// parseEntries reads text in the properties format. Bytes that are not UTF-8
// become U+FFFD, which is harmless in a comment and refused in a value.
//
// The library gets one entry at a time, because from a whole file it reports
// neither line numbers nor repeated keys.
func parseEntries(data []byte, source string) ([]entry, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d bytes, the limit for a configuration", source, maxFileBytes)
	}
	text, _, err := transform.String(textunicode.BOMOverride(textunicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if strings.ContainsRune(text, 0) {
		return nil, fmt.Errorf("%s holds NUL bytes: save it as UTF-8 text", source)
	}
	text = xmlComment.ReplaceAllStringFunc(lineBreak.ReplaceAllString(text, "\n"), func(comment string) string {
		return strings.Repeat("\n", strings.Count(comment, "\n"))
	})

	var entries []entry
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		first := i
		lines[i] = strings.TrimLeftFunc(lines[i], invisible)
		if lines[i] == "" || lines[i][0] == '#' || lines[i][0] == '!' {
			continue
		}
		origin := fmt.Sprintf("%s line %d", source, first+1)
		for ; continues(lines[i]) && i+1 < len(lines); i++ {
			if assignment.MatchString(lines[i+1]) {
				return nil, fmt.Errorf("%s: the backslash at the end of the line joins the next key to this value: remove it", origin)
			}
		}
		e, err := parseEntry(strings.Join(lines[first:i+1], "\n"), origin)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func parseEntry(line, origin string) (entry, error) {
	switch {
	case strings.HasPrefix(line, "<!--"):
		return entry{}, errors.New("the XML comment is never closed with -->")
	case foreignSeparator.MatchString(line):
		return entry{}, errors.New("a full-width sign follows the key: write an ASCII =")
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(line))
	if err != nil && strings.Contains(line, `\`) {
		return entry{}, errBackslash
	}
	if err != nil || parsed.Len() != 1 {
		return entry{}, errors.New("expected key=value")
	}
	name := parsed.Keys()[0]
	return entry{name: trim(name), value: trim(parsed.GetString(name, "")), origin: origin, line: line}, nil
}

// continues reports whether line ends in a backslash that is not itself escaped.
func continues(line string) bool {
	return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
}

// checkSpelling refuses a value that would be read differently
// from how its author meant it, even where the result would be a legal value.
func (e entry) checkSpelling(isPath bool) error {
	switch {
	case strings.IndexAny(e.value, `"'“‘`) == 0:
		return errors.New("quotes are read as part of the value: remove them")
	case !e.fromFile():
		return nil
	case inlineComment.MatchString(e.value), isPath && strings.Contains(e.value, " ;"):
		return errInlineComment
	case strings.ContainsRune(e.value, utf8.RuneError):
		return errors.New("the value is not UTF-8: save the file as UTF-8")
	case isPath && strings.Contains(deliberateEscape.ReplaceAllString(e.line, ""), `\`):
		return errBackslash
	}
	return nil
}

// invisible covers the no-break and zero-width spaces that come with text
// pasted from a web page.
func invisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func trim(text string) string { return strings.TrimFunc(text, invisible) }

// quote makes a user's text short and safe for one line of a terminal or log.
func quote(text string) string {
	const maxRunes = 200
	if utf8.RuneCountInString(text) > maxRunes {
		return fmt.Sprintf("%.*q...", maxRunes, text)
	}
	return strconv.Quote(text)
}
